//! Constant matrices: those of the gates that have no angle, and the check of a user's own.

use std::f64::consts::FRAC_1_SQRT_2;

use num_complex::Complex64;

use super::form::Listed;
use crate::base::error::{Result, invalid};
use crate::base::numbers::significant;
use crate::starts::Matrix;

const MOST_QUBITS: usize = 4;
/// This lets through a matrix that was rounded to float32.
const TOLERANCE: f64 = 1e-6;

/// `size` times entries whose real and imaginary parts are whole.
pub(super) const fn matrix(size: f64, [a, b, c, d]: [(i8, i8); 4]) -> Matrix {
    const fn entry(size: f64, (re, im): (i8, i8)) -> Complex64 {
        Complex64::new(size * re as f64, size * im as f64)
    }
    [[entry(size, a), entry(size, b)], [entry(size, c), entry(size, d)]]
}

/// `diag(1, re + i im)`
pub(super) const fn phase(re: f64, im: f64) -> Matrix {
    [[Complex64::ONE, Complex64::ZERO], [Complex64::ZERO, Complex64::new(re, im)]]
}

pub(crate) const NOT: Matrix = matrix(1.0, [(0, 0), (1, 0), (1, 0), (0, 0)]);
pub(super) const HADAMARD: Matrix = matrix(FRAC_1_SQRT_2, [(1, 0), (1, 0), (1, 0), (-1, 0)]);

/// Returns the number of qubits that a row-major matrix acts on, or says why it cannot be a gate.
#[doc(hidden)]
pub fn check_unitary(entries: &[Complex64]) -> Result<usize> {
    let wrong_size =
        || invalid!("a matrix must be square, on 1 to {MOST_QUBITS} qubits, got {} entries", entries.len());
    let qubits = (1..=MOST_QUBITS).find(|qubits| entries.len() == 1 << (2 * qubits)).ok_or_else(wrong_size)?;
    let refusal = |most| invalid!("the matrix is not unitary: U†U is {most} from the identity, above 1e-6");
    check_columns(entries, 1 << qubits).map(|()| qubits).map_err(refusal)
}

/// Says how far from orthonormal the `size` columns of a row-major matrix are, if that is too far.
pub(super) fn check_columns(entries: &[Complex64], size: usize) -> std::result::Result<(), String> {
    let deviation = |index: usize| {
        let (i, j) = (index / size, index % size);
        (entries.chunks(size).map(|row| row[i].conj() * row[j]).sum::<Complex64>() - f64::from(i == j)).norm()
    };
    match (0..size * size).map(deviation).max_by(|a, b| a.abs().total_cmp(&b.abs())) {
        Some(most) if most <= TOLERANCE => Ok(()),
        most => Err(significant(most.unwrap_or_default(), 3)),
    }
}

/// A square matrix on one line, for a listing.
pub(crate) fn describe(entries: &[Complex64]) -> String {
    let entry = |entry: &Complex64| match [entry.re, entry.im].map(|part| significant(part + 0.0, 3)) {
        [re, _] if entry.im == 0.0 => re,
        [_, im] if entry.re == 0.0 => im + "i",
        [re, im] => format!("{re}{}{im}i", if entry.im > 0.0 { "+" } else { "" }),
    };
    let rows = entries.chunks(entries.len().isqrt()).map(|row| Listed(row.iter().map(entry), " "));
    format!("[{}]", Listed(rows, "; "))
}
