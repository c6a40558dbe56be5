"""Each row's seed and number, from which the core makes that row's draws.

They go wherever the rows go, so a call under `vmap` or in shards draws what it would draw alone.
"""

# mypy: allow-untyped-calls

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qumat_qdp._arguments import chosen_seed
from qumat_qdp._errors import InvalidInputError


def row_seeds(seed: Any, x: Any, weights: Any) -> Array:
    """Return two 64-bit words for each row of `x`, in halves, since JAX may have no 64-bit types."""
    if seed is None and any(map(_is_abstract, (x, weights, jnp.zeros(()) + 1))):
        raise InvalidInputError(
            "under jit, vmap and other transforms, draws need a key, or they would all be alike: "
            "give seed=jax.random.key(...), and split it for each call"
        )
    if not isinstance(seed, jax.Array | np.ndarray):
        halves: Any = np.array([chosen_seed(seed)], np.uint64).view(np.uint32)
    else:
        halves = _bits_of(seed)
    seeds: Array = _numbered(halves, x.shape[0])
    return seeds


def _bits_of(seed: Any) -> Array:
    try:
        return jax.random.bits(seed, (2,), np.uint32)
    except (TypeError, ValueError):
        raise InvalidInputError(
            f"seed must be one JAX key or a Python integer, got {seed.dtype} of the shape {seed.shape}"
        ) from None


def _is_abstract(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer) and array.to_concrete_value() is None


@functools.partial(jax.jit, static_argnums=1)
def _numbered(halves: Any, rows: int) -> Array:
    numbers = jnp.arange(rows, dtype=np.uint32)[:, None]
    return jnp.concatenate([jnp.broadcast_to(halves, (rows, 2)), numbers, jnp.zeros_like(numbers)], 1)
