"""The noisy reference model's channels, and its values from dense density matrices in complex128.

Each Rot of the reference model is followed by depolarizing and then amplitude damping, and each CNOT by depolarizing of
its two qubits. This shares only the channels' Kraus matrices with the peers, and nothing with QDP.
"""

import functools
import itertools

import numpy as np
import torch
from torch import Tensor

ONE_QUBIT, DAMPING, TWO_QUBITS = 0.001, 0.002, 0.01
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def words(qubits: int) -> np.ndarray:
    """Return the matrix of each Pauli word. Here and below, the first qubit is the highest bit."""
    return np.array([functools.reduce(np.kron, word) for word in itertools.product(PAULIS, repeat=qubits)])


def depolarizing(p: float, qubits: int) -> np.ndarray:
    """Return the Kraus matrices that give the fully mixed state with probability p."""
    shares = p / 4**qubits + (1 - p) * np.eye(4**qubits)[0]
    return np.sqrt(shares)[:, None, None] * words(qubits)


_DECAY = np.sqrt([[[1, 0], [0, 1 - DAMPING]], [[0, DAMPING], [0, 0]]])
AFTER_ROT = (_DECAY[:, None] @ depolarizing(ONE_QUBIT, 1)).reshape(-1, 2, 2)
NOISY_CNOT = depolarizing(TWO_QUBITS, 2) @ np.eye(4)[[0, 1, 3, 2]]


def expectations(x: Tensor, w: Tensor) -> Tensor:
    """Return each qubit's <Z>. A density matrix has an axis for each qubit, which holds its ket and its bra."""
    (rows, n), on_device = x.shape, functools.partial(torch.tensor, dtype=torch.complex128, device=x.device)
    one, _, y, z = on_device(PAULIS)
    noise, pair = on_device(AFTER_ROT), on_device(NOISY_CNOT).reshape(-1, 2, 2, 2, 2)
    pair = torch.einsum("kabcd,kefgh->aebfcgdh", pair, pair.conj()).reshape(16, 16)

    def turn(generator: Tensor, angle: Tensor) -> Tensor:
        return (angle[..., None, None] / 2).cos() * one - 1j * (angle[..., None, None] / 2).sin() * generator

    def applied(matrix: Tensor, rho: Tensor, *qubits: int) -> Tensor:
        axes, front = [1 + qubit for qubit in qubits], list(range(1, 1 + len(qubits)))
        moved = rho.movedim(axes, front).reshape(rows, 4 ** len(qubits), -1)
        return (matrix.expand(rows, -1, -1) @ moved).reshape(rho.shape).movedim(front, axes)

    rho = (torch.arange(4**n, device=x.device) == 0).to(torch.complex128).expand(rows, -1).reshape(rows, *[4] * n)
    for layer in w:
        for k, (phi, theta, omega) in enumerate(layer):
            kraus = noise @ (turn(z, omega) @ turn(y, theta) @ turn(z, phi) @ turn(y, x[:, k]))[:, None]
            rho = applied(torch.einsum("rkab,rkcd->racbd", kraus, kraus.conj()).reshape(rows, 4, 4), rho, k)
        for k in range(n):
            rho = applied(pair, rho, k, (k + 1) % n)
    diagonal = rho[(slice(None), *[slice(None, None, 3)] * n)].real
    marginals = torch.stack([diagonal.movedim(1 + k, 1).flatten(2).sum(2) for k in range(n)], 1)
    return marginals[..., 0] - marginals[..., 1]
