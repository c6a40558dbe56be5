//! Arithmetic on a window of Pauli values, with a different tile in each lane.

use pulp::Simd;
use qdp_kernels::circuit::WINDOW;
use qdp_kernels::mixed::{ScaleTerm, TermKind};

use crate::cpu::circuit::lanes::{Lanes, Wide};

pub(super) type Window<T, S> = [Lanes<T, S>; WINDOW];

/// Repeats the body for each index of a window. Only where every index is a constant can its values stay in registers.
macro_rules! each_in_window {
    ($index:ident => $body:expr) => {
        each_in_window!($index => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($index:ident => $body:expr; $($value:literal)*) => {{
        $({
            let $index: usize = $value;
            $body;
        })*
    }};
}
pub(super) use each_in_window;

/// The index of a letter of the lower or the higher digit, beside the letter `other` of the other one.
#[inline(always)]
const fn index_of<const HIGH: bool>(letter: usize, other: usize) -> usize {
    if HIGH { other + 4 * letter } else { letter + 4 * other }
}

/// Applies a 4 x 4 matrix to one digit. If it is affine, its first row is taken as (1, 0, 0, 0).
#[inline(always)]
pub(super) fn map<T: Wide, S: Simd, const HIGH: bool, const AFFINE: bool, const TRANSPOSED: bool>(
    matrix: &Window<T, S>,
    values: &mut Window<T, S>,
) {
    let old = *values;
    each_in_window!(at => {
        let (i, other) = (at % 4, at / 4);
        values[index_of::<HIGH>(i, other)] = mapped::<T, S, HIGH, AFFINE, TRANSPOSED>(matrix, &old, i, other)
    })
}

#[inline(always)]
fn mapped<T: Wide, S: Simd, const HIGH: bool, const AFFINE: bool, const TRANSPOSED: bool>(
    matrix: &Window<T, S>,
    old: &Window<T, S>,
    i: usize,
    other: usize,
) -> Lanes<T, S> {
    let (first, step) = if TRANSPOSED { (i, 4) } else { (4 * i, 1) };
    let [of_i, x, z, y] = [
        old[index_of::<HIGH>(0, other)],
        old[index_of::<HIGH>(1, other)],
        old[index_of::<HIGH>(2, other)],
        old[index_of::<HIGH>(3, other)],
    ];
    let sum = match (AFFINE, TRANSPOSED, i) {
        (true, false, 0) => return of_i,
        (true, true, 0) => matrix[first + step].mul_add(x, of_i),
        (true, true, _) => matrix[first + step] * x,
        _ => matrix[first + step].mul_add(x, matrix[first] * of_i),
    };
    matrix[first + 3 * step].mul_add(y, matrix[first + 2 * step].mul_add(z, sum))
}

/// Adds the derivatives by a map's entries, given the values before it and the gradient after it.
#[inline(always)]
pub(super) fn differentiate<T: Wide, S: Simd, const HIGH: bool, const AFFINE: bool>(
    values: &Window<T, S>,
    adjoint: &Window<T, S>,
    sums: &mut Window<T, S>,
) {
    each_in_window!(at => if at >= 4 || !AFFINE {
        let mut sum = sums[at];
        each_in_window!(other => sum = adjoint[index_of::<HIGH>(at / 4, other)].mul_add(values[index_of::<HIGH>(at % 4, other)], sum); 0 1 2 3);
        sums[at] = sum
    })
}

/// The inverse of an affine map, by the cofactors of its lower right part.
#[inline(always)]
pub(super) fn inverse<T: Wide, S: Simd>(matrix: &Window<T, S>) -> Window<T, S> {
    let (mut inverse, at) = (*matrix, |i: usize, j: usize| 5 + 4 * (i % 3) + j % 3);
    for i in 0..3 {
        for j in 0..3 {
            inverse[at(j, i)] = matrix[at(i + 1, j + 1)] * matrix[at(i + 2, j + 2)]
                - matrix[at(i + 1, j + 2)] * matrix[at(i + 2, j + 1)];
        }
    }
    let determinant = matrix[5] * inverse[5] + matrix[6] * inverse[9] + matrix[7] * inverse[13];
    let scale = reciprocal(determinant);
    for i in 0..3 {
        let mut shift = Lanes::zero(scale.0);
        for j in 0..3 {
            inverse[at(i, j)] = inverse[at(i, j)] * scale;
            shift = shift - inverse[at(i, j)] * matrix[4 + 4 * j];
        }
        inverse[4 + 4 * i] = shift;
    }
    inverse
}

#[inline(always)]
pub(super) fn reciprocal<T: Wide, S: Simd>(values: Lanes<T, S>) -> Lanes<T, S> {
    Lanes::from_fn(values.0, |lane| values.lane(lane).recip())
}

/// A CNOT that this digit controls, and a factor for all values but the first. Its matrix is symmetric.
#[inline(always)]
pub(super) fn cnot<T: Wide, S: Simd, const HIGH: bool>(factor: Lanes<T, S>, values: &mut Window<T, S>) {
    let (old, negated) = (*values, -factor);
    each_in_window!(at => if at > 0 {
        let (control, target) = (at % 4, at / 4);
        let is_negated = control & target >> 1 & !(target ^ control >> 1) & 1 == 1;
        let image = index_of::<HIGH>(control ^ (target & 2), target ^ (control & 1));
        values[image] = old[index_of::<HIGH>(control, target)] * if is_negated { negated } else { factor };
    })
}

/// Takes `new` in the lanes where `chosen` is 1, and leaves those where it is 0.
#[inline(always)]
pub(super) fn blend<T: Wide, S: Simd>(chosen: Lanes<T, S>, new: &Window<T, S>, values: &mut Window<T, S>) {
    let others = Lanes::from_fn(chosen.0, |_| T::one()) - chosen;
    for i in 0..WINDOW {
        values[i] = new[i].mul_add(chosen, values[i] * others);
    }
}

#[inline(always)]
pub(super) fn value_of<T: Wide>(term: &ScaleTerm, address: u32) -> T {
    let bits = address & term.mask;
    let negations = match term.kind {
        TermKind::AllZero => return if bits == 0 { T::one() } else { T::zero() },
        TermKind::Sign => bits.count_ones(),
        TermKind::PowerOfI => (bits & bits >> 1 & 0x5555_5555).count_ones() >> 1,
    };
    if negations % 2 == 0 { T::one() } else { -T::one() }
}
