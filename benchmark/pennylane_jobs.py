"""Times other work in PennyLane programs on the CPU, on PennyLane's device and with one line swapped for QDP's.

Two jobs are torch's instead: `vmap` over sets of weights, and samples.
Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import scipy.stats
import torch

import measure
import reference
from cases import REFERENCE, Case
from circuit_contenders import pennylane_model, qdp_circuit
from circuits import keep_to_two_cores, random_inputs
from contenders import Call
from noise_contenders import noisy_pennylane_model
from pennylane_swap import print_row
from qumat_qdp import QdpEngine
from qumat_qdp.pennylane import TorchLayer, metric_tensor
from qumat_qdp.torch import expectation, probabilities

SECONDS = 0.5
SHOTS = 1000


class Job(NamedTuple):
    """`make` takes "qdp" or a peer's name, and its call gives an array.

    The `summary` of QDP's first may differ by `tolerance` from that of the `judge`, which by default is the peer.
    """

    make: Callable[[str], Call]
    peer: str
    target: float | None
    tolerance: float = 1e-9
    judge: str | None = None
    summary: Callable[[Any], Any] = np.asarray


def device(name: str, wires: int | None) -> Any:
    """Return a seeded device. QDP's is kept from a GPU."""
    return qml.device(name, wires=wires, seed=0, **({"backend": "cpu"} if name == "qdp" else {}))


def penalty(name: str, qubits: int = 4, rows: int = 32) -> Call:
    """The gradient by the weights of the squared slopes by the inputs, under `jax.jit`."""
    import jax

    jax.config.update("jax_enable_x64", True)
    cpu = jax.devices("cpu")[0]
    x, w = (jax.device_put(array.double().numpy(), cpu) for array in random_inputs(qubits, rows, "cpu")[:2])
    qnode = qml.QNode(pennylane_model, device(name, qubits))
    slopes = jax.grad(lambda x, w: sum(qnode(x, w)).sum())
    step = jax.jit(jax.grad(lambda w, x: (slopes(x, w) ** 2).mean()))
    return lambda: step(w, x).block_until_ready()


def matrices(name: str, wires: int, rows: int = 1) -> Call:
    """A matrix, or a batch of them, between rotations."""
    matrix = scipy.stats.unitary_group.rvs(2**wires, rows, random_state=0)

    @qml.qnode(device(name, wires))
    def qnode() -> Any:
        for wire in range(wires):
            qml.RY(0.3 + wire, wire)
        qml.QubitUnitary(matrix, range(wires))
        return qml.expval(qml.Z(0))

    return qnode


def new_matrices(name: str, wires: int = 18, count: int = 12) -> Call:
    """Matrices on two wires that differ at each call, in a circuit that entangles all the wires."""
    draw = functools.partial(scipy.stats.unitary_group.rvs, 4, count, np.random.default_rng(0))
    matrices = itertools.cycle([draw() for _ in range(200)])

    @qml.qnode(device(name, wires))
    def qnode() -> Any:
        qml.BasicEntanglerLayers(np.ones((1, wires)), range(wires))
        for k, matrix in enumerate(next(matrices)):
            qml.QubitUnitary(matrix, [2 * k % wires, (2 * k + 1) % wires])
        qml.BasicEntanglerLayers(np.ones((1, wires)), range(wires))
        return qml.probs(range(wires - 2, wires))

    return qnode


def new_circuit(name: str, kinds: tuple[str, ...], count: int, with_gradient: bool = False, wires: int = 6) -> Call:
    """Gates of some kinds that are drawn anew at each call, with their wires and angles."""
    rng, gates = np.random.default_rng(0), [getattr(qml, kind) for kind in kinds]

    @qml.qnode(device(name, wires))
    def qnode(angles: Any) -> Any:
        orders = np.argsort(rng.random((count, wires))).tolist()
        for kind, angle, order in zip(rng.integers(len(gates), size=count).tolist(), angles, orders, strict=True):
            gates[kind](*[angle] * gates[kind].num_params, wires=order[: gates[kind].num_wires])
        return [qml.expval(qml.Z(wire)) for wire in range(wires)]

    def gradient() -> Any:
        angles = torch.tensor(rng.uniform(0, 6, count), requires_grad=True)
        return torch.autograd.grad(sum(qnode(angles)), angles)[0]

    return gradient if with_gradient else lambda: qnode(rng.uniform(0, 6, count).tolist())


def sets_of_weights(name: str, qubits: int = 8, rows: int = 32, sets: int = 64) -> Call:
    """The reference model under `torch.vmap` over its weights. The peer has as many rows, all with one set."""
    x, w, _ = (array.double() for array in random_inputs(qubits, rows, "cpu"))
    circuit, stack = qdp_circuit(Case(REFERENCE, qubits, rows, "cpu")), torch.stack([w + k for k in range(sets)])
    if name == "reference":
        return lambda: torch.stack([reference.circuit_expectations(x, own) for own in stack])
    if name == "qdp":
        return functools.partial(torch.vmap(lambda own: expectation(x, circuit, weights=own)), stack)
    return functools.partial(expectation, x.repeat(sets, 1), circuit, weights=w)


def samples(name: str, qubits: int = 8, rows: int = 64) -> Call:
    """Outcomes of the reference model. The peer draws them from QDP's probabilities."""
    x, w, _ = (array.double() for array in random_inputs(qubits, rows, "cpu"))
    circuit = qdp_circuit(Case(REFERENCE, qubits, rows, "cpu"))
    if name == "qdp":
        return functools.partial(
            QdpEngine(precision="float64", backend="cpu").sample, x, circuit, SHOTS, weights=w, seed=0
        )
    generator = torch.Generator().manual_seed(0)
    return lambda: torch.multinomial(probabilities(x, circuit, weights=w), SHOTS, True, generator=generator)


def shares_of_ones(outcomes: Any) -> Any:
    """Return how often each of 8 bits is 1 in each row."""
    return (np.asarray(outcomes)[..., None] >> np.arange(8) & 1).mean(1)


def metric(name: str, qubits: int = 8, layers: int = 4) -> Call:
    """The full metric of layers of RY and CNOT. PennyLane's takes a spare wire."""
    w = qml.numpy.array(np.random.default_rng(0).uniform(0, 6, (layers, qubits)))

    @qml.qnode(device(name, qubits + 1))
    def qnode(w: Any) -> Any:
        for layer in range(layers):
            for wire in range(qubits):
                qml.RY(w[layer, wire], wire)
            for wire in range(qubits - 1):
                qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(0))

    return functools.partial((metric_tensor if name == "qdp" else qml.metric_tensor)(qnode), w)


def gradient_of(model: Callable[[Any, Any], Any], qubits: int, rows: int) -> Call:
    """Return a call that gives the gradient of the results' mean square by the weights."""
    x, w, _ = (array.double() for array in random_inputs(qubits, rows, "cpu"))
    w.requires_grad_()
    return lambda: torch.autograd.grad(model(x, w).square().mean(), w)[0]


def shifted(name: str, qubits: int = 6, rows: int = 128) -> Call:
    """The reference model's gradient by parameter shift, with shots. Small angles keep it well above their noise."""
    qnode = qml.QNode(pennylane_model, device(name, qubits), shots=SHOTS)
    return gradient_of(lambda x, w: torch.stack(qnode(x / 20, w / 20), 1), qubits, rows)


def terms(name: str, qubits: int = 8, count: int = 600) -> Call:
    """The energy of a sum of random words, with shots."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("IXYZ"), (count, qubits), p=[0.55, 0.15, 0.15, 0.15])
    words = [qml.pauli.string_to_pauli_word("".join(word)) for word in letters]
    hamiltonian, w = qml.Hamiltonian(rng.normal(size=count) / count**0.5, words), rng.normal(size=(2, qubits, 3))

    @qml.qnode(device(name, qubits), shots=SHOTS)
    def qnode() -> Any:
        qml.StronglyEntanglingLayers(w, range(qubits))
        return qml.expval(hamiltonian)

    return qnode


def noisy(name: str, qubits: int, rows: int = 256) -> Call:
    """The noisy reference model's gradient."""
    qnode = qml.QNode(noisy_pennylane_model, device(name, qubits))
    return gradient_of(lambda x, w: torch.stack(qnode(x, w), 1), qubits, rows)


def noisy_layer(name: str, qubits: int, rows: int = 256) -> Call:
    """The same in a layer, whose QNode stays on `default.mixed`."""
    qnode = qml.QNode(lambda inputs, w: noisy_pennylane_model(inputs, w), device("default.mixed", qubits))
    x, w, _ = (array.double() for array in random_inputs(qubits, rows, "cpu"))
    layer = (TorchLayer if name == "qdp" else qml.qnn.TorchLayer)(qnode, {"w": w.shape}, {"w": w}).double()
    return lambda: torch.autograd.grad(layer(x).square().mean(), [*layer.parameters()])[0]


SIMPLE = ("RX", "RY", "RZ", "CNOT", "Hadamard")
COMPOSITE = ("IsingXY", "CRot", "SingleExcitation", "DoubleExcitation")
JOBS = {
    "penalty": Job(penalty, "default.qubit", 2),
    "matrix-8": Job(functools.partial(matrices, wires=8), "default.qubit", 1),
    "matrices-200": Job(functools.partial(matrices, wires=2, rows=200), "default.qubit", 1),
    "new-matrices": Job(new_matrices, "default.qubit", 1),
    "new-circuit": Job(functools.partial(new_circuit, kinds=SIMPLE, count=100), "lightning.qubit", 2),
    "new-gradient": Job(
        functools.partial(new_circuit, kinds=SIMPLE, count=100, with_gradient=True), "lightning.qubit", 2
    ),
    "new-composite": Job(functools.partial(new_circuit, kinds=COMPOSITE, count=40), "lightning.qubit", 2),
    "vmap-64": Job(sets_of_weights, "one set", 0.77, judge="reference"),
    "samples": Job(samples, "multinomial", 3, 0.12, summary=shares_of_ones),
    "metric": Job(metric, "default.qubit", 500),
    "shifts": Job(shifted, "default.qubit", 10, 1e-3),
    "terms-600": Job(terms, "default.qubit", 10, 0.2),
    "noisy-4": Job(functools.partial(noisy, qubits=4), "default.mixed", None),
    "noisy-6": Job(functools.partial(noisy, qubits=6), "default.mixed", None),
    "noisy-layer-4": Job(functools.partial(noisy_layer, qubits=4), "default.mixed", None),
}


def main() -> int:
    """Run the command and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()

    keep_to_two_cores()
    print(f"Two CPU threads; PennyLane {qml.__version__}; complex128; ms a call")
    print_row("job", "peer", "its time", "qdp", "speed-up", "target")
    for name in options.jobs:
        job = JOBS[name]
        calls = job.make(job.peer), job.make("qdp")
        expected, result = (job.summary(call()) for call in (job.make(job.judge) if job.judge else calls[0], calls[1]))
        error = np.abs(result - expected).max() if result.shape == expected.shape else np.inf
        if not error <= job.tolerance:
            print(f"{name} gave wrong values, by {error:.1e}")
            return 1
        theirs, ours = (measure.wall_us(call, "cpu", SECONDS) / 1e3 for call in calls)
        verdict = "-" if job.target is None else f">= {job.target} {'yes' if theirs >= job.target * ours else 'NO!'}"
        print_row(name, job.peer, theirs, ours, f"{theirs / ours:.2f}x", verdict)
    return 0


if __name__ == "__main__":
    sys.exit(main())
