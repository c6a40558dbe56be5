//! The part of `emit` that says how coefficients are worked out from features and weights, and gradients from
//! sensitivities.
//!
//! There are two levels of the same form. The *shared* level does, once a call, all that depends on weights alone.
//! The *row* level *imports* its values and matrices, and *exports* the derivatives by them, which are summed over
//! the rows. Going backward, each use of a value writes its own derivative, and the value then sums those in order.

use std::ops::Range;

use qdp_kernels::circuit::{self as tables, ENTRY_ALIGNMENT, FactorKind, Fused, NONE, NodeKind};
use qdp_kernels::matrix::{EntrySlot, EntrySource};
use qdp_kernels::mixed::{IS_SHARED, Source};

use super::decompose::Factor;
use super::group::{Groups, Varies};
use crate::array::check_room;
use crate::base::error::Result;
use crate::base::turns::to_turns;
use crate::compiler::ir::{Angle, Numbers, ScaledAngle, Value};
use crate::compiler::program::{Level, Tables};
use crate::starts::{Matrix, rotation_matrix};

const SHARED: usize = Varies::ByCall as usize;
const ROW: usize = Varies::ByRow as usize;
/// About what a feature or a weight takes, with its node and its value.
const BYTES_PER_LEAF: usize = 128;

/// A level that is being filled.
#[derive(Default)]
struct Draft {
    level: Level,
    /// For each slot, its layer and whether it depends on any feature or weight.
    depths: Vec<u32>,
    has_derivative: Vec<bool>,
    /// The slots of the functions, each with its number of operands.
    functions: Vec<(u32, usize)>,
}

impl Draft {
    fn add_node(&mut self, kind: NodeKind, operands: [u32; 2], depth: u32, has_derivative: bool) -> u32 {
        let slot = self.level.nodes.len() as u32;
        self.level.nodes.push(tables::Node { kind, slot, operands, operand_uses: [NONE; 2], uses: [0; 2] });
        self.depths.push(depth);
        self.has_derivative.push(has_derivative);
        slot
    }

    /// Counts one more use of a slot, and returns its number among those. [`Self::finish`] makes that an index.
    fn add_use(&mut self, slot: u32) -> u32 {
        if !self.has_derivative[slot as usize] {
            return NONE;
        }
        let count = &mut self.level.nodes[slot as usize].uses[1];
        std::mem::replace(count, *count + 1)
    }

    /// Makes each function that is used a use of its operands. Others, such as checks, pass on nothing: not even the
    /// 0 that an infinite slope would turn into NaN.
    fn use_operands(&mut self) {
        for (slot, num_operands) in std::mem::take(&mut self.functions).into_iter().rev() {
            let tables::Node { operands, uses, .. } = self.level.nodes[slot as usize];
            for (operand, &of_operand) in operands.iter().enumerate().take(if uses[1] > 0 { num_operands } else { 0 }) {
                self.level.nodes[slot as usize].operand_uses[operand] = self.add_use(of_operand);
            }
        }
    }

    fn add_fused(&mut self, factors: Vec<tables::Factor>, turns: Option<u64>, sensitivity: u32) -> u32 {
        let entry = if turns.is_some() {
            self.level.num_entries
        } else {
            self.level.num_entries.next_multiple_of(ENTRY_ALIGNMENT)
        };
        self.level.num_entries = entry + if turns.is_some() { 1 } else { 8 };
        let first = self.level.factors.len() as u32;
        self.level.num_gate_factors += if turns.is_some() { 0 } else { factors.len() };
        self.level.factors.extend(factors);
        let (factors, is_term) = ([first, self.level.factors.len() as u32], turns.is_some().into());
        self.level.fused.push(Fused { turns: turns.unwrap_or(0), factors, entry, sensitivity, is_term, is_shear: 0 });
        entry
    }

    /// Gives each value a range of uses and sorts the nodes into layers. Returns where each slot's uses start.
    fn finish(&mut self) -> Vec<u32> {
        for node in &mut self.level.nodes {
            node.uses = [self.level.num_uses, self.level.num_uses + node.uses[1]];
            self.level.num_uses = node.uses[1];
        }
        let starts: Vec<u32> = self.level.nodes.iter().map(|node| node.uses[0]).collect();
        let operands = self.level.nodes.iter_mut().flat_map(|node| node.operand_uses.iter_mut().zip(node.operands));
        let rotations = self.level.factors.iter_mut().filter(|factor| factor.kind != FactorKind::Matrix);
        for (number, slot) in operands.chain(rotations.map(|factor| (&mut factor.derivative, factor.source))) {
            if *number != NONE {
                *number += starts[slot as usize];
            }
        }
        let depths = &self.depths;
        self.level.nodes.sort_by_key(|node| depths[node.slot as usize]);
        for layer in self.level.nodes.chunk_by(|a, b| depths[a.slot as usize] == depths[b.slot as usize]) {
            self.level.layers.push(self.level.layers.last().unwrap_or(&0) + layer.len() as u32);
        }
        self.level.num_entries = self.level.num_entries.next_multiple_of(ENTRY_ALIGNMENT);
        starts
    }
}

/// The nodes of the features, or of the weights. Every one outside a private run has a node, so that unused ones too are
/// checked and get a gradient.
struct Leaves {
    level: usize,
    /// The columns between the private runs, each with its first slot.
    parts: Vec<(Range<usize>, u32)>,
}

impl Leaves {
    fn new(
        drafts: &mut [Draft; 2],
        level: usize,
        kind: NodeKind,
        count: usize,
        private: &[Range<usize>],
    ) -> Result<Self> {
        check_room((count - private.iter().map(Range::len).sum::<usize>()) * BYTES_PER_LEAF)?;
        let starts = [0].into_iter().chain(private.iter().map(|run| run.end));
        let ends = private.iter().map(|run| run.start).chain([count]);
        let add = |(start, end)| {
            let first = drafts[level].level.nodes.len() as u32;
            (start..end).for_each(|column| _ = drafts[level].add_node(kind, [column as u32, 0], 0, true));
            drafts[level].level.leaves.extend((start < end).then_some((kind, start..end)));
            (start..end, first)
        };
        Ok(Self { level, parts: starts.zip(ends).map(add).collect() })
    }

    fn slot(&self, column: usize) -> Option<u32> {
        let (columns, first) = self.parts.get(self.parts.partition_point(|part| part.0.end <= column))?;
        Some(first + column.checked_sub(columns.start)? as u32)
    }
}

/// Both levels, while ops are added to them.
pub(crate) struct Levels {
    levels: [Draft; 2],
    /// The features, and the weights.
    leaves: [Leaves; 2],
    /// The numbers of dense matrices that are values, each with its level.
    entry_slots: Vec<(usize, EntrySlot)>,
    /// What a mixed state's recipes read, each with the row level's slot whose use takes its derivative, if one does.
    sources: Vec<(Source, u32)>,
    /// The level and the slot of each of the circuit's values that an op needs.
    homes: Vec<(usize, u32)>,
    /// For each shared slot, the row level's slot that imports it.
    imports: Vec<u32>,
    /// For each export, a shared slot and the number of its use; or no slot, and the index of a sensitivity.
    exports: Vec<(u32, u32)>,
    constants: Vec<f64>,
    pub num_sensitivities: u32,
}

impl Levels {
    /// A row's table starts with `reserved` entries, after the one that tells a bad row.
    pub fn new([num_features, num_weights]: [usize; 2], groups: &Groups, reserved: usize) -> Result<Self> {
        let draft = |num_entries| Draft { level: Level { num_entries, ..Level::default() }, ..Draft::default() };
        let (mut drafts, [of_features, of_weights]) = ([1, 1 + reserved as u32].map(draft), &groups.private_runs);
        let leaves = [
            Leaves::new(&mut drafts, ROW, NodeKind::Feature, num_features, of_features)?,
            Leaves::new(&mut drafts, groups.of_weights as usize, NodeKind::Weight, num_weights, of_weights)?,
        ];
        let mut levels = Self {
            levels: drafts,
            leaves,
            entry_slots: Vec::new(),
            sources: Vec::new(),
            homes: vec![(SHARED, NONE); groups.values.len()],
            imports: Vec::new(),
            exports: Vec::new(),
            constants: vec![1.0; ENTRY_ALIGNMENT as usize],
            num_sensitivities: 0,
        };
        for (index, (&value, varies)) in groups.values.iter().zip(&groups.of_values).enumerate() {
            let Some(home) = varies.map(|varies| varies as usize) else { continue };
            let slot = match value {
                Value::Feature(column) => levels.leaves[0].slot(column).expect("a private run has no needed value"),
                Value::Weight(number) => levels.leaves[1].slot(number).expect("a private run has no needed value"),
                Value::Constant(number) => {
                    let bits = [number.to_bits() as u32, (number.to_bits() >> 32) as u32];
                    levels.levels[home].add_node(NodeKind::Constant, bits, 0, false)
                }
                Value::Unary(function, a) => levels.add_function(home, function.kind(), &[a]),
                Value::Binary(function, a, b) => levels.add_function(home, function.kind(), &[a, b]),
            };
            levels.homes[index] = (home, slot);
        }
        Ok(levels)
    }

    fn add_function(&mut self, home: usize, kind: NodeKind, operands: &[Angle]) -> u32 {
        let slots = [operands[0], operands[operands.len() - 1]].map(|operand| self.slot_in(home, operand));
        let draft = &mut self.levels[home];
        let [a, b] = slots.map(|slot| slot as usize);
        let is_flat = matches!(kind, NodeKind::Largest | NodeKind::Sign | NodeKind::Index | NodeKind::Bit);
        let has_derivative = !is_flat && (draft.has_derivative[a] || draft.has_derivative[b]);
        let slot = draft.add_node(kind, slots, 1 + draft.depths[a].max(draft.depths[b]), has_derivative);
        draft.functions.push((slot, operands.len()));
        slot
    }

    fn slot_in(&mut self, level: usize, value: Angle) -> u32 {
        let (home, slot) = self.homes[value.index()];
        if home == level {
            return slot;
        }
        self.imports.resize(self.levels[SHARED].level.nodes.len(), NONE);
        if self.imports[slot as usize] == NONE {
            let has_derivative = self.levels[SHARED].has_derivative[slot as usize];
            self.imports[slot as usize] = self.levels[ROW].add_node(NodeKind::Import, [slot, NONE], 0, has_derivative);
        }
        self.imports[slot as usize]
    }

    /// Gives the export that takes a row's derivative by a shared slot, if that has one.
    fn add_export(&mut self, slot: u32) -> u32 {
        let number = self.levels[SHARED].add_use(slot);
        self.exports.extend((number != NONE).then_some((slot, number)));
        if number == NONE { NONE } else { self.exports.len() as u32 - 1 }
    }

    /// Adds a source that reads one value, and may take the derivative by another.
    pub fn add_source(&mut self, read: Angle, differentiated: Option<Angle>) {
        let (home, slot) = self.homes[read.index()];
        let (derivative, used) = match differentiated.map(|value| self.homes[value.index()]) {
            Some((SHARED, own)) => (self.add_export(own) | IS_SHARED, NONE),
            Some((_, own)) => (self.levels[ROW].add_use(own), own),
            None => (NONE, NONE),
        };
        self.sources.push((Source { slot: if home == SHARED { slot | IS_SHARED } else { slot }, derivative }, used));
    }

    fn factor(&mut self, level: usize, factor: Factor) -> tables::Factor {
        match factor {
            Factor::Rotation(kind, ScaledAngle { scale, value: Some(value) }) => {
                let source = self.slot_in(level, value);
                tables::Factor { kind, source, derivative: self.levels[level].add_use(source), scale: scale as f32 }
            }
            Factor::Rotation(kind, angle) => self.constant(&rotation_matrix(kind, angle.scale)),
            Factor::Fixed(matrix) => self.constant(&matrix),
        }
    }

    fn constant(&mut self, matrix: &Matrix) -> tables::Factor {
        let source = self.constants.len() as u32;
        self.constants.extend(bytemuck::cast_slice(matrix));
        tables::Factor { kind: FactorKind::Matrix, source, derivative: NONE, scale: 0.0 }
    }

    /// Returns the gate's entry and its first sensitivity.
    pub fn add_gate(&mut self, factors: &[Factor]) -> (u32, u32) {
        let is_by_row = |factor| match factor {
            Factor::Rotation(_, angle) => angle.value.is_some_and(|value| self.homes[value.index()].0 == ROW),
            Factor::Fixed(_) => false,
        };
        let by_row: Vec<_> = factors.iter().map(|&factor| (is_by_row(factor), factor)).collect();
        let mut own = Vec::new();
        for run in by_row.chunk_by(|a, b| !a.0 && !b.0) {
            if let [(true, factor)] = *run {
                own.push(self.factor(ROW, factor));
                continue;
            }
            let shared: Vec<_> = run.iter().map(|&(_, factor)| self.factor(SHARED, factor)).collect();
            let (mut sensitivity, mut derivative) = (NONE, NONE);
            if has_gradient(&shared) {
                (sensitivity, derivative) = (self.levels[SHARED].level.num_uses, self.exports.len() as u32);
                self.levels[SHARED].level.num_uses += 4;
                self.exports.extend((sensitivity..sensitivity + 4).map(|index| (NONE, index)));
            }
            let source = self.levels[SHARED].add_fused(shared, None, sensitivity);
            own.push(tables::Factor { kind: FactorKind::Matrix, source, derivative, scale: 0.0 });
        }
        self.add_for_rows(own, None)
    }

    pub fn num_row_entries(&self) -> u32 {
        self.levels[ROW].level.num_entries
    }

    /// Makes a call bad if one of these shared values is not finite.
    pub fn add_checks(&mut self, values: &[Angle]) {
        for &value in values {
            let source = self.slot_in(SHARED, value);
            let factor = tables::Factor { kind: FactorKind::Z, source, derivative: NONE, scale: 0.0 };
            self.levels[SHARED].add_fused(vec![factor], Some(0), NONE);
        }
    }

    /// As [`Self::add_term`], for factors whose angles follow from a direction.
    pub fn add_shear(&mut self, factors: &[Factor]) -> (u32, u32) {
        let places = self.add_term(factors);
        self.levels[ROW].level.fused.last_mut().into_iter().for_each(|fused| fused.is_shear = 1);
        places
    }

    /// Returns the term's entry and its sensitivity.
    pub fn add_term(&mut self, factors: &[Factor]) -> (u32, u32) {
        let (mut own, mut turns) = (Vec::new(), 0u64);
        for &factor in factors {
            match factor {
                Factor::Rotation(_, ScaledAngle { scale, value: None }) => turns = turns.wrapping_add(to_turns(scale)),
                factor => own.push(self.factor(ROW, factor)),
            }
        }
        self.add_for_rows(own, Some(turns))
    }

    fn add_for_rows(&mut self, factors: Vec<tables::Factor>, turns: Option<u64>) -> (u32, u32) {
        let sensitivity = if has_gradient(&factors) { self.num_sensitivities } else { NONE };
        if sensitivity != NONE {
            self.num_sensitivities += if turns.is_some() { 1 } else { 4 };
        }
        (self.levels[ROW].add_fused(factors, turns, sensitivity), sensitivity)
    }

    /// Returns the level of a dense matrix's numbers, their source, and the index of the first in that.
    pub fn add_numbers(&mut self, numbers: &Numbers) -> (usize, EntrySource, u32) {
        let of_run =
            |leaves: &Leaves, run: &Range<usize>| (leaves.level, run.clone().map(|it| leaves.slot(it)).collect());
        let ((level, slots), private): ((_, Option<Vec<_>>), _) = match numbers {
            Numbers::Constants(numbers) => {
                let first = self.constants.len();
                self.constants.extend(&numbers.0);
                // The matrices of factors are read in pairs.
                self.constants.resize(self.constants.len().next_multiple_of(ENTRY_ALIGNMENT as usize), 0.0);
                return (SHARED, EntrySource::Constants, first as u32);
            }
            Numbers::Features(run) => (of_run(&self.leaves[0], run), (EntrySource::Features, run.start)),
            Numbers::Weights(run) => (of_run(&self.leaves[1], run), (EntrySource::Weights, run.start)),
            Numbers::Values(values) => {
                let level = values.iter().map(|value| self.homes[value.index()].0).max().unwrap_or(SHARED);
                ((level, values.iter().map(|&value| Some(self.slot_in(level, value))).collect()), Default::default())
            }
            Numbers::Block { .. } => unreachable!("a block's entries are no level's"),
        };
        let Some(slots) = slots else { return (level, private.0, private.1 as u32) };
        let first = self.entry_slots.len() as u32;
        let used = |slot| (level, EntrySlot { slot, derivative: self.levels[level].add_use(slot) });
        self.entry_slots.extend(slots.into_iter().map(used));
        (level, EntrySource::Slots, first)
    }

    /// Fills in the levels, the constants after a first entry of 1, the shared use for each export, and the entry slots.
    /// Returns the sources.
    pub fn finish(mut self, tables: &mut Tables) -> Vec<Source> {
        self.levels[ROW].use_operands();
        for (slot, import) in (0..).zip(std::mem::take(&mut self.imports)) {
            if import != NONE && self.levels[ROW].level.nodes[import as usize].uses[1] > 0 {
                self.levels[ROW].level.nodes[import as usize].operands[1] = self.add_export(slot);
            }
        }
        self.levels[SHARED].use_operands();
        let starts = self.levels.each_mut().map(Draft::finish);
        let index = |level: usize, slot: u32, number| match slot == NONE || number == NONE {
            true => number,
            false => starts[level][slot as usize] + number,
        };
        let placed =
            |&(level, it): &(_, EntrySlot)| EntrySlot { derivative: index(level, it.slot, it.derivative), ..it };
        tables.entry_slots = self.entry_slots.iter().map(placed).collect();
        tables.export_targets = self.exports.iter().map(|&(slot, number)| index(SHARED, slot, number)).collect();
        (tables.levels, tables.constants) = (self.levels.map(|draft| draft.level), self.constants);
        self.sources
            .iter()
            .map(|&(source, used)| Source { derivative: index(ROW, used, source.derivative), ..source })
            .collect()
    }
}

fn has_gradient(factors: &[tables::Factor]) -> bool {
    factors.iter().any(|factor| factor.derivative != NONE)
}
