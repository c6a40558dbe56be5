"""The structure of a tape, and the circuit that it stands for.

A circuit is built from the structure alone, never from a tape, so a cached one depends on nothing outside its key.
"""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pennylane as qml

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.expressions import features, weights
from qumat_qdp._circuits.from_pennylane import GATE_NAMES, Reader, start_on
from qumat_qdp._circuits.importing import Part, Step

Labels: TypeAlias = tuple[Hashable, ...]
# An operation without its values: its class, a `Leaf` or a recipe for each parameter or operand, and all the rest.
# The rest is the wires for one of `GATE_NAMES`, the wires and bytes of a matrix, and otherwise the pytree metadata.
Recipe: TypeAlias = tuple[type, tuple[Any, ...], Any]
# Each control's wire, and the value that it must have.
WireControls: TypeAlias = tuple[tuple[Hashable, bool], ...]
# A recipe, its controls, and whether it is inverted.
Entry: TypeAlias = tuple[Recipe, WireControls, bool]


class Group(enum.IntEnum):
    """Parameters that are joined into one array for a call. A circuit's weights come in this order."""

    BATCHED = 0
    TENSORS = 1
    # Numbers are apart from tensors, so that they all reach a GPU in one copy.
    NUMBERS = 2


class Leaf(NamedTuple):
    """A parameter's group, and its shape without the batch's axis."""

    group: Group
    shape: tuple[int, ...] = ()


@functools.lru_cache(maxsize=128)
def circuit_of(entries: tuple[Entry, ...], labels: Labels, start_wires: Labels) -> Circuit:
    """Return the circuit whose row holds the batched parameters, and whose flat weights hold the others.

    With `start_wires` the row holds their amplitudes instead, and the batched parameters are weights too.
    """
    sizes = [0] * len(Group)
    for recipe, _, _ in entries:
        for leaf in _leaves(recipe):
            sizes[leaf.group] += math.prod(leaf.shape)
    width = 0 if start_wires else sizes[Group.BATCHED]
    count = sum(sizes) - width
    row, block = (make(size) if size else np.empty(0, object) for make, size in ((features, width), (weights, count)))
    supplies = [iter(group) for group in np.split(np.concatenate([row, block]), np.cumsum(sizes[:-1]))]

    def take(leaf: Leaf) -> Any:
        taken = np.fromiter(itertools.islice(supplies[leaf.group], math.prod(leaf.shape)), object)
        return taken.reshape(leaf.shape)[()]

    reader = Reader(labels, row)
    steps: list[Part] = [start_on(reader.qubits(start_wires), len(labels))] if start_wires else []
    for recipe, controls, inverted in entries:
        op = _built(recipe, take)
        places = tuple((reader.qubits([wire])[0], value) for wire, value in controls)
        steps.append(Step(op, reader.qubits(op.wires), places, inverted))
    return Circuit._holding(reader.builder(steps, {"weights": (count,)} if count else {}))


@functools.lru_cache(maxsize=4096)
def takes_symbols(recipe: Recipe, labels: Labels) -> bool:
    """Return whether an operation on these wires becomes gates without its parameters' values."""
    try:
        circuit_of.__wrapped__(((recipe, (), False),), labels or (0,), ())
    except Exception:
        # PennyLane's code fails on symbols in many ways. A real fault comes again when it is given the values.
        return False
    return True


def _leaves(recipe: Recipe) -> Iterator[Leaf]:
    for child in recipe[1]:
        yield from [child] if isinstance(child, Leaf) else _leaves(child)


def _built(recipe: Recipe, take: Callable[[Leaf], Any]) -> Any:
    kind: Any = recipe[0]
    data, rest = [take(child) if isinstance(child, Leaf) else _built(child, take) for child in recipe[1]], recipe[2]
    if kind in GATE_NAMES:
        return kind(*data, wires=qml.wires.Wires(rest))
    if kind is qml.QubitUnitary:
        labels, entries = rest
        return kind(np.frombuffer(entries, np.complex128).reshape(2 ** len(labels), -1), qml.wires.Wires(labels))
    return kind._unflatten(data, rest)
