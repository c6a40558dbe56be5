"""The methods of `QuantumTensor` that are written in Python."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import DL_CUDA, DL_LEGACY_STREAM
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._arrays.streams import torch_stream

if TYPE_CHECKING:
    import torch

    from qumat_qdp._native import QuantumTensor


def to_torch(states: "QuantumTensor") -> "torch.Tensor":
    """Return a torch tensor over `states`, as `torch.from_dlpack` does but in less time."""
    import torch

    device_type, device_id = states.__dlpack_device__()
    stream = (torch_stream(device_id) or DL_LEGACY_STREAM) if device_type in DL_CUDA else None
    return torch.utils.dlpack.from_dlpack(states.__dlpack__(stream=stream))


def select(states: "QuantumTensor", key: Any) -> Any:
    """Return `states.to_numpy()[key]`, copying from a GPU only the rows that `key` selects."""
    first, *rest = (key or (...,)) if isinstance(key, tuple) else (key,)
    if states.device == "cpu" or first is None or first is Ellipsis or isinstance(first, bool | np.bool_):
        return states.to_numpy()[key]
    if isinstance(first, slice):
        return _download(states, range(len(states))[first])[:, *rest]
    if isinstance(first, numbers.Integral):
        if not -len(states) <= int(first) < len(states):
            raise IndexError(f"index {first} is out of bounds for axis 0 with size {len(states)}")
        return _download(states, [int(first) % len(states)])[0, *rest]
    if np.ndim(first) > 1 and np.asarray(first).dtype == bool:
        return states.to_numpy()[key]
    rows, positions = np.unique(np.arange(len(states))[first,], return_inverse=True)
    return _download(states, rows.tolist())[positions, *rest]


def _download(states: "QuantumTensor", rows: range | list[int]) -> NDArray[Any]:
    """Return the rows with these numbers, which rise or fall."""
    if rows and rows[-1] - rows[0] == len(rows) - 1:
        return states._download(rows[0], rows[-1] + 1).to_numpy()
    check_room(len(rows) * states.shape[1] * states.dtype.itemsize)
    block = np.empty((len(rows), states.shape[1]), states.dtype)
    for target, row in zip(block, rows, strict=True):
        target[:] = states._download(row, row + 1).to_numpy()
    return block
