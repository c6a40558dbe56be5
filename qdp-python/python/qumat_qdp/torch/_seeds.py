"""Each row's seed and number, from which the core makes that row's draws.

They are a tensor on the rows' device. A number in a compiled program or a CUDA graph would give the same draws at every
call, and `vmap` could not vary it.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from qumat_qdp._arguments import whole_number
from qumat_qdp._errors import InvalidInputError

# Takes a number of rows and their device.
Seeder: TypeAlias = Callable[[int, torch.device], Tensor]


def checked_seed(seed: Any) -> int | None:
    """Return a seed as an int or None, or refuse it."""
    # The compiler keeps a plain int that changes as a variable, unless it is converted.
    if seed is None or (type(seed) is int and 0 <= seed < 2**63):
        return seed
    return whole_number("seed", seed, 0, 2**64 - 1)


def row_seeds(seed: int | None, rows: int, device: torch.device) -> Tensor:
    """Return the seeds that give the engine's draws for `seed`, or without one fresh seeds from torch's generator."""
    if seed is None:
        return torch.randint(2**63 - 1, (rows, 2), device=device)
    return _numbered(seed, torch.arange(rows, device=device))


def next_row_seeds(seed: int, rows_drawn: Tensor, rows: int, device: torch.device) -> Tensor:
    """Return the seeds of the rows that follow `rows_drawn` others in one long call, and count them."""
    is_compiling = torch.compiler.is_compiling()
    first = (torch.ops.qumat_qdp.unrepeated if is_compiling else _unrepeated)(rows_drawn)
    if is_compiling or not torch._C._are_functorch_transforms_active():
        numbers = torch.arange(rows, device=device) + first.to(device)
        rows_drawn.add_(rows)
        return _numbered(seed, numbers)
    # A transform forbids changing a buffer. A random operator follows the `randomness` that `vmap` was given.
    with torch._C._DisableFuncTorch():
        count = torch.func.debug_unwrap(rows_drawn).add_(rows).flatten().tolist()
    generator = torch.Generator(device).manual_seed(int(np.random.default_rng([seed, *count]).integers(2**63)))
    return torch.randint(2**63 - 1, (rows, 2), generator=generator, device=device)


def _numbered(seed: int, numbers: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(numbers) + (seed if seed < 2**63 else seed - 2**64), numbers], 1)


def _unrepeated(rows_drawn: Tensor) -> Tensor:
    """Return a copy of the count, unless a backward pass is running the layer again."""
    if torch._C._current_graph_task_id() != -1:
        raise InvalidInputError(
            "a layer with a seed cannot repeat its draws, as checkpointing needs: leave the seed out, and call "
            "torch.manual_seed"
        )
    return rows_drawn.clone()


# As an operator, it also runs in compiled code.
_library = torch.library.Library("qumat_qdp", "FRAGMENT")
_library.define("unrepeated(Tensor rows_drawn) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("unrepeated", _unrepeated, "CompositeExplicitAutograd")
torch.library.register_fake("qumat_qdp::unrepeated", lambda count: torch.empty_like(count), lib=_library)
