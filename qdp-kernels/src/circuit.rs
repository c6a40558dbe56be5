//! A planned circuit's tables, and the arguments of the kernels that run it. The CPU backend reads these structs, and
//! the build generates their CUDA declarations for those in [`STRUCTS`]. Tables are uploaded as bytes, so
//! their structs derive `NoUninit`, which rejects hidden padding.
//!
//! Each row has a table of *coefficients*, in the states' precision. Its first entry is 1, or NaN for a bad row. A
//! fused gate takes eight entries for its matrix, a phase term one for its angle in turns, a shear one for its angle,
//! and a Pauli word one for the gradient by its expectation value.
//!
//! Coefficients are worked out at two *levels*. The shared level does what depends on the weights alone, once a call.
//! The row level *imports* those results, and *exports* the derivatives by them. Going backward, each *use* of a value
//! writes a derivative of its own, and the value then sums those in a fixed order.

use std::ffi::c_void;

use bytemuck::NoUninit;

use crate::args::{MAX_QUBITS, Rows, Status};
use crate::fields::{ConstPtr, Layout, Ptr, layouts};
use crate::matrix::EntrySlot;

/// An absent index.
pub const NONE: u32 = u32::MAX;
/// A stage works on windows of 2^this amplitudes.
pub const WINDOW_BITS: usize = 4;
pub const WINDOW: usize = 1 << WINDOW_BITS;
/// A GPU's warp takes 2^this windows, or those of several short rows.
pub const WARP_BITS: usize = 5;
/// Rows of a table, and the matrices in them, start at multiples of this many entries.
pub const ENTRY_ALIGNMENT: u32 = 4;

/// Where a node's value comes from. The kinds after `Import` are functions, and those from `Add` on take two operands.
#[repr(u32)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, NoUninit)]
pub enum NodeKind {
    #[default]
    Constant,
    Feature,
    Weight,
    Import,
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
    /// A direction times a slope, or over its reciprocal. A direction of 0 gives 0, whatever the slope.
    Along,
    AlongOver,
    /// The greater magnitude, as a constant.
    Largest,
    /// The first operand if it is an integer from 0 to below the second, and otherwise NaN. It is a constant too.
    Index,
    /// The bit of an integer whose place value is the second operand, as a constant.
    Bit,
}

/// One step of working out angles, in float64.
#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, Default, NoUninit)]
pub struct Node {
    pub kind: NodeKind,
    /// The index of this node's value among its level's values.
    pub slot: u32,
    /// For a function, the slots of its operands. For a constant, its bits, the low half first. For a feature or a
    /// weight, its column. For an import, the shared level's slot and the export that takes its derivative.
    pub operands: [u32; 2],
    /// The uses to which the derivatives by the operands are written.
    pub operand_uses: [u32; 2],
    /// The range of uses whose sum is the derivative by this value.
    pub uses: [u32; 2],
}

/// A rotation is `exp(-i scale θ G)`, for the generator G that its kind names.
#[repr(u32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit)]
pub enum FactorKind {
    X,
    Y,
    Z,
    Identity,
    /// The projector on |1>.
    One,
    Matrix,
}

#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Factor {
    pub kind: FactorKind,
    /// For a rotation, the slot of θ. For a matrix, its first entry in [`Coefficients::matrices`], or else in
    /// [`TableAddresses::constants`].
    pub source: u32,
    /// For a rotation, the use that takes the derivative by θ. For a matrix, the first of the four exports that take
    /// its sensitivities. It is [`NONE`] for a constant factor.
    pub derivative: u32,
    pub scale: f32,
}

/// A one-qubit gate, as a product of factors; or a phase term, as their sum.
#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Fused {
    /// The constant part of a term's angle, in 2^-64 turns.
    pub turns: u64,
    pub factors: [u32; 2],
    pub entry: u32,
    /// The index of the first *sensitivity*: a sum over the state from which the derivatives by all the factors follow.
    /// With ψ the state after the gate or term, and λ the gradient by ψ, a term has one, `Σ ±Im(conj(λ) ψ)`. A gate has
    /// four: `Σ Im(conj(λ) ψ)` where its qubit is 0, the same where it is 1, `Im <λ|X|ψ>` and `Im <λ|Y|ψ>`.
    pub sensitivity: u32,
    pub is_term: u32,
    /// Whether the term is a shear's angle. Its entry is then in radians, and its sensitivity is the derivative by that.
    pub is_shear: u32,
}

/// An operation on each window. The kinds 0 to 3 are a gate on that bit of the window, and the others are below.
#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct WindowOp {
    pub kind: u16,
    /// How many parities it has, from `first` on. They are a gate's controls, or shears, or else the terms or words
    /// sorted by their patterns.
    pub count: u16,
    pub first: u32,
    /// The first entry of a gate's matrix, the bits that the measured words flip, or how many controls come before the
    /// shears among the parities.
    pub operand: u32,
    /// A gate's first sensitivity.
    pub sensitivity: u32,
}

impl WindowOp {
    /// Applies shears. Each adds to each *target* its entry, with the sign of its parity there, times the *source* that
    /// lies its [`Parity::place`] away. The targets are the places that the controls let through, and none is a source.
    /// Going back, the state takes a shear's inverse, and the gradient its adjoint.
    pub const SHEAR_REAL: u16 = 6;
    /// The same, times i.
    pub const SHEAR_IMAGINARY: u16 = 7;
    /// Applies a run of phase terms.
    pub const DIAGONAL: u16 = 8;
    /// Measures words with an even number of Y.
    pub const MEASURE_EVEN: u16 = 9;
    /// Measures words with an odd number of Y.
    pub const MEASURE_ODD: u16 = 10;

    /// The bit of the window that a gate acts on.
    #[inline(always)]
    pub const fn bit(&self) -> usize {
        self.kind as usize % WINDOW_BITS
    }

    #[inline(always)]
    pub const fn is_gate(&self) -> bool {
        (self.kind as usize) < WINDOW_BITS
    }
}

/// The parity of some bits of an amplitude's position.
#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Parity {
    pub mask: u32,
    /// The two arguments of [`Self::pack`]. As fields of their own they would cost a GPU two loads and two registers.
    pub pattern_and_place: u32,
    pub entry: u32,
    /// The index of the sum that takes a term's sensitivity or a word's expectation value.
    pub sum: u32,
}

impl Parity {
    /// A control's `pattern` has a bit for each amplitude of a window. It is set if the gate acts on that amplitude,
    /// given that the window's first has even parity. A shear's is set where its parity is then odd. For a term or a
    /// word, it is the window's bits that change the parity. A term's `place` is the offset at which the Walsh transform
    /// of a warp's windows leaves its sum, and a shear's is the step from a target to its source.
    pub const fn pack(pattern: u16, place: u16) -> u32 {
        pattern as u32 | (place as u32) << 16
    }

    #[inline(always)]
    pub const fn pattern(&self) -> u16 {
        self.pattern_and_place as u16
    }

    #[inline(always)]
    pub const fn place(&self) -> u16 {
        (self.pattern_and_place >> 16) as u16
    }
}

/// Ops that share windows. A *position* is a tile's number, and then an amplitude's place in the tile.
#[repr(C, align(16))]
#[derive(Debug, Clone, Copy, Default, NoUninit)]
pub struct Stage {
    /// The step in position for each bit of a window.
    pub directions: [u32; WINDOW_BITS],
    /// For each bit of a window, the bits of a position whose parity is the value of its qubit.
    pub selectors: [u32; WINDOW_BITS],
    pub ops: [u32; 2],
    pub measures: u8,
    /// Whether its ops are shears, which all have the same controls. No other stage has any.
    pub shears: u8,
    /// Whether the stage is four uncontrolled gates on qubits that are all still |0>. Only the first amplitude of each
    /// window can then be nonzero at its start.
    pub is_from_zero: u16,
    /// How many of a tile's windows may hold an amplitude other than zero. They come first.
    pub live_windows: u32,
    /// If every op is a gate without controls, on the bits 0, 1 and so on, this is their number; otherwise it is 0. A
    /// kernel can then run the stage from the next three fields, without reading the ops.
    pub uncontrolled_gates: u32,
    /// The first entry of the gates' matrices, which follow each other.
    pub entry: u32,
    /// The first of their sensitivities, which also follow each other.
    pub sensitivity: u32,
    /// A mask of the gates that have sensitivities.
    pub trained: u32,
    /// The first place of window `w` is `bases[0][w % 16] ^ bases[1][w / 16]`.
    pub bases: [[u16; 16]; 2],
}

/// One entry of a sparse matrix. With `is_identity` the input is the identity word, whose expectation value is taken as
/// exactly 1 unless the row is bad.
#[repr(C)]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Weighted {
    pub coefficient: f64,
    pub input: u32,
    pub is_identity: u32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct LevelTables {
    pub nodes: ConstPtr<Node>,
    /// Where each layer of nodes ends. A layer's nodes depend only on earlier layers.
    pub layers: ConstPtr<u32>,
    pub fused: ConstPtr<Fused>,
    pub factors: ConstPtr<Factor>,
    pub num_nodes: u32,
    pub num_layers: u32,
    pub num_fused: u32,
    pub num_uses: u32,
    pub num_entries: u32,
}

/// A sparse matrix, row by row.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Combination {
    /// Where each row starts among the entries, and then where the last one ends.
    pub starts: ConstPtr<u32>,
    pub entries: ConstPtr<Weighted>,
}

/// Where a GPU holds a circuit's tables.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct TableAddresses {
    /// The shared level, and then the row level.
    pub levels: [LevelTables; 2],
    pub constants: ConstPtr<f64>,
    pub export_targets: ConstPtr<u32>,
    pub entry_slots: ConstPtr<EntrySlot>,
    pub stages: ConstPtr<Stage>,
    pub ops: ConstPtr<WindowOp>,
    pub parities: ConstPtr<Parity>,
    /// Observables in terms of words, and the transpose of that.
    pub combinations: [Combination; 2],
    /// For each Pauli word, the key from which its random draws are made.
    pub word_keys: ConstPtr<u64>,
}

/// A kernel's own arguments, beside the tables.
///
/// cbindgen:field-names=[tables, args]
#[repr(C)]
pub struct WithTables<Args>(pub TableAddresses, pub Args);

/// Works out one level's coefficients or, backward, turns its sensitivities into gradients.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Coefficients {
    pub count: u64,
    pub values: Ptr<f64>,
    pub table: Ptr<c_void>,
    /// The shared level's values, and its table of matrices. If `matrices` is 0, [`TableAddresses::constants`] is used.
    /// On a GPU, a copy of that table in float32 follows it.
    pub imports: ConstPtr<f64>,
    pub matrices: ConstPtr<f64>,
    /// `[row][partial][sensitivity]`
    pub sensitivities: ConstPtr<c_void>,
    pub uses: Ptr<f64>,
    pub exports: Ptr<f64>,
    pub of_rows: Ptr<c_void>,
    pub of_weights: Ptr<c_void>,
    pub level: u32,
    pub num_entries: u32,
    pub num_partials: u32,
    pub num_sensitivities: u32,
    pub num_exports: u32,
    /// Whether to add to `of_rows`, which then already holds the gradient that came through the starting state.
    pub adds_to_rows: u32,
    /// The same for `of_weights`, in a block's program.
    pub adds_to_weights: u32,
    /// Whether `of_weights` is float32, though the shared level works in float64.
    pub single_weights: u32,
}

/// What a GPU's kernel needs beside [`Coefficients`].
#[repr(C)]
pub struct CoefficientsOnGpu {
    pub args: Coefficients,
    pub rows: Rows,
    pub weights: Rows,
    pub status: Status,
    pub rows_per_block: u32,
}

/// Runs stages on each tile of each row or, backward, undoes them on the state and its gradient.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct CircuitPass {
    pub count: u64,
    pub table: ConstPtr<c_void>,
    /// The states to read, and where to write them. A source of 0 means |0...0>, and a target of 0 is not written.
    pub states: [Ptr<c_void>; 2],
    /// The same for the gradient by the states, where a source of 0 means zeros.
    pub adjoints: [Ptr<c_void>; 2],
    /// `[row][partial][sum]`: the words' expectation values or, backward, the sensitivities.
    pub sums: Ptr<c_void>,
    pub first_sum: u32,
    pub num_sums: u32,
    pub num_entries: u32,
    pub num_qubits: u32,
    /// How many bits a position has: the number of qubits, but at least [`WINDOW_BITS`]. The lowest `tile_bits` of them
    /// lie within a tile.
    pub position_bits: u32,
    pub tile_bits: u32,
    /// The state is zero, before and after this pass, at any position of more bits than this.
    pub live_bits: u32,
    pub stages: [u32; 2],
    /// The ranges of the entries, of the ops and of the parities that the stages read, which a GPU fetches ahead.
    pub reads: [[u32; 2]; 3],
    /// Whether a backward pass is given the states from before its stages, and so runs them first.
    pub runs_forward: u32,
    /// Whether the state is real before and after each op. There are then no shears, the gates' matrices are real, and
    /// each run of terms adds up to 0 or half a turn and has no sensitivities. Going back, the imaginary part of the
    /// gradient by the state may be left as any finite number, and only a gate's last sensitivity is other than 0.
    pub is_real: u32,
    /// The step in an amplitude's index for each bit of its position. `read_basis` is for reading the states,
    /// `adjoint_basis` for writing their gradient, and `basis` for writing the states and reading their gradient.
    pub read_basis: [u32; MAX_QUBITS],
    pub adjoint_basis: [u32; MAX_QUBITS],
    pub basis: [u32; MAX_QUBITS],
}

/// Sums `exports[row][export]` over the rows, into the shared level's uses. A GPU sums a long batch in two launches. In
/// the first, `uses` is 0, and each run of rows is summed into its own first row.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Export {
    pub count: u64,
    pub exports: Ptr<f64>,
    pub uses: Ptr<f64>,
    pub num_exports: u32,
    pub adds: u32,
    /// How far apart the rows that are summed lie, and how many of them make a run.
    pub row_step: u32,
    pub run: u32,
}

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![
    Node,
    Factor,
    Fused,
    WindowOp,
    Parity,
    Stage,
    Weighted,
    TableAddresses,
    WithTables<CoefficientsOnGpu>,
    CoefficientsOnGpu,
    CircuitPass,
    Export
];
