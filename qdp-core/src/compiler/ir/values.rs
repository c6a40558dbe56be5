//! The values that angles are made of: a tape of expressions in features and weights.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::NodeKind;
use serde::{Deserialize, Serialize};

use crate::base::error::{MahoutError, Result, invalid};

/// An expression that belongs to one [`Circuit`](super::Circuit).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Angle(u32);

impl Angle {
    /// The angle at this place among a circuit's [values](super::Circuit::values).
    pub fn at(index: u32) -> Self {
        Self(index)
    }

    /// Its place among its circuit's values.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Display for Angle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

/// What an expression may apply. Those from `Add` on take two operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Function {
    Neg,
    Sin,
    Cos,
    Tan,
    Arcsin,
    Arccos,
    Arctan,
    Tanh,
    Exp,
    Log,
    Sqrt,
    Abs,
    Sign,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// Only the compiler writes these three. The kernels' `NodeKind` describes them.
    #[doc(hidden)]
    #[serde(skip_deserializing)]
    Along,
    #[doc(hidden)]
    #[serde(skip_deserializing)]
    AlongOver,
    #[doc(hidden)]
    #[serde(skip_deserializing)]
    Largest,
    /// A basis start has these two, once it is written as gates.
    #[doc(hidden)]
    Index,
    #[doc(hidden)]
    Bit,
}

use Function::*;

impl Function {
    /// Its name in a circuit's text, such as "sin" or "add".
    pub fn name(self) -> String {
        format!("{self:?}").to_ascii_lowercase()
    }

    pub(crate) fn is_binary(self) -> bool {
        self >= Add
    }

    /// A function of one operand ignores `b`.
    pub(super) fn value(self, a: f64, b: f64) -> f64 {
        self.kind().value(a, b)
    }

    /// The kernels' name for it.
    pub(crate) fn kind(self) -> NodeKind {
        match self {
            Neg => NodeKind::Neg,
            Sin => NodeKind::Sin,
            Cos => NodeKind::Cos,
            Tan => NodeKind::Tan,
            Arcsin => NodeKind::Arcsin,
            Arccos => NodeKind::Arccos,
            Arctan => NodeKind::Arctan,
            Tanh => NodeKind::Tanh,
            Exp => NodeKind::Exp,
            Log => NodeKind::Log,
            Sqrt => NodeKind::Sqrt,
            Abs => NodeKind::Abs,
            Sign => NodeKind::Sign,
            Add => NodeKind::Add,
            Sub => NodeKind::Sub,
            Mul => NodeKind::Mul,
            Div => NodeKind::Div,
            Pow => NodeKind::Pow,
            Along => NodeKind::Along,
            AlongOver => NodeKind::AlongOver,
            Largest => NodeKind::Largest,
            Index => NodeKind::Index,
            Bit => NodeKind::Bit,
        }
    }
}

impl std::str::FromStr for Function {
    type Err = MahoutError;

    fn from_str(name: &str) -> Result<Self> {
        let name = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name);
        Self::deserialize(name).map_err(|error| invalid!("{error}"))
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Add => write!(f, "+"),
            Sub => write!(f, "-"),
            Mul | Along => write!(f, "*"),
            Div | AlongOver => write!(f, "/"),
            Pow => write!(f, "**"),
            named => write!(f, "{}", named.name()),
        }
    }
}

/// What an [`Angle`] stands for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    /// A number.
    Constant(f64),
    /// The row's value in this column.
    Feature(usize),
    /// The weight with this number.
    Weight(usize),
    /// A function of an earlier value.
    Unary(Function, Angle),
    /// A function of two earlier values.
    Binary(Function, Angle, Angle),
}

impl Value {
    /// A function of one or two operands.
    pub fn application(function: Function, operands: &[Angle]) -> Result<Self> {
        match *operands {
            [a] => Ok(Self::Unary(function, a)),
            [a, b] => Ok(Self::Binary(function, a, b)),
            _ => Err(invalid!("{function} cannot take {} operands", operands.len())),
        }
    }

    /// The function and its operands, of which a single one is given twice.
    pub(crate) fn applied(self) -> Option<(Function, [Angle; 2])> {
        match self {
            Self::Unary(function, a) => Some((function, [a; 2])),
            Self::Binary(function, a, b) => Some((function, [a, b])),
            Self::Constant(_) | Self::Feature(_) | Self::Weight(_) => None,
        }
    }

    /// The values that it is a function of.
    pub fn operands(self) -> impl Iterator<Item = Angle> + Clone {
        let count = if matches!(self, Self::Binary(..)) { 2 } else { 1 };
        self.applied().into_iter().flat_map(|(_, operands)| operands).take(count)
    }

    pub(crate) fn with_operands(self, new: impl Fn(Angle) -> Angle) -> Self {
        match self {
            Self::Unary(function, a) => Self::Unary(function, new(a)),
            Self::Binary(function, a, b) => Self::Binary(function, new(a), new(b)),
            leaf => leaf,
        }
    }

    /// What tells values apart, since a float cannot be a map's key.
    fn key(self) -> Key {
        let numbers = match self {
            Self::Constant(number) => number.to_bits(),
            Self::Feature(index) | Self::Weight(index) => index as u64,
            Self::Unary(..) | Self::Binary(..) => {
                self.operands().fold(0, |all, operand| all << 32 | u64::from(operand.0))
            }
        };
        (std::mem::discriminant(&self), self.applied().map(|(function, _)| function), numbers)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(number) => write!(f, "{number:?}"),
            Self::Feature(column) => write!(f, "feature {column}"),
            Self::Weight(number) => write!(f, "weight {number}"),
            Self::Unary(function, a) => write!(f, "{function}({a})"),
            Self::Binary(function, a, b) => write!(f, "{a} {function} {b}"),
        }
    }
}

type Key = (std::mem::Discriminant<Value>, Option<Function>, u64);

/// Distinct values, each after its operands, so that no walk over them recurses and what they share costs once.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tape {
    values: Vec<Value>,
    angles: HashMap<Key, Angle>,
}

impl Tape {
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    pub fn add(&mut self, mut value: Value) -> Angle {
        if let Value::Constant(number) = &mut value {
            // There is only one zero.
            *number += 0.0;
        }
        *self.angles.entry(value.key()).or_insert_with(|| {
            self.values.push(value);
            Angle(self.values.len() as u32 - 1)
        })
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.values.drain(len.min(self.values.len())..).for_each(|value| _ = self.angles.remove(&value.key()));
    }

    /// Fills `numbers` with each value, for one row.
    pub fn evaluate(&self, features: &[f64], weights: &[f64], numbers: &mut Vec<f64>) {
        numbers.clear();
        for &value in &self.values {
            numbers.push(match value {
                Value::Constant(number) => number,
                Value::Feature(column) => features[column],
                Value::Weight(number) => weights[number],
                Value::Unary(function, a) => function.value(numbers[a.index()], 0.0),
                Value::Binary(function, a, b) => function.value(numbers[a.index()], numbers[b.index()]),
            });
        }
    }
}

impl PartialEq for Tape {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}
