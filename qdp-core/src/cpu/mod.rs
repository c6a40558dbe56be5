//! The CPU backend. A row's bits depend only on its values, the plan, the precision and the instruction set.

mod backend;
mod basis;
mod batch;
mod circuit;
mod dense;
mod diagonal;
mod hadamard;
mod layers;
mod phasors;
mod product;
mod qubits;
mod simd;
#[cfg(test)]
mod tests;
mod workers;

use num_complex::Complex;

use self::batch::{Batch, joined};
use self::workers::Workers;
use crate::array::Rows;
use crate::base::error::{Result, invalid};
use crate::compiler::{Direction, Plan};
use crate::starts::{Product, Start};

pub(crate) use self::backend::Cpu;
use self::simd::Real;

/// An output of this many bytes would not stay in the cache for its reader anyway.
const LEAST_STREAMED_BYTES: usize = 16 << 20;

/// Writes the state of each host row, or NaN for a bad row, and gives the first bad row's index.
fn encode<T: Real>(plan: &Plan, rows: &Rows, states: &mut [Complex<T>]) -> Result<Option<usize>> {
    assert_eq!(states.len(), rows.len() << plan.num_qubits);
    let (values, streaming) = (&joined(rows)?, size_of_val(states) >= LEAST_STREAMED_BYTES);
    let cost = rows.len().saturating_mul(row_cost(plan, Direction::Forward));
    Workers::run(cost, streaming, |workers| encode_batch(Batch { plan, workers, values }, states))
}

/// Writes `Re Σ conj(G) ∂ψ/∂x` for each real number `x` of each host row, or NaN for a bad row.
fn backward<T: Real>(plan: &Plan, rows: &Rows, grad_states: &[Complex<T>], grad_rows: &mut [T]) -> Result<()> {
    assert_eq!(grad_states.len(), rows.len() << plan.num_qubits);
    assert_eq!(grad_rows.len(), rows.len() * plan.width * rows.dtype().parts());
    let (values, cost) = (&joined(rows)?, rows.len().saturating_mul(row_cost(plan, Direction::Backward)));
    Workers::run(cost, false, |workers| backward_batch(Batch { plan, workers, values }, grad_states, grad_rows))?
}

/// As [`backward`], for packed and aligned host arrays of `T`'s precision, of which `of_rows` must be writable.
unsafe fn backward_at<T: Real>(plan: &Plan, rows: &Rows, of_states: u64, of_rows: u64) -> Result<()> {
    let (amplitudes, reals) = (rows.len() << plan.num_qubits, rows.len() * plan.width * rows.dtype().parts());
    // SAFETY: the caller vouches for both arrays.
    let (of_states, of_rows) = unsafe {
        (
            std::slice::from_raw_parts(of_states as *const Complex<T>, amplitudes),
            std::slice::from_raw_parts_mut(of_rows as *mut T, reals),
        )
    };
    backward(plan, rows, of_states, of_rows)
}

fn encode_batch<T: Real>(batch: Batch, states: &mut [Complex<T>]) -> Option<usize> {
    match &batch.plan.start {
        Start::Zero => unreachable!("a pass makes this start"),
        Start::Dense(dense) => dense::encode(batch, dense, states),
        Start::Product(Product::Rotations(gate)) => product::encode(batch, gate, states),
        Start::Product(product) => basis::encode(batch, product, states),
        Start::Layers(layers) => layers::encode(batch, layers, states),
    }
}

fn backward_batch<T: Real>(batch: Batch, grad_states: &[Complex<T>], grad_rows: &mut [T]) -> Result<()> {
    match &batch.plan.start {
        Start::Dense(dense) => dense::backward(batch, dense, grad_states, grad_rows),
        Start::Product(Product::Rotations(gate)) => product::backward(batch, gate, grad_states, grad_rows),
        Start::Zero | Start::Product(_) => {
            return Err(invalid!("{} has no gradient: its input is discrete", batch.plan.name));
        }
        Start::Layers(layers) => layers::backward(batch, layers, grad_states, grad_rows)?,
    }
    Ok(())
}

/// A rough time to encode a row, in units of writing one amplitude.
fn row_cost(plan: &Plan, direction: Direction) -> usize {
    let per_amplitude = match &plan.start {
        Start::Dense(_) => 2,
        Start::Zero | Start::Product(_) => 1,
        Start::Layers(layers) => 8 * layers.repeats,
    };
    per_amplitude * ((1 << plan.num_qubits) + 128) * if direction == Direction::Forward { 1 } else { 3 }
}
