//! The arguments of the kernels that join a program to its *parts*: other programs, which run on *copies* of each row.
//!
//! A launch takes some consecutive copies of each of its rows. An array of the parts is `[row][copy][column]`.

use std::ffi::c_void;

use bytemuck::NoUninit;

use crate::args::Status;
use crate::fields::{ConstPtr, Layout, Ptr, layouts};
use crate::mixed::{RowHeads, Source};
use crate::readout::Draws;

/// A block of these kernels has 2^this threads.
pub const JOINT_BLOCK_BITS: u32 = 8;

/// What a column of a part's inputs holds.
#[repr(u32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, NoUninit)]
pub enum FeedKind {
    /// One of the row's values.
    Value,
    /// A number between 0 and 1, which is the copy's draw with the number `index`.
    Uniform,
    /// The bit `item` of that draw, taken as one of the numbers from 1 to `2^size - 1`.
    NonzeroBit,
    /// The bit `item` of the outcome that an earlier part drew.
    OutcomeBit,
    /// The real number `item` of the `size` that an earlier part read out.
    Found,
    /// 1 in a backward pass, else 0.
    IsBackward,
}

#[repr(C, align(8))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Feed {
    pub kind: FeedKind,
    /// For an earlier part's read-out, where that begins among all that were found, in words of 8 bytes for each copy.
    pub index: u32,
    pub item: u32,
    pub size: u32,
    pub source: Source,
}

/// Fills a part's inputs or, backward, sums the gradient by them over the copies, into the derivatives by the values.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Gather {
    /// Its `shots` is the number of the first copy.
    pub draws: Draws,
    pub heads: RowHeads,
    pub values: ConstPtr<f64>,
    pub shared_values: ConstPtr<f64>,
    pub uses: Ptr<f64>,
    pub exports: Ptr<f64>,
    /// In float64, and NaN for a bad row. If it is 0, a row is bad unless each value is finite. Backward it is the
    /// gradient, in the parts' precision.
    pub inputs: Ptr<c_void>,
    /// Backward, the gradient by each real number takes its place.
    pub found: Ptr<c_void>,
    /// The copies of all the rows for which `found` has room.
    pub capacity: u64,
    pub copies: u32,
    pub first_feed: u32,
    pub width: u32,
    pub num_values: u32,
    pub num_uses: u32,
    pub num_exports: u32,
    pub is_backward_pass: u32,
    /// Whether the backward kernel adds to the derivatives.
    pub adds: u32,
    pub parts_are_single: u32,
}

/// Gives each copy the seed and the number from which a part draws.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Reseed {
    /// Its `shots` is the number of the first copy.
    pub draws: Draws,
    pub seeds: Ptr<u64>,
    pub copies: u32,
    pub number: u32,
}

/// What the copies of each row have read out, and what else they must be taken with.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Copies {
    pub count: u64,
    pub heads: RowHeads,
    pub results: Ptr<c_void>,
    /// If there are any, a factor for each result or else one for all. With `bits`, a last column has their values.
    pub factors: ConstPtr<f64>,
    pub copies: u32,
    pub num_results: u32,
    pub num_factors: u32,
    pub factor_step: u32,
    /// The bits of an outcome that are the same in all of a copy's runs, and that its results leave out.
    pub bits: u32,
    /// The mask of a bit of a result's index, if there is one, that an output's leaves out because it is 0 in all that
    /// count.
    pub gap: u32,
    pub parts_are_single: u32,
}

/// Sums the copies' results times their factors. Backward, it gives the gradients by both.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Mean {
    pub copies: Copies,
    /// `[row][output]` in float64, which are kept from one launch to the next.
    pub sums: Ptr<f64>,
    /// The sums times `scale`, with `stride` from row to row. Backward, the gradient by them.
    pub outputs: Ptr<c_void>,
    pub of_results: Ptr<c_void>,
    /// It may be 0, and the results are then not read.
    pub of_factors: Ptr<c_void>,
    pub scale: f64,
    pub stride: u32,
    pub num_outputs: u32,
    pub adds: u32,
}

/// Deals a row's shots to its copies in turn. Each copy's results are outcomes, unless all the bits are in its factors.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Deal {
    pub copies: Copies,
    pub draws: Draws,
    pub outcomes: Ptr<i64>,
    pub shots: u64,
    pub first_copy: u64,
    pub all_copies: u64,
    pub has_outcomes: u32,
    pub num_bits: u32,
}

/// Where a bit of a dealt outcome comes from. Each bit has one of these as its place, and takes the copy's next factors
/// after the first.
pub const DRAWN_BIT: u32 = 0;
/// Its two factors are the probabilities of misreading a 0 and a 1.
pub const MISREAD_BIT: u32 = 1;
/// Its factor is its value.
pub const MEASURED_BIT: u32 = 2;

/// The arrays in which light cones' results are multiplied together.
#[repr(u32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, NoUninit)]
pub enum SpotArray {
    /// No array, but the number 1.
    One,
    /// The cones' results and their products, and then the gradient by those.
    Results,
    Gradients,
    /// The read-out or, backward, the gradient by it.
    Outputs,
}

/// Where each row has a real number. An array is made of blocks, each of which is `[row][item]`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, NoUninit)]
pub struct Spot {
    pub array: SpotArray,
    /// Where its block begins, in words of 8 bytes for each row that there is room for.
    pub start: u32,
    pub stride: u32,
    pub item: u32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct ProductTerm {
    pub coefficient: f32,
    pub left: Spot,
    pub right: Spot,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct SumOfProducts {
    pub target: Spot,
    pub terms: [u32; 2],
}

/// Works out some sums of products, which are NaN for a bad row.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Multiply {
    pub count: u64,
    pub heads: RowHeads,
    /// For each [`SpotArray`].
    pub arrays: [Ptr<c_void>; 4],
    /// The rows for which a block has room.
    pub capacity: u64,
    /// It stands for the stride of any spot among the outputs.
    pub output_stride: u32,
    pub first_sum: u32,
    pub num_sums: u32,
    /// The precision of all but the outputs, which have that of the heads.
    pub cones_are_single: u32,
}

/// Multiplies each entry of one array by each of another, into an array whose index has the bits of both. Backward, it
/// takes the gradient by that product to the first factor, whose place it takes. A bad row gets NaN.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Kronecker {
    pub count: u64,
    pub heads: RowHeads,
    /// The two factors and the product. The second may be 0, with a stride of 0, and then stands for 1.
    pub arrays: [Ptr<c_void>; 3],
    /// The real numbers from row to row in each.
    pub strides: [u32; 3],
    /// The bits of the product's index that each factor has.
    pub masks: [u32; 2],
    pub is_complex: u32,
    pub adds: u32,
}

/// The bits of a sample that one `i64` holds.
pub const OUTCOME_WORD_BITS: usize = 63;

/// Moves each bit of some cones' samples, `[row][cone][shot][word]`, to its place in the outcomes, `[row][shot][word]`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Interleave {
    pub count: u64,
    pub shots: u64,
    pub samples: ConstPtr<i64>,
    pub outcomes: Ptr<i64>,
    pub num_words: u32,
    pub num_cones: u32,
    pub num_bits: u32,
    /// Among the places, which are `[cone][bit]`. If it is 0, the outcomes are cleared first.
    pub first_place: u32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct JointTables {
    pub feeds: ConstPtr<Feed>,
    pub sums: ConstPtr<SumOfProducts>,
    pub terms: ConstPtr<ProductTerm>,
    pub places: ConstPtr<u32>,
}

/// cbindgen:field-names=[tables, status, args]
#[repr(C)]
pub struct WithFeeds<Args>(pub JointTables, pub Status, pub Args);

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![
    Feed,
    Gather,
    Reseed,
    Mean,
    Deal,
    ProductTerm,
    SumOfProducts,
    Multiply,
    Kronecker,
    Interleave,
    WithFeeds<Gather>
];
