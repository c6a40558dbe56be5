//! Leaves out the gates and the qubits that cannot reach the read-out.
//!
//! A channel keeps the trace, so nothing that it does is seen on other qubits. A postselection is seen everywhere.
//!
//! ```text
//! h 0; cx 0 1; h 2; reset 0      keep the gates 0 1, on the qubits 0 1
//! read out qubit 1
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::compiler::ir::{Channel, Circuit, Form, Gate, Listed, Readout, require};

/// A use that comes after every gate.
pub(crate) const READ_OUT: usize = usize::MAX;

pub(crate) struct Cone<'a> {
    /// Each with its index, and with the number that the next measured bit gets.
    pub gates: Vec<(usize, &'a Gate, usize)>,
    /// The index of the last gate that needs each qubit and each bit that is needed at all.
    pub qubits: BTreeMap<usize, usize>,
    pub bits: BTreeMap<usize, usize>,
}

/// The qubits and, after those, the bits that a read-out names.
pub(crate) fn named_by(readout: &Readout) -> BTreeSet<usize> {
    let words = readout.observables().iter().flat_map(|sum| &sum.terms).flat_map(|term| &term.1);
    words.map(|letter| letter.0 as usize).chain(readout.qubits().unwrap_or_default().iter().copied()).collect()
}

pub(crate) fn run<'a>(circuit: &'a Circuit, readout: &Readout) -> Cone<'a> {
    let mut cone = Cone { gates: Vec::new(), qubits: BTreeMap::new(), bits: BTreeMap::new() };
    for named in named_by(readout) {
        match named.checked_sub(circuit.num_qubits) {
            Some(bit) => cone.bits.insert(bit, READ_OUT),
            None => cone.qubits.insert(named, READ_OUT),
        };
    }
    let mut bit = circuit.num_bits;
    for (index, gate) in circuit.gates.iter().enumerate().rev() {
        bit -= usize::from(gate.is_measurement());
        let is_read = gate.is_measurement() && (gate.postselect.is_some() || cone.bits.contains_key(&bit));
        // Only running a matrix of expressions checks it.
        let is_needed =
            is_read || !gate.shape.is_empty() || gate.all_qubits().any(|qubit| cone.qubits.contains_key(&qubit));
        if !is_needed || gate.is_idle(circuit.values()) {
            continue;
        }
        cone.gates.push((index, gate, bit));
        gate.all_qubits().for_each(|qubit| _ = cone.qubits.entry(qubit).or_insert(index));
        gate.when.iter().for_each(|condition| _ = cone.bits.entry(condition.0).or_insert(index));
    }
    cone.gates.reverse();
    cone
}

impl Cone<'_> {
    /// A number for each qubit that a pure state needs. A start needs them all.
    pub fn wires(&self, circuit: &Circuit) -> BTreeMap<usize, usize> {
        (0..circuit.num_qubits)
            .filter(|qubit| circuit.start.is_some() || self.qubits.contains_key(qubit))
            .zip(0..)
            .collect()
    }

    /// Whether it has any channel that is more than a reset or a measurement.
    pub fn has_noise(&self) -> bool {
        let is_noise = |channel| !matches!(channel, Channel::Reset | Channel::Measure);
        self.gates.iter().any(|(_, gate, _)| gate.channel().is_some_and(is_noise))
    }
}

impl Form for Cone<'_> {
    fn verify(&self) -> Result<(), &'static str> {
        let is_inside = |gate: &Gate| {
            gate.all_qubits().all(|qubit| self.qubits.contains_key(&qubit))
                && gate.when.iter().all(|condition| self.bits.contains_key(&condition.0))
        };
        require(self.gates.iter().all(|kept| is_inside(kept.1)), "a gate needs what was left out")
    }
}

impl Display for Cone<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let gates = Listed(self.gates.iter().map(|kept| kept.0), " ");
        writeln!(f, "keep the gates {gates}, on the qubits {}", Listed(self.qubits.keys(), " "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::passes::examples::{assert_listing, parsed};

    #[test]
    fn the_example() {
        let (mut circuit, readout) =
            (parsed(3, "h 0; cx 0 1; h 2; reset 0"), Readout::Probabilities { qubits: vec![1] });
        assert_listing(&run(&circuit, &readout), "keep the gates 0 1, on the qubits 0 1");
        circuit.push(Gate::measure(2, Some(true))).unwrap();
        assert_listing(&run(&circuit, &readout), "keep the gates 0 1 2 4, on the qubits 0 1 2");
    }
}
