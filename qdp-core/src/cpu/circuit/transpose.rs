//! Changes between values that lie lane after lane, as in memory, and registers that hold one value of each lane.

use bytemuck::Zeroable;
use pulp::Simd;

use super::lanes::{Lanes, Wide};
use crate::cpu::simd::pick;

/// Takes `LEN` values for each lane, lane after lane, and gives `LEN` registers with one value from each lane. With
/// `BACK` it does the reverse.
#[inline(always)]
pub(super) fn transposed<T: Wide, S: Simd, const BACK: bool, const LEN: usize>(
    mut block: [T::Vector<S>; LEN],
) -> [T::Vector<S>; LEN] {
    for _ in 0..LEN.ilog2() {
        block = shuffled::<T, S, BACK, LEN>(&block);
    }
    block
}

/// Moves the values at even indices to the first half and the others to the second or, if `BACK`, the reverse.
#[inline(always)]
fn shuffled<T: Wide, S: Simd, const BACK: bool, const LEN: usize>(source: &[T::Vector<S>; LEN]) -> [T::Vector<S>; LEN] {
    let (len, mut target) = (Lanes::<T, S>::LEN, [Zeroable::zeroed(); LEN]);
    for index in 0..LEN / 2 {
        let (neighbours, halves) = ([2 * index, 2 * index + 1], [index, LEN / 2 + index]);
        let ([first, second], places) = if BACK { (halves, neighbours) } else { (neighbours, halves) };
        for (which, place) in places.into_iter().enumerate() {
            let from = |lane: usize| match which * len + lane {
                at if BACK => at % 2 * len + at / 2,
                _ => 2 * lane + which,
            };
            target[place] = pick::<_, T>([source[first], source[second]], from);
        }
    }
    target
}
