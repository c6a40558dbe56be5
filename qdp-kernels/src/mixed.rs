//! The tables of a circuit with channels, and the arguments of the kernels that run it.
//!
//! A mixed state is held as its real Pauli expectation values. Each qubit has a *digit* of two bits in an address, which
//! is 0 for I, 1 for X, 2 for Z and 3 for Y. Each measured bit and each tangent has one bit more, for its two values.
//! Every op is a real linear map. A *window* is the 16 values of two digits.
//!
//! The states may be in float64 where the read-out is in float32. `is_single` says that the read-out's arrays are.

use std::ffi::c_void;

use bytemuck::NoUninit;

use crate::args::{MAX_QUBITS, Status};
use crate::circuit::{FactorKind, NONE, WINDOW_BITS};
use crate::fields::{ConstPtr, Layout, Ptr, layouts};

/// A block has at most 2^this windows.
pub const MOST_WINDOWS_BITS: usize = 10;
/// This bit of a [`Source`]'s fields says that the value is the shared level's.
pub const IS_SHARED: u32 = 0x8000_0000;

/// What an op does to a window. Matrices are row-major. The inverse of a constant follows its entries.
#[repr(u16)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, NoUninit)]
pub enum TransferKind {
    /// A 4 x 4 matrix on the lower digit whose first row is (1, 0, 0, 0). That row is left out, and so is the inverse.
    AffineLow,
    AffineHigh,
    /// A CNOT that the lower digit controls. All values but the first are then multiplied by the one entry.
    CnotLow,
    CnotHigh,
    /// That multiplication alone.
    Depolarize,
    /// A factor for each of the 16 values. The kinds up to here are *plain*.
    Diagonal,
    /// Any 4 x 4 matrix on the lower digit.
    MatrixLow,
    MatrixHigh,
    /// Multiplies each value by the sum of some entries, each times its [`ScaleTerm`].
    Scale,
    /// A 16 x 16 matrix, or a 64 x 64 one on four neighbouring windows. It alone is stored column by column, and its
    /// transpose follows its inverse.
    DenseOnTwo,
    DenseOnThree,
}

/// A GPU is slow to read even what all its threads share, so the fields that a plain op needs come first and are small.
#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct TransferOp {
    pub kind: TransferKind,
    pub is_constant: u16,
    /// Its first entry in the row's table or, with `is_constant`, in [`MixedAddresses::constants`].
    pub entry: u32,
    /// The first of its sums, which are the derivatives by its entries.
    pub sensitivity: u32,
    /// It acts on the windows whose address has `control_value` in these bits.
    pub control_mask: u32,
    pub control_value: u32,
    /// If it cannot be undone accurately, the slot in which a backward pass saves the state from before it.
    pub slot: u32,
    /// For a scaling, the range of its terms.
    pub terms: [u32; 2],
}

impl TransferOp {
    /// Whether the shorter kernels can run it.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.kind <= TransferKind::Diagonal && self.control_mask == 0 && self.slot == NONE
    }
}

/// A function of the bits of an address that a mask picks.
#[repr(u32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit)]
pub enum TermKind {
    /// -1 if their parity is odd, else 1.
    Sign,
    /// 1 if they are all 0, else 0.
    AllZero,
    /// The real part plus the imaginary part of i to the power of the number of digits that are Y.
    PowerOfI,
}

#[repr(C, align(8))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct ScaleTerm {
    pub mask: u32,
    pub kind: TermKind,
}

/// Ops that share windows. A *place* is an index in a block's copy of its tiles.
#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, Default, NoUninit)]
pub struct TransferStage {
    /// The step in place for each bit of a window.
    pub directions: [u16; WINDOW_BITS],
    pub ops: [u32; 2],
    /// If it is not 0, the stage has one op, which adds its map of the window at this step in place to its own.
    pub partner: u32,
    /// Whether the stage has one op, which is dense.
    pub is_dense: u32,
    /// The bit of an address for each bit of a window, and then for each bit of a window's number in its tile.
    pub address_bits: [u8; 24],
    /// The first place of window `w` is `bases[0][w % 32] ^ bases[1][w / 32]`.
    pub bases: [[u16; 32]; 2],
}

/// Where a value is read, and where the derivative by it is written: a slot and a use of the row level, or a slot of
/// the shared level and an export.
#[repr(C, align(8))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Source {
    pub slot: u32,
    pub derivative: u32,
}

/// A factor of a 4 x 4 matrix. X, Y and Z turn the Bloch sphere by `scale` times an angle: the sources from `first` on
/// are the turn's cosine, with the derivative by the angle, and its sine. `Matrix` has 16 constants from `first` on,
/// and `Identity` stands for 16 sources.
#[repr(C)]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct TransferFactor {
    pub kind: FactorKind,
    pub first: u32,
    pub scale: f32,
}

/// Some entries of each row's table.
#[repr(C)]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Recipe {
    /// There are 16 for a product of factors, or 12 without its first row. 1 is a copy of the source at `parts[0]`, and
    /// 0 only checks that this source is finite.
    pub num_entries: u32,
    /// The range of the factors, which act first to last.
    pub parts: [u32; 2],
    pub entry: u32,
    pub sensitivity: u32,
}

/// A Pauli word that is read out. They are sorted by position.
#[repr(C, align(8))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct WordPlace {
    pub tile: u32,
    pub place: u32,
}

/// Where a GPU holds the tables.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct MixedAddresses {
    pub stages: ConstPtr<TransferStage>,
    pub ops: ConstPtr<TransferOp>,
    pub terms: ConstPtr<ScaleTerm>,
    /// In the states' precision.
    pub constants: ConstPtr<c_void>,
    pub words: ConstPtr<WordPlace>,
    pub recipes: ConstPtr<Recipe>,
    pub factors: ConstPtr<TransferFactor>,
    pub sources: ConstPtr<Source>,
}

/// cbindgen:field-names=[tables, status, args]
#[repr(C)]
pub struct WithMixed<Args>(pub MixedAddresses, pub Status, pub Args);

/// Each row's coefficients, of which the kernels here use the first, which tells a bad row, and the words' gradients.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct RowHeads {
    pub start: Ptr<c_void>,
    pub stride: u32,
    pub is_single: u32,
}

/// Each row's table of entries, and `[row][partial][sensitivity]`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct RowTables {
    pub count: u64,
    pub heads: RowHeads,
    pub entries: Ptr<c_void>,
    pub sensitivities: Ptr<c_void>,
    pub num_entries: u32,
    pub num_partials: u32,
    pub num_sensitivities: u32,
    /// The number of the first sensitivity that is held.
    pub first_sensitivity: u32,
}

/// Follows the recipes or, backward, turns the sensitivities into the derivatives by the sources.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Transfers {
    pub rows: RowTables,
    pub values: ConstPtr<f64>,
    pub shared_values: ConstPtr<f64>,
    pub uses: Ptr<f64>,
    pub exports: Ptr<f64>,
    pub num_recipes: u32,
    pub num_values: u32,
    pub num_uses: u32,
    pub num_exports: u32,
}

/// Runs stages on each tile of each row or, backward, undoes them on the state and its gradient.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct MixedPass {
    pub rows: RowTables,
    /// The states to read, and where to write them. A target of 0 is not written. A source of 0 means the start, which
    /// is 1 at the addresses that have no bits but those of `start_mask`.
    pub states: [Ptr<c_void>; 2],
    /// The same for the gradient by the states, where a source of 0 means zeros.
    pub adjoints: [Ptr<c_void>; 2],
    /// The slots for saved states, or 0 if none are to be saved. Each backend has its own order within a slot.
    pub saved: Ptr<c_void>,
    pub slot_len: u64,
    /// Forward, `[row][word]`. Backward, the words' gradients are read from the rows' heads instead.
    pub word_values: Ptr<c_void>,
    pub num_words: u32,
    pub start_mask: u32,
    pub address_bits: u32,
    pub tile_bits: u32,
    pub stages: [u32; 2],
    /// The ranges of the ops, of the entries and of the constants that the stages read, which a GPU fetches ahead.
    pub reads: [[u32; 2]; 3],
    /// Whether a backward pass is given the states from before its stages, and so runs them first.
    pub runs_forward: u32,
    /// The step in address for each bit of an index in a tile, and then for each bit of a tile's number.
    pub basis: [u32; MAX_QUBITS],
    /// The step in place for each bit of an index in a tile, and then for each bit of a row's number in a block.
    pub places: [u32; 16],
}

/// Copies some values of each state to a packed array or, as the transpose of that, fills a state from one.
///
/// A Hermitian matrix is held as its real part plus its imaginary part, from which it follows with its transpose.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Unfold {
    pub count: u64,
    pub states: Ptr<c_void>,
    pub packed: Ptr<c_void>,
    pub is_single: u32,
    pub is_complex: u32,
    /// Whether a value that rounding has made negative becomes 0.
    pub clamps: u32,
    pub address_bits: u32,
    pub index_bits: u32,
    /// The address of the first value, and all the bits that the steps have.
    pub first: u32,
    pub spanned: u32,
    /// For each bit of an index, its bit of an address; and the same for the transposed matrix.
    pub steps: [[u32; MAX_QUBITS]; 2],
}

/// Finds what divides each state by its trace after a postselection or, backward, adds the gradient by that trace.
/// All is in float64.
///
/// With k tangents, the trace is a polynomial with 2^k coefficients. Its reciprocal is that of the first times a shear
/// for each of the others, which is by that coefficient of the negative logarithm. These are 2^k entries, with their
/// sensitivities. As many more keep the trace, and as many again are worked in.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Normalize {
    pub rows: RowTables,
    /// The states or, backward, the gradient by them.
    pub states: Ptr<f64>,
    /// A row whose trace is not above this is bad.
    pub least: f64,
    pub address_bits: u32,
    /// The trace is the sum over these measured bits.
    pub summed: u32,
    pub first_tangent: u32,
    pub num_tangents: u32,
    pub entry: u32,
    pub sensitivity: u32,
}

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![
    TransferOp,
    ScaleTerm,
    TransferStage,
    Source,
    TransferFactor,
    Recipe,
    WordPlace,
    MixedAddresses,
    WithMixed<MixedPass>,
    Transfers,
    MixedPass,
    Unfold,
    Normalize,
];
