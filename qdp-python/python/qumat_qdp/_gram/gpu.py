"""Matrix products in torch, whose accuracy does not depend on its TF32 and autocast settings."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import Message, Option, OutOfMemoryError
from qumat_qdp._gram.host import Host, shared_engine

# Amplitudes are at most 1. Scaled, they are within float16's range, and those that matter are not subnormal.
_SCALE = 2.0**14
# Tensor cores truncate as they add, by up to 2**-25 of the sum for each term, so they get a run of columns at a time.
# Those of Hopper and of Blackwell's data-centre cards, by major compute capability, keep more bits than the others.
_RUNS, _SHORT_RUN = {9: 512, 10: 512}, 256
# Up to so many amplitudes, launches and passes over a tile take longer than its products.
_SHORT_STATE = 2048
# So many products in complex128 take less time than the launches that splitting adds. Few cards are fast in float64.
_FEW_PRODUCTS, _FEWER_PRODUCTS = dict.fromkeys([(8, 0), (9, 0), (10, 0)], 1 << 28), 1 << 24
# Writing an entry in float64 takes about as long as this many products.
_PRODUCTS_PER_ENTRY = 256


class Card(NamedTuple):
    """A GPU, as torch sees it."""

    place: torch.device
    capability: tuple[int, int]
    memory: int


@functools.cache
def card_of(device_id: int) -> Card:
    """Return what is fixed about a GPU."""
    properties = torch.cuda.get_device_properties(device_id)
    return Card(torch.device("cuda", device_id), (properties.major, properties.minor), properties.total_memory)


def open_gpu(engine: QdpEngine, entries: int, amplitudes: int, parts: int) -> "Gpu":
    """Return the fastest way to multiply on the engine's GPU that keeps to its precision's error bound.

    `amplitudes` is 0 if no whole states are multiplied. `parts` is 1 if they are real, else 2.
    """
    card, is_short = card_of(engine.device_id), 0 < amplitudes <= _SHORT_STATE
    products = entries * max(amplitudes, _PRODUCTS_PER_ENTRY)
    is_small = 0 < amplitudes <= Gpu.slab_columns and products <= _FEW_PRODUCTS.get(card.capability, _FEWER_PRODUCTS)
    may_split = amplitudes and not is_small and engine.precision == "float32"
    # With float16 accumulation on, torch has no float32 result for a float16 product.
    if may_split and not torch.backends.cuda.matmul.allow_fp16_accumulation:
        return (ShortSplitGpu if is_short and parts == 2 else SplitGpu)(engine, card, is_short)
    kind = ComplexGpu if (is_short or is_small) and parts == 2 else Gpu
    return kind(shared_engine(engine.device_id, "float64", engine.backend), card, is_short)


class Gpu(Host):
    """Multiplies in float64, as a float32 product may be rounded to TF32."""

    xp = torch
    tile_rows = strip_rows = 1024
    slab_columns = 1 << 16

    def __init__(self, engine: QdpEngine, card: Card, is_short: bool) -> None:
        super().__init__(engine)
        self.card, self.place = card, card.place
        if is_short:
            self.tile_rows = 2048

    def default_memory(self) -> int:
        # Not the free memory: that varies, and with it would the tiles and the last bits of the result.
        return self.card.memory // 4

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        kind = self.place.type
        try:
            with torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else contextlib.nullcontext():
                yield
        except torch.OutOfMemoryError as error:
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

    def factor(self, states: Any, parts: int) -> Any:
        return states

    def overlaps(self, a: Any, b: Any) -> list[Any]:
        return list(torch.view_as_real(torch.mm(a, b.mH)).unbind(2))


class SplitGpu(Gpu):
    """Multiplies on tensor cores, with each float32 value as a float16 less the float16 excess of its rounding."""

    @property
    def run(self) -> int:
        """How many columns are summed at a time."""
        return _RUNS.get(self.card.capability[0], _SHORT_RUN)

    def columns_for(self, width: int) -> int:
        step = self.run if width > self.run else 8
        return -(-width // step) * step

    def factor(self, states: Any, parts: int) -> Any:
        planes = torch.view_as_real(states).permute(2, 0, 1)[:parts]
        halves = torch.empty((2, *planes.shape), dtype=torch.float16, device=self.place)
        torch.mul(planes, _SCALE, out=halves[0])
        torch.sub(halves[0], planes, alpha=_SCALE, out=halves[1])
        return halves

    def overlaps(self, a: Any, b: Any) -> list[Any]:
        # With the imaginary parts as further rows, one real product holds those of all four pairs of parts.
        (rounded_a, excess_a), (rounded_b, excess_b) = a.flatten(1, 2), b.flatten(1, 2)
        total = self._product_in_runs(rounded_a, rounded_b)
        # These terms are 2**-11 of the first and need no runs. The product of the two excesses is below 2**-22.
        cross = _product(rounded_a, excess_b)
        total -= cross
        total -= cross.T if a is b else _product(excess_a, rounded_b)
        parts, rows, columns = a.shape[1], a.shape[2], b.shape[2]
        if parts == 1:
            return [total]
        return [total[:rows, :columns] + total[rows:, columns:], total[:rows, columns:] - total[rows:, :columns]]

    def _product_in_runs(self, a: Any, b: Any) -> Any:
        if a.shape[1] <= self.run:
            return _product(a, b)
        runs_a, runs_b = (half.unflatten(1, (-1, self.run)) for half in (a, b))
        return torch.bmm(runs_a.transpose(0, 1), runs_b.permute(1, 2, 0), out_dtype=torch.float32).sum(0)

    def overlap_bytes(self, parts: int, columns: int) -> int:
        return 4 * parts**2 * (min(columns, self.slab_columns) // self.run + 3)

    def squares(self, parts: Any) -> Any:
        # Both factors are still scaled. Undoing that here takes no pass of its own.
        tile = torch.addcmul(self._zero, parts[0], parts[0], value=_SCALE**-4)
        return tile if len(parts) == 1 else tile.addcmul_(parts[1], parts[1], value=_SCALE**-4)

    @functools.cached_property
    def _zero(self) -> Any:
        return torch.zeros((), dtype=torch.float32, device=self.place)


class ShortSplitGpu(SplitGpu):
    """Spends memory on short complex states, so that the products add up more of a tile's terms by themselves."""

    factor_copies = 3

    def columns_for(self, width: int) -> int:
        return super().columns_for(2 * width) // 2

    def factor(self, states: Any, parts: int) -> Any:
        # As rows of real numbers, a·b is the real part of an overlap, and a·(ib) its imaginary part but for the sign.
        values = torch.view_as_real(torch.stack((states, states * 1j))).flatten(2).unsqueeze(2)
        # A row is its excess, its rounded values and its excess again, so it holds both orders of the two.
        thirds = torch.empty((2, len(states), 3, values.shape[3]), dtype=torch.float16, device=self.place)
        rounded = torch.mul(values, _SCALE, out=thirds[:, :, 1:2])
        torch.sub(rounded.expand(-1, -1, 2, -1), values, alpha=_SCALE, out=thirds[:, :, ::2])
        return thirds.flatten(2).flatten(0, 1)

    def overlaps(self, a: Any, b: Any) -> list[Any]:
        rows, third = a.shape[0] // 2, a.shape[1] // 3
        total = self._product_in_runs(a[:rows, third:-third], b[:, third:-third])
        total -= _product(a[:rows, :-third], b[:, third:])
        return list(total.chunk(2, 1))


def _product(a: Any, b: Any) -> Any:
    return torch.mm(a, b.T, out_dtype=torch.float32)
