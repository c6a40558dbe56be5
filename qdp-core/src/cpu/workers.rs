//! Shares one call's work among threads, in a way that cannot change its result.

use std::ops::Range;

use pulp::Arch;

use super::simd::finish_streaming;
use crate::error::Result;
use crate::threads::pool;

/// The bits of an index within one task, the least work that is worth handing to another thread.
pub(super) const TASK_BITS: usize = 16;
pub(super) const TASK: usize = 1 << TASK_BITS;

/// Waking the pool takes about as long as writing this many amplitudes.
const LEAST_PARALLEL_COST: usize = 1 << 18;

/// What one call runs on.
#[derive(Clone, Copy)]
pub(super) struct Workers {
    pub arch: Arch,
    /// More than one only inside the pool.
    pub threads: usize,
    /// Whether finished amplitudes should bypass the cache.
    pub streaming: bool,
}

impl Workers {
    /// Runs `work`, which costs about as much as writing `cost` amplitudes, here or in the pool.
    pub fn run<R: Send>(cost: usize, streaming: bool, work: impl FnOnce(Self) -> R + Send) -> Result<R> {
        let finish = |threads| {
            let result = work(Self { arch: Arch::new(), threads, streaming });
            finish_streaming();
            result
        };
        let pool = (cost >= LEAST_PARALLEL_COST).then(pool).transpose()?.filter(|pool| pool.current_num_threads() > 1);
        Ok(match pool {
            Some(pool) => pool.install(|| finish(pool.current_num_threads())),
            None => finish(1),
        })
    }

    pub fn alone(self) -> Self {
        Self { threads: 1, ..self }
    }

    #[inline(always)]
    pub fn join<A: Send>(self, left: impl FnOnce() -> A + Send, right: impl FnOnce() -> A + Send) -> (A, A) {
        if self.threads > 1 { rayon::join(left, right) } else { (left(), right()) }
    }

    /// Calls `work(offset, part)` for each part of `len` items, and merges the results pairwise in a fixed order.
    #[inline(always)]
    pub fn split<I: Send, A: Send>(
        self,
        items: &mut [I],
        len: usize,
        merge: fn(A, A) -> A,
        work: impl Fn(usize, &mut [I]) -> A + Sync,
    ) -> A {
        if items.len() <= len { work(0, items) } else { self.halve(0, items, len, merge, &work) }
    }

    /// [`Self::split`] for work with no result.
    #[inline(always)]
    pub fn for_each<I: Send>(self, items: &mut [I], len: usize, work: impl Fn(usize, &mut [I]) + Sync) {
        self.split(items, len, |(), ()| (), work);
    }

    /// [`Self::split`] for work that only reads, over the indices below `count`.
    #[inline(always)]
    pub fn reduce<A: Send>(self, count: usize, merge: fn(A, A) -> A, work: impl Fn(Range<usize>) -> A + Sync) -> A {
        self.split(&mut vec![(); count], TASK, merge, |offset, part| work(offset..offset + part.len()))
    }

    fn halve<I: Send, A: Send>(
        self,
        offset: usize,
        items: &mut [I],
        len: usize,
        merge: fn(A, A) -> A,
        work: &(dyn Fn(usize, &mut [I]) -> A + Sync),
    ) -> A {
        if items.len() <= len {
            let result = work(offset, items);
            if self.streaming {
                finish_streaming();
            }
            return result;
        }
        let middle = items.len().div_ceil(len) / 2 * len;
        let (left, right) = items.split_at_mut(middle);
        let (left, right) = self.join(
            || self.halve(offset, left, len, merge, work),
            || self.halve(offset + middle, right, len, merge, work),
        );
        merge(left, right)
    }
}
