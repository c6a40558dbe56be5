//! What the kernels' sums share.

use std::cell::Cell;

use crate::cpu::circuit::lanes::Wide;

pub(super) fn total<'a, T: Wide>(values: impl Iterator<Item = &'a Cell<T>>) -> f64 {
    values.fold(0.0, |sum, value| sum + value.get().into())
}

/// Every number that has no bits but those of `mask`, in order.
pub(super) fn subsets(mask: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), move |subset: &usize| Some(subset.wrapping_sub(mask) & mask))
        .take(1 << mask.count_ones())
}
