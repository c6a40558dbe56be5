//! The form that passes work on while they still know the user's qubits: rotations and matrices, with controls.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind;

use super::dense::{DenseOp, Entries};
use super::form::{Form, Listed, require};
use super::matrices::{NOT, describe};
use super::values::Angle;
use crate::base::numbers::significant;

/// A qubit, and the value that it must have.
pub(crate) type Control = (usize, bool);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Ops {
    pub num_qubits: usize,
    /// How many of the last qubits are tangents. They are the highest bits of an index in either order.
    pub num_tangents: usize,
    pub big_endian: bool,
    /// How many values the circuit's tape has.
    pub num_values: usize,
    pub ops: Vec<Op>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Op {
    pub action: Action,
    pub controls: Vec<Control>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    /// `exp(-i angle G)`. G is a Pauli word, or the identity or |1><1| on one qubit. Without qubits it is 1.
    Rotation {
        generator: Vec<(usize, FactorKind)>,
        angle: ScaledAngle,
    },
    /// Adds `-i angle G` times the amplitudes where the `tangents` are all 0 to those where they are all 1.
    Shear {
        generator: Vec<(usize, FactorKind)>,
        angle: ScaledAngle,
        tangents: Vec<usize>,
    },
    /// A constant row-major unitary. The first qubit is the lowest bit of its indices.
    Matrix {
        qubits: Vec<usize>,
        entries: Vec<Complex64>,
    },
    Dense(DenseOp),
}

/// `scale` times a value of the tape, or `scale` alone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ScaledAngle {
    pub scale: f64,
    pub value: Option<Angle>,
}

impl ScaledAngle {
    pub fn constant(scale: f64) -> Self {
        Self { scale, value: None }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { scale: self.scale * factor, ..self }
    }
}

impl Op {
    pub fn qubits(&self) -> impl Iterator<Item = usize> + Clone {
        let (letters, targets, tangents): (&[_], &[_], &[_]) = match &self.action {
            Action::Rotation { generator, .. } => (generator, &[], &[]),
            Action::Shear { generator, tangents, .. } => (generator, &[], tangents),
            Action::Matrix { qubits, .. } => (&[], qubits, &[]),
            Action::Dense(dense) => (&[], &dense.qubits, &dense.tangents),
        };
        let controls = self.controls.iter().map(|control| control.0);
        letters.iter().map(|letter| letter.0).chain(targets.iter().chain(tangents).copied()).chain(controls)
    }

    /// The same on other qubits.
    pub fn renumbered(mut self, new: impl Fn(usize) -> usize) -> Self {
        let (letters, targets, tangents): (&mut [_], &mut [_], &mut [_]) = match &mut self.action {
            Action::Rotation { generator, .. } => (generator, &mut [], &mut []),
            Action::Shear { generator, tangents, .. } => (generator, &mut [], tangents),
            Action::Matrix { qubits, .. } => (&mut [], qubits, &mut []),
            Action::Dense(dense) => (&mut [], &mut dense.qubits, &mut dense.tangents),
        };
        let controls = self.controls.iter_mut().map(|control| &mut control.0);
        let qubits = letters.iter_mut().map(|letter| &mut letter.0).chain(targets).chain(tangents).chain(controls);
        qubits.for_each(|qubit| *qubit = new(*qubit));
        self
    }
}

impl Ops {
    /// The entries of each dense op.
    pub fn matrices(&self) -> impl Iterator<Item = &Arc<Entries>> {
        self.ops.iter().filter_map(|op| if let Action::Dense(dense) = &op.action { Some(&dense.entries) } else { None })
    }
}

impl Form for Ops {
    fn verify(&self) -> Result<(), &'static str> {
        self.ops.iter().try_for_each(|op| {
            let is_new = |(index, qubit)| qubit < self.num_qubits && op.qubits().take(index).all(|old| old != qubit);
            require(op.qubits().enumerate().all(is_new), "an op's qubits are not distinct ones of the circuit")?;
            match &op.action {
                Action::Rotation { generator, angle } | Action::Shear { generator, angle, .. } => {
                    let is_pauli = |&(_, kind): &(_, _)| matches!(kind, FactorKind::X | FactorKind::Y | FactorKind::Z);
                    require(generator.len() == 1 || generator.iter().all(is_pauli), "a generator is no Pauli word")?;
                    require(angle.value.is_none_or(|value| value.index() < self.num_values), "an angle has no value")
                }
                Action::Matrix { qubits, entries } => {
                    require(entries.len() == 1 << (2 * qubits.len()), "a matrix does not fit its qubits")
                }
                Action::Dense(DenseOp { qubits, entries, .. }) => {
                    require(entries.fits(qubits.len()), "a matrix does not fit its qubits")?;
                    require(
                        entries.values().iter().all(|value| value.index() < self.num_values),
                        "an entry has no value",
                    )
                }
            }
        })
    }
}

impl Display for Ops {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.ops.iter().try_for_each(|op| writeln!(f, "{}", WithControls(&op.action, &op.controls)))
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let word = |generator: &[(usize, FactorKind)]| {
            Listed(generator.iter().map(|(qubit, kind)| format!("{kind:?}{qubit}")), " ").to_string()
        };
        match self {
            Self::Rotation { generator, angle } if generator.is_empty() => write!(f, "phase by {angle}"),
            Self::Rotation { generator, angle } => write!(f, "rotate {} by {angle}", word(generator)),
            Self::Shear { generator, angle, tangents } => {
                write!(f, "shear {} by {angle} into {}", word(generator), Listed(tangents, " "))
            }
            Self::Matrix { qubits, entries } if entries == NOT.as_flattened() => write!(f, "not on {}", qubits[0]),
            Self::Matrix { qubits, entries } => write!(f, "{} on {}", describe(entries), Listed(qubits, " ")),
            Self::Dense(dense) => dense.fmt(f),
        }
    }
}

impl Display for ScaledAngle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", significant(self.scale, 4))?;
        self.value.map_or(Ok(()), |value| write!(f, "*{value}"))
    }
}

/// Prints something, and then its controls if it has any.
pub(crate) struct WithControls<'a, What, Qubit>(pub What, pub &'a [(Qubit, bool)]);

impl<What: Display, Qubit: Display> Display for WithControls<'_, What, Qubit> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let conditions = self.1.iter().map(|(qubit, value)| format!("{qubit} is {}", u8::from(*value)));
        write!(f, "{}{}{}", self.0, if self.1.is_empty() { "" } else { " if " }, Listed(conditions, " and "))
    }
}
