"""The PyTorch backend: an epoch's rows as tensors, encoded by `torch_ref` or left as they are."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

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

    def upload(rows: torch.Tensor, _: NDArray[Any]) -> torch.Tensor:
        dtype = real.to_complex() if rows.is_complex() else real if rows.is_floating_point() else rows.dtype
        if device.type == "cpu":
            return rows.to(dtype)
        # From pinned memory the copy is queued on the current stream, and the host does not wait for it.
        with torch.cuda.device(device):
            pinned = torch.empty(rows.shape, dtype=dtype, device="cpu", pin_memory=True)
        return pinned.copy_(rows).to(device, non_blocking=True)

    return _converted(batches, upload)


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
