"""For each kind of state, the least that stands for a block of rows, and the fidelities of two such blocks."""

import abc
import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._encodings import native_encoding
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.host import Host
from qumat_qdp._gram.rows import Rows
from qumat_qdp._gram.structure import Structure

_WORD_BITS = 64


class Cost(NamedTuple):
    """Upper bounds of working memory, in bytes."""

    kept_row: int
    """For each row of a prepared block."""
    new_row: int
    """On top of that, for each row of the block that is being prepared."""
    entry: int
    """For each entry of the tile that is being computed."""


@dataclasses.dataclass
class Form(abc.ABC):
    """How to compute one matrix on one device."""

    device: Host
    encoding: _native.Encoding
    num_qubits: int
    width: int

    @property
    def has_unit_diagonal(self) -> bool:
        """Whether the states are pure."""
        return not self.encoding.is_mixed

    def check(self, rows: Rows, span: slice) -> None:
        """Refuse the first bad row of a block, by its number among all the rows."""
        self.encoding.check_rows(rows.on_host(span), self.num_qubits, span.start)

    @abc.abstractmethod
    def cost(self) -> Cost:
        """Return the memory that `prepare` and `fidelities` take."""

    @abc.abstractmethod
    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        """Return what stands for a block of rows. `check` does the work of that method too, where it costs less."""

    @abc.abstractmethod
    def fidelities(self, a: Any, b: Any) -> Any:
        """Return a new tile for two prepared blocks."""


def weights_of(weights: NDArray[np.float64] | None, span: slice) -> NDArray[np.float64] | None:
    """Return the weights of a block, from one row that all share or one for each."""
    return weights if weights is None or len(weights) == 1 else weights[span]


class Basis(Form):
    """Basis states are equal or orthogonal."""

    def cost(self) -> Cost:
        return Cost(8 * math.ceil(self.width / _WORD_BITS), 24 * self.width + 2 * _WORD_BITS, 32)

    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        if check:
            self.check(rows, span)
        # A row of one index is its own key, and a row of bits spells one, of as many words as it needs.
        block = rows.on_host(span)
        if self.width == 1:
            keys = block.astype(np.int64)
        else:
            keys = np.zeros((len(block), math.ceil(self.width / _WORD_BITS)), np.int64)
            keys.view(np.uint8)[:, : math.ceil(self.width / 8)] = np.packbits(block != 0, 1)
        return self.device.xp.asarray(np.ascontiguousarray(keys.T), device=self.device.place)

    def fidelities(self, a: Any, b: Any) -> Any:
        same = a[0][:, None] == b[0]
        for word in range(1, len(a)):
            same &= a[word][:, None] == b[word]
        tile = self.device.empty(same.shape, self.device.precision)
        tile[...] = same
        return tile


@dataclasses.dataclass
class States(Form):
    """Whole states, as matrices that the device can multiply."""

    structure: Structure
    parts: int
    """1 if the amplitudes are real, else 2."""
    weights: NDArray[np.float64] | None
    """One row that all rows share, or one for each."""

    def __post_init__(self) -> None:
        self._qubits = self.structure.qubits
        self._columns = min(self.device.columns_for(self.structure.amplitudes), 1 << self._qubits)

    def _states(self, rows: Rows, span: slice, check: bool) -> Any:
        block, check = rows.near(self.device.place, span), check or self.weights is not None
        call = self._qubits, self.encoding, check, weights_of(self.weights, span), span.start, self.structure.readout
        return self.device.states(block, *call)

    def check(self, rows: Rows, span: slice) -> None:
        # Only running a circuit checks its angles with their weights, so such rows are checked whenever it runs.
        if self.weights is None:
            super().check(rows, span)

    def cost(self) -> Cost:
        kept, states = self.device.factor_bytes(self.parts, self._columns), 2 * self.device.itemsize << self._qubits
        entry = self.device.overlap_bytes(self.parts, self._columns) + 32
        return Cost(kept, states + 32 * self.width, entry)

    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        return self.factor(self._states(rows, span, check))

    def factor(self, states: Any) -> Any:
        """Return what stands for a block of states."""
        return self.device.factor(states, self.parts, self._columns)

    def fidelities(self, a: Any, b: Any) -> Any:
        return self.device.fidelities(a, b, self.parts, self._columns)


class Mixed(States):
    """Tr(rho sigma) is the dot product of two density matrices. On the diagonal it is a state's purity."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A finished tile would be squared, and have a unit diagonal.
        self.device.writes_tiles = False

    def cost(self) -> Cost:
        device, entries = self.device, self.structure.amplitudes
        # The core works in about as much as the complex matrices take.
        new = 4 * device.itemsize * entries + 32 * self.width
        return Cost(device.factor_bytes(1, entries), new, device.overlap_bytes(1, entries) + 32)

    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        # Only running the circuit finds a postselection that cannot succeed.
        return super().prepare(rows, span, True)

    def factor(self, states: Any) -> Any:
        return self.device.density_factor(states)

    def fidelities(self, a: Any, b: Any) -> Any:
        return self.device.traces(a, b)


class Dense(States):
    """A normalised row needs only as many amplitudes as it has values, and one more for all of its padding."""

    def _states(self, rows: Rows, span: slice, check: bool) -> Any:
        pad, pads = self.structure.pad, self.structure.pads
        if not pads:
            return super()._states(rows, span, check)
        merged = np.full((span.stop - span.start, self.width + 1), pad if self.parts == 2 else pad.real)
        merged[:, :-1] = rows.on_host(span)
        # One pad stands for them all. Each row is first scaled to about 1, so that weighting it cannot underflow.
        parts = merged.view(np.float64)
        np.ldexp(parts, -np.frexp(np.abs(parts).max(1, keepdims=True))[1], out=parts)
        parts[:, : -self.parts] /= math.sqrt(pads)
        try:
            return self.device.states(merged, self._qubits, native_encoding("amplitude"), check)
        except InvalidInputError:
            # This names a bad value by its place.
            Form.check(self, rows, span)
            raise

    def check(self, rows: Rows, span: slice) -> None:
        # Rows may be wide, and the engine reads them faster than the host's check does.
        self._states(rows, span, True)
