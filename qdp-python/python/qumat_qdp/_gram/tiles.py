"""Cuts a matrix into tiles that fit in memory, and computes one rank's share of them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import Message, Option, OutOfMemoryError, naming
from qumat_qdp._gram.forms import Cost, Form
from qumat_qdp._gram.rows import Rows

Put = Callable[[slice, slice, Any], None]
"""Takes the rows and the columns of a tile, and its values."""


def refuse_low_limit(max_memory: int, needed: int) -> None:
    """Refuse a limit below the bytes that the smallest tile needs."""
    if max_memory < needed:
        cause = f" is {max_memory} bytes, but one pair of rows needs {needed}: raise it"
        raise OutOfMemoryError(Message(Option("max_memory"), cause))


def fitting_tiles(form: Form, lengths: tuple[int, int], max_memory: int | None) -> tuple[int, int]:
    """Return the rows in a block, and how many blocks can be kept while the others pass by."""
    device, usual = form.device, form.device.default_memory()
    rows, kept_blocks, used = _fitting_tiles(form.cost(), device.tile_rows, lengths, max_memory, usual)
    if device.xp is np and used > usual:
        check_room(used)
    return rows, kept_blocks


@functools.lru_cache
def _fitting_tiles(
    cost: Cost, most_rows: int, lengths: tuple[int, int], max_memory: int | None, usual_memory: int
) -> tuple[int, int, int]:
    def needed(rows: int) -> int:
        return rows * (2 * cost.kept_row + cost.new_row + rows * cost.entry)

    budget = max(usual_memory, needed(1)) if max_memory is None else max_memory
    refuse_low_limit(budget, needed(1))
    rows = min(most_rows, max(lengths))
    while needed(rows) > budget:
        rows //= 2
    more_blocks = min((budget - needed(rows)) // (rows * cost.kept_row), (min(lengths) - 1) // rows)
    return rows, 1 + more_blocks, needed(rows) + more_blocks * rows * cost.kept_row


def only_tile(form: Form, x: Rows, y: Rows) -> Any:
    """Return a matrix of one tile, from a device that finishes its tiles. `Tiles` takes longer than a small one."""
    with form.device.working():
        with naming(x.name):
            a = b = form.prepare(x, slice(0, len(x)), True)
        if y is not x:
            with naming(y.name):
                b = form.prepare(y, slice(0, len(y)), True)
        return form.fidelities(a, b)


@dataclasses.dataclass
class Tiles:
    """The tiles that fall to `rank`. Where `y` is `x`, only those on and above the diagonal are computed."""

    form: Form
    x: Rows
    y: Rows
    block_rows: int
    kept_blocks: int
    rank: int
    num_ranks: int

    def __post_init__(self) -> None:
        # The blocks of the shorter side are kept, as many as fit, while each block of the other passes by once.
        self._kept, self._passing = (self.x, self.y) if len(self.x) <= len(self.y) else (self.y, self.x)
        self._counts = self._kept.count_blocks(self.block_rows), self._passing.count_blocks(self.block_rows)
        self._checked: dict[tuple[Rows, int], Any] = {}
        self._matrix: Any = None

    def __len__(self) -> int:
        kept, passing = self._counts
        count = kept * (kept + 1) // 2 if self.x is self.y else kept * passing
        return len(range(self.rank, count, self.num_ranks))

    def check(self) -> None:
        """Refuse the first bad row. The blocks that are needed first are checked by preparing them, and are kept."""
        for side in (self.x,) if self.x is self.y else (self.x, self.y):
            with naming(side.name):
                for number, span in enumerate(side.spans(self.block_rows)):
                    if number < self.kept_blocks if side is self._kept else self._counts[1] == 1:
                        self._checked[side, number] = self.form.prepare(side, span, True)
                    else:
                        self.form.check(side, span)

    def _block(self, side: Rows, number: int) -> Any:
        if (side, number) in self._checked:
            return self._checked.pop((side, number))
        with naming(side.name):
            return self.form.prepare(side, side.span(number, self.block_rows), False)

    def compute(self, put: Put, matrix: Any) -> Iterator[None]:
        """Give each tile to `put`, yielding after each. A device may write to the whole `matrix` instead, if any."""
        self._matrix = matrix if self.form.device.writes_tiles else None
        numbers = range(self._counts[0])
        for first in numbers[:: self.kept_blocks]:
            panel, blocks = numbers[first : first + self.kept_blocks], dict[int, Any]()
            for j in range(first if self.x is self.y else 0, self._counts[1]):
                yield from self._compute_column(panel, blocks, j, put)
            # A rank may have had no use for some.
            self._checked.clear()

    def _compute_column(self, panel: range, blocks: dict[int, Any], j: int, put: Put) -> Iterator[None]:
        def kept(i: int) -> Any:
            if i not in blocks:
                blocks[i] = self._block(self._kept, i)
            return blocks[i]

        symmetric = self.x is self.y
        tiles_before = j * (j + 1) // 2 if symmetric else j * self._counts[0]
        mine = [i for i in panel if (tiles_before + i) % self.num_ranks == self.rank and (i <= j or not symmetric)]
        if not mine:
            return
        span = self._passing.span(j, self.block_rows)
        block = kept(j) if symmetric and j in panel else self._block(self._passing, j)
        for i in mine:
            if self._kept is self.x:
                self._compute_tile(self._kept.span(i, self.block_rows), span, kept(i), block, put)
            else:
                self._compute_tile(span, self._kept.span(i, self.block_rows), block, kept(i), put)
            yield

    def _compute_tile(self, rows: slice, columns: slice, a: Any, b: Any, put: Put) -> None:
        device = self.form.device
        if self._matrix is not None:
            return device.write_tile(a, b, self._matrix, (rows.start, columns.start), self.x is self.y)
        tile, is_diagonal = self.form.fidelities(a, b), self.x is self.y and rows == columns
        if not device.writes_tiles:
            device.xp.clip(tile, 0, 1, out=tile)
            if is_diagonal:
                # No matrix product promises the same bits for both orders of a pair.
                tile = device.xp.minimum(tile, tile.T)
                if self.form.has_unit_diagonal:
                    device.fill_diagonal(tile, 1)
        if self.x is self.y and not is_diagonal:
            put(columns, rows, tile.T)
        put(rows, columns, tile)
