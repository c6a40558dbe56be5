"""Chooses the small matrices that are compiled into a circuit.

The core fuses a constant with the gates around it. A matrix of weights needs no new plan for a new value, but takes a
pass over the states of its own.
"""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.pennylane_channels import TOLERANCE
from qumat_qdp.pennylane._libraries import on_host
from qumat_qdp.pennylane._matrices import distance_from_unitary
from qumat_qdp.pennylane._plans import Constants, Entry

# A wider matrix is quicker in a pass of its own.
_MOST_WIRES = 3


def offer_of(matrix: Any) -> bytes | None:
    """Return a matrix's bytes, if it could be a constant."""
    if matrix.ndim != 2 or len(matrix) > 2**_MOST_WIRES or is_traced(matrix):
        return None
    return _if_unitary(np.asarray(on_host(matrix), np.complex128).tobytes())


@functools.lru_cache(maxsize=4096)
def _if_unitary(entries: bytes) -> bytes | None:
    values = np.frombuffer(entries, np.complex128)
    # The core checks a constant more strictly than weights.
    return entries if distance_from_unitary(values.reshape(math.isqrt(len(values)), -1)) <= TOLERANCE / 2 else None


class _History:
    def __init__(self) -> None:
        # The matrices that have had one value in all calls.
        self.steady: Constants | None = None
        # Several QNodes may have one structure, each with matrices of its own.
        self.recent = collections.deque[Constants](maxlen=8)


@functools.lru_cache(maxsize=128)
def _history_of(entries: tuple[Entry, ...]) -> _History:
    return _History()


def constants_of(entries: Sequence[Entry], offers: Sequence[Constants]) -> Constants:
    """Return the constants for a call, out of those that each of its tapes offers."""
    if not any(offered := functools.reduce(_common, offers)):
        return ()
    history = _history_of(tuple(entries))
    if offered in history.recent:
        return offered
    history.recent.append(offered)
    history.steady = _common(history.steady or offered, offered)
    return history.steady


def _common(some: Constants, others: Constants) -> Constants:
    return tuple([one if one == other else None for one, other in zip(some, others, strict=True)])
