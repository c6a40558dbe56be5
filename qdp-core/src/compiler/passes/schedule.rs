//! Groups ops into passes over memory, and the ops of each into stages.
//!
//! A pass over memory works on *tiles* that are the cosets of one subspace of the addresses, so it can run any gate
//! whose direction lies in that subspace. A *stage* runs the gates of up to four qubits on *windows* of 16 amplitudes,
//! or else any number of shears that have the same targets. An op is moved ahead of earlier ones wherever it commutes
//! with them all. Words are measured after the last op. A dense op comes between two passes, and nothing is moved past
//! it.
//!
//! With tiles of 16 amplitudes, which always span the three lowest bits, and ⟨X4⟩ to measure:
//!
//! ```text
//! X(0.5*v0) along 0b1000 by mask 0b1000        pass over memory 0, in tiles along 0b1 0b10 0b100 0b1000
//! X(0.5*v0) along 0b10000 by mask 0b10000        stage: X(0.5*v0) along 0b1000 by mask 0b1000 | Y(0.5*v0) along …
//! Y(0.5*v0) along 0b1 by mask 0b1              pass over memory 1, in tiles along 0b1 0b10 0b100 0b10000
//!                                                stage: X(0.5*v0) along 0b10000 by mask 0b10000
//!                                                measure X4
//! ```

use std::collections::VecDeque;
use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::WINDOW_BITS;

use super::map_addresses::{Addressed, AddressedDense, AddressedOp};
use super::words::{Word, Words};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Form, Listed, require};
use crate::compiler::span::{Span, is_odd};

/// A tile always has runs of this many low bits, so that its accesses take whole cache lines.
const LOW_BITS: usize = 3;
/// How many ops or words may be passed over in search of one that fits. It keeps this pass linear in the gates.
const LOOKAHEAD: usize = 256;
const STAGE_LOOKAHEAD: usize = 32;
/// Each tile leaves partial sums, which this keeps smaller than the tile itself.
const MOST_SUMS_PER_PASS: usize = 512;

type Queue = VecDeque<AddressedOp>;

pub(crate) struct Schedule {
    /// The bits of an address. A state of fewer is padded to one window.
    pub position_bits: usize,
    pub tile_bits: usize,
    pub start_steps: Vec<u32>,
    /// There is at least one.
    pub passes: Vec<ScheduledPass>,
}

pub(crate) struct ScheduledPass {
    /// The directions that a tile must span.
    pub span: Span,
    pub stages: Vec<(Window, Vec<AddressedOp>)>,
    pub words: Vec<Word>,
    /// Those that follow the pass.
    pub dense: Vec<AddressedDense>,
}

/// Schedules for tiles of at most 2^`tile_bits` amplitudes.
pub(crate) fn run(
    Addressed { ops, dense, mut start_steps }: Addressed,
    words: &Words,
    tile_bits: usize,
) -> Result<Schedule> {
    start_steps.extend((start_steps.len()..WINDOW_BITS).map(|bit| 1 << bit));
    let position_bits = start_steps.len();
    let mut schedule =
        Schedule { position_bits, tile_bits: tile_bits.min(position_bits), start_steps, passes: Vec::new() };
    let (mut ops, mut first) = (ops.into_iter(), 0);
    for (end, op) in dense {
        if end > first || schedule.passes.is_empty() {
            schedule.add_passes(ops.by_ref().take(end - first).collect(), VecDeque::new())?;
        }
        schedule.passes.last_mut().expect("a pass was just added").dense.push(op);
        first = end;
    }
    schedule.add_passes(ops.collect(), words.distinct.iter().copied().collect())?;
    Ok(schedule)
}

impl Schedule {
    /// Adds at least one.
    fn add_passes(&mut self, mut ops: Queue, mut words: VecDeque<Word>) -> Result<()> {
        let Self { position_bits, tile_bits, .. } = *self;
        loop {
            let mut tile =
                Tile { span: Span::of((0..LOW_BITS).map(|bit| 1 << bit)), position_bits, tile_bits, sums: 0 };
            let (mut taken, mut stages) = (in_layers(tile.take_ops(&mut ops))?, Vec::new());
            while !taken.is_empty() {
                interrupt::check()?;
                let mut window = Window::default();
                let own = window.take_ops(&mut taken).into();
                stages.push((window, own));
            }
            let measured = if ops.is_empty() { tile.take_words(&mut words) } else { Vec::new() };
            self.passes.push(ScheduledPass { span: tile.span, stages, words: measured, dense: Vec::new() });
            if ops.is_empty() && words.is_empty() {
                return Ok(());
            }
        }
    }
}

/// Takes the ops that `accepts`, which is also told whether one is at the front.
fn take_commuting(queue: &mut Queue, lookahead: usize, mut accepts: impl FnMut(&AddressedOp, bool) -> bool) -> Queue {
    let (mut taken, mut skipped, mut directions, mut masks) =
        (Queue::new(), Vec::new(), Span::default(), Span::default());
    while skipped.len() < lookahead
        && let Some(op) = queue.pop_front()
    {
        // Two ops commute if neither flips a parity that the other depends on.
        let commutes = masks.is_orthogonal_to(op.direction) && op.masks().all(|mask| directions.is_orthogonal_to(mask));
        if commutes && accepts(&op, skipped.is_empty()) {
            taken.push_back(op);
        } else {
            directions.insert(op.direction);
            op.masks().for_each(|mask| _ = masks.insert(mask));
            skipped.push(op);
        }
    }
    skipped.into_iter().rev().for_each(|op| queue.push_front(op));
    taken
}

/// Whether both are shears with the same targets, which can then share a stage.
fn share_targets(a: &AddressedOp, b: &AddressedOp) -> bool {
    a.shear.zip(b.shear).is_some_and(|(a, b)| a.tangents == b.tangents) && a.controls == b.controls
}

/// Puts ops in layers of shears, of gates and of terms, since a run of terms costs little more than one term.
fn in_layers(mut queue: Queue) -> Result<Queue> {
    let (mut layered, has_shears) = (Queue::with_capacity(queue.len()), queue.iter().any(|op| op.shear.is_some()));
    while !queue.is_empty() {
        interrupt::check()?;
        let mut shears =
            take_commuting(&mut queue, if has_shears { LOOKAHEAD } else { 0 }, |next, _| next.shear.is_some());
        while let Some(first) = shears.front().cloned() {
            layered.extend(take_commuting(&mut shears, LOOKAHEAD, |next, _| share_targets(next, &first)));
        }
        for is_next in [AddressedOp::is_gate, AddressedOp::is_term] {
            layered.extend(take_commuting(&mut queue, LOOKAHEAD, |next, _| is_next(next)));
        }
    }
    Ok(layered)
}

/// The tiles of a pass over memory that is being filled.
struct Tile {
    span: Span,
    position_bits: usize,
    tile_bits: usize,
    sums: usize,
}

impl Tile {
    /// Makes room for work along a direction, which leaves so many sums, if there is room.
    fn admits(&mut self, direction: u32, sums: usize) -> bool {
        let fits = self.position_bits == self.tile_bits
            || (self.sums + sums <= MOST_SUMS_PER_PASS
                && (self.span.dimension() < self.tile_bits || self.span.contains(direction)));
        if fits {
            self.span.insert(direction);
            self.sums += sums;
        }
        fits
    }

    fn take_ops(&mut self, queue: &mut Queue) -> Queue {
        take_commuting(queue, LOOKAHEAD, |next, _| {
            // A shear's step alone would do, but would leave no room for the gate that it belongs to.
            next.shear.is_none_or(|shear| self.admits(shear.tangents, 0))
                && self.admits(
                    next.direction,
                    match next.shear {
                        None if next.is_term() => 1 << next.controls.len(),
                        None => 4,
                        Some(_) => 1,
                    },
                )
        })
    }

    fn take_words(&mut self, words: &mut VecDeque<Word>) -> Vec<Word> {
        let (mut taken, mut skipped) = (Vec::new(), Vec::new());
        while skipped.len() < LOOKAHEAD
            && let Some(word) = words.pop_front()
        {
            if self.admits(word.flips, 1) { &mut taken } else { &mut skipped }.push(word);
        }
        skipped.into_iter().rev().for_each(|word| words.push_front(word));
        taken
    }
}

/// Up to four qubits that are independent of each other.
#[derive(Default)]
pub(crate) struct Window {
    /// Each one's direction and mask.
    pub qubits: Vec<(u32, u32)>,
}

impl Window {
    fn take_ops(&mut self, queue: &mut Queue) -> Queue {
        if let Some(first) = queue.front().filter(|op| op.shear.is_some()).cloned() {
            return take_commuting(queue, STAGE_LOOKAHEAD, |next, _| share_targets(next, &first));
        }
        take_commuting(queue, STAGE_LOOKAHEAD, |next, is_first| match next.is_term() {
            true => is_first,
            false => next.is_gate() && (self.bit_of(next).is_some() || self.admits(next)),
        })
    }

    fn admits(&mut self, gate: &AddressedOp) -> bool {
        let is_independent =
            |&(direction, mask): &(u32, u32)| !is_odd(direction, gate.mask) && !is_odd(gate.direction, mask);
        let fits = self.qubits.len() < WINDOW_BITS && self.qubits.iter().all(is_independent);
        if fits {
            self.qubits.push((gate.direction, gate.mask));
        }
        fits
    }

    /// The bit of the window that a gate acts on. A term has none.
    pub fn bit_of(&self, gate: &AddressedOp) -> Option<usize> {
        self.qubits.iter().position(|&qubit| qubit == (gate.direction, gate.mask))
    }
}

impl Form for Schedule {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        self.passes.iter().try_for_each(|ScheduledPass { span, stages, words, .. }| {
            require(span.dimension() <= self.tile_bits, "a tile is too large")?;
            require(words.iter().all(|word| span.contains(word.flips)), "a word reaches outside its tile")?;
            stages.iter().try_for_each(|(window, ops)| {
                require(window.qubits.iter().all(|qubit| span.contains(qubit.0)), "a window reaches outside its tile")?;
                require(ops.iter().all(|op| span.contains(op.step())), "an op reaches outside its tile")?;
                let may_follow = |op: &AddressedOp| op.shear.or(ops[0].shear).is_none() || share_targets(op, &ops[0]);
                require(ops.iter().all(may_follow), "a shear shares its stage with another kind of op")?;
                require(
                    ops.iter().all(|op| !op.is_gate() || window.bit_of(op).is_some()),
                    "a gate is outside its window",
                )
            })
        })
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, ScheduledPass { span, stages, words, dense }) in self.passes.iter().enumerate() {
            let basis = span.sorted().into_iter().map(|direction| format!("{direction:#b}"));
            writeln!(f, "pass over memory {index}, in tiles along {}", Listed(basis, " "))?;
            stages.iter().try_for_each(|(_, ops)| writeln!(f, "  stage: {}", Listed(ops, " | ")))?;
            if !words.is_empty() {
                writeln!(f, "  measure {}", Listed(words, ", "))?;
            }
            dense.iter().try_for_each(|op| writeln!(f, "{op}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{addressed, assert_listing, parsed, random_circuits, words_of};
    use super::super::simulate::State;
    use super::*;

    #[test]
    fn the_example() {
        // The CNOTs cancel, and keep the last gate from being listed first.
        let circuit = parsed(5, "rx x0 3; rx x0 4; cx 3 4; cx 3 4; ry x0 0");
        let mut schedule = run(addressed(&circuit), &words_of(&circuit, "X", &[4]), 4).unwrap();
        assert_listing(
            &schedule,
            "pass over memory 0, in tiles along 0b1 0b10 0b100 0b1000; \
             stage: X(0.5*v0) along 0b1000 by mask 0b1000 | Y(0.5*v0) along 0b1 by mask 0b1; \
             pass over memory 1, in tiles along 0b1 0b10 0b100 0b10000; \
             stage: X(0.5*v0) along 0b10000 by mask 0b10000; measure X4",
        );
        schedule.passes[0].words = schedule.passes[1].words.clone();
        assert!(schedule.verify().is_err());
    }

    #[test]
    fn moving_ops_leaves_the_state_as_it_was() {
        for circuit in random_circuits() {
            let (start, form) = (State::random(circuit.num_qubits), addressed(&circuit));
            let expected = start.clone().after_addressed(&circuit, &form.ops);
            let schedule = run(form, &words_of(&circuit, "Z", &[0]), 4).unwrap();
            schedule.verify().unwrap();
            let ops: Vec<_> =
                schedule.passes.into_iter().flat_map(|pass| pass.stages).flat_map(|stage| stage.1).collect();
            start.after_addressed(&circuit, &ops).assert_near(&expected);
        }
    }
}
