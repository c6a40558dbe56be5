//! Shares a kernel's work among threads.

use crate::base::error::Result;
use crate::cpu::workers::{TASK, Workers};

/// Calls `work` for each index below `count`. One call takes about as long as writing `cost` amplitudes.
pub(super) fn for_each(count: usize, cost: usize, work: impl Fn(Workers, usize) + Sync) -> Result<()> {
    let per_task = (TASK / cost.max(1)).max(1);
    Workers::run(count.saturating_mul(cost), false, |workers| {
        workers.for_each(&mut vec![(); count], per_task, |first, task| {
            (first..first + task.len()).for_each(|index| work(workers, index))
        })
    })
}
