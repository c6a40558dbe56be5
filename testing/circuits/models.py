"""Circuits and inputs that the tests of training share."""

import numpy as np
import torch

from circuits import oracle
from qumat_qdp import Circuit, features, weights
from qumat_qdp.torch import encode, expectation, probabilities


def read_outs(observables, qubits):
    """Each read-out through torch, with the oracle's."""
    return {
        "states": (encode, oracle.states),
        "expectation": (
            lambda x, c, **options: expectation(x, c, observables, **options),
            lambda c, x, weights: oracle.expectation(c, x, observables, weights),
        ),
        "probabilities": (
            lambda x, c, **options: probabilities(x, c, qubits, **options),
            lambda c, x, weights: oracle.probabilities(c, x, qubits, weights),
        ),
    }


def reference_model(num_qubits, depth):
    """Data re-uploading, with a ring of CNOTs after each layer."""
    x, circuit = features(num_qubits), Circuit(num_qubits)
    for layer in weights(depth, num_qubits, 3):
        for k in range(num_qubits):
            circuit.ry(x[k], k).rot(*layer[k], k)
        for k in range(num_qubits):
            circuit.cx(k, (k + 1) % num_qubits)
    return circuit


def two_blocks():
    x, a, b = features(2), weights(2, name="a"), weights(1, 2, name="b")
    return Circuit(2).ry(x[0] * a[0], 0).rx(x[1] + b[0, 1], 1).cry(a[1], 0, 1).rxx(b[0, 0], 0, 1)


def leaf(values, device):
    return torch.tensor(np.asarray(values, np.float64), device=device, requires_grad=True)


def assert_close(result, expected, tolerance):
    result, expected = (
        value.detach().cpu().numpy() if torch.is_tensor(value) else value for value in (result, expected)
    )
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_step_is_right(circuit, x, w, grad, results, tolerance):
    """`results` are each qubit's <Z> and both gradients. The oracle's derivative is taken in a random direction."""
    x, w, grad, values, *gradients = (tensor.detach().cpu().double().numpy() for tensor in (x, w, grad, *results))
    assert_close(values, oracle.expectation(circuit, x, weights=w), tolerance)
    rng = np.random.default_rng(0)
    dx, dw = (1e-5 * rng.standard_normal(array.shape) for array in (x, w))
    change = oracle.expectation(circuit, x + dx, weights=w + dw) - oracle.expectation(circuit, x - dx, weights=w - dw)
    predicted = (gradients[0] * dx).sum() + (gradients[1] * dw).sum()
    assert abs(predicted - (change * grad).sum() / 2) < 1e-5 * max(20 * tolerance, 1e-6)
