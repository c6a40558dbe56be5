"""One epoch in NumPy and torch alone. It has the order and the synthetic rows of qdp-core's `pipeline`."""

import functools
import os
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from qumat_qdp._arrays.tensors import load_tensors
from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._files.sources import ArrayRows
from qumat_qdp._loader.settings import Settings
from qumat_qdp.torch_ref._states import Form, lower

_SHUFFLE_ROWS = 1 << 20


def start(settings: Settings, source: ArrayRows | None) -> Generator[Any]:
    """Return the batches of an epoch, whose rows are synthetic if `source` is None."""
    form, device = lower(settings.encoding_method, settings.num_qubits), _device(settings)
    dtype = torch.complex128 if settings.precision == "float64" else torch.complex64
    if source is None:
        count, window = settings.synthetic_rows, _SHUFFLE_ROWS
    else:
        form.check_width(source.features[0].size)
        count = window = len(source.features)

    def encode(rows: NDArray[np.int64]) -> Any:
        x = _synthetic(form, settings.seed, rows) if source is None else source.features[rows]
        states = form.states(torch.from_numpy(x.reshape(len(rows), -1)).to(device), dtype, rows)
        return states if source is None or source.labels is None else (states, source.labels[rows])

    return (encode(rows) for rows in _schedule(settings, *settings.share(count), count, window))


def _device(settings: Settings) -> torch.device:
    if settings.device == "cpu" or (settings.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise QdpError("CUDA is not available: torch sees no GPU")
    if settings.device_id >= (count := torch.cuda.device_count()):
        raise InvalidInputError(f"there is no CUDA device {settings.device_id}: device_id must be below {count}")
    return torch.device("cuda", settings.device_id)


def _schedule(settings: Settings, share: range, batches: int, count: int, window: int) -> Iterator[NDArray[np.int64]]:
    """Yield the rows of each of this worker's batches. Shuffling moves rows within windows."""

    @functools.lru_cache(maxsize=2)
    def order(which: int) -> NDArray[np.int64]:
        key, first = _hash(_hash(_hash(settings.seed, 0), settings.epoch), which), which * window
        return first + _hash(key, np.arange(min(window, count - first))).argsort()

    worker, workers = settings.worker
    for batch in range(worker, batches, workers):
        start, end = (share.start + min(i * settings.batch_size, len(share) - batches + i) for i in (batch, batch + 1))
        if settings.shuffle:
            windows = range(start // window, (end - 1) // window + 1)
            yield np.concatenate([order(i)[max(start - i * window, 0) : end - i * window] for i in windows])
        else:
            yield np.arange(start, end)


def _hash(key: Any, counter: Any) -> NDArray[np.uint64]:
    """SplitMix64, on arrays, since only they wrap around without a warning."""
    x: NDArray[Any] = (np.array(counter, np.uint64, ndmin=1) + 1) * 0x9E3779B97F4A7C15 + np.array(key, np.uint64)
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    mixed: NDArray[np.uint64] = x ^ (x >> 31)
    return mixed


def _synthetic(form: Form, seed: int, rows: NDArray[np.int64]) -> NDArray[Any]:
    key = _hash(_hash(seed, 1), rows)[:, None]
    x = key.astype(np.uint32) + ((key >> 32).astype(np.uint32) | 1) * np.arange(form.width, dtype=np.uint32)
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    if form.values == "basis":
        return (x >> (32 - (form.num_qubits if form.width == 1 else 1))).astype(np.int64)
    unit = np.float32(np.pi if form.values == "angles" else 1) / 2**23
    values: NDArray[np.float32] = ((x.view(np.int32) >> 8) | 1).astype(np.float32) * unit
    if form.values == "unit vector":
        values /= np.linalg.norm(values.astype(np.float64), axis=1, keepdims=True).astype(np.float32)
    return values


def read_plain_file(path: str | os.PathLike[str], options: dict[str, Any]) -> ArrayRows:
    """Read what needs no native reader: one array in a .npy file, which is mapped, or one tensor in a .pt file."""
    path = os.path.expanduser(path)
    os.stat(path)
    if options or not path.lower().endswith((".npy", ".pt", ".pth")):
        raise InvalidInputError(
            f"{path}: QDP's native module cannot load, so only the extensions .npy, .pt and .pth are supported, "
            "with no read options"
        )
    if path.lower().endswith(".npy"):
        return ArrayRows.of(np.load(path, mmap_mode="r"))
    return ArrayRows.of(load_tensors(path))
