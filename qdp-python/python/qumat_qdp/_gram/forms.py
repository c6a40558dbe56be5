"""For each kind of state, the least that stands for a block of rows, and the fidelities of two such blocks."""

import abc
import dataclasses
import math
import re
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._encodings import native_encoding
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.host import Host
from qumat_qdp._gram.rows import Rows
from qumat_qdp._gram.structure import MOST_STATE_QUBITS, Structure, as_real, in_groups

_GROUP_QUBITS = 2
_GROUP_SIZE = 4**_GROUP_QUBITS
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
    has_unit_diagonal: ClassVar[bool] = True

    def check(self, rows: Rows, span: slice) -> None:
        """Refuse the first bad row of a block, by its number among all the rows."""
        check_rows(self.encoding, self.num_qubits, rows.on_host(span), span.start)

    @abc.abstractmethod
    def cost(self) -> Cost:
        """Return the memory that `prepare` and `fidelities` take."""

    @abc.abstractmethod
    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        """Return what stands for a block of rows. `check` does the work of that method too, where it costs less."""

    @abc.abstractmethod
    def fidelities(self, a: Any, b: Any) -> Any:
        """Return a new tile for two prepared blocks."""

    def _rearranged_states(self, rows: Rows, span: slice, *call: Any) -> Any:
        """Return `device.states(*call)` for values that were taken from a block, and name a bad one by its place."""
        try:
            return self.device.states(*call)
        except InvalidInputError:
            check_rows(self.encoding, self.num_qubits, rows.on_host(span), span.start)
            raise


def check_rows(encoding: _native.Encoding, num_qubits: int, block: NDArray[Any], first: int) -> None:
    """Refuse the first bad row of a block on the host, which is numbered from `first`."""
    if num_qubits <= MOST_STATE_QUBITS:
        return encoding.check_rows(block, num_qubits, first)
    # The core takes no row so wide, so it gets each group of qubits as a row.
    groups = in_groups(block, _GROUP_QUBITS)

    def place(match: re.Match[str]) -> str:
        row, group = divmod(int(match[1]), groups.shape[1])
        return f"row {first + row}, column {group * _GROUP_QUBITS + int(match[2])}"

    try:
        encoding.check_rows(groups.reshape(-1, _GROUP_QUBITS), _GROUP_QUBITS, 0)
    except InvalidInputError as error:
        raise InvalidInputError(re.sub(r"^row (\d+), column (\d+)", place, str(error))) from None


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
            keys = np.ascontiguousarray(np.packbits(in_groups(block != 0, _WORD_BITS), 2)).view(np.int64)[..., 0]
        return self.device.xp.asarray(np.ascontiguousarray(keys.T), device=self.device.place)

    def fidelities(self, a: Any, b: Any) -> Any:
        same = a[0][:, None] == b[0]
        for word in range(1, len(a)):
            same &= a[word][:, None] == b[word]
        tile = self.device.empty(same.shape, self.device.precision)
        tile[...] = same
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
        kept = self._groups * _GROUP_SIZE * self.device.itemsize
        return Cost(kept, 4 * kept, 32 + self._groups * self.device.itemsize)

    def _states(self, rows: Rows, span: slice, check: bool) -> Any:
        groups = in_groups(rows.near(self.device.place, span), _GROUP_QUBITS).swapaxes(0, 1).reshape(-1, _GROUP_QUBITS)
        return self._rearranged_states(rows, span, groups, _GROUP_QUBITS, self.encoding, check)

    def check(self, rows: Rows, span: slice) -> None:
        self._states(rows, span, True)

    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        states = self._states(rows, span, check)
        # The real part is symmetric and the imaginary part antisymmetric, so their sum, made here, loses nothing.
        real, imag = states.real, states.imag
        density = real[:, :, None] * (real - imag)[:, None]
        density += imag[:, :, None] * (real + imag)[:, None]
        return density.reshape(self._groups, -1, _GROUP_SIZE)

    def fidelities(self, a: Any, b: Any) -> Any:
        tile, step = self.device.empty((a.shape[1], b.shape[1]), self.device.precision), self.device.strip_rows
        for start in range(0, len(tile), step):
            tile[start : start + step] = (a[:, start : start + step] @ b.mT).prod(0)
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
        weights = self.weights if self.weights is None or len(self.weights) == 1 else self.weights[span]
        return self.device.states(
            block, self._qubits, self.encoding, check, weights, span.start, self.structure.readout
        )

    def check(self, rows: Rows, span: slice) -> None:
        # Only running a circuit checks its angles with their weights, so such rows are checked whenever it runs.
        if self.weights is None:
            super().check(rows, span)

    def cost(self) -> Cost:
        kept, states = self.device.factor_bytes(self.parts, self._columns), 2 * self.device.itemsize << self._qubits
        entry = self.device.overlap_bytes(self.parts, self._columns) + 32
        return Cost(kept, states + 32 * self.width, entry)

    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        return self.device.factor(self._states(rows, span, check), self.parts, self._columns)

    def fidelities(self, a: Any, b: Any) -> Any:
        return self.device.fidelities(a, b, self.parts, self._columns)


class Mixed(States):
    """Tr(rho sigma) is the dot product of two density matrices. On the diagonal it is a state's purity."""

    has_unit_diagonal = False

    def cost(self) -> Cost:
        # The core works in about as much as the complex matrices take.
        kept = self.device.itemsize * self.structure.amplitudes
        return Cost(kept, 4 * kept + 32 * self.width, self.device.overlap_bytes(1, self.structure.amplitudes) + 32)

    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        # Only running the circuit finds a postselection that cannot succeed.
        return as_real(self._states(rows, span, True))[None]

    def fidelities(self, a: Any, b: Any) -> Any:
        return self.device.long_overlaps(a, b, 1, self.structure.amplitudes)[0]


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
        return self._rearranged_states(rows, span, merged, self._qubits, native_encoding("amplitude"), check)

    def check(self, rows: Rows, span: slice) -> None:
        # Rows may be wide, and the engine reads them faster than the host's check does.
        self._states(rows, span, True)
