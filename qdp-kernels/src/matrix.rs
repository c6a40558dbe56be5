//! The arguments of the kernels for dense matrices, which run between a circuit's passes over memory.
//!
//! A matrix's *entries* are complex, row-major and in the states' precision. Their gradient is complex float64. A
//! `stride` counts the entries from one row's matrix to the next, and is 0 if all rows share one.

use std::ffi::c_void;

use bytemuck::NoUninit;

use crate::args::{MAX_QUBITS, Rows, Status};
use crate::fields::{ConstPtr, Layout, Ptr, layouts};

/// A square matrix acts on at most this many qubits.
pub const MOST_MATRIX_BITS: usize = 10;
/// A matrix counts as unitary if U†U moves no value of a *probe* by more than this. It lets through what float32 made.
pub const UNITARY_TOLERANCE: f64 = 1e-4;
/// Value j of probe p has the modulus 1, and the phase `(j + 1)² (1 + p PROBE_STEP)`.
pub const PROBES: usize = 2;
pub const PROBE_STEP: f64 = 0.7548776662466927;
/// [`MatrixGradient::partials`] has room for this many entries.
pub const PARTIAL_ENTRIES: usize = 1 << 18;

/// Where a matrix's numbers come from.
#[repr(u32)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum EntrySource {
    #[default]
    Constants,
    Features,
    Weights,
    /// The values of a level.
    Slots,
}

/// A number that is one of a level's values, and the use that takes the derivative by it, if any.
#[repr(C)]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct EntrySlot {
    pub slot: u32,
    pub derivative: u32,
}

/// Makes each row's entries from real numbers or, backward, the numbers' gradient from that by the entries.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct MatrixEntries {
    pub count: u64,
    pub entries: Ptr<c_void>,
    pub stride: u64,
    pub gradient: ConstPtr<f64>,
    pub gradient_stride: u64,
    /// The level's arrays. The first entry of a row's `table` is set to NaN if its numbers are bad.
    pub values: ConstPtr<f64>,
    pub uses: Ptr<f64>,
    pub table: Ptr<c_void>,
    /// The gradient by the features or the weights, if they are the source.
    pub of_inputs: Ptr<c_void>,
    pub level: u32,
    pub num_entries: u32,
    pub source: EntrySource,
    /// The first number's index among the constants, the columns, or the [`EntrySlot`]s.
    pub first: u32,
    /// How many entries there are, and whether each takes 1 number or 2.
    pub len: u32,
    pub parts: u32,
    /// Whether the numbers are divided by their norm, which must not be 0.
    pub normalises: u32,
    /// If it is not 0, the matrix has 2^this rows and must be unitary.
    pub checked_bits: u32,
    /// Whether to add to `of_inputs`.
    pub adds: u32,
}

/// What a GPU's kernel needs beside [`MatrixEntries`].
#[repr(C)]
pub struct MatrixEntriesOnGpu {
    pub args: MatrixEntries,
    /// The features or the weights.
    pub inputs: Rows,
    pub status: Status,
    /// It is 1 where the whole row is summed.
    pub blocks_per_row: u32,
}

/// The *vectors* in a buffer of states that a matrix multiplies.
///
/// Value j of vector v lies in its row at `source` or `target`, xor the steps that the bits of `v << matrix_bits | j`
/// choose. A qubit that controls the matrix has no step, and its value is part of `source` and `target`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Vectors {
    pub count: u64,
    /// A row has 2^this amplitudes.
    pub num_bits: u32,
    pub matrix_bits: u32,
    /// A row has 2^this vectors.
    pub vector_bits: u32,
    /// If it is not 0, the matrix is one column of so many entries. It then reads only a vector's first value, and
    /// writes only so many. Its transpose does the reverse, and in place it clears the values that it read.
    pub column_len: u32,
    pub source: u32,
    pub target: u32,
    pub steps: [u32; MAX_QUBITS],
}

/// Multiplies each source vector by a matrix. The product replaces the target if that is the source, and is otherwise
/// added to it.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct MatrixProduct {
    pub vectors: Vectors,
    pub states: Ptr<c_void>,
    pub entries: ConstPtr<c_void>,
    pub stride: u64,
    pub transposes: u32,
    pub conjugates: u32,
    pub negates: u32,
    /// A GPU's launch sets it. A thread takes 2^this vectors or, for a column, 2^this threads take one.
    pub group_bits: u32,
}

/// Entry (i, j) is the sum over the vectors of `left[target, i] conj(right[source, j])`, or the conjugate of that.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct MatrixGradient {
    pub vectors: Vectors,
    pub left: ConstPtr<c_void>,
    pub right: ConstPtr<c_void>,
    pub gradient: Ptr<f64>,
    pub stride: u64,
    /// Only a GPU needs them. They are `[matrix][slab][entry]`.
    pub partials: Ptr<f64>,
    pub conjugates: u32,
    /// Whether to add to `gradient`.
    pub adds: u32,
    /// A GPU's launch sets them. Each of a matrix's slabs has 2^`slab_bits` vectors, and one alone needs no partials.
    pub slab_bits: u32,
    pub num_slabs: u32,
}

impl Vectors {
    /// The matrix's numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        if self.column_len == 0 { [1 << self.matrix_bits; 2] } else { [self.column_len as usize, 1] }
    }
}

/// The phase of a probe's value.
pub fn probe_phase(probe: usize, index: usize) -> f64 {
    ((index + 1) * (index + 1)) as f64 * (1.0 + probe as f64 * PROBE_STEP)
}

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![EntrySlot, MatrixEntriesOnGpu, MatrixProduct, MatrixGradient];
