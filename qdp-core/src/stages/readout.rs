//! The kernels that follow a chunk's passes, for each kind of read-out.

use qdp_kernels::args::SumPartials;
use qdp_kernels::circuit::{Combine, Draws, Estimate, Marginal, Sample, TREE_BITS};

use super::{Chunk, Direction, Kernel, Run};
use crate::base::error::{Result, invalid};
use crate::plan::circuit::Readout;

/// One thread sums the probabilities of up to 2^this amplitudes.
const MOST_SUMMED_BITS: usize = 6;

impl Run<'_> {
    /// The bits of an index that are neither an outcome's nor within one thread's sum.
    pub(super) fn marginal_partial_bits(&self, outcome_bits: usize) -> usize {
        (self.plan.num_qubits - outcome_bits).saturating_sub(MOST_SUMMED_BITS)
    }
}

/// The bits of each level of the tree that samples are drawn from.
pub(super) fn tree_levels(outcome_bits: usize) -> impl Iterator<Item = usize> {
    (1..=outcome_bits).rev().step_by(TREE_BITS as usize)
}

impl Chunk<'_> {
    pub(super) fn read_out(&self, output: u64) -> Result<()> {
        let (buffers, passes) = (self.buffers, self.run.program.passes.len());
        match &*self.run.stages.readout {
            Readout::States => self.run_passes(passes, output, true),
            Readout::Expectation { observables, shots } => {
                self.run_passes(passes, buffers.states, false)?;
                let (num_partials, num_words) = self.run.sums_shape();
                let [num_partials, num_words, num_outputs] =
                    [num_partials, num_words, observables.len()].map(|n| n as u32);
                if let Some(shots) = shots.filter(|_| num_words > 0) {
                    let estimate = Estimate { draws: self.draws(shots), sums: buffers.sums, num_partials, num_words };
                    (self.launch)(Kernel::Estimate(estimate))?;
                }
                (self.launch)(Kernel::Combine(Combine {
                    count: self.rows.len() as u64,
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
                self.probabilities(qubits, buffers.tree[0])?;
                for (level, bits) in tree_levels(qubits.len()).enumerate().skip(1) {
                    self.sum(buffers.tree[level - 1], buffers.tree[level], self.rows.len() << bits, 1 << TREE_BITS, 1)?;
                }
                let (draws, outcome_bits) = (self.draws(*shots), qubits.len() as u32);
                (self.launch)(Kernel::Sample(Sample { draws, tree: buffers.tree, outcomes: output, outcome_bits }))
            }
        }
    }

    /// Takes the gradient by the read-out as far as the last pass. Returns the gradient by the states, if that is
    /// not left for the passes to make.
    pub(super) fn read_out_backward(&self, of_output: u64) -> Result<u64> {
        let (program, buffers) = (&self.run.program, self.buffers);
        match &*self.run.stages.readout {
            Readout::States => Ok(of_output),
            Readout::Expectation { .. } if program.word_keys.is_empty() => Ok(0),
            Readout::Expectation { observables, shots: None } => {
                let of_words = Combine {
                    count: self.rows.len() as u64,
                    inputs: of_output,
                    outputs: buffers.tables[1] + self.run.real_bytes() as u64,
                    transposed: 1,
                    num_partials: 1,
                    num_inputs: observables.len() as u32,
                    num_outputs: program.word_keys.len() as u32,
                    output_stride: program.levels[1].num_entries,
                };
                (self.launch)(Kernel::Combine(of_words)).map(|()| 0)
            }
            Readout::Probabilities { qubits } => {
                let marginal = Marginal { adjoints: buffers.adjoints, ..self.marginal(qubits, of_output) };
                (self.launch)(Kernel::Marginal(Direction::Backward, marginal)).map(|()| buffers.adjoints)
            }
            Readout::Expectation { .. } | Readout::Samples { .. } => Err(invalid!("random draws have no gradient")),
        }
    }

    fn draws(&self, shots: usize) -> Draws {
        let [first_row, count, shots] = [self.rows.first_row, self.rows.len(), shots].map(|number| number as u64);
        Draws { seed: self.run.stages.seed, first_row, count, shots }
    }

    fn probabilities(&self, qubits: &[usize], target: u64) -> Result<()> {
        self.run_passes(self.run.program.passes.len(), self.buffers.states, true)?;
        let partial_bits = self.run.marginal_partial_bits(qubits.len());
        let partials = if partial_bits == 0 { target } else { self.buffers.marginals };
        (self.launch)(Kernel::Marginal(Direction::Forward, self.marginal(qubits, partials)))?;
        if partial_bits == 0 {
            return Ok(());
        }
        self.sum(partials, target, self.rows.len(), 1 << partial_bits, 1 << qubits.len())
    }

    fn marginal(&self, qubits: &[usize], probabilities: u64) -> Marginal {
        let (num_qubits, kept) = (self.run.plan.num_qubits, self.run.stages.circuit.outcome_bits(qubits));
        let others: Vec<_> = (0..num_qubits).filter(|bit| !kept.contains(bit)).collect();
        let (of_partials, summed) = others.split_at(self.run.marginal_partial_bits(kept.len()));
        let mut marginal = Marginal {
            count: self.rows.len() as u64,
            states: self.buffers.states,
            probabilities,
            num_qubits: num_qubits as u32,
            outcome_bits: kept.len() as u32,
            summed: summed.iter().map(|bit| 1 << bit).sum(),
            ..Marginal::default()
        };
        kept.iter().chain(of_partials).enumerate().for_each(|(place, &bit)| marginal.steps[bit] = 1 << place);
        marginal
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
