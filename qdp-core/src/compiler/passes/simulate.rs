//! What each form means: the state that it makes, worked out amplitude by amplitude, for the passes' tests.

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind;

use super::decompose::{Factor, Piece, ShearWord};
use super::fuse::FusedOp;
use super::map_addresses::AddressedOp;
use crate::compiler::ir::{Action, Circuit, Control, NOT, Ops, ScaledAngle};
use crate::compiler::span::{combine, is_odd};

#[derive(Clone)]
pub struct State(pub Vec<Complex64>);

/// Two features and two weights, each followed by their direction.
const INPUTS: [[f64; 4]; 2] = [[0.7, -1.9, 0.5, -0.8], [2.3, 0.4, -0.6, 0.3]];

fn number(circuit: &Circuit, angle: ScaledAngle) -> f64 {
    number_after(0.0, circuit, angle)
}

/// With the inputs moved by `step` along their direction.
fn number_after(step: f64, circuit: &Circuit, angle: ScaledAngle) -> f64 {
    let ([features, weights], mut values) =
        (INPUTS.map(|[a, b, da, db]| [a + step * da, b + step * db, da, db]), Vec::new());
    circuit.tape.evaluate(&features, &weights, &mut values);
    angle.scale * angle.value.map_or(1.0, |value| values[value.index()])
}

fn masks_of(controls: &[Control]) -> Vec<(u32, bool)> {
    controls.iter().map(|&(bit, value)| (1 << bit, value)).collect()
}

impl State {
    pub fn random(num_qubits: usize) -> Self {
        Self((1..=1 << num_qubits).map(|k| Complex64::from_polar(f64::from(k).sin(), f64::from(k * k))).collect())
    }

    #[track_caller]
    pub fn assert_near(&self, other: &Self) {
        self.assert_within(other, 1e-12);
    }

    #[track_caller]
    pub fn assert_within(&self, other: &Self, bound: f64) {
        assert!(self.0.iter().zip(&other.0).all(|(a, b)| (a - b).norm() < bound), "{:?} is not {:?}", self.0, other.0);
    }

    /// With one more qubit, which is 0.
    pub fn padded(&self) -> Self {
        Self([&self.0[..], &vec![Complex64::ZERO; self.0.len()]].concat())
    }

    /// The state after the ops, and then its central difference along the inputs' direction.
    pub fn with_slope(&self, circuit: &Circuit, ops: &Ops) -> Self {
        let [before, here, after] = [-1e-6, 0.0, 1e-6].map(|step| self.clone().after_ops_at(step, circuit, ops).0);
        Self(here.into_iter().chain(after.iter().zip(before).map(|(after, before)| (after - before) / 2e-6)).collect())
    }

    /// Gives a new amplitude to each index whose masks have their parities.
    fn changed(&self, controls: &[(u32, bool)], new: impl Fn(u32) -> Complex64) -> Self {
        let is_met = |index| controls.iter().all(|&(mask, value)| is_odd(index, mask) == value);
        Self((0..).zip(&self.0).map(|(index, &old)| if is_met(index) { new(index) } else { old }).collect())
    }

    fn at(&self, index: u32) -> Complex64 {
        self.0[index as usize]
    }

    /// The generator, on a qubit of this direction and mask, times the state.
    fn times(&self, kind: FactorKind, direction: u32, mask: u32) -> Self {
        self.changed(&[], |index| match (kind, if is_odd(index, mask) { -1.0 } else { 1.0 }) {
            (FactorKind::X, _) => self.at(index ^ direction),
            (FactorKind::Y, sign) => self.at(index ^ direction) * Complex64::I * -sign,
            (FactorKind::Z, sign) => self.at(index) * sign,
            (FactorKind::One, sign) => self.at(index) * (1.0 - sign) / 2.0,
            _ => self.at(index),
        })
    }

    /// `exp(-i angle G)` is `1 + (cos - 1) G² - i sin G`, as the eigenvalues of G are 0, 1 or -1.
    fn rotated(&self, generator: impl Fn(&Self) -> Self, angle: f64, controls: &[(u32, bool)]) -> Self {
        let once = generator(self);
        let twice = generator(&once);
        self.changed(controls, |i| {
            self.at(i) + twice.at(i) * (angle.cos() - 1.0) - once.at(i) * Complex64::I * angle.sin()
        })
    }

    pub fn after_ops(self, circuit: &Circuit, ops: &Ops) -> Self {
        self.after_ops_at(0.0, circuit, ops)
    }

    fn after_ops_at(self, step: f64, circuit: &Circuit, ops: &Ops) -> Self {
        ops.ops.iter().fold(self, |state, op| {
            let unit = |qubit: usize| 1 << circuit.bit_of(qubit);
            let controls: Vec<_> = op.controls.iter().map(|&(qubit, value)| (unit(qubit), value)).collect();
            match &op.action {
                Action::Rotation { generator, angle } => {
                    let apply = |state: Self, &(qubit, kind): &_| state.times(kind, unit(qubit), unit(qubit));
                    state.rotated(
                        |old| generator.iter().fold(old.clone(), apply),
                        number_after(step, circuit, *angle),
                        &controls,
                    )
                }
                Action::Shear { .. } => unreachable!("shears are checked once they are fused"),
                Action::Dense(_) => unreachable!("dense ops are checked end to end"),
                Action::Matrix { qubits, entries } => state.changed(&controls, |index| {
                    let (units, size) =
                        (qubits.iter().map(|&qubit| unit(qubit)).collect::<Vec<_>>(), 1 << qubits.len());
                    let row = (0..size).find(|&row| combine(&units, row) == index & combine(&units, size - 1)).unwrap();
                    let term = |column| {
                        entries[(row * size + column) as usize] * state.at(index ^ combine(&units, row ^ column))
                    };
                    (0..size).map(term).sum()
                }),
            }
        })
    }

    fn after_factor(
        &self,
        circuit: &Circuit,
        factor: Factor,
        direction: u32,
        mask: u32,
        controls: &[(u32, bool)],
    ) -> Self {
        match factor {
            Factor::Rotation(kind, angle) => {
                self.rotated(|old| old.times(kind, direction, mask), number(circuit, angle), controls)
            }
            Factor::Fixed(matrix) => self.changed(controls, |index| {
                let row = usize::from(is_odd(index, mask));
                matrix[row][row] * self.at(index) + matrix[row][1 - row] * self.at(index ^ direction)
            }),
        }
    }

    pub fn after_pieces(self, circuit: &Circuit, pieces: &[Piece]) -> Self {
        pieces.iter().fold(self, |state, piece| {
            let (factor, target, controls) = match piece {
                Piece::Cnot { control, target } => (Factor::Fixed(NOT), target, masks_of(&[(*control, true)])),
                Piece::Factor { factor, target, controls } => (*factor, target, masks_of(controls)),
                Piece::Shear(_) | Piece::Dense(..) => unreachable!("shears and dense ops are checked later"),
            };
            state.after_factor(circuit, factor, 1 << target, 1 << target, &controls)
        })
    }

    pub fn after_fused(self, circuit: &Circuit, ops: &[FusedOp]) -> Self {
        ops.iter().cloned().fold(self, |state, op| match op {
            FusedOp::Cnot { control, target } => state.after_pieces(circuit, &[Piece::Cnot { control, target }]),
            FusedOp::Gate { factors, target, controls } => {
                let (direction, controls) = (1 << target, masks_of(&controls));
                state.after_addressed(
                    circuit,
                    &[AddressedOp { direction, mask: direction, controls, factors, shear: None }],
                )
            }
            FusedOp::Term { mask, angle, controls } => {
                state.after_factor(circuit, Factor::Rotation(FactorKind::Z, angle), 0, mask, &masks_of(&controls))
            }
            FusedOp::Shear(ShearWord { shear, flips, signs, angle, controls }) => {
                let factor = number(circuit, angle) * if shear.is_imaginary { Complex64::I } else { Complex64::ONE };
                state.changed(&masks_of(&controls), |index| {
                    let share = if index & shear.tangents != shear.tangents {
                        0.0
                    } else if is_odd(index, signs) {
                        -1.0
                    } else {
                        1.0
                    };
                    state.at(index) + state.at(index ^ flips ^ shear.tangents) * factor * share
                })
            }
            FusedOp::Dense(..) => unreachable!("dense ops are checked end to end"),
        })
    }

    pub fn read_through(self, steps: &[u32]) -> Self {
        self.changed(&[], |address| self.at(combine(steps, address)))
    }

    pub fn after_addressed(self, circuit: &Circuit, ops: &[AddressedOp]) -> Self {
        let factors = ops.iter().flat_map(|op| op.factors.iter().map(move |&factor| (op, factor)));
        factors
            .fold(self, |state, (op, factor)| state.after_factor(circuit, factor, op.direction, op.mask, &op.controls))
    }
}
