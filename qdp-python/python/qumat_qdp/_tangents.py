"""The derivative of a call along a direction, for the arrays of any library.

The core runs it as another circuit, with one more qubit, whose rows and weights hold the direction too. That circuit
has gradients and derivatives like any other, which gives every order.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qumat_qdp._encodings import Spec, parse_spec, shared_spec


class Arrays(NamedTuple):
    """A library's functions by NumPy's names, and its way to take the gradient off an array."""

    xp: Any
    detached: Callable[[Any], Any]


NUMPY = Arrays(np, np.asarray)


class _Derivative(NamedTuple):
    spec: Spec
    # What pads the rows, if they are the amplitudes of the start.
    pad: complex | None
    has_features: bool
    # A postselection divides by the trace, so its results do not depend on the start's norm.
    postselects: bool = False


def _made(spec: str, num_qubits: int, width: int, of_rows: bool, of_weights: bool) -> _Derivative:
    source = parse_spec(spec)
    encoding = source.derivative(num_qubits, width, of_rows, of_weights)
    held, start = shared_spec(encoding.text(), encoding), source.amplitude_start(num_qubits)
    if start is None:
        return _Derivative(held, None, False)
    return _Derivative(held, complex(*start[:2]), start[2], source.postselects)


# A circuit's text may be tens of megabytes. A second derivative with its gradient takes about four.
_recent_short, _recent_long = (functools.lru_cache(count)(_made) for count in (32, 4))


def along(
    arrays: Arrays,
    run: Callable[[str, int, Any, Any], Any],
    call: tuple[str, int, str],
    point: tuple[Any, Any],
    direction: tuple[Any, Any],
) -> Any:
    """Return the derivative of a call's result, made of differentiable operations.

    Args:
        arrays: The library.
        run: Takes a spec, its number of qubits, rows and weights, and gives the call's read-out, without a check.
        call: The spec, its number of qubits, and the read-out's spec or "" for states.
        point: The rows and the weights. Both have two axes. The weights are one row that all share or a row for each,
            and have no columns if there are none. Amplitudes must be floats of at least the call's precision.
        direction: How the rows and the weights move, in their shapes. One of the two may be None.
    """
    (spec, num_qubits, readout), (x, weights), (dx, dweights), xp = call, point, direction, arrays.xp
    recent = _recent_short if len(spec) < 1 << 18 else _recent_long
    derivative = recent(spec, num_qubits, x.shape[1], dx is not None, dweights is not None)
    if derivative.pad is not None and derivative.has_features:
        dweights = _with_features(xp, _or_zeros(xp, dweights, weights), _or_zeros(xp, dx, x))
        weights = _with_features(xp, weights, x)
    if derivative.pad is not None:
        x, dx = _amplitudes(arrays, x, _or_zeros(xp, dx, x), derivative.pad, num_qubits)
    rows = x if dx is None else xp.concatenate([x, dx], 1)
    weights = weights if dweights is None else xp.concatenate([weights, dweights], 1)
    result = run(derivative.spec.text, num_qubits + 1, rows, weights)
    result = result if readout else result[:, 1 << num_qubits :]
    if derivative.pad is None or derivative.postselects:
        return result
    # The core has normalised the amplitudes together with their derivative.
    norms = _norms(arrays, rows)
    return result * norms * norms if readout else result * norms


def _or_zeros(xp: Any, direction: Any, like: Any) -> Any:
    return xp.zeros_like(like) if direction is None else direction


def _with_features(xp: Any, weights: Any, x: Any) -> Any:
    """Where the rows hold amplitudes, the core takes the features that gates read as each row's last weights."""
    return xp.concatenate([xp.broadcast_to(weights, (x.shape[0], weights.shape[1])), x], 1)


def _amplitudes(arrays: Arrays, x: Any, dx: Any, pad: complex, num_qubits: int) -> tuple[Any, Any]:
    """Return the rows, padded and normalised, and the derivative of that."""
    xp = arrays.xp
    if missing := (1 << num_qubits) - x.shape[1]:
        zeros = xp.broadcast_to(arrays.detached(xp.zeros_like(x[:, :1])), (x.shape[0], missing))
        x, dx = xp.concatenate([x, zeros + (pad if pad.imag else pad.real)], 1), xp.concatenate([dx, zeros], 1)
    largest = _largest(arrays, x)
    x, dx = x / largest, dx / largest
    norms = xp.sqrt(_real_products(xp, x, x))
    unit = x / norms
    return unit, (dx - unit * _real_products(xp, unit, dx)) / norms


def _norms(arrays: Arrays, rows: Any) -> Any:
    largest = _largest(arrays, rows)
    return arrays.xp.sqrt(_real_products(arrays.xp, rows / largest, rows / largest)) * largest


def _largest(arrays: Arrays, rows: Any) -> Any:
    """Return what to divide each row by, so that its squares neither overflow nor vanish."""
    return arrays.xp.amax(arrays.xp.abs(arrays.detached(rows)), 1)[:, None]


def _real_products(xp: Any, a: Any, b: Any) -> Any:
    return xp.sum(xp.real(xp.conj(a) * b), 1)[:, None]
