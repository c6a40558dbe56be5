"""A circuit's clbits, from the outcomes of one read-out."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.qiskit_measurements import Source
from qumat_qdp.qiskit._conversion import Converted


def registers_of(qc: Any) -> dict[str, tuple[int, ...]]:
    """Return the places of each classical register's clbits, by its name."""
    places = {clbit: place for place, clbit in enumerate(qc.clbits)}
    return {register.name: tuple([places[clbit] for clbit in register]) for register in qc.cregs}


class Outcomes:
    """The qubits and the measured bits that some clbits depend on. Bit k of an outcome is `sources[k]`."""

    def __init__(self, model: Converted, clbits: Iterable[int]) -> None:
        needed = {model.sources[bit] for clbit in clbits for bit in model.clbits[clbit].bits}
        self.model = model
        self.sources: list[Source] = sorted(needed, key=lambda one: (isinstance(one, str), str(one).zfill(9))) or [0]

    def _bit(self, clbit: int, outcomes: NDArray[np.int64]) -> NDArray[np.uint8]:
        table = self.model.clbits[clbit]
        index = tuple(outcomes >> self.sources.index(self.model.sources[bit]) & 1 for bit in table.bits)
        return np.broadcast_to(table.values.astype(np.uint8)[index], outcomes.shape)

    def numbers(self, register: Sequence[int]) -> NDArray[Any]:
        """Return a register's value for each outcome."""
        check_room(32 << len(self.sources))
        outcomes, kind = np.arange(1 << len(self.sources)), np.int64 if len(register) < 64 else object
        numbers = np.zeros(len(outcomes), kind)
        for position, clbit in enumerate(register):
            numbers |= self._bit(clbit, outcomes).astype(kind) << position
        return numbers

    def packed(self, register: Sequence[int], outcomes: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return a register's bytes for these outcomes, as a `BitArray` holds them."""
        if outcomes.size > 2 << len(self.sources):
            return self.packed(register, np.arange(1 << len(self.sources))).take(outcomes, 0)
        packed = np.zeros((*outcomes.shape, -(-len(register) // 8)), np.uint8)
        for position, clbit in enumerate(register):
            packed[..., -1 - position // 8] |= self._bit(clbit, outcomes) << position % 8
        return packed
