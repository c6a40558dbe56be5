//! Product states with a single amplitude, given by bits or by an index.

use num_complex::Complex;

use super::batch::{Batch, first_bad};
use super::simd::{Real, nan};
use super::workers::TASK;
use crate::compiler::Plan;
use crate::starts::Product;

pub(super) fn encode<T: Real>(batch: Batch, product: &Product, states: &mut [Complex<T>]) -> Option<usize> {
    batch.workers.split(states, TASK, first_bad, |first, task| {
        let (len, mut bad) = (batch.size().min(TASK), None);
        let rows = batch.rows_of(first, task.len());
        task.fill(Complex::new(T::zero(), T::zero()));
        batch.for_each_row(rows.clone(), |row, values| {
            let part = &mut task[(row - rows.start) * len..][..len];
            let Some(index) = index(batch.plan, product, values) else {
                bad.get_or_insert(row);
                return part.fill(nan());
            };
            if let Some(amplitude) = part.get_mut(index.wrapping_sub(first % batch.size())) {
                amplitude.re = T::one();
            }
        });
        bad
    })
}

fn index(plan: &Plan, product: &Product, values: &[f64]) -> Option<usize> {
    if matches!(product, Product::Index) {
        let index = values[0] as u32;
        return (f64::from(index) == values[0] && index >> plan.num_qubits == 0).then_some(index as usize);
    }
    let (mut index, mut all_bits) = (0, true);
    for (qubit, &value) in values.iter().enumerate() {
        index |= usize::from(value == 1.0) << plan.qubit_of_bit(qubit);
        all_bits &= (value == 0.0) | (value == 1.0);
    }
    all_bits.then_some(index)
}
