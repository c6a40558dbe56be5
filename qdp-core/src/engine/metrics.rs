//! How close two pure states are. Sums are in float64, and each state is taken over its own norm,
//! so that the rounding of a float32 norm does not pass for a distance.

use num_complex::Complex64;
use rayon::prelude::*;

use crate::array::{Place, Rows, try_vec};
use crate::base::dtype::{DType, Element};
use crate::base::error::{Result, invalid};
use crate::base::interrupt::Interrupt;
use crate::base::threads;

/// Fewer amplitudes are compared within a fraction of a second.
const LEAST_INTERRUPTIBLE: usize = 1 << 20;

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
    let (count, stop, pool) = (a.len().max(b.len()), Interrupt::default(), threads::pool()?);
    let mut values = try_vec(count)?;
    let mut compare = || {
        for start in (0..count).step_by(LEAST_INTERRUPTIBLE).take_while(|_| !stop.is_set()) {
            let rows = (start..count.min(start + LEAST_INTERRUPTIBLE)).into_par_iter();
            pool.install(|| values.par_extend(rows.map(|row| of_row(metric, a, b, row, &stop))));
        }
        Ok(())
    };
    if count.saturating_mul(a.width()) < LEAST_INTERRUPTIBLE { compare() } else { stop.watch(compare) }?;
    match values.iter().position(|value| value.is_nan()) {
        Some(row) => Err(invalid!("row {row} is not a state: its norm is zero or not finite")),
        None => Ok(values),
    }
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

/// NaN if either row is no state.
fn of_row(metric: Metric, a: &Rows, b: &Rows, row: usize, stop: &Interrupt) -> f64 {
    let [squares_a, squares_b, re, im] = sum_over_amplitudes(a, b, row, stop, |a, b| {
        let overlap = a.conj() * b;
        [a.norm_sqr(), b.norm_sqr(), overlap.re, overlap.im]
    });
    if !(squares_a.is_normal() && squares_b.is_normal()) {
        return f64::NAN;
    }
    let overlap = Complex64::new(re, im);
    match metric {
        Metric::Fidelity => (overlap / (squares_a.sqrt() * squares_b.sqrt())).norm_sqr(),
        // The part of b that is orthogonal to a: 1 - fidelity would cancel for close states.
        Metric::TraceDistance => {
            let projection = overlap / squares_a;
            let [residual] = sum_over_amplitudes(a, b, row, stop, |a, b| [(b - projection * a).norm_sqr()]);
            (residual / squares_b).sqrt()
        }
    }
    .min(1.0)
}

fn sum_over_amplitudes<const N: usize>(
    a: &Rows,
    b: &Rows,
    row: usize,
    stop: &Interrupt,
    terms: impl Fn(Complex64, Complex64) -> [f64; N],
) -> [f64; N] {
    const BLOCK: usize = 256;
    let add = |sum: [f64; N], more: [f64; N]| std::array::from_fn(|index| sum[index] + more[index]);
    let blocks = (0..a.width()).step_by(BLOCK).take_while(|_| !stop.is_set()).map(|column| {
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
