//! One call's rows, as the kernels read them.

use std::ops::Range;

use super::simd::{Aligned, vectorised};
use super::workers::Workers;
use crate::array::Rows;
use crate::base::error::Result;
use crate::compiler::Plan;

/// Real numbers read at a time; a row of any family but the dense one fits whole.
pub(super) const READ: usize = 1024;
const LONGEST_PREFETCHED_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub plan: &'a Plan,
    pub workers: Workers<'a>,
    /// The values in row-major order, though perhaps [`joined`].
    pub values: &'a Rows<'a>,
}

/// Views packed rows as a single one, so that many short rows take one read, and others as they are.
pub(super) fn joined<'a>(rows: &Rows<'a>) -> Result<Rows<'a>> {
    if !rows.is_packed() {
        return Ok(rows.clone());
    }
    // SAFETY: this shape reaches exactly the values that `rows` does.
    unsafe { Rows::from_raw(rows.start, rows.place, rows.dtype, &[1, rows.len() * rows.width()], None) }
}

impl Batch<'_> {
    /// Amplitudes in a state.
    pub fn size(&self) -> usize {
        1 << self.plan.num_qubits
    }

    /// Real numbers in a value.
    pub fn parts(&self) -> usize {
        self.values.dtype.parts()
    }

    /// The rows that some amplitudes of the batch belong to.
    pub fn rows_of(&self, first_amplitude: usize, len: usize) -> Range<usize> {
        first_amplitude >> self.plan.num_qubits..(first_amplitude + len).div_ceil(self.size())
    }

    /// Calls `visit(first, reals)` for runs of whole records of `width` values, where `first` is the index of
    /// the run's first record in the batch. A record must fit in [`READ`].
    #[inline(always)]
    pub fn read(&self, records: Range<usize>, width: usize, visit: impl FnMut(usize, &[f64])) {
        self.read_long::<READ>(records, width, visit);
    }

    /// [`Self::read`] for records of up to `LONGEST` real numbers.
    #[inline(always)]
    pub fn read_long<const LONGEST: usize>(
        &self,
        records: Range<usize>,
        width: usize,
        mut visit: impl FnMut(usize, &[f64]),
    ) {
        let mut scratch = Aligned::<f64, LONGEST>::zeroed();
        let reals = width * self.parts();
        let most = (READ / reals).max(1);
        for first in records.clone().step_by(most) {
            let run = &mut scratch.0[..most.min(records.end - first) * reals];
            self.convert(first * width, run);
            visit(first, run);
        }
    }

    /// Calls `visit(row, reals)` for each of the rows, which must fit in [`READ`].
    #[inline(always)]
    pub fn for_each_row(&self, rows: Range<usize>, mut visit: impl FnMut(usize, &[f64])) {
        let reals = self.plan.width * self.parts();
        self.read(
            rows,
            self.plan.width,
            #[inline(always)]
            |first, run| {
                for (row, values) in (first..).zip(run.chunks(reals)) {
                    visit(row, values);
                }
            },
        );
    }

    /// Where to prefetch from while working on a value, and the bytes to go on by for each value. That is the next
    /// row if two fit in the cache, and at least two reads ahead. Scattered input is left to the hardware.
    #[inline(always)]
    pub fn later_input(&self, value: usize) -> (*const u8, usize) {
        let step = if self.values.is_packed() { self.values.dtype.size() } else { 0 };
        let next_row = if self.plan.width * step <= LONGEST_PREFETCHED_BYTES { self.plan.width } else { 0 };
        (self.values.start.wrapping_add((value + next_row.max(2 * READ)) * step), step)
    }

    fn convert(&self, first_value: usize, mut reals: &mut [f64]) {
        let (width, parts) = (self.values.width(), self.parts());
        let (mut row, mut column) = (first_value / width, first_value % width);
        vectorised!(self.workers, |_simd| while !reals.is_empty() {
            let run = reals.split_off_mut(..reals.len().min((width - column) * parts)).unwrap_or_default();
            self.values.read(row, column, run);
            (row, column) = (row + 1, 0);
        })
    }
}

/// The earlier of two bad rows.
pub(super) fn first_bad(earlier: Option<usize>, later: Option<usize>) -> Option<usize> {
    earlier.or(later)
}
