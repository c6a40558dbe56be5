//! The dense family: a row, padded, over its norm. All arithmetic is in float64.

use std::ops::{Add, Range};

use num_complex::{Complex, Complex64};
use pulp::Simd;

use super::batch::{Batch, READ, first_bad};
use super::simd::{Pack, Real, narrow, vectorised, widen};
use super::workers::TASK;
use crate::plan::{Dense, UNIT_NORM_TOLERANCE};

/// Sums of squares that no overflow or underflow has touched.
const SAFE_SQUARES: Range<f64> = 1e-280..1e280;
/// 2^600, which brings any other row into that range, exactly.
const RESCALE: f64 = f64::from_bits((1023 + 600) << 52);

pub(super) fn encode<T: Real>(batch: Batch, dense: &Dense, states: &mut [Complex<T>]) -> Option<usize> {
    let size = batch.size();
    batch.workers.split(states, size.max(TASK), first_bad, |first, task| {
        let (rows, mut bad) = (batch.rows_of(first, task.len()), None);
        for_each_row(&batch, rows.clone(), |row| {
            let scale = row.scale(dense).unwrap_or_else(|| {
                bad.get_or_insert(row.index);
                Scale::NAN
            });
            row.write_state(dense, scale, &mut task[(row.index - rows.start) * size..][..size]);
        });
        bad
    })
}

/// `(G - ψ Re<G, ψ>) / norm`
pub(super) fn backward<T: Real>(batch: Batch, dense: &Dense, grad_states: &[Complex<T>], grad_rows: &mut [T]) {
    let (size, parts) = (batch.size(), batch.parts());
    let reals = batch.plan.width * parts;
    batch.workers.for_each(grad_rows, TASK.div_ceil(size) * reals, |first, task| {
        for_each_row(&batch, first / reals..(first + task.len()) / reals, |row| {
            let (grad_state, scale) =
                (&grad_states[row.index * size..][..size], row.scale(dense).unwrap_or(Scale::NAN));
            let along = row.overlap(dense, scale, grad_state);
            batch.workers.for_each(&mut task[row.index * reals - first..][..reals], TASK, |first, grads| {
                row.read(first / parts..(first + grads.len()) / parts, |column, values| {
                    let (grads, incoming) = (&mut grads[column * parts - first..], &grad_state[column..]);
                    vectorised!(batch.workers, |_simd| {
                        let project =
                            |incoming: T, value| T::of(scale.apply(incoming.into() - scale.apply(value) * along));
                        let pairs = grads.iter_mut().zip(values);
                        if parts == 1 {
                            pairs.zip(incoming).for_each(|((grad, &value), g)| *grad = project(g.re, value));
                        } else {
                            let incoming: &[T] = bytemuck::cast_slice(incoming);
                            pairs.zip(incoming).for_each(|((grad, &value), &g)| *grad = project(g, value));
                        }
                    })
                });
            });
        });
    });
}

/// Division by a norm, in two steps because the norm or its inverse may lie outside float64.
#[derive(Clone, Copy)]
struct Scale {
    rescale: f64,
    inverse_norm: f64,
}

impl Scale {
    const NAN: Self = Self { rescale: f64::NAN, inverse_norm: f64::NAN };

    #[inline(always)]
    fn apply(self, value: f64) -> f64 {
        value * self.rescale * self.inverse_norm
    }

    #[inline(always)]
    fn amplitude(self, value: Complex64) -> Complex64 {
        Complex64::new(self.apply(value.re), self.apply(value.im))
    }
}

struct Row<'a> {
    batch: &'a Batch<'a>,
    index: usize,
    /// A short row is converted once; a long one on each pass.
    converted: Option<&'a [f64]>,
}

#[inline(always)]
fn for_each_row(batch: &Batch, rows: Range<usize>, mut visit: impl FnMut(Row)) {
    if batch.plan.width * batch.parts() <= READ {
        batch.for_each_row(rows, |index, reals| visit(Row { batch, index, converted: Some(reals) }));
    } else {
        rows.for_each(|index| visit(Row { batch, index, converted: None }));
    }
}

impl Row<'_> {
    /// Calls `visit(first_column, reals)` for runs that cover those of `columns` that the row has.
    #[inline(always)]
    fn read(&self, columns: Range<usize>, mut visit: impl FnMut(usize, &[f64])) {
        let width = self.batch.plan.width;
        let start = self.index * width;
        match self.converted {
            _ if columns.start >= width => {}
            Some(reals) => visit(0, reals),
            None => self.batch.read(start + columns.start..start + columns.end.min(width), 1, |first, reals| {
                visit(first - start, reals);
            }),
        }
    }

    /// Adds up `term(first_column, reals)` over the row.
    #[inline(always)]
    fn sum(&self, term: impl Fn(usize, &[f64]) -> f64 + Sync) -> f64 {
        self.batch.workers.reduce(self.batch.plan.width, f64::add, |columns| {
            let mut sum = 0.0;
            self.read(columns, |column, reals| sum += term(column, reals));
            sum
        })
    }

    /// `None` for a bad row.
    #[inline(always)]
    fn scale(&self, dense: &Dense) -> Option<Scale> {
        let (mut rescale, mut squares) = (1.0, self.squares(dense, 1.0));
        if !SAFE_SQUARES.contains(&squares) {
            rescale = if squares < 1.0 { RESCALE } else { 1.0 / RESCALE };
            squares = self.squares(dense, rescale);
        }
        let norm = squares.sqrt();
        let unit = rescale == 1.0 && (norm - 1.0).abs() <= UNIT_NORM_TOLERANCE;
        (squares.is_normal() && (unit || !dense.requires_unit_norm))
            .then(|| Scale { rescale, inverse_norm: 1.0 / norm })
    }

    #[inline(always)]
    fn squares(&self, dense: &Dense, rescale: f64) -> f64 {
        let padding = match self.batch.size() - self.batch.plan.width {
            0 => 0.0,
            count => count as f64 * (dense.pad * rescale).norm_sqr(),
        };
        let square = move |value: f64, _: f64| (value * rescale) * (value * rescale);
        padding + self.sum(|_, reals| vectorised!(self.batch.workers, |_simd| sum_pairs(reals, reals, square)))
    }

    /// `Re<G, ψ>`
    fn overlap<T: Real>(&self, dense: &Dense, scale: Scale, grad_state: &[Complex<T>]) -> f64 {
        let Batch { workers, plan, .. } = *self.batch;
        let (padded, pad) = (&grad_state[plan.width..], scale.amplitude(dense.pad));
        let padding = workers.reduce(if pad == Complex64::ZERO { 0 } else { padded.len() }, f64::add, |range| {
            padded[range].iter().map(|&g| (widen(g).conj() * pad).re).sum()
        });
        let values = self.sum(|column, reals| {
            vectorised!(workers, |_simd| match self.batch.parts() {
                1 => sum_pairs(reals, &grad_state[column..], |value, g| scale.apply(value) * g.re.into()),
                _ => sum_pairs(reals, bytemuck::cast_slice(&grad_state[column..]), |value, g: T| {
                    scale.apply(value) * g.into()
                }),
            })
        });
        values + padding
    }

    #[inline(always)]
    fn write_state<T: Real>(&self, dense: &Dense, scale: Scale, state: &mut [Complex<T>]) {
        let Batch { workers, plan, .. } = *self.batch;
        let (pad, streaming) = (narrow(scale.amplitude(dense.pad)), workers.streaming);
        workers.for_each(state, TASK, |first, task| {
            let mut written = 0;
            self.read(first..first + task.len(), |column, reals| {
                let part = &mut task[column - first..];
                written += vectorised!(workers, |simd| match self.batch.parts() {
                    1 => write(
                        simd,
                        reals,
                        |re| narrow(Complex64::new(scale.apply(re), scale.rescale * 0.0)),
                        pad,
                        part,
                        streaming
                    ),
                    _ => write(simd, bytemuck::cast_slice(reals), |z| narrow(scale.amplitude(z)), pad, part, streaming),
                });
            });
            if plan.width < first + task.len() {
                let rest = &mut task[written..];
                vectorised!(workers, |simd| {
                    let pad = Pack::splat(simd, pad);
                    Pack::update(simd, rest, streaming, |_, _| pad);
                })
            }
        });
    }
}

/// Sums `term` over two slices, in lanes whose order of addition depends only on the length.
#[inline(always)]
fn sum_pairs<V: Copy>(reals: &[f64], others: &[V], term: impl Fn(f64, V) -> f64) -> f64 {
    const LANES: usize = 16;
    let ((packs, rest), (other_packs, other_rest)) =
        (reals.as_chunks::<LANES>(), others[..reals.len()].as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (pack, others) in packs.iter().zip(other_packs) {
        for lane in 0..LANES {
            sums[lane] += term(pack[lane], others[lane]);
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] += sums[lane + half];
        }
    }
    rest.iter().zip(other_rest).fold(sums[0], |sum, (&value, &other)| sum + term(value, other))
}

/// Writes the amplitudes of `values`, padded to whole packs, and says how many that makes.
#[inline(always)]
fn write<T: Real, S: Simd, V: Copy>(
    simd: S,
    values: &[V],
    amplitude: impl Fn(V) -> Complex<T>,
    pad: Complex<T>,
    state: &mut [Complex<T>],
    streaming: bool,
) -> usize {
    let len = Pack::<T, S>::LEN;
    let (whole, rest) = values.split_at(values.len() / len * len);
    for (values, target) in whole.chunks_exact(len).zip(state.chunks_exact_mut(len)) {
        Pack::from_fn(simd, |lane| amplitude(values[lane])).put(target, streaming);
    }
    let padded = |lane: usize| rest.get(lane).map_or(pad, |&value| amplitude(value));
    if state.len() < len {
        state.iter_mut().enumerate().for_each(|(lane, target)| *target = padded(lane));
    } else if !rest.is_empty() {
        Pack::from_fn(simd, padded).put(&mut state[whole.len()..], streaming);
    }
    values.len().next_multiple_of(len).min(state.len())
}
