//! An encoding or a circuit, which keeps the executables that have been made of it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use qdp_core::{Inputs, Place, Plan, Precision, QdpEngine, chains, circuit};

use crate::array::Array;
use crate::engine::Engine;
use crate::errors::Result;
use crate::executable::Executable;
use crate::signals::detached;

/// One encoding keeps the executables for this many read-outs, widths and engines.
const MOST_KEPT: usize = 32;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Encoding>()?;
    module.add_class::<Readout>()?;
    module.add_function(wrap_pyfunction!(estimate_memory, module)?)
}

#[pyclass(frozen)]
pub struct Readout(Arc<circuit::Readout>);

#[pymethods]
impl Readout {
    #[new]
    fn new(text: &str) -> Result<Self> {
        Ok(Self(Arc::new(circuit::Readout::from_text(text)?)))
    }

    #[getter]
    fn is_drawn(&self) -> bool {
        self.0.is_drawn()
    }

    #[getter]
    fn is_complex(&self) -> bool {
        self.0.is_complex()
    }
}

/// What an executable is made for, beside its encoding and its engine.
pub struct Request {
    pub num_qubits: usize,
    pub width: usize,
    /// `None` stands for the states.
    pub readout: Option<Arc<circuit::Readout>>,
    pub has_weights_by_row: bool,
}

impl Request {
    pub fn for_states(num_qubits: usize, width: usize) -> Self {
        Self { num_qubits, width, readout: None, has_weights_by_row: false }
    }

    fn new(num_qubits: usize, width: usize, readout: Option<&Readout>, has_weights_by_row: bool) -> Self {
        Self { num_qubits, width, readout: readout.map(|readout| readout.0.clone()), has_weights_by_row }
    }
}

impl PartialEq for Request {
    fn eq(&self, other: &Self) -> bool {
        let sizes = |it: &Self| (it.num_qubits, it.width, it.has_weights_by_row);
        // A read-out may have millions of terms, but is nearly always the very one that was asked for before.
        let address = |it: &Self| it.readout.as_ref().map(Arc::as_ptr);
        sizes(self) == sizes(other) && (address(self) == address(other) || self.readout == other.readout)
    }
}

type Kept = ((Place, Precision), Request, Arc<qdp_core::Executable>);

#[pyclass(frozen)]
pub struct Encoding {
    pub source: qdp_core::Encoding,
    /// The one that was used last comes first.
    kept: Mutex<VecDeque<Kept>>,
}

impl From<qdp_core::Encoding> for Encoding {
    fn from(source: qdp_core::Encoding) -> Self {
        Self { source, kept: Mutex::default() }
    }
}

impl Encoding {
    /// Compiles this encoding, unless that has been done.
    pub fn executable(&self, engine: &QdpEngine, request: Request) -> qdp_core::Result<Arc<qdp_core::Executable>> {
        if let Some(executable) = self.find(engine, &request) {
            return Ok(executable);
        }
        // The lock is not held meanwhile, as compiling may take seconds and be interrupted.
        let executable = Arc::new(engine.compile(&self.plan(&request)?)?);
        let mut kept = self.kept.lock();
        kept.push_front(((engine.device().place(), engine.precision()), request, executable.clone()));
        kept.truncate(MOST_KEPT);
        Ok(executable)
    }

    fn find(&self, engine: &QdpEngine, request: &Request) -> Option<Arc<qdp_core::Executable>> {
        let (mut kept, target) = (self.kept.lock(), (engine.device().place(), engine.precision()));
        let index = kept.iter().position(|entry| entry.0 == target && entry.1 == *request)?;
        kept.make_contiguous()[..=index].rotate_right(1);
        Some(kept[0].2.clone())
    }

    fn plan(&self, request: &Request) -> qdp_core::Result<Plan> {
        let plan = self.source.plan(request.num_qubits, request.width)?;
        let plan = if request.has_weights_by_row { plan.with_weights_by_row() } else { plan };
        request.readout.iter().cloned().try_fold(plan, Plan::with_readout)
    }
}

#[pymethods]
impl Encoding {
    #[new]
    fn new(text: &str) -> Result<Self> {
        Ok(qdp_core::Encoding::from_text(text)?.into())
    }

    fn text(&self) -> String {
        self.source.to_text()
    }

    #[pyo3(signature = (engine, num_qubits, width, readout=None, has_weights_by_row=false))]
    fn compile(
        &self,
        py: Python<'_>,
        engine: &Engine,
        num_qubits: usize,
        width: usize,
        readout: Option<&Readout>,
        has_weights_by_row: bool,
    ) -> Result<Executable> {
        let request = Request::new(num_qubits, width, readout, has_weights_by_row);
        let found = self.find(&engine.0, &request);
        found.map_or_else(|| detached(py, || self.executable(&engine.0, request)), Ok).map(Executable)
    }

    /// What each of the compiler's passes makes.
    fn listing(
        &self,
        py: Python<'_>,
        engine: &Engine,
        num_qubits: usize,
        width: usize,
        readout: Option<&Readout>,
    ) -> Result<String> {
        let plan = self.plan(&Request::new(num_qubits, width, readout, false))?;
        detached(py, || engine.0.listing(&plan))
    }

    /// How many values there are for each row, on any device.
    fn output_width(&self, num_qubits: usize, width: usize, readout: Option<&Readout>) -> Result<usize> {
        let plan = self.plan(&Request::new(num_qubits, width, readout, false))?;
        plan.check_states()?;
        Ok(plan.output_layout(Precision::Float32).1)
    }

    /// The name of the basis encoding that alone reads the rows, if one does.
    #[getter]
    fn discrete_name(&self) -> Option<&'static str> {
        self.source.discrete_part().map(qdp_core::Encoding::name)
    }

    #[getter]
    fn postselects(&self) -> bool {
        self.source.postselects()
    }

    #[getter]
    fn refuses_finite_rows(&self) -> bool {
        self.source.refuses_finite_rows()
    }

    /// Whether it is a circuit with channels, whose rows become density matrices.
    #[getter]
    fn is_mixed(&self) -> bool {
        matches!(&self.source, qdp_core::Encoding::Circuit(circuit) if circuit.first_channel().is_some())
    }

    #[getter]
    fn name(&self) -> &'static str {
        self.source.name()
    }

    #[getter]
    fn takes_column(&self) -> bool {
        self.source.takes_column()
    }

    fn derivative(
        &self,
        py: Python<'_>,
        num_qubits: usize,
        width: usize,
        of_rows: bool,
        of_weights: bool,
    ) -> Result<Self> {
        detached(py, || self.source.derivative(num_qubits, width, of_rows, of_weights)).map(Self::from)
    }

    /// If the row's values are the start's amplitudes, the two parts of what pads it, and whether gates read it too.
    fn amplitude_start(&self, num_qubits: usize) -> Result<Option<(f64, f64, bool)>> {
        Ok(self.source.amplitude_start(num_qubits)?.map(|(pad, is_read)| (pad.re, pad.im, is_read)))
    }

    fn full_width(&self, num_qubits: usize) -> Result<usize> {
        Ok(self.source.full_width(num_qubits)?)
    }

    fn fewest_qubits(&self, width: usize) -> Option<usize> {
        self.source.fewest_qubits(width)
    }

    fn check_width(&self, num_qubits: usize, width: usize) -> Result<()> {
        Ok(self.source.plan(num_qubits, width).map(drop)?)
    }

    /// Refuses the first bad row of a host array, counting its rows from `first_row`.
    fn check_rows(&self, py: Python<'_>, data: Array, num_qubits: usize, first_row: usize) -> Result<()> {
        let rows = data.rows(self.source.takes_column())?.numbered_from(first_row);
        let plan = chains::plan_of(&self.source, num_qubits, rows.width())?;
        detached(py, || plan.check(&Inputs::new(rows)))
    }
}

#[pyfunction]
fn estimate_memory(encoding: &Encoding, num_qubits: usize, batch_size: usize, precision: &str) -> Result<usize> {
    Ok(qdp_core::estimate_memory(&encoding.source, num_qubits, batch_size, precision.parse()?)?)
}
