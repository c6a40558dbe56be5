"""Turns lists and other libraries' host data into NumPy arrays of numbers, or says why it cannot."""

import decimal
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.sizes import check_room, check_room_for_copy, rows_shape
from qumat_qdp._arrays.tensors import without_grad
from qumat_qdp._errors import InvalidInputError

_READ_IN_PLACE = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))
_NUMBERS = (numbers.Number, decimal.Decimal, np.bool_)
_PLAIN = frozenset((bool, int, float))
_MOST_AXES = 64  # NumPy's limit.
_OBJECT_BYTES = 48  # A Python number, its place in a list, and its place in an array.


def host_array(data: Any, as_column: bool = False) -> NDArray[Any]:
    """Return `data` as an array that the core can read, with no copy where it is one already.

    `as_column` says that a 1-D array has a row for each value, which messages need to know.
    """
    if type(data) is not np.ndarray:
        data = unmasked_array(data, as_column)
    if data.dtype.kind == "O":
        data = _from_objects(data, as_column)
    if data.dtype not in _READ_IN_PLACE:
        dtype = readable_dtype(data.dtype)
        check_room_for_copy(data, dtype.itemsize)
        data = data.astype(dtype)
    array: NDArray[Any] = data if data.ndim else data.reshape(1)
    return array


def check_room_for_nested(data: Any) -> None:
    """Refuse nested sequences whose array would not fit. Each level is taken to be like its first item."""
    if not _is_sequence(type(data)):
        return
    count = 1
    for _ in range(_MOST_AXES):
        # `len` fails for a range of more than 2**63 values.
        count *= max(0, -((data.start - data.stop) // data.step)) if isinstance(data, range) else len(data)
        data = data[0] if count else None
        if not _is_sequence(type(data)):
            return check_room(count * getattr(data, "nbytes", 8))


def _convert(data: Any) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.asanyarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        if _is_sequence(type(data)):
            _refuse_ragged(data)
        raise InvalidInputError(f"data of type {type(data).__name__} is not an array of numbers: {error}") from error
    return array


def readable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which the core reads values of `dtype`, or refuse one that is not numeric."""
    if dtype in _READ_IN_PLACE:
        return dtype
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
    check_room_for_copy(objects, _OBJECT_BYTES)
    nested = objects.tolist()
    array = unmasked_array(nested, as_column)
    if array.dtype.kind in "biufc":
        return array
    objects = np.asarray(nested, dtype=object)
    for index, value in enumerate(objects.ravel()):
        if not isinstance(value, _NUMBERS):
            fault = "null" if value is None or type(value).__name__ == "NAType" else f"a {type(value).__name__}"
            raise InvalidInputError(f"{_position(index, objects, as_column)} is {fault}: values must be numbers")
    try:
        return objects.astype(complex if any(np.iscomplexobj(value) for value in objects.ravel()) else float)
    except (OverflowError, ValueError) as error:
        raise InvalidInputError(f"values must be finite in float64: {error}") from error


def _is_sequence(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes | memoryview)


def _refuse_ragged(rows: Sequence[Any]) -> None:
    lengths = [len(row) if hasattr(row, "__len__") and getattr(row, "ndim", None) != 0 else 1 for row in rows]
    for number, length in enumerate(lengths):
        if length != lengths[0]:
            raise InvalidInputError(f"row {number} has {length} values but row 0 has {lengths[0]}: rows are ragged")


def unmasked_array(data: Any, as_column: bool) -> NDArray[Any]:
    """As `np.asarray`, which by itself would drop a mask and so encode whatever lies under it."""
    check_room_for_nested(data)
    masked: list[NDArray[Any]] = []
    parts = _convert_parts(data, masked, 0)
    if masked:
        mask = _convert(_mask_of(parts))
        raise InvalidInputError(f"{_position(int(mask.argmax()), mask, as_column)} is masked: fill or drop null values")
    return np.asarray(_convert(parts))


def _convert_parts(data: Any, masked: list[NDArray[Any]], depth: int) -> Any:
    """Return `data` with each other library's array in it converted, and add those with masked values to `masked`."""
    if isinstance(data, range):
        check_room_for_nested(data)
        if max(map(abs, (data.start, data.stop, data.step))) < 2**52:
            return np.arange(data.start, data.stop, data.step)
    if _is_sequence(type(data)):
        if depth == _MOST_AXES:
            raise InvalidInputError(f"the data is nested more than {_MOST_AXES} deep")
        nested = any(map(_may_hide_nulls, set(map(type, data)) - _PLAIN))
        return [_convert_parts(item, masked, depth + 1) for item in data] if nested else data
    if not _may_hide_nulls(type(data)):
        return data
    array = _convert(_decoded(without_grad(data)))
    if type(array) is not np.ndarray and array.dtype.names is None and np.ma.is_masked(array):
        masked.append(array)
    return array


def _may_hide_nulls(kind: type) -> bool:
    return _is_sequence(kind) or (
        hasattr(kind, "__array__") and kind is not np.ndarray and not issubclass(kind, np.generic)
    )


def _decoded(data: Any) -> Any:
    """Return `data` without categorical and sparse columns, whose nulls pandas and Arrow may convert to numbers."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if arrow and isinstance(data, arrow.ChunkedArray) and arrow.types.is_dictionary(data.type):
        return data.cast(data.type.value_type)
    if arrow and isinstance(data, arrow.Table) and any(map(arrow.types.is_dictionary, data.schema.types)):
        return arrow.table(list(map(_decoded, data.columns)), names=data.column_names)
    if pandas and isinstance(data, pandas.DataFrame):
        coded = pandas.CategoricalDtype, pandas.SparseDtype
        if any(isinstance(dtype, coded) for dtype in data.dtypes):
            return pandas.DataFrame(dict(enumerate(np.asarray(column) for _, column in data.items())))
    return data


def _mask_of(data: Any) -> Any:
    return [_mask_of(item) for item in data] if _is_sequence(type(data)) else np.ma.getmaskarray(data)


def _position(index: int, array: NDArray[Any], as_column: bool) -> str:
    return "row {}, column {}".format(*divmod(index, rows_shape(array.shape, as_column)[1]))
