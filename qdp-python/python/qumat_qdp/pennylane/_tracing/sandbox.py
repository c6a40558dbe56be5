"""Runs a user's code on stand-ins for its globals, its closure and all that it reaches from them.

Each read is recorded in the guards. A write goes to a copy or ends the trace, and so does any call that is not known to
be pure. The function is therefore never run on anything of the user's, and an attempt to trace leaves no mark.
"""

import abc
import collections
import dis
import enum
import functools
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch

from qumat_qdp.pennylane._tracing import pure
from qumat_qdp.pennylane._tracing.boundary import ARRAYS, Boundary, Constant
from qumat_qdp.pennylane._tracing.guards import MISSING, Guards
from qumat_qdp.pennylane._tracing.operations import Twin, twin_class, watch_operator
from qumat_qdp.pennylane._tracing.proxies import OPERATORS, Handler, Proxy, Untraceable, handler_of
from qumat_qdp.pennylane._tracing.rows import Rows

# What a class may hold under an attribute's name, if reading the attribute is to run no code of the user's.
_PLAIN_DESCRIPTORS = (
    types.FunctionType,
    staticmethod,
    classmethod,
    types.MemberDescriptorType,
    type(collections.namedtuple("Pair", "field").field),  # type: ignore[attr-defined]
)
_PLAIN_READERS = (
    MISSING,
    torch.nn.Module.__getattr__,
    qml.qnn.TorchLayer.__getattr__,
    getattr(enum.EnumType, "__getattr__", MISSING),
    qml.devices.Device.wires,
    vars(enum.Enum)["name"],
    vars(enum.Enum)["value"],
)
_CHECKS_OF_CLASSES = (MISSING, vars(type)["__instancecheck__"], abc.ABCMeta.__instancecheck__)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Sandbox(Boundary):
    """Gives a traced function what lies outside it."""

    def __init__(self, rows: Rows, guards: Guards) -> None:
        super().__init__(rows)
        self.guards = guards
        # Watches the copies that the function was given, since a call would have changed the originals.
        self.copies = Guards()
        self.twins: dict[type, type] = {}

    def admitted(self, value: Any) -> Any:
        """Return what the function sees of a value that it did not make."""
        if type(value) in pure.IMMUTABLE or id(value) in pure.NATIVE:
            return value
        if id(value) not in self.seen:
            self.seen[id(value)] = value, self._stand_in(value)
        return self.seen[id(value)][1]

    def _stand_in(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, dict, collections.OrderedDict, slice):
            return self.copy_of(value)
        if kind is types.BuiltinMethodType and type(value.__self__) in (list, tuple, dict, str):
            return getattr(self.admitted(value.__self__), value.__name__)
        if kind is types.CellType:
            copy = types.CellType(self.admitted(self.guards.attribute(value, "cell_contents")))
            self.copies.attribute(copy, "cell_contents")
            return copy
        if issubclass(kind, ARRAYS) and pure.is_library(kind.__module__):
            return Proxy(_Array(self, value))
        if issubclass(kind, qml.operation.Operator):
            self.shares_arrays |= watch_operator(value, self.guards)
            return Proxy(Constant(self, value))
        if id(value) in pure.ARRAY_FUNCTIONS or kind is qml.wires.Wires or pure.builds_circuits(value):
            return Proxy(Constant(self, value))
        return _SUBSTITUTES.get(id(value)) or Proxy(_Object(self, value))

    def copy_of(self, container: Any) -> Any:
        """Return a plain container with what the function sees of the items."""
        if isinstance(container, slice):
            return slice(*map(self.admitted, (container.start, container.stop, container.step)))
        if isinstance(container, tuple):
            return tuple(map(self.admitted, container))
        self.guards.contents(container)
        if isinstance(container, dict):
            copy: Any = {self.admitted(key): self.admitted(item) for key, item in container.items()}
        else:
            copy = [*map(self.admitted, container)]
        self.copies.contents(copy)
        return copy

    def twin_of(self, function: Any, own_class: Any = None) -> Any:
        """Return a function with the same code, which reads all else through the sandbox."""
        if type(function) is not types.FunctionType or pure.is_library(function.__globals__.get("__name__")):
            raise Untraceable(f"a call of {getattr(function, '__name__', type(function))}")
        code, defaults, by_name = (
            self.guards.attribute(function, name) for name in ("__code__", "__defaults__", "__kwdefaults__")
        )
        _refuse_unless_plain(code)
        cells = [
            own_class if name == "__class__" and own_class else self.admitted(cell)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        twin = types.FunctionType(code, _Globals(self, function), None, self.admitted(defaults), tuple(cells))
        twin.__kwdefaults__ = self.admitted(by_name)
        return twin

    def imported(self, name: str, scope: Any = None, _: Any = None, names: Any = None, level: int = 0) -> Any:
        """Stand in for `__import__`, which the libraries' C code calls too. It loads no module of the user's."""
        if level or not (name in sys.modules or (pure.is_library(name) and importlib.util.find_spec(name))):
            raise Untraceable(f"an import of {name}")
        module = __import__(name, fromlist=["__name__"] if names else [])
        self.guards.entry(sys.modules, name)
        return self.admitted(module)


@functools.lru_cache(maxsize=1024)
def _refuse_unless_plain(code: types.CodeType) -> None:
    counts = collections.Counter(instruction.opname for instruction in dis.get_instructions(code))
    # A handler could catch what only a symbol raises, and a pattern would see a proxy's class. `with` has one too.
    if counts["PUSH_EXC_INFO"] > counts["WITH_EXCEPT_START"] or counts["MATCH_SEQUENCE"] or counts["MATCH_MAPPING"]:
        raise Untraceable("try, or a pattern of a container")
    if counts["STORE_GLOBAL"] or counts["DELETE_GLOBAL"]:
        raise Untraceable("a change of a global")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            _refuse_unless_plain(inner)


class _Globals(dict[str, Any]):
    def __init__(self, sandbox: Sandbox, function: Any) -> None:
        super().__init__(__builtins__={"__import__": sandbox.imported})
        self._sandbox, self._function = sandbox, function

    def __missing__(self, name: str) -> Any:
        for scope in self._function.__globals__, self._function.__builtins__:
            if (value := self._sandbox.guards.entry(scope, name)) is not MISSING:
                return self._sandbox.admitted(value)
        raise KeyError(name)


def _len(value: Any) -> Any:
    return handler_of(value).length() if type(value) is Proxy else len(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    if type(kinds) is tuple:
        return any(_isinstance(value, kind) for kind in kinds)
    if type(kinds) is Proxy:
        kinds = handler_of(kinds).original if isinstance(handler_of(kinds), _Object) else handler_of(kinds).real()
    if _member(type(kinds), "__instancecheck__") not in _CHECKS_OF_CLASSES:
        raise Untraceable("isinstance with a class that looks at the value, such as `torch.FloatTensor`")
    kind = handler_of(value).kind() if type(value) is Proxy else type(value)
    is_replaced = issubclass(kind, Twin) or (type(value) is not Proxy and callable(value))
    if is_replaced or kinds in (torch.Size, collections.OrderedDict):
        raise Untraceable("isinstance of a value whose stand-in has another class")
    return issubclass(kind, kinds)


_SUBSTITUTES: dict[int, Callable[..., Any]] = {
    id(len): _len,
    id(isinstance): _isinstance,
    id(torch.is_tensor): lambda value: _isinstance(value, torch.Tensor),
}


class _Array(Constant):
    """A user's array or tensor. Its numbers are watched, and copied, once more than its shape is read."""

    _boundary: Sandbox

    @functools.cached_property
    def _copy(self) -> Any:
        self._boundary.guards.contents(self._value)
        copy = self._value.copy() if isinstance(self._value, np.ndarray) else self._value.detach().clone()
        self._boundary.copies.contents(copy)
        return copy

    def real(self) -> Any:
        return self._copy

    def attribute(self, name: str) -> Any:
        if name in ("shape", "ndim"):
            return self._boundary.guards.attribute(self._value, name)
        return super().attribute(name)

    def length(self) -> Any:
        return self.attribute("shape")[0]


class _Object(Handler):
    """Any other value of the user's, such as a module, a function, a class or an instance."""

    def __init__(self, sandbox: Sandbox, original: Any) -> None:
        self._sandbox, self.original = sandbox, original

    def kind(self) -> type:
        self._sandbox.guards.attribute(self.original, "__class__")
        return type(self.original)

    def real(self) -> Any:
        return self._sandbox.callback(self._callable) if callable(self.original) else super().real()

    def attribute(self, name: str) -> Any:
        sandbox, owner = self._sandbox, self.original
        member = _member(type(owner), name)
        if member is MISSING and isinstance(owner, type):
            member = _member(owner, name)
        if isinstance(member, functools.cached_property) and not isinstance(owner, type):
            if (value := sandbox.guards.entry(vars(owner), name)) is MISSING:
                raise Untraceable(f"the first use of {name}")
            return sandbox.admitted(value)
        if type(member) is property and member not in _PLAIN_READERS:
            sandbox.guards.attribute(self.kind(), name)
            return sandbox.admitted(member.fget)(sandbox.admitted(owner))
        if _runs_code(owner, name, member):
            return super().attribute(name)
        if (value := sandbox.guards.attribute(owner, name)) is MISSING:
            raise AttributeError(name)
        return sandbox.admitted(value)

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._callable(*args, **kwargs)

    @functools.cached_property
    def _callable(self) -> Any:
        sandbox, value = self._sandbox, self.original
        if isinstance(value, type) and issubclass(value, qml.operation.Operator):
            return Constant(sandbox, twin_class(value, sandbox)).call
        if type(value) is types.MethodType:
            return functools.partial(sandbox.admitted(value.__func__), sandbox.admitted(value.__self__))
        if type(value) is functools.partial:
            function, args, kwargs = map(sandbox.admitted, (value.func, value.args, value.keywords))
            return functools.partial(function, *args, **kwargs)
        if _member(type(value), "__call__") is torch.nn.Module.__call__:
            hooks = [self.attribute(name) for name in _HOOKS]
            hooks += [sandbox.admitted(getattr(torch.nn.modules.module, f"_global{name}")) for name in _HOOKS]
            if any(hooks):
                raise Untraceable("a module's hooks")
            return self.attribute("forward")
        if type(value) is not types.FunctionType:
            return self._special_method("call")
        return self._with_super if "__class__" in value.__code__.co_freevars else sandbox.twin_of(value)

    def _with_super(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method with a `super` of its own, since Python's takes no proxies."""
        method, twin = self.original, self._sandbox.twin_of(self.original)
        own_class = self._sandbox.admitted(method.__closure__[method.__code__.co_freevars.index("__class__")])
        twin.__globals__["super"] = lambda kind=own_class.cell_contents, owner=instance: Proxy(
            _Inherited(self._sandbox, handler_of(kind).original, owner)
        )
        return twin(instance, *args, **kwargs)

    def _special_method(self, name: str) -> Any:
        if not isinstance(method := _member(self.kind(), f"__{name}__"), types.FunctionType):
            raise Untraceable(f"{name} of a {type(self.original).__name__}")
        self._sandbox.guards.attribute(self.kind(), f"__{name}__")
        return functools.partial(self._sandbox.admitted(method), self._sandbox.admitted(self.original))

    def operate(self, name: str, *operands: Any) -> Any:
        kind = self.kind()
        method = _member(kind, f"__{name}__")
        if name in ("eq", "ne") and _member(kind, "__eq__") is object.__eq__:
            return NotImplemented
        if name == "hash" and _member(kind, "__eq__") is object.__eq__:
            return id(self.original)
        if name == "bool" and method is MISSING:
            return _member(kind, "__len__") is MISSING or bool(self.length())
        if name not in ("len", "iter", "getitem", "contains", "bool"):
            return super().operate(name, *operands)
        if isinstance(self.original, tuple | list | set | frozenset) and pure.is_library(_home(method)):
            return OPERATORS[name](self._sandbox.copy_of(self.original), *operands[1:])
        return self._special_method(name)(*operands[1:])


class _Inherited(Handler):
    """What `super` gives: the methods of an instance's classes past `kind`."""

    def __init__(self, sandbox: Sandbox, kind: type, instance: Proxy) -> None:
        self._sandbox, self._instance = sandbox, instance
        classes = handler_of(instance).kind().__mro__
        self._bases = classes[classes.index(kind) + 1 :]

    def attribute(self, name: str) -> Any:
        for base in self._bases:
            method = self._sandbox.guards.attribute(base, name)
            if name in vars(base):
                if method is not vars(base)[name] or not isinstance(method, types.FunctionType):
                    break
                return functools.partial(self._sandbox.admitted(method), self._instance)
        return super().attribute(name)


def _home(method: Any) -> object:
    return getattr(method, "__objclass__", method).__module__


def _member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def _runs_code(owner: Any, name: str, member: Any) -> bool:
    """Return whether reading an attribute could do more than look it up."""
    if isinstance(_member(type(owner), "__getattribute__"), types.FunctionType):
        return True
    if member is not MISSING:
        is_plain = isinstance(member, _PLAIN_DESCRIPTORS) or any(member is known for known in _PLAIN_READERS)
        return hasattr(type(member), "__get__") and not is_plain and not isinstance(owner, enum.EnumType)
    own = getattr(owner, "__dict__", {})
    if isinstance(owner, types.ModuleType) and "__getattr__" in own and not pure.is_library(owner.__name__):
        return name not in own
    return name not in own and _member(type(owner), "__getattr__") not in _PLAIN_READERS
