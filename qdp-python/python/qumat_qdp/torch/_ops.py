"""The operators `qumat_qdp::encode` and `qumat_qdp::encode_backward`: their kernels, shapes, gradients and batching."""

# mypy: allow-untyped-calls

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from qumat_qdp import _native
from qumat_qdp._arrays.sizes import check_room, check_room_for_copy, rows_shape
from qumat_qdp._arrays.streams import torch_stream
from qumat_qdp._arrays.tensors import readable
from qumat_qdp._encodings import parse_spec
from qumat_qdp._errors import InvalidInputError, QdpError

_STATE_DTYPES = {"float32": torch.complex64, "float64": torch.complex128}
_DISCRETE = ("basis", "BasisEmbedding")

# `torch.library.custom_op` would wrap each kernel in two more Python calls, and import the compiler at the first.
_library = torch.library.Library("qumat_qdp", "DEF")
for _schema in (
    "encode(Tensor x, int num_qubits, str encoding, str precision, bool check) -> Tensor",
    "encode_backward(Tensor grad_states, Tensor x, int num_qubits, str encoding, str precision) -> Tensor",
):
    _library.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
_encode_op = torch.ops.qumat_qdp.encode.default
_backward_op = torch.ops.qumat_qdp.encode_backward.default


def encode(x: Tensor, num_qubits: int, spec: str, precision: str, check: bool) -> Tensor:
    """Call the operator with arguments that have been checked."""
    states: Tensor = (_Encode.apply if _in_torch_func() else _encode_op)(x, num_qubits, spec, precision, check)
    return states


def _in_torch_func() -> bool:
    """Return whether a `torch.func` transform is at work. It must meet an autograd function before the dispatcher."""
    return torch._C._are_functorch_transforms_active()


def _encode_kernel(x: Tensor, num_qubits: int, spec: str, precision: str, check: bool) -> Tensor:
    encoding = parse_spec(spec)
    rows, width = rows_shape(x.shape, encoding.takes_column)
    encoding.check_width(num_qubits, width)
    engine, stream = _engine_and_stream(x, precision)
    states = _new(x, (rows, 1 << num_qubits), _STATE_DTYPES[precision])
    if rows:
        engine.encode_into(_capsule(x), num_qubits, encoding, to_dlpack(states), stream, check)
    return states


def _backward_kernel(grad_states: Tensor, x: Tensor, num_qubits: int, spec: str, precision: str) -> Tensor:
    encoding, state_dtype = parse_spec(spec), _STATE_DTYPES[precision]
    rows, width = rows_shape(x.shape, encoding.takes_column)
    engine, stream = _engine_and_stream(x, precision)
    grad = _new(x, x.shape, state_dtype if x.is_complex() else state_dtype.to_real())
    if rows:
        size = engine.backward_workspace_bytes(rows, width, num_qubits, encoding)
        workspace = to_dlpack(_new(x, (size,), torch.uint8)) if size else None
        if not grad_states.is_contiguous():
            check_room_for_copy(grad_states, grad_states.itemsize)
        packed = _capsule(grad_states.contiguous())
        engine.backward(_capsule(x), num_qubits, encoding, packed, to_dlpack(grad), workspace, stream)
    return grad.to(x.dtype)


def _new(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    if x.is_cpu:
        check_room(math.prod(shape) * dtype.itemsize)
    return x.new_empty(shape, dtype=dtype)


def _engine_and_stream(x: Tensor, precision: str) -> tuple[_native.Engine, int]:
    if x.layout != torch.strided or not (x.is_cuda or x.is_cpu):
        raise InvalidInputError(f"x must be a dense tensor on the CPU or a CUDA device, got {x.layout} on {x.device}")
    if x.is_cpu:
        return _engine(None, precision), 0
    device_id = x.get_device()
    return _engine(device_id, precision), torch_stream(device_id) or 0


# The core opens a GPU in the relaxed capture mode, so the first call may come inside a CUDA graph capture.
_engine = functools.cache(_native.Engine)


def _capsule(tensor: Tensor) -> object:
    # Compiled code may skip the dispatcher's resolution of conjugated views, which `readable` makes up for.
    return to_dlpack(readable(tensor))


def _encode_shape(x: Tensor, num_qubits: int, spec: str, precision: str, check: bool) -> Tensor:
    rows, _ = rows_shape(x.shape, parse_spec(spec).takes_column)
    return x.new_empty((rows, 1 << num_qubits), dtype=_STATE_DTYPES[precision])


def _backward_shape(grad_states: Tensor, x: Tensor, *options: object) -> Tensor:
    return x.new_empty(x.shape)


def _encode_batched(
    info: Any, axes: Sequence[int], x: Tensor, num_qubits: int, spec: str, *options: object
) -> tuple[Tensor, int]:
    x = x.movedim(axes[0], 0)
    rows, width = rows_shape(x.shape[1:], parse_spec(spec).takes_column)
    states = _encode_op(x.reshape(info.batch_size * rows, width), num_qubits, spec, *options)
    return states.unflatten(0, (info.batch_size, rows)), 0


def _backward_batched(
    info: Any, axes: Sequence[int | None], grad_states: Tensor, x: Tensor, num_qubits: int, spec: str, precision: str
) -> tuple[Tensor, int]:
    grad_states, x = (
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip((grad_states, x), axes, strict=False)
    )
    rows, width = rows_shape(x.shape[1:], parse_spec(spec).takes_column)
    flat = x.reshape(info.batch_size * rows, width)
    return _backward_op(grad_states.flatten(0, 1), flat, num_qubits, spec, precision).view(x.shape), 0


class _Encode(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, num_qubits: int, spec: str, precision: str, check: bool) -> Any:
        return _encode_op(x, num_qubits, spec, precision, check)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        x, num_qubits, spec, precision, _ = inputs
        if ctx.needs_input_grad[0] and (name := parse_spec(spec).name) in _DISCRETE:
            raise InvalidInputError(f"{name} takes discrete values, so it has no gradient: detach the tensor")
        # The backward kernels work from the rows, so the states may be freed or changed in place.
        ctx.save_for_backward(x)
        ctx.options = num_qubits, spec, precision

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor, None, None, None, None]:
        backward = _Backward.apply if _in_torch_func() else _backward_op
        return backward(grad_states, *ctx.saved_tensors, *ctx.options), None, None, None, None


class _Backward(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(grad_states: Tensor, x: Tensor, num_qubits: int, spec: str, precision: str) -> Any:
        return _backward_op(grad_states, x, num_qubits, spec, precision)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise QdpError("qumat_qdp.torch.encode has no second derivative")


def _autograd_kernel(op: Callable[..., Tensor], function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Return what `torch.library.register_autograd` would, but quicker, and never dropping a tangent silently."""

    def unrecorded(*inputs: object) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*inputs)

    # A function with a `setup_context` of its own inspects its signature at every call.
    class QdpEncode(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: object) -> Tensor:
            function.setup_context(ctx, inputs, None)
            return unrecorded(*inputs)

        @staticmethod
        def jvp(ctx: Any, *tangents: object) -> NoReturn:
            raise QdpError("qumat_qdp.torch.encode has no forward-mode derivative: use reverse mode")

        backward = staticmethod(function.backward)

    def kernel(*inputs: object) -> Tensor:
        recorded = (torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)) or forward_ad._current_level >= 0
        return QdpEncode.apply(*inputs) if recorded else unrecorded(*inputs)

    return kernel


for _op, _kernel, _shape, _batched, _function in (
    (_encode_op, _encode_kernel, _encode_shape, _encode_batched, _Encode),
    (_backward_op, _backward_kernel, _backward_shape, _backward_batched, _Backward),
):
    _library.impl(_op, _kernel, "CompositeExplicitAutograd")
    _library.impl(_op, _autograd_kernel(_op, _function), "Autograd")
    torch.library.register_fake(_op, _shape, lib=_library)
    torch.library.register_vmap(_op, _batched, lib=_library)
