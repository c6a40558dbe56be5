"""Chooses the small matrices that are compiled into a circuit.

The core fuses a constant with the gates around it. A matrix of weights needs no new plan for a new value, but takes a
pass over the states of its own. So one that changes is a constant too, if that pass would take longer than a new plan.
"""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.pennylane_channels import TOLERANCE
from qumat_qdp.pennylane._libraries import Library, on_host
from qumat_qdp.pennylane._matrices import distance_from_unitary
from qumat_qdp.pennylane._plans import Constants, Entry

# A wider matrix is quicker in a pass of its own.
_MOST_WIRES = 3
# On 3 wires a constant saves too little to pay for a new plan. This is the size of one on 2.
_MOST_RENEWED_BYTES = 16 * 4**2
# On the CPU: what a matrix's own pass adds for each amplitude, and what a new plan takes for each of its parts.
_AMPLITUDE_NS, _ENTRY_NS, _CONSTANT_NS = 2, 8_000, 60_000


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


def constants_of(entries: Sequence[Entry], offers: Sequence[Constants], amplitudes: int, library: Library) -> Constants:
    """Return the constants for a call on so many amplitudes, out of those that each of its tapes offers."""
    if not any(offered := functools.reduce(_common, offers)):
        return ()
    history = _history_of(tuple(entries))
    if offered in history.recent:
        return offered
    history.recent.append(offered)
    steady = history.steady = _common(history.steady or offered, offered)
    renewed = tuple(
        [new if new and len(new) <= _MOST_RENEWED_BYTES else old for new, old in zip(offered, steady, strict=True)]
    )
    saved = (steady.count(None) - renewed.count(None)) * amplitudes * _AMPLITUDE_NS
    spent = len(entries) * _ENTRY_NS + (len(renewed) - renewed.count(None)) * _CONSTANT_NS + library.new_circuit_ns
    return renewed if saved > spent and library.is_on_cpu() else steady


def _common(some: Constants, others: Constants) -> Constants:
    return tuple([one if one == other else None for one, other in zip(some, others, strict=True)])
