"""torch's functions on symbols, which quantum functions that were written for `TorchLayer` call."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qumat_qdp._arrays.tensors import is_torch_tensor, needs_grad
from qumat_qdp._errors import InvalidInputError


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


def _along(function: Any) -> Callable[..., Any]:
    return lambda values, dim=0: function(values, axis=dim)


def _reduction(function: Any) -> Callable[..., Any]:
    def reduce(values: Any, dim: Any = None, keepdim: bool = False) -> Any:
        # Given no axes, torch reduces all of them and NumPy none.
        return function(np.asarray(values), axis=None if np.size(dim) == 0 else dim, keepdims=keepdim)

    return reduce


def _elementwise(function: Any) -> Callable[..., Any]:
    # NumPy would take one more operand as the place for the result.
    return (lambda values: function(values)) if function.nin == 1 else lambda values, other: function(values, other)


def _lengths(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


def _flatten(values: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    return values.reshape(*values.shape[:start_dim], -1, *values.shape[end_dim:][1:])


def _squeeze(values: Any, dim: int | None = None) -> Any:
    return values if dim is not None and values.shape[dim] != 1 else np.squeeze(values, dim)


_SAME_NAMES = "sin cos tan arcsin arccos arctan tanh exp log sqrt abs square add matmul"
_UFUNCS = {name: name for name in _SAME_NAMES.split()} | {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "neg": "negative",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "pow": "power",
}
# What a tensor's methods do, with torch's signatures. Most are its functions too.
METHODS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(getattr(np, ufunc)) for name, ufunc in _UFUNCS.items()},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "mean", "prod")},
    **{name: getattr(SymbolTensor, name) for name in ("repeat", "transpose", "var", "std")},
    **dict.fromkeys(("reshape", "view"), lambda values, *shape: np.reshape(values, _lengths(shape))),
    **dict.fromkeys(("clone", "contiguous"), np.copy),
    "cumsum": _along(np.cumsum),
    "dot": lambda values, other: np.dot(values, other),
    "flatten": _flatten,
    "permute": lambda values, *dims: np.asarray(values).transpose(_lengths(dims)),
    "ravel": _flatten,
    "squeeze": _squeeze,
    "swapaxes": np.swapaxes,
    "unbind": lambda values, dim=0: tuple(np.moveaxis(np.asarray(values), dim, 0).view(SymbolTensor)),
    "unsqueeze": _along(np.expand_dims),
}
_FUNCTIONS = METHODS | {"cat": _along(np.concatenate), "stack": _along(np.stack)}
# torch takes NumPy's names for these arguments too.
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def call_in_numpy(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return what NumPy's counterpart of a torch function gives."""
    name = function.__name__
    if name.endswith("_") and not name.endswith("__"):
        # A tensor cannot hold symbols. For `+=`, Python goes on to try `+`.
        return NotImplemented
    name = name.strip("_")
    if name in ("rsub", "rdiv", "rtruediv", "rpow", "rmatmul", "radd", "rmul"):
        name, args = name[1:], args[::-1]
    return call_by_name(name, args, kwargs)


def call_by_name(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return what torch's function or method of this name gives on symbols."""
    options = {_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
    if name not in _FUNCTIONS or options.keys() - {"dim", "keepdim", "correction", "start_dim", "end_dim"}:
        with_options = f" with {', '.join(kwargs)}" if kwargs else ""
        raise InvalidInputError(f"torch's {name}{with_options} cannot be applied to features or weights")
    first, *others = map(without_tensors, args)
    if not isinstance(first, list):
        first = np.asarray(first, object).view(SymbolTensor)
    result = _FUNCTIONS[name](first, *[tuple(item) if isinstance(item, list) else item for item in others], **options)
    if not isinstance(result, np.ndarray):
        return result
    return result.view(SymbolTensor) if result.ndim else result.item()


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
