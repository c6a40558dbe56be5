//! Shares one call's work among threads, in a way that cannot change its result.

use std::ops::Range;

use pulp::Arch;

use super::simd::finish_streaming;
use crate::base::error::Result;
use crate::base::interrupt::Interrupt;
use crate::base::threads::pool;

/// The bits of an index within one task, the least work that is worth handing to another thread.
pub(super) const TASK_BITS: usize = 16;
pub(super) const TASK: usize = 1 << TASK_BITS;

/// Waking the pool takes about as long as writing this many amplitudes.
const LEAST_PARALLEL_COST: usize = 1 << 18;
/// Work below this ends within a fraction of a second, even on one thread and in fresh memory.
const LEAST_INTERRUPTIBLE_COST: usize = 1 << 25;

/// What one call runs on.
#[derive(Clone, Copy)]
pub(super) struct Workers<'a> {
    pub arch: Arch,
    /// More than one only inside the pool.
    pub threads: usize,
    /// Whether finished amplitudes should bypass the cache.
    pub streaming: bool,
    /// Once this is set, what is left of the work is skipped, and its result means nothing.
    pub interrupt: Option<&'a Interrupt>,
}

impl Workers<'_> {
    /// Runs `work`, which costs about as much as writing `cost` amplitudes, here or in the pool.
    pub fn run<R: Send>(cost: usize, streaming: bool, work: impl FnOnce(Workers) -> R + Send) -> Result<R> {
        let pool = (cost > TASK).then(pool).transpose()?;
        // A worker that watched for an interrupt would wait for the others, which might all be doing the same.
        let is_worker = pool.is_some_and(|pool| pool.current_thread_index().is_some());
        let interrupt = (cost >= LEAST_INTERRUPTIBLE_COST && !is_worker).then(Interrupt::default);
        let pool = pool.filter(|pool| pool.current_num_threads() > 1 && (cost >= LEAST_PARALLEL_COST || is_worker));
        let finish = |threads| {
            let result = work(Workers { arch: Arch::new(), threads, streaming, interrupt: interrupt.as_ref() });
            finish_streaming();
            result
        };
        let run = || match pool {
            Some(pool) => Ok(pool.install(|| finish(pool.current_num_threads()))),
            None => Ok(finish(1)),
        };
        match &interrupt {
            Some(interrupt) => interrupt.watch(run),
            None => run(),
        }
    }

    /// Runs `work`, whose calls of [`Self::run`] have this cost in all. If it is short, the pool is woken only once.
    pub fn run_many<R: Send>(cost: usize, work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
        // Longer work must stay on the caller's thread, which alone learns of an interrupt.
        if cost < LEAST_INTERRUPTIBLE_COST { Self::run(cost, false, |_| work())? } else { work() }
    }

    pub fn is_stopped(self) -> bool {
        self.interrupt.is_some_and(Interrupt::is_set)
    }

    pub fn alone(self) -> Self {
        Self { threads: 1, ..self }
    }

    #[inline(always)]
    pub fn join<A: Send + Default>(self, left: impl FnOnce() -> A + Send, right: impl FnOnce() -> A + Send) -> (A, A) {
        match self.threads {
            _ if self.is_stopped() => Default::default(),
            1 => (left(), right()),
            _ => rayon::join(left, right),
        }
    }

    /// Calls `work(offset, part)` for each part of `len` items, and merges the results pairwise in a fixed order.
    #[inline(always)]
    pub fn split<I: Send, A: Send + Default>(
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
    pub fn reduce<A: Send + Default>(
        self,
        count: usize,
        merge: fn(A, A) -> A,
        work: impl Fn(Range<usize>) -> A + Sync,
    ) -> A {
        self.split(&mut vec![(); count], TASK, merge, |offset, part| work(offset..offset + part.len()))
    }

    fn halve<I: Send, A: Send + Default>(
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
