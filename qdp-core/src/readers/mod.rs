//! Files and objects as rows of numbers.
//!
//! [`open`] learns a file's shape without keeping any rows. A [`Reader`] then decodes any range of
//! rows in chunks, into a buffer of its own or the caller's, and many readers may work at once.
//!
//! ```no_run
//! use qdp_core::readers::{ReadOptions, open};
//!
//! let source = open("train.parquet", &ReadOptions::default())?;
//! for block in source.blocks() {
//!     let mut reader = source.reader(block.clone())?;
//!     while let Some(chunk) = reader.next_chunk()? {
//!         println!("{} rows from row {}", chunk.rows.len(), chunk.first_row);
//!     }
//! }
//! # Ok::<(), qdp_core::MahoutError>(())
//! ```

mod fault;
mod labels;
mod npy;
mod options;
mod source;

use std::path::Path;

pub use labels::{LabelType, Labels};
pub use options::{NullHandling, ReadOptions};
pub use source::{Chunk, FileSource, Reader};

use crate::error::Result;

/// Opens a file, a folder of Parquet files, or an `s3://` or `gs://` URL. The extension tells the format.
pub fn open(path: impl AsRef<Path>, options: &ReadOptions) -> Result<FileSource> {
    let path = path.as_ref();
    FileSource::new(path.display().to_string(), || npy::open(path, options))
}
