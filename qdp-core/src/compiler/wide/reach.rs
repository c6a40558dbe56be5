//! Walks back from a read-out, and keeps the gates that can change it: its *light cone*.
//!
//! The walk carries the letters that each qubit may have in the read-out, as that would look if it were taken earlier.
//! A gate that commutes with those is passed.
//!
//! ```text
//! h 0; h 1; h 2; rzz 0 1; rzz 1 2; rx 0; rz 0      keep the gates 0 1 3 5, on the qubits 0 1
//! read out Z0
//! ```

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fmt::{self, Display, Formatter};

use super::letters::Letters;
use super::wiring::{Pin, Wiring};
use crate::compiler::ir::{Channel, Circuit, Form, Gate, Listed, Readout, Word, require};

/// What a walk starts from.
#[derive(Clone, Default)]
pub(super) struct Wanted {
    /// Qubits and, after those, measured bits.
    pub named: Vec<(usize, Letters)>,
    /// Whether the qubits are read without their readout errors.
    pub is_of_the_state: bool,
    /// Gates to keep in any case.
    pub forced: Vec<usize>,
}

impl Wanted {
    pub fn of_words<'a>(words: impl IntoIterator<Item = &'a Word>, forced: Vec<usize>) -> Self {
        let named = words.into_iter().flatten().map(|&(named, letter)| (named as usize, Letters::of(letter))).collect();
        Self { named, is_of_the_state: false, forced }
    }

    pub fn of(readout: &Readout, forced: Vec<usize>) -> Self {
        let Some(qubits) = readout.qubits() else {
            return Self::of_words(readout.observables().iter().flat_map(|sum| &sum.terms).map(|term| &term.1), forced);
        };
        let letters = if readout.is_complex() { Letters::ANY } else { Letters::Z };
        Self {
            named: qubits.iter().map(|&named| (named, letters)).collect(),
            is_of_the_state: readout.is_complex(),
            forced,
        }
    }
}

/// Qubits and gates, each in the circuit's order.
#[derive(Default)]
pub(super) struct Reach {
    pub qubits: Vec<usize>,
    pub gates: Vec<usize>,
    /// The gates that are kept in another form, on some of their qubits or without their conditions.
    altered: BTreeMap<usize, Gate>,
}

#[derive(Clone, Copy, Default)]
struct Qubit {
    is_inside: bool,
    seen: Letters,
    /// Whether a later reading of it counts.
    is_read: bool,
}

pub(super) struct Walker<'a> {
    pub wiring: Wiring<'a>,
    /// Between walks, each is the default.
    qubits: Vec<Qubit>,
    /// How many qubits of gates and of read-outs all the walks have met.
    pub num_steps: usize,
}

impl<'a> Walker<'a> {
    pub fn new(wiring: Wiring<'a>) -> Self {
        Self { qubits: vec![Qubit::default(); wiring.circuit.num_qubits], wiring, num_steps: 0 }
    }

    pub fn walk(&mut self, wanted: &Wanted) -> Reach {
        let (wiring, qubits, mut reach) = (&self.wiring, &mut self.qubits, Reach::default());
        let mut needed: BTreeSet<_> = wanted.forced.iter().copied().collect();
        for &(named, letters) in &wanted.named {
            let Some(qubit) = qubits.get_mut(named) else {
                needed.insert(wiring.measurements[named - wiring.circuit.num_qubits]);
                continue;
            };
            reach.qubits.extend((!qubit.is_inside).then_some(named));
            *qubit = Qubit { is_inside: true, seen: qubit.seen | letters, is_read: !wanted.is_of_the_state };
        }
        let ends = reach.qubits.iter().filter_map(|&qubit| wiring.last[qubit]).map(|gate| gate as usize);
        let mut pending: BinaryHeap<_> = ends.chain(needed.iter().copied()).collect();
        self.num_steps += wanted.named.len();
        while let Some(index) = pending.pop() {
            if pending.peek() == Some(&index) {
                continue;
            }
            let (gate, pins) = (&wiring.circuit.gates[index], wiring.pins(index));
            if let Some(altered) = step_back(wiring, index, needed.contains(&index), qubits) {
                let kept = altered.as_ref().unwrap_or(gate);
                reach
                    .qubits
                    .extend(kept.all_qubits().filter(|&qubit| !std::mem::replace(&mut qubits[qubit].is_inside, true)));
                let sources = kept.when.iter().map(|condition| wiring.measurements[condition.0]);
                pending.extend(sources.filter(|&source| needed.insert(source)));
                reach.gates.push(index);
                reach.altered.extend(altered.map(|altered| (index, altered)));
            }
            let next = |pin: &Pin| {
                if pin.letters.commutes_with(qubits[pin.qubit].seen) { pin.before_run } else { pin.earlier }
            };
            let inside = pins.iter().filter(|pin| qubits[pin.qubit].is_inside);
            pending.extend(inside.filter_map(next).map(|gate| gate as usize));
            self.num_steps += pins.len();
        }
        reach.qubits.iter().for_each(|&qubit| qubits[qubit] = Qubit::default());
        reach.qubits.sort_unstable();
        reach.gates.reverse();
        reach
    }
}

/// Carries the read-out back past a gate. Gives `None` to pass it, and otherwise any other form that it is kept in.
fn step_back(wiring: &Wiring, index: usize, is_needed: bool, qubits: &mut [Qubit]) -> Option<Option<Gate>> {
    let (gate, pins) = (&wiring.circuit.gates[index], wiring.pins(index));
    let is_there = !wiring.is_left_out[index];
    let disturbs = is_there && pins.iter().any(|pin| !pin.letters.commutes_with(qubits[pin.qubit].seen));
    match wiring.channels[index] {
        Some(Channel::Measure) if is_needed || gate.postselect.is_some() => {
            let qubit = &mut qubits[pins[0].qubit];
            (qubit.seen, qubit.is_read) = (qubit.seen | Letters::Z, true);
        }
        Some(Channel::ReadoutError) => return (is_there && qubits[pins[0].qubit].is_read).then_some(None),
        // It runs only to be checked, so it does not matter on what.
        _ if !disturbs => return is_needed.then(|| Some(Gate { when: Vec::new(), ..gate.clone() })),
        None | Some(Channel::Kraus) => pins.iter().for_each(|pin| qubits[pin.qubit].seen |= pin.letters),
        Some(Channel::Reset) if gate.when.is_empty() => qubits[pins[0].qubit].seen = Letters::NONE,
        // The rest turn no letter into another. Those on several qubits only scale each word.
        Some(_) if pins.iter().any(|pin| qubits[pin.qubit].seen == Letters::NONE) => {
            let is_seen = |place: usize| qubits[gate.qubits[place % pins.len()]].seen != Letters::NONE;
            let word =
                gate.word.chars().enumerate().filter(|letter| is_seen(letter.0)).map(|letter| letter.1).collect();
            let own = (0..pins.len()).filter(|&place| is_seen(place)).map(|place| gate.qubits[place]).collect();
            return Some(Some(Gate { qubits: own, word, ..gate.clone() }));
        }
        Some(_) => {}
    }
    Some(None)
}

impl Reach {
    /// One of its gates, by its index in the circuit.
    pub fn gate<'a>(&'a self, circuit: &'a Circuit, index: usize) -> &'a Gate {
        self.altered.get(&index).unwrap_or(&circuit.gates[index])
    }

    /// The place of one of its qubits among them.
    pub fn place_of(&self, qubit: usize) -> usize {
        self.qubits.partition_point(|&other| other < qubit)
    }

    /// Splits it into parts that no gate and no measured bit joins. Also gives the part of each of its qubits.
    pub fn into_parts(mut self, wiring: &Wiring) -> (Vec<Self>, impl Fn(usize) -> usize + use<>) {
        let circuit = wiring.circuit;
        let joined = |&index: &usize| {
            let gate = self.gate(circuit, index);
            let sources = gate.when.iter().map(|condition| wiring.qubit_of(circuit.num_qubits + condition.0));
            gate.all_qubits().chain(sources).map(|qubit| self.place_of(qubit))
        };
        let labels = labels(self.qubits.len(), self.gates.iter().map(joined));
        let mut parts: Vec<_> = (0..=labels.iter().copied().max().unwrap_or(0)).map(|_| Self::default()).collect();
        self.qubits.iter().zip(&labels).for_each(|(&qubit, &label)| parts[label].qubits.push(qubit));
        for index in std::mem::take(&mut self.gates) {
            let first = self.gate(circuit, index).all_qubits().next();
            let part = &mut parts[first.map_or(0, |qubit| labels[self.place_of(qubit)])];
            part.gates.push(index);
            part.altered.extend(self.altered.remove_entry(&index));
        }
        (parts, move |qubit| labels[self.place_of(qubit)])
    }
}

/// For each qubit, the number of the part of the circuit that it is in. They are numbered by their first qubits.
pub(crate) fn components(circuit: &Circuit) -> Vec<usize> {
    let measured: Vec<_> =
        circuit.gates.iter().filter(|gate| gate.is_measurement()).map(|gate| gate.qubits[0]).collect();
    let joined =
        circuit.gates.iter().map(|gate| gate.all_qubits().chain(gate.when.iter().map(|when| measured[when.0])));
    labels(circuit.num_qubits, joined)
}

/// Numbers the connected parts of so many items, of which each group is joined.
fn labels(count: usize, groups: impl Iterator<Item = impl Iterator<Item = usize>>) -> Vec<usize> {
    fn root(parents: &mut [usize], mut item: usize) -> usize {
        while parents[item] != item {
            parents[item] = parents[parents[item]];
            item = parents[item];
        }
        item
    }
    let mut parents: Vec<_> = (0..count).collect();
    for group in groups {
        group.reduce(|a, b| {
            let [a, b] = [a, b].map(|item| root(&mut parents, item));
            parents[a.max(b)] = a.min(b);
            a
        });
    }
    // A parent comes before its child, so it has its number by then.
    let mut numbers = 0..;
    for item in 0..count {
        parents[item] = if parents[item] == item { numbers.next().unwrap_or(0) } else { parents[parents[item]] };
    }
    parents
}

impl Form for Reach {
    fn verify(&self) -> Result<(), &'static str> {
        let is_ordered = |numbers: &[usize]| numbers.is_sorted_by(|a, b| a < b);
        require(is_ordered(&self.qubits) && is_ordered(&self.gates), "a qubit or a gate is kept twice")
    }
}

impl Display for Reach {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "keep the gates {}, on the qubits {}", Listed(&self.gates, " "), Listed(&self.qubits, " "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::passes::examples::{assert_listing, parsed};

    fn from_qubit_0(gates: &str) -> Reach {
        let wanted = Wanted::of(&Readout::Probabilities { qubits: vec![0] }, Vec::new());
        Walker::new(Wiring::new(&parsed(3, gates)).unwrap()).walk(&wanted)
    }

    #[test]
    fn the_example() {
        let reach = from_qubit_0("h 0; h 1; h 2; rzz x0 0 1; rzz x0 1 2; rx x0 0; rz x0 0");
        assert_listing(&reach, "keep the gates 0 1 3 5, on the qubits 0 1");
    }

    #[test]
    fn pauli_noise_widens_no_cone_and_a_reset_ends_one() {
        let reach = from_qubit_0("cx 2 0; reset 0; h 0; h 1; depolarize 0.1 1 0");
        assert_listing(&reach, "keep the gates 1 2 4, on the qubits 0");
        assert_eq!(reach.altered[&4].qubits, [0]);
    }

    #[test]
    fn a_measured_bit_joins_two_qubits() {
        let mut circuit = parsed(5, "cx 3 1; measure 4");
        circuit.push(Gate::new("x", &[], &[0]).when(0, true)).unwrap();
        assert_eq!(components(&circuit), [0, 1, 2, 1, 0]);
    }
}
