"""The calls of the native handlers.

Rows have two axes. So do the weights, which are one row that all rows share, or a row for each. If the read-out is
drawn, `seeds` are those of `_seeds.py`, and otherwise None.
"""

# mypy: allow-untyped-calls

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qumat_qdp import _native
from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._circuits.readouts import MAX_MATRIX_QUBITS, is_complex, parse_readout
from qumat_qdp._encodings import discrete_name, parse_spec

_TARGET = "qumat_qdp_run"

jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(True), platform="CUDA")


class Call(NamedTuple):
    """All but the arrays. `readout` is "" for states."""

    num_qubits: int
    encoding: str
    readout: str
    precision: str
    check: bool
    # Whether the encoding is the derivative of another, whose call answers for bad rows.
    is_derivative: bool = False

    def dtype(self, is_complex: bool) -> np.dtype[Any]:
        return np.result_type(self.precision, np.complex64 if is_complex else np.float32)

    def result(self, x: Any) -> jax.ShapeDtypeStruct:
        encoding, readout = parse_spec(self.encoding), parse_readout(self.readout)
        count = encoding.output_width(self.num_qubits, x.shape[1], readout)
        if encoding.is_mixed or self.num_qubits > (MAX_MATRIX_QUBITS if self.is_derivative else MAX_QUBITS):
            # Only compiling tells what is too wide, and a refusal from within XLA would not be QDP's own error.
            encoding.compile(_native.Engine(None, self.precision), self.num_qubits, x.shape[1], readout)
        return jax.ShapeDtypeStruct((x.shape[0], count), self.dtype(is_complex(self.readout)))


def forward(call: Call, x: Array, weights: Array, seeds: Array | None) -> Any:
    return _handler(call, call.result(x), x, weights, seeds)


def backward(call: Call, x: Array, weights: Array, seeds: Array | None, grad: Array, entry: Array | None) -> Any:
    """Return the gradients. Given an `entry` of the forward pass's result, also see to it that the rows are checked."""
    results = tuple(jax.ShapeDtypeStruct(array.shape, call.dtype(jnp.iscomplexobj(array))) for array in (x, weights))
    handler = functools.partial(_handler, call, results)
    # JAX's gradients are the conjugates of torch's, which the kernels follow.
    arrays = x, weights, seeds, grad.conj()
    grads = handler(*arrays) if entry is None else _with_check(call, handler, *arrays, entry)
    return [one.conj() for one in grads]


def _with_check(call: Call, handler: Callable[..., Any], *arrays: Array | None) -> Any:
    """Run a backward pass so that a bad row raises, although XLA drops a forward pass whose result nothing reads.

    A GPU would have to wait before it could branch, so there the call takes the entry, which keeps the forward pass.
    """

    def check_if_nan(x: Array, weights: Array, seeds: Array | None, grad: Array, entry: Array) -> Any:
        def checked(*grads: Array) -> Any:
            is_bad = jnp.isnan(forward(call, x, weights, seeds)[:1, :1]).any()
            return tuple(jnp.where(is_bad, jnp.nan, one) for one in grads)

        grads = handler(x, weights, seeds, grad)
        # An encoding fills all of a bad row's gradient with NaN, and a circuit only what its gates read.
        by_rows = grads[0] if parse_spec(call.encoding).name == "circuit" else grads[0][:, :1]
        has_nan = jnp.isnan(grads[1].sum() + (0 if discrete_name(call.encoding) else by_rows.sum()))
        return jax.lax.cond(has_nan, checked, lambda *grads: grads, *grads)

    return jax.lax.platform_dependent(*arrays, cpu=check_if_nan, default=handler)


def _handler(call: Call, results: Any, x: Array, *others: Array | None) -> Any:
    attributes = {name: str(getattr(call, name)) for name in ("num_qubits", "encoding", "readout", "check")}
    like_rows = functools.partial(varying, axes=varying_axes(x))
    return jax.tree.map(like_rows, jax.ffi.ffi_call(_TARGET, results)(x, *jax.tree.leaves(others), **attributes))


def varying_axes(array: Array) -> frozenset[Any]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def varying(array: Array, axes: frozenset[Any]) -> Any:
    missing = axes and axes - varying_axes(array)
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array
