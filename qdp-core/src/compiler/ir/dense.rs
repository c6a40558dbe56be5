//! Dense ops: a matrix on many qubits or of expressions, or a prepared state, which is a matrix of one column.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::form::Listed;
use super::values::Angle;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DenseOp {
    /// The first is the lowest bit of the matrix's indices.
    pub qubits: Vec<usize>,
    pub entries: Arc<Entries>,
    pub is_adjoint: bool,
    /// If there are any it is a shear, which adds the matrix times the amplitudes where they are all 0 to those where
    /// they are all 1.
    pub tangents: Vec<usize>,
}

/// A row-major matrix, as real numbers.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entries {
    pub numbers: Numbers,
    /// Whether an entry takes 1 number or 2.
    pub parts: usize,
    /// A column acts on qubits that are all 0. Zeros pad it.
    pub is_column: bool,
    /// Whether it is the derivative of a matrix. Otherwise a column is normalised, and a square must be unitary.
    pub is_change: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Numbers {
    Constants(Constants),
    Features(Range<usize>),
    Weights(Range<usize>),
    Values(Vec<Angle>),
    /// What the program of the block with this number makes. A call is bad if one of the `checks` is not finite.
    Block {
        number: usize,
        len: usize,
        checks: Vec<Angle>,
    },
}

/// Finite numbers.
#[derive(Debug, PartialEq)]
pub(crate) struct Constants(pub Vec<f64>);

impl Eq for Constants {}

impl Hash for Constants {
    fn hash<H: Hasher>(&self, state: &mut H) {
        bytemuck::cast_slice::<_, u8>(&self.0).hash(state);
    }
}

impl Entries {
    /// The number of complex entries.
    pub fn len(&self) -> usize {
        let count = match &self.numbers {
            Numbers::Constants(numbers) => numbers.0.len(),
            Numbers::Features(run) | Numbers::Weights(run) => run.len(),
            Numbers::Values(values) => values.len(),
            Numbers::Block { len, .. } => return *len,
        };
        count / self.parts
    }

    /// The values of the tape that it needs.
    pub fn values(&self) -> &[Angle] {
        if let Numbers::Values(values) | Numbers::Block { checks: values, .. } = &self.numbers { values } else { &[] }
    }

    /// Each number, given the features, the weights and the tape's values.
    pub fn evaluate(&self, [features, weights, values]: [&[f64]; 3]) -> Vec<f64> {
        match &self.numbers {
            Numbers::Constants(numbers) => numbers.0.clone(),
            Numbers::Features(run) => features[run.clone()].into(),
            Numbers::Weights(run) => weights[run.clone()].into(),
            Numbers::Values(own) => own.iter().map(|value| values[value.index()]).collect(),
            Numbers::Block { .. } => unreachable!("no gate is a block"),
        }
    }

    pub fn fits(&self, num_qubits: usize) -> bool {
        if self.is_column { (1..=1 << num_qubits).contains(&self.len()) } else { self.len() == 1 << (2 * num_qubits) }
    }
}

impl DenseOp {
    /// Prints what it does, without its qubits.
    pub fn title(&self) -> String {
        let [shear, adjoint] = [(!self.tangents.is_empty(), "shear "), (self.is_adjoint, "adjoint ")]
            .map(|(holds, word)| if holds { word } else { "" });
        format!("{shear}{adjoint}{}", self.entries)
    }
}

impl Display for DenseOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let into = if self.tangents.is_empty() { "" } else { " into " };
        write!(f, "{} on {}{into}{}", self.title(), Listed(&self.qubits, " "), Listed(&self.tangents, " "))
    }
}

impl Display for Entries {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_column { "column of " } else { "matrix of " })?;
        match &self.numbers {
            Numbers::Constants(_) => write!(f, "constants"),
            Numbers::Features(run) => write!(f, "features {run:?}"),
            Numbers::Weights(run) => write!(f, "weights {run:?}"),
            Numbers::Values(values) if values.len() > 8 => write!(f, "{} …", Listed(&values[..8], " ")),
            Numbers::Values(values) => Listed(values, " ").fmt(f),
            Numbers::Block { number, .. } => write!(f, "block {number}"),
        }
    }
}
