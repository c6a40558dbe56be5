//! Puts off the measurements of a circuit without noise to its end, so that its state stays pure.
//!
//! An outcome is copied to a new qubit, and a condition becomes a control. A qubit that is not used again, or is reset
//! next, holds its own outcome. A reset takes a new qubit.
//!
//! ```text
//! h 0; measure 0; x 1 when bit 0 is 1; reset 0; h 0         h 0; x 1 controlled by 0; h 2
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::compiler::ir::{Channel, Circuit, Function, Gate, Readout, Value};
use crate::compiler::passes::formulas::Formulas;
use crate::compiler::passes::prune::Cone;

/// Gives the circuit and its read-out. It may have more qubits than a state can. Unless the start is |0...0>, the
/// qubits keep their numbers.
pub(super) fn run(circuit: &Circuit, cone: &Cone, readout: &Readout) -> (Circuit, Readout) {
    let mut wires = cone.wires(circuit);
    let mut touched: BTreeSet<_> = wires.keys().copied().filter(|_| circuit.start.is_some()).collect();
    let (mut count, mut gates, own_outcomes) = (wires.len(), Vec::new(), own_outcomes(cone));
    let mut fresh = || {
        count += 1;
        count - 1
    };
    for &(index, gate, bit) in &cone.gates {
        let when: BTreeSet<_> =
            gate.when.iter().map(|&(bit, value)| (wires[&(circuit.num_qubits + bit)], value)).collect();
        let can_act = when.iter().all(|&(wire, value)| !when.contains(&(wire, !value)));
        let qubits: Vec<_> = gate.qubits.iter().map(|qubit| wires[qubit]).collect();
        let deferred = match gate.channel() {
            Some(Channel::Measure) => {
                let wire = if own_outcomes.contains(&index) { qubits[0] } else { fresh() };
                wires.insert(circuit.num_qubits + bit, wire);
                (wire != qubits[0]).then(|| Gate::new("cx", &[], &[qubits[0], wire]))
            }
            Some(_) if !touched.contains(&gate.qubits[0]) => continue,
            Some(_) if when.is_empty() => {
                wires.insert(gate.qubits[0], fresh());
                touched.remove(&gate.qubits[0]);
                continue;
            }
            Some(_) => Some(Gate::new("swap", &[], &[qubits[0], fresh()])),
            None => {
                let controls = gate.controls.iter().map(|(qubit, value)| (wires[qubit], *value)).collect();
                Some(Gate { qubits, controls, when: Vec::new(), ..gate.clone() })
            }
        };
        touched.extend(gate.all_qubits());
        let controlled = |gate| when.iter().fold(gate, |gate: Gate, &(wire, value)| gate.controlled_by(wire, value));
        gates.extend(deferred.filter(|_| can_act).map(controlled));
    }
    // A phase by sign(v - v) does nothing and has no gradient, but a row is bad where v is not finite.
    let mut formulas = Formulas(circuit.tape.clone());
    for check in formulas.checks(circuit).into_iter().filter(|_| cone.gates.len() < circuit.gates.len()) {
        let zero = formulas.0.add(Value::Binary(Function::Sub, check, check));
        gates.push(Gate::new("global_phase", &[formulas.0.add(Value::Unary(Function::Sign, zero))], &[]));
    }
    (circuit.with_gates(count.max(1), formulas.0, gates), readout.with_qubits(|named| wires[&named]))
}

/// The indices of the measurements after which the qubit's state is not needed.
fn own_outcomes(cone: &Cone) -> BTreeSet<usize> {
    let (mut is_reset_next, mut found) = (BTreeMap::new(), BTreeSet::new());
    for &(index, gate, _) in cone.gates.iter().rev() {
        let is_free = |qubit: &usize| cone.qubits[qubit] == index || is_reset_next.get(qubit) == Some(&true);
        if gate.is_measurement() && gate.when.is_empty() && is_free(&gate.qubits[0]) {
            found.insert(index);
        }
        is_reset_next.extend(gate.all_qubits().map(|qubit| (qubit, gate.name == "reset" && gate.when.is_empty())));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::passes::examples::parsed;
    use crate::compiler::passes::prune;

    #[test]
    fn the_example() {
        let mut circuit = parsed(2, "h 0; measure 0");
        circuit
            .push(Gate::new("x", &[], &[1]).when(0, true))
            .unwrap()
            .append(&parsed(1, "reset 0; h 0"), &[0], &[])
            .unwrap();
        let readout = Readout::Probabilities { qubits: vec![0, 1, 2] };
        let (deferred, readout) = run(&circuit, &prune::run(&circuit, &readout), &readout);
        let (h, x) = (|qubit| Gate::new("h", &[], &[qubit]), Gate::new("x", &[], &[1]).controlled_by(0, true));
        assert_eq!(
            (deferred.gates(), readout),
            (&[h(0), x, h(2)][..], Readout::Probabilities { qubits: vec![2, 1, 0] })
        );
    }
}
