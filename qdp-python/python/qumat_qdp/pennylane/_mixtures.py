"""Channels and mixed states that the core has no gate for, as unitary operations with spare wires."""

import dataclasses
import math
from typing import Any

import numpy as np
import pennylane as qml

from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS
from qumat_qdp._errors import InvalidInputError


@dataclasses.dataclass(frozen=True)
class Spare:
    """The label of a wire that the tape does not have."""

    number: int


def dilation(matrices: list[Any]) -> tuple[Any, int]:
    """Return a unitary that applies Kraus matrices, and the number of its first wires, which must start in |0>.

    For the matrices stacked as V, it is the reflection [[0, V†], [V, 1 - VV†]], which needs no factoring and so has
    every derivative.
    """
    size, count = qml.math.shape(matrices[0])[-1], len(matrices).bit_length()
    if size << count > 2**MAX_UNITARY_QUBITS:
        raise InvalidInputError(
            f"{len(matrices)} Kraus matrices that are trained, traced or on more than 3 wires take {count} more "
            f"wires, and with its own those may be at most {MAX_UNITARY_QUBITS}"
        )
    zeros = np.zeros((size * (2**count - len(matrices) - 1), size))
    columns = qml.math.concatenate([-np.eye(size, dtype=complex), *matrices, zeros])
    return _identity(size << count, columns) - qml.math.matmul(columns, qml.math.conj(columns.T)), count


def purifications(matrix: Any) -> list[tuple[Any, Any]]:
    """Return two factors, each with amplitudes on twice the wires, whose reduced states add up to a density matrix.

    They come from 4tM = (t + M)² - (t - M)². A square root of M would have no derivative where it lacks full rank.
    """
    *rows, size = qml.math.shape(matrix)[:-1]
    shift, terms = 1 / math.sqrt(size), []
    for sign in 1, -1:
        amplitudes = qml.math.reshape(shift * _identity(size, matrix) + sign * matrix, (*rows, size * size))
        squares = qml.math.sum(qml.math.real(amplitudes * qml.math.conj(amplitudes)), -1)
        terms.append((sign * squares / (4 * shift), amplitudes))
    return terms


def _identity(size: int, like: Any) -> Any:
    return np.eye(size) if qml.math.get_interface(like) == "autograd" else qml.math.convert_like(np.eye(size), like)
