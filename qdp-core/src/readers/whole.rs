//! All of a source at once, decoded by many threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::limits::CHUNK_BYTES;
use super::{FileSource, Labels};
use crate::error::{Result, invalid};
use crate::threads::pool;

impl FileSource {
    /// Packs every row into `features`, which must be `len() * row_bytes()` long, and returns the labels.
    pub fn read_all(&self, features: &mut [u8]) -> Result<Option<Labels>> {
        self.read_all_while(features, &mut || true)
    }

    /// As [`read_all`](Self::read_all), but the calling thread asks `proceed` between chunks.
    #[doc(hidden)]
    pub fn read_all_while(&self, mut features: &mut [u8], proceed: &mut dyn FnMut() -> bool) -> Result<Option<Labels>> {
        if self.len().checked_mul(self.row_bytes()) != Some(features.len()) {
            return Err(invalid!("{} bytes are not {} rows of {}", features.len(), self.len(), self.row_bytes()));
        }
        let queue = Mutex::new(self.blocks().iter().map(|block| {
            let (out, rest) = std::mem::take(&mut features).split_at_mut(block.len() * self.row_bytes());
            features = rest;
            (block.clone(), out)
        }));
        // Blocks before a failed one go on, so that the error is always that of the first bad row.
        let (failed_at, outcomes) = (AtomicUsize::new(usize::MAX), Mutex::new(Vec::new()));
        let work = |proceed: &mut dyn FnMut() -> bool| {
            while let Some((block, out)) = { queue.lock().next() } {
                let outcome = self.read_block(block.clone(), out, &mut || {
                    if !proceed() {
                        failed_at.store(0, Ordering::Relaxed);
                    }
                    block.start < failed_at.load(Ordering::Relaxed)
                });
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
                std::thread::Builder::new().spawn_scoped(scope, || work(&mut || true)).ok();
            }
            work(proceed);
        });
        let mut outcomes = outcomes.into_inner();
        outcomes.sort_by_key(|(start, _)| *start);
        outcomes.into_iter().try_fold(None, |all, (_, labels)| Ok(joined(all, labels?)))
    }

    fn read_block(
        &self,
        block: Range<usize>,
        out: &mut [u8],
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Labels>> {
        let (mut reader, mut labels, row_bytes) = (self.reader(block.clone())?, None, self.row_bytes());
        while !reader.remaining().is_empty() {
            if !proceed() {
                return Err(std::io::Error::from(std::io::ErrorKind::Interrupted).into());
            }
            let rest = &mut out[(reader.remaining().start - block.start) * row_bytes..];
            let len = rest.len().min(row_bytes.max(4 * CHUNK_BYTES));
            labels = joined(labels, reader.read_into(&mut rest[..len])?.and_then(|chunk| chunk.labels));
        }
        Ok(labels)
    }
}

fn joined(mut first: Option<Labels>, second: Option<Labels>) -> Option<Labels> {
    match (&mut first, second) {
        (Some(Labels::Numbers(first)), Some(Labels::Numbers(second))) => first.extend(second),
        (Some(Labels::Text(first)), Some(Labels::Text(second))) => first.extend(second),
        (_, second) => return second,
    }
    first
}
