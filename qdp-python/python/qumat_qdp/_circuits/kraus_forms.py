"""The Kraus matrices of a channel with constant rates, which Qiskit knows by no name."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.quantum_info import Pauli

from qumat_qdp._circuits.builder import Gate
from qumat_qdp._errors import InvalidInputError

_MAX_ENTRIES = 1 << 22


def kraus_form(gate: Gate) -> list[NDArray[Any]]:
    """Return the matrices, whose lowest bit is the gate's first qubit."""
    width = len(gate.qubits)
    match gate.name, gate.angles:
        case "kraus", _:
            return list(np.reshape(gate.matrix, (-1, 2**width, 2**width)))
        case "depolarize", (p,):
            _check_size(4**width, width)
            words = list(map("".join, itertools.product("IXYZ", repeat=width)))[1:]
            return _mixture(words, [p / 4**width] * len(words), width)
        case "pauli_error", chances:
            _check_size(len(chances) + 1, width)
            return _mixture([gate.word[k * width : (k + 1) * width] for k in range(len(chances))], chances, width)
        case "amplitude_damp", (gamma, excited):
            return _relaxation(gamma, excited, 1.0)
        case "reset_error", (to_0, to_1):
            gamma = min(to_0 + to_1, 1)
            return _relaxation(gamma, to_1 and to_1 / (to_0 + to_1), math.sqrt(1 - gamma))
        case "phase_damp", (gamma,):
            return _relaxation(0.0, 0.0, math.sqrt(1 - gamma))
    t1, t2, time, excited = gate.angles
    return _relaxation(-math.expm1(-time / t1), excited, math.exp(min(0, time / (2 * t1) - time / t2)))


def _check_size(count: int, width: int) -> None:
    if count * 4**width > _MAX_ENTRIES:
        raise InvalidInputError(f"its Kraus matrices on {width} qubits would have over {_MAX_ENTRIES:,} entries")


def _mixture(words: list[str], chances: Any, width: int) -> list[NDArray[Any]]:
    terms = zip(["I" * width, *words], [1 - math.fsum(chances), *chances], strict=True)
    return [math.sqrt(chance) * Pauli(word[::-1]).to_matrix() for word, chance in terms if chance > 0]


def _relaxation(gamma: float, excited: float, coherence: float) -> list[NDArray[Any]]:
    """Return amplitude damping, after which X and Y shrink by `coherence`."""
    down = [np.diag([1, math.sqrt(1 - gamma)]), np.array([[0, math.sqrt(gamma)], [0, 0]])]
    damping = [math.sqrt(1 - excited) * one for one in down] + [math.sqrt(excited) * one[::-1, ::-1] for one in down]
    products = (flip @ damp for flip in _mixture(["Z"], [(1 - coherence) / 2], 1) for damp in damping)
    return [product for product in products if product.any()]
