//! Rows that a Python object hands to the core's threads, a chunk at a time.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use qdp_core::readers::{LabelType, Labels, Supplied};
use qdp_core::{DType, MahoutError};

use crate::array::as_bytes;
use crate::errors::{InvalidInputError, Result, invalid};
use crate::files::FileSource;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // The first handler runs last, so the loader has closed its epochs by then.
    module.py().import("atexit")?.call_method1("register", (wrap_pyfunction!(stop_supplies, module)?,))?;
    module.add_function(wrap_pyfunction!(supplied_file, module)?)
}

/// The attributes of a `qumat_qdp._files.supplied.Supplier`.
#[derive(FromPyObject)]
pub struct Supplier {
    name: String,
    shape: (usize, usize),
    dtype: String,
    label_lengths: Vec<usize>,
    block_rows: usize,
    columns: Vec<String>,
    skipped: Vec<String>,
    is_one_dimensional: bool,
    label_type: Option<(String, Vec<usize>)>,
    supply: Py<PyAny>,
}

impl Supplier {
    pub fn into_core(self) -> Result<Supplied> {
        let Self { name, shape: (rows, width), dtype, block_rows, columns, skipped, label_type, supply, .. } = self;
        let label_type = match label_type {
            Some((name, _)) if name == "str" => Some(LabelType::Text),
            Some((name, shape)) => Some(LabelType::Numbers { dtype: dtype_named(&name)?, shape }),
            None => None,
        };
        let (dtype, one_dimensional) = (dtype_named(&dtype)?, self.is_one_dimensional);
        let supply = Arc::new(move |rows: &[usize], features: &mut [u8]| {
            let attached = Call::begin().and_then(|_call| {
                Python::try_attach(|py| call(supply.bind(py), rows, features).map_err(|error| core_error(py, &error)))
            });
            attached.unwrap_or_else(|| Err(io::Error::other("the interpreter is exiting").into()))
        });
        Ok(Supplied {
            name,
            rows,
            width,
            dtype,
            columns,
            skipped,
            one_dimensional,
            label_type,
            label_lengths: self.label_lengths,
            block_rows,
            supply,
        })
    }
}

#[pyfunction]
fn supplied_file(supplier: Supplier) -> Result<FileSource> {
    Ok(FileSource(supplier.into_core()?.into_file()?))
}

fn dtype_named(name: &str) -> Result<DType> {
    let found = DType::ALL.iter().copied().find(|dtype| dtype.name() == name);
    found.ok_or_else(|| invalid(format!("the dtype {name} is not supported")))
}

fn call(supply: &Bound<'_, PyAny>, rows: &[usize], features: &mut [u8]) -> PyResult<Option<Labels>> {
    let py = supply.py();
    let (values, labels): (PyBuffer<u8>, Option<Bound<'_, PyAny>>) =
        supply.call1((as_bytes(py, rows, usize::to_ne_bytes)?,))?.extract()?;
    values.copy_to_slice(py, features)?;
    Ok(match labels {
        Some(text) if text.is_instance_of::<PyList>() => Some(Labels::Text(text.extract()?)),
        Some(packed) => Some(Labels::Numbers(packed.extract::<PyBuffer<u8>>()?.to_vec(py)?)),
        None => None,
    })
}

fn core_error(py: Python<'_>, error: &PyErr) -> MahoutError {
    if error.is_instance_of::<InvalidInputError>(py) {
        MahoutError::InvalidInput(error.value(py).to_string())
    } else if error.is_instance_of::<PyMemoryError>(py) {
        MahoutError::MemoryAllocation(error.value(py).to_string())
    } else {
        io::Error::other(error.to_string()).into()
    }
}

static STOPPED: AtomicBool = AtomicBool::new(false);
/// A process's id above the number of its calls that are under way. A forked child has none of its parent's.
static CALLS: AtomicU64 = AtomicU64::new(0);

fn own_calls(word: u64) -> u64 {
    if word >> 32 == u64::from(std::process::id()) { word & u64::from(u32::MAX) } else { 0 }
}

/// Counts a call into Python until it is dropped.
struct Call;

impl Call {
    fn begin() -> Option<Self> {
        let process = u64::from(std::process::id()) << 32;
        CALLS.fetch_update(SeqCst, SeqCst, |word| Some(process + own_calls(word) + 1)).ok()?;
        Some(Self).filter(|_| !STOPPED.load(SeqCst))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// Refuses further calls, and waits for those under way. A finalising interpreter unwinds any thread that asks
/// for the GIL, which aborts the process if the thread is one of ours.
#[pyfunction]
fn stop_supplies(py: Python<'_>) {
    const LONGEST_WAIT: Duration = Duration::from_secs(30);
    STOPPED.store(true, SeqCst);
    py.detach(|| {
        let start = Instant::now();
        while own_calls(CALLS.load(SeqCst)) > 0 && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}
