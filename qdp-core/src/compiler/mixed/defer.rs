//! Puts off the measurements of a circuit without noise to its end, so that its state stays pure.
//!
//! An outcome is copied to a new qubit, and a condition becomes a control. A qubit that is not used again, or is reset
//! next, holds its own outcome. A reset takes a new qubit. The runs that postselection keeps are those in which one
//! qubit, the *flag*, ends as 0.
//!
//! ```text
//! h 0; measure 0; x 1 when bit 0 is 1; reset 0; h 0         h 0; x 1 controlled by 0; h 2
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::compiler::ir::{Channel, Circuit, Gate, Readout};
use crate::compiler::passes::formulas::Formulas;
use crate::compiler::passes::prune::{Cone, named_by};

/// Gives the circuit, its read-out and any flag. It may have more qubits than a state can. Unless the start is |0...0>,
/// the qubits keep their numbers.
pub(super) fn run(circuit: &Circuit, cone: &Cone, readout: &Readout) -> (Circuit, Readout, Option<usize>) {
    let mut wires = cone.wires(circuit);
    let mut touched: BTreeSet<_> = wires.keys().copied().filter(|_| circuit.start.is_some()).collect();
    let (mut count, mut gates, own_outcomes) = (wires.len(), Vec::new(), own_outcomes(cone));
    let mut fresh = || {
        count += 1;
        count - 1
    };
    let mut kept = Vec::new();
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
        if let Some(outcome) = gate.postselect.filter(|_| can_act) {
            let mut wanted = (wires[&(circuit.num_qubits + bit)], outcome);
            // A measurement that is not taken rejects nothing.
            if !when.is_empty() {
                let rejects = fresh();
                gates.push(controlled(Gate::new("x", &[], &[rejects]).controlled_by(wanted.0, !outcome)));
                wanted = (rejects, false);
            }
            kept.push(wanted);
        }
    }
    let readout = readout.with_qubits(|named| wires[&named]);
    let flag = match kept[..] {
        [] => None,
        [(wire, outcome)] if !named_by(&readout).contains(&wire) => {
            gates.extend(outcome.then(|| Gate::new("x", &[], &[wire])));
            Some(wire)
        }
        _ => {
            let flip = Gate::new("x", &[], &[fresh()]);
            gates.push(kept.iter().fold(flip.clone(), |gate, &(wire, outcome)| gate.controlled_by(wire, outcome)));
            gates.push(flip.clone());
            Some(flip.qubits[0])
        }
    };
    let mut formulas = Formulas(circuit.tape.clone());
    gates.extend(formulas.checking_gate(circuit, &gates));
    (circuit.with_gates(count.max(1), formulas.0, gates), readout, flag)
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
        let (deferred, readout, _) = run(&circuit, &prune::run(&circuit, &readout), &readout);
        let (h, x) = (|qubit| Gate::new("h", &[], &[qubit]), Gate::new("x", &[], &[1]).controlled_by(0, true));
        assert_eq!(
            (deferred.gates(), readout),
            (&[h(0), x, h(2)][..], Readout::Probabilities { qubits: vec![2, 1, 0] })
        );
    }
}
