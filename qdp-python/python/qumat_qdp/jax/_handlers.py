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
# XLA may capture this one in a CUDA graph. It checks no rows, and its last result is its workspace.
_TARGET_FOR_GRAPHS = "qumat_qdp_launch"

jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(False, False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(True, False), platform="CUDA")
jax.ffi.register_ffi_target(
    _TARGET_FOR_GRAPHS,
    {"initialize": _native.xla_loader(), "execute": _native.xla_handler(True, True)},
    platform="CUDA",
)


class Call(NamedTuple):
    """All but the arrays. `readout` is "" for states."""

    num_qubits: int
    encoding: str
    readout: str
    precision: str
    check: bool
    # Whether the encoding is the derivative of another, whose call answers for bad rows.
    is_derivative: bool = False
    # The GPU of this process for which workspaces are sized, if the program is for one.
    gpu: int | None = None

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
    return _handler(call, (call.result(x),), x, weights, seeds)[0]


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


def _handler(call: Call, results: tuple[Any, ...], x: Array, weights: Array, *others: Array | None) -> Any:
    attributes = {name: str(getattr(call, name)) for name in ("num_qubits", "encoding", "readout", "check")}
    target, types, is_backward = _TARGET, results, len(results) == 2
    # A check waits for the GPU, which a graph cannot do.
    if call.gpu is not None and (is_backward or not call.check):
        engine, texts = _native.Engine(call.gpu, call.precision), (call.encoding, call.readout)
        size = _native.xla_workspace_bytes(engine, call.num_qubits, texts, x.shape, len(weights), is_backward)
        target, types = _TARGET_FOR_GRAPHS, (*results, jax.ShapeDtypeStruct((1, size), np.uint8))
    arrays = jax.ffi.ffi_call(target, types)(x, weights, *jax.tree.leaves(others), **attributes)
    return tuple(varying(array, varying_axes(x)) for array in arrays[: len(results)])


def local_gpu() -> int | None:
    """Return the ordinal of a GPU that both JAX and QDP can use in this process, if there is one."""
    if _native.why_no_gpu():
        return None
    try:
        return int(jax.local_devices(backend="cuda")[0].local_hardware_id)
    except RuntimeError:
        return None


def varying_axes(array: Array) -> frozenset[Any]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def varying(array: Array, axes: frozenset[Any]) -> Any:
    missing = axes and axes - varying_axes(array)
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array
