//! Groups operations into passes over memory, and a pass's operations into stages that share windows.
//!
//! A pass works on tiles that are cosets of one subspace of the addresses, so it can run any gate whose direction
//! lies in that subspace. An operation is moved ahead of earlier ones wherever it commutes with them all.

use std::collections::VecDeque;

use qdp_kernels::circuit::{Stage, WINDOW_BITS};

use super::lower::Operation;
use super::span::{Span, combine, is_odd, parities};
use crate::base::error::Result;
use crate::base::interrupt;

/// A tile always has runs of this many low bits, so that its accesses take whole cache lines.
const LOW_BITS: usize = 3;
/// How many operations may be passed over in search of one that fits. It keeps planning linear in the gates.
const LOOKAHEAD: usize = 256;
const STAGE_LOOKAHEAD: usize = 32;
/// Each tile leaves partial sums, which this keeps smaller than the tile itself.
const MOST_SUMS_PER_PASS: usize = 512;
/// The bits of a place that choose its bank of shared memory.
const BANK_BITS: usize = 4;

pub(super) type Queue = VecDeque<Operation>;

/// Takes the operations that `accepts`, which is also told whether one is at the front.
fn take_commuting(queue: &mut Queue, lookahead: usize, mut accepts: impl FnMut(&Operation, bool) -> bool) -> Queue {
    let (mut taken, mut skipped, mut directions, mut masks) =
        (Queue::new(), Vec::new(), Span::default(), Span::default());
    while skipped.len() < lookahead
        && let Some(operation) = queue.pop_front()
    {
        // Two operations commute if neither flips a parity that the other depends on.
        let commutes = masks.is_orthogonal_to(operation.direction)
            && operation.masks().all(|mask| directions.is_orthogonal_to(mask));
        if commutes && accepts(&operation, skipped.is_empty()) {
            taken.push_back(operation);
        } else {
            directions.insert(operation.direction);
            operation.masks().for_each(|mask| _ = masks.insert(mask));
            skipped.push(operation);
        }
    }
    skipped.into_iter().rev().for_each(|operation| queue.push_front(operation));
    taken
}

/// The subspace of a pass that is being filled.
pub(super) struct Tile {
    span: Span,
    position_bits: usize,
    tile_bits: usize,
    sums: usize,
}

impl Tile {
    pub fn new(position_bits: usize, tile_bits: usize) -> Self {
        let mut span = Span::default();
        (0..LOW_BITS).for_each(|bit| _ = span.insert(1 << bit));
        Self { span, position_bits, tile_bits, sums: 0 }
    }

    /// Makes room for work along a direction, which leaves so many sums, if there is room.
    pub fn admits(&mut self, direction: u32, sums: usize) -> bool {
        let fits = self.position_bits == self.tile_bits
            || (self.sums + sums <= MOST_SUMS_PER_PASS
                && (self.span.dimension() < self.tile_bits || self.span.contains(direction)));
        if fits {
            self.span.insert(direction);
            self.sums += sums;
        }
        fits
    }

    /// Takes as many operations as one pass can run.
    pub fn fill(&mut self, queue: &mut Queue) -> Queue {
        take_commuting(queue, LOOKAHEAD, |next, _| self.admits(next.direction, if next.is_term() { 1 } else { 4 }))
    }

    pub fn into_positions(mut self) -> Positions {
        for bit in 0..self.position_bits {
            if self.span.dimension() < self.tile_bits {
                self.span.insert(1 << bit);
            }
        }
        let mut basis = self.span.sorted();
        let pivots: Vec<u32> = basis.iter().map(|vector| 1 << vector.ilog2()).collect();
        // Mixing high bits into the low ones spreads any window over the banks.
        (BANK_BITS..self.tile_bits).for_each(|bit| basis[bit] ^= basis[bit % BANK_BITS]);
        basis.extend((0..self.position_bits).map(|bit| 1 << bit).filter(|unit| !pivots.contains(unit)));
        Positions { basis, pivots }
    }
}

/// A pass's own coordinates: a tile's number, and below it a place in the tile.
pub(super) struct Positions {
    /// The step in address for each bit of a position.
    pub basis: Vec<u32>,
    /// The bits of an address that tell apart the places of a tile.
    pivots: Vec<u32>,
}

impl Positions {
    pub fn of_direction(&self, direction: u32) -> u32 {
        let unmixed = parities(&self.pivots, direction);
        (BANK_BITS..self.pivots.len()).fold(unmixed, |place, bit| place ^ (unmixed >> bit & 1) << (bit % BANK_BITS))
    }

    pub fn of_mask(&self, mask: u32) -> u32 {
        parities(&self.basis, mask)
    }
}

/// Puts operations in layers of gates and of terms, since a run of terms costs little more than one term.
pub(super) fn in_layers(mut queue: Queue) -> Result<Queue> {
    let mut layered = Queue::with_capacity(queue.len());
    while !queue.is_empty() {
        interrupt::check()?;
        for terms in [false, true] {
            layered.extend(take_commuting(&mut queue, LOOKAHEAD, |next, _| next.is_term() == terms));
        }
    }
    Ok(layered)
}

/// Up to four qubits that are independent of each other: each as its direction and its mask, in addresses.
#[derive(Default)]
pub(super) struct Window(Vec<(u32, u32)>);

impl Window {
    /// Takes as many operations as one stage can run.
    pub fn fill(&mut self, queue: &mut Queue) -> Queue {
        take_commuting(queue, STAGE_LOOKAHEAD, |next, is_first| match next.is_term() {
            true => is_first,
            false => self.bit_of(next).is_some() || self.admits(next),
        })
    }

    fn admits(&mut self, gate: &Operation) -> bool {
        let is_independent =
            |&(direction, mask): &(u32, u32)| !is_odd(direction, gate.mask) && !is_odd(gate.direction, mask);
        let fits = self.0.len() < WINDOW_BITS && self.0.iter().all(is_independent);
        if fits {
            self.0.push((gate.direction, gate.mask));
        }
        fits
    }

    pub fn bit_of(&self, gate: &Operation) -> Option<usize> {
        self.0.iter().position(|&qubit| qubit == (gate.direction, gate.mask))
    }

    /// Lays out the windows of a tile. Each starts at a place where its qubits are all 0.
    pub fn stage(&self, positions: &Positions) -> Stage {
        let (mut stage, used) = (Stage::default(), self.0.len());
        for (bit, &(direction, mask)) in self.0.iter().enumerate() {
            (stage.directions[bit], stage.selectors[bit]) =
                (positions.of_direction(direction), positions.of_mask(mask));
        }
        // Neighbouring threads get the steps that lead to different banks.
        let (mut seen, mut banks, mut near, mut far) = (Span::default(), Span::default(), Vec::new(), Vec::new());
        for unit in (0..positions.pivots.len()).map(|bit| 1 << bit) {
            let step = unit ^ combine(&stage.directions, parities(&stage.selectors, unit));
            if seen.insert(step) {
                if banks.insert(step % (1 << BANK_BITS)) { &mut near } else { &mut far }.push(step);
            }
        }
        near.append(&mut far);
        let (of_threads, spare) = near.split_at(positions.pivots.len() - WINDOW_BITS);
        stage.directions[used..].copy_from_slice(spare);
        stage.bases =
            [0, 4].map(|shift| std::array::from_fn(|half| combine(of_threads, (half as u32) << shift) as u16));
        stage
    }
}
