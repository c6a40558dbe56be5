//! The tables of a program that works out a circuit's values, and feeds them to other programs as their weights.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use qdp_kernels::circuit::NONE;
use qdp_kernels::mixed::Source;
use qdp_kernels::parts::{Feed, FeedKind};

use crate::base::error::Result;
use crate::compiler::ir::{Angle, Circuit, Observable, Plan, Readout, Tangent, Tape, Word};
use crate::compiler::passes::changes::Changes;
use crate::compiler::passes::emit::combinations;
use crate::compiler::passes::formulas::{Formulas, Number};
use crate::compiler::passes::group;
use crate::compiler::passes::levels::Levels;
use crate::compiler::program::Tables;
use crate::starts::Start;

/// A part has no features, and all that moves is among its weights.
pub(super) const OF_WEIGHTS: Tangent = Tangent { of_rows: false, of_weights: true };

/// A feed, with the value that it reads and whether it takes the derivative by that.
pub(super) type Pending = (FeedKind, [usize; 3], Option<(Angle, bool)>);

pub(in crate::compiler) struct Feeding<'a> {
    pub plan: &'a Plan,
    outer: Formulas,
    /// The numbers of features and of weights, with their directions.
    num_inputs: [usize; 2],
    /// How the values change along each tangent.
    changes: Vec<Changes>,
    feeds: Vec<Pending>,
    /// The feeds that must be finite.
    pub checks: Range<u32>,
}

impl<'a> Feeding<'a> {
    pub fn new(plan: &'a Plan, circuit: &Circuit, mut outer: Formulas, checks: BTreeSet<Angle>) -> Result<Self> {
        let (mut changes, mut num_inputs) = (Vec::new(), [circuit.num_features, circuit.num_weights()]);
        for &tangent in &plan.tangents {
            changes.push(Changes::new(&mut outer.0, std::iter::empty(), 0, num_inputs, tangent)?);
            num_inputs = tangent.doubled(num_inputs);
        }
        let feeds: Vec<_> = checks.into_iter().map(|check| (FeedKind::Value, [0; 3], Some((check, false)))).collect();
        Ok(Self { plan, outer, num_inputs, changes, checks: 0..feeds.len() as u32, feeds })
    }

    pub fn len(&self) -> u32 {
        self.feeds.len() as u32
    }

    /// A value's derivative along a set of the tangents.
    pub fn derivative(&self, value: Angle, set: usize) -> Option<Angle> {
        let mut own = self.changes.iter().enumerate().filter(|(tangent, _)| set >> tangent & 1 == 1);
        own.try_fold(value, |value, (_, changes)| changes.of(value))
    }

    /// Feeds a value, or else 0. If it `moves`, it has a gradient.
    pub fn add_value(&mut self, value: Option<Angle>, moves: bool) {
        let value = value.unwrap_or_else(|| self.outer.on_tape(Number::Known(0.0)));
        self.feeds.push((FeedKind::Value, [0; 3], Some((value, moves))));
    }

    /// The numbers are the feed's index, item and size.
    pub fn add(&mut self, kind: FeedKind, numbers: [usize; 3]) {
        self.feeds.push((kind, numbers, None));
    }

    /// `words` are those that the parts give the values of.
    pub fn into_tables(self, words: &[Word]) -> Result<Tables> {
        // Key 0 is the identity's, which is always 1. It has no derivative.
        let word_keys: Vec<_> =
            words.iter().zip(1..).map(|(word, key)| if word.is_empty() { 0 } else { key }).collect();
        let (plan, keys) = (self.plan, words.iter().zip(&word_keys).collect::<BTreeMap<_, _>>());
        let with_keys = |sum: &Observable| {
            let terms = sum.terms.iter().filter(|term| plan.tangents.is_empty() || !term.1.is_empty());
            terms.map(|term| (term.0, *keys[&term.1])).collect()
        };
        let combinations =
            combinations(&plan.readout.observables().iter().map(with_keys).collect::<Vec<_>>(), &word_keys);
        let tables = tables_of(&self.outer.0, &self.feeds, self.num_inputs, plan.has_weights_by_row, word_keys.len())?;
        Ok(Tables { word_keys, combinations, ..tables })
    }
}

/// The plan for the states of a circuit whose weights are fed to it, as their derivative along a set of the tangents.
pub(in crate::compiler) fn plan_of_part(whole: &Plan, circuit: Circuit, set: usize) -> Plan {
    let (num_qubits, has_weights) = (circuit.num_qubits, circuit.num_weights() > 0);
    let mut plan = whole.with_circuit(circuit, Readout::States);
    (plan.tangents, plan.trajectories) = (vec![OF_WEIGHTS; set.count_ones() as usize], None);
    (plan.num_qubits, plan.has_weights_by_row) = (num_qubits + plan.tangents.len(), has_weights);
    plan.width = if matches!(plan.start, Start::Zero) { 0 } else { plan.width };
    plan
}

/// The tables of a program that only works out values, with entries for the gradients by so many words.
pub(super) fn tables_of(
    tape: &Tape,
    feeds: &[Pending],
    num_inputs: [usize; 2],
    by_row: bool,
    num_words: usize,
) -> Result<Tables> {
    let values = || feeds.iter().filter_map(|feed| feed.2);
    let groups = group::of_needed(tape, values().map(|value| value.0), std::iter::empty(), by_row);
    let (mut levels, mut tables) = (Levels::new(num_inputs, &groups, num_words)?, Tables::default());
    values().for_each(|(value, moves)| levels.add_source(value, moves.then_some(value)));
    let mut sources = levels.finish(&mut tables).into_iter();
    let feed = |&(kind, numbers, value): &Pending| {
        let ([index, item, size], source) = (numbers.map(|number| number as u32), value.and_then(|_| sources.next()));
        Feed { kind, index, item, size, source: source.unwrap_or(Source { slot: NONE, derivative: NONE }) }
    };
    Ok(Tables { feeds: feeds.iter().map(feed).collect(), ..tables })
}
