//! The form that the passes for a mixed state work on: real linear maps on the bits of an address.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use qdp_kernels::circuit::FactorKind;
use qdp_kernels::mixed::TermKind;

use super::transfer::Transfer;
use crate::base::numbers::significant;
use crate::compiler::ir::{DenseOp, Form, Listed, ScaledAngle, require};
use crate::compiler::passes::formulas::Number;

/// Two bits of an address, the lower digit's first. A qubit has one, and a measured bit may borrow a second bit.
pub(crate) type Digit = [u8; 2];

pub(super) fn mask_of(digits: &[Digit]) -> u32 {
    digits.as_flattened().iter().fold(0, |mask, bit| mask | 1 << bit)
}

/// The addresses that have `value` in the bits of `mask`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Controls {
    pub mask: u32,
    pub value: u32,
}

impl Controls {
    pub fn and(self, bit: u8, value: bool) -> Self {
        Self { mask: self.mask | 1 << bit, value: self.value | u32::from(value) << bit }
    }
}

/// A 4 x 4 matrix.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Factor {
    /// Turns the Bloch sphere about an axis.
    Turn(FactorKind, ScaledAngle),
    Fixed(Transfer),
    Varying(Box<[Number; 16]>),
}

impl Factor {
    pub fn of(entries: [Number; 16]) -> Self {
        let known: Option<Vec<_>> = entries.iter().map(|entry| entry.known()).collect();
        known.map_or_else(|| Self::Varying(entries.into()), |known| Self::Fixed(Transfer(known)))
    }

    /// Whether the four entries from the first, `step` apart, are 1, 0, 0 and 0.
    fn has_unit(&self, step: usize) -> bool {
        (0..4).all(|at| match self {
            Self::Turn(..) => true,
            Self::Fixed(matrix) => matrix.0[at * step] == f64::from(at == 0),
            Self::Varying(entries) => entries[at * step] == Number::Known(f64::from(at == 0)),
        })
    }

    /// Whether it keeps the first value, which is the trace.
    pub fn is_affine(&self) -> bool {
        self.has_unit(1)
    }

    /// Whether it also keeps the fully mixed state.
    pub fn is_unital(&self) -> bool {
        self.is_affine() && self.has_unit(4)
    }
}

/// A 4 x 4 matrix that is zero but at these rows and columns.
pub(super) fn sparse(entries: &[(usize, usize, Number)]) -> Factor {
    let mut all = [Number::Known(0.0); 16];
    entries.iter().for_each(|&(row, column, entry)| all[4 * row + column] = entry);
    Factor::of(all)
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    /// The factors act first to last.
    Map(Digit, Vec<Factor>),
    /// Perhaps a CNOT from the first digit to the second, and then a factor for all their words but the identity.
    Pair {
        digits: [Digit; 2],
        is_cnot: bool,
        factor: f64,
    },
    /// A constant on two or three digits, with its [growth](Transfer::growth).
    Dense {
        digits: Vec<Digit>,
        matrix: Arc<Transfer>,
        growth: f64,
    },
    /// Multiplies each value by a sum of terms, each with its mask.
    Scale {
        terms: Vec<(TermKind, u32, Number)>,
        growth: f64,
    },
    /// Copies the state, with these digits in matrix form, to a complex one. Only products come before the next fold.
    Unfold(Vec<Digit>),
    /// A dense op, or its entrywise conjugate, whose qubits are bits of that copy's addresses.
    Product {
        dense: DenseOp,
        conjugates: bool,
    },
    Fold(Vec<Digit>),
    /// Finds the trace, as a sum over these measured bits.
    Normalize(u32),
    /// Multiplies by what that found for this set of tangents.
    Rescale(u32),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Op {
    pub action: Action,
    pub controls: Controls,
    /// If it is not 0, the op is a shear: it adds its map of the values that differ in these of its controls.
    pub partner: u32,
}

impl Op {
    pub fn new(action: Action, controls: Controls) -> Self {
        Self { action, controls, partner: 0 }
    }

    pub fn digits(&self) -> &[Digit] {
        match &self.action {
            Action::Map(digit, _) => std::slice::from_ref(digit),
            Action::Pair { digits, .. } => digits,
            Action::Dense { digits, .. } => digits,
            _ => &[],
        }
    }

    /// Whether it is a step of its own, between two passes over memory.
    pub fn takes_whole_states(&self) -> bool {
        matches!(self.action, Action::Unfold(_) | Action::Product { .. } | Action::Fold(_) | Action::Normalize(_))
    }

    /// The bits in which the values that it combines differ.
    pub fn mixed_bits(&self) -> u32 {
        if self.takes_whole_states() { u32::MAX } else { mask_of(self.digits()) | self.partner }
    }

    /// Those, and the other bits that it depends on.
    pub fn bits(&self) -> u32 {
        let terms = if let Action::Scale { terms, .. } = &self.action { &terms[..] } else { &[] };
        terms.iter().fold(self.mixed_bits() | self.controls.mask, |bits, term| bits | term.1)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Ops {
    /// The bits of an address: the qubits' digits, then those for measured bits alone, and then the tangents.
    pub num_bits: usize,
    pub num_tangents: usize,
    pub ops: Vec<Op>,
}

impl Ops {
    pub fn tangent_bits(&self) -> u32 {
        ((1 << self.num_tangents) - 1) << (self.num_bits - self.num_tangents)
    }
}

impl Form for Ops {
    fn verify(&self) -> Result<(), &'static str> {
        self.ops.iter().filter(|op| !op.takes_whole_states()).try_for_each(|op| {
            let own = mask_of(op.digits());
            require(op.bits() >> self.num_bits == 0, "an op has a bit that no address has")?;
            require(own.count_ones() as usize == 2 * op.digits().len(), "an op's digits overlap")?;
            require(own & op.controls.mask == 0, "an op controls itself")?;
            require(op.partner & !op.controls.mask == 0, "a shear reads what it writes")
        })
    }
}

impl Display for Ops {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.ops.iter().try_for_each(|op| writeln!(f, "{op}"))
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Map(_, factors) => write!(f, "{}", Listed(factors, ", ")),
            Action::Pair { is_cnot: true, factor: 1.0, .. } => write!(f, "cnot"),
            Action::Pair { is_cnot, factor, .. } => {
                write!(f, "{}shrink by {}", if *is_cnot { "cnot, " } else { "" }, significant(*factor, 4))
            }
            Action::Dense { .. } => write!(f, "matrix"),
            Action::Scale { terms, .. } => {
                let terms = terms.iter().map(|(kind, mask, number)| format!("{number}*{kind:?}({mask:#b})"));
                write!(f, "scale by {}", Listed(terms, " + "))
            }
            Action::Unfold(_) => write!(f, "unfold"),
            Action::Product { dense, conjugates } => {
                write!(f, "{}{dense}", if *conjugates { "conjugate " } else { "" })
            }
            Action::Fold(_) => write!(f, "fold"),
            Action::Normalize(summed) => write!(f, "find the trace over {summed:#b}"),
            Action::Rescale(set) => write!(f, "rescale {set}"),
        }?;
        if !self.digits().is_empty() {
            write!(f, " on {}", Listed(self.digits().iter().map(|[low, high]| format!("{low}:{high}")), " "))?;
        }
        if self.partner != 0 {
            write!(f, ", added from across {:#b}", self.partner)?;
        }
        let Controls { mask, value } = self.controls;
        if mask == 0 { Ok(()) } else { write!(f, " if {mask:#b} is {value:#b}") }
    }
}

impl Display for Factor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let entries = match self {
            Self::Turn(axis, angle) => return write!(f, "{axis:?}({angle})"),
            Self::Fixed(matrix) => matrix.0.iter().map(|&entry| Number::Known(entry)).collect(),
            Self::Varying(entries) => entries.to_vec(),
        };
        write!(f, "[{}]", Listed(entries.chunks(4).map(|row| Listed(row, " ")), " / "))
    }
}
