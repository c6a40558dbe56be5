//! The tiles that one thread works on together, one in each lane of a vector.

use std::cell::Cell;

use pulp::Simd;
use qdp_kernels::circuit::{CircuitPass, NONE, Parity, Stage, WindowOp};

use super::addresses::row_at;
use super::lanes::{Lanes, MOST_LANES, Wide};
use super::reached::Reached;
use crate::compiler::{Tables, is_odd};
use crate::cpu::workers::Workers;

/// One lane's tile.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a, T> {
    pub row: usize,
    pub first_position: u32,
    pub table: &'a [Cell<T>],
    /// Empty for a spare lane.
    pub sums: &'a [Cell<T>],
}

/// An op's controls, each with the mask of lanes that [`Group::odd_lanes`] gives for it.
pub(super) struct Controls<'a> {
    pub all: Vec<(&'a Parity, u32)>,
    /// The mask of the lanes in which the op acts at all.
    pub lanes: u32,
}

impl Controls<'_> {
    /// The mask of the lanes in which they let a place through.
    #[inline(always)]
    pub fn lanes_at(&self, place: u32) -> u32 {
        let mut active = self.lanes;
        for &(control, odd) in &self.all {
            active &= if (control.pattern() & 1 == 1) != is_odd(control.mask, place) { !odd } else { odd };
        }
        active
    }
}

pub(super) struct Group<'a, T, S> {
    pub simd: S,
    pub tables: &'a Tables,
    pub args: &'a CircuitPass,
    pub reached: &'a Reached,
    /// Only the first `live` lanes have tiles. The others are spare: they repeat the last tile, and have no sums.
    pub lanes: [Lane<'a, T>; MOST_LANES],
    pub live: usize,
    workers: Workers<'a>,
}

impl<'a, T: Wide, S: Simd> Group<'a, T, S> {
    /// The tiles that may hold anything but zeros are numbered first, over all the rows, so that they share vectors.
    ///
    /// # Safety
    /// The addresses must be valid, as `addresses.rs` describes, and no other group may have any of these tiles.
    #[inline]
    pub unsafe fn new(
        simd: S,
        workers: Workers<'a>,
        tables: &'a Tables,
        args: &'a CircuitPass,
        reached: &'a Reached,
        tiles: std::ops::Range<usize>,
    ) -> Self {
        let (count, bits) = (args.count as usize, args.position_bits - args.tile_bits);
        let live_bits = args.live_bits - args.tile_bits;
        let lanes = std::array::from_fn(|lane| {
            let number = (tiles.start + lane).min(tiles.end - 1);
            let (row, tile) = match number.checked_sub(count << live_bits) {
                None => (number >> live_bits, number % (1 << live_bits)),
                Some(rest) => (rest % count, rest / count + (1 << live_bits)),
            };
            let sums = if lane < tiles.len() { args.sums } else { 0 };
            // SAFETY: the row's table is only read, and the sums are this tile's own.
            let (table, sums) = unsafe {
                let sums = row_at(sums, row << bits | tile, args.num_sums as usize);
                (row_at(args.table, row, args.num_entries as usize), sums)
            };
            Lane { row, first_position: (tile as u32) << args.tile_bits, table, sums }
        });
        Self { simd, tables, args, reached, lanes, live: tiles.len(), workers }
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.workers.is_stopped()
    }

    #[inline]
    pub fn parities(&self, op: &WindowOp) -> &'a [Parity] {
        &self.tables.parities[op.first as usize..][..op.count.into()]
    }

    #[inline(always)]
    pub fn controls(&self, controls: &'a [Parity]) -> Controls<'a> {
        let all = controls.iter().map(|control| (control, self.odd_lanes(control.mask))).collect();
        Controls { all, lanes: Lanes::<T, S>::ALL }
    }

    /// The lanes whose tile's number has odd parity under this mask. Their signs and controls are the opposite of those
    /// in a row's first tile.
    #[inline(always)]
    pub fn odd_lanes(&self, mask: u32) -> u32 {
        if mask >> self.args.tile_bits == 0 {
            return 0;
        }
        let lanes = self.lanes[..Lanes::<T, S>::LEN].iter().enumerate();
        lanes.map(|(number, lane)| u32::from(is_odd(mask, lane.first_position)) << number).sum()
    }

    /// The lanes in which a gate's qubit is 1 at the lower place of a pair, so that the two amplitudes trade roles.
    #[inline(always)]
    pub fn swapped_lanes(&self, stage: &Stage, gate: &WindowOp) -> u32 {
        self.odd_lanes(stage.selectors[gate.bit()])
    }

    /// Writes some neighbouring sums of each lane.
    #[inline(always)]
    pub fn put_sums<const LEN: usize>(&self, first: u32, of_lanes: &[[T; LEN]]) {
        for (lane, values) in self.lanes[..self.live].iter().zip(of_lanes) {
            let sums = &lane.sums[(first - self.args.first_sum) as usize..][..LEN];
            sums.iter().zip(*values).for_each(|(sum, value)| sum.set(value));
        }
    }

    #[inline(always)]
    pub fn put_sum(&self, index: u32, value: impl Fn(usize) -> T) {
        if index != NONE {
            for (number, lane) in self.lanes[..self.live].iter().enumerate() {
                lane.sums[(index - self.args.first_sum) as usize].set(value(number));
            }
        }
    }
}
