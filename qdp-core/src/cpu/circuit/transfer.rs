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
use crate::cpu::simd::{prefetch, vectorised};

/// How many amplitudes are copied for one lane before the next: a cache line or two of the state.
const RUN: usize = 8;
const RUNS_AHEAD: usize = 10;

/// A run's real and imaginary parts for every lane, either lane after lane or with a part in each register.
type Block<T, S> = [<T as Wide>::Vector<S>; 2 * RUN];

/// A lane's state, and the index of its tile's first amplitude.
type State<'a, T> = (&'a [Cell<Complex<T>>], u32);

/// Where a tile's amplitudes lie in a state.
pub(super) struct Layout<'a> {
    basis: &'a [u32],
    /// The step in an amplitude's index for each place of a tile.
    offsets: Vec<u32>,
    /// Whether each run of places is an aligned run of the state, in an order that is the same for all tiles.
    has_runs: bool,
    /// If so, the place in the first run for each of its offsets.
    places: [usize; RUN],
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
        let mut places = [0; RUN];
        (0..RUN).for_each(|place| places[offsets[place] as usize % RUN] = place);
        Self { basis, offsets, has_runs, places }
    }

    /// The offsets of a run, and that of a later run to prefetch, whose address the processor cannot predict.
    #[inline(always)]
    fn run(&self, number: usize) -> (&[u32; RUN], u32) {
        let runs = self.offsets.as_chunks::<RUN>().0;
        (&runs[number], runs[(number + RUNS_AHEAD).min(runs.len() - 1)][0])
    }

    /// The place in a run of the amplitude at this index of its aligned run of the state.
    #[inline(always)]
    fn place(&self, offsets: &[u32; RUN], index: usize) -> usize {
        self.places[(index ^ offsets[0] as usize) % RUN] % RUN
    }
}

/// Prefetches the aligned run of a state that has this index.
#[inline(always)]
fn prefetch_run<A>(state: &[A], index: u32) {
    let run = state.as_ptr().cast::<[A; RUN]>().wrapping_add(index as usize / RUN);
    for line in 0..size_of::<[A; RUN]>() / 64 {
        prefetch(run.cast::<u8>().wrapping_add(64 * line));
    }
}

impl<T: Wide, S: Simd> Group<'_, T, S> {
    /// Reads the tiles. If `source` is 0, each state is zero except for its first amplitude, which is `first`. All
    /// amplitudes of a bad row become NaN.
    pub fn read<const PARTS: usize>(&self, source: u64, layout: &Layout, first: T, tiles: &mut Tiles<T, S, PARTS>) {
        vectorised!(@apart self.simd, {
            let validity = Lanes::<T, S>::from_fn(self.simd, |lane| self.lanes[lane].table[0].get());
            if source == 0 {
                let is_first = |lane: usize| self.lanes[lane].first_position == 0;
                let firsts = Lanes::from_fn(self.simd, |lane| if is_first(lane) { first } else { T::zero() });
                tiles.fill([(Lanes::zero(self.simd) * validity).1; PARTS]);
                tiles[0][0] = (firsts * validity).1;
            } else if layout.has_runs {
                self.gather::<true, PARTS>(source, layout, validity, tiles)
            } else {
                self.gather::<false, PARTS>(source, layout, validity, tiles)
            }
        })
    }

    pub fn write<const PARTS: usize>(&self, target: u64, layout: &Layout, tiles: &Tiles<T, S, PARTS>) {
        match (target, layout.has_runs) {
            (0, _) => {}
            (_, true) => vectorised!(@apart self.simd, self.scatter::<true, PARTS>(target, layout, tiles)),
            (_, false) => vectorised!(@apart self.simd, self.scatter::<false, PARTS>(target, layout, tiles)),
        }
    }

    /// With `HAS_RUNS`, a block is indexed only by constants, and so stays in registers.
    #[inline(always)]
    fn gather<const HAS_RUNS: bool, const PARTS: usize>(
        &self,
        source: u64,
        layout: &Layout,
        validity: Lanes<T, S>,
        tiles: &mut Tiles<T, S, PARTS>,
    ) {
        let states = self.states(source, layout);
        for (number, tiles) in tiles.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            let ((offsets, later), mut block) = (layout.run(number), Block::<T, S>::zeroed());
            let runs = cast_slice_mut::<_, Complex<T>>(&mut block).as_chunks_mut::<RUN>().0;
            for (run, &(state, start)) in runs.iter_mut().zip(&states[..if HAS_RUNS { MOST_LANES } else { self.live }])
            {
                prefetch_run(state, start ^ later);
                if HAS_RUNS {
                    let source = &state.as_chunks::<RUN>().0[(start ^ offsets[0]) as usize / RUN];
                    // SAFETY: cells are laid out as their values, and no other thread writes this run.
                    *run = unsafe { source.as_ptr().cast::<[Complex<T>; RUN]>().read() };
                    continue;
                }
                for (amplitude, offset) in run.iter_mut().zip(offsets) {
                    // A state may be smaller than a window.
                    *amplitude = state.get((start ^ offset) as usize).map_or(Complex::zeroed(), Cell::get);
                }
            }
            for (index, &[re, im]) in transposed::<T, S, false, _>(block).as_chunks().0.iter().enumerate() {
                let amplitudes = Amplitudes { re: Lanes(self.simd, re), im: Lanes(self.simd, im) };
                tiles[if HAS_RUNS { layout.place(offsets, index) } else { index }] =
                    amplitudes.scaled(validity).stored();
            }
        }
    }

    #[inline(always)]
    fn scatter<const HAS_RUNS: bool, const PARTS: usize>(
        &self,
        target: u64,
        layout: &Layout,
        tiles: &Tiles<T, S, PARTS>,
    ) {
        let states = self.states(target, layout);
        for (number, tiles) in tiles.as_chunks::<RUN>().0.iter().enumerate() {
            let ((offsets, later), mut block) = (layout.run(number), Block::<T, S>::zeroed());
            for (index, parts) in block.as_chunks_mut().0.iter_mut().enumerate() {
                let stored = tiles[if HAS_RUNS { layout.place(offsets, index) } else { index }];
                let Amplitudes { re, im } = Amplitudes::<T, S, PARTS>::load(self.simd, stored);
                // A bad row's imaginary parts are NaN too.
                *parts = [re.1, if PARTS == 1 { re.mul_add(im, im) } else { im }.1];
            }
            let block = transposed::<T, S, true, _>(block);
            let runs = cast_slice::<_, Complex<T>>(&block).as_chunks::<RUN>().0;
            // Spare lanes come first, so that the last tile's own lane writes over what they leave.
            let states = &states[..if HAS_RUNS { MOST_LANES } else { self.live }];
            for (run, &(state, start)) in runs.iter().zip(states).rev() {
                prefetch_run(state, start ^ later);
                if HAS_RUNS {
                    let target = &state.as_chunks::<RUN>().0[(start ^ offsets[0]) as usize / RUN];
                    // SAFETY: cells are laid out as their values and may be written, and no other thread uses this run.
                    unsafe { target.as_ptr().cast::<[Complex<T>; RUN]>().cast_mut().write(*run) };
                    continue;
                }
                for (&amplitude, offset) in run.iter().zip(offsets) {
                    state.get((start ^ offset) as usize).inspect(|target| target.set(amplitude));
                }
            }
        }
    }

    #[inline(always)]
    fn states(&self, address: u64, layout: &Layout) -> [State<'_, T>; MOST_LANES] {
        self.lanes.map(|lane| {
            // SAFETY: the maker of this group vouched for the states, and only this tile's part of each is used.
            let state = unsafe { row_at(address, lane.row, 1 << self.args.num_qubits) };
            (state, combine(layout.basis, lane.first_position))
        })
    }
}
