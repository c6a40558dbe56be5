//! A row's values, and the first entries of its table, for the kernels that serve both precisions of a read-out.

use std::cell::Cell;

use qdp_kernels::circuit::NONE;
use qdp_kernels::mixed::{IS_SHARED, RowHeads, Source};

use super::addresses::row_at;
use crate::compiler::Tables;

/// A row of one of the read-out's arrays, in its own precision.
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

/// One row's values, and the derivatives by them. A pair is for the row level and the shared level.
pub(super) struct Sources<'a> {
    values: [&'a [Cell<f64>]; 2],
    derivatives: [&'a [Cell<f64>]; 2],
}

impl Sources<'_> {
    /// # Safety
    /// As for `row_at`, for this row of each of the arrays.
    #[inline]
    pub unsafe fn new(tables: &Tables, [values, shared_values, uses, exports]: [u64; 4], row: usize) -> Self {
        let [shared, own] = &tables.levels;
        // SAFETY: the caller's promise is passed on.
        unsafe {
            Self {
                values: [row_at(values, row, own.nodes.len()), row_at(shared_values, 0, shared.nodes.len())],
                derivatives: [
                    row_at(uses, row, own.num_uses as usize),
                    row_at(exports, row, tables.export_targets.len()),
                ],
            }
        }
    }

    #[inline(always)]
    pub fn value(&self, Source { slot, .. }: Source) -> f64 {
        self.values[usize::from(slot >= IS_SHARED)][(slot % IS_SHARED) as usize].get()
    }

    /// Where the derivative by a source goes, if anywhere.
    #[inline(always)]
    pub fn derivative(&self, Source { derivative, .. }: Source) -> Option<&Cell<f64>> {
        (derivative != NONE)
            .then(|| &self.derivatives[usize::from(derivative >= IS_SHARED)][(derivative % IS_SHARED) as usize])
    }
}
