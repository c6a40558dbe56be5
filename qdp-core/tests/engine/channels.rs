//! Circuits with channels, through every kernel of theirs. It is small enough to run under compute-sanitizer.

use qdp_core::circuit::{Angle, Circuit, Gate};
use qdp_core::{Device, Encoding};

use crate::circuits::{layer, turn};
use crate::reference::{Model, fourier};

on_each_device!(
    plain,
    general,
    measured_bits,
    matrices,
    from_amplitudes,
    postselection,
    pure_parts,
    draws,
    mixtures,
    damping
);

/// One window, rows that share a block, a block for each row, the largest tile, and several tiles. Each has the highest
/// order of its derivatives.
const SIZES: [(usize, usize); 5] = [(2, 2), (4, 1), (6, 1), (7, 0), (8, 0)];
/// Two angles and two rates.
const WEIGHTS: [f64; 4] = [0.7, -0.4, 0.15, 0.25];

/// What the gates of a model are made of.
struct Parts {
    circuit: Circuit,
    /// Two features and two weights, or only the weights after a start.
    angles: Vec<Angle>,
    rates: [Angle; 2],
    zero: Angle,
}

/// Noisy layers before and after the gates of `middle`, which keep every qubit in the light cone throughout.
fn model(n: usize, start: Option<Encoding>, middle: impl FnOnce(&mut Parts) -> Vec<Gate>) -> Model {
    let num_features = if start.is_some() { 0 } else { 2 };
    let mut circuit = Circuit::new(n, num_features, WEIGHTS.len()).unwrap();
    let w = [0, 1, 2, 3].map(|index| circuit.weight(index).unwrap());
    let angles: Vec<_> = (0..num_features).map(|k| circuit.feature(k).unwrap()).chain([w[0], w[1]]).collect();
    let [zero, small] = [0.0, 0.02].map(|number| circuit.constant(number).unwrap());
    let mut parts = Parts { circuit, angles, rates: [w[2], w[3]], zero };
    let noise: Vec<_> = (0..n).map(|k| Gate::new("depolarize", &[small], &[k])).collect();
    let gates = [layer(n, "ry", &parts.angles), noise, middle(&mut parts), layer(n, "rx", &w[..2])].concat();
    let circuit = start.into_iter().fold(parts.circuit, |circuit, start| circuit.with_start(start).unwrap());
    Model::new(circuit, gates, &WEIGHTS)
}

/// One of two unitaries acts on the qubits.
fn either(qubits: &[usize]) -> Gate {
    let matrices = [(1, 0.8), (2, 0.6)]
        .into_iter()
        .flat_map(|(seed, scale)| fourier(qubits.len(), seed).into_iter().map(move |entry| entry * scale));
    Gate::kraus(&matrices.collect::<Vec<_>>(), qubits)
}

fn with_trained_mixtures(parts: &mut Parts) -> Vec<Gate> {
    let (last, [p, q]) = (parts.circuit.num_qubits() - 1, parts.rates);
    vec![
        Gate::new("depolarize", &[p], &[0, last]),
        Gate::pauli_error(&[("XZ", p), ("IY", q)], &[last, 0]),
        Gate::new("phase_damp", &[q], &[1]),
    ]
}

fn with_feedback(parts: &mut Parts) -> Vec<Gate> {
    let last = parts.circuit.num_qubits() - 1;
    vec![
        Gate::new("amplitude_damp", &[parts.rates[0], parts.zero], &[last]),
        Gate::measure(1, None),
        Gate::new("ry", &[parts.angles[0]], &[0]).when(0, true),
        Gate::new("depolarize", &[parts.rates[1]], &[last]).when(0, false),
        Gate::new("reset", &[], &[1]),
    ]
}

fn plain(device: Device) {
    for (n, order) in SIZES {
        model(n, None, |parts| layer(n, "ry", &parts.angles[1..])).assert_exact(device, order);
    }
}

fn general(device: Device) {
    for (n, order) in SIZES {
        let middle = |parts: &mut Parts| {
            let kraus = (2..=n.min(3)).map(|k| either(&(n - k..n).rev().collect::<Vec<_>>())).collect();
            let controlled = vec![Gate::new("ry", &[parts.angles[2]], &[0]).controlled_by(n - 1, false)];
            [with_trained_mixtures(parts), kraus, with_feedback(parts), controlled].concat()
        };
        model(n, None, middle).assert_exact(device, order);
    }
}

fn measured_bits(device: Device) {
    let model = Model { wires: [3, 0], ..model(3, None, with_feedback) };
    model.assert_exact(device, 1);
    model.assert_draws(device, None);
    model.assert_draws(device, Some(1000));
}

fn matrices(device: Device) {
    for (n, k, order) in [(2, 1, 2), (4, 3, 1), (6, 5, 0)] {
        let middle = |parts: &mut Parts| {
            let [of_row, shared] = [0, 1].map(|qubit| turn(&mut parts.circuit, parts.angles[2 * qubit], qubit));
            vec![of_row, Gate::unitary(&fourier(k, 3), &(n - k..n).collect::<Vec<_>>()), shared.inverse()]
        };
        model(n, None, middle).assert_exact(device, order);
    }
}

fn from_amplitudes(device: Device) {
    for (n, order) in [(2, 1), (4, 1), (7, 0)] {
        model(n, Some(Encoding::Amplitude), with_trained_mixtures).assert_exact(device, order);
    }
}

fn postselection(device: Device) {
    for (n, start, order) in [(2, None, 2), (4, Some(Encoding::Amplitude), 1), (7, None, 0)] {
        model(n, start, |_| vec![Gate::measure(1, Some(true))]).assert_exact(device, order);
    }
}

/// Postselection and readout errors leave a state pure.
fn pure_parts(device: Device) {
    for (start, postselects) in [(None, true), (Some(Encoding::Amplitude), true), (None, false)] {
        let (order, mut circuit) =
            (usize::from(start.is_none()), Circuit::new(7, 2 * usize::from(start.is_none()), 4).unwrap());
        let mut angles = [0, 1, 2, 3].map(|index| circuit.weight(index).unwrap());
        if start.is_none() {
            angles[0] = circuit.feature(1).unwrap();
        }
        let last =
            if postselects { Gate::measure(3, Some(true)) } else { Gate::new("readout_error", &[angles[2]; 2], &[0]) };
        let gates = [layer(7, "ry", &angles), layer(7, "rx", &angles[..2]), vec![last]].concat();
        let circuit = start.into_iter().fold(circuit, |circuit, start| circuit.with_start(start).unwrap());
        let model = Model::new(circuit, gates, &WEIGHTS);
        if postselects {
            model.assert_exact(device, order);
        }
        model.assert_draws(device, None);
    }
}

fn draws(device: Device) {
    model(4, None, with_feedback).assert_draws(device, None);
}

fn mixtures(device: Device) {
    let model = model(2, None, |parts| [with_trained_mixtures(parts), vec![either(&[1])]].concat());
    model.assert_estimated(device, 4000);
    model.assert_draws(device, Some(1000));
}

fn damping(device: Device) {
    model(3, None, with_feedback).assert_draws(device, Some(1000));
}
