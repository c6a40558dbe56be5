//! Vectors whose lanes belong to different tiles, so that no lane ever needs another's value.

use std::ops::{Add, Mul, Neg, Sub};

use bytemuck::{Pod, cast};
use pulp::Simd;

use crate::cpu::simd::{Real, lanes};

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

impl<T: Wide, S: Simd> Neg for Lanes<T, S> {
    type Output = Self;

    /// The compiler folds this into the multiplication that follows.
    #[inline(always)]
    fn neg(self) -> Self {
        Self::from_fn(self.0, |_| -T::zero()) - self
    }
}

/// The real and the imaginary parts of an amplitude in each lane, as a tile holds them.
pub(super) type Stored<T, S> = [<T as Wide>::Vector<S>; 2];
pub(super) type Tiles<T, S> = [Stored<T, S>];

#[derive(Clone, Copy)]
pub(super) struct Amplitudes<T: Wide, S: Simd> {
    pub re: Lanes<T, S>,
    pub im: Lanes<T, S>,
}

impl<T: Wide, S: Simd> Amplitudes<T, S> {
    #[inline(always)]
    pub fn load(simd: S, [re, im]: Stored<T, S>) -> Self {
        Self { re: Lanes(simd, re), im: Lanes(simd, im) }
    }

    #[inline(always)]
    pub fn stored(self) -> Stored<T, S> {
        [self.re.1, self.im.1]
    }

    #[inline(always)]
    pub fn times(self, b: Self) -> Self {
        Self { re: (-self.im).mul_add(b.im, self.re * b.re), im: self.im.mul_add(b.re, self.re * b.im) }
    }

    /// `self b + c`
    #[inline(always)]
    pub fn mul_add(self, b: Self, c: Self) -> Self {
        Self {
            re: (-self.im).mul_add(b.im, self.re.mul_add(b.re, c.re)),
            im: self.im.mul_add(b.re, self.re.mul_add(b.im, c.im)),
        }
    }

    /// `Re(conj(self) b) + sum`
    #[inline(always)]
    pub fn real_product(self, b: Self, sum: Lanes<T, S>) -> Lanes<T, S> {
        self.re.mul_add(b.re, self.im.mul_add(b.im, sum))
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
