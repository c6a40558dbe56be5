"""The two sides of a Gram matrix, as rows that can be taken a block at a time."""

import os
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._arrays.sizes import rows_shape, with_row_axis
from qumat_qdp._arrays.tensors import is_torch_tensor, refuse_unless_dense, without_grad
from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp._files.reading import read


def as_array(data: Any, as_column: bool) -> Any:
    """Return a torch tensor as a tensor, and any other data as a NumPy array of numbers."""
    if is_torch_tensor(data):
        refuse_unless_dense(data)
        return without_grad(data)
    return to_numpy(read(data).features if isinstance(data, str | bytes | os.PathLike) else data, as_column)


class Rows:
    """An array or tensor with a row for each sample."""

    def __init__(self, name: str, data: Any, as_column: bool) -> None:
        self.name = name
        with naming(name):
            array = with_row_axis(as_array(data, as_column), as_column)
            if not len(array):
                raise InvalidInputError("the data is empty: it has no rows")
        self._array = array
        self.width = rows_shape(array.shape, as_column)[1]
        self.tensor_device = array.device if is_torch_tensor(array) else None
        self.is_complex = bool(array.is_complex() if is_torch_tensor(array) else array.dtype.kind == "c")

    def __len__(self) -> int:
        return len(self._array)

    def count_blocks(self, size: int) -> int:
        """Return the number of blocks of at most `size` rows."""
        return -(-len(self) // size)

    def span(self, block: int, size: int) -> slice:
        """Return the rows of one of those blocks."""
        return slice(block * size, min((block + 1) * size, len(self)))

    def spans(self, size: int) -> Iterator[slice]:
        """Yield the rows of each of those blocks."""
        return (self.span(block, size) for block in range(self.count_blocks(size)))

    def on_host(self, span: slice) -> NDArray[Any]:
        """Return a block as a NumPy array."""
        return to_numpy(self._array[span]).reshape(-1, self.width)

    def for_engine(self, span: slice, backend: str) -> Any:
        """Return a block where an engine can read it, which on a GPU is where it lies."""
        in_place = backend == "cuda" and self.tensor_device is not None and self.tensor_device.type == "cuda"
        return self._array[span] if in_place else self.on_host(span)
