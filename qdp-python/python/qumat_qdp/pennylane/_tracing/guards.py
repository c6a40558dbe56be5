"""What a function read while it was traced, and the check that all of it is still the same."""

import operator
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from qumat_qdp._circuits.torch_calls import is_transformed
from qumat_qdp.pennylane._tracing.proxies import Untraceable

MISSING: Any = object()
# To compare more than this would take longer than to call the function.
_MOST_BYTES, _MOST_ITEMS = 1 << 23, 1 << 16
_LITERALS = (bool, int, float, complex, str, bytes, range, np.generic)


class Guards:
    """Reads that are made again at each call. None of them runs a user's code."""

    def __init__(self) -> None:
        self._reads: dict[tuple[Any, int, str], tuple[Any, Any, str, Any]] = {}
        self._contents: dict[int, tuple[Callable[[Any, Any], bool], Any, Any]] = {}

    def attribute(self, owner: Any, name: str) -> Any:
        """Return an attribute, or `MISSING`."""
        return self._read(getattr, owner, name)

    def entry(self, namespace: dict[str, Any], name: str) -> Any:
        """Return a dict's value, or `MISSING`."""
        return self._read(dict.get, namespace, name)

    def _read(self, reader: Any, owner: Any, name: str) -> Any:
        read = reader, owner, name, reader(owner, name, MISSING)
        return self._reads.setdefault((reader, id(owner), name), read)[-1]

    def contents(self, value: Any) -> None:
        """Watch a container's items, or the numbers of an array or a tensor."""
        if id(value) in self._contents:
            return
        if isinstance(value, torch.Tensor):
            is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(value)
            if self.attribute(value, "requires_grad") or is_wrapped or is_transformed(value):
                raise Untraceable("a tensor that has a gradient")
            if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.nbytes > _MOST_BYTES:
                raise Untraceable("a large or special tensor")
            # A write through `.data` or NumPy leaves a tensor's version as it was.
            self._contents[id(value)] = _has_values, value, value.detach().clone()
        elif isinstance(value, np.ndarray):
            if value.dtype.hasobject or value.nbytes > _MOST_BYTES:
                raise Untraceable("a large array, or one of objects")
            self._contents[id(value)] = _has_bytes, value, (value.dtype, value.shape, value.tobytes())
        elif len(value) > _MOST_ITEMS:
            raise Untraceable("a large container")
        elif isinstance(value, Mapping):
            self._contents[id(value)] = _has_entries, value, [*value, *value.values()]
        else:
            self._contents[id(value)] = _has_items, value, [*value]

    def hold(self) -> bool:
        """Return whether every read would give what it gave."""
        try:
            for reader, owner, name, value in self._reads.values():
                if (now := reader(owner, name, MISSING)) is not value and not _is_equal(now, value):
                    return False
            for has, value, before in self._contents.values():
                if not has(value, before):
                    return False
        except Exception:
            # The function's own call will meet this error, if it still makes that read.
            return False
        return True


def _is_equal(now: Any, before: Any) -> bool:
    """Return whether a value is the same one, or an equal one that was made again."""
    if type(now) is not type(before):
        return False
    if type(now) is types.MethodType:
        return now.__self__ is before.__self__ and now.__func__ is before.__func__
    if type(now) in (tuple, list, torch.Size):
        return _has_items(now, before)
    # Unlike `==`, this tells the two zeros apart.
    return now is before or (isinstance(now, _LITERALS) and bool(now == before) and str(now) == str(before))


def _has_items(items: Any, before: Any) -> bool:
    return len(items) == len(before) and (all(map(operator.is_, items, before)) or all(map(_is_equal, items, before)))


def _has_entries(entries: Any, before: Any) -> bool:
    return _has_items([*entries, *entries.values()], before)


def _has_bytes(array: Any, before: Any) -> bool:
    return bool((array.dtype, array.shape, array.tobytes()) == before)


def _has_values(tensor: Any, before: Any) -> bool:
    return tensor.dtype is before.dtype and tensor.device == before.device and torch.equal(tensor, before)
