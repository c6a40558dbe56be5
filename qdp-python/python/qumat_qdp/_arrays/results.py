"""The arrays that read-outs fill."""

import sys
from typing import Any

import numpy as np

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._errors import OutOfMemoryError


def new_result(data: Any, shape: tuple[int, int], dtype: str) -> tuple[Any, object]:
    """Return a tensor beside `data` if that is one, else a NumPy array; and the same memory as the core takes it."""
    torch = sys.modules["torch"] if is_torch_tensor(data) else None
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    try:
        # torch refuses what a GPU cannot hold, if it can count the bytes.
        if torch and data.is_cuda and size <= sys.maxsize:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=data.device)
            return tensor, torch.to_dlpack(tensor)
        check_room(size)
        array = np.empty(shape, dtype)
    except (MemoryError, getattr(torch, "OutOfMemoryError", MemoryError)):
        raise OutOfMemoryError(
            f"out of memory: a result of {shape[0]} x {shape[1]} values needs {size} bytes, more than is free"
        ) from None
    return torch.from_numpy(array) if torch else array, array
