//! How many rows make a chunk, and where its buffers lie in the workspace.

use super::{Buffers, Direction, Program, Run};
use crate::compiler::ir::Readout;

/// What the rows of a chunk may take, unless one alone takes more.
const CHUNK_BYTES: usize = 64 << 20;
/// The same for the values and results of light cones, whose states have a workspace of their own.
const CONES_BYTES: usize = 32 << 20;
const LEAST_BACKWARD_BYTES: usize = 32 << 20;
/// A thread's rows of a chunk stay in its second-level cache if they take no more than this.
const THREAD_BYTES: usize = 1 << 20;
/// With blocks, a GPU's chunk has states of this size, which give each multiprocessor a few squares of a product. The
/// CPU's stay in its last cache, and have enough vectors to repay packing a matrix.
const PRODUCT_BYTES: [usize; 2] = [64 << 20, 4 << 20];
const FEWEST_VECTORS: usize = 1024;
const ALIGNMENT: usize = 256;
/// The CPU takes up to this many rows at a time.
const ROW_GROUP: usize = 16;

impl Run<'_> {
    /// `of_start` gives what the start's backward pass needs for a number of rows.
    pub fn workspace_bytes(&self, num_rows: usize, of_start: impl Fn(usize) -> usize) -> usize {
        let rows = self.chunk_rows(num_rows);
        let goes_back = self.direction == Direction::Backward && self.program.plan.start.has_gradient();
        let of_start = |rows| if goes_back { of_start(rows) } else { 0 };
        let beyond = match (&self.program.tables.parts, &self.program.tables.cones) {
            (Some(parts), _) => self.bytes_of_parts(parts, num_rows, of_start),
            (_, Some(cones)) => {
                return self.lay_out(0, rows).end as usize + self.bytes_of_cones(cones, rows) + ALIGNMENT;
            }
            _ => of_start(rows).max(of_start((num_rows % rows).max(1))),
        };
        let is_padded = self.direction == Direction::Backward && self.threads.is_none();
        let least = if is_padded { self.budget(num_rows) } else { 0 };
        // The workspace itself may start anywhere.
        least.max(self.lay_out(0, rows).end as usize) + beyond + ALIGNMENT
    }

    /// A backward pass gets a workspace whose size follows from the batch alone: that of its states and their
    /// gradient, within bounds. A deeper circuit takes fewer rows at a time in it, and a shallow one leaves some unused.
    fn budget(&self, num_rows: usize) -> usize {
        let Program { plan, target, tables, .. } = self.program;
        if tables.cones.is_some() {
            return CONES_BYTES;
        }
        let of_pure = || target.precision.amplitude_bytes() << plan.num_qubits;
        let both = num_rows
            .saturating_mul(2 * tables.mixed.as_ref().map_or_else(of_pure, |it| it.real_bytes() << it.address_bits));
        if self.direction == Direction::Backward { both.clamp(LEAST_BACKWARD_BYTES, CHUNK_BYTES) } else { CHUNK_BYTES }
    }

    pub(super) fn bytes_of_a_row(&self) -> usize {
        (self.lay_out(0, ALIGNMENT).end - self.lay_out(0, 0).end) as usize / ALIGNMENT
    }

    pub(super) fn chunk_rows(&self, num_rows: usize) -> usize {
        let row_bytes = self.program.row_bytes[self.direction as usize];
        if !self.program.tables.blocks.is_empty() {
            return num_rows.min(self.rows_of_products()).min(4 * CHUNK_BYTES / row_bytes).max(1);
        }
        // A mixed state of many tiles fills a vector's lanes by itself.
        let group = self
            .program
            .tables
            .mixed
            .as_ref()
            .map_or(ROW_GROUP, |it| ROW_GROUP.div_ceil(1 << (it.address_bits - it.tile_bits)));
        let groups_per_thread = (THREAD_BYTES / row_bytes / group).max(1);
        let enough = self.threads.map_or(usize::MAX, |threads| threads * groups_per_thread * group);
        let enough = self.program.tables.parts.as_ref().map_or(enough, |parts| self.most_rows_with(parts));
        let most = enough.min(self.budget(num_rows) / row_bytes);
        num_rows.min(if most > ROW_GROUP { most - most % ROW_GROUP } else { most }).max(1)
    }

    /// It does not depend on the threads, since a matrix's gradient is rounded after each chunk.
    fn rows_of_products(&self) -> usize {
        let Program { plan, target, tables, .. } = self.program;
        let most_bits = tables.steps.iter().map(|step| step.vectors.matrix_bits).max().unwrap_or(0);
        let amplitudes = PRODUCT_BYTES[usize::from(self.threads.is_some())] / target.precision.amplitude_bytes();
        amplitudes.max(FEWEST_VECTORS << most_bits) >> plan.num_qubits
    }

    pub(super) fn lay_out(&self, workspace: u64, rows: usize) -> Buffers {
        let (tables, real, readout) = (&self.program.tables, self.program.real_bytes(), &*self.program.plan.readout);
        let mut end = workspace.next_multiple_of(ALIGNMENT as u64);
        let mut take = |is_needed: bool, bytes: usize| {
            let start = if is_needed { end } else { 0 };
            end += if is_needed { bytes.next_multiple_of(ALIGNMENT) as u64 } else { 0 };
            start
        };
        let backward = self.direction == Direction::Backward;
        let (has_passes, mut buffers) = (tables.passes.len() > 1, Buffers::default());
        // The shared level's entries are in both precisions.
        for (index, (level, (rows, entry_bytes))) in tables.levels.iter().zip([(1, 8 + 4), (rows, real)]).enumerate() {
            buffers.values[index] = take(true, rows * level.nodes.len() * size_of::<f64>());
            buffers.entries[index] = take(true, rows * level.num_entries as usize * entry_bytes);
            buffers.uses[index] = take(backward, rows * level.num_uses as usize * size_of::<f64>());
        }
        buffers.exports = take(backward, rows * tables.export_targets.len() * size_of::<f64>());
        buffers.sums = take(true, rows * self.sums_shape().0 * self.sums_shape().1 * real);
        buffers.matrices = self.lay_out_matrices(rows, &mut take);
        buffers.readout = self.lay_out_readout(rows, &mut take);
        if let Some(parts) = &tables.parts {
            buffers.parts = self.lay_out_parts(parts, rows, &mut take);
            return Buffers { end, ..buffers };
        }
        if let Some(cones) = &tables.cones {
            buffers.parts = self.lay_out_cones(cones, rows, &mut take);
            return Buffers { end, ..buffers };
        }
        let states_bytes = (2 * real * rows) << self.program.plan.num_qubits;
        buffers.start = take(self.program.has_start() && !(tables.is_block && backward), states_bytes);
        if let Some(mixed) = &tables.mixed {
            buffers.mixed = self.lay_out_mixed(mixed, rows, &mut take);
            return Buffers { end, ..buffers };
        }

        // States that are read out are made in the output itself.
        buffers.states = take(
            readout.reads_stored_states()
                || (has_passes && !tables.is_block && (backward || *readout != Readout::States)),
            states_bytes,
        );
        buffers.blocks = self.lay_out_blocks(states_bytes, &mut take);
        buffers.adjoints = take(backward && (has_passes || readout.reads_stored_states()), states_bytes);

        let most_sums = tables.passes.iter().map(|pass| self.sums_of(pass).len()).max();
        buffers.partials =
            take(self.totals_each_pass(), rows * self.program.partials_per_row() * most_sums.unwrap_or(0) * real);
        Buffers { end, ..buffers }
    }
}
