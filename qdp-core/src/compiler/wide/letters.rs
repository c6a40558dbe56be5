//! Which gates commute, judged one qubit at a time.

use std::ops::{BitOr, BitOrAssign};

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind;

use crate::compiler::ir::{Action, Op, Pauli, ScaledAngle};

/// The letters, other than I, that one qubit has in an operator's Pauli words.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Letters(u8);

impl Letters {
    pub const NONE: Self = Self(0);
    pub const Z: Self = Self::of(Pauli::Z);
    pub const ANY: Self = Self(0b111);

    pub const fn of(letter: Pauli) -> Self {
        Self(1 << letter as u8)
    }

    /// Two operators commute if this holds on each of their qubits.
    pub fn commutes_with(self, other: Self) -> bool {
        self == Self::NONE || other == Self::NONE || (self | other).0.is_power_of_two()
    }
}

impl BitOr for Letters {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Letters {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

/// The letter of a rotation's generator. That of |1><1| is Z.
pub(super) fn letter_of(kind: FactorKind) -> Option<Pauli> {
    match kind {
        FactorKind::X => Some(Pauli::X),
        FactorKind::Y => Some(Pauli::Y),
        FactorKind::Identity => None,
        _ => Some(Pauli::Z),
    }
}

/// Adds an op's letters to those of each qubit.
pub(super) fn add(op: &Op, by_qubit: &mut [Letters]) {
    match &op.action {
        Action::Rotation { angle, .. } if *angle == ScaledAngle::constant(0.0) => return,
        Action::Rotation { generator, .. } => {
            generator
                .iter()
                .for_each(|&(qubit, kind)| by_qubit[qubit] |= letter_of(kind).map_or(Letters::NONE, Letters::of));
        }
        Action::Matrix { qubits, entries } => {
            qubits.iter().enumerate().for_each(|(bit, &qubit)| by_qubit[qubit] |= of_matrix(entries, 1 << bit));
        }
        Action::Dense(_) | Action::Shear { .. } => op.qubits().for_each(|qubit| by_qubit[qubit] = Letters::ANY),
    }
    op.controls.iter().for_each(|control| by_qubit[control.0] |= Letters::Z);
}

/// Each 2 x 2 block along one bit of a matrix's indices is a sum of I, X, Y and Z.
fn of_matrix(entries: &[Complex64], bit: usize) -> Letters {
    let (size, mut found) = (entries.len().isqrt(), Letters::NONE);
    for corner in (0..entries.len()).filter(|index| index & (bit * size + bit) == 0) {
        let [a, b, c, d] = [0, bit, bit * size, bit * size + bit].map(|step| entries[corner + step]);
        for (letter, share) in [(Pauli::X, b + c), (Pauli::Y, b - c), (Pauli::Z, a - d)] {
            found |= if share == Complex64::ZERO { Letters::NONE } else { Letters::of(letter) };
        }
    }
    found
}
