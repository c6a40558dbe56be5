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
use crate::base::random::hash;

/// A tile always has runs of this many low bits, so that its accesses take whole cache lines.
const LOW_BITS: usize = 3;
/// How many operations may be passed over in search of one that fits. It keeps planning linear in the gates.
const LOOKAHEAD: usize = 256;
const STAGE_LOOKAHEAD: usize = 32;
/// Each tile leaves partial sums, which this keeps smaller than the tile itself.
const MOST_SUMS_PER_PASS: usize = 512;
/// The bits of a place that choose its bank of shared memory.
const BANK_BITS: usize = 4;
/// These bound the search for a mixing. A larger tile nearly always has windows in every bank.
const MOST_SEARCHED_THREAD_BITS: usize = 6;
const MOST_SEARCHED_STAGES: usize = 24;
const MIXINGS_TRIED: u64 = 512;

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
        Self { span: Span::of((0..LOW_BITS).map(|bit| 1 << bit)), position_bits, tile_bits, sums: 0 }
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

    /// `reached` spans the addresses at which the state may be other than zero before the pass.
    pub fn into_positions(mut self, reached: &Span) -> Positions {
        let units = (0..self.position_bits).map(|bit| 1 << bit);
        for unit in units.clone() {
            if self.span.dimension() < self.tile_bits {
                self.span.insert(unit);
            }
        }
        let (mut basis, mut all) = (self.span.sorted(), self.span.clone());
        let pivots = basis.iter().map(|vector| 1 << vector.ilog2()).collect();
        let mut extend = |steps: Vec<u32>| {
            basis.extend(steps.into_iter().filter(|&step| all.insert(step)).map(|step| self.span.reduce(step)));
            basis.len()
        };
        let live_bits = extend(reached.sorted());
        extend(units.collect());
        let mixing = (BANK_BITS..self.tile_bits).map(|bit| 1 << (bit % BANK_BITS)).collect();
        Positions { unmixed: basis, pivots, mixing, live_bits }
    }
}

/// A pass's own coordinates: a tile's number, and below it a place in the tile.
pub(super) struct Positions {
    /// The step in address for each bit of a position, but for the mixing.
    unmixed: Vec<u32>,
    /// The bits of an address that tell apart the places of a tile.
    pivots: Vec<u32>,
    /// For each higher bit of a place, the bank bits that it flips too. That spreads a stage's windows over the banks.
    mixing: Vec<u32>,
    /// The tiles that the state may have reached come first, and their positions have so many bits.
    pub live_bits: usize,
}

impl Positions {
    /// The step in address for each bit of a position.
    pub fn basis(&self) -> Vec<u32> {
        let mut basis = self.unmixed.clone();
        basis[BANK_BITS..]
            .iter_mut()
            .zip(&self.mixing)
            .for_each(|(step, &banks)| *step ^= combine(&self.unmixed, banks));
        basis
    }

    pub fn of_direction(&self, direction: u32) -> u32 {
        mixed(&self.mixing, parities(&self.pivots, direction))
    }

    pub fn of_mask(&self, mask: u32) -> u32 {
        let unmixed = parities(&self.unmixed, mask);
        unmixed ^ parities(&self.mixing, unmixed) << BANK_BITS
    }

    /// A small tile has few windows, which often share banks. This looks for a mixing with which fewer do.
    pub fn spread_over_banks<'a>(&mut self, windows: impl Iterator<Item = &'a Window>) {
        let thread_bits = self.pivots.len() - WINDOW_BITS;
        if !(1..=MOST_SEARCHED_THREAD_BITS).contains(&thread_bits) {
            return;
        }
        // Mixing twice undoes it.
        let unmixed = |window: &Window| window.steps(self).map(|step| mixed(&self.mixing, step)).collect();
        let stages: Vec<Vec<u32>> = windows.take(MOST_SEARCHED_STAGES).map(unmixed).collect();
        // Short rows that share a warp differ in the other bank bits.
        let bank_bits = thread_bits.min(BANK_BITS);
        let conflicts = |mixing: &Vec<u32>| -> usize {
            let banks = |steps: &Vec<u32>| Span::of(steps.iter().map(|&step| mixed(mixing, step) % (1 << bank_bits)));
            stages.iter().map(|steps| 1 << (bank_bits - banks(steps).dimension())).sum()
        };
        let drawn = |draw| (0..thread_bits).map(|bit| hash(draw, bit as u64) as u32 % (1 << BANK_BITS)).collect();
        let mut fewest = conflicts(&self.mixing);
        for mixing in (0..MIXINGS_TRIED).map(drawn) {
            if fewest == stages.len() {
                break;
            }
            let count = conflicts(&mixing);
            if count < fewest {
                (self.mixing, fewest) = (mixing, count);
            }
        }
    }
}

fn mixed(mixing: &[u32], place: u32) -> u32 {
    place ^ combine(mixing, place >> BANK_BITS)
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

    /// The first place of the window that holds a place: that where the window's qubits are all 0.
    fn first_place(&self, positions: &Positions, place: u32) -> u32 {
        let set = self.0.iter().filter(|qubit| is_odd(positions.of_mask(qubit.1), place));
        set.fold(place, |place, qubit| place ^ positions.of_direction(qubit.0))
    }

    /// Steps that span the first places of all the windows.
    fn steps(&self, positions: &Positions) -> impl Iterator<Item = u32> {
        (0..positions.pivots.len()).map(|bit| self.first_place(positions, 1 << bit))
    }

    /// Lays out the windows of a tile. `reached`, if known, spans the addresses where the state may be other than zero.
    pub fn stage(&self, positions: &Positions, reached: Option<&Span>) -> Stage {
        let (mut stage, thread_bits) = (Stage::default(), positions.pivots.len() - WINDOW_BITS);
        for (bit, &(direction, mask)) in self.0.iter().enumerate() {
            (stage.directions[bit], stage.selectors[bit]) =
                (positions.of_direction(direction), positions.of_mask(mask));
        }
        let to_window = |step| self.first_place(positions, positions.of_direction(step));
        let live = reached.filter(|reached| reached.dimension() < positions.pivots.len());
        let live = live.map(|reached| Span::of(reached.sorted().into_iter().map(to_window)));
        let live = live.filter(|live| live.dimension() < thread_bits);
        stage.live_windows = 1 << live.as_ref().map_or(thread_bits, Span::dimension);

        // Neighbouring threads get the steps that lead to different banks.
        let (mut seen, mut banks, mut ordered) = (Span::default(), Span::default(), Vec::new());
        for steps in [live.unwrap_or_default().sorted(), self.steps(positions).collect()] {
            let new = steps.into_iter().filter(|&step| seen.insert(step));
            let (near, far): (Vec<_>, Vec<_>) = new.partition(|step| banks.insert(step % (1 << BANK_BITS)));
            ordered.extend(near.into_iter().chain(far));
        }
        let (of_threads, spare) = ordered.split_at(thread_bits);
        stage.directions[self.0.len()..].copy_from_slice(spare);
        stage.bases =
            [0, 4].map(|shift| std::array::from_fn(|half| combine(of_threads, (half as u32) << shift) as u16));
        stage
    }
}
