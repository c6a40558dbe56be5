"""A circuit as a primitive of autograd, with forward and reverse mode to any order."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy
import numpy as np
from autograd.extend import defjvp_argnums, defvjp_argnums, primitive
from autograd.tracer import getval

from qumat_qdp import _host_calls
from qumat_qdp._engine import QdpEngine
from qumat_qdp._tangents import Arrays

ARRAYS = Arrays(autograd.numpy, getval)
# Where the arrays are among the arguments of both primitives.
_ROWS, _WEIGHTS, _GRAD = 1, 4, 6


@primitive  # type: ignore[untyped-decorator]
def run_on_host(engine: QdpEngine, rows: Any, circuit: Any, readout: str, weights: Any, seed: int) -> Any:
    """As `_host_calls.run`."""
    return _host_calls.run(engine, rows, circuit, readout, weights, seed)


@primitive  # type: ignore[untyped-decorator]
def _pull_back(
    engine: QdpEngine, rows: Any, circuit: Any, readout: str, weights: Any, seed: int, grad: Any, places: Sequence[int]
) -> tuple[Any, ...]:
    """Return the gradients of the arguments at `places`. autograd's complex ones are the conjugates of the core's."""
    grad_rows, grad_weights = _host_calls.pull_back(engine, rows, circuit, readout, weights, np.conj(grad), seed)
    return tuple(grad_rows.conj() if place == _ROWS else grad_weights for place in places)


def _along(call: Sequence[Any], direction: dict[int, Any]) -> Any:
    """Return the derivative of `run_on_host(*call)`, given how the arguments at some places move."""
    engine, rows, circuit, readout, weights, seed = call
    moves = direction.get(_ROWS), direction.get(_WEIGHTS)

    def run(*arguments: Any) -> Any:
        return run_on_host(*arguments[:5], seed)

    return _host_calls.push_forward(engine, rows, circuit, readout, weights, moves, ARRAYS, run)


def _vjp_of_along(call: Sequence[Any], direction: dict[int, Any], places: Sequence[int]) -> tuple[Any, Any]:
    """Return the pull-back of `_along` to the arguments at `places`, and its value."""

    def along(values: Any) -> Any:
        moved = list(call)
        for number, place in enumerate(places):
            moved[place] = values[number]
        return _along(moved, direction)

    return autograd.make_vjp(along)(autograd.builtins.tuple([call[place] for place in places]))  # type: ignore[no-any-return]


def _jvp_of_run(places: Sequence[int], tangents: Sequence[Any], result: Any, call: Sequence[Any], _: Any) -> Any:
    return _along(call, dict(zip(places, tangents, strict=True)))


def _vjp_of_run(places: Sequence[int], result: Any, call: Sequence[Any], _: Any) -> Callable[[Any], Any]:
    return lambda grad: _items(_pull_back(*call, grad, places))


def _jvp_of_pull_back(
    places: Sequence[int], tangents: Sequence[Any], result: Any, arguments: Sequence[Any], _: Any
) -> Any:
    (*call, grad, pulled), direction = arguments, dict(zip(places, tangents, strict=True))
    terms = [_pull_back(*call, direction.pop(_GRAD), pulled)] if _GRAD in direction else []
    if direction:
        # Second derivatives are symmetric, so the two may be taken in the other order.
        terms.append(_vjp_of_along(call, direction, pulled)[0](grad))
    return autograd.builtins.tuple([sum(parts) for parts in zip(*map(_items, terms), strict=True)])


def _vjp_of_pull_back(places: Sequence[int], result: Any, arguments: Sequence[Any], _: Any) -> Callable[[Any], Any]:
    *call, grad, pulled = arguments

    def vjp(cotangents: Any) -> list[Any]:
        direction = dict(zip(pulled, _items(cotangents), strict=True))
        if not (inputs := [place for place in places if place != _GRAD]):
            return [_along(call, direction)]
        pull_back, along = _vjp_of_along(call, direction, inputs)
        return _items(pull_back(grad)) + [along] * (_GRAD in places)

    return vjp


@primitive  # type: ignore[untyped-decorator]
def stacked(*values: Any) -> Any:
    """Return numbers, or batches of them, side by side. autograd's own `stack` records several steps for each."""
    return np.ascontiguousarray(np.array(values).T)


def _vjp_of_stacked(places: Sequence[int], result: Any, values: Sequence[Any], _: Any) -> Callable[[Any], Any]:
    return lambda grad: [grad[..., place] for place in places]


def _jvp_of_stacked(places: Sequence[int], tangents: Sequence[Any], result: Any, values: Sequence[Any], _: Any) -> Any:
    moves, still = dict(zip(places, tangents, strict=True)), np.zeros(result.shape[:-1])
    return stacked(*(moves.get(place, still) for place in range(len(values))))


def _items(values: Any) -> list[Any]:
    """Return the items of a tuple, which may be in a box."""
    return [values[number] for number in range(len(values))]


defjvp_argnums(stacked, _jvp_of_stacked)
defvjp_argnums(stacked, _vjp_of_stacked)
defjvp_argnums(run_on_host, _jvp_of_run)
defvjp_argnums(run_on_host, _vjp_of_run)
defjvp_argnums(_pull_back, _jvp_of_pull_back)
defvjp_argnums(_pull_back, _vjp_of_pull_back)
