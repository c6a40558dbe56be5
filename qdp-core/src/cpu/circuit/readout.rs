//! From states and the sums of Pauli words to what a caller reads out. The unsafe functions need valid
//! addresses, as `addresses.rs` describes.

mod draws;
mod partial_trace;

use num_complex::Complex;
use qdp_kernels::args::SumPartials;
use qdp_kernels::readout::{Combine, Marginal};

pub(super) use self::draws::key_of_row;
use super::addresses::row_at;
use super::lanes::Wide;
use super::summing::total;
use super::tasks::for_each;
use crate::base::error::Result;
use crate::compiler::ir::{Plan, Readout};
use crate::compiler::subsets;
use crate::compiler::{Direction, ReadoutKernel, Tables, combine as combine_bits};

/// The steps of this many low bits of an index are looked up in a table.
const TABLE_BITS: u32 = 8;

pub(super) unsafe fn launch<T: Wide>(tables: &Tables, kernel: &ReadoutKernel) -> Result<()> {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match kernel {
            ReadoutKernel::Combine(args) => combine::<T>(tables, args),
            ReadoutKernel::Estimate(args) => draws::estimate::<T>(tables, args),
            ReadoutKernel::Marginal(Direction::Forward, args) => marginal::<T>(args),
            ReadoutKernel::Marginal(Direction::Backward, args) => marginal_backward::<T>(args),
            ReadoutKernel::Sample(args) => draws::sample::<T>(args),
            ReadoutKernel::Frequencies(args) => draws::frequencies::<T>(args),
            ReadoutKernel::PartialTrace(Direction::Forward, args) => partial_trace::forward::<T>(args),
            ReadoutKernel::PartialTrace(Direction::Backward, args) => partial_trace::backward::<T>(args),
        }
    }
}

pub(super) unsafe fn sum<T: Wide>(args: &SumPartials) -> Result<()> {
    let (terms, partials) = (args.terms as usize, args.partials_per_row as usize);
    for_each(args.count as usize, 4 * partials, |_, index| {
        // SAFETY: each index writes its own sum. The last row may end after the sums that this launch makes.
        let (partials, sum) = unsafe {
            let place = index / terms * args.sums_per_row as usize + index % terms;
            (row_at::<T>(args.partials, index / terms, partials * terms), row_at::<T>(args.sums, place, 1))
        };
        sum[0].set(T::of(total(partials[index % terms..].iter().step_by(terms))));
    })
}

/// On the CPU, this and `estimate` get one partial sum for each row, so neither adds partials up.
unsafe fn combine<T: Wide>(tables: &Tables, args: &Combine) -> Result<()> {
    let (starts, entries) = &tables.combinations[args.transposed as usize];
    for_each(args.count as usize, 4 * (starts.len() + entries.len()), |_, row| {
        // SAFETY: each row writes its own outputs.
        let (inputs, outputs) = unsafe {
            let outputs = args.outputs + (row * args.output_stride as usize * size_of::<T>()) as u64;
            (
                row_at::<T>(args.inputs, row, args.num_inputs as usize),
                row_at::<T>(outputs, 0, args.num_outputs as usize),
            )
        };
        for (output, range) in outputs.iter().zip(starts.windows(2)) {
            output.set(T::of(entries[range[0] as usize..range[1] as usize].iter().fold(0.0, |sum, entry| {
                let input: f64 = inputs[entry.input as usize].get().into();
                sum + entry.coefficient * if entry.is_identity != 0 && !input.is_nan() { 1.0 } else { input }
            })));
        }
    })
}

/// An amplitude's index, and the xor of its bits' steps.
type Step = (usize, usize);

/// Calls `visit(row, first, others)` for runs that cover each choice of the bits that are not `skipped`. A run has the
/// sum of `first` with each of the `others`.
fn for_each_run(args: &Marginal, skipped: u32, visit: impl Fn(usize, Step, &[Step]) + Sync) -> Result<()> {
    let bits = (0..args.num_qubits as usize).filter(|bit| skipped >> bit & 1 == 0);
    let (units, steps): (Vec<u32>, Vec<u32>) = bits.map(|bit| (1 << bit, args.steps[bit])).unzip();
    let low_bits = TABLE_BITS.min(units.len() as u32);
    let pair = |choice| (combine_bits(&units, choice) as usize, combine_bits(&steps, choice) as usize);
    let (high_bits, table) = (units.len() as u32 - low_bits, (0..1 << low_bits).map(pair).collect::<Vec<_>>());
    for_each((args.count as usize) << high_bits, 2 << (low_bits + skipped.count_ones()), |_, run| {
        visit(run >> high_bits, pair((run as u32 & ((1 << high_bits) - 1)) << low_bits), &table)
    })
}

unsafe fn marginal<T: Wide>(args: &Marginal) -> Result<()> {
    let (summed, flips, size) = (args.summed as usize, args.flips as usize, 1 << args.num_qubits);
    for_each_run(args, args.summed, |row, (index, target), others| {
        // SAFETY: each index has its own target.
        let (state, sums) = unsafe {
            (
                row_at::<Complex<T>>(args.states, row, size),
                row_at::<T>(args.probabilities, row, size >> summed.count_ones()),
            )
        };
        let square = |at: usize| (state[at].get() * state[at ^ flips].get().conj()).re;
        if summed == 0 {
            return others.iter().for_each(|low| sums[target | low.1].set(square(index | low.0)));
        }
        for low in others {
            let squares = subsets(summed).map(|offset| square(index | low.0 | offset).into());
            sums[target | low.1].set(T::of(squares.sum::<f64>()));
        }
    })
}

unsafe fn marginal_backward<T: Wide>(args: &Marginal) -> Result<()> {
    let (flips, size, outcomes) = (args.flips as usize, 1 << args.num_qubits, 1 << args.outcome_bits);
    for_each_run(args, 0, |row, (index, target), others| {
        // SAFETY: each index writes its own amplitude.
        let ([state, adjoint], gradient) = unsafe {
            (
                [args.states, args.adjoints].map(|address| row_at::<Complex<T>>(address, row, size)),
                row_at::<T>(args.probabilities, row, outcomes),
            )
        };
        for (index, target) in others.iter().map(|low| (index | low.0, target | low.1)) {
            adjoint[index].set(state[index ^ flips].get() * (gradient[target & (outcomes - 1)].get() * T::of(2.0)));
        }
    })
}

/// The time that a row's read-out takes after its passes, counted in amplitudes written.
pub(super) fn row_cost(plan: &Plan, tables: &Tables) -> f64 {
    let (size, binomial) = (|bits: usize| (bits as f64).exp2(), draws::BINOMIAL_COST as f64);
    let of_outcomes = 2.0 * size(plan.num_qubits);
    match &*plan.readout {
        Readout::Expectation { shots: Some(_), .. } => binomial * tables.word_keys.len() as f64,
        Readout::Probabilities { .. } => of_outcomes,
        Readout::Frequencies { qubits, shots } => {
            of_outcomes + binomial * size(qubits.len()).min((shots * qubits.len()) as f64)
        }
        Readout::Samples { qubits, shots } => of_outcomes + draws::way_to_sample(qubits.len() as u32, *shots).1 as f64,
        Readout::DensityMatrix { qubits } => 4.0 * size(plan.num_qubits + qubits.len()),
        _ => 0.0,
    }
}
