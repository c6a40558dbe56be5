//! How close two pure states are. Sums are in float64, and each state is taken over its own norm,
//! so that the rounding of a float32 norm does not pass for a distance.

use num_complex::Complex64;
use rayon::prelude::*;

use crate::array::{Place, Rows};
use crate::base::dtype::{DType, Element};
use crate::base::error::{Result, invalid};
use crate::base::threads;

/// `|<a|b>|^2` for states given as interleaved real and imaginary parts.
pub fn fidelity_f64(a: &[f64], b: &[f64]) -> Result<f64> {
    of_slices(Metric::Fidelity, a, b)
}

/// As [`fidelity_f64`].
pub fn fidelity_f32(a: &[f32], b: &[f32]) -> Result<f64> {
    of_slices(Metric::Fidelity, a, b)
}

/// As [`fidelity_f64`].
pub fn fidelity_cross_precision(a: &[f32], b: &[f64]) -> Result<f64> {
    of_slices(Metric::Fidelity, a, b)
}

/// `sqrt(1 - |<a|b>|^2)` for states given as interleaved real and imaginary parts.
pub fn trace_distance_f64(a: &[f64], b: &[f64]) -> Result<f64> {
    of_slices(Metric::TraceDistance, a, b)
}

/// As [`trace_distance_f64`].
pub fn trace_distance_f32(a: &[f32], b: &[f32]) -> Result<f64> {
    of_slices(Metric::TraceDistance, a, b)
}

/// As [`trace_distance_f64`].
pub fn trace_distance_cross_precision(a: &[f32], b: &[f64]) -> Result<f64> {
    of_slices(Metric::TraceDistance, a, b)
}

#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub enum Metric {
    Fidelity,
    TraceDistance,
}

/// The metric for each pair of host rows. A single row is paired with every row of the other side.
#[doc(hidden)]
pub fn row_wise(metric: Metric, a: &Rows, b: &Rows) -> Result<Vec<f64>> {
    if a.place() != Place::Host || b.place() != Place::Host {
        return Err(invalid!("states must be downloaded to the host to be compared"));
    }
    let (shape_a, shape_b) = ((a.len(), a.width()), (b.len(), b.width()));
    if a.width() != b.width() || (a.len() != b.len() && a.len() != 1 && b.len() != 1) {
        return Err(invalid!("states of shapes {shape_a:?} and {shape_b:?} cannot be compared row by row"));
    }
    if a.is_empty() || b.is_empty() || a.width() == 0 {
        return Err(invalid!("the states are empty"));
    }
    let rows = (0..a.len().max(b.len())).into_par_iter();
    let values: Vec<_> = threads::pool()?.install(|| rows.map(|row| of_row(metric, a, b, row)).collect());
    values.into_iter().collect()
}

fn of_slices<A: Element, B: Element>(metric: Metric, a: &[A], b: &[B]) -> Result<f64> {
    fn as_state<T: Element>(parts: &[T]) -> Result<Rows<'_>> {
        if !parts.len().is_multiple_of(2) {
            return Err(invalid!("interleaved parts need an even length, got {}", parts.len()));
        }
        let dtype = if size_of::<T>() == 4 { DType::Complex64 } else { DType::Complex128 };
        // SAFETY: the callers' `T` is f32 or f64, so the shape covers exactly the slice.
        unsafe { Rows::from_raw(parts.as_ptr().cast(), Place::Host, dtype, &[1, parts.len() / 2], None) }
    }
    Ok(row_wise(metric, &as_state(a)?, &as_state(b)?)?[0])
}

fn of_row(metric: Metric, a: &Rows, b: &Rows, row: usize) -> Result<f64> {
    let [squares_a, squares_b, re, im] = sum_over_amplitudes(a, b, row, |a, b| {
        let overlap = a.conj() * b;
        [a.norm_sqr(), b.norm_sqr(), overlap.re, overlap.im]
    });
    if !(squares_a.is_normal() && squares_b.is_normal()) {
        return Err(invalid!("row {row} is not a state: its norm is zero or not finite"));
    }
    let overlap = Complex64::new(re, im);
    Ok(match metric {
        Metric::Fidelity => (overlap / (squares_a.sqrt() * squares_b.sqrt())).norm_sqr(),
        // The part of b that is orthogonal to a: 1 - fidelity would cancel for close states.
        Metric::TraceDistance => {
            let projection = overlap / squares_a;
            let [residual] = sum_over_amplitudes(a, b, row, |a, b| [(b - projection * a).norm_sqr()]);
            (residual / squares_b).sqrt()
        }
    }
    .min(1.0))
}

fn sum_over_amplitudes<const N: usize>(
    a: &Rows,
    b: &Rows,
    row: usize,
    terms: impl Fn(Complex64, Complex64) -> [f64; N],
) -> [f64; N] {
    const BLOCK: usize = 256;
    let add = |sum: [f64; N], more: [f64; N]| std::array::from_fn(|index| sum[index] + more[index]);
    let blocks = (0..a.width()).step_by(BLOCK).map(|column| {
        let count = BLOCK.min(a.width() - column);
        let [a, b] = [a, b].map(|side| {
            let (mut values, parts) = ([0.0; 2 * BLOCK], side.dtype().parts());
            side.read(row.min(side.len() - 1), column, &mut values[..count * parts]);
            (0..count).map(move |index| {
                Complex64::new(values[index * parts], if parts == 2 { values[2 * index + 1] } else { 0.0 })
            })
        });
        a.zip(b).map(|(a, b)| terms(a, b)).fold([0.0; N], add)
    });
    blocks.fold([0.0; N], add)
}
