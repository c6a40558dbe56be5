"""The entries of a matrix, or the amplitudes of a state, as a gate holds them."""

from typing import Any, NamedTuple

import numpy as np

from qumat_qdp._circuits.constants import as_constant
from qumat_qdp._circuits.expressions import Expression, LazySymbols, symbol
from qumat_qdp._circuits.tape import Symbol
from qumat_qdp._errors import InvalidInputError


class Entries(NamedTuple):
    """Either `constants`, or real `angles` of a `shape`. One angle alone stands for a run of symbols from it on."""

    constants: tuple[complex, ...] = ()
    angles: tuple[Any, ...] = ()
    shape: tuple[int, ...] = ()


def entries_of(values: Any, name: str, shape: tuple[int, ...] | None) -> Entries:
    """Return the entries of a square of this `shape` or, without one, of a vector.

    A last axis of 2 beyond that holds real and imaginary parts. A square of expressions must have it.
    """
    array = values if isinstance(values, LazySymbols) else _array(values, name)
    got, varies = tuple(array.shape), array.dtype == object
    axes = got[:1] if shape is None else shape
    has_parts = got == (*axes, 2) and bool(axes)
    if not has_parts and (got != axes or not got or (varies and shape is not None)):
        wanted = "(m,) or (m, 2)" if shape is None else f"{shape} of constant numbers, or {(*shape, 2)} of expressions,"
        raise InvalidInputError(f"the {name} must have the shape {wanted} for these qubits, got {got}")
    if varies:
        first = _first_of_run(array)
        return Entries(angles=tuple(np.ravel(array)) if first is None else (symbol(first),), shape=got)
    if has_parts:
        if array.imag.any():
            raise InvalidInputError(f"the {name} cannot be complex where an axis holds the real and imaginary parts")
        array = np.ascontiguousarray(array.real).view(np.complex128)
    return Entries(constants=tuple(array.ravel().tolist()))


def _array(values: Any, name: str) -> Any:
    """Return an array of objects if there is an expression among the values, and otherwise of complex numbers."""
    try:
        array = np.asarray(as_constant(values, "detach it, or give weights in its place"))
        if array.dtype == object and any(isinstance(item, Expression) for item in array.flat):
            return array
        return array.astype(np.complex128)
    except InvalidInputError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"the {name} must hold constant numbers or real expressions: {error}") from None


def _first_of_run(array: Any) -> Symbol | None:
    """Return the first item's symbol, if the items are it and those that follow it in its block."""
    if isinstance(array, LazySymbols):
        return array.first_of_run()
    first = None
    for index, item in enumerate(array.flat):
        if not isinstance(item, Expression) or item._operation != "symbol":
            return None
        first = first or item._operands[0]
        if item._operands[0] != (first.block, first.shape, first.offset + index):
            return None
    return first
