"""The PyTorch backend: an epoch's rows, encoded by `torch_ref`."""

import contextlib
from collections.abc import Generator
from typing import Any

import torch

from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._loader.settings import RowBatch, Settings
from qumat_qdp.torch_ref._states import lower


def states(settings: Settings, batches: Generator[RowBatch]) -> Generator[Any]:
    """Return each batch's states as a tensor, paired with its labels if it has any."""
    form, device = lower(settings.encoding_method, settings.num_qubits), _device(settings)
    dtype = torch.complex128 if settings.precision == "float64" else torch.complex64

    def encoded() -> Generator[Any]:
        with contextlib.closing(batches):
            for rows, numbers, labels in batches:
                tensor = form.states(torch.from_numpy(rows.reshape(len(numbers), -1)).to(device), dtype, numbers)
                yield tensor if labels is None else (tensor, labels)

    return encoded()


def _device(settings: Settings) -> torch.device:
    if settings.device == "cpu" or (settings.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise QdpError("CUDA is not available: torch sees no GPU")
    if settings.device_id >= (count := torch.cuda.device_count()):
        raise InvalidInputError(f"there is no CUDA device {settings.device_id}: device_id must be below {count}")
    return torch.device("cuda", settings.device_id)
