"""The operators `qumat_qdp::run` and `qumat_qdp::run_backward`: their gradients, batching and registration.

`qumat_qdp::encode` and `qumat_qdp::encode_backward` are the same without weights or a read-out.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._encodings import parse_spec
from qumat_qdp._errors import QdpError
from qumat_qdp.torch import _kernels

_INPUTS = "Tensor x, Tensor? weights, bool by_row, int num_qubits, str encoding, str readout, str precision"

# `torch.library.custom_op` would wrap each kernel in two more Python calls, and import the compiler at the first.
_library = torch.library.Library("qumat_qdp", "DEF")
for _schema in (
    f"run({_INPUTS}, bool check) -> Tensor",
    f"run_backward(Tensor grad, {_INPUTS}, bool of_x, bool of_weights) -> (Tensor, Tensor)",
    "encode(Tensor x, int num_qubits, str encoding, str precision, bool check) -> Tensor",
    "encode_backward(Tensor grad_states, Tensor x, int num_qubits, str encoding, str precision) -> Tensor",
):
    _library.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
_run_op = torch.ops.qumat_qdp.run.default
_backward_op = torch.ops.qumat_qdp.run_backward.default
_encode_op = torch.ops.qumat_qdp.encode.default

# A `torch.func` transform must meet an autograd function before the dispatcher.
_in_torch_func = torch._C._are_functorch_transforms_active


def run(
    x: Tensor, weights: Tensor | None, num_qubits: int, spec: str, readout: str, precision: str, check: bool
) -> Tensor:
    """Call the operator with arguments that have been checked."""
    inputs: tuple[object, ...] = x, weights, False, num_qubits, spec, readout, precision, check
    call: Callable[..., Any]
    if _in_torch_func():
        call = _Run.apply
    elif not (torch.compiler.is_compiling() or _needs_dispatcher(x, weights)):
        call = _run_directly
    elif weights is None and not readout:
        call, inputs = _encode_op, (x, num_qubits, spec, precision, check)
    else:
        call = _run_op
    result: Tensor = call(*inputs)
    return result


def _needs_dispatcher(*tensors: Tensor | None) -> bool:
    """Return whether a tracer, a mode or a special kind of tensor must see the operator.

    Other calls go around the dispatcher, which takes longer than a small batch and copies the circuit's JSON twice.
    """
    for tensor in tensors:
        if tensor is not None and (torch._C._dispatch_isTensorSubclassLike(tensor) or tensor._is_zerotensor()):
            return True
    return torch._C._is_tracing()


class _Run(torch.autograd.Function):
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
    ) -> Any:
        return _run_op(x, weights, by_row, num_qubits, spec, readout, precision, check)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        if ctx.needs_input_grad[0]:
            _kernels.refuse_discrete_rows(inputs[4])
        # The backward kernels work from the rows, so the result may be freed or changed in place.
        ctx.save_for_backward(*inputs[:2])
        ctx.options = inputs[2:-1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors, (of_x, of_weights) = (grad, *ctx.saved_tensors), ctx.needs_input_grad[:2]
        if _in_torch_func():
            backward = _Backward.apply
        else:
            backward = _backward_op if _needs_dispatcher(*tensors) else _backward_directly
        grad_x, grad_weights = backward(*tensors, *ctx.options, of_x, of_weights)
        return grad_x if of_x else None, grad_weights if of_weights else None, None, None, None, None, None, None


class _Backward(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return _backward_op(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise QdpError("qumat_qdp.torch has no second derivative")


def _with_autograd(kernel: Callable[..., Any], function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Return what `torch.library.register_autograd` would, but quicker, and never dropping a tangent silently."""

    def unrecorded(*inputs: object) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return kernel(*inputs)

    # A function with a `setup_context` of its own inspects its signature at every call.
    class Qdp(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: object) -> Any:
            function.setup_context(ctx, inputs, None)
            return unrecorded(*inputs)

        @staticmethod
        def jvp(ctx: Any, *tangents: object) -> NoReturn:
            raise QdpError("qumat_qdp.torch has no forward-mode derivative: use reverse mode")

        backward = staticmethod(function.backward)

    def maybe_recorded(*inputs: object) -> Any:
        recorded = (torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)) or forward_ad._current_level >= 0
        return Qdp.apply(*inputs) if recorded else unrecorded(*inputs)

    return maybe_recorded


_run_directly = _with_autograd(_kernels.run, _Run)
_backward_directly = _with_autograd(_kernels.run_backward, _Backward)


def _stacked(tensor: Tensor, axis: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def _as_one_batch(x: Tensor, spec: str) -> tuple[Tensor, int]:
    """Return the rows of all the batches that are stacked in `x`, and how many each has."""
    rows, width = rows_shape(x.shape[1:], parse_spec(spec).takes_column)
    return x.reshape(x.shape[0] * rows, width), rows


def _for_each_row(weights: Tensor, by_row: bool, rows: int) -> Tensor:
    """Return the weights of each row of all the batches, given a stack of each batch's."""
    return (weights if by_row else _stacked(weights, None, rows).transpose(0, 1)).flatten(0, 1).contiguous()


def _run_batched(
    info: Any, axes: Sequence[int | None], x: Tensor, weights: Tensor | None, by_row: bool, *options: Any
) -> tuple[Tensor, int]:
    flat, rows = _as_one_batch(_stacked(x, axes[0], info.batch_size), options[1])
    if weights is not None and (by_row or axes[1] is not None):
        weights, by_row = _for_each_row(_stacked(weights, axes[1], info.batch_size), by_row, rows), True
    return _run_op(flat, weights, by_row, *options).unflatten(0, (info.batch_size, rows)), 0


def _backward_batched(
    info: Any, axes: Sequence[int | None], grad: Tensor, x: Tensor, weights: Tensor | None, by_row: bool, *options: Any
) -> tuple[tuple[Tensor, Tensor], tuple[int | None, int | None]]:
    size, (of_x, of_weights) = info.batch_size, options[-2:]
    x = _stacked(x, axes[1], size)
    flat, rows = _as_one_batch(x, options[1])
    # Each batch has its own gradient, even for weights that all share.
    spread = by_row or of_weights or axes[2] is not None
    if weights is not None and spread:
        weights = _for_each_row(_stacked(weights, axes[2], size), by_row, rows)
    grad_x, grad_weights = _backward_op(_stacked(grad, axes[0], size).flatten(0, 1), flat, weights, spread, *options)
    if of_weights:
        grad_weights = grad_weights.unflatten(0, (size, rows))
        grad_weights = grad_weights if by_row else grad_weights.sum(1, dtype=grad_weights.dtype)
    return (grad_x.view(x.shape) if of_x else grad_x, grad_weights), (0 if of_x else None, 0 if of_weights else None)


for _op, _kernel, _shape, _batched, _function in (
    (_run_op, _kernels.run, _kernels.run_shape, _run_batched, _Run),
    (_backward_op, _kernels.run_backward, _kernels.run_backward_shapes, _backward_batched, _Backward),
):
    _library.impl(_op, _kernel, "CompositeExplicitAutograd")
    _library.impl(_op, _with_autograd(_op, _function), "Autograd")
    torch.library.register_fake(_op, _shape, lib=_library)
    torch.library.register_vmap(_op, _batched, lib=_library)


def _encode(x: Tensor, num_qubits: int, spec: str, precision: str, check: bool) -> Any:
    return _run_op(x, None, False, num_qubits, spec, "", precision, check)


def _encode_backward(grad_states: Tensor, x: Tensor, num_qubits: int, spec: str, precision: str) -> Any:
    return _backward_op(grad_states, x, None, False, num_qubits, spec, "", precision, True, False)[0]


for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
    _library.impl("encode", _encode, _key)
    _library.impl("encode_backward", _encode_backward, _key)
