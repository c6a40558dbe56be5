"""For each kind of state, the least that stands for a block of rows, and the fidelities of two such blocks."""

import abc
import dataclasses
import functools
import math
from typing import Any

import numpy as np

from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.host import Host
from qumat_qdp._gram.rows import Rows

_GROUP_QUBITS = 2
_GROUP_SIZE = 4**_GROUP_QUBITS


@dataclasses.dataclass(frozen=True)
class Cost:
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
    method: EncodingMethod
    num_qubits: int
    width: int

    def check(self, rows: Rows, span: slice) -> None:
        """Refuse the first bad row of a block, by its number among all the rows."""
        native_encoding(self.method).check_rows(rows.on_host(span), self.num_qubits, span.start)

    @abc.abstractmethod
    def cost(self) -> Cost:
        """Return the memory that `prepare` and `fidelities` take."""

    @abc.abstractmethod
    def prepare(self, rows: Rows, span: slice) -> Any:
        """Return what stands for a block of checked rows."""

    @abc.abstractmethod
    def fidelities(self, a: Any, b: Any) -> Any:
        """Return a new tile for two prepared blocks."""


class Basis(Form):
    """Basis states are equal or orthogonal."""

    def cost(self) -> Cost:
        return Cost(8, 24 * self.width, 32)

    def prepare(self, rows: Rows, span: slice) -> Any:
        # A row of one index is its own key, and a row of bits spells one.
        keys = rows.on_host(span).astype(np.int64) @ (1 << np.arange(self.width))
        return self.device.xp.asarray(keys, device=self.device.place)

    def fidelities(self, a: Any, b: Any) -> Any:
        tile = self.device.empty((len(a), len(b)), self.device.real)
        tile[...] = a[:, None] == b
        return tile


class Product(Form):
    """The fidelity of product states is the product of the fidelities of any groups of their qubits.

    That of a group is the dot product of two density matrices, so a tile takes one real matrix product a group. With
    more qubits a group those would take longer, and with fewer there would be more results to multiply.
    """

    @property
    def _groups(self) -> int:
        return math.ceil(self.width / _GROUP_QUBITS)

    def cost(self) -> Cost:
        kept = self._groups * _GROUP_SIZE * self.device.real.itemsize
        return Cost(kept, 4 * kept, 32 + self._groups * self.device.real.itemsize)

    def prepare(self, rows: Rows, span: slice) -> Any:
        # The qubits that fill the last group are the same in every row, so they have no effect.
        angles = np.zeros((span.stop - span.start, self._groups * _GROUP_QUBITS))
        angles[:, : self.width] = rows.on_host(span)
        by_group = angles.reshape(len(angles), -1, _GROUP_QUBITS).swapaxes(0, 1).reshape(-1, _GROUP_QUBITS)
        states = self.device.states(by_group, _GROUP_QUBITS, self.method)
        # The real part is symmetric and the imaginary part antisymmetric, so their sum, made here, loses nothing.
        real, imag = states.real, states.imag
        density = real[:, :, None] * (real - imag)[:, None]
        density += imag[:, :, None] * (real + imag)[:, None]
        return density.reshape(self._groups, -1, _GROUP_SIZE)

    def fidelities(self, a: Any, b: Any) -> Any:
        tile, step = self.device.empty((a.shape[1], b.shape[1]), self.device.real), self.device.strip_rows
        for start in range(0, len(tile), step):
            tile[start : start + step] = (a[:, start : start + step] @ b.mT).prod(0)
        return tile


@dataclasses.dataclass
class States(Form):
    """Whole states, as real matrices of their real and imaginary parts."""

    parts: int
    """1 if the amplitudes are real, else 2."""

    @property
    def _amplitudes(self) -> int:
        """How many amplitudes, from the first, may be other than zero."""
        return 1 << self.num_qubits

    @functools.cached_property
    def _qubits(self) -> int:
        return max(1, (self._amplitudes - 1).bit_length())

    @functools.cached_property
    def _columns(self) -> int:
        return min(self.device.columns_for(self._amplitudes), 1 << self._qubits)

    def _states(self, rows: Rows, span: slice, check: bool = False) -> Any:
        return self.device.states(rows.for_engine(span, self.device.engine.backend), self._qubits, self.method, check)

    def cost(self) -> Cost:
        size = self.device.real.itemsize
        entry = self.device.overlap_bytes(self.parts, self._columns) + 32
        return Cost(self.parts * self._columns * size, (2 * size << self._qubits) + 32 * self.width, entry)

    def prepare(self, rows: Rows, span: slice) -> Any:
        return self.device.factor(self._states(rows, span)[:, : self._columns], self.parts)

    def fidelities(self, a: Any, b: Any) -> Any:
        tile, *imag = (self.device.xp.square(part, out=part) for part in self._overlaps(a, b))
        if imag:
            tile += imag[0]
        return tile

    def _overlaps(self, a: Any, b: Any) -> Any:
        device = self.device
        if self._columns <= device.slab_columns:
            return device.overlaps(a, b)
        totals = device.xp.zeros((self.parts, a.shape[-2], b.shape[-2]), dtype=device.xp.float64, device=device.place)
        for start in range(0, self._columns, device.slab_columns):
            slab = a[..., start : start + device.slab_columns]
            other = slab if a is b else b[..., start : start + device.slab_columns]
            for total, part in zip(totals, device.overlaps(slab, other), strict=True):
                total += part
        return totals


@dataclasses.dataclass
class Dense(States):
    """A normalised row needs only as many amplitudes as it has values, and one more for all of its padding."""

    pad: complex

    @property
    def _pads(self) -> int:
        return (1 << self.num_qubits) - self.width if self.pad else 0

    @property
    def _amplitudes(self) -> int:
        return self.width + bool(self._pads)

    def _states(self, rows: Rows, span: slice, check: bool = False) -> Any:
        if not self._pads:
            return super()._states(rows, span, check)
        merged = np.full((span.stop - span.start, self.width + 1), self.pad if self.parts == 2 else self.pad.real)
        merged[:, :-1] = rows.on_host(span)
        # One pad stands for them all. Each row is first scaled to about 1, so that weighting it cannot underflow.
        parts = merged.view(np.float64)
        np.ldexp(parts, -np.frexp(np.abs(parts).max(1, keepdims=True))[1], out=parts)
        parts[:, : -self.parts] /= math.sqrt(self._pads)
        return self.device.states(merged, self._qubits, "amplitude", check)

    def check(self, rows: Rows, span: slice) -> None:
        # Rows may be wide, and the engine reads them faster. The host only words what it finds.
        try:
            self._states(rows, span, check=True)
        except InvalidInputError:
            super().check(rows, span)
            raise
