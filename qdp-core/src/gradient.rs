//! Carries a gradient from states back to the rows that they were made from.

use num_complex::Complex;

use crate::cpu;
use crate::cuda::Stream;
use crate::device::Backend;
use crate::dtype::Precision;
use crate::engine::QdpEngine;
use crate::error::{Result, invalid};
use crate::plan::{Family, Plan, Product};
use crate::rows::Rows;

/// The packed arrays of a backward pass, all on the engine's device and in its precision.
pub struct Gradient<'a> {
    /// The loss's gradient G with respect to the states.
    pub of_states: Rows<'a>,
    /// Is given `Re Σ conj(G_i) ∂ψ_i/∂x` for each value x. It is complex where the rows are.
    pub of_rows: Rows<'a>,
    /// Is overwritten. It holds at least [`QdpEngine::backward_workspace_bytes`].
    pub workspace: Option<Rows<'a>>,
}

impl QdpEngine {
    /// Bytes of device memory that [`Self::backward`] needs for its own use.
    #[doc(hidden)]
    pub fn backward_workspace_bytes(&self, plan: &Plan, num_rows: usize) -> usize {
        match self.device().0 {
            Backend::Cpu => 0,
            Backend::Cuda(gpu) => gpu.backward_workspace_bytes(plan, num_rows, self.precision()).unwrap_or(usize::MAX),
        }
    }

    /// Queues the backward pass for `rows`, without checking their values.
    ///
    /// # Safety
    /// `gradient.of_rows` and the workspace must be writable, and not otherwise in use until the
    /// work has run.
    #[doc(hidden)]
    pub unsafe fn backward(&self, plan: &Plan, rows: &Rows, gradient: &Gradient, stream: Stream) -> Result<()> {
        if matches!(plan.family, Family::Product(Product::Bits | Product::Index)) {
            return Err(invalid!("{} takes discrete values, so it has no gradient", plan.name));
        }
        self.check_input(plan, rows)?;
        let (place, complex) = (self.device().place(), self.precision().complex_dtype());
        let of_rows = if rows.dtype().parts() == 2 { complex } else { self.precision().real_dtype() };
        let usable = |array: &Rows, alignment| {
            array.place() == place && array.is_packed() && array.start.addr().is_multiple_of(alignment)
        };
        let fits = |array: &Rows, dtype, width| {
            (array.dtype(), array.len(), array.width()) == (dtype, rows.len(), width) && usable(array, dtype.size())
        };
        let workspace = gradient.workspace.iter().filter(|array| usable(array, 16));
        if rows.place() != place
            || !fits(&gradient.of_states, complex, 1 << plan.num_qubits)
            || !fits(&gradient.of_rows, of_rows, plan.width)
            || workspace.map(|array| array.len() * array.row_bytes()).sum::<usize>()
                < self.backward_workspace_bytes(plan, rows.len())
        {
            return Err(invalid!(
                "the arrays of a backward pass do not fit its rows in device, dtype, shape or layout"
            ));
        }
        // SAFETY: the arrays were just checked, and the caller vouches that `of_rows` may be written.
        unsafe {
            match (self.device().0, self.precision()) {
                (Backend::Cuda(gpu), _) => gpu.backward(plan, rows, gradient, stream),
                (Backend::Cpu, Precision::Float32) => on_cpu::<f32>(plan, rows, gradient),
                (Backend::Cpu, Precision::Float64) => on_cpu::<f64>(plan, rows, gradient),
            }
        }
    }
}

/// The arrays must be packed, aligned host arrays of `T`'s precision, and `of_rows` writable.
unsafe fn on_cpu<T: cpu::Real>(plan: &Plan, rows: &Rows, Gradient { of_states, of_rows, .. }: &Gradient) -> Result<()> {
    let (amplitudes, parts) = (rows.len() << plan.num_qubits, rows.len() * plan.width * rows.dtype().parts());
    // SAFETY: the caller vouches for both arrays.
    let (of_states, of_rows) = unsafe {
        (
            std::slice::from_raw_parts(of_states.start.cast::<Complex<T>>(), amplitudes),
            std::slice::from_raw_parts_mut(of_rows.start.cast::<T>().cast_mut(), parts),
        )
    };
    cpu::backward(plan, rows, of_states, of_rows)
}
