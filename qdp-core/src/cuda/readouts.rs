//! Launches the kernels of the read-outs.

use qdp_kernels::circuit::WARP_BITS;

use super::Gpu;
use super::kernels::Function;
use super::queue::Queue;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::{Direction, ReadoutKernel};

/// A pair has a kernel for each direction.
pub(super) struct Readouts {
    marginal: [Function; 2],
    combine: Function,
    estimate: Function,
    sample: Function,
}

impl Readouts {
    pub fn find(gpu: &Gpu, precision: Precision) -> Result<Self> {
        let one = |family: &str| gpu.kernels.find(family, Some(precision), "");
        Ok(Self {
            marginal: [one("circuit_marginal")?, one("circuit_marginal_backward")?],
            combine: one("circuit_combine")?,
            estimate: one("circuit_estimate")?,
            sample: one("circuit_sample")?,
        })
    }

    pub fn launch(&self, queue: Queue, kernel: ReadoutKernel) -> Result<()> {
        match kernel {
            ReadoutKernel::Combine(args) => {
                queue.add_for_each(self.combine, args.count * u64::from(args.num_outputs), args)
            }
            ReadoutKernel::Estimate(args) => {
                queue.add_for_each(self.estimate, (args.draws.count * u64::from(args.num_words)) << WARP_BITS, args)
            }
            ReadoutKernel::Marginal(direction, args) => {
                let bits = args.num_qubits - if direction == Direction::Forward { args.summed.count_ones() } else { 0 };
                queue.add_for_each(self.marginal[direction as usize], args.count << bits, args)
            }
            ReadoutKernel::Sample(args) => queue.add_for_each(self.sample, args.draws.count * args.draws.shots, args),
        }
    }
}
