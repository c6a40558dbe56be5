"""A kernel that takes its entries from the matrix of all of a search's rows."""

import itertools
from typing import Any, NoReturn, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.gaussian_process.kernels import Kernel

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._errors import InvalidInputError


class Lookup(Kernel):  # type: ignore[misc]
    """Stands for `kernel`. It knows the rows of `X` by their values, and leaves any others to that kernel.

    Models and scorers therefore see the data itself, which they would not with the kernel "precomputed".
    """

    def __init__(self, kernel: Any, X: Any) -> None:
        self._kernel, self._keys = kernel, _keys(X)
        self._order = self._keys.argsort()
        # Estimators give a kernel both sides, and a `WhiteKernel` adds its noise only when it gets one.
        self._matrix = to_numpy(kernel(X, X))

    def __call__(self, X: Any, Y: Any = None) -> Any:
        rows = None if Y is None else self._find(X)
        columns = rows if Y is X or rows is None else self._find(Y)
        if rows is None or columns is None:
            return self._kernel(X, Y)
        return self._matrix[np.ix_(rows, columns)].astype(np.float64, copy=False)

    def _find(self, X: Any) -> NDArray[np.intp] | None:
        """Return the number of each row, if all are known."""
        if (keys := _keys(X)).dtype != self._keys.dtype:
            return None
        first, end = (self._keys.searchsorted(keys, side, self._order) for side in ("left", "right"))
        return self._order[first] if (first < end).all() else None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._kernel, name)

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self._kernel)

    def get_params(self, deep: bool = True) -> Any:
        return self._kernel.get_params(deep)

    def set_params(self, **params: Any) -> NoReturn:
        raise InvalidInputError("the kernel cannot be changed during a KernelGridSearchCV: use GridSearchCV")

    def diag(self, X: Any) -> Any:
        return self._kernel.diag(X)

    def is_stationary(self) -> Any:
        return self._kernel.is_stationary()


def _keys(X: Any) -> NDArray[Any]:
    """Return each row's values as bytes. Estimators may widen their type first, so that is done here too."""
    if scipy.sparse.issparse(X):
        X = X.tocsr()
        entries = np.column_stack([X.indices, X.data.astype(np.result_type(X.dtype, np.float64))])
        return np.array([entries[start:end].tobytes() for start, end in itertools.pairwise(X.indptr)], object)
    rows = to_numpy(X)
    rows = np.ascontiguousarray(rows.reshape(len(rows), -1), np.result_type(rows.dtype, np.float64))
    return rows.view(f"V{rows[0].nbytes}")[:, 0]
