"""Operations' matrices, in the caller's library and with their gradients."""

import math
from typing import Any, NamedTuple

import autograd.numpy
import numpy as np
import pennylane as qml
from autograd.tracer import Box, getval
from pennylane.ops.qubit.special_unitary import pauli_basis_matrices

from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import FEW_WIRES, matrix_of, parameters_of
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._plans import Labels, Scope

# A matrix on this many wires takes 1 GiB.
_MAX_MATRIX_WIRES = 13


class Matrix(NamedTuple):
    """An operation that the core cannot run, since it is too wide or not unitary."""

    # With the shape (size, size) or (rows, size, size).
    entries: Any
    wires: Labels
    scope: Scope
    normalises: bool = False


def unpacked(value: Any) -> Any:
    """PennyLane makes an array of objects out of a list of autograd's boxes."""
    if type(value) is not np.ndarray or value.dtype != object:
        return value
    return qml.math.stack([unpacked(item) for item in value]) if value.ndim else value.item()


def in_parts(values: Any) -> Any:
    """Return an array with a last axis for the real and the imaginary part."""
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(values, np.complex128).view(np.float64).reshape((*values.shape, 2))
    return qml.math.stack([qml.math.real(values), qml.math.imag(values)], -1)


def has_matrix(op: Any, most_wires: int) -> bool:
    """Return whether an operation has a matrix, on up to so many wires."""
    return (op.has_matrix or op.has_sparse_matrix) and 1 <= len(op.wires) <= most_wires


def dense_matrix(op: Any) -> Any:
    """Return an operation's dense matrix, with its gradient."""
    if not has_matrix(op, _MAX_MATRIX_WIRES):
        advice = ": for terms that do not commute, use TrotterProduct" if isinstance(op, qml.ops.Exp) else ""
        raise InvalidInputError(
            f"it has neither a decomposition nor a matrix on up to {_MAX_MATRIX_WIRES} wires{advice}"
        )
    if type(op) is qml.QubitUnitary and op.has_matrix:
        return unpacked(op.data[0])
    is_boxed = any(isinstance(unpacked(value), Box) for value in parameters_of(op))
    if isinstance(op, qml.SpecialUnitary) and is_boxed:
        return _exponential(1j * autograd.numpy.tensordot(unpacked(op.data[0]), pauli_basis_matrices(len(op.wires)), 1))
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


def distance_from_unitary(matrices: Any) -> float:
    """Return the largest entry of U†U - I. Of a wide matrix, only what that does to one vector is worked out."""
    size = matrices.shape[-1]
    probes = np.eye(size) if size <= 2**FEW_WIRES else np.exp(1j * np.arange(size)[:, None] ** 2)
    with np.errstate(all="ignore"):
        images = (matrices @ probes).conj().swapaxes(-1, -2) @ matrices
        return float(np.abs(images - probes.conj().T).max(initial=0))


def nearest_unitary(matrices: Any) -> Any:
    """Return the unitary factor of matrices that are within 1e-3 of it, by Newton's method."""
    for _ in range(3):
        adjoints = qml.math.conj(qml.math.swapaxes(matrices, -1, -2))
        matrices = 1.5 * matrices - 0.5 * qml.math.matmul(matrices, qml.math.matmul(adjoints, matrices))
    return matrices
