"""The derivatives by the scales of a matrix of fidelities that is a product of factors."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from qumat_qdp._circuits.readouts import whole_density_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._gram.factors import contraction
from qumat_qdp._gram.structure import Factor, Shape, Structure, as_real, inputs_of, rows_of
from qumat_qdp._gram.tiles import refuse_low_limit
from qumat_qdp._host_calls import Derived, push_forward, run
from qumat_qdp.sklearn._tangents import Values

# A tile's terms stay in the processor's cache if they have so many entries in all.
_TILE_ENTRIES = 1 << 17
_FEWEST_ROWS = 24
# Up to so many qubits, real products of density matrices are quicker than complex ones of states.
_MOST_DENSITY_QUBITS = 2


class _Block(NamedTuple):
    """A shape's numbers for some rows, with the shape (members, rows, numbers), and any number of tangents of those."""

    values: Values
    tangents: Values


class _Term(NamedTuple):
    """A shape in a factor, and how its features move."""

    factor: Factor
    shape: Shape
    moving: Values
    """Whether each feature of each member moves, for each tangent."""
    scales: Values
    """The scale that each tangent of each member is for."""

    @property
    def readout(self) -> str:
        is_small = self.factor.kind == "states" and self.shape.num_qubits <= _MOST_DENSITY_QUBITS
        return whole_density_spec(self.shape.num_qubits) if is_small or self.factor.kind == "densities" else ""

    @property
    def row_bytes(self) -> int:
        return 16 * (1 + len(self.moving)) * self.shape.members << (2 if self.readout else 1) * self.shape.num_qubits


def shape_values(engine: QdpEngine, shape: Shape, readout: str, inputs: Values, moving: Any = None) -> Values:
    """Return each member's state or density matrix or, given which features grow, its tangent. The rows are good."""
    rows, circuit = rows_of(shape, inputs, functools.partial(np.take, axis=1)), Derived(shape.spec, shape.num_qubits)
    if moving is None:
        values = run(engine, rows, circuit, readout, None)
    else:
        values = push_forward(engine, rows, circuit, readout, None, (rows * np.tile(moving, (len(inputs), 1)), None))
    values = (as_real(values) if readout else values).reshape(len(inputs), shape.members, -1).swapaxes(0, 1)
    return np.ascontiguousarray(values * np.array(shape.scales)[:, None, None] if shape.scales else values)


def with_constants(structure: Structure, rows: Values) -> Values:
    """Return what the shapes of a circuit without weights read."""
    inputs: Values = inputs_of(np, rows, [np.array(structure.constants, float)])
    return inputs


def fill_for_factors(
    out: Values, structure: Structure, width: int, engine: QdpEngine, budget: int, rows_in: Callable[[slice], Values]
) -> None:
    """Apply the product rule, a tile at a time."""
    count, groups = out.shape[1], [[_term(f, shape, width, len(out)) for shape in f.shapes] for f in structure.factors]
    terms = [term for group in groups for term in group]
    targets = np.concatenate([np.empty(0, int), *(term.scales.ravel() for term in terms)])
    if not len(targets):
        return out.fill(0)
    sums = scipy.sparse.csr_array((np.ones(len(targets)), (targets, np.arange(len(targets)))), (len(out), len(targets)))
    row_bytes, planes = sum(term.row_bytes for term in terms), len(targets) + sum(t.shape.members for t in terms)

    def needed(side: int) -> int:
        return 8 * side * row_bytes + 8 * (6 * planes + len(out)) * side * side

    refuse_low_limit(budget, needed(1))
    side = min(count, max(_FEWEST_ROWS, math.isqrt(_TILE_ENTRIES // planes)))
    while needed(side) > budget:
        side //= 2

    @functools.lru_cache((budget - needed(side)) // (side * row_bytes) + 1)
    def blocks_from(start: int) -> list[list[_Block]]:
        inputs = with_constants(structure, rows_in(slice(start, min(start + side, count))))
        return [[_block(engine, term, inputs) for term in group] for group in groups]

    for top in range(0, count, side):
        above = blocks_from(top)
        for left in range(top, count, side):
            changes = _changes(structure.factors, above, blocks_from(left))
            tiles = (sums @ changes.reshape(len(changes), -1)).reshape(len(out), *changes.shape[1:])
            out[:, top : top + side, left : left + side] = tiles
            out[:, left : left + side, top : top + side] = tiles.mT if left > top else (tiles + tiles.mT) / 2


def _term(factor: Factor, shape: Shape, width: int, num_scales: int) -> _Term:
    columns = np.array(shape.columns, int).reshape(shape.members, -1)
    is_feature = columns < width
    slots = np.flatnonzero(is_feature.any(0))
    if num_scales == 1:
        return _Term(factor, shape, is_feature[None][: len(slots)], np.zeros((min(1, len(slots)), shape.members), int))
    moving = is_feature & (np.arange(columns.shape[1]) == slots[:, None, None])
    return _Term(factor, shape, moving, (columns * is_feature).T[slots])


def _block(engine: QdpEngine, term: _Term, inputs: Values) -> _Block:
    values = shape_values(engine, term.shape, term.readout, inputs)
    tangents = [shape_values(engine, term.shape, term.readout, inputs, moving) for moving in term.moving]
    return _Block(values, np.array(tangents, values.dtype).reshape(-1, *values.shape))


def _changes(factors: tuple[Factor, ...], a: list[list[_Block]], b: list[list[_Block]]) -> Values:
    """Return how a tile changes with each tangent of each member."""
    found = [(_of_chain if f.chain else _of_parts)(f, *pair) for f, *pair in zip(factors, a, b, strict=True)]
    fidelities = np.concatenate([own for own, _ in found])
    # For each, the product of all the others.
    others, later = np.ones_like(fidelities), np.ones_like(fidelities[0])
    for part in range(1, len(others)):
        np.multiply(others[part - 1], fidelities[part - 1], out=others[part])
    for part in range(len(others) - 1, 0, -1):
        later *= fidelities[part]
        others[part - 1] *= later
    ends = np.cumsum([len(own) for own, _ in found])
    for (own, changes), end in zip(found, ends, strict=True):
        changes *= others[end - len(own) : end]
    flat = [changes.reshape(-1, *later.shape) for _, changes in found]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def _of_parts(factor: Factor, above: list[_Block], beside: list[_Block]) -> tuple[Values, Values]:
    (a, da), (b, db) = above[0], beside[0]
    overlaps, changes = a @ b.conj().mT, da @ b.conj().mT
    changes += a @ db.conj().mT
    if overlaps.dtype.kind != "c":
        return overlaps, changes
    return np.square(overlaps.real) + np.square(overlaps.imag), 2 * (overlaps.conj() * changes).real


def _of_chain(factor: Factor, above: list[_Block], beside: list[_Block]) -> tuple[Values, Values]:
    kernels = contraction(factor.chain, None)
    a, b = (np.hstack([np.hstack(list(block.values)) for block in side]) for side in (above, beside))
    overlaps = np.empty((len(a), len(b)), complex)
    kernels.overlaps((a, b), overlaps, None, 0)

    def by_second(first: Values, second: Values, blocks: list[_Block], seeds: Values) -> Iterator[Values]:
        """Yield for each row of the first side how its fidelities change with the second."""
        gradient, ends = np.empty_like(second), np.cumsum([block.values[:, 0].size for block in blocks])
        for row, seed in zip(first, np.ascontiguousarray(seeds), strict=True):
            kernels.gradient((row[None], second, seed[None]), gradient, None, 0)
            parts = [
                own.reshape(len(second), len(block.values), -1)
                for own, block in zip(np.split(gradient, ends[:-1], 1), blocks, strict=True)
            ]
            changes = [
                np.vecdot(own.swapaxes(0, 1), block.tangents).real for own, block in zip(parts, blocks, strict=True)
            ]
            yield np.concatenate([own.reshape(-1, len(second)) for own in changes])

    changes = np.stack(list(by_second(a, b, beside, 2 * overlaps)), 1)
    changes += np.stack(list(by_second(b, a, above, 2 * overlaps.conj().T)), 2)
    return (np.square(overlaps.real) + np.square(overlaps.imag))[None], changes
