"""Circuits and data that the tests of Qiskit's stand-ins share."""

import numpy as np
from qiskit.circuit.library import real_amplitudes, zz_feature_map


def model(qubits=2, reps=1):
    """A circuit with its inputs and weights, as a network's arguments."""
    feature_map, ansatz = zz_feature_map(qubits, reps=1), real_amplitudes(qubits, reps=reps)
    return {
        "circuit": feature_map.compose(ansatz),
        "input_params": list(feature_map.parameters),
        "weight_params": list(ansatz.parameters),
    }


def random(*shape):
    return np.random.default_rng(shape).uniform(0.1, 1.4, shape)


def classes(x):
    return (x[:, 0] > x[:, 1]).astype(int)


def assert_close(actual, expected, atol=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, strict=np.ndim(expected) > 0)


def assert_drawn_from(counts, probabilities):
    """Each outcome's count is within five standard deviations of its mean, and none is impossible."""
    shots = sum(counts.values())
    assert all(probabilities.get(outcome, 0) > 1e-12 for outcome in counts)
    for outcome, chance in probabilities.items():
        assert abs(counts.get(outcome, 0) - shots * chance) <= 5 * (shots * chance * abs(1 - chance)) ** 0.5 + 2


def differences(function, point):
    """Central differences of the fourth order, with the parameter as the last axis."""
    steps = np.eye(len(point)) * 1e-3
    slopes = [
        8 * (function(point + h) - function(point - h)) - function(point + 2 * h) + function(point - 2 * h)
        for h in steps
    ]
    return np.stack(slopes, -1) / 12e-3
