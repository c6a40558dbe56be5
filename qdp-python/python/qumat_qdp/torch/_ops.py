"""The operators `qumat_qdp::run` and `qumat_qdp::run_backward`: their derivatives and registration.

`qumat_qdp::encode` is `run` without weights or a read-out.
"""

# mypy: allow-untyped-calls

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from qumat_qdp._circuits.builder import run_while_tracing
from qumat_qdp._encodings import discrete_name, refuse_discrete_rows
from qumat_qdp.torch import _kernels
from qumat_qdp.torch._bad_rows import after_check, graph_takes_gradients
from qumat_qdp.torch._batching import backward_batched, run_batched
from qumat_qdp.torch._directions import Direction
from qumat_qdp.torch._transforms import under_transforms

_INPUTS = "Tensor x, Tensor? weights, bool by_row, int num_qubits, str encoding, str readout, str precision"

# `torch.library.custom_op` would wrap each kernel in two more Python calls, and import the compiler at the first.
_library = torch.library.Library("qumat_qdp", "DEF")
for _schema in (
    f"run({_INPUTS}, bool check, Tensor? seeds=None) -> Tensor",
    f"run_backward(Tensor grad, {_INPUTS}, bool of_x, bool of_weights, Tensor? seeds=None) -> (Tensor, Tensor)",
    "encode(Tensor x, int num_qubits, str encoding, str precision, bool check) -> Tensor",
):
    _library.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
_run_op = torch.ops.qumat_qdp.run.default
_backward_op = torch.ops.qumat_qdp.run_backward.default
_encode_op = torch.ops.qumat_qdp.encode.default

# A `torch.func` transform must meet an autograd function before the dispatcher.
_in_torch_func = torch._C._are_functorch_transforms_active


def run(
    x: Tensor,
    weights: Tensor | None,
    by_row: bool,
    num_qubits: int,
    spec: str,
    readout: str,
    precision: str,
    check: bool,
    seeds: Tensor | None = None,
) -> Tensor:
    """Call the operator with arguments that have been checked."""
    inputs = x, weights, by_row, num_qubits, spec, readout, precision, check, seeds
    if not torch.compiler.is_compiling():
        return _forward(*inputs)
    # A compiled graph enters a dual level in a way that the operator cannot see, and its tangent would be lost.
    result: Tensor = (torch.compiler.disable(_forward) if forward_ad._current_level >= 0 else _forward)(*inputs)
    return after_check(result, result) if check and graph_takes_gradients() else result


def _forward(
    x: Tensor,
    weights: Tensor | None,
    by_row: bool,
    num_qubits: int,
    spec: str,
    readout: str,
    precision: str,
    check: bool,
    seeds: Tensor | None,
) -> Tensor:
    is_compiling, in_func = torch.compiler.is_compiling(), _in_torch_func()
    is_direct = not (is_compiling or in_func or _needs_dispatcher(x, weights, seeds))
    if is_direct and forward_ad._current_level < 0:
        own = _kernels.call_for(x, weights, by_row, num_qubits, spec, readout, precision)
        if (x.requires_grad or (weights is not None and weights.requires_grad)) and torch.is_grad_enabled():
            return _record(x, weights, seeds, own, check)
        return own.forward(x, weights, check, seeds)
    inputs: tuple[object, ...] = x, weights, by_row, num_qubits, spec, readout, precision, check, seeds
    call: Callable[..., Any]
    if in_func and not is_compiling:
        call = _run_in_func
    elif in_func:
        # The compiler cannot trace a backward pass under `vmap` alone, where the operator's own rules are enough.
        call = _CompiledRun.apply if graph_takes_gradients() else _run_op
    elif is_direct:
        call = _run_directly
    elif weights is None and not readout:
        call, inputs = _encode_op, (x, num_qubits, spec, precision, check)
    else:
        call = _run_op
    result: Tensor = call(*inputs)
    return result


def _backward(*inputs: Any) -> Any:
    if _in_torch_func():
        return _backward_in_func(*inputs)
    return (_backward_op if _needs_dispatcher(*inputs[:3], inputs[-1]) else _backward_directly)(*inputs)


@run_while_tracing
def is_discrete(spec: str) -> bool:
    """Return whether the rows only choose a basis state, in a way that the compiler need not trace."""
    return discrete_name(spec) is not None


def _needs_dispatcher(*tensors: Tensor | None) -> bool:
    """Return whether a tracer, a mode or a special kind of tensor must see the operator.

    Other calls go around the dispatcher, which takes longer than a small batch and copies the circuit's text twice.
    """
    for tensor in tensors:
        if tensor is not None and (torch._C._dispatch_isTensorSubclassLike(tensor) or tensor._is_zerotensor()):
            return True
    return torch._C._is_tracing()


class _PlainRun(torch.autograd.Function):
    """A call on plain tensors, outside any transform and forward mode. Each step here adds to a small batch's time."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weights: Tensor | None, seeds: Tensor | None, call: _kernels.Call, check: bool
    ) -> Tensor:
        if x.requires_grad:
            call.refuse_discrete_rows()
        ctx.save_for_backward(x, weights, seeds)
        ctx.set_materialize_grads(False)
        ctx.call = call
        return call.forward(x, weights, check, seeds)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 5
        (of_x, of_weights), (x, weights, seeds) = ctx.needs_input_grad[:2], ctx.saved_tensors
        is_followed = torch.is_grad_enabled() or forward_ad._current_level >= 0 or _in_torch_func()
        if is_followed or torch.compiler.is_compiling() or _needs_dispatcher(grad, x, weights, seeds):
            grad_x, grad_weights = _backward(grad, x, weights, *ctx.call.options, of_x, of_weights, seeds)
        else:
            grad_x, grad_weights = ctx.call.backward(grad, x, weights, of_x, of_weights, seeds)
        return grad_x if of_x else None, grad_weights if of_weights else None, None, None, None


# `Function.apply` would first look for transforms and their tensors, which `_forward` has ruled out.
_record: Callable[..., Tensor] = super(torch.autograd.Function, _PlainRun).apply


class _CompiledRun(torch.autograd.Function):
    """The compiler traces no function that has a rule of its own for `vmap` or forward mode."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        x: Tensor,
        weights: Tensor | None,
        by_row: bool,
        num_qubits: int,
        spec: str,
        readout: str,
        precision: str,
        check: bool,
        seeds: Tensor | None,
    ) -> Any:
        return _run_op(x, weights, by_row, num_qubits, spec, readout, precision, check, seeds)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        if ctx.needs_input_grad[0] and is_discrete(inputs[4]):
            refuse_discrete_rows(inputs[4])
        # The backward kernels work from the rows, so the result may be freed or changed in place.
        _save(ctx, (*inputs[:2], inputs[-1]), inputs[2:7])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 9
        (of_x, of_weights), (x, weights, seeds) = ctx.needs_input_grad[:2], ctx.saved_tensors
        grad_x, grad_weights = _backward(grad, x, weights, *ctx.options, of_x, of_weights, seeds)
        return grad_x if of_x else None, grad_weights if of_weights else None, *(None,) * 7


class _Run(_CompiledRun):
    generate_vmap_rule = False

    @staticmethod
    def vmap(*arguments: Any) -> Any:
        return run_batched(_forward, *arguments)

    @staticmethod
    def jvp(ctx: Any, dx: Tensor | None, dweights: Tensor | None, *unused: None) -> Tensor:
        if dx is not None:
            refuse_discrete_rows(ctx.options[2])
        with _tangents_of_outer_levels(ctx) as (x, weights, seeds):
            return Direction(dx, dweights, _forward, _backward, seeds, *ctx.options).change(x, weights)


class _Backward(torch.autograd.Function):
    @staticmethod
    def vmap(*arguments: Any) -> Any:
        return backward_batched(_backward, *arguments)

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _backward_op(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        _save(ctx, (*inputs[:3], inputs[-1]), inputs[3:8])
        ctx.made = inputs[8:10]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        # Second derivatives are symmetric, so the gradients of gradients are a direction to differentiate along.
        dx, dweights = (grad if is_made else None for grad, is_made in zip(grads, ctx.made, strict=True))
        if dx is None and dweights is None:
            return (None,) * 11
        grad, x, weights, seeds = ctx.saved_tensors
        direction = Direction(dx, dweights, _forward, _backward, seeds, *ctx.options)
        by_grad = direction.change(x, weights) if ctx.needs_input_grad[0] else None
        return by_grad, *direction.change_of_gradients(grad, x, weights, *ctx.needs_input_grad[1:3]), *(None,) * 8

    @staticmethod
    def jvp(ctx: Any, dgrad: Tensor | None, dx: Tensor | None, dweights: Tensor | None, *unused: None) -> Any:
        with _tangents_of_outer_levels(ctx) as (grad, x, weights, seeds):
            dgrad = torch.zeros_like(grad) if dgrad is None else dgrad
            totals = _backward(dgrad, x, weights, *ctx.options, *ctx.made, seeds)
            if dx is not None or dweights is not None:
                direction = Direction(dx, dweights, _forward, _backward, seeds, *ctx.options)
                terms = direction.change_of_gradients(grad, x, weights, *ctx.made)
                totals = [total if term is None else total + term for total, term in zip(totals, terms, strict=True)]
            # Integer rows have an empty integer gradient, which can have no tangent.
            return tuple(total if total.is_floating_point() or total.is_complex() else None for total in totals)


@contextlib.contextmanager
def _tangents_of_outer_levels(ctx: Any) -> Iterator[list[Any]]:
    """Give a `jvp` rule its saved tensors. torch turns forward mode off there, which makes `jacfwd(jacfwd(f))` zero."""
    with forward_ad._set_fwd_grad_enabled(True):
        yield [None if tensor is None else forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]


def _save(ctx: Any, tensors: Sequence[Tensor | None], options: Sequence[Any]) -> None:
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.options = options
    # A direction that is absent, and not merely zero, needs no shears.
    ctx.set_materialize_grads(False)


def _with_autograd(kernel: Callable[..., Any], function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Return what `torch.library.register_autograd` would, but quicker, and with forward mode."""

    def below_autograd(*inputs: object) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return kernel(*inputs)

    # Called above autograd, an operator would be dispatched to `maybe_recorded` again, without end.
    unrecorded = below_autograd if isinstance(kernel, torch._ops.OpOverload) else kernel

    # A function with a `setup_context` of its own inspects its signature at every call.
    class Qdp(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: object) -> Any:
            function.setup_context(ctx, inputs, None)
            return unrecorded(*inputs)

        backward, jvp = staticmethod(function.backward), staticmethod(function.jvp)

    def maybe_recorded(*inputs: object) -> Any:
        recorded = (torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)) or forward_ad._current_level >= 0
        return Qdp.apply(*inputs) if recorded else unrecorded(*inputs)

    return maybe_recorded


def _with_seeds(op: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Return a kernel that is given the last argument even where the dispatcher leaves it out, for being None."""
    count = len(op._schema.arguments)
    return lambda *inputs: kernel(*inputs) if len(inputs) == count else kernel(*inputs, None)


_run_in_func, _backward_in_func = under_transforms(_Run, _forward), under_transforms(_Backward, _backward)
_run_directly = _with_autograd(_kernels.run, _Run)
_backward_directly = _with_autograd(_kernels.run_backward, _Backward)


for _op, _kernel, _shape, _batched, _function in (
    (_run_op, _kernels.run, _kernels.run_shape, run_batched, _Run),
    (_backward_op, _kernels.run_backward, _kernels.run_backward_shapes, backward_batched, _Backward),
):
    _library.impl(_op, _with_seeds(_op, _kernel), "CompositeExplicitAutograd")
    _library.impl(_op, _with_seeds(_op, _with_autograd(_op, _function)), "Autograd")
    torch.library.register_fake(_op, _shape, lib=_library)
    torch.library.register_vmap(_op, functools.partial(_batched, _op), lib=_library)


def _encode(x: Tensor, num_qubits: int, spec: str, precision: str, check: bool) -> Any:
    return _run_op(x, None, False, num_qubits, spec, "", precision, check)


for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
    _library.impl("encode", _encode, _key)
