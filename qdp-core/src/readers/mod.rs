//! Files and objects as rows of numbers.
//!
//! [`open`] learns a file's shape without keeping any rows. [`FileSource::read_all`] then decodes it
//! whole, and [`Source::from_file`](crate::Source::from_file) streams it.
//!
//! ```no_run
//! use qdp_core::readers::{ReadOptions, open};
//!
//! let file = open("train.parquet", &ReadOptions::default())?;
//! let mut features = vec![0; file.len() * file.row_bytes()];
//! file.read_all(&mut features, &mut || true)?;
//! # Ok::<(), qdp_core::MahoutError>(())
//! ```

mod arrays;
mod arrow_types;
mod cast;
mod column;
mod csv;
mod fault;
mod find;
mod folder;
mod ipc;
mod labels;
mod limits;
mod logs;
mod npy;
mod options;
mod packer;
mod parquet;
mod parts;
mod remote;
mod safetensors;
mod select;
mod source;
mod storage;
mod stream;
mod supplied;
mod table;
mod tensor_proto;
mod tensors;
#[cfg(test)]
mod tests;
mod vectors;
mod whole;

use std::path::Path;

use fault::{Decoded, refuse};
use find::{Found, ends_in, find};
pub use labels::{LabelType, Labels};
pub use options::{NullHandling, ReadOptions};
pub(crate) use source::Chunk;
pub use source::FileSource;
use source::Opened;
use storage::Blob;
#[doc(hidden)]
pub use supplied::Supplied;

use crate::array::check_room;
use crate::base::error::Result;
use crate::base::interrupt::{Interrupt, run_while};

struct Format {
    name: &'static str,
    extensions: &'static [&'static str],
    open: Open,
}

enum Open {
    Binary(fn(Blob, &ReadOptions) -> Decoded<Opened>),
    /// The path tells the wrapper and the usual delimiter.
    Text(fn(Blob, &Path, &ReadOptions) -> Decoded<Opened>),
}

const FORMATS: &[Format] = &[
    Format { name: "Parquet", extensions: parquet::EXTENSIONS, open: Open::Binary(parquet::open) },
    Format { name: "Arrow IPC", extensions: &["arrow", "arrows", "feather", "ipc"], open: Open::Binary(ipc::open) },
    Format { name: "npy", extensions: &["npy"], open: Open::Binary(npy::open) },
    Format { name: "npz", extensions: &["npz"], open: Open::Binary(npy::open_archive) },
    Format { name: "safetensors", extensions: &["safetensors"], open: Open::Binary(safetensors::open) },
    Format { name: "text", extensions: csv::EXTENSIONS, open: Open::Text(csv::open) },
    Format { name: "TensorProto", extensions: &["pb"], open: Open::Binary(tensor_proto::open) },
];

impl Format {
    fn matches(&self, path: &Path) -> bool {
        if self.extensions == parquet::EXTENSIONS { parquet::is_named(path) } else { ends_in(path, self.extensions) }
    }
}

/// Opens a file, a folder of Parquet files, or an `s3://` or `gs://` URL. The extension tells the format.
pub fn open(path: impl AsRef<Path>, options: &ReadOptions) -> Result<FileSource> {
    open_watched(path.as_ref(), options, &Interrupt::default())
}

/// As [`open`], but calls `proceed` often, and stops with an error if that returns `false`.
#[doc(hidden)]
pub fn open_while(path: &Path, options: &ReadOptions, proceed: &mut dyn FnMut() -> bool) -> Result<FileSource> {
    let interrupt = Interrupt::default();
    run_while(proceed, || interrupt.watch(|| open_watched(path, options, &interrupt)))
}

fn open_watched(path: &Path, options: &ReadOptions, interrupt: &Interrupt) -> Result<FileSource> {
    let format = FORMATS.iter().find(|format| format.matches(path));
    let kind = format.map_or("Parquet or Arrow", |format| format.name);
    FileSource::new(path.display().to_string(), kind, interrupt.clone(), || {
        if !matches!(format, Some(Format { open: Open::Text(_), .. })) {
            options.refuse_text_options()?;
        }
        match (find(path, folder::wants, interrupt), format) {
            (Ok(Found::Folder(parts)), _) => folder::open(parts, options),
            (Ok(Found::File(blob)), Some(_)) if blob.len() == 0 => refuse!("the file is empty"),
            (Ok(Found::File(blob)), Some(Format { open: Open::Binary(open), .. })) => open(blob, options),
            (Ok(Found::File(blob)), Some(Format { open: Open::Text(open), .. })) => open(blob, path, options),
            (Ok(Found::File(_)), None) => {
                let known: Vec<_> = FORMATS.iter().flat_map(|format| format.extensions).copied().collect();
                refuse!("unsupported file extension: use .{}, or from Python .h5, .pt or .pth", known.join(", ."))
            }
            (Err(fault), _) => Err(fault),
        }
    })
}

/// All the bytes of a file or object, for a format that Python decodes.
#[doc(hidden)]
pub fn fetch(path: &Path, proceed: &mut dyn FnMut() -> bool) -> Result<Vec<u8>> {
    let interrupt = Interrupt::default();
    let read = || {
        let fetched = find(path, |_| true, &interrupt).and_then(|found| match found {
            Found::File(blob) => {
                // Python copies the bytes, and then decodes them.
                check_room(blob.len().saturating_mul(2))?;
                blob.read(0, blob.len())
            }
            Found::Folder(_) => refuse!("this is a folder, not a file"),
        });
        fetched.map_err(|fault| fault.into_error(&path.display().to_string(), "whole"))
    };
    run_while(proceed, || interrupt.watch(read))
}
