"""The noisy reference model in QDP and its peers, in single precision."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import qumat_qdp
from cases import Case
from circuit_contenders import Inputs, Model, _jax_compiler, on_the_rows_device, torch_call
from contenders import Call, NotRun
from noise_reference import AFTER_ROT, DAMPING, NOISY_CNOT, ONE_QUBIT, TWO_QUBITS, depolarizing, words

Array = Any
# Past this many entries in all, a call of default.mixed takes minutes.
_MOST_IN_PENNYLANE = 256 * 4**6
_PAIR_NOISE = list(depolarizing(TWO_QUBITS, 2))


def qdp_circuit(case: Case) -> qumat_qdp.Circuit:
    """Return the model's `Circuit`."""
    n = case.qubits
    x, circuit = qumat_qdp.features(n), qumat_qdp.Circuit(n)
    for layer in qumat_qdp.weights(case.layers, n, 3):
        for k in range(n):
            circuit.ry(x[k], k).rot(*layer[k], k).depolarize(ONE_QUBIT, k).amplitude_damp(DAMPING, k)
        for k in range(n):
            circuit.cx(k, (k + 1) % n).depolarize(TWO_QUBITS, [k, (k + 1) % n])
    return circuit


def qdp_model(case: Case) -> Model:
    """Return QDP's function of x and w in torch, with its check of the rows."""
    circuit = qdp_circuit(case)
    return lambda x, w: qumat_qdp.torch.expectation(x, circuit, weights=w)


def qdp(case: Case, inputs: Inputs) -> Call:
    """QDP through torch."""
    return torch_call(qdp_model(case), case, inputs)


def qdp_in_jax(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """QDP under jax.jit."""
    circuit = qdp_circuit(case)
    return _jax_compiler(lambda x, w: qumat_qdp.jax.expectation(x, circuit, weights=w), case, inputs)


def _transfer_matrix(kraus: np.ndarray) -> np.ndarray:
    """Return what a channel does to the Pauli words' expectation values."""
    size = kraus.shape[-1]
    basis = words(size.bit_length() - 1)
    images = (kraus[:, None] @ basis @ kraus[:, None].conj().swapaxes(-1, -2)).sum(0)
    return np.einsum("iab,jba->ij", basis, images).real / size


class Expert:
    """A state is its 4**n real Pauli expectation values, with a digit for each qubit.

    Each noisy CNOT, with the gates that wait for it, is one 16 x 16 matrix for each row. It acts on the two leading
    digits, and then the first goes last, so that the ring brings each pair to the front in turn.
    """

    def __init__(self, n: int, xp: Any, constant: Callable[[np.ndarray], Array]) -> None:
        self.n, self.xp = n, xp
        start, unit = functools.reduce(np.kron, [[1, 0, 0, 1]] * n), np.eye(4)
        # A rotation that takes Pauli a toward Pauli b is the sum of these times 1, its cosine and its sine.
        parts = [
            [unit - np.diag(a + b), np.diag(a + b), np.outer(b, a) - np.outer(a, b)] for a, b in unit[[[3, 1], [1, 2]]]
        ]
        self.noise, self.cnot, self.start, self.about_y, self.about_z = (
            constant(np.asarray(table, np.float32))
            for table in (_transfer_matrix(AFTER_ROT), _transfer_matrix(NOISY_CNOT), start, *parts)
        )
        self.places_of_z = constant(3 * 4 ** np.arange(n - 1, -1, -1))

    def turn(self, parts: Array, angles: Array) -> Array:
        """Return a rotation's matrix for each angle."""
        angles = angles[..., None, None]
        return parts[0] + self.xp.cos(angles) * parts[1] + self.xp.sin(angles) * parts[2]

    def blocks(self, x: Array, w: Array) -> tuple[Array, Array]:
        """Return each layer's first matrices, which hold both qubits' gates, and those that hold only the target's."""
        about_z = self.turn(self.about_z, w[..., ::2])
        shared = self.noise @ about_z[:, :, 1] @ self.turn(self.about_y, w[..., 1]) @ about_z[:, :, 0]
        gates = shared[:, :, None] @ self.turn(self.about_y, x.T)
        both = gates[:, 0, :, :, None, :, None] * gates[:, 1, :, None, :, None, :]
        later = self.cnot.reshape(64, 4) @ gates[:, 2:]
        return self.cnot @ both.reshape(len(w), len(x), 16, 16), later.reshape(len(w), self.n - 2, len(x), 16, 16)

    def layer(self, state: Array, blocks: tuple[Array, Array]) -> Array:
        """Return the state after a layer."""
        (first, later), rows = blocks, len(state)
        for block in first, *later, self.cnot:
            state = (block @ state.reshape(rows, 16, -1)).reshape(rows, 4, -1).swapaxes(1, 2)
        return state.reshape(rows, -1)

    def __call__(self, x: Array, w: Array) -> Array:
        state, blocks = self.xp.broadcast_to(self.start, (len(x), 4**self.n)), self.blocks(x, w)
        if self.xp is torch:
            return functools.reduce(self.layer, zip(*blocks, strict=True), state)[:, self.places_of_z]
        import jax

        return jax.lax.scan(lambda state, step: (self.layer(state, step), None), state, blocks)[0][:, self.places_of_z]


def eager_torch(case: Case, inputs: Inputs) -> Call:
    """Expert code in eager torch."""
    return torch_call(Expert(case.qubits, torch, lambda table: torch.tensor(table, device=case.backend)), case, inputs)


def jitted_jax(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Expert code under jax.jit, with a scan over the layers."""
    import jax

    on_device = functools.partial(jax.device_put, device=jax.devices(case.backend)[0])
    return _jax_compiler(Expert(case.qubits, jax.numpy, on_device), case, inputs)


def default_mixed(case: Case, inputs: Inputs) -> Call:
    """PennyLane's simulator of mixed states under torch, on the whole batch."""
    if case.rows * 4**case.qubits > _MOST_IN_PENNYLANE or case.qubits > 6:
        raise NotRun("too slow at this size")
    import pennylane as qml

    device = qml.device("default.mixed", wires=case.qubits)
    qnode = qml.QNode(noisy_pennylane_model, device, interface="torch", diff_method="backprop")
    return on_the_rows_device(torch_call(lambda x, w: torch.stack(qnode(x, w), 1), case, inputs), inputs.x)


def noisy_pennylane_model(x: Array, w: Array) -> list[Any]:
    """The model as a quantum function of a row or a batch."""
    import pennylane as qml

    n = w.shape[1]
    for layer in w:
        for k in range(n):
            qml.RY(x[..., k], k)
            qml.Rot(*layer[k], k)
            qml.DepolarizingChannel(ONE_QUBIT * 3 / 4, k)
            qml.AmplitudeDamping(DAMPING, k)
        for k in range(n):
            qml.CNOT([k, (k + 1) % n])
            qml.QubitChannel(_PAIR_NOISE, [k, (k + 1) % n])
    return [qml.expval(qml.Z(k)) for k in range(n)]


CONTENDERS = {
    "QDP": qdp,
    "QDP in JAX": qdp_in_jax,
    "jax.jit": jitted_jax,
    "torch": eager_torch,
    "default.mixed": default_mixed,
}
# These give a function that compiles the call, in place of the call.
COMPILED = ("QDP in JAX", "jax.jit")
