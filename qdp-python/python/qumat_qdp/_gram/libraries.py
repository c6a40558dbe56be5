"""Lends CuPy's and JAX's arrays on a GPU to torch, which multiplies there, and gives the matrix back in kind."""

import contextlib
import sys
from typing import Any

from qumat_qdp._arrays.exchange import is_on_gpu
from qumat_qdp._arrays.tensors import is_torch_tensor

_LIBRARIES = {"cupy": "ndarray", "jax": "Array"}


def library_of(data: Any) -> str | None:
    """Return "cupy" or "jax" for an array of theirs on a GPU."""
    for name, kind in _LIBRARIES.items():
        if isinstance(data, getattr(sys.modules.get(name), kind, ())) and is_on_gpu(data):
            return name
    return None


def gpu_of(data: Any) -> int | None:
    """Return the ordinal of the GPU that holds a tensor, or an array of those libraries."""
    if is_torch_tensor(data):
        return data.get_device() if data.is_cuda else None
    return int(data.__dlpack_device__()[1]) if library_of(data) else None


def lent_to_torch(array: Any) -> Any:
    """Return a tensor over an array's memory, or else the array, which must then pass through the host."""
    # torch has no negative strides, and takes neither managed memory nor every type.
    forward = array.copy() if min(getattr(array, "strides", ()), default=0) < 0 else array
    with contextlib.suppress(BufferError, RuntimeError, TypeError, ValueError):
        return sys.modules["torch"].from_dlpack(forward)
    return array


def holds(library: str, precision: str) -> bool:
    """Return whether a library has arrays of this type. JAX would round float64 unless it is told otherwise."""
    return library != "jax" or precision == "float32" or bool(sys.modules["jax"].config.jax_enable_x64)


def given_back(matrix: Any, library: str) -> Any:
    """Return a library's array over a tensor's memory."""
    cuda, take = sys.modules["torch"].cuda, sys.modules["jax.numpy" if library == "jax" else library].from_dlpack
    if not matrix.is_cuda:
        return take(matrix)
    # torch exports a tensor only from its current GPU.
    with cuda.device(matrix.device):
        # The library may free or change the rows once the call returns, and it knows nothing of torch's stream.
        cuda.current_stream().synchronize()
        return take(matrix)
