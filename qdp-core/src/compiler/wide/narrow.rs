//! The plan for one state that has only a light cone's qubits and gates.

use super::reach::Reach;
use super::wiring::Wiring;
use crate::compiler::ir::{Circuit, Gate, Plan, Readout};
use crate::compiler::passes::formulas::Formulas;

/// `written` has the gates whose values must be finite, and `wiring` those that `reach` is of. A start keeps every qubit.
pub(super) fn run(plan: &Plan, written: &Circuit, wiring: &Wiring, reach: &Reach, readout: &Readout) -> Plan {
    let (circuit, has_start) = (wiring.circuit, wiring.circuit.start.is_some());
    let num_qubits = if has_start { circuit.num_qubits } else { reach.qubits.len().max(1) };
    let measured: Vec<_> = reach.gates.iter().filter(|&&index| circuit.gates[index].is_measurement()).collect();
    let bit = |bit: usize| measured.partition_point(|&&index| index < wiring.measurements[bit]);
    let qubit = |qubit| if has_start { qubit } else { reach.place_of(qubit) };
    let moved = |&index: &usize| {
        let gate = reach.gate(circuit, index);
        Gate { origin: gate.origin.or(Some(index)), ..gate.renumbered(qubit, bit) }
    };
    let (mut gates, mut formulas) = (reach.gates.iter().map(moved).collect::<Vec<_>>(), Formulas(circuit.tape.clone()));
    gates.extend(formulas.checking_gate(written, &gates));
    let readout = readout.with_qubits(|named| {
        named.checked_sub(circuit.num_qubits).map_or_else(|| qubit(named), |own| num_qubits + bit(own))
    });
    plan.with_circuit(circuit.with_gates(num_qubits, formulas.0, gates), readout)
}
