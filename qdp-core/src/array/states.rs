//! Borrowed batches of states, their sizes, and their gradients.

use super::{Output, Place, Rows};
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
pub struct StatesMut<'a>(pub(crate) Output<'a>);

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
        if Precision::of_amplitudes(view.dtype()).is_none() {
            return Err(invalid!("out must be complex64 or complex128, got {}", view.dtype().name()));
        }
        if view.width() < 2 || !view.width().is_power_of_two() {
            return Err(invalid!(
                "out must have the shape (rows, 2**num_qubits), got ({}, {})",
                view.len(),
                view.width()
            ));
        }
        // SAFETY: the caller's promise is passed on.
        Ok(Self(unsafe { Output::from_view(view, None) }?))
    }
}

/// The packed arrays of a backward pass, all on the engine's device and in its precision.
#[derive(Clone)]
pub struct Gradient<'a> {
    /// The loss's gradient G with respect to the states, or to what is read out of them.
    pub of_output: Rows<'a>,
    /// Is given `Re Σ conj(G_i) ∂ψ_i/∂x` for each value x. It is complex where the rows are.
    pub of_rows: Rows<'a>,
    /// If nobody will read `of_rows`, a circuit may leave anything there.
    pub needs_rows: bool,
    /// As `of_rows`, for the weights, in their shape, if it is wanted.
    pub of_weights: Option<Rows<'a>>,
    /// Is overwritten. If it holds fewer bytes than the engine asks for, the engine allocates its own.
    pub workspace: Option<Rows<'a>>,
}
