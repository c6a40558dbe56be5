//! Launches the product family's kernels.

use qdp_kernels::args::{self, ProductSource};

use super::job::{Backward, Job};
use super::kernels::Grid;
use crate::base::error::Result;
use crate::starts::{Matrix, Product};

const THREADS: usize = 256;
const TILE_BYTES: usize = 32 << 10;

const BACKWARD_THREADS: usize = 128;
/// Amplitudes that a thread of the backward kernel takes.
const BACKWARD_HELD: usize = 16;

impl Job<'_> {
    pub(super) fn product_encode(&self, product: &Product, batch: args::Batch) -> Result<()> {
        let (n, amplitude_bytes) = (self.plan.num_qubits, self.precision.amplitude_bytes());
        let tile = TILE_BYTES / amplitude_bytes;
        let blocks = (self.rows.len() << n).div_ceil(tile);
        let shared_bytes = (tile >> n).max(1) * n * 2 * amplitude_bytes;
        let grid = Grid { blocks, threads: THREADS, shared_bytes, cluster_bits: 0 };
        // SAFETY: each tile gets a block, with room for a 2-vector for each qubit of its rows.
        unsafe { self.launch("product_encode", "", grid, &arguments(product, batch)) }
    }

    pub(super) fn product_workspace_bytes(&self) -> usize {
        match self.partials_per_row() {
            1 => 0,
            partials => self.rows.len() * partials * self.rows.width() * self.real_bytes(),
        }
    }

    pub(super) fn product_backward(&self, product: &Product, backward: Backward) -> Result<()> {
        let (n, partials_per_row) = (self.plan.num_qubits, self.partials_per_row());
        let threads_per_row = ((1 << n) / BACKWARD_HELD).max(1);
        let shared_bytes = (BACKWARD_THREADS / threads_per_row).max(1) * n * 4 * self.precision.amplitude_bytes();
        let grid = Grid { shared_bytes, ..Grid::covering(self.rows.len() * threads_per_row, BACKWARD_THREADS) };
        let partials = if partials_per_row == 1 { backward.of_rows } else { backward.workspace };
        let args = args::Product { partials, ..arguments(product, self.batch(backward.of_states)) };
        // SAFETY: each row gets its threads, with room for two 2-vectors for each qubit.
        unsafe { self.launch("product_backward", "", grid, &args) }?;
        if partials_per_row == 1 {
            return Ok(());
        }
        self.sum_partials(partials, partials_per_row, self.rows.width(), backward.of_rows)
    }

    /// Each warp leaves one partial sum.
    fn partials_per_row(&self) -> usize {
        ((1 << self.plan.num_qubits) / (32 * BACKWARD_HELD)).max(1)
    }
}

fn arguments(product: &Product, batch: args::Batch) -> args::Product {
    let parts = |matrix: &Matrix| matrix.map(|row| row.map(|entry| [entry.re, entry.im]));
    let plain = args::Product { batch, ..Default::default() };
    match product {
        Product::Rotations(gate) => args::Product {
            constant: parts(&gate.constant),
            cosine: parts(&gate.cosine),
            sine: parts(&gate.sine),
            scale: gate.scale,
            repeats: gate.repeats as u32,
            ..plain
        },
        Product::Bits => args::Product { source: ProductSource::Bits, ..plain },
        Product::Index => args::Product { source: ProductSource::Index, ..plain },
    }
}
