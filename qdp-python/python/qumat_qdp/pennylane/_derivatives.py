"""A tape's Jacobians, for programs that ask the device for them. A QNode differentiates through the device instead."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd
import numpy as np

from qumat_qdp.pennylane._libraries import on_host


class Jacobians:
    """The derivative of each measurement by each trainable parameter, with the axes of the one and then the other."""

    def __init__(self, tape: Any, execute: Callable[[Any], Any]) -> None:
        values = tuple(on_host(value) * 1.0 for value in tape.get_parameters())
        self._blocks: list[list[Any]] = []
        self._result_axes: list[int] = []
        self._parameter_axes = [*map(np.ndim, values)]
        for position in range(len(tape.measurements)):

            def measured(values: Any, position: int = position) -> Any:
                results = execute(tape.bind_new_parameters(list(values), tape.trainable_params))
                return results[position] if len(tape.measurements) > 1 else results

            vjp, result = autograd.make_vjp(measured)(values)
            rows = [_row(vjp, result, index) for index in np.ndindex(np.shape(result))]
            columns = zip(zip(*rows, strict=True), values, strict=True)
            self._blocks.append([np.reshape(column, np.shape(result) + np.shape(value)) for column, value in columns])
            self._result_axes.append(np.ndim(result))

    def derivatives(self) -> Any:
        """Return them all, nested as PennyLane nests them."""
        return _nested([_nested(blocks) for blocks in self._blocks])

    def jvp(self, tangents: Sequence[Any]) -> Any:
        """Return each measurement's derivative along a tangent for each parameter."""
        return _nested([sum(map(np.tensordot, blocks, tangents, self._parameter_axes)) for blocks in self._blocks])

    def vjp(self, cotangents: Any) -> tuple[Any, ...]:
        """Return each parameter's gradient, given a cotangent for each measurement."""
        if len(self._blocks) == 1 and not (isinstance(cotangents, tuple) and len(cotangents) == 1):
            cotangents = (cotangents,)
        by_parameter = zip(*self._blocks, strict=True)
        return tuple(sum(map(np.tensordot, cotangents, blocks, self._result_axes)) for blocks in by_parameter)


def _row(vjp: Callable[[Any], Any], result: Any, index: tuple[int, ...]) -> Sequence[Any]:
    """Return the derivatives of one entry of a result."""
    unit = np.zeros_like(np.asarray(result))
    unit[index] = 1
    if not np.iscomplexobj(unit):
        return list(vjp(unit))
    return [real - 1j * imaginary for real, imaginary in zip(vjp(unit), vjp(1j * unit), strict=True)]


def _nested(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)
