"""Runs a tape's operations: the gates in the core, and any matrices that it cannot take in the caller's library."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._constants import constants_of
from qumat_qdp.pennylane._libraries import HOST_VALUES, STATES, Library, Readout, Run, values_if_known
from qumat_qdp.pennylane._matrices import Matrix
from qumat_qdp.pennylane._plans import Entry, Group, Labels, circuit_of
from qumat_qdp.pennylane._tapes import Gates, Operations

# The rows and the weights of a call.
_Arrays = tuple[Any, Any]


def runner(members: Sequence[Operations], labels: Labels, library: Library, keeps_axis: bool = False) -> Run:
    """Return the function that reads out the result of one tape's operations, or of several tapes' one after another.

    Several must have the same entries and batch size, and nothing but NumPy's values. One without a batch gives no
    axis for the rows, unless it `keeps_axis`.
    """
    operations, labels = members[0], (*labels, *members[0].spares)
    batch_size = operations.batch_size()
    count = 1 if batch_size is None else batch_size
    start, wires = operations.start, operations.start_wires
    # `default.qubit` normalises what it postselects.
    unnormalised = None if operations.postselected else operations.unnormalised
    if unnormalised is not None and len(members) > 1:
        shape = count, unnormalised.shape[-1]
        unnormalised = np.concatenate([np.broadcast_to(one.unnormalised, shape) for one in members])
    for gates, matrix in zip(operations.gates, operations.matrices, strict=False):
        if gates.entries or gates is operations.gates[0]:
            arrays = arrays_of(gates.values, start, count, library)
            start = _in_the_core([gates], arrays, wires, unnormalised, labels, library)(STATES)
        start = unnormalised = _applied(matrix, start, labels, library)
        wires = labels
    gates, terms = operations.gates[-1], []
    for choice in itertools.product(*(options for _, _, options in operations.sums)):
        values = [*map(list, gates.values)]
        for (group, place, _), (_, value) in zip(operations.sums, choice, strict=True):
            values[group][place] = value
        arrays = arrays_of(values, start, count, library) if len(members) == 1 else _stacked(members, count, library)
        factors = [library.array(factor)[..., None] for factor, _ in choice]
        terms.append(
            (factors, _in_the_core([one.gates[-1] for one in members], arrays, wires, unnormalised, labels, library))
        )

    def read_out(readout: Readout) -> Any:
        if operations.sums and readout.shots:
            raise InvalidInputError("with shots, a QubitDensityMatrix must be a constant that JAX does not trace")
        if operations.sums:
            result = sum(math.prod(factors) * run(readout) for factors, run in terms)
        else:
            result = terms[0][1](readout)
        result = library.marked(result)
        return result[0] if batch_size is None and len(members) == 1 and not keeps_axis else result

    return read_out


def arrays_of(values: Sequence[list[Any]], start: Any, count: int, library: Library) -> _Arrays:
    """Return the parameters as `circuit_of` lays them out, for `count` rows that begin as `start` if there is one."""
    (batched, tensors, numbers), xp = values, library.xp
    shared = [library.joined(tensors, ())] if tensors else []
    if numbers:
        joined = np.concatenate(numbers, axis=None) if len(numbers) > 1 else np.ravel(numbers[0])
        shared.append(library.array(joined if joined.dtype.kind == "f" else joined * 1.0))
    weights: Any = None if not shared else shared[0] if len(shared) == 1 else xp.concatenate(shared)
    batched = [library.array(value) if isinstance(value, HOST_VALUES) else value for value in batched]
    rows = library.joined(batched, (count,)) if batched else None
    if start is None:
        return library.array(np.empty((count, 0))) if rows is None else rows, weights
    if rows is not None:
        weights = rows if weights is None else xp.concatenate([rows, xp.tile(weights, (count, 1))], 1)
    rows = library.array(start)
    return rows if rows.ndim == 2 else xp.tile(rows, (count, 1)), weights


def _stacked(members: Sequence[Operations], count: int, library: Library) -> _Arrays:
    rows, weights = zip(*(arrays_of(one.gates[0].values, one.start, count, library) for one in members), strict=True)
    if weights[0] is None:
        return np.concatenate(rows), None
    return np.concatenate(rows), np.repeat(weights, count, 0) if weights[0].ndim == 1 else np.concatenate(weights)


def _in_the_core(
    alike: list[Gates], arrays: _Arrays, start_wires: Labels, unnormalised: Any, labels: Labels, library: Library
) -> Run:
    (rows, weights), xp, entries = arrays, library.xp, alike[0].entries
    # A wider circuit runs as light cones, whose sizes only the core knows.
    amplitudes = rows.shape[0] * 2 ** len(labels) if len(labels) <= MAX_QUBITS else 0
    constants = constants_of(entries, [tuple(gates.constants) for gates in alike], amplitudes, library)
    # The core normalises and `default.qubit` does not, which shows in the gradient even where the norm is 1.
    squared_norms = None if unnormalised is None else _squared_norms(library.array(unnormalised), xp)

    def run(readout: Readout) -> Any:
        more, all_weights = _basis(readout.basis, weights, library) if readout.basis else ([], weights)
        result = library.run(circuit_of((*entries, *more), labels, start_wires, constants), readout, rows, all_weights)
        if squared_norms is None:
            return result
        if not readout.shots:
            return result * (xp.sqrt(squared_norms) if readout is STATES else squared_norms)
        if (known := values_if_known(squared_norms)) is not None and np.abs(known - 1).max() > 1e-3:
            raise InvalidInputError("with shots, the state must have the norm 1")
        return result

    return run


def _basis(operations: Sequence[Any], weights: Any, library: Library) -> tuple[list[Entry], Any]:
    """Return the entries of a change of basis, and the weights with its numbers, which come last."""
    (gates, *others), xp = Operations(operations).gates, library.xp
    if others or gates.values[Group.BATCHED] or gates.values[Group.TENSORS]:
        raise InvalidInputError("an observable that is diagonalised must be constant, and its matrix on up to 10 wires")
    if (numbers := arrays_of(gates.values, None, 1, library)[1]) is None or weights is None:
        return gates.entries, numbers if weights is None else weights
    return gates.entries, xp.concatenate([weights, xp.tile(numbers, (*weights.shape[:-1], 1))], -1)


def _applied(matrix: Matrix, states: Any, labels: Labels, library: Library) -> Any:
    """Return states with the shape (rows, amplitudes) after a matrix."""
    xp, entries, rows = library.xp, library.array(matrix.entries), len(states)
    size, (controls, inverted, _) = entries.shape[-1], matrix.scope
    axes = [1 + labels.index(wire) for wire in (*(wire for wire, _ in controls), *matrix.wires)]
    order = [0, *(axis for axis in range(1, len(labels) + 1) if axis not in axes), *axes]
    bits = (rows, *[2] * len(labels))
    vectors = library.transposed(states.reshape(bits), order).reshape((rows, 2 ** len(labels) // size, size))
    images = library.product(vectors, xp.conj(entries) if inverted else xp.swapaxes(entries, -1, -2))
    if controls:
        branch = sum(value << bit for bit, (_, value) in enumerate(reversed(controls)))
        is_chosen = np.arange(vectors.shape[1])[:, None] % 2 ** len(controls) == branch
        images = xp.where(library.array(is_chosen), images, vectors)
    states = library.transposed(images.reshape(bits), np.argsort(order).tolist()).reshape(states.shape)
    return _postselected(states, library) if matrix.normalises else states


def _postselected(states: Any, library: Library) -> Any:
    xp, squares = library.xp, _squared_norms(states, library.xp)
    # Anything less may be the states' rounding, which normalising would make a result of.
    least = (100 * np.finfo(library.precision).eps) ** 2
    if (known := values_if_known(squares)) is not None and (known <= least).any():
        raise InvalidInputError("the outcome that is postselected has the probability 0")
    return states / xp.sqrt(xp.where(squares > least, squares, np.nan) if is_traced(squares) else squares)


def _squared_norms(amplitudes: Any, xp: Any) -> Any:
    return xp.reshape(xp.sum(xp.real(amplitudes * xp.conj(amplitudes)), -1), (-1, 1))
