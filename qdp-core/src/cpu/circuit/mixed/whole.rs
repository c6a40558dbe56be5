//! The kernels that take whole states in memory, between the passes.

use std::cell::Cell;

use qdp_kernels::mixed::{Normalize, Unfold};

use super::rows::for_each_row;
use crate::base::error::Result;
use crate::compiler::subsets;
use crate::compiler::{Direction, combine};
use crate::cpu::circuit::addresses::row_at;
use crate::cpu::circuit::heads::Either;
use crate::cpu::circuit::lanes::Wide;
use crate::cpu::circuit::tasks::for_each;
use crate::cpu::workers::TASK_BITS;

/// The steps of this many low bits of an index are looked up in a table.
const TABLE_BITS: u32 = 8;

/// Backward, this fills the states from the packed array.
pub(super) unsafe fn unfold<T: Wide>(direction: Direction, args: &Unfold) -> Result<()> {
    let (count, size, bits) = (args.count as usize, 1usize << args.address_bits, args.index_bits as usize);
    if direction == Direction::Backward && bits < args.address_bits as usize {
        let run_bits = TASK_BITS.min(args.address_bits as usize);
        for_each((count * size) >> run_bits, 1 << run_bits, |_, run| {
            // SAFETY: each index has its own run of the states.
            unsafe { row_at::<T>(args.states, run, 1 << run_bits) }.iter().for_each(|value| value.set(T::zero()))
        })?;
    }
    let [own, other] = args.steps.each_ref().map(|steps| &steps[..bits]);
    // The index that has the address which this one has in the transposed matrix.
    let mirror: Vec<u32> =
        other.iter().map(|step| own.iter().position(|own| own == step).map_or(0, |bit| 1 << bit)).collect();
    let steps_of = |index: u32| [own, other, &mirror].map(|steps| combine(steps, index) as usize);
    let low_bits = TABLE_BITS.min(args.index_bits);
    let (table, high_bits): (Vec<_>, _) = ((0..1 << low_bits).map(steps_of).collect(), args.index_bits - low_bits);
    for_each(count << high_bits, 8 << low_bits, |_, run| {
        let (row, first) = (run >> high_bits, (run % (1 << high_bits)) << low_bits);
        // SAFETY: each index writes its own value, and the other array is only read.
        let (state, packed) = unsafe {
            (
                row_at::<T>(args.states, row, size),
                Either::at(args.packed, row, 1 << (args.index_bits + args.is_complex), args.is_single),
            )
        };
        let high = steps_of(first as u32);
        for (index, low) in (first..).zip(&table) {
            let [value, transposed] = [0, 1].map(|side| &state[args.first as usize | high[side] | low[side]]);
            let ([a, b], mirrored): ([f64; 2], _) = (
                [value, transposed].map(|it| if direction == Direction::Forward { it.get().into() } else { 0.0 }),
                high[2] | low[2],
            );
            match (direction, args.is_complex != 0) {
                (Direction::Forward, false) => packed.set(index, if args.clamps != 0 && a < 0.0 { 0.0 } else { a }),
                (Direction::Forward, true) => {
                    packed.set(2 * index, (a + b) / 2.0);
                    packed.set(2 * index + 1, (a - b) / 2.0);
                }
                (Direction::Backward, false) => value.set(T::of(packed.get(index))),
                (Direction::Backward, true) => {
                    let sum = packed.get(2 * index) + packed.get(2 * index + 1);
                    value.set(T::of((sum + packed.get(2 * mirrored) - packed.get(2 * mirrored + 1)) / 2.0));
                }
            }
        }
    })
}

pub(super) unsafe fn normalize(direction: Direction, args: &Normalize) -> Result<Option<usize>> {
    let count = 1usize << args.num_tangents;
    let work = |row: usize, entries: &[Cell<f64>], sensitivities: &[Cell<f64>]| {
        // SAFETY: the caller vouches for the states, and each row takes its own.
        let state = unsafe { row_at::<f64>(args.states, row, 1 << args.address_bits) };
        let in_trace =
            |set: usize| subsets(args.summed as usize).map(move |offset| &state[set << args.first_tangent | offset]);
        let [entries, trace, of_trace] = [0, 1, 2].map(|part| &entries[args.entry as usize + part * count..][..count]);
        if direction == Direction::Backward {
            for set in (0..count).rev() {
                let own = -sensitivities[args.sensitivity as usize + set].get()
                    * if set == 0 { entries[0].get() } else { 1.0 };
                let later =
                    subsets((count - 1) ^ set).skip(1).map(|part| of_trace[set | part].get() * trace[part].get());
                of_trace[set].set((own - later.sum::<f64>()) * entries[0].get());
                in_trace(set).for_each(|value| value.update(|old| old + of_trace[set].get()));
            }
            return true;
        }
        (0..count).for_each(|set| trace[set].set(in_trace(set).map(Cell::get).sum()));
        let is_good = trace[0].get() > args.least;
        entries[0].set(if is_good { 1.0 / trace[0].get() } else { f64::NAN });
        // The logarithm's derivative by the set's lowest tangent, times the trace, is the trace's.
        for set in 1..count {
            let earlier = subsets(set & (set - 1)).skip(1).map(|part| entries[set ^ part].get() * trace[part].get());
            entries[set].set(-(trace[set].get() + earlier.sum::<f64>()) * entries[0].get());
        }
        is_good
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { for_each_row(&args.rows, (16 * count) << args.summed.count_ones(), work) }
}
