//! What the last segment of a trajectory reads out, and what that is then multiplied by.

use std::collections::{BTreeMap, BTreeSet};

use super::unravel::Unravelling;
use crate::compiler::ir::{Gate, Observable, Pauli, Readout, Word};
use crate::compiler::passes::formulas::Number::{self, Known};

pub(super) struct End {
    pub readout: Readout,
    /// One for each word, or else one for all. Samples then have what each of their bits is dealt from, and
    /// probabilities the values of any measured bits, as one number.
    pub factors: Vec<Number>,
}

pub(in crate::compiler) fn words_of(readout: &Readout) -> BTreeSet<&Word> {
    readout.observables().iter().flat_map(|sum| &sum.terms).map(|term| &term.1).collect()
}

/// Groups distinct words so that each of the `misread` qubits has one letter in a group, in whose basis it can be read.
pub(super) fn in_groups(words: BTreeSet<&Word>, misread: &BTreeSet<usize>) -> Vec<Vec<Word>> {
    let mut groups = Vec::<(BTreeMap<u32, Pauli>, Vec<Word>)>::new();
    for word in words {
        let letters = || word.iter().copied().filter(|letter| misread.contains(&(letter.0 as usize)));
        let fits = |bases: &BTreeMap<_, _>| {
            letters().all(|(qubit, letter)| bases.get(&qubit).is_none_or(|&own| own == letter))
        };
        let index = groups.iter().position(|group| fits(&group.0)).unwrap_or(groups.len());
        groups.resize(groups.len().max(index + 1), Default::default());
        groups[index].0.extend(letters());
        groups[index].1.push(word.clone());
    }
    groups.into_iter().map(|group| group.1).collect()
}

impl Unravelling<'_> {
    pub(super) fn end_with_words(&mut self, words: &[Word]) -> End {
        let n = self.circuit.num_qubits;
        let letters: BTreeMap<_, _> = words.iter().flatten().map(|&(qubit, letter)| (qubit as usize, letter)).collect();
        for (&qubit, &letter) in letters.iter().filter(|letter| *letter.0 < n) {
            if !self.is_read_evenly(qubit) {
                let to_z: &[_] = match letter {
                    Pauli::X => &["h"],
                    Pauli::Y => &["sdg", "h"],
                    Pauli::Z => &[],
                };
                to_z.iter().for_each(|name| self.push(Gate::new(name, &[], &[qubit])));
                self.misread(qubit);
            }
        }
        let (mut observables, mut factors) = (Vec::new(), Vec::new());
        for word in words {
            let (mut letters, mut factor) = (Vec::new(), self.weight);
            for &(qubit, letter) in word {
                let (qubit, is_even) = (qubit as usize, self.is_read_evenly(qubit as usize));
                let own = match qubit.checked_sub(n) {
                    Some(bit) => self.math.sum(1.0, &[(-2.0, self.bits[&bit])]),
                    None if is_even => self.contrast(qubit),
                    None => Known(1.0),
                };
                factor = self.math.product(factor, own);
                letters
                    .extend(self.wires.get(&qubit).map(|&wire| (wire as u32, if is_even { letter } else { Pauli::Z })));
            }
            observables.push(Observable { terms: vec![(1.0, letters.into())] });
            factors.push(factor);
        }
        End { readout: Readout::Expectation { observables, shots: None }, factors }
    }

    /// `named` has the qubit or the measured bit of each bit of an outcome, from the lowest. `shots` are those of one
    /// trajectory, if it is to give samples.
    pub(super) fn end_with_outcomes(&mut self, named: &[usize], shots: Option<usize>) -> End {
        let (mut qubits, mut bits, mut of_places) = (Vec::new(), Vec::new(), Vec::new());
        for (place, &one) in named.iter().enumerate() {
            match one.checked_sub(self.circuit.num_qubits) {
                Some(bit) if shots.is_some() => of_places.push(self.bits[&bit]),
                Some(bit) => bits.push((f64::from(1 << place), self.bits[&bit])),
                None => {
                    match shots {
                        Some(_) => of_places.extend(self.rates_of_misreading(one).into_iter().flatten()),
                        None => self.misread(one),
                    }
                    qubits.push(self.wires[&one]);
                }
            }
        }
        let readout = match (self.in_order(qubits), shots) {
            (qubits, _) if qubits.is_empty() => Readout::Expectation {
                observables: vec![Observable { terms: vec![(1.0, Word::default())] }],
                shots: None,
            },
            (qubits, Some(shots)) => Readout::Samples { qubits, shots },
            (qubits, None) => Readout::Probabilities { qubits },
        };
        let bits = (!bits.is_empty()).then(|| self.math.sum(0.0, &bits));
        End { readout, factors: [self.weight].into_iter().chain(of_places).chain(bits).collect() }
    }

    pub(super) fn end_with_matrix(&mut self, qubits: &[usize]) -> End {
        End {
            readout: Readout::DensityMatrix { qubits: qubits.iter().map(|qubit| self.wires[qubit]).collect() },
            factors: vec![self.weight],
        }
    }

    /// A read-out's list of the qubits that are an outcome's bits from the lowest, or the reverse.
    pub(super) fn in_order(&self, mut qubits: Vec<usize>) -> Vec<usize> {
        if self.circuit.big_endian {
            qubits.reverse();
        }
        qubits
    }
}
