"""Simpler forms of the operations that have no recipe."""

import contextlib
import math
import operator
from typing import Any

import numpy as np
import pennylane as qml

from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import MATRICES
from qumat_qdp._circuits.observables import pauli_sentence
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import on_host


def without_hamiltonians(op: Any) -> Any:
    """Return an operator with a plain sum for each `qml.Hamiltonian`, whose lists have no recipe, or else itself."""
    if isinstance(op, qml.ops.SProd):
        base = without_hamiltonians(op.base)
        return op if base is op.base else qml.ops.SProd(op.scalar, base)
    if not isinstance(op, qml.ops.Sum):
        return op
    operands = [*map(without_hamiltonians, op.operands)]
    is_same = type(op) is qml.ops.Sum and all(map(operator.is_, operands, op.operands))
    return op if is_same else qml.ops.Sum(*operands) if len(operands) > 1 else operands[0] if operands else 0 * qml.I()


def time_of(coefficient: Any) -> Any:
    """Return the t of a coefficient -it, or None if it has a real part."""
    real, time = qml.math.real(coefficient), -qml.math.imag(coefficient)
    if qml.math.is_abstract(coefficient):
        return qml.math.where(real == 0, time, np.nan)
    return None if qml.math.any(real != 0) else time


def parts_of(op: Any) -> list[Any] | None:
    """Return simpler operations, whose parameters PennyLane works out from the values, or None to use the matrix."""
    varies = is_traced(op.data)
    if isinstance(op, qml.BasisState) and not varies:
        # U3(π, 0, π) is X, and this way all bits have one plan.
        angles = math.pi * on_host(op.data[0])
        return [qml.U3(angle, 0.0, angle, wire) for angle, wire in zip(angles, op.wires, strict=True)]
    if isinstance(op, qml.GlobalPhase):
        # Its decomposition is empty.
        raise InvalidInputError("an angle must be a real number, or a batch of them")
    if isinstance(op, qml.QubitUnitary) or (varies and isinstance(op, MATRICES)):
        return None
    if type(op) is qml.ops.Evolution and op.base.pauli_rep is None and not is_traced(op.base.data):
        with contextlib.suppress(InvalidInputError):
            words = {word: np.real_if_close(factor) for word, factor in pauli_sentence(op.base, qml).items()}
            return [qml.ops.Evolution(qml.pauli.PauliSentence(words).operation(), op.data[0])]
    if isinstance(op, qml.ops.Exp):
        return None
    if op.has_decomposition:
        return list(op.decomposition())
    return [qml.ops.Evolution(op.generator(), -op.data[0])] if op.has_generator else None
