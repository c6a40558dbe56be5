//! Which columns are the features, and which is the label.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::ReadOptions;
use super::fault::{Decoded, refuse};
use crate::base::error::option;

/// What a column holds.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Holds {
    /// One number a row.
    Number,
    /// A list of numbers a row, or an array of an archive.
    Numbers,
    Text,
    /// No name and no values, as a spreadsheet's margin or a closing delimiter leaves.
    Nothing,
    /// Something unreadable, and its description.
    Other(String),
}

pub(super) struct Candidate {
    pub name: String,
    pub holds: Holds,
    /// A stored pandas index is read only when it is named.
    pub is_index: bool,
}

/// Positions among the candidates.
pub(super) struct Selection {
    pub features: Vec<usize>,
    pub label: Option<usize>,
    /// The names of the other candidates.
    pub skipped: Vec<String>,
    /// Whether the features are single numbers that nobody chose, so that other columns may be meant too.
    pub is_guess: bool,
    /// In that case, those that hold text or something unreadable.
    pub passed_over: Vec<usize>,
}

/// Applies `columns` and `label`. `noun` is what the format calls a column.
pub(super) fn select(candidates: &[Candidate], options: &ReadOptions, noun: &str) -> Decoded<Selection> {
    let all = || list(candidates.iter().map(|candidate| &candidate.name));
    let mut positions = HashMap::new();
    let (index, others): (Vec<_>, Vec<_>) = candidates.iter().enumerate().partition(|(_, column)| column.is_index);
    for (position, candidate) in others {
        positions.entry(candidate.name.as_str()).and_modify(|seen| *seen = None).or_insert(Some(position));
    }
    // An index without a name is known by its position, which pandas' default names of columns repeat.
    for (position, candidate) in index {
        positions.entry(candidate.name.as_str()).or_insert(Some(position));
    }
    // An archive's arrays are in no particular order.
    let numbered = LazyCell::new(|| if noun == "array" { HashMap::new() } else { numbered(candidates) });
    let position =
        |name: &str| positions.get(name).copied().or_else(|| Some(Some(*numbered.get(&name.parse().ok()?)?)));
    let find = |name: &String, may_be_text: bool| match position(name) {
        None => match candidates.iter().find(|candidate| candidate.name.to_lowercase() == name.trim().to_lowercase()) {
            Some(alike) => refuse!("there is no {noun} '{name}': did you mean '{}'?", alike.name),
            None => refuse!("there is no {noun} '{name}': the {noun}s are {}", all()),
        },
        Some(None) => refuse!("several {noun}s are called '{name}': rename them"),
        Some(Some(position)) => match (&candidates[position].name, &candidates[position].holds) {
            (name, Holds::Text) if !may_be_text => refuse!("{noun} '{name}' holds text, not numbers"),
            (name, Holds::Other(what)) => refuse!("{noun} '{name}' holds {what}, not numbers"),
            _ => Ok(position),
        },
    };
    let label = options.label.as_ref().map(|name| find(name, true)).transpose()?;
    let holding = |holds: Holds| -> Vec<usize> {
        let usable = |&at: &usize| candidates[at].holds == holds && !candidates[at].is_index && Some(at) != label;
        (0..candidates.len()).filter(usable).collect()
    };
    let features = match (&options.columns, holding(Holds::Numbers)) {
        (Some(names), _) if names.is_empty() => return refuse!("columns is empty: name at least one, or leave it out"),
        (Some(names), _) => names.iter().map(|name| find(name, false)).collect::<Decoded<_>>()?,
        (None, lists) if lists.len() > 1 => {
            let names = list(lists.iter().map(|&at| &candidates[at].name));
            return refuse!(
                "several {noun}s could be the features: choose among {names} with {}",
                option("columns=[...]")
            );
        }
        (None, lists) if lists.len() == 1 => lists,
        (None, _) => holding(Holds::Number),
    };
    if features.is_empty() {
        let reason = candidates.iter().find_map(|candidate| match &candidate.holds {
            Holds::Other(what) => Some(format!("; '{}' holds {what}", candidate.name)),
            _ => None,
        });
        return refuse!("no numeric {noun} is left for the features among {}{}", all(), reason.unwrap_or_default());
    }
    let mut is_skipped: Vec<_> = candidates.iter().map(|candidate| candidate.holds != Holds::Nothing).collect();
    features.iter().chain(&label).for_each(|&at| is_skipped[at] = false);
    let skipped = (0..candidates.len()).filter(|&at| is_skipped[at]).map(|at| candidates[at].name.clone()).collect();
    let is_guess = options.columns.is_none() && candidates[features[0]].holds == Holds::Number;
    let passed_over = (0..candidates.len()).filter(|&at| is_guess && is_skipped[at] && !candidates[at].is_index);
    Ok(Selection { features, label, skipped, is_guess, passed_over: passed_over.collect() })
}

/// The position that each number stands for. -1 is the last column that is neither an index nor a margin.
/// 0 is the first, unless columns are named by other numbers, which a position could be mistaken for.
fn numbered(candidates: &[Candidate]) -> HashMap<isize, usize> {
    let columns = || candidates.iter().enumerate();
    let is_clear = columns().all(|(at, column)| column.name.parse().ok().is_none_or(|name: usize| name == at));
    let from_end = columns().rev().filter(|(_, column)| !column.is_index && column.holds != Holds::Nothing);
    let from_start = (0..).zip(columns()).filter(|_| is_clear);
    (1..).map(|count| -count).zip(from_end).chain(from_start).map(|(number, (at, _))| (number, at)).collect()
}

/// Names for a message, cut short if there are many.
pub(super) fn list<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    const SHOWN: usize = 40;
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    let shown: Vec<_> = names.take(SHOWN).map(|name| format!("'{name:.80}'")).collect();
    format!("[{}]{more}", shown.join(", "))
}
