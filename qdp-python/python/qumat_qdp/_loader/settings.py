"""A loader's settings."""

import importlib
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from qumat_qdp._encodings import EncodingMethod

# A batch that is not encoded: its rows' values, their numbers in the source, and their labels if there are any.
RowBatch: TypeAlias = tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]


class Shape(NamedTuple):
    """As much of a source as decides which of its rows make each batch."""

    kind: str  # "synthetic", "memory" or "stream"
    rows: int | None  # None for synthetic rows, whose number is a setting.
    width: int
    shuffle_layout: int = 0


@dataclass(frozen=True)
class Settings:
    """All but the source. The native module reads the fields that it needs by name."""

    device_id: int = 0
    device: str = "auto"
    backend: str = "rust"
    precision: str = "float32"
    null_handling: str = "reject"
    num_qubits: int = 16
    encoding_method: EncodingMethod = "amplitude"
    batch_size: int = 64
    total_batches: int | None = None
    drop_last: bool = False
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    shard: tuple[int, int] | None = None
    worker: tuple[int, int] = (0, 1)
    prefetch_depth: int = 0
    rows_only: bool = False
    in_worker: bool = False
    batches_done: int = 0
    # Whether the epoch goes on from a state that names NumPy's generator.
    has_numpy_order: bool = False


def native_failure() -> ImportError | None:
    """Return why the native module cannot load, or None if it can."""
    try:
        importlib.import_module("qumat_qdp._native")
    except ImportError as error:
        return error
    return None
