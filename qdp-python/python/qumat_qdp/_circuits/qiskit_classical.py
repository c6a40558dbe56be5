"""What Qiskit's clbits, variables and classical expressions hold, as functions of the bits that have been measured."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit.circuit import Clbit
from qiskit.circuit.classical import expr, types

from qumat_qdp._circuits.builder import Controls
from qumat_qdp._errors import InvalidInputError

_MAX_BITS = 20
_FEW_BITS = 2

# The place, among the whole circuit's clbits, of each that a block can see.
Scope: TypeAlias = Mapping[Any, int]

_OPERATORS: dict[str, Callable[..., Any]] = {
    "BIT_NOT": operator.invert,
    "LOGIC_NOT": operator.not_,
    "NEGATE": operator.neg,
    "BIT_AND": operator.and_,
    "BIT_OR": operator.or_,
    "BIT_XOR": operator.xor,
    "LOGIC_AND": operator.and_,
    "LOGIC_OR": operator.or_,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "SHIFT_RIGHT": operator.rshift,
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
}


class Table(NamedTuple):
    """A value for each outcome of some measured bits, which ascend. `values` has an axis for each."""

    bits: tuple[int, ...]
    values: NDArray[np.object_]

    def key(self) -> Hashable:
        """Return what is equal for equal tables."""
        return self.bits, *self.values.flat


def constant(value: Any) -> Table:
    """Return the table of a value that depends on no bit."""
    return Table((), np.array(value, object))


def outcome(bit: int) -> Table:
    """Return the table of a measured bit itself."""
    return Table((bit,), np.array([False, True], object))


def combined(function: Callable[..., Any], *tables: Table) -> Table:
    """Return the table of a function of other tables' values."""
    bits = tuple(sorted({bit for table in tables for bit in table.bits}))
    if len(bits) > _MAX_BITS:
        raise InvalidInputError(f"a classical value may depend on {_MAX_BITS} measurements, got {len(bits)}")
    operands = [table.values.reshape([1 + (bit in table.bits) for bit in bits]) for table in tables]
    return _pruned(bits, np.asarray(np.frompyfunc(function, len(tables), 1)(*operands), object))


def _with_known(table: Table, known: Mapping[int, bool]) -> Table:
    index = (int(known[bit]) if bit in known else slice(None) for bit in table.bits)
    return _pruned(tuple([bit for bit in table.bits if bit not in known]), table.values[(*index, ...)])


def _pruned(bits: tuple[int, ...], values: NDArray[np.object_]) -> Table:
    for axis in reversed(range(len(bits))):
        low, high = (values[(slice(None),) * axis + (value, ...)] for value in (0, 1))
        if low.flat[0] == high.flat[0] and np.array_equal(low, high):
            bits, values = bits[:axis] + bits[axis + 1 :], low
    return Table(bits, values)


class Memory:
    """A circuit's clbits and variables. Each access is made where the condition `when` holds."""

    def __init__(self, num_clbits: int) -> None:
        self.num_clbits = num_clbits
        # What holds wherever each measurement is made. Elsewhere its bit is 0.
        self._made_where: list[dict[int, bool]] = []
        # By a clbit's place, or by variable.
        self._held: dict[Any, Table] = dict.fromkeys(range(num_clbits), constant(False))
        # The places that have ever depended on many bits.
        self._once_tangled: dict[Any, None] = {}

    def clbits(self) -> tuple[Table, ...]:
        """Return what each clbit holds."""
        return tuple(self._held[place] for place in range(self.num_clbits))

    def sole_bit(self, clbit: int) -> int | None:
        """Return the measured bit that a clbit holds, if nothing else depends on that bit."""
        bits = self._held[clbit].bits
        if len(bits) != 1 or self._held[clbit].key() != outcome(bits[0]).key():
            return None
        return bits[0] if sum(bits[0] in table.bits for table in self._held.values()) == 1 else None

    def next_bit(self, when: Controls) -> Table:
        """Return the outcome of a further measurement."""
        self._made_where.append(self._implied(when))
        return outcome(len(self._made_where) - 1)

    def tangled(self, when: Controls) -> list[Any]:
        """Return the places that hold one bit which depends on many."""
        places = (place for place in self._once_tangled if isinstance(place, int) or place.type.kind is types.Bool)
        return [place for place in places if len(self.get(place, when).bits) > _FEW_BITS]

    def get(self, place: Any, when: Controls) -> Table:
        """Return the value of a variable, or of the clbit at a place."""
        return self._given(self._held[place], when)

    def measure(self, clbit: int, when: Controls) -> None:
        """Put the next measured bit into a clbit."""
        new = self.next_bit(when)
        if when:
            self.put(clbit, constant(False), when)
            new = combined(operator.or_, new, self._held[clbit])
        self._hold(clbit, new)

    def _hold(self, place: Any, table: Table) -> None:
        self._held[place] = table
        if len(table.bits) > _FEW_BITS:
            self._once_tangled[place] = None

    def _implied(self, when: Controls) -> dict[int, bool]:
        known = dict(when)
        for bit, value in when:
            known |= self._made_where[bit] if value else {}
        return known

    def _given(self, table: Table, when: Controls) -> Table:
        """Return a table where a condition holds, without the bits that follow from it."""
        if not (when and table.bits):
            return table
        known = self._implied(when)
        for bit in table.bits:
            if any(known.get(other, value) != value for other, value in self._made_where[bit].items()):
                known[bit] = False
        return _with_known(table, known)

    def cases(self, truth: Table, when: Controls) -> Iterator[Controls]:
        """Yield further conditions that exclude each other, and of which one holds wherever a table is true."""
        pending: list[tuple[Controls, Table]] = [((), truth)]
        while pending:
            further, rest = pending.pop()
            rest = self._given(rest, when + further)
            if rest.bits:
                pending += [((*further, (rest.bits[0], value)), rest) for value in (True, False)]
            elif rest.values:
                yield further

    def store(self, target: Any, value: Table, scope: Scope, when: Controls) -> None:
        """Assign to a variable, a clbit, a register, or a bit of one."""
        if isinstance(target, expr.Index):
            whole, index = (self.value(part, scope, when) for part in (target.target, target.index))
            changed = combined(lambda old, k, bit: old & ~(1 << _index(k, target)) | bit << k, whole, index, value)
            self.store(target.target, changed, scope, when)
        elif target.standalone:
            self.put(target, value, when)
        else:
            for k, clbit in enumerate(_bits_of(target.var)):
                self.put(scope[clbit], combined(_bit, value, constant(k)), when)

    def put(self, place: Any, value: Table, when: Controls) -> None:
        """Assign to a variable, or to the clbit at a place."""
        if when and place in self._held:
            # The old value is kept where the condition fails, and there no measurement under it has been made.
            old = self._held[place]
            old = _with_known(old, {bit: False for bit in old.bits if set(when) <= self._made_where[bit].items()})
            holds = [combined(operator.eq, outcome(bit), constant(wanted)) for bit, wanted in when]
            value = combined(lambda new, old, *each: new if all(each) else old, value, old, *holds)
        self._hold(place, value)

    def value(self, node: Any, scope: Scope, when: Controls) -> Table:
        """Return the value of an expression, a clbit, a register, or a pair of one of those two and a number."""
        if isinstance(node, tuple):
            return combined(operator.eq, self.value(node[0], scope, when), constant(node[1]))
        if not isinstance(node, expr.Expr):
            bits = [self.get(scope[clbit], when) for clbit in _bits_of(node)]
            return functools.reduce(functools.partial(combined, lambda a, b: 2 * a + b), bits[::-1] or [constant(0)])
        if node.type.kind not in (types.Bool, types.Uint, types.Float):
            raise InvalidInputError(f"QDP does not compute with the type {node.type}")
        if isinstance(node, expr.Value):
            return constant(node.value)
        if isinstance(node, expr.Var):
            if node.standalone and node not in self._held:
                raise InvalidInputError(f"the variable {node.name} has no value: use a Parameter for an input")
            return self.get(node, when) if node.standalone else self.value(node.var, scope, when)
        function, operands = _operation(node)
        values = [self.value(operand, scope, when) for operand in operands]
        try:
            return combined(lambda *numbers: _as_type(function(*numbers), node.type), *values)
        except ArithmeticError as error:
            raise InvalidInputError(f"a classical expression fails for some outcome: {error}") from None


def _operation(node: Any) -> tuple[Callable[..., Any], Iterable[Any]]:
    if isinstance(node, expr.Cast):
        return (lambda value: value), [node.operand]
    if isinstance(node, expr.Index):
        return (lambda value, k: _bit(value, _index(k, node))), [node.target, node.index]
    name, kind = node.op.name, node.type.kind
    if isinstance(node, expr.Unary):
        return operator.not_ if kind is types.Bool else _OPERATORS[name], [node.operand]
    if name == "SHIFT_LEFT":
        return (lambda value, k: value << min(k, node.type.width)), [node.left, node.right]
    return operator.floordiv if (name, kind) == ("DIV", types.Uint) else _OPERATORS[name], [node.left, node.right]


def _as_type(value: Any, kind: Any) -> Any:
    if kind.kind is types.Uint:
        return int(value) % (1 << kind.width)
    return bool(value) if kind.kind is types.Bool else float(value)


def _index(k: int, node: Any) -> int:
    if k >= (width := node.target.type.width):
        raise InvalidInputError(f"the index {k} is outside a value of {width} bits")
    return k


def _bit(value: int, k: int) -> bool:
    return bool(value >> k & 1)


def _bits_of(resource: Any) -> list[Any]:
    return [resource] if isinstance(resource, Clbit) else list(resource)
