"""The matrices of the operations that the core cannot run, in the caller's library and with their gradients."""

import math
from typing import Any, NamedTuple

import autograd.numpy
import numpy as np
import pennylane as qml
from autograd.tracer import Box, getval

from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import matrix_of, parameters_of
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import on_host
from qumat_qdp.pennylane._plans import Labels, WireControls

# A matrix on this many wires takes 1 GiB.
_MAX_MATRIX_WIRES = 13


class Matrix(NamedTuple):
    """An operation that the core cannot run. A single column prepares a state on wires that are still in |0>."""

    # With the shape (height, width) or (rows, height, width).
    entries: Any
    wires: Labels
    controls: WireControls
    inverted: bool
    postselects: bool = False


def unpacked(value: Any) -> Any:
    """PennyLane makes an array of objects out of a list of autograd's boxes."""
    if type(value) is not np.ndarray or value.dtype != object:
        return value
    return qml.math.stack([unpacked(item) for item in value]) if value.ndim else value.item()


def normalised(amplitudes: Any) -> Any:
    squares = qml.math.real(amplitudes * qml.math.conj(amplitudes))
    return amplitudes / qml.math.sqrt(qml.math.sum(squares, -1))[..., None]


def _has_matrix(op: Any, most_wires: int) -> bool:
    return (op.has_matrix or op.has_sparse_matrix) and 1 <= len(op.wires) <= most_wires


def dense_matrix(op: Any) -> Any:
    """Return an operation's dense matrix, with its gradient."""
    if not _has_matrix(op, _MAX_MATRIX_WIRES):
        advice = ": for terms that do not commute, use TrotterProduct" if isinstance(op, qml.ops.Exp) else ""
        raise InvalidInputError(
            f"it has neither a decomposition nor a matrix on up to {_MAX_MATRIX_WIRES} wires{advice}"
        )
    is_boxed = any(isinstance(unpacked(value), Box) for value in parameters_of(op))
    if isinstance(op, qml.SpecialUnitary) and is_boxed:
        raise InvalidInputError("autograd cannot differentiate its matrix: use torch or JAX, or ArbitraryUnitary")
    if isinstance(op, qml.BlockEncode) and is_torch_tensor(op.data[0]) and is_traced(op.data[0]):
        raise InvalidInputError("PennyLane drops part of its gradient under torch: use autograd or JAX")
    if isinstance(op, qml.ops.Exp) and is_boxed:
        factor = autograd.numpy.reshape(
            op.coeff if isinstance(op.coeff, Box) else np.asarray(op.coeff), (*qml.math.shape(op.coeff), 1, 1)
        )
        return _exponential(factor * qml.matrix(op.base, wire_order=op.wires))
    matrix = unpacked(matrix_of(op)) if op.has_matrix else op.sparse_matrix().toarray()
    if matrix.shape[-1] != 2 ** len(op.wires):
        raise InvalidInputError("it does not act on qubits")
    # A matrix that was typed with four digits passes.
    if (
        isinstance(op, qml.QubitUnitary)
        and not is_traced(matrix)
        and not distance_from_unitary(on_host(matrix)) <= 1e-3
    ):
        raise InvalidInputError(
            "the matrix is not unitary. If qml.metric_tensor made it from a gate's generator, use "
            "qml.adjoint_metric_tensor"
        )
    return matrix


def _exponential(matrices: Any) -> Any:
    """Return exp of autograd's matrices, which it has no rule for, by scaling, a Taylor series and squaring."""
    norm = float(np.abs(getval(matrices)).sum(-1).max())
    squarings = max(math.frexp(norm)[1] + 1, 0)
    scaled, identity = matrices / 2.0**squarings, np.eye(matrices.shape[-1])
    result = identity
    for power in range(16, 0, -1):
        result = identity + autograd.numpy.matmul(scaled, result) / power
    for _ in range(squarings):
        result = autograd.numpy.matmul(result, result)
    return result


def small_constant_matrix(op: Any) -> Any:
    """Return a small operation's matrix if no gradient passes through it. `default.qubit` prefers a matrix too."""
    if not _has_matrix(op, MAX_UNITARY_QUBITS) or is_traced(parameters_of(op)) or is_traced(matrix := dense_matrix(op)):
        return None
    return np.asarray(on_host(matrix), np.complex128)


def distance_from_unitary(matrices: Any) -> float:
    """Return the largest entry of U†U - I. Of a wide matrix, only what that does to one vector is worked out."""
    size = matrices.shape[-1]
    probes = np.eye(size) if size <= 2**MAX_UNITARY_QUBITS else np.exp(1j * np.arange(size)[:, None] ** 2)
    with np.errstate(all="ignore"):
        return float(np.abs(matrices.conj().swapaxes(-1, -2) @ (matrices @ probes) - probes).max(initial=0))
