"""Files that `torch.save` wrote."""

import io
import os
import pickle
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._arrays.tensors import is_torch_tensor, load_tensors, refuse_unless_dense
from qumat_qdp._errors import InvalidInputError, Message, Option, OutOfMemoryError, QdpError, naming
from qumat_qdp._files.table import ReadOptions, Table

_MOST_EXPANDED_BYTES = 256 << 20


def read_torch_file(path: str, options: ReadOptions) -> Table:
    """Read a tensor, or a dict, tuple or list of them, whose items go by key or position."""
    try:
        with naming(path):
            return _table(_load(path), options)
    except MemoryError as error:
        raise OutOfMemoryError(f"{path}: {error}") from None


def _load(path: str) -> object:
    try:
        with io.BytesIO(_native.fetch(path)) if "://" in path else open(path, "rb") as file:
            check_room(0 if "://" in path else os.path.getsize(path))
            try:
                with warnings.catch_warnings(action="ignore"):
                    return load_tensors(file)
            except QdpError:
                raise
            except pickle.UnpicklingError as error:
                reason = "it is damaged, or holds pickled objects, which are never loaded: save plain tensors"
                raise InvalidInputError(reason) from error
            except Exception as error:  # Bad bytes raise errors of a dozen kinds.
                raise InvalidInputError(f"not a valid torch file, or truncated or corrupt: {error}") from error
    except FileNotFoundError:
        raise
    except OSError as error:
        raise QdpError(str(error)) from None


def _table(saved: object, options: ReadOptions) -> Table:
    if options != ReadOptions(options.columns, options.label, options.null_handling):
        three = Message(Option("delimiter"), ", ", Option("decimal"), ", ", Option("skip_rows"))
        raise InvalidInputError(Message(three, " and ", Option("header"), " apply only to .csv and .tsv files"))
    if not isinstance(saved, Mapping | tuple | list):
        if options.columns is not None or options.label is not None:
            raise InvalidInputError("the file is one array with no names, so columns and label do not apply")
        return Table(_flattened(_array("the file", saved)))

    items = {str(key): item for key, item in (saved.items() if isinstance(saved, Mapping) else enumerate(saved))}
    names = options.columns
    if names is None:
        names = [name for name, item in items.items() if is_torch_tensor(item) and item.ndim and name != options.label]
        if len(names) > 1:
            cause = f"several arrays could be the features: choose among {names[:40]} with "
            raise InvalidInputError(Message(cause, Option("columns", "[...]")))
    if not names:
        raise InvalidInputError(f"no numeric array is left for the features among {list(items)[:40]}")

    def named(name: str, is_label: bool = False) -> NDArray[Any]:
        if name not in items:
            raise InvalidInputError(f"there is no array '{name}': the arrays are {list(items)[:40]}")
        item = items[name]
        if is_label and isinstance(item, list | tuple):
            if all(isinstance(label, str) for label in item):
                return np.array(item, dtype=object)
            if all(isinstance(label, int | float) for label in item):
                return np.array(item)
        return _array(f"'{name}'", item)

    arrays = [named(name) for name in names]
    labels = None if options.label is None else named(options.label, is_label=True)
    for name, array in zip([*names, options.label], [*arrays, labels], strict=True):
        if array is not None and len(array) != len(arrays[0]):
            raise InvalidInputError(f"'{names[0]}' has {len(arrays[0])} rows, but '{name}' has {len(array)}")
    if len(arrays) == 1 and labels is None:
        return Table(_flattened(arrays[0]), None, names)
    parts = [array.reshape(len(array), -1) for array in arrays]
    return Table(parts[0] if len(parts) == 1 else np.hstack(parts), labels, names)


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
