//! One pass of a circuit over memory. A thread gathers a tile for each lane of a vector, from one row or from
//! several, applies the stages' ops to them all at once, and scatters them back.

use num_complex::Complex;
use pulp::Simd;
use qdp_kernels::circuit::CircuitPass;

use super::group::Group;
use super::lanes::{Lanes, MOST_LANES, Stored, Wide};
use super::ops::Staged;
use super::reached::Reached;
use super::transfer::Layout;
use crate::array::HostBuffer;
use crate::base::error::Result;
use crate::compiler::Direction;
use crate::compiler::Tables;
use crate::cpu::simd::vectorised;
use crate::cpu::workers::{TASK, Workers};

/// The time that a pass with this many ops takes for each amplitude, counted in amplitudes written.
pub(super) fn amplitude_cost(ops: usize, direction: Direction) -> usize {
    (8 + ops) / if direction == Direction::Forward { 4 } else { 1 }
}

/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn run<T: Wide>(
    tables: &Tables,
    direction: Direction,
    args: &CircuitPass,
    reached: &Reached,
) -> Result<()> {
    let stages = &tables.stages[args.stages[0] as usize..args.stages[1] as usize];
    let ops: usize = stages.iter().map(|stage| (stage.ops[1] - stage.ops[0]) as usize).sum();
    let tile_cost = amplitude_cost(ops, direction) << args.tile_bits;
    let tiles = (args.count as usize) << (args.position_bits - args.tile_bits);
    let layouts = &[&args.read_basis, &args.basis, &args.adjoint_basis].map(|basis| Layout::new(args, basis));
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
                        Group::<T, _>::new(simd, workers, tables, args, reached, first..tiles.min(first + lanes))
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

pub(super) fn lanes_of<T: Wide, S: Simd>(_: S) -> usize {
    Lanes::<T, S>::LEN
}

impl<T: Wide, S: Simd> Group<'_, T, S> {
    #[inline(always)]
    fn run(&self, direction: Direction, [of_source, layout, of_adjoints]: &[Layout; 3], scratch: &mut [u8]) {
        let (args, goes_back) = (self.args, direction == Direction::Backward);
        let (state, adjoint) = bytemuck::cast_slice_mut::<_, Stored<T, S>>(scratch).split_at_mut(1 << args.tile_bits);
        let mut stages = &self.tables.stages[args.stages[0] as usize..args.stages[1] as usize];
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
}
