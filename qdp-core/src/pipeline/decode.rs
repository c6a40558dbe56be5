//! Decodes the blocks of a file on many threads, straight into staging buffers.

use std::ops::Range;
use std::sync::Mutex;

use super::check::RowCheck;
use super::prefetch::{Prefetcher, Queue, lock};
use super::{PIECE_BYTES, piece_rows};
use crate::backend::Staged;
use crate::base::error::Result;
use crate::base::threads;
use crate::engine::Device;
use crate::readers::{Chunk, FileSource, Labels};

/// The most that is decoded ahead of its use, however long the blocks and however many the cores.
pub(super) const MOST_BYTES_AHEAD: usize = 192 << 20;

/// Consecutive rows of a file, packed.
pub(super) struct Decoded {
    pub buffer: Staged,
    pub rows: Range<usize>,
    pub labels: Option<Labels>,
}

/// Rows that one reader decodes, and the position of the first.
struct Run {
    position: usize,
    rows: Range<usize>,
}

/// Starts to decode the rows at `positions`, where `blocks` gives the file's rows their order.
/// They are staged for `device`, and checked if there is a `check`.
pub(super) fn decode_ahead(
    file: &FileSource,
    blocks: impl IntoIterator<Item = Range<usize>>,
    positions: Range<usize>,
    device: Device,
    check: Option<RowCheck>,
    bytes_ahead: usize,
) -> Result<Prefetcher<Decoded>> {
    let labelled_bytes = file.row_bytes() + file.label_bytes();
    let cores = threads::pool()?.current_num_threads();
    // A few readers, as of a wide table, share each piece's work among all cores, which takes larger pieces to pay.
    let most_rows =
        piece_rows(if 4 * file.max_readers() <= cores { labelled_bytes.div_ceil(4) } else { labelled_bytes });
    let runs = runs(blocks, &positions, most_rows);
    let threads = cores.min(file.max_readers()).min(runs.len());
    // Twice what the threads work on, so that one slow block does not hold the others up.
    let longest = runs.iter().map(|run| run.rows.len()).max().unwrap_or(1);
    let most_ahead = (bytes_ahead / PIECE_BYTES * most_rows).min(bytes_ahead / labelled_bytes);
    let lookahead = longest.saturating_mul(2 * threads).min(most_ahead).max(1);

    let (file, runs) = (file.clone(), Mutex::new(runs.into_iter()));
    let decode_run = move |Run { mut position, rows }, queue: &Queue<Decoded>| {
        let (end, mut reader) = (position + rows.len(), file.reader(rows.clone()));
        // Pieces of one length, so that their buffers can be used again.
        let piece = rows.len().div_ceil(rows.len().div_ceil(most_rows));
        while position < end {
            position = queue.produce(position, || {
                let mut buffer = device.0.allocate_staging(piece * file.row_bytes())?;
                let Chunk { rows, labels } = reader.read_into(buffer.bytes_mut())?;
                if let Some(check) = &check {
                    let packed = &buffer.bytes()[..rows.len() * file.row_bytes()];
                    // A few readers, as of a wide table, would spend most of their time on this.
                    let run = if 2 * threads <= cores { RowCheck::packed_on_all_cores } else { RowCheck::packed };
                    run(check, file.dtype(), packed, |index| rows.start + index)?;
                }
                let end = position + rows.len();
                Ok((Decoded { buffer, rows, labels }, end))
            })?;
        }
        Some(())
    };
    Prefetcher::start(threads, positions.start, lookahead, move |queue| {
        std::iter::from_fn(|| lock(&runs).next()).try_for_each(|run| decode_run(run, queue));
    })
}

/// The parts of `blocks` that lie at `positions`. Neighbours are joined up to `most_rows`.
fn runs(blocks: impl IntoIterator<Item = Range<usize>>, positions: &Range<usize>, most_rows: usize) -> Vec<Run> {
    let (mut runs, mut next) = (Vec::<Run>::new(), 0);
    for block in blocks {
        let start = next;
        next += block.len();
        let (from, to) = (start.max(positions.start), next.min(positions.end));
        if from >= to {
            continue;
        }
        let rows = block.start + (from - start)..block.start + (to - start);
        match runs.last_mut() {
            Some(Run { rows: last, .. }) if last.end == rows.start && last.len() + rows.len() <= most_rows => {
                last.end = rows.end;
            }
            _ => runs.push(Run { position: from, rows }),
        }
    }
    runs
}
