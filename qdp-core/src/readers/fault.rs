//! Why decoding stopped, and how the errors and panics of format crates become ours.

use std::io;
use std::panic::{self, AssertUnwindSafe};

use parquet::errors::ParquetError;

use crate::base::error::{MahoutError, input_name, invalid, option, printable};

pub(super) type Decoded<T> = Result<T, Fault>;

/// It can travel through a format crate, inside that crate's error.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub(super) enum Fault {
    /// The file is sound, but it or the options are not acceptable.
    Refused(String),
    /// This row is not acceptable; the rows before it may be.
    Row(usize, String),
    /// The bytes do not follow their format.
    Damaged(String),
    /// The disk, the network or memory failed.
    System(MahoutError),
}

/// An `Err` of [`Fault::Refused`].
macro_rules! refuse {
    ($($message:tt)*) => { Err($crate::readers::fault::Fault::Refused(format!($($message)*))) };
}

/// Returns [`Fault::Damaged`] unless the condition holds.
macro_rules! sound {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::readers::fault::Fault::Damaged(format!($($message)*)));
        }
    };
}
pub(super) use {refuse, sound};

pub(super) fn damaged(cause: impl ToString) -> Fault {
    Fault::Damaged(cause.to_string())
}

/// A count or offset that a header gives.
pub(super) fn size<T: TryInto<usize> + Copy + std::fmt::Display>(claimed: T) -> Decoded<usize> {
    let size = claimed.try_into().ok().filter(|&size| size < 1 << 56);
    size.ok_or_else(|| damaged(format!("a header gives the impossible size {claimed}")))
}

impl Fault {
    pub fn null(row: usize, column: &str, is_label: bool) -> Self {
        let fill = format!("{} reads nulls as 0", option("null_handling='fill_zero'"));
        let remedy = if is_label { "every row needs a label" } else { &fill };
        Self::Row(row, format!("row {row}, column {column} is null: {remedy}"))
    }

    pub fn io(error: io::Error) -> Self {
        Self::System(error.into())
    }

    /// Says which part of a folder is meant.
    pub fn in_part(self, part: &str) -> Self {
        match self {
            _ if part.is_empty() => self,
            Self::Refused(message) => Self::Refused(format!("{part}: {message}")),
            Self::Row(row, message) => Self::Row(row, format!("{part}: {message}")),
            Self::Damaged(cause) => Self::Damaged(format!("{part}: {cause}")),
            Self::System(MahoutError::Io(error)) => Self::io(io::Error::new(error.kind(), format!("{part}: {error}"))),
            Self::System(_) => self,
        }
    }

    pub fn into_error(self, file: &str, format: &str) -> MahoutError {
        let file = printable(file);
        let input = input_name(&file);
        match self {
            Self::Refused(message) | Self::Row(_, message) => invalid!("{input}: {}", printable(&message)),
            Self::Damaged(cause) => {
                invalid!("{input} is not a valid {format} file, or is truncated or corrupt: {}", printable(&cause))
            }
            Self::System(MahoutError::Io(error)) => io::Error::new(error.kind(), format!("{file}: {error}")).into(),
            Self::System(error) => error,
        }
    }
}

impl From<MahoutError> for Fault {
    fn from(error: MahoutError) -> Self {
        Self::System(error)
    }
}

impl From<io::Error> for Fault {
    /// Decompressors and parsers report bad bytes as I/O errors too.
    fn from(error: io::Error) -> Self {
        let blame = |error: io::Error| if error.raw_os_error().is_some() { Self::io(error) } else { damaged(error) };
        error.downcast().unwrap_or_else(blame)
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(fault)
    }
}

impl From<ParquetError> for Fault {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => cause.downcast().map_or_else(damaged, |fault| *fault),
            error => damaged(error),
        }
    }
}

impl From<Fault> for ParquetError {
    fn from(fault: Fault) -> Self {
        Self::External(Box::new(fault))
    }
}

impl From<zip::result::ZipError> for Fault {
    fn from(error: zip::result::ZipError) -> Self {
        match error {
            zip::result::ZipError::Io(error) => error.into(),
            error => damaged(error),
        }
    }
}

impl From<csv::Error> for Fault {
    fn from(error: csv::Error) -> Self {
        match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            kind => damaged(format!("{kind:?}")),
        }
    }
}

/// Runs `decode`, turning a panic, which is how format crates meet some bad bytes, into a fault.
pub(super) fn guarded<T>(decode: impl FnOnce() -> Decoded<T>) -> Decoded<T> {
    panic::catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(damaged(text.unwrap_or("it cannot be decoded")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_that_keeps_its_text() {
        let fault = guarded::<()>(|| panic!("offset {} is out of range", 9)).unwrap_err();
        let message = fault.into_error("a.npy", "npy").to_string();
        assert_eq!(message, "a.npy is not a valid npy file, or is truncated or corrupt: offset 9 is out of range");
    }
}
