//! Launches the kernels that join a program to its parts.

use qdp_kernels::args::Status;
use qdp_kernels::parts::{JOINT_BLOCK_BITS, JointTables, WithFeeds};

use super::Gpu;
use super::kernels::{Function, Grid};
use super::queue::put;
use crate::array::Stream;
use crate::base::error::Result;
use crate::compiler::{Direction, PartsKernel, Tables};

/// A pair has a kernel for each direction.
pub(super) struct Joints {
    gpu: &'static Gpu,
    tables: JointTables,
    gather: [Function; 2],
    mean: [Function; 2],
    reseed: Function,
    deal: Function,
    multiply: Function,
    kronecker: [Function; 2],
    interleave: Function,
}

/// Appends the tables to `bytes`, and gives their addresses if those lie at `start`.
pub(super) fn lay_out(tables: &Tables, start: u64, bytes: &mut Vec<u8>) -> JointTables {
    let (feeds, places) = (put(bytes, start, &tables.feeds), put(bytes, start, &tables.places));
    let (sums, terms) =
        tables.cones.as_ref().map_or((0, 0), |it| (put(bytes, start, &it.sums), put(bytes, start, &it.terms)));
    JointTables { feeds, sums, terms, places }
}

impl Joints {
    pub fn new(gpu: &'static Gpu, tables: JointTables) -> Result<Self> {
        let one = |name: &str| gpu.kernels.find(name, None, "");
        Ok(Self {
            gpu,
            tables,
            gather: [one("parts_gather")?, one("parts_gather_backward")?],
            mean: [one("parts_mean")?, one("parts_mean_backward")?],
            reseed: one("parts_reseed")?,
            deal: one("parts_deal")?,
            multiply: one("parts_multiply")?,
            kronecker: [one("parts_kronecker")?, one("parts_kronecker_backward")?],
            interleave: one("parts_interleave")?,
        })
    }

    pub fn launch(&self, kernel: PartsKernel, status: Status, stream: Stream) -> Result<()> {
        match kernel {
            PartsKernel::Gather(direction, args) => {
                let copies = if direction == Direction::Forward { args.copies } else { 1 };
                self.queue(
                    self.gather[direction as usize],
                    (args.draws.count, [copies, args.width]),
                    status,
                    args,
                    stream,
                )
            }
            PartsKernel::Reseed(args) => {
                self.queue(self.reseed, (args.draws.count, [args.copies, 1]), status, args, stream)
            }
            PartsKernel::Mean(direction, args) => {
                let of = args.copies;
                let each =
                    if direction == Direction::Forward { [1, args.num_outputs] } else { [of.copies, of.num_results] };
                self.queue(self.mean[direction as usize], (of.count, each), status, args, stream)
            }
            PartsKernel::Multiply(args) => {
                self.queue(self.multiply, (args.count, [args.num_sums, 1]), status, args, stream)
            }
            PartsKernel::Kronecker(direction, args) => {
                let [own, other] = args.masks.map(u32::count_ones);
                let other = if direction == Direction::Forward { other } else { other.min(JOINT_BLOCK_BITS) };
                self.queue(
                    self.kronecker[direction as usize],
                    (args.count, [1 << own, 1 << other]),
                    status,
                    args,
                    stream,
                )
            }
            PartsKernel::Interleave(args) => {
                self.queue(self.interleave, (args.count, [args.shots as u32, 1]), status, args, stream)
            }
            PartsKernel::Deal(args) => self.queue(
                self.deal,
                (args.copies.count, [args.copies.copies, args.copies.num_results]),
                status,
                args,
                stream,
            ),
        }
    }

    /// Each of so many rows gets the product of two numbers of threads.
    fn queue<Args>(
        &self,
        function: Function,
        (rows, [a, b]): (u64, [u32; 2]),
        status: Status,
        args: Args,
        stream: Stream,
    ) -> Result<()> {
        let grid = Grid::covering(rows as usize * a as usize * b as usize, 1 << JOINT_BLOCK_BITS);
        // SAFETY: `launch` gives each kernel its struct and its grid. `Run` gives it buffers of the right sizes, and
        // neither those nor the tables are reused before queued work has run.
        unsafe { self.gpu.kernels.launch(function, grid, &WithFeeds(self.tables, status, args), stream) }
    }
}
