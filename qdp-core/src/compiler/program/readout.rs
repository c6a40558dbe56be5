//! The kernels that follow a chunk's passes, for each kind of read-out.

use qdp_kernels::args::SumPartials;
use qdp_kernels::readout::{Combine, Estimate, Marginal, PartialTrace, Sample, TREE_BITS, TREE_LEVELS};

use super::parts_steps::Whole;
use super::{Chunk, Direction, Kernel, Program, Run, Tables};
use crate::base::error::{Result, invalid};
use crate::compiler::ir::{Plan, Readout};

/// One thread sums the probabilities of up to 2^this amplitudes.
const MOST_SUMMED_BITS: usize = 6;
/// A density matrix is made of partial sums only as far as that gives a row up to 2^this threads.
const MOST_TRACE_THREAD_BITS: usize = 18;

/// qdp-kernels/src/readout.rs says what each does.
pub(crate) enum ReadoutKernel {
    Combine(Combine),
    Estimate(Estimate),
    Marginal(Direction, Marginal),
    PartialTrace(Direction, PartialTrace),
    Sample(Sample),
    Frequencies(Sample),
}

/// Addresses, of which those that a run does not need are 0.
#[derive(Default)]
pub(super) struct ReadoutBuffers {
    /// The partial sums of probabilities or of a density matrix.
    partials: u64,
    tree: [u64; TREE_LEVELS],
}

/// For each bit of an outcome, from the lowest, the bit of an amplitude's index that it is.
fn kept_bits(plan: &Plan) -> Option<Vec<usize>> {
    let circuit = plan.circuit.as_ref()?;
    plan.readout.qubits().map(|_| plan.outcome_order().into_iter().map(|qubit| circuit.bit_of(qubit)).collect())
}

/// The arguments for the probabilities of the qubits that a plan reads out, if it reads any.
pub(super) fn marginal(plan: &Plan) -> Marginal {
    let Some(kept) = kept_bits(plan) else { return Marginal::default() };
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

/// The arguments, but for the addresses, for the density matrix of the `kept` bits of an index. It sums over the
/// `traced` bits, and is the derivative along the `tangents`.
pub(super) fn partial_trace(
    direction: Direction,
    num_qubits: usize,
    kept: &[usize],
    traced: u32,
    tangents: u32,
) -> PartialTrace {
    let mut trace = PartialTrace {
        row_stride: 1 << (2 * kept.len()),
        num_qubits: num_qubits as u32,
        matrix_bits: kept.len() as u32,
        summed: traced | tangents,
        flips: tangents,
        ..PartialTrace::default()
    };
    trace.kept.iter_mut().zip(kept).for_each(|(mask, bit)| *mask = 1 << bit);
    let spare = (trace.summed.count_ones() as usize).saturating_sub(MOST_SUMMED_BITS);
    let partial_bits = spare.min(MOST_TRACE_THREAD_BITS.saturating_sub(2 * kept.len()));
    for _ in 0..if direction == Direction::Forward { partial_bits } else { 0 } {
        let lowest = 1 << trace.summed.trailing_zeros();
        (trace.summed, trace.of_partials) = (trace.summed ^ lowest, trace.of_partials | lowest);
    }
    PartialTrace { row_stride: trace.row_stride << trace.of_partials.count_ones(), ..trace }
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
        let (Some(qubits), Direction::Forward) = (readout.qubits(), self.direction) else { return buffers };
        let Tables { parts, cones, .. } = &self.program.tables;
        if parts.as_ref().is_some_and(|parts| parts.deals)
            || (cones.is_some() && matches!(readout, Readout::Samples { .. }))
        {
            return buffers;
        }
        let is_pure = !self.program.tables.passes.is_empty();
        if let Readout::DensityMatrix { .. } = readout {
            let trace = if is_pure { self.partial_trace() } else { PartialTrace::default() };
            buffers.partials = take(trace.of_partials != 0, 2 * real * rows * trace.row_stride as usize);
            return buffers;
        }
        let partial_bits = if is_pure { self.program.marginal_partial_bits() } else { 0 };
        buffers.partials = take(partial_bits > 0, (rows * real) << (qubits.len() + partial_bits));
        for (level, bits) in buffers.tree.iter_mut().zip(tree_levels(qubits.len())) {
            *level = take(readout.is_drawn(), (rows * real) << bits);
        }
        buffers
    }

    fn partial_trace(&self) -> PartialTrace {
        let (plan, kept) = (&self.program.plan, kept_bits(&self.program.plan).unwrap_or_default());
        let traced = (0..plan.num_qubits).filter(|bit| !kept.contains(bit)).map(|bit| 1 << bit).sum();
        partial_trace(self.direction, plan.num_qubits, &kept, traced, plan.tangent_bits())
    }
}

/// What any read-out makes of words' values, probabilities or a density matrix.
impl Chunk<'_> {
    fn launch_readout(&self, kernel: ReadoutKernel) -> Result<()> {
        (self.launch)(Kernel::Readout(kernel))
    }

    pub(super) fn read_out(&self, output: u64) -> Result<()> {
        match &*self.run.program.plan.readout {
            Readout::States => self.run_passes(self.run.program.tables.passes.len(), output, true),
            Readout::Expectation { observables, shots } => {
                self.write_words()?;
                self.combine_words(observables.len(), *shots, output)
            }
            Readout::Probabilities { .. } => self.write_probabilities(output),
            Readout::Frequencies { qubits, shots } => self.draw(ReadoutKernel::Frequencies, qubits, *shots, output),
            Readout::Samples { qubits, shots } => match (self.with_parts().filter(Whole::deals), self.with_cones()) {
                (Some(whole), _) => whole.write_samples(*shots, output),
                (_, Some(cones)) => cones.write(output),
                _ => self.draw(ReadoutKernel::Sample, qubits, *shots, output),
            },
            Readout::DensityMatrix { .. } => self.write_density_matrix(output),
            Readout::Trajectories { .. } => unreachable!("a plan holds the read-out within"),
        }
    }

    /// Takes the gradient by the read-out as far as the last pass. Returns the gradient by the states, if that is
    /// not left for the passes to make.
    pub(super) fn read_out_backward(&self, of_output: u64) -> Result<u64> {
        match &*self.run.program.plan.readout {
            Readout::States => Ok(of_output),
            Readout::Expectation { observables, .. } => self.words_backward(observables.len(), of_output).map(|()| 0),
            Readout::Samples { .. } => Err(invalid!("samples have no gradient")),
            _ if self.with_parts().is_some() || self.with_cones().is_some() => Ok(of_output),
            Readout::Probabilities { .. } | Readout::Frequencies { .. } => self.probabilities_backward(of_output),
            Readout::DensityMatrix { .. } => self.density_matrix_backward(of_output),
            Readout::Trajectories { .. } => unreachable!("a plan holds the read-out within"),
        }
    }

    fn combine_words(&self, num_outputs: usize, shots: Option<usize>, output: u64) -> Result<()> {
        let ((num_partials, num_words), sums) = (self.run.sums_shape(), self.buffers.sums);
        let [num_partials, num_words, num_outputs] = [num_partials, num_words, num_outputs].map(|n| n as u32);
        if let Some(shots) = shots.filter(|_| num_words > 0) {
            let estimate = Estimate { draws: self.inputs.draws(shots), sums, num_partials, num_words };
            self.launch_readout(ReadoutKernel::Estimate(estimate))?;
        }
        self.launch_readout(ReadoutKernel::Combine(Combine {
            count: self.inputs.rows.len() as u64,
            inputs: sums,
            outputs: output,
            transposed: 0,
            num_partials,
            num_inputs: num_words,
            num_outputs,
            output_stride: num_outputs,
        }))
    }

    fn draw(&self, kernel: fn(Sample) -> ReadoutKernel, qubits: &[usize], shots: usize, results: u64) -> Result<()> {
        let (tree, outcome_bits) = (self.buffers.readout.tree, qubits.len() as u32);
        self.write_probabilities(tree[0])?;
        for (level, bits) in tree_levels(qubits.len()).enumerate().skip(1) {
            self.sum(tree[level - 1], tree[level], self.inputs.rows.len() << bits, 1 << TREE_BITS, 1)?;
        }
        self.launch_readout(kernel(Sample { draws: self.inputs.draws(shots), tree, results, outcome_bits }))
    }
}

/// Where those come from, and their gradients go.
impl Chunk<'_> {
    fn write_from_parts(&self, target: u64) -> Option<Result<()>> {
        self.with_parts()
            .map(|whole| whole.write_means(target))
            .or_else(|| self.with_cones().map(|cones| cones.write(target)))
    }

    fn write_words(&self) -> Result<()> {
        if let Some(mixed) = self.mixed() {
            return mixed.write_words(self.buffers.sums);
        }
        if let Some(written) = self.write_from_parts(self.buffers.sums) {
            return written;
        }
        self.run_passes(self.run.program.tables.passes.len(), self.buffers.states, false)
    }

    fn words_backward(&self, num_outputs: usize, of_output: u64) -> Result<()> {
        let tables = &self.run.program.tables;
        if tables.word_keys.is_empty() {
            return Ok(());
        }
        self.launch_readout(ReadoutKernel::Combine(Combine {
            count: self.inputs.rows.len() as u64,
            inputs: of_output,
            outputs: self.buffers.entries[1] + self.run.program.real_bytes() as u64,
            transposed: 1,
            num_partials: 1,
            num_inputs: num_outputs as u32,
            num_outputs: tables.word_keys.len() as u32,
            output_stride: tables.levels[1].num_entries,
        }))
    }

    fn write_probabilities(&self, target: u64) -> Result<()> {
        if let Some(mixed) = self.mixed() {
            return mixed.write_packed(target);
        }
        if let Some(written) = self.write_from_parts(target) {
            return written;
        }
        self.run_passes(self.run.program.tables.passes.len(), self.buffers.states, true)?;
        let partial_bits = self.run.program.marginal_partial_bits();
        let marginal = self.marginal(if partial_bits == 0 { target } else { self.buffers.readout.partials });
        self.launch_readout(ReadoutKernel::Marginal(Direction::Forward, marginal))?;
        if partial_bits == 0 {
            return Ok(());
        }
        self.sum(marginal.probabilities, target, self.inputs.rows.len(), 1 << partial_bits, 1 << marginal.outcome_bits)
    }

    fn probabilities_backward(&self, of_probabilities: u64) -> Result<u64> {
        if let Some(mixed) = self.mixed() {
            return mixed.packed_backward(of_probabilities);
        }
        let marginal = Marginal { adjoints: self.buffers.adjoints, ..self.marginal(of_probabilities) };
        self.launch_readout(ReadoutKernel::Marginal(Direction::Backward, marginal)).map(|()| marginal.adjoints)
    }

    fn write_density_matrix(&self, target: u64) -> Result<()> {
        if let Some(mixed) = self.mixed() {
            return mixed.write_packed(target);
        }
        if let Some(written) = self.write_from_parts(target) {
            return written;
        }
        self.run_passes(self.run.program.tables.passes.len(), self.buffers.states, true)?;
        let partials = self.buffers.readout.partials;
        let trace = self.partial_trace(if partials == 0 { target } else { partials });
        self.launch_readout(ReadoutKernel::PartialTrace(Direction::Forward, trace))?;
        if partials == 0 {
            return Ok(());
        }
        let (num_partials, reals) = (1 << trace.of_partials.count_ones(), 2 << (2 * trace.matrix_bits));
        self.sum(partials, target, self.inputs.rows.len(), num_partials, reals)
    }

    fn density_matrix_backward(&self, of_matrices: u64) -> Result<u64> {
        if let Some(mixed) = self.mixed() {
            return mixed.packed_backward(of_matrices);
        }
        let trace = PartialTrace { adjoints: self.buffers.adjoints, ..self.partial_trace(of_matrices) };
        self.launch_readout(ReadoutKernel::PartialTrace(Direction::Backward, trace)).map(|()| trace.adjoints)
    }

    fn marginal(&self, probabilities: u64) -> Marginal {
        let (count, states) = (self.inputs.rows.len() as u64, self.buffers.states);
        Marginal { count, states, probabilities, ..self.run.program.marginal }
    }

    fn partial_trace(&self, matrices: u64) -> PartialTrace {
        let (count, states) = (self.inputs.rows.len() as u64, self.buffers.states);
        PartialTrace { count, states, matrices, ..self.run.partial_trace() }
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
