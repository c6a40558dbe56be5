"""Leaves out the idle qubits of a circuit that was transpiled for a machine with more qubits than QDP takes."""

from collections.abc import Iterable

from qumat_qdp._circuits.builder import Gate
from qumat_qdp._circuits.importing import qubits_of


def narrowed(gates: list[Gate], read: Iterable[int]) -> tuple[list[Gate], tuple[int, ...]]:
    """Return the gates on the qubits that can reach a result, numbered from 0, and the numbers that those had.

    Any other qubit is not read, and never meets another.
    """
    kept = set(read)
    for gate in gates:
        if len(qubits := qubits_of(gate)) > 1 or gate.name == "measure":
            kept.update(qubits)
    places = {qubit: place for place, qubit in enumerate(sorted(kept) or [0])}
    moved = [
        gate._replace(
            qubits=tuple([places[qubit] for qubit in gate.qubits]),
            controls=tuple([(places[qubit], value) for qubit, value in gate.controls]),
        )
        for gate in gates
        if places.keys() >= {*qubits_of(gate)}
    ]
    return moved, tuple(places)
