"""The two sides of a Gram matrix, as rows that can be taken a block at a time."""

import functools
import math
import numbers
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import to_numpy, to_rows
from qumat_qdp._arrays.sizes import check_room_for_copy, rows_shape, with_row_axis
from qumat_qdp._arrays.tensors import is_torch_tensor, refuse_unless_dense, without_grad
from qumat_qdp._errors import InvalidInputError, Message, Option, naming
from qumat_qdp._files.reading import read_unless_sparse
from qumat_qdp._files.table import Table
from qumat_qdp._gram.columns import column_names
from qumat_qdp._gram.libraries import lent_to_torch, library_of


def scale_factors(scale: Any) -> NDArray[np.float64] | None:
    """Return one factor for all the values of a row or one for each, as a flat array. None stands for 1."""
    if type(scale) is float and scale == 1:
        return None
    try:
        factors = to_numpy(float(scale) if isinstance(scale, numbers.Real) else without_grad(scale, "gram"))
    except (InvalidInputError, OverflowError) as error:
        cause = f": {error}"
    else:
        if factors.dtype.kind != "c" and factors.size and np.isfinite(factors).all():
            return None if factors.size == 1 and factors.item() == 1 else factors.astype(np.float64).ravel()
        cause = f", got {scale!r:.100}"
    raise InvalidInputError(Message(Option("scale"), " must be a finite real number, or one for each feature", cause))


class Rows:
    """An array, tensor or sparse matrix with a row for each sample, and the factors that its values are multiplied by.

    With `on_gpu`, an array of CuPy or JAX stays on its GPU.
    """

    def __init__(
        self, name: str, data: Any, as_column: bool, factors: NDArray[np.float64] | None = None, on_gpu: bool = False
    ) -> None:
        self.name, self._factors = name, factors
        self.tensor_device = data.device if is_torch_tensor(data) else None
        self.library = self.columns = None
        with naming(name):
            if self.tensor_device is None:
                data = read_unless_sparse(data) if isinstance(data, str | bytes | os.PathLike) else data
                self.columns = None if as_column and getattr(data, "ndim", 2) == 1 else column_names(data)
                self.library = library_of(data) if on_gpu else None
                data = lent_to_torch(data) if self.library else data.features if isinstance(data, Table) else data
            self._is_tensor = is_torch_tensor(data)
            if self._is_tensor:
                refuse_unless_dense(data)
            array: Any = without_grad(data, "gram") if self._is_tensor else to_rows(data, as_column)
            self.shape = array.shape
            self._array = with_row_axis(array, as_column)
            self._length, self.width = rows_shape(self._array.shape, as_column)
            if not self._length:
                raise InvalidInputError("the data is empty: it has no rows")
            if factors is not None and len(factors) not in (1, self.width):
                cause = f" has {len(factors)} values, but a row has {self.width}: give one, or one for each feature"
                raise InvalidInputError(Message(Option("scale"), cause))
        self.place = array.device if self._is_tensor else None
        self.is_complex = bool(array.is_complex() if self._is_tensor else array.dtype.kind == "c")

    def __len__(self) -> int:
        return self._length

    def count_blocks(self, size: int) -> int:
        """Return the number of blocks of at most `size` rows."""
        return -(-self._length // size)

    def span(self, block: int, size: int) -> slice:
        """Return the rows of one of those blocks."""
        return slice(block * size, min((block + 1) * size, self._length))

    def spans(self, size: int) -> Iterator[slice]:
        """Yield the rows of each of those blocks."""
        return (self.span(block, size) for block in range(self.count_blocks(size)))

    def on_host(self, span: slice) -> NDArray[Any]:
        """Return a block as a NumPy array of two axes."""
        block: NDArray[Any] = self._flattened(to_numpy(self._part(span)))
        if self._factors is None:
            return block
        # In the data's own type, integers would wrap and narrow floats would round the angles.
        check_room_for_copy(block, 16 if self.is_complex else 8)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(block * self._factors)

    def near(self, place: Any, span: slice) -> Any:
        """Return a block of two axes that an engine on `place` can read, which is where it lies if that is there."""
        if self.place is None or self.place != place:
            return self.on_host(span)
        block = self._flattened(self._part(span))
        if self._factors is None:
            return block
        return (block.cdouble() if self.is_complex else block.double()) * self._factors_in_place

    @functools.cached_property
    def _factors_in_place(self) -> Any:
        import torch

        assert self._factors is not None
        return self._factors.item() if len(self._factors) == 1 else torch.as_tensor(self._factors, device=self.place)

    def _part(self, span: slice) -> Any:
        # torch takes microseconds to make a view.
        return self._array if self._is_tensor and span.stop - span.start == self._length else self._array[span]

    def _flattened(self, block: Any) -> Any:
        return block if block.ndim == 2 else block.reshape(len(block), math.prod(block.shape[1:]))
