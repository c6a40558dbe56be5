"""A circuit's content, checked as it grows, and the JSON that the core takes."""

import itertools
import json
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from qumat_qdp._arguments import whole_number
from qumat_qdp._circuits.constants import as_constant
from qumat_qdp._circuits.expressions import MAX_NODES, Angle, as_angle
from qumat_qdp._circuits.tape import Node, Tape
from qumat_qdp._encodings import EncodingMethod, Spec, native_encoding, shared_spec, spec_of
from qumat_qdp._errors import InvalidInputError

MAX_GATES = 1_000_000
MAX_UNITARY_QUBITS = 4

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each control's qubit, and the value that it must have.
Controls: TypeAlias = tuple[tuple[int, bool], ...]
# A sum of Pauli words, each as its coefficient and the masks of its qubits with X or Y, and with Z or Y.
Observable: TypeAlias = tuple[tuple[float, int, int], ...]
# A measurement that is no expectation value: its text, and the qubits whose outcomes it gives. They are None if it
# gives no outcomes, and empty if those are in another basis.
Dropped: TypeAlias = tuple[str, tuple[int, ...] | None]


class Gate(NamedTuple):
    """A gate's name and arguments. Only `pauli_rotation` has a `word`, and only `unitary` a row-major `matrix`."""

    name: str
    angles: tuple[Any, ...]
    qubits: tuple[int, ...]
    controls: Controls = ()
    inverted: bool = False
    word: str = ""
    matrix: tuple[complex, ...] = ()


class Program:
    """What a `Circuit` holds. It only grows, and stays as it was when an addition is refused."""

    def __init__(self, num_qubits: int, order: str, start: EncodingMethod | None = None) -> None:
        self.num_qubits, self.order, self.start = num_qubits, order, start
        self.num_features = 0
        self.weight_shapes: dict[str, tuple[int, ...]] = {}
        self.tape = Tape()
        # Their angles are positions in the tape.
        self.gates: list[Gate] = []
        self.observables: tuple[Observable, ...] | None = None
        # What else an imported function returned. No default read-out may pass for it.
        self.dropped: tuple[Dropped, ...] = ()
        # Each qubit's label, if the circuit came from PennyLane.
        self.wires: tuple[Hashable, ...] | None = None
        self._json: Spec | None = None
        self.key, self.revision = str(next(_KEYS)), "0"
        _PROGRAMS[self.key] = self

    def emptied(self) -> "Program":
        """Return a program with all of this one but its gates."""
        empty = Program(self.num_qubits, self.order, self.start)
        empty.num_features, empty.weight_shapes = self.num_features, dict(self.weight_shapes)
        empty.observables, empty.dropped, empty.wires = self.observables, self.dropped, self.wires
        return empty

    def extend(
        self, gates: Iterable[Gate], num_features: int = 0, weight_shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        """Add all the gates or none. The other arguments declare symbols, which the gates need not use."""
        before = len(self.gates), len(self.tape.nodes), len(self.weight_shapes), self.num_features
        try:
            if num_features:
                self._declare(None, (num_features,))
            for name, shape in (weight_shapes or {}).items():
                self._declare(name, shape)
            for gate in gates:
                try:
                    self.gates.append(self._checked(gate))
                except InvalidInputError as error:
                    raise self.refusal(gate.name, error) from None
        except BaseException:
            del self.gates[before[0] :]
            self.tape.truncate(before[1])
            self.weight_shapes = dict(itertools.islice(self.weight_shapes.items(), before[2]))
            self.num_features = before[3]
            raise
        self._json, self.revision = None, str(int(self.revision) + 1)

    def refusal(self, name: str, reason: object) -> InvalidInputError:
        """Return the error for the gate that would come next."""
        return InvalidInputError(f"gate {len(self.gates)}, {name}: {reason}")

    def _checked(self, gate: Gate) -> Gate:
        if len(self.gates) == MAX_GATES:
            raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")
        qubits = distinct_qubits([*gate.qubits, *[qubit for qubit, _ in gate.controls]], self.num_qubits)
        angles = tuple([self._node_of(as_angle(angle)) for angle in gate.angles])
        return Gate(gate.name, angles, qubits[: len(gate.qubits)], *gate[3:])

    def _node_of(self, angle: Angle) -> int:
        known = len(self.tape.nodes)
        position = self.tape.add(angle)
        if len(self.tape.nodes) > MAX_NODES:
            raise InvalidInputError(f"a circuit's angles hold at most {MAX_NODES:,} expression nodes")
        for node in self.tape.nodes[known:]:
            if node[0] == "symbol":
                self._declare(node[1].block, node[1].shape)
            elif node[0] == "constant" and not math.isfinite(node[1]):
                raise InvalidInputError(f"an angle must be finite, and so must each number in it, got {node[1]}")
        return position

    def _declare(self, block: str | None, shape: tuple[int, ...]) -> None:
        if block is not None:
            if (known := self.weight_shapes.setdefault(block, shape)) != shape:
                raise InvalidInputError(
                    f"the weights {block!r} cannot have both the shapes {known} and {shape}: give each block a name"
                )
        elif not self.num_features:
            if self.start is not None:
                native_encoding(self.start).check_width(self.num_qubits, shape[0])
            self.num_features = shape[0]
        elif self.num_features != shape[0]:
            raise InvalidInputError(
                f"a row has one width, so features({self.num_features}) and features({shape[0]}) cannot be mixed"
            )

    def gates_with(self, values: list[Any]) -> list[Gate]:
        """Return the gates with the `values` of the tape's nodes as their angles."""
        return [Gate(gate.name, tuple([values[node] for node in gate.angles]), *gate[2:]) for gate in self.gates]

    def json(self) -> str:
        """Return the core's form of the circuit."""
        if self._json is None:
            offsets = list(itertools.accumulate(map(math.prod, self.weight_shapes.values()), initial=0))
            first_weights = dict(zip(self.weight_shapes, offsets, strict=False))
            fields = {
                "name": "Circuit",
                "num_qubits": self.num_qubits,
                "big_endian": self.order == "big",
                "start": None if self.start is None else spec_of(self.start),
                "num_features": self.num_features,
                "num_weights": offsets[-1],
                "nodes": [_node_fields(node, first_weights) for node in self.tape.nodes],
                "gates": [_gate_fields(gate) for gate in self.gates],
            }
            self._json = shared_spec(json.dumps(fields, separators=(",", ":")))
        return self._json.text


_KEYS = itertools.count()
_PROGRAMS: "weakref.WeakValueDictionary[str, Program]" = weakref.WeakValueDictionary()


def program_of(key: str) -> Program:
    """Return the program that has this `key`."""
    return _PROGRAMS[key]


def run_while_tracing(function: _Function) -> _Function:
    """Do what `torch.compiler.assume_constant_result` does, without importing torch."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@run_while_tracing
def json_of(key: str, revision: str) -> str:
    """Return a program's JSON in a way that torch.compile need not trace.

    It calls this function once and guards on the arguments, so `revision` makes it compile again after a change. They
    are strings because it cannot pass objects, and makes integers that change symbolic.
    """
    return program_of(key).json()


def _node_fields(node: Node, first_weights: dict[str, int]) -> dict[str, object]:
    if node[0] == "constant":
        return {"constant": node[1]}
    if node[0] == "symbol":
        block, _, offset = node[1]
        return {"feature": offset} if block is None else {"weight": first_weights[block] + offset}
    return {"unary" if len(node) == 2 else "binary": node}


def _gate_fields(gate: Gate) -> dict[str, object]:
    fields: dict[str, object] = {"gate": gate.name, "angles": gate.angles, "qubits": gate.qubits}
    if gate.name == "pauli_rotation":
        fields["word"] = gate.word
    if gate.matrix:
        fields["matrix"] = [(entry.real, entry.imag) for entry in gate.matrix]
    if gate.controls:
        fields["controls"] = gate.controls
    if gate.inverted:
        fields["inverted"] = True
    return fields


def listed(name: str, values: Any) -> list[Any]:
    """Return a sequence of qubits or bits as a list, and a single one as a list of one."""
    if isinstance(values, str | set | frozenset | Mapping):
        raise InvalidInputError(f"{name} must be a list, got {values!r}")
    return list(values) if np.iterable(values) else [values]


def distinct_qubits(values: Iterable[Any], num_qubits: int) -> tuple[int, ...]:
    """Return the values as ints, or refuse one that is no qubit or that comes twice."""
    qubits = tuple([whole_number("a qubit", value, 0, num_qubits - 1) for value in values])
    if len(set(qubits)) < len(qubits):
        raise InvalidInputError(f"qubit {max(qubits, key=qubits.count)} is used twice")
    return qubits


def unitary_gate(matrix: Any, qubits: Iterable[Any]) -> Gate:
    """Return the gate of a constant matrix, whose lowest bit is the first qubit."""
    qubits = tuple(qubits)
    if not 1 <= len(qubits) <= MAX_UNITARY_QUBITS:
        raise InvalidInputError(f"a matrix acts on 1 to {MAX_UNITARY_QUBITS} qubits, got {len(qubits)}")
    matrix = as_constant(matrix, "detach it, or write the gate as rotations by weights")
    try:
        entries = np.asarray(matrix, np.complex128)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"the matrix must hold constant numbers: {error}") from None
    size = 2 ** len(qubits)
    if entries.shape != (size, size):
        raise InvalidInputError(f"the matrix must have the shape {size, size} for these qubits, got {entries.shape}")
    with np.errstate(all="ignore"):
        deviation = np.abs(entries.conj().T @ entries - np.eye(size)).max()
    if not deviation <= 1e-6:
        raise InvalidInputError(f"the matrix is not unitary: U†U is {deviation:.3g} from the identity, above 1e-6")
    return Gate("unitary", (), qubits, matrix=tuple(entries.ravel().tolist()))
