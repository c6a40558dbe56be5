//! Carries a gradient from states back to the rows that they were made from.

use super::QdpEngine;
use crate::array::{Gradient, Rows, Stream};
use crate::base::error::{Result, invalid};
use crate::plan::{Plan, Product, Start};

impl QdpEngine {
    /// Bytes of device memory that [`Self::backward`] needs for its own use.
    #[doc(hidden)]
    pub fn backward_workspace_bytes(&self, plan: &Plan, num_rows: usize) -> usize {
        self.device.0.backward_workspace_bytes(plan, num_rows, self.precision).unwrap_or(usize::MAX)
    }

    /// Queues the backward pass for `rows`, without checking their values.
    ///
    /// # Safety
    /// `gradient.of_rows` and the workspace must be writable, and not otherwise in use until the
    /// work has run.
    #[doc(hidden)]
    pub unsafe fn backward(&self, plan: &Plan, rows: &Rows, gradient: &Gradient, stream: Stream) -> Result<()> {
        if matches!(plan.start, Start::Product(Product::Bits | Product::Index)) {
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
        unsafe { self.device.0.backward(plan, rows, gradient, stream) }
    }
}
