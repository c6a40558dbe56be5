//! Why decoding stopped.

use crate::error::MahoutError;

pub(super) type Decoded<T> = Result<T, Fault>;

#[derive(Debug)]
pub(super) struct Fault {
    pub error: MahoutError,
}

impl<E: Into<MahoutError>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self { error: error.into() }
    }
}
