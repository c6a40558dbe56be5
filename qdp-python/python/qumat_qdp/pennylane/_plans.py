"""The structure of a tape, and the circuit that it stands for.

A circuit is built from the structure alone, never from a tape, so a cached one depends on nothing outside its key.
"""

import enum
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pennylane as qml

from qumat_qdp._circuits.builder import Controls, Gate, unitary_gate
from qumat_qdp._circuits.channels import kraus_gate
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.expressions import symbol
from qumat_qdp._circuits.from_pennylane import GATE_NAMES, Reader, start_on
from qumat_qdp._circuits.importing import Flattened, Step
from qumat_qdp._circuits.pennylane_channels import CHANNELS, channel_gate
from qumat_qdp._circuits.tape import Symbol
from qumat_qdp.pennylane._pieces import Piece, piece_of

Labels: TypeAlias = tuple[Hashable, ...]
# An operation without its values: its kind, a `Leaf` or a recipe for each parameter or operand, and all the rest.
# The kind is a class, or the name of one of the core's gates. The rest is the wires for one of `GATE_NAMES`, the wires
# and settings for one of the `CHANNELS` or of the core's gates, and otherwise the pytree metadata.
Recipe: TypeAlias = tuple[Any, tuple[Any, ...], Any]


class Scope(NamedTuple):
    """What encloses an operation."""

    # Each control's wire, and the value that it must have.
    controls: tuple[tuple[Hashable, bool], ...] = ()
    inverted: bool = False
    when: Controls = ()


PLAIN = Scope()
Entry: TypeAlias = tuple[Recipe, Scope]
# For the first of some entries' unitary matrices, the bytes of a constant, or None to read the weights or the row.
Constants: TypeAlias = tuple[bytes | None, ...]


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


_ANGLES = frozenset(map(Leaf, Group))
_MIXING = frozenset({*CHANNELS, "kraus", "measure"})


@functools.lru_cache(maxsize=128)
def circuit_of(entries: tuple[Entry, ...], labels: Labels, start_wires: Labels, constants: Constants = ()) -> Circuit:
    """Return the circuit whose row holds the batched parameters, and whose flat weights hold the others.

    With `start_wires` the row holds their amplitudes instead, and the batched parameters are weights too.
    """
    sizes = [0] * len(Group)
    for leaf in _leaves([recipe for recipe, _ in entries]):
        sizes[leaf.group] += math.prod(leaf.shape)
    width = 0 if start_wires else sizes[Group.BATCHED]
    count = sum(sizes) - width
    places = [sum(sizes[:group]) for group in Group]

    def first_of(leaf: Leaf) -> Symbol:
        place = places[leaf.group]
        places[leaf.group] += math.prod(leaf.shape)
        return Symbol(None, (width,), place) if place < width else Symbol("weights", (count,), place - width)

    reader = Reader(labels, np.broadcast_to(0, width), _MIXING.isdisjoint([recipe[0] for recipe, _ in entries]))
    start = [start_on(reader.qubits(start_wires), len(labels))] if start_wires else []
    builder, matrices = reader.builder(start, {"weights": (count,)} if count else {}), iter(constants)
    core, qubit_of = builder.core, {label: qubit for qubit, label in enumerate(labels)}.__getitem__
    for recipe, (controls, inverted, when) in entries:
        kind, leaves, rest = recipe
        added = tuple([(qubit_of(wire), value) for wire, value in controls]) if controls else ()
        # PennyLane takes longer to make an operation than the core to compile it.
        if name := GATE_NAMES.get(kind):
            angles = [core.add(("symbol", first_of(leaf))) for leaf in leaves]
            core.push(name, angles, [*map(qubit_of, rest)], added, inverted, "", (), when, None, ())
        elif piece := _piece(recipe, reader.stays_pure):
            piece.add_to(core, [*map(qubit_of, rest[0])], [*map(first_of, leaves)], added, inverted, when)
        else:
            part, flat = _part(recipe, reader, first_of), Flattened()
            if kind == "unitary" and (matrix := next(matrices, None)):
                part = unitary_gate(
                    np.frombuffer(matrix, np.complex128).reshape(2 ** len(part.qubits), -1), part.qubits
                )
            if added or inverted or when:
                part = part._replace(controls=added, inverted=inverted, when=when)
            flat.add([part], lambda step: reader.parts_of(step.operation, step.qubits))
            builder.extend(flat.gates)
    return Circuit._holding(builder.holding(core))


def takes_symbols(recipe: Recipe, labels: Labels) -> bool:
    """Return whether an operation on these wires becomes gates without its parameters' values."""
    return _piece(recipe, True) is not None or _builds(recipe, labels)


@functools.lru_cache(maxsize=4096)
def _builds(recipe: Recipe, labels: Labels) -> bool:
    try:
        circuit_of.__wrapped__(((recipe, PLAIN),), labels or (0,), ())
    except Exception:
        # PennyLane's code fails on symbols in many ways. A real fault comes again when it is given the values.
        return False
    return True


def _piece(recipe: Recipe, stays_pure: bool) -> Piece | None:
    kind, children, rest = recipe
    return piece_of(kind, len(children), rest, stays_pure) if _ANGLES.issuperset(children) else None


def _leaves(recipes: Sequence[Recipe]) -> list[Leaf]:
    children = [child for recipe in recipes for child in recipe[1]]
    nested = [child for child in children if type(child) is not Leaf]
    return [child for child in children if type(child) is Leaf] + _leaves(nested) if nested else children


def _part(recipe: Recipe, reader: Reader, first_of: Callable[[Leaf], Symbol]) -> Gate | Step:
    kind, leaves, rest = recipe
    if kind not in CHANNELS and not isinstance(kind, str):
        op = _built(recipe, first_of)
        return Step(op, reader.qubits(op.wires))
    qubits, settings = reader.qubits(rest[0]), rest[1:]
    if kind in CHANNELS:
        return channel_gate(kind, [*(symbol(first_of(leaf)) for leaf in leaves), *settings], qubits)
    if kind == "measure":
        return Gate(kind, (), qubits, postselect=settings[0])
    # The core's first qubit is the lowest bit of an index, and PennyLane's the highest.
    if kind == "kraus":
        size = 2 ** len(qubits)
        return kraus_gate(np.frombuffer(settings[0], np.complex128).reshape(-1, size, size), [*qubits[::-1]])
    return Gate(kind, (symbol(first_of(leaves[0])),), qubits[::-1], shape=leaves[0].shape)


def _built(recipe: Recipe, first_of: Callable[[Leaf], Symbol]) -> Any:
    def symbols(leaf: Leaf) -> Any:
        block, shape, first = first_of(leaf)
        items = (symbol(Symbol(block, shape, first + offset)) for offset in range(math.prod(leaf.shape)))
        return np.fromiter(items, object).reshape(leaf.shape)[()]

    kind, children, rest = recipe
    data = [symbols(child) if isinstance(child, Leaf) else _built(child, first_of) for child in children]
    return kind(*data, wires=qml.wires.Wires(rest)) if kind in GATE_NAMES else kind._unflatten(data, rest)
