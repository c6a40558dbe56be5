//! One pass over the memory of mixed states. A thread gathers a tile for each lane of a vector, from one row or from
//! several, applies the stages' ops to them all at once, and scatters them back.

use pulp::Simd;
use qdp_kernels::mixed::MixedPass;

use super::group::{Group, Layout};
use super::stage::Staged;
use crate::array::HostBuffer;
use crate::base::error::Result;
use crate::compiler::{Direction, MixedTables};
use crate::cpu::circuit::lanes::{MOST_LANES, Wide};
use crate::cpu::circuit::pass::{amplitude_cost, lanes_of};
use crate::cpu::simd::vectorised;
use crate::cpu::workers::{TASK, Workers};

pub(super) unsafe fn run<T: Wide>(tables: &MixedTables, direction: Direction, args: &MixedPass) -> Result<()> {
    let tile_cost = amplitude_cost((args.stages[1] - args.stages[0]) as usize, direction) << args.tile_bits;
    let (tiles, layout) = ((args.rows.count as usize) << (args.address_bits - args.tile_bits), &Layout::new(args));
    Workers::run(tiles.max(MOST_LANES).saturating_mul(tile_cost), false, |workers| {
        vectorised!(workers, |simd| {
            let lanes = lanes_of::<T, _>(simd);
            let per_task = lanes * (TASK / (lanes * tile_cost)).max(1);
            let failure = workers.split(&mut vec![(); tiles], per_task, Option::or, |first, task| {
                let mut scratch = match HostBuffer::new((2 * lanes * size_of::<T>()) << args.tile_bits) {
                    Ok(scratch) => scratch,
                    Err(error) => return Some(error),
                };
                for first in (first..first + task.len()).step_by(lanes) {
                    // SAFETY: the caller vouches for the addresses, and each group has tiles of its own.
                    let group = unsafe { Group::<T, _>::new(simd, tables, args, first..tiles.min(first + lanes)) };
                    group.run(workers, direction, layout, scratch.bytes_mut());
                }
                None
            });
            failure.map_or(Ok(()), Err)
        })
    })?
}

impl<T: Wide, S: Simd> Group<'_, T, S> {
    fn run(&self, workers: Workers, direction: Direction, layout: &Layout, scratch: &mut [u8]) {
        let (args, goes_back) = (self.args, direction == Direction::Backward);
        let (state, adjoint) = bytemuck::cast_slice_mut(scratch).split_at_mut(1 << args.tile_bits);
        let stages = self.tables.stages[args.stages[0] as usize..args.stages[1] as usize].iter();
        let read =
            |source, start, tiles: &mut [_]| vectorised!(@with self.simd, self.read(source, layout, start, tiles));
        let write = |target, tiles: &[_]| vectorised!(@with self.simd, self.write(target, layout, tiles));
        let staged = &mut Staged::new(self);
        read(args.states[0], T::one(), state);
        for stage in stages.clone().take_while(|_| (!goes_back || args.runs_forward != 0) && !workers.is_stopped()) {
            staged.run(stage, state);
        }
        if goes_back {
            read(args.adjoints[0], T::zero(), adjoint);
            self.exchange_words(true, adjoint);
            stages.rev().take_while(|_| !workers.is_stopped()).for_each(|stage| staged.undo(stage, state, adjoint));
            write(args.adjoints[1], adjoint);
        } else {
            self.exchange_words(false, state);
        }
        write(args.states[1], state);
    }
}
