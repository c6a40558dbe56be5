//! Whether the first record of a text file names the columns.

use super::cell::{Cell, is_dressed_number};
use super::tally::Tally;
use crate::base::error::option;
use crate::readers::ReadOptions;
use crate::readers::fault::{Decoded, refuse};

#[derive(PartialEq)]
pub(super) enum First {
    Row,
    Header,
    /// One that could be a row: pandas' `0,1,2` above fractions, or no name above any column of numbers.
    AssumedHeader,
}

/// What the first record is, judged by how it differs from those below it.
pub(super) fn judge_first(names: &[String], below: &[Tally], decimal: u8, options: &ReadOptions) -> Decoded<First> {
    let cells: Vec<_> = names.iter().map(|name| Cell::parse(name.as_bytes(), decimal)).collect();
    let is_name = |at: usize| cells[at] == Cell::Word && !is_dressed_number(&names[at]);
    let asked_for =
        |name: &String| options.label.iter().chain(options.columns.iter().flatten()).any(|asked| asked == name);
    let numbers: Vec<_> = (0..cells.len()).filter(|&at| cells[at].is_number()).collect();
    let is_numeric = |at: &usize| !below[*at].is_text() && !below[*at].is_empty();
    let named_numbers = (0..cells.len()).filter(is_numeric).find(|&at| is_name(at));
    if (0..cells.len()).any(|at| is_name(at) && asked_for(&names[at])) {
        return Ok(First::Header);
    }
    if numbers.is_empty() {
        let header = if named_numbers.is_some() { First::Header } else { First::AssumedHeader };
        return Ok(if (0..cells.len()).any(is_name) { header } else { First::Row });
    }
    // pandas numbers the columns of a bare array from 0.
    let counts = numbers.iter().enumerate().all(|(count, &at)| names[at] == count.to_string());
    let over_reals = numbers.iter().all(|&at| below[at].reals > 0);
    let remedy =
        format!("pass {} if it names the columns, or {} if it is data", option("header=True"), option("header=False"));
    match named_numbers {
        _ if counts && names[0].is_empty() && numbers[0] == 1 && below[0].reals == 0 => Ok(First::Header),
        Some(_) if counts && numbers.len() > 1 => Ok(First::Header),
        None if counts && numbers.len() > 1 && over_reals => Ok(First::AssumedHeader),
        Some(at) => refuse!("the first row holds numbers and the word '{:.60}': {remedy}", names[at]),
        None if counts && (numbers.len() > 1 || cells.len() == 1 && over_reals) && !below[numbers[0]].is_empty() => {
            refuse!("the first row counts from 0, as pandas' default column names do: {remedy}")
        }
        None if is_scale(&numbers, &cells, below) => {
            refuse!("the first row rises in even steps, as a header of years or wavelengths does: {remedy}")
        }
        None => Ok(First::Row),
    }
}

/// Whether the first record's `numbers` are whole and rise evenly, above columns of fractions.
fn is_scale(numbers: &[usize], first: &[Cell], below: &[Tally]) -> bool {
    let step = |pair: &[usize]| match (first[pair[0]], first[pair[1]]) {
        (Cell::Integer(a), Cell::Integer(b)) => b.checked_sub(a).filter(|&step| step > 0),
        _ => None,
    };
    let mut steps = numbers.windows(2).map(step);
    // Any two numbers are an even step apart, so that tells nothing unless it is 1.
    steps.next().flatten().is_some_and(|size| (numbers.len() > 2 || size == 1) && steps.all(|step| step == Some(size)))
        && numbers.iter().all(|&at| below[at].reals > below[at].integers.max(1))
}
