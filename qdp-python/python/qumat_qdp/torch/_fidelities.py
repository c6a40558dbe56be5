"""The fidelities of whole states, with a backward pass of their own.

With O = <a|b> and the gradient G by |O|², that by `a` is 2 (G O)* b, and that by `b` is 2 (G O)ᵀ a. Autograd would
take a product more where `b` is `a`, and several passes over the matrix. In float32 a GPU uses its tensor cores.
"""

# mypy: allow-untyped-calls

import functools
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from qumat_qdp._arrays.streams import torch_stream
from qumat_qdp._gram.gpu import TensorCores, card_of
from qumat_qdp._gram.host import Host, shared_engine
from qumat_qdp.torch import _factors, _ops

_PARTIAL_SUMS = 1 << 21
PARTIAL_BYTES = 80 << 20
"""The most that the tensor cores' partial sums take, forward and back."""
# The kernels count an array's entries in 30 bits, padding included.
_MOST_ENTRIES = 1 << 28


class Plan(Protocol):
    """How a tile is made in operations that autograd can follow."""

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def takes_tensor_cores(self) -> bool: ...

    def tile_of_states(self, left: Tensor, right: Tensor | None) -> Tensor: ...

    def finished(self, tile: Tensor, is_symmetric: bool) -> Tensor: ...


def are_plain(*tensors: Tensor | None) -> bool:
    """Return whether they have values, and nothing but reverse-mode autograd must see what is done with them."""
    if torch.compiler.is_compiling() or _ops._in_torch_func() or forward_ad._current_level >= 0:
        return False
    return not _ops._needs_dispatcher(*tensors) and all(one is None or one.numel() for one in tensors)


def is_last_derivative(grad: Tensor) -> bool:
    """Return whether nothing will differentiate or transform the backward pass that was given this gradient."""
    return not torch.is_grad_enabled() and are_plain(grad)


def fits_tensor_cores(lengths: tuple[int, int], amplitudes: int, budget: int) -> bool:
    """Return whether a whole matrix, its states, their split forms and all their gradients fit in so many bytes."""
    states, entries = sum(lengths) * amplitudes, lengths[0] * lengths[1]
    return 32 * (states + entries) + PARTIAL_BYTES <= min(budget, 32 * _MOST_ENTRIES)


def of_states(a: Tensor, b: Tensor | None, plan: Plan) -> Tensor:
    """Return the finished tile. `b` is None for `a` with itself."""
    if torch.is_grad_enabled() and (a.requires_grad or (b is not None and b.requires_grad)):
        tile: Tensor = _Fidelities.apply(a, b, plan)
        return tile
    return _tile_and_overlaps(a, b, plan)[0]


def _tile_and_overlaps(a: Tensor, b: Tensor | None, plan: Plan) -> tuple[Tensor, Tensor | None]:
    """Return the overlaps too, unless they were never in memory."""
    if plan.takes_tensor_cores and max(a.numel(), 0 if b is None else b.numel()) <= _MOST_ENTRIES:
        cores, width = _tensor_cores(a.get_device()), a.shape[1]
        left = cores.factor(a, 2, width)
        return cores.fidelities(left, left if b is None else cores.factor(b, 2, width), 2, width), None
    # The CPU has no TF32, so only the sum of a long state's slabs needs the wider type.
    dtype = plan.dtype if a.is_cuda else a.dtype
    left, slab = a.to(dtype), a.shape[1] if dtype == plan.dtype else Host.slab_columns
    slabs = zip(left.split(slab, 1), (left if b is None else b.to(dtype)).split(slab, 1), strict=True)
    overlaps = functools.reduce(Tensor.add_, ((own.conj() @ other.T).to(plan.dtype) for own, other in slabs))
    return plan.finished(_factors.squares(overlaps), b is None), overlaps.to(dtype)


class _Fidelities(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor | None, plan: Plan) -> Tensor:
        tile, overlaps = _tile_and_overlaps(a, b, plan)
        ctx.save_for_backward(a, b, overlaps)
        ctx.plan = plan
        return tile

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        a, b, overlaps = ctx.saved_tensors
        if not is_last_derivative(grad):
            if b is None:
                return torch.func.vjp(lambda a: ctx.plan.tile_of_states(a, None), a)[1](grad)[0], None, None
            of_a, of_b = torch.func.vjp(ctx.plan.tile_of_states, a, b)[1](grad)
            return of_a, of_b, None
        of_tile = grad if b is not None else (grad + grad.T).fill_diagonal_(0)
        right = a if b is None else b
        multiply = _product_on_tensor_cores if overlaps is None else _product
        weighted = multiply(a, True, right, 1).mul_(of_tile) if overlaps is None else overlaps * of_tile
        of_a = multiply(weighted, True, right.T, 2) if ctx.needs_input_grad[0] else None
        return of_a, multiply(weighted.T, False, a.T, 2) if ctx.needs_input_grad[1] else None, None


def _product(left: Tensor, conjugates: bool, right: Tensor, scale: float) -> Tensor:
    """Return `scale * left @ right.T` in the dtype of `right`, which holds states."""
    return ((left.conj() if conjugates else left) @ right.T.to(left.dtype)).to(right.dtype).mul_(scale)


def _product_on_tensor_cores(left: Tensor, conjugates: bool, right: Tensor, scale: float) -> Tensor:
    device_id, columns = right.get_device(), right.shape[0]
    padded = right.new_empty((left.shape[0], 1 << (columns - 1).bit_length()))
    factors, partials = (to_dlpack(left), to_dlpack(right)), to_dlpack(right.new_empty(_PARTIAL_SUMS))
    native = _tensor_cores(device_id).engine._native
    native.multiply(factors, conjugates, scale, to_dlpack(padded), partials, torch_stream(device_id) or 0)
    return padded if padded.shape[1] == columns else padded[:, :columns]


@functools.cache
def _tensor_cores(device_id: int) -> TensorCores:
    return TensorCores(shared_engine(device_id, "float32", "cuda"), card_of(device_id))
