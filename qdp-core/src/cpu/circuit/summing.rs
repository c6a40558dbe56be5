//! What the kernels' sums share.

use std::cell::Cell;

use crate::cpu::circuit::lanes::Wide;

pub(super) fn total<'a, T: Wide>(values: impl Iterator<Item = &'a Cell<T>>) -> f64 {
    values.fold(0.0, |sum, value| sum + value.get().into())
}
