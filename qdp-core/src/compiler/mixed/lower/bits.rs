//! The part of `lower` for measurements.
//!
//! A measured bit takes one bit of an address, and each half of the state is then the state after one outcome, times its
//! probability. The bit is given back after its last use. A qubit that is not used again holds its own outcome.

use std::f64::consts::FRAC_1_SQRT_2;

use super::Lowering;
use super::channels::damping;
use crate::compiler::ir::Gate;
use crate::compiler::mixed::ops::{Action, Controls, Factor, Op, sparse};
use crate::compiler::mixed::transfer::{I, Transfer, X, Y, Z};
use crate::compiler::passes::formulas::Number::{self, Known};

/// A qubit's probabilities of reading 1, where it is 0 and where it is 1.
pub(super) type Reading = [Number; 2];

pub(super) const TRUE_READING: Reading = [Known(0.0), Known(1.0)];

impl Lowering<'_> {
    pub(super) fn add_readout_error(&mut self, gate: &Gate) {
        let [up, down] = [0, 1].map(|at| self.formulas.number(gate.angles[at]));
        let (math, reading) = (&mut self.formulas, self.readings.entry(gate.qubits[0]).or_insert(TRUE_READING));
        let contrast = math.sum(1.0, &[(-1.0, up), (-1.0, down)]);
        *reading = reading.map(|earlier| {
            let kept = math.product(earlier, contrast);
            math.sum(0.0, &[(1.0, up), (1.0, kept)])
        });
    }

    /// Replaces each of a qubit's X, Y and Z by the mean of what would be read in measuring it.
    pub(super) fn misread(&mut self, qubit: usize) {
        let Some(&[of_zero, of_one]) = self.readings.get(&qubit) else { return };
        let contrast = self.formulas.sum(0.0, &[(1.0, of_one), (-1.0, of_zero)]);
        let bias = self.formulas.sum(1.0, &[(-1.0, of_one), (-1.0, of_zero)]);
        let rows = [X, Y, Z].map(|letter| [(letter, letter, contrast), (letter, I, bias)]);
        self.add_map(qubit, sparse(&[rows.as_flattened(), &[(I, I, Known(1.0))]].concat()));
    }

    /// Makes the higher bit of a qubit's digit its outcome, where the lower bit is 0.
    pub(super) fn read_in_place(&mut self, qubit: usize) {
        self.misread(qubit);
        // X and Y are not needed, but are kept at the same scale so that this can be undone.
        let entries =
            [(I, I, 0.5), (I, Z, 0.5), (Z, I, 0.5), (Z, Z, -0.5), (X, X, FRAC_1_SQRT_2), (Y, Y, FRAC_1_SQRT_2)];
        self.add_map(qubit, sparse(&entries.map(|(row, column, entry)| (row, column, Known(entry)))));
    }

    /// What is left of a qubit where it is read as `outcome`.
    fn collapse(&mut self, qubit: usize, outcome: bool) -> Factor {
        let [of_zero, of_one] = self.readings.get(&qubit).copied().unwrap_or(TRUE_READING);
        let (offset, half) = if outcome { (0.0, 0.5) } else { (1.0, -0.5) };
        let mean = self.formulas.sum(offset, &[(half, of_zero), (half, of_one)]);
        let skew = self.formulas.sum(0.0, &[(half, of_zero), (-half, of_one)]);
        sparse(&[(I, I, mean), (Z, Z, mean), (I, Z, skew), (Z, I, skew)])
    }

    /// `index` is the gate's, and `bit` the number of its outcome.
    pub(super) fn add_measurement(&mut self, index: usize, gate: &Gate, bit: usize) {
        let (qubit, digit) = (gate.qubits[0], self.digit(gate.qubits[0]));
        if !self.cone.bits.contains_key(&bit) {
            let factor = gate.postselect.map(|outcome| self.collapse(qubit, outcome));
            self.add_map(qubit, factor.unwrap_or(damping(Known(0.0), Known(1.0), Known(0.0))));
        } else {
            if gate.when.is_empty() && self.cone.qubits[&qubit] == index {
                self.read_in_place(qubit);
                self.spare_bits.push(digit[0]);
                self.bits.insert(bit, digit[1]);
            } else {
                let own = self.take_zero_bit();
                let [of_zero, of_one] =
                    [false, true].map(|outcome| Action::Map(digit, vec![self.collapse(qubit, outcome)]));
                self.form.ops.push(Op { action: of_one, controls: self.when.and(own, true), partner: 1 << own });
                self.form.ops.push(Op::new(of_zero, self.when.and(own, false)));
                self.bits.insert(bit, own);
            }
            if let Some(outcome) = gate.postselect {
                self.add_on_bit(self.bits[&bit], [[f64::from(!outcome), 0.0], [0.0, f64::from(outcome)]], self.when);
            }
        }
        if gate.postselect.is_some() {
            self.normalize();
        }
    }

    pub(super) fn normalize(&mut self) {
        let summed = self.bits.values().map(|bit| 1 << bit).sum();
        self.form.ops.push(Op::new(Action::Normalize(summed), Controls::default()));
    }

    /// A bit of an address where the state is zero if it is 1.
    pub(super) fn take_zero_bit(&mut self) -> u8 {
        if let Some(bit) = self.spare_bits.pop() {
            self.add_on_bit(bit, [[1.0, 0.0], [0.0, 0.0]], Controls::default());
            return bit;
        }
        self.form.num_bits += 1;
        self.form.num_bits as u8 - 1
    }

    /// Puts the sum of a bit's halves where it is 0, and their difference where it is 1.
    pub(super) fn add_halves(&mut self, bit: u8) {
        self.add_on_bit(bit, [[1.0, 1.0], [1.0, -1.0]], Controls::default());
    }

    /// Gives back the bits that the gate with this index was the last to need.
    pub(super) fn forget_bits(&mut self, index: usize, gate: &Gate) {
        for (bit, _) in gate.when.iter().filter(|condition| self.cone.bits[&condition.0] == index) {
            if let Some(own) = self.bits.remove(bit) {
                self.add_halves(own);
                self.spare_bits.push(own);
            }
        }
    }

    fn add_on_bit(&mut self, bit: u8, matrix: [[f64; 2]; 2], controls: Controls) {
        // Any other bit makes up a digit.
        let other = (controls.mask | 1 << bit).trailing_ones() as u8;
        self.form.num_bits = self.form.num_bits.max(usize::from(other) + 1);
        let factor =
            Factor::Fixed(Transfer::from_fn(4, |i, j| if i / 2 == j / 2 { matrix[i % 2][j % 2] } else { 0.0 }));
        self.form.ops.push(Op::new(Action::Map([bit, other], vec![factor]), controls));
    }
}
