//! The tiles that one thread works on together, one in each lane of a vector, and their copies to and from memory.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::Simd;
use qdp_kernels::circuit::{WINDOW, WINDOW_BITS};
use qdp_kernels::mixed::{MixedPass, WordPlace};

use crate::compiler::{MixedTables, combine};
use crate::cpu::circuit::addresses::row_at;
use crate::cpu::circuit::heads::Either;
use crate::cpu::circuit::lanes::{Lanes, MOST_LANES, Wide};
use crate::cpu::circuit::transpose::transposed;
use crate::cpu::simd::prefetch;

const RUNS_AHEAD: usize = 4;

pub(super) type Tiles<T, S> = [<T as Wide>::Vector<S>];

/// The address and the place of each index in a tile, as those within a *run* of 16 and those of each run's first.
pub(super) struct Layout {
    within: [[u32; 2]; WINDOW],
    runs: Vec<[u32; 2]>,
}

impl Layout {
    pub fn new(args: &MixedPass) -> Self {
        let both =
            |index: u32| [&args.basis[..], &args.places].map(|steps| combine(&steps[..args.tile_bits as usize], index));
        let runs = (0..1 << args.tile_bits).step_by(WINDOW).map(both).collect();
        Self { within: std::array::from_fn(|index| both(index as u32)), runs }
    }

    fn has_whole_runs(&self) -> bool {
        self.within[WINDOW - 1][0] >> WINDOW_BITS == 0
    }
}

/// One lane's tile.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a, T> {
    row: usize,
    tile: u32,
    pub first_address: u32,
    pub entries: &'a [Cell<T>],
    /// Empty for a spare lane.
    pub sums: &'a [Cell<T>],
    head: Either<'a>,
}

pub(super) struct Group<'a, T: Wide, S: Simd> {
    pub simd: S,
    pub tables: &'a MixedTables,
    pub args: &'a MixedPass,
    /// Only the first `live` lanes have tiles. The others are spare: they repeat the last tile, and are not written.
    pub lanes: [Lane<'a, T>; MOST_LANES],
    pub live: usize,
    first_tile: usize,
}

impl<'a, T: Wide, S: Simd> Group<'a, T, S> {
    /// # Safety
    /// The addresses must be valid, and no other group may have any of these tiles. The first must be a multiple of the
    /// number of lanes.
    #[inline]
    pub unsafe fn new(simd: S, tables: &'a MixedTables, args: &'a MixedPass, tiles: Range<usize>) -> Self {
        let (bits, rows) = (args.address_bits - args.tile_bits, &args.rows);
        let lanes = std::array::from_fn(|lane| {
            let number = (tiles.start + lane).min(tiles.end - 1);
            let (row, tile) = (number >> bits, (number % (1 << bits)) as u32);
            let first_address = combine(&args.basis[args.tile_bits as usize..][..bits as usize], tile);
            let sums = if lane < tiles.len() { rows.sensitivities } else { 0 };
            // SAFETY: the row's entries and head are only read, and the sums are this tile's own.
            unsafe {
                let (entries, sums) = (
                    row_at(rows.entries, row, rows.num_entries as usize),
                    row_at(sums, number, rows.num_sensitivities as usize),
                );
                Lane { row, tile, first_address, entries, sums, head: Either::head(&rows.heads, row) }
            }
        });
        Self { simd, tables, args, lanes, live: tiles.len(), first_tile: tiles.start }
    }

    /// This group's part of a slot, which has room for whole groups.
    #[inline(always)]
    pub fn saved(&self, slot: u32) -> &'a [Cell<T::Vector<S>>] {
        let first = u64::from(slot) * self.args.slot_len + ((self.first_tile as u64) << self.args.tile_bits);
        // SAFETY: the maker of this group vouched for the slots, which are aligned, and this part is the group's own.
        unsafe { row_at(self.args.saved + first * size_of::<T>() as u64, 0, 1 << self.args.tile_bits) }
    }

    #[inline(always)]
    fn state(&self, address: u64, lane: &Lane<T>) -> &'a [Cell<T>] {
        // SAFETY: the maker of this group vouched for the states, and only this tile's part of each is used.
        unsafe { row_at(address, lane.row, 1 << self.args.address_bits) }
    }

    /// Reads the tiles. If `source` is 0, they are those of the start with `start` in the place of 1. All values of a
    /// bad row become NaN.
    #[inline(always)]
    pub fn read(&self, source: u64, layout: &Layout, start: T, tiles: &mut Tiles<T, S>) {
        let validity = Lanes::<T, S>::from_fn(self.simd, |lane| T::of(self.lanes[lane].head.get(0)));
        if source == 0 {
            let is_in_start = |address: u32| address & !self.args.start_mask == 0;
            let firsts =
                Lanes::from_fn(
                    self.simd,
                    |lane| if is_in_start(self.lanes[lane].first_address) { start } else { T::zero() },
                );
            tiles.fill((Lanes::zero(self.simd) * validity).1);
            for [_, first] in layout.runs.iter().filter(|run| is_in_start(run[0])) {
                for [_, place] in layout.within.iter().filter(|within| is_in_start(within[0])) {
                    tiles[(first ^ place) as usize] = (firsts * validity).1;
                }
            }
            return;
        }
        for (number, &[address, first]) in layout.runs.iter().enumerate() {
            let (mut block, later) =
                ([T::Vector::<S>::zeroed(); WINDOW], layout.runs[(number + RUNS_AHEAD) % layout.runs.len()][0]);
            let runs = cast_slice_mut::<_, T>(&mut block).as_chunks_mut::<WINDOW>().0;
            for (run, lane) in runs.iter_mut().zip(&self.lanes[..self.live]) {
                let state = &self.state(source, lane)[lane.first_address as usize..];
                prefetch(state.as_ptr().wrapping_add(later as usize).cast());
                let state = &state[address as usize..];
                if layout.has_whole_runs() {
                    run.iter_mut().zip(&state[..WINDOW]).for_each(|(value, source)| *value = source.get());
                } else {
                    run.iter_mut()
                        .zip(&layout.within)
                        .for_each(|(value, within)| *value = state[within[0] as usize].get());
                }
            }
            for (values, [_, place]) in transposed::<T, S, false, _>(block).into_iter().zip(&layout.within) {
                tiles[(first ^ place) as usize] = (Lanes(self.simd, values) * validity).1;
            }
        }
    }

    #[inline(always)]
    pub fn write(&self, target: u64, layout: &Layout, tiles: &Tiles<T, S>) {
        for &[address, first] in layout.runs.iter().filter(|_| target != 0) {
            let mut block = [T::Vector::<S>::zeroed(); WINDOW];
            block
                .iter_mut()
                .zip(&layout.within)
                .for_each(|(values, [_, place])| *values = tiles[(first ^ place) as usize]);
            let block = transposed::<T, S, true, _>(block);
            for (run, lane) in cast_slice::<_, T>(&block).as_chunks::<WINDOW>().0.iter().zip(&self.lanes[..self.live]) {
                let state = &self.state(target, lane)[(lane.first_address | address) as usize..];
                if layout.has_whole_runs() {
                    run.iter().zip(&state[..WINDOW]).for_each(|(&value, target)| target.set(value));
                } else {
                    run.iter().zip(&layout.within).for_each(|(&value, within)| state[within[0] as usize].set(value));
                }
            }
        }
    }

    /// Writes the values of the words that lie in the tiles or, backward, adds the gradients by them.
    pub fn exchange_words(&self, goes_back: bool, tiles: &mut Tiles<T, S>) {
        let (words, values) = (&self.tables.words[..self.args.num_words as usize], cast_slice_mut::<_, T>(tiles));
        for (number, lane) in self.lanes[..self.live].iter().enumerate() {
            // SAFETY: the maker of this group vouched for the words' values, and only this tile's are written.
            let results =
                unsafe { Either::at(self.args.word_values, lane.row, words.len(), self.args.rows.heads.is_single) };
            let own = words.iter().enumerate().skip(words.partition_point(|word| word.tile < lane.tile));
            for (word, &WordPlace { place, .. }) in own.take_while(|word| word.1.tile == lane.tile) {
                let value = &mut values[place as usize * Lanes::<T, S>::LEN + number];
                if goes_back { *value += T::of(lane.head.get(1 + word)) } else { results.set(word, (*value).into()) }
            }
        }
    }
}
