//! A device and a precision, and the work on states that needs no plan.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use qdp_core::metrics::{Metric, row_wise};
use qdp_core::{Card, Device, FidelityTile, MatrixProduct, NoGpu, QdpEngine};

use crate::array::{Array, as_bytes, stream_from};
use crate::errors::Result;
use crate::signals::detached;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Engine>()?;
    module.add_class::<Completion>()?;
    module.add_class::<Estimate>()?;
    module.add_function(wrap_pyfunction!(card, module)?)?;
    module.add_function(wrap_pyfunction!(why_no_gpu, module)?)?;
    module.add_function(wrap_pyfunction!(check_room, module)?)?;
    module.add_function(wrap_pyfunction!(driver_version, module)?)?;
    module.add_function(wrap_pyfunction!(compare_states, module)?)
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

    fn split_states(&self, py: Python<'_>, states: Array, is_real: bool, factor: Array, stream: usize) -> Result<()> {
        let (states, factor, stream) = (states.rows(false)?, factor.output()?, stream_from(stream)?);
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
        let (matrix, partials) = (matrix.output()?, partials.as_ref().map(|all| all.output()).transpose()?);
        let (factors, stream) = ([factors.0.rows(false)?, factors.1.rows(false)?], stream_from(stream)?);
        let tile = FidelityTile { factors, is_real, matrix, corner: corner.into(), is_symmetric, partials };
        detached(py, || self.0.write_fidelities(tile, stream))
    }

    #[allow(clippy::too_many_arguments)]
    fn multiply(
        &self,
        py: Python<'_>,
        factors: (Array, Array),
        conjugates_left: bool,
        scale: f64,
        result: Array,
        partials: Array,
        stream: usize,
    ) -> Result<()> {
        let (result, partials) = (result.output()?, partials.output()?);
        let (factors, stream) = ([factors.0.rows(false)?, factors.1.rows(false)?], stream_from(stream)?);
        detached(py, || self.0.multiply(MatrixProduct { factors, conjugates_left, scale, result, partials }, stream))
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

#[pyclass(frozen)]
pub struct Estimate(pub qdp_core::Estimate);

#[pymethods]
impl Estimate {
    fn on_cpu(&self) -> Result<f64> {
        Ok(self.0.on_cpu()?)
    }

    fn on_card(&self, multiprocessors: usize, double_ratio: usize) -> f64 {
        self.0.on(Card { multiprocessors, double_ratio })
    }
}

/// The arguments of `on_card` for a GPU, if it can be used.
#[pyfunction]
fn card(py: Python<'_>, device_id: usize) -> Option<(usize, usize)> {
    py.detach(|| Device::cuda_card(device_id)).map(|card| (card.multiprocessors, card.double_ratio))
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

/// A float64 for each row, as bytes.
#[pyfunction]
fn compare_states(py: Python<'_>, a: Array, b: Array, as_distance: bool) -> Result<Bound<'_, PyByteArray>> {
    let metric = if as_distance { Metric::TraceDistance } else { Metric::Fidelity };
    let (a, b) = (a.rows(false)?, b.rows(false)?);
    // The values are held twice.
    check_room(a.len().max(b.len()).saturating_mul(2 * size_of::<f64>()))?;
    let values = detached(py, || row_wise(metric, &a, &b))?;
    Ok(as_bytes(py, &values, f64::to_ne_bytes)?)
}
