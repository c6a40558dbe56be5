//! Which positions of an epoch make up one worker's batches.

use std::ops::Range;

use super::PipelineConfig;
use crate::base::error::{Result, invalid};

const SYNTHETIC_BATCHES: usize = 100;

impl PipelineConfig {
    /// How many batches this rank and worker get from an array of `num_rows`, or from synthetic rows if `None`.
    #[doc(hidden)]
    pub fn count_batches(&self, num_rows: Option<usize>) -> Result<usize> {
        Ok(Schedule::new(num_rows.unwrap_or(self.synthetic_rows()), false, self)?.remaining)
    }

    pub(super) fn synthetic_rows(&self) -> usize {
        self.total_batches.unwrap_or(SYNTHETIC_BATCHES).saturating_mul(self.batch_size).min(isize::MAX.unsigned_abs())
    }
}

/// Yields the positions of each batch, in rising order.
#[derive(Debug, Clone)]
pub(super) struct Schedule {
    /// The rank's positions, and the batches that they are cut into.
    share: Range<usize>,
    num_batches: usize,
    pub batch_size: usize,
    /// This worker's batches among the rank's: `remaining` of them from `next` on, `step` apart.
    next: usize,
    pub remaining: usize,
    pub step: usize,
}

impl Schedule {
    /// Workers take turns, which keeps the order the same for any number of them. But if rows are
    /// `sequential`, so that skipping one costs as much as reading it, each takes a run of batches.
    pub fn new(source_rows: usize, sequential: bool, config: &PipelineConfig) -> Result<Self> {
        let PipelineConfig { batch_size, shard: (rank, ranks), worker: (worker, workers), .. } = *config;
        if batch_size == 0 || config.total_batches == Some(0) {
            return Err(invalid!("batch_size and total_batches must be at least 1"));
        }
        if rank >= ranks || worker >= workers {
            return Err(invalid!("there is no rank {rank} of {ranks} with a worker {worker} of {workers}"));
        }
        let rows = config.total_batches.map_or(source_rows, |total| source_rows.min(total.saturating_mul(batch_size)));
        let (rows, num_batches) = if config.drop_last {
            let full = rows / ranks / batch_size;
            (full * batch_size * ranks, full)
        } else {
            (rows, rows.div_ceil(ranks).div_ceil(batch_size))
        };
        if rows / ranks < num_batches {
            return Err(invalid!(
                "{rows} rows in batches of {batch_size} cannot give {ranks} ranks equal numbers of batches: \
                 use drop_last, a larger batch size or fewer ranks"
            ));
        }
        let (mine, step) = match sequential {
            true => (even_part(num_batches, worker, workers), 1),
            false => (worker.min(num_batches)..num_batches, workers),
        };
        let (share, remaining) = (even_part(rows, rank, ranks), mine.len().div_ceil(step));
        Ok(Self { batch_size: batch_size.min(share.len()), share, num_batches, next: mine.start, remaining, step })
    }

    /// Leaves out this worker's first `count` batches.
    pub fn without_first(self, count: usize) -> Result<Self> {
        let Some(remaining) = self.remaining.checked_sub(count) else {
            return Err(invalid!("an epoch of {} batches cannot resume after {count}", self.remaining));
        };
        Ok(Self { next: self.next.saturating_add(count.saturating_mul(self.step)), remaining, ..self })
    }

    /// From the first position still to come to the last.
    pub fn span(&self) -> Range<usize> {
        match self.remaining {
            0 => 0..0,
            count => self.start_of(self.next)..self.start_of(self.next + (count - 1) * self.step + 1),
        }
    }

    /// A rank that has a row fewer than others may have to shorten its last full batch, to leave
    /// a row for one more.
    fn start_of(&self, batch: usize) -> usize {
        self.share.start + batch.saturating_mul(self.batch_size).min(self.share.len() - (self.num_batches - batch))
    }
}

impl Iterator for Schedule {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        self.remaining = self.remaining.checked_sub(1)?;
        let batch = self.next;
        self.next = batch.saturating_add(self.step);
        Some(self.start_of(batch)..self.start_of(batch + 1))
    }
}

/// One of `parts` consecutive parts of `0..total`, of which the first are longer by one.
fn even_part(total: usize, part: usize, parts: usize) -> Range<usize> {
    let start = |part: usize| part * (total / parts) + part.min(total % parts);
    start(part)..start(part + 1)
}
