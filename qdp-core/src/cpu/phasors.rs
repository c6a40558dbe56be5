//! The sines and cosines of angles in turns.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use num_complex::Complex;

use super::simd::{Real, vectorised};
use super::workers::Workers;

/// `(π/2)^k / k!` with the signs that it has in the sine (odd k) and the cosine (even k) of quarter turns.
const TAYLOR: [f64; 17] = {
    let (mut terms, mut k) = ([1.0; 17], 1);
    while k < terms.len() {
        terms[k] = terms[k - 1] * FRAC_PI_2 / k as f64 * if k % 2 == 0 { -1.0 } else { 1.0 };
        k += 1;
    }
    terms
};

/// `exp(i angle)`
#[inline(always)]
pub(super) fn phasor<T: Real>(angle: u64) -> Complex<T> {
    phasor_of_quarters(((angle >> 32) as u32).wrapping_add(1 << 29) >> 30, T::signed_fraction(angle << 2))
}

/// The largest angle that [`phasor_of_radians`] takes.
pub(super) const MOST_RADIANS: f64 = 1e9;

/// `exp(i angle)`. Unlike a reduction to turns, this needs no table, and so runs in all lanes at once.
#[inline(always)]
pub(super) fn phasor_of_radians(angle: f64) -> Complex<f64> {
    /// What float64 leaves out of 2/π.
    const REST_OF_2_PI: f64 = -3.935735335036497e-17;
    /// A sum with this is rounded to an integer, which is in its lowest bits.
    const ROUNDER: f64 = 1.5 / f64::EPSILON;
    let quarters = angle.mul_add(FRAC_2_PI, ROUNDER);
    let rest = angle.mul_add(REST_OF_2_PI, angle.mul_add(FRAC_2_PI, ROUNDER - quarters));
    phasor_of_quarters(quarters.to_bits() as u32, rest)
}

/// The phasor of a whole number of quarter turns and a `rest` of at most half of one.
#[inline(always)]
fn phasor_of_quarters<T: Real>(quarters: u32, rest: T) -> Complex<T> {
    let square = rest * rest;
    let (mut sin, mut cos) = (T::of(TAYLOR[T::DEGREE - 1]), T::of(TAYLOR[T::DEGREE]));
    for k in (1..T::DEGREE / 2).rev() {
        sin = sin.mul_add(square, T::of(TAYLOR[2 * k - 1]));
        cos = cos.mul_add(square, T::of(TAYLOR[2 * k]));
    }
    let (sin, cos) = (sin * rest, cos.mul_add(square, T::one()));
    let (re, im) = if quarters & 1 == 0 { (cos, sin) } else { (-sin, cos) };
    if quarters & 2 == 0 { Complex::new(re, im) } else { Complex::new(-re, -im) }
}

/// Writes the phasor of each angle.
pub(super) fn to_phasors<T: Real>(workers: Workers, angles: &[u64], phasors: &mut [Complex<T>]) {
    vectorised!(workers, |_simd| for (target, &angle) in phasors.iter_mut().zip(angles) {
        *target = phasor(angle);
    })
}
