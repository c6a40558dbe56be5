//! A row's part of the arrays that all the kernels of a mixed state share.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use qdp_kernels::mixed::{RowHeads, RowTables};

use crate::base::error::Result;
use crate::cpu::circuit::addresses::row_at;
use crate::cpu::circuit::tasks::for_each;

/// A row of one of the read-out's arrays, which may have another precision than the states.
#[derive(Clone, Copy)]
pub(super) enum Either<'a> {
    Single(&'a [Cell<f32>]),
    Double(&'a [Cell<f64>]),
}

impl Either<'_> {
    /// # Safety
    /// As for `row_at`.
    #[inline]
    pub unsafe fn at(address: u64, row: usize, len: usize, is_single: u32) -> Self {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if is_single != 0 {
                Self::Single(row_at(address, row, len))
            } else {
                Self::Double(row_at(address, row, len))
            }
        }
    }

    /// # Safety
    /// As for `row_at`.
    #[inline]
    pub unsafe fn head(heads: &RowHeads, row: usize) -> Self {
        // SAFETY: the caller's promise is passed on.
        unsafe { Self::at(heads.start, row, heads.stride as usize, heads.is_single) }
    }

    #[inline]
    pub fn get(self, index: usize) -> f64 {
        match self {
            Self::Single(values) => values[index].get().into(),
            Self::Double(values) => values[index].get(),
        }
    }

    #[inline]
    pub fn set(self, index: usize, value: f64) {
        match self {
            Self::Single(values) => values[index].set(value as f32),
            Self::Double(values) => values[index].set(value),
        }
    }
}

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
