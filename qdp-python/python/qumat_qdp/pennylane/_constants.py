"""Chooses the small matrices that are compiled into a circuit.

The core fuses a constant with the gates around it. A matrix of weights needs no new plan for a new value, but takes a
pass over the states of its own.
"""

import collections
import functools
from collections.abc import Sequence

from qumat_qdp.pennylane._plans import Constants, Entry

# A wider matrix is quicker in a pass of its own.
MOST_CONSTANT_WIRES = 3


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
