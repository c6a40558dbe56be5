//! Batches of states from a source of rows, which threads prepare ahead of their use.
//!
//! An epoch puts the source's rows in an order, and a row's place in that order is its *position*.
//! `schedule` shares the positions out as batches, `window` finds the row at a position, and
//! `gather` packs and checks rows in staging buffers. Only the caller's thread encodes, so rows are
//! prefetched and states never are. `decode` does the like for a file's blocks.

mod check;
mod config;
mod decode;
mod file;
mod gather;
mod iterator;
mod prefetch;
mod random;
mod schedule;
mod source;
mod window;

pub use config::{PipelineConfig, compute_optimal_prefetch_depth};
pub use iterator::{Batch, PipelineIterator};
pub use source::Source;

/// The most that a staging buffer holds, unless one row is larger.
const PIECE_BYTES: usize = 4 << 20;

/// The most rows in a staging buffer. Each also has a number and a label, which outweigh a narrow row.
fn piece_rows(row_bytes: usize) -> usize {
    (PIECE_BYTES / row_bytes).clamp(1, 1 << 16)
}
