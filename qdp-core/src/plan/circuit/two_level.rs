//! A matrix on a few qubits as a product of one-qubit gates, each controlled by all the other qubits.

use num_complex::Complex64;

use crate::plan::{IDENTITY, Matrix, adjoint};

const MOST_QUBITS: usize = 4;
/// This lets through a matrix that was rounded to float32.
const TOLERANCE: f64 = 1e-6;

/// Returns the number of qubits that a row-major matrix acts on.
pub(super) fn check_unitary(matrix: &[Complex64]) -> Result<usize, String> {
    let wrong_size = || format!("a matrix must be square, on 1 to {MOST_QUBITS} qubits, got {} entries", matrix.len());
    let qubits = (1..=MOST_QUBITS).find(|qubits| matrix.len() == 1 << (2 * qubits)).ok_or_else(wrong_size)?;
    let rows = || matrix.chunks(1 << qubits).enumerate();
    let is_unitary = rows().all(|(i, a)| {
        rows().all(|(j, b)| {
            let product: Complex64 = a.iter().zip(b).map(|(a, b)| a * b.conj()).sum();
            // The two products of a matrix and its adjoint differ, by at most this factor, in their largest error.
            (product - f64::from(i == j)).norm() <= TOLERANCE * a.len() as f64
        })
    });
    if is_unitary { Ok(qubits) } else { Err("the matrix is not unitary".into()) }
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
