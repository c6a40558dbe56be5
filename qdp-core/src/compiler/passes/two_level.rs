//! A matrix on a few qubits as a product of one-qubit gates, each controlled by all the other qubits.

use num_complex::Complex64;

use crate::starts::{IDENTITY, Matrix, adjoint};

/// Whether a matrix is unitary but for the rounding of float64.
pub(super) fn is_exactly_unitary(&[[a, b], [c, d]]: &Matrix) -> bool {
    let errors =
        [a.norm_sqr() + c.norm_sqr() - 1.0, b.norm_sqr() + d.norm_sqr() - 1.0, (a.conj() * b + c.conj() * d).norm()];
    errors.iter().all(|error| error.abs() <= 2.0 * f64::EPSILON)
}

/// A gate on the bit `target` of an index, where the other bits are those of `index`.
pub(super) struct TwoLevel {
    pub target: usize,
    pub index: usize,
    pub matrix: Matrix,
}

/// The gates, in the order in which they act. Givens rotations clear the matrix column by column. Rows are taken
/// in the order of the Gray code, so that neighbours differ in one bit.
pub(super) fn decompose(matrix: &[Complex64]) -> Vec<TwoLevel> {
    let (size, gray) = (matrix.len().isqrt(), |index: usize| index ^ index >> 1);
    let mut rest: Vec<Vec<_>> =
        (0..size).map(|i| (0..size).map(|j| matrix[gray(i) * size + gray(j)]).collect()).collect();
    let mut gates = Vec::new();
    for (column, lower) in (0..size - 1).flat_map(|column| (column + 1..size).rev().map(move |row| (column, row))) {
        let (a, b) = (rest[lower - 1][column], rest[lower][column]);
        if b == Complex64::ZERO && lower > column + 1 {
            continue;
        }
        // Scaling first keeps the norm of two tiny entries exact.
        let largest = a.l1_norm().max(b.l1_norm());
        let (a, b) = (a / largest, b / largest);
        let norm = a.norm().hypot(b.norm());
        let mut rotation = [[a.conj() / norm, b.conj() / norm], [-b / norm, a / norm]];
        if column == size - 2 {
            let last = rotation[1][0] * rest[column][lower] + rotation[1][1] * rest[lower][lower];
            rotation[1] = rotation[1].map(|entry| entry * last.conj() / last.norm());
        }
        let (above, below) = rest.split_at_mut(lower);
        for (first, second) in above[lower - 1].iter_mut().zip(&mut below[0]).skip(column) {
            [*first, *second] = rotation.map(|[left, right]| left * *first + right * *second);
        }
        let (index, target) = (gray(lower - 1), (gray(lower - 1) ^ gray(lower)).ilog2() as usize);
        let [[a, b], [c, d]] = adjoint(&rotation);
        let matrix = if index >> target & 1 == 0 { [[a, b], [c, d]] } else { [[d, c], [b, a]] };
        if matrix != IDENTITY {
            gates.push(TwoLevel { target, index, matrix });
        }
    }
    gates.reverse();
    gates
}
