"""A batch of symbols that stands for a batch of any length, as long as nothing tells its rows apart or counts them."""

from typing import Any, NamedTuple

import numpy as np
import torch

from qumat_qdp._circuits.expressions import features, weights
from qumat_qdp._circuits.tape import Tape, Term
from qumat_qdp.pennylane._tracing.proxies import Handler, Untraceable


class RowsRead(Untraceable):
    """The function counted the batch's rows or picked some, as one that was written for a single row does."""


class RowCount(Handler):
    """The length of an axis that grows with the batch. It serves only to reshape symbols."""

    def __init__(self, count: int) -> None:
        self.count = count

    def operate(self, name: str, *operands: Any) -> Any:
        raise RowsRead("the number of rows")

    def real(self) -> Any:
        raise RowsRead("the number of rows")


class Layout(NamedTuple):
    """What a function can learn of its inputs, beside their axes."""

    width: int
    dtype: torch.dtype
    device: torch.device


class Rows:
    """The symbols of `size` rows, of which the one at `position` has the features. A size of None is a lone row."""

    def __init__(self, layout: Layout, size: int | None, position: int) -> None:
        self.layout, self.size, self.position, self.row = layout, size, position, features(layout.width)
        # No argument can have such a name.
        blocks = [None if k == position else f"row {k}" for k in range(size or 1)]
        batch = np.stack([self.row if block is None else weights(layout.width, name=block) for block in blocks])
        self.inputs = batch if size else batch[0]
        self._bits = {block: 1 << k for k, block in enumerate(blocks)}
        self._tape = Tape()
        # For each node of the tape, a bit for each row that it depends on.
        self._masks: list[int] = []

    def axes(self, values: Any) -> list[int]:
        """Return the axes along which the rows lie: those where a slice depends on some rows, but not on all."""
        if len(self._bits) == 1:
            return []
        masks = np.fromiter(map(self._mask, values.flat), int).reshape(values.shape)
        axes = range(values.ndim)
        slices = (np.bitwise_or.reduce(masks, tuple(other for other in axes if other != axis)) for axis in axes)
        return [axis for axis, found in enumerate(slices) if {*found.tolist()} - {0, sum(self._bits.values())}]

    def _mask(self, item: Any) -> int:
        if not isinstance(item, Term):
            item = getattr(item, "imag", None)
            if not isinstance(item, Term):
                return 0
        position = self._tape.add(item)
        for kind, *rest in self._tape.nodes[len(self._masks) :]:
            if kind in ("symbol", "constant"):
                self._masks.append(self._bits.get(rest[0].block, 0) if kind == "symbol" else 0)
            else:
                self._masks.append(self._masks[rest[0]] | self._masks[rest[-1]])
        return self._masks[position]


def axes_picked_from(index: Any, ndim: int) -> set[int]:
    """Return the axes of which an index does not take the whole."""
    items = [item for item in (index if isinstance(index, tuple) else (index,)) if item is not None]
    arrays = [np.asarray(item) for item in items if item is not ... and not isinstance(item, slice)]
    if any(array.dtype == bool and array.ndim != 1 for array in arrays):
        raise Untraceable("a mask that does not have one axis")
    if ndim > 2 and len({bool(array.ndim) for array in arrays}) > 1:
        raise Untraceable("integers beside lists in an index, for which NumPy and torch order the axes differently")
    picked, axis = set(), 0
    for item in items:
        if item is not ... and not (isinstance(item, slice) and item == slice(None)):
            picked.add(axis)
        axis += ndim - len(items) + 1 if item is ... else 1
    return picked
