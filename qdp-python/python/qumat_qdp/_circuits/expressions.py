"""Symbols for a row's values and for weights, and the arithmetic on them."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arguments import valid_text, whole_number
from qumat_qdp._circuits.constants import as_constant
from qumat_qdp._circuits.pickling import pooled
from qumat_qdp._circuits.tape import Node, Symbol, Tape, Term, evaluate
from qumat_qdp._circuits.torch_calls import call_in_numpy
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import FORMAT_VERSION, check_version, public

MAX_NODES = 1_000_000
# The core's limit on the features of a row, and on all the weights.
MAX_INPUTS = 1 << 25

_UFUNC_NAMES = {"neg": "negative", "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power"}


def _unary(operation: str) -> "Callable[[Expression], Expression]":
    return lambda self: Expression(operation, self)


def _binary(operation: str, reflected: bool = False) -> "Callable[[Expression, Any], Expression]":
    def method(self: "Expression", other: Any) -> Any:
        if operation == "mul" and hasattr(other, "pauli_rep"):
            # A PennyLane operator takes only numbers and arrays as its factor.
            return other * np.asarray(self, object)
        if not isinstance(other, Expression | numbers.Number | np.bool_):
            return NotImplemented
        if operation == "mul" and isinstance(other, complex) and not other.real:
            return Imaginary(self * other.imag)
        operands = (as_angle(other), self) if reflected else (self, as_angle(other))
        return Expression(operation, *operands)

    return method


class _Dtype:
    """A NumPy dtype in all but its `type`, with which `numpy.mean` would turn a symbol into a number."""

    def __init__(self, kind: type) -> None:
        self.dtype = self.__numpy_dtype__ = np.dtype(kind)

    def __getattr__(self, name: str) -> Any:
        return np.object_ if name == "type" else getattr(object.__getattribute__(self, "dtype"), name)

    def __eq__(self, other: Any) -> bool:
        return bool(self.dtype == other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return self.dtype.name


class Expression(Term):
    """An immutable formula in features and weights. Two that were written the same way are equal."""

    __slots__ = ("_hash",)

    # PennyLane's gates check what kind of number an argument stands for.
    dtype, shape, ndim = _Dtype(np.float64), (), 0

    def __init__(self, operation: str, *operands: Any) -> None:
        self._operation, self._operands = operation, operands
        # Python gives -1.0 the hash of -2.0.
        self._hash = hash((operation, *["-1" if type(item) is float and item == -1 else item for item in operands]))

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __neg__, __abs__ = _unary("neg"), _unary("abs")

    # NumPy's functions call the methods of these names on the items of an object array.
    sin, cos, tan, tanh = _unary("sin"), _unary("cos"), _unary("tan"), _unary("tanh")
    arcsin, arccos, arctan = _unary("arcsin"), _unary("arccos"), _unary("arctan")
    exp, log, sqrt = _unary("exp"), _unary("log"), _unary("sqrt")

    def conjugate(self) -> "Expression":
        return self

    __pos__ = __copy__ = conjugate

    def __deepcopy__(self, memo: object) -> "Expression":
        return self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call_in_numpy(function, args, kwargs or {})

    def _branch(self, other: object = None) -> NoReturn:
        raise InvalidInputError(
            f"cannot branch on {self}: one circuit serves all rows and weights, so it has no value while that is built"
        )

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _branch

    def __float__(self) -> NoReturn:
        raise InvalidInputError(
            f"{self} has no value while the circuit is built: use NumPy's functions on it, not math's, and keep it in "
            "arrays whose dtype is object"
        )

    __int__ = __float__

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expression | numbers.Number):
            return NotImplemented
        if not isinstance(other, Expression) or self._hash != other._hash:
            # False would quietly send `if x == y` down one branch for every row. Sets compare only equal hashes.
            self._branch()
        tape = Tape()
        return self is other or tape.add(self) == tape.add(other)

    def __repr__(self) -> str:
        from qumat_qdp import _native

        tape = Tape()
        tape.add(self)
        return _native.formula(tape.nodes, 200)

    def __reduce__(self) -> tuple[Any, ...]:
        # This class has no public name, so a pickle makes `features(1)[0]` and overwrites it.
        return operator.getitem, (_Call(features, 1), 0), {"version": FORMAT_VERSION, **pooled(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"])
        # Version 2 gave each expression all its nodes.
        known, nodes, position = (0, state["nodes"], -1) if "nodes" in state else state["addition"]
        pool = state.get("pool", [])
        root: Any = evaluate(nodes, as_angle, symbol, apply, pool if known == len(pool) else None)[position]
        self._operation, self._operands, self._hash = root._operation, root._operands, root._hash


class Imaginary:
    """i times an expression. It is no angle, but PennyLane's `exp` and `evolve` hold their time as one."""

    dtype, shape, ndim = _Dtype(np.complex128), (), 0

    def __init__(self, imag: Expression) -> None:
        self.real, self.imag = 0.0, imag

    def __mul__(self, factor: Any) -> "Imaginary":
        return Imaginary(self.imag * as_angle(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Imaginary":
        return Imaginary(self.imag / as_angle(divisor))

    def __neg__(self) -> "Imaginary":
        return Imaginary(-self.imag)

    def exp(self) -> NoReturn:
        raise InvalidInputError(f"exp({self}) is complex, and a symbol can only give a gate's real angle")

    def __repr__(self) -> str:
        return f"1j*({self.imag})"


class LazySymbols(np.lib.mixins.NDArrayOperatorsMixin):
    """Acts as `symbols` of a block, but makes an object for an item only when it must. Slices and shapes make none."""

    dtype = np.dtype(object)

    def __init__(self, block: str | None, shape: tuple[int, ...], offsets: Any = None) -> None:
        self._block = block, shape
        self._offsets = np.arange(math.prod(shape), dtype=np.int32).reshape(shape) if offsets is None else offsets
        self.shape, self.ndim, self.size = self._offsets.shape, self._offsets.ndim, self._offsets.size

    def first_of_run(self) -> Symbol | None:
        """Return the first item's symbol, if the items are it and those that follow it in the block."""
        flat = self._offsets.ravel()
        return Symbol(*self._block, int(flat[0])) if flat.size and (np.diff(flat) == 1).all() else None

    def reshape(self, *shape: Any) -> "LazySymbols":
        return LazySymbols(*self._block, self._offsets.reshape(*shape))

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, key: Any) -> Any:
        offsets = self._offsets[key]
        return LazySymbols(*self._block, offsets) if offsets.ndim else symbol(Symbol(*self._block, int(offsets)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[np.object_]:
        items = (symbol(Symbol(*self._block, offset)) for offset in self._offsets.ravel().tolist())
        return np.fromiter(items, object).reshape(self.shape)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = [np.asarray(item) if isinstance(item, LazySymbols) else item for item in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        # This class has no public name, so a pickle takes the items from the whole block.
        block, shape = self._block
        whole = _Call(features if block is None else functools.partial(weights, name=block), *shape)
        return operator.getitem, (whole, np.unravel_index(self._offsets, shape))

    def __repr__(self) -> str:
        return f"<symbols of {self._block[0] or 'x'}, in the shape {self.shape}>"


class _Call:
    """Is unpickled as a function's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


Angle: TypeAlias = float | Expression


@public
def features(n: int) -> NDArray[np.object_]:
    """Return symbols for the `n` values of a row, to write a circuit's angles with."""
    return _block(None, (whole_number("the number of features", n, 1, MAX_INPUTS),))


@public
def weights(*shape: int, name: str = "weights") -> NDArray[np.object_]:
    """Return symbols for a block of weights, whose values a call gives for all its rows or for each.

    Args:
        shape: The length of each axis. With none, the block is one number.
        name: What the block is called in `Circuit.weight_shapes` and in a mapping of values.
    """
    if not isinstance(name, str) or not name:
        raise InvalidInputError(f"the name of a block of weights must be text that is not empty, got {name!r}")
    lengths = tuple(whole_number(f"an axis of {name!r}", length, 1) for length in shape)
    if math.prod(lengths) > MAX_INPUTS:
        raise InvalidInputError(f"a block holds at most {MAX_INPUTS:,} weights, but {name!r} has the shape {lengths}")
    return _block(valid_text("name", str(name)), lengths)


def _block(block: str | None, shape: tuple[int, ...]) -> NDArray[np.object_]:
    # So many symbols can only be entries, which need no object each.
    is_lazy = math.prod(shape) > MAX_NODES
    return cast(NDArray[np.object_], LazySymbols(block, shape)) if is_lazy else symbols(block, shape)


def symbols(block: str | None, shape: tuple[int, ...]) -> NDArray[np.object_]:
    """Return every symbol of a block."""
    return np.asarray(LazySymbols(block, shape))


def symbol(which: Symbol) -> Expression:
    """Return the expression that is only this symbol."""
    return Expression("symbol", which)


def as_angle(value: Any) -> Angle:
    """Return an expression as it is and a real number as a float, also from an array without axes."""
    if not isinstance(value, float | Expression | Imaginary) and getattr(value, "ndim", None) == 0:
        value = np.asarray(as_constant(value)).item()
    if isinstance(value, Expression):
        return value
    if isinstance(value, float | numbers.Real):
        try:
            return float(value) + 0.0  # Equal numbers share a node, so there is only one zero.
        except OverflowError:
            return math.inf
    got = f"an array of the shape {tuple(value.shape)}" if getattr(value, "ndim", 0) else repr(value)
    raise InvalidInputError(f"an angle must be a real number or an expression in features and weights, got {got}")


def apply(operation: str, *operands: Angle) -> Angle:
    """Return an operation's result, which is a number if its operands are."""
    if any(isinstance(operand, Expression) for operand in operands):
        return Expression(operation, *operands)
    with np.errstate(all="ignore"):
        return as_angle(getattr(np, _UFUNC_NAMES.get(operation, operation))(*operands))


def rebuilt(nodes: Iterable[Node], value_of: Callable[[Symbol], Angle] = symbol) -> list[Angle]:
    """Return each node of a tape as an angle, with `value_of` each symbol in its place."""
    return evaluate(nodes, as_angle, value_of, apply)
