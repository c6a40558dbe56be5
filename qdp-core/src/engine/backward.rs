//! Carries a gradient from what an executable made back to the rows and the weights.

use super::executable::Executable;
use crate::array::{Gradient, Place, Rows, Stream};
use crate::base::dtype::{DType, Element};
use crate::base::error::{Result, invalid};
use crate::compiler::Inputs;

impl Executable {
    /// Given the gradient G of a loss by each value y that [`Self::encode`] or [`Self::read_out`] makes of inputs on the
    /// host, writes `Re Σ conj(G) ∂y/∂v` for each value v of the rows and of the weights, and waits for that.
    ///
    /// All three are in the engine's precision, and complex where their values are. A bad row's gradients are NaN. If
    /// nothing depends smoothly on the rows, `of_rows` is left as it was.
    pub fn gradients<Y: Element, X: Element, W: Element>(
        &self,
        inputs: &Inputs,
        of_output: &[Y],
        of_rows: &mut [X],
        of_weights: &mut [W],
    ) -> Result<()> {
        let (Inputs { rows, weights, .. }, has_weights) = (inputs, inputs.weights.width() > 0);
        let gradient = Gradient {
            of_output: Rows::from_slice(of_output, rows.len(), self.output_layout().1)?,
            of_rows: Rows::from_mut_slice(of_rows, rows.len(), rows.width())?,
            needs_rows: true,
            of_weights: Some(Rows::from_mut_slice(of_weights, weights.len(), weights.width())?).filter(|_| has_weights),
            workspace: None,
        };
        // SAFETY: the gradients are borrowed exclusively, and a call on host arrays ends its work before it returns.
        unsafe { self.backward(inputs, &gradient, Stream::default()) }
    }

    /// As [`Self::gradients`], for arrays in any one place. Work on a GPU's arrays is left queued.
    ///
    /// # Safety
    /// The gradients by the rows and the weights, and the workspace, must be writable, and not otherwise in use until
    /// the work has run.
    #[doc(hidden)]
    pub unsafe fn backward(&self, inputs: &Inputs, gradient: &Gradient, stream: Stream) -> Result<()> {
        if self.plan.circuit.is_none() && !self.plan.start.has_gradient() {
            return Err(invalid!("{} takes discrete values, so it has no gradient", self.plan.name));
        }
        self.check_inputs(inputs)?;
        self.check_gradient(inputs, gradient)?;
        let place = inputs.rows.place();
        if place != self.device.place() {
            // SAFETY: the arrays were just checked, and the caller vouches that the gradients may be written.
            return unsafe { self.backward_from_host(inputs, gradient, stream) };
        }
        let needed = self.workspace_bytes(inputs.rows.len(), true)?;
        let suffices = |array: &Rows| is_usable(array, place, 16) && array.len() * array.row_bytes() >= needed;
        let (mut gradient, own) = (gradient.clone(), needed > 0 && !gradient.workspace.as_ref().is_some_and(suffices));
        let memory = own.then(|| self.device.0.allocate(needed, stream)).transpose()?;
        // SAFETY: as above. The memory is that large, and outlasts the work that is queued on it.
        unsafe {
            if let Some(memory) = &memory {
                gradient.workspace = Some(Rows::from_raw(memory.as_ptr(), place, DType::UInt8, &[1, needed], None)?);
            }
            self.way_for(inputs.rows.len())?.loaded.backward(inputs, &gradient, stream)
        }
    }

    fn check_gradient(&self, Inputs { rows, weights, .. }: &Inputs, gradient: &Gradient) -> Result<()> {
        let (place, real) = (rows.place(), self.precision.real_dtype());
        let of_rows = if rows.dtype().parts() == 2 { self.precision.complex_dtype() } else { real };
        let fits = |array: &Rows, len, (dtype, width): (DType, usize)| {
            (array.dtype(), array.len(), array.width()) == (dtype, len, width)
                && is_usable(array, place, dtype.size() / if place == Place::Host { dtype.parts() } else { 1 })
        };
        if (weights.width() > 0 && weights.place() != place)
            || !gradient.of_weights.as_ref().is_none_or(|array| fits(array, weights.len(), (real, weights.width())))
            || !fits(&gradient.of_output, rows.len(), self.output_layout())
            || !fits(&gradient.of_rows, rows.len(), (of_rows, self.plan.width))
        {
            return Err(invalid!(
                "the arrays of a backward pass do not fit its rows in device, dtype, shape or layout"
            ));
        }
        Ok(())
    }

    /// Runs a GPU's backward pass on copies of host arrays that have been checked, and waits for it.
    ///
    /// # Safety
    /// The gradients by the rows and by the weights must be writable, and not otherwise in use.
    unsafe fn backward_from_host(&self, inputs: &Inputs, gradient: &Gradient, stream: Stream) -> Result<()> {
        let copy_of = |array| self.device.copy_of(array);
        let (rows, of_output) = (copy_of(&inputs.rows)?, copy_of(&gradient.of_output)?);
        let weights = (inputs.weights.width() > 0).then(|| copy_of(&inputs.weights)).transpose()?;
        // The results are copied both ways, so that what the pass leaves unwritten stays as it was.
        let targets: Vec<_> = [&gradient.of_rows].into_iter().chain(&gradient.of_weights).collect();
        let results = targets.iter().map(|&target| copy_of(target)).collect::<Result<Vec<_>>>()?;
        let (of_rows, of_weights) = (results[0].rows(), results.get(1).map(|result| result.rows()));
        let weights = weights.as_ref().map_or(inputs.weights.clone(), |copy| copy.rows());
        let gradient = Gradient { of_output: of_output.rows(), of_rows, of_weights, workspace: None, ..*gradient };
        // SAFETY: the copies are this call's own.
        unsafe { self.backward(&Inputs { rows: rows.rows(), weights, ..*inputs }, &gradient, stream) }?;
        for (target, result) in targets.iter().zip(&results).filter(|(target, _)| target.width() > 0) {
            result.memory.mark_written(stream)?;
            let copy = result.memory.download(0..target.len() * target.row_bytes())?;
            // SAFETY: the target is packed and as large, and the caller vouches that it may be written.
            unsafe { target.start.cast_mut().copy_from_nonoverlapping(copy.as_ptr(), copy.bytes().len()) };
        }
        Ok(())
    }
}

fn is_usable(array: &Rows, place: Place, alignment: usize) -> bool {
    array.width() == 0 || (array.place() == place && array.is_packed() && array.start.addr().is_multiple_of(alignment))
}
