//! Packs each batch's rows in staging buffers and checks them, on many threads.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::check::{RowCheck, SHARE_BYTES};
use super::piece_rows;
use super::prefetch::{Prefetcher, Queue, lock};
use super::schedule::Schedule;
use super::window::{Window, Windows};
use crate::array::{HostBuffer, copy_past_cache};
use crate::backend::Staged;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::{profile, threads};
use crate::engine::Device;
use crate::readers::Labels;

/// Work that is worth waking a thread for. Smaller batches are handed over several at a time.
const PARCEL_BYTES: usize = 256 << 10;
/// A parcel is at most this share of the queue, so that the next is ready before it is used up.
const PARCELS_AHEAD: usize = 4;

/// Checked rows of one batch: all of them, or some if the batch is large or spans two windows.
pub(super) struct Piece {
    pub buffer: Staged,
    pub rows: Vec<usize>,
    pub labels: Option<Labels>,
}

/// Consecutive pieces. Each has its own outcome, so that good batches come before an error.
pub(super) type Parcel = Vec<Result<Piece>>;

/// What rows are packed as, and for.
pub(super) struct Packing {
    pub check: RowCheck,
    pub dtype: DType,
    pub device: Device,
}

impl Packing {
    pub fn row_bytes(&self) -> usize {
        self.check.plan.width * self.dtype.size()
    }

    fn pack(&self, window: &Window, positions: Range<usize>) -> Result<Piece> {
        let (row_bytes, mut buffer) =
            (self.row_bytes(), self.device.0.allocate_staging(positions.len() * self.row_bytes())?);
        let share_rows = SHARE_BYTES / row_bytes;
        if !(1..positions.len()).contains(&share_rows) || window.is_supplied() {
            let (rows, labels) = self.pack_and_check(window, positions, buffer.bytes_mut())?;
            return Ok(Piece { buffer, rows, labels });
        }
        let (mut cached, mut rows, mut labels) = (HostBuffer::new(share_rows * row_bytes)?, Vec::new(), None);
        for (first, target) in positions.step_by(share_rows).zip(buffer.bytes_mut().chunks_mut(share_rows * row_bytes))
        {
            let share = &mut cached.bytes_mut()[..target.len()];
            let (more_rows, more_labels) =
                self.pack_and_check(window, first..first + target.len() / row_bytes, share)?;
            copy_past_cache(share, target);
            rows.extend(more_rows);
            Labels::append(&mut labels, more_labels);
        }
        Ok(Piece { buffer, rows, labels })
    }

    fn pack_and_check(
        &self,
        window: &Window,
        positions: Range<usize>,
        packed: &mut [u8],
    ) -> Result<(Vec<usize>, Option<Labels>)> {
        let (rows, labels) = window.pack(positions, packed)?;
        self.check.packed(self.dtype, packed, |index| rows[index])?;
        Ok((rows, labels))
    }
}

/// Starts to pack the batches of `schedule`, at most `depth` of them ahead.
pub(super) fn gather_ahead(
    schedule: Schedule,
    windows: Windows,
    packing: Arc<Packing>,
    depth: usize,
) -> Result<Prefetcher<Parcel>> {
    let (first, batch_size) = (schedule.span().start, schedule.batch_size);
    let (most_rows, batch_bytes) = (piece_rows(packing.row_bytes()), batch_size.saturating_mul(packing.row_bytes()));
    let lookahead = depth.saturating_mul(batch_size).saturating_mul(schedule.step);
    let batches_ahead = depth.min(schedule.remaining);
    let threads = (threads::pool()?.current_num_threads())
        .min(batches_ahead.saturating_mul(batch_size.div_ceil(most_rows)))
        .min(batches_ahead.saturating_mul(batch_bytes).div_ceil(PARCEL_BYTES));
    let most_pieces = (PARCEL_BYTES / batch_bytes.max(1)).min(depth / PARCELS_AHEAD).max(1);

    let cutter = Mutex::new(Cutter { schedule, batch: 0..0, windows, window: None, most_rows, most_pieces });
    Prefetcher::start(threads, first, lookahead, move |queue: &Queue<Parcel>| {
        let mut tasks = std::iter::from_fn(|| lock(&cutter).next_task());
        tasks.try_for_each(|(position, task)| {
            let parcel = || {
                let Task { window, pieces } = task?;
                let end = pieces.last().map_or(position, |piece| piece.end);
                Ok((pieces.into_iter().map(|piece| packing.pack(&window, piece)).collect(), end))
            };
            queue.produce(position, || profile::range("gather", parcel)).map(drop)
        });
    })
}

/// The positions of a parcel's pieces, and the window that they lie in.
struct Task {
    window: Arc<Window>,
    pieces: Vec<Range<usize>>,
}

/// Cuts a schedule's batches into tasks.
struct Cutter {
    schedule: Schedule,
    /// What is left of the batch that is being cut.
    batch: Range<usize>,
    windows: Windows,
    window: Option<Arc<Window>>,
    most_rows: usize,
    most_pieces: usize,
}

impl Cutter {
    /// The next task and its first position. None follows one that failed.
    fn next_task(&mut self) -> Option<(usize, Result<Task>)> {
        let first = self.next_position()?;
        let current = self.window.take().filter(|window| window.positions.contains(&first));
        let window = match current.map_or_else(|| self.windows.load(first).map(Arc::new), Ok) {
            Ok(window) => self.window.insert(window).clone(),
            Err(error) => {
                self.schedule.remaining = 0;
                self.batch = 0..0;
                return Some((first, Err(error)));
            }
        };
        let mut pieces = Vec::new();
        while pieces.len() < self.most_pieces
            && let Some(start) = self.next_position().filter(|start| window.positions.contains(start))
        {
            self.batch.start = start + self.most_rows.min(self.batch.end.min(window.positions.end) - start);
            pieces.push(start..self.batch.start);
        }
        Some((first, Ok(Task { window, pieces })))
    }

    fn next_position(&mut self) -> Option<usize> {
        if self.batch.is_empty() {
            self.batch = self.schedule.next()?;
        }
        Some(self.batch.start)
    }
}
