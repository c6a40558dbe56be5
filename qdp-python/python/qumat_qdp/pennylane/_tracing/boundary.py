"""Values that pass between a traced function, which sees proxies, and the libraries, which see what they stand for."""

import functools
import types
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np
import pennylane as qml
import torch

from qumat_qdp._circuits.expressions import Expression, Imaginary
from qumat_qdp._circuits.pennylane_tracing import is_symbolic
from qumat_qdp._circuits.torch_calls import METHODS, SymbolTensor, call_by_name, without_tensors
from qumat_qdp.pennylane._tracing import pure
from qumat_qdp.pennylane._tracing.proxies import (
    ARITHMETIC,
    IN_PLACE,
    OPERATORS,
    Handler,
    Proxy,
    Untraceable,
    handler_of,
)
from qumat_qdp.pennylane._tracing.rows import RowCount, Rows, RowsRead, axes_picked_from

ARRAYS = (np.ndarray, torch.Tensor)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Return a value with a function applied to whatever is in its lists, tuples, dicts, sets and slices."""
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        return kind([mapped(function, item) for item in value])
    if kind is dict:
        return {mapped(function, key): mapped(function, item) for key, item in value.items()}
    if kind is slice:
        return slice(*map(function, (value.start, value.stop, value.step)))
    return function(value)


def refuse_if_drawn(options: dict[str, Any]) -> None:
    """Refuse the arguments or hyperparameters of a template that draws new gates each time."""
    if options.get("seed", 0) is None:
        raise Untraceable("an operation without a seed")


class Boundary:
    """Turns the libraries' results into proxies, and proxies back into their arguments."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        # What the function sees of each value, by its id. Holding the value keeps another from taking that id.
        self.seen: dict[int, tuple[Any, Any]] = {}
        # Whether some symbols would be NumPy's arrays in a call, and not tensors.
        self.has_numpy_symbols = False
        # Whether some arrays may be the user's own, and not copies.
        self.shares_arrays = False

    def shown(self, value: Any) -> Any:
        """Return what the function sees of a library's result."""
        return mapped(self._shown, value)

    def _shown(self, value: Any) -> Any:
        if type(value) is Proxy or type(value) in pure.IMMUTABLE:
            return value
        if isinstance(value, Expression | Imaginary) or (isinstance(value, np.ndarray) and value.dtype == object):
            return Proxy(Symbols(self, value))
        if isinstance(value, tuple):
            raise Untraceable("a named tuple of results")
        if isinstance(value, qml.operation.Operator):
            refuse_if_drawn(value.hyperparameters)
        return self.seen.setdefault(id(value), (value, Proxy(Constant(self, value))))[1]

    def real(self, value: Any) -> Any:
        """Return what a library gets for one of the function's values."""
        return mapped(self._real, value)

    def _real(self, value: Any) -> Any:
        if type(value) is Proxy:
            return handler_of(value).real()
        if isinstance(value, Iterator | KeysView | ValuesView | ItemsView):
            return (iter if isinstance(value, Iterator) else list)(map(self.real, value))
        return self.callback(value) if callable(value) and not isinstance(value, type) else value

    def argument(self, symbols: Any) -> Proxy:
        """Return what the function sees of its inputs or of a block of its weights."""
        handler = Symbols(self, symbols)
        handler.is_argument = self.rows.layout.dtype.is_floating_point
        return Proxy(handler)

    def callback(self, function: Any) -> Callable[..., Any]:
        """Return one of the function's callables as a library can call it."""
        return lambda *args, **kwargs: self.real(function(*self.shown(args), **self.shown(kwargs)))

    def call_on_arrays(self, function: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Return the result of a function of NumPy, torch or `qml.math`, or of a constant array's method."""
        if args and type(args[0]) is Proxy and isinstance(symbols := handler_of(args[0]), Symbols):
            if name in ("shape", "ndim"):
                return symbols.attribute(name)
            if name in ("reshape", "unbind", "std") and id(function) in pure.TORCH_FUNCTIONS:
                return symbols.attribute(name)(*args[1:], **kwargs)
            if name == "reshape":
                args, kwargs = _with_row_counts((args, kwargs))
        args, kwargs = self.real((args, kwargs))
        if not is_symbolic([*args, *kwargs.values()]):
            return self.shown(function(*args, **kwargs))
        if id(function) in pure.TORCH_FUNCTIONS or isinstance(getattr(function, "__self__", None), torch.Tensor):
            owner = [] if id(function) in pure.TORCH_FUNCTIONS else [function.__self__]
            return self.shown(call_by_name(name, (*owner, *args), kwargs))
        if name not in pure.ON_SYMBOLS or id(function) in pure.DETACHING or "out" in kwargs:
            raise Untraceable(f"{name} of symbols")
        self.has_numpy_symbols = True
        return self.shown(function(*_in_numpy(args), **kwargs))


def _in_numpy(value: Any) -> Any:
    return mapped(lambda item: without_tensors(item) if isinstance(item, torch.Tensor) else item, value)


def _numpy_index(index: Any) -> Any:
    """torch reads a list of sequences as a tuple, and an array of bytes as a mask."""
    items = index if isinstance(index, tuple) else (index,)
    is_nested = isinstance(index, list) and not all(isinstance(item, int | np.integer) for item in index)
    if is_nested or any(str(getattr(item, "dtype", "")).endswith("uint8") for item in items):
        raise Untraceable("an index that NumPy and torch read differently")
    return _in_numpy(index)


def _with_row_counts(value: Any) -> Any:
    def count(item: Any) -> Any:
        return handler_of(item).count if type(item) is Proxy and isinstance(handler_of(item), RowCount) else item

    return mapped(count, value)


class Constant(Handler):
    """A library's function, class, operation or array, which only the traced function can change."""

    def __init__(self, boundary: Boundary, value: Any) -> None:
        self._boundary, self._value = boundary, value

    def real(self) -> Any:
        return self._value

    def kind(self) -> type:
        return type(self._value)

    def attribute(self, name: str) -> Any:
        is_array = isinstance(self._value, ARRAYS)
        if name not in (pure.ARRAY_ATTRIBUTES if is_array else pure.PENNYLANE_ATTRIBUTES):
            return super().attribute(name)
        value = getattr(self.real(), name)
        if is_array and isinstance(value, types.BuiltinMethodType | types.MethodType):
            return functools.partial(self._boundary.call_on_arrays, value, name)
        return self._boundary.shown(value)

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        boundary = self._boundary
        if known := pure.ARRAY_FUNCTIONS.get(id(self._value)):
            return boundary.call_on_arrays(*known, *args, **kwargs)
        refuse_if_drawn(kwargs)
        return boundary.shown(self._value(*boundary.real(args), **boundary.real(kwargs)))

    def operate(self, name: str, *operands: Any) -> Any:
        if name in ARITHMETIC:
            return _arithmetic(self._boundary, name, operands)
        values = self._boundary.real(operands)
        if is_symbolic(values[1:]):
            raise Untraceable(f"the operator {name} on a constant and symbols")
        if (name in IN_PLACE or name == "setitem") and self._boundary.shares_arrays and isinstance(values[0], ARRAYS):
            raise Untraceable("a change of an array that may be the user's")
        return self._boundary.shown(OPERATORS[name](*values))


def _arithmetic(boundary: Boundary, name: str, operands: tuple[Any, ...]) -> Any:
    values = [
        handler_of(item).value if type(item) is Proxy and isinstance(handler_of(item), Symbols) else boundary.real(item)
        for item in operands
    ]
    if not is_symbolic(values):
        return boundary.shown(ARITHMETIC[name](*values))
    result = boundary.shown(ARITHMETIC[name](*_in_numpy(values)))
    if type(result) is Proxy and isinstance(handler_of(result), Symbols):
        handler_of(result).is_unshared = True
    else:
        # An operator keeps its factor.
        boundary.real(operands)
    return result


class Symbols(Handler):
    """A tensor that depends on the inputs or the weights."""

    def __init__(self, boundary: Boundary, value: Any) -> None:
        self._boundary = boundary
        self.value = value.view(SymbolTensor) if isinstance(value, np.ndarray) else value
        # Whether no view, gate or caller holds the tensor, so that a change in place shows only through this proxy.
        self.is_unshared = False
        # Whether this is the inputs or a block of weights, whose type no arithmetic has promoted.
        self.is_argument = False

    def real(self) -> Any:
        self.is_unshared = False
        return self.value

    def kind(self) -> type:
        return super().kind() if self._boundary.has_numpy_symbols else torch.Tensor

    def _array(self) -> Any:
        return np.asarray(self.real(), object).view(SymbolTensor)

    @functools.cached_property
    def _row_axes(self) -> list[int]:
        return self._boundary.rows.axes(np.asarray(self.value, object))

    def _shape(self) -> tuple[Any, ...]:
        lengths = enumerate(np.shape(self.value))
        return tuple(Proxy(RowCount(length)) if axis in self._row_axes else length for axis, length in lengths)

    def length(self) -> Any:
        return self._shape()[0]

    def attribute(self, name: str) -> Any:
        if name in ("shape", "ndim"):
            return self._shape() if name == "shape" else np.ndim(self.value)
        if name == "device" or (name == "dtype" and self.is_argument):
            return getattr(self._boundary.rows.layout, name)
        if name in ("T", "mT"):
            return self._boundary.shown(self._array().T if name == "T" else self._array().swapaxes(-1, -2))
        if name == "dim":
            return lambda: np.ndim(self.value)
        if name == "std":
            raise Untraceable("std, whose gradient torch defines for equal values too")
        if name in ("size", "repeat", "transpose", "var", "view") and self._boundary.has_numpy_symbols:
            raise Untraceable(f"{name}, which NumPy and torch read differently")
        if name == "size":
            return lambda dim=None: self._shape() if dim is None else self._shape()[dim]
        return functools.partial(self._method, name) if name in METHODS else super().attribute(name)

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in ("reshape", "view"):
            args, kwargs = _with_row_counts((args, kwargs))
        args, kwargs = self._boundary.real((args, kwargs))
        if name == "unbind" and self._row_axes:
            self._refuse_rows({kwargs.get("dim", args[0] if args else 0) % np.ndim(self.value)})
        return self._boundary.shown(call_by_name(name, (self._array(), *args), kwargs))

    def operate(self, name: str, *operands: Any) -> Any:
        if name in ARITHMETIC:
            # torch's `+x` is x itself, and no copy.
            return operands[0] if name == "pos" else _arithmetic(self._boundary, name, operands)
        if name in IN_PLACE and self.is_unshared:
            self.value = handler_of(_arithmetic(self._boundary, name[1:], operands)).value
            vars(self).pop("_row_axes", None)
            return operands[0]
        if name == "getitem":
            index = _numpy_index(self._boundary.real(operands[1]))
            self._refuse_rows(axes_picked_from(index, np.ndim(self.value)))
            return self._boundary.shown(self._array()[index])
        if name in ("iter", "len"):
            self._refuse_rows({0})
            return self._boundary.shown(OPERATORS[name](self._array()))
        return super().operate(name, *operands)

    def _refuse_rows(self, axes: set[int]) -> None:
        if axes and axes.intersection(self._row_axes):
            raise RowsRead("some of the batch's rows")
