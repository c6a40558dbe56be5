//! One pass of a circuit over memory. A thread gathers a tile for each lane of a vector, from one row or from
//! several, applies the stages' ops to them all at once, and scatters them back.

use num_complex::Complex;
use pulp::Simd;
use qdp_kernels::circuit::CircuitPass;

use super::group::Group;
use super::lanes::{Lanes, MOST_LANES, Wide};
use super::reached::Reached;
use super::stage::Staged;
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
    let [tiles, live] =
        [args.position_bits, args.live_bits].map(|bits| (args.count as usize) << (bits - args.tile_bits));
    let layouts = &[&args.read_basis, &args.basis, &args.adjoint_basis].map(|basis| Layout::new(args, basis));
    Workers::run(tiles.max(MOST_LANES).saturating_mul(tile_cost), false, |workers| {
        vectorised!(workers, |simd| {
            let lanes = lanes_of::<T, _>(simd);
            // Tiles of zeros share no group with the others, since the sign of a zero would then depend on its row.
            let (live_groups, per_task) = (live.div_ceil(lanes), (TASK / (lanes * tile_cost)).max(1));
            let groups = &mut vec![(); live_groups + (tiles - live).div_ceil(lanes)];
            let failure = workers.split(groups, per_task, Option::or, |first, task| {
                let mut scratch = match HostBuffer::new((2 * lanes * size_of::<Complex<T>>()) << args.tile_bits) {
                    Ok(scratch) => scratch,
                    Err(error) => return Some(error),
                };
                for number in first..first + task.len() {
                    let (first, end) = match number.checked_sub(live_groups) {
                        None => (number * lanes, live),
                        Some(number) => (live + number * lanes, tiles),
                    };
                    // SAFETY: the caller vouches for the addresses, and each group has tiles of its own.
                    let group = unsafe {
                        Group::<T, _>::new(simd, workers, tables, args, reached, first..end.min(first + lanes))
                    };
                    let scratch = scratch.bytes_mut();
                    if args.is_real != 0 {
                        group.run::<1>(direction, layouts, scratch);
                    } else {
                        group.run::<2>(direction, layouts, scratch);
                    }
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
    /// Real states have one part, so their tiles take half the room and their gates a quarter of the arithmetic.
    fn run<const PARTS: usize>(
        &self,
        direction: Direction,
        [of_source, layout, of_adjoints]: &[Layout; 3],
        scratch: &mut [u8],
    ) {
        let (args, goes_back) = (self.args, direction == Direction::Backward);
        let places = bytemuck::cast_slice_mut::<_, T::Vector<S>>(scratch).as_chunks_mut::<PARTS>().0;
        let (state, adjoint) = places[..2 << args.tile_bits].split_at_mut(1 << args.tile_bits);
        let mut stages = &self.tables.stages[args.stages[0] as usize..args.stages[1] as usize];
        if self.lanes[0].first_position >> args.live_bits != 0 {
            self.lanes.iter().flat_map(|lane| lane.sums).for_each(|sum| sum.set(T::zero()));
            if [args.states, args.adjoints].iter().all(|&[source, target]| target == 0 || target == source) {
                return;
            }
            stages = &[];
        }
        self.read(args.states[0], of_source, T::one(), state);
        if !goes_back || args.runs_forward != 0 {
            let run = &mut Vec::new();
            for stage in stages.iter().filter(|stage| stage.measures == 0 || (!goes_back && args.sums != 0)) {
                Staged::new(self, stage).run([state], [true], run);
            }
        }
        if goes_back {
            self.read(args.adjoints[0], layout, T::zero(), adjoint);
            let (run, are_written) = (&mut Vec::new(), [args.states, args.adjoints].map(|[_, target]| target != 0));
            for (index, stage) in stages.iter().enumerate().rev() {
                Staged::new(self, stage).run([state, adjoint], if index == 0 { are_written } else { [true; 2] }, run);
            }
            self.write(args.adjoints[1], of_adjoints, adjoint);
        }
        self.write(args.states[1], layout, state);
    }
}
