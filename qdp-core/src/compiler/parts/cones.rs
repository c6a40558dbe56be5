//! Compiles expectation values as a part for each group of their words, which has only the gates that can reach those.
//!
//! ```text
//! h 0; cx 0 1; h 2; cx 2 3; depolarize 1; depolarize 3      Z0 and Z1 on the qubits 0 1
//! read out Z0, Z1 and Z3                                    Z3 on the qubits 2 3
//! ```

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::emit::{Compile, Emitting, Trajectory};
use super::ends::{self, End, Word};
use super::unravel::Unravelling;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Circuit, Gate, Observable, Plan, Readout};
use crate::compiler::passes::formulas::Formulas;
use crate::compiler::passes::prune;
use crate::compiler::program::{Parts, Program, Target, Term};

/// A part takes at least as long as 2^this Pauli values, so words share one up to that size.
const LEAST_COST: usize = 10;

/// Some words, the mask of the qubits that can affect them, and the measured bits that they name.
#[derive(Default)]
pub(in crate::compiler) struct Group {
    words: Vec<Word>,
    qubits: u32,
    bits: BTreeSet<u32>,
}

impl Group {
    /// The base-2 logarithm of the Pauli values that it and another would need together.
    fn cost_with(&self, other: &Self) -> usize {
        LEAST_COST.max(2 * (self.qubits | other.qubits).count_ones() as usize + self.bits.union(&other.bits).count())
    }

    fn cost(&self) -> usize {
        self.cost_with(self)
    }
}

/// Groups the words, if their states together have under half of 2^cost values.
pub(in crate::compiler) fn cheaper_than(cost: usize, circuit: &Circuit, readout: &Readout) -> Option<Vec<Group>> {
    let (sources, of_all) = sources(circuit);
    let alone = |word: &Word| Group {
        words: vec![word.clone()],
        qubits: word.iter().fold(of_all, |qubits, letter| qubits | sources[letter.0 as usize]),
        bits: word.iter().map(|letter| letter.0).filter(|&named| named as usize >= circuit.num_qubits).collect(),
    };
    let (mut singles, mut groups) =
        (ends::words_of(readout).into_iter().map(alone).collect::<Vec<_>>(), Vec::<Group>::new());
    singles.sort_by_key(|single| Reverse(single.cost()));
    for single in singles {
        match groups.iter_mut().find(|group| group.cost_with(&single) == group.cost()) {
            Some(group) => {
                group.words.extend(single.words);
                group.qubits |= single.qubits;
                group.bits.extend(single.bits);
            }
            None => groups.push(single),
        }
    }
    let total: f64 = groups.iter().map(|group| (group.cost() as f64).exp2()).sum();
    (groups.len() > 1 && total.log2() + 1.0 < cost as f64).then_some(groups)
}

/// The mask of the qubits that can affect each qubit at the end, and then each measured bit; and that of those which
/// affect everything, through a postselection.
fn sources(circuit: &Circuit) -> (Vec<u32>, u32) {
    let (mut sources, mut of_all) = ((0..circuit.num_qubits).map(|qubit| 1 << qubit).collect::<Vec<u32>>(), 0);
    for gate in &circuit.gates {
        let read = gate.all_qubits().chain(gate.when.iter().map(|condition| circuit.num_qubits + condition.0));
        let joined = read.fold(0, |joined, named| joined | sources[named]);
        gate.all_qubits().for_each(|qubit| sources[qubit] = joined);
        sources.extend(gate.is_measurement().then_some(joined));
        of_all |= if gate.postselect.is_some() { joined } else { 0 };
    }
    (sources, of_all)
}

pub(in crate::compiler) fn compile(
    plan: &Plan,
    circuit: &Circuit,
    groups: Vec<Group>,
    target: Target,
    compile: Compile,
) -> Result<Program> {
    let (mut outer, wires) = (Formulas(circuit.tape.clone()), (0..circuit.num_qubits).zip(0..).collect());
    let (checks, mut cones, mut words) = (outer.checks(circuit), Vec::new(), Vec::new());
    for group in groups {
        interrupt::check()?;
        let observables = group.words.iter().map(|word| Observable { terms: vec![(1.0, word.clone())] }).collect();
        let (readout, mut own) =
            (Readout::Expectation { observables, shots: None }, Unravelling::new(circuit, &mut outer, &wires));
        let kept: BTreeSet<_> = prune::run(circuit, &readout).gates.iter().map(|kept| kept.0).collect();
        // All the measurements stay, so that the bits keep their numbers.
        for (_, gate) in
            circuit.gates.iter().enumerate().filter(|(index, gate)| kept.contains(index) || gate.is_measurement())
        {
            let first = own.segments[0].gates.len();
            own.add_unitary(&Gate { when: Vec::new(), ..gate.clone() });
            own.segments[0].gates[first..].iter_mut().for_each(|added| added.when.clone_from(&gate.when));
        }
        let (end, outputs) = (End { readout, factors: Vec::new() }, words.len()..words.len() + group.words.len());
        cones.push((Trajectory::new(own.math, own.inputs, own.segments, end, circuit.big_endian), outputs));
        words.extend(group.words);
    }
    let parts = Parts { copies: 1, ..Parts::default() };
    let mut emitting = Emitting::new(plan, circuit, target, wires.len(), outer, checks, parts)?;
    for (cone, outputs) in cones {
        let parts = emitting.add_segments(&cone, (1 << plan.tangents.len()) - 1, compile)?;
        emitting.parts.terms.push(Term { parts, divisors: 0..0, factors: None, outputs, adds: false });
    }
    emitting.finish(&words, target)
}
