"""Closed forms that other simulators have missed, a published value, and a network that needs measurements."""

import numpy as np
import pytest
import torch

from circuits.models import assert_close, leaf
from circuits.support import bound
from noise.cases import KNOWN, efficient_su2, measured
from oracle import to_numpy
from qumat_qdp import Circuit, features, weights
from qumat_qdp.torch import QuantumLayer, expectation


@pytest.mark.parametrize("name", KNOWN)
def test_closed_forms(backend, precision, name):
    circuit, observables, w, values, slopes = KNOWN[name]

    def function(w):
        return expectation(None, circuit, observables, weights=w, precision=precision)[0]

    w, tolerance = leaf(w, backend), {"float32": 5e-6, "float64": 1e-6}[precision]
    assert_close(function(w), values, tolerance)
    if slopes:
        assert_close(torch.autograd.functional.jacobian(function, w), slopes, tolerance)


@pytest.mark.parametrize("name", KNOWN)
def test_closed_forms_with_constant_rates(engine, name):
    circuit, observables, w, values, _ = KNOWN[name]
    assert_close(to_numpy(engine.expectation(None, circuit.bind(w), observables)), [values], 5e-6)


def test_the_value_in_ibm_s_guide_to_aer(backend, precision):
    circuit, rates = efficient_su2(weights()), leaf([0, 0.02], backend)
    values = expectation(None, circuit, ["Z0 Z1 Z2 Z3 Z4 Z5 Z6 Z7"], weights=rates, precision=precision)
    assert_close(values, [[0.8870140234256602], [0.7247404214143529]], 2 * bound(circuit, precision))
    (slopes,) = torch.autograd.grad(values.sum(), rates)
    assert slopes[1].item() == pytest.approx(-7.394364, abs={"float32": 1e-4, "float64": 1e-6}[precision])


@pytest.mark.parametrize("order", ["little", "big"])
def test_the_first_listed_is_the_lowest_bit_in_little_endian_order(engine, order):
    circuit = measured(Circuit(2, order=order).x(0), 0).reset(0).amplitude_damp(0.25, 1, excited=1)
    expected = [0, 0.75, 0, 0.25] if order == "little" else [0, 0, 0.75, 0.25]
    assert_close(to_numpy(engine.probabilities(None, circuit, ["M0", 1])), [expected], 1e-6)
    expected = np.diag([0.75, 0, 0.25, 0] if order == "little" else [0.75, 0.25, 0, 0])
    assert_close(to_numpy(engine.density_matrices(None, circuit)), [expected], 1e-6)


def test_teleportation(engine):
    x, circuit = np.random.default_rng(0).uniform(-3, 3, (5, 2)), Circuit(3)
    circuit.u(*features(2), 0, 0).h(1).cx(1, 2).cx(0, 1).h(0)
    circuit.append(Circuit(3).x(2), when={circuit.measure(1): 1}).append(Circuit(3).z(2), when={circuit.measure(0): 1})
    state = np.stack([np.cos(x[:, 0] / 2), np.exp(1j * x[:, 1]) * np.sin(x[:, 0] / 2)], 1)
    assert_close(to_numpy(engine.density_matrices(x, circuit, [2])), state[:, :, None] * state[:, None].conj(), 5e-6)
    assert_close(to_numpy(engine.probabilities(x, circuit, ["M0", "M1"])), np.full((5, 4), 0.25), 5e-6)


def test_a_repetition_code_fails_only_at_two_flips(engine):
    p, circuit = np.linspace(0, 1, 6), Circuit(4)
    for qubit in range(3):
        circuit.pauli_error({f"X{qubit}": features(1)[0]})
    for qubit in range(2):
        circuit.cx(qubit, 3).cx(qubit + 1, 3).measure(3)
        circuit.reset(3)
    for qubit, syndrome in enumerate([(1, 0), (1, 1), (0, 1)]):
        circuit.append(Circuit(4).x(qubit), when=dict(enumerate(syndrome)))
    result, failure = to_numpy(engine.probabilities(p[:, None], circuit, [0, 1, 2])), 3 * p**2 - 2 * p**3
    assert_close(result[:, [0, 7]], np.stack([1 - failure, failure], 1), 5e-6)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_convolutional_network_with_measured_pooling_trains(backend, noise):
    """It tells whether a bright pair of pixels is in the left half of a row or in the right."""
    rng, circuit, qubits = np.random.default_rng(0), Circuit(4, start="angle"), [0, 1, 2, 3]
    for convolution, pooling in zip(weights(2, 3, name="convolution"), weights(2, 2, 3, name="pooling"), strict=True):
        for dropped, kept in zip(qubits[::2], qubits[1::2], strict=True):
            circuit.ry(convolution[0], dropped).ry(convolution[1], kept).rzz(convolution[2], dropped, kept)
            bit = circuit.measure(dropped)
            for outcome, angles in enumerate(pooling):
                circuit.append(Circuit(1).u(*angles, 0), [kept], when={bit: outcome})
        qubits = qubits[1::2]
    labels = np.arange(64) % 2
    x = np.where(np.arange(4) // 2 == labels[:, None], 1.2, 0.3) + 0.1 * rng.standard_normal((64, 4))
    x, signs = (torch.tensor(values, dtype=torch.float32, device=backend) for values in (x, 1 - 2 * labels))
    torch.manual_seed(0)
    layer = QuantumLayer(circuit.with_noise(noise / 10, noise, noise), ["Z3"]).to(backend)
    optimizer, losses = torch.optim.Adam(layer.parameters(), 0.1), []
    for _ in range(60):
        optimizer.zero_grad()
        losses.append((layer(x[:32])[:, 0] - signs[:32]).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.3 < 0.6 < losses[0]
    assert (layer(x[32:])[:, 0].sign() == signs[32:]).float().mean() > 0.95
