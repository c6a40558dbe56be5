"""PennyLane programs, on its own devices and with one line changed for QDP."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch

from cases import Case
from circuit_contenders import on_the_rows_device, pennylane_model
from circuit_expert import Array
from contenders import Call, NotRun
from noise_contenders import noisy_pennylane_model
from qumat_qdp.pennylane import TorchLayer, metric_tensor
from workloads import models
from workloads.libraries import RATE, STEPS, Function, Jax, Library, Torch, plain
from workloads.models import SHOTS, regression_data, uniform
from workloads.program import QDP, Ways, left_to_qdp, program

DEFAULT, LIGHTNING, MIXED, JITTED = "default.qubit", "lightning.qubit", "default.mixed", "default.qubit under jit"
SIMPLE = ("RX", "RY", "RZ", "CNOT", "Hadamard")
COMPOSITE = ("IsingXY", "CRot", "SingleExcitation", "DoubleExcitation")


def device(name: str, case: Case) -> Any:
    """Return a seeded device."""
    if name == QDP:
        return qml.device("qdp", wires=case.qubits, seed=0, backend=left_to_qdp(case))
    return qml.device(name, wires=case.qubits, seed=0)


def on_each(way: Callable[[str], Call], *peers: str) -> Ways:
    """Return a program's ways, from a function of the device's name."""
    return {name: functools.partial(way, name) for name in (QDP, *peers)}


def where_it_runs(call: Call, name: str, case: Case) -> Call:
    """Return a call of a device with torch tensors."""
    return on_the_rows_device(call, torch.empty(0, device=case.backend)) if name in (DEFAULT, MIXED) else call


def qnode_training(function: Function, case: Case, name: str) -> Call:
    """Return the training of a QNode in torch. `lightning.qubit` takes host tensors, and one adjoint pass a row."""
    options = {"diff_method": "adjoint", "device_vjp": True} if name == LIGHTNING else {}
    qnode, library = qml.QNode(function, device(name, case), **options), Torch("cpu" if options else case.backend)
    training = library.regression(lambda x, w: torch.stack(qnode(x, w), 1).float(), *regression_data(case))
    return where_it_runs(training, name, case)


def jitted_training(case: Case, training: Callable[[Jax, Any], Call]) -> Ways:
    """Return the way of `default.qubit` under `jax.jit`, where it is on the CPU."""

    def way() -> Call:
        try:
            return training(Jax("cpu"), device(DEFAULT, case))
        except AttributeError as error:
            raise NotRun(f"this PennyLane does not work with this JAX: {error}") from None

    return {JITTED: way} if case.backend == "cpu" else {}


@program(8, 256, most_rows={LIGHTNING: 4})
def device_classifier(case: Case) -> Ways:
    """Re-uploading model on the device."""

    def in_jax(library: Jax, simulator: Any) -> Call:
        qnode = qml.QNode(pennylane_model, simulator)
        return library.regression(lambda x, w: library.xp.stack(qnode(x, w), 1), *regression_data(case))

    ways = on_each(functools.partial(qnode_training, pennylane_model, case), DEFAULT, LIGHTNING)
    return ways | jitted_training(case, in_jax) | models.reference_peers(case)


@program(8, 256)
def torch_layer(case: Case) -> Ways:
    """Re-uploading model in TorchLayer."""
    x, w, y = regression_data(case)

    def way(name: str) -> Call:
        qnode = qml.QNode(lambda inputs, w: pennylane_model(inputs, w), device(DEFAULT, case))
        kind = TorchLayer if name == QDP else qml.qnn.TorchLayer
        layer = kind(qnode, {"w": w.shape}, {"w": torch.tensor(w, dtype=torch.float32)})
        return where_it_runs(Torch(case.backend).layer_regression(layer, x, y), name, case)

    return on_each(way, DEFAULT) | models.reference_peers(case)


@program(4, 256, layers=2)
def device_noise(case: Case) -> Ways:
    """Noise on every gate, on the device."""
    return on_each(functools.partial(qnode_training, noisy_pennylane_model, case), MIXED) | models.noisy_peers(case)


def ising_qnode(name: str, case: Case) -> Any:
    """Return the energy of `models.Ising`."""
    terms = [functools.reduce(qml.prod, map(getattr(qml, word[0]), on)) for word, on in models.ising_terms(case.qubits)]
    hamiltonian = qml.Hamiltonian([-1.0] * len(terms), terms)

    @qml.qnode(device(name, case))
    def energy(w: Array) -> Any:
        for layer in range(len(w)):
            for k in reversed(range(case.qubits - 1 if layer else 0)):
                qml.CNOT([k, k + 1])
            for k in range(case.qubits):
                qml.RY(w[layer, k], k)
        return qml.expval(hamiltonian)

    return energy


@program(16, 1, tiny=(3, 1))
def device_vqe(case: Case) -> Ways:
    """VQE with PennyLane's optimizer."""
    start = uniform(case.layers, case.qubits)

    def way(name: str) -> Call:
        energy, optimizer = ising_qnode(name, case), qml.GradientDescentOptimizer(RATE)

        def descend() -> tuple[Array, Array]:
            w = qml.numpy.array(start)
            for _ in range(STEPS):
                before, (w, value) = w, optimizer.step_and_cost(energy, w)
            return value, (before - w) / RATE

        return descend

    return on_each(way, LIGHTNING) | plain(
        case, lambda library: library.training(models.Ising(library, case).energy, start)
    )


@program(4, 1, layers=3, tiny=(2, 1))
def device_metric(case: Case) -> Ways:
    """QNGOptimizer with the full metric."""
    start = uniform(case.layers, case.qubits)

    def way(name: str) -> Call:
        energy = ising_qnode(name, case)
        metric = (metric_tensor if name == QDP else qml.adjoint_metric_tensor)(energy)

        def descend() -> tuple[Array]:
            w, optimizer = qml.numpy.array(start), qml.QNGOptimizer(RATE, lam=models.DAMPING)
            for _ in range(STEPS):
                w = optimizer.step(energy, w, metric_tensor_fn=metric)
            return (w - start,)

        return descend

    return on_each(way, DEFAULT) | models.natural_gradient_peers(case, start, is_small=True)


@program(4, 128, layers=2, tiny=(2, 64), tolerance=0.08)
def device_shots(case: Case) -> Ways:
    """A gradient by parameter shift, with shots.

    The plain peers run all the shifts as one batch, and draw each qubit's count apart.
    """
    x, w, y = regression_data(case)
    x, w, y = x / 6, w / 12, y - 2

    def way(name: str) -> Call:
        qnode = qml.QNode(pennylane_model, device(name, case), shots=SHOTS)
        rows, targets, weights = torch.tensor(x), torch.tensor(y), torch.tensor(w, requires_grad=True)
        return lambda: torch.autograd.grad((torch.stack(qnode(rows, weights), 1) - targets).square().mean(), weights)

    def peer(library: Library) -> Call:
        simulator, steps = library.simulator(case), np.eye(w.size).reshape(-1, *w.shape) * np.pi / 2

        def gradient(x: Array, w: Array, y: Array, shifts: Array) -> tuple[Array]:
            exact = library.vmap(lambda own: simulator(x, own))(w + shifts)
            values = 2 * library.counts(library.xp.clip((1 + exact) / 2, 0, 1), SHOTS) / SHOTS - 1
            up, down = values[1:].reshape(2, -1, *y.shape)
            return (((up - down) * (values[0] - y)).mean((1, 2)).reshape(w.shape),)

        return library.call(gradient, x, w, y, np.concatenate([0 * steps[:1], steps, -steps]))

    return on_each(way, DEFAULT) | plain(case, peer, is_small=True)


def search(kinds: tuple[str, ...], count: int, case: Case, with_gradient: bool = False) -> Ways:
    """Return ways that score a circuit for each row. Its gates, wires and angles are drawn anew at each call."""
    gates, wires = [getattr(qml, kind) for kind in kinds], case.qubits

    def way(name: str) -> Call:
        rng = np.random.default_rng(0)

        @qml.qnode(device(name, case))
        def qnode(angles: Any) -> Any:
            orders = np.argsort(rng.random((count, wires))).tolist()
            for kind, angle, order in zip(rng.integers(len(gates), size=count).tolist(), angles, orders, strict=True):
                gates[kind](*[angle] * gates[kind].num_params, wires=order[: gates[kind].num_wires])
            return [qml.expval(qml.Z(wire)) for wire in range(wires)]

        def score() -> Array:
            if not with_gradient:
                return qnode(rng.uniform(0, 6, count).tolist())
            angles = torch.tensor(rng.uniform(0, 6, count), requires_grad=True)
            return torch.autograd.grad(sum(qnode(angles)), angles)[0]

        return lambda: (np.array([np.asarray(score()) for _ in range(case.rows)]),)

    return on_each(way, LIGHTNING)


@program(6, 8, tiny=(4, 2), tolerance=1e-9)
def new_circuits(case: Case) -> Ways:
    """A new circuit of 100 gates at each call."""
    return search(SIMPLE, 100, case)


@program(6, 8, tiny=(4, 2), tolerance=1e-9)
def new_gradients(case: Case) -> Ways:
    """A new circuit and its gradient at each call."""
    return search(SIMPLE, 100, case, with_gradient=True)


@program(6, 8, tiny=(4, 2), tolerance=1e-9)
def new_composites(case: Case) -> Ways:
    """A new circuit of 40 composite gates at each call."""
    return search(COMPOSITE, 40, case)
