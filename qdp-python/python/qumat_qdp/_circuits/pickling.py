"""Stores each node once in a pickle, however many of its expressions share the node.

`__reduce__` is not told which pickle it serves. So the expressions of one refer to a `Pool`, which only the pickler's
memo keeps alive, and each stores just the nodes that the pool lacks.
"""

import threading
import weakref
from typing import Any

from qumat_qdp._circuits.tape import Tape, Term, stored

_THREAD = threading.local()


class Pool:
    """The nodes that one pickle holds so far. It is unpickled as an empty list, for the expressions to fill."""

    def __init__(self) -> None:
        self.tape, self.picklers = Tape(), 0

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickler asks once. If a second one does, the tape is no longer what either has stored.
        self.picklers += 1
        return list, ()


class _Addition:
    """What a term adds to a pool, worked out after the pickler has met the pool."""

    def __init__(self, term: Term, pool: Pool) -> None:
        self._term, self._pool = term, pool

    def __reduce__(self) -> tuple[Any, ...]:
        tape = self._pool.tape if self._pool.picklers == 1 else Tape()
        known = len(tape.nodes)
        root = tape.add(self._term)
        return tuple, ((known, stored(tape.nodes[known:]), root),)


def pooled(term: Term) -> dict[str, Any]:
    """Return the state that is unpickled as a "pool", a list, and an "addition" to it.

    The addition is how many nodes of the pool it builds on, all or none, its own nodes, and the term's position.
    """
    pool = _THREAD.pool() if hasattr(_THREAD, "pool") else None
    if pool is None or pool.picklers > 1:
        pool = Pool()
        _THREAD.pool = weakref.ref(pool)
    return {"pool": pool, "addition": _Addition(term, pool)}
