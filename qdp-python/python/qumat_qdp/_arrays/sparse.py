"""SciPy's sparse matrices and arrays, as rows that become dense a few at a time. SciPy is never imported here."""

import copy
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import InvalidInputError

_ENTRY_BYTES = 32  # At most, for a stored value and its two indices.


def is_sparse(data: object) -> bool:
    """Return whether `data` is a SciPy sparse matrix or array."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def check_indices(matrix: Any) -> None:
    """Refuse a matrix whose indices lie outside it. SciPy trusts them, and would write out of bounds."""
    try:
        if hasattr(matrix, "check_format"):
            # The check may replace the arrays, so it gets a copy that shares them.
            copy.copy(matrix).check_format(full_check=True)
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must be a non-decreasing sequence")
        elif matrix.format == "coo":
            type(matrix)((matrix.data, matrix.coords), shape=matrix.shape)
    except ValueError as error:
        raise InvalidInputError(f"the sparse matrix is not valid: {error}") from error


def densified(matrix: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return all of a valid matrix as a row-major array, if there is room."""
    check_room(math.prod(matrix.shape) * (matrix.dtype.itemsize + (dtype != matrix.dtype) * dtype.itemsize))
    return np.asarray(matrix.toarray(order="C"), dtype)


class SparseRows:
    """A valid sparse matrix with at least two axes. Indexing its rows gives them as a NumPy array of `dtype`.

    A CSR matrix is read where it lies, and any other is converted once. Axes after the first are flattened.
    """

    ndim = 2

    def __init__(self, matrix: Any, dtype: np.dtype[Any]) -> None:
        self.shape: tuple[int, int] = matrix.shape[0], math.prod(matrix.shape[1:])
        self.dtype = dtype
        if matrix.format != "csr":
            check_room(matrix.nnz * _ENTRY_BYTES + self.shape[0] * 8)
        self.matrix = matrix.reshape(self.shape).tocsr()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> NDArray[Any]:
        return densified(self.matrix[rows], self.dtype)
