//! What an epoch is to hold.

use crate::compiler::Encoding;

/// How a [`PipelineIterator`](super::PipelineIterator) orders, shares out and encodes rows.
#[derive(Debug, Clone, PartialEq)]
pub struct PipelineConfig {
    /// Qubits in each state.
    pub num_qubits: usize,
    /// How a row becomes a state.
    pub encoding: Encoding,
    /// Rows in a full batch.
    pub batch_size: usize,
    /// Caps the epoch at this many batches' rows, over all ranks. `None` is every row, or 100
    /// batches of synthetic ones.
    pub total_batches: Option<usize>,
    /// Whether rows that would make a short batch are left out.
    pub drop_last: bool,
    /// Whether the order is drawn from `seed` and `epoch`. If not, it is the source's.
    pub shuffle: bool,
    /// Decides the shuffled order, and the values of synthetic rows.
    pub seed: u64,
    /// Decides the shuffled order.
    pub epoch: u64,
    /// `(rank, world_size)`. Ranks get different rows, in equal numbers of batches.
    pub shard: (usize, usize),
    /// `(worker, num_workers)`. Workers share out their rank's batches.
    pub worker: (usize, usize),
    /// How many batches' rows are prepared ahead. 0 means [`compute_optimal_prefetch_depth`].
    pub prefetch_depth: usize,
}

impl Default for PipelineConfig {
    fn default() -> Self {
        Self {
            num_qubits: 16,
            encoding: Encoding::Amplitude,
            batch_size: 64,
            total_batches: None,
            drop_last: false,
            shuffle: false,
            seed: 0,
            epoch: 0,
            shard: (0, 1),
            worker: (0, 1),
            prefetch_depth: 0,
        }
    }
}

/// How many batches make 256 MiB of input rows, from 1 to 32.
pub fn compute_optimal_prefetch_depth(row_bytes: usize, batch_size: usize) -> usize {
    ((256 << 20) / row_bytes.saturating_mul(batch_size).max(1)).clamp(1, 32)
}
