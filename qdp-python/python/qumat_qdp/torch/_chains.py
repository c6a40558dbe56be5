"""The operators `qumat_qdp::overlaps` and `qumat_qdp::overlaps_backward`, for states that are chains of tensors.

Their last arguments are the chain's text and the bytes that a GPU should work in. The derivative of a chain is a chain
with twice the bonds, so these two give every order in either mode.
"""

# mypy: allow-untyped-calls

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from qumat_qdp import _native
from qumat_qdp._arrays.streams import torch_stream
from qumat_qdp._arrays.tensors import readable
from qumat_qdp._gram.factors import contraction
from qumat_qdp.torch import _ops
from qumat_qdp.torch._bad_rows import graph_takes_gradients
from qumat_qdp.torch._transforms import under_transforms

for _schema in (
    "overlaps(Tensor a, Tensor? b, str chain, int budget) -> Tensor",
    "overlaps_backward(Tensor grad, Tensor a, Tensor b, str chain, int budget) -> Tensor",
):
    _ops._library.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
_overlaps_op = torch.ops.qumat_qdp.overlaps.default
_backward_op = torch.ops.qumat_qdp.overlaps_backward.default


def overlaps(a: Tensor, b: Tensor | None, chain: str, budget: int) -> Any:
    """Return <a_i|b_j> for two sides' tensors, or for one side with itself."""
    if not torch.compiler.is_compiling():
        return (_overlaps_in_func if _ops._in_torch_func() else _overlaps_op)(a, b, chain, budget)
    if forward_ad._current_level >= 0:
        return torch.compiler.disable(overlaps)(a, b, chain, budget)
    is_in_grad = _ops._in_torch_func() and graph_takes_gradients()
    return (_CompiledOverlaps.apply if is_in_grad else _overlaps_op)(a, b, chain, budget)


def _gradient(*inputs: Any) -> Any:
    """Return the gradient by the second side, given that by the overlaps and both sides."""
    return (_backward_in_func if _ops._in_torch_func() else _backward_op)(*inputs)


def _new_overlaps(a: Tensor, b: Tensor | None, *_: Any) -> Tensor:
    return a.new_empty((a.shape[0], (a if b is None else b).shape[0]))


def _new_gradient(grad: Tensor, a: Tensor, b: Tensor, *_: Any) -> Tensor:
    return b.new_empty(b.shape)


def _filled(out: Tensor, arrays: tuple[Tensor | None, ...], chain: str, budget: int) -> Tensor:
    """Run a kernel on the two sides and, going back, the gradient by their overlaps."""
    a, b, *grads = arrays
    counts, device_id = (len(a), len(a if b is None else b)), None if out.is_cpu else out.get_device()  # type: ignore[arg-type]
    if not min(counts):
        return out.zero_()
    kernels, precision = contraction(chain, device_id), "float32" if out.dtype is torch.complex64 else "float64"
    size = kernels.workspace_bytes(counts, precision, bool(grads), budget)
    workspace = to_dlpack(out.new_empty(size, dtype=torch.uint8)) if size else None
    capsules: Any = tuple(None if one is None else to_dlpack(readable(one).contiguous()) for one in arrays)
    stream = 0 if device_id is None else torch_stream(device_id) or 0
    (kernels.gradient if grads else kernels.overlaps)(capsules, to_dlpack(out), workspace, stream)
    return out


def _run_overlaps(a: Tensor, b: Tensor | None, *options: Any) -> Tensor:
    return _filled(_new_overlaps(a, b), (a, b), *options)


def _run_backward(grad: Tensor, a: Tensor, b: Tensor, *options: Any) -> Tensor:
    return _filled(_new_gradient(grad, a, b), (a, b, grad), *options)


def _one_by_one(call: Callable[..., Tensor], info: Any, axes: Any, *inputs: Any) -> tuple[Tensor, int]:
    def part(batch: int) -> list[Any]:
        return [one if axis is None else one.select(axis, batch) for one, axis in zip(inputs, axes, strict=True)]

    if not info.batch_size:
        # One batch of zeros gives the shape.
        zeros = [one if axis is None else one.sum(axis) for one, axis in zip(inputs, axes, strict=True)]
        return call(*zeros)[None][:0], 0
    return torch.stack([call(*part(batch)) for batch in range(info.batch_size)]), 0


@functools.lru_cache(8)
def _doubled(chain: str) -> tuple[str, NDArray[np.int64], NDArray[np.int64]]:
    """Return the chain with twice the bonds, and the columns that make a state in it, and the state's derivative."""
    doubled, (of_state, of_change) = _native.doubled_chain(chain)
    return doubled, np.frombuffer(of_state, np.int64), np.frombuffer(of_change, np.int64)


def _along(a: Tensor, b: Tensor, db: Tensor, chain: str, budget: int) -> Any:
    """Return the derivative of the overlaps as the second side moves."""
    doubled, *both = _doubled(chain)
    sides = [
        torch.cat([rows, tangent, torch.zeros_like(rows[:, :1])], 1)[:, torch.from_numpy(columns).to(rows.device)]
        for rows, tangent, columns in zip((a, b), (torch.zeros_like(a), db), both, strict=True)
    ]
    return overlaps(sides[0], sides[1], doubled, budget)


def _change(a: Tensor, b: Tensor, da: Tensor | None, db: Tensor | None, *options: Any) -> Any:
    of_b = 0 if db is None else _along(a, b, db, *options)
    return of_b if da is None else _along(b, a, da, *options).mH + of_b


class _CompiledOverlaps(torch.autograd.Function):
    """The compiler traces no function that has a rule of its own for `vmap` or forward mode."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor | None, chain: str, budget: int) -> Any:
        return _overlaps_op(a, b, chain, budget)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        _ops._save(ctx, inputs[:2], inputs[2:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        (a, b), (of_a, of_b) = ctx.saved_tensors, ctx.needs_input_grad[:2]
        if grad is None or b is None:
            return None if grad is None else _gradient(grad + grad.mH, a, a, *ctx.options), None, None, None
        by_a = _gradient(grad.mH, b, a, *ctx.options) if of_a else None
        return by_a, _gradient(grad, a, b, *ctx.options) if of_b else None, None, None


class _Overlaps(_CompiledOverlaps):
    generate_vmap_rule = False

    @staticmethod
    def vmap(*arguments: Any) -> Any:
        return _one_by_one(overlaps, *arguments)

    @staticmethod
    def jvp(ctx: Any, da: Tensor, db: Tensor | None, *unused: None) -> Any:
        with _ops._tangents_of_outer_levels(ctx) as (a, b):
            if b is not None:
                return _change(a, b, da, db, *ctx.options)
            half = _along(a, a, da, *ctx.options)
            return half + half.mH


class _Backward(torch.autograd.Function):
    @staticmethod
    def vmap(*arguments: Any) -> Any:
        return _one_by_one(_gradient, *arguments)

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _backward_op(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        _ops._save(ctx, inputs[:3], inputs[3:])

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None) -> tuple[Tensor | None, ...]:
        if direction is None:
            return (None,) * 5
        # Second derivatives are symmetric, so the gradient of a gradient is a direction to differentiate along.
        grad, *sides = ctx.saved_tensors
        by_grad, pull_back, *_ = torch.func.vjp(lambda a, b: _along(a, b, direction, *ctx.options), *sides)
        return by_grad, *(pull_back(grad) if any(ctx.needs_input_grad[1:3]) else (None, None)), None, None

    @staticmethod
    def jvp(ctx: Any, dgrad: Tensor | None, da: Tensor | None, db: Tensor | None, *unused: None) -> Any:
        with _ops._tangents_of_outer_levels(ctx) as (grad, a, b):
            total = 0 if dgrad is None else _gradient(dgrad, a, b, *ctx.options)
            if da is None and db is None:
                return total
            return total + torch.func.vjp(lambda b: _change(a, b, da, db, *ctx.options), b)[1](grad)[0]


_overlaps_in_func, _backward_in_func = under_transforms(_Overlaps, overlaps), under_transforms(_Backward, _gradient)

for _op, _kernel, _shape, _function in (
    (_overlaps_op, _run_overlaps, _new_overlaps, _Overlaps),
    (_backward_op, _run_backward, _new_gradient, _Backward),
):
    _ops._library.impl(_op, _kernel, "CompositeExplicitAutograd")
    _ops._library.impl(_op, _ops._with_autograd(_op, _function), "Autograd")
    torch.library.register_fake(_op, _shape, lib=_ops._library)
    torch.library.register_vmap(_op, functools.partial(_one_by_one, _op), lib=_ops._library)
