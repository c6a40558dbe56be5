"""The data, circuits and plain peers that programs of several interfaces share."""

from collections.abc import Callable

import numpy as np

import noise_contenders
from cases import FEATURE_MAP, SU2, Case
from circuit_expert import Array
from contenders import Call
from qumat_qdp import Circuit
from workloads.libraries import RATE, STEPS, Library, plain
from workloads.program import Ways
from workloads.simulator import signs_of

DAMPING, SHOTS = 0.01, 1000


def uniform(*shape: int, low: float = 0, high: float = 3) -> np.ndarray:
    """Return the same numbers for the same shape and range. Single precision holds them exactly."""
    rng = np.random.default_rng([*shape, round(1000 * (high - low))])
    return rng.uniform(low, high, shape).astype(np.float32).astype(np.float64)


def regression_data(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows of angles, the weights of a Rot for each layer and qubit, and a target for each qubit."""
    x = uniform(case.rows, case.qubits)
    return x, uniform(case.layers, case.qubits, 3, high=6), np.cos(x)


def unit_rows(case: Case) -> np.ndarray:
    """Return rows of real amplitudes."""
    x = uniform(case.rows, 2**case.qubits, low=-1)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def zz_rows(case: Case) -> np.ndarray:
    """Return rows for the ZZ map. Near π its phases are small, so its results are far from those of random states."""
    return uniform(case.rows, case.qubits, low=2.8, high=3.4)


def mean_signs(outcomes: Array) -> np.ndarray:
    """Return the mean of Z for each bit of the first rows' outcomes."""
    first = np.array(outcomes[:64].tolist())
    return signs_of(int(first.max()).bit_length())[first].mean(1)


def ring(circuit: Circuit) -> Circuit:
    """Add the reference model's CNOTs."""
    for k in range(circuit.num_qubits):
        circuit.cx(k, (k + 1) % circuit.num_qubits)
    return circuit


def line(circuit: Circuit, qubits: int) -> Circuit:
    """Add Qiskit's default CNOTs to the first qubits."""
    for k in reversed(range(qubits - 1)):
        circuit.cx(k, k + 1)
    return circuit


def entangling_layers(circuit: Circuit, w: np.ndarray) -> Circuit:
    """Add layers of Rot, each followed by a ring."""
    for layer in w:
        for k, angles in enumerate(layer):
            circuit.rot(*angles, k)
        ring(circuit)
    return circuit


def real_amplitudes(circuit: Circuit, w: np.ndarray) -> Circuit:
    """Add Qiskit's ansatz of that name."""
    for number, layer in enumerate(w):
        line(circuit, len(layer) if number else 0)
        for k, angle in enumerate(layer):
            circuit.ry(angle, k)
    return circuit


def reference_peers(case: Case) -> Ways:
    """Return the training of the reference model."""
    return plain(case, lambda library: library.regression(library.simulator(case), *regression_data(case)))


def noisy_peers(case: Case) -> Ways:
    """Return the training of the noisy reference model."""

    def peer(library: Library) -> Call:
        expert = noise_contenders.Expert(case.qubits, library.xp, library.table)
        return library.regression(expert, *regression_data(case))

    return plain(case, peer, has_gates=False)


def zz_kernel(library: Library, case: Case) -> Callable[[Array], Array]:
    """Return the function from rows to their kernel matrix under the ZZ map."""
    simulator = library.simulator(case, encoding=FEATURE_MAP)
    return lambda x: simulator.fidelities(simulator.zz_states(x))


def ising_terms(qubits: int) -> list[tuple[str, list[int]]]:
    """Return the letters and qubits of an Ising chain's terms, whose coefficients are all -1."""
    return [("ZZ", [k, k + 1]) for k in range(qubits - 1)] + [("X", [k]) for k in range(qubits)]


class Ising:
    """The chain's energy after `real_amplitudes`. Its X terms are diagonal between Hadamard gates."""

    def __init__(self, library: Library, case: Case) -> None:
        self.simulator, signs = library.simulator(case, encoding=SU2), signs_of(case.qubits)
        self.couplings, self.fields, self.hadamards = map(
            library.constant,
            (
                -(signs[:, 1:] * signs[:, :-1]).sum(1),
                -signs.sum(1),
                [np.array([[1, 1], [1, -1]]) / 2**0.5] * case.qubits,
            ),
        )

    def energy(self, w: Array) -> Array:
        """Return the energy for one set of weights."""
        state = self.simulator.from_zero(self.simulator.ry(w))
        return (state**2 * self.couplings + self.simulator.turned(state, self.hadamards) ** 2 * self.fields).sum()

    def times(self, state: Array) -> Array:
        """Return the Hamiltonian times states."""
        turned = self.simulator.turned
        return self.couplings * state + turned(self.fields * turned(state, self.hadamards), self.hadamards)


def natural_gradient_peers(case: Case, start: np.ndarray, is_small: bool = False) -> Ways:
    """Return natural gradient descent on `Ising`, which gives the weights' change.

    A state's derivative by an angle is half the state at π more, so one batch gives the gradient and the metric.
    """

    def peer(library: Library) -> Call:
        ising, count = Ising(library, case), start.size
        shifts = library.constant(np.pi * np.eye(count + 1, count, -1).reshape(-1, *start.shape).swapaxes(0, 1))
        damping = library.constant(DAMPING * np.eye(count))

        def update(w: Array) -> Array:
            states = ising.simulator.from_zero(ising.simulator.ry(w[:, None] + shifts))
            slopes = states[1:] / 2
            gradient = 2 * slopes @ ising.times(states[:1])[0]
            return w - RATE * library.xp.linalg.solve(slopes @ slopes.T + damping, gradient).reshape(w.shape)

        step, first = library.compiled(update, start), library.array(start)

        def descend() -> tuple[np.ndarray]:
            w = first
            for _ in range(STEPS):
                w = step(w)
            return (library.numpy(w) - start,)

        return descend

    return plain(case, peer, is_small=is_small)
