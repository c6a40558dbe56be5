"""Files that `torch.save` wrote."""

import os
import pickle
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._arrays.tensors import is_torch_tensor, load_tensors, refuse_unless_dense
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._files.archives import (
    check_lengths,
    decoding,
    feature_names,
    no_such_array,
    opening,
    path_or_content,
    refuse_names,
)
from qumat_qdp._files.table import ReadOptions, Table

_MOST_EXPANDED_BYTES = 256 << 20


def read_torch_file(path: str, options: ReadOptions) -> Table:
    """Read a tensor, or a dict, tuple or list of them, whose items go by key or position."""
    with opening(path, options):
        return _table(_load(path), options)


def _load(path: str) -> object:
    with decoding("torch"), warnings.catch_warnings(action="ignore"):
        file = path_or_content(path)
        check_room(os.path.getsize(file) if isinstance(file, str) else 0)
        try:
            return load_tensors(file)
        except pickle.UnpicklingError as error:
            reason = "it is damaged, or holds pickled objects, which are never loaded: save plain tensors"
            raise InvalidInputError(reason) from error


def _table(saved: object, options: ReadOptions) -> Table:
    if not isinstance(saved, Mapping | tuple | list):
        refuse_names(options)
        return Table(_flattened(_array("the file", saved)))

    items = {str(key): item for key, item in (saved.items() if isinstance(saved, Mapping) else enumerate(saved))}
    # A sequence's items also go by their positions from the end.
    from_end = {} if isinstance(saved, Mapping) else {str(int(key) - len(items)): key for key in items}
    label = from_end.get(options.label, options.label)
    candidates = [name for name, item in items.items() if _has_rows(item) and name != label]
    names = [from_end.get(name, name) for name in feature_names(options, candidates, list(items))]

    def named(name: str, is_label: bool = False) -> NDArray[Any]:
        if name not in items:
            raise no_such_array(name, list(items))
        item = items[name]
        if is_label and isinstance(item, list | tuple):
            if all(isinstance(label, str) for label in item):
                return np.array(item, dtype=object)
            if all(isinstance(label, int | float) for label in item):
                return np.array(item)
        return _array(repr(name), item)

    arrays = [named(name) for name in names]
    labels = None if label is None else named(label, is_label=True)
    both = zip([*names, label], [*arrays, labels], strict=True)
    check_lengths([(name, len(array)) for name, array in both if array is not None])
    used = {*names, label}
    skipped = [name for name in items if name not in used]
    if len(arrays) == 1 and labels is None:
        return Table(_flattened(arrays[0]), None, names, skipped)
    parts = [array.reshape(len(array), -1) for array in arrays]
    return Table(parts[0] if len(parts) == 1 else np.hstack(parts), labels, names, skipped)


def _has_rows(item: Any) -> bool:
    """Nested rows count too, though they cannot be read, lest the labels beside them be taken for the features."""
    if isinstance(item, Mapping):
        return any(map(_has_rows, item.values()))
    if isinstance(item, list | tuple):
        return bool(item) and (isinstance(item[0], list | tuple) or _has_rows(item[0]))
    return is_torch_tensor(item) and bool(item.ndim)


def _flattened(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.ndim == 1 else array.reshape(len(array), -1)


def _array(what: str, item: Any) -> NDArray[Any]:
    if not is_torch_tensor(item):
        raise InvalidInputError(f"{what} holds {type(item).__name__}, not a tensor")
    refuse_unless_dense(item)
    if item.ndim == 0 or item.numel() == 0:
        raise InvalidInputError(f"there are no rows in {what}, whose shape is {tuple(item.shape)}")
    # A stride of 0 lets a few stored bytes claim any shape.
    if item.nbytes > max(item.untyped_storage().nbytes(), _MOST_EXPANDED_BYTES):
        raise InvalidInputError(f"{what} repeats its values over {item.nbytes} bytes: save it contiguous")
    return np.ascontiguousarray(to_numpy(item.detach()))
