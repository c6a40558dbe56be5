"""The quantum Fisher matrix of JAX's arrays."""

# mypy: allow-untyped-calls

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qumat_qdp import _fisher
from qumat_qdp.jax._calls import ARRAYS, run, widened
from qumat_qdp.jax._handlers import Call


class _Operations(_fisher.Operations):
    arrays = ARRAYS

    def __init__(self, precision: str) -> None:
        self._precision, self.on_gpu = precision, jax.default_backend() != "cpu"

    def array(self, values: Any) -> Any:
        return jnp.asarray(values, np.int32)

    def widened(self, array: Any) -> Any:
        return widened(array, self._precision)

    def product(self, a: Any, b: Any) -> Any:
        return jnp.matmul(a, b, precision="highest")

    def joined(self, piece: Callable[[Any], Any], count: int, step: int) -> Any:
        if step == count:
            return piece(self.array(np.arange(count)))
        # The steps of a loop are of one size, so the last index fills up the last. A gradient computes each again.
        indices = np.minimum(np.arange(count + -count % step), count - 1).reshape(-1, step)
        parts = jax.lax.map(jax.checkpoint(piece), self.array(indices))
        return parts.reshape(-1, *parts.shape[2:])[:count]

    def _gpu_bytes(self) -> int:
        return sum((device.memory_stats() or {}).get("bytes_limit", sys.maxsize) for device in jax.local_devices())


def fisher(call: Call, x: Array, weights: Array, chosen: tuple[int, ...] | None = None) -> Array:
    """As `_fisher.fisher`, with the checks. The call's read-out is `checking_spec`."""
    _Operations(call.precision).check_room(len(x), len(chosen) if chosen else weights.shape[1], call.precision)
    with jax.enable_x64(True):
        constants = jax.lax.stop_gradient((x, weights))
    checked, matrices = run(call, *constants), functools.partial(_matrices, call, chosen)
    if (sharding := jax.typeof(checked).sharding).mesh.explicit_axes:
        # The pieces cut across the shards.
        by_row = jax.NamedSharding(sharding.mesh, jax.P(sharding.spec[0]))
        matrices = jax.sharding.auto_axes(matrices, axes=sharding.mesh.explicit_axes, out_sharding=by_row)
    result: Array = matrices(x, weights, checked)
    return result


@functools.partial(jax.jit, static_argnums=(0, 1))
def _matrices(call: Call, chosen: tuple[int, ...] | None, x: Array, weights: Array, checked: Array) -> Any:
    def states(spec: str, num_qubits: int, x: Array, weights: Array) -> Any:
        return run(Call(num_qubits, spec, "", call.precision, False, num_qubits > call.num_qubits), x, weights)

    operations, circuit = _Operations(call.precision), (call.encoding, call.num_qubits, call.precision)
    # NumPy's float64 keeps its digits.
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return _fisher.fisher(operations, states, circuit, (x, weights), checked, chosen)
