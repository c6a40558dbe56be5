//! One call's rows, as the kernels read them.

use std::ops::Range;

use super::simd::{Aligned, vectorised};
use super::workers::Workers;
use crate::error::Result;
use crate::plan::Plan;
use crate::rows::Rows;

/// Real numbers read at a time; a row of any family but the dense one fits whole.
pub(super) const READ: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub plan: &'a Plan,
    pub workers: Workers,
    /// All values as one row, so that many short rows take one read.
    pub values: &'a Rows<'a>,
}

/// Views `rows` as a single row.
pub(super) fn joined<'a>(rows: &Rows<'a>) -> Result<Rows<'a>> {
    let axes = [&rows.rows].into_iter().chain(rows.columns.iter().rev()).map(|axis| (axis.len, axis.stride));
    let (shape, strides): (Vec<_>, Vec<_>) = [(1, 0)].into_iter().chain(axes).unzip();
    // SAFETY: this shape reaches exactly the values that `rows` does.
    unsafe { Rows::from_raw(rows.start, rows.place, rows.dtype, &shape, Some(&strides)) }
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
    pub fn read(&self, records: Range<usize>, width: usize, mut visit: impl FnMut(usize, &[f64])) {
        let mut scratch = Aligned::<f64, READ>::zeroed();
        let reals = width * self.parts();
        let most = READ / reals;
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

    fn convert(&self, first_value: usize, reals: &mut [f64]) {
        vectorised!(self.workers, |_simd| self.values.read(0, first_value, reals))
    }
}

/// The earlier of two bad rows.
pub(super) fn first_bad(earlier: Option<usize>, later: Option<usize>) -> Option<usize> {
    earlier.or(later)
}
