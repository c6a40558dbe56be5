//! Brings what a plan reads out of its states to the host.

use super::QdpEngine;
use crate::array::{EncodeOptions, Output, Place, Rows};
use crate::base::dtype::Element;
use crate::base::error::{Result, invalid};
use crate::plan::Plan;

/// A GPU holds this much of a read-out at a time, unless one row is larger.
const PIECE_BYTES: usize = 64 << 20;

impl QdpEngine {
    /// Fills `values` with the plan's [read-out](Plan::with_readout) for each row, and waits for that. They are
    /// reals of the engine's precision, or `i64` for samples. The batch's states are never held.
    pub fn read_out<T: Element>(
        &self,
        plan: &Plan,
        rows: &Rows,
        values: &mut [T],
        options: EncodeOptions,
    ) -> Result<()> {
        let shape = [rows.len(), plan.output_layout(self.precision).1];
        if shape[0].checked_mul(shape[1]) != Some(values.len()) {
            return Err(invalid!("{} values are not {} rows of {}", values.len(), shape[0], shape[1]));
        }
        // SAFETY: the view covers the slice, which stays borrowed exclusively.
        let output = unsafe {
            Output::from_view(&Rows::from_raw(values.as_mut_ptr().cast(), Place::Host, T::DTYPE, &shape, None)?, None)
        }?;
        self.run_into(plan, rows, output, options)
    }

    /// Runs on the device a piece at a time, and downloads each into the host's `output`.
    pub(super) fn run_to_host(
        &self,
        plan: &Plan,
        rows: &Rows,
        mut output: Output,
        options: EncodeOptions,
    ) -> Result<()> {
        let most_rows = (PIECE_BYTES / output.row_bytes()).clamp(1, rows.len());
        let memory = self.device.0.allocate(most_rows * output.row_bytes(), options.stream)?;
        for first in (0..rows.len()).step_by(most_rows) {
            let target = output.take_front(most_rows.min(output.num_rows));
            let piece = Output { start: memory.as_ptr(), place: self.device.place(), workspace: 0..0, ..target };
            if !self.run(plan, &rows.slice(first..first + target.num_rows), None, piece, options)? {
                memory.mark_written(options.stream)?;
            }
            let copy = memory.download(0..target.bytes())?;
            // SAFETY: the target is host memory of that size, which the output borrows exclusively.
            unsafe { target.start.copy_from_nonoverlapping(copy.as_ptr(), target.bytes()) };
        }
        Ok(())
    }
}
