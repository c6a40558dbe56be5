"""One epoch on the native pipeline."""

import atexit
import weakref
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from qumat_qdp import _native
from qumat_qdp._arrays.sequences import check_flattened_width
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._encodings import native_encoding
from qumat_qdp._engine import QdpEngine
from qumat_qdp._files.reading import label_array, typed
from qumat_qdp._files.sources import ArrayRows, Rows, native_rows
from qumat_qdp._loader.settings import RowBatch, Settings, Shape

_running: set[weakref.ref[_native.Pipeline]] = set()


@atexit.register
def _close_all() -> None:
    # The threads write to pinned memory, which the CUDA driver takes away as the process ends.
    for reference in _running.copy():
        if (pipeline := reference()) is not None:
            pipeline.close()


def count_batches(settings: Settings, source: "Rows | None") -> int:
    """Return the number of batches in this rank's epoch."""
    return _native.count_batches(native_rows(source), native_encoding(settings.encoding_method), settings)


def shape(settings: Settings, source: "Rows | None") -> Shape:
    """Return what the state of an epoch notes about its source."""
    encoding = native_encoding(settings.encoding_method)
    if source is None:
        return Shape("synthetic", None, encoding.full_width(settings.num_qubits))
    size = _native.sample_shape(native_rows(source), encoding)
    if isinstance(source, ArrayRows):
        return Shape("memory", *size)
    return Shape("stream", *size, _native.shuffle_layout(source, encoding))


def states(settings: Settings, source: "Rows | None") -> Generator[Any]:
    """Start to prepare the rows of an epoch, which are synthetic if `source` is None, and return its states."""
    engine = QdpEngine(settings.device_id, settings.precision, settings.device)
    pipeline = _open(engine, settings, source)

    def next_batch() -> Any:
        batch = engine._making_room(pipeline.next, engine._stream_handle())
        return (batch[0], _labels(source, batch[1])) if type(batch) is tuple else batch

    return _until_done(pipeline, next_batch)


def rows(settings: Settings, source: "Rows | None") -> Generator[RowBatch]:
    """As `states`, but return the checked rows and encode nothing."""
    pipeline = _open(QdpEngine(backend="cpu"), settings, source)

    def next_batch() -> RowBatch | None:
        if (batch := pipeline.next_rows()) is None:
            return None
        values, dtype, numbers, labels = batch
        return typed(values, dtype), np.frombuffer(numbers, np.intp), _labels(source, labels or numbers)

    return _until_done(pipeline, next_batch)


def _open(engine: QdpEngine, settings: Settings, source: "Rows | None") -> _native.Pipeline:
    labels = source.labels if isinstance(source, ArrayRows) else None
    if labels is not None:
        # Each batch copies its rows' labels.
        check_room(labels[: settings.batch_size].nbytes)
    encoding = native_encoding(settings.encoding_method)
    if isinstance(source, ArrayRows) and not settings.rows_only:
        check_flattened_width(source.features.shape, encoding, settings.num_qubits)
    rows = native_rows(source, in_any_order=True)
    pipeline = _native.Pipeline(engine._native, rows, encoding, settings, labels is not None)
    _running.add(weakref.ref(pipeline, _running.discard))
    return pipeline


def _labels(source: "Rows | None", packed: Any) -> Any:
    """`packed` holds a file's labels, or the numbers of an array's rows."""
    if isinstance(source, ArrayRows):
        return None if source.labels is None else source.labels[np.frombuffer(packed, np.intp)]
    return None if source is None else label_array(packed, source.label_type)


def _until_done(pipeline: _native.Pipeline, next_batch: Callable[[], Any]) -> Generator[Any]:
    try:
        # No name here holds a batch, so its memory is free as soon as the caller lets go.
        yield from iter(next_batch, None)
    finally:
        pipeline.close()
