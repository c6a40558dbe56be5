//! The arguments of the kernels that multiply two large complex matrices.

use std::ffi::c_void;

use crate::fields::{Layout, Ptr, layouts};

/// An index along an axis has at most this many bits.
pub const AXIS_BITS: usize = 31;
/// [`Gemm::partials`] has room for this many entries.
pub const GEMM_PARTIAL_ENTRIES: usize = 1 << 21;

/// An index's *offset* is the xor of the steps that its bits choose.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct GemmAxis {
    pub len: u32,
    pub steps: [u32; AXIS_BITS],
}

/// A complex matrix. An entry lies as far from the start as the xor of its two offsets.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct GemmMatrix {
    pub start: Ptr<c_void>,
    pub axes: [GemmAxis; 2],
    /// Whether a factor's entries are conjugated.
    pub conjugates: u32,
    /// Whether a factor's imaginary parts are taken as 0, or a result's are written as 0.
    pub is_real: u32,
}

/// `result[i][j] = scale Σ left[i][k] right[j][k]`. No part of an entry of `right` may be much greater than 1.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Gemm {
    pub left: GemmMatrix,
    pub right: GemmMatrix,
    pub result: GemmMatrix,
    pub scale: f64,
    /// If there are any, a GPU may cut the sum into slabs. The result must then be packed, but for padding that
    /// makes the length of its lines a power of two.
    pub partials: Ptr<c_void>,
    /// Whether to add to the result.
    pub adds: u32,
    /// A GPU's launch sets it.
    pub slabs: u32,
}

impl GemmAxis {
    /// The lowest bits of an index take these steps, and the higher ones count on in strides of 2^`stride_bits`.
    pub fn new(len: usize, steps: &[u32], stride_bits: u32) -> Self {
        let strides = (stride_bits..).map(|bit| 1u32.checked_shl(bit).unwrap_or(0));
        let mut axis = Self { len: len as u32, ..Self::default() };
        let used = axis.steps.iter_mut().take(len.next_power_of_two().ilog2() as usize);
        used.zip(steps.iter().copied().chain(strides)).for_each(|(own, step)| *own = step);
        axis
    }
}

impl GemmMatrix {
    /// The number of its entries, which on the CPU are packed in some order.
    #[allow(clippy::len_without_is_empty, reason = "no matrix is empty")]
    pub fn len(&self) -> usize {
        self.axes[0].len as usize * self.axes[1].len as usize
    }

    pub fn transposed(self) -> Self {
        Self { axes: [self.axes[1], self.axes[0]], ..self }
    }

    pub fn conjugated(self) -> Self {
        Self { conjugates: self.conjugates ^ 1, ..self }
    }

    /// Whether, along an axis, each aligned run of 2^`bits` entries lies in order and is aligned too.
    pub fn has_runs(&self, axis: usize, bits: usize) -> bool {
        let (within, beyond) = self.axes[axis].steps.split_at(bits);
        (0..).zip(within).all(|(bit, &step)| step == 1 << bit)
            && self.axes[axis].len.is_multiple_of(1 << bits)
            && beyond.iter().chain(&self.axes[1 - axis].steps).all(|step| step.is_multiple_of(1 << bits))
    }
}

/// What a GPU's kernel needs beside [`Gemm`].
#[repr(C)]
pub struct GemmOnGpu {
    pub args: Gemm,
    /// For each factor and for the result, whether two neighbours in a line can be moved at once.
    pub has_pairs: [u32; 3],
}

/// Writes the complex identity matrix of 2^`bits` lines.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Identity {
    pub matrix: Ptr<c_void>,
    pub bits: u32,
}

/// cbindgen:ignore
pub const STRUCTS: &[Layout] = layouts![GemmOnGpu, Identity];
