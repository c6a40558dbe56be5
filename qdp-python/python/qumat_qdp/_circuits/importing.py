"""What the importers share: taking another library's nested operations apart, without recursion."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from qumat_qdp._circuits.builder import MAX_GATES, Builder, Controls, Gate
from qumat_qdp._encodings import EncodingMethod
from qumat_qdp._errors import InvalidInputError

_MAX_DEPTH = 100_000


class Step(NamedTuple):
    """An operation of the other library, on the circuit's qubits. `context` is its importer's own."""

    operation: Any
    qubits: tuple[int, ...]
    controls: Controls = ()
    inverted: bool = False
    when: Controls = ()
    context: Any = None


class Start(NamedTuple):
    """A state that is made from the row. The encoding leaves it on `sources`, and it belongs on `qubits`."""

    method: EncodingMethod
    sources: Sequence[int]
    qubits: tuple[int, ...]


Part: TypeAlias = Gate | Step | Start


def fill(
    builder: Builder,
    steps: Iterable[Part],
    parts_of: Callable[[Any, tuple[int, ...]], Sequence[Part]],
    num_features: int,
    weight_shapes: dict[str, tuple[int, ...]],
) -> Builder:
    """Give an empty builder its gates. `parts_of` an operation on some qubits are what it does, first to last."""
    flat = Flattened()
    flat.add(steps, lambda step: parts_of(step.operation, step.qubits))
    return flat.put_into(builder, num_features, weight_shapes)


class Flattened:
    """The start and the gates that operations have come to so far, and the qubits that those touch."""

    def __init__(self) -> None:
        self.start: EncodingMethod | None = None
        self.gates: list[Gate] = []
        self.touched: set[int] = set()

    def add(self, steps: Iterable[Part], parts_of: Callable[[Step], Iterable[Part]]) -> None:
        """Add the steps' gates. A step's parts are asked for one at a time, once all before them have been added."""
        # For each operation that is being taken apart: its remaining parts, and the step with all that encloses it.
        enclosing = [(iter(steps), Step(None, ()))]
        while enclosing:
            parts, outer = enclosing[-1]
            try:
                part = next(parts, None)
                if isinstance(part, Gate | Step) and (outer.controls or outer.inverted or outer.when):
                    part = part._replace(
                        controls=part.controls + outer.controls,
                        inverted=part.inverted != outer.inverted,
                        when=part.when + outer.when,
                    )
                if part is None:
                    enclosing.pop()
                elif isinstance(part, Step):
                    outer = part
                    if len(enclosing) > _MAX_DEPTH:
                        raise InvalidInputError(f"its definition is nested more than {_MAX_DEPTH:,} deep")
                    inner = parts_of(part)
                    enclosing.append((reversed(list(inner)) if part.inverted else iter(inner), part))
                elif isinstance(part, Gate):
                    self._add_gate(part)
                else:
                    self._add_start(part, outer)
            except (InvalidInputError, TypeError, ValueError) as error:
                place = f"gate {len(self.gates)}, {getattr(outer.operation, 'name', 'global_phase')}"
                if isinstance(error, InvalidInputError):
                    raise InvalidInputError(f"{place}: {error}") from None
                raise InvalidInputError(f"{place}: its library cannot decompose it without values: {error}") from error

    def _add_gate(self, gate: Gate) -> None:
        if len(self.gates) == MAX_GATES:
            raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")
        self.gates.append(gate)
        self.touched.update(qubits_of(gate))

    def _add_start(self, start: Start, outer: Step) -> None:
        if self.start is not None or not self.is_fresh(outer._replace(qubits=start.qubits)):
            raise InvalidInputError("only one state can be made from the row, before all gates on its qubits")
        self.start = start.method
        self.gates[:0] = swaps(start.sources, start.qubits)
        self.touched.update(start.qubits)

    def is_fresh(self, step: Step) -> bool:
        """Return whether a step always acts as it is written, and on qubits that no gate has touched."""
        return not (step.controls or step.inverted or step.when or self.touched.intersection(step.qubits))

    def put_into(self, builder: Builder, num_features: int, weight_shapes: dict[str, tuple[int, ...]]) -> Builder:
        """Give an empty builder the start and the gates, and return it."""
        if self.start is not None:
            builder.start_anew(self.start)
        builder.extend(self.gates, num_features, weight_shapes)
        return builder


def qubits_of(gate: Gate) -> tuple[int, ...]:
    """Return a gate's qubits, with its controls."""
    return (*gate.qubits, *(qubit for qubit, _ in gate.controls)) if gate.controls else gate.qubits


def swaps(sources: Iterable[int], targets: Iterable[int]) -> list[Gate]:
    """Return gates that move the content of each source qubit to its target."""
    gates, places = [], list(sources)
    positions = {place: position for position, place in enumerate(places)}
    for position, target in enumerate(targets):
        if (place := places[position]) != target:
            gates.append(Gate("swap", (), (place, target)))
            del positions[place]
            if (other := positions.pop(target, None)) is not None:
                places[other], positions[place] = place, other
    return gates


def repeated(operation: Any, qubits: tuple[int, ...], power: int, context: Any = None) -> list[Part]:
    """Return the steps of a whole power of an operation."""
    if abs(power) > MAX_GATES:
        raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")
    return [Step(operation, qubits, inverted=power < 0, context=context)] * abs(power)
