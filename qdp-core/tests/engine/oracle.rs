//! Each encoding as its circuit, one gate at a time. It never sees a `Plan`.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use num_complex::Complex64;
use qdp_core::{Encoding, Entanglement, Rotation};

type Gate = [[Complex64; 2]; 2];

const ZERO: Complex64 = Complex64::ZERO;
const ONE: Complex64 = Complex64::ONE;
const ROOT: Complex64 = Complex64::new(FRAC_1_SQRT_2, 0.0);
const H: Gate = [[ROOT, ROOT], [ROOT, Complex64::new(-FRAC_1_SQRT_2, 0.0)]];
const X: Gate = [[ZERO, ONE], [ONE, ZERO]];

/// The states of row-major `values`.
pub fn states(encoding: &Encoding, n: usize, values: &[Complex64], width: usize) -> Vec<Complex64> {
    values.chunks(width).flat_map(|row| state(encoding, n, row)).collect()
}

pub fn state(encoding: &Encoding, n: usize, row: &[Complex64]) -> Vec<Complex64> {
    let x: Vec<f64> = row.iter().map(|value| value.re).collect();
    let mut circuit = Circuit(vec![ZERO; 1 << n]);
    circuit.0[0] = ONE;
    // PennyLane's first wire is the highest bit.
    let wire = |k: usize| n - 1 - k;
    match encoding {
        Encoding::Amplitude | Encoding::RawFeatureVector => return normalised(row, ZERO, n),
        Encoding::AmplitudeEmbedding { pad_with, .. } => return normalised(row, pad_with.unwrap_or(ZERO), n),
        Encoding::Angle => (0..n).for_each(|k| circuit.apply(k, rotation(Rotation::Y, 2.0 * x[k]))),
        Encoding::AngleEmbedding { rotation: axis } => {
            x.iter().enumerate().for_each(|(k, &angle)| circuit.apply(wire(k), rotation(*axis, angle)));
        }
        Encoding::Basis => (0..n).filter(|k| (x[0] as usize >> k) & 1 == 1).for_each(|k| circuit.apply(k, X)),
        Encoding::BasisEmbedding => (0..n).filter(|&k| x[k] == 1.0).for_each(|k| circuit.apply(wire(k), X)),
        Encoding::Phase => circuit.hadamards_then(|k| (k, phase(x[k]))),
        Encoding::Iqp | Encoding::IqpZ => {
            circuit.hadamards_then(|k| (k, phase(x[k])));
            for ((j, k), &angle) in pairs(&Entanglement::Full, n).into_iter().zip(&x[n..]) {
                circuit.shift_pair(j, k, [0.0, 0.0, 0.0, angle]);
            }
            (0..n).for_each(|k| circuit.apply(k, H));
        }
        Encoding::IQPEmbedding { n_repeats, pattern } => (0..*n_repeats).for_each(|_| {
            circuit.hadamards_then(|k| (wire(k), rotation(Rotation::Z, x[k])));
            for (j, k) in pairs(pattern, n) {
                let half = x[j] * x[k] / 2.0;
                circuit.shift_pair(wire(j), wire(k), [-half, half, half, -half]);
            }
        }),
        Encoding::ZFeatureMap { reps, alpha } => {
            (0..*reps).for_each(|_| circuit.hadamards_then(|k| (k, phase(alpha * x[k]))));
        }
        Encoding::ZZFeatureMap { reps, entanglement, alpha } => (0..*reps).for_each(|_| {
            circuit.hadamards_then(|k| (k, phase(alpha * x[k])));
            for (j, k) in pairs(entanglement, n) {
                let angle = alpha * ((PI - x[j]) * (PI - x[k]));
                circuit.shift_pair(j, k, [0.0, angle, angle, 0.0]);
            }
        }),
        _ => panic!("the oracle has no circuit for {encoding:?}"),
    }
    circuit.0
}

struct Circuit(Vec<Complex64>);

impl Circuit {
    fn apply(&mut self, bit: usize, [[a, b], [c, d]]: Gate) {
        for block in self.0.chunks_mut(2 << bit) {
            let (low, high) = block.split_at_mut(1 << bit);
            for (low, high) in low.iter_mut().zip(high) {
                (*low, *high) = (a * *low + b * *high, c * *low + d * *high);
            }
        }
    }

    /// H and then one more gate on each qubit, where `gate_of` gives a qubit's bit and that gate.
    fn hadamards_then(&mut self, gate_of: impl Fn(usize) -> (usize, Gate)) {
        for (bit, gate) in (0..self.0.len().ilog2() as usize).map(gate_of) {
            self.apply(bit, H);
            self.apply(bit, gate);
        }
    }

    /// A diagonal gate on two bits, with an angle for each of 00, 01, 10 and 11.
    fn shift_pair(&mut self, j: usize, k: usize, angles: [f64; 4]) {
        let factors = angles.map(Complex64::cis);
        for (index, amplitude) in self.0.iter_mut().enumerate() {
            *amplitude *= factors[2 * ((index >> j) & 1) + ((index >> k) & 1)];
        }
    }
}

fn phase(angle: f64) -> Gate {
    [[ONE, ZERO], [ZERO, Complex64::cis(angle)]]
}

fn rotation(axis: Rotation, angle: f64) -> Gate {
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
        Entanglement::Linear => (1..n).map(|k| (k - 1, k)).collect(),
        Entanglement::Pairs(pairs) => pairs.clone(),
        _ => panic!("the oracle has no pairs for {entanglement:?}"),
    }
}

fn normalised(row: &[Complex64], pad: Complex64, n: usize) -> Vec<Complex64> {
    let mut state = row.to_vec();
    state.resize(1 << n, pad);
    // Two levels keep the rounding of a long sum small.
    let squares: f64 = state.chunks(512).map(|piece| piece.iter().map(Complex64::norm_sqr).sum::<f64>()).sum();
    state.iter().map(|value| value / squares.sqrt()).collect()
}
