"""The calls of the native handlers, with their gradients and their rules for `vmap`.

Rows have two axes. So do the weights, which are one row that all rows share, or a row for each.
"""

# mypy: allow-untyped-calls

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qumat_qdp import _native
from qumat_qdp._circuits.readouts import parse_readout
from qumat_qdp._encodings import discrete_name, parse_spec, refuse_discrete_rows
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError

_TARGET = "qumat_qdp_run"
_ERRORS = {"INVALID_ARGUMENT": InvalidInputError, "RESOURCE_EXHAUSTED": OutOfMemoryError}

jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(True), platform="CUDA")


class Call(NamedTuple):
    """All but the arrays. `readout` is "" for states."""

    num_qubits: int
    encoding: str
    readout: str
    precision: str
    check: bool

    def dtype(self, is_complex: bool) -> np.dtype[Any]:
        return np.result_type(self.precision, np.complex64 if is_complex else np.float32)


def _checked(call: Call, x: Array, weights: Array) -> Array:
    """Run the forward pass. Outside a trace, a bad row raises at once, and as QDP's own error."""
    try:
        result: Array = _forward(call, x, weights)
        return result.block_until_ready() if call.check and not isinstance(result, jax.core.Tracer) else result
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        code, _, message = str(error).partition(": ")
        if code not in _ERRORS:
            raise
        raise _ERRORS[code](message) from None


def _record(call: Call, x: Any, weights: Any) -> tuple[Array, list[Array]]:
    if x.perturbed:
        refuse_discrete_rows(call.encoding)
    result = _checked(call, x.value, weights.value)
    may_be_dropped = call.check and isinstance(result, jax.core.Tracer)
    # The backward kernels work from the rows, so no state is kept.
    return result, [x.value, weights.value, *([result[:1, :1]] if may_be_dropped else [])]


def _pull_back(call: Call, saved: list[Array], grad: Any) -> tuple[Array | None, ...]:
    if isinstance(grad, jax.custom_derivatives.SymbolicZero):
        return None, None
    inputs = saved[:2]
    # JAX's gradients are the conjugates of torch's, which the kernels follow.
    grads = _backward(call, *inputs, grad.conj(), *saved[2:])
    has_grads = not discrete_name(call.encoding), True
    return tuple(
        grad.conj().astype(array.dtype) if has_grad and _can_vary(array.dtype) else None
        for array, grad, has_grad in zip(inputs, grads, has_grads, strict=True)
    )


def _can_vary(dtype: Any) -> bool:
    # An array that is wider than JAX's types is a constant from NumPy.
    return bool(jnp.issubdtype(dtype, jnp.inexact) and dtype == jax.dtypes.canonicalize_dtype(dtype))


_differentiable = jax.custom_vjp(_checked, nondiff_argnums=(0,))
_differentiable.defvjp(_record, _pull_back, symbolic_zeros=True)


def run(call: Call, x: Array, weights: Array) -> Any:
    """Return each row's result. On a mesh with explicit axes, each device runs the rows that it holds."""
    shardings = [jax.typeof(array).sharding for array in (x, weights)]
    if mesh := next((sharding.mesh for sharding in shardings if sharding.mesh.explicit_axes), None):
        return _run_in_shards(call, mesh, x, weights)
    # In `shard_map`, shared weights must vary as the rows do, so that JAX adds up the devices' gradients.
    axes = _varying_axes(x) | _varying_axes(weights)
    return _differentiable(call, _varying(x, axes), _varying(weights, axes))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_in_shards(call: Call, mesh: Any, x: Array, weights: Array) -> Any:
    by_row, whole = jax.P(jax.typeof(x).sharding.spec[0]), jax.P()
    with jax.sharding.use_abstract_mesh(mesh):
        on_each = jax.shard_map(functools.partial(run, call), out_specs=by_row, axis_names=set(mesh.explicit_axes))
        return on_each(jax.reshard(x, by_row), jax.reshard(weights, whole if len(weights) == 1 else by_row))


def _varying_axes(array: Array) -> frozenset[Any]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def _varying(array: Array, axes: frozenset[Any]) -> Any:
    missing = axes and axes - _varying_axes(array)
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


@functools.partial(jax.jit, static_argnums=0)
def _forward(call: Call, x: Array, weights: Array) -> Any:
    count = parse_spec(call.encoding).output_width(call.num_qubits, x.shape[1], parse_readout(call.readout))

    def batched(size: int, x: Array, weights: Array, shared: bool) -> Any:
        rows = x.shape[1]
        result = _forward(call, _merged(x), weights[0] if shared else _for_each_row(weights, rows))
        return result.reshape(size, rows, count)

    result = jax.ShapeDtypeStruct((len(x), count), call.dtype(not call.readout))
    return _native_call(call, (x, weights), result, batched)


@functools.partial(jax.jit, static_argnums=0)
def _backward(call: Call, x: Array, weights: Array, grad: Array, *entry: Array) -> Any:
    """Return the gradients. Given an `entry` of the forward pass's result, also see to it that the rows are checked."""

    def batched(size: int, x: Array, weights: Array, *others: Array, shared: bool) -> Any:
        # Each batch has its own gradient, even for weights that all share.
        grad_x, grad_weights = _backward(call, _merged(x), _for_each_row(weights, x.shape[1]), *map(_merged, others))
        grad_weights = grad_weights.reshape(*x.shape[:2], weights.shape[2])
        return grad_x.reshape(x.shape), grad_weights.sum(1, keepdims=True) if weights.shape[1] == 1 else grad_weights

    results = tuple(jax.ShapeDtypeStruct(array.shape, call.dtype(jnp.iscomplexobj(array))) for array in (x, weights))
    return _native_call(call, (x, weights, grad, *entry), results, batched, _with_check if entry else None)


def _with_check(call: Call, backward: Callable[..., Any], *arrays: Array) -> Any:
    """Run a backward pass so that a bad row raises, although XLA drops a forward pass whose result nothing reads.

    A GPU would have to wait before it could branch, so there the call takes the entry, which keeps the forward pass.
    """

    def check_if_nan(x: Array, weights: Array, grad: Array, entry: Array) -> Any:
        def checked(*grads: Array) -> Any:
            is_bad = jnp.isnan(_forward(call, x, weights)[:1, :1]).any()
            return tuple(jnp.where(is_bad, jnp.nan, one) for one in grads)

        grads = backward(x, weights, grad)
        # An encoding fills all of a bad row's gradient with NaN, and a circuit only what its gates read.
        by_rows = grads[0] if parse_spec(call.encoding).name == "circuit" else grads[0][:, :1]
        has_nan = jnp.isnan(grads[1].sum() + (0 if discrete_name(call.encoding) else by_rows.sum()))
        return jax.lax.cond(has_nan, checked, lambda *grads: grads, *grads)

    return jax.lax.platform_dependent(*arrays, cpu=check_if_nan, default=backward)


def _native_call(
    call: Call,
    arrays: Sequence[Array],
    results: Any,
    batched: Callable[..., Any],
    around: Callable[..., Any] | None = None,
) -> Any:
    """Call the handler. Under `vmap`, call `batched` with the arrays stacked, and whether all rows share weights."""
    like_rows = functools.partial(_varying, axes=_varying_axes(arrays[0]))
    if not len(arrays[0]):
        return jax.tree.map(lambda result: like_rows(jnp.zeros(result.shape, result.dtype)), results)
    attributes = {name: str(getattr(call, name)) for name in ("num_qubits", "encoding", "readout", "check")}

    def handler(*arrays: Array) -> Any:
        return jax.tree.map(like_rows, jax.ffi.ffi_call(_TARGET, results)(*arrays, **attributes))

    function = jax.custom_batching.custom_vmap(functools.partial(around, call, handler) if around else handler)

    @function.def_vmap
    def _(size: int, are_mapped: Sequence[bool], *arrays: Array) -> Any:
        pairs = zip(arrays, are_mapped, strict=True)
        stacked = [array if is_mapped else jnp.broadcast_to(array, (size, *array.shape)) for array, is_mapped in pairs]
        shared = size > 0 and not are_mapped[1] and len(arrays[1]) == 1
        return batched(size, *stacked, shared=shared), jax.tree.map(lambda _: True, results)

    return function(*arrays)


def _merged(stack: Array) -> Array:
    return stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])


def _for_each_row(weights: Array, rows: int) -> Array:
    return _merged(jnp.broadcast_to(weights, (len(weights), rows, weights.shape[2])))
