//! The compiled object that the engine, torch, NumPy, the adapters and the command call.

use std::sync::Arc;

use pyo3::prelude::*;
use qdp_core::{EncodeOptions, Gradient, Inputs, Rows, StatesMut};

use crate::array::{Array, stream_from};
use crate::engine::Estimate;
use crate::errors::{Result, invalid};
use crate::files::FileSource;
use crate::signals::{detached, interruptible};
use crate::tensor::QuantumTensor;

/// A call's rows.
enum Data {
    Array(Array),
    File(Py<FileSource>),
}

impl<'py> FromPyObject<'_, 'py> for Data {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<FileSource>() {
            Ok(file) => Ok(Self::File(file.to_owned().unbind())),
            Err(_) => object.extract().map(Self::Array),
        }
    }
}

/// What decides a call's draws.
#[derive(FromPyObject)]
enum Seed {
    Shared(u64),
    /// As [`Inputs::with_row_seeds`] takes them.
    ByRow(Array),
}

impl Seed {
    fn given_to<'a>(&'a self, inputs: Inputs<'a>) -> Result<Inputs<'a>> {
        match self {
            Self::Shared(seed) => Ok(inputs.with_seed(*seed)),
            Self::ByRow(seeds) => Ok(inputs.with_row_seeds(&seeds.rows(false)?)?),
        }
    }
}

/// Weights have one axis, or two if each row has its own.
fn weight_rows(weights: &Option<Array>) -> Result<Rows<'_>> {
    weights.as_ref().map_or(Ok(Rows::without_values(1)), |weights| weights.rows(false))
}

/// The Python package waits for the states itself, where it must.
fn options_from(stream: usize, check: bool) -> Result<EncodeOptions> {
    let mut options = EncodeOptions::new(stream_from(stream)?, check);
    options.waits_for_states = false;
    Ok(options)
}

#[pyclass(frozen)]
pub struct Executable(pub Arc<qdp_core::Executable>);

impl Executable {
    fn inputs<'a>(&self, data: &'a Array, weights: &'a Option<Array>, first_row: usize) -> Result<Inputs<'a>> {
        let rows = data.rows(self.0.plan().takes_column())?.numbered_from(first_row);
        Ok(Inputs::new(rows).with_weights(weight_rows(weights)?))
    }

    fn samples_of(&self, file: &Py<FileSource>) -> qdp_core::readers::FileSource {
        file.get().0.as_samples(self.0.plan().takes_column())
    }
}

#[pymethods]
impl Executable {
    /// The type of the values that it makes, and how many there are for each row.
    fn output_layout(&self) -> (String, usize) {
        let (dtype, width) = self.0.output_layout();
        (dtype.name(), width)
    }

    fn workspace_bytes(&self, num_rows: usize, backward: bool) -> Result<usize> {
        Ok(self.0.workspace_bytes(num_rows, backward)?)
    }

    fn estimate(&self, py: Python<'_>, num_rows: usize, backward: bool, on_gpu: bool) -> Result<Estimate> {
        detached(py, || self.0.estimate(num_rows, backward, on_gpu)).map(Estimate)
    }

    fn explain(&self, num_rows: usize) -> Result<String> {
        Ok(self.0.explain(num_rows)?)
    }

    /// Returns new states.
    fn encode(
        &self,
        py: Python<'_>,
        data: Data,
        weights: Option<Array>,
        stream: usize,
        check: bool,
    ) -> Result<QuantumTensor> {
        let options = options_from(stream, check)?;
        let states = match &data {
            Data::Array(array) => {
                let inputs = self.inputs(array, &weights, 0)?;
                detached(py, || self.0.encode(&inputs, options))
            }
            Data::File(file) => {
                let (file, weights) = (self.samples_of(file), weight_rows(&weights)?);
                interruptible(py, |proceed| self.0.encode_file(&file, &weights, options, proceed))
            }
        };
        states.map(QuantumTensor)
    }

    /// Fills `out`. `first_row` is the number of an array's first row, in errors and for draws.
    #[pyo3(signature = (data, weights, out, stream, check, seed=Seed::Shared(0), workspace=None, first_row=0))]
    #[allow(clippy::too_many_arguments)]
    fn run(
        &self,
        py: Python<'_>,
        data: Data,
        weights: Option<Array>,
        out: Array,
        stream: usize,
        check: bool,
        seed: Seed,
        workspace: Option<Array>,
        first_row: usize,
    ) -> Result<()> {
        let (options, (dtype, width)) = (options_from(stream, check)?, self.0.output_layout());
        let (view, workspace) = (out.writable_rows()?, workspace.as_ref().map(Array::writable_rows).transpose()?);
        if (view.dtype(), view.width()) != (dtype, width) && self.0.plan().makes_states() {
            // SAFETY: nothing is written through this view, which only says why an array cannot hold states.
            unsafe { StatesMut::from_view(&view) }?;
        }
        // SAFETY: the exporters allow writing, and the caller handed the buffers over to be filled.
        let output = unsafe { qdp_core::Output::from_view(&view, workspace.as_ref()) }?;
        match &data {
            Data::Array(array) => {
                let inputs = seed.given_to(self.inputs(array, &weights, first_row)?)?;
                detached(py, || self.0.run_into(&inputs, output, options))
            }
            Data::File(file) => {
                let (file, weights) = (self.samples_of(file), weight_rows(&weights)?);
                let Seed::Shared(seed) = seed else { return Err(invalid("a file's rows share one seed")) };
                interruptible(py, |proceed| self.0.run_file_into(&file, (&weights, seed), output, options, proceed))
            }
        }
    }

    /// Fills the gradients by the rows and, if there is an array for it, by the weights. Trajectories need the `seed`
    /// and the `first_row` that `run` had.
    #[pyo3(signature = (data, weights, of_output, of_rows, of_weights, stream, workspace=None, seed=Seed::Shared(0), first_row=0, needs_rows=true))]
    #[allow(clippy::too_many_arguments)]
    fn backward(
        &self,
        py: Python<'_>,
        data: Array,
        weights: Option<Array>,
        of_output: Array,
        of_rows: Array,
        of_weights: Option<Array>,
        stream: usize,
        workspace: Option<Array>,
        seed: Seed,
        first_row: usize,
        needs_rows: bool,
    ) -> Result<()> {
        let (inputs, stream) = (seed.given_to(self.inputs(&data, &weights, first_row)?)?, stream_from(stream)?);
        let gradient = Gradient {
            of_output: of_output.rows(false)?,
            of_rows: of_rows.writable_rows()?,
            needs_rows,
            of_weights: of_weights.as_ref().map(Array::writable_rows).transpose()?,
            workspace: workspace.as_ref().map(Array::writable_rows).transpose()?,
        };
        // SAFETY: the exporters allow writing, and the caller made the buffers for this call.
        detached(py, || unsafe { self.0.backward(&inputs, &gradient, stream) })
    }
}
