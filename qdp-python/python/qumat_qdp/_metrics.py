"""How close two batches of states are, row by row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.exchange import borrow, to_host


def fidelity(a: Any, b: Any) -> NDArray[np.float64]:
    """Return |<a_i|b_i>|^2 for each row i.

    The two may differ in precision and device; they are compared on the host, in float64, each over its own
    norm. A single state is compared with every row of the other side.
    """
    return _compare(a, b, as_distance=False)


def trace_distance(a: Any, b: Any) -> NDArray[np.float64]:
    """Return sqrt(1 - |<a_i|b_i>|^2) for each row i, accurately also for close states. See `fidelity`."""
    return _compare(a, b, as_distance=True)


def _compare(a: Any, b: Any, as_distance: bool) -> NDArray[np.float64]:
    (rows_a, _), (rows_b, _) = borrow(to_host(a), 0), borrow(to_host(b), 0)
    return np.array(_native.compare_states(rows_a, rows_b, as_distance))
