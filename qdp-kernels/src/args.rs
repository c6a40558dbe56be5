//! The kernels' arguments. The build generates their CUDA declarations from this file; `header.rs` lists the structs.

use std::ffi::{c_char, c_void};

use crate::fields::{Complex, ConstPtr, Layout, Ptr, layouts};

pub const MAX_QUBITS: usize = 30;
pub const MAX_PAIRS: usize = MAX_QUBITS * (MAX_QUBITS - 1) / 2;

/// The type of an input value. The kernels rely on those made of float64 coming last.
#[repr(u32)]
#[derive(Debug, Clone, Copy, Default)]
pub enum DType {
    #[default]
    Bool,
    UInt8,
    Int8,
    UInt16,
    Int16,
    Float16,
    BFloat16,
    Float32,
    Complex64,
    UInt32,
    Int32,
    UInt64,
    Int64,
    Float64,
    Complex128,
}

/// Input rows. Strides are in bytes, and the axes of a row come innermost first.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Rows {
    pub start: ConstPtr<c_char>,
    pub count: u64,
    pub row_stride: i64,
    pub strides: [i64; MAX_QUBITS],
    pub lengths: [u32; MAX_QUBITS],
    pub axes: u32,
    pub width: u32,
    pub dtype: DType,
}

/// Where to report the first bad row. If the addresses are 0, nothing is reported.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Status {
    /// The lowest number of a bad row so far. It starts as `u64::MAX`.
    pub first_bad_row: Ptr<u64>,
    /// A flag in host memory, which is set to 1 when a bad row is found.
    pub failed: Ptr<u32>,
    /// The number to report for the first row of this launch.
    pub first_row: u64,
    /// If it is not 0, so many rows of this launch in a row are copies of one, and have its number.
    pub copies: u64,
}

/// The arguments that all families of encodings share.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Batch {
    pub rows: Rows,
    pub status: Status,
    /// The states to write or, for the dense and product gradients, the gradient by the states.
    pub states: Ptr<c_void>,
    pub num_qubits: u32,
    pub big_endian: u32,
}

#[repr(u32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DenseStage {
    /// Sums the squares and scales the row in one launch, if it fits a cluster of blocks. A longer row takes a launch
    /// for each of the other two.
    Whole,
    Sum,
    Scale,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Dense {
    pub batch: Batch,
    pub pad: Complex<f64>,
    /// How far from 1 a norm may be.
    pub norm_tolerance: f64,
    /// Where a backward kernel writes the gradient by the rows.
    pub gradient: Ptr<c_void>,
    /// Holds each tile's sums from one launch to the next: [`DENSE_SUMS_BYTES`] in every `sums_stride` bytes.
    pub sums: Ptr<c_char>,
    pub sums_stride: u64,
    pub tiles_per_row: u32,
    /// How many tiles of each row this launch covers, from the first.
    pub launched_tiles: u32,
    /// 2^this threads of a block share a row.
    pub group_bits: u32,
    pub cluster_bits: u32,
    pub stage: DenseStage,
}

pub const DENSE_SUMS_BYTES: usize = 48;

#[repr(u32)]
#[derive(Debug, Clone, Copy, Default)]
pub enum ProductSource {
    #[default]
    Rotations,
    Bits,
    Index,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Product {
    pub batch: Batch,
    pub constant: [[Complex<f64>; 2]; 2],
    pub cosine: [[Complex<f64>; 2]; 2],
    pub sine: [[Complex<f64>; 2]; 2],
    pub scale: f64,
    /// Where the backward kernel writes its partial sums.
    pub partials: Ptr<c_void>,
    pub repeats: u32,
    pub source: ProductSource,
}

/// One launch of the layers family: diagonals and transforms in turn, on tiles.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LayersPass {
    /// How many of the tile's lowest bits are also the lowest of the state's index.
    pub low_bits: u32,
    /// The bit of the index where the tile's other bits start.
    pub high_from: u32,
    /// A mask of the tile's bits that each transform covers.
    pub transformed: u32,
    /// How many bits outside the tile the first transform also covers. They lie just above the tile if that is
    /// contiguous, and just under `high_from` if it has a gap.
    pub folded_bits: u32,
    pub steps: u32,
    pub starts_with_diagonal: u32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Layers {
    pub batch: Batch,
    pub scale: f64,
    pub shift: f64,
    /// Each diagonal is multiplied by this, since the transforms are not normalised.
    pub magnitude: f64,
    /// The states to start from; none means all ones.
    pub source: ConstPtr<c_void>,
    /// The states as they were before the first diagonal that this backward pass undoes. If they are given, the pass
    /// sums the sensitivities of that diagonal.
    pub partner: ConstPtr<c_void>,
    pub sensitivities: Ptr<c_void>,
    pub pass: LayersPass,
    /// A block that starts from all ones makes 2^this tiles of one row.
    pub run_bits: u32,
    /// Whether the phases are worked out from the features, as for `ZZFeatureMap`. Otherwise the row lists them.
    pub parities: u32,
    pub centred: u32,
    pub adds_to_sensitivities: u32,
    /// Whether a backward pass writes sensitivities in place of states.
    pub ends_in_sensitivities: u32,
    /// With `parities`, how often each pair of qubits is entangled.
    pub counts: [u8; MAX_PAIRS],
}

/// Checks the rows' values alone, without making states.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Precheck {
    pub batch: Batch,
    /// Values pass if their size is below this.
    pub bound: f64,
    /// Whether they must also be whole numbers that are not negative.
    pub whole: u32,
}

pub const PRECHECK_ROWS_PER_THREAD: usize = 4;

/// Sums `partials[row][partial][term]` over the partials, into `count` sums in all.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct SumPartials {
    pub partials: ConstPtr<c_void>,
    pub sums: Ptr<c_void>,
    pub count: u64,
    pub partials_per_row: u32,
    pub terms: u32,
    /// How far apart the rows of `sums` lie.
    pub sums_per_row: u32,
    pub group_bits: u32,
}

/// Rewrites complex64 states as a *factor*: a float16 matrix that tensor cores can multiply. Each of its rows is a
/// series of *steps* of [`FACTOR_STEP`] values, which `cuda/fidelities/factor.cuh` describes.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Split {
    pub states: ConstPtr<Complex<f32>>,
    pub factor: Ptr<u32>,
    pub count: u64,
    pub amplitudes: u32,
    pub steps: u32,
    /// If set, a step holds the real parts of 32 amplitudes. Otherwise it holds both parts of 16.
    pub is_real: u32,
}

pub const FACTOR_STEP: usize = 64;

/// Works out the fidelity of each state of one factor with each state of another, in `cuda/fidelities.cu`.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Fidelities {
    pub factors: [ConstPtr<c_void>; 2],
    /// Where the matrix of fidelities goes, and where its transpose goes, if anywhere. Equal addresses mean that the
    /// two factors are the same, so that only half of the matrix is worked out.
    pub tile: Ptr<f32>,
    pub mirror: Ptr<f32>,
    /// If given, the steps are split into `slabs`, whose overlaps go here as `[slab][part][row][column]`. A second
    /// kernel then sums them into fidelities.
    pub partials: Ptr<f32>,
    pub matrix_stride: u64,
    pub counts: [u32; 2],
    pub steps: u32,
    pub slabs: u32,
}

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![Batch, Dense, Product, Layers, Precheck, SumPartials, Split, Fidelities];
