"""How states change as some columns of their rows grow: their exact derivatives by the logarithm of a factor.

A tangent may lack a part that only turns its state's global phase, which no fidelity sees.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import density_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._gram.structure import as_real
from qumat_qdp._host_calls import push_forward, run
from qumat_qdp.feature_maps import IQPEmbedding, ZZFeatureMap

Values: TypeAlias = NDArray[Any]
Tangents: TypeAlias = Callable[[slice], Values]
"""Takes the columns that grow."""

_HADAMARD_QUBITS = 4


def of_amplitudes(states: Values, width: int) -> Tangents:
    """Return the tangents of normalised rows, whose amplitudes past `width` are padding."""

    def tangents(columns: slice) -> Values:
        columns = slice(*columns.indices(width))
        result: Values = states * -np.square(np.abs(states[:, columns])).sum(1, keepdims=True)
        result[:, columns] += states[:, columns]
        return result

    return tangents


def of_circuit(engine: QdpEngine, circuit: Circuit, rows: Values, states: Values) -> Tangents:
    """Return the tangents of a circuit's states."""
    if not len(circuit) and (circuit.start == "iqp" or isinstance(circuit.start, IQPEmbedding | ZZFeatureMap)):
        return _of_layers(engine, circuit, rows, states)
    return lambda columns: push_forward(engine, rows, circuit, "", None, (_direction(rows, columns), None))


def of_densities(engine: QdpEngine, circuit: Circuit, rows: Values) -> Tangents:
    """Return the tangents of a circuit's density matrices, as real values."""
    readout = density_spec(circuit)
    return lambda columns: as_real(
        push_forward(engine, rows, circuit, readout, None, (_direction(rows, columns), None))
    )


def _direction(rows: Values, columns: slice) -> Values:
    direction = np.zeros_like(rows)
    direction[:, columns] = rows[:, columns]
    return direction


def _of_layers(engine: QdpEngine, circuit: Circuit, rows: Values, states: Values) -> Tangents:
    """Return the tangents of an entangling encoding, whose closed form is quicker than its gates for large states."""
    start: Any = circuit.start
    n = circuit.num_qubits
    bits = range(n)[::-1] if circuit.order == "big" else range(n)

    def phases(columns: slice) -> Values:
        """Return the tangent of a layer's phase at each amplitude."""
        coefficients = np.zeros(states.shape)
        for qubits, tangent in _rotations_about_z(start, n, rows, _direction(rows, columns)):
            coefficients[:, sum(1 << bits[qubit] for qubit in qubits)] -= tangent * (2 ** (n / 2) / 2)
        return 1j * _hadamard(coefficients)

    if start == "iqp":
        inner = _hadamard(states)
        return lambda columns: _hadamard(phases(columns) * inner)
    field = "reps" if isinstance(start, ZZFeatureMap) else "n_repeats"
    layer = Circuit(n, start=dataclasses.replace(start, **{field: 1}), order=circuit.order)
    first = run(engine, rows, layer, "", None)
    return lambda columns: _through_layers(first, states, phases(columns), getattr(start, field))


def _rotations_about_z(start: Any, n: int, x: Values, dx: Values) -> Iterator[tuple[tuple[int, ...], Values]]:
    """Yield the qubits of each RZ and RZZ in a layer of an entangling encoding, and the tangent of its angle."""
    if isinstance(start, ZZFeatureMap):
        x, dx = x - math.pi, start.alpha * dx
    yield from (((k,), dx[:, k]) for k in range(n))
    pairs: Any = getattr(start, "entanglement", getattr(start, "pattern", None))
    if pairs in (None, "full"):
        pairs = itertools.combinations(range(n), 2)
    elif isinstance(pairs, str):
        pairs = [*itertools.pairwise(range(n)), *[(n - 1, 0)] * (pairs in ("circular", "sca") and n > 2)]
    for column, (j, k) in enumerate(pairs, n):
        if start == "iqp":
            half = dx[:, column] / 2
            yield from (((j,), half), ((k,), half), ((j, k), -half))
        else:
            yield (j, k), dx[:, j] * x[:, k] + x[:, j] * dx[:, k]


def _through_layers(first: Values, last: Values, phases: Values, repeats: int) -> Values:
    """Return the tangent of (D H)^repeats |0>, given the states after the first and the last layer."""
    states, tangent, diagonal = first, phases * first, first * math.sqrt(first.shape[1])
    for layer in range(2, repeats + 1):
        states = last if layer == repeats else diagonal * _hadamard(states)
        tangent = diagonal * _hadamard(tangent) + phases * states
    return tangent


def _hadamard(states: Values) -> Values:
    """Apply H to every qubit. Each step takes the lowest bits, and moves them to the top."""
    shape, n = states.shape, states.shape[1].bit_length() - 1
    for done in range(0, n, _HADAMARD_QUBITS):
        size = 1 << min(_HADAMARD_QUBITS, n - done)
        product = states.reshape(-1, size) @ (scipy.linalg.hadamard(size) / math.sqrt(size))
        states = product.reshape(shape[0], -1, size).swapaxes(1, 2)
    return states.reshape(shape)
