//! Compiles expectation values as a part for each light cone. Each part makes the circuit's start for itself.

use super::emit::{Compile, Emitting, Trajectory};
use super::ends::End;
use super::unravel::Unravelling;
use crate::base::error::Result;
use crate::compiler::ir::{Circuit, Gate, Plan, Readout, Word};
use crate::compiler::passes::formulas::Formulas;
use crate::compiler::program::{Parts, Program, Target, Term};

/// Some of a read-out's words, with the gates that can reach them and their read-out after those alone.
pub(in crate::compiler) struct WordsOfCone {
    pub words: Vec<Word>,
    pub gates: Vec<Gate>,
    pub readout: Readout,
}

pub(in crate::compiler) fn compile(
    plan: &Plan,
    circuit: &Circuit,
    cones: Vec<WordsOfCone>,
    target: Target,
    compile: Compile,
) -> Result<Program> {
    let (mut outer, wires) = (Formulas(circuit.tape.clone()), (0..circuit.num_qubits).zip(0..).collect());
    let (checks, mut parts, mut words) = (outer.checks(circuit), Vec::new(), Vec::new());
    for cone in cones {
        let mut own = Unravelling::new(circuit, &mut outer, &wires);
        for gate in &cone.gates {
            let first = own.segments[0].gates.len();
            own.add_unitary(&Gate { when: Vec::new(), ..gate.clone() });
            own.segments[0].gates[first..].iter_mut().for_each(|added| added.when.clone_from(&gate.when));
        }
        let (end, outputs) =
            (End { readout: cone.readout, factors: Vec::new() }, words.len()..words.len() + cone.words.len());
        parts.push((Trajectory::new(own.math, own.inputs, own.segments, end, circuit.big_endian), outputs));
        words.extend(cone.words);
    }
    let one_copy = Parts { copies: 1, ..Parts::default() };
    let mut emitting = Emitting::new(plan, circuit, target, wires.len(), outer, checks, one_copy)?;
    for (part, outputs) in parts {
        let parts = emitting.add_segments(&part, (1 << plan.tangents.len()) - 1, compile)?;
        emitting.parts.terms.push(Term { parts, divisors: 0..0, factors: None, outputs, adds: false });
    }
    emitting.finish(&words, Vec::new(), target)
}
