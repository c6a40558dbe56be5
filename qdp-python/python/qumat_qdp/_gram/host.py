"""Matrix products in NumPy's BLAS."""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.exchange import borrow
from qumat_qdp._engine import QdpEngine
from qumat_qdp._gram.structure import as_real

COMPLEX = {"float32": "complex64", "float64": "complex128"}

shared_engine = functools.cache(QdpEngine)


class Host:
    """Where tiles are computed. A GPU's counterpart overrides what differs in torch."""

    xp: Any = np
    tile_rows = 384
    # A longer float32 sum of equal terms drifts past the error bound, so longer rows are summed slab by slab.
    slab_columns = 2048
    writes_tiles = False
    """Whether there is a `write_tile`. The tiles of `fidelities` are then finished too: clipped, and symmetric."""

    def __init__(self, engine: QdpEngine) -> None:
        self.engine = engine
        self.precision = engine.precision
        self.itemsize = 4 if self.precision == "float32" else 8
        self.place: Any = "cpu"

    def default_memory(self) -> int:
        """Return the bytes to work in when the caller sets no limit."""
        return 2 << 30

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context that the arithmetic runs in."""
        return np.errstate(under="ignore")

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Return a new array."""
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.place)

    def lent(self, array: Any) -> object:
        """Return one of this device's arrays as the core takes it."""
        # Tensors are used on torch's current stream, so nothing has to be held until the work has run.
        return array if self.xp is np else self.xp.to_dlpack(array)

    def states(
        self,
        rows: Any,
        num_qubits: int,
        encoding: _native.Encoding,
        check: bool,
        weights: Any = None,
        first: int = 0,
        readout: str = "",
    ) -> Any:
        """Return the states of `rows`, which errors number from `first`, or what is read out of them.

        `weights` are on the host: one row that all share, or one for each.
        """
        engine, by_row = self.engine, weights is not None and len(weights) > 1
        executable = engine._compile(encoding, num_qubits, math.prod(rows.shape[1:]), readout, by_row)
        dtype, width = executable.output_layout()
        out, stream = self.empty((rows.shape[0], width), dtype), engine._stream_handle()
        source, target = borrow(rows, stream)[0], self.lent(out)
        engine._making_room(executable.run, source, weights, target, stream, check, 0, None, first)
        return out

    def columns_for(self, width: int) -> int:
        """Return the number of columns, at least `width`, that `overlaps` works best with."""
        return width

    def factor(self, states: Any, parts: int, columns: int) -> Any:
        """Return the first `columns` of `states` in the form that is multiplied. If `parts` is 1 they are real."""
        return self.xp.stack((states.real[:, :columns], states.imag[:, :columns])[:parts])

    def factor_bytes(self, parts: int, columns: int) -> int:
        """Return the memory that a factor takes for each row."""
        return parts * columns * self.itemsize

    def fidelities(self, a: Any, b: Any, parts: int, columns: int) -> Any:
        """Return a new tile for two factors."""
        return self.squares(self.long_overlaps(a, b, parts, columns))

    def density_factor(self, densities: Any) -> Any:
        """Return density matrices, which it may overwrite, in the form that is multiplied."""
        return as_real(densities)[None]

    def traces(self, a: Any, b: Any) -> Any:
        """Return a new tile of Tr(rho sigma) for two such factors."""
        return self.long_overlaps(a, b, 1, a.shape[-1])[0]

    def long_overlaps(self, a: Any, b: Any, parts: int, columns: int) -> Any:
        """As `overlaps`, for any number of columns."""
        if columns <= self.slab_columns:
            return self.overlaps(a, b)
        totals = self.xp.zeros((parts, a.shape[-2], b.shape[-2]), dtype=self.xp.float64, device=self.place)
        for start in range(0, columns, self.slab_columns):
            slab = a[..., start : start + self.slab_columns]
            other = slab if a is b else b[..., start : start + self.slab_columns]
            for total, part in zip(totals, self.overlaps(slab, other), strict=True):
                total += part
        return totals

    def write_tile(self, a: Any, b: Any, matrix: Any, corner: tuple[int, int], is_symmetric: bool) -> None:
        """Write the finished tile of two factors, and with `is_symmetric` its transpose, into a matrix beside them."""
        raise NotImplementedError

    def overlaps(self, a: Any, b: Any) -> list[Any]:
        """Return the parts of the inner products of two factors, which are the same object on the diagonal."""
        if len(a) == 1:
            return [a[0] @ b[0].T]
        if a is b and 2 * a.shape[-1] <= self.slab_columns:
            # The real part is one symmetric product, and the imaginary part is antisymmetric.
            whole, mixed = self.xp.concatenate((a[0], a[1]), 1), a[0] @ a[1].T
            return [whole @ whole.T, mixed.T - mixed]
        # Gauss's way takes three real products, not four.
        real, second, imag = a[0] @ b[0].T, a[1] @ b[1].T, (a[0] + a[1]) @ (b[0] - b[1]).T
        imag -= real
        imag += second
        real += second
        return [real, imag]

    def overlap_bytes(self, parts: int, columns: int) -> int:
        """Return the memory that `overlaps` takes for each pair of rows."""
        return 3 * self.itemsize

    def squares(self, parts: Any) -> Any:
        """Return the squared magnitudes of what `overlaps` gave, which it may overwrite."""
        tile, *imag = (np.square(part, out=part) for part in parts)
        if imag:
            tile += imag[0]
        return tile

    def fill_diagonal(self, tile: Any, value: float) -> None:
        """Set the diagonal of a square tile."""
        np.fill_diagonal(tile, value)

    def to_numpy(self, tile: Any) -> NDArray[Any]:
        """Return a tile on the host."""
        return np.asarray(tile)
