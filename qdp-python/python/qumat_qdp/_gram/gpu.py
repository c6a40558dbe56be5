"""Matrix products on torch's tensors, whose accuracy does not depend on its TF32 and autocast settings."""

import functools
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import Message, Option, OutOfMemoryError
from qumat_qdp._gram.host import Host, shared_engine

# Up to so many amplitudes, launches and passes over a tile take longer than its products.
_SHORT_STATE = 2048
# The kernel multiplies so many real numbers of each row in a step, and each takes two float16.
_STEP = 32
# In steps. Its float32 sums stay within the error bound over the longest slab.
_LONGEST_SLAB, _SHORTEST_SLAB = 256, 32
# A tile is cut into shorter slabs until they have so many entries in all, which keep a large GPU busy.
_ENOUGH_ENTRIES = 1 << 23
# The kernel takes as long over a smaller tile.
_FEWEST_ENTRIES = 64 * 64


class Card(NamedTuple):
    """A GPU, as torch sees it."""

    place: torch.device
    memory: int


@functools.cache
def card_of(device_id: int) -> Card:
    """Return what is fixed about a GPU."""
    properties = torch.cuda.get_device_properties(device_id)
    return Card(torch.device("cuda", device_id), properties.total_memory)


def open_gpu(engine: QdpEngine, amplitudes: int, parts: int) -> "Gpu":
    """Return the fastest way to multiply on the engine's GPU that keeps to its precision's error bound.

    `amplitudes` is 0 if no states or density matrices are multiplied. `parts` is 1 if they are real, else 2.
    """
    card, is_short = card_of(engine.device_id), 0 < amplitudes <= _SHORT_STATE
    if amplitudes and engine.precision == "float32":
        return TensorCores(engine, card)
    kind = ComplexGpu if is_short and parts == 2 else Gpu
    return kind(shared_engine(engine.device_id, "float64", engine.backend), card, is_short)


class Gpu(Host):
    """Multiplies in float64, as a float32 product may be rounded to TF32."""

    xp = torch
    tile_rows = 1024
    slab_columns = 1 << 16

    def __init__(self, engine: QdpEngine, card: Card, is_short: bool = False) -> None:
        super().__init__(engine)
        self.card, self.place = card, card.place
        if is_short:
            self.tile_rows = 2048

    def default_memory(self) -> int:
        # Not the free memory: that varies, and with it would the tiles and the last bits of the result.
        return self.card.memory // 4

    # A generator would take a tenth of a small call, so the device is its own context. Autocast leaves float64 alone.
    def working(self) -> Any:
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            cause = f"{self.place} has too little free memory: lower "
            raise OutOfMemoryError(Message(cause, Option("max_memory"), ". ", error)) from None

    def squares(self, parts: Any) -> Any:
        tile = parts[0] * parts[0]
        return tile if len(parts) == 1 else tile.addcmul_(parts[1], parts[1])

    def fill_diagonal(self, tile: Any, value: float) -> None:
        tile.fill_diagonal_(value)

    def to_numpy(self, tile: Any) -> NDArray[Any]:
        pinned = torch.empty(tile.shape, dtype=tile.dtype, device="cpu", pin_memory=tile.is_cuda)
        return pinned.copy_(tile).numpy()


class ComplexGpu(Gpu):
    """Multiplies the states as they are, in one launch."""

    def columns_for(self, width: int) -> int:
        return 1 << (width - 1).bit_length()

    def factor(self, states: Any, parts: int, columns: int) -> Any:
        return states

    def overlaps(self, a: Any, b: Any) -> list[Any]:
        return list(torch.view_as_real(torch.mm(a, b.mH)).unbind(2))


class TensorCores(Gpu):
    """Hands complex64 states to QDP's own kernels, which write finished tiles."""

    tile_rows = 4096
    writes_tiles = True

    def factor(self, states: Any, parts: int, columns: int) -> Any:
        rows, steps = states.shape[0], _steps(parts, columns)
        values = to_dlpack(self.empty((rows, 2 * _STEP * steps), "float16"))
        self.engine._native.split_states(to_dlpack(states), parts == 1, values, self.engine._stream_handle())
        return _Factor(values, rows, parts, steps)

    def factor_bytes(self, parts: int, columns: int) -> int:
        return 4 * _STEP * _steps(parts, columns)

    def overlap_bytes(self, parts: int, columns: int) -> int:
        return 4 * parts * (_steps(parts, columns) // _SHORTEST_SLAB)

    def fidelities(self, a: Any, b: Any, parts: int, columns: int) -> Any:
        tile = self.empty((a.rows, b.rows), self.precision)
        self.write_tile(a, b, tile, (0, 0), a is b)
        return tile

    def density_factor(self, densities: Any) -> Any:
        # The kernel reads the real parts, which this makes those of `as_real`.
        return self.factor(densities.mul_(1 - 1j), 1, densities.shape[1])

    def traces(self, a: Any, b: Any) -> Any:
        tile = self.empty((a.rows, b.rows), self.precision)
        self.write_tile(a, b, tile, (0, 0), False)
        # The kernel squares each product, and none is negative.
        return tile.sqrt_()

    def write_tile(self, a: Any, b: Any, matrix: Any, corner: tuple[int, int], is_symmetric: bool) -> None:
        entries, stream = a.rows * b.rows, self.engine._stream_handle()
        wanted = min(a.steps // _SHORTEST_SLAB, _ENOUGH_ENTRIES // max(entries, _FEWEST_ENTRIES))
        slabs = max(-(-a.steps // _LONGEST_SLAB), wanted)
        partials = to_dlpack(self.empty((slabs, a.parts * entries), self.precision)) if slabs > 1 else None
        self.engine._native.write_fidelities(
            (a.values, b.values), a.parts == 1, to_dlpack(matrix), corner, is_symmetric, partials, stream
        )


class _Factor(NamedTuple):
    values: object
    """A DLPack capsule, which holds the tensor."""
    rows: int
    parts: int
    steps: int


def _steps(parts: int, columns: int) -> int:
    return -(-parts * columns // _STEP)
