//! Pauli transfer matrices: what a channel does to the expectation values of the Pauli words.

use num_complex::Complex64;

use crate::compiler::span::is_odd;

/// The letters, as the values of a digit.
pub(super) const I: usize = 0;
pub(super) const X: usize = 1;
pub(super) const Z: usize = 2;
pub(super) const Y: usize = 3;

/// An entry this small is a zero that rounding has moved.
const ROUNDING: f64 = 1e-15;

/// A real square matrix, row by row.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Transfer(pub Vec<f64>);

impl Transfer {
    pub fn from_fn(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Self((0..size * size).map(|at| entry(at / size, at % size)).collect())
    }

    pub fn diagonal(entries: &[f64]) -> Self {
        Self::from_fn(entries.len(), |i, j| if i == j { entries[i] } else { 0.0 })
    }

    /// That of the channel whose row-major Kraus matrices on so many qubits follow each other. It keeps the trace
    /// exactly, though they may have been rounded.
    pub fn of_kraus(matrices: &[Complex64], num_qubits: usize) -> Self {
        let size = 1 << num_qubits;
        // A word takes the basis state with this index to another, with a phase.
        let act = |word: usize, index: usize| {
            let bits =
                |shift: usize| (0..num_qubits).map(|qubit| (word >> (2 * qubit + shift) & 1) << qubit).sum::<usize>();
            let (flips, signs) = (bits(0), bits(1));
            let turns = (flips & signs).count_ones() + 2 * u32::from(is_odd(signs as u32, index as u32));
            (index ^ flips, Complex64::I.powu(turns % 4))
        };
        let words: Vec<Vec<_>> =
            (0..size * size).map(|word| (0..size).map(|index| act(word, index)).collect()).collect();
        let image_of = |word: &Vec<(usize, Complex64)>| {
            let mut image = vec![Complex64::ZERO; size * size];
            for (matrix, (column, &(row, phase))) in matrices
                .chunks(size * size)
                .flat_map(|matrix| word.iter().enumerate().map(move |entry| (matrix, entry)))
            {
                for (at, sum) in image.iter_mut().enumerate() {
                    *sum += matrix[at / size * size + row] * phase * matrix[at % size * size + column].conj();
                }
            }
            image
        };
        let images: Vec<_> = words.iter().map(image_of).collect();
        Self::from_fn(size * size, |i, j| {
            let products =
                words[i].iter().enumerate().map(|(column, &(row, phase))| phase * images[j][column * size + row]);
            match products.sum::<Complex64>().re / size as f64 {
                _ if i == 0 => f64::from(j == 0),
                entry if entry.abs() < ROUNDING => 0.0,
                entry => entry,
            }
        })
    }

    pub fn size(&self) -> usize {
        self.0.len().isqrt()
    }

    pub fn at(&self, row: usize, column: usize) -> f64 {
        self.0[row * self.size() + column]
    }

    pub fn times(&self, right: &Self) -> Self {
        let size = self.size();
        Self::from_fn(size, |i, j| (0..size).map(|k| self.0[i * size + k] * right.0[k * size + j]).sum())
    }

    pub fn transposed(&self) -> Self {
        Self::from_fn(self.size(), |i, j| self.at(j, i))
    }

    /// Its diagonal, if it has nothing else.
    pub fn as_diagonal(&self) -> Option<Vec<f64>> {
        let entries: Vec<_> = self.0.iter().copied().step_by(self.size() + 1).collect();
        (Self::diagonal(&entries) == *self).then_some(entries)
    }

    /// Its entries are not finite if there is none.
    pub fn inverse(&self) -> Self {
        let size = self.size();
        let beside_identity =
            |(i, row): (usize, &[f64])| row.iter().copied().chain((0..size).map(|j| f64::from(i == j))).collect();
        let mut rows: Vec<Vec<f64>> = self.0.chunks(size).enumerate().map(beside_identity).collect();
        for column in 0..size {
            let largest = (column..size).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
            rows.swap(column, largest.unwrap_or(column));
            let pivot: Vec<_> = rows[column].iter().map(|entry| entry / rows[column][column]).collect();
            for row in &mut rows {
                let factor = row[column];
                row.iter_mut().zip(&pivot).for_each(|(entry, other)| *entry -= factor * other);
            }
            rows[column] = pivot;
        }
        Self::from_fn(size, |i, j| rows[i][size + j])
    }

    /// A bound on its condition number, which is how much undoing it may magnify rounding errors. It is 1 for a
    /// rotation, and close for a weak channel.
    pub fn growth(&self) -> f64 {
        let norm = |matrix: &Self| {
            let square = matrix.transposed().times(matrix);
            let sums = square.0.chunks(self.size()).map(|row| row.iter().map(|entry| entry.abs()).sum::<f64>());
            sums.map(|sum| if sum.is_nan() { f64::INFINITY } else { sum }).fold(f64::MIN_POSITIVE, f64::max).sqrt()
        };
        norm(self) * norm(&self.inverse())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damping_shrinks_x_and_y_and_moves_z_toward_1() {
        let kraus = [1.0, 0.0, 0.0, 0.8, 0.0, 0.6, 0.0, 0.0].map(Complex64::from);
        let (found, mut expected) = (Transfer::of_kraus(&kraus, 1), Transfer::diagonal(&[1.0, 0.8, 0.64, 0.8]));
        expected.0[4 * Z + I] = 0.36;
        let identity = found.times(&expected.inverse());
        assert!((0..16).all(|at| (identity.0[at] - f64::from(at % 5 == 0)).abs() < 1e-15), "{found:?}");
        assert!((1.0 / 0.64..2.5).contains(&found.growth()));
    }

    #[test]
    fn a_phase_gate_turns_x_into_y_and_a_reset_cannot_be_undone() {
        let phase = Transfer::of_kraus(&[Complex64::ONE, Complex64::ZERO, Complex64::ZERO, Complex64::I], 1);
        assert_eq!((phase.at(Y, X), phase.at(X, Y), phase.growth()), (1.0, -1.0, 1.0));
        let reset = Transfer::of_kraus(&[1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0].map(Complex64::from), 1);
        assert_eq!(reset.growth(), f64::INFINITY);
    }
}
