"""Reads a Qiskit `QuantumCircuit`."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import qiskit
from qiskit.circuit import library

from qumat_qdp._arguments import qubit_count
from qumat_qdp._circuits.builder import MAX_GATES, Builder, Gate
from qumat_qdp._circuits.expressions import Angle, symbols
from qumat_qdp._circuits.gates import GateMethods
from qumat_qdp._circuits.importing import Measurement, Part, Start, Step, fill, repeated, swaps
from qumat_qdp._circuits.qiskit_angles import AsWritten, angle_of
from qumat_qdp._circuits.synthesis import (
    MAX_MATRIX_QUBITS,
    evolution_gates,
    matrix_gates,
    pauli_evolution_gates,
    state_gates,
)
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.feature_maps import RawFeatureVector

_STANDARD = {gate.base_class: name for name, gate in library.get_standard_gate_name_mapping().items()}
# By class, since a user's own gate may have any name.
_NAMES = {kind: name for kind, name in _STANDARD.items() if hasattr(GateMethods, name)} | {
    library.U1Gate: "p",
    library.U3Gate: "u",
    library.CU1Gate: "cp",
    library.MCXGate: "mcx",
    library.MCPhaseGate: "mcp",
}


def imported(qc: Any, features: Iterable[Any] | None, weights: Iterable[Any] | None) -> Builder:
    """Return the builder of `Circuit.from_qiskit`."""
    if not isinstance(qc, qiskit.QuantumCircuit):
        raise InvalidInputError(f"from_qiskit takes a QuantumCircuit, got {type(qc).__name__}")
    builder = Builder(qubit_count(qc.num_qubits), "little")
    row, block = _split(qc, _parameters("features", features), _parameters("weights", weights))
    reader = _Reader(row, block, qc.num_qubits)
    steps = reader.contents(qc, tuple(range(qc.num_qubits)))
    return fill(builder, steps, reader.parts_of, len(row), {"weights": (len(block),)} if block else {})


class Outline(NamedTuple):
    """All that `imported` reads of a circuit, and the parameters that are amplitudes of a `raw_feature_vector`."""

    marks: tuple[Hashable, ...]
    amplitudes: tuple[Any, ...]


def outline(qc: Any) -> Outline | None:
    """Return what decides a circuit's conversion, for a fraction of its cost. None is for one that may be refused.

    Qiskit's own `==` would not do: it rounds angles and matrices, and compares no matrix of a user's own gate.
    """
    reader = _Outliner([], [], qc.num_qubits)
    marks: list[Hashable] = [qc.num_qubits, *qc.parameters]
    pending = reader.contents(qc, tuple(range(qc.num_qubits)))
    try:
        while pending and len(marks) < 2 * MAX_GATES:
            part = pending.pop()
            if isinstance(part, Step):
                inner = reader.parts_of(part.operation, part.qubits)
                marks.append((len(inner), part.controls, part.inverted))
                pending += inner
            else:
                marks.append(part)
    except (TypeError, ValueError):
        return None
    return None if pending else Outline(tuple(marks), reader.amplitudes)


def _parameters(name: str, given: Any) -> list[Any] | None:
    if given is None:
        return None
    parameters = [given] if isinstance(given, qiskit.circuit.Parameter) or not np.iterable(given) else list(given)
    if isinstance(given, set) or not all(isinstance(item, qiskit.circuit.Parameter) for item in parameters):
        raise InvalidInputError(f"{name} must be a list of Qiskit Parameters, got {given!r}")
    return parameters


def _split(qc: Any, features: list[Any] | None, weights: list[Any] | None) -> tuple[list[Any], list[Any]]:
    """Return the parameters that are features, and those that are weights."""
    given = collections.Counter([*(features or ()), *(weights or ())])
    if twice := [parameter for parameter, count in given.items() if count > 1]:
        raise InvalidInputError(f"the parameter {twice[0]} is listed twice in features and weights")
    # A listed parameter may be unused, but a stranger with the name of a used one is a mistake.
    rest = [parameter for parameter in qc.parameters if parameter not in given]
    if twins := {parameter.name for parameter in rest} & {parameter.name for parameter in given}:
        raise InvalidInputError(f"the listed parameter {min(twins)} is not the circuit's, though it has the same name")
    if features is None:
        return rest, weights or []
    if weights is not None and rest:
        raise InvalidInputError(f"the parameter {rest[0]} is in neither features nor weights")
    return features, rest if weights is None else weights


class _Reader:
    def __init__(self, features: list[Any], weights: list[Any], num_qubits: int) -> None:
        self._features, self._num_qubits = features, num_qubits
        values = [*symbols(None, (len(features),)), *symbols("weights", (len(weights),))]
        self._symbols = dict(zip([*features, *weights], values, strict=True))
        # The qubits that may have left |0>.
        self._moved: set[int] = set()

    def contents(self, qc: Any, qubits: tuple[int, ...]) -> list[Part]:
        places = dict(zip(qc.qubits, qubits, strict=True))
        steps: list[Part] = [Step(item.operation, tuple(places[qubit] for qubit in item.qubits)) for item in qc.data]
        return steps if qc.global_phase == 0 else [Step(library.GlobalPhaseGate(qc.global_phase), ()), *steps]

    def parts_of(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        try:
            parts = self._parts_of(op, qubits)
        except qiskit.QiskitError as error:
            raise InvalidInputError(f"Qiskit cannot decompose it: {error.message}") from None
        for part in parts:
            if isinstance(part, Gate | Start):
                self._moved.update(part.qubits)
        return parts

    def _parts_of(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        """As in Qiskit's `Statevector`, an operation's matrix comes before its definition, which may approximate it."""
        kinds = qiskit.circuit
        is_controlled = isinstance(op, kinds.ControlledGate)
        controls = _controls(op, qubits) if is_controlled else ()
        if (name := _NAMES.get(getattr(op, "base_class", None))) and all(value for _, value in controls):
            return [Gate(name, tuple(map(self._angle, op.params)), qubits)]
        if isinstance(op, kinds.Barrier | kinds.Delay):
            return []
        if isinstance(op, kinds.Measure):
            return [Measurement(qubits[0])]
        if isinstance(op, kinds.Reset):
            return self._reset(qubits[0])
        if isinstance(op, library.Initialize) and len(op.params) > 1 and not isinstance(op.params[0], str):
            resets = [part for qubit in qubits for part in self._reset(qubit)]
            return [*resets, *self._synthesized(state_gates, np.array(op.params, complex), qubits)]
        if isinstance(op, kinds.ForLoopOp):
            return self._unrolled(op, qubits)
        if isinstance(op, kinds.ControlFlowOp | kinds.BreakLoopOp | kinds.ContinueLoopOp | kinds.Store):
            raise InvalidInputError("QDP does not run control flow")
        if op.name in ("kraus", "quantum_channel", "superop", "roerror", "qerror_loc"):
            raise InvalidInputError("QDP does not run a noise channel")
        if isinstance(op, library.HamiltonianGate) and len(qubits) <= MAX_MATRIX_QUBITS:
            return self._synthesized(evolution_gates, op.params[0], self._angle(op.params[1]), qubits)
        if isinstance(op, library.PauliEvolutionGate):
            return self._synthesized(pauli_evolution_gates, *_terms(op.operator), self._angle(op.time), qubits)
        if _has_own_matrix(op):
            return self._by_matrix(op, qubits)
        if is_controlled and _is_whole_base(op):
            return [Step(op.base_gate, qubits[len(controls) :], controls)]
        if isinstance(op, kinds.AnnotatedOperation):
            return self._annotated(op, qubits)
        if isinstance(op, library.UnitaryGate) and len(qubits) <= MAX_MATRIX_QUBITS:
            return self._synthesized(matrix_gates, op.to_matrix(), qubits)
        if isinstance(op, library.PermutationGate):
            return swaps([qubits[source] for source in op.pattern], qubits)
        if type(op).__name__ == "ParameterizedInitialize":
            return [self._raw_feature_vector(op, qubits)]
        definition = (
            op.to_circuit() if isinstance(op, qiskit.quantum_info.Clifford) else getattr(op, "definition", None)
        )
        return self._by_matrix(op, qubits) if definition is None else self.contents(definition, qubits)

    def _unrolled(self, loop: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        indices, counter, body = loop.params
        if not isinstance(indices, range | tuple) or not isinstance(counter, qiskit.circuit.Parameter | None):
            raise InvalidInputError("QDP does not run control flow on classical variables")
        if len(indices) * max(len(body), 1) > MAX_GATES:
            raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")
        if counter is None:
            return self.contents(body, qubits) * len(indices)
        rounds = (body.assign_parameters({counter: index}, strict=False) for index in indices)
        return [part for bound in rounds for part in self.contents(bound, qubits)]

    def _annotated(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        if not op.modifiers:
            return [Step(op.base_op, qubits)]
        *others, last = op.modifiers
        inner = qiskit.circuit.AnnotatedOperation(op.base_op, others)
        if isinstance(last, qiskit.circuit.ControlModifier):
            return [Step(inner, qubits[last.num_ctrl_qubits :], _controls(last, qubits))]
        power = getattr(last, "power", -1)
        return repeated(inner, qubits, int(power)) if float(power).is_integer() else self._by_matrix(op, qubits)

    def _by_matrix(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        if len(qubits) > MAX_MATRIX_QUBITS:
            raise InvalidInputError(f"it needs a matrix on more than {MAX_MATRIX_QUBITS} qubits: decompose it first")
        try:
            matrix = qiskit.quantum_info.Operator(op).data
        except (qiskit.QiskitError, TypeError) as error:
            raise InvalidInputError(f"it has neither a definition nor a constant matrix: {error}") from None
        return self._synthesized(matrix_gates, matrix, qubits)

    def _synthesized(self, gates_of: Callable[..., list[Gate]], *arguments: Any) -> Sequence[Part]:
        return gates_of(*arguments)

    def _reset(self, qubit: int) -> Sequence[Part]:
        if qubit in self._moved:
            raise InvalidInputError(f"QDP runs a reset only before all gates on its qubit, and qubit {qubit} has one")
        return []

    def _raw_feature_vector(self, op: Any, qubits: tuple[int, ...]) -> Part:
        if not any(getattr(amplitude, "parameters", None) for amplitude in op.params):
            return Step(library.StatePreparation(list(map(complex, op.params)), normalize=True), qubits)
        if list(op.params) != self._features:
            raise InvalidInputError("the amplitudes must be all the features, in order, and nothing else")
        return Start(RawFeatureVector() if len(qubits) == self._num_qubits else "amplitude", range(len(qubits)), qubits)

    def _angle(self, value: Any) -> Angle:
        return angle_of(value, self._symbols)


class _Outliner(_Reader):
    """Leaves the angles as Qiskit has them, and only notes what would be synthesized or refused."""

    amplitudes: tuple[Any, ...] = ()

    def _raw_feature_vector(self, op: Any, qubits: tuple[int, ...]) -> Part:
        if all(isinstance(amplitude, qiskit.circuit.Parameter) for amplitude in op.params):
            self._features, self.amplitudes = list(op.params), tuple(op.params)
        return super()._raw_feature_vector(op, qubits)

    def _angle(self, value: Any) -> Any:
        if isinstance(value, qiskit.circuit.Parameter) or not isinstance(value, qiskit.circuit.ParameterExpression):
            return value
        return AsWritten(value)

    def _synthesized(self, gates_of: Callable[..., list[Gate]], *arguments: Any) -> Sequence[Any]:
        return [(gates_of, *((one.dtype, one.tobytes()) if isinstance(one, np.ndarray) else one for one in arguments))]

    def _reset(self, qubit: int) -> Sequence[Part]:
        return [Gate("reset", (), (qubit,))]


def _controls(op: Any, qubits: tuple[int, ...]) -> tuple[tuple[int, bool], ...]:
    return tuple((qubits[k], bool(op.ctrl_state >> k & 1)) for k in range(op.num_ctrl_qubits))


def _is_whole_base(op: Any) -> bool:
    """Whether `base_gate` says all about a controlled gate. It leaves out ancillas, more targets, and CU's phase."""
    base = op.base_gate
    return bool(
        (base.base_class in _STANDARD or isinstance(base, library.UnitaryGate))
        and base.num_qubits + op.num_ctrl_qubits == op.num_qubits
        and not isinstance(base, library.UGate)
    )


def _has_own_matrix(op: Any) -> bool:
    """Whether a gate of the user's own class has a constant matrix. One with parameters must match its definition."""
    if not isinstance(op, qiskit.circuit.Gate) or op.base_class.__module__.startswith("qiskit."):
        return False
    if not hasattr(op, "__array__") and type(op).to_matrix is qiskit.circuit.Gate.to_matrix:
        return False
    if not op.is_parameterized():
        return True
    if op.definition is not None and (op.num_qubits > MAX_MATRIX_QUBITS or _differs_from_definition(op)):
        raise InvalidInputError("its matrix may not be that of its definition: bind its parameters, or decompose it")
    return False


def _differs_from_definition(op: Any) -> bool:
    qc = qiskit.QuantumCircuit(op.num_qubits).compose(op)
    qc.assign_parameters(np.random.default_rng(0).uniform(0.1, 0.9, qc.num_parameters), inplace=True)
    bound, state = qc.data[0].operation, qiskit.quantum_info.random_statevector(2**op.num_qubits, seed=0)
    return not np.allclose(state.evolve(bound).data, state.evolve(bound.definition).data, rtol=0, atol=1e-12)


def _terms(operator: Any) -> tuple[Any, Any, Any]:
    """Return the Z bits, the X bits and the coefficients of an evolution's Pauli words."""
    sums = qiskit.quantum_info.SparsePauliOp
    operators = operator if isinstance(operator, list) else [operator]
    whole = sums.sum([part if isinstance(part, sums) else sums.from_sparse_observable(part) for part in operators])
    coefficients = whole.coeffs.astype(complex).real
    kept = coefficients != 0
    return whole.paulis.z[kept], whole.paulis.x[kept], coefficients[kept]
