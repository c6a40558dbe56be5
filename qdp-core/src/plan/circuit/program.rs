//! A circuit, planned for one size of tile and one list of observables: all the tables that its kernels read.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use qdp_kernels::circuit::{NONE, Parity, Stage, WARP_BITS, WINDOW_BITS, Weighted, WindowOp};

use super::coefficients::{Level, Planner};
use super::lower::{Operation, lower};
use super::schedule::{Positions, Queue, Tile, Window, in_layers};
use super::span::{Span, combine, is_odd, parities};
use super::{Circuit, Observable};
use crate::base::error::Result;
use crate::base::interrupt;

/// A circuit keeps the programs for this many read-outs and devices.
const MOST_CACHED: usize = 16;
/// Words that do not fit a pass are put off, until there are this many.
const WORD_LOOKAHEAD: usize = 256;
/// One thread sums a term's factors, so a term of more, such as a global phase, is cut up.
const MOST_FACTORS_PER_TERM: usize = 32;

#[derive(Debug)]
pub(crate) struct Pass {
    pub stages: Range<u32>,
    /// The step in address for each bit of a position.
    pub basis: Vec<u32>,
    pub live_bits: usize,
    pub sensitivities: Range<u32>,
    pub words: Range<u32>,
    pub changes_state: bool,
}

/// A sparse matrix: where each row starts, and the entries.
pub(crate) type Combination = (Vec<u32>, Vec<Weighted>);

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub position_bits: usize,
    pub tile_bits: usize,
    pub levels: [Level; 2],
    pub constants: Vec<f64>,
    pub export_targets: Vec<u32>,
    /// There is at least one.
    pub passes: Vec<Pass>,
    pub stages: Vec<Stage>,
    pub ops: Vec<WindowOp>,
    pub parities: Vec<Parity>,
    pub num_sensitivities: u32,
    /// Each measured word, as the mask of its X and Y above that of its Z and Y. Its entry is its index plus 1.
    pub word_keys: Vec<u64>,
    /// Observables in terms of words, and the transpose.
    pub combinations: [Combination; 2],
    /// For each bit of an address, the step in the index of the start's amplitudes.
    start_steps: Vec<u32>,
    /// Each backend's own copy of these tables, by a number of its choice.
    pub copies: Mutex<Vec<(usize, Arc<dyn Any + Send + Sync>)>>,
}

/// A Pauli word, in an order that keeps together those that one op measures.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Word {
    flips: u32,
    has_odd_ys: bool,
    signs: u32,
}

impl Word {
    fn of(circuit: &Circuit, x: u32, z: u32) -> Self {
        let in_bits =
            |mask: u32| if circuit.big_endian { mask.reverse_bits() >> (32 - circuit.num_qubits) } else { mask };
        Self { flips: in_bits(x), has_odd_ys: is_odd(x, z), signs: in_bits(z) }
    }

    fn key(self) -> u64 {
        u64::from(self.flips) << 32 | u64::from(self.signs)
    }

    /// The kernels sum real or imaginary parts, and leave out the sign that Y = iXZ gives.
    fn sign(self) -> f64 {
        [1.0, -1.0][(self.flips & self.signs).count_ones().div_ceil(2) as usize % 2]
    }
}

impl Program {
    fn new(circuit: &Circuit, key: &Key) -> Result<Self> {
        let (operations, mut start_steps) = lower(circuit)?;
        let position_bits = circuit.num_qubits.max(WINDOW_BITS);
        start_steps.extend((circuit.num_qubits..position_bits).map(|bit| 1 << bit));
        let tile_bits = key.tile_bits.min(position_bits);
        let mut program = Self { position_bits, tile_bits, start_steps, ..Self::default() };

        let terms = key.observables.iter().flat_map(|terms| &terms.0);
        let words: BTreeSet<_> = terms.map(|&(_, x, z)| Word::of(circuit, x, z)).collect();
        let mut planner = Planner::new(circuit, key.weights_by_row, words.len());
        let (mut operations, mut words) = (Queue::from(operations), VecDeque::from_iter(words));
        // From |0...0>, the state is zero but at sums of the directions of the gates so far.
        let mut reached = Span::of((0..position_bits).filter(|_| circuit.start.is_some()).map(|bit| 1 << bit));
        while program.passes.is_empty() || !operations.is_empty() || !words.is_empty() {
            let mut tile = Tile::new(position_bits, tile_bits);
            let run = in_layers(tile.fill(&mut operations))?;
            let measured = if operations.is_empty() { take_words(&mut words, &mut tile) } else { Vec::new() };
            program.add_pass(&mut planner, run, &measured, tile, &mut reached)?;
        }
        program.num_sensitivities = planner.num_sensitivities;
        (program.levels, program.constants, program.export_targets) = planner.finish();
        program.combinations = program.combine(circuit, &key.observables);
        Ok(program)
    }

    /// The step in the index of the start's amplitudes for each bit of a position in the first pass.
    pub fn start_basis(&self) -> Vec<u32> {
        self.passes[0].basis.iter().map(|&step| combine(&self.start_steps, step)).collect()
    }

    fn add_pass(
        &mut self,
        planner: &mut Planner,
        mut run: Queue,
        words: &[Word],
        tile: Tile,
        reached: &mut Span,
    ) -> Result<()> {
        let (first_stage, first_sensitivity, first_word) =
            (self.stages.len(), planner.num_sensitivities, self.word_keys.len());
        let (changes_state, mut positions, mut windows) = (!run.is_empty(), tile.into_positions(reached), Vec::new());
        while !run.is_empty() {
            interrupt::check()?;
            let mut window = Window::default();
            let operations = Vec::from(window.fill(&mut run));
            windows.push((window, operations));
        }
        positions.spread_over_banks(windows.iter().map(|(window, _)| window));
        // Only in the first pass does all that has been reached lie in one tile.
        let is_first = self.passes.is_empty() && reached.dimension() == 0;
        for (window, operations) in windows {
            interrupt::check()?;
            let (stage, first_op) = (window.stage(&positions, is_first.then_some(reached)), self.ops.len());
            let are_zero = operations.iter().all(|operation| reached.is_orthogonal_to(operation.mask));
            operations.iter().for_each(|operation| _ = reached.insert(operation.direction));
            for alike in operations.chunk_by(|a, b| a.is_term() && b.is_term()) {
                match window.bit_of(&alike[0]) {
                    Some(bit) => self.add_gate(planner, &alike[0], bit, &stage, &positions),
                    None => self.add_terms(planner, alike, &stage, &positions),
                }
            }
            let ops = [first_op as u32, self.ops.len() as u32];
            let stage = with_uncontrolled_gates(Stage { ops, ..stage }, &self.ops[first_op..]);
            self.stages.push(Stage {
                is_from_zero: (are_zero && stage.uncontrolled_gates == WINDOW_BITS as u32).into(),
                ..stage
            });
        }
        if !words.is_empty() {
            let (stage, first_op) = (Window::default().stage(&positions, None), self.ops.len());
            for alike in words.chunk_by(|a, b| (a.flips, a.has_odd_ys) == (b.flips, b.has_odd_ys)) {
                let sums = (self.word_keys.len() as u32..).zip(alike);
                let sums = sums.map(|(sum, word)| (positions.of_mask(word.signs), sum + 1, sum)).collect();
                let kind = if alike[0].has_odd_ys { WindowOp::MEASURE_ODD } else { WindowOp::MEASURE_EVEN };
                self.add_parities(kind, positions.of_direction(alike[0].flips), sums, &stage);
                self.word_keys.extend(alike.iter().map(|word| word.key()));
            }
            self.stages.push(Stage { ops: [first_op as u32, self.ops.len() as u32], measures: 1, ..stage });
        }
        self.passes.push(Pass {
            stages: first_stage as u32..self.stages.len() as u32,
            basis: positions.basis(),
            live_bits: positions.live_bits,
            sensitivities: first_sensitivity..planner.num_sensitivities,
            words: first_word as u32..self.word_keys.len() as u32,
            changes_state,
        });
        Ok(())
    }

    fn add_gate(&mut self, planner: &mut Planner, gate: &Operation, bit: usize, stage: &Stage, positions: &Positions) {
        let ((entry, sensitivity), first) = (planner.add_gate(&gate.factors), self.parities.len() as u32);
        self.ops.push(WindowOp {
            kind: bit as u16,
            count: gate.controls.len() as u16,
            first,
            operand: entry,
            sensitivity,
        });
        for &(mask, value) in &gate.controls {
            let mask = positions.of_mask(mask);
            let passes = |index: u32| u16::from(is_odd(parities(&stage.directions, mask), index) == value) << index;
            let pattern = (0..1 << WINDOW_BITS).map(passes).sum();
            self.parities.push(Parity { mask, pattern_and_place: Parity::pack(pattern, 0), entry: 0, sum: 0 });
        }
    }

    fn add_terms(&mut self, planner: &mut Planner, terms: &[Operation], stage: &Stage, positions: &Positions) {
        let mut by_mask = BTreeMap::<u32, Vec<_>>::new();
        terms.iter().for_each(|term| by_mask.entry(term.mask).or_default().extend(&term.factors));
        let add = |(mask, factors)| {
            let (entry, sensitivity) = planner.add_term(factors);
            (positions.of_mask(mask), entry, sensitivity)
        };
        let terms =
            by_mask.iter().flat_map(|(&mask, all)| all.chunks(MOST_FACTORS_PER_TERM).map(move |some| (mask, some)));
        self.add_parities(WindowOp::DIAGONAL, 0, terms.map(add).collect(), stage);
    }

    /// Adds ops for masks that each come with their entry and their sum.
    fn add_parities(&mut self, kind: u16, operand: u32, masks: Vec<(u32, u32, u32)>, stage: &Stage) {
        let of_lanes = (0..WARP_BITS).map(|bit| u32::from(stage.bases[bit / 4][1 << (bit % 4)]));
        let steps: Vec<_> = stage.directions.into_iter().chain(of_lanes).collect();
        let parity = |(mask, entry, sum)| {
            let (pattern, place) = (parities(&stage.directions, mask), combine(&steps, parities(&steps, mask)));
            Parity { mask, pattern_and_place: Parity::pack(pattern as u16, place as u16), entry, sum }
        };
        let mut all: Vec<_> = masks.into_iter().map(parity).collect();
        all.sort_by_key(Parity::pattern);
        for some in all.chunks(u16::MAX.into()) {
            self.ops.push(WindowOp {
                kind,
                count: some.len() as u16,
                first: self.parities.len() as u32,
                operand,
                sensitivity: 0,
            });
            self.parities.extend(some);
        }
    }

    fn combine(&self, circuit: &Circuit, observables: &[Observable]) -> [Combination; 2] {
        let indices: BTreeMap<_, _> = self.word_keys.iter().zip(0u32..).collect();
        let mut rows = [vec![Vec::new(); observables.len()], vec![Vec::new(); indices.len()]];
        for (observable, terms) in observables.iter().enumerate() {
            for &(coefficient, x, z) in &terms.0 {
                let word = Word::of(circuit, x, z);
                let (index, coefficient, is_identity) = (indices[&word.key()], coefficient * word.sign(), x | z == 0);
                rows[0][observable].push(Weighted { coefficient, input: index, is_identity: is_identity.into() });
                if !is_identity {
                    rows[1][index as usize].push(Weighted { coefficient, input: observable as u32, is_identity: 0 });
                }
            }
        }
        rows.map(|rows| {
            let ends = rows.iter().scan(0, |end, row| {
                *end += row.len() as u32;
                Some(*end)
            });
            (std::iter::once(0).chain(ends).collect(), rows.concat())
        })
    }
}

/// Fills in [`Stage::uncontrolled_gates`] and its fellows, if the ops are such gates.
fn with_uncontrolled_gates(stage: Stage, ops: &[WindowOp]) -> Stage {
    let (numbered, entry) = ((0u32..).zip(ops), ops[0].operand);
    let is_plain = |(bit, op): (u32, &WindowOp)| (op.kind.into(), op.count, op.operand) == (bit, 0, entry + 8 * bit);
    if ops.len() > WINDOW_BITS || !numbered.clone().all(is_plain) {
        return stage;
    }
    let trained = numbered.map(|(bit, op)| u32::from(op.sensitivity != NONE) << bit).sum();
    let sensitivity = ops.iter().map(|op| op.sensitivity).fold(NONE, u32::min);
    Stage { uncontrolled_gates: ops.len() as u32, entry, sensitivity, trained, ..stage }
}

fn take_words(words: &mut VecDeque<Word>, tile: &mut Tile) -> Vec<Word> {
    let (mut taken, mut skipped) = (Vec::new(), Vec::new());
    while skipped.len() < WORD_LOOKAHEAD
        && let Some(word) = words.pop_front()
    {
        if tile.admits(word.flips, 1) { &mut taken } else { &mut skipped }.push(word);
    }
    skipped.into_iter().rev().for_each(|word| words.push_front(word));
    taken
}

#[derive(Debug)]
struct Key {
    tile_bits: usize,
    weights_by_row: bool,
    observables: Vec<Observable>,
}

/// A circuit's programs, the newest first. They follow from its gates, so they are no part of its value.
#[derive(Debug, Default)]
pub(super) struct Cache(Mutex<VecDeque<(Key, Arc<Program>)>>);

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Cache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Circuit {
    /// Plans this circuit for tiles of at most 2^`tile_bits` amplitudes, or finds that it has been.
    pub(crate) fn program(
        &self,
        tile_bits: usize,
        weights_by_row: bool,
        observables: &[Observable],
    ) -> Result<Arc<Program>> {
        let cache = || self.programs.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |key: &Key| {
            (key.tile_bits, key.weights_by_row, &key.observables[..]) == (tile_bits, weights_by_row, observables)
        };
        if let Some((_, program)) = cache().iter().find(|(key, _)| fits(key)) {
            return Ok(program.clone());
        }
        // The lock is not held meanwhile, as planning may take seconds and be interrupted.
        let key = Key { tile_bits, weights_by_row, observables: observables.into() };
        let program = Arc::new(Program::new(self, &key)?);
        let mut cache = cache();
        cache.push_front((key, program.clone()));
        cache.truncate(MOST_CACHED);
        Ok(program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::circuit::Gate;

    fn planned_rings(n: usize) -> Arc<Program> {
        let mut circuit = Circuit::new(n, 1, 0).unwrap();
        let x = circuit.feature(0).unwrap();
        for _ in 0..4 {
            (0..n).for_each(|k| _ = circuit.push(Gate::new("ry", &[x], &[k])).unwrap());
            (0..n).for_each(|k| _ = circuit.push(Gate::new("cx", &[], &[k, (k + 1) % n])).unwrap());
        }
        circuit.program(12, false, &[]).unwrap()
    }

    #[test]
    fn the_windows_of_a_small_tile_lie_in_many_banks() {
        let banks = |stage: &Stage| BTreeSet::from(stage.bases[0].map(|place| place % 16)).len();
        let all: Vec<_> = planned_rings(8).stages.iter().map(banks).collect();
        assert!(all.iter().map(|banks| 16 / banks).sum::<usize>() <= 3 * all.len() / 2, "{all:?}");
    }

    #[test]
    fn rings_are_plain_and_skip_what_they_have_not_reached() {
        let program = planned_rings(26);
        assert!(program.stages.iter().all(|stage| stage.uncontrolled_gates > 0));
        assert_eq!(program.stages[..3].iter().map(|stage| stage.live_windows).collect::<Vec<_>>(), [1, 16, 256]);
        assert_eq!(program.stages[..3].iter().map(|stage| stage.is_from_zero).collect::<Vec<_>>(), [1; 3]);
        let live: Vec<_> = program.passes.iter().map(|pass| pass.live_bits).collect();
        assert!(live[0] == 12 && live[1] <= 24 && live.ends_with(&[26]), "{live:?}");
    }
}
