"""Tells constants from the values that torch, autograd or JAX differentiates, whose gradients must not be dropped."""

import sys
from typing import Any

import numpy as np

from qumat_qdp._arrays.tensors import is_torch_tensor, needs_grad
from qumat_qdp._circuits.torch_calls import is_transformed, without_tensors
from qumat_qdp._errors import InvalidInputError

_USE_WEIGHTS = "detach it, or use weights"


def is_traced(value: Any) -> bool:
    """Return whether a value, or any in a list, would lose a gradient as a constant, or is not known yet."""
    if type(value) is float:
        return False
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_traced, value.flat))
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    if is_torch_tensor(value):
        return needs_grad(value) or is_transformed(value)
    autograd, jax = sys.modules.get("autograd.tracer"), sys.modules.get("jax")
    return bool((autograd and isinstance(value, autograd.Box)) or (jax and isinstance(value, jax.core.Tracer)))


def refuse_if_traced(value: Any, advice: str = _USE_WEIGHTS) -> None:
    """Refuse a value that is about to become a constant, if it is not one."""
    if is_traced(value):
        raise InvalidInputError(f"a trainable or traced value would lose its gradient as a constant: {advice}")


def as_constant(value: Any, advice: str = _USE_WEIGHTS) -> Any:
    """Return a constant with NumPy arrays in the place of torch tensors, or refuse a value that is not one."""
    refuse_if_traced(value, advice)
    return without_tensors(value)
