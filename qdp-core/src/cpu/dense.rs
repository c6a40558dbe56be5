//! The dense family: a row, padded, over its norm. All arithmetic is in float64.

use std::ops::{Add, Range};

use bytemuck::cast_slice;
use num_complex::{Complex, Complex64};
use pulp::Simd;

use super::batch::{Batch, READ, first_bad};
use super::simd::{Pack, Real, lanes, narrow, prefetch, vectorised, widen};
use super::workers::TASK;
use crate::starts::{Dense, UNIT_NORM_TOLERANCE};

/// Sums of squares that no overflow or underflow has touched.
const SAFE_SQUARES: Range<f64> = 1e-280..1e280;
/// 2^600, which brings any other row into that range, exactly.
const RESCALE: f64 = f64::from_bits((1023 + 600) << 52);

/// Real numbers that fit the nearest cache once they are converted.
const LONGEST_SHORT_ROW: usize = 4096;
/// Short rows whose norms are found together, so that their square roots overlap.
const GROUP: usize = 16;

pub(super) fn encode<T: Real>(batch: Batch, dense: &Dense, states: &mut [Complex<T>]) -> Option<usize> {
    let size = batch.size();
    batch.workers.split(states, size.max(TASK), first_bad, |first, task| {
        let (rows, mut bad) = (batch.rows_of(first, task.len()), None);
        for_each_group(&batch, dense, rows.clone(), |group, scales| {
            let states = task[(group.rows.start - rows.start) * size..].chunks_mut(size);
            vectorised!(batch.workers, |simd| for (index, (&scale, state)) in scales.iter().zip(states).enumerate() {
                group.row(simd, index).write_state(dense, scale, state);
            });
            let index = scales.iter().position(|scale| scale.inverse_norm.is_nan());
            bad = bad.or(index.map(|index| group.rows.start + index));
        });
        bad
    })
}

pub(super) fn backward<T: Real>(batch: Batch, dense: &Dense, grad_states: &[Complex<T>], grad_rows: &mut [T]) {
    let (size, reals) = (batch.size(), batch.plan.width * batch.parts());
    batch.workers.for_each(grad_rows, TASK.div_ceil(size) * reals, |first, task| {
        for_each_group(&batch, dense, first / reals..(first + task.len()) / reals, |group, scales| {
            let grads = task[group.rows.start * reals - first..].chunks_mut(reals);
            let grads = grad_states[group.rows.start * size..].chunks(size).zip(grads);
            vectorised!(batch.workers, |simd| for (index, (&scale, grads)) in scales.iter().zip(grads).enumerate() {
                group.row(simd, index).write_gradient(dense, scale, grads.0, grads.1);
            })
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

/// A few short rows, converted once, or one long row, which each pass converts again.
struct Group<'a> {
    batch: &'a Batch<'a>,
    rows: Range<usize>,
    converted: Option<&'a [f64]>,
}

fn for_each_group(batch: &Batch, dense: &Dense, rows: Range<usize>, mut visit: impl FnMut(&Group, &[Scale])) {
    let (reals, mut scales) = (batch.plan.width * batch.parts(), [Scale::NAN; GROUP]);
    let mut measure = |rows: Range<usize>, converted: Option<&[f64]>| {
        let (scales, group) = (&mut scales[..rows.len()], Group { batch, rows, converted });
        group.find_scales(dense, scales);
        visit(&group, scales);
    };
    if reals > LONGEST_SHORT_ROW {
        return rows.for_each(|row| measure(row..row + 1, None));
    }
    batch.read_long::<LONGEST_SHORT_ROW>(rows, batch.plan.width, |first, run| {
        for (first, group) in (first..).step_by(GROUP).zip(run.chunks(GROUP * reals)) {
            measure(first..first + group.len() / reals, Some(group));
        }
    });
}

impl Group<'_> {
    #[inline(always)]
    fn row<S: Simd>(&self, simd: S, index: usize) -> Row<'_, S> {
        let (batch, reals) = (self.batch, self.batch.plan.width * self.batch.parts());
        let converted = self.converted.map(|group| &group[index * reals..][..reals]);
        Row { simd, batch, first_value: (self.rows.start + index) * batch.plan.width, converted }
    }

    fn find_scales(&self, dense: &Dense, scales: &mut [Scale]) {
        vectorised!(self.batch.workers, |simd| for (index, scale) in scales.iter_mut().enumerate() {
            *scale = self.row(simd, index).scale(dense);
        })
    }
}

struct Row<'a, S> {
    simd: S,
    batch: &'a Batch<'a>,
    first_value: usize,
    converted: Option<&'a [f64]>,
}

impl<S: Simd> Row<'_, S> {
    /// Calls `visit(first_column, reals)` for runs that cover those of `columns` that the row has.
    fn read(&self, columns: Range<usize>, mut visit: impl FnMut(usize, &[f64])) {
        let values = self.first_value + columns.start..self.first_value + columns.end.min(self.batch.plan.width);
        if !values.is_empty() {
            self.batch.read(values, 1, |first, reals| visit(first - self.first_value, reals));
        }
    }

    /// Adds up `term(first_column, reals)` over the row.
    #[inline(always)]
    fn sum(&self, term: impl Fn(usize, &[f64]) -> f64 + Sync + Copy) -> f64 {
        if let Some(reals) = self.converted {
            return term(0, reals);
        }
        self.batch.workers.reduce(self.batch.plan.width, f64::add, move |columns| {
            let mut sum = 0.0;
            self.read(columns, |column, reals| sum += vectorised!(@with self.simd, term(column, reals)));
            sum
        })
    }

    /// Calls `write(first_column, reals, part)` for parts that cover `output`, which has `per_column` items for
    /// each column. A part may reach past the row's end, and so have fewer values or none.
    #[inline(always)]
    fn fill<O: Send>(
        &self,
        output: &mut [O],
        per_column: usize,
        write: impl Fn(usize, &[f64], &mut [O]) + Sync + Copy,
    ) {
        if let Some(reals) = self.converted.filter(|_| output.len() <= TASK) {
            return write(0, reals, output);
        }
        self.batch.workers.for_each(output, TASK, move |offset, mut rest| {
            let (columns, run_len) =
                (offset / per_column..(offset + rest.len()) / per_column, READ / self.batch.parts());
            self.read(columns.clone(), |column, reals| {
                let part = rest.split_off_mut(..rest.len().min(run_len * per_column)).unwrap_or_default();
                vectorised!(@with self.simd, write(column, reals, part));
            });
            vectorised!(@with self.simd, write(columns.end - rest.len() / per_column, &[], rest));
        });
    }

    /// NaN for a bad row.
    #[inline(always)]
    fn scale(&self, dense: &Dense) -> Scale {
        let (mut rescale, mut squares) = (1.0, self.squares(dense, 1.0));
        if !SAFE_SQUARES.contains(&squares) {
            rescale = if squares < 1.0 { RESCALE } else { 1.0 / RESCALE };
            squares = self.squares(dense, rescale);
            if dense.requires_unit_norm || !squares.is_normal() {
                return Scale::NAN;
            }
        }
        let norm = squares.sqrt();
        if dense.requires_unit_norm && (norm - 1.0).abs() > UNIT_NORM_TOLERANCE {
            return Scale::NAN;
        }
        Scale { rescale, inverse_norm: 1.0 / norm }
    }

    #[inline(always)]
    fn squares(&self, dense: &Dense, rescale: f64) -> f64 {
        let (simd, square) = (self.simd, move |value: f64, _: f64| (value * rescale) * (value * rescale));
        let values = self.sum(
            #[inline(always)]
            move |_, reals| sum_pairs(simd, reals, reals, square),
        );
        match self.batch.size() - self.batch.plan.width {
            0 => values,
            padded => values + padded as f64 * (dense.pad * rescale).norm_sqr(),
        }
    }

    #[inline(always)]
    fn write_state<T: Real>(&self, dense: &Dense, scale: Scale, state: &mut [Complex<T>]) {
        let (simd, is_real, streaming) = (self.simd, self.batch.parts() == 1, self.batch.workers.streaming);
        let (pad, len) = (narrow(scale.amplitude(dense.pad)), Pack::<T, S>::LEN);
        self.fill(
            state,
            1,
            #[inline(always)]
            move |column, reals, part| {
                // Reading and writing overlap only if later input is fetched between these stores.
                let (later, step) = self.batch.later_input(self.first_value + column);
                let (pairs, mut done) = (reals.as_chunks().0, 0);
                let amplitude = |column: usize| {
                    let value = match is_real {
                        true => reals.get(column).map(|&re| Complex64::from(re)),
                        false => pairs.get(column).map(|&[re, im]| Complex64::new(re, im)),
                    };
                    value.map_or(pad, |value| narrow(scale.amplitude(value)))
                };
                if part.len() < len {
                    return part.iter_mut().enumerate().for_each(|(column, target)| *target = amplitude(column));
                }
                if !is_real {
                    for (reals, target) in reals.chunks_exact(2 * len).zip(part.chunks_exact_mut(len)) {
                        prefetch(later.wrapping_add(done * step));
                        Pack::from_parts(simd, |index| scale.apply(reals[index])).put(target, streaming);
                        done += len;
                    }
                } else if !scale.inverse_norm.is_nan() {
                    for (reals, target) in reals.chunks_exact(len).zip(part.chunks_exact_mut(len)) {
                        prefetch(later.wrapping_add(done * step));
                        Pack::from_reals(simd, |lane| scale.apply(reals[lane])).put(target, streaming);
                        done += len;
                    }
                }
                let columns = if is_real { reals.len() } else { pairs.len() };
                while done < columns {
                    Pack::from_fn(simd, |lane| amplitude(done + lane)).put(&mut part[done..], streaming);
                    done += len;
                }
                for target in part[done..].chunks_exact_mut(len) {
                    Pack::splat(simd, pad).put(target, streaming);
                }
            },
        );
    }

    /// `(G - ψ Re<G, ψ>) / norm`
    #[inline(always)]
    fn write_gradient<T: Real>(&self, dense: &Dense, scale: Scale, grad_state: &[Complex<T>], grad_row: &mut [T]) {
        let (simd, parts, pad) = (self.simd, self.batch.parts(), scale.amplitude(dense.pad));
        let mut along = self.sum(
            #[inline(always)]
            move |column, reals| match parts {
                1 => sum_pairs(simd, reals, &grad_state[column..], |value, g| scale.apply(value) * g.re.into()),
                _ => sum_pairs(simd, reals, cast_slice(&grad_state[column..]), |value, g: T| {
                    scale.apply(value) * g.into()
                }),
            },
        );
        if pad != Complex64::ZERO {
            let padded = &grad_state[self.batch.plan.width..];
            let overlap = |range: Range<usize>| padded[range].iter().map(|&g| (widen(g).conj() * pad).re).sum();
            along += self.batch.workers.reduce(padded.len(), f64::add, overlap);
        }
        let project = move |value: f64, g: T| T::of(scale.apply(g.into() - scale.apply(value) * along));
        self.fill(
            grad_row,
            parts,
            #[inline(always)]
            move |column, reals, grads| {
                let (pairs, incoming) = (grads.iter_mut().zip(reals), &grad_state[column..]);
                if parts == 1 {
                    for ((grad, &value), g) in pairs.zip(incoming) {
                        *grad = project(value, g.re);
                    }
                } else {
                    for ((grad, &value), &g) in pairs.zip(cast_slice(incoming)) {
                        *grad = project(value, g);
                    }
                }
            },
        );
    }
}

/// Sums `term` over two slices, in an order that depends only on the length.
#[inline(always)]
fn sum_pairs<S: Simd, V: Copy>(simd: S, reals: &[f64], others: &[V], term: impl Fn(f64, V) -> f64) -> f64 {
    let (len, mut sums) = (S::F64_LANES, [simd.splat_f64s(0.0); 2]);
    for (reals, others) in reals.chunks_exact(2 * len).zip(others.chunks_exact(2 * len)) {
        for (start, sum) in [0, len].into_iter().zip(&mut sums) {
            *sum = simd.add_f64s(*sum, lanes(|lane| term(reals[start + lane], others[start + lane])));
        }
    }
    let whole = reals.len() / (2 * len) * (2 * len);
    let sum = if whole == 0 { 0.0 } else { simd.reduce_sum_f64s(simd.add_f64s(sums[0], sums[1])) };
    reals[whole..].iter().zip(&others[whole..]).fold(sum, |sum, (&value, &other)| sum + term(value, other))
}
