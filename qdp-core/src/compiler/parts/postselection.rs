//! Compiles a circuit that postselects, and has no noise, as the ratio of two read-outs of a pure state.
//!
//! Its measurements have been put off to the end, where a *flag* qubit is 0 in the runs that are kept. One part reads
//! out what those runs add to the result, and another their probability, the *divisor*.

use std::collections::BTreeSet;

use super::emit::{Compile, Emitting, Trajectory};
use super::ends::{self, End};
use super::unravel::{Input, Unravelling};
use crate::base::error::Result;
use crate::compiler::ir::{Circuit, Function, LEAST_PROBABILITY, Observable, Pauli, Plan, Readout, Word};
use crate::compiler::passes::formulas::Formulas;
use crate::compiler::program::{Parts, Program, Target, Term};
use crate::compiler::span::subsets;

pub(in crate::compiler) fn compile(
    plan: &Plan,
    circuit: &Circuit,
    flag: usize,
    target: Target,
    compile: Compile,
) -> Result<Program> {
    let (mut outer, wires) = (Formulas(circuit.tape.clone()), (0..circuit.num_qubits).zip(0..).collect());
    let words = ends::words_of(&plan.readout);
    let (checks, groups) = (outer.checks(circuit), ends::in_groups(words, &BTreeSet::new()));
    let mut own = Unravelling::new(circuit, &mut outer, &wires);
    circuit.gates.iter().for_each(|gate| own.add_unitary(gate));

    // The sign is 1, or NaN if the probability is too small.
    let divisor = own.input(Input::Divisor);
    let room = own.math.sum(-LEAST_PROBABILITY, &[(1.0, divisor)]);
    let root = own.math.unary(Function::Sqrt, room);
    let positive = own.math.sum(1.0, &[(1.0, root)]);
    let sign = own.math.unary(Function::Sign, positive);
    let factor = own.math.binary(Function::Div, sign, divisor);

    let when_kept = |words: &[Word]| {
        let with_flag = |word: &Word| word.iter().copied().chain([(flag as u32, Pauli::Z)]).collect();
        let projected = |word: &Word| Observable { terms: vec![(0.5, word.clone()), (0.5, with_flag(word))] };
        Readout::Expectation { observables: words.iter().map(projected).collect(), shots: None }
    };
    let named = own.in_order(plan.readout.qubits().unwrap_or_default().into());
    let (words, qubits) = (groups.concat(), own.in_order([&named[..], &[flag]].concat()));
    let (readout, width, gap) = match *plan.readout {
        Readout::Expectation { .. } => (when_kept(&words), words.len(), None),
        Readout::DensityMatrix { .. } => {
            (Readout::DensityMatrix { qubits }, 2 << (2 * named.len()), Some(1 + named.len()))
        }
        _ => (Readout::Probabilities { qubits }, 1 << named.len(), Some(named.len())),
    };
    let end = End { readout, factors: vec![factor; words.len().max(1)] };
    let mut dividend = Trajectory::new(own.math, own.inputs, own.segments, end, circuit.big_endian);
    let mut probability = when_kept(&[Word::default()]);

    // Dividing magnifies the errors so far.
    let parts = Parts { copies: 1, gap, ..Parts::default() };
    let mut emitting = Emitting::new(plan, circuit, target.in_double(), wires.len(), outer, checks, parts)?;
    let all = (1usize << plan.tangents.len()) - 1;
    // By the product rule, a derivative has a term for each set of the tangents along which the divisor moves.
    for set in (0..=all).filter(|_| width > 0) {
        let first = emitting.parts.all.len();
        std::mem::swap(&mut dividend.segments[0].1, &mut probability);
        for (found, subset) in subsets(set).enumerate() {
            emitting.add_segments(&dividend, subset, compile)?;
            emitting.parts.all[first + found].found = found;
        }
        std::mem::swap(&mut dividend.segments[0].1, &mut probability);
        let parts = emitting.add_segments(&dividend, all ^ set, compile)?;
        let (divisors, factors) = (first..parts.start, emitting.add_factors(&dividend, set, first)?);
        emitting.parts.found_words = emitting.parts.found_words.max(divisors.len());
        emitting.parts.terms.push(Term { divisors, parts, factors, outputs: 0..width, adds: set > 0 });
    }
    emitting.finish(&words, Vec::new(), target)
}
