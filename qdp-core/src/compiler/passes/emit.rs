//! Writes the tables that the kernels read: those of the ops, and those of the two levels that make their coefficients.
//!
//! For RY(x) and RZ(w) on one qubit, and ⟨Z⟩. The shared level makes RZ's matrix, and each row multiplies it in:
//!
//! ```text
//! once a call: 1 value, 1 matrix or term, 12 entries
//! for each row: 1 value, 1 matrix or term, 12 entries
//! pass over memory 0: 4 sensitivities, 1 word
//!   stage 0: gate on bit 0 from entry 4
//!   stage 1: measure 1 word
//! ```

use std::collections::BTreeMap;

use qdp_kernels::args::MAX_QUBITS;
use qdp_kernels::circuit::{NONE, Parity, Stage, WARP_BITS, WINDOW_BITS, Weighted, WindowOp};

use super::decompose::Factor;
use super::group::Groups;
use super::lay_out::{Layout, PassLayout, Positions, StageLayout};
use super::levels::Levels;
use super::map_addresses::AddressedOp;
use super::matrices::MatrixTables;
use super::words::{Word, Words};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::ScaledAngle;
use crate::compiler::program::{MemoryPass, SparseMatrix, Tables};
use crate::compiler::span::{combine, is_odd, parities};

/// One thread sums a term's factors, so a term of more, such as a global phase, is cut up.
const MOST_FACTORS_PER_TERM: usize = 32;

struct Emitting {
    tables: Tables,
    levels: Levels,
    matrices: MatrixTables,
}

/// `num_inputs` is the numbers of features and of weights.
pub(crate) fn run(num_inputs: [usize; 2], groups: &Groups, words: &Words, layout: Layout) -> Result<Tables> {
    let Layout { position_bits, tile_bits, start_steps, passes } = layout;
    let start_basis = padded(&passes[0].positions.basis()).map(|step| combine(&start_steps, step));
    let tables = Tables { position_bits, tile_bits, start_basis, ..Tables::default() };
    let levels = Levels::new(num_inputs, groups, words.distinct.len())?;
    let mut emitting = Emitting { tables, levels, matrices: MatrixTables::default() };
    passes.into_iter().try_for_each(|pass| emitting.add_pass(pass))?;

    let Emitting { mut tables, levels, matrices } = emitting;
    (tables.matrices, tables.steps) = matrices.finish();
    tables.num_sensitivities = levels.num_sensitivities;
    levels.finish(&mut tables);
    let with_keys =
        |terms: &Vec<(f64, Word)>| terms.iter().map(|(coefficient, word)| (*coefficient, word.key())).collect();
    tables.combinations = combinations(&words.observables.iter().map(with_keys).collect::<Vec<_>>(), &tables.word_keys);
    Ok(tables)
}

impl Emitting {
    fn add_pass(&mut self, PassLayout { positions, stages, measuring, dense }: PassLayout) -> Result<()> {
        let ends = |Self { tables, levels, .. }: &Self| {
            let [stages, words, ops, parities] =
                [tables.stages.len(), tables.word_keys.len(), tables.ops.len(), tables.parities.len()]
                    .map(|it| it as u32);
            [stages, levels.num_sensitivities, words, levels.num_row_entries(), ops, parities]
        };
        let (first, changes_state) = (ends(self), !stages.is_empty());
        let is_real = stages.iter().flat_map(|stage| &stage.ops).all(AddressedOp::is_real);
        for stage in stages {
            interrupt::check()?;
            self.add_stage(stage, &positions);
        }
        let gates = &self.tables.stages[first[0] as usize..];
        let is_uncontrolled = gates.iter().all(|stage| stage.uncontrolled_gates > 0 || stage.shears != 0);
        if let Some((stage, words)) = measuring {
            self.add_measuring(stage, &words, &positions);
        }
        let [stages, sensitivities, words, entries, ops, parities] =
            std::array::from_fn(|kind| first[kind]..ends(self)[kind]);
        let (basis, live_bits) = (padded(&positions.basis()), positions.live_bits);
        let steps = self.matrices.add_steps(dense, &mut self.levels)?;
        let pass = MemoryPass {
            stages,
            reads: [entries, ops, parities].map(|range| [range.start, range.end]),
            basis,
            live_bits,
            sensitivities,
            words,
            steps,
            changes_state,
            is_uncontrolled,
            is_real,
        };
        self.tables.passes.push(pass);
        Ok(())
    }

    fn add_stage(&mut self, StageLayout { table, window, ops, is_from_zero }: StageLayout, positions: &Positions) {
        let first = self.tables.ops.len();
        if ops[0].shear.is_some() {
            self.add_shears(&ops, &table, positions);
            return self.tables.stages.push(Stage {
                ops: [first, self.tables.ops.len()].map(|it| it as u32),
                shears: 1,
                ..table
            });
        }
        for alike in ops.chunk_by(|a, b| a.is_term() && b.is_term()) {
            match window.bit_of(&alike[0]) {
                Some(bit) => self.add_gate(&alike[0], bit, &table, positions),
                None => self.add_terms(alike, &table, positions),
            }
        }
        let ops = [first as u32, self.tables.ops.len() as u32];
        let stage = with_uncontrolled_gates(Stage { ops, ..table }, &self.tables.ops[first..]);
        let is_from_zero = (is_from_zero && stage.uncontrolled_gates == WINDOW_BITS as u32).into();
        self.tables.stages.push(Stage { is_from_zero, ..stage });
    }

    fn add_measuring(&mut self, stage: Stage, words: &[Word], positions: &Positions) {
        let first = self.tables.ops.len() as u32;
        for alike in words.chunk_by(|a, b| (a.flips, a.has_odd_ys) == (b.flips, b.has_odd_ys)) {
            let sums = (self.tables.word_keys.len() as u32..).zip(alike);
            let sums = sums.map(|(sum, word)| (positions.of_mask(word.signs), sum + 1, sum)).collect();
            let kind = if alike[0].has_odd_ys { WindowOp::MEASURE_ODD } else { WindowOp::MEASURE_EVEN };
            self.add_parities(kind, positions.of_direction(alike[0].flips), sums, &stage);
            self.tables.word_keys.extend(alike.iter().map(|word| word.key()));
        }
        self.tables.stages.push(Stage { ops: [first, self.tables.ops.len() as u32], measures: 1, ..stage });
    }

    fn add_gate(&mut self, gate: &AddressedOp, bit: usize, stage: &Stage, positions: &Positions) {
        let ((entry, sensitivity), first) = (self.levels.add_gate(&gate.factors), self.tables.parities.len() as u32);
        self.tables.ops.push(WindowOp {
            kind: bit as u16,
            count: gate.controls.len() as u16,
            first,
            operand: entry,
            sensitivity,
        });
        self.tables.parities.extend(gate.controls.iter().map(|&control| where_met(control, 0, stage, positions)));
    }

    /// They must have the same targets.
    fn add_shears(&mut self, shears: &[AddressedOp], stage: &Stage, positions: &Positions) {
        let tangents = shears[0].shear.map_or(0, |shear| shear.tangents);
        let of_tangents = (0..u32::BITS).map(|bit| (1 << bit, true)).filter(|control| control.0 & tangents != 0);
        let controls: Vec<_> = of_tangents.chain(shears[0].controls.iter().copied()).collect();
        let (imaginary, real): (Vec<_>, _) = shears.iter().partition(|op| op.shear.is_some_and(|it| it.is_imaginary));
        for (kind, alike) in [(WindowOp::SHEAR_REAL, real), (WindowOp::SHEAR_IMAGINARY, imaginary)] {
            for some in alike.chunks(u16::MAX.into()) {
                self.tables.parities.extend(controls.iter().map(|&control| where_met(control, 0, stage, positions)));
                let (count, first, operand) =
                    (some.len() as u16, self.tables.parities.len() as u32, controls.len() as u32);
                self.tables.ops.push(WindowOp { kind, count, first, operand, sensitivity: 0 });
                for op in some {
                    let ((entry, sum), step) = (self.levels.add_shear(&op.factors), positions.of_direction(op.step()));
                    self.tables.parities.push(Parity {
                        entry,
                        sum,
                        ..where_met((op.mask, true), step, stage, positions)
                    });
                }
            }
        }
    }

    fn add_terms(&mut self, terms: &[AddressedOp], stage: &Stage, positions: &Positions) {
        let mut by_mask = BTreeMap::<u32, Vec<_>>::new();
        terms.iter().flat_map(multiplied_out).for_each(|(mask, factor)| by_mask.entry(mask).or_default().push(factor));
        let add = |(mask, factors)| {
            let (entry, sensitivity) = self.levels.add_term(factors);
            (positions.of_mask(mask), entry, sensitivity)
        };
        let terms =
            by_mask.iter().flat_map(|(&mask, all)| all.chunks(MOST_FACTORS_PER_TERM).map(move |some| (mask, some)));
        let terms = terms.map(add).collect();
        self.add_parities(WindowOp::DIAGONAL, 0, terms, stage);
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
            self.tables.ops.push(WindowOp {
                kind,
                count: some.len() as u16,
                first: self.tables.parities.len() as u32,
                operand,
                sensitivity: 0,
            });
            self.tables.parities.extend(some);
        }
    }
}

/// A control is the projector (1 ± Z) / 2, so a term becomes one for each subset of its controls.
fn multiplied_out(term: &AddressedOp) -> impl Iterator<Item = (u32, Factor)> {
    let [Factor::Rotation(kind, angle)] = term.factors[..] else { unreachable!("a term has one rotation") };
    (0..1 << term.controls.len()).map(move |subset| {
        let with_control = |(mask, angle): (u32, ScaledAngle), (place, &(control, value))| match subset >> place & 1 {
            0 => (mask, angle.times(0.5)),
            _ => (mask ^ control, angle.times(if value { -0.5 } else { 0.5 })),
        };
        let (mask, angle) = (0u32..).zip(&term.controls).fold((term.mask, angle), with_control);
        (mask, Factor::Rotation(kind, angle))
    })
}

pub(crate) fn padded(basis: &[u32]) -> [u32; MAX_QUBITS] {
    std::array::from_fn(|bit| basis.get(bit).copied().unwrap_or(0))
}

/// A parity whose pattern has the amplitudes of a window at which a mask has this value.
fn where_met((mask, value): (u32, bool), place: u32, stage: &Stage, positions: &Positions) -> Parity {
    let mask = positions.of_mask(mask);
    let passes = |index: u32| u16::from(is_odd(parities(&stage.directions, mask), index) == value) << index;
    let pattern = (0..1 << WINDOW_BITS).map(passes).sum();
    Parity { mask, pattern_and_place: Parity::pack(pattern, place as u16), entry: 0, sum: 0 }
}

/// Fills in [`Stage::uncontrolled_gates`] and its fellows, if the ops are such gates.
fn with_uncontrolled_gates(stage: Stage, ops: &[WindowOp]) -> Stage {
    let (numbered, entry) = ((0u32..).zip(ops), ops[0].operand);
    let is_next = |(bit, op): (u32, &WindowOp)| (op.kind.into(), op.count, op.operand) == (bit, 0, entry + 8 * bit);
    if ops.len() > WINDOW_BITS || !numbered.clone().all(is_next) {
        return stage;
    }
    let trained = numbered.map(|(bit, op)| u32::from(op.sensitivity != NONE) << bit).sum();
    let sensitivity = ops.iter().map(|op| op.sensitivity).fold(NONE, u32::min);
    Stage { uncontrolled_gates: ops.len() as u32, entry, sensitivity, trained, ..stage }
}

/// The observables in terms of the words, which are in the order of their `keys`, and the transpose. The identity's
/// key is 0.
pub(crate) fn combinations(observables: &[Vec<(f64, u64)>], keys: &[u64]) -> [SparseMatrix; 2] {
    let indices: BTreeMap<_, _> = keys.iter().zip(0u32..).collect();
    let mut rows = [vec![Vec::new(); observables.len()], vec![Vec::new(); indices.len()]];
    for (observable, terms) in observables.iter().enumerate() {
        for &(coefficient, key) in terms {
            let (index, is_identity) = (indices[&key], key == 0);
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

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed, random_circuits, rings, scheduled, words_of};
    use super::super::{expand, group, lay_out};
    use super::*;
    use crate::compiler::ir::{Circuit, Form};

    fn emitted(circuit: &Circuit, tile_bits: usize, has_weights_by_row: bool) -> Tables {
        let groups = group::run(&circuit.tape, &expand::run(circuit).unwrap(), has_weights_by_row);
        let layout = lay_out::run(scheduled(circuit, tile_bits), false).unwrap();
        run([circuit.num_features, circuit.num_weights()], &groups, &words_of(circuit, "Z", &[0]), layout).unwrap()
    }

    #[test]
    fn the_example() {
        let mut tables = emitted(&parsed(1, "ry x0 0; rz w0 0"), 12, false);
        assert_listing(
            &tables,
            "once a call: 1 value, 1 matrix or term, 12 entries; for each row: 1 value, 1 matrix or term, 12 entries; \
             pass over memory 0: 4 sensitivities, 1 word; stage 0: gate on bit 0 from entry 4; stage 1: measure 1 word",
        );
        tables.ops[0].operand = 8;
        assert!(tables.verify().is_err());
    }

    #[test]
    fn every_index_is_within_its_table() {
        for (circuit, tile_bits) in random_circuits().zip([4, 5, 12].into_iter().cycle()) {
            emitted(&circuit, tile_bits, tile_bits == 5).verify().unwrap();
        }
    }

    #[test]
    fn rings_take_the_kernels_that_read_no_ops() {
        let tables = emitted(&rings(26), 12, false);
        assert!(tables.passes.iter().all(|pass| pass.is_uncontrolled));
        assert_eq!(tables.stages[..3].iter().map(|stage| stage.is_from_zero).collect::<Vec<_>>(), [1; 3]);
    }
}
