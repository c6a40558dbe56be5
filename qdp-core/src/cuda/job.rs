//! What the launches of every family share, and the choice among the families.

use qdp_kernels::args;

use super::Gpu;
use super::kernels::{Grid, Kernels};
use crate::array::Stream;
use crate::array::{Place, Rows, state_bytes};
use crate::base::dtype::{DType, Precision};
use crate::base::error::Result;
use crate::compiler::Plan;
use crate::starts::Start;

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
            Start::Zero => unreachable!("a pass makes this start"),
            Start::Dense(dense) => self.dense_encode(dense, batch, args::DenseStage::Whole),
            Start::Product(product) => self.product_encode(product, batch),
            Start::Layers(layers) => self.layers_encode(layers, batch),
        }
    }

    pub fn workspace_bytes(&self) -> usize {
        match &self.plan.start {
            Start::Zero => 0,
            Start::Dense(dense) => self.dense_workspace_bytes(dense),
            Start::Product(_) => self.product_workspace_bytes(),
            Start::Layers(layers) => self.layers_workspace_bytes(layers),
        }
    }

    pub fn backward(&self, backward: Backward) -> Result<()> {
        match &self.plan.start {
            Start::Zero => Ok(()),
            Start::Dense(dense) => self.dense_backward(dense, backward),
            Start::Product(product) => self.product_backward(product, backward),
            Start::Layers(layers) => self.layers_backward(layers, backward),
        }
    }

    pub fn batch(&self, states: u64) -> args::Batch {
        let rows = rows_argument(&self.rows);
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
        let kernel = self.kernels.find(family, Some(self.precision), variant)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.kernels.launch(kernel, grid, args, self.stream) }
    }

    /// Sums `partials[row][partial][term]` into `sums[row][term]`.
    pub fn sum_partials(&self, partials: u64, partials_per_row: usize, terms: usize, sums: u64) -> Result<()> {
        let (count, partials_per_row, terms) =
            ((self.rows.len() * terms) as u64, partials_per_row as u32, terms as u32);
        let args =
            args::SumPartials { partials, sums, count, partials_per_row, terms, sums_per_row: terms, group_bits: 0 };
        Self::sum(self.kernels, self.precision, args, self.stream)
    }

    /// Chooses the size of the groups itself.
    pub fn sum(kernels: &Kernels, precision: Precision, args: args::SumPartials, stream: Stream) -> Result<()> {
        const THREADS: usize = 256;
        let args =
            args::SumPartials { group_bits: (args.partials_per_row as usize / 8).clamp(1, THREADS).ilog2(), ..args };
        let grid = Grid::covering((args.count as usize) << args.group_bits, THREADS);
        // SAFETY: each sum gets its group of threads.
        unsafe { kernels.launch(kernels.find("sum_partials", Some(precision), "")?, grid, &args, stream) }
    }
}

pub(super) fn rows_argument(view: &Rows) -> args::Rows {
    let mut rows = args::Rows {
        start: view.start.addr() as u64,
        count: view.len() as u64,
        row_stride: view.rows.stride as i64,
        axes: view.columns.len() as u32,
        width: view.width() as u32,
        dtype: view.dtype().for_kernels(),
        ..Default::default()
    };
    // A row has at most 2^30 values and no axis of length 1 beside others, so its axes fit.
    for (index, axis) in view.columns.iter().enumerate() {
        (rows.lengths[index], rows.strides[index]) = (axis.len as u32, axis.stride as i64);
    }
    rows
}

impl Gpu {
    /// What the backward pass of a plan's start needs, for rows of any type and layout.
    pub(super) fn start_workspace_bytes(&self, plan: &Plan, num_rows: usize, precision: Precision) -> Result<usize> {
        let (place, shape) = (Place::Cuda(self.ordinal), [num_rows, plan.width]);
        // SAFETY: only the shape of this view is used. Complex rows are cut into the most tiles.
        let rows = unsafe { Rows::from_raw(std::ptr::null(), place, DType::Complex64, &shape, None) }?;
        state_bytes(num_rows, plan.num_qubits, precision)?;
        Ok(self.job(plan, &rows, precision, Stream::default()).workspace_bytes())
    }

    pub(super) fn job<'a>(&'a self, plan: &'a Plan, rows: &Rows<'a>, precision: Precision, stream: Stream) -> Job<'a> {
        Job { kernels: &self.kernels, plan, rows: rows.clone(), precision, stream }
    }
}
