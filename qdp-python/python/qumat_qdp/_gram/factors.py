"""Fidelities that are the products of those of a circuit's independent parts: states, density matrices and chains."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._encodings import parse_spec
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.forms import Cost, Form, Mixed, States, weights_of
from qumat_qdp._gram.host import COMPLEX, Host, shared_engine
from qumat_qdp._gram.rows import Rows
from qumat_qdp._gram.structure import CHECK, Factor, Shape, Structure, inputs_of, rows_of, whole_structure

OpenDevice = Callable[[str, int, int], Host]
"""Takes a precision, and the amplitudes and the parts of what is multiplied."""

# Over fewer, a GPU may take less time than the launches do.
_CHAIN_TILE_ROWS = 4096
# The CPU makes so much of a chain at a time in float64, since fresh memory takes longer to touch than to fill.
_HOST_STATE_BYTES = 8 << 20


@functools.lru_cache(64)
def contraction(chain: str, device_id: int | None) -> _native.Contraction:
    """Return what finds the overlaps of a chain on a GPU or, with None, on the CPU."""
    engine = shared_engine(device_id or 0, "float64", "cpu" if device_id is None else "cuda")
    return _native.Contraction(engine._native, chain)


class _Parts:
    """Parts of one shape. They are made by one call, and multiplied one after another."""

    def __init__(self, factor: Factor, precision: str, open_device: OpenDevice) -> None:
        self.shape = shape = factor.shapes[0]
        is_mixed = factor.kind == "densities"
        structure, parts = whole_structure(shape.num_qubits, is_mixed), 1 if is_mixed else 2
        device = open_device(precision, structure.amplitudes, parts)
        common = parse_spec(shape.spec), shape.num_qubits, len(shape.columns) // shape.members
        self.form = (Mixed if is_mixed else States)(device, *common, structure, parts, None)

    def cost(self) -> Cost:
        kept, new, entry = self.form.cost()
        return Cost(kept * self.shape.members, new * (1 if self.shape.members == 1 else 2 * self.shape.members), entry)

    def prepare(self, count: int, rows_for: Callable[[Shape], Any], check: bool) -> Any:
        form, members = self.form, self.shape.members
        call = form.num_qubits, form.encoding, check, None, 0, form.structure.readout
        states = form.device.states(rows_for(self.shape), *call)
        by_member = states.reshape(count, members, -1).swapaxes(0, 1).flatten() if members > 1 else states
        return [form.factor(own) for own in by_member.reshape(members, count, -1)]

    def tiles(self, a: Any, b: Any) -> Iterator[Any]:
        return map(self.form.fidelities, a, b)


class _Chain:
    """Tensors that are made in float64 and rounded once, and multiplied by the core's kernels."""

    def __init__(self, factor: Factor, precision: str, device: Host) -> None:
        self.shapes, self.precision, self.device, engine = factor.shapes, precision, device, device.engine
        self.contraction = contraction(factor.chain, engine.device_id if engine.backend == "cuda" else None)
        self.sizes = [shape.members << shape.num_qubits for shape in self.shapes]
        scales = np.concatenate([np.repeat(shape.scales, 2 << shape.num_qubits) for shape in self.shapes])
        self.scales = device.xp.asarray(scales, device=device.place)

    def cost(self) -> Cost:
        itemsize, workspace = np.dtype(self.precision).itemsize, self._workspace_bytes(1, 1)
        new = max(16 * (size + len(shape.columns)) for size, shape in zip(self.sizes, self.shapes, strict=True))
        # The scales take as much as a row in float64.
        return Cost(2 * itemsize * sum(self.sizes), new + workspace + 16 * sum(self.sizes), itemsize)

    def prepare(self, count: int, rows_for: Callable[[Shape], Any], check: bool) -> Any:
        device, start = self.device, 0
        tensors = device.empty((count, sum(self.sizes)), COMPLEX[self.precision])
        for shape, size in zip(self.shapes, self.sizes, strict=True):
            rows, encoding = rows_for(shape), parse_spec(shape.spec)
            step = max(1, _HOST_STATE_BYTES // (16 * size)) if device.xp is np else count
            for top in range(0, count, step):
                some = rows[top * shape.members : (top + step) * shape.members]
                states = device.states(some, shape.num_qubits, encoding, check).reshape(-1, size)
                parts = states.view(device.xp.float64)
                parts *= self.scales[2 * start : 2 * (start + size)]
                tensors[top : top + step, start : start + size] = states
                del states, parts
            start += size
        return tensors

    def _workspace_bytes(self, *counts: int) -> int:
        return self.contraction.workspace_bytes(counts, self.precision, False, 0)

    def tiles(self, a: Any, b: Any) -> Iterator[Any]:
        device, size = self.device, self._workspace_bytes(len(a), len(b))
        tile, workspace = device.empty((len(a), len(b)), self.precision), None
        if size:
            workspace = device.lent(device.empty((size,), "uint8"))
        sides = device.lent(a), None if a is b else device.lent(b)
        self.contraction.overlaps(sides, device.lent(tile), workspace, device.engine._stream_handle())
        yield tile


@dataclasses.dataclass
class Factored(Form):
    """The product of some factors' fidelities. Its own device works in float64."""

    structure: Structure
    weights: NDArray[np.float64] | None
    precision: str
    open_device: OpenDevice

    def __post_init__(self) -> None:
        self._factors: list[_Parts | _Chain] = []
        for factor in self.structure.factors:
            precision = "float64" if factor.is_long else self.precision
            if factor.chain:
                self._factors.append(_Chain(factor, precision, self.device))
            else:
                self._factors.append(_Parts(factor, precision, self.open_device))
        self._columns: dict[int, Any] = {}
        if self.device.xp is not np and all(factor.chain for factor in self.structure.factors):
            self.device.tile_rows = _CHAIN_TILE_ROWS

    @property
    def has_unit_diagonal(self) -> bool:
        return all(factor.kind != "densities" for factor in self.structure.factors)

    def check(self, rows: Rows, span: slice) -> None:
        if rows.is_complex:
            super().check(rows, span)
        call = self.num_qubits, parse_spec(self.structure.circuit), True, weights_of(self.weights, span), span.start
        self.device.states(rows.near(self.device.place, span), *call, CHECK)

    def cost(self) -> Cost:
        inputs = self.width + len(self.structure.constants) + (0 if self.weights is None else self.weights.shape[1])
        kept, new, entry = zip(Cost(8, 0, 0), *(factor.cost() for factor in self._factors), strict=True)
        return Cost(sum(kept), max(new) + 24 * inputs, max(entry) + 32)

    def prepare(self, rows: Rows, span: slice, check: bool) -> Any:
        if rows.is_complex or (check and not self.structure.checks_rows):
            self.check(rows, span)
        xp, block = self.device.xp, rows.near(self.device.place, span)
        others = [weights_of(self.weights, span), np.array(self.structure.constants)]
        others = [self._beside(one) for one in others if one is not None and one.size]
        inputs = inputs_of(xp, self._beside(block) if isinstance(block, np.ndarray) else block.double(), others)
        try:
            blocks = [
                factor.prepare(len(inputs), lambda shape: rows_of(shape, inputs, self._take), check)
                for factor in self._factors
            ]
        except InvalidInputError:
            # A shape has its own numbers for rows, columns and gates.
            self.check(rows, span)
            raise
        return len(inputs), blocks

    def _beside(self, array: NDArray[Any]) -> Any:
        return self.device.xp.asarray(np.array(array, np.float64, order="C"), device=self.device.place)

    def _take(self, inputs: Any, columns: tuple[int, ...]) -> Any:
        if id(columns) not in self._columns:
            self._columns[id(columns)] = self.device.xp.asarray(np.array(columns), device=self.device.place)
        indices = self._columns[id(columns)]
        return inputs.take(indices, 1) if self.device.xp is np else inputs[:, indices]

    def fidelities(self, a: Any, b: Any) -> Any:
        tiles = (tile for factor, *pair in zip(self._factors, a[1], b[1], strict=True) for tile in factor.tiles(*pair))
        if (product := next(tiles, None)) is None:
            return self.device.xp.ones((a[0], b[0]), device=self.device.place)
        for tile in tiles:
            product = product * tile if tile.itemsize > product.itemsize else product.__imul__(tile)
        return product
