//! Launches the kernels for dense matrices.

use qdp_kernels::args::{Status, SumPartials};
use qdp_kernels::matrix::{
    MOST_MATRIX_BITS, MatrixEntries, MatrixEntriesOnGpu, MatrixGradient, MatrixProduct, PARTIAL_ENTRIES, PROBES,
};

use super::Gpu;
use super::job::{Job, rows_argument};
use super::kernels::{Function, Grid};
use super::queue::Queue;
use crate::array::Rows;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::{Direction, MatrixKernel};

const WARP: usize = 32;
const THREADS: usize = 256;
const MOST_THREADS: usize = 1 << MOST_MATRIX_BITS;
const NUMBERS_PER_THREAD: usize = 4;
/// A thread of `matrix_product` takes up to 2^this vectors, as `MOST_VECTORS_PER_THREAD` says.
const MOST_GROUP_BITS: u32 = 2;
/// A thread of `matrix_gradient` sums at least 2^this vectors, if there are so many.
const LEAST_SLAB_BITS: u32 = 5;

pub(super) struct Matrices {
    precision: Precision,
    /// For each direction.
    entries: [Function; 2],
    check: Function,
    product: Function,
    column_product: Function,
    gradient: Function,
}

impl Matrices {
    pub fn find(gpu: &Gpu, precision: Precision) -> Result<Self> {
        let one = |family| gpu.kernels.find(family, Some(precision), "");
        Ok(Self {
            precision,
            entries: [one("matrix_entries")?, one("matrix_entries_backward")?],
            check: one("matrix_check")?,
            product: one("matrix_product")?,
            column_product: one("column_product")?,
            gradient: one("matrix_gradient")?,
        })
    }

    /// A bad row is reported to the status that `status` gives for the first row's number.
    pub fn launch(&self, queue: Queue, kernel: MatrixKernel, status: &dyn Fn(usize) -> Status) -> Result<()> {
        match kernel {
            MatrixKernel::Entries { direction, args, inputs, first_row } => {
                self.entries(queue, direction, args, inputs, status(first_row))
            }
            MatrixKernel::Product(args) => self.product(queue, args),
            MatrixKernel::Gradient(args) => self.gradient(queue, args),
        }
    }

    fn entries(
        &self,
        queue: Queue,
        direction: Direction,
        args: MatrixEntries,
        inputs: &Rows,
        status: Status,
    ) -> Result<()> {
        let wanted = (args.len as usize * args.parts as usize).div_ceil(NUMBERS_PER_THREAD);
        let threads = wanted.next_power_of_two().clamp(WARP, if args.normalises == 0 { THREADS } else { MOST_THREADS });
        let add = |function, threads, blocks_per_row: usize, shared_bytes| {
            let grid = Grid { blocks: args.count as usize * blocks_per_row, threads, shared_bytes, cluster_bits: 0 };
            let (inputs, blocks_per_row) = (rows_argument(inputs), blocks_per_row as u32);
            queue.add(function, grid, MatrixEntriesOnGpu { args, inputs, status, blocks_per_row })
        };
        let blocks_per_row = if args.normalises == 0 { wanted.div_ceil(threads) } else { 1 };
        add(self.entries[direction as usize], threads, blocks_per_row, 0)?;
        if direction == Direction::Backward || args.checked_bits == 0 {
            return Ok(());
        }
        let size = 1 << args.checked_bits;
        add(self.check, WARP.max(size), 1, size * PROBES * self.precision.amplitude_bytes())
    }

    fn product(&self, queue: Queue, args: MatrixProduct) -> Result<()> {
        let (vectors, num_vectors) = (&args.vectors, (args.vectors.count as usize) << args.vectors.vector_bits);
        if vectors.column_len > 0 {
            let lanes =
                (vectors.column_len as usize).div_ceil(NUMBERS_PER_THREAD).next_power_of_two().min(MOST_THREADS);
            let grid = Grid::covering(num_vectors * lanes, THREADS.max(lanes));
            return queue.add(self.column_product, grid, MatrixProduct { group_bits: lanes.ilog2(), ..args });
        }
        let group_bits = if args.stride == 0 { MOST_GROUP_BITS } else { MOST_GROUP_BITS.min(vectors.vector_bits) };
        let threads = THREADS.max(1 << vectors.matrix_bits);
        let grid = Grid::covering(num_vectors.div_ceil(1 << group_bits) << vectors.matrix_bits, threads);
        let shared_bytes = (threads * self.precision.amplitude_bytes()) << group_bits;
        queue.add(self.product, Grid { shared_bytes, ..grid }, MatrixProduct { group_bits, ..args })
    }

    fn gradient(&self, queue: Queue, args: MatrixGradient) -> Result<()> {
        let (count, len) = (args.vectors.count as usize, args.vectors.shape().iter().product::<usize>());
        let num_matrices = if args.stride == 0 { 1 } else { count };
        let per_matrix = (count / num_matrices) << args.vectors.vector_bits;
        let most_slabs = (PARTIAL_ENTRIES / (num_matrices * len)).max(1);
        let slab = per_matrix.div_ceil(most_slabs).max(per_matrix.min(1 << LEAST_SLAB_BITS)).next_power_of_two();
        let num_slabs = per_matrix.div_ceil(slab);
        let slabs = MatrixGradient { slab_bits: slab.ilog2(), num_slabs: num_slabs as u32, ..args };
        queue.add(self.gradient, Grid::covering(num_matrices * num_slabs * len, THREADS), slabs)?;
        if num_slabs == 1 {
            return Ok(());
        }
        let sum = SumPartials {
            partials: args.partials,
            sums: args.gradient,
            count: (num_matrices * 2 * len) as u64,
            partials_per_row: num_slabs as u32,
            terms: 2 * len as u32,
            sums_per_row: 2 * args.stride as u32,
            group_bits: 0,
        };
        Job::sum(&queue.gpu.kernels, Precision::Float64, sum, queue.stream)
    }
}
