//! Memory that a call fills, with states or with what is read out of them.

use std::marker::PhantomData;
use std::ops::Range;

use num_complex::Complex;

use super::{Place, Rows};
use crate::base::dtype::{DType, Element};
use crate::base::error::{Result, invalid};

/// Packed rows that someone else owns, to be filled.
#[derive(Debug)]
pub struct Output<'a> {
    pub(crate) start: *mut u8,
    pub(crate) place: Place,
    pub(crate) dtype: DType,
    pub(crate) num_rows: usize,
    pub(crate) width: usize,
    /// The addresses of memory that a GPU may work in. If it needs more, it allocates its own.
    pub(crate) workspace: Range<u64>,
    pub(crate) owner: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for Output<'_> {}

impl<'a> Output<'a> {
    /// Takes the memory under `view`, and that under `workspace`, for writing.
    ///
    /// # Safety
    /// Both must be writable, and nothing else may use them during `'a` or, on a GPU, until the work queued on
    /// them has run.
    pub unsafe fn from_view(view: &Rows<'a>, workspace: Option<&Rows<'a>>) -> Result<Self> {
        let (place, dtype) = (view.place(), view.dtype());
        if !view.is_packed() {
            return Err(invalid!("out must be contiguous, in row-major order"));
        }
        let alignment = dtype.size() / if place == Place::Host { dtype.parts() } else { 1 };
        if !view.start.addr().is_multiple_of(alignment) {
            return Err(invalid!("out must be aligned to {alignment} bytes"));
        }
        let usable = workspace.filter(|array| array.place() == place && array.is_packed());
        let workspace = usable.map_or(0..0, |array| array.row_address(0)..array.row_address(array.len()));
        let (start, num_rows, width) = (view.start.cast_mut(), view.len(), view.width());
        Ok(Self { start, place, dtype, num_rows, width, workspace, owner: PhantomData })
    }

    pub(crate) fn from_slice<T: Element>(values: &'a mut [T], num_rows: usize, width: usize) -> Result<Self> {
        // SAFETY: the view covers the slice, which stays borrowed exclusively.
        unsafe { Self::from_view(&Rows::from_mut_slice(values, num_rows, width)?, None) }
    }

    /// Splits off the first `count` rows.
    pub(crate) fn take_front(&mut self, count: usize) -> Self {
        assert!(count <= self.num_rows);
        let front = Self { num_rows: count, workspace: self.workspace.clone(), ..*self };
        (self.start, self.num_rows) = (self.start.wrapping_add(front.bytes()), self.num_rows - count);
        front
    }

    pub(crate) fn bytes(&self) -> usize {
        self.num_rows * self.row_bytes()
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.width * self.dtype.size()
    }

    pub(crate) fn row_address(&self, row: usize) -> u64 {
        (self.start.expose_provenance() + row * self.row_bytes()) as u64
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.bytes()
    }

    pub(crate) fn host_amplitudes<T>(&mut self) -> &mut [Complex<T>] {
        assert!(self.place == Place::Host && self.dtype.parts() == 2 && size_of::<Complex<T>>() == self.dtype.size());
        // SAFETY: the memory is on the host, aligned, this large, and borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.num_rows * self.width) }
    }
}

/// One tile of a matrix of fidelities, and the arrays that a GPU works it out from.
#[derive(Debug)]
pub struct FidelityTile<'a> {
    /// The states of the tile's rows and of its columns, as `QdpEngine::split_states` writes them.
    pub factors: [Rows<'a>; 2],
    /// Whether they were split as real states.
    pub is_real: bool,
    /// The whole float32 matrix.
    pub matrix: Output<'a>,
    /// The row and the column of the tile's first entry.
    pub corner: [usize; 2],
    /// Whether the tile's transpose is written too. On the diagonal, both factors must then be the same.
    pub is_symmetric: bool,
    /// To sum the states in slabs: a row of float32 for each, with room for each part of each overlap.
    pub partials: Option<Output<'a>>,
}

/// `result[i][j] = scale Σ left[i][k] right[j][k]`, in complex64.
#[derive(Debug)]
pub struct MatrixProduct<'a> {
    /// The left factor and the right one, whose strides are powers of two. No entry of the right one is above 1.
    pub factors: [Rows<'a>; 2],
    /// Whether the left factor is conjugated.
    pub conjugates_left: bool,
    /// What the sums are multiplied by.
    pub scale: f64,
    /// Its rows are padded to a power of two.
    pub result: Output<'a>,
    /// Room for 2²¹ numbers.
    pub partials: Output<'a>,
}
