//! The layered family: Hadamard transforms with a diagonal between them, in place in the output.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::atomic::{AtomicUsize, Ordering};

use num_complex::Complex;
use pulp::Simd;

use super::batch::{Batch, READ};
use super::diagonal::{Diagonal, Factors, Form, SIDE};
use super::hadamard::{BLOCK, transform};
use super::simd::{Aligned, Pack, Real, vectorised};
use super::workers::TASK;
use crate::array::HostBuffer;
use crate::base::error::Result;
use crate::starts::Layers;

/// Beyond this, rounding each entry three times would add up past the promised accuracy.
const MOST_REPEATS_FOR_FACTORS: usize = 8;

pub(super) fn encode<T: Real>(batch: Batch, layers: &Layers, states: &mut [Complex<T>]) -> Option<usize> {
    let circuit = LayeredStates::new(&batch, layers);
    batch.workers.for_each(states, batch.size().max(BLOCK), |first, states| {
        circuit.with_span(batch, first, states.len(), |span| span.evolve(states, layers.closing_hadamard));
    });
    Some(circuit.first_bad.into_inner()).filter(|&row| row != usize::MAX)
}

/// The adjoint method: the state and its gradient go back through the circuit side by side.
pub(super) fn backward<T: Real>(
    batch: Batch,
    layers: &Layers,
    grad_states: &[Complex<T>],
    grad_rows: &mut [T],
) -> Result<()> {
    let (circuit, size, width) = (LayeredStates::new(&batch, layers), batch.size(), batch.plan.width);
    let span_len = size.max(BLOCK).min(grad_states.len());
    let (span_grads, spans) = (span_len / size * width, grad_states.len().div_ceil(span_len));
    // Each share of the spans has its own scratch. Threads share a span that is large enough to occupy them.
    let shares = batch.workers.threads.div_ceil(size.div_ceil(TASK)).min(spans);
    let scratch_len = (2 * span_len + span_len / 2).next_multiple_of(8);
    let buffer = HostBuffer::new(shares * scratch_len * size_of::<Complex<T>>())?;
    // SAFETY: the buffer is aligned, initialised, of this size and ours alone, and any bits are a number.
    let scratch = unsafe { std::slice::from_raw_parts_mut(buffer.as_ptr().cast::<Complex<T>>(), shares * scratch_len) };
    let share_spans = spans.div_ceil(shares);
    let mut shares: Vec<_> =
        grad_rows.chunks_mut(share_spans * span_grads).zip(scratch.chunks_mut(scratch_len)).collect();
    batch.workers.for_each(&mut shares, 1, |share, work| {
        let (grad_rows, scratch) = &mut work[0];
        for (index, grad_rows) in (share * share_spans..).zip(grad_rows.chunks_mut(span_grads)) {
            if batch.workers.is_stopped() {
                return;
            }
            let (first, len) = (index * span_len, grad_rows.len() / width * size);
            circuit
                .with_span(batch, first, len, |span| span.backward(&grad_states[first..][..len], scratch, grad_rows));
        }
    });
    Ok(())
}

struct LayeredStates<'a> {
    layers: &'a Layers,
    diagonal: Diagonal<'a>,
    first_bad: AtomicUsize,
}

impl<'a> LayeredStates<'a> {
    fn new(batch: &Batch, layers: &'a Layers) -> Self {
        Self { layers, diagonal: Diagonal::new(batch.plan, &layers.phases), first_bad: usize::MAX.into() }
    }

    fn with_span<T: Real>(&self, mut batch: Batch, first: usize, len: usize, work: impl FnOnce(Span<T>)) {
        if len < TASK / 2 {
            batch.workers = batch.workers.alone();
        }
        // On the heap, since a thread that waits for others takes on more work on the same stack.
        let (mut entries, mut form) = (Aligned::<Complex<T>, BLOCK>::boxed(), Box::new(Form::ZERO));
        if let Some(row) = self.diagonal.fill(&batch, first, &mut entries.0[..len.min(BLOCK)], &mut form) {
            self.first_bad.fetch_min(row, Ordering::Relaxed);
        }
        work(Span { circuit: self, batch, first, entries: &entries.0, form: &form });
    }
}

/// Multiplies each of `values` by the `entry` for its offset. With `from_ones`, the old values count as 1.
#[inline(always)]
fn multiply<T: Real, S: Simd>(
    simd: S,
    values: &mut [Complex<T>],
    from_ones: bool,
    streaming: bool,
    entry: impl Fn(usize) -> Pack<T, S>,
) {
    Pack::update(
        simd,
        values,
        streaming,
        #[inline(always)]
        |at, old| if from_ones { entry(at) } else { entry(at) * old },
    );
}

/// One large state, or up to a block of small ones.
struct Span<'a, T> {
    circuit: &'a LayeredStates<'a>,
    batch: Batch<'a>,
    first: usize,
    /// The diagonal's first block, and the phases from which a large state's other blocks follow.
    entries: &'a [Complex<T>],
    form: &'a Form,
}

impl<T: Real> Span<'_, T> {
    /// `2^(-n/2)` is rounded for odd n, so transforms take turns at the exact powers of two on either side of it.
    fn scale(&self, turn: usize) -> f64 {
        1.0 / (1u64 << ((self.batch.plan.num_qubits + turn % 2) / 2)) as f64
    }

    /// What `scale(0)` lacks to be `2^(-n/2)`.
    fn odd_factor(&self) -> f64 {
        if self.batch.plan.num_qubits % 2 == 1 { FRAC_1_SQRT_2 } else { 1.0 }
    }

    fn evolve(&self, states: &mut [Complex<T>], closing_hadamard: bool) {
        let repeats = self.circuit.layers.repeats;
        let unpaired = match repeats % 2 {
            _ if closing_hadamard => self.scale(1),
            1 => self.odd_factor(),
            _ => 1.0,
        };
        for repeat in 0..repeats {
            let scale = self.scale(repeat) * if repeat == 0 { unpaired } else { 1.0 };
            self.layer(states, repeat == 0, scale, repeat + 1 < repeats || closing_hadamard);
        }
    }

    /// Multiplies the states by `scale D`, and then perhaps transforms them. With `from_ones`, the old amplitudes count
    /// as 1.
    fn layer(&self, states: &mut [Complex<T>], from_ones: bool, scale: f64, then_transform: bool) {
        let workers = self.batch.workers;
        let streaming = workers.streaming && from_ones && !then_transform;
        let (scale, factored) = (T::of(scale), self.circuit.layers.repeats <= MOST_REPEATS_FOR_FACTORS);
        let prepare = |start, block: &mut [Complex<T>]| {
            let factors = &(start > 0 && factored).then(|| self.form.factors(workers, start));
            // These lack a bad row's NaN, but the transforms spread that from the first block.
            let own = (start > 0 && !factored).then(|| self.form.entries(workers, start));
            let entries = own.as_ref().map_or(self.entries, |own| &own.0);
            vectorised!(workers, |simd| match factors {
                None => {
                    let scale = Pack::splat(simd, Complex::from(scale));
                    multiply(
                        simd,
                        block,
                        from_ones,
                        streaming,
                        #[inline(always)]
                        |at| scale * Pack::load(simd, &entries[at..]),
                    );
                }
                Some(Factors { of_low, of_high }) => {
                    for ((run, entries), high) in
                        block.chunks_exact_mut(SIDE).zip(entries.chunks_exact(SIDE)).zip(&of_high.0)
                    {
                        let high = Pack::splat(simd, high * scale);
                        multiply(
                            simd,
                            run,
                            from_ones,
                            streaming,
                            #[inline(always)]
                            |at| high * Pack::load(simd, &of_low.0[at..]) * Pack::load(simd, &entries[at..]),
                        );
                    }
                }
            })
        };
        if then_transform {
            transform(workers, states, self.batch.plan.num_qubits, &prepare);
        } else {
            workers.for_each(states, BLOCK, prepare);
        }
    }

    fn backward(&self, grad_states: &[Complex<T>], scratch: &mut [Complex<T>], grad_rows: &mut [T]) {
        let (Batch { workers, plan, .. }, layers, len) = (self.batch, self.circuit.layers, grad_states.len());
        let (states, rest) = scratch.split_at_mut(len);
        let (adjoints, rest) = rest.split_at_mut(len);
        let by_phase = &mut rest[..len / 2];

        // Both are held conjugated, so that `D` itself undoes a layer.
        self.evolve(states, false);
        workers.for_each(states, TASK, |_, part| part.iter_mut().for_each(|value| *value = value.conj()));
        let conjugate = |offset: usize, part: &mut [Complex<T>]| {
            part.iter_mut().zip(&grad_states[offset..]).for_each(|(adjoint, grad)| *adjoint = grad.conj());
        };
        if layers.closing_hadamard {
            transform(workers, adjoints, plan.num_qubits, &conjugate);
        } else {
            workers.for_each(adjoints, TASK, conjugate);
        }
        for undone in 0..layers.repeats {
            if undone > 0 {
                self.layer(states, false, self.scale(undone), true);
                self.layer(adjoints, false, self.scale(undone + 1), true);
            }
            workers.for_each(bytemuck::cast_slice_mut(by_phase), TASK, |offset, sums: &mut [T]| {
                let pairs = states[offset..].iter().zip(&adjoints[offset..]);
                vectorised!(workers, |_simd| for (sum, (state, adjoint)) in sums.iter_mut().zip(pairs) {
                    *sum = (adjoint.conj() * state).im + if undone == 0 { T::zero() } else { *sum };
                })
            });
        }

        // Real numbers are transformed in pairs, which leaves the lowest bit to do by hand.
        transform(workers, by_phase, plan.num_qubits - 1, &|_, _| {});
        let scale = if layers.closing_hadamard { self.scale(0) * self.odd_factor() } else { 1.0 };
        let (rows, mut grads) = (self.batch.rows_of(self.first, len), [0.0; READ]);
        self.batch.for_each_row(rows.clone(), |row, values| {
            let row = row - rows.start;
            let spectrum = |mask: usize| {
                let Complex { re, im } = by_phase[(row << plan.num_qubits | mask) / 2];
                scale * (re.into() + if mask & 1 == 0 { im } else { -im }.into())
            };
            self.circuit.diagonal.gradient(values, spectrum, &mut grads[..plan.width]);
            grad_rows[row * plan.width..][..plan.width]
                .iter_mut()
                .zip(&grads)
                .for_each(|(grad, &exact)| *grad = T::of(exact));
        });
    }
}
