"""The two sides of a Gram matrix, as rows that can be taken a block at a time."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import qumat_qdp
from qumat_qdp._arrays.exchange import is_torch_tensor, to_host
from qumat_qdp._arrays.host import host_array
from qumat_qdp._errors import InvalidInputError


def as_array(data: Any, as_column: bool) -> Any:
    """Return a torch tensor as a tensor, and any other data as a NumPy array of numbers."""
    if isinstance(data, str | bytes | os.PathLike):
        data = qumat_qdp.read(data).features
    if not is_torch_tensor(data):
        data = to_host(data)
        only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        return host_array(np.from_dlpack(data) if only_dlpack else data, as_column)
    torch = sys.modules["torch"]
    if data.requires_grad and torch.is_grad_enabled():
        raise InvalidInputError(
            "the tensor requires grad, which this call would drop: "
            "multiply the states from qumat_qdp.torch.encode, or detach it"
        )
    if data.layout != torch.strided or data.is_meta:
        raise InvalidInputError(f"a {data.layout} tensor on {data.device} cannot be read: give a dense one")
    return data.detach()


def _to_numpy(array: Any) -> NDArray[Any]:
    if is_torch_tensor(array):
        # NumPy lacks some of torch's narrow floats.
        if array.is_complex() and array.itemsize < 8:
            array = array.cfloat()
        array = (array.float() if array.is_floating_point() and array.itemsize < 4 else array).numpy(force=True)
    return host_array(array)


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Start the message of bad input with the name of the data that holds it."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{name}: {error}") from None


class Rows:
    """An array or tensor with a row for each sample."""

    def __init__(self, name: str, data: Any, as_column: bool) -> None:
        self.name = name
        with naming(name):
            array = as_array(data, as_column)
            if array.ndim < 2:
                array = array.reshape(-1)[:, None] if as_column else array.reshape(-1)[None]
            if not len(array):
                raise InvalidInputError("the data is empty: it has no rows")
        self._array = array
        self.width = math.prod(array.shape[1:])
        self.tensor_device = array.device if is_torch_tensor(array) else None
        self.is_complex = bool(array.is_complex() if is_torch_tensor(array) else array.dtype.kind == "c")

    def __len__(self) -> int:
        return len(self._array)

    def spans(self, size: int) -> list[slice]:
        """Return the blocks of at most `size` rows."""
        return [slice(start, min(start + size, len(self))) for start in range(0, len(self), size)]

    def on_host(self, span: slice) -> NDArray[Any]:
        """Return a block as a NumPy array."""
        return _to_numpy(self._array[span]).reshape(-1, self.width)

    def for_engine(self, span: slice, backend: str) -> Any:
        """Return a block where an engine can read it, which on a GPU is where it lies."""
        in_place = backend == "cuda" and self.tensor_device is not None and self.tensor_device.type == "cuda"
        return self._array[span] if in_place else self.on_host(span)
