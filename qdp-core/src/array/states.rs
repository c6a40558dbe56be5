//! Borrowed batches of states, their sizes, and their gradients.

use std::marker::PhantomData;
use std::ops::Range;

use num_complex::Complex;

use super::{Place, Rows};
use crate::base::dtype::{Element, Precision};
use crate::base::error::{MahoutError, Result, invalid};

/// The most qubits that a state may have.
pub const MAX_QUBITS: usize = 30;

pub(crate) fn check_num_qubits(num_qubits: usize) -> Result<()> {
    if (1..=MAX_QUBITS).contains(&num_qubits) {
        return Ok(());
    }
    Err(invalid!("num_qubits must be from 1 to {MAX_QUBITS}, got {num_qubits}"))
}

/// Bytes in `num_rows` states.
pub(crate) fn state_bytes(num_rows: usize, num_qubits: usize, precision: Precision) -> Result<usize> {
    let bytes = num_rows as u128 * ((precision.amplitude_bytes() as u128) << num_qubits);
    isize::try_from(bytes).map(isize::unsigned_abs).map_err(|_| {
        MahoutError::MemoryAllocation(format!(
            "{num_rows} states of {num_qubits} qubits need {bytes} bytes, more than any memory has free"
        ))
    })
}

/// A row-major batch of states that someone else owns, to be filled.
#[derive(Debug)]
pub struct StatesMut<'a> {
    pub(crate) start: *mut u8,
    pub(crate) place: Place,
    pub(crate) precision: Precision,
    pub(crate) num_samples: usize,
    pub(crate) num_qubits: usize,
    pub(crate) owner: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for StatesMut<'_> {}

impl<'a> StatesMut<'a> {
    /// Views host `amplitudes`, of `Complex32` or `Complex64`, as states of `num_qubits` qubits.
    pub fn from_slice<T: Element>(amplitudes: &'a mut [T], num_qubits: usize) -> Result<Self> {
        check_num_qubits(num_qubits)?;
        if !amplitudes.len().is_multiple_of(1 << num_qubits) {
            return Err(invalid!("{} amplitudes are not whole states of {num_qubits} qubits", amplitudes.len()));
        }
        let shape = [amplitudes.len() >> num_qubits, 1 << num_qubits];
        // SAFETY: the view covers the slice, which stays borrowed exclusively.
        unsafe {
            Self::from_view(&Rows::from_raw(amplitudes.as_mut_ptr().cast(), Place::Host, T::DTYPE, &shape, None)?)
        }
    }

    /// Takes the memory under `view`, whose rows are states, for writing.
    ///
    /// # Safety
    /// The memory must be writable, and nothing else may use it during `'a` or, on a GPU, until the
    /// work queued on it has run.
    pub unsafe fn from_view(view: &Rows<'a>) -> Result<Self> {
        let Some(precision) = Precision::of_amplitudes(view.dtype()) else {
            return Err(invalid!("out must be complex64 or complex128, got {}", view.dtype().name()));
        };
        if view.width() < 2 || !view.width().is_power_of_two() {
            return Err(invalid!(
                "out must have the shape (rows, 2**num_qubits), got ({}, {})",
                view.len(),
                view.width()
            ));
        }
        if !view.is_packed() {
            return Err(invalid!("out must be contiguous, in row-major order"));
        }
        let alignment = precision.amplitude_bytes() / if view.place() == Place::Host { 2 } else { 1 };
        if !view.start.addr().is_multiple_of(alignment) {
            return Err(invalid!("out must be aligned to {alignment} bytes"));
        }
        let (start, num_qubits) = (view.start.cast_mut(), view.width().ilog2() as usize);
        Ok(Self { start, place: view.place(), precision, num_samples: view.len(), num_qubits, owner: PhantomData })
    }

    /// Splits off the first `count` states.
    pub(crate) fn take_front(&mut self, count: usize) -> Self {
        assert!(count <= self.num_samples);
        let front = Self { num_samples: count, ..*self };
        (self.start, self.num_samples) = (self.start.wrapping_add(front.bytes()), self.num_samples - count);
        front
    }

    pub(crate) fn bytes(&self) -> usize {
        self.num_samples * self.row_bytes()
    }

    fn row_bytes(&self) -> usize {
        self.precision.amplitude_bytes() << self.num_qubits
    }

    pub(crate) fn row_address(&self, row: usize) -> u64 {
        (self.start.addr() + row * self.row_bytes()) as u64
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.bytes()
    }

    pub(crate) fn host_amplitudes<T>(&mut self) -> &mut [Complex<T>] {
        assert!(self.place == Place::Host && size_of::<Complex<T>>() == self.precision.amplitude_bytes());
        // SAFETY: the memory is on the host, aligned, this large, and borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.num_samples << self.num_qubits) }
    }
}

/// The packed arrays of a backward pass, all on the engine's device and in its precision.
pub struct Gradient<'a> {
    /// The loss's gradient G with respect to the states.
    pub of_states: Rows<'a>,
    /// Is given `Re Σ conj(G_i) ∂ψ_i/∂x` for each value x. It is complex where the rows are.
    pub of_rows: Rows<'a>,
    /// Is overwritten. It holds at least the bytes that the engine asks for.
    pub workspace: Option<Rows<'a>>,
}
