"""Classical shadows from the core's draws: each random basis is a row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qml

SHADOWS = (qml.measurements.ClassicalShadowMP, qml.measurements.ShadowExpvalMP)
# The angles of the U3 that turns X, Y or Z into Z.
_ANGLES = np.pi * np.array([[0.5, 0, 1], [0.5, 0, 0.5], [0, 0, 0]])


def shadow(item: Any, shots: int, sample: Callable[[Sequence[Any], int], Any]) -> Any:
    """Return the result of one of the `SHADOWS`.

    `sample` takes batched gates to follow the circuit and a number of shots, and gives the bits of the item's wires.
    """
    # These are PennyLane's bases for the seed.
    recipes = np.random.RandomState(item.seed).randint(0, 3, (shots, len(item.wires)))
    bases, rows, counts = np.unique(recipes, return_inverse=True, return_counts=True, axis=0)
    gates = [qml.U3(*_ANGLES[column].T, wires=[wire]) for column, wire in zip(bases.T, item.wires, strict=True)]
    order, turns = np.argsort(rows), np.empty(shots, int)
    turns[order] = np.arange(shots) - (np.cumsum(counts) - counts)[rows[order]]
    bits = sample(gates, int(counts.max()))[rows, turns]
    if isinstance(item, qml.measurements.ClassicalShadowMP):
        return np.stack([bits, recipes]).astype(np.int8)
    return qml.ClassicalShadow(bits, recipes, wire_map=item.wires.tolist()).expval(item.H, item.k)
