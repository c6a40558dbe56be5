"""Matrix products in NumPy's BLAS."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._engine import QdpEngine


class Host:
    """Where tiles are computed. A GPU's counterpart overrides what differs in torch."""

    xp: Any = np
    tile_rows = 384
    # BLAS leaves a thin product of so few rows to one thread. Its threads gain nothing there, and on a busy machine
    # thousands of waits for them take ten times as long as the work.
    strip_rows = 32
    # A longer float32 sum of equal terms drifts past the error bound, so longer rows are summed slab by slab.
    slab_columns = 2048

    def __init__(self, engine: QdpEngine) -> None:
        self.engine = engine
        self.real = np.dtype(engine.precision)
        self.place: Any = "cpu"

    def default_memory(self) -> int:
        """Return the bytes to work in when the caller sets no limit."""
        return 2 << 30

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context that the arithmetic runs in."""
        return np.errstate(under="ignore")

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Return a new array."""
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype.name), device=self.place)

    def states(self, rows: Any, num_qubits: int, method: Any, check: bool = False) -> Any:
        """Return the states of `rows`."""
        out = self.empty((len(rows), 1 << num_qubits), np.result_type(self.real, np.complex64))
        return self.engine.encode(rows, num_qubits, method, out=out, check=check)

    def columns_for(self, width: int) -> int:
        """Return the number of columns, at least `width`, that `overlaps` works best with."""
        return width

    def factor(self, states: Any, parts: int) -> Any:
        """Return the real parts of `states`, and if `parts` is 2 their imaginary parts, in the form for `overlaps`."""
        return self.xp.stack((states.real, states.imag)[:parts])

    def overlaps(self, a: Any, b: Any) -> list[Any]:
        """Return the parts of the inner products of two factors, which are the same object on the diagonal."""
        real = a[0] @ b[0].T
        if len(a) == 1:
            return [real]
        # Gauss's way takes three real products, not four.
        second, imag = a[1] @ b[1].T, (a[0] + a[1]) @ (b[0] - b[1]).T
        imag -= real
        imag += second
        real += second
        return [real, imag]

    def overlap_bytes(self, parts: int, columns: int) -> int:
        """Return the memory that `overlaps` takes for each pair of rows."""
        return 3 * self.real.itemsize

    def fill_diagonal(self, tile: Any, value: float) -> None:
        """Set the diagonal of a square tile."""
        np.fill_diagonal(tile, value)

    def to_numpy(self, tile: Any) -> NDArray[Any]:
        """Return a tile on the host."""
        return np.asarray(tile)
