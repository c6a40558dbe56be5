//! The arguments of the kernels that find the overlaps of states which are chains of tensors.
//!
//! A row holds the tensors of one state. The tensor of a *site* is a *slice* for each value of the site's qubits: a
//! row-major matrix from the bond on its left to that on its right. The *environment* of a pair of rows is the matrix
//! that the sites so far make, indexed by the second row's bond and then by the first's.

use std::ffi::c_void;

use bytemuck::NoUninit;

use crate::fields::{ConstPtr, Layout, Ptr, layouts};

/// With bonds of up to 2^this, one thread holds a pair's environment in its registers. Wider ones take a team.
pub const NARROW_BOND_BITS: usize = 2;
/// A block of the narrow kernels takes this many rows of each side.
pub const CHAIN_SIDE: usize = 16;
/// It stages this many complex numbers of each row at a time, and pads them by up to 2.
pub const CHAIN_STAGED: usize = 64;

#[repr(C, align(8))]
#[derive(Debug, Clone, Copy, NoUninit)]
pub struct Slice {
    /// In complex numbers, from the start of a row.
    pub offset: u32,
    pub left_bits: u8,
    pub right_bits: u8,
    /// Whether it begins its site, and whether it ends it.
    pub is_first: u8,
    pub is_last: u8,
}

/// Writes the overlap of each row of the first side, which is conjugated, with each of the second. Backward, it takes the
/// gradient by those to the gradient by the second side.
///
/// On a GPU, each row of the second side meets `lanes` rows of the first at a time.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct ChainOverlaps {
    pub slices: ConstPtr<Slice>,
    pub sides: [ConstPtr<c_void>; 2],
    /// The row-major matrix of overlaps or, backward, the gradient by them.
    pub entries: Ptr<c_void>,
    /// The CPU writes `[row][column]`. A GPU writes `[row][partial][column]`, with a partial sum for each lane, or in the
    /// narrow kernels for each [`CHAIN_SIDE`] lanes.
    pub gradient: Ptr<c_void>,
    /// `scratch_len` complex numbers for each lane of each row. If it is 0, a team works in shared memory.
    pub scratch: Ptr<c_void>,
    pub scratch_len: u64,
    pub counts: [u32; 2],
    /// The complex numbers in a row.
    pub length: u32,
    pub num_slices: u32,
    /// Those of the widest bond.
    pub bond_bits: u32,
    pub lanes: u32,
    pub team_bits: u32,
    /// Whether the entries are real: the squared moduli of the overlaps.
    pub is_squared: u32,
    /// Whether both sides are the same rows, so that half the entries follow from the others.
    pub is_symmetric: u32,
}

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![Slice, ChainOverlaps];
