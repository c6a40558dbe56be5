//! Constant matrices: those of the gates that have no angle, and the check of a user's own.

use std::f64::consts::FRAC_1_SQRT_2;

use num_complex::Complex64;
use qdp_kernels::matrix::{MOST_MATRIX_BITS, PROBES, UNITARY_TOLERANCE, probe_phase};

use super::form::Listed;
use crate::base::error::{Result, invalid};
use crate::base::numbers::significant;
use crate::starts::Matrix;

/// A constant matrix on up to this many qubits is *small*. All of its U†U is checked, and it runs as one-qubit gates.
pub(crate) const MOST_SMALL_QUBITS: usize = 4;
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
pub(crate) const HADAMARD: Matrix = matrix(FRAC_1_SQRT_2, [(1, 0), (1, 0), (1, 0), (-1, 0)]);

/// Returns the number of qubits that a row-major matrix acts on, or says why it cannot be a gate.
#[doc(hidden)]
pub fn check_unitary(entries: &[Complex64]) -> Result<usize> {
    let wrong_size =
        || invalid!("a matrix must be square, on 1 to {MOST_MATRIX_BITS} qubits, got {} entries", entries.len());
    let qubits = (1..=MOST_MATRIX_BITS).find(|qubits| entries.len() == 1 << (2 * qubits)).ok_or_else(wrong_size)?;
    if qubits > MOST_SMALL_QUBITS {
        return check_probes(entries, TOLERANCE).map(|()| qubits);
    }
    let refusal = |most| invalid!("the matrix is not unitary: U†U is {most} from the identity, above 1e-6");
    check_columns(entries, 1 << qubits).map(|()| qubits).map_err(refusal)
}

/// Refuses a square matrix as the kernels do, by what U†U does to a few vectors. All of U†U would cost too much.
pub(super) fn check_probes(entries: &[Complex64], tolerance: f64) -> Result<()> {
    let size = entries.len().isqrt();
    let deviations = (0..PROBES).flat_map(|probe| {
        let probe: Vec<_> = (0..size).map(|index| Complex64::cis(probe_phase(probe, index))).collect();
        probe.iter().zip(gram_times(entries, &probe)).map(|(old, new)| (new - old).norm()).collect::<Vec<_>>()
    });
    match deviations.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or_default() {
        most if most <= tolerance => Ok(()),
        most => Err(invalid!(
            "the matrix is not unitary: U†U is {} from the identity, above {tolerance:e}",
            significant(most, 3)
        )),
    }
}

/// U†U times a vector.
fn gram_times(entries: &[Complex64], vector: &[Complex64]) -> Vec<Complex64> {
    let mut sums = vec![Complex64::ZERO; vector.len()];
    for row in entries.chunks(vector.len()) {
        let image: Complex64 = row.iter().zip(vector).map(|(entry, value)| entry * value).sum();
        sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += entry.conj() * image);
    }
    sums
}

/// A matrix that a call would take as its weights, made unitary enough to be a constant, by a step of Newton's method.
pub(super) fn without_rounding(entries: Vec<Complex64>) -> Vec<Complex64> {
    if check_unitary(&entries).is_ok() || check_probes(&entries, UNITARY_TOLERANCE).is_err() {
        return entries;
    }
    let improved = |row: &[Complex64]| {
        let column: Vec<_> = row.iter().map(Complex64::conj).collect();
        row.iter().zip(gram_times(&entries, &column)).map(|(old, new)| 1.5 * old - 0.5 * new.conj()).collect::<Vec<_>>()
    };
    entries.chunks(entries.len().isqrt()).flat_map(improved).collect()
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
