"""Gradients of deep and of strongly damped circuits, where undoing the noise would blow rounding errors up."""

import functools

import numpy as np
import pytest

from circuits.support import bound
from noise.generate import RATES, random_inputs
from noise.support import Case
from oracle import to_numpy
from qumat_qdp import Circuit, features, weights

FLIP = [np.sqrt(0.5) * np.eye(2), np.sqrt(0.5) * np.array([[0, 1], [1, 0]])]


def feedback(circuit, qubit):
    circuit.append(Circuit(1).ry(0.2 * RATES[0], 0), [0], when={circuit.measure(qubit): 1})


# The number of layers, and what follows each on one qubit. Qubit 0 has noise only where it is weak, so that the first
# layers still have gradients.
MODELS = {
    "weak": (300, lambda c, q: c.depolarize(0.002, [0, q]).amplitude_damp(0.002, q)),
    "weak-that-adds-up": (300, lambda c, q: c.depolarize(0.05, q).amplitude_damp(0.1, q)),
    "strong": (60, lambda c, q: c.amplitude_damp(0.9, q).phase_damp(0.5, q)),
    "nearly-total": (40, lambda c, q: c.amplitude_damp(1 - 1e-6, q, 0.1)),
    "total": (40, lambda c, q: c.depolarize(1, q).amplitude_damp(0.75, q)),
    "singular-matrices": (40, lambda c, q: c.kraus(FLIP, [q]).pauli_error({"Z1 Z2": 0.5}).amplitude_damp(0.2, q)),
    "long-relaxation": (40, lambda c, q: c.relax(1, 1.5, 40 * RATES[1], q, 0.1)),
    "resets": (300, lambda c, q: c.reset(q)),
    "measurements": (200, feedback),
    "trained-weak-rates": (300, lambda c, q: c.depolarize(0.004 * RATES[0], [0, q]).phase_damp(0.01 * RATES[1], q)),
    "trained-strong-rates": (200, lambda c, q: c.amplitude_damp(RATES[2], q, RATES[3]).depolarize(RATES[0], q)),
}


@functools.cache
def deep_case(name, n=3, depth=None):
    rng, x, circuit = np.random.default_rng(0), features(2), Circuit(n)
    depth = depth or MODELS[name][0]
    for layer, (a, b) in enumerate(weights(depth, 2)):
        qubit = 1 + layer % (n - 1)
        circuit.ry(a, 0).rx(x[layer % 2] + b, qubit).crx(0.2, qubit, 0).cry(1.0, qubit, 1 + qubit % (n - 1))
        MODELS[name][1](circuit, qubit)
    observables = ["X0", "Z0", "Y0 Z1", *(f"Z{k}" for k in range(1, n))]
    return Case(circuit, *random_inputs(rng, circuit, 2), {"expectation": observables})


@pytest.mark.parametrize("name", MODELS)
def test_three_qubits(backend, precision, name):
    deep_case(name).check_gradients(backend, precision)


@pytest.mark.parametrize(("n", "depth"), [(5, 60), (8, 21)])
@pytest.mark.parametrize("name", ["strong", "resets", "trained-strong-rates"])
def test_states_of_several_warps_and_tiles(backend, name, n, depth):
    deep_case(name, n, depth).check_gradients(backend, "float32")


def test_many_postselections_that_few_runs_pass(engine):
    """The share that passes, 2**-200, is far below the least number of single precision."""
    circuit = Circuit(2).ry(features(1)[0], 0).depolarize(0.25, 0)
    for _ in range(200):
        circuit.h(1).measure(1, postselect=0)
    result = engine.expectation([[0.75]], circuit, ["Z0"])
    np.testing.assert_allclose(to_numpy(result), [[0.75 * np.cos(0.75)]], atol=2 * bound(circuit, engine.precision))
