//! The density matrix of some qubits of a pure state. The unsafe functions need valid addresses, as `addresses.rs`
//! describes.

use std::cell::Cell;

use num_complex::{Complex, Complex64};
use qdp_kernels::readout::PartialTrace;

use crate::base::error::Result;
use crate::compiler::combine;
use crate::compiler::subsets;
use crate::cpu::circuit::addresses::row_at;
use crate::cpu::circuit::lanes::Wide;
use crate::cpu::circuit::tasks::for_each;
use crate::cpu::simd::narrow;

/// A task makes up to this many lines of a matrix, which share the amplitudes that it gathers.
const TASK_LINES: usize = 16;
/// A backward task takes up to 2^this values of the bits that are not kept.
const TASK_REST_BITS: usize = 4;

fn wide<T: Wide>(value: &Cell<Complex<T>>) -> Complex64 {
    Complex64::new(value.get().re.into(), value.get().im.into())
}

fn bits_of(mask: u32) -> Vec<u32> {
    (0..u32::BITS).map(|bit| mask & 1 << bit).filter(|&bit| bit != 0).collect()
}

/// The part of an amplitude's index that each line stands for.
fn indices_of_lines(args: &PartialTrace) -> Vec<usize> {
    (0..1 << args.matrix_bits).map(|line| combine(&args.kept[..args.matrix_bits as usize], line) as usize).collect()
}

unsafe fn entries_at<'a, T>(args: &PartialTrace, row: usize, first: usize, len: usize) -> &'a [Cell<Complex<T>>] {
    let offset = (row * args.row_stride as usize + first) * size_of::<Complex<T>>();
    // SAFETY: the caller vouches for these entries.
    unsafe { row_at(args.matrices + offset as u64, 0, len) }
}

pub(super) unsafe fn forward<T: Wide>(args: &PartialTrace) -> Result<()> {
    let (indices, of_partials) = (indices_of_lines(args), bits_of(args.of_partials));
    let (side, lines) = (indices.len(), indices.len().min(TASK_LINES));
    let tasks_per_row = (side / lines) << of_partials.len();
    for_each(args.count as usize * tasks_per_row, (4 * lines * side) << args.summed.count_ones(), |_, task| {
        let (row, first_line) = (task / tasks_per_row, task % tasks_per_row * lines);
        // SAFETY: each task writes its own lines.
        let (state, entries) = unsafe {
            (
                row_at::<Complex<T>>(args.states, row, 1 << args.num_qubits),
                entries_at::<T>(args, row, first_line * side, lines * side),
            )
        };
        let (partial, mut room) =
            (combine(&of_partials, (first_line / side) as u32), vec![Complex64::ZERO; side * (lines + 1)]);
        let (others, sums) = room.split_at_mut(side);
        for rest in subsets(args.summed as usize).map(|offset| offset | partial as usize) {
            for (other, index) in others.iter_mut().zip(&indices) {
                *other = wide(&state[(index | rest) ^ args.flips as usize]).conj();
            }
            for (line, index) in sums.chunks_exact_mut(side).zip(&indices[first_line % side..]) {
                let own = wide(&state[index | rest]);
                line.iter_mut().zip(&*others).for_each(|(sum, other)| *sum += own * other);
            }
        }
        entries.iter().zip(sums).for_each(|(entry, sum)| entry.set(narrow(*sum)));
    })
}

pub(super) unsafe fn backward<T: Wide>(args: &PartialTrace) -> Result<()> {
    let (indices, size) = (indices_of_lines(args), 1usize << args.num_qubits);
    let (side, not_kept) = (indices.len(), bits_of(((size - 1) & !indices[indices.len() - 1]) as u32));
    let (within, of_tasks) = not_kept.split_at(not_kept.len().min(TASK_REST_BITS));
    for_each((args.count as usize) << of_tasks.len(), (8 * side * side) << within.len(), |_, task| {
        let (row, first) = (task >> of_tasks.len(), combine(of_tasks, (task % (1 << of_tasks.len())) as u32));
        // SAFETY: each task writes its own amplitudes.
        let ([state, adjoint], gradient) = unsafe {
            (
                [args.states, args.adjoints].map(|address| row_at::<Complex<T>>(address, row, size)),
                entries_at::<T>(args, row, 0, side * side),
            )
        };
        let mut room = vec![Complex64::ZERO; 2 * side];
        let (others, sums) = room.split_at_mut(side);
        for rest in subsets(within.iter().sum::<u32>() as usize).map(|offset| offset | first as usize) {
            for ((other, sum), index) in others.iter_mut().zip(&mut *sums).zip(&indices) {
                *other = wide(&state[(index | rest) ^ args.flips as usize]);
                *sum = if args.adds == 0 { Complex64::ZERO } else { wide(&adjoint[index | rest]) };
            }
            if rest & !args.summed as usize == 0 {
                add_hermitian_product(gradient, others, sums);
            }
            indices.iter().zip(&*sums).for_each(|(index, sum)| adjoint[index | rest].set(narrow(*sum)));
        }
    })
}

/// Adds (G + G†) v, reading G once and in order.
fn add_hermitian_product<T: Wide>(matrix: &[Cell<Complex<T>>], vector: &[Complex64], sums: &mut [Complex64]) {
    for (line, entries) in matrix.chunks_exact(vector.len()).enumerate() {
        let mut own = Complex64::ZERO;
        for ((entry, value), sum) in entries.iter().map(wide).zip(vector).zip(&mut *sums) {
            own += entry * value;
            *sum += entry.conj() * vector[line];
        }
        sums[line] += own;
    }
}
