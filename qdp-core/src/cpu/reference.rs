//! Each family's definition, written out plainly in float64, for the tests.

use std::f64::consts::FRAC_1_SQRT_2;

use num_complex::Complex64;

use crate::compiler::Plan;
use crate::starts::{Dense, Layers, Phases, Product, ProductGate, Start, all_pairs};

const ZERO: Complex64 = Complex64::ZERO;
const ONE: Complex64 = Complex64::ONE;

/// The state of a good row of real values, or of interleaved complex ones.
pub fn state(plan: &Plan, x: &[f64]) -> Vec<Complex64> {
    let indices = 0..1usize << plan.num_qubits;
    let spells = |i: usize| (0..plan.num_qubits).all(|k| bit(plan, i, k) == x[k]);
    match &plan.start {
        Start::Zero => unreachable!("only a circuit has this start"),
        Start::Dense(dense) => normalised(plan, dense, x),
        Start::Product(Product::Rotations(gate)) => {
            let qubits = rotated(plan, gate, x);
            indices.map(|i| product_amplitude(plan, &qubits, i)).collect()
        }
        Start::Product(Product::Bits) => indices.map(|i| ONE * f64::from(spells(i))).collect(),
        Start::Product(Product::Index) => indices.map(|i| ONE * f64::from(i as f64 == x[0])).collect(),
        Start::Layers(layers) => layered(layers, &diagonal(plan, &layers.phases, x, indices)),
    }
}

fn bit(plan: &Plan, index: usize, qubit: usize) -> f64 {
    (index >> plan.qubit_of_bit(qubit) & 1) as f64
}

fn normalised(plan: &Plan, dense: &Dense, x: &[f64]) -> Vec<Complex64> {
    let value = |parts: &[f64]| Complex64::new(parts[0], *parts.get(1).unwrap_or(&0.0));
    let mut state: Vec<_> = x.chunks(x.len() / plan.width).map(value).collect();
    state.resize(1 << plan.num_qubits, dense.pad);
    let largest = state.iter().fold(0.0, |largest: f64, z| largest.max(z.re.abs()).max(z.im.abs()));
    state.iter_mut().for_each(|z| *z /= largest);
    let norm = squares(&state).sqrt();
    state.iter().map(|z| z / norm).collect()
}

/// Summed pairwise, to stay exact for long rows.
pub fn squares(values: &[Complex64]) -> f64 {
    let (lower, upper) = values.split_at(values.len() / 2);
    if lower.is_empty() { upper[0].norm_sqr() } else { squares(lower) + squares(upper) }
}

pub fn rotated(plan: &Plan, gate: &ProductGate, x: &[f64]) -> Vec<[Complex64; 2]> {
    let qubit = |k: usize| {
        let (sin, cos) = (gate.scale * x.get(k).unwrap_or(&0.0)).sin_cos();
        let entry = |i: usize, j: usize| gate.constant[i][j] + gate.cosine[i][j] * cos + gate.sine[i][j] * sin;
        (0..gate.repeats).fold([ONE, ZERO], |[a, b], _| [0, 1].map(|i| entry(i, 0) * a + entry(i, 1) * b))
    };
    (0..plan.num_qubits).map(qubit).collect()
}

pub fn product_amplitude(plan: &Plan, qubits: &[[Complex64; 2]], index: usize) -> Complex64 {
    qubits.iter().enumerate().map(|(k, qubit)| qubit[bit(plan, index, k) as usize]).product()
}

pub fn diagonal(plan: &Plan, phases: &Phases, x: &[f64], indices: std::ops::Range<usize>) -> Vec<Complex64> {
    let (n, mut entries) = (plan.num_qubits, vec![ONE; indices.len()]);
    let mut gate = |angle: f64, centred: bool, is_set: &dyn Fn(usize) -> bool| {
        let factors = if centred { [-0.5 * angle, 0.5 * angle] } else { [0.0, angle] }.map(Complex64::cis);
        entries.iter_mut().zip(indices.clone()).for_each(|(entry, i)| *entry *= factors[usize::from(is_set(i))]);
    };
    match phases {
        Phases::Listed => {
            for ((j, k), &angle) in (0..n).map(|k| (k, k)).chain(all_pairs(n)).zip(x) {
                gate(angle, false, &|i| bit(plan, i, j) * bit(plan, i, k) == 1.0);
            }
        }
        Phases::Parities(parities) => {
            (0..n).for_each(|k| gate(parities.scale * x[k], parities.centred, &|i| bit(plan, i, k) == 1.0));
            for ((j, k), &count) in all_pairs(n).zip(&parities.counts) {
                let angle = parities.scale * ((x[j] - parities.shift) * (x[k] - parities.shift));
                (0..count).for_each(|_| gate(angle, parities.centred, &|i| bit(plan, i, j) != bit(plan, i, k)));
            }
        }
    }
    entries
}

fn layered(layers: &Layers, diagonal: &[Complex64]) -> Vec<Complex64> {
    let mut state = vec![ZERO; diagonal.len()];
    state[0] = ONE;
    for _ in 0..layers.repeats {
        hadamard(&mut state);
        state.iter_mut().zip(diagonal).for_each(|(amplitude, entry)| *amplitude *= entry);
    }
    if layers.closing_hadamard {
        hadamard(&mut state);
    }
    state
}

fn hadamard(state: &mut [Complex64]) {
    for bit in (0..state.len().ilog2()).map(|bit| 1 << bit) {
        for i in (0..state.len()).filter(|i| i & bit == 0) {
            let (a, b) = (state[i], state[i | bit]);
            (state[i], state[i | bit]) = ((a + b) * FRAC_1_SQRT_2, (a - b) * FRAC_1_SQRT_2);
        }
    }
}
