"""Derivatives at an infinite slope or across tiles, the memory that they take, and those that are too large."""

import os
import subprocess
import sys

import numpy as np
import pytest

from circuits.generate import random_circuit
from qumat_qdp import Circuit, InvalidInputError, OutOfMemoryError, QdpEngine, features, weights

torch = pytest.importorskip("torch")
from qumat_qdp import torch as qt  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

# Each is 0 at its point, where its slope is infinite.
STEEP = {
    "sqrt": (np.sqrt, 0),
    "a power": (lambda a: a**0.25, 0),
    "arccos": (np.arccos, 1),
    "a product": (lambda a: np.sqrt(a) * np.cos(a) / (2 + a), 0),
}


@pytest.mark.parametrize("name", STEEP)
def test_an_infinite_slope_spoils_no_other_derivative(backend, name):
    (function, steep), w = STEEP[name], weights(2)
    circuit = Circuit(2).ry(w[1] + function(w[0]), 0).rx(0.3, 1)
    point = torch.tensor([steep, 0.7], dtype=torch.float64, device=backend)
    along = torch.tensor([0.0, 1], dtype=torch.float64, device=backend)

    def values(w):
        return qt.expectation(None, circuit, weights=w, precision="float64")[0]

    def first(w):
        return torch.func.jvp(values, (w,), (along,))[1]

    def second(w):
        return torch.func.jvp(first, (w,), (along,))[1]

    np.testing.assert_allclose(first(point).cpu(), [-np.sin(0.7), 0], atol=1e-14)
    np.testing.assert_allclose(second(point).cpu(), [-np.cos(0.7), 0], atol=1e-14)
    assert torch.func.grad(lambda w: second(w)[0])(point)[1].item() == pytest.approx(np.sin(0.7))
    assert not torch.func.grad(lambda w: values(w)[0])(point)[0].isfinite()
    assert not torch.func.jvp(values, (point,), (along.flip(0),))[1][0].isfinite()
    fisher = qt.quantum_fisher(None, circuit, weights=point, precision="float64")[0]
    assert fisher.isfinite().tolist() == [[False, False], [False, True]]
    assert fisher[1, 1].item() == pytest.approx(1)


def test_a_slope_of_zero_does_not_hide_an_infinite_one(backend):
    """The true gradient at 0 is -1/2, which the chain rule cannot find."""
    x = torch.tensor([[0.0], [4.0]], device=backend, requires_grad=True)
    qt.expectation(x, Circuit(1).ry(np.sqrt(features(1)[0]), 0)).sum().backward()
    np.testing.assert_allclose(x.grad.cpu().ravel(), [np.nan, -np.sin(2) / 4], atol=1e-6)


@pytest.mark.parametrize("n", [7, 11, 13])
def test_shears_of_every_kind_across_tiles(backend, n):
    """Each order, in either mode, is the central difference of the order below it."""
    rng = np.random.default_rng(n)
    circuit = random_circuit(rng, n, 3 * n, names=["u", "u", "cx"], plain=True).append(random_circuit(rng, n, 60))
    point, direction = torch.tensor(rng.uniform(-1, 1, (2, 12)), device=backend)

    def value(inputs):
        x, w = inputs.view(2, 2, 3)
        observable = {f"{letter}{qubit}": 1 + qubit for letter in "XYZ" for qubit in range(n)}
        return qt.expectation(x, circuit, [observable], weights=w, precision="float64").sum()

    def along(function):
        return lambda inputs: torch.func.jvp(function, (inputs,), (direction,))[1]

    for lower in value, along(value):
        for function, change in (lower, along(lower)), (torch.func.grad(lower), torch.func.grad(along(lower))):
            expected = (function(point + 1e-6 * direction) - function(point - 1e-6 * direction)) / 2e-6
            torch.testing.assert_close(change(point), expected, rtol=0, atol=1e-7 * max(1, expected.abs().max().item()))


PEAKS = """
import resource, sys, torch
from circuits.models import reference_model
from qumat_qdp.torch import QuantumLayer

device = sys.argv[1]
for depth in 1, 1, 10:
    layer = QuantumLayer(reference_model(16, depth), ["Z0"]).double().to(device)
    x = torch.rand(1, 16, dtype=torch.float64, device=device, requires_grad=True)
    derivative = layer(x)
    for order in range(3):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=order < 2)
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(torch.cuda.max_memory_allocated() if device == "cuda" else on_host)
"""


def test_a_third_derivative_takes_the_same_memory_at_ten_times_the_depth(backend):
    env = os.environ | {"RAYON_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    _, shallow, deep = map(int, subprocess.check_output([sys.executable, "-c", PEAKS, backend], env=env).split())
    # The deeper circuit has 432 more gates, and one of its states takes 4 MiB.
    assert deep - shallow < 8 << 20


def test_an_order_past_the_qubits_is_refused_before_any_work():
    jax = pytest.importorskip("jax")
    from qumat_qdp.jax import expectation

    circuit = Circuit(28).ry(weights(), 27)
    for k in range(27)[::-1]:
        circuit.cry(0.4, k + 1, k)

    def function(w):
        return expectation(None, circuit, ["Z0"], weights=w)[0, 0]

    second = jax.jacfwd(jax.jacfwd(function))
    jax.jit(second).lower(0.3)
    with pytest.raises(InvalidInputError, match=r"depends on 28 qubits.*order"):
        jax.jit(jax.jacfwd(second)).lower(0.3)


@pytest.mark.parametrize("library", ["engine", "torch"])
def test_a_fisher_matrix_that_cannot_fit_is_refused_before_any_work(backend, library):
    """Each row is bad, which the least work on it would find."""
    fisher = QdpEngine(backend=backend).quantum_fisher if library == "engine" else qt.quantum_fisher
    x, w = torch.full((100_000, 1), torch.nan, device=backend), torch.ones(10_000, device=backend)
    angle = weights(10_000)[0] * features(1)[0]
    with pytest.raises(OutOfMemoryError, match="the Fisher matrix of 10000 weights needs 40000000000000 bytes"):
        fisher(x, Circuit(1).ry(angle, 0), weights=w)
    with pytest.raises(InvalidInputError, match="the Fisher matrix takes one more qubit"):
        fisher(x[:1], Circuit(30).ry(angle, 0), weights=w)
