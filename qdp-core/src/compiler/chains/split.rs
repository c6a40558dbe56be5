//! Leaves out the gates that cancel in every fidelity, and splits the rest into independent parts.
//!
//! A unitary gate cancels if it is the same for every row, and commutes with all the later gates that are kept.
//!
//! ```text
//! h 0; h 1; cz 0 1; rz(x0) 0; rx(w0) 1; ry(x0) 3; cx 3 4; rx(x1) 3      part on the qubits 0: 2 gates
//!                                                                       part on the qubits 3 4: 3 gates
//! ```

use std::fmt::{self, Display, Formatter};

use crate::base::numbers::counted;
use crate::compiler::ir::{Channel, Form, Gate, Listed, Value, require};
use crate::compiler::wide::letters::Letters;
use crate::compiler::wide::reach::components;
use crate::compiler::wide::wiring::Wiring;

/// Qubits and gates, each in the circuit's order.
#[derive(Default)]
pub(super) struct Part {
    pub qubits: Vec<usize>,
    pub gates: Vec<usize>,
    pub is_mixed: bool,
}

pub(super) struct Parts {
    pub all: Vec<Part>,
    /// The place of each qubit among those of its part.
    pub places: Vec<usize>,
}

pub(super) fn run(wiring: &Wiring, has_weights_by_row: bool) -> Parts {
    let (circuit, kept) = (wiring.circuit, kept_gates(wiring, has_weights_by_row));
    let gates = kept.iter().map(|&index| circuit.gates[index].clone()).collect();
    let labels = components(&circuit.with_gates(circuit.num_qubits, Default::default(), gates));
    let mut parts: Vec<Part> = std::iter::repeat_with(Part::default).take(circuit.num_qubits).collect();
    labels.iter().enumerate().for_each(|(qubit, &label)| parts[label].qubits.push(qubit));
    for index in kept {
        let part = &mut parts[labels[wiring.pins(index)[0].qubit]];
        part.gates.push(index);
        part.is_mixed |= wiring.channels[index].is_some();
    }
    // Two lone qubits take less time as one part.
    let (mut all, mut lone) = (Vec::<Part>::new(), [None; 2]);
    for part in parts.into_iter().filter(|part| !part.gates.is_empty()) {
        let waiting: &mut Option<usize> = &mut lone[usize::from(part.is_mixed)];
        match waiting.take_if(|_| part.qubits.len() == 1) {
            Some(index) => {
                all[index].qubits.extend(part.qubits);
                all[index].gates.extend(part.gates);
                all[index].gates.sort_unstable();
            }
            None => {
                *waiting = waiting.or((part.qubits.len() == 1).then_some(all.len()));
                all.push(part);
            }
        }
    }
    let mut places = vec![0; circuit.num_qubits];
    all.iter().flat_map(|part| part.qubits.iter().enumerate()).for_each(|(place, &qubit)| places[qubit] = place);
    Parts { all, places }
}

fn kept_gates(wiring: &Wiring, has_weights_by_row: bool) -> Vec<usize> {
    let (circuit, mut varies) = (wiring.circuit, Vec::<bool>::new());
    for value in circuit.values() {
        let is_input = matches!(value, Value::Feature(_)) || (has_weights_by_row && matches!(value, Value::Weight(_)));
        varies.push(is_input || value.operands().any(|operand| varies[operand.index()]));
    }
    let (mut later, mut is_measured) = (vec![Letters::NONE; circuit.num_qubits], vec![false; circuit.num_qubits]);
    let mut is_kept = |&index: &usize| {
        let (gate, pins) = (&circuit.gates[index], wiring.pins(index));
        let is_kept = match wiring.channels[index] {
            _ if pins.is_empty() || wiring.is_left_out[index] => false,
            Some(Channel::ReadoutError) => is_measured[pins[0].qubit],
            Some(_) => true,
            // Only running a matrix of expressions checks it.
            None if !gate.shape.is_empty() || !gate.when.is_empty() => true,
            None => {
                gate.angles.iter().any(|angle| varies[angle.index()])
                    || pins.iter().any(|pin| !pin.letters.commutes_with(later[pin.qubit]))
            }
        };
        for pin in pins.iter().filter(|_| is_kept) {
            later[pin.qubit] |= pin.letters;
            is_measured[pin.qubit] |= wiring.channels[index] == Some(Channel::Measure);
        }
        is_kept
    };
    let mut kept: Vec<_> = (0..circuit.gates.len()).rev().filter(&mut is_kept).collect();
    kept.reverse();
    kept
}

impl Parts {
    /// A part's gates, with its own numbers for qubits and measured bits.
    pub fn gates_of(&self, part: &Part, wiring: &Wiring) -> Vec<Gate> {
        let measured: Vec<_> =
            part.gates.iter().filter(|&&index| wiring.channels[index] == Some(Channel::Measure)).collect();
        let bit = |bit: usize| measured.partition_point(|&&index| index < wiring.measurements[bit]);
        part.gates
            .iter()
            .map(|&index| wiring.circuit.gates[index].renumbered(|qubit| self.places[qubit], bit))
            .collect()
    }
}

impl Form for Parts {
    fn verify(&self) -> Result<(), &'static str> {
        let is_ordered = |part: &Part| [&part.qubits, &part.gates].iter().all(|all| all.is_sorted_by(|a, b| a < b));
        require(self.all.iter().all(is_ordered), "a part's qubits or gates are out of order")
    }
}

impl Display for Parts {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.all.iter().try_for_each(|part| {
            writeln!(
                f,
                "part on the qubits {}: {}",
                Listed(&part.qubits, " "),
                counted(part.gates.len(), ["gate", "gates"])
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::passes::examples::{assert_listing, parsed};

    #[test]
    fn the_example() {
        let circuit = parsed(5, "h 0; h 1; cz 0 1; rz x0 0; rx w0 1; ry x0 3; cx 3 4; rx x1 3");
        let wiring = Wiring::new(&circuit).unwrap();
        assert_listing(&run(&wiring, false), "part on the qubits 0: 2 gates; part on the qubits 3 4: 3 gates");
        assert_listing(&run(&wiring, true), "part on the qubits 0 1: 5 gates; part on the qubits 3 4: 3 gates");
    }
}
