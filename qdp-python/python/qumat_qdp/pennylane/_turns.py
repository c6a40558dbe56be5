"""Takes turns with other threads at PennyLane's one queue of operations.

Under `jax.jit`, PennyLane may call the device from a thread of XLA's, after the jitted function has returned. JAX runs
no later computation until that callback ends, so whoever holds the queue's lock must not wait for JAX meanwhile.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.math import Interface

from qumat_qdp._circuits.pennylane_tracing import unrecorded
from qumat_qdp._errors import QdpError

_LONGEST_RECORDING_SECONDS = 10.0


def turn(config: Any) -> contextlib.AbstractContextManager[None]:
    """As `unrecorded`, for an execution with this configuration."""
    if config.interface is Interface.JAX_JIT and config.convert_to_numpy:
        return _turn_of_a_callback()
    if config.interface in (Interface.JAX, Interface.JAX_JIT):
        _wait_for_callbacks()
    return unrecorded()


def _wait_for_callbacks() -> None:
    import jax

    jax.block_until_ready(jax.lax.neg(np.float32(0)))  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def _turn_of_a_callback() -> Iterator[None]:
    """A quantum function that waits for this callback never frees the lock. PennyLane has by then added this tape's
    gates to that function's, so to go on without the lock would give it a wrong result.
    """
    lock = qml.queuing.AnnotatedQueue._lock
    while not lock.acquire(timeout=_LONGEST_RECORDING_SECONDS):
        if qml.QueuingManager.recording():
            raise QdpError(
                "a quantum function is waiting for a jitted QNode, whose gates PennyLane would add to its own: call "
                "jax.block_until_ready on the jitted result first"
            )
    try:
        with unrecorded():
            yield
    finally:
        lock.release()
