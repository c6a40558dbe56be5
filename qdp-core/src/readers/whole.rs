//! All of a source at once, decoded by many threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::limits::CHUNK_BYTES;
use super::{FileSource, Labels};
use crate::array::check_room;
use crate::base::error::{Result, invalid};
use crate::base::interrupt::{interrupted, run_while};
use crate::base::threads::pool;

impl FileSource {
    /// Packs every row into `features`, which must be `len() * row_bytes()` long, and returns the labels.
    /// `proceed` is called often, and the work stops with an error if it returns `false`.
    pub fn read_all(&self, features: &mut [u8], proceed: &mut dyn FnMut() -> bool) -> Result<Option<Labels>> {
        if self.len().checked_mul(self.row_bytes()) != Some(features.len()) {
            return Err(invalid!("{} bytes are not {} rows of {}", features.len(), self.len(), self.row_bytes()));
        }
        // The blocks' labels are held twice while they are joined.
        check_room(self.all_label_bytes().saturating_mul(2))?;
        run_while(proceed, || self.interrupt.watch(|| self.for_whole().read_blocks(features)))
    }

    fn read_blocks(&self, mut features: &mut [u8]) -> Result<Option<Labels>> {
        let queue = Mutex::new(self.blocks().iter().map(|block| {
            let (out, rest) = std::mem::take(&mut features).split_at_mut(block.len() * self.row_bytes());
            features = rest;
            (block.clone(), out)
        }));
        // Blocks before a failed one go on, so that the error is always that of the first bad row.
        let (failed_at, outcomes) = (AtomicUsize::new(usize::MAX), Mutex::new(Vec::new()));
        let work = || {
            while let Some((block, out)) = { queue.lock().next() } {
                let outcome = self.read_block(block.clone(), out, || block.start < failed_at.load(Ordering::Relaxed));
                let failed = outcome.is_err();
                outcomes.lock().push((block.start, outcome));
                if failed {
                    failed_at.fetch_min(block.start, Ordering::Relaxed);
                    break;
                }
            }
        };
        let threads = match self.blocks().len().min(self.max_readers()) {
            1 => 1,
            readers => readers.min(pool()?.current_num_threads()),
        };
        std::thread::scope(|scope| {
            for _ in 1..threads {
                // Without this thread the others do its share.
                std::thread::Builder::new().spawn_scoped(scope, work).ok();
            }
            work();
        });
        let mut outcomes = outcomes.into_inner();
        outcomes.sort_by_key(|(start, _)| *start);
        let mut labels = None;
        for (_, outcome) in outcomes {
            Labels::append(&mut labels, outcome?);
        }
        Ok(labels)
    }

    fn read_block(&self, block: Range<usize>, out: &mut [u8], is_wanted: impl Fn() -> bool) -> Result<Option<Labels>> {
        let (mut reader, mut labels, row_bytes) = (self.reader(block.clone()), None, self.row_bytes());
        while !reader.remaining().is_empty() {
            if !is_wanted() {
                return Err(interrupted().into());
            }
            let rest = &mut out[(reader.remaining().start - block.start) * row_bytes..];
            let len = rest.len().min(row_bytes * (4 * CHUNK_BYTES / (row_bytes + self.label_bytes())).max(1));
            Labels::append(&mut labels, reader.read_into(&mut rest[..len])?.labels);
        }
        Ok(labels)
    }
}
