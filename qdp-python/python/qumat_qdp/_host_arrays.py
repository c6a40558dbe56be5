"""Turns lists and other libraries' host data into NumPy arrays of numbers, or says why it cannot."""

import decimal
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._errors import InvalidInputError

_READ_IN_PLACE = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))
_NUMBERS = (numbers.Number, decimal.Decimal, np.bool_)


def host_array(data: Any, as_column: bool = False) -> NDArray[Any]:
    """Return `data` as an array that the core can read, with no copy where it is one already.

    `as_column` says that a 1-D array has a row for each value, which messages need to know.
    """
    if type(data) is not np.ndarray:
        _refuse_masked(data, as_column)
        data = _convert(data)
    if data.dtype.kind == "O":
        data = _from_objects(data, as_column)
    if data.dtype not in _READ_IN_PLACE:
        data = data.astype(_readable_dtype(data.dtype))
    array: NDArray[Any] = data if data.ndim else data.reshape(1)
    return array


def _convert(data: Any) -> NDArray[Any]:
    try:
        return np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        if _is_sequence(type(data)):
            _refuse_ragged(data)
        raise InvalidInputError(f"data of type {type(data).__name__} is not an array of numbers: {error}") from error


def _readable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if not dtype.isnative and (native := dtype.newbyteorder("=")) in _READ_IN_PLACE:
        return native
    # Long doubles, and the narrow types that JAX adds to NumPy.
    if dtype.kind == "c":
        return np.dtype(np.complex128)
    if dtype.kind == "f" or np.can_cast(dtype, np.float64):
        return np.dtype(np.float64)
    kind = "text" if dtype.kind in "SUT" else "not numeric"
    raise InvalidInputError(f"data of dtype {dtype} is {kind}: values must be numbers")


def _from_objects(objects: NDArray[Any], as_column: bool) -> NDArray[Any]:
    # A column of arrays, or a frame of mixed types, becomes numeric when it is read afresh.
    nested = objects.tolist()
    _refuse_masked(nested, as_column)
    array = _convert(nested)
    if array.dtype.kind in "biufc":
        return array
    objects = np.asarray(nested, dtype=object)
    for index, value in enumerate(objects.flat):
        if not isinstance(value, _NUMBERS):
            fault = "null" if value is None or type(value).__name__ == "NAType" else f"a {type(value).__name__}"
            raise InvalidInputError(f"{_position(index, objects, as_column)} is {fault}: values must be numbers")
    try:
        return objects.astype(complex if any(np.iscomplexobj(value) for value in objects.flat) else float)
    except (OverflowError, ValueError) as error:
        raise InvalidInputError(f"values must be finite in float64: {error}") from error


def _is_sequence(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes | memoryview)


def _refuse_ragged(rows: Sequence[Any]) -> None:
    lengths = [len(row) if hasattr(row, "__len__") and getattr(row, "ndim", 1) else 1 for row in rows]
    for number, length in enumerate(lengths):
        if length != lengths[0]:
            raise InvalidInputError(f"row {number} has {length} values but row 0 has {lengths[0]}: rows are ragged")


def _refuse_masked(data: Any, as_column: bool) -> None:
    # np.asarray would drop the mask, and so encode whatever lies under it.
    if "numpy.ma" not in sys.modules or not _holds_masked(data):
        return
    mask = _convert(_mask_of(data))
    raise InvalidInputError(f"{_position(int(mask.argmax()), mask, as_column)} is masked: fill or drop null values")


def _holds_masked(data: Any) -> bool:
    if _is_sequence(type(data)):
        nested = any(_is_sequence(kind) or issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, data)))
        return nested and any(map(_holds_masked, data))
    return isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data)


def _mask_of(data: Any) -> Any:
    return [_mask_of(item) for item in data] if _is_sequence(type(data)) else np.ma.getmaskarray(data)


def _position(index: int, array: NDArray[Any], as_column: bool) -> str:
    width = array.size // len(array) if array.ndim > 1 or (array.ndim == 1 and as_column) else array.size
    return "row {}, column {}".format(*divmod(index, width))
