//! Runs a plan's stages and its read-out, as a sequence of kernels that each backend has.
//!
//! Rows are taken a chunk at a time, so that the workspace grows with neither the batch nor the circuit's depth.

mod readout;
mod workspace;

use std::sync::Arc;

use qdp_kernels::args::SumPartials;
use qdp_kernels::circuit::{self as args, Coefficients, Combine, Estimate, Export, Marginal, Sample};

use self::workspace::Buffers;
use crate::array::{Gradient, Rows};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::plan::circuit::{Program, Readout};
use crate::plan::{Plan, Stages, Start};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// qdp-kernels/src/circuit.rs says what each does.
#[allow(clippy::large_enum_variant, reason = "each is made once and passed straight on")]
pub(crate) enum Kernel<'a> {
    /// Makes the start's states at the address.
    Start(&'a Rows<'a>, u64),
    /// The addresses are those of the gradients by the states and by the rows, and of a workspace.
    StartBackward(&'a Rows<'a>, [u64; 3]),
    /// With the rows and the weights.
    Coefficients(Direction, Coefficients, &'a Rows<'a>, &'a Rows<'a>),
    Pass(Direction, args::CircuitPass),
    Sum(SumPartials),
    Combine(Combine),
    Estimate(Estimate),
    Export(Export),
    Marginal(Direction, Marginal),
    Sample(Sample),
    /// No kernel, but the point after which none finds a bad row.
    Checked,
}

/// Runs or queues a kernel, whose addresses hold all that it reads and writes. It notes any bad row.
pub(crate) type Launch<'a> = &'a dyn Fn(Kernel) -> Result<()>;

/// One call's stages on one backend.
pub(crate) struct Run<'a> {
    pub plan: &'a Plan,
    pub program: Arc<Program>,
    pub precision: Precision,
    pub stages: &'a Stages,
    pub direction: Direction,
    /// A pass leaves a partial sum for every 2^this amplitudes.
    partial_bits: usize,
    /// If there are any, a chunk is just large enough to keep these threads of the CPU busy.
    pub threads: Option<usize>,
}

/// Some rows, and where to work on them.
struct Chunk<'a> {
    run: &'a Run<'a>,
    launch: Launch<'a>,
    buffers: &'a Buffers,
    rows: Rows<'a>,
    /// The rows' own weights, or those that all share.
    weights: Rows<'a>,
}

impl<'a> Run<'a> {
    /// Plans the stages for a backend that has tiles of up to 2^`tile_bits` amplitudes.
    pub fn new(
        plan: &'a Plan,
        stages: &'a Stages,
        precision: Precision,
        direction: Direction,
        (tile_bits, partial_bits): (usize, usize),
    ) -> Result<Self> {
        let program = stages.circuit.program(tile_bits, stages.has_weights_by_row(), stages.readout.observables())?;
        Ok(Self { plan, program, precision, stages, direction, partial_bits, threads: None })
    }

    /// Writes each row's read-out. The workspace must have [`Self::workspace_bytes`].
    pub fn forward(&self, launch: Launch, rows: &Rows, weights: &Rows, output: u64, workspace: u64) -> Result<()> {
        let (dtype, width) = self.plan.output_layout(self.precision);
        self.for_each_chunk(launch, rows, weights, workspace, |chunk, first| {
            chunk.read_out(output + (first * width * dtype.size()) as u64)
        })
    }

    /// Writes the gradients by the rows and, if there is an address for it, by the weights.
    pub fn backward(
        &self,
        launch: Launch,
        rows: &Rows,
        weights: &Rows,
        gradient: &Gradient,
        of_weights: u64,
        workspace: u64,
    ) -> Result<()> {
        let (by_row, weight_bytes) = (self.stages.has_weights_by_row(), weights.width() * self.real_bytes());
        self.for_each_chunk(launch, rows, weights, workspace, |chunk, first| {
            let of_own_weights = if by_row && of_weights != 0 { of_weights + (first * weight_bytes) as u64 } else { 0 };
            chunk.backward(
                gradient.of_states.row_address(first),
                gradient.of_rows.row_address(first),
                of_own_weights,
            )?;
            if by_row || of_weights == 0 {
                return Ok(());
            }
            let (buffers, num_exports) = (chunk.buffers, self.program.export_targets.len() as u32);
            if num_exports > 0 {
                let (count, exports, adds) = (chunk.rows.len() as u64, buffers.exports, u32::from(first > 0));
                let (uses, run) = (buffers.uses[0], count as u32);
                launch(Kernel::Export(Export { count, exports, uses, num_exports, adds, row_step: 1, run }))?;
            }
            if first + chunk.rows.len() < rows.len() {
                return Ok(());
            }
            let shared = Coefficients { sensitivities: buffers.uses[0], num_partials: 1, of_weights, ..chunk.level(0) };
            launch(Kernel::Coefficients(Direction::Backward, shared, &chunk.rows, weights))
        })
    }

    /// Calls `work` with each chunk, once its coefficients and its start are made, and with its first row's index.
    fn for_each_chunk(
        &self,
        launch: Launch,
        rows: &Rows,
        weights: &Rows,
        workspace: u64,
        work: impl Fn(&Chunk, usize) -> Result<()>,
    ) -> Result<()> {
        let chunk_rows = self.chunk_rows(rows.len());
        let buffers = &self.lay_out(workspace, chunk_rows);
        // A short chunk comes first, so that much work is left for a GPU when the last row has been checked.
        for later in (0..rows.len()).step_by(chunk_rows).rev() {
            let first = (rows.len() - later).saturating_sub(chunk_rows);
            let rows = rows.slice(first..rows.len() - later);
            let own = if self.stages.has_weights_by_row() { rows.first_row..rows.first_row + rows.len() } else { 0..1 };
            let chunk = Chunk { run: self, launch, buffers, rows, weights: weights.slice(own) };
            for level in usize::from(first > 0)..2 {
                launch(Kernel::Coefficients(Direction::Forward, chunk.level(level), &chunk.rows, &chunk.weights))?;
            }
            if self.has_start() {
                launch(Kernel::Start(&chunk.rows, buffers.start))?;
            }
            if later == 0 {
                launch(Kernel::Checked)?;
            }
            work(&chunk, first)?;
        }
        Ok(())
    }

    pub fn has_start(&self) -> bool {
        !matches!(self.plan.start, Start::Zero)
    }

    fn real_bytes(&self) -> usize {
        self.precision.real_dtype().size()
    }

    fn is_tiled(&self) -> bool {
        self.program.position_bits > self.program.tile_bits
    }

    fn partials_per_row(&self) -> usize {
        1 << self.program.position_bits.saturating_sub(self.partial_bits)
    }

    /// The partial sums that are left for a row after its passes, and how many sums each has.
    fn sums_shape(&self) -> (usize, usize) {
        let count = match self.direction {
            Direction::Forward => self.program.word_keys.len(),
            Direction::Backward => self.program.num_sensitivities as usize,
        };
        (if self.is_tiled() { 1 } else { self.partials_per_row() }, count)
    }
}

impl Chunk<'_> {
    /// The arguments that a level's kernels share. Level 0 is the shared one.
    fn level(&self, level: usize) -> Coefficients {
        let (Buffers { values, tables, uses, exports, .. }, program) = (self.buffers, &self.run.program);
        let [count, imports, matrices] =
            if level == 0 { [1, 0, 0] } else { [self.rows.len() as u64, values[0], tables[0]] };
        Coefficients {
            count,
            imports,
            matrices,
            values: values[level],
            table: tables[level],
            uses: uses[level],
            exports: *exports,
            level: level as u32,
            num_entries: program.levels[level].num_entries,
            num_exports: program.export_targets.len() as u32,
            single_weights: u32::from(self.run.precision == Precision::Float32),
            ..Coefficients::default()
        }
    }

    /// Runs the first `count` passes. The states are left at `states`, unless those of the last pass are not needed.
    fn run_passes(&self, count: usize, states: u64, keeps_states: bool) -> Result<()> {
        for (index, pass) in self.run.program.passes[..count].iter().enumerate() {
            let writes = (pass.changes_state || index == 0) && (keeps_states || index + 1 < count);
            let words = if self.run.direction == Direction::Forward { pass.words.clone() } else { 0..0 };
            if writes || !words.is_empty() {
                let target = if writes { states } else { 0 };
                self.launch_pass(Direction::Forward, self.pass(index, true, [states, target]), words)?;
            }
        }
        Ok(())
    }

    /// The arguments for a pass that reads the states from before it, or else from after it.
    fn pass(&self, index: usize, reads_earlier: bool, mut states: [u64; 2]) -> args::CircuitPass {
        let (program, pass) = (&self.run.program, &self.run.program.passes[index]);
        let padded = |basis: &[u32]| std::array::from_fn(|bit| basis.get(bit).copied().unwrap_or(0));
        let basis = padded(&pass.basis);
        let earlier_basis = if index == 0 && self.run.has_start() { padded(&program.start_basis()) } else { basis };
        if index == 0 && reads_earlier {
            states[0] = self.buffers.start;
        }
        args::CircuitPass {
            count: self.rows.len() as u64,
            table: self.buffers.tables[1],
            states,
            num_entries: program.levels[1].num_entries,
            num_qubits: self.run.plan.num_qubits as u32,
            position_bits: program.position_bits as u32,
            tile_bits: program.tile_bits as u32,
            live_bits: pass.live_bits as u32,
            stages: [pass.stages.start, pass.stages.end],
            read_basis: if reads_earlier { earlier_basis } else { basis },
            adjoint_basis: earlier_basis,
            basis,
            ..args::CircuitPass::default()
        }
    }

    /// Launches a pass that makes these of the sums and, where it has many tiles, totals them.
    fn launch_pass(&self, direction: Direction, pass: args::CircuitPass, sums: std::ops::Range<u32>) -> Result<()> {
        let (run, buffers, terms) = (self.run, self.buffers, sums.len() as u32);
        let target = if run.is_tiled() { buffers.partials } else { buffers.sums };
        let pass = args::CircuitPass {
            sums: if terms > 0 { target } else { 0 },
            first_sum: sums.start,
            num_sums: terms,
            ..pass
        };
        (self.launch)(Kernel::Pass(direction, pass))?;
        if terms == 0 || !run.is_tiled() {
            return Ok(());
        }
        (self.launch)(Kernel::Sum(SumPartials {
            partials: target,
            sums: buffers.sums + (sums.start as usize * run.real_bytes()) as u64,
            count: pass.count * u64::from(terms),
            partials_per_row: run.partials_per_row() as u32,
            terms,
            sums_per_row: run.sums_shape().1 as u32,
            ..SumPartials::default()
        }))
    }

    fn backward(&self, of_output: u64, of_rows: u64, of_weights: u64) -> Result<()> {
        let (run, buffers, passes) = (self.run, self.buffers, &self.run.program.passes);
        // The last pass goes forward and back in one launch, unless a kernel of its own must see the states.
        let is_fused = !matches!(*run.stages.readout, Readout::Probabilities { .. });
        self.run_passes(passes.len() - usize::from(is_fused), buffers.states, true)?;
        let mut adjoints = self.read_out_backward(of_output)?;
        for (index, pass) in passes.iter().enumerate().rev() {
            let runs_forward = is_fused && index + 1 == passes.len();
            let undone = if index > 0 && pass.changes_state && !runs_forward { buffers.states } else { 0 };
            let target = match index {
                0 if run.plan.start.has_gradient() => buffers.start,
                0 => 0,
                _ => buffers.adjoints,
            };
            let undo = self.pass(index, runs_forward, [buffers.states, undone]);
            let undo = args::CircuitPass { adjoints: [adjoints, target], runs_forward: runs_forward.into(), ..undo };
            self.launch_pass(Direction::Backward, undo, pass.sensitivities.clone())?;
            adjoints = target;
        }
        if adjoints != 0 {
            (self.launch)(Kernel::StartBackward(&self.rows, [adjoints, of_rows, buffers.end]))?;
        }
        let (num_partials, num_sensitivities) = run.sums_shape();
        let of_coefficients = Coefficients {
            sensitivities: buffers.sums,
            num_partials: num_partials as u32,
            num_sensitivities: num_sensitivities as u32,
            of_rows,
            of_weights,
            adds_to_rows: u32::from(adjoints != 0),
            ..self.level(1)
        };
        (self.launch)(Kernel::Coefficients(Direction::Backward, of_coefficients, &self.rows, &self.weights))
    }
}
