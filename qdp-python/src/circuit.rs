//! What a call gives a circuit beside its rows.

use std::sync::Arc;

use pyo3::prelude::*;
use qdp_core::{Plan, circuit};

use crate::array::Array;
use crate::engine::Encoding;
use crate::errors::Result;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Readout>()?;
    module.add_function(wrap_pyfunction!(gate_table, module)?)
}

#[pyfunction]
fn gate_table(py: Python<'_>) -> PyResult<Vec<(&'static str, Bound<'_, pyo3::types::PyTuple>, usize)>> {
    circuit::gate_table()
        .map(|(name, angles, qubits)| Ok((name, pyo3::types::PyTuple::new(py, angles)?, qubits)))
        .collect()
}

#[pyclass(frozen)]
pub struct Readout(Arc<circuit::Readout>);

#[pymethods]
impl Readout {
    /// Takes the JSON form of the core's `Readout`.
    #[new]
    fn new(spec: &str) -> Result<Self> {
        Ok(Self(Arc::new(circuit::Readout::from_json(spec)?)))
    }
}

/// The weights, as one row or one for each row; what to read out, if not the states; and the seed of any draws.
#[derive(FromPyObject)]
pub struct Stages(Option<Array>, Option<Py<Readout>>, u64);

/// Plans an encoding for rows of `width` values. The plan must not be used once `stages` is dropped.
pub fn plan(encoding: &Encoding, num_qubits: usize, width: usize, stages: &Option<Stages>) -> Result<Plan> {
    let mut plan = encoding.0.plan(num_qubits, width)?;
    let Some(Stages(weights, readout, seed)) = stages else { return Ok(plan) };
    if let Some(weights) = weights {
        // SAFETY: each caller holds `stages` for as long as the plan, and the package keeps the weights for queued work.
        plan = unsafe { plan.with_weight_rows(&weights.rows(false)?) }?;
    }
    if let Some(readout) = readout {
        plan = plan.with_readout(readout.get().0.clone())?;
    }
    Ok(plan.with_seed(*seed)?)
}

impl Stages {
    pub fn reads_out(stages: &Option<Self>) -> bool {
        matches!(stages, Some(Self(_, Some(_), _)))
    }
}
