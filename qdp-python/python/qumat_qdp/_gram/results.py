"""Where the tiles go: into a matrix in memory, or into a .npy file."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import OutOfMemoryError
from qumat_qdp._files.output import replacing, start_npy
from qumat_qdp._gram.host import Host
from qumat_qdp._gram.ranks import Ranks
from qumat_qdp._gram.tiles import Put

Fill = Callable[[Put, Any], None]
"""Checks the rows and computes this rank's tiles, as `Tiles.compute`. If it fails on one rank, it raises on all."""
Finish = Callable[[Any, Put], None] | None
"""Reads the whole matrix, and replaces its tiles by NumPy arrays."""


def in_memory(
    fill: Fill, finish: Finish, shape: tuple[int, int], dtype: str, device: Host, ranks: Ranks, home: Any
) -> Any:
    """Return the whole matrix on every rank: a tensor on the device `home` if there is one, else a NumPy array."""
    stays_on_gpu = device.xp is not np and home == device.place

    def put(rows: slice, columns: slice, tile: Any) -> None:
        if not stays_on_gpu:
            matrix[rows, columns] = device.to_numpy(tile)
        else:
            (matrix if tile.shape == shape else matrix[rows, columns]).copy_(tile)

    with ranks.together():
        xp, place = (device.xp, device.place) if stays_on_gpu else (np, "cpu")
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        try:
            # torch refuses what a GPU cannot hold, if it can count the bytes.
            check_room(0 if stays_on_gpu and size <= sys.maxsize else size)
            matrix = (xp.zeros if ranks.size > 1 else xp.empty)(shape, dtype=getattr(xp, dtype), device=place)
        except (MemoryError, getattr(xp, "OutOfMemoryError", MemoryError)):
            raise OutOfMemoryError(
                f"a {shape[0]} x {shape[1]} matrix needs {size} bytes, more than is free: give out a .npy file to write"
            ) from None
    fill(put, matrix if stays_on_gpu else None)
    ranks.add_up(matrix)
    if finish:
        finish(matrix, lambda rows, columns, tile: put(rows, columns, device.xp.asarray(tile)))
    return matrix if home is None or stays_on_gpu else sys.modules["torch"].as_tensor(matrix, device=home)


def on_disk(
    fill: Fill,
    finish: Finish,
    shape: tuple[int, int],
    dtype: str,
    device: Host,
    ranks: Ranks,
    path: str | os.PathLike[str],
) -> Any:
    """Have every rank write its tiles into one file, and return a read-only memory map of it."""

    def write(rows: slice, columns: slice, tile: Any) -> None:
        for row, values in enumerate(np.ascontiguousarray(tile, dtype), rows.start):
            file.seek(start + (row * shape[1] + columns.start) * values.itemsize)
            file.write(values.data)

    with contextlib.ExitStack() as publishing:
        draft, start = "", 0
        with ranks.together():
            if ranks.rank == 0:
                draft = str(publishing.enter_context(replacing(path)))
                with open(draft, "wb") as header:
                    start = start_npy(header, shape, dtype)
        draft, start = ranks.gather((draft, start))[0]
        # Write-only, so that no rank ever writes back a stale copy of another's bytes.
        with contextlib.ExitStack() as closing:
            with ranks.together():
                file = closing.enter_context(open(draft, "wb", opener=_existing))
            fill(lambda rows, columns, tile: write(rows, columns, device.to_numpy(tile)), None)
            with ranks.together(), file:
                file.flush()
                os.fsync(file.fileno())
        with ranks.together():
            if finish and ranks.rank == 0:
                with open(draft, "wb", opener=_existing) as file:
                    finish(np.load(draft, mmap_mode="r"), write)
            publishing.close()
    return np.load(path, mmap_mode="r")


def _existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~(os.O_CREAT | os.O_TRUNC))
