//! The kernels that follow a chunk's passes, for each kind of read-out.

use qdp_kernels::args::SumPartials;
use qdp_kernels::readout::{Combine, Draws, Estimate, Marginal, Sample, TREE_BITS, TREE_LEVELS};

use super::{Chunk, Direction, Kernel, Program, Run};
use crate::base::error::{Result, invalid};
use crate::compiler::ir::{Plan, Readout};

/// One thread sums the probabilities of up to 2^this amplitudes.
const MOST_SUMMED_BITS: usize = 6;

/// qdp-kernels/src/readout.rs says what each does.
pub(crate) enum ReadoutKernel {
    Combine(Combine),
    Estimate(Estimate),
    Marginal(Direction, Marginal),
    Sample(Sample),
}

/// Addresses, of which those that a run does not need are 0.
#[derive(Default)]
pub(super) struct ReadoutBuffers {
    marginals: u64,
    tree: [u64; TREE_LEVELS],
}

/// The arguments for the probabilities of the qubits that a plan reads out, if it reads any.
pub(super) fn marginal(plan: &Plan) -> Marginal {
    let (Readout::Probabilities { qubits } | Readout::Samples { qubits, .. }, Some(circuit)) =
        (&*plan.readout, &plan.circuit)
    else {
        return Marginal::default();
    };
    // For each bit of an outcome, from the lowest, the bit of an amplitude's index that it is.
    let mut kept: Vec<_> = qubits.iter().map(|&qubit| circuit.bit_of(qubit)).collect();
    if plan.big_endian {
        kept.reverse();
    }
    let others: Vec<_> = (0..plan.num_qubits).filter(|bit| !kept.contains(bit)).collect();
    let (of_partials, summed) = others.split_at(others.len().saturating_sub(MOST_SUMMED_BITS));
    let mut marginal = Marginal {
        num_qubits: plan.num_qubits as u32,
        outcome_bits: kept.len() as u32,
        summed: summed.iter().map(|bit| 1 << bit).sum(),
        flips: plan.tangent_bits(),
        ..Marginal::default()
    };
    kept.iter().chain(of_partials).enumerate().for_each(|(place, &bit)| marginal.steps[bit] = 1 << place);
    marginal
}

/// The bits of each level of the tree that samples are drawn from.
fn tree_levels(outcome_bits: usize) -> impl Iterator<Item = usize> {
    (1..=outcome_bits).rev().step_by(TREE_BITS as usize)
}

impl Program {
    /// The bits of an index that are neither an outcome's nor within one thread's sum of probabilities.
    fn marginal_partial_bits(&self) -> usize {
        (self.marginal.num_qubits - self.marginal.outcome_bits - self.marginal.summed.count_ones()) as usize
    }
}

impl Run<'_> {
    /// `take` gives the address of so many bytes of the workspace, if they are needed.
    pub(super) fn lay_out_readout(&self, rows: usize, take: &mut dyn FnMut(bool, usize) -> u64) -> ReadoutBuffers {
        let (readout, real, mut buffers) =
            (&*self.program.plan.readout, self.program.real_bytes(), ReadoutBuffers::default());
        if let (Readout::Probabilities { qubits } | Readout::Samples { qubits, .. }, Direction::Forward) =
            (readout, self.direction)
        {
            let partial_bits = self.program.marginal_partial_bits();
            buffers.marginals = take(partial_bits > 0, (rows * real) << (qubits.len() + partial_bits));
            for (level, bits) in buffers.tree.iter_mut().zip(tree_levels(qubits.len())) {
                *level = take(matches!(readout, Readout::Samples { .. }), (rows * real) << bits);
            }
        }
        buffers
    }
}

impl Chunk<'_> {
    fn launch_readout(&self, kernel: ReadoutKernel) -> Result<()> {
        (self.launch)(Kernel::Readout(kernel))
    }

    pub(super) fn read_out(&self, output: u64) -> Result<()> {
        let (buffers, passes) = (self.buffers, self.run.program.tables.passes.len());
        match &*self.run.program.plan.readout {
            Readout::States => self.run_passes(passes, output, true),
            Readout::Expectation { observables, shots } => {
                self.run_passes(passes, buffers.states, false)?;
                let (num_partials, num_words) = self.run.sums_shape();
                let [num_partials, num_words, num_outputs] =
                    [num_partials, num_words, observables.len()].map(|n| n as u32);
                if let Some(shots) = shots.filter(|_| num_words > 0) {
                    let estimate = Estimate { draws: self.draws(shots), sums: buffers.sums, num_partials, num_words };
                    self.launch_readout(ReadoutKernel::Estimate(estimate))?;
                }
                self.launch_readout(ReadoutKernel::Combine(Combine {
                    count: self.inputs.rows.len() as u64,
                    inputs: buffers.sums,
                    outputs: output,
                    transposed: 0,
                    num_partials,
                    num_inputs: num_words,
                    num_outputs,
                    output_stride: num_outputs,
                }))
            }
            Readout::Probabilities { qubits } => self.probabilities(qubits, output),
            Readout::Samples { qubits, shots } => {
                self.probabilities(qubits, buffers.readout.tree[0])?;
                for (level, bits) in tree_levels(qubits.len()).enumerate().skip(1) {
                    self.sum(
                        buffers.readout.tree[level - 1],
                        buffers.readout.tree[level],
                        self.inputs.rows.len() << bits,
                        1 << TREE_BITS,
                        1,
                    )?;
                }
                let (draws, outcome_bits) = (self.draws(*shots), qubits.len() as u32);
                self.launch_readout(ReadoutKernel::Sample(Sample {
                    draws,
                    tree: buffers.readout.tree,
                    outcomes: output,
                    outcome_bits,
                }))
            }
        }
    }

    /// Takes the gradient by the read-out as far as the last pass. Returns the gradient by the states, if that is
    /// not left for the passes to make.
    pub(super) fn read_out_backward(&self, of_output: u64) -> Result<u64> {
        let (tables, buffers) = (&self.run.program.tables, self.buffers);
        match &*self.run.program.plan.readout {
            Readout::States => Ok(of_output),
            Readout::Expectation { .. } if tables.word_keys.is_empty() => Ok(0),
            Readout::Expectation { observables, shots: None } => {
                let of_words = Combine {
                    count: self.inputs.rows.len() as u64,
                    inputs: of_output,
                    outputs: buffers.entries[1] + self.run.program.real_bytes() as u64,
                    transposed: 1,
                    num_partials: 1,
                    num_inputs: observables.len() as u32,
                    num_outputs: tables.word_keys.len() as u32,
                    output_stride: tables.levels[1].num_entries,
                };
                self.launch_readout(ReadoutKernel::Combine(of_words)).map(|()| 0)
            }
            Readout::Probabilities { .. } => {
                let marginal = Marginal { adjoints: buffers.adjoints, ..self.marginal(of_output) };
                self.launch_readout(ReadoutKernel::Marginal(Direction::Backward, marginal)).map(|()| buffers.adjoints)
            }
            Readout::Expectation { .. } | Readout::Samples { .. } => Err(invalid!("random draws have no gradient")),
        }
    }

    fn draws(&self, shots: usize) -> Draws {
        let [first_row, count, shots] =
            [self.inputs.rows.first_row, self.inputs.rows.len(), shots].map(|number| number as u64);
        Draws { seed: self.inputs.seed, first_row, count, shots }
    }

    fn probabilities(&self, qubits: &[usize], target: u64) -> Result<()> {
        self.run_passes(self.run.program.tables.passes.len(), self.buffers.states, true)?;
        let partial_bits = self.run.program.marginal_partial_bits();
        let partials = if partial_bits == 0 { target } else { self.buffers.readout.marginals };
        self.launch_readout(ReadoutKernel::Marginal(Direction::Forward, self.marginal(partials)))?;
        if partial_bits == 0 {
            return Ok(());
        }
        self.sum(partials, target, self.inputs.rows.len(), 1 << partial_bits, 1 << qubits.len())
    }

    fn marginal(&self, probabilities: u64) -> Marginal {
        Marginal {
            count: self.inputs.rows.len() as u64,
            states: self.buffers.states,
            probabilities,
            ..self.run.program.marginal
        }
    }

    fn sum(&self, partials: u64, sums: u64, rows: usize, partials_per_row: u32, terms: u32) -> Result<()> {
        let count = rows as u64 * u64::from(terms);
        (self.launch)(Kernel::Sum(SumPartials {
            partials,
            sums,
            count,
            partials_per_row,
            terms,
            sums_per_row: terms,
            group_bits: 0,
        }))
    }
}
