//! The sines and cosines of angles in turns.

use std::f64::consts::FRAC_PI_2;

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
    let rest = T::signed_fraction(angle << 2);
    let square = rest * rest;
    let (mut sin, mut cos) = (T::of(TAYLOR[T::DEGREE - 1]), T::of(TAYLOR[T::DEGREE]));
    for k in (1..T::DEGREE / 2).rev() {
        sin = sin.mul_add(square, T::of(TAYLOR[2 * k - 1]));
        cos = cos.mul_add(square, T::of(TAYLOR[2 * k]));
    }
    let (sin, cos) = (sin * rest, cos.mul_add(square, T::one()));
    let quarters = ((angle >> 32) as u32).wrapping_add(1 << 29) >> 30;
    let (re, im) = if quarters & 1 == 0 { (cos, sin) } else { (-sin, cos) };
    if quarters & 2 == 0 { Complex::new(re, im) } else { Complex::new(-re, -im) }
}

/// Writes the phasor of each angle.
pub(super) fn to_phasors<T: Real>(workers: Workers, angles: &[u64], phasors: &mut [Complex<T>]) {
    vectorised!(workers, |_simd| for (target, &angle) in phasors.iter_mut().zip(angles) {
        *target = phasor(angle);
    })
}
