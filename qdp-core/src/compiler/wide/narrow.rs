//! The plan for one state that has only a light cone's qubits and gates.

use super::reach::Reach;
use super::wiring::Wiring;
use crate::compiler::ir::{Circuit, Gate, Plan, Readout};
use crate::compiler::passes::formulas::Formulas;

/// `written` has the gates whose values must be finite, and `wiring` those that `reach` is of.
pub(super) fn run(plan: &Plan, written: &Circuit, wiring: &Wiring, reach: &Reach, readout: &Readout) -> Plan {
    let ((mut gates, readout), mut formulas) = (renumbered(wiring, reach, readout), Formulas(written.tape.clone()));
    gates.extend(formulas.checking_gate(written, &gates));
    plan.with_circuit(wiring.circuit.with_gates(num_qubits(wiring, reach), formulas.0, gates), readout)
}

/// A start keeps every qubit.
pub(super) fn num_qubits(wiring: &Wiring, reach: &Reach) -> usize {
    if wiring.circuit.start.is_some() { wiring.circuit.num_qubits } else { reach.qubits.len().max(1) }
}

/// The cone's gates and the read-out, on the qubits and measured bits that are left.
pub(super) fn renumbered(wiring: &Wiring, reach: &Reach, readout: &Readout) -> (Vec<Gate>, Readout) {
    let circuit = wiring.circuit;
    let measured: Vec<_> = reach.gates.iter().filter(|&&index| circuit.gates[index].is_measurement()).collect();
    let bit = |bit: usize| measured.partition_point(|&&index| index < wiring.measurements[bit]);
    let qubit = |qubit| if circuit.start.is_some() { qubit } else { reach.place_of(qubit) };
    let moved = |&index: &usize| {
        let gate = reach.gate(circuit, index);
        Gate { origin: gate.origin.or(Some(index)), ..gate.renumbered(qubit, bit) }
    };
    let readout = readout.with_qubits(|named| {
        named.checked_sub(circuit.num_qubits).map_or_else(|| qubit(named), |own| num_qubits(wiring, reach) + bit(own))
    });
    (reach.gates.iter().map(moved).collect(), readout)
}
