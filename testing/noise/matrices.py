"""Noisy circuits with prepared states, and with matrices that are large or made of expressions."""

import functools

import numpy as np
import torch

from circuits.generate import random_unitary
from noise.generate import RATES, random_inputs, random_noisy_circuit, random_read_outs
from noise.support import Case
from qumat_qdp import Circuit, features, weights

X = features(3)


def parts(values):
    return np.stack([values.real, values.imag], -1)


def amplitudes(rng, kind):
    return {
        "constants": rng.standard_normal((3, 2)) @ [1, 1j],
        "row": X,
        "weights": weights(4, 2, name="amplitudes"),
        "formulas": [[np.sin(X[0]), RATES[0]], [0.5, X[1] * RATES[1]], [0, -1]],
    }[kind]


def formulas(rng, size):
    """The entries of a unitary matrix with one phase that depends on the row and on a weight."""
    left, right = random_unitary(rng, size), random_unitary(rng, size)
    angle, turning = X[2] * RATES[2], np.outer(left[:, 0], right[0])
    return parts(left @ right - turning) + parts(turning) * np.cos(angle) + parts(1j * turning) * np.sin(angle)


class WithMatrices(Case):
    """Its block "matrix" is made from phases, since a gradient is defined only along unitary matrices."""

    def __init__(self, seed, n, size, prepared, noisy=True, **options):
        rng, options = np.random.default_rng(seed), options if noisy else options | {"channels": ()}
        qubits, circuit = rng.permutation(n).tolist(), Circuit(n, order=["little", "big"][seed % 2])
        self.left, self.right = (torch.tensor(random_unitary(rng, size)) for _ in range(2))
        # The state is prepared after other qubits have had noise, and in turn under a control or a condition.
        circuit.ry(1.1, qubits[2]).amplitude_damp(0.25, qubits[2]) if noisy else circuit.ry(1.1, qubits[2])
        where = [{}, {"controls": qubits[2:3]}, {"when": {0: 0}}][seed % 3]
        if "when" in where:
            circuit.measure(qubits[2])
        circuit.append(Circuit(2).prepare(amplitudes(rng, prepared), [0, 1]), qubits[:2], **where)
        circuit.append(random_noisy_circuit(rng, n, 3, **options))
        trained = Circuit(size).unitary(weights(2**size, 2**size, 2, name="matrix"), range(size))
        when = {circuit.num_bits - 1: 1} if circuit.num_bits else None
        circuit.append(trained, rng.permutation(n)[:size], when=when)
        circuit.unitary(random_unitary(rng, min(n, 5)), rng.permutation(n)[:5])
        circuit.append(Circuit(2).unitary(formulas(rng, 2), [0, 1]), qubits[1:3], controls=qubits[: seed % 2])
        circuit.append(random_noisy_circuit(rng, n, 2, **options | {"measurements": 0, "postselections": 0}))
        circuit.append(trained.inverse(), rng.permutation(n)[:size])
        x, blocks = random_inputs(rng, circuit, 2)
        super().__init__(
            circuit, x, blocks | {"matrix": blocks["matrix"][0, :, 0]}, random_read_outs(rng, circuit, 2, n)
        )

    def named(self, blocks):
        named = super().named(blocks)
        phases = named["matrix"]
        left, right = self.left.to(phases.device), self.right.to(phases.device)
        matrix = left * torch.exp(1j * phases.double())[..., None, :] @ right
        return named | {"matrix": torch.stack([matrix.real, matrix.imag], -1).to(phases.dtype)}


_made = functools.cache(WithMatrices)
# Each makes a case, by its name.
WITH_MATRICES = {
    "matrices-3": functools.partial(_made, 0, 3, 1, "row"),
    "matrices-3-measured": functools.partial(_made, 1, 3, 2, "formulas", measurements=1),
    "matrices-4-postselected": functools.partial(_made, 2, 4, 3, "weights", measurements=1, postselections=1),
    "matrices-4-noiseless": functools.partial(_made, 5, 4, 2, "row", noisy=False, measurements=1),
    "matrices-5": functools.partial(_made, 3, 5, 5, "constants"),
    "matrices-6": functools.partial(_made, 4, 6, 2, "weights", measurements=1),
    "matrices-8": functools.partial(_made, 6, 8, 6, "formulas"),
}
