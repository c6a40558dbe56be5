"""Matrix products in NumPy's BLAS."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._engine import QdpEngine


class Host:
    """Where tiles are computed. A GPU's counterpart overrides what differs in torch."""

    xp: Any = np
    tile_rows = 512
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
        """Return the number of columns, at least `width`, that `product` works best with."""
        return width

    def factor(self, states: Any, parts: int) -> Any:
        """Return the real parts of `states`, above the imaginary parts if `parts` is 2, in the form for `product`."""
        return self.xp.concat((states.real, states.imag)[:parts])

    def product(self, a: Any, b: Any) -> Any:
        """Return `a @ b.T` for two factors, which are the same object on the diagonal."""
        return a @ b.T

    def product_bytes(self, columns: int) -> int:
        """Return the memory that `product` takes for each entry."""
        return self.real.itemsize

    def fill_diagonal(self, tile: Any, value: float) -> None:
        """Set the diagonal of a square tile."""
        np.fill_diagonal(tile, value)

    def to_numpy(self, tile: Any) -> NDArray[Any]:
        """Return a tile on the host."""
        return np.asarray(tile)
