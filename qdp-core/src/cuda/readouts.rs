//! Launches the kernels of the read-outs.

use super::Gpu;
use super::kernels::Function;
use super::queue::Queue;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::{Direction, ReadoutKernel};

/// A pair has a kernel for each direction.
pub(super) struct Readouts {
    marginal: [Function; 2],
    partial_trace: [Function; 2],
    combine: Function,
    estimate: Function,
    sample: Function,
    frequencies: Function,
}

impl Readouts {
    pub fn find(gpu: &Gpu, precision: Precision) -> Result<Self> {
        let one = |family: &str| gpu.kernels.find(family, Some(precision), "");
        Ok(Self {
            marginal: [one("circuit_marginal")?, one("circuit_marginal_backward")?],
            partial_trace: [one("circuit_partial_trace")?, one("circuit_partial_trace_backward")?],
            combine: one("circuit_combine")?,
            estimate: one("circuit_estimate")?,
            sample: one("circuit_sample")?,
            frequencies: one("circuit_frequencies")?,
        })
    }

    pub fn launch(&self, queue: Queue, kernel: ReadoutKernel) -> Result<()> {
        match kernel {
            ReadoutKernel::Combine(args) => {
                queue.add_for_each(self.combine, args.count * u64::from(args.num_outputs), args)
            }
            ReadoutKernel::Estimate(args) => {
                queue.add_for_each(self.estimate, args.draws.count * u64::from(args.num_words), args)
            }
            ReadoutKernel::Marginal(direction, args) => {
                let bits = args.num_qubits - if direction == Direction::Forward { args.summed.count_ones() } else { 0 };
                queue.add_for_each(self.marginal[direction as usize], args.count << bits, args)
            }
            ReadoutKernel::PartialTrace(direction, args) => {
                let of_sums = 2 * args.matrix_bits + args.of_partials.count_ones();
                let bits = if direction == Direction::Forward { of_sums } else { args.num_qubits };
                queue.add_for_each(self.partial_trace[direction as usize], args.count << bits, args)
            }
            ReadoutKernel::Frequencies(args) => {
                queue.add_for_each(self.frequencies, args.draws.count << args.outcome_bits, args)
            }
            ReadoutKernel::Sample(args) => queue.add_for_each(self.sample, args.draws.count * args.draws.shots, args),
        }
    }
}
