"""Exact gates for a matrix, an evolution or a state. The first qubit is an index's lowest bit."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from qiskit.quantum_info import PauliList, SparsePauliOp

from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS, Controls, Gate, prepare_gate, unitary_gate
from qumat_qdp._circuits.expressions import Angle
from qumat_qdp._errors import InvalidInputError


def matrix_gates(matrix: NDArray[Any], qubits: tuple[int, ...]) -> list[Gate]:
    """Return the one gate of a unitary matrix."""
    return [unitary_gate(matrix, qubits)]


def evolution_gates(hermitian: NDArray[Any], time: Angle, qubits: tuple[int, ...]) -> list[Gate]:
    """Return the gates of exp(-i time H). In the basis of H's eigenvectors, only phases depend on the time."""
    if isinstance(time, float) and not np.isfinite(time):
        raise InvalidInputError(f"the time must be finite, got {time}")
    energies, vectors = np.linalg.eigh(hermitian)
    if isinstance(time, float):
        return matrix_gates(vectors * np.exp(-1j * time * energies) @ vectors.conj().T, qubits)
    back = unitary_gate(vectors, qubits)
    phases = []
    for word, weight in enumerate((scipy.linalg.hadamard(len(energies)) @ energies / len(energies)).tolist()):
        places = tuple(qubit for qubit, has_z in _holding(qubits, word) if has_z)
        phases.append(Gate("pauli_rotation", (2 * weight * time,), places, word="Z" * len(places)))
    return [back._replace(inverted=True), *phases, back]


def pauli_evolution_gates(
    z: NDArray[np.bool_], x: NDArray[np.bool_], coefficients: NDArray[Any], time: Angle, qubits: tuple[int, ...]
) -> list[Gate]:
    """Return the gates of exp(-i time H), where H is a sum of Pauli words, each a row of `z` and `x`."""
    gates = []
    for terms in _commuting_groups(z, x):
        support = np.flatnonzero((z[terms] | x[terms]).any(0))
        own_z, own_x, places = z[terms][:, support], x[terms][:, support], tuple(qubits[k] for k in support)
        if len(terms) == 1:
            word = "".join("IXZY"[letter] for letter in 2 * own_z[0] + own_x[0])
            gates.append(Gate("pauli_rotation", (2 * float(coefficients[terms[0]]) * time,), places, word=word))
        elif len(places) <= MAX_UNITARY_QUBITS:
            hermitian = SparsePauliOp(PauliList.from_symplectic(own_z, own_x), coefficients[terms]).to_matrix()
            gates += evolution_gates(hermitian, time, places)
        else:
            raise InvalidInputError(
                f"terms that do not commute span {len(places)} qubits, and the exact exponential is limited to "
                f"{MAX_UNITARY_QUBITS}: decompose the circuit to run its product formula instead"
            )
    return gates


def _commuting_groups(z: NDArray[np.bool_], x: NDArray[np.bool_]) -> list[list[int]]:
    """Return the smallest groups of words such that each word commutes with those of all other groups."""
    # A line for each qubit's Z bits, and then one for each qubit's X bits.
    lines, crossed = np.ascontiguousarray(np.hstack([z, x]).T), np.hstack([x, z])
    groups, is_free = [], np.ones(len(z), bool)
    for first in range(len(z)):
        if is_free[first]:
            groups.append(group := [first])
            is_free[first] = False
            for word in group:
                (joined,) = (is_free & np.logical_xor.reduce(lines[crossed[word]])).nonzero()
                is_free[joined] = False
                group += joined.tolist()
    return groups


def preparing_gates(amplitudes: tuple[Any, ...] | NDArray[Any], qubits: tuple[int, ...]) -> list[Gate]:
    """Return the one gate that puts untouched qubits into a state, whose amplitudes may be expressions."""
    if isinstance(amplitudes, tuple) and any(isinstance(one, complex) for one in amplitudes):
        parts = [(one.real, one.imag) if isinstance(one, complex) else (one, 0.0) for one in amplitudes]
        return [prepare_gate(parts, qubits)]
    return [prepare_gate(amplitudes, qubits)]


def state_gates(amplitudes: NDArray[Any], qubits: tuple[int, ...]) -> list[Gate]:
    """Return gates that turn |0…0> into the state, for qubits that have been reset."""
    gates = []
    for k, qubit in enumerate(qubits):
        pairs = amplitudes.reshape(-1, 2)
        amplitudes = np.hypot(*np.abs(pairs).T)
        for index in np.flatnonzero(amplitudes > np.finfo(float).tiny).tolist():
            low, high = pairs[index] / amplitudes[index]
            gate = unitary_gate([[low, -high.conjugate()], [high, low.conjugate()]], [qubit])
            gates.append(gate._replace(controls=_holding(qubits[k + 1 :], index)))
    return gates[::-1]


def _holding(qubits: tuple[int, ...], index: int) -> Controls:
    return tuple((qubit, bool(index >> k & 1)) for k, qubit in enumerate(qubits))
