//! Opened files.

use std::path::PathBuf;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyString};
use qdp_core::readers::{self, LabelType, Labels, ReadOptions};

use crate::errors::{Result, invalid};
use crate::signals::interruptible;

/// The options as `qumat_qdp._files.table.ReadOptions` has checked them.
#[derive(FromPyObject)]
struct Options {
    columns: Option<Vec<String>>,
    label: Option<String>,
    null_handling: String,
    delimiter: Option<char>,
    decimal: char,
    skip_rows: usize,
    header: Option<bool>,
}

#[pyclass(frozen, module = "qumat_qdp._native")]
pub struct FileSource(pub readers::FileSource);

#[pymethods]
impl FileSource {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: Options) -> Result<Self> {
        let Options { columns, label, null_handling, delimiter, decimal, skip_rows, header } = options;
        let null_handling = null_handling.parse()?;
        let options = ReadOptions { columns, label, null_handling, delimiter, decimal, skip_rows, header };
        Ok(Self(interruptible(py, |proceed| readers::open_while(&path, &options, proceed))?))
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        (self.0.len(), self.0.width())
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().name()
    }

    #[getter]
    fn columns(&self) -> Vec<String> {
        self.0.columns().to_vec()
    }

    #[getter]
    fn skipped(&self) -> Vec<String> {
        self.0.skipped().to_vec()
    }

    #[getter]
    fn is_one_dimensional(&self) -> bool {
        self.0.is_one_dimensional()
    }

    #[getter]
    fn label_bytes(&self) -> usize {
        self.0.label_bytes()
    }

    #[getter]
    fn all_label_bytes(&self) -> usize {
        self.0.all_label_bytes()
    }

    /// The type's name, which is "str" for text, and the shape of one label.
    #[getter]
    fn label_type(&self) -> Option<(String, Vec<usize>)> {
        self.0.label_type().map(|label_type| match label_type {
            LabelType::Numbers { dtype, shape } => (dtype.name(), shape.clone()),
            LabelType::Text => ("str".to_owned(), Vec::new()),
        })
    }

    /// Fills a fresh array of bytes with every row, and returns the labels as a bytearray or a list of strings.
    fn read_all<'py>(&self, py: Python<'py>, features: PyBuffer<u8>) -> Result<Option<Bound<'py, PyAny>>> {
        if features.readonly() || !features.is_c_contiguous() || features.len_bytes() == 0 {
            return Err(invalid("rows need a writable, contiguous buffer"));
        }
        // SAFETY: the buffer is writable and contiguous, is held until we return, and is not yet shared.
        let bytes = unsafe { std::slice::from_raw_parts_mut(features.buf_ptr().cast::<u8>(), features.len_bytes()) };
        let labels = interruptible(py, |proceed| self.0.read_all(bytes, proceed))?;
        Ok(labels.map(|labels| labels_object(py, labels)).transpose()?)
    }
}

/// Labels as `qumat_qdp._files.reading.label_array` takes them.
pub fn labels_object(py: Python<'_>, labels: Labels) -> PyResult<Bound<'_, PyAny>> {
    Ok(match labels {
        Labels::Numbers(bytes) => byte_array(py, &bytes)?.into_any(),
        Labels::Text(text) => {
            // `PyList::new` would panic where memory runs out.
            let list = PyList::empty(py);
            text.into_iter().try_for_each(|text| list.append(PyString::from_bytes(py, text.as_bytes())?))?;
            list.into_any()
        }
    })
}

/// As `PyByteArray::new`, which panics where memory runs out.
pub fn byte_array<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, bytes.len(), |copy| {
        copy.copy_from_slice(bytes);
        Ok(())
    })
}

#[pyfunction]
fn fetch(py: Python<'_>, path: PathBuf) -> Result<Bound<'_, PyBytes>> {
    Ok(PyBytes::new(py, &interruptible(py, |proceed| readers::fetch(&path, proceed))?))
}

/// For the `qdp` command alone, which owns its process. A decoder's panic at bad bytes becomes an error
/// with the same text, and would otherwise be printed as well.
#[pyfunction]
fn silence_panics() {
    std::panic::set_hook(Box::new(|_| {}));
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(silence_panics, module)?)?;
    module.add_function(wrap_pyfunction!(fetch, module)?)?;
    module.add_class::<FileSource>()
}
