"""torch's functions on symbols, which quantum functions that were written for `TorchLayer` call."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qumat_qdp._arrays.tensors import is_torch_tensor, needs_grad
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


def _method_of_both(name: str, like_torch: Callable[..., Any], only_numpy: Callable[..., bool]) -> Any:
    """Return a method that NumPy and torch read differently, but for the calls that `only_numpy` would take.

    Those include the ones that NumPy's own functions make.
    """

    def method(self: "SymbolArray", *args: Any, **kwargs: Any) -> Any:
        if only_numpy(self, *args, **kwargs):
            return getattr(np.ndarray, name)(self, *args, **kwargs)
        if not isinstance(self, SymbolTensor):
            raise InvalidInputError(f"NumPy and torch give .{name}() different meanings: use NumPy's function instead")
        return like_torch(self, *args, **kwargs)

    return method


def _names_an_axis(values: Any, *args: Any, **kwargs: Any) -> bool:
    return "axis" in kwargs or args[1:] == (0,)


def _lists_all_axes(values: Any, *args: Any, **kwargs: Any) -> bool:
    return len(args) + len(kwargs) != 2 or (values.ndim == 2 and args == (1, 0))


def _has_ddof(values: Any, *args: Any, **kwargs: Any) -> bool:
    # `qml.math.std` passes one too, though on a tensor it would be torch's.
    return "ddof" in kwargs and not isinstance(values, SymbolTensor)


def _variance(values: Any, dim: Any = None, *, correction: int = 1, keepdim: bool = False) -> Any:
    if isinstance(dim, bool):
        raise TypeError("give `correction` in the place of `unbiased`")
    squares = (values - values.mean(dim, keepdims=True)) ** 2
    total = squares.sum(dim, keepdims=keepdim)
    return total / (squares.size // np.size(total) - correction)


class SymbolArray(np.ndarray[Any, np.dtype[np.object_]]):
    """An object array that torch's functions take too."""

    repeat = _method_of_both("repeat", lambda values, *counts: np.tile(values, np.ravel(counts)), _names_an_axis)
    transpose = _method_of_both("transpose", lambda values, dim0, dim1: values.swapaxes(dim0, dim1), _lists_all_axes)
    var = _method_of_both("var", _variance, _has_ddof)
    std = _method_of_both("std", lambda *args, **kwargs: np.sqrt(_variance(*args, **kwargs)), _has_ddof)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call_in_numpy(function, args, kwargs or {})


class SymbolTensor(SymbolArray):
    """Symbols that stand for a tensor, so that their methods have torch's meanings."""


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
    return result.view(SymbolTensor) if isinstance(result, np.ndarray) else result


def without_tensors(value: Any) -> Any:
    """Return a constant with NumPy arrays in the place of torch tensors, which must need no gradient."""
    if isinstance(value, list | tuple):
        return [without_tensors(item) for item in value]
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.core.Tracer):
        raise InvalidInputError("a traced JAX value would lose its gradient as a constant: use weights")
    if not is_torch_tensor(value):
        return value
    if value.requires_grad or is_transformed(value):
        raise InvalidInputError("a tensor would lose its gradient as a constant: detach it, or use weights")
    return values_of(value)


def values_of(tensor: Any) -> Any:
    """Return a constant tensor as a NumPy array, also where `torch.func` has wrapped it."""
    torch = sys.modules["torch"]
    with torch._C._DisableFuncTorch():
        return np.asarray(torch.func.debug_unwrap(tensor).tolist())


def is_transformed(tensor: Any) -> bool:
    """Return whether a tensor has a tangent, or if any enclosing `torch.func` transform varies it."""
    torch = sys.modules["torch"]
    functorch = torch._C._functorch
    if functorch.is_batchedtensor(tensor):
        return True
    if not functorch.is_functorch_wrapped_tensor(tensor) or not torch._C._are_functorch_transforms_active():
        return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    # Each transform wraps constants too, and shows only its own derivatives.
    transform = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
    if functorch.maybe_get_level(tensor) == transform.level():
        if tensor.requires_grad or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            return True
        tensor = functorch.get_unwrapped(tensor)
    with transform.lower():
        return needs_grad(tensor) or is_transformed(tensor)
