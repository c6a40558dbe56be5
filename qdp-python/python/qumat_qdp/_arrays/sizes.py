"""How many rows an array has, and whether the host has room for a copy. A view or a range can claim any size."""

import contextlib
import math
import sys
from collections.abc import Sequence
from typing import Any

from qumat_qdp._errors import OutOfMemoryError


def rows_shape(shape: Sequence[int], as_column: bool) -> tuple[int, int]:
    """Return an array's number of rows and their width. A 1-D array is one row, unless it is a column."""
    if len(shape) > 1 or (shape and as_column):
        return shape[0], math.prod(shape[1:])
    return 1, math.prod(shape)


def with_row_axis(array: Any, as_column: bool) -> Any:
    """Return a view of an array or tensor whose first axis counts its rows."""
    return array if array.ndim > 1 else array.reshape(rows_shape(array.shape, as_column))


def check_room(size: int) -> None:
    """Refuse to allocate `size` bytes that the host does not have free."""
    if size > sys.maxsize:
        raise OutOfMemoryError(f"out of memory: {size} bytes are needed, more than any memory has free")
    # Asking takes longer than a small allocation. `torch_ref` must also work without the native module.
    if size > 1 << 22:
        with contextlib.suppress(ImportError):
            from qumat_qdp import _native

            _native.check_room(size)


def check_room_for_copy(array: Any, itemsize: int) -> None:
    """As `check_room`, for a copy with values of `itemsize` bytes. On a GPU, torch refuses what does not fit."""
    if not getattr(array, "is_cuda", False):
        check_room(math.prod(array.shape) * itemsize)
