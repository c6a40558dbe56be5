//! Lends a GPU the host arrays that its kernels cannot be fed a chunk at a time.

use std::sync::Arc;

use super::QdpEngine;
use crate::array::{Gradient, HostBuffer, Place, Rows, Stream};
use crate::backend::Memory;
use crate::base::error::Result;
use crate::plan::Plan;

/// Packed rows in memory of the engine's device.
pub(super) struct Copied {
    memory: Arc<dyn Memory>,
    /// Valid as long as `memory`, which outlasts any work that is queued on it.
    rows: Rows<'static>,
}

impl QdpEngine {
    fn copy_to_device(&self, rows: &Rows) -> Result<Copied> {
        let bytes = rows.len() * rows.row_bytes();
        // An upload is ordered on the default stream, and has ended when it returns.
        let memory = self.device.0.allocate(bytes.max(1), Stream::default())?;
        if bytes > 0 {
            let mut packed = HostBuffer::new(bytes)?;
            rows.pack_into(0, packed.bytes_mut());
            memory.upload(packed.bytes())?;
        }
        let (place, shape) = (self.device.place(), [rows.len(), rows.width()]);
        // SAFETY: the memory holds these values, and is kept beside the view.
        let copy = unsafe { Rows::from_raw(memory.as_ptr(), place, rows.dtype(), &shape, None) }?;
        Ok(Copied { memory, rows: copy.numbered_from(rows.first_row) })
    }

    /// The plan with its weights on the device, if they were on the host, and the copy that it then reads.
    pub(super) fn with_weights_on_device(&self, plan: &Plan) -> Result<(Plan, Option<Copied>)> {
        let Some(stages) = plan.stages.as_ref().filter(|_| plan.weights_place() == Some(Place::Host)) else {
            return Ok((plan.clone(), None));
        };
        let copy = self.copy_to_device(stages.weights())?;
        // SAFETY: both callers keep the copy for as long as the plan.
        Ok((unsafe { plan.clone().with_weight_rows(&copy.rows) }?, Some(copy)))
    }

    /// Runs a backward pass whose arrays have been checked and are on the host, and waits for it.
    ///
    /// # Safety
    /// The gradients by the rows and by the weights must be writable, and not otherwise in use.
    pub(super) unsafe fn backward_from_host(
        &self,
        plan: &Plan,
        rows: &Rows,
        gradient: &Gradient,
        of_weights: Option<&Rows>,
        stream: Stream,
    ) -> Result<()> {
        let (plan, _weights) = self.with_weights_on_device(plan)?;
        let (rows, of_states) = (self.copy_to_device(rows)?, self.copy_to_device(&gradient.of_states)?);
        // The results are copied both ways, so that what the pass leaves unwritten stays as it was.
        let targets: Vec<_> = [&gradient.of_rows].into_iter().chain(of_weights).collect();
        let results = targets.iter().map(|target| self.copy_to_device(target)).collect::<Result<Vec<_>>>()?;
        let gradient =
            Gradient { of_states: of_states.rows.clone(), of_rows: results[0].rows.clone(), workspace: None };
        let of_weights = results.get(1).map(|result| &result.rows);
        // SAFETY: the copies are this call's own.
        unsafe { self.backward_with_weights(&plan, &rows.rows, &gradient, of_weights, stream) }?;
        for (target, result) in targets.iter().zip(&results).filter(|(target, _)| target.width() > 0) {
            result.memory.mark_written(stream)?;
            let copy = result.memory.download(0..target.len() * target.row_bytes())?;
            // SAFETY: the target is packed and as large, and the caller vouches that it may be written.
            unsafe { target.start.cast_mut().copy_from_nonoverlapping(copy.as_ptr(), copy.bytes().len()) };
        }
        Ok(())
    }
}
