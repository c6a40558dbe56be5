//! The tables that the kernels of a mixed state read. qdp-kernels/src/mixed.rs describes their entries.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use bytemuck::Pod;
use qdp_kernels::args::MAX_QUBITS;
use qdp_kernels::circuit::{FactorKind, NONE};
use qdp_kernels::mixed::TransferKind::*;
use qdp_kernels::mixed::{
    Normalize, Recipe, ScaleTerm, Source, TransferFactor, TransferOp, TransferStage, Unfold, WordPlace,
};

use crate::base::dtype::Precision;
use crate::base::numbers::counted;
use crate::compiler::ir::{Form, require};

#[derive(Debug, Default)]
pub(crate) struct MixedTables {
    /// That of the states, which may be higher than the read-out's.
    pub precision: Precision,
    pub address_bits: usize,
    pub tile_bits: usize,
    /// The qubits that have digits.
    pub qubits: Vec<usize>,
    pub start_mask: u32,
    /// The arguments, but for the addresses, that take in a start's density matrix and that give out the read-out.
    pub start: Unfold,
    pub readout: Unfold,
    pub steps: Vec<MixedStep>,
    /// The index of each segment's first step. A segment's first and last steps are passes.
    pub starts: Vec<usize>,
    pub num_slots: u32,
    pub stages: Vec<TransferStage>,
    pub ops: Vec<TransferOp>,
    pub terms: Vec<ScaleTerm>,
    /// Numbers of the states' precision.
    pub constants: Vec<u64>,
    pub words: Vec<WordPlace>,
    pub recipes: Vec<Recipe>,
    pub factors: Vec<TransferFactor>,
    pub sources: Vec<Source>,
    pub num_entries: u32,
    pub num_sensitivities: u32,
}

#[derive(Debug)]
pub(crate) enum MixedStep {
    Pass(MixedPassTables),
    /// These three take the states to a complex copy, run the [step](super::Tables::steps) with this index on it, and
    /// take it back.
    Unfold(Unfold),
    Product(usize),
    Fold(Unfold),
    Normalize(Normalize),
}

#[derive(Debug)]
pub(crate) struct MixedPassTables {
    pub stages: Range<u32>,
    pub sensitivities: Range<u32>,
    pub reads: [[u32; 2]; 3],
    pub basis: [u32; MAX_QUBITS],
    pub places: [u32; 16],
    /// Whether all its ops are plain. A GPU has shorter kernels for that.
    pub is_plain: bool,
}

/// The letters that a turn about this axis takes one toward the other, if it is an axis.
#[inline]
pub(crate) fn plane_of(axis: FactorKind) -> Option<[usize; 2]> {
    [[3, 2], [2, 1], [1, 3]].get(axis as usize).copied()
}

impl MixedTables {
    pub fn set_constants(&mut self, numbers: &[f64]) {
        let single = |pair: &[f64]| bytemuck::cast([0, 1].map(|at| pair.get(at).map_or(0.0, |&number| number as f32)));
        self.constants = match self.precision {
            Precision::Float32 => numbers.chunks(2).map(single).collect(),
            Precision::Float64 => bytemuck::cast_slice(numbers).into(),
        };
    }

    #[inline]
    pub fn constants<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.constants)
    }

    /// None but a scaling's.
    #[inline]
    pub fn terms_of(&self, op: &TransferOp) -> &[ScaleTerm] {
        &self.terms[op.terms[0] as usize..op.terms[1] as usize]
    }

    pub fn real_bytes(&self) -> usize {
        self.precision.real_dtype().size()
    }

    pub fn is_tiled(&self) -> bool {
        self.address_bits > self.tile_bits
    }

    pub fn passes(&self) -> impl Iterator<Item = &MixedPassTables> {
        self.steps.iter().filter_map(|step| if let MixedStep::Pass(pass) = step { Some(pass) } else { None })
    }

    /// Whether a step may find a bad row.
    pub fn normalizes(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, MixedStep::Normalize(_)))
    }
}

impl Form for MixedTables {
    fn verify(&self) -> Result<(), &'static str> {
        let num_constants = self.constants.len() * 8 / self.real_bytes();
        let op_fits = |op: &TransferOp| {
            let (own, copies) = match op.kind {
                AffineLow | AffineHigh => (12, 1),
                CnotLow | CnotHigh | Depolarize => (1, 2),
                Diagonal | MatrixLow | MatrixHigh => (16, 2),
                Scale => (self.terms_of(op).len(), 1),
                DenseOnTwo => (16 * 16, 3),
                DenseOnThree => (64 * 64, 3),
            };
            let (needed, held) =
                if op.is_constant != 0 { (own * copies, num_constants) } else { (own, self.num_entries as usize) };
            op.entry as usize + needed <= held
                && (op.sensitivity == NONE || op.sensitivity as usize + own <= self.num_sensitivities as usize)
                && (op.slot == NONE || op.slot < self.num_slots)
        };
        require(self.ops.iter().all(op_fits), "an op reaches outside the tables")?;
        let stage_fits = |stage: &TransferStage| {
            stage.ops[1] as usize <= self.ops.len()
                && stage
                    .directions
                    .map(u32::from)
                    .iter()
                    .chain([&stage.partner])
                    .all(|step| step >> self.tile_bits == 0)
        };
        require(self.stages.iter().all(stage_fits), "a stage reaches outside its tile")?;
        require(
            self.recipes.iter().all(|recipe| recipe.entry + recipe.num_entries <= self.num_entries),
            "a recipe has no entries",
        )
    }
}

impl Display for MixedTables {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (recipes, entries) = (counted(self.recipes.len(), ["recipe", "recipes"]), self.num_entries);
        writeln!(f, "for each row: {recipes}, {entries} entries, {} sensitivities", self.num_sensitivities)?;
        for (index, pass) in self.passes().enumerate() {
            let stages = &self.stages[pass.stages.start as usize..pass.stages.end as usize];
            let ops = counted(stages.iter().map(|stage| (stage.ops[1] - stage.ops[0]) as usize).sum(), ["op", "ops"]);
            writeln!(f, "pass over memory {index}: {}, {ops}", counted(stages.len(), ["stage", "stages"]))?;
        }
        let (segments, slots) =
            (counted(self.starts.len(), ["segment", "segments"]), counted(self.num_slots as usize, ["slot", "slots"]));
        writeln!(f, "{segments}, {slots}, {}", counted(self.words.len(), ["word", "words"]))
    }
}
