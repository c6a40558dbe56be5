//! The one error type.

/// Everything that can go wrong. The message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MahoutError {
    /// The CUDA driver is missing, unusable, or reported a failure.
    #[error("{0}")]
    Cuda(String),
    /// An argument, a value or a file's content is not acceptable.
    #[error("{0}")]
    InvalidInput(String),
    /// Host or GPU memory ran out.
    #[error("{0}")]
    MemoryAllocation(String),
    /// A kernel could not be started.
    #[error("{0}")]
    KernelLaunch(String),
    /// A tensor cannot be exchanged through DLPack.
    #[error("{0}")]
    DLPack(String),
    /// A file or object could not be read; a missing one has the kind `NotFound`.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The result of any fallible call in this crate.
pub type Result<T> = std::result::Result<T, MahoutError>;

/// Formats a [`MahoutError::InvalidInput`].
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::base::error::MahoutError::InvalidInput(format!($($message)*))
    };
}
pub(crate) use invalid;
