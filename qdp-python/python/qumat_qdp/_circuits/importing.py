"""What the importers share: taking another library's nested operations apart, without recursion."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from qumat_qdp._circuits.builder import MAX_GATES, Builder, Controls, Gate
from qumat_qdp._encodings import EncodingMethod
from qumat_qdp._errors import InvalidInputError

_MAX_DEPTH = 100_000


class Step(NamedTuple):
    """An operation of the other library, on the circuit's qubits."""

    operation: Any
    qubits: tuple[int, ...]
    controls: Controls = ()
    inverted: bool = False


class Start(NamedTuple):
    """A state that is made from the row. The encoding leaves it on `sources`, and it belongs on `qubits`."""

    method: EncodingMethod
    sources: Sequence[int]
    qubits: tuple[int, ...]


class Measurement(NamedTuple):
    """A measurement, which is dropped if no gate follows it."""

    qubit: int


Part: TypeAlias = Gate | Step | Start | Measurement


def fill(
    builder: Builder,
    steps: Iterable[Part],
    parts_of: Callable[[Any, tuple[int, ...]], Sequence[Part]],
    num_features: int,
    weight_shapes: dict[str, tuple[int, ...]],
) -> Builder:
    """Give an empty builder its gates. `parts_of` an operation on some qubits are what it does, first to last."""
    gates: list[Gate] = []
    measured: set[int] = set()
    # For each operation that is being taken apart: its remaining parts, and the step with all that encloses it.
    enclosing = [(iter(steps), Step(None, ()))]
    while enclosing:
        parts, outer = enclosing[-1]
        part = next(parts, None)
        if isinstance(part, Gate | Step):
            part = part._replace(controls=part.controls + outer.controls, inverted=part.inverted != outer.inverted)
        try:
            if part is None:
                enclosing.pop()
            elif isinstance(part, Step):
                outer = part
                if len(enclosing) > _MAX_DEPTH:
                    raise InvalidInputError(f"its definition is nested more than {_MAX_DEPTH:,} deep")
                inner = parts_of(part.operation, part.qubits)
                enclosing.append((reversed(inner) if part.inverted else iter(inner), part))
            elif isinstance(part, Gate):
                if len(gates) == MAX_GATES:
                    raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")
                if again := measured & _touched(part):
                    raise InvalidInputError(f"qubit {min(again)} has a mid-circuit measurement, which QDP does not run")
                gates.append(part)
            elif isinstance(part, Measurement):
                measured.add(part.qubit)
            else:
                used = measured.union(*map(_touched, gates))
                if builder.start is not None or outer.controls or outer.inverted or used.intersection(part.qubits):
                    raise InvalidInputError("only one state can be made from the row, before all gates on its qubits")
                builder.start_anew(part.method)
                gates[:0] = swaps(part.sources, part.qubits)
        except (InvalidInputError, TypeError, ValueError) as error:
            place = f"gate {len(gates)}, {getattr(outer.operation, 'name', 'global_phase')}"
            if isinstance(error, InvalidInputError):
                raise InvalidInputError(f"{place}: {error}") from None
            raise InvalidInputError(f"{place}: its library cannot decompose it without values: {error}") from error
    builder.extend(gates, num_features, weight_shapes)
    return builder


def _touched(gate: Gate) -> set[int]:
    return {*gate.qubits, *(qubit for qubit, _ in gate.controls)}


def swaps(sources: Iterable[int], targets: Iterable[int]) -> list[Gate]:
    """Return gates that move the content of each source qubit to its target."""
    gates, places = [], list(sources)
    for position, target in enumerate(targets):
        if (place := places[position]) != target:
            gates.append(Gate("swap", (), (place, target)))
            places = [place if other == target else other for other in places]
    return gates


def repeated(operation: Any, qubits: tuple[int, ...], power: int) -> list[Part]:
    """Return the steps of a whole power of an operation."""
    if abs(power) > MAX_GATES:
        raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")
    return [Step(operation, qubits, inverted=power < 0)] * abs(power)
