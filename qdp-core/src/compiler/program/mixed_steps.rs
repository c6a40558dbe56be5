//! The sequence of kernels that runs a chunk of mixed states, and where their buffers lie.

use std::ops::Range;

use qdp_kernels::args::SumPartials;
use qdp_kernels::mixed::{MixedPass, Normalize, RowTables, Transfers, Unfold};
use qdp_kernels::readout::PartialTrace;

use super::mixed_tables::{MixedPassTables, MixedStep, MixedTables};
use super::readout::partial_trace;
use super::{Chunk, Direction, Kernel, ReadoutKernel, Run};
use crate::base::error::Result;

/// The CPU saves this many tiles at a time.
const SAVED_TOGETHER: usize = 16;
/// A GPU reads a long column of partial sums slowly, so runs of this many are summed first.
const PARTIAL_RUN: usize = 32;

/// qdp-kernels/src/mixed.rs says what each does.
#[allow(clippy::large_enum_variant, reason = "each is made once and passed straight on")]
pub(crate) enum MixedKernel<'a> {
    Transfers(Transfers),
    Pass(MixedPass, &'a MixedPassTables),
    Unfold(Unfold),
    /// In the states' precision.
    Sum(SumPartials),
    Normalize(Normalize),
}

/// Addresses, of which those that a run does not need are 0.
#[derive(Default)]
pub(super) struct MixedBuffers {
    entries: u64,
    sensitivities: u64,
    /// Each tile's, and the sums of runs of those.
    partials: [u64; 2],
    /// The states at the start of each segment, in which that segment is then run. Forward there is only the first.
    states: Vec<u64>,
    adjoints: u64,
    saved: u64,
    slot_len: u64,
    /// The complex copies of the states and of their gradient.
    copies: [u64; 2],
    /// The start's density matrices, their partial sums, and the gradient by the start's states.
    matrices: u64,
    of_matrices: u64,
    of_start: u64,
}

impl Run<'_> {
    fn mixed_partials_per_row(&self, tables: &MixedTables) -> usize {
        1 << tables.address_bits.saturating_sub(self.program.target.partial_bits)
    }

    /// The arguments for the start's density matrix, or its derivative along a set of the tangents.
    fn start_trace(&self, tables: &MixedTables, direction: Direction, set: u32) -> PartialTrace {
        let plan = &self.program.plan;
        let own = plan.num_qubits - plan.tangents.len();
        let kept: Vec<_> =
            tables.qubits.iter().map(|&qubit| if plan.big_endian { own - 1 - qubit } else { qubit }).collect();
        let traced = (0..own).filter(|bit| !kept.contains(bit)).map(|bit| 1 << bit).sum();
        partial_trace(direction, plan.num_qubits, &kept, traced, set << own)
    }

    /// `take` gives the address of so many bytes of the workspace, if they are needed.
    pub(super) fn lay_out_mixed(
        &self,
        tables: &MixedTables,
        rows: usize,
        take: &mut dyn FnMut(bool, usize) -> u64,
    ) -> MixedBuffers {
        let (program, real, backward) = (self.program, tables.real_bytes(), self.direction == Direction::Backward);
        let (states_bytes, has_start, unfolds) =
            ((rows * real) << tables.address_bits, program.has_start(), program.plan.readout.reads_stored_states());
        let (has_steps, partials) = (tables.steps.len() > 1 || has_start, rows * self.mixed_partials_per_row(tables));
        let most_sums = tables.passes().map(|pass| pass.sensitivities.len()).max().unwrap_or(0);
        let slot_len = (rows << tables.address_bits).next_multiple_of(SAVED_TOGETHER << tables.tile_bits);
        let (complex, all) = (2 * program.real_bytes(), (1 << program.plan.tangents.len()) - 1);
        let trace = if has_start { self.start_trace(tables, Direction::Forward, all) } else { Default::default() };
        MixedBuffers {
            entries: take(true, rows * tables.num_entries as usize * real),
            sensitivities: take(
                backward,
                if tables.is_tiled() { rows } else { partials } * tables.num_sensitivities as usize * real,
            ),
            partials: [1, PARTIAL_RUN]
                .map(|run| take(backward && tables.is_tiled(), partials / run * most_sums * real)),
            states: (0..if backward { tables.starts.len() } else { 1 })
                .map(|_| take(has_steps || (unfolds && !backward), states_bytes))
                .collect(),
            adjoints: take(backward && (has_steps || unfolds), states_bytes),
            saved: take(backward && tables.num_slots > 0, tables.num_slots as usize * slot_len * real),
            slot_len: slot_len as u64,
            copies: [true, backward].map(|is_needed| {
                take(is_needed && !program.tables.steps.is_empty(), (rows * complex) << tables.address_bits)
            }),
            matrices: take(has_start, (rows * complex) << tables.start.index_bits),
            of_matrices: take(trace.of_partials != 0, rows * complex * trace.row_stride as usize),
            of_start: take(backward && program.plan.start.has_gradient(), (rows * complex) << program.plan.num_qubits),
        }
    }
}

/// A chunk whose states are mixed.
pub(super) struct MixedChunk<'a> {
    chunk: &'a Chunk<'a>,
    tables: &'a MixedTables,
    buffers: &'a MixedBuffers,
}

impl Chunk<'_> {
    pub(super) fn mixed(&self) -> Option<MixedChunk<'_>> {
        Some(MixedChunk { chunk: self, tables: self.run.program.tables.mixed.as_ref()?, buffers: &self.buffers.mixed })
    }
}

impl MixedChunk<'_> {
    fn launch(&self, direction: Direction, kernel: MixedKernel) -> Result<()> {
        (self.chunk.launch)(Kernel::Mixed(direction, kernel, self.chunk.inputs.rows.first_row))
    }

    fn rows(&self) -> RowTables {
        RowTables {
            count: self.chunk.inputs.rows.len() as u64,
            heads: self.chunk.heads(),
            entries: self.buffers.entries,
            sensitivities: self.buffers.sensitivities,
            num_entries: self.tables.num_entries,
            num_partials: if self.tables.is_tiled() {
                1
            } else {
                self.chunk.run.mixed_partials_per_row(self.tables) as u32
            },
            num_sensitivities: self.tables.num_sensitivities,
            first_sensitivity: 0,
        }
    }

    pub fn follow_recipes(&self, direction: Direction) -> Result<()> {
        let (buffers, tables) = (self.chunk.buffers, &self.chunk.run.program.tables);
        let transfers = Transfers {
            rows: self.rows(),
            values: buffers.values[1],
            shared_values: buffers.values[0],
            uses: buffers.uses[1],
            exports: buffers.exports,
            num_recipes: self.tables.recipes.len() as u32,
            num_values: tables.levels[1].nodes.len() as u32,
            num_uses: tables.levels[1].num_uses,
            num_exports: tables.export_targets.len() as u32,
        };
        if transfers.num_recipes == 0 { Ok(()) } else { self.launch(direction, MixedKernel::Transfers(transfers)) }
    }

    fn unfold(&self, direction: Direction, unfold: Unfold, states: u64, packed: u64) -> Result<()> {
        let RowTables { count, heads, .. } = self.rows();
        self.launch(
            direction,
            MixedKernel::Unfold(Unfold { count, states, packed, is_single: heads.is_single, ..unfold }),
        )
    }

    /// Makes the start's density matrix for each set of the tangents or, backward, the gradient by its states.
    fn trace_start(&self, direction: Direction) -> Result<()> {
        let (Chunk { run, buffers, inputs, launch, .. }, own) = (self.chunk, self.buffers);
        let (count, row_stride) = (inputs.rows.len() as u64, 1 << self.tables.start.index_bits);
        for set in 0..1 << run.program.plan.tangents.len() {
            let trace = PartialTrace { count, states: buffers.start, ..run.start_trace(self.tables, direction, set) };
            let reals = 2 << (2 * trace.matrix_bits);
            let matrices = own.matrices + u64::from(set) * u64::from(reals) * run.program.real_bytes() as u64;
            let trace = match trace.of_partials {
                0 => PartialTrace { matrices, row_stride, adjoints: own.of_start, adds: (set > 0).into(), ..trace },
                _ => PartialTrace { matrices: own.of_matrices, ..trace },
            };
            launch(Kernel::Readout(ReadoutKernel::PartialTrace(direction, trace)))?;
            if trace.of_partials != 0 {
                launch(Kernel::Sum(SumPartials {
                    partials: own.of_matrices,
                    sums: matrices,
                    count: count * u64::from(reals),
                    partials_per_row: 1 << trace.of_partials.count_ones(),
                    terms: reals,
                    sums_per_row: 2 * row_stride as u32,
                    group_bits: 0,
                }))?;
            }
        }
        Ok(())
    }

    /// Gives the address of the first states, or 0 if a pass makes those itself.
    fn start(&self) -> Result<u64> {
        if !self.chunk.run.program.has_start() {
            return Ok(0);
        }
        self.trace_start(Direction::Forward)?;
        self.unfold(Direction::Backward, self.tables.start, self.buffers.states[0], self.buffers.matrices)?;
        Ok(self.buffers.states[0])
    }

    fn pass(&self, pass: &MixedPassTables, states: [u64; 2], saves: bool) -> MixedPass {
        MixedPass {
            rows: self.rows(),
            states,
            saved: if saves { self.buffers.saved } else { 0 },
            slot_len: self.buffers.slot_len,
            start_mask: self.tables.start_mask,
            address_bits: self.tables.address_bits as u32,
            tile_bits: self.tables.tile_bits as u32,
            stages: [pass.stages.start, pass.stages.end],
            reads: pass.reads,
            basis: pass.basis,
            places: pass.places,
            ..MixedPass::default()
        }
    }

    /// Runs some steps, of which the first is a pass, from `source` into `target`. Gives where the states then are.
    fn run(&self, steps: Range<usize>, mut source: u64, target: u64, saves: bool) -> Result<u64> {
        for step in &self.tables.steps[steps] {
            let (forward, copy) = (Direction::Forward, self.buffers.copies[0]);
            match step {
                MixedStep::Pass(pass) => {
                    self.launch(forward, MixedKernel::Pass(self.pass(pass, [source, target], saves), pass))
                }
                MixedStep::Unfold(args) => self.unfold(forward, *args, target, copy),
                MixedStep::Product(index) => {
                    self.chunk.apply_matrix(&self.chunk.run.program.tables.steps[*index], copy)
                }
                MixedStep::Fold(args) => self.unfold(Direction::Backward, *args, target, copy),
                MixedStep::Normalize(args) => self.normalize(forward, args, target),
            }?;
            source = target;
        }
        Ok(source)
    }

    /// Writes `[row][word]`.
    pub fn write_words(&self, word_values: u64) -> Result<()> {
        let Some((MixedStep::Pass(last), earlier)) = self.tables.steps.split_last() else { return Ok(()) };
        let states = self.run(0..earlier.len(), self.start()?, self.buffers.states[0], false)?;
        let pass =
            MixedPass { word_values, num_words: self.tables.words.len() as u32, ..self.pass(last, [states, 0], false) };
        self.launch(Direction::Forward, MixedKernel::Pass(pass, last))
    }

    /// Writes the probabilities or the density matrices.
    pub fn write_packed(&self, packed: u64) -> Result<()> {
        let states = self.run(0..self.tables.steps.len(), self.start()?, self.buffers.states[0], false)?;
        self.unfold(Direction::Forward, self.tables.readout, states, packed)
    }

    /// Takes the gradient by those, and gives the gradient by the states.
    pub fn packed_backward(&self, of_packed: u64) -> Result<u64> {
        self.unfold(Direction::Backward, self.tables.readout, self.buffers.adjoints, of_packed)
            .map(|()| self.buffers.adjoints)
    }

    /// Takes the gradient by the last states, if the words' gradients are not all of it, back to the recipes' sources.
    /// Gives the gradient by the start's states, if they have one.
    pub fn backward(&self, mut adjoints: u64) -> Result<u64> {
        let (MixedTables { steps, starts, .. }, buffers) = (self.tables, self.buffers);
        let segment = |index: usize| starts[index]..starts.get(index + 1).copied().unwrap_or(steps.len());
        let mut sources = vec![self.start()?];
        for index in 1..starts.len() {
            sources.push(self.run(segment(index - 1), sources[index - 1], buffers.states[index], false)?);
        }
        for (index, (&source, &own)) in sources.iter().zip(&buffers.states).enumerate().rev() {
            // A segment's last pass goes forward and back in one launch.
            let Range { start, end } = segment(index);
            let states = self.run(start..end - 1, source, own, true)?;
            for at in (start..end).rev() {
                let MixedStep::Pass(pass) = &steps[at] else {
                    self.undo_whole(&steps[at], [own, adjoints])?;
                    continue;
                };
                let (runs_forward, target) =
                    (at + 1 == end, if at > 0 || buffers.of_start != 0 { buffers.adjoints } else { 0 });
                let undo = MixedPass {
                    adjoints: [adjoints, target],
                    runs_forward: runs_forward.into(),
                    num_words: if at + 1 == steps.len() { self.tables.words.len() as u32 } else { 0 },
                    ..self.pass(pass, [states, if runs_forward || at == start { 0 } else { own }], true)
                };
                self.undo_pass(undo, pass)?;
                adjoints = target;
            }
        }
        self.follow_recipes(Direction::Backward)?;
        if buffers.of_start != 0 {
            self.unfold(Direction::Forward, self.tables.start, adjoints, buffers.matrices)?;
            self.trace_start(Direction::Backward)?;
        }
        Ok(buffers.of_start)
    }

    /// Folding is both the inverse and the transpose of unfolding.
    fn undo_whole(&self, step: &MixedStep, both: [u64; 2]) -> Result<()> {
        let copy_both = |direction, args: &Unfold| {
            (0..2).try_for_each(|which| self.unfold(direction, *args, both[which], self.buffers.copies[which]))
        };
        match step {
            MixedStep::Fold(args) => copy_both(Direction::Forward, args),
            MixedStep::Product(index) => {
                self.chunk.undo_matrix(&self.chunk.run.program.tables.steps[*index], self.buffers.copies)
            }
            MixedStep::Unfold(args) => copy_both(Direction::Backward, args),
            MixedStep::Normalize(args) => self.normalize(Direction::Backward, args, both[1]),
            MixedStep::Pass(_) => unreachable!("a pass does not take whole states"),
        }
    }

    fn normalize(&self, direction: Direction, args: &Normalize, states: u64) -> Result<()> {
        self.launch(direction, MixedKernel::Normalize(Normalize { rows: self.rows(), states, ..*args }))
    }

    /// Launches a backward pass and, where it has many tiles, totals its sensitivities.
    fn undo_pass(&self, mut args: MixedPass, pass: &MixedPassTables) -> Result<()> {
        let (all, first, terms) = (args.rows, pass.sensitivities.start, pass.sensitivities.len() as u32);
        if self.tables.is_tiled() {
            args.rows = RowTables {
                sensitivities: self.buffers.partials[0],
                num_sensitivities: terms,
                first_sensitivity: first,
                ..all
            };
        }
        self.launch(Direction::Backward, MixedKernel::Pass(args, pass))?;
        if terms == 0 || !self.tables.is_tiled() {
            return Ok(());
        }
        let sum = |partials, partials_per_row: usize, sums, rows: u64, sums_per_row| {
            let (count, partials_per_row) = (rows * u64::from(terms), partials_per_row as u32);
            let args = SumPartials { partials, sums, count, partials_per_row, terms, sums_per_row, group_bits: 0 };
            self.launch(Direction::Backward, MixedKernel::Sum(args))
        };
        let ([mut partials, of_runs], mut count) =
            (self.buffers.partials, self.chunk.run.mixed_partials_per_row(self.tables));
        if count > PARTIAL_RUN * PARTIAL_RUN {
            count /= PARTIAL_RUN;
            sum(partials, PARTIAL_RUN, of_runs, all.count * count as u64, terms)?;
            partials = of_runs;
        }
        let sums = all.sensitivities + (first as usize * self.tables.real_bytes()) as u64;
        sum(partials, count, sums, all.count, all.num_sensitivities)
    }
}
