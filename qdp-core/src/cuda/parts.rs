//! Launches the kernels that join a program to its parts.

use qdp_kernels::args::Status;
use qdp_kernels::parts::WithFeeds;

use super::Gpu;
use super::kernels::{Function, Grid};
use crate::array::Stream;
use crate::base::error::Result;
use crate::compiler::{Direction, PartsKernel};

/// A pair has a kernel for each direction.
pub(super) struct Joints {
    gpu: &'static Gpu,
    feeds: u64,
    gather: [Function; 2],
    mean: [Function; 2],
    reseed: Function,
    deal: Function,
}

impl Joints {
    /// `feeds` is the address of the program's table of them.
    pub fn new(gpu: &'static Gpu, feeds: u64) -> Result<Self> {
        let one = |name: &str| gpu.kernels.find(name, None, "");
        Ok(Self {
            gpu,
            feeds,
            gather: [one("parts_gather")?, one("parts_gather_backward")?],
            mean: [one("parts_mean")?, one("parts_mean_backward")?],
            reseed: one("parts_reseed")?,
            deal: one("parts_deal")?,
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
        let grid = Grid::covering(rows as usize * a as usize * b as usize, 256);
        // SAFETY: `launch` gives each kernel its struct and its grid. `Run` gives it buffers of the right sizes, and
        // neither those nor the tables are reused before queued work has run.
        unsafe { self.gpu.kernels.launch(function, grid, &WithFeeds(self.feeds, status, args), stream) }
    }
}
