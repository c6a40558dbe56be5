//! Turns the core's errors into the package's exceptions.

use pyo3::prelude::*;
use qdp_core::MahoutError;

pyo3::import_exception!(qumat_qdp._errors, QdpError);
pyo3::import_exception!(qumat_qdp._errors, InvalidInputError);
pyo3::import_exception!(qumat_qdp._errors, OutOfMemoryError);

/// An error of either side, so that `?` works on both.
pub struct Error(PyErr);

pub type Result<T> = std::result::Result<T, Error>;

impl From<MahoutError> for Error {
    fn from(error: MahoutError) -> Self {
        Self(match error {
            MahoutError::InvalidInput(message) | MahoutError::DLPack(message) => InvalidInputError::new_err(message),
            MahoutError::MemoryAllocation(message) => OutOfMemoryError::new_err(message),
            MahoutError::Io(error) if error.kind() == std::io::ErrorKind::NotFound => error.into(),
            error => QdpError::new_err(error.to_string()),
        })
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
