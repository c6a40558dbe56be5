//! Rewrites gates that hide what commutes. The circuit stays the same but for a global phase.
//!
//! A gate and its inverse cancel. Two CNOTs around rotations about Z make those rotations about longer words.
//!
//! ```text
//! cx 0 1; p(v0) 1; h 2; h 2; cx 0 1      pauli_rotation(v0) ZZ on 1 0
//! ```

use crate::compiler::ir::{Circuit, Gate};
use crate::compiler::passes::expand;

/// The search for the other CNOT passes at most this many rotations.
const MOST_BETWEEN: usize = 256;

struct Rewriting<'a> {
    circuit: &'a Circuit,
    gates: Vec<Option<Gate>>,
    /// The indices of each qubit's gates, in order.
    by_qubit: Vec<Vec<usize>>,
}

/// No word grows past `most_letters`.
pub(crate) fn run(circuit: &Circuit, most_letters: usize) -> Vec<Gate> {
    let mut all = Rewriting { circuit, gates: Vec::new(), by_qubit: vec![Vec::new(); circuit.num_qubits] };
    for gate in &circuit.gates {
        if !(is_plain(gate) && (all.cancels(gate) || all.closes_gadget(gate, most_letters))) {
            gate.all_qubits().for_each(|qubit| all.by_qubit[qubit].push(all.gates.len()));
            all.gates.push(Some(gate.clone()));
        }
    }
    all.gates.into_iter().flatten().collect()
}

/// A user's matrix is unitary only within a tolerance, and has to be checked if it varies.
fn is_plain(gate: &Gate) -> bool {
    let has_entries = !gate.matrix.is_empty() || !gate.shape.is_empty();
    !has_entries && gate.controls.is_empty() && gate.when.is_empty() && gate.channel().is_none()
}

fn is_about_z(gate: &Gate) -> bool {
    let is_rotation = matches!(&*gate.name, "rz" | "p" | "rzz" | "pauli_rotation");
    is_rotation && gate.word.bytes().all(|letter| letter == b'Z') && is_plain(gate)
}

impl Rewriting<'_> {
    fn gate(&self, index: usize) -> &Gate {
        self.gates[index].as_ref().expect("a qubit lists only gates that are left")
    }

    fn cancels(&mut self, gate: &Gate) -> bool {
        let Some(&last) = gate.qubits.first().and_then(|&qubit| self.by_qubit[qubit].last()) else { return false };
        let (earlier, steps) = (self.gate(last), |gate: &Gate| expand::steps_of(self.circuit, gate));
        let is_inverse = earlier.qubits == gate.qubits
            && earlier.angles.len() == gate.angles.len()
            && gate.qubits.iter().all(|&qubit| self.by_qubit[qubit].last() == Some(&last))
            && is_plain(earlier)
            && steps(earlier) == steps(&gate.clone().inverse());
        if is_inverse {
            gate.qubits.iter().for_each(|&qubit| _ = self.by_qubit[qubit].pop());
            self.gates[last] = None;
        }
        is_inverse
    }

    /// The place among a qubit's gates of the last that is no rotation about Z.
    fn last_other(&self, qubit: usize) -> Option<usize> {
        let own = &self.by_qubit[qubit];
        (0..own.len()).rev().take(MOST_BETWEEN).find(|&place| !is_about_z(self.gate(own[place])))
    }

    fn closes_gadget(&mut self, gate: &Gate, most_letters: usize) -> bool {
        let ("cx", &[control, target]) = (&*gate.name, &gate.qubits[..]) else { return false };
        let Some((on_target, on_control)) = self.last_other(target).zip(self.last_other(control)) else { return false };
        let (opening, first) = (self.by_qubit[target][on_target], self.gate(self.by_qubit[control][on_control]));
        if opening != self.by_qubit[control][on_control]
            || first.name != "cx"
            || first.qubits != gate.qubits
            || !is_plain(first)
        {
            return false;
        }
        let mut between = self.by_qubit[target][on_target + 1..].iter().map(|&index| &self.gate(index).qubits);
        if between.any(|qubits| qubits.len() >= most_letters && !qubits.contains(&control)) {
            return false;
        }
        self.gates[opening] = None;
        self.by_qubit[target].remove(on_target);
        self.by_qubit[control].remove(on_control);
        for place in on_target..self.by_qubit[target].len() {
            let index = self.by_qubit[target][place];
            let Some(rotation) = &mut self.gates[index] else { continue };
            match self.by_qubit[control].binary_search(&index) {
                Ok(at) => {
                    self.by_qubit[control].remove(at);
                    rotation.qubits.retain(|&qubit| qubit != control);
                }
                Err(at) => {
                    self.by_qubit[control].insert(at, index);
                    rotation.qubits.push(control);
                }
            }
            (rotation.name, rotation.word) = ("pauli_rotation".into(), "Z".repeat(rotation.qubits.len()));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::ir::Angle;
    use crate::compiler::passes::examples::parsed;

    #[test]
    fn the_example() {
        let gates = run(&parsed(3, "cx 0 1; p x0 1; h 2; h 2; cx 0 1"), usize::MAX);
        assert_eq!(gates, [Gate::pauli_rotation(Angle::at(0), "ZZ", &[1, 0])]);
    }

    #[test]
    fn a_ladder_becomes_one_word() {
        let gates = run(&parsed(3, "cx 0 1; cx 1 2; rz x0 2; cx 1 2; cx 0 1"), usize::MAX);
        assert_eq!(gates, [Gate::pauli_rotation(Angle::at(0), "ZZZ", &[2, 1, 0])]);
    }

    #[test]
    fn other_gates_between_stay() {
        for gates in ["cx 0 1; rz x0 1; h 0; cx 0 1", "cx 0 1; rz x0 1; cx 1 0", "s 0; s 0", "h 0; reset 0; h 0"] {
            let circuit = parsed(2, gates);
            assert_eq!(run(&circuit, usize::MAX), circuit.gates);
        }
    }
}
