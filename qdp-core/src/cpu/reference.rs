//! Each family's definition, written out plainly in float64.

use std::f64::consts::FRAC_1_SQRT_2;

use num_complex::Complex64;

use crate::plan::{Dense, Family, Gate, Layers, Phases, Plan, Product, all_pairs};
use crate::rows::Rows;

const ZERO: Complex64 = Complex64::ZERO;
const ONE: Complex64 = Complex64::ONE;

pub fn values(rows: &Rows, row: usize) -> Vec<Complex64> {
    let parts = rows.dtype().parts();
    let mut reals = vec![0.0; rows.width() * parts];
    rows.read(row, 0, &mut reals);
    reals.chunks(parts).map(|value| Complex64::new(value[0], *value.get(1).unwrap_or(&0.0))).collect()
}

pub fn state(plan: &Plan, values: &[Complex64]) -> Vec<Complex64> {
    let x: Vec<f64> = values.iter().map(|value| value.re).chain([0.0; 30]).collect();
    let qubits = 0..plan.num_qubits;
    match &plan.family {
        Family::Dense(dense) => normalised(plan, dense, values).0,
        Family::Product(Product::Rotations(gate)) => tensor(plan, qubits.map(|k| rotated(gate, x[k]).0).collect()),
        Family::Product(Product::Bits) => tensor(plan, qubits.map(|k| [ONE * (1.0 - x[k]), ONE * x[k]]).collect()),
        Family::Product(Product::Index) => {
            (0..1 << plan.num_qubits).map(|i| ONE * f64::from(i == x[0] as i32)).collect()
        }
        Family::Layers(layers) => layered(layers, &diagonal(plan, layers, &x)),
    }
}

pub fn gradient(plan: &Plan, values: &[Complex64], grad: &[Complex64]) -> Vec<Complex64> {
    let x: Vec<f64> = values.iter().map(|value| value.re).chain([0.0; 30]).collect();
    let dot = |state: &[Complex64]| grad.iter().zip(state).map(|(g, a)| (g.conj() * a).re).sum::<f64>();
    match &plan.family {
        Family::Dense(dense) => {
            let (state, inverse_norm) = normalised(plan, dense, values);
            let along = dot(&state);
            (0..plan.width).map(|i| (grad[i] - state[i] * along) * inverse_norm).collect()
        }
        Family::Product(Product::Rotations(gate)) => {
            let factor = |k: usize, j: usize| if j == k { rotated(gate, x[j]).1 } else { rotated(gate, x[j]).0 };
            (0..plan.width)
                .map(|k| ONE * dot(&tensor(plan, (0..plan.num_qubits).map(|j| factor(k, j)).collect())))
                .collect()
        }
        Family::Product(_) => vec![ZERO; plan.width],
        Family::Layers(layers) => {
            let diagonal = diagonal(plan, layers, &x);
            let (mut state, mut grad) = (layered(layers, &diagonal), grad.to_vec());
            let mut by_phase = vec![0.0; state.len()];
            for repeat in 0..layers.repeats {
                if layers.closing_hadamard || repeat > 0 {
                    hadamard(&mut state);
                    hadamard(&mut grad);
                }
                for i in 0..state.len() {
                    by_phase[i] -= (grad[i].conj() * state[i]).im;
                    state[i] *= diagonal[i].conj();
                    grad[i] *= diagonal[i].conj();
                }
            }
            let mut result = vec![ZERO; plan.width];
            for term in terms(plan, layers, &x) {
                let sum: f64 = by_phase.iter().enumerate().map(|(i, slope)| slope * (term.weight)(i)).sum();
                term.slopes.iter().for_each(|&(column, slope)| result[column] += slope * sum);
            }
            result
        }
    }
}

fn normalised(plan: &Plan, dense: &Dense, values: &[Complex64]) -> (Vec<Complex64>, f64) {
    let mut state = values.to_vec();
    state.resize(1 << plan.num_qubits, dense.pad);
    let largest = state.iter().fold(0.0, |largest: f64, z| largest.max(z.re.abs()).max(z.im.abs()));
    let norm = state.iter().map(|z| (z / largest).norm_sqr()).sum::<f64>().sqrt();
    (state.iter().map(|z| z / largest / norm).collect(), 1.0 / norm / largest)
}

/// The gate applied to |0>, and the derivative of that.
fn rotated(gate: &Gate, x: f64) -> ([Complex64; 2], [Complex64; 2]) {
    let (sin, cos) = (gate.scale * x).sin_cos();
    let apply = |[a, b, c]: [f64; 3], v: [Complex64; 2]| {
        [0, 1].map(|i| {
            (0..2).map(|j| (gate.constant[i][j] * a + gate.cosine[i][j] * b + gate.sine[i][j] * c) * v[j]).sum()
        })
    };
    (0..gate.repeats).fold(([ONE, ZERO], [ZERO; 2]), |(value, slope), _| {
        let (old, new): ([Complex64; 2], _) = (apply([1.0, cos, sin], slope), apply([0.0, -sin, cos], value));
        (apply([1.0, cos, sin], value), [0, 1].map(|i| old[i] + new[i] * gate.scale))
    })
}

fn tensor(plan: &Plan, factors: Vec<[Complex64; 2]>) -> Vec<Complex64> {
    let amplitude = |i: usize| (0..plan.num_qubits).map(|k| factors[k][i >> plan.qubit_of_bit(k) & 1]).product();
    (0..1 << plan.num_qubits).map(amplitude).collect()
}

/// A gate that adds `angle * weight(i)` to the phase of amplitude `i`.
struct Term<'a> {
    angle: f64,
    slopes: Vec<(usize, f64)>,
    weight: Box<dyn Fn(usize) -> f64 + 'a>,
}

fn terms<'a>(plan: &'a Plan, layers: &Layers, x: &[f64]) -> Vec<Term<'a>> {
    let bit = |i: usize, k: usize| (i >> plan.qubit_of_bit(k) & 1) as f64;
    let (n, mut terms) = (plan.num_qubits, Vec::new());
    let mut push = |angle, slopes, weight| terms.push(Term { angle, slopes, weight });
    match &layers.phases {
        Phases::Listed => {
            for (column, (j, k)) in (0..n).map(|k| (k, k)).chain(all_pairs(n)).enumerate() {
                push(x[column], vec![(column, 1.0)], Box::new(move |i| bit(i, j) * bit(i, k)) as Box<dyn Fn(_) -> _>);
            }
        }
        Phases::Parities(parities) => {
            let (scale, centre) = (parities.scale, if parities.centred { 0.5 } else { 0.0 });
            for (k, x) in x[..n].iter().enumerate() {
                push(scale * x, vec![(k, scale)], Box::new(move |i| bit(i, k) - centre));
            }
            for ((j, k), &count) in all_pairs(n).zip(&parities.counts) {
                let (u, v) = (x[j] - parities.shift, x[k] - parities.shift);
                for _ in 0..count {
                    let weight = Box::new(move |i| (bit(i, j) - bit(i, k)).abs() - centre);
                    push(scale * (u * v), vec![(j, scale * v), (k, scale * u)], weight);
                }
            }
        }
    }
    terms
}

fn diagonal(plan: &Plan, layers: &Layers, x: &[f64]) -> Vec<Complex64> {
    let mut diagonal = vec![ONE; 1 << plan.num_qubits];
    for Term { angle, weight, .. } in terms(plan, layers, x) {
        let factors = [-0.5, 0.0, 0.5, 1.0].map(|weight| Complex64::cis(angle * weight));
        diagonal.iter_mut().enumerate().for_each(|(i, entry)| *entry *= factors[(2.0 * weight(i) + 1.0) as usize]);
    }
    diagonal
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
