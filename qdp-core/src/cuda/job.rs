//! What the launches of every family share, and the choice among the families.

use qdp_kernels::args;

use super::Gpu;
use super::kernels::{Grid, Kernels};
use crate::array::Rows;
use crate::array::Stream;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::plan::{Plan, Start};

/// Rows on a GPU, and how to work on them. Its makers check that every address which is given to
/// its methods holds what the plan and the rows call for, until the queued work has run.
#[derive(Clone)]
pub(super) struct Job<'a> {
    pub kernels: &'a Kernels,
    pub plan: &'a Plan,
    pub rows: Rows<'a>,
    pub precision: Precision,
    pub stream: Stream,
}

/// The addresses of a backward pass.
#[derive(Clone, Copy)]
pub(super) struct Backward {
    pub of_states: u64,
    pub of_rows: u64,
    pub workspace: u64,
}

impl Job<'_> {
    pub fn encode(&self, states: u64, status: args::Status) -> Result<()> {
        let batch = args::Batch { status, ..self.batch(states) };
        match &self.plan.start {
            Start::Dense(dense) => self.dense_encode(dense, batch, args::DenseStage::Whole),
            Start::Product(product) => self.product_encode(product, batch),
            Start::Layers(layers) => self.layers_encode(layers, batch),
        }
    }

    pub fn workspace_bytes(&self) -> usize {
        match &self.plan.start {
            Start::Dense(dense) => self.dense_workspace_bytes(dense),
            Start::Product(_) => self.product_workspace_bytes(),
            Start::Layers(layers) => self.layers_workspace_bytes(layers),
        }
    }

    pub fn backward(&self, backward: Backward) -> Result<()> {
        match &self.plan.start {
            Start::Dense(dense) => self.dense_backward(dense, backward),
            Start::Product(product) => self.product_backward(product, backward),
            Start::Layers(layers) => self.layers_backward(layers, backward),
        }
    }

    pub fn batch(&self, states: u64) -> args::Batch {
        let view = &self.rows;
        let mut rows = args::Rows {
            start: view.start.addr() as u64,
            count: view.len() as u64,
            row_stride: view.rows.stride as i64,
            axes: view.columns.len() as u32,
            width: view.width() as u32,
            dtype: view.dtype() as u32,
            ..Default::default()
        };
        // A row has at most 2^30 values and no axis of length 1 beside others, so its axes fit.
        for (index, axis) in view.columns.iter().enumerate() {
            (rows.lengths[index], rows.strides[index]) = (axis.len as u32, axis.stride as i64);
        }
        let (num_qubits, big_endian) = (self.plan.num_qubits as u32, self.plan.big_endian.into());
        args::Batch { rows, status: args::Status::default(), states, num_qubits, big_endian }
    }

    pub fn state_bytes(&self) -> usize {
        self.precision.amplitude_bytes() << self.plan.num_qubits
    }

    pub fn real_bytes(&self) -> usize {
        self.precision.real_dtype().size()
    }

    /// Launches the kernel whose name is `family`, the precision and `variant`.
    ///
    /// # Safety
    /// As for [`Kernels::launch`].
    pub unsafe fn launch<Args>(&self, family: &str, variant: &str, grid: Grid, args: &Args) -> Result<()> {
        let name = [family, suffix(self.precision), variant].concat();
        // SAFETY: the caller's promise is passed on.
        unsafe { self.kernels.launch(&name, grid, args, self.stream) }
    }

    /// Sums `partials[row][partial][term]` into `sums[row][term]`.
    pub fn sum_partials(&self, partials: u64, partials_per_row: usize, terms: usize, sums: u64) -> Result<()> {
        const THREADS: usize = 256;
        let (count, group) = (self.rows.len() * terms, (partials_per_row / 8).clamp(1, THREADS));
        let (partials_per_row, terms, group_bits) = (partials_per_row as u32, terms as u32, group.ilog2());
        let args = args::Sum { partials, sums, count: count as u64, partials_per_row, terms, group_bits };
        // SAFETY: each sum gets its group of threads.
        unsafe { self.launch("sum_partials", "", Grid::covering(count << group_bits, THREADS), &args) }
    }
}

pub(super) fn suffix(precision: Precision) -> &'static str {
    match precision {
        Precision::Float32 => "_f32",
        Precision::Float64 => "_f64",
    }
}

impl Gpu {
    pub(super) fn job<'a>(&'a self, plan: &'a Plan, rows: &Rows<'a>, precision: Precision, stream: Stream) -> Job<'a> {
        Job { kernels: &self.kernels, plan, rows: rows.clone(), precision, stream }
    }
}
