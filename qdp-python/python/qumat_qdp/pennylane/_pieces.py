"""The gates that a small operation comes to, found once for all wires and angles.

PennyLane takes far longer to decompose an operation than the core takes to compile its gates.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qumat_qdp import _native
from qumat_qdp._circuits.builder import Controls, Gate
from qumat_qdp._circuits.expressions import symbols
from qumat_qdp._circuits.from_pennylane import FEW_WIRES, Reader
from qumat_qdp._circuits.tape import Node, Symbol

# These are one gate on any number of wires, and their hyperparameters name no wire.
_ROTATIONS = (qml.MultiRZ, qml.PauliRot)


class Piece(NamedTuple):
    """Gates on the first qubits. Their angles are positions in `nodes`, whose symbols are the operation's angles."""

    nodes: list[Node]
    gates: list[Gate]

    def add_to(
        self,
        core: _native.Circuit,
        qubits: Sequence[int],
        angles: Sequence[Symbol],
        controls: Controls,
        inverted: bool,
        when: Controls,
    ) -> None:
        """Add the gates on these qubits. Expressions for their angles would take longer to make than to compile."""
        positions: list[int] = []
        for kind, *operands in self.nodes:
            if kind == "symbol":
                operands = [angles[operands[0][2]]]
            elif kind != "constant":
                operands = [positions[operand] for operand in operands]
            positions.append(core.add((kind, *operands)))
        for gate in reversed(self.gates) if inverted else self.gates:
            core.push(
                gate.name,
                [positions[position] for position in gate.angles],
                [qubits[place] for place in gate.qubits],
                [*((qubits[place], value) for place, value in gate.controls), *controls] if gate.controls else controls,
                gate.inverted != inverted,
                gate.word,
                gate.matrix,
                when,
                None,
                gate.shape,
            )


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
