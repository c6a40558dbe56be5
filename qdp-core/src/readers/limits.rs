//! The sizes that readers work in and the most that a file may claim. docs/files.md lists the latter.

use std::alloc::{Layout, alloc_zeroed};

use super::fault::{Decoded, Fault, refuse};
use crate::base::error::MahoutError;

/// The size of a chunk, and of a block where the format leaves the choice.
pub(super) const CHUNK_BYTES: usize = 4 << 20;
/// The most that one reader decodes column by column before turning it into rows.
pub(super) const SLAB_BYTES: usize = 256 << 20;
/// The same where that saves much work, for a job whose result holds every row anyway.
pub(super) const WHOLE_SLAB_BYTES: usize = 1 << 30;
/// What all the readers of a source should hold together.
pub(super) const READERS_BYTES: usize = 384 << 20;

pub(super) const MAX_ROWS: usize = 1 << 40;
pub(super) const MAX_WIDTH: usize = 1 << 30;
pub(super) const MAX_NESTING: usize = 32;
/// For a Parquet footer, and the metadata of Arrow IPC and safetensors.
pub(super) const MAX_HEADER_BYTES: usize = 256 << 20;

/// Refuses a count of `what` that is over its limit.
pub(super) fn at_most(count: usize, limit: usize, what: &str) -> Decoded<usize> {
    if count > limit { refuse!("{count} {what} is over the limit of {limit}") } else { Ok(count) }
}

/// Values in one row of this shape.
pub(super) fn width_of(shape: &[usize]) -> Decoded<usize> {
    at_most(shape.iter().fold(1, |width, &len| len.saturating_mul(width)), MAX_WIDTH, "values in a row")
}

/// Zeros that cost nothing until they are touched, or an error where `vec!` would abort.
pub(super) fn zeroed(len: usize) -> Decoded<Vec<u8>> {
    if len == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the layout's size is not zero.
    let start = Layout::array::<u8>(len).map_or(std::ptr::null_mut(), |layout| unsafe { alloc_zeroed(layout) });
    if start.is_null() {
        return Err(out_of_memory(len));
    }
    // SAFETY: the global allocator has just given `len` initialised bytes with a byte's alignment.
    Ok(unsafe { Vec::from_raw_parts(start, len, len) })
}

pub(super) fn out_of_memory(bytes: usize) -> Fault {
    MahoutError::MemoryAllocation(format!("cannot allocate {bytes} bytes to read a file")).into()
}
