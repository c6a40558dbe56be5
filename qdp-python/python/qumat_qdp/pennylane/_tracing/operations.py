"""Operators that a function finds outside itself: instances that were made earlier, and classes of the user's."""

import types
from typing import Any

import pennylane as qml

from qumat_qdp.pennylane._tracing import pure
from qumat_qdp.pennylane._tracing.boundary import ARRAYS
from qumat_qdp.pennylane._tracing.guards import Guards
from qumat_qdp.pennylane._tracing.proxies import Untraceable

# What PennyLane works out from an operator's other fields, or does not use in a simulation.
_DERIVED = pure.names(
    "_batch_size _grouping_indices _has_overlapping_wires _hash _id _name _ndim_params _overlapping_ops _pauli_rep "
    "_wires grad_recipe"
)
# What Python and PennyLane add to a class.
_ADDED = frozenset({"__dict__", "__weakref__", "__abstractmethods__", "_abc_impl", "_primitive"})
# A method gets its instance as it is, and with these it would reach past the sandbox.
_UNSEEN = frozenset({"__class__", "batch_size", "data", "parameters"})


def watch_operator(value: Any, guards: Guards) -> bool:
    """Watch all that an operator holds, and return whether that includes arrays."""
    if type(value) in pure.IMMUTABLE or type(value) is qml.wires.Wires:
        return False
    if pure.builds_circuits(type(value)) and isinstance(value, qml.operation.Operator):
        if not value.data and value.pauli_rep is not None:
            return False
        parts = [guards.entry(vars(value), name) for name in vars(value).keys() - _DERIVED]
    elif type(value) is tuple:
        parts = [*value]
    elif type(value) in (list, dict) or isinstance(value, ARRAYS):
        guards.contents(value)
        if isinstance(value, ARRAYS):
            return True
        parts = [*value.values()] if isinstance(value, dict) else value
    else:
        raise Untraceable(f"an operator that is or holds a {type(value).__name__}")
    return any([watch_operator(part, guards) for part in parts])  # noqa: C419  Each part must be watched.


class Twin:
    """The first base of a user's operation as it is traced, which hands PennyLane's own class real arguments."""

    _sandbox: Any

    def __init_subclass__(cls) -> None:
        # PennyLane's would register the class for ever.
        pass

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*self._sandbox.real(args), **self._sandbox.real(kwargs))


def twin_class(kind: Any, sandbox: Any) -> Any:
    """Return a class like a user's operation, whose methods run in the sandbox."""
    if kind not in sandbox.twins:
        if len(kind.__bases__) > 1:
            raise Untraceable("an operation with several bases")
        if qml.list_decomps(kind) and kind.compute_decomposition is qml.operation.Operator.compute_decomposition:
            raise Untraceable("an operation whose decomposition is registered, and so would run outside the sandbox")
        (base,), own_class = kind.__bases__, types.CellType()
        sandbox.guards.contents(vars(kind))
        members = {name: _twin(item, sandbox, own_class) for name, item in vars(kind).items() if name not in _ADDED}
        bases = (Twin, base) if pure.builds_circuits(base) else (twin_class(base, sandbox),)
        own_class.cell_contents = type(base)(kind.__name__, bases, members | {"_sandbox": sandbox})
        sandbox.twins[kind] = own_class.cell_contents
    return sandbox.twins[kind]


def _twin(member: Any, sandbox: Any, own_class: types.CellType) -> Any:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = member.fget if type(member) is property else member
        twin = sandbox.twin_of(function, own_class)
        if _UNSEEN.intersection(twin.__code__.co_names):
            raise Untraceable(f"{twin.__name__}, which reads the operation's values")
        return sandbox.real(twin(self, *sandbox.shown(args), **sandbox.shown(kwargs)))

    if type(member) is staticmethod:
        return staticmethod(sandbox.callback(sandbox.admitted(member.__func__)))
    if type(member) is types.FunctionType:
        return method
    # Any other descriptor ends the trace when it is used.
    return property(method) if hasattr(type(member), "__get__") else sandbox.admitted(member)
