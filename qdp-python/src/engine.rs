//! The engine and its encodings.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use qdp_core::metrics::{Metric, row_wise};
use qdp_core::{Device, EncodeOptions, FidelityTile, Gradient, NoGpu, Output, QdpEngine, StatesMut, Stream, Structure};

use crate::array::Array;
use crate::circuit::{Stages, plan};
use crate::errors::Result;
use crate::signals::detached;
use crate::tensor::QuantumTensor;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Encoding>()?;
    module.add_class::<Engine>()?;
    module.add_class::<Completion>()?;
    module.add_function(wrap_pyfunction!(why_no_gpu, module)?)?;
    module.add_function(wrap_pyfunction!(check_room, module)?)?;
    module.add_function(wrap_pyfunction!(driver_version, module)?)?;
    module.add_function(wrap_pyfunction!(estimate_memory, module)?)?;
    module.add_function(wrap_pyfunction!(compare_states, module)?)
}

pub fn stream_from(handle: usize) -> Result<Stream> {
    // SAFETY: a handle cannot be checked; as in DLPack, whoever passes one vouches for it.
    Ok(unsafe { Stream::from_raw(std::ptr::with_exposed_provenance_mut(handle)) }?)
}

/// The Python package waits for the states itself, where it must.
fn options_from(stream: usize, check: bool) -> Result<EncodeOptions> {
    let mut options = EncodeOptions::new(stream_from(stream)?, check);
    options.waits_for_states = false;
    Ok(options)
}

/// Takes a caller's buffer for states or, if there is a read-out, for its values.
pub fn output_from<'a>(out: &'a Array, stages: &Option<Stages>, workspace: Option<&'a Array>) -> Result<Output<'a>> {
    if !Stages::reads_out(stages) {
        // SAFETY: nothing is written through this view, which only refuses an array that cannot hold states.
        unsafe { StatesMut::from_view(&out.writable_rows()?) }?;
    }
    out.output(workspace)
}

/// Takes a native encoding's name, or a feature map or a circuit as a JSON object.
pub fn parse_encoding(spec: &str) -> qdp_core::Result<qdp_core::Encoding> {
    if spec.starts_with('{') { qdp_core::Encoding::from_json(spec) } else { spec.parse() }
}

#[pyclass(frozen)]
pub struct Encoding(pub qdp_core::Encoding);

#[pymethods]
impl Encoding {
    #[new]
    fn new(spec: &str) -> Result<Self> {
        Ok(Self(parse_encoding(spec)?))
    }

    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    #[getter]
    fn takes_column(&self) -> bool {
        self.0.takes_column()
    }

    /// The type of the values that a read-out gives, and how many there are for each row.
    fn output_layout(
        &self,
        num_qubits: usize,
        width: usize,
        precision: &str,
        stages: Option<Stages>,
    ) -> Result<(String, usize)> {
        let (dtype, count) = plan(self, num_qubits, width, &stages)?.output_layout(precision.parse()?);
        Ok((dtype.name(), count))
    }

    fn full_width(&self, num_qubits: usize) -> Result<usize> {
        Ok(self.0.full_width(num_qubits)?)
    }

    fn fewest_qubits(&self, width: usize) -> Option<usize> {
        self.0.fewest_qubits(width)
    }

    fn check_width(&self, num_qubits: usize, width: usize) -> Result<()> {
        Ok(self.0.plan(num_qubits, width).map(drop)?)
    }

    /// Refuses the first bad row of a host array, counting its rows from `first_row`.
    fn check_rows(&self, py: Python<'_>, data: Array, num_qubits: usize, first_row: usize) -> Result<()> {
        let rows = data.rows(self.0.takes_column())?.numbered_from(first_row);
        let plan = self.0.plan(num_qubits, rows.width())?;
        detached(py, || plan.check_rows(&rows))
    }

    /// The kind of the states, and the real and imaginary parts of what pads a dense one.
    fn structure(&self, num_qubits: usize, width: usize) -> Result<(&'static str, f64, f64)> {
        Ok(match self.0.plan(num_qubits, width)?.structure() {
            Structure::Dense { pad } => ("dense", pad.re, pad.im),
            Structure::Basis => ("basis", 0.0, 0.0),
            Structure::Product => ("product", 0.0, 0.0),
            Structure::Entangled => ("entangled", 0.0, 0.0),
        })
    }
}

#[pyclass(frozen)]
pub struct Engine(pub QdpEngine);

#[pymethods]
impl Engine {
    /// `device_id` is None for the CPU.
    #[new]
    fn new(py: Python<'_>, device_id: Option<usize>, precision: &str) -> Result<Self> {
        let precision = precision.parse()?;
        let device = py.detach(|| device_id.map_or(Ok(Device::cpu()), Device::cuda))?;
        Ok(Self(QdpEngine::on_device(device, precision)))
    }

    #[getter]
    fn precision(&self) -> String {
        self.0.precision().real_dtype().name()
    }

    #[getter]
    fn device_name(&self) -> Result<String> {
        Ok(self.0.device().name()?)
    }

    #[pyo3(signature = (data, num_qubits, encoding, stream, check, stages=None))]
    #[allow(clippy::too_many_arguments)]
    fn encode(
        &self,
        py: Python<'_>,
        data: Array,
        num_qubits: usize,
        encoding: &Encoding,
        stream: usize,
        check: bool,
        stages: Option<Stages>,
    ) -> Result<QuantumTensor> {
        let rows = data.rows(encoding.0.takes_column())?;
        let (plan, options) = (plan(encoding, num_qubits, rows.width(), &stages)?, options_from(stream, check)?);
        Ok(QuantumTensor(detached(py, || self.0.encode_rows(&plan, &rows, options))?))
    }

    /// `first_row` is the number of the first row, in errors and for draws.
    #[pyo3(signature = (data, num_qubits, encoding, out, stream, check, stages=None, workspace=None, first_row=0))]
    #[allow(clippy::too_many_arguments)]
    fn encode_into(
        &self,
        py: Python<'_>,
        data: Array,
        num_qubits: usize,
        encoding: &Encoding,
        out: Array,
        stream: usize,
        check: bool,
        stages: Option<Stages>,
        workspace: Option<Array>,
        first_row: usize,
    ) -> Result<()> {
        let rows = data.rows(encoding.0.takes_column())?.numbered_from(first_row);
        let (plan, options) = (plan(encoding, num_qubits, rows.width(), &stages)?, options_from(stream, check)?);
        let output = output_from(&out, &stages, workspace.as_ref())?;
        detached(py, || self.0.run_into(&plan, &rows, output, options))
    }

    /// A circuit is planned at the first call, which may take seconds.
    #[pyo3(signature = (num_rows, width, num_qubits, encoding, backward, stages=None))]
    #[allow(clippy::too_many_arguments)]
    fn workspace_bytes(
        &self,
        py: Python<'_>,
        num_rows: usize,
        width: usize,
        num_qubits: usize,
        encoding: &Encoding,
        backward: bool,
        stages: Option<Stages>,
    ) -> Result<usize> {
        let plan = plan(encoding, num_qubits, width, &stages)?;
        detached(py, || {
            if backward {
                Ok(self.0.backward_workspace_bytes(&plan, num_rows))
            } else {
                self.0.workspace_bytes(&plan, num_rows)
            }
        })
    }

    #[pyo3(signature = (data, num_qubits, encoding, grad_states, grad_data, workspace, stream, stages=None, grad_weights=None))]
    #[allow(clippy::too_many_arguments)]
    fn backward(
        &self,
        py: Python<'_>,
        data: Array,
        num_qubits: usize,
        encoding: &Encoding,
        grad_states: Array,
        grad_data: Array,
        workspace: Option<Array>,
        stream: usize,
        stages: Option<Stages>,
        grad_weights: Option<Array>,
    ) -> Result<()> {
        let as_column = encoding.0.takes_column();
        let (rows, stream) = (data.rows(as_column)?, stream_from(stream)?);
        let plan = plan(encoding, num_qubits, rows.width(), &stages)?;
        let workspace = workspace.as_ref().map(Array::writable_rows).transpose()?;
        let of_weights = grad_weights.as_ref().map(Array::writable_rows).transpose()?;
        let gradient = Gradient { of_states: grad_states.rows(false)?, of_rows: grad_data.writable_rows()?, workspace };
        // SAFETY: the exporters allow writing, and the caller made the buffers for this call.
        detached(py, || unsafe { self.0.backward_with_weights(&plan, &rows, &gradient, of_weights.as_ref(), stream) })
    }

    fn split_states(&self, py: Python<'_>, states: Array, is_real: bool, factor: Array, stream: usize) -> Result<()> {
        let (states, factor, stream) = (states.rows(false)?, factor.output(None)?, stream_from(stream)?);
        detached(py, || self.0.split_states(&states, is_real, factor, stream))
    }

    #[allow(clippy::too_many_arguments)]
    fn write_fidelities(
        &self,
        py: Python<'_>,
        factors: (Array, Array),
        is_real: bool,
        matrix: Array,
        corner: (usize, usize),
        is_symmetric: bool,
        partials: Option<Array>,
        stream: usize,
    ) -> Result<()> {
        let (matrix, partials) = (matrix.output(None)?, partials.as_ref().map(|all| all.output(None)).transpose()?);
        let (factors, stream) = ([factors.0.rows(false)?, factors.1.rows(false)?], stream_from(stream)?);
        let tile = FidelityTile { factors, is_real, matrix, corner: corner.into(), is_symmetric, partials };
        detached(py, || self.0.write_fidelities(tile, stream))
    }

    fn completion(&self, stream: usize) -> Result<Option<Completion>> {
        Ok(self.0.completion(stream_from(stream)?)?.map(Completion))
    }

    fn empty_cache(&self, py: Python<'_>) {
        py.detach(|| self.0.device().empty_cache());
    }
}

#[pyclass(frozen)]
pub struct Completion(qdp_core::Completion);

#[pymethods]
impl Completion {
    fn is_reached(&self) -> bool {
        self.0.is_reached()
    }

    fn wait(&self, py: Python<'_>) -> Result<()> {
        detached(py, || self.0.wait())
    }
}

/// None if a GPU can be used; else the reason, and whether a GPU is there all the same.
#[pyfunction]
fn why_no_gpu(py: Python<'_>) -> Option<(String, bool)> {
    py.detach(Device::cuda_count).err().map(|why| match why {
        NoGpu::Absent(reason) => (reason, false),
        NoGpu::Unusable(reason) => (reason, true),
    })
}

#[pyfunction]
fn driver_version(py: Python<'_>) -> Option<String> {
    py.detach(Device::cuda_driver_version)
}

#[pyfunction]
fn check_room(bytes: usize) -> Result<()> {
    Ok(qdp_core::check_room(bytes)?)
}

#[pyfunction]
fn estimate_memory(encoding: &Encoding, num_qubits: usize, batch_size: usize, precision: &str) -> Result<usize> {
    Ok(qdp_core::estimate_memory(&encoding.0, num_qubits, batch_size, precision.parse()?)?)
}

/// A float64 for each row, as bytes.
#[pyfunction]
fn compare_states(py: Python<'_>, a: Array, b: Array, as_distance: bool) -> Result<Bound<'_, PyByteArray>> {
    let metric = if as_distance { Metric::TraceDistance } else { Metric::Fidelity };
    let (a, b) = (a.rows(false)?, b.rows(false)?);
    // The values are held twice.
    check_room(a.len().max(b.len()).saturating_mul(2 * size_of::<f64>()))?;
    let values = detached(py, || row_wise(metric, &a, &b))?;
    Ok(PyByteArray::new_with(py, size_of_val(&values[..]), |bytes| {
        bytes.as_chunks_mut().0.iter_mut().zip(&values).for_each(|(bytes, value)| *bytes = value.to_ne_bytes());
        Ok(())
    })?)
}
