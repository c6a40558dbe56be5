"""torch's functions on symbols, which quantum functions that were written for `TorchLayer` call."""

import sys
from typing import Any

import numpy as np

from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._errors import InvalidInputError

_SAME_NAMES = "sin cos tan arcsin arccos arctan tanh exp log sqrt abs square add matmul dot sum mean prod stack reshape"
_NUMPY_NAMES = {name: name for name in _SAME_NAMES.split()} | {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "neg": "negative",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "pow": "power",
    "cat": "concatenate",
}


class SymbolArray(np.ndarray[Any, np.dtype[np.object_]]):
    """An object array that torch's functions take too."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call_in_numpy(function, args, kwargs or {})


def call_in_numpy(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return what NumPy's counterpart of a torch function gives."""
    called = function.__name__.strip("_")
    if called in ("rsub", "rdiv", "rtruediv", "rpow", "rmatmul", "radd", "rmul"):
        called, args = called[1:], args[::-1]
    name = _NUMPY_NAMES.get(called)
    if name is None or kwargs.keys() - {"dim"}:
        options = f" with {', '.join(kwargs)}" if kwargs else ""
        raise InvalidInputError(f"torch's {function.__name__}{options} cannot be applied to features or weights")
    result = getattr(np, name)(*map(without_tensors, args), **({"axis": kwargs["dim"]} if kwargs else {}))
    return result.view(SymbolArray) if isinstance(result, np.ndarray) else result


def without_tensors(value: Any) -> Any:
    """Return a constant with NumPy arrays in the place of torch tensors, which must need no gradient."""
    if isinstance(value, list | tuple):
        return [without_tensors(item) for item in value]
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.core.Tracer):
        raise InvalidInputError("a traced JAX value would lose its gradient as a constant: use weights")
    if not is_torch_tensor(value):
        return value
    if value.requires_grad or sys.modules["torch"].autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise InvalidInputError("a tensor would lose its gradient as a constant: detach it, or use weights")
    return np.asarray(value.tolist())
