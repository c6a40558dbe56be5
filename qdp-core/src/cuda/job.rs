//! What the launches of every family share, and the choice among the families.

use qdp_kernels::args;

use super::Gpu;
use super::driver::Stream;
use super::kernels::{Grid, Kernels};
use crate::dtype::{DType, Precision};
use crate::error::Result;
use crate::gradient::Gradient;
use crate::plan::{Family, Plan, state_bytes};
use crate::rows::{Place, Rows};
use crate::state::StatesMut;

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
        match &self.plan.family {
            Family::Dense(dense) => self.encode_dense(dense, batch, args::DenseStage::Whole),
            Family::Product(product) => self.encode_product(product, batch),
            Family::Layers(layers) => self.encode_layers(layers, batch),
        }
    }

    fn workspace_bytes(&self) -> usize {
        match &self.plan.family {
            Family::Dense(dense) => self.dense_workspace_bytes(dense),
            Family::Product(_) => self.product_workspace_bytes(),
            Family::Layers(layers) => self.layers_workspace_bytes(layers),
        }
    }

    fn backward(&self, backward: Backward) -> Result<()> {
        match &self.plan.family {
            Family::Dense(dense) => self.dense_backward(dense, backward),
            Family::Product(product) => self.product_backward(product, backward),
            Family::Layers(layers) => self.layers_backward(layers, backward),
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

    /// Sums `parts[row][part][term]` into `sums[row][term]`.
    pub fn sum_parts(&self, parts: u64, parts_per_row: usize, terms: usize, sums: u64) -> Result<()> {
        const THREADS: usize = 256;
        let (count, group) = (self.rows.len() * terms, (parts_per_row / 8).clamp(1, THREADS));
        let (parts_per_row, terms, group_bits) = (parts_per_row as u32, terms as u32, group.ilog2());
        let args = args::Sum { parts, sums, count: count as u64, parts_per_row, terms, group_bits };
        // SAFETY: each sum gets its group of threads.
        unsafe { self.launch("sum_parts", "", Grid::covering(count << group_bits, THREADS), &args) }
    }
}

fn suffix(precision: Precision) -> &'static str {
    match precision {
        Precision::Float32 => "_f32",
        Precision::Float64 => "_f64",
    }
}

impl Gpu {
    pub(super) fn job<'a>(&'a self, plan: &'a Plan, rows: &Rows<'a>, precision: Precision, stream: Stream) -> Job<'a> {
        Job { kernels: &self.kernels, plan, rows: rows.clone(), precision, stream }
    }

    /// Enough for rows of any type and layout.
    pub fn backward_workspace_bytes(&self, plan: &Plan, num_rows: usize, precision: Precision) -> Result<usize> {
        let (place, shape) = (Place::Cuda(self.ordinal), [num_rows, plan.width]);
        // SAFETY: only the shape of this view is used. Complex rows are cut into the most tiles.
        let rows = unsafe { Rows::from_raw(std::ptr::null(), place, DType::Complex64, &shape, None) }?;
        state_bytes(num_rows, plan.num_qubits, precision)?;
        Ok(self.job(plan, &rows, precision, Stream::default()).workspace_bytes())
    }

    /// Queues a backward pass whose arrays the engine has checked.
    pub fn backward(&self, plan: &Plan, rows: &Rows, gradient: &Gradient, stream: Stream) -> Result<()> {
        let _entered = self.context.enter()?;
        let address = |array: &Rows| array.start.addr() as u64;
        let backward = Backward {
            of_states: address(&gradient.of_states),
            of_rows: address(&gradient.of_rows),
            workspace: gradient.workspace.as_ref().map_or(0, address),
        };
        let single = gradient.of_states.dtype() == DType::Complex64;
        self.job(plan, rows, if single { Precision::Float32 } else { Precision::Float64 }, stream).backward(backward)
    }

    /// Queues a copy of one packed row of amplitudes into as many of either precision.
    pub fn convert(&self, source: &Rows, target: &StatesMut, stream: Stream) -> Result<()> {
        let _entered = self.context.enter()?;
        let (start, count, dtype) = (source.start.addr() as u64, source.width() as u64, source.dtype() as u32);
        let rows = args::Rows { start, count, dtype, ..Default::default() };
        let batch = args::Batch { rows, states: target.row_address(0), ..Default::default() };
        let name = ["convert", suffix(target.precision)].concat();
        // SAFETY: each amplitude gets a thread, and both buffers are the cache's, which outlive queued work.
        unsafe { self.kernels.launch(&name, Grid::covering(source.width(), 256), &batch, stream) }
    }
}
