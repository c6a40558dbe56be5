"""The axes that count a call's rows, in its data and in weights that have an entry for each row."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from qumat_qdp._errors import InvalidInputError

Axes: TypeAlias = tuple[int, ...]


def kept_axes(shape: Sequence[int], row_width: int) -> Axes:
    """Return the axes that a read-out keeps where several come before a whole row, and otherwise none."""
    return tuple(shape[:-1]) if len(shape) > 2 and shape[-1] == row_width else ()


def weight_axes(shapes: Mapping[str, tuple[int, ...]], blocks: Sequence[Any]) -> Axes:
    """Return the axes that come before the blocks' own. There are none if all rows share all the weights."""
    axes: Axes = ()
    for (name, shape), block in zip(shapes.items(), blocks, strict=True):
        own = tuple(block.shape[: len(block.shape) - len(shape)])
        if own and axes and own != axes:
            raise InvalidInputError(f"the weights {name!r} are for rows of the shape {own}, but others for {axes}")
        axes = own or axes
    return axes


def check_weight_axes(shapes: Mapping[str, tuple[int, ...]], blocks: Sequence[Any], count: int, kept: Axes) -> None:
    """Refuse weights whose leading axes are not those of `count` rows, which have the axes `kept`, if any."""
    for (name, shape), block in zip(shapes.items(), blocks, strict=True):
        got = tuple(block.shape)
        # Lengths that are compared across axes become conditions of a compiled program.
        own = got[: len(got) - len(shape)]
        if own and own != (kept if len(own) > 1 else (count,)):
            raise InvalidInputError(
                f"the weights {name!r} must have the shape {shape}, or {(*(kept or (count,)), *shape)} with an entry "
                f"for each row, got {got}"
            )


def side_by_side(xp: Any, shapes: Mapping[str, tuple[int, ...]], blocks: Sequence[Any], axes: Axes) -> Any:
    """Return all the weights as one row, or as one for each row that `axes` count. `xp` is the blocks' library."""
    rows = [block.reshape(-1, math.prod(shape)) for shape, block in zip(shapes.values(), blocks, strict=True)]
    if len(rows) == 1:
        return rows[0]
    if axes:
        rows = [xp.broadcast_to(row, (math.prod(axes), row.shape[1])) for row in rows]
    return xp.concatenate(rows, 1)
