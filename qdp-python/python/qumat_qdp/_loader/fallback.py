"""An epoch's rows where the native module cannot load. They come in its order, unless they are synthetic."""

import os
from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.sizes import rows_shape, with_row_axis
from qumat_qdp._arrays.tensors import load_tensors
from qumat_qdp._encodings import spec_of
from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._files.sources import ArrayRows, FileRows
from qumat_qdp._loader.numbering import is_sharded
from qumat_qdp._loader.settings import RowBatch, Settings, Shape
from qumat_qdp.torch_ref._states import Form, lower

# The core's shuffle buffer. A streamed file that fits in it comes in the same order as an array.
_BUFFER_ROWS, _BUFFER_BYTES = 1 << 20, 128 << 20


def count_batches(settings: Settings, source: ArrayRows | FileRows | None) -> int:
    """Return the number of batches in this rank's epoch."""
    return _share(settings, _features(settings, source)[1])[1]


def shape(settings: Settings, source: ArrayRows | FileRows | None) -> Shape:
    """Return what the state of an epoch notes about its source."""
    features = _features(settings, source)[0]
    if features is None:
        return Shape("synthetic", None, lower(settings.encoding_method, settings.num_qubits).width)
    return Shape("memory", *rows_shape(features.shape, False))


def generator(settings: Settings, source: ArrayRows | FileRows | None) -> str:
    """Return whose random numbers decide the epoch, as its state names them."""
    return "numpy" if source is None or settings.has_numpy_order else "native"


def rows(settings: Settings, source: ArrayRows | FileRows | None, streamed: bool) -> Generator[RowBatch]:
    """Return this worker's batches, whose rows are synthetic if `source` is None.

    `streamed` says that a rank with the native module streams these rows from a file.
    """
    form, (features, count) = lower(settings.encoding_method, settings.num_qubits), _features(settings, source)
    share, batches = _share(settings, count)
    if not settings.rows_only:
        form.check_width(shape(settings, source).width)
    if not settings.shuffle:
        order = None
    elif generator(settings, source) == "numpy":
        order = np.random.default_rng([settings.seed, settings.epoch]).permutation(count)
    elif streamed and is_sharded(settings) and (count > _BUFFER_ROWS or features.nbytes > _BUFFER_BYTES):
        raise QdpError(
            "without QDP's native module a stream this large has another shuffled order, so rows could be repeated or "
            "missed across ranks: reinstall the module, or use streaming=False on every rank"
        )
    else:
        order = _permutation(settings, count)
    labels = source.labels if isinstance(source, ArrayRows) else None

    def batch(index: int) -> RowBatch:
        # The last batches are shortened where that leaves a row for each.
        start, end = (share.start + min(i * settings.batch_size, len(share) - batches + i) for i in (index, index + 1))
        numbers = np.arange(start, end) if order is None else order[start:end]
        values = _synthetic(form, settings.seed, numbers) if features is None else features[numbers]
        if settings.rows_only:
            _refuse_unless_finite(values.reshape(len(numbers), -1), numbers)
        return values, numbers, None if labels is None else labels[numbers]

    return (batch(index) for index in range(settings.worker[0], batches, settings.worker[1])[settings.batches_done :])


def _permutation(settings: Settings, count: int) -> NDArray[np.intp]:
    """Return the order of the core's `Shuffler`, which cannot be called here. A test holds the two equal."""
    key = np.array([settings.seed], np.uint64)
    for counter in (0, settings.epoch, 0):
        key = _split_mix(key, np.array([counter], np.uint64))
    return _split_mix(key, np.arange(count, dtype=np.uint64)).argsort()


def _split_mix(key: NDArray[np.uint64], counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    x: NDArray[np.uint64] = key + (counters + 1) * 0x9E3779B97F4A7C15
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        x ^= x >> shift
        x *= factor
    return x


def _refuse_unless_finite(values: NDArray[Any], numbers: NDArray[Any]) -> None:
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise InvalidInputError(f"row {numbers[row]}, column {column} is {values[row, column]}: values must be finite")


def _features(settings: Settings, source: ArrayRows | FileRows | None) -> tuple[Any, int]:
    if source is None:
        return None, (settings.total_batches or 100) * settings.batch_size
    if isinstance(source, FileRows):
        raise QdpError("this loader's file needs QDP's native module, which cannot load: call source_file again")
    features = with_row_axis(source.features, spec_of(settings.encoding_method) == "basis")
    return features, len(features)


def _share(settings: Settings, count: int) -> tuple[range, int]:
    """Return this rank's positions in the epoch's order, and how many batches they make.

    This repeats the core's `Schedule`, which cannot be called here. A test holds the two equal.
    """
    (rank, ranks), size = settings.shard or (0, 1), settings.batch_size
    count = min(count, (settings.total_batches or count) * size)
    count -= count % (ranks * size) if settings.drop_last else 0
    batches, (least, extra) = -(-count // (ranks * size)), divmod(count, ranks)
    if least < batches:
        raise InvalidInputError(f"{count} rows cannot give {ranks} ranks equal numbers of batches: use drop_last")
    start = rank * least + min(rank, extra)
    return range(start, start + least + (rank < extra)), batches


def _synthetic(form: Form, seed: int, numbers: NDArray[Any]) -> NDArray[Any]:
    values = np.stack([np.random.default_rng([seed, number]).random(form.width) for number in numbers])
    if form.values == "basis":
        return (values * (2**form.num_qubits if form.width == 1 else 2)).astype(np.int64)
    return values / np.linalg.norm(values, axis=1, keepdims=True) if form.values == "unit vector" else values


def read_plain_file(path: str | os.PathLike[str], options: dict[str, Any]) -> ArrayRows:
    """Read what needs no native reader: one array in a .npy file, which is mapped, or one tensor in a .pt file."""
    path = os.path.expanduser(path)
    os.stat(path)
    if options or not path.lower().endswith((".npy", ".pt", ".pth")):
        raise InvalidInputError(
            f"{path}: QDP's native module cannot load, so only the extensions .npy, .pt and .pth are supported, "
            "with no read options"
        )
    return ArrayRows.of(np.load(path, mmap_mode="r") if path.lower().endswith(".npy") else load_tensors(path))
