"""Adds gates to the core's circuit, which holds and checks them."""

import collections
import copy
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from qumat_qdp._arguments import whole_number
from qumat_qdp._circuits.entries import Entries, entries_of
from qumat_qdp._circuits.expressions import as_angle
from qumat_qdp._circuits.tape import Node, Walk
from qumat_qdp._encodings import EncodingMethod, Spec, native_encoding, shared_spec
from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from qumat_qdp import _native

# The core's limits, which the importers check before they build anything large.
MAX_GATES = 1_000_000
MAX_UNITARY_QUBITS = 10

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each control's qubit, or each condition's measured bit, and the value that it must have.
Controls: TypeAlias = tuple[tuple[int, bool], ...]
# A sum of Pauli words, each as its coefficient, its letters other than I, and their qubits, which ascend.
# Measured bit k is a Z on qubit num_qubits + k.
Observable: TypeAlias = tuple[tuple[float, str, tuple[int, ...]], ...]
# A measurement that is no expectation value: its text, and the qubits whose outcomes it gives. They are None if it
# gives no outcomes, and empty if those are in another basis.
Dropped: TypeAlias = tuple[str, tuple[int, ...] | None]


class Gate(NamedTuple):
    """A gate's name and arguments, as in the core's `Gate`. A channel's rates are its angles."""

    name: str
    angles: tuple[Any, ...]
    qubits: tuple[int, ...]
    controls: Controls = ()
    inverted: bool = False
    word: str = ""
    matrix: tuple[complex, ...] = ()
    when: Controls = ()
    postselect: bool | None = None
    # If there is one, the angles are entries, as `Entries` describes.
    shape: tuple[int, ...] = ()


class Builder:
    """The core's circuit, and what only Python knows of it. It stays as it was when an addition is refused.

    Its sizes are plain attributes, which torch.compile can read.
    """

    def __init__(self, num_qubits: int, order: str, start: EncodingMethod | None = None) -> None:
        self.num_qubits, self.order = num_qubits, order
        self.observables: tuple[Observable, ...] | None = None
        # What else an imported function returned. No default read-out may pass for it.
        self.dropped: tuple[Dropped, ...] = ()
        # Each qubit's label, if the circuit came from PennyLane.
        self.wires: tuple[Hashable, ...] | None = None
        self.start_anew(start)

    def start_anew(self, start: EncodingMethod | None) -> None:
        """Become a circuit without gates or symbols that begins with `start`."""
        from qumat_qdp import _native

        encoding = None if start is None else native_encoding(start)
        core = _native.Circuit(self.num_qubits, self.order == "big", encoding)
        self.start, self._start_width = start, 0 if encoding is None else core.encoding().full_width(self.num_qubits)
        self.takes_column = encoding is not None and encoding.takes_column
        self._hold(core)

    def holding(self, core: "_native.Circuit") -> "Builder":
        """Return a builder that is like this one, but for its core's circuit."""
        other = copy.copy(self)
        other._hold(core)
        return other

    def _hold(self, core: "_native.Circuit") -> None:
        self.core, self.key, self.revision = core, str(next(_KEYS)), "0"
        self.weight_shapes: dict[str, tuple[int, ...]] = {}
        self._walk = Walk(core.add)
        self._changed()
        _BUILDERS[self.key] = self

    def _changed(self) -> None:
        self.num_features, self.num_bits = self.core.num_features, self.core.num_bits
        # The values in a whole row, or 0 if the circuit reads none.
        self.row_width = self.num_features or self._start_width
        self.weight_shapes.update(self.core.blocks(len(self.weight_shapes)))
        self._spec: Spec | None = None
        self.revision = str(int(self.revision) + 1)

    def extend(
        self, gates: Iterable[Gate], num_features: int = 0, weight_shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        """Add all the gates or none. The other arguments declare symbols, which the gates need not use."""
        core, before = self.core, self.core.checkpoint()
        try:
            if num_features:
                core.declare_features(num_features)
            for name, shape in (weight_shapes or {}).items():
                core.declare_weights(name, shape)
            for gate in gates:
                try:
                    qubits = [qubit_number(qubit, self.num_qubits) for qubit in gate.qubits]
                    angles = [self._walk.add(as_angle(angle)) for angle in gate.angles]
                except InvalidInputError as error:
                    raise self.refusal(gate.name, error) from None
                core.push(gate.name, angles, qubits, *gate[3:])
        except BaseException:
            core.roll_back(before)
            self._walk = Walk(core.add)
            raise
        self._changed()

    def append(self, other: "Builder", qubits: list[int], controls: Controls, when: Controls = ()) -> None:
        """Add another's gates, as `Circuit.append` describes."""
        try:
            self.core.append(other.core.copy(), qubits, controls, when)
        finally:
            self._changed()

    def with_noise(self, rates: Iterable[Any]) -> "_native.Circuit":
        """Return the core's circuit with noise at its three rates, of which a number 0 adds none."""
        core = self.core.copy()
        walk, angles = Walk(core.add), [as_angle(rate) for rate in rates]
        return core.with_noise([None if isinstance(rate, float) and not rate else walk.add(rate) for rate in angles])

    def refusal(self, name: str, reason: object) -> InvalidInputError:
        """Return the error for the gate that would come next."""
        return InvalidInputError(f"gate {len(self.core)}, {name}: {reason}")

    def nodes(self) -> list[Node]:
        """Return what the gates' angles are made of."""
        return self.core.nodes()

    def gates_with(self, values: list[Any]) -> list[Gate]:
        """Return the gates with the `values` of the nodes as their angles."""
        return [Gate(gate[0], tuple([values[node] for node in gate[1]]), *gate[2:]) for gate in self.core.gates()]

    def text(self) -> str:
        """Return the core's text of the circuit, by which equal circuits share their executables."""
        if self._spec is None:
            encoding = self.core.encoding()
            self._spec = shared_spec(encoding.text(), encoding)
            # The circuit is likely to be whole, so the expressions that it was made of may go.
            self._walk = Walk(self.core.add)
        return self._spec.text


_KEYS = itertools.count()
_BUILDERS: "weakref.WeakValueDictionary[str, Builder]" = weakref.WeakValueDictionary()


def builder_of(key: str) -> Builder:
    """Return the builder that has this `key`."""
    return _BUILDERS[key]


def run_while_tracing(function: _Function) -> _Function:
    """Do what `torch.compiler.assume_constant_result` does, without importing torch."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@run_while_tracing
def text_of(key: str, revision: str) -> str:
    """Return a builder's text in a way that torch.compile need not trace.

    It calls this function once and guards on the arguments, so `revision` makes it compile again after a change. They
    are strings because it cannot pass objects, and makes integers that change symbolic.
    """
    return builder_of(key).text()


def listed(name: str, values: Any) -> list[Any]:
    """Return a sequence of qubits or bits as a list, and a single one as a list of one."""
    if isinstance(values, str | set | frozenset | Mapping):
        raise InvalidInputError(f"{name} must be a list, got {values!r}")
    return list(values) if np.iterable(values) else [values]


def qubit_number(value: Any, num_qubits: int) -> int:
    """Return a value as an int, or refuse one that is no qubit."""
    return whole_number("a qubit", value, 0, num_qubits - 1)


def distinct_qubits(values: Iterable[Any], num_qubits: int) -> tuple[int, ...]:
    """Return the values as ints, or refuse one that is no qubit or that comes twice."""
    qubits = tuple([qubit_number(value, num_qubits) for value in values])
    if len(set(qubits)) < len(qubits):
        raise InvalidInputError(f"qubit {collections.Counter(qubits).most_common(1)[0][0]} is used twice")
    return qubits


def unitary_gate(matrix: Any, qubits: Iterable[Any]) -> Gate:
    """Return the gate of a matrix of constants or expressions, whose lowest bit is the first qubit."""
    qubits = tuple(qubits)
    if not 1 <= len(qubits) <= MAX_UNITARY_QUBITS:
        raise InvalidInputError(f"a matrix acts on 1 to {MAX_UNITARY_QUBITS} qubits, got {len(qubits)}")
    entries = entries_of(matrix, "matrix", (2 ** len(qubits),) * 2)
    if entries.constants:
        from qumat_qdp import _native

        # An importer's error should name the operation that gave the matrix, which the circuit never sees.
        _native.check_unitary(entries.constants)
    return _gate_with("unitary", entries, qubits)


def prepare_gate(amplitudes: Any, qubits: Iterable[Any]) -> Gate:
    """Return the gate that prepares constants or expressions, whose lowest bit is the first qubit."""
    qubits = tuple(qubits)
    if not qubits:
        raise InvalidInputError("a state cannot have 0 qubits")
    return _gate_with("prepare", entries_of(amplitudes, "amplitudes", None), qubits)


def _gate_with(name: str, entries: Entries, qubits: tuple[Any, ...]) -> Gate:
    for entry in entries.angles:
        try:
            as_angle(entry)
        except InvalidInputError:
            raise InvalidInputError(
                f"beside expressions, each value must be a real number or a real expression, got {entry!r}: "
                "give the real and imaginary parts along a last axis"
            ) from None
    return Gate(name, entries.angles, qubits, matrix=entries.constants, shape=entries.shape)
