//! The product of two large complex matrices, as one of real matrices.
//!
//! Each entry of one factor is copied to all the lanes of a register. The other is packed into *panels*, whose lanes are
//! the real and imaginary parts of neighbouring entries of the result. So no lane ever needs another's value.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use num_complex::Complex;
use pulp::Simd;
use qdp_kernels::gemm::{Gemm, GemmAxis, GemmMatrix, Identity};

use super::addresses::row_at;
use super::lanes::{Lanes, Wide};
use super::tasks::for_each;
use crate::base::error::Result;
use crate::compiler::combine;
use crate::cpu::simd::{prefetch_near, vectorised};
use crate::cpu::workers::Workers;

/// The sums of so many lines are in registers at once.
const HELD_LINES: usize = 6;
/// A task makes so many lines and columns of the result, whose sums stay in the second-level cache.
const TASK_LINES: usize = 85 * HELD_LINES;
const TASK_COLUMN_BYTES: usize = 256;
/// A panel has so many real terms, and stays in the first-level cache.
const PANEL_TERMS: usize = 128;
/// One thread sums so many terms. Slabs are added in order, so the number of threads changes nothing.
const SLAB_TERMS: usize = 2048;

/// The time that so many terms take, counted in amplitudes written.
fn cost(terms: usize) -> usize {
    terms / 8
}

/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn run<T: Wide>(args: &Gemm) -> Result<()> {
    let [down, across] = args.result.axes.map(|axis| axis.steps[0].wrapping_sub(1));
    let swapped = Gemm { left: args.right, right: args.left, result: args.result.transposed(), ..*args };
    let args = if down < across { &swapped } else { args };
    let ([lines, columns], terms) = (args.result.axes.map(|axis| axis.len as usize), args.left.axes[1].len as usize);
    let task_columns = columns.min(TASK_COLUMN_BYTES / size_of::<T>() / parts_of(&args.result));
    let (across, task_cost) =
        (columns.div_ceil(task_columns), cost(lines.min(TASK_LINES) * task_columns * (terms + 8)));
    for_each(lines.div_ceil(TASK_LINES) * across, task_cost, |workers, task| {
        let own = [(task / across, TASK_LINES, lines), (task % across, task_columns, columns)];
        let own = own.map(|(index, len, all)| index * len..all.min((index + 1) * len));
        // SAFETY: the caller vouches for the addresses. The factors are only read, and each task has entries of its own.
        unsafe { Task::<T>::new(args, own) }.run(workers)
    })
}

/// # Safety
/// As for [`run`].
pub(super) unsafe fn identity<T: Wide>(args: &Identity) -> Result<()> {
    for_each(1 << args.bits, 1 << args.bits, |_, line| {
        // SAFETY: the caller vouches for the matrix, and each line is written once.
        let entries = unsafe { row_at::<Complex<T>>(args.matrix, line, 1 << args.bits) };
        entries.iter().for_each(|entry| entry.set(Complex::zeroed()));
        entries[line].set(Complex::from(T::one()));
    })
}

fn parts_of(matrix: &GemmMatrix) -> usize {
    if matrix.is_real == 0 { 2 } else { 1 }
}

fn offsets(axis: &GemmAxis, indices: Range<usize>) -> Vec<usize> {
    // From one index to the next, the bits change up to the lowest that is set.
    let (mut offset, mut changes) = (combine(&axis.steps, indices.start as u32), axis.steps);
    (1..changes.len()).for_each(|bit| changes[bit] ^= changes[bit - 1]);
    let next = |index: usize| {
        let later = offset ^ changes[index.trailing_ones() as usize];
        std::mem::replace(&mut offset, later) as usize
    };
    indices.map(next).collect()
}

/// Some lines of a matrix's entries, as offsets along one axis.
struct Lines {
    offsets: Vec<usize>,
    /// Whether they lie side by side, whatever the offset along the other axis.
    are_packed: bool,
}

impl Lines {
    fn new(matrix: &GemmMatrix, axis: usize, indices: Range<usize>) -> Self {
        let are_packed = indices.len().is_power_of_two() && matrix.has_runs(axis, indices.len().ilog2() as usize);
        Self { offsets: offsets(&matrix.axes[axis], indices), are_packed }
    }

    /// Calls `visit` with the entry of each line at this offset along the other axis, and with an item of `items`.
    #[inline(always)]
    fn zip<'a, A: 'a, I>(&self, all: &'a [A], at: usize, items: impl Iterator<Item = I>, visit: impl Fn(&'a A, I)) {
        if self.are_packed {
            all[self.offsets[0] ^ at..][..self.offsets.len()].iter().zip(items).for_each(|(it, item)| visit(it, item))
        } else {
            self.offsets.iter().zip(items).for_each(|(offset, item)| visit(&all[offset ^ at], item))
        }
    }
}

struct Task<'a, T> {
    args: &'a Gemm,
    factors: [&'a [Complex<T>]; 2],
    /// The left factor's lines, with the last repeated to fill the registers, and the right's.
    lines: Vec<usize>,
    columns: Lines,
    own: [Range<usize>; 2],
}

impl<'a, T: Wide> Task<'a, T> {
    /// # Safety
    /// As for [`run`], and no other task may have any of these entries of the result.
    unsafe fn new(args: &'a Gemm, own: [Range<usize>; 2]) -> Self {
        // SAFETY: the caller vouches for the factors, which nothing writes now.
        let factors =
            [&args.left, &args.right].map(|it| unsafe { std::slice::from_raw_parts(it.start as _, it.len()) });
        let mut lines = offsets(&args.left.axes[0], own[0].clone());
        lines.resize(lines.len().next_multiple_of(HELD_LINES), lines[lines.len() - 1]);
        Self { args, factors, lines, columns: Lines::new(&args.right, 0, own[1].clone()), own }
    }

    fn run(&self, workers: Workers) {
        let terms = self.args.left.axes[1].len as usize;
        let mut slabs = vec![Vec::new(); terms.div_ceil(SLAB_TERMS)];
        workers.for_each(&mut slabs, 1, |slab, sums| {
            let own = slab * SLAB_TERMS..terms.min((slab + 1) * SLAB_TERMS);
            sums[0] = vectorised!(workers, |simd| self.sums(simd, own));
        });
        let Some((sums, later)) = slabs.split_first_mut().filter(|_| !workers.is_stopped()) else { return };
        vectorised!(workers, |_simd| {
            later.iter().for_each(|slab| sums.iter_mut().zip(slab).for_each(|(sum, &share)| *sum += share));
            self.write(sums)
        })
    }

    /// The real numbers of a line of the sums.
    fn width(&self) -> usize {
        self.own[1].len() * parts_of(&self.args.result)
    }

    /// Gives a line of sums for each of `self.lines`. Each is padded to whole panels.
    #[inline(always)]
    fn sums<S: Simd>(&self, simd: S, terms: Range<usize>) -> Vec<T> {
        match (self.width().div_ceil(Lanes::<T, S>::LEN), S::REGISTER_COUNT) {
            (1, _) => self.sums_in_panels::<S, 1>(simd, terms),
            (2, _) | (_, ..32) => self.sums_in_panels::<S, 2>(simd, terms),
            _ => self.sums_in_panels::<S, 4>(simd, terms),
        }
    }

    /// A panel is `WIDE` registers across.
    #[inline(always)]
    fn sums_in_panels<S: Simd, const WIDE: usize>(&self, simd: S, terms: Range<usize>) -> Vec<T> {
        let (Gemm { left, right, .. }, reals) = (self.args, WIDE * Lanes::<T, S>::LEN);
        let (parts, across) = (parts_of(left), self.width().div_ceil(reals));
        let mut sums = vec![T::zero(); self.lines.len() * across * reals];
        let mut panels = vec![[T::Vector::<S>::zeroed(); WIDE]; across * PANEL_TERMS.min(parts * terms.len())];
        for first in terms.clone().step_by(PANEL_TERMS / parts) {
            let own = first..terms.end.min(first + PANEL_TERMS / parts);
            let [of_left, of_right] = [left, right].map(|factor| offsets(&factor.axes[1], own.clone()));
            for (&term, packed) in of_right.iter().zip(panels.chunks_mut(parts * across)) {
                self.pack(term, cast_slice_mut(packed.as_flattened_mut()));
            }
            let groups = self.lines.as_chunks::<HELD_LINES>().0;
            for (group, sums) in sums.chunks_mut(HELD_LINES * across * reals).enumerate() {
                let lines = [group, (group + 1) % groups.len()].map(|group| groups[group]);
                for panel in 0..across {
                    let found = match parts {
                        1 => self.multiply::<S, WIDE, 1>(simd, lines, &of_left, &panels[panel..], across),
                        _ => self.multiply::<S, WIDE, 2>(simd, lines, &of_left, &panels[panel..], across),
                    };
                    for (line, found) in found.iter().enumerate() {
                        let own = &mut sums[(line * across + panel) * reals..][..reals];
                        own.iter_mut().zip(cast_slice::<_, T>(found)).for_each(|(sum, &share)| *sum += share);
                    }
                }
            }
        }
        sums
    }

    /// Writes what the real part of a term of the left factor multiplies, and then what any imaginary part does.
    #[inline(always)]
    fn pack(&self, term: usize, packed: &mut [T]) {
        let Gemm { left, right, result, .. } = self.args;
        let [left_sign, right_sign] = [left, right].map(|it| if it.conjugates == 0 { T::one() } else { -T::one() });
        let right_sign = if right.is_real == 0 { right_sign } else { T::zero() };
        for (part, line) in packed.chunks_mut(packed.len() / parts_of(left)).enumerate() {
            let value = |&Complex { re, im }: &Complex<T>| match part {
                0 => [re, im * right_sign],
                _ => [-im * right_sign * left_sign, re * left_sign],
            };
            if result.is_real == 0 {
                self.columns.zip(self.factors[1], term, line.as_chunks_mut().0.iter_mut(), |it, own| *own = value(it));
            } else {
                self.columns.zip(self.factors[1], term, line.iter_mut(), |it, own| *own = value(it)[0]);
            }
        }
    }

    /// The panel's lines are `pitch` apart. The `next` lines are fetched meanwhile, as the processor cannot foresee them.
    #[inline(always)]
    fn multiply<S: Simd, const WIDE: usize, const PARTS: usize>(
        &self,
        simd: S,
        [lines, next]: [[usize; HELD_LINES]; 2],
        terms: &[usize],
        panel: &[[T::Vector<S>; WIDE]],
        pitch: usize,
    ) -> [[T::Vector<S>; WIDE]; HELD_LINES] {
        let mut sums = [[T::Vector::<S>::zeroed(); WIDE]; HELD_LINES];
        assert!((PARTS * terms.len() - 1) * pitch < panel.len());
        for (index, &term) in terms.iter().enumerate() {
            prefetch_near(self.factors[0].as_ptr().wrapping_add(next[(index % 8).min(HELD_LINES - 1)] ^ term).cast());
            for part in 0..PARTS {
                // SAFETY: the last of these indices was just checked. A check here would keep the sums in memory.
                let rights = unsafe { *panel.get_unchecked((index * PARTS + part) * pitch) };
                for line in 0..HELD_LINES {
                    // SAFETY: the offsets along a matrix's two axes make one of its entries.
                    let entry = unsafe { self.factors[0].get_unchecked(lines[line] ^ term) };
                    let left = Lanes::<T, S>::from_fn(simd, |_| if part == 0 { entry.re } else { entry.im });
                    for register in 0..WIDE {
                        sums[line][register] = T::fused(simd, left.1, rights[register], sums[line][register]);
                    }
                }
            }
        }
        sums
    }

    #[inline(always)]
    fn write(&self, sums: &[T]) {
        let (&Gemm { ref result, adds, .. }, scale) = (self.args, T::of(self.args.scale));
        // SAFETY: the maker of this task vouched for the result, and only this task's entries are used.
        let all = unsafe { row_at::<Complex<T>>(result.start, 0, result.len()) };
        let columns = Lines::new(result, 1, self.own[1].clone());
        let put = |entry: &Cell<Complex<T>>, value| entry.set(if adds == 0 { value } else { entry.get() + value });
        for (at, sums) in
            offsets(&result.axes[0], self.own[0].clone()).into_iter().zip(sums.chunks(sums.len() / self.lines.len()))
        {
            if result.is_real == 0 {
                columns.zip(all, at, sums.as_chunks().0.iter(), |it, &[re, im]| put(it, Complex { re, im } * scale));
            } else {
                columns.zip(all, at, sums.iter(), |it, &re| put(it, Complex::from(re * scale)));
            }
        }
    }
}
