//! One epoch of a loader, and the streaming of a file into one output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use qdp_core::{Batch, EncodeOptions, PipelineConfig, PipelineIterator, Source, StatesMut};

use crate::array::Array;
use crate::engine::{Encoding, Engine, stream_from};
use crate::errors::Result;
use crate::files::{FileSource, labels_object};
use crate::signals::{detached, interruptible};
use crate::tensor::QuantumTensor;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Pipeline>()?;
    module.add_function(wrap_pyfunction!(encode_file, module)?)?;
    module.add_function(wrap_pyfunction!(wait_until_written, module)?)
}

#[pyfunction]
fn wait_until_written(py: Python<'_>, states: &QuantumTensor) -> Result<()> {
    detached(py, || states.0.wait(None))
}

/// Returns the states, unless they are written to `out`.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn encode_file(
    py: Python<'_>,
    engine: &Engine,
    file: &FileSource,
    num_qubits: usize,
    encoding: &Encoding,
    out: Option<Array>,
    stream: usize,
    check: bool,
) -> Result<Option<QuantumTensor>> {
    let (plan, options) =
        (encoding.0.plan(num_qubits, file.0.width())?, EncodeOptions::new(stream_from(stream)?, check));
    let Some(out) = out else {
        let states = interruptible(py, |proceed| engine.0.encode_file(&plan, &file.0, options, proceed))?;
        return Ok(Some(QuantumTensor(states)));
    };
    // SAFETY: the exporter allows writing, and the caller handed the buffer over to be filled.
    let states = unsafe { StatesMut::from_view(&out.writable_rows()?) }?;
    interruptible(py, |proceed| engine.0.encode_file_into(&plan, &file.0, states, options, proceed).map(|()| None))
}

/// The fields of `qumat_qdp._loader.settings.Settings` that the core needs.
#[derive(FromPyObject)]
struct Settings {
    num_qubits: usize,
    batch_size: usize,
    total_batches: Option<usize>,
    drop_last: bool,
    shuffle: bool,
    seed: u64,
    epoch: u64,
    shard: Option<(usize, usize)>,
    worker: (usize, usize),
    prefetch_depth: usize,
}

#[pyclass(frozen, weakref, module = "qumat_qdp._native")]
struct Pipeline {
    batches: Mutex<Option<PipelineIterator>>,
    /// Set without the lock, which a thread that is waiting for rows holds.
    closed: AtomicBool,
    numbered: bool,
}

#[pymethods]
impl Pipeline {
    /// `rows` is a file, an array, or None for synthetic rows. If `numbered`, each batch comes with
    /// its rows' numbers in place of labels.
    #[new]
    fn new(
        py: Python<'_>,
        engine: &Engine,
        rows: Option<Bound<'_, PyAny>>,
        encoding: &Encoding,
        settings: Settings,
        numbered: bool,
    ) -> Result<Self> {
        let source = match rows {
            None => Source::synthetic(),
            Some(rows) => match rows.cast::<FileSource>() {
                Ok(file) => Source::from_file(file.get().0.clone()),
                Err(_) => {
                    let array = Arc::new(rows.extract::<Array>()?);
                    // SAFETY: the array keeps its exporter's memory alive.
                    unsafe { Source::from_rows(array.rows(true)?, array.clone()) }?
                }
            },
        };
        let config = PipelineConfig {
            num_qubits: settings.num_qubits,
            encoding: encoding.0.clone(),
            batch_size: settings.batch_size,
            total_batches: settings.total_batches,
            drop_last: settings.drop_last,
            shuffle: settings.shuffle,
            seed: settings.seed,
            epoch: settings.epoch,
            shard: settings.shard.unwrap_or((0, 1)),
            worker: settings.worker,
            prefetch_depth: settings.prefetch_depth,
        };
        let batches = py.detach(|| PipelineIterator::new(engine.0.clone(), source, &config))?;
        Ok(Self { batches: Mutex::new(Some(batches)), closed: AtomicBool::new(false), numbered })
    }

    /// The next states, paired with their labels if they have any, or None after the last.
    fn next<'py>(&self, py: Python<'py>, stream: usize) -> Result<Option<Bound<'py, PyAny>>> {
        let (stream, is_open) = (stream_from(stream)?, || !self.closed.load(Ordering::Relaxed));
        let batch = interruptible(py, |proceed| match &mut *self.batches.lock() {
            Some(batches) => batches.next_batch(stream, &mut || is_open() && proceed()),
            None => Ok(None),
        });
        if !is_open() {
            // Only the interpreter's exit closes an epoch that is in use. This ends a daemon thread quietly.
            return Err(PySystemExit::new_err(()).into());
        }
        let Some(Batch { states, rows, labels, .. }) = batch? else { return Ok(None) };
        let labels = match labels {
            _ if self.numbered => {
                PyByteArray::new(py, &rows.into_iter().flat_map(usize::to_ne_bytes).collect::<Vec<_>>()).into_any()
            }
            Some(labels) => labels_object(py, labels)?,
            None => return Ok(Some(QuantumTensor(states).into_bound_py_any(py)?)),
        };
        Ok(Some((QuantumTensor(states), labels).into_bound_py_any(py)?))
    }

    /// Ends the threads.
    fn close(&self, py: Python<'_>) {
        self.closed.store(true, Ordering::Relaxed);
        // A forked child may have inherited the lock from a thread that it does not have.
        py.detach(|| self.batches.try_lock_for(Duration::from_secs(2)).map(|mut batches| *batches = None));
    }
}
