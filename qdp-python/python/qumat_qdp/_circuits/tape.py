"""Expressions as a flat list, so that no walk over them recurses and what they share costs once."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

# ("constant", value), ("symbol", Symbol), or an operation's name and the positions of its operands.
Node: TypeAlias = tuple[Any, ...]


class Symbol(NamedTuple):
    """One value of the row, whose `block` is None, or of a block of weights."""

    block: str | None
    shape: tuple[int, ...]
    offset: int

    def __str__(self) -> str:
        indices = [self.offset // math.prod(self.shape[axis + 1 :]) % size for axis, size in enumerate(self.shape)]
        return f"{self.block or 'x'}{indices or ''}"


class Term:
    """A symbol, or an operation on terms and numbers."""

    __slots__ = ("_operands", "_operation")

    _operation: str
    _operands: tuple[Any, ...]


class Walk:
    """Hands each node of some terms to `position_of` once, after its operands, which it names by their positions."""

    def __init__(self, position_of: Callable[[Node], int]) -> None:
        self._position = position_of
        # By id. Holding the term keeps another from taking that id.
        self._seen: dict[int, tuple[Term, int]] = {}

    def add(self, root: Term | float) -> int:
        """Return the position of `root`, after adding the nodes that it needs."""
        positions: list[int] = []
        pending = [(root, False)]
        while pending:
            term, has_operands = pending.pop()
            if not isinstance(term, Term):
                positions.append(self._position(("constant", term)))
            elif term._operation == "symbol":
                positions.append(self._position(("symbol", *term._operands)))
            elif has_operands:
                count = len(term._operands)
                positions[-count:] = [self._position((term._operation, *positions[-count:]))]
                self._seen[id(term)] = term, positions[-1]
            elif id(term) in self._seen:
                positions.append(self._seen[id(term)][1])
            else:
                pending.append((term, True))
                pending.extend([(operand, False) for operand in reversed(term._operands)])
        return positions[0]


class Tape(Walk):
    """The distinct nodes of terms outside a circuit. Equal terms that are added in one order give equal tapes."""

    def __init__(self) -> None:
        nodes: list[Node] = []
        positions: dict[Node, int] = {}

        def position_of(node: Node) -> int:
            position = positions.setdefault(node, len(nodes))
            if position == len(nodes):
                nodes.append(node)
            return position

        super().__init__(position_of)
        self.nodes = nodes


def evaluate(
    nodes: Iterable[Node],
    constant: Callable[[float], T],
    symbol: Callable[[Symbol], T],
    apply: Callable[..., T],
    earlier: list[T] | None = None,
) -> list[T]:
    """Return each node's value. `apply` takes an operation's name and the values of its operands.

    If the nodes continue a tape, their values are appended to its `earlier` ones.
    """
    values = [] if earlier is None else earlier
    for kind, *rest in nodes:
        if kind == "constant":
            values.append(constant(rest[0]))
        elif kind == "symbol":
            values.append(symbol(Symbol(*rest[0])))
        else:
            values.append(apply(kind, *[values[position] for position in rest]))
    return values


def stored(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes in Python's own types, for a pickle."""
    return [("symbol", tuple(node[1])) if node[0] == "symbol" else node for node in nodes]
