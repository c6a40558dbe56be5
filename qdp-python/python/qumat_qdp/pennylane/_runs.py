"""Runs a tape's operations: the gates in the core, and the matrices between them in the caller's library."""

from typing import Any

import numpy as np

from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import HOST_VALUES, Library, Readout, values_if_known
from qumat_qdp.pennylane._matrices import Matrix
from qumat_qdp.pennylane._measurements import STATES, Run
from qumat_qdp.pennylane._plans import Labels, circuit_of
from qumat_qdp.pennylane._tapes import Gates, Operations


def runner(operations: Operations, labels: Labels, library: Library) -> Run:
    """Return the function that reads out the operations' result."""
    batch_size = operations.batch_size()
    count = 1 if batch_size is None else batch_size
    start, wires, keeps_norm = operations.start, operations.start_wires, operations.keeps_norm
    for gates, matrix in zip(operations.gates, operations.matrices, strict=False):
        if gates.entries or gates is operations.gates[0]:
            start = _in_the_core(gates, start, wires, keeps_norm, count, labels, library)(STATES)
        start, wires, keeps_norm = _applied(matrix, start, labels, library), labels, True
    run = _in_the_core(operations.gates[-1], start, wires, keeps_norm, count, labels, library)

    def read_out(readout: Readout) -> Any:
        result = library.marked(run(readout))
        return result[0] if batch_size is None else result

    return read_out


def _in_the_core(
    gates: Gates, start: Any, start_wires: Labels, keeps_norm: bool, count: int, labels: Labels, library: Library
) -> Run:
    """Return the function that runs gates on `count` rows, from the amplitudes `start` if there are any."""
    (batched, tensors, numbers), xp = gates.values, library.xp
    shared = [library.joined(tensors, ())] if tensors else []
    if numbers:
        shared.append(library.array(np.concatenate(numbers, axis=None) * 1.0))
    weights: Any = None if not shared else shared[0] if len(shared) == 1 else xp.concatenate(shared)
    batched = [library.array(value) if isinstance(value, HOST_VALUES) else value for value in batched]
    rows = library.joined(batched, (count,)) if batched else None
    circuit = circuit_of(tuple(gates.entries), labels, start_wires)
    if start is not None:
        if rows is not None:
            weights = rows if weights is None else xp.concatenate([rows, xp.tile(weights, (count, 1))], 1)
        rows = library.array(start)
        rows = rows if rows.ndim == 2 else xp.tile(rows, (count, 1))
    elif rows is None:
        rows = library.array(np.empty((count, 0)))
    # The core normalises and `default.qubit` does not, which shows in the gradient even where the norm is 1.
    squared_norms = _squared_norms(rows, xp) if keeps_norm else None

    def run(readout: Readout) -> Any:
        result = library.run(circuit, readout, rows, weights)
        if squared_norms is None:
            return result
        return result * (xp.sqrt(squared_norms) if readout is STATES else squared_norms)

    return run


def _squared_norms(rows: Any, xp: Any) -> Any:
    return xp.sum(xp.real(rows * xp.conj(rows)), 1)[:, None]


def _applied(matrix: Matrix, states: Any, labels: Labels, library: Library) -> Any:
    """Return states with the shape (rows, amplitudes) after a matrix."""
    xp, entries, rows = library.xp, library.array(matrix.entries), len(states)
    height, width = entries.shape[-2:]
    wires = [*(wire for wire, _ in matrix.controls), *matrix.wires]
    axes = [1 + labels.index(wire) for wire in wires]
    order = [0, *(axis for axis in range(1, len(labels) + 1) if axis not in axes), *axes]
    bits = (rows, *[2] * len(labels))
    vectors = library.transposed(states.reshape(bits), order).reshape((rows, 2 ** len(labels) // height, height))
    images = library.product(
        vectors[..., :width], xp.conj(entries) if matrix.inverted else xp.swapaxes(entries, -1, -2)
    )
    if matrix.controls:
        branch = sum(value << bit for bit, (_, value) in enumerate(reversed(matrix.controls)))
        is_chosen = np.arange(vectors.shape[1])[:, None] % 2 ** len(matrix.controls) == branch
        images = xp.where(library.array(is_chosen), images, vectors)
    states = library.transposed(images.reshape(bits), np.argsort(order).tolist()).reshape(states.shape)
    return _postselected(states, library) if matrix.postselects else states


def _postselected(states: Any, library: Library) -> Any:
    xp, squares = library.xp, _squared_norms(states, library.xp)
    # Anything less may be the states' rounding, which normalising would make a result of.
    least = (100 * np.finfo(library.precision).eps) ** 2
    if (known := values_if_known(squares)) is not None and (known <= least).any():
        raise InvalidInputError("the outcome that is postselected has the probability 0")
    return states / xp.sqrt(xp.where(squares > least, squares, np.nan) if is_traced(squares) else squares)
