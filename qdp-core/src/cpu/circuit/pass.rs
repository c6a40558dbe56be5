//! One pass of a circuit over memory. A thread gathers a tile for each lane of a vector, from one row or from
//! several, applies the stages' ops to them all at once, and scatters them back.

use std::cell::Cell;

use num_complex::Complex;
use pulp::Simd;
use qdp_kernels::circuit::{CircuitPass, NONE, Parity, WindowOp};

use super::lanes::{Lanes, MOST_LANES, Stored, Wide};
use super::ops::Staged;
use super::reached::Reached;
use super::row_at;
use super::transfer::Layout;
use crate::array::HostBuffer;
use crate::base::error::Result;
use crate::cpu::simd::vectorised;
use crate::cpu::workers::{TASK, Workers};
use crate::plan::circuit::{Program, is_odd};
use crate::stages::Direction;

/// What a pass of so many ops costs for each amplitude, in amplitudes written.
pub(super) fn amplitude_cost(ops: usize, direction: Direction) -> usize {
    (8 + ops) / if direction == Direction::Forward { 4 } else { 1 }
}

/// # Safety
/// As for `launch_in`.
pub(super) unsafe fn run<T: Wide>(
    program: &Program,
    direction: Direction,
    args: &CircuitPass,
    has_start: bool,
) -> Result<()> {
    let stages = &program.stages[args.stages[0] as usize..args.stages[1] as usize];
    let ops: usize = stages.iter().map(|stage| (stage.ops[1] - stage.ops[0]) as usize).sum();
    let tile_cost = amplitude_cost(ops, direction) << args.tile_bits;
    let tiles = (args.count as usize) << (args.position_bits - args.tile_bits);
    let layouts = &[&args.read_basis, &args.basis, &args.adjoint_basis].map(|basis| Layout::new(args, basis));
    let reached = &if has_start || args.stages[0] > 0 { Reached::default() } else { Reached::new(program, stages) };
    Workers::run(tiles.max(MOST_LANES).saturating_mul(tile_cost), false, |workers| {
        vectorised!(workers, |simd| {
            let lanes = lanes_of::<T, _>(simd);
            let per_task = lanes * (TASK / (lanes * tile_cost)).max(1);
            let failure = workers.split(&mut vec![(); tiles], per_task, Option::or, |first, task| {
                let mut scratch = match HostBuffer::new((2 * lanes * size_of::<Complex<T>>()) << args.tile_bits) {
                    Ok(scratch) => scratch,
                    Err(error) => return Some(error),
                };
                for first in (first..first + task.len()).step_by(lanes) {
                    // SAFETY: the caller vouches for the addresses, and each group has tiles of its own.
                    let group = unsafe {
                        Group::<T, _>::new(simd, workers, program, args, reached, first..tiles.min(first + lanes))
                    };
                    let scratch = scratch.bytes_mut();
                    vectorised!(@with simd, group.run(direction, layouts, scratch));
                }
                None
            });
            failure.map_or(Ok(()), Err)
        })
    })?
}

fn lanes_of<T: Wide, S: Simd>(_: S) -> usize {
    Lanes::<T, S>::LEN
}

/// One lane's tile.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a, T> {
    pub row: usize,
    pub first_position: u32,
    pub table: &'a [Cell<T>],
    /// Empty for a spare lane.
    sums: &'a [Cell<T>],
}

pub(super) struct Group<'a, T, S> {
    pub simd: S,
    pub program: &'a Program,
    pub args: &'a CircuitPass,
    pub reached: &'a Reached,
    /// Those past the last tile repeat the last row's, and are not written.
    pub lanes: [Lane<'a, T>; MOST_LANES],
    pub live: usize,
    workers: Workers<'a>,
}

impl<'a, T: Wide, S: Simd> Group<'a, T, S> {
    /// # Safety
    /// The addresses must be as for `launch_in`, and no other group may have any of these tiles.
    unsafe fn new(
        simd: S,
        workers: Workers<'a>,
        program: &'a Program,
        args: &'a CircuitPass,
        reached: &'a Reached,
        tiles: std::ops::Range<usize>,
    ) -> Self {
        let bits = args.position_bits - args.tile_bits;
        let lanes = std::array::from_fn(|lane| {
            let tile = tiles.start + lane;
            let (row, sums) =
                ((tile >> bits).min(args.count as usize - 1), if tile < tiles.end { args.sums } else { 0 });
            // SAFETY: the row's table is only read, and the sums are this tile's own.
            let (table, sums) = unsafe {
                (row_at(args.table, row, args.num_entries as usize), row_at(sums, tile, args.num_sums as usize))
            };
            Lane { row, first_position: (tile as u32 & ((1 << bits) - 1)) << args.tile_bits, table, sums }
        });
        Self { simd, program, args, reached, lanes, live: tiles.len(), workers }
    }

    #[inline(always)]
    fn run(&self, direction: Direction, [of_source, layout, of_adjoints]: &[Layout; 3], scratch: &mut [u8]) {
        let (args, goes_back) = (self.args, direction == Direction::Backward);
        let (state, adjoint) = bytemuck::cast_slice_mut::<_, Stored<T, S>>(scratch).split_at_mut(1 << args.tile_bits);
        let mut stages = &self.program.stages[args.stages[0] as usize..args.stages[1] as usize];
        if self.lanes[..self.live].iter().all(|lane| lane.first_position >> args.live_bits != 0) {
            self.lanes.iter().flat_map(|lane| lane.sums).for_each(|sum| sum.set(T::zero()));
            if [args.states, args.adjoints].iter().all(|&[source, target]| target == 0 || target == source) {
                return;
            }
            stages = &[];
        }
        self.read(args.states[0], of_source, T::one(), state);
        if !goes_back || args.runs_forward != 0 {
            for stage in stages.iter().filter(|stage| stage.measures == 0 || (!goes_back && args.sums != 0)) {
                Staged::new(self, stage).run([state]);
            }
        }
        if goes_back {
            self.read(args.adjoints[0], layout, T::zero(), adjoint);
            for stage in stages.iter().rev() {
                Staged::new(self, stage).run([state, adjoint]);
            }
            self.write(args.adjoints[1], of_adjoints, adjoint);
        }
        self.write(args.states[1], layout, state);
    }

    pub fn is_stopped(&self) -> bool {
        self.workers.is_stopped()
    }

    pub fn parities(&self, op: &WindowOp) -> &'a [Parity] {
        &self.program.parities[op.first as usize..][..op.count.into()]
    }

    /// The lanes in whose tiles the mask's parity is the opposite of what it is in a row's first tile.
    #[inline(always)]
    pub fn odd_lanes(&self, mask: u32) -> u32 {
        if mask >> self.args.tile_bits == 0 {
            return 0;
        }
        let lanes = self.lanes[..Lanes::<T, S>::LEN].iter().enumerate();
        lanes.map(|(number, lane)| u32::from(is_odd(mask, lane.first_position)) << number).sum()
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
