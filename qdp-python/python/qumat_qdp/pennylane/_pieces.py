"""The gates that a small operation comes to, found once for all wires and angles.

PennyLane takes far longer to decompose an operation than the core takes to compile its gates.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qumat_qdp._circuits.builder import Gate
from qumat_qdp._circuits.expressions import Angle, rebuilt, symbols
from qumat_qdp._circuits.from_pennylane import FEW_WIRES, Reader
from qumat_qdp._circuits.tape import Node

# These are one gate on any number of wires, and their hyperparameters name no wire.
_ROTATIONS = (qml.MultiRZ, qml.PauliRot)


class Piece(NamedTuple):
    """Gates on the first qubits. Their angles are positions in `nodes`, whose symbols are the operation's angles."""

    nodes: list[Node]
    gates: list[Gate]

    def on(self, qubits: Sequence[int], angles: Sequence[Angle]) -> list[Gate]:
        """Return the gates for these qubits and angles."""
        values = rebuilt(self.nodes, lambda which: angles[which.offset])
        return [
            Gate(
                gate.name,
                tuple([values[position] for position in gate.angles]),
                tuple([qubits[place] for place in gate.qubits]),
                tuple([(qubits[place], value) for place, value in gate.controls]) if gate.controls else (),
                *gate[4:],
            )
            for gate in self.gates
        ]


def piece_of(kind: Any, num_angles: int, metadata: Any, stays_pure: bool) -> Piece | None:
    """Return the piece of an operation, given its pytree metadata, or None if it is large or may depend on labels."""
    if type(metadata) is not tuple or not metadata or type(metadata[0]) is not qml.wires.Wires:
        return None
    num_wires, settings = len(metadata[0]), metadata[1:]
    is_small = kind in _ROTATIONS or (num_wires <= FEW_WIRES and settings in ((), ((),)))
    return _decomposed(kind, num_angles, num_wires, settings, stays_pure) if is_small and num_wires else None


@functools.lru_cache(maxsize=4096)
def _decomposed(
    kind: Any, num_angles: int, num_wires: int, settings: tuple[Any, ...], stays_pure: bool
) -> Piece | None:
    wires = qml.wires.Wires(range(num_wires))
    reader = Reader(wires, np.empty(0), stays_pure)
    try:
        op = kind._unflatten([*symbols("weights", (num_angles,))], (wires, *settings))
        builder = reader.builder(reader.steps([op]), {})
    except Exception:
        # PennyLane's code fails on symbols in many ways. A real fault comes again when it is given the values.
        return None
    nodes = builder.nodes()
    # A measured bit's number depends on the circuit.
    return None if builder.num_bits else Piece(nodes, builder.gates_with([*range(len(nodes))]))
