//! Each encoding as its circuit, one gate at a time. It never sees a `Plan`.
//!
//! The CPU backend's unit tests include this file too, so it takes the crate's types from the module above it.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use num_complex::Complex64;

use super::{Encoding, Entanglement, Rotation};

type Matrix = [[Complex64; 2]; 2];

const ZERO: Complex64 = Complex64::ZERO;
const ONE: Complex64 = Complex64::ONE;
const ROOT: Complex64 = Complex64::new(FRAC_1_SQRT_2, 0.0);
const H: Matrix = [[ROOT, ROOT], [ROOT, Complex64::new(-FRAC_1_SQRT_2, 0.0)]];
const X: Matrix = [[ZERO, ONE], [ONE, ZERO]];

/// A gate, with the bits of the state's index that it acts on.
pub enum Gate {
    Single(usize, Matrix),
    /// A diagonal gate, with a factor for each of 00, 01, 10 and 11.
    Pair(usize, usize, [Complex64; 4]),
}

/// The states of row-major `values`.
pub fn states(encoding: &Encoding, n: usize, values: &[Complex64], width: usize) -> Vec<Complex64> {
    values.chunks(width).flat_map(|row| state(encoding, n, row)).collect()
}

pub fn state(encoding: &Encoding, n: usize, row: &[Complex64]) -> Vec<Complex64> {
    match encoding {
        Encoding::Amplitude | Encoding::RawFeatureVector => normalised(row, ZERO, n),
        Encoding::AmplitudeEmbedding { pad_with, .. } => normalised(row, pad_with.unwrap_or(ZERO), n),
        _ => {
            let x: Vec<f64> = row.iter().map(|value| value.re).collect();
            let mut state = vec![ZERO; 1 << n];
            state[0] = ONE;
            circuit(encoding, n, &x).iter().for_each(|gate| gate.apply(&mut state));
            state
        }
    }
}

/// The gates that make the state of the row `x` from |0...0>.
pub fn circuit(encoding: &Encoding, n: usize, x: &[f64]) -> Vec<Gate> {
    use Gate::Single;
    // PennyLane's first wire is the highest bit.
    let wire = |k: usize| n - 1 - k;
    let hadamards = || (0..n).map(|k| Single(k, H));
    let phases = |scale: f64| hadamards().chain((0..n).map(move |k| Single(k, phase(scale * x[k]))));
    let pair = |j, k, angles: [f64; 4]| Gate::Pair(j, k, angles.map(Complex64::cis));
    match encoding {
        Encoding::Angle => (0..n).map(|k| Single(k, rotation(Rotation::Y, 2.0 * x[k]))).collect(),
        Encoding::AngleEmbedding { rotation: axis } => {
            x.iter().enumerate().map(|(k, &angle)| Single(wire(k), rotation(*axis, angle))).collect()
        }
        Encoding::Basis => (0..n).filter(|k| (x[0] as usize >> k) & 1 == 1).map(|k| Single(k, X)).collect(),
        Encoding::BasisEmbedding => (0..n).filter(|&k| x[k] == 1.0).map(|k| Single(wire(k), X)).collect(),
        Encoding::Phase => phases(1.0).collect(),
        Encoding::Iqp | Encoding::IqpZ => {
            let angles = pairs(&Entanglement::Full, n).into_iter().zip(&x[n..]);
            let entangling = angles.map(|((j, k), &angle)| pair(j, k, [0.0, 0.0, 0.0, angle]));
            phases(1.0).chain(entangling).chain(hadamards()).collect()
        }
        Encoding::IQPEmbedding { n_repeats, pattern } => {
            let turn = |k| Single(wire(k), rotation(Rotation::Z, x[k]));
            let entangle = |(j, k): (usize, usize)| {
                let half = x[j] * x[k] / 2.0;
                pair(wire(j), wire(k), [-half, half, half, -half])
            };
            let layer = |_| hadamards().chain((0..n).map(turn)).chain(pairs(pattern, n).into_iter().map(entangle));
            (0..*n_repeats).flat_map(layer).collect()
        }
        Encoding::ZFeatureMap { reps, alpha } => (0..*reps).flat_map(|_| phases(*alpha)).collect(),
        Encoding::ZZFeatureMap { reps, entanglement, alpha } => {
            let entangle = |(j, k): (usize, usize)| {
                let angle = alpha * ((PI - x[j]) * (PI - x[k]));
                pair(j, k, [0.0, angle, angle, 0.0])
            };
            (0..*reps).flat_map(|_| phases(*alpha).chain(pairs(entanglement, n).into_iter().map(entangle))).collect()
        }
        _ => panic!("the oracle has no circuit for {encoding:?}"),
    }
}

impl Gate {
    fn apply(&self, state: &mut [Complex64]) {
        match *self {
            Self::Single(bit, [[a, b], [c, d]]) => {
                for block in state.chunks_mut(2 << bit) {
                    let (low, high) = block.split_at_mut(1 << bit);
                    for (low, high) in low.iter_mut().zip(high) {
                        (*low, *high) = (a * *low + b * *high, c * *low + d * *high);
                    }
                }
            }
            Self::Pair(j, k, factors) => {
                for (index, amplitude) in state.iter_mut().enumerate() {
                    *amplitude *= factors[2 * ((index >> j) & 1) + ((index >> k) & 1)];
                }
            }
        }
    }
}

fn phase(angle: f64) -> Matrix {
    [[ONE, ZERO], [ZERO, Complex64::cis(angle)]]
}

fn rotation(axis: Rotation, angle: f64) -> Matrix {
    let (cos, sin, i) = (ONE * (angle / 2.0).cos(), ONE * (angle / 2.0).sin(), Complex64::I);
    match axis {
        Rotation::X => [[cos, -i * sin], [-i * sin, cos]],
        Rotation::Y => [[cos, -sin], [sin, cos]],
        Rotation::Z => [[cos - i * sin, ZERO], [ZERO, cos + i * sin]],
    }
}

fn pairs(entanglement: &Entanglement, n: usize) -> Vec<(usize, usize)> {
    match entanglement {
        Entanglement::Full => (0..n).flat_map(|j| (j + 1..n).map(move |k| (j, k))).collect(),
        Entanglement::Circular if n > 2 => (0..n).map(|k| (k, (k + 1) % n)).collect(),
        Entanglement::Linear | Entanglement::Circular => (1..n).map(|k| (k - 1, k)).collect(),
        Entanglement::Pairs(pairs) => pairs.clone(),
        #[allow(unreachable_patterns, reason = "only other crates must allow for more variants")]
        _ => panic!("the oracle has no pairs for {entanglement:?}"),
    }
}

fn normalised(row: &[Complex64], pad: Complex64, n: usize) -> Vec<Complex64> {
    let mut state = row.to_vec();
    state.resize(1 << n, pad);
    // Scaling first keeps the squares from overflowing or vanishing.
    let largest = state.iter().fold(0.0, |largest: f64, z| largest.max(z.re.abs()).max(z.im.abs()));
    state.iter_mut().for_each(|z| *z /= largest);
    let norm = squares(&state).sqrt();
    state.iter_mut().for_each(|z| *z /= norm);
    state
}

/// Summed pairwise, which keeps the rounding of a long sum small.
pub fn squares(values: &[Complex64]) -> f64 {
    let (lower, upper) = values.split_at(values.len() / 2);
    if lower.is_empty() { upper[0].norm_sqr() } else { squares(lower) + squares(upper) }
}
