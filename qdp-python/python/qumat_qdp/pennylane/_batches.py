"""A stand-in for a batch, which notes whether a quantum function asks how many rows it has."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from qumat_qdp._circuits.expressions import weights
from qumat_qdp._circuits.torch_calls import SymbolTensor

# No argument can have this name.
OTHER_ROWS = "the other rows"


def stand_in(row: Any, size: int) -> tuple[Any, list[object]]:
    """Return a batch whose second row is `row`, and a list that is empty until its length may have been read."""
    asked: list[object] = []

    class Shape(tuple[int, ...]):
        def __getitem__(self, index: Any) -> Any:
            if 0 in np.ravel(range(len(self))[index]):
                asked.append(index)
            return super().__getitem__(index)

        def __iter__(self) -> Iterator[int]:
            asked.append(self)
            return super().__iter__()

    # Slices and results of arithmetic have this class too.
    class Batch(SymbolTensor):
        @property  # type: ignore[misc]
        def shape(self) -> Any:
            return Shape(super().shape) if _is_asked_by_the_function() else super().shape

        @property
        def size(self) -> int:
            return int(np.prod(tuple(self.shape)))

        def __len__(self) -> int:
            return int(self.shape[0]) if self.ndim else super().__len__()

    batch = np.tile(weights(len(row), name=OTHER_ROWS), (size, 1))
    batch[1] = row
    return batch.view(Batch), asked


def _is_asked_by_the_function() -> bool:
    """PennyLane's operations read the length too, but only to broadcast."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith((__name__, "numpy", "autoray", "pennylane.math")):
        frame = frame.f_back
    return not (frame and frame.f_globals.get("__name__", "").startswith(("pennylane.", "qumat_qdp.")))
