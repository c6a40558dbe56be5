//! The states that a row can begin as. Every encoding belongs to one of three families, each with kernels of its own.

mod matrix;

pub(crate) use matrix::{IDENTITY, Matrix, adjoint, rotation_entries, rotation_matrix};
use num_complex::Complex64;

use crate::base::dtype::DType;

/// How far from 1 a norm may be where a unit vector is required. This is PennyLane's tolerance.
pub(crate) const UNIT_NORM_TOLERANCE: f64 = 1e-5 + 1e-10;

/// A basis index is read as a float64, which holds every integer of this many bits.
pub(crate) const MOST_INDEX_BITS: usize = f64::MANTISSA_DIGITS as usize;

/// The state that a plan begins with. Each encoding belongs to one of the three families here.
#[derive(Debug, Clone)]
pub(crate) enum Start {
    /// |0...0>, which only a circuit starts from. Its first pass over memory makes it.
    Zero,
    Dense(Dense),
    Product(Product),
    Layers(Layers),
}

impl Start {
    /// Whether no two qubits are entangled in any row's state.
    pub fn is_product(&self) -> bool {
        match self {
            Self::Zero | Self::Product(_) => true,
            Self::Layers(Layers { phases: Phases::Parities(parities), .. }) => parities.pairs.is_empty(),
            Self::Dense(_) | Self::Layers(_) => false,
        }
    }

    /// Whether the states of rows of this type are real, and stay so if the rows change.
    pub fn is_real(&self, dtype: DType) -> bool {
        match self {
            Self::Zero | Self::Product(Product::Bits | Product::Index) => true,
            Self::Dense(dense) => dense.pad.im == 0.0 && dtype.parts() == 1,
            Self::Product(Product::Rotations(gate)) => {
                [gate.constant, gate.cosine, gate.sine].as_flattened().as_flattened().iter().all(|it| it.im == 0.0)
            }
            Self::Layers(_) => false,
        }
    }

    /// Whether the state changes smoothly with the row.
    pub fn has_gradient(&self) -> bool {
        match self {
            Self::Dense(_) | Self::Product(Product::Rotations(_)) | Self::Layers(_) => true,
            Self::Zero | Self::Product(Product::Bits | Product::Index) => false,
        }
    }
}

/// The row, padded to 2^n values, over its norm. A row is bad if a value is not finite, or if the
/// norm is zero, or is not 1 where that is required.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dense {
    pub pad: Complex64,
    pub requires_unit_norm: bool,
}

/// A tensor product of one 2-vector per qubit.
#[derive(Debug, Clone)]
pub(crate) enum Product {
    /// Qubit k is a gate of column k applied to |0>. Columns past the row's end count as 0.
    /// A row is bad if an angle is not finite.
    Rotations(Box<ProductGate>),
    /// Qubit k is |0> or |1> as column k says. A row is bad if a value is neither 0 nor 1.
    Bits,
    /// The row's one value is the index of the amplitude that is 1. A row is bad if it is no index.
    Index,
}

/// `(constant + cosine * cos(t) + sine * sin(t)) ^ repeats`, where `t = scale * x`.
#[derive(Debug, Clone)]
pub(crate) struct ProductGate {
    pub constant: Matrix,
    pub cosine: Matrix,
    pub sine: Matrix,
    pub scale: f64,
    pub repeats: usize,
}

/// `(D H)^repeats |0>`, then one more `H` if `closing_hadamard`. `H` is the Hadamard transform of
/// all qubits and `D` multiplies each amplitude by `exp(i θ(b))`, where `b_k` is the value of qubit k.
/// A row is bad if a value, or an angle made from values, is not finite.
#[derive(Debug, Clone)]
pub(crate) struct Layers {
    pub phases: Phases,
    pub repeats: usize,
    /// Only set where `repeats` is 1.
    pub closing_hadamard: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Phases {
    /// `θ = Σ x_k b_k + Σ x_jk b_j b_k`: the row holds n angles, then one for each of the pairs
    /// (0,1), (0,2), ..., (n-2,n-1).
    Listed,
    Parities(Parities),
}

/// `θ = Σ a_k b_k + Σ count_jk w_jk (b_j xor b_k)`, less half the sum of all those coefficients if
/// `centred`. The angles `a_k = scale * x_k` and `w_jk = scale * ((x_j - shift) * (x_k - shift))`
/// are each rounded to float64, as a circuit's gate angles are, and from then on are exact.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Parities {
    pub scale: f64,
    pub shift: f64,
    pub centred: bool,
    /// Each pair `j < k` of qubits that is entangled, in order, and how often it is.
    pub pairs: Vec<((usize, usize), u8)>,
}

/// The position of qubits `j < k` in the order (0,1), (0,2), ..., (n-2,n-1).
#[inline]
pub(crate) fn pair_index(num_qubits: usize, j: usize, k: usize) -> usize {
    j * (2 * num_qubits - j - 1) / 2 + k - j - 1
}

/// All pairs of qubits `j < k`, in the order of [`pair_index`].
pub(crate) fn all_pairs(num_qubits: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..num_qubits).flat_map(move |j| (j + 1..num_qubits).map(move |k| (j, k)))
}
