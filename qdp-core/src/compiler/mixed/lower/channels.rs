//! The part of `lower` for noise: each channel's transfer matrix, in its rates.

use std::sync::Arc;

use num_complex::Complex64;
use qdp_kernels::mixed::TermKind;

use super::Lowering;
use crate::compiler::ir::{Channel, Function, Gate};
use crate::compiler::mixed::ops::{Action, Factor, mask_of, sparse};
use crate::compiler::mixed::transfer::{I, Transfer, X, Y, Z};
use crate::compiler::passes::formulas::Number::{self, Known};

/// Multiplies X and Y by `across` and Z by `along`, and then adds `shift` to Z.
pub(super) fn damping(across: Number, along: Number, shift: Number) -> Factor {
    sparse(&[(I, I, Known(1.0)), (X, X, across), (Y, Y, across), (Z, Z, along), (Z, I, shift)])
}

impl Lowering<'_> {
    pub(super) fn add_noise(&mut self, channel: Channel, gate: &Gate) {
        let rates: Vec<_> = gate.angles.iter().map(|&rate| self.formulas.number(rate)).collect();
        let math = &mut self.formulas;
        // What is left of X and Y, what is left of Z, and the population of 1 that Z tends to.
        let (across, along, excited) = match (channel, &rates[..]) {
            (Channel::Kraus, _) => return self.add_kraus(&gate.qubits, &gate.matrix),
            (Channel::PauliError, _) => return self.add_pauli_error(gate, &rates),
            (Channel::Depolarize, &[p]) => return self.add_depolarizing(&gate.qubits, p),
            (Channel::Reset, []) => (Known(0.0), Known(0.0), Known(0.0)),
            (Channel::ResetError, &[to_zero, to_one]) => {
                let (left, shift) = (
                    math.sum(1.0, &[(-1.0, to_zero), (-1.0, to_one)]),
                    math.sum(0.0, &[(1.0, to_zero), (-1.0, to_one)]),
                );
                return self.add_map(gate.qubits[0], damping(left, left, shift));
            }
            (Channel::AmplitudeDamp | Channel::PhaseDamp, &[gamma, ..]) => {
                let left = math.sum(1.0, &[(-1.0, gamma)]);
                let across = math.unary(Function::Sqrt, left);
                rates.get(1).map_or((across, Known(1.0), Known(0.0)), |&excited| (across, left, excited))
            }
            (Channel::Relax, &[t1, t2, time, excited]) => {
                let [across, along] = [t2, t1].map(|lifetime| {
                    let ratio = math.binary(Function::Div, time, lifetime);
                    let exponent = math.unary(Function::Neg, ratio);
                    math.unary(Function::Exp, exponent)
                });
                (across, along, excited)
            }
            _ => unreachable!("{} is no noise, or has not been checked", gate.name),
        };
        let (lost, limit) = (math.sum(1.0, &[(-1.0, along)]), math.sum(1.0, &[(-2.0, excited)]));
        let shift = math.product(lost, limit);
        self.add_map(gate.qubits[0], damping(across, along, shift));
    }

    fn add_depolarizing(&mut self, qubits: &[usize], p: Number) {
        let (left, digits) = (self.formulas.sum(1.0, &[(-1.0, p)]), self.digits(qubits));
        match (&digits[..], left) {
            (_, Known(1.0)) => {}
            ([_], _) => self.add_map(qubits[0], damping(left, left, Known(0.0))),
            (&[a, b], Known(factor)) => self.add(Action::Pair { digits: [a, b], is_cnot: false, factor }),
            _ => {
                let terms = vec![(TermKind::Sign, 0, left), (TermKind::AllZero, mask_of(&digits), p)];
                self.add(Action::Scale { terms, growth: left.known().map_or(f64::INFINITY, |left| 1.0 / left.abs()) });
            }
        }
    }

    /// An error negates the words that do not commute with it.
    fn add_pauli_error(&mut self, gate: &Gate, rates: &[Number]) {
        let digits = self.digits(&gate.qubits);
        if digits.is_empty() {
            return;
        }
        // The digit of a letter whose parity under this says whether it commutes.
        let negated_by = |letter: u8| b"IZXY".iter().position(|&other| other == letter).unwrap_or(0);
        let words: Vec<Vec<_>> = gate
            .word
            .as_bytes()
            .chunks(digits.len())
            .map(|word| word.iter().copied().map(negated_by).collect())
            .collect();
        let is_constant = rates.iter().all(|rate| rate.known().is_some());
        if digits.len() == 1 || (digits.len() == 2 && is_constant) {
            let mut factor = |index: usize| {
                let is_negated = |word: &Vec<usize>| {
                    word.iter().enumerate().map(|(at, mask)| (mask & index >> (2 * at)).count_ones()).sum::<u32>() % 2
                        == 1
                };
                let terms = words.iter().zip(rates).filter(|term| is_negated(term.0));
                self.formulas.sum(1.0, &terms.map(|term| (-2.0, *term.1)).collect::<Vec<_>>())
            };
            let factors: Vec<_> = (0..1 << (2 * digits.len())).map(|index| (index, index, factor(index))).collect();
            if digits.len() == 1 {
                return self.add_map(gate.qubits[0], sparse(&factors));
            }
            let matrix = Transfer::diagonal(&factors.iter().filter_map(|factor| factor.2.known()).collect::<Vec<_>>());
            let growth = matrix.growth();
            return self.add(Action::Dense { digits, matrix: matrix.into(), growth });
        }
        let none = self.formulas.sum(1.0, &rates.iter().map(|&rate| (-1.0, rate)).collect::<Vec<_>>());
        let mask = |word: &Vec<usize>| word.iter().zip(&digits).map(|(&mask, digit)| (mask as u32) << digit[0]).sum();
        let terms = words.iter().zip(rates).map(|(word, &rate)| (TermKind::Sign, mask(word), rate));
        let growth = none.known().map_or(f64::INFINITY, |none| 1.0 / (2.0 * none - 1.0).max(0.0));
        self.add(Action::Scale { terms: terms.chain([(TermKind::Sign, 0, none)]).collect(), growth });
    }

    pub(super) fn add_kraus(&mut self, qubits: &[usize], matrices: &[Complex64]) {
        if let [qubit] = *qubits {
            return self.add_map(qubit, Factor::Fixed(Transfer::of_kraus(matrices, 1)));
        }
        // A noise model repeats a few channels, each of which takes a while to work out.
        let bits = bytemuck::cast_slice::<_, u64>(matrices).to_vec();
        let (matrix, growth) = self
            .transfers
            .entry((qubits.len(), bits))
            .or_insert_with(|| {
                let matrix = Transfer::of_kraus(matrices, qubits.len());
                let growth = matrix.growth();
                (Arc::new(matrix), growth)
            })
            .clone();
        self.add(Action::Dense { digits: self.digits(qubits), matrix, growth });
    }
}
