//! Groups ops into passes over memory, and the ops of each into stages.
//!
//! A pass's *tiles* span some bits of an address, and a stage's *windows* span two digits among those. An op is moved
//! ahead of earlier ones wherever it commutes with them all. With tiles of three digits:
//!
//! ```text
//! Y(1*v0) on 0:1            pass over memory, in tiles of 0b111111
//! cnot on 0:1 2:3             stage: Y(1*v0) on 0:1 | cnot on 0:1 2:3
//! cnot on 2:3 4:5             stage: cnot on 2:3 4:5
//! cnot on 4:5 6:7           pass over memory, in tiles of 0b11110011
//!                             stage: cnot on 4:5 6:7
//! ```

use std::collections::VecDeque;
use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::WINDOW_BITS;

use super::ops::{Action, Digit, Op, Ops, mask_of};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Form, Listed, require};

/// How many ops may be passed over in search of one that fits. It keeps this pass linear in the gates.
const LOOKAHEAD: usize = 256;
const STAGE_LOOKAHEAD: usize = 32;
/// The CPU holds the entries of a stage's ops in its first-level cache.
pub(crate) const MOST_OPS_PER_STAGE: usize = 8;
/// Each tile leaves partial sums for each op, which this keeps about as small as the tile itself.
const MOST_OPS_PER_TILED_PASS: usize = 96;
/// A tile has runs of up to this many low bits, so that its accesses take whole cache lines.
const LOW_BITS: usize = 4;

pub(super) struct Schedule {
    /// A small state is padded, so that there is a window apart from any op's controls.
    pub address_bits: usize,
    pub tile_bits: usize,
    /// The first and the last are passes.
    pub steps: Vec<Step>,
}

pub(super) enum Step {
    Pass { tile: u32, stages: Vec<Stage> },
    Whole(Op),
}

pub(super) struct Stage {
    /// A dense op may have a third digit, which tells neighbouring windows apart.
    pub digits: Vec<Digit>,
    /// Each with its slot, if the state from before it is saved.
    pub ops: Vec<(Op, Option<u32>)>,
}

/// A state of up to `most_bits` is one tile. A larger one has tiles of `tile_bits`.
pub(super) fn run(Ops { num_bits, ops, .. }: Ops, [most_bits, tile_bits]: [usize; 2]) -> Result<Schedule> {
    let most_controls = ops.iter().map(|op| op.controls.mask.count_ones() as usize).max().unwrap_or(0);
    let address_bits = num_bits.max(WINDOW_BITS + most_controls);
    let tile_bits = if address_bits <= most_bits { address_bits } else { tile_bits };
    let (mut queue, mut steps) = (VecDeque::from(ops), Vec::new());
    loop {
        // The run is shorter where the first op needs the room.
        let needed = queue.front().filter(|op| !op.takes_whole_states()).map_or(0, needed_bits);
        let runs = (0..=LOW_BITS).rev().map(|bits| needed | ((1 << bits) - 1));
        let mut tile = runs.into_iter().find(|tile| tile.count_ones() as usize <= tile_bits).unwrap_or(needed);
        let mut room = if tile_bits < address_bits { MOST_OPS_PER_TILED_PASS } else { usize::MAX };
        let mut taken = take_commuting(&mut queue, LOOKAHEAD, |op| {
            let fits =
                room > 0 && !op.takes_whole_states() && (tile | needed_bits(op)).count_ones() as usize <= tile_bits;
            if fits {
                (tile, room) = (tile | needed_bits(op), room - 1);
            }
            fits
        });
        if taken.is_empty() && needed != 0 {
            return Err(super::too_many_tangents());
        }
        tile = filled(tile, u32::MAX, tile_bits);
        let mut stages = Vec::new();
        while !taken.is_empty() {
            interrupt::check()?;
            stages.push(take_stage(&mut taken, tile));
        }
        steps.push(Step::Pass { tile, stages });
        if queue.is_empty() {
            return Ok(Schedule { address_bits, tile_bits, steps });
        }
        let whole = queue.iter().take_while(|op| op.takes_whole_states()).count();
        steps.extend(queue.drain(..whole).map(Step::Whole));
    }
}

/// Adds the lowest of the `allowed` bits until there are `count`, or no more.
fn filled(bits: u32, allowed: u32, count: usize) -> u32 {
    let spare = (0..32).map(|bit| 1 << bit).filter(|bit| bit & allowed & !bits != 0);
    spare.take(count.saturating_sub(bits.count_ones() as usize)).fold(bits, |bits, bit| bits | bit)
}

/// What a tile must span for an op: its partner, and a window that has none of its controls.
fn needed_bits(op: &Op) -> u32 {
    filled(mask_of(op.digits()), !op.controls.mask, WINDOW_BITS) | op.partner
}

fn take_commuting(queue: &mut VecDeque<Op>, lookahead: usize, mut accepts: impl FnMut(&Op) -> bool) -> VecDeque<Op> {
    let (mut taken, mut skipped, mut mixed, mut read) = (VecDeque::new(), Vec::new(), 0, 0);
    while skipped.len() < lookahead
        && mixed != u32::MAX
        && let Some(op) = queue.pop_front()
    {
        // The ops that rescale keep their order, so that their sensitivities follow each other.
        let barred = if matches!(op.action, Action::Rescale(_)) { u32::MAX } else { 0 };
        if (op.bits() | barred) & mixed == 0 && (op.mixed_bits() | barred) & read == 0 && accepts(&op) {
            taken.push_back(op);
        } else {
            (mixed, read) = (mixed | op.mixed_bits() | barred, read | op.bits());
            skipped.push(op);
        }
    }
    skipped.into_iter().rev().for_each(|op| queue.push_front(op));
    taken
}

impl Op {
    /// Whether it reads other windows than its own, or all of its own for each value.
    pub(super) fn is_dense(&self) -> bool {
        matches!(&self.action, Action::Dense { digits, matrix, .. } if digits.len() > 2 || matrix.as_diagonal().is_none())
    }
}

fn take_stage(queue: &mut VecDeque<Op>, tile: u32) -> Stage {
    let (mut digits, mut controls, mut room) = (Vec::<Digit>::new(), 0, MOST_OPS_PER_STAGE);
    let ops = take_commuting(queue, STAGE_LOOKAHEAD, |op| {
        let all: Vec<_> =
            digits.iter().chain(op.digits().iter().filter(|digit| !digits.contains(digit))).copied().collect();
        let (window, barred) = (mask_of(&all), controls | op.controls.mask);
        let can_share = || op.partner == 0 && !op.is_dense();
        let fits = room == MOST_OPS_PER_STAGE
            || (room > 0
                && all.len() <= 2
                && window.count_ones() as usize == 2 * all.len()
                && window & barred == 0
                && (tile & !barred).count_ones() as usize >= WINDOW_BITS
                && can_share());
        if fits {
            (digits, controls, room) = (all, barred, if can_share() { room - 1 } else { 0 });
        }
        fits
    });
    let spare = filled(mask_of(&digits), tile & !controls, WINDOW_BITS) ^ mask_of(&digits);
    let spare: Vec<u8> = (0..32).filter(|bit| spare >> bit & 1 == 1).collect();
    digits.extend(spare.as_chunks::<2>().0);
    Stage { digits, ops: ops.into_iter().map(|op| (op, None)).collect() }
}

impl Form for Schedule {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        self.steps.iter().try_for_each(|step| {
            let Step::Pass { tile, stages } = step else { return Ok(()) };
            require(
                tile.count_ones() as usize == self.tile_bits && tile >> self.address_bits == 0,
                "a tile has the wrong size",
            )?;
            stages.iter().try_for_each(|Stage { digits, ops }| {
                let window = mask_of(digits);
                require(
                    digits.len() >= 2 && window.count_ones() as usize == 2 * digits.len(),
                    "a window is not whole",
                )?;
                let fits = |(op, _): &(Op, _)| {
                    (window | op.partner) & !tile == 0
                        && window & op.controls.mask == 0
                        && op.digits().iter().all(|digit| digits.contains(digit))
                };
                require(!ops.is_empty() && ops.iter().all(fits), "an op is outside its window")
            })
        })
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| match step {
            Step::Whole(op) => writeln!(f, "{op}"),
            Step::Pass { tile, stages } => {
                writeln!(f, "pass over memory, in tiles of {tile:#b}")?;
                let described = |(op, slot): &(Op, Option<u32>)| match slot {
                    Some(slot) => format!("save in {slot}, {op}"),
                    None => op.to_string(),
                };
                stages
                    .iter()
                    .try_for_each(|stage| writeln!(f, "  stage: {}", Listed(stage.ops.iter().map(described), " | ")))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::scheduled;
    use crate::compiler::passes::examples::assert_listing;

    #[test]
    fn the_example() {
        assert_listing(
            &scheduled(4, "ry x0 0; cx 0 1; cx 1 2; cx 2 3", 6),
            "pass over memory, in tiles of 0b111111; stage: Y(1*v0) on 0:1 | cnot on 0:1 2:3; stage: cnot on 2:3 4:5; \
             pass over memory, in tiles of 0b11110011; stage: cnot on 4:5 6:7",
        );
    }
}
