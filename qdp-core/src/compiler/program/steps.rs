//! The sequence of kernels that runs a program.
//!
//! Rows are taken a chunk at a time, so that the workspace grows with neither the batch nor the circuit's depth.

use std::mem::{swap, take};
use std::ops::Range;

use qdp_kernels::args::SumPartials;
use qdp_kernels::circuit::{CircuitPass, Coefficients, Export};
use qdp_kernels::mixed::RowHeads;

use super::{Buffers, Chunk, Direction, Kernel, Launch, Run};
use crate::array::Gradient;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::ir::Inputs;

impl Run<'_> {
    /// Writes each row's read-out. The workspace must have [`Self::workspace_bytes`].
    pub fn forward(&self, launch: Launch, inputs: &Inputs, output: u64, workspace: u64) -> Result<()> {
        let (dtype, width) = self.program.plan.output_layout(self.program.target.precision);
        self.for_each_chunk(launch, inputs, [false; 2], workspace, |chunk, first| {
            chunk.read_out(output + (first * width * dtype.size()) as u64)
        })
    }

    /// Writes the gradients by the rows and, if there is an array for it, by the weights.
    pub fn backward(&self, launch: Launch, inputs: &Inputs, gradient: &Gradient, workspace: u64) -> Result<()> {
        let by_row = self.program.plan.has_weights_by_row;
        let needs = [gradient.needs_rows, gradient.of_weights.is_some()];
        self.for_each_chunk(launch, inputs, needs, workspace, |chunk, first| {
            let of_own_weights = gradient.of_weights.as_ref().filter(|_| by_row).map(|array| array.row_address(first));
            let [of_output, of_rows] = [&gradient.of_output, &gradient.of_rows].map(|array| array.row_address(first));
            chunk.backward(of_output, of_rows, of_own_weights.unwrap_or(0))?;
            let Some(of_weights) = gradient.of_weights.as_ref().filter(|_| !by_row) else { return Ok(()) };
            chunk.export()?;
            let is_last = first + chunk.inputs.rows.len() == inputs.rows.len();
            if is_last { chunk.shared_backward(of_weights.row_address(0)) } else { Ok(()) }
        })
    }

    /// Calls `work` with each chunk, once its coefficients and its start are made, and with its first row's index.
    fn for_each_chunk(
        &self,
        launch: Launch,
        inputs: &Inputs,
        needs: [bool; 2],
        workspace: u64,
        work: impl Fn(&Chunk, usize) -> Result<()>,
    ) -> Result<()> {
        let num_rows = inputs.rows.len();
        let chunk_rows = self.chunk_rows(num_rows);
        let buffers = &self.lay_out(workspace, chunk_rows);
        let checks_to_the_end = self.program.checks_to_the_end();
        // A short chunk comes first, so that much work is left for a GPU when the last row has been checked.
        for later in (0..num_rows).step_by(chunk_rows).rev() {
            let first = (num_rows - later).saturating_sub(chunk_rows);
            let chunk = Chunk {
                run: self,
                launch,
                buffers,
                inputs: self.program.plan.part_of(inputs, first..num_rows - later),
                is_first: first == 0,
                needs,
            };
            chunk.prepare()?;
            if later == 0 && !checks_to_the_end {
                launch(Kernel::Checked)?;
            }
            work(&chunk, first)?;
        }
        if checks_to_the_end { launch(Kernel::Checked) } else { Ok(()) }
    }
}

impl Chunk<'_> {
    /// Makes the coefficients and the start.
    pub(super) fn prepare(&self) -> Result<()> {
        let Inputs { rows, weights, .. } = &self.inputs;
        for level in usize::from(!self.is_first)..2 {
            (self.launch)(Kernel::Coefficients(Direction::Forward, self.level(level), rows, weights))?;
            self.make_matrices(level)?;
        }
        if self.is_first {
            self.make_blocks()?;
        }
        if let Some(whole) = self.with_parts() {
            return whole.check();
        }
        if let Some(cones) = self.with_cones() {
            return cones.check();
        }
        if self.run.program.has_start() && !self.run.program.tables.is_block {
            (self.launch)(Kernel::Start(rows, self.buffers.start))?;
        }
        self.mixed().map_or(Ok(()), |mixed| mixed.follow_recipes(Direction::Forward))
    }

    pub(super) fn starts_real(&self) -> bool {
        self.run.program.plan.start.is_real(self.inputs.rows.dtype())
    }

    pub(super) fn heads(&self) -> RowHeads {
        let program = self.run.program;
        let is_single = (program.target.precision == Precision::Float32).into();
        RowHeads { start: self.buffers.entries[1], stride: program.tables.levels[1].num_entries, is_single }
    }

    /// The arguments that a level's kernels share. Level 0 is the shared one.
    fn level(&self, level: usize) -> Coefficients {
        let (Buffers { values, entries, uses, exports, .. }, tables) = (self.buffers, &self.run.program.tables);
        let [count, imports, matrices] =
            if level == 0 { [1, 0, 0] } else { [self.inputs.rows.len() as u64, values[0], entries[0]] };
        Coefficients {
            count,
            imports,
            matrices,
            values: values[level],
            table: entries[level],
            uses: uses[level],
            exports: *exports,
            level: level as u32,
            num_entries: tables.levels[level].num_entries,
            num_exports: tables.export_targets.len() as u32,
            single_weights: u32::from(self.run.program.target.precision == Precision::Float32),
            ..Coefficients::default()
        }
    }

    /// Runs the first `count` passes, each with the matrices after it. The states are left at `states`, unless those of
    /// the last pass are not needed.
    pub(super) fn run_passes(&self, count: usize, states: u64, keeps_states: bool) -> Result<()> {
        let (program, tables) = (self.run.program, &self.run.program.tables);
        // Each block moves the states to the other place.
        let (mut here, mut other) = (states, self.buffers.blocks.spare);
        if tables.blocks.len() % 2 == 1 {
            swap(&mut here, &mut other);
        }
        for (index, pass) in tables.passes[..count].iter().enumerate() {
            let mut is_at_start = index == 0 && program.skips_first_pass();
            let writes = (pass.changes_state || index == 0) && (keeps_states || index + 1 < count) && !is_at_start;
            let words = if self.run.direction == Direction::Forward { pass.words.clone() } else { 0..0 };
            if writes || !words.is_empty() {
                let target = if writes { here } else { 0 };
                self.launch_pass(Direction::Forward, index, self.pass(index, true, [here, target]), words)?;
            }
            for step in tables.steps_after(pass) {
                if !step.is_block {
                    self.apply_matrix(step, here)?;
                    continue;
                }
                self.apply_block(step, [if take(&mut is_at_start) { self.buffers.start } else { here }, other])?;
                swap(&mut here, &mut other);
            }
        }
        Ok(())
    }

    /// The arguments for a pass that reads the states from before it, or else from after it.
    fn pass(&self, index: usize, reads_earlier: bool, mut states: [u64; 2]) -> CircuitPass {
        let (tables, pass) = (&self.run.program.tables, &self.run.program.tables.passes[index]);
        let basis = pass.basis;
        let earlier_basis = if index == 0 && self.run.program.has_start() { tables.start_basis } else { basis };
        if index == 0 && reads_earlier {
            states[0] = self.buffers.start;
        }
        CircuitPass {
            count: self.inputs.rows.len() as u64,
            table: self.buffers.entries[1],
            states,
            num_entries: tables.levels[1].num_entries,
            num_qubits: self.run.program.plan.num_qubits as u32,
            position_bits: tables.position_bits as u32,
            tile_bits: tables.tile_bits as u32,
            live_bits: pass.live_bits as u32,
            stages: [pass.stages.start, pass.stages.end],
            reads: pass.reads,
            read_basis: if reads_earlier { earlier_basis } else { basis },
            is_real: (pass.is_real && self.starts_real()).into(),
            adjoint_basis: earlier_basis,
            basis,
            ..CircuitPass::default()
        }
    }

    /// Launches a pass that makes these of the sums and, where there are several tiles or passes, totals them.
    fn launch_pass(&self, direction: Direction, index: usize, pass: CircuitPass, sums: Range<u32>) -> Result<()> {
        let (run, buffers, terms) = (self.run, self.buffers, sums.len() as u32);
        let target = if run.totals_each_pass() { buffers.partials } else { buffers.sums };
        let pass =
            CircuitPass { sums: if terms > 0 { target } else { 0 }, first_sum: sums.start, num_sums: terms, ..pass };
        (self.launch)(Kernel::Pass(direction, pass, &run.program.tables.passes[index]))?;
        if terms == 0 || !run.totals_each_pass() {
            return Ok(());
        }
        (self.launch)(Kernel::Sum(SumPartials {
            partials: target,
            sums: buffers.sums + (sums.start as usize * run.program.real_bytes()) as u64,
            count: pass.count * u64::from(terms),
            partials_per_row: run.program.partials_per_row() as u32,
            terms,
            sums_per_row: run.sums_shape().1 as u32,
            ..SumPartials::default()
        }))
    }

    /// Takes the gradient by the read-out back through the passes. Gives the gradient by the start, if that has one.
    fn undo_passes(&self, of_output: u64) -> Result<u64> {
        let (run, buffers, passes) = (self.run, self.buffers, &self.run.program.tables.passes);
        // The last pass goes forward and back in one launch, unless a kernel of its own must see the states.
        // A block's state is still there from when its matrix was made.
        let is_block = run.program.tables.is_block;
        let is_fused = !is_block && !run.program.plan.readout.reads_stored_states();
        if !is_block {
            self.run_passes(passes.len() - usize::from(is_fused), buffers.states, true)?;
        }
        let (mut adjoints, of_start) = (
            self.read_out_backward(of_output)?,
            if self.needs[0] && run.program.plan.start.has_gradient() { buffers.start } else { 0 },
        );
        // The spare place still holds the states from before the last block.
        let (mut states, mut spare, mut is_last_block) = (buffers.states, buffers.blocks.spare, true);
        for (index, pass) in passes.iter().enumerate().rev() {
            for (place, step) in run.program.tables.steps_after(pass).iter().enumerate().rev() {
                if !step.is_block {
                    self.undo_matrix(step, [states, adjoints])?;
                    continue;
                }
                if (index, place) == (0, 0) && run.program.skips_first_pass() {
                    self.add_block_gradient(step, [buffers.start, adjoints])?;
                    return if of_start == 0 {
                        Ok(0)
                    } else {
                        self.undo_block(step, [of_start, adjoints]).map(|()| of_start)
                    };
                }
                if !take(&mut is_last_block) {
                    self.undo_block(step, [spare, states])?;
                }
                self.add_block_gradient(step, [spare, adjoints])?;
                self.undo_block(step, [states, adjoints])?;
                (states, spare, adjoints) = (spare, adjoints, states);
            }
            let is_last = index + 1 == passes.len();
            let runs_forward = is_fused && is_last;
            let undone = if index > 0 && pass.changes_state && !runs_forward { states } else { 0 };
            let target = match index {
                0 => of_start,
                _ if is_last => buffers.adjoints,
                _ => adjoints,
            };
            let undo = self.pass(index, runs_forward, [states, undone]);
            let undo = CircuitPass { adjoints: [adjoints, target], runs_forward: runs_forward.into(), ..undo };
            // The gradient may already lie where a pass without stages would copy it.
            if index == 0 || !pass.stages.is_empty() || adjoints != target {
                self.launch_pass(Direction::Backward, index, undo, pass.sensitivities.clone())?;
            }
            adjoints = target;
        }
        Ok(adjoints)
    }

    pub(super) fn backward(&self, of_output: u64, of_rows: u64, of_weights: u64) -> Result<()> {
        if let Some(whole) = self.with_parts() {
            let has_written = whole.backward(self.read_out_backward(of_output)?, of_rows)?;
            return self.values_backward(has_written, of_rows, of_weights);
        }
        if let Some(cones) = self.with_cones() {
            cones.backward(self.read_out_backward(of_output)?)?;
            return self.values_backward(false, of_rows, of_weights);
        }
        let adjoints = match self.mixed() {
            Some(mixed) => mixed.backward(self.read_out_backward(of_output)?),
            None => self.undo_passes(of_output),
        }?;
        if adjoints != 0 {
            (self.launch)(Kernel::StartBackward(&self.inputs.rows, [adjoints, of_rows, self.buffers.end]))?;
        }
        self.values_backward(adjoints != 0, of_rows, of_weights)
    }

    /// Adds the rows' derivatives by the shared values to those of earlier chunks.
    pub(super) fn export(&self) -> Result<()> {
        let (count, num_exports) = (self.inputs.rows.len() as u64, self.run.program.tables.export_targets.len() as u32);
        let (exports, uses, adds) = (self.buffers.exports, self.buffers.uses[0], u32::from(!self.is_first));
        let export = Export { count, exports, uses, num_exports, adds, row_step: 1, run: count as u32 };
        if num_exports == 0 { Ok(()) } else { (self.launch)(Kernel::Export(export)) }
    }

    /// Takes the derivatives by all that the rows share back to the weights.
    pub(super) fn shared_backward(&self, of_weights: u64) -> Result<()> {
        self.matrices_backward(0, [0, of_weights], false)?;
        let (sensitivities, adds_to_weights) = (self.buffers.uses[0], self.run.program.tables.is_block.into());
        let shared = Coefficients { sensitivities, num_partials: 1, of_weights, adds_to_weights, ..self.level(0) };
        (self.launch)(Kernel::Coefficients(Direction::Backward, shared, &self.inputs.rows, &self.inputs.weights))?;
        self.blocks_backward(of_weights)
    }

    /// Takes the derivatives by the row level's values and entries back to the rows, the weights and the exports.
    pub(super) fn values_backward(&self, adds_to_rows: bool, of_rows: u64, of_weights: u64) -> Result<()> {
        let (run, buffers) = (self.run, self.buffers);
        self.matrices_backward(1, [of_rows, of_weights], adds_to_rows)?;
        if run.program.tables.levels[1].is_empty() {
            return Ok(());
        }
        let (num_partials, num_sensitivities) = run.sums_shape();
        let of_coefficients = Coefficients {
            sensitivities: buffers.sums,
            num_partials: num_partials as u32,
            num_sensitivities: num_sensitivities as u32,
            of_rows,
            of_weights,
            adds_to_rows: adds_to_rows.into(),
            ..self.level(1)
        };
        (self.launch)(Kernel::Coefficients(
            Direction::Backward,
            of_coefficients,
            &self.inputs.rows,
            &self.inputs.weights,
        ))
    }
}
