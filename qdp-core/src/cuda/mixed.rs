//! Launches the kernels of a mixed state.

use qdp_kernels::args::Status;
use qdp_kernels::circuit::WINDOW_BITS;
use qdp_kernels::mixed::{MixedAddresses, WithMixed};

use super::Gpu;
use super::job::Job;
use super::kernels::{Function, Grid};
use super::queue::put;
use crate::array::Stream;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::{Direction, MixedKernel, MixedTables};

/// Blocks of short rows are kept small, so that a small batch still reaches many multiprocessors.
const FEWEST_PASS_THREADS: usize = 64;
/// A backward pass needs about 128 registers of four bytes for each thread, and twice that in float64.
const MOST_PASS_THREADS_TIMES_BYTES: usize = 512 * 4;
const SMALL_PASS_THREADS: usize = 256;

/// The largest state that is one tile. A backward pass holds two.
pub(super) fn tile_bytes(gpu: &Gpu) -> usize {
    (gpu.kernels.shared_bytes / 2).min(64 << 10)
}

/// Each pair has a kernel for each direction.
pub(super) struct MixedOnGpu {
    gpu: &'static Gpu,
    addresses: MixedAddresses,
    precision: Precision,
    transfers: [Function; 2],
    pass: [Function; 2],
    plain_pass: [Function; 2],
    /// For blocks of up to [`SMALL_PASS_THREADS`], with few enough registers that three run at once.
    small_plain_pass: [Function; 2],
    unfold: [Function; 2],
    normalize: [Function; 2],
}

impl MixedOnGpu {
    pub fn new(gpu: &'static Gpu, precision: Precision, addresses: MixedAddresses) -> Result<Self> {
        let both = |family: &str, precision| gpu.kernels.find_both(family, precision);
        let plain_pass = both("mixed_plain_pass", precision)?;
        let small_backward = match precision {
            Precision::Float32 => gpu.kernels.find("mixed_small_plain_pass_backward", Some(precision), "")?,
            Precision::Float64 => plain_pass[1],
        };
        Ok(Self {
            gpu,
            addresses,
            precision,
            transfers: both("mixed_transfers", precision)?,
            pass: both("mixed_pass", precision)?,
            plain_pass,
            small_plain_pass: [plain_pass[0], small_backward],
            unfold: both("mixed_unfold", precision)?,
            normalize: both("mixed_normalize", Precision::Float64)?,
        })
    }

    pub fn launch(&self, direction: Direction, kernel: MixedKernel, status: Status, stream: Stream) -> Result<()> {
        let (side, a_thread_each) = (direction as usize, |count: u64| Grid::covering(count as usize, 256));
        match kernel {
            MixedKernel::Transfers(args) => self.queue(
                self.transfers[side],
                a_thread_each(args.rows.count * u64::from(args.num_recipes)),
                status,
                args,
                stream,
            ),
            MixedKernel::Pass(args, pass) => {
                let real = self.precision.real_dtype().size();
                let windows = FEWEST_PASS_THREADS.max(1 << (args.tile_bits as usize - WINDOW_BITS));
                let grid = Grid {
                    threads: windows.min(MOST_PASS_THREADS_TIMES_BYTES / real),
                    shared_bytes: ((1 + side) * windows * real) << WINDOW_BITS,
                    ..Grid::covering((args.rows.count as usize) << (args.address_bits as usize - WINDOW_BITS), windows)
                };
                let plain = if grid.threads <= SMALL_PASS_THREADS { self.small_plain_pass } else { self.plain_pass };
                self.queue(if pass.is_plain { plain } else { self.pass }[side], grid, status, args, stream)
            }
            MixedKernel::Unfold(args) => {
                let bits = if direction == Direction::Forward { args.index_bits } else { args.address_bits };
                self.queue(self.unfold[side], a_thread_each(args.count << bits), status, args, stream)
            }
            MixedKernel::Sum(args) => Job::sum(&self.gpu.kernels, self.precision, args, stream),
            MixedKernel::Normalize(args) => {
                self.queue(self.normalize[side], a_thread_each(args.rows.count), status, args, stream)
            }
        }
    }

    fn queue<Args>(&self, function: Function, grid: Grid, status: Status, args: Args, stream: Stream) -> Result<()> {
        // SAFETY: `launch` gives each kernel its struct and its grid. `Run` gives it buffers of the right sizes, and
        // neither those nor the tables are reused before queued work has run.
        unsafe { self.gpu.kernels.launch(function, grid, &WithMixed(self.addresses, status, args), stream) }
    }
}

/// Appends the tables to `bytes`, and gives their addresses if those lie at `start`.
pub(super) fn lay_out(tables: &MixedTables, start: u64, bytes: &mut Vec<u8>) -> MixedAddresses {
    MixedAddresses {
        stages: put(bytes, start, &tables.stages),
        ops: put(bytes, start, &tables.ops),
        terms: put(bytes, start, &tables.terms),
        constants: put(bytes, start, &tables.constants),
        words: put(bytes, start, &tables.words),
        recipes: put(bytes, start, &tables.recipes),
        factors: put(bytes, start, &tables.factors),
        sources: put(bytes, start, &tables.sources),
    }
}
