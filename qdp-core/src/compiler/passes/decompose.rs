//! Reduces every op to CNOTs and to one-qubit factors with controls. From here on, a qubit is known by its bit in an
//! amplitude's index.
//!
//! CNOTs gather a Pauli word onto one qubit, and a small matrix becomes Givens rotations. Shears and dense ops stay
//! whole.
//!
//! ```text
//! rotate X0 X1 by 0.5*v0      cnot 0 1
//!                             X(0.5*v0) on 0
//!                             cnot 0 1
//! ```

use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::FactorKind::{self, Identity, One, X, Y, Z};

use super::two_level;
use crate::array::check_room;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Action, Control, DenseOp, Form, NOT, Op, Ops, ScaledAngle, WithControls, describe, require};
use crate::starts::Matrix;

/// About what this pass and the later ones take for each piece, all told.
const BYTES_PER_PIECE: usize = 600;

/// A matrix on one qubit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Factor {
    Fixed(Matrix),
    /// `exp(-i angle G)`
    Rotation(FactorKind, ScaledAngle),
}

impl Factor {
    pub fn is_real(&self) -> bool {
        match self {
            Self::Fixed(matrix) => matrix.as_flattened().iter().all(|entry| entry.im == 0.0),
            Self::Rotation(kind, _) => *kind == Y,
        }
    }

    pub fn is_diagonal(&self) -> bool {
        match self {
            Self::Fixed([[_, b], [c, _]]) => b.l1_norm() + c.l1_norm() == 0.0,
            Self::Rotation(kind, _) => !matches!(kind, X | Y),
        }
    }
}

/// Adds to each amplitude whose `tangents` are all 1 the one that differs from it in those bits and in the `flips`,
/// times the angle and perhaps i. The parity of its own `signs` gives the sign. Only shears and dense ops act on
/// tangents.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ShearWord {
    pub shear: Shear,
    pub flips: u32,
    pub signs: u32,
    pub angle: ScaledAngle,
    pub controls: Vec<Control>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Shear {
    pub tangents: u32,
    pub is_imaginary: bool,
}

impl ShearWord {
    /// All the bits that it depends on.
    pub fn bits(&self) -> impl Iterator<Item = usize> + Clone {
        let own = [self.flips | self.signs, self.shear.tangents].into_iter();
        let own = own.flat_map(|mask| (0..u32::BITS as usize).filter(move |bit| mask >> bit & 1 == 1));
        own.chain(self.controls.iter().map(|control| control.0))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Piece {
    Cnot { control: usize, target: usize },
    Factor { factor: Factor, target: usize, controls: Vec<Control> },
    Shear(ShearWord),
    Dense(Box<DenseOp>, Vec<Control>),
}

pub(crate) struct Elementary {
    pub num_qubits: usize,
    pub pieces: Vec<Piece>,
}

pub(crate) fn run(Ops { num_qubits, num_tangents, big_endian, ops, .. }: Ops) -> Result<Elementary> {
    let mut form = Elementary { num_qubits, pieces: Vec::with_capacity(ops.len()) };
    let num_own = num_qubits - num_tangents;
    let to_bit = |qubit: usize| if big_endian && qubit < num_own { num_own - 1 - qubit } else { qubit };
    for (index, Op { action, controls }) in ops.into_iter().map(|op| op.renumbered(to_bit)).enumerate() {
        if index % 4096 == 0 {
            interrupt::check()?;
            check_room(form.pieces.len() * BYTES_PER_PIECE)?;
        }
        match action {
            Action::Rotation { generator, angle } => form.add_rotation(&generator, angle, &controls),
            Action::Shear { generator, angle, tangents } => form.add_shear(&generator, angle, &tangents, controls),
            Action::Matrix { qubits, entries } => form.add_matrix(&qubits, &entries, &controls),
            Action::Dense(dense) => form.pieces.push(Piece::Dense(dense.into(), controls)),
        }
    }
    Ok(form)
}

impl Elementary {
    fn add(&mut self, factor: Factor, target: usize, controls: &[Control]) {
        self.pieces.push(Piece::Factor { factor, target, controls: controls.into() });
    }

    fn add_matrix(&mut self, qubits: &[usize], entries: &[num_complex::Complex64], controls: &[Control]) {
        match (entries, controls) {
            (_, &[(control, value)]) if entries == NOT.as_flattened() => {
                self.pieces.push(Piece::Cnot { control, target: qubits[0] });
                if !value {
                    self.add(Factor::Fixed(NOT), qubits[0], &[]);
                }
            }
            // One of a user's own may be a little off a unitary, which the rotations below are not.
            (&[a, b, c, d], _) if two_level::is_exactly_unitary(&[[a, b], [c, d]]) => {
                self.add(Factor::Fixed([[a, b], [c, d]]), qubits[0], controls)
            }
            _ => {
                for part in two_level::decompose(entries) {
                    let others = (0..qubits.len()).filter(|&other| other != part.target);
                    let others: Vec<_> = others.map(|other| (qubits[other], part.index >> other & 1 == 1)).collect();
                    self.add(Factor::Fixed(part.matrix), qubits[part.target], &[&others, controls].concat());
                }
            }
        }
    }

    fn add_rotation(&mut self, generator: &[(usize, FactorKind)], angle: ScaledAngle, controls: &[Control]) {
        let turn = |kind, sign: f64| Factor::Rotation(kind, angle.times(sign));
        match (generator, controls.split_first()) {
            (&[(target, kind)], _) => self.add(turn(kind, 1.0), target, controls),
            ([], None) => self.add(turn(Identity, 1.0), 0, &[]),
            // A controlled phase is a phase gate on one of its controls.
            ([], Some((&(control, true), others))) => self.add(turn(One, 1.0), control, others),
            ([], Some((&(control, false), others))) => {
                self.add(turn(Identity, 1.0), control, others);
                self.add(turn(One, -1.0), control, others);
            }
            _ => self.add_word(generator, angle, controls),
        }
    }

    fn add_shear(
        &mut self,
        generator: &[(usize, FactorKind)],
        angle: ScaledAngle,
        tangents: &[usize],
        mut controls: Vec<Control>,
    ) {
        let with = |kinds: &[FactorKind]| mask_of(generator.iter().filter(|it| kinds.contains(&it.1)).map(|it| it.0));
        controls.extend(generator.iter().filter(|letter| letter.1 == One).map(|letter| (letter.0, true)));
        // The shear has a factor of -i, and so has each Y, with its sign taken at the target.
        let quarters = 1 + with(&[Y]).count_ones() as usize;
        let shear = Shear { tangents: mask_of(tangents.iter().copied()), is_imaginary: quarters % 2 == 1 };
        let angle = angle.times([1.0, -1.0, -1.0, 1.0][quarters % 4]);
        self.pieces.push(Piece::Shear(ShearWord {
            shear,
            flips: with(&[X, Y]),
            signs: with(&[Y, Z]),
            angle,
            controls,
        }));
    }

    /// Gathers the word onto its first X or Y, with at most one Z beside it that decides the angle's sign.
    fn add_word(&mut self, word: &[(usize, FactorKind)], angle: ScaledAngle, controls: &[Control]) {
        let with = |kinds: &'static [FactorKind]| {
            word.iter().filter(|letter| kinds.contains(&letter.1)).map(|letter| letter.0)
        };
        let pivot = with(&[X, Y]).next();
        let signs: Vec<_> = with(&[Y, Z]).filter(|&bit| Some(bit) != pivot).collect();
        let flips = pivot.into_iter().flat_map(|pivot| with(&[X, Y]).skip(1).map(move |bit| (pivot, bit)));
        let cnots = flips.chain(signs.iter().skip(1).map(|&bit| (bit, signs[0])));
        let cnots: Vec<_> = cnots.map(|(control, target)| Piece::Cnot { control, target }).collect();
        self.pieces.extend_from_slice(&cnots);
        // Y = iXZ, so each pair of them leaves a factor of -1.
        let ys = with(&[Y]).count();
        let turn = |sign: f64| Factor::Rotation([X, Y][ys % 2], angle.times(sign * [1.0, -1.0][ys / 2 % 2]));
        match (pivot, signs.first()) {
            (None, _) => self.add(Factor::Rotation(Z, angle), signs[0], controls),
            (Some(pivot), None) => self.add(turn(1.0), pivot, controls),
            (Some(pivot), Some(&bit)) => {
                self.add(turn(1.0), pivot, &[controls, &[(bit, false)]].concat());
                self.add(turn(-1.0), pivot, &[controls, &[(bit, true)]].concat());
            }
        }
        self.pieces.extend(cnots.into_iter().rev());
    }
}

/// Whether a target and its controls are distinct bits of an index.
pub(super) fn are_distinct(target: usize, controls: &[Control], num_qubits: usize) -> bool {
    are_distinct_bits(controls.iter().map(|control| control.0).chain([target]), num_qubits)
}

pub(super) fn are_distinct_bits(bits: impl Iterator<Item = usize> + Clone, num_qubits: usize) -> bool {
    bits.clone().all(|bit| bit < num_qubits) && mask_of(bits.clone()).count_ones() as usize == bits.count()
}

pub(super) fn mask_of(bits: impl Iterator<Item = usize>) -> u32 {
    bits.fold(0, |all, bit| all | 1 << bit)
}

/// All the bits that a dense op depends on.
pub(super) fn bits_of(dense: &DenseOp, controls: &[Control]) -> impl Iterator<Item = usize> + Clone {
    dense.qubits.iter().chain(&dense.tangents).copied().chain(controls.iter().map(|control| control.0))
}

impl Form for Elementary {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        let is_sound = |piece: &Piece| match piece {
            Piece::Cnot { control, target } => are_distinct(*target, &[(*control, true)], self.num_qubits),
            Piece::Factor { target, controls, .. } => are_distinct(*target, controls, self.num_qubits),
            Piece::Shear(word) => are_distinct_bits(word.bits(), self.num_qubits),
            Piece::Dense(dense, controls) => are_distinct_bits(bits_of(dense, controls), self.num_qubits),
        };
        require(self.pieces.iter().all(is_sound), "a piece's qubits are not distinct ones of the circuit")
    }
}

impl Display for Elementary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.pieces.iter().try_for_each(|piece| match piece {
            Piece::Cnot { control, target } => writeln!(f, "cnot {control} {target}"),
            Piece::Shear(word) => writeln!(f, "{word}"),
            Piece::Dense(dense, controls) => writeln!(f, "{}", WithControls(dense, controls)),
            Piece::Factor { factor, target, controls } => {
                writeln!(f, "{}", WithControls(format_args!("{factor} on {target}"), controls))
            }
        })
    }
}

impl Display for ShearWord {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { shear, flips, signs, angle, controls } = self;
        WithControls(format_args!("{shear} by {angle}, with flips {flips:#b} and signs {signs:#b}"), controls).fmt(f)
    }
}

impl Display for Shear {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} shear into {:#b}", if self.is_imaginary { "imaginary" } else { "real" }, self.tangents)
    }
}

impl Display for Factor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(matrix) => f.write_str(&describe(matrix.as_flattened())),
            Self::Rotation(kind, angle) => write!(f, "{kind:?}({angle})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed, random_circuits};
    use super::super::expand;
    use super::super::simulate::State;
    use super::*;

    #[test]
    fn the_example() {
        let form = run(expand::run(&parsed(2, "rxx x0 0 1")).unwrap()).unwrap();
        assert_listing(&form, "cnot 0 1; X(0.5*v0) on 0; cnot 0 1");
    }

    #[test]
    fn the_state_is_that_of_the_ops() {
        for circuit in random_circuits() {
            let (start, ops) = (State::random(circuit.num_qubits), expand::run(&circuit).unwrap());
            let expected = start.clone().after_ops(&circuit, &ops);
            start.after_pieces(&circuit, &run(ops).unwrap().pieces).assert_near(&expected);
        }
    }

    #[test]
    fn a_cnot_onto_its_own_control_is_found() {
        assert!(Elementary { num_qubits: 2, pieces: vec![Piece::Cnot { control: 1, target: 1 }] }.verify().is_err());
    }
}
