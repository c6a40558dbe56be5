//! The product family. A state is the outer product of a small table for the low bits of the index, in the
//! state's precision, and one for the rest, in float64 so that rounding cannot pile up over many qubits.

use std::ops::Range;

use num_complex::{Complex, Complex64};
use pulp::Simd;

use super::batch::{Batch, first_bad};
use super::qubits::{Qubit, Qubits};
use super::simd::{Aligned, Pack, Real, narrow, vectorised, widen};
use super::workers::{TASK, TASK_BITS};
use crate::array::MAX_QUBITS;
use crate::starts::ProductGate;

/// Each of the two tables covers at most half the bits of a task.
const TABLE_BITS: usize = TASK_BITS / 2;
const TABLE: usize = 1 << TABLE_BITS;

pub(super) fn encode<T: Real>(batch: Batch, gate: &ProductGate, states: &mut [Complex<T>]) -> Option<usize> {
    batch.workers.split(states, TASK, first_bad, |first, task| encode_task(&batch, gate, first, task))
}

/// Writes the batch's amplitudes from `first` on, which are whole rows or a task's worth of one row.
pub(super) fn encode_task<T: Real>(
    batch: &Batch,
    gate: &ProductGate,
    first: usize,
    task: &mut [Complex<T>],
) -> Option<usize> {
    let n = batch.plan.num_qubits;
    let (rows, len, mut bad) = (batch.rows_of(first, task.len()), batch.size().min(TASK), None);
    let mut tables = Tables::new(n, if n <= 6 { n } else { TABLE_BITS.min(n - 2) });
    Qubits::for_each_group(batch, gate, rows.clone(), |first_row, qubits| {
        let (states, tables) = (qubits.states(), &mut tables);
        let parts = &mut task[(first_row - rows.start) * len..][..states.len() / n * len];
        vectorised!(batch.workers, |simd| for (qubits, part) in states.chunks(n).zip(parts.chunks_mut(len)) {
            tables.write(simd, qubits, first, part, batch.workers.streaming);
        });
        if let Some(row) = qubits.bad_rows().next() {
            bad.get_or_insert(first_row + row);
        }
    });
    bad
}

pub(super) fn backward<T: Real>(batch: Batch, gate: &ProductGate, grad_states: &[Complex<T>], grad_rows: &mut [T]) {
    let (plan, size) = (batch.plan, batch.size());
    let n = plan.num_qubits;
    batch.workers.for_each(grad_rows, TASK.div_ceil(size) * plan.width, |first, task| {
        let new_tables = || Tables::new(n, n.div_ceil(2).clamp(n.min(4), TABLE_BITS));
        let (rows, mut tables) = (first / plan.width..(first + task.len()) / plan.width, new_tables());
        Qubits::for_each_group(&batch, gate, rows, |first_row, group| {
            for (row, qubits) in (first_row..).zip(group.states().chunks(n)) {
                let (grad_state, mut derivatives) =
                    (&grad_states[row * size..][..size], [[Complex64::ZERO; 2]; MAX_QUBITS]);
                group.derivatives(gate, (row - first_row) * n, &mut derivatives[..n]);
                let part = |tables: &mut Tables<T>, range: Range<usize>| {
                    let derivatives = &derivatives[..n];
                    vectorised!(batch.workers, |simd| tables.gradient(
                        simd,
                        qubits,
                        derivatives,
                        range.start,
                        &grad_state[range]
                    ))
                };
                let by_bit = if size <= TASK {
                    part(&mut tables, 0..size)
                } else {
                    let add = |a: ByBit, b: ByBit| std::array::from_fn(|bit| a[bit] + b[bit]);
                    batch.workers.reduce(size, add, |range| part(&mut new_tables(), range))
                };
                for (qubit, grad) in task[row * plan.width - first..][..plan.width].iter_mut().enumerate() {
                    *grad = T::of(by_bit[plan.qubit_of_bit(qubit)]);
                }
            }
        });
    });
}

/// A gradient for each bit of the index.
type ByBit = [f64; MAX_QUBITS];

/// The two factors of one task's part of a state.
struct Tables<T> {
    low_bits: usize,
    /// The low bits and the high ones. Bits beyond these are the same throughout a task.
    bits: usize,
    low: Aligned<Complex<T>, TABLE>,
    high: [Complex64; TABLE],
    /// For gradients: `conj(G)` summed against the high table, then against the low one, and room to work.
    over_high: Aligned<Complex<T>, TABLE>,
    over_low: [Complex64; TABLE],
    tensor: [Complex64; TABLE],
}

impl<T: Real> Tables<T> {
    fn new(num_qubits: usize, low_bits: usize) -> Self {
        let zeros = [Complex64::ZERO; TABLE];
        let bits = num_qubits.min(TASK_BITS);
        Self {
            low_bits,
            bits,
            low: Aligned::zeroed(),
            high: zeros,
            over_high: Aligned::zeroed(),
            over_low: zeros,
            tensor: zeros,
        }
    }

    /// Fills both tables for the task that starts at the amplitude `first`.
    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, qubits: &[Qubit], first: usize) {
        let mut pack = Pack::splat(simd, Complex::new(T::one(), T::zero()));
        for bit in 0..Pack::<T, S>::BITS {
            if let Some(qubit) = qubits[..self.low_bits].get(bit) {
                let (zero, one) = (Pack::splat(simd, narrow(qubit[0])), Pack::splat(simd, narrow(qubit[1])));
                pack = pack * Pack::from_fn(simd, |lane| if lane >> bit & 1 == 0 { zero } else { one }.values()[lane]);
            }
        }
        pack.store(&mut self.low.0);
        for (bit, qubit) in qubits[..self.low_bits].iter().enumerate().skip(Pack::<T, S>::BITS) {
            let (zero, one) = (Pack::splat(simd, narrow(qubit[0])), Pack::splat(simd, narrow(qubit[1])));
            let ((lower, upper), len) = (self.low.0.split_at_mut(1 << bit), Pack::<T, S>::LEN);
            for (lower, upper) in lower.chunks_exact_mut(len).zip(upper.chunks_exact_mut(len)) {
                let pack = Pack::load(simd, lower);
                (zero * pack).store(lower);
                (one * pack).store(upper);
            }
        }
        self.high[0] = (self.bits..qubits.len()).map(|bit| qubits[bit][first >> bit & 1]).product();
        for (bit, &[zero, one]) in qubits[self.low_bits..self.bits].iter().enumerate() {
            let (lower, upper) = self.high.split_at_mut(1 << bit);
            for (lower, upper) in lower.iter_mut().zip(upper) {
                (*lower, *upper) = (*lower * zero, *lower * one);
            }
        }
    }

    #[inline(always)]
    fn write<S: Simd>(&mut self, simd: S, qubits: &[Qubit], first: usize, part: &mut [Complex<T>], streaming: bool) {
        self.fill(simd, qubits, first);
        let len = Pack::<T, S>::LEN;
        if part.len() < len {
            return part.copy_from_slice(&self.low.0[..part.len()]);
        }
        for (run, &high) in part.chunks_mut(1 << self.low_bits).zip(&self.high) {
            let high = Pack::splat(simd, narrow(high));
            for (target, low) in run.chunks_exact_mut(len).zip(self.low.0.chunks_exact(len)) {
                (high * Pack::load(simd, low)).put(target, streaming);
            }
        }
    }

    /// What the amplitudes from `first` on add to the gradient. It never divides, so zeros do no harm.
    #[inline(always)]
    fn gradient<S: Simd>(
        &mut self,
        simd: S,
        qubits: &[Qubit],
        derivatives: &[Qubit],
        first: usize,
        grads: &[Complex<T>],
    ) -> ByBit {
        self.fill(simd, qubits, first);
        let (low, high, outer) = (0..self.low_bits, self.low_bits..self.bits, self.bits..qubits.len());
        let (len, run_len, zero) = (Pack::<T, S>::LEN, 1 << self.low_bits, Complex::new(T::zero(), T::zero()));
        let over_high = &mut self.over_high.0[..run_len];
        let mut by_bit = [0.0; MAX_QUBITS];
        if high.is_empty() {
            over_high.copy_from_slice(grads);
        } else {
            // The sums are of G times conjugated tables, and are conjugated afterwards.
            over_high.fill(zero);
            self.low.0[..run_len].iter_mut().for_each(|entry| *entry = entry.conj());
            for ((run, high), over_low) in grads.chunks(run_len).zip(&self.high).zip(&mut self.over_low) {
                let (high, mut sum) = (Pack::splat(simd, narrow(high.conj())), Pack::splat(simd, zero));
                let packs = run.chunks_exact(len).zip(self.low.0.chunks_exact(len));
                for ((grad, low), over_high) in packs.zip(over_high.chunks_exact_mut(len)) {
                    let grad = Pack::load(simd, grad);
                    sum = sum + Pack::load(simd, low) * grad;
                    (Pack::load(simd, over_high) + high * grad).store(over_high);
                }
                *over_low = widen(sum.values().iter().sum::<Complex<T>>()).conj();
            }
            let chosen = |bit: usize, qubits: &[Qubit]| qubits[bit][first >> bit & 1];
            let weight = outer.clone().map(|bit| chosen(bit, qubits)).product();
            let (qubits_high, derivatives_high) = (&qubits[high.clone()], &derivatives[high.clone()]);
            let total =
                contract(&mut self.over_low, qubits_high, derivatives_high, weight, &mut self.high, &mut by_bit[high]);
            for varied in outer.clone() {
                let factors = outer.clone().map(|bit| chosen(bit, if bit == varied { derivatives } else { qubits }));
                by_bit[varied] = (total * factors.product::<Complex64>()).re;
            }
        }
        self.tensor.iter_mut().zip(over_high).for_each(|(entry, sum)| *entry = widen(*sum).conj());
        contract(&mut self.tensor, &qubits[low.clone()], derivatives, Complex64::ONE, &mut self.high, &mut by_bit[low]);
        by_bit
    }
}

/// Gives the sum of `tensor` against the product of `qubits`, and writes the real part of `weight` times
/// its derivative for each qubit.
#[inline(always)]
fn contract(
    tensor: &mut [Complex64],
    qubits: &[Qubit],
    derivatives: &[Qubit],
    weight: Complex64,
    prefixes: &mut [Complex64],
    grads: &mut [f64],
) -> Complex64 {
    // The product of the first k qubits takes the 2^k places from 2^k on.
    prefixes[1] = weight;
    for (bit, &[zero, one]) in qubits[..qubits.len() - 1].iter().enumerate() {
        let (shorter, longer) = prefixes[1 << bit..].split_at_mut(1 << bit);
        let (lower, upper) = longer.split_at_mut(1 << bit);
        for ((prefix, lower), upper) in shorter.iter().zip(lower).zip(upper) {
            (*lower, *upper) = (prefix * zero, prefix * one);
        }
    }
    for (bit, &[zero, one]) in qubits.iter().enumerate().rev() {
        let ((lower, upper), mut sums) = (tensor.split_at_mut(1 << bit), [Complex64::ZERO; 2]);
        for ((lower, upper), prefix) in lower.iter_mut().zip(upper).zip(&prefixes[1 << bit..]) {
            sums = [sums[0] + *lower * prefix, sums[1] + *upper * prefix];
            *lower = *lower * zero + *upper * one;
        }
        grads[bit] = (sums[0] * derivatives[bit][0] + sums[1] * derivatives[bit][1]).re;
    }
    tensor[0]
}
