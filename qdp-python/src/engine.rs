//! The engine and its encodings.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use qdp_core::metrics::{Metric, row_wise};
use qdp_core::{Device, EncodeOptions, Gradient, NoGpu, QdpEngine, StatesMut, Stream, Structure};

use crate::array::Array;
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

#[pyclass(frozen)]
pub struct Encoding(pub qdp_core::Encoding);

#[pymethods]
impl Encoding {
    /// Takes a native encoding's name, or a feature map as a JSON object.
    #[new]
    fn new(spec: &str) -> Result<Self> {
        Ok(Self(if spec.starts_with('{') { qdp_core::Encoding::from_json(spec) } else { spec.parse() }?))
    }

    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    #[getter]
    fn takes_column(&self) -> bool {
        self.0.takes_column()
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

    fn encode(
        &self,
        py: Python<'_>,
        data: Array,
        num_qubits: usize,
        encoding: &Encoding,
        stream: usize,
        check: bool,
    ) -> Result<QuantumTensor> {
        let rows = data.rows(encoding.0.takes_column())?;
        let (plan, options) = (encoding.0.plan(num_qubits, rows.width())?, options_from(stream, check)?);
        Ok(QuantumTensor(detached(py, || self.0.encode_rows(&plan, &rows, options))?))
    }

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
    ) -> Result<()> {
        let rows = data.rows(encoding.0.takes_column())?;
        let (plan, options) = (encoding.0.plan(num_qubits, rows.width())?, options_from(stream, check)?);
        // SAFETY: the exporter allows writing, and the caller handed the buffer over to be filled.
        let states = unsafe { StatesMut::from_view(&out.writable_rows()?) }?;
        detached(py, || self.0.encode_into(&plan, &rows, states, options))
    }

    fn backward_workspace_bytes(
        &self,
        num_rows: usize,
        width: usize,
        num_qubits: usize,
        encoding: &Encoding,
    ) -> Result<usize> {
        Ok(self.0.backward_workspace_bytes(&encoding.0.plan(num_qubits, width)?, num_rows))
    }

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
    ) -> Result<()> {
        let (rows, stream) = (data.rows(false)?, stream_from(stream)?);
        let plan = encoding.0.plan(num_qubits, rows.width())?;
        let workspace = workspace.as_ref().map(Array::writable_rows).transpose()?;
        let gradient = Gradient { of_states: grad_states.rows(false)?, of_rows: grad_data.writable_rows()?, workspace };
        // SAFETY: the exporters allow writing, and the caller made both buffers for this call.
        detached(py, || unsafe { self.0.backward(&plan, &rows, &gradient, stream) })
    }

    fn completion(&self, stream: usize) -> Result<Option<Completion>> {
        Ok(self.0.completion(stream_from(stream)?)?.map(Completion))
    }

    fn empty_cache(&self, py: Python<'_>) {
        py.detach(|| self.0.device().empty_cache());
    }
}

#[pyclass(frozen)]
pub struct Completion(Box<dyn qdp_core::Completion>);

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
