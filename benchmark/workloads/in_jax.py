"""Programs that train through `qumat_qdp.jax`, with each step under `jit`."""

import numpy as np

from cases import SU2, Case
from circuit_contenders import qdp_circuit
from circuit_expert import Array
from contenders import Call
from qumat_qdp import Circuit, weights
from qumat_qdp.jax import expectation, probabilities
from workloads import models
from workloads.libraries import Function, Jax, Library, plain
from workloads.models import uniform
from workloads.program import QDP, Ways, program
from workloads.simulator import signs_of


@program(10, 256)
def jax_classifier(case: Case) -> Ways:
    """Re-uploading model."""
    circuit, data = qdp_circuit(case), models.regression_data(case)
    return {
        QDP: lambda: Jax(case.backend).regression(lambda x, w: expectation(x, circuit, weights=w), *data),
        **models.reference_peers(case),
    }


@program(18, 1, tiny=(4, 1))
def qaoa(case: Case) -> Ways:
    """QAOA for the largest cut of a cubic graph.

    The peers hold the cost as one diagonal.
    """
    n, start = case.qubits, uniform(case.layers, 2, high=0.6)
    edges = [(k, (k + 1) % n) for k in range(n)] + [(k, k + n // 2) for k in range(n // 2)]
    circuit, cost = Circuit(n), {f"Z{j} Z{k}": 1 / len(edges) for j, k in edges}
    for k in range(n):
        circuit.h(k)
    for gamma, beta in weights(*start.shape):
        for j, k in edges:
            circuit.rzz(gamma, j, k)
        for k in range(n):
            circuit.rx(beta, k)

    def peer(library: Library) -> Call:
        simulator, xp, signs = library.simulator(case), library.xp, signs_of(n)

        def loss(w: Array, diagonal: Array) -> Array:
            def layer(state: Array, gamma: Array, *blocks: Array) -> Array:
                return simulator.apply(state * (xp.cos(gamma * diagonal) - 1j * xp.sin(gamma * diagonal)), blocks)

            mixers = simulator.merged(simulator.rx(xp.broadcast_to(w[:, 1:], (len(w), n))))
            state = simulator.repeat(layer, xp.ones_like(diagonal) * 2 ** (-n / 2) + 0j, [w[:, 0] / 2, *mixers])
            return (simulator.probabilities(state) * diagonal).sum() / len(edges)

        return library.training(loss, start, sum(signs[:, j] * signs[:, k] for j, k in edges)[None])

    return {
        QDP: lambda: Jax(case.backend).training(lambda w: expectation(None, circuit, [cost], weights=w).sum(), start),
        **plain(case, peer),
    }


@program(14, 1, layers=8, tiny=(3, 1))
def born_machine(case: Case) -> Ways:
    """Born machine of RY and CZ."""
    n, start, circuit = case.qubits, uniform(case.layers, case.qubits), Circuit(case.qubits)
    for number, layer in enumerate(weights(*start.shape)):
        for k in range(n - 1 if number else 0):
            circuit.cz(k, k + 1)
        for k, angle in enumerate(layer):
            circuit.ry(angle, k)
    bell = np.exp(-(np.linspace(-3, 3, 2**n) ** 2))

    def training(library: Library, model: Function) -> Call:
        return library.training(lambda w, target: ((model(w) - target) ** 2).sum(), start, bell / bell.sum())

    def peer(library: Library) -> Call:
        simulator, signs = library.simulator(case), signs_of(n)
        flips = library.constant(np.maximum(signs[:, 1:], signs[:, :-1]).prod(1))

        def layer(state: Array, *blocks: Array) -> Array:
            return simulator.apply(state * flips, blocks)

        def model(w: Array) -> Array:
            u = simulator.ry(w)
            return simulator.repeat(layer, simulator.product(u[:1]), simulator.merged(u[1:])) ** 2

        return training(library, model)

    return {
        QDP: lambda: training(Jax(case.backend), lambda w: probabilities(None, circuit, weights=w)),
        **plain(case, peer),
    }


@program(8, 256, layers=6)
def autoencoder(case: Case) -> Ways:
    """Autoencoder of amplitudes.

    It learns to leave its two highest qubits in |00>.
    """
    n, x, start = case.qubits, models.unit_rows(case), uniform(case.layers, case.qubits)
    circuit = models.real_amplitudes(Circuit(n, start="amplitude"), weights(*start.shape))

    def loss(w: Array, x: Array) -> Array:
        return 1 - probabilities(x, circuit, [n - 2, n - 1], weights=w)[:, 0].mean()

    def peer(library: Library) -> Call:
        simulator = library.simulator(case, encoding=SU2)

        def loss(w: Array, x: Array) -> Array:
            u = simulator.ry(w)
            return 1 - (simulator.layers(simulator.turned(x, u[0]), u[1:])[:, : 2 ** (n - 2)] ** 2).sum(1).mean()

        return library.training(loss, start, x)

    return {QDP: lambda: Jax(case.backend).training(loss, start, x), **plain(case, peer)}
