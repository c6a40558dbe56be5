//! The CPU backend.

mod free_memory;
mod memory;
mod reference;

use num_complex::{Complex, Complex64};
use num_traits::{AsPrimitive, Float};

use crate::error::Result;
use crate::plan::Plan;
use crate::rows::Rows;

pub(crate) use memory::{Buffer, empty_cache};

/// The type of an amplitude's two parts.
pub(crate) trait Real: Float + AsPrimitive<f64> + bytemuck::Pod + Send + Sync {
    fn of(value: f64) -> Self;
}

impl Real for f32 {
    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }
}

/// Writes the state of each host row, or NaN for a bad row, and gives the first bad row's index.
pub(crate) fn encode<T: Real>(plan: &Plan, rows: &Rows, states: &mut [Complex<T>]) -> Result<Option<usize>> {
    let mut first_bad = None;
    for (row, state) in states.chunks_mut(1 << plan.num_qubits).enumerate() {
        let Some(values) = good_row(plan, rows, row) else {
            first_bad.get_or_insert(row);
            state.fill(Complex::new(T::nan(), T::nan()));
            continue;
        };
        for (amplitude, exact) in state.iter_mut().zip(reference::state(plan, &values)) {
            *amplitude = Complex::new(T::of(exact.re), T::of(exact.im));
        }
    }
    Ok(first_bad)
}

/// Writes `Re Σ conj(G) ∂ψ/∂x` for each real number `x` of each host row, or NaN for a bad row.
pub(crate) fn backward<T: Real>(
    plan: &Plan,
    rows: &Rows,
    grad_states: &[Complex<T>],
    grad_rows: &mut [T],
) -> Result<()> {
    let grads = grad_states.chunks(1 << plan.num_qubits).zip(grad_rows.chunks_mut(plan.width * rows.dtype().parts()));
    for (row, (grad_state, grad_row)) in grads.enumerate() {
        grad_row.fill(T::nan());
        if let Some(values) = good_row(plan, rows, row) {
            let grad_state: Vec<_> = grad_state.iter().map(|g| Complex64::new(g.re.as_(), g.im.as_())).collect();
            let exact = reference::gradient(plan, &values, &grad_state);
            let parts = exact.iter().flat_map(|z| [z.re, z.im].into_iter().take(rows.dtype().parts()));
            grad_row.iter_mut().zip(parts).for_each(|(grad, exact)| *grad = T::of(exact));
        }
    }
    Ok(())
}

fn good_row(plan: &Plan, rows: &Rows, row: usize) -> Option<Vec<Complex64>> {
    plan.check_values(&rows.slice(row..row + 1)).ok().map(|()| reference::values(rows, row))
}
