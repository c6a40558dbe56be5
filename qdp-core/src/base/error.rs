//! The one error type, and how its messages name options and files.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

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

/// No path or argument can hold a NUL, so a user's text is not taken for this.
pub const MESSAGE_MARK: &str = "\0qdp\0";
static MARKING: AtomicBool = AtomicBool::new(false);

/// From now on, messages set off each option and file name as `MARK kind MARK text MARK`, where `MARK` is
/// [`MESSAGE_MARK`]. The Python module asks for this, and turns them into data.
pub fn mark_messages() {
    MARKING.store(true, Ordering::Relaxed);
}

fn marked(kind: &str, text: impl Display) -> String {
    let plain = text.to_string();
    if MARKING.load(Ordering::Relaxed) { ["", kind, &plain, ""].join(MESSAGE_MARK) } else { plain }
}

/// An option in a message, as `name` or `name=value`. The `qdp` command shows it as a flag.
pub(crate) fn option(text: impl Display) -> String {
    marked("option", text)
}

/// The file that a message is about.
pub(crate) fn input_name(name: &str) -> String {
    marked("input", name)
}

/// A message with its control characters escaped, so that a name from a file cannot steer a terminal.
pub(crate) fn printable(message: &str) -> String {
    let escape = |c: char| if c.is_control() { format!("\\x{:02x}", u32::from(c)) } else { c.into() };
    let pieces: Vec<String> = message.split(MESSAGE_MARK).map(|piece| piece.chars().map(escape).collect()).collect();
    pieces.join(MESSAGE_MARK)
}
