"""Runs PennyLane's code on symbols."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pennylane as qml

from qumat_qdp._circuits.expressions import Expression, Imaginary


def is_symbolic(value: Any) -> bool:
    """Return whether a value, or any in a list or an array, depends on a symbol."""
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_symbolic, value.flat))
    return isinstance(value, Expression | Imaginary)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Queue nothing. All threads share PennyLane's queues, so this holds the lock that they record under."""
    with qml.queuing.AnnotatedQueue(), qml.QueuingManager.stop_recording():
        yield


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Queue nothing, and keep the three operations that inspect their values from doing so on symbols.

    They skip that only for JAX's tracers. No other thread records a circuit while they are changed.
    """
    with unrecorded():
        preprocess, initialise = vars(qml.StatePrep)["_preprocess"], qml.BasisState.__init__
        initialise_error = qml.PauliError.__init__

        def amplitudes(state: Any, *args: Any, **kwargs: Any) -> Any:
            return np.asarray(state, object) if is_symbolic(state) else preprocess(state, *args, **kwargs)

        @functools.wraps(initialise)
        def bits(self: Any, state: Any, wires: Any, **kwargs: Any) -> None:
            if is_symbolic(state) and np.ndim(state) < 2:
                super(qml.BasisState, self).__init__(np.asarray(state, object).ravel(), wires=wires, **kwargs)
            else:
                initialise(self, state, wires, **kwargs)

        @functools.wraps(initialise_error)
        def error(self: Any, operators: Any, p: Any, *args: Any, **kwargs: Any) -> None:
            initialise_error(self, operators, 0.0 if is_symbolic(p) else p, *args, **kwargs)
            self.data = (p,)

        with (
            _replaced(qml.StatePrep, "_preprocess", staticmethod(amplitudes)),
            _replaced(qml.BasisState, "__init__", bits),
            _replaced(qml.PauliError, "__init__", error),
        ):
            yield


@contextlib.contextmanager
def comparing_symbols() -> Iterator[None]:
    """Let PennyLane hash and compare operations that hold symbols, within `tracing`. A symbol equals only itself."""
    text_of, are_close = qml.operation._process_data, qml.math.allclose

    def text(op: Any) -> Any:
        return str([*map(id, op.data)]) if is_symbolic(op.data) else text_of(op)

    def close(left: Any, right: Any, *args: Any, **kwargs: Any) -> Any:
        return left is right if is_symbolic(left) and is_symbolic(right) else are_close(left, right, *args, **kwargs)

    with _replaced(qml.operation, "_process_data", text), _replaced(qml.math, "allclose", close):
        yield


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
