"""The PyTorch backend: an epoch's rows as tensors, encoded by `torch_ref` or left as they are."""

import cmath
import contextlib
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._loader.settings import RowBatch, Settings
from qumat_qdp.torch_ref._states import lower


def states(settings: Settings, batches: Generator[RowBatch]) -> Generator[Any]:
    """Return each batch's states as a tensor, paired with its labels if it has any."""
    form, device = lower(settings.encoding_method, settings.num_qubits), _device(settings)
    dtype = torch.complex128 if settings.precision == "float64" else torch.complex64
    return _converted(batches, lambda rows, numbers: form.states(rows.to(device), dtype, numbers))


def rows(settings: Settings, batches: Generator[RowBatch]) -> Generator[Any]:
    """As `states`, but return the rows themselves. Floats take the loader's precision, and integers stay exact."""
    device, real = _device(settings), getattr(torch, settings.precision)

    def upload(rows: torch.Tensor, numbers: NDArray[Any]) -> torch.Tensor:
        dtype = real.to_complex() if rows.is_complex() else real if rows.is_floating_point() else rows.dtype
        if device.type == "cpu":
            return _unless_lost(rows.to(dtype), rows, numbers)
        # From pinned memory the copy is queued on the current stream, and the host does not wait for it.
        with torch.cuda.device(device):
            pinned = torch.empty(rows.shape, dtype=dtype, device="cpu", pin_memory=True)
        return _unless_lost(pinned.copy_(rows), rows, numbers).to(device, non_blocking=True)

    return _converted(batches, upload)


def _unless_lost(cast: torch.Tensor, rows: torch.Tensor, numbers: NDArray[Any]) -> torch.Tensor:
    """Return `cast`, unless it has made a value infinite, or has changed what may be a basis index."""
    may_be_indices = rows.shape[1] == 1 and rows.is_floating_point()
    if cast.itemsize >= rows.itemsize or (not may_be_indices and cmath.isfinite(cast.sum().item())):
        return cast
    values, narrow = rows.numpy(), cast.numpy()
    lost = np.isinf(narrow)
    if may_be_indices:
        lost |= (values != narrow) & (values == np.rint(values)) & (values > 0) & (values < 2**53)
    for row, column in np.argwhere(lost)[:1]:
        raise InvalidInputError(
            f"row {numbers[row]}, column {column} is {values[row, column]}, which float32 cannot hold: "
            "use dtype('float64')"
        )
    return cast


def _converted(
    batches: Generator[RowBatch], convert: Callable[[torch.Tensor, NDArray[Any]], torch.Tensor]
) -> Generator[Any]:
    with contextlib.closing(batches):
        for rows, numbers, labels in batches:
            tensor = convert(torch.from_numpy(rows.reshape(len(numbers), -1)), numbers)
            yield tensor if labels is None else (tensor, labels)


def _device(settings: Settings) -> torch.device:
    if settings.device == "cpu" or (settings.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise QdpError("CUDA is not available: torch sees no GPU")
    if settings.device_id >= (count := torch.cuda.device_count()):
        raise InvalidInputError(f"there is no CUDA device {settings.device_id}: device_id must be below {count}")
    return torch.device("cuda", settings.device_id)
