"""The stand-in that a traced function gets for any value that could change, or that could change anything else."""

import operator
from collections.abc import Callable
from typing import Any

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
ARITHMETIC = {name: getattr(operator, f"__{name}__") for name in (*_BINARY, "neg", "pos", "abs", "invert")}
IN_PLACE = {f"i{name}": getattr(operator, f"__i{name}__") for name in _BINARY}
_OTHERS = ("eq", "ne", "lt", "le", "gt", "ge", "getitem", "setitem", "contains", "index")
OPERATORS: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    **IN_PLACE,
    **{name: getattr(operator, name) for name in _OTHERS},
    **{function.__name__: function for function in (bool, int, float, complex, str, repr, format, hash, len, round)},
    "iter": list,
    "enter": lambda context: context.__enter__(),
    "exit": lambda context, *error: context.__exit__(*error),
}


class Untraceable(BaseException):
    """Ends a trace that could differ from a call. No library's `except Exception` can hide it."""


class Handler:
    """Decides what a proxy does. Whatever a subclass does not allow ends the trace."""

    def attribute(self, name: str) -> Any:
        raise Untraceable(f"the attribute {name}")

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise Untraceable("a call")

    def operate(self, name: str, *operands: Any) -> Any:
        """Return the result of one of the `OPERATORS`. The proxy is among the operands."""
        raise Untraceable(f"the operator {name}")

    def length(self) -> Any:
        """Return what `len` gives, which unlike `__len__` may be a proxy."""
        return self.operate("len", Proxy(self))

    def kind(self) -> type:
        """Return the class that `isinstance` sees."""
        raise Untraceable("isinstance")

    def real(self) -> Any:
        """Return what a library gets in the proxy's place."""
        raise Untraceable("an argument that a library could use in any way")


class Proxy:
    """Passes every use of itself to a handler. Test for one with `type`, since `isinstance` reads an attribute."""

    __slots__ = ("_handler",)
    # NumPy's scalars then leave their arithmetic to the proxy.
    __array_ufunc__ = None

    def __init__(self, handler: Handler) -> None:
        object.__setattr__(self, "_handler", handler)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            raise Untraceable(f"the attribute {name}")
        return handler_of(self).attribute(name)

    def __setattr__(self, name: str, value: object = None) -> None:
        raise Untraceable(f"a change of the attribute {name}")

    __delattr__ = __setattr__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return handler_of(self).call(*args, **kwargs)

    def __iter__(self) -> Any:
        return iter(handler_of(self).operate("iter", self))


def handler_of(proxy: Proxy) -> Any:
    """Return the handler behind a proxy."""
    return object.__getattribute__(proxy, "_handler")


def _forwarded(name: str, step: int) -> Callable[..., Any]:
    return lambda *operands: handler_of(operands[0]).operate(name, *operands[::step])


for _name in OPERATORS.keys() - {"iter"}:
    setattr(Proxy, f"__{_name}__", _forwarded(_name, 1))
for _name in _BINARY:
    setattr(Proxy, f"__r{_name}__", _forwarded(_name, -1))
