//! A row's part of the arrays that all the kernels of a mixed state share.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use qdp_kernels::mixed::RowTables;

use crate::base::error::Result;
use crate::cpu::circuit::addresses::row_at;
use crate::cpu::circuit::heads::Either;
use crate::cpu::circuit::tasks::for_each;

/// Calls `work` with each row's index, entries and sensitivities, of which the CPU has one partial sum. It returns
/// whether the row is good. Marks the bad rows, and gives the first one's index.
///
/// # Safety
/// The addresses must be valid.
pub(super) unsafe fn for_each_row<T>(
    rows: &RowTables,
    cost: usize,
    work: impl Fn(usize, &[Cell<T>], &[Cell<T>]) -> bool + Sync,
) -> Result<Option<usize>> {
    let first_bad = AtomicUsize::new(usize::MAX);
    for_each(rows.count as usize, cost, |_, row| {
        // SAFETY: the caller vouches for the addresses, and each index takes its own row.
        let (head, entries, sensitivities) = unsafe {
            let entries = row_at(rows.entries, row, rows.num_entries as usize);
            (Either::head(&rows.heads, row), entries, row_at(rows.sensitivities, row, rows.num_sensitivities as usize))
        };
        if !work(row, entries, sensitivities) {
            head.set(0, f64::NAN);
            first_bad.fetch_min(row, Ordering::Relaxed);
        }
    })?;
    Ok(Some(first_bad.into_inner()).filter(|&row| row != usize::MAX))
}
