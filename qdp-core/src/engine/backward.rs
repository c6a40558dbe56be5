//! Carries a gradient from states back to the rows that they were made from.

use super::QdpEngine;
use crate::array::{Gradient, Rows, Stream};
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::plan::Plan;
use crate::stages::Direction;

impl QdpEngine {
    /// Bytes of device memory that [`Self::run_into`] can use as a workspace, so that it allocates none.
    #[doc(hidden)]
    pub fn workspace_bytes(&self, plan: &Plan, num_rows: usize) -> Result<usize> {
        self.device.0.workspace_bytes(plan, num_rows, self.precision, Direction::Forward)
    }

    /// Bytes of device memory that [`Self::backward`] can use as a workspace, so that it allocates none.
    #[doc(hidden)]
    pub fn backward_workspace_bytes(&self, plan: &Plan, num_rows: usize) -> usize {
        self.device.0.workspace_bytes(plan, num_rows, self.precision, Direction::Backward).unwrap_or(usize::MAX)
    }

    /// Queues the backward pass for `rows`, without checking their values.
    ///
    /// # Safety
    /// `gradient.of_rows` and the workspace must be writable, and not otherwise in use until the
    /// work has run.
    #[doc(hidden)]
    pub unsafe fn backward(&self, plan: &Plan, rows: &Rows, gradient: &Gradient, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.backward_with_weights(plan, rows, gradient, None, stream) }
    }

    /// As [`Self::backward`], and also writes the gradient by the weights, in their shape. If neither a circuit's start
    /// nor its angles depend smoothly on the rows, the gradient by those is left unwritten. If all the arrays are on the
    /// host, a GPU works on copies of them, and the call waits for it.
    ///
    /// # Safety
    /// As for [`Self::backward`], and the same for `of_weights`.
    #[doc(hidden)]
    pub unsafe fn backward_with_weights(
        &self,
        plan: &Plan,
        rows: &Rows,
        gradient: &Gradient,
        of_weights: Option<&Rows>,
        stream: Stream,
    ) -> Result<()> {
        if plan.stages.is_none() && !plan.start.has_gradient() {
            return Err(invalid!("{} takes discrete values, so it has no gradient", plan.name));
        }
        self.check_input(plan, rows)?;
        let (place, complex) = (rows.place(), self.precision().complex_dtype());
        let of_rows = if rows.dtype().parts() == 2 { complex } else { self.precision().real_dtype() };
        let usable = |array: &Rows, alignment| {
            array.width() == 0
                || (array.place() == place && array.is_packed() && array.start.addr().is_multiple_of(alignment))
        };
        let fits = |array: &Rows, len, (dtype, width)| {
            (array.dtype(), array.len(), array.width()) == (dtype, len, width) && usable(array, dtype.size())
        };
        let weights = plan.stages.as_ref().map(|stages| stages.weights());
        let fits_weights =
            |array| weights.is_some_and(|own| fits(array, own.len(), (self.precision.real_dtype(), own.width())));
        if plan.weights_place().is_some_and(|theirs| theirs != place)
            || !of_weights.is_none_or(fits_weights)
            || !fits(&gradient.of_states, rows.len(), plan.output_layout(self.precision))
            || !fits(&gradient.of_rows, rows.len(), (of_rows, plan.width))
        {
            return Err(invalid!(
                "the arrays of a backward pass do not fit its rows in device, dtype, shape or layout"
            ));
        }
        if place != self.device.place() {
            // SAFETY: the arrays were just checked, and the caller vouches that the gradients may be written.
            return unsafe { self.backward_from_host(plan, rows, gradient, of_weights, stream) };
        }
        let needed = self.device.0.workspace_bytes(plan, rows.len(), self.precision, Direction::Backward)?;
        let suffices = |array: &Rows| usable(array, 16) && array.len() * array.row_bytes() >= needed;
        let (mut gradient, own) = (gradient.clone(), needed > 0 && !gradient.workspace.as_ref().is_some_and(suffices));
        let memory = own.then(|| self.device.0.allocate(needed, stream)).transpose()?;
        // SAFETY: as above. The memory is that large, and outlasts the work that is queued on it.
        unsafe {
            if let Some(memory) = &memory {
                gradient.workspace = Some(Rows::from_raw(memory.as_ptr(), place, DType::UInt8, &[1, needed], None)?);
            }
            self.device.0.backward(plan, rows, &gradient, of_weights.map_or(0, |array| array.row_address(0)), stream)
        }
    }
}
