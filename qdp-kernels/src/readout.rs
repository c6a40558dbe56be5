//! The arguments of the kernels that turn states, and the sums of Pauli words, into what a caller reads out.

use std::ffi::c_void;

use crate::args::MAX_QUBITS;
use crate::fields::{ConstPtr, Layout, Ptr, layouts};

/// Each level of the tree that samples are drawn from sums 2^this probabilities.
pub const TREE_BITS: u32 = 6;
pub const TREE_LEVELS: usize = (MAX_QUBITS - 1) / TREE_BITS as usize + 1;
/// A density matrix has no more entries than the largest state.
pub const MAX_MATRIX_QUBITS: usize = MAX_QUBITS / 2;

/// `outputs[row] = matrix * the sum of inputs[row][partial]`, for one of the two combinations.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Combine {
    pub count: u64,
    pub inputs: ConstPtr<c_void>,
    pub outputs: Ptr<c_void>,
    pub transposed: u32,
    pub num_partials: u32,
    pub num_inputs: u32,
    pub num_outputs: u32,
    pub output_stride: u32,
}

/// What decides the random draws of a call. A row's draws depend only on the seed and on its number.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Draws {
    pub seed: u64,
    /// If there are any, each row has a seed and then a number here, in place of the call's.
    pub row_seeds: ConstPtr<u64>,
    pub first_row: u64,
    pub count: u64,
    pub shots: u64,
}

/// Replaces each word's expectation value, in `[row][partial][word]`, by an estimate from random shots.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Estimate {
    pub draws: Draws,
    pub sums: Ptr<c_void>,
    pub num_partials: u32,
    pub num_words: u32,
}

/// Sums squared amplitudes into `[row][partial][outcome]` or, backward, multiplies amplitudes by the gradient.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Marginal {
    pub count: u64,
    pub states: ConstPtr<c_void>,
    pub probabilities: Ptr<c_void>,
    pub adjoints: Ptr<c_void>,
    pub num_qubits: u32,
    pub outcome_bits: u32,
    /// The bits of an index that one sum runs over.
    pub summed: u32,
    /// Each amplitude is multiplied by the conjugate of the one that differs in these bits: a derivative's tangents.
    pub flips: u32,
    /// For each bit of an index that is not summed over, the step that it makes in `[partial][outcome]`.
    pub steps: [u32; MAX_QUBITS],
}

/// Sums ψ ψ† over some bits of the index, into `[row][partial][line][column]`. Backward, it multiplies amplitudes by the
/// gradient, which is `[row][line][column]`. Only amplitudes with a 0 in every bit that is not named here count.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct PartialTrace {
    pub count: u64,
    pub states: ConstPtr<c_void>,
    pub matrices: Ptr<c_void>,
    pub adjoints: Ptr<c_void>,
    /// How many entries apart the rows of `matrices` lie.
    pub row_stride: u64,
    pub num_qubits: u32,
    pub matrix_bits: u32,
    /// For each bit of a line's or a column's number, the bit of an amplitude's index that it is, as a mask.
    pub kept: [u32; MAX_MATRIX_QUBITS],
    /// The bits of an index that one sum runs over.
    pub summed: u32,
    /// The bits that number the partial sums. Backward there are none.
    pub of_partials: u32,
    /// As in [`Marginal`]. They are among the bits above.
    pub flips: u32,
    /// Whether the backward kernel adds to `adjoints`. Otherwise it writes all of them.
    pub adds: u32,
}

/// Draws from a tree of sums of probabilities.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Sample {
    pub draws: Draws,
    /// The probabilities, and then the sums of each level.
    pub tree: [ConstPtr<c_void>; TREE_LEVELS],
    /// An `i64` outcome for each shot or, for frequencies, the real share of the shots that each outcome got.
    pub results: Ptr<c_void>,
    pub outcome_bits: u32,
}

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![Combine, Estimate, Marginal, PartialTrace, Sample];
