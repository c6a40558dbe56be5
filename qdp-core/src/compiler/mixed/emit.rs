//! Writes the tables that the kernels read: those of the ops, and the recipes for each row's entries.
//!
//! For RY(x) and damping on one qubit, a CNOT, and ⟨Z⟩ of each:
//!
//! ```text
//! for each row: 1 recipe, 12 entries, 12 sensitivities
//! pass over memory 0: 1 stage, 2 ops
//! 1 segment, 0 slots, 2 words
//! ```

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use qdp_kernels::circuit::{ENTRY_ALIGNMENT, FactorKind, NONE};
use qdp_kernels::matrix::Vectors;
use qdp_kernels::mixed::{
    Normalize, Recipe, ScaleTerm, TermKind, TransferFactor, TransferKind, TransferOp, TransferStage, Unfold,
};

use super::checkpoint::Segments;
use super::lower::Ends;
use super::ops::{Action, Digit, Factor, Op};
use super::places::Places;
use super::schedule::{Stage, Step};
use super::transfer::Transfer;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Angle, DenseOp, Entries, Function, LEAST_PROBABILITY, Plan, Tape};
use crate::compiler::passes::emit::{combinations, padded};
use crate::compiler::passes::formulas::{Formulas, Number};
use crate::compiler::passes::group;
use crate::compiler::passes::levels::Levels;
use crate::compiler::passes::matrices::MatrixTables;
use crate::compiler::program::{MatrixStep, MixedPassTables, MixedStep, MixedTables, Tables};

/// What is not in the ops.
pub(super) struct Setting<'a> {
    pub plan: &'a Plan,
    pub precision: Precision,
    /// The numbers of features and of weights.
    pub num_inputs: [usize; 2],
    pub tangent_bits: u32,
    pub checks: BTreeSet<Angle>,
    pub ends: Ends,
}

struct Emitting<'a> {
    setting: Setting<'a>,
    tables: MixedTables,
    formulas: Formulas,
    /// What each source reads, and the value whose derivative it takes.
    sources: Vec<(Angle, Option<Angle>)>,
    constants: Vec<f64>,
    dense_entries: HashMap<*const Transfer, u32>,
    /// The steps for dense matrices, which as yet lack their matrices' indices.
    products: Vec<(Arc<Entries>, MatrixStep)>,
    /// The first entry and sensitivity of the last normalisation.
    of_trace: [u32; 2],
}

pub(super) fn run(segments: Segments, tape: Tape, setting: Setting) -> Result<Tables> {
    let Segments { schedule, starts, num_slots } = segments;
    let (address_bits, tile_bits, precision) = (schedule.address_bits, schedule.tile_bits, setting.precision);
    let tables = MixedTables { precision, address_bits, tile_bits, starts, num_slots, ..MixedTables::default() };
    let (sources, constants, dense_entries, products, of_trace) = Default::default();
    let mut emitting =
        Emitting { setting, tables, formulas: Formulas(tape), sources, constants, dense_entries, products, of_trace };
    let mut last = None;
    for step in &schedule.steps {
        match step {
            Step::Pass { tile, stages } => last = Some(emitting.add_pass(*tile, stages)?),
            Step::Whole(op) => emitting.add_whole(op),
        }
    }
    emitting.finish(&last.expect("the last step is a pass"))
}

impl Emitting<'_> {
    fn add_pass(&mut self, tile: u32, stages: &[Stage]) -> Result<Places> {
        let bank_bits = if self.tables.precision == Precision::Float32 { 5 } else { 4 };
        let places = Places::new(tile, self.tables.address_bits, bank_bits, stages);
        let (first_stage, first_op, first_sum) =
            (self.tables.stages.len(), self.tables.ops.len(), self.tables.num_sensitivities);
        let ends = |this: &Self| [this.tables.ops.len() as u32, this.tables.num_entries, this.constants.len() as u32];
        let firsts = ends(self);
        for Stage { digits, ops } in stages {
            interrupt::check()?;
            let first = self.tables.ops.len() as u32;
            ops.iter().for_each(|(op, slot)| self.add_op(op, *slot, digits));
            let (partner, is_dense) = (places.of(ops[0].0.partner), ops[0].0.is_dense().into());
            self.tables.stages.push(TransferStage {
                ops: [first, self.tables.ops.len() as u32],
                partner,
                is_dense,
                ..places.stage(digits)
            });
        }
        let pass = MixedPassTables {
            stages: first_stage as u32..self.tables.stages.len() as u32,
            sensitivities: first_sum..self.tables.num_sensitivities,
            reads: [0, 1, 2].map(|table| [firsts[table], ends(self)[table]]),
            basis: places.basis,
            places: places.steps,
            is_plain: self.tables.ops[first_op..].iter().all(TransferOp::is_plain),
        };
        self.tables.steps.push(MixedStep::Pass(pass));
        Ok(places)
    }

    fn add_whole(&mut self, op: &Op) {
        match &op.action {
            Action::Unfold(digits) => self.tables.steps.push(MixedStep::Unfold(self.whole_unfolding(digits))),
            Action::Product { dense, conjugates } => self.add_dense_product(dense, *conjugates, op),
            Action::Fold(digits) => self.tables.steps.push(MixedStep::Fold(self.whole_unfolding(digits))),
            Action::Normalize(summed) => self.add_normalizing(*summed),
            _ => unreachable!("{op} belongs in a pass"),
        }
    }

    fn add_dense_product(&mut self, dense: &DenseOp, conjugates: bool, op: &Op) {
        let own: Vec<u32> = dense.qubits.iter().map(|bit| 1 << bit).collect();
        let others = (0..self.tables.address_bits)
            .map(|bit| 1 << bit)
            .filter(|unit| unit & op.controls.mask == 0 && !own.contains(unit));
        let steps: Vec<_> = own.iter().copied().chain(others).collect();
        let vectors = Vectors {
            num_bits: self.tables.address_bits as u32,
            matrix_bits: own.len() as u32,
            vector_bits: (steps.len() - own.len()) as u32,
            column_len: if dense.entries.is_column { dense.entries.len() as u32 } else { 0 },
            source: op.controls.value ^ op.partner,
            target: op.controls.value,
            steps: padded(&steps),
            count: 0,
        };
        let (transposes, conjugates) = (dense.is_adjoint, dense.is_adjoint != conjugates);
        self.tables.steps.push(MixedStep::Product(self.products.len()));
        self.products
            .push((dense.entries.clone(), MatrixStep { vectors, transposes, conjugates, ..MatrixStep::default() }));
    }

    fn add_normalizing(&mut self, summed: u32) {
        let (tangents, num_tangents) = (self.setting.tangent_bits, self.setting.tangent_bits.count_ones());
        // The ops that rescale come next, in order, and take these sensitivities.
        self.of_trace = [self.take_entries(3 << num_tangents, 1), self.tables.num_sensitivities];
        self.tables.steps.push(MixedStep::Normalize(Normalize {
            // A derivative's rows have been checked, and its start may have any norm.
            least: if tangents == 0 { LEAST_PROBABILITY } else { 0.0 },
            address_bits: self.tables.address_bits as u32,
            summed,
            first_tangent: tangents.trailing_zeros() % u32::BITS,
            num_tangents,
            entry: self.of_trace[0],
            sensitivity: self.of_trace[1],
            ..Normalize::default()
        }));
    }

    fn take_entries(&mut self, count: u32, alignment: u32) -> u32 {
        take(&mut self.tables.num_entries, count, alignment)
    }

    fn add_constants(&mut self, parts: &[&[f64]]) -> u32 {
        self.constants.resize(self.constants.len().next_multiple_of(ENTRY_ALIGNMENT as usize), 0.0);
        let first = self.constants.len() as u32;
        // An inverse that does not exist is not used, as the op has a slot.
        self.constants.extend(parts.concat().into_iter().map(|number| if number.is_finite() { number } else { 0.0 }));
        first
    }

    fn add_source(&mut self, read: Number, differentiated: Option<Angle>) -> u32 {
        self.sources.push((self.formulas.on_tape(read), differentiated));
        self.sources.len() as u32 - 1
    }

    fn add_op(&mut self, op: &Op, slot: Option<u32>, window: &[Digit]) {
        use TransferKind::*;
        let is_low = op.digits().first() == window.first();
        let either = |low, high| if is_low { low } else { high };
        let (mut is_constant, mut sensitivity, first_term) = (true, NONE, self.tables.terms.len() as u32);
        let (kind, entry) = match &op.action {
            Action::Map(_, factors) => {
                let is_affine = factors.iter().all(Factor::is_affine);
                let entry = match &factors[..] {
                    [Factor::Fixed(matrix)] if is_affine => self.add_constants(&[&matrix.0[4..]]),
                    [Factor::Fixed(matrix)] => self.add_constants(&[&matrix.0, &matrix.inverse().0]),
                    _ => {
                        let recipe = self.add_product(factors, if is_affine { 12 } else { 16 });
                        (is_constant, sensitivity) = (false, recipe.sensitivity);
                        recipe.entry
                    }
                };
                (if is_affine { either(AffineLow, AffineHigh) } else { either(MatrixLow, MatrixHigh) }, entry)
            }
            Action::Pair { is_cnot, factor, .. } => (
                if *is_cnot { either(CnotLow, CnotHigh) } else { Depolarize },
                self.add_constants(&[&[*factor, 1.0 / factor]]),
            ),
            Action::Dense { digits, matrix, .. } if op.is_dense() => {
                (if digits.len() == 2 { DenseOnTwo } else { DenseOnThree }, self.add_dense(matrix))
            }
            Action::Dense { matrix, .. } => {
                let factors: Vec<_> = (0..16)
                    .map(|at| if is_low { at } else { at % 4 * 4 + at / 4 })
                    .map(|at| matrix.at(at, at))
                    .collect();
                (
                    Diagonal,
                    self.add_constants(&[&factors, &factors.iter().map(|factor| 1.0 / factor).collect::<Vec<_>>()]),
                )
            }
            Action::Scale { terms, .. } => {
                self.tables.terms.extend(terms.iter().map(|&(kind, mask, _)| ScaleTerm { mask, kind }));
                match terms.iter().map(|term| term.2.known()).collect::<Option<Vec<_>>>() {
                    Some(known) => (Scale, self.add_constants(&[&known])),
                    None => {
                        (is_constant, sensitivity) = (false, self.tables.num_sensitivities);
                        let first = self.tables.num_entries;
                        terms.iter().for_each(|term| self.add_copy(term.2));
                        (Scale, first)
                    }
                }
            }
            Action::Rescale(set) => {
                self.tables.terms.push(ScaleTerm { mask: 0, kind: TermKind::Sign });
                (is_constant, sensitivity) = (false, take(&mut self.tables.num_sensitivities, 1, 1));
                (Scale, self.of_trace[0] + set)
            }
            _ => unreachable!("{op} is a step of its own"),
        };
        let (control_mask, control_value, slot) = (op.controls.mask, op.controls.value, slot.unwrap_or(NONE));
        let is_constant = is_constant.into();
        let terms = [first_term, self.tables.terms.len() as u32];
        self.tables.ops.push(TransferOp {
            kind,
            entry,
            is_constant,
            sensitivity,
            control_mask,
            control_value,
            slot,
            terms,
        });
    }

    fn add_dense(&mut self, matrix: &Arc<Transfer>) -> u32 {
        if let Some(&known) = self.dense_entries.get(&Arc::as_ptr(matrix)) {
            return known;
        }
        let entry = self.add_constants(&[&matrix.transposed().0, &matrix.inverse().transposed().0, &matrix.0]);
        *self.dense_entries.entry(Arc::as_ptr(matrix)).or_insert(entry)
    }

    fn add_recipe(&mut self, num_entries: u32, parts: [u32; 2]) -> Recipe {
        let alignment = if num_entries > 1 { ENTRY_ALIGNMENT } else { 1 };
        let sensitivity =
            if num_entries == 0 { NONE } else { take(&mut self.tables.num_sensitivities, num_entries, 1) };
        let recipe = Recipe { num_entries, parts, entry: self.take_entries(num_entries, alignment), sensitivity };
        self.tables.recipes.push(recipe);
        recipe
    }

    fn add_copy(&mut self, number: Number) {
        let source = self.add_source(number, number.value());
        self.add_recipe(1, [source; 2]);
    }

    fn add_product(&mut self, factors: &[Factor], num_entries: u32) -> Recipe {
        let first = self.tables.factors.len() as u32;
        for factor in factors {
            let next = self.sources.len() as u32;
            let factor = match factor {
                Factor::Fixed(matrix) => {
                    TransferFactor { kind: FactorKind::Matrix, first: self.add_constants(&[&matrix.0]), scale: 0.0 }
                }
                Factor::Turn(axis, angle) => {
                    let turn = self
                        .formulas
                        .product(Number::Known(angle.scale), angle.value.map_or(Number::Known(1.0), Number::Of));
                    for (function, differentiated) in [(Function::Cos, angle.value), (Function::Sin, None)] {
                        let read = self.formulas.unary(function, turn);
                        self.add_source(read, differentiated);
                    }
                    TransferFactor { kind: *axis, first: next, scale: angle.scale as f32 }
                }
                Factor::Varying(entries) => {
                    entries.iter().for_each(|&entry| _ = self.add_source(entry, entry.value()));
                    TransferFactor { kind: FactorKind::Identity, first: next, scale: 0.0 }
                }
            };
            self.tables.factors.push(factor);
        }
        self.add_recipe(num_entries, [first, self.tables.factors.len() as u32])
    }

    /// The packed array's index has these bits of an address, and is a Hermitian matrix's in the digits, if there are
    /// any.
    fn unfolding(&self, bits: impl Iterator<Item = u8>, digits: &[Digit], first: u32) -> Unfold {
        let mirrored =
            |bit: u8| digits.iter().find(|digit| digit.contains(&bit)).map_or(bit, |[low, high]| low ^ high ^ bit);
        let (own, transposed): (Vec<u32>, Vec<u32>) = bits.map(|bit| (1 << bit, 1 << mirrored(bit))).unzip();
        Unfold {
            is_complex: (!digits.is_empty()).into(),
            clamps: (self.setting.tangent_bits == 0).into(),
            address_bits: self.tables.address_bits as u32,
            index_bits: own.len() as u32,
            first,
            spanned: own.iter().sum(),
            steps: [padded(&own), padded(&transposed)],
            ..Unfold::default()
        }
    }

    fn whole_unfolding(&self, digits: &[Digit]) -> Unfold {
        self.unfolding(0..self.tables.address_bits as u8, digits, 0)
    }

    /// Says how the start's density matrices are taken in, and how the read-out is given out.
    fn add_ends(&mut self) {
        let Setting { tangent_bits, ends: Ends { qubits, outcome, .. }, .. } = &self.setting;
        let columns_then_lines =
            |digits: &[Digit]| [0, 1].map(|side| digits.iter().map(|digit| digit[side]).collect::<Vec<_>>()).concat();
        let digits: Vec<Digit> = (0..qubits.len() as u8).map(|digit| [2 * digit, 2 * digit + 1]).collect();
        let tangents = (0..u32::BITS as u8).filter(|bit| tangent_bits >> bit & 1 == 1);
        let start = Unfold {
            is_complex: 1,
            ..self.unfolding(columns_then_lines(&digits).into_iter().chain(tangents), &digits, 0)
        };
        let readout = match self.setting.plan.readout.is_complex() {
            true => self.unfolding(columns_then_lines(outcome).into_iter(), outcome, *tangent_bits),
            false => self.unfolding(outcome.iter().map(|digit| digit[1]), &[], *tangent_bits),
        };
        (self.tables.start, self.tables.readout, self.tables.qubits) = (start, readout, qubits.clone());
        self.tables.start_mask = digits.iter().map(|digit| 1 << digit[1]).sum();
    }

    /// `last` has the places of the last pass, which holds the words.
    fn finish(mut self, last: &Places) -> Result<Tables> {
        for check in std::mem::take(&mut self.setting.checks) {
            let source = self.add_source(Number::Of(check), None);
            self.add_recipe(0, [source; 2]);
        }
        self.add_ends();
        let Setting { plan, tangent_bits, ref ends, .. } = self.setting;

        // A word is known by its address. The identity's value is 1, so it has no derivative.
        let with_tangents = |terms: &Vec<(f64, u32)>| {
            let terms = terms.iter().filter(|term| tangent_bits == 0 || term.1 != 0);
            terms.map(|&(coefficient, address)| (coefficient, u64::from(address | tangent_bits))).collect()
        };
        let observables: Vec<Vec<_>> = ends.observables.iter().map(with_tangents).collect();
        let words: BTreeSet<_> =
            observables.iter().flatten().map(|term| (last.of_word(term.1 as u32).tile, term.1)).collect();
        let word_keys: Vec<_> = words.into_iter().map(|word| word.1).collect();
        self.tables.words = word_keys.iter().map(|&key| last.of_word(key as u32)).collect();

        let (read, entries) =
            (self.sources.iter().map(|source| source.0), self.products.iter().map(|product| &product.0));
        let groups = group::of_needed(&self.formulas.0, read, entries, plan.has_weights_by_row);
        let (mut levels, mut matrices) =
            (Levels::new(self.setting.num_inputs, &groups, word_keys.len())?, MatrixTables::default());
        self.sources.iter().for_each(|&(read, differentiated)| levels.add_source(read, differentiated));
        self.products.into_iter().try_for_each(|(entries, step)| matrices.add_step(entries, step, &mut levels))?;
        let (mut tables, mut mixed) = (Tables::default(), self.tables);
        (tables.matrices, tables.steps) = matrices.finish();
        mixed.sources = levels.finish(&mut tables);
        mixed.set_constants(&self.constants);
        mixed.num_entries = mixed.num_entries.next_multiple_of(ENTRY_ALIGNMENT);
        tables.combinations = combinations(&observables, &word_keys);
        Ok(Tables { word_keys, mixed: Some(mixed), ..tables })
    }
}

/// Gives the first of `count` more items.
fn take(taken: &mut u32, count: u32, alignment: u32) -> u32 {
    *taken = taken.next_multiple_of(alignment) + count;
    *taken - count
}

#[cfg(test)]
mod tests {
    use super::super::examples::emitted;
    use crate::compiler::ir::Form;
    use crate::compiler::passes::examples::assert_listing;

    #[test]
    fn the_example() {
        let mut tables = emitted(2, "ry x0 0; phase_damp 0.1 0; cx 0 1");
        assert_listing(
            &tables,
            "for each row: 1 recipe, 12 entries, 12 sensitivities; pass over memory 0: 1 stage, 2 ops; 1 segment, 0 slots, 2 words",
        );
        tables.ops[0].entry = 4;
        assert!(tables.verify().is_err());
    }
}
