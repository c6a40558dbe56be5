"""Matrix products in torch, whose accuracy does not depend on its TF32 and autocast settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray

from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import Message, Option, OutOfMemoryError
from qumat_qdp._gram.host import Host

# Amplitudes are at most 1. Scaled, they are within float16's range, and those that matter are not subnormal.
_SCALE = 2.0**14
# Tensor cores truncate as they add, by up to 2**-25 of the sum for each term, so they get a run of columns at a time.
# Those of Hopper and of Blackwell's data-centre cards, by major compute capability, keep more bits than the others.
_RUNS, _SHORT_RUN = {9: 512, 10: 512}, 256


def open_gpu(engine: QdpEngine, wants_tensor_cores: bool) -> "Gpu":
    """Return the fastest way to multiply on the engine's GPU that keeps to its precision's error bound."""
    place = torch.device("cuda", engine.device_id)
    # With float16 accumulation on, torch has no float32 result for a float16 product.
    if wants_tensor_cores and engine.precision == "float32" and not torch.backends.cuda.matmul.allow_fp16_accumulation:
        return SplitGpu(engine, place, _RUNS.get(torch.cuda.get_device_capability(place)[0], _SHORT_RUN))
    return Gpu(QdpEngine(engine.device_id, "float64", "cuda"), place)


class Gpu(Host):
    """Multiplies in float64, as a float32 product may be rounded to TF32."""

    xp = torch
    tile_rows = strip_rows = 1024
    slab_columns = 1 << 16

    def __init__(self, engine: QdpEngine, place: torch.device) -> None:
        super().__init__(engine)
        self.place = place

    def default_memory(self) -> int:
        # Not the free memory: that varies, and with it would the tiles and the last bits of the result.
        return int(torch.cuda.get_device_properties(self.place).total_memory) // 4

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            with torch.autocast(self.place.type, enabled=False):
                yield
        except torch.OutOfMemoryError as error:
            cause = f"{self.place} has too little free memory: lower "
            raise OutOfMemoryError(Message(cause, Option("max_memory"), ". ", error)) from None

    def fill_diagonal(self, tile: Any, value: float) -> None:
        tile.fill_diagonal_(value)

    def to_numpy(self, tile: Any) -> NDArray[Any]:
        pinned = torch.empty(tile.shape, dtype=tile.dtype, device="cpu", pin_memory=tile.is_cuda)
        return pinned.copy_(tile).numpy()


class SplitGpu(Gpu):
    """Multiplies on tensor cores, with each float32 value as a float16 less the float16 excess of its rounding."""

    def __init__(self, engine: QdpEngine, place: torch.device, run: int) -> None:
        super().__init__(engine, place)
        self.run = run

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
        runs_a, runs_b = (half.unflatten(1, (-1, min(self.run, half.shape[1]))) for half in (rounded_a, rounded_b))
        total = torch.bmm(runs_a.transpose(0, 1), runs_b.permute(1, 2, 0), out_dtype=torch.float32).sum(0)
        # These terms are 2**-11 of the first and need no runs. The product of the two excesses is below 2**-22.
        cross = torch.mm(rounded_a, excess_b.T, out_dtype=torch.float32)
        total -= cross
        total -= cross.T if a is b else torch.mm(excess_a, rounded_b.T, out_dtype=torch.float32)
        total *= _SCALE**-2
        parts, rows, columns = a.shape[1], a.shape[2], b.shape[2]
        if parts == 1:
            return [total]
        return [total[:rows, :columns] + total[rows:, columns:], total[:rows, columns:] - total[rows:, :columns]]

    def overlap_bytes(self, parts: int, columns: int) -> int:
        return 4 * parts**2 * (min(columns, self.slab_columns) // self.run + 3)
