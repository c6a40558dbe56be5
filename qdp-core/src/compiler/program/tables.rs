//! The tables that a circuit's kernels read. qdp-kernels/src/circuit.rs describes their entries.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::args::MAX_QUBITS;
use qdp_kernels::circuit::{
    CircuitPass, Factor, FactorKind, Fused, NONE, Node, NodeKind, Parity, Stage, Weighted, WindowOp,
};
use qdp_kernels::matrix::{EntrySlot, EntrySource, Vectors};
use qdp_kernels::parts::Feed;

use super::matrices::{Matrices, Matrix, MatrixStep};
use super::mixed_tables::MixedTables;
use super::{Cones, Direction, Parts, Program};
use crate::base::numbers::counted;
use crate::compiler::ir::{Form, Listed, require};

/// Where each row starts, and the entries.
pub(crate) type SparseMatrix = (Vec<u32>, Vec<Weighted>);

#[derive(Debug, Default)]
pub(crate) struct Tables {
    pub position_bits: usize,
    pub tile_bits: usize,
    /// What is worked out once a call, and what is for each row.
    pub levels: [Level; 2],
    pub constants: Vec<f64>,
    pub export_targets: Vec<u32>,
    /// If the state is mixed, these stand in the place of the passes and their stages.
    pub mixed: Option<MixedTables>,
    /// So does either of these, if other programs hold the states.
    pub parts: Option<Parts>,
    pub cones: Option<Cones>,
    pub feeds: Vec<Feed>,
    /// For samples that are dealt, where each bit comes from. For those of cones, where each bit goes.
    pub places: Vec<u32>,
    /// A pure state has at least one.
    pub passes: Vec<MemoryPass>,
    pub matrices: Matrices,
    /// The programs that make the blocks' matrices.
    pub blocks: Vec<Arc<Program>>,
    /// Whether this is one of those, and so adds its gradient to what the weights already have.
    pub is_block: bool,
    pub entry_slots: Vec<EntrySlot>,
    pub steps: Vec<MatrixStep>,
    pub stages: Vec<Stage>,
    pub ops: Vec<WindowOp>,
    pub parities: Vec<Parity>,
    pub num_sensitivities: u32,
    /// Each measured word, as the mask of its X and Y above that of its Z and Y. Its entry is its index plus 1.
    pub word_keys: Vec<u64>,
    /// Observables in terms of words, and the transpose.
    pub combinations: [SparseMatrix; 2],
    /// The step in the index of the start's amplitudes for each bit of a position in the first pass.
    pub start_basis: [u32; MAX_QUBITS],
}

/// How values, and from them matrices and terms, are worked out.
#[derive(Debug, Default)]
pub(crate) struct Level {
    pub nodes: Vec<Node>,
    /// The first nodes, which are also the first slots, as runs of the columns of features or of weights.
    pub leaves: Vec<(NodeKind, Range<usize>)>,
    pub layers: Vec<u32>,
    pub fused: Vec<Fused>,
    pub factors: Vec<Factor>,
    /// How many of those belong to gates, and not to terms.
    pub num_gate_factors: usize,
    pub num_uses: u32,
    pub num_entries: u32,
}

impl Level {
    /// Whether it has nothing to work out but that a row is good.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.fused.is_empty()
    }
}

/// One pass over the states' memory.
#[derive(Debug)]
pub(crate) struct MemoryPass {
    pub stages: Range<u32>,
    /// As `CircuitPass::reads`.
    pub reads: [[u32; 2]; 3],
    /// The step in address for each bit of a position.
    pub basis: [u32; MAX_QUBITS],
    pub live_bits: usize,
    pub sensitivities: Range<u32>,
    pub words: Range<u32>,
    /// The steps that follow it. The last pass has none.
    pub steps: Range<usize>,
    pub changes_state: bool,
    /// Whether its stages have only uncontrolled gates, or shear, or measure. A GPU has shorter kernels for that.
    pub is_uncontrolled: bool,
    /// Whether its ops keep a real state real. In a program, whether all that comes before them does too.
    pub is_real: bool,
}

impl Tables {
    fn ops_of(&self, stage: &Stage) -> &[WindowOp] {
        &self.ops[stage.ops[0] as usize..stage.ops[1] as usize]
    }

    pub(super) fn steps_after(&self, pass: &MemoryPass) -> &[MatrixStep] {
        &self.steps[pass.steps.clone()]
    }

    /// If a pass does nothing but measure words of Z on stored states in their own order, or go back from those, gives
    /// its arguments with those words as the sums. Both backends have kernels for that which need no tiles.
    pub fn as_diagonal(&self, direction: Direction, args: CircuitPass, pass: &MemoryPass) -> Option<CircuitPass> {
        let (keys, [source, target]) =
            (&self.word_keys[pass.words.start as usize..pass.words.end as usize], args.states);
        let starts_gradient = args.adjoints[0] == 0 && args.adjoints[1] != 0 && args.adjoint_basis == args.basis;
        let is_diagonal = !pass.changes_state
            && !keys.is_empty()
            && keys.iter().all(|key| key >> 32 == 0)
            && (source != 0 && target == 0 && args.read_basis == args.basis && args.num_qubits == args.position_bits)
            && (direction == Direction::Forward || starts_gradient);
        is_diagonal.then_some(CircuitPass { first_sum: pass.words.start, num_sums: keys.len() as u32, ..args })
    }

    /// Carries on from pass to pass whether a real start is still real.
    pub(super) fn follow_real_states(&mut self) {
        let mut is_real = true;
        for pass in &mut self.passes {
            is_real &= pass.is_real;
            pass.is_real = is_real;
            for step in &mut self.steps[pass.steps.clone()] {
                step.is_real = step.is_block && self.blocks[step.matrix].tables.passes.iter().all(|it| it.is_real);
                step.follows_real = is_real;
                is_real &= step.is_real;
            }
        }
    }

    fn verify_matrices(&self) -> Result<(), &'static str> {
        let matrix_fits = |&Matrix { args, entry, .. }: &Matrix| {
            let (level, numbers) =
                (&self.levels[args.level as usize], args.first as usize..(args.first + args.len * args.parts) as usize);
            let slot_fits = |source: &EntrySlot| {
                (source.slot as usize) < level.nodes.len()
                    && (source.derivative == NONE || source.derivative < level.num_uses)
            };
            entry + args.len as usize <= self.matrices.num_entries[args.level as usize]
                && match args.source {
                    EntrySource::Constants => numbers.end <= self.constants.len(),
                    EntrySource::Slots => self.entry_slots.get(numbers).is_some_and(|all| all.iter().all(slot_fits)),
                    EntrySource::Features | EntrySource::Weights => true,
                }
        };
        let step_fits = |MatrixStep { matrix, vectors, is_block, .. }: &MatrixStep| {
            let Vectors { num_bits, source, target, steps, .. } = *vectors;
            let len = vectors.shape().iter().product::<usize>();
            steps.iter().chain([&source, &target]).all(|step| step >> num_bits == 0)
                && match is_block {
                    true => self.blocks.get(*matrix).is_some_and(|block| 1 << block.plan.num_qubits == len),
                    false => self.matrices.all.get(*matrix).is_some_and(|matrix| matrix.args.len as usize == len),
                }
        };
        require(self.matrices.all.iter().all(matrix_fits), "a dense matrix lies outside its level")?;
        require(self.steps.iter().all(step_fits), "a dense matrix reaches outside its entries or its states")?;
        require(self.passes.last().is_none_or(|pass| pass.steps.is_empty()), "no pass follows a dense matrix")
    }

    fn verify_level(&self, level: &Level, num_matrix_entries: usize) -> Result<(), &'static str> {
        let is_use = |index: u32| index == NONE || index < level.num_uses;
        let is_slot = |slot: u32| (slot as usize) < level.nodes.len();
        let node_fits = |node: &Node| {
            is_slot(node.slot) && node.uses[1] <= level.num_uses && node.operand_uses.into_iter().all(is_use)
        };
        let factor_fits = |factor: &Factor| match factor.kind {
            FactorKind::Matrix => factor.source as usize + 8 <= num_matrix_entries,
            _ => is_slot(factor.source) && is_use(factor.derivative),
        };
        let fused_fits = |fused: &Fused| {
            let entries = if fused.is_term == 0 { 8 } else { 1 };
            fused.entry + entries <= level.num_entries && fused.factors[1] as usize <= level.factors.len()
        };
        require(level.nodes.iter().all(node_fits), "a value lies outside its level")?;
        require(level.factors.iter().all(factor_fits), "a factor reads outside its level")?;
        require(level.fused.iter().all(fused_fits), "a matrix or a term lies outside its level")
    }
}

impl Form for Tables {
    fn verify(&self) -> Result<(), &'static str> {
        let [shared, own] = &self.levels;
        self.verify_level(shared, self.constants.len())?;
        self.verify_level(own, shared.num_entries as usize)?;
        self.verify_matrices()?;
        require(self.export_targets.iter().all(|&target| target < shared.num_uses), "an export has no use")?;
        if let Some(mixed) = &self.mixed {
            return mixed.verify();
        }
        let op_fits = |op: &WindowOp| {
            let has_sums = op.sensitivity == NONE || op.sensitivity + 4 <= self.num_sensitivities;
            op.first as usize + usize::from(op.count) <= self.parities.len()
                && (!op.is_gate() || (op.operand + 8 <= own.num_entries && has_sums))
        };
        require(self.ops.iter().all(op_fits), "an op reaches outside the tables")?;
        require(self.parities.iter().all(|parity| parity.entry < own.num_entries), "a term or a word has no entry")?;
        require(self.stages.iter().all(|stage| stage.ops[1] as usize <= self.ops.len()), "a stage's ops are missing")?;
        let has_stages = |pass: &MemoryPass| pass.stages.end as usize <= self.stages.len();
        require(!self.passes.is_empty() && self.passes.iter().all(has_stages), "a pass over memory is missing")
    }
}

impl Display for Tables {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, level) in ["once a call", "for each row"].iter().zip(&self.levels) {
            let values = counted(level.nodes.len(), ["value", "values"]);
            let fused = counted(level.fused.len(), ["matrix or term", "matrices or terms"]);
            writeln!(f, "{name}: {values}, {fused}, {} entries", level.num_entries)?;
        }
        self.mixed.iter().try_for_each(|mixed| mixed.fmt(f))?;
        let described = |op: &WindowOp| match (op.kind, usize::from(op.count)) {
            (WindowOp::DIAGONAL, count) => counted(count, ["term", "terms"]),
            (WindowOp::MEASURE_EVEN.., count) => format!("measure {}", counted(count, ["word", "words"])),
            (WindowOp::SHEAR_REAL.., count) => counted(count, ["shear", "shears"]),
            (bit, 0) => format!("gate on bit {bit} from entry {}", op.operand),
            (bit, count) => {
                format!("gate on bit {bit} from entry {} with {}", op.operand, counted(count, ["control", "controls"]))
            }
        };
        for (index, pass) in self.passes.iter().enumerate() {
            let sensitivities = counted(pass.sensitivities.len(), ["sensitivity", "sensitivities"]);
            writeln!(f, "pass over memory {index}: {sensitivities}, {}", counted(pass.words.len(), ["word", "words"]))?;
            for stage in pass.stages.clone() {
                let ops = self.ops_of(&self.stages[stage as usize]).iter().map(described);
                writeln!(f, "  stage {stage}: {}", Listed(ops, ", "))?;
            }
            for MatrixStep { matrix, vectors, is_block, .. } in self.steps_after(pass) {
                let ([rows, columns], count) =
                    (vectors.shape(), counted(1 << vectors.vector_bits, ["vector", "vectors"]));
                let kind = if *is_block { "block" } else { "dense matrix" };
                writeln!(f, "{kind} {matrix}: {rows} by {columns}, on {count}")?;
            }
        }
        Ok(())
    }
}
