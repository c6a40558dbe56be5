//! Turns the core's errors into the package's exceptions.

use pyo3::PyErrArguments;
use pyo3::prelude::*;
use qdp_core::{MESSAGE_MARK, MahoutError};

pyo3::import_exception!(qumat_qdp._errors, QdpError);
pyo3::import_exception!(qumat_qdp._errors, InvalidInputError);
pyo3::import_exception!(qumat_qdp._errors, OutOfMemoryError);

/// An error of either side, so that `?` works on both.
pub struct Error(PyErr);

pub type Result<T> = std::result::Result<T, Error>;

impl From<MahoutError> for Error {
    fn from(error: MahoutError) -> Self {
        Self(match error {
            MahoutError::InvalidInput(message) | MahoutError::DLPack(message) => {
                InvalidInputError::new_err(Marked(message))
            }
            MahoutError::MemoryAllocation(message) => OutOfMemoryError::new_err(message),
            MahoutError::Io(error) if error.kind() == std::io::ErrorKind::NotFound => error.into(),
            error => QdpError::new_err(Marked(error.to_string())),
        })
    }
}

/// A message of the core, which becomes a `qumat_qdp._errors.Message`.
struct Marked(String);

impl PyErrArguments for Marked {
    fn arguments(self, py: Python<'_>) -> Py<PyAny> {
        let pieces: Vec<_> = self.0.split(MESSAGE_MARK).collect();
        let message = py.import("qumat_qdp._errors").and_then(|errors| errors.call_method1("from_core", (pieces,)));
        message.map_or_else(|error| error.into_value(py).into_any(), Bound::unbind)
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for PyErr {
    fn from(Error(error): Error) -> Self {
        error
    }
}

pub fn invalid(message: impl Into<String>) -> Error {
    MahoutError::InvalidInput(message.into()).into()
}
