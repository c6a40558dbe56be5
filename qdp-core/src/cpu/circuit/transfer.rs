//! Copies amplitudes between the states in memory and a group of tiles, whose lanes lie side by side.

use std::cell::Cell;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use num_complex::Complex;
use pulp::Simd;
use qdp_kernels::circuit::CircuitPass;

use super::addresses::row_at;
use super::group::Group;
use super::lanes::{Amplitudes, Lanes, MOST_LANES, Tiles, Wide};
use super::transpose::transposed;
use crate::compiler::combine;
use crate::cpu::simd::prefetch;

/// How many amplitudes are copied for one lane before the next: a cache line or two of the state.
const RUN: usize = 8;
const RUNS_AHEAD: usize = 10;

/// A run's real and imaginary parts for every lane, either lane after lane or with a part in each register.
type Block<T, S> = [<T as Wide>::Vector<S>; 2 * RUN];

/// Where a tile's amplitudes lie in a state.
pub(super) struct Layout<'a> {
    basis: &'a [u32],
    /// The step in an amplitude's index for each place of a tile.
    offsets: Vec<u32>,
    /// Whether each run of places is an aligned run of the state, in an order that is the same for all tiles.
    has_runs: bool,
}

impl<'a> Layout<'a> {
    pub fn new(args: &CircuitPass, basis: &'a [u32]) -> Self {
        let (of_places, of_tiles) = basis.split_at(args.tile_bits as usize);
        let offsets = of_places.iter().fold(vec![0], |mut offsets, step| {
            offsets.extend_from_within(..);
            let half = offsets.len() / 2;
            offsets[half..].iter_mut().for_each(|offset| *offset ^= step);
            offsets
        });
        let has_runs = args.num_qubits == args.position_bits
            && offsets[..RUN].iter().all(|&offset| (offset as usize) < RUN)
            && of_tiles.iter().all(|&step| (step as usize).is_multiple_of(RUN));
        Self { basis, offsets, has_runs }
    }

    /// The offsets of a run. It also prefetches a later run, whose address the processor cannot predict.
    #[inline(always)]
    fn run<A>(&self, number: usize, states: &[(&[A], u32)]) -> &[u32; RUN] {
        let runs = self.offsets.as_chunks::<RUN>().0;
        let later = runs[(number + RUNS_AHEAD).min(runs.len() - 1)][0];
        for &(state, start) in states {
            let run = state.as_ptr().wrapping_add((start ^ later) as usize & !(RUN - 1));
            prefetch(run.cast());
            prefetch(run.wrapping_add(RUN - 1).cast());
        }
        &runs[number]
    }
}

impl<T: Wide, S: Simd> Group<'_, T, S> {
    /// Reads the tiles. If `source` is 0, each state is zero except for its first amplitude, which is `first`. All
    /// amplitudes of a bad row become NaN.
    #[inline(always)]
    pub fn read(&self, source: u64, layout: &Layout, first: T, tiles: &mut Tiles<T, S>) {
        let validity = Lanes::<T, S>::from_fn(self.simd, |lane| self.lanes[lane].table[0].get());
        let none = Lanes::zero(self.simd) * validity;
        if source == 0 {
            let is_first = |lane: usize| self.lanes[lane].first_position == 0;
            let firsts = Lanes::from_fn(self.simd, |lane| if is_first(lane) { first } else { T::zero() });
            tiles.fill([none.1; 2]);
            tiles[0][0] = (firsts * validity).1;
            return;
        }
        let states = self.states(source, layout);
        for (number, tiles) in tiles.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            let offsets = layout.run(number, &states[..self.live]);
            let mut block = Block::<T, S>::zeroed();
            let runs = cast_slice_mut::<_, Complex<T>>(&mut block).as_chunks_mut::<RUN>().0;
            for (run, &(state, start)) in runs.iter_mut().zip(&states[..self.live]) {
                if layout.has_runs {
                    let source = &state[(start ^ offsets[0]) as usize & !(RUN - 1)..][..RUN];
                    run.iter_mut().zip(source).for_each(|(amplitude, source)| *amplitude = source.get());
                    continue;
                }
                for (amplitude, offset) in run.iter_mut().zip(offsets) {
                    // A state may be smaller than a window.
                    *amplitude = state.get((start ^ offset) as usize).map_or(Complex::zeroed(), Cell::get);
                }
            }
            let block = transposed::<T, S, false, _>(block);
            for (place, (stored, &offset)) in tiles.iter_mut().zip(offsets).enumerate() {
                let parts = block.as_chunks().0[if layout.has_runs { offset as usize % RUN } else { place }];
                *stored = Amplitudes::load(self.simd, parts).scaled(validity).stored();
            }
        }
    }

    #[inline(always)]
    pub fn write(&self, target: u64, layout: &Layout, tiles: &Tiles<T, S>) {
        if target == 0 {
            return;
        }
        let states = self.states(target, layout);
        for (number, tiles) in tiles.as_chunks::<RUN>().0.iter().enumerate() {
            let offsets = layout.run(number, &states[..self.live]);
            let mut block = Block::<T, S>::zeroed();
            for (place, (&stored, &offset)) in tiles.iter().zip(offsets).enumerate() {
                block.as_chunks_mut().0[if layout.has_runs { offset as usize % RUN } else { place }] = stored;
            }
            let block = transposed::<T, S, true, _>(block);
            let runs = cast_slice::<_, Complex<T>>(&block).as_chunks::<RUN>().0;
            for (run, &(state, start)) in runs.iter().zip(&states[..self.live]) {
                if layout.has_runs {
                    let target = &state[(start ^ offsets[0]) as usize & !(RUN - 1)..][..RUN];
                    run.iter().zip(target).for_each(|(&amplitude, target)| target.set(amplitude));
                    continue;
                }
                for (&amplitude, offset) in run.iter().zip(offsets) {
                    state.get((start ^ offset) as usize).inspect(|target| target.set(amplitude));
                }
            }
        }
    }

    /// Each lane's state, and the index of its tile's first amplitude.
    #[inline(always)]
    fn states(&self, address: u64, layout: &Layout) -> [(&[Cell<Complex<T>>], u32); MOST_LANES] {
        self.lanes.map(|lane| {
            // SAFETY: the maker of this group vouched for the states, and only this tile's part of each is used.
            let state = unsafe { row_at(address, lane.row, 1 << self.args.num_qubits) };
            (state, combine(layout.basis, lane.first_position))
        })
    }
}
