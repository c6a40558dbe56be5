//! Vectors whose lanes belong to different tiles, so that no lane ever needs another's value.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::{Pod, cast};
use pulp::Simd;

use crate::cpu::simd::{Real, blend, lanes, narrow_into, widened};

pub(super) const MOST_LANES: usize = 16;

/// A real type with arithmetic on whole SIMD registers. A table of coefficients also stores angles in this type: the
/// bits of such a value are an integer fraction of a turn.
pub(super) trait Wide: Real {
    type Vector<S: Simd>: Pod;

    fn from_turns(turns: u64) -> Self;
    fn turns(self) -> u64;

    fn sum<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn difference<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn product<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn fused<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, c: Self::Vector<S>) -> Self::Vector<S>;
    fn sum_of_turns<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn difference_of_turns<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! wide {
    ($real:ty, $bits:ty, $vector:ident, $($method:ident($($operand:ident),*) = $instruction:ident),*) => {
        impl Wide for $real {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn from_turns(turns: u64) -> Self {
                const DROPPED: u32 = 64 - <$bits>::BITS;
                Self::from_bits((turns.wrapping_add(1 << DROPPED >> 1) >> DROPPED) as $bits)
            }
            #[inline(always)]
            fn turns(self) -> u64 {
                u64::from(self.to_bits()) << (64 - <$bits>::BITS)
            }
            $(
                #[inline(always)]
                fn $method<S: Simd>(simd: S, $($operand: S::$vector),*) -> S::$vector {
                    cast(simd.$instruction($(cast($operand)),*))
                }
            )*
        }
    };
}
wide!(
    f32,
    u32,
    f32s,
    sum(a, b) = add_f32s,
    difference(a, b) = sub_f32s,
    product(a, b) = mul_f32s,
    fused(a, b, c) = mul_add_e_f32s,
    sum_of_turns(a, b) = add_u32s,
    difference_of_turns(a, b) = sub_u32s
);
wide!(
    f64,
    u64,
    f64s,
    sum(a, b) = add_f64s,
    difference(a, b) = sub_f64s,
    product(a, b) = mul_f64s,
    fused(a, b, c) = mul_add_e_f64s,
    sum_of_turns(a, b) = add_u64s,
    difference_of_turns(a, b) = sub_u64s
);

/// One real number, or with `TURNS` one angle, in each lane.
#[derive(Clone, Copy)]
pub(super) struct Lanes<T: Wide, S: Simd, const TURNS: bool = false>(pub S, pub T::Vector<S>);

impl<T: Wide, S: Simd, const TURNS: bool> Lanes<T, S, TURNS> {
    pub const LEN: usize = size_of::<T::Vector<S>>() / size_of::<T>();

    /// A mask with a bit for each lane.
    pub const ALL: u32 = (1 << Self::LEN) - 1;

    #[inline(always)]
    pub fn from_fn(simd: S, value: impl Fn(usize) -> T) -> Self {
        Self(simd, lanes(value))
    }

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self(simd, bytemuck::Zeroable::zeroed())
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> T {
        bytemuck::cast_slice(std::slice::from_ref(&self.1))[lane]
    }
}

impl<T: Wide, S: Simd> Lanes<T, S> {
    /// 1 in the lanes of a mask, and 0 in the others.
    #[inline(always)]
    pub fn ones_in(simd: S, mask: u32) -> Self {
        Self::from_fn(simd, |lane| if mask >> lane & 1 == 1 { T::one() } else { T::zero() })
    }

    /// As many lanes as a register holds in float64: all of them, or one half.
    #[inline(always)]
    pub fn widened(&self, half: usize) -> Lanes<f64, S> {
        let (all, len) = (bytemuck::cast_slice::<_, T>(std::slice::from_ref(&self.1)), Lanes::<f64, S>::LEN);
        Lanes(self.0, widened(&all[half * len..][..len]))
    }

    /// Sets the lanes that [`Self::widened`] gives.
    #[inline(always)]
    pub fn set_narrowed(&mut self, half: usize, exact: Lanes<f64, S>) {
        let (all, len) = (bytemuck::cast_slice_mut::<_, T>(std::slice::from_mut(&mut self.1)), Lanes::<f64, S>::LEN);
        narrow_into(exact.1, &mut all[half * len..][..len]);
    }

    /// `self` in the lanes of a mask, and `other` in the rest, bit for bit.
    #[inline(always)]
    pub fn in_lanes_or(self, mask: u32, other: Self) -> Self {
        Self(self.0, blend::<_, T>(mask, self.1, other.1))
    }

    /// `self b + c`
    #[inline(always)]
    pub fn mul_add(self, b: Self, c: Self) -> Self {
        Self(self.0, T::fused(self.0, self.1, b.1, c.1))
    }
}

impl<T: Wide, S: Simd, const TURNS: bool> Add for Lanes<T, S, TURNS> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0, if TURNS { T::sum_of_turns(self.0, self.1, other.1) } else { T::sum(self.0, self.1, other.1) })
    }
}

impl<T: Wide, S: Simd, const TURNS: bool> Sub for Lanes<T, S, TURNS> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, Self(simd, other): Self) -> Self {
        Self(simd, if TURNS { T::difference_of_turns(simd, self.1, other) } else { T::difference(simd, self.1, other) })
    }
}

impl<T: Wide, S: Simd> Mul for Lanes<T, S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0, T::product(self.0, self.1, other.1))
    }
}

impl<S: Simd> Div for Lanes<f64, S> {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self(self.0, self.0.div_f64s(self.1, other.1))
    }
}

impl<T: Wide, S: Simd> Neg for Lanes<T, S> {
    type Output = Self;

    /// The compiler folds this into the multiplication that follows.
    #[inline(always)]
    fn neg(self) -> Self {
        Self::from_fn(self.0, |_| -T::zero()) - self
    }
}

/// The real and the imaginary parts of an amplitude in each lane, as a tile holds them. A real state has one part.
pub(super) type Stored<T, S, const PARTS: usize = 2> = [<T as Wide>::Vector<S>; PARTS];
pub(super) type Tiles<T, S, const PARTS: usize = 2> = [Stored<T, S, PARTS>];

/// With one part, `im` is neither stored nor multiplied, so the compiler drops all work on it.
#[derive(Clone, Copy)]
pub(super) struct Amplitudes<T: Wide, S: Simd, const PARTS: usize = 2> {
    pub re: Lanes<T, S>,
    pub im: Lanes<T, S>,
}

impl<T: Wide, S: Simd, const PARTS: usize> Amplitudes<T, S, PARTS> {
    pub const IS_REAL: bool = PARTS == 1;

    #[inline(always)]
    pub fn real(re: Lanes<T, S>) -> Self {
        Self { re, im: Lanes::zero(re.0) }
    }

    #[inline(always)]
    pub fn load(simd: S, parts: Stored<T, S, PARTS>) -> Self {
        let re = Lanes(simd, parts[0]);
        if Self::IS_REAL { Self::real(re) } else { Self { re, im: Lanes(simd, parts[PARTS - 1]) } }
    }

    #[inline(always)]
    pub fn stored(self) -> Stored<T, S, PARTS> {
        let mut parts = [self.im.1; PARTS];
        parts[0] = self.re.1;
        parts
    }

    #[inline(always)]
    pub fn times(self, b: Self) -> Self {
        if Self::IS_REAL {
            return Self::real(self.re * b.re);
        }
        Self { re: (-self.im).mul_add(b.im, self.re * b.re), im: self.im.mul_add(b.re, self.re * b.im) }
    }

    /// `self b + c`
    #[inline(always)]
    pub fn mul_add(self, b: Self, c: Self) -> Self {
        if Self::IS_REAL {
            return Self::real(self.re.mul_add(b.re, c.re));
        }
        Self {
            re: (-self.im).mul_add(b.im, self.re.mul_add(b.re, c.re)),
            im: self.im.mul_add(b.re, self.re.mul_add(b.im, c.im)),
        }
    }

    /// `Re(conj(self) b) + sum`
    #[inline(always)]
    pub fn real_product(self, b: Self, sum: Lanes<T, S>) -> Lanes<T, S> {
        self.re.mul_add(b.re, if Self::IS_REAL { sum } else { self.im.mul_add(b.im, sum) })
    }

    /// `Im(conj(self) b) + sum`
    #[inline(always)]
    pub fn imaginary_product(self, b: Self, sum: Lanes<T, S>) -> Lanes<T, S> {
        if Self::IS_REAL { sum } else { self.times_i().real_product(b, sum) }
    }

    #[inline(always)]
    pub fn times_i(self) -> Self {
        Self { re: -self.im, im: self.re }
    }

    #[inline(always)]
    pub fn conj(self) -> Self {
        Self { im: -self.im, ..self }
    }

    #[inline(always)]
    pub fn scaled(self, factor: Lanes<T, S>) -> Self {
        Self { re: self.re * factor, im: self.im * factor }
    }

    /// `self factor + c`
    #[inline(always)]
    pub fn scaled_onto(self, factor: Lanes<T, S>, c: Self) -> Self {
        Self { re: self.re.mul_add(factor, c.re), im: self.im.mul_add(factor, c.im) }
    }

    /// `self` in the lanes of a mask, and `other` in the rest, bit for bit.
    #[inline(always)]
    pub fn in_lanes_or(self, mask: u32, other: Self) -> Self {
        Self { re: self.re.in_lanes_or(mask, other.re), im: self.im.in_lanes_or(mask, other.im) }
    }
}

/// Replaces `values[i]` by the sum over j of `(-1)^popcount(i & j) values[j]`.
#[inline(always)]
pub(super) fn walsh_transform<V: Copy + Add<Output = V> + Sub<Output = V>, const LEN: usize>(values: &mut [V; LEN]) {
    for bit in 0..LEN.ilog2() {
        for lower in 0..LEN {
            let upper = lower | 1 << bit;
            if lower != upper {
                (values[lower], values[upper]) = (values[lower] + values[upper], values[lower] - values[upper]);
            }
        }
    }
}
