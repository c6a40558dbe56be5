//! Gives each pass over memory its own coordinates, and each stage the places of its windows in a tile.
//!
//! A *position* is a tile's number, and below it a *place* in the tile. Places are mixed so that the threads of a GPU
//! reach different banks of shared memory. A circuit that starts from |0…0⟩ has at first *reached* only a few
//! amplitudes, so those tiles and windows are numbered first, and the kernels skip the rest, which are still zero.
//!
//! For RY on each of six qubits, in tiles of 32 amplitudes:
//!
//! ```text
//! pass over memory 0: 1 of 2 tiles, with the steps 0b1 0b10 0b100 0b1000 0b10001 0b100000
//!   stage: 1 of 2 windows along 0b1 0b10 0b100 0b1000, from zero
//!   stage: 2 of 2 windows along 0b10001 0b10 0b100 0b1000, from zero
//! pass over memory 1: 2 of 2 tiles, with the steps 0b1 0b10 0b100 0b1000 0b100001 0b10000
//!   stage: 2 of 2 windows along 0b10001 0b10 0b100 0b1000, from zero
//! ```

use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::{Stage, WINDOW_BITS};

use super::map_addresses::{AddressedDense, AddressedOp};
use super::schedule::{Schedule, ScheduledPass, Window};
use super::words::Word;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::random::hash;
use crate::compiler::ir::{Form, Listed, require};
use crate::compiler::span::{Span, combine, is_odd, parities};

/// The bits of a place that choose its bank of shared memory.
const BANK_BITS: usize = 4;
/// These bound the search for a mixing. A larger tile nearly always has windows in every bank.
const MOST_SEARCHED_THREAD_BITS: usize = 6;
const MOST_SEARCHED_STAGES: usize = 24;
const MIXINGS_TRIED: u64 = 512;

pub(crate) struct Layout {
    pub position_bits: usize,
    pub tile_bits: usize,
    pub start_steps: Vec<u32>,
    pub passes: Vec<PassLayout>,
}

pub(crate) struct PassLayout {
    pub positions: Positions,
    pub stages: Vec<StageLayout>,
    /// The stage that measures words, if there are any.
    pub measuring: Option<(Stage, Vec<Word>)>,
    /// Those that follow the pass.
    pub dense: Vec<AddressedDense>,
}

pub(crate) struct StageLayout {
    /// The kernels' table, as yet without its ops.
    pub table: Stage,
    pub window: Window,
    pub ops: Vec<AddressedOp>,
    /// Whether all the qubits that its ops act on are still 0.
    pub is_from_zero: bool,
}

pub(crate) fn run(
    Schedule { position_bits, tile_bits, start_steps, passes }: Schedule,
    has_start: bool,
) -> Result<Layout> {
    // From |0...0>, the state is zero but at sums of the directions of the gates so far.
    let mut reached = Span::of((0..position_bits).filter(|_| has_start).map(|bit| 1 << bit));
    let mut layout = Layout { position_bits, tile_bits, start_steps, passes: Vec::with_capacity(passes.len()) };
    for ScheduledPass { span, stages, words, dense } in passes {
        let mut positions = Positions::new(span, position_bits, tile_bits, &reached);
        positions.spread_over_banks(stages.iter().map(|(window, _)| window));
        // Only in the first pass does all that has been reached lie in one tile.
        let skips_windows = layout.passes.is_empty() && !has_start;
        let lay_out_stage = |(window, ops): (Window, Vec<AddressedOp>)| {
            // Shears reach beyond their windows.
            ops.iter().filter(|op| op.shear.is_some()).for_each(|op| _ = reached.insert(op.step()));
            let table = window.stage(&positions, skips_windows.then_some(&reached));
            let is_from_zero = ops.iter().all(|op| reached.is_orthogonal_to(op.mask));
            ops.iter().for_each(|op| _ = reached.insert(op.step()));
            interrupt::check().map(|()| StageLayout { table, window, ops, is_from_zero })
        };
        let stages = stages.into_iter().map(lay_out_stage).collect::<Result<_>>()?;
        let measuring = (!words.is_empty()).then(|| (Window::default().stage(&positions, None), words));
        dense.iter().flat_map(AddressedDense::directions).for_each(|direction| _ = reached.insert(direction));
        layout.passes.push(PassLayout { positions, stages, measuring, dense });
    }
    Ok(layout)
}

/// A pass's own coordinates: a tile's number, and below it a place in the tile.
pub(crate) struct Positions {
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
    /// Completes the tiles' `span`. `reached` spans the addresses at which the state may be other than zero.
    fn new(mut span: Span, position_bits: usize, tile_bits: usize, reached: &Span) -> Self {
        let units = (0..position_bits).map(|bit| 1 << bit);
        for unit in units.clone() {
            if span.dimension() < tile_bits {
                span.insert(unit);
            }
        }
        let (mut basis, mut all) = (span.sorted(), span.clone());
        let pivots = basis.iter().map(|vector| 1 << vector.ilog2()).collect();
        let mut extend = |steps: Vec<u32>| {
            basis.extend(steps.into_iter().filter(|&step| all.insert(step)).map(|step| span.reduce(step)));
            basis.len()
        };
        let live_bits = extend(reached.sorted());
        extend(units.collect());
        let mixing = (BANK_BITS..tile_bits).map(|bit| 1 << (bit % BANK_BITS)).collect();
        Self { unmixed: basis, pivots, mixing, live_bits }
    }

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
    fn spread_over_banks<'a>(&mut self, windows: impl Iterator<Item = &'a Window>) {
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

impl Window {
    /// The first place of the window that holds a place: that where the window's qubits are all 0.
    fn first_place(&self, positions: &Positions, place: u32) -> u32 {
        let set = self.qubits.iter().filter(|qubit| is_odd(positions.of_mask(qubit.1), place));
        set.fold(place, |place, qubit| place ^ positions.of_direction(qubit.0))
    }

    /// Steps that span the first places of all the windows.
    fn steps(&self, positions: &Positions) -> impl Iterator<Item = u32> {
        (0..positions.pivots.len()).map(|bit| self.first_place(positions, 1 << bit))
    }

    /// Lays out the windows of a tile. `reached`, if known, spans the addresses where the state may be other than zero.
    fn stage(&self, positions: &Positions, reached: Option<&Span>) -> Stage {
        let (mut stage, thread_bits) = (Stage::default(), positions.pivots.len() - WINDOW_BITS);
        for (bit, &(direction, mask)) in self.qubits.iter().enumerate() {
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
        stage.directions[self.qubits.len()..].copy_from_slice(spare);
        stage.bases =
            [0, 4].map(|shift| std::array::from_fn(|half| combine(of_threads, (half as u32) << shift) as u16));
        stage
    }
}

impl Form for Layout {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        self.passes.iter().try_for_each(|PassLayout { positions, stages, measuring, .. }| {
            let steps = Span::of(positions.basis().into_iter());
            require(steps.dimension() == self.position_bits, "two positions have one address")?;
            stages.iter().map(|stage| &stage.table).chain(measuring.iter().map(|pair| &pair.0)).try_for_each(|stage| {
                let of_threads =
                    (0..self.tile_bits - WINDOW_BITS).map(|bit| stage.bases[bit / 4][1 << (bit % 4)].into());
                let places = Span::of(stage.directions.into_iter().chain(of_threads));
                let fills_the_tile = places.sorted().into_iter().eq((0..self.tile_bits).map(|bit| 1 << bit));
                require(fills_the_tile, "a stage's windows do not cover their tile once")
            })
        })
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let in_binary = |steps: &[u32]| Listed(steps.iter().map(|step| format!("{step:#b}")), " ").to_string();
        let (tiles, windows) = (1 << (self.position_bits - self.tile_bits), 1 << (self.tile_bits - WINDOW_BITS));
        for (index, PassLayout { positions, stages, .. }) in self.passes.iter().enumerate() {
            let (live, steps) = (1 << (positions.live_bits - self.tile_bits), in_binary(&positions.basis()));
            writeln!(f, "pass over memory {index}: {live} of {tiles} tiles, with the steps {steps}")?;
            for StageLayout { table, is_from_zero, .. } in stages {
                let (live, note) = (table.live_windows, if *is_from_zero { ", from zero" } else { "" });
                writeln!(f, "  stage: {live} of {windows} windows along {}{note}", in_binary(&table.directions))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::examples::{assert_listing, parsed, random_circuits, rings, scheduled};
    use super::*;

    #[test]
    fn the_example() {
        let gates: Vec<_> = (0..6).map(|qubit| format!("ry x0 {qubit}")).collect();
        let mut layout = run(scheduled(&parsed(6, &gates.join(";")), 5), false).unwrap();
        assert_listing(
            &layout,
            "pass over memory 0: 1 of 2 tiles, with the steps 0b1 0b10 0b100 0b1000 0b10001 0b100000; \
             stage: 1 of 2 windows along 0b1 0b10 0b100 0b1000, from zero; \
             stage: 2 of 2 windows along 0b10001 0b10 0b100 0b1000, from zero; \
             pass over memory 1: 2 of 2 tiles, with the steps 0b1 0b10 0b100 0b1000 0b100001 0b10000; \
             stage: 2 of 2 windows along 0b10001 0b10 0b100 0b1000, from zero",
        );
        layout.passes[0].stages[0].table.directions[1] = 1;
        assert!(layout.verify().is_err());
    }

    #[test]
    fn windows_cover_their_tiles() {
        for (circuit, tile_bits) in random_circuits().zip([4, 5, 12].into_iter().cycle()) {
            run(scheduled(&circuit, tile_bits), tile_bits == 5).unwrap().verify().unwrap();
        }
    }

    #[test]
    fn the_windows_of_a_small_tile_lie_in_many_banks() {
        let layout = run(scheduled(&rings(8), 12), false).unwrap();
        let banks = |stage: &StageLayout| BTreeSet::from(stage.table.bases[0].map(|place| place % 16)).len();
        let all: Vec<_> = layout.passes[0].stages.iter().map(banks).collect();
        assert!(all.iter().map(|banks| 16 / banks).sum::<usize>() <= 3 * all.len() / 2, "{all:?}");
    }

    #[test]
    fn rings_skip_what_they_have_not_reached() {
        let layout = run(scheduled(&rings(26), 12), false).unwrap();
        let first = layout.passes[0].stages[..3].iter().map(|stage| (stage.table.live_windows, stage.is_from_zero));
        assert_eq!(first.collect::<Vec<_>>(), [(1, true), (16, true), (256, true)]);
        let live: Vec<_> = layout.passes.iter().map(|pass| pass.positions.live_bits).collect();
        assert!(live[0] == 12 && live[1] <= 24 && live.ends_with(&[26]), "{live:?}");
    }
}
