"""One epoch on the native pipeline."""

import atexit
import weakref
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from qumat_qdp import _native
from qumat_qdp._encodings import native_encoding
from qumat_qdp._engine import QdpEngine
from qumat_qdp._files.read import label_array
from qumat_qdp._files.sources import ArrayRows
from qumat_qdp._loader.settings import Settings

_running: set[weakref.ref[_native.Pipeline]] = set()


@atexit.register
def _close_all() -> None:
    # The threads write to pinned memory, which the CUDA driver takes away as the process ends.
    for reference in _running.copy():
        if (pipeline := reference()) is not None:
            pipeline.close()


def start(settings: Settings, source: ArrayRows | _native.FileSource | None) -> Generator[Any]:
    """Start to prepare the rows of an epoch, which are synthetic if `source` is None, and return its batches."""
    engine = QdpEngine(settings.device_id, settings.precision, settings.device)
    labels = source.labels if isinstance(source, ArrayRows) else None
    label_type = source.label_type if isinstance(source, _native.FileSource) else None

    def read_labels(packed: Any) -> Any:
        return label_array(packed, label_type) if labels is None else labels[np.frombuffer(packed, np.intp)]

    rows = source.features if isinstance(source, ArrayRows) else source
    encoding = native_encoding(settings.encoding_method)
    pipeline = _native.Pipeline(engine._native, rows, encoding, settings, labels is not None)
    _running.add(weakref.ref(pipeline, _running.discard))
    return _batches(engine, pipeline, read_labels)


def _batches(engine: QdpEngine, pipeline: _native.Pipeline, read_labels: Callable[[Any], Any]) -> Generator[Any]:
    def next_batch() -> Any:
        batch = engine._making_room(pipeline.next, engine._stream_handle())
        return (batch[0], read_labels(batch[1])) if type(batch) is tuple else batch

    try:
        # No name here holds a batch, so its memory is free as soon as the caller lets go.
        yield from iter(next_batch, None)
    finally:
        pipeline.close()
