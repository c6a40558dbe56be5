//! Launches the dense family's kernels.

use qdp_kernels::args::{self, DENSE_SUMS_BYTES, DenseStage};

use super::job::{Backward, Job};
use super::kernels::{Grid, MOST_CLUSTER_THREADS};
use crate::base::dtype::{DType, Precision};
use crate::base::error::Result;
use crate::starts::{Dense, UNIT_NORM_TOLERANCE};

const THREADS: usize = 256;
/// What two launches of 1,024 threads a block can total.
const MOST_TILES: usize = 1 << 20;
/// Short shares are a little quicker, until a row needs more than one block of them.
const FEWEST_THREADS_FOR_LONG: usize = 128;

/// How a row is shared among threads. It depends on neither the batch nor the layout, so nor do the bits.
struct Sharing {
    variant: &'static str,
    /// Threads of one block that share a row.
    group: usize,
    /// Blocks that share a row.
    tiles: usize,
    /// Whether those blocks run together, so that the row is read once.
    at_once: bool,
}

impl Job<'_> {
    /// Whether a row is too long to be read once. Its `Sum` and `Scale` stages may then be queued apart.
    pub(super) fn has_dense_stages(&self, dense: &Dense) -> bool {
        !self.sharing(dense).at_once
    }

    pub(super) fn dense_encode(&self, dense: &Dense, batch: args::Batch, stage: DenseStage) -> Result<()> {
        // Until a tile is scaled, its first bytes hold its sums.
        let tile_bytes = self.state_bytes() / self.sharing(dense).tiles;
        self.launch_dense("dense_encode", dense, batch, 0, (batch.states, tile_bytes), stage)
    }

    pub(super) fn dense_workspace_bytes(&self, dense: &Dense) -> usize {
        let Sharing { tiles, at_once, .. } = self.sharing(dense);
        if at_once { 0 } else { self.rows.len() * tiles * DENSE_SUMS_BYTES }
    }

    pub(super) fn dense_backward(&self, dense: &Dense, backward: Backward) -> Result<()> {
        let batch = self.batch(backward.of_states);
        self.launch_dense(
            "dense_backward",
            dense,
            batch,
            backward.of_rows,
            (backward.workspace, DENSE_SUMS_BYTES),
            DenseStage::Whole,
        )
    }

    fn sharing(&self, dense: &Dense) -> Sharing {
        let (dtype, size) = (self.rows.dtype(), 1usize << self.plan.num_qubits);
        let fits_float = dtype.size() <= 2 || dtype == DType::Float32;
        // Each variant with the amplitudes that a thread holds: 32 bytes of input, or 128.
        let (short, long) = if dtype.parts() == 2 || dense.pad.im != 0.0 {
            (("_complex_short", 2), None)
        } else if fits_float && self.precision == Precision::Float32 && dense.pad.re == 0.0 {
            (("_narrow_short", 8), Some(("_narrow_long", 32)))
        } else {
            (("_wide_short", 4), Some(("_wide_long", 16)))
        };
        let (variant, held) = long.filter(|(_, held)| size / held >= FEWEST_THREADS_FOR_LONG).unwrap_or(short);
        let threads = (size / held).max(1);
        let most_blocks = self.kernels.cluster_blocks;
        let at_once = threads <= MOST_CLUSTER_THREADS * most_blocks;
        let group =
            if at_once { threads.min(THREADS).max(threads / most_blocks) } else { THREADS.max(threads / MOST_TILES) };
        Sharing { variant, group, tiles: threads / group, at_once }
    }

    fn launch_dense(
        &self,
        kernel: &str,
        dense: &Dense,
        batch: args::Batch,
        gradient: u64,
        (sums, sums_stride): (u64, usize),
        stage: DenseStage,
    ) -> Result<()> {
        let Sharing { variant, group, tiles, at_once } = self.sharing(dense);
        let args = args::Dense {
            batch,
            pad: [dense.pad.re, dense.pad.im],
            norm_tolerance: if dense.requires_unit_norm { UNIT_NORM_TOLERANCE } else { f64::INFINITY },
            gradient,
            sums,
            sums_stride: sums_stride as u64,
            tiles_per_row: tiles as u32,
            launched_tiles: tiles as u32,
            group_bits: group.ilog2(),
            cluster_bits: if at_once { tiles.ilog2() } else { 0 },
            stage,
        };
        let run = |args: args::Dense| {
            let threads = self.rows.len() * args.launched_tiles as usize * group;
            let grid = Grid { cluster_bits: args.cluster_bits, ..Grid::covering(threads, group.max(THREADS)) };
            // SAFETY: each launched tile gets a group of threads, of the size that the variant needs.
            unsafe { self.launch(kernel, variant, grid, &args) }
        };
        if at_once || stage == DenseStage::Scale {
            return run(args);
        }
        // Padding with zeros adds nothing to a sum.
        let tile_width = (1 << self.plan.num_qubits) / tiles;
        let summed = if dense.pad.l1_norm() == 0.0 { self.rows.width().div_ceil(tile_width) } else { tiles };
        let summing = args::Dense { stage: DenseStage::Sum, launched_tiles: summed as u32, ..args };
        run(summing)?;
        // A span is at least the square root of the tiles, so that one block can total the spans.
        let span = if tiles <= 1024 { tiles.max(32) } else { 1 << tiles.ilog2().div_ceil(2) };
        let grid = Grid::covering(self.rows.len() * tiles.max(span), span);
        for stage in [DenseStage::Sum, DenseStage::Scale].into_iter().skip(usize::from(tiles <= span)) {
            let args = args::Dense { stage, group_bits: span.ilog2(), ..summing };
            // SAFETY: each tile gets a thread, and has its place in `sums`.
            unsafe { self.kernels.launch(self.kernels.find("dense_totals", None, "")?, grid, &args, self.stream) }?;
        }
        if stage == DenseStage::Sum { Ok(()) } else { run(args::Dense { stage: DenseStage::Scale, ..args }) }
    }
}
