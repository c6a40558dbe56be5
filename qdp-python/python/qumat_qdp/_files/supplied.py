"""Rows that Python decodes, and hands to the native module's threads a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.sparse import SparseRows


def chunk_rows(row_bytes: int) -> int:
    """Return how many rows make a chunk of a few MiB. Each also has a number, which outweighs a narrow row."""
    return min(max(1, (4 << 20) // row_bytes), 1 << 16)


@dataclass(frozen=True)
class Supplier:
    """A function that gives rows, and what the attributes of a `_native.FileSource` would tell about them.

    `take` gets the rows' numbers, and returns their values in `dtype` and their labels as `label_type` describes them.
    Threads call it, perhaps several at once. Through `as_file` the numbers are consecutive, and mostly lie in one
    block of `block_rows`.
    """

    name: str
    shape: tuple[int, int]
    dtype: str
    block_rows: int
    take: Callable[[NDArray[np.intp]], tuple[NDArray[Any], NDArray[Any] | None]]
    columns: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    is_one_dimensional: bool = False
    label_type: tuple[str, list[int]] | None = None
    # The bytes of some evenly spaced text labels, by which their memory is judged.
    label_lengths: list[int] = field(default_factory=list)

    @classmethod
    def of_sparse(cls, rows: SparseRows) -> Self:
        """Supply the rows of a sparse matrix, in any order."""
        block_rows = chunk_rows(rows.shape[1] * rows.dtype.itemsize)
        return cls("the sparse matrix", rows.shape, rows.dtype.name, block_rows, lambda numbers: (rows[numbers], None))

    def as_file(self) -> _native.FileSource:
        """Return the rows as a file that can be streamed."""
        return _native.supplied_file(self)

    def supply(self, numbers: bytearray) -> tuple[NDArray[np.uint8], NDArray[np.uint8] | list[str] | None]:
        """As `take`, in the form that the native module calls."""
        features, labels = self.take(np.frombuffer(numbers, np.intp))
        if labels is None:
            return _packed(features), None
        return _packed(features), labels.tolist() if labels.dtype.kind == "O" else _packed(labels)


def _packed(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.ravel().view(np.uint8)
