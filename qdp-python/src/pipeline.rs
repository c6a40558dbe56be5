//! One epoch of a loader.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use qdp_core::{PipelineConfig, PipelineIterator, Source};

use crate::array::{Array, as_bytes, stream_from};
use crate::encoding::{Encoding, Request};
use crate::engine::Engine;
use crate::errors::Result;
use crate::files::{FileSource, byte_array, labels_object};
use crate::signals::{detached, interruptible};
use crate::supplied::Supplier;
use crate::tensor::QuantumTensor;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Pipeline>()?;
    module.add_function(wrap_pyfunction!(count_batches, module)?)?;
    module.add_function(wrap_pyfunction!(sample_shape, module)?)?;
    module.add_function(wrap_pyfunction!(shuffle_layout, module)?)?;
    module.add_function(wrap_pyfunction!(wait_until_written, module)?)
}

#[pyfunction]
fn wait_until_written(py: Python<'_>, states: &QuantumTensor) -> Result<()> {
    detached(py, || states.0.wait(None))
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
    batches_done: usize,
    rows_only: bool,
}

impl Settings {
    fn config(self, encoding: &Encoding) -> PipelineConfig {
        PipelineConfig {
            num_qubits: self.num_qubits,
            encoding: encoding.source.clone(),
            batch_size: self.batch_size,
            total_batches: self.total_batches,
            drop_last: self.drop_last,
            shuffle: self.shuffle,
            seed: self.seed,
            epoch: self.epoch,
            shard: self.shard.unwrap_or((0, 1)),
            worker: self.worker,
            prefetch_depth: self.prefetch_depth,
        }
    }
}

/// The number of samples that an encoding finds in a file or an array, and the values in each.
#[pyfunction]
fn sample_shape(rows: Bound<'_, PyAny>, encoding: &Encoding) -> Result<(usize, usize)> {
    if let Ok(file) = rows.cast::<FileSource>() {
        let file = file.get().0.as_samples(encoding.source.takes_column());
        return Ok((file.len(), file.width()));
    }
    rows.extract::<Array>()?.rows(encoding.source.takes_column()).map(|rows| (rows.len(), rows.width()))
}

#[pyfunction]
fn shuffle_layout(file: &FileSource, encoding: &Encoding) -> u64 {
    file.0.as_samples(encoding.source.takes_column()).shuffle_layout()
}

/// `rows` is a file, an array, or None for synthetic rows.
#[pyfunction]
fn count_batches(rows: Option<Bound<'_, PyAny>>, encoding: &Encoding, settings: Settings) -> Result<usize> {
    let shape = rows.map(|rows| sample_shape(rows, encoding)).transpose()?;
    Ok(settings.config(encoding).count_batches(shape.map(|(count, _)| count))?)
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
    /// `rows` is a file, an array, a supplier of rows in any order, or None for synthetic rows.
    /// If `numbered`, each batch comes with its rows' numbers in place of labels.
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
                Err(_) if rows.hasattr("supply")? => Source::from_supplied(rows.extract::<Supplier>()?.into_core()?),
                Err(_) => {
                    let array = Arc::new(rows.extract::<Array>()?);
                    // SAFETY: the array keeps its exporter's memory alive.
                    unsafe { Source::from_rows(array.rows(encoding.source.takes_column())?, array.clone()) }?
                }
            },
        };
        let (done, encoded, config) = (settings.batches_done, !settings.rows_only, settings.config(encoding));
        let compile = |width| encoding.executable(&engine.0, Request::for_states(config.num_qubits, width));
        let batches = detached(py, || {
            PipelineIterator::start(&engine.0, source, &config, done, if encoded { Some(&compile) } else { None })
        })?;
        Ok(Self { batches: Mutex::new(Some(batches)), closed: AtomicBool::new(false), numbered })
    }

    /// The next states, paired with their labels if they have any, or None after the last.
    fn next<'py>(&self, py: Python<'py>, stream: usize) -> Result<Option<Bound<'py, PyAny>>> {
        let stream = stream_from(stream)?;
        let Some(batch) = self.advance(py, |batches, proceed| batches.next_batch(stream, proceed))? else {
            return Ok(None);
        };
        let states = QuantumTensor(batch.states);
        Ok(Some(match batch.labels {
            _ if self.numbered => (states, as_bytes(py, &batch.rows, usize::to_ne_bytes)?).into_bound_py_any(py)?,
            Some(labels) => (states, labels_object(py, labels)?).into_bound_py_any(py)?,
            None => states.into_bound_py_any(py)?,
        }))
    }

    /// The next rows, not encoded: their packed values, their type, their numbers and a file's labels.
    fn next_rows<'py>(&self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        let mut packed = Vec::new();
        let next = self.advance(py, |batches, proceed| {
            Ok(batches.next_rows(&mut packed, proceed)?.map(|tags| (batches.row_dtype().name(), tags)))
        });
        let Some((dtype, (rows, labels))) = next? else { return Ok(None) };
        let labels = labels.map(|labels| labels_object(py, labels)).transpose()?;
        Ok(Some(
            (byte_array(py, &packed)?, dtype, as_bytes(py, &rows, usize::to_ne_bytes)?, labels)
                .into_bound_py_any(py)?,
        ))
    }

    /// Ends the threads.
    fn close(&self, py: Python<'_>) {
        self.closed.store(true, Ordering::Relaxed);
        // A forked child may have inherited the lock from a thread that it does not have.
        py.detach(|| self.batches.try_lock_for(Duration::from_secs(2)).map(|mut batches| *batches = None));
    }
}

impl Pipeline {
    fn advance<T: Send>(
        &self,
        py: Python<'_>,
        step: impl Send + FnOnce(&mut PipelineIterator, &mut dyn FnMut() -> bool) -> qdp_core::Result<Option<T>>,
    ) -> Result<Option<T>> {
        let is_open = || !self.closed.load(Ordering::Relaxed);
        let next = interruptible(py, |proceed| match &mut *self.batches.lock() {
            Some(batches) => step(batches, &mut || is_open() && proceed()),
            None => Ok(None),
        });
        // Only the interpreter's exit closes an epoch that is in use. This ends a daemon thread quietly.
        if is_open() { next } else { Err(PySystemExit::new_err(()).into()) }
    }
}

impl Drop for Pipeline {
    /// The threads may need the GIL to end, if Python supplies their rows.
    fn drop(&mut self) {
        let batches = self.batches.get_mut();
        if batches.is_some() {
            Python::try_attach(|py| py.detach(|| *batches = None));
        }
    }
}
