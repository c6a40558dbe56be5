"""A circuit's clbits, from the outcomes of one read-out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.qiskit_measurements import Source
from qumat_qdp._circuits.readouts import outcome_bits, samples_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.qiskit._batches import spans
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
        self._places = {source: place for place, source in enumerate(self.sources)}

    def count(self) -> int:
        """Return the number of outcomes, or refuse more than can each have a probability."""
        if len(self.sources) > MAX_QUBITS:
            raise InvalidInputError(
                f"an exact distribution is of at most {MAX_QUBITS} measurements, got {len(self.sources)}: "
                "measure fewer qubits, or give the sampler shots"
            )
        return 1 << len(self.sources)

    def drawn(
        self, engine: QdpEngine, sets: NDArray[Any], seed: int, shots: int, trajectories: int | None
    ) -> Iterator[tuple[slice, NDArray[np.int64]]]:
        """Yield the places of some sets at a time, and their samples."""
        readout = samples_spec(self.model.circuit, shots, self.sources, trajectories)
        for span in spans(len(sets), shots * (1 + len(self.sources) // 8)):
            yield span, self.model.run(engine, readout, sets[span], span.start, seed)

    def _bit(self, clbit: int, bit_at: Callable[[int], NDArray[Any]]) -> Any:
        table = self.model.clbits[clbit]
        index = tuple(bit_at(self._places[self.model.sources[bit]]) for bit in table.bits)
        return table.values.astype(np.uint8)[index]

    def numbers(self, register: Sequence[int]) -> NDArray[Any]:
        """Return a register's value for each outcome."""
        check_room(32 * self.count())
        outcomes, kind = np.arange(self.count()), np.int64 if len(register) < 64 else object
        numbers = np.zeros(len(outcomes), kind)
        for position, clbit in enumerate(register):
            numbers |= np.asarray(self._bit(clbit, lambda place: outcomes >> place & 1), kind) << position
        return numbers

    def packed(self, register: Sequence[int], samples: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return a register's bytes for each set's samples, as a `BitArray` holds them."""
        if samples.size > 2 << len(self.sources):
            return self.packed(register, np.arange(self.count())[:, None])[:, 0].take(samples, 0)
        bits = outcome_bits(samples, len(self.sources))
        # Most clbits hold one measurement as it came, and are all copied at once.
        tables = [self.model.clbits[clbit] for clbit in register]
        places = [self._places[self.model.sources[table.bits[0]]] if table.bits else 0 for table in tables]
        held = bits.take(places, -1)
        for position, table in enumerate(tables):
            if table.values.tolist() != [False, True]:
                held[..., position] = self._bit(register[position], lambda place: bits[..., place])
        return np.packbits(held, -1, "little")[..., ::-1]
