"""Reads a Qiskit `QuantumCircuit`."""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import qiskit
from qiskit import circuit as kinds
from qiskit.circuit import library

from qumat_qdp._arguments import MAX_CIRCUIT_QUBITS, MAX_QUBITS, circuit_qubit_count
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS, Builder, Gate
from qumat_qdp._circuits.expressions import Angle, symbols
from qumat_qdp._circuits.gates import GateMethods
from qumat_qdp._circuits.importing import Flattened, Part, Step, repeated, swaps
from qumat_qdp._circuits.qiskit_angles import AsWritten, angle_of
from qumat_qdp._circuits.qiskit_channels import channel_gates, kraus_matrices
from qumat_qdp._circuits.qiskit_classical import Table
from qumat_qdp._circuits.qiskit_control_flow import CONTROL_FLOW, Context, ControlFlow
from qumat_qdp._circuits.qiskit_measurements import Source, measured
from qumat_qdp._circuits.qiskit_noise import AerError, Flips, Noise, independent_flips
from qumat_qdp._circuits.synthesis import (
    evolution_gates,
    matrix_gates,
    pauli_evolution_gates,
    preparing_gates,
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
_STATES = library.Initialize, library.StatePreparation
# Aer runs these and the standard gates whole, so the errors of their definitions' gates do not apply.
_WHOLE = (*_STATES, library.UnitaryGate, library.PauliGate, library.DiagonalGate, library.UCGate)
# Aer runs none of these, and QDP takes them apart into other gates than a transpiler would.
_NOT_FOR_NOISE = library.PauliEvolutionGate, library.HamiltonianGate, library.PermutationGate, kinds.AnnotatedOperation


class Reading(NamedTuple):
    """An imported circuit, what each clbit holds in the end, and the source of each bit of those tables."""

    builder: Builder
    clbits: tuple[Table, ...]
    sources: tuple[Source, ...]


class Purpose(NamedTuple):
    """Whether nothing but clbits will be read out, and whether a spare qubit may follow the circuit's own."""

    only_clbits: bool = False
    may_widen: bool = False


def read(
    qc: Any, features: Iterable[Any] | None, weights: Iterable[Any] | None, noise: Noise | None, purpose: Purpose
) -> Reading:
    """Import a circuit as `Circuit.from_qiskit` does."""
    if not isinstance(qc, qiskit.QuantumCircuit):
        raise InvalidInputError(f"from_qiskit takes a QuantumCircuit, got {type(qc).__name__}")
    circuit_qubit_count(qc.num_qubits)
    row, block = _split(qc, _parameters("features", features), _parameters("weights", weights))
    flat, clbits, sources = _Reader(qc, row, block, noise, purpose).read()
    builder = Builder(qc.num_qubits + (qc.num_qubits in flat.touched), "little")
    return Reading(flat.put_into(builder, len(row), {"weights": (len(block),)} if block else {}), clbits, sources)


def outline(qc: Any, features: Sequence[Any], noise: Noise | None, purpose: Purpose) -> tuple[Hashable, ...] | None:
    """Return all that `read` finds in a circuit, for a fraction of its cost. None is for one that may be refused.

    Qiskit's own `==` would not do: it rounds angles and matrices, and compares no matrix of a user's own gate.
    """
    try:
        flat, clbits, sources = _Outliner(qc, list(features), [], noise, purpose).read()
    except InvalidInputError:
        return None
    return qc.num_qubits, flat.start, sources, tuple([table.key() for table in clbits]), *flat.gates


def _parameters(name: str, given: Any) -> list[Any] | None:
    if given is None:
        return None
    parameters = [given] if isinstance(given, kinds.Parameter) or not np.iterable(given) else list(given)
    if isinstance(given, set) or not all(isinstance(item, kinds.Parameter) for item in parameters):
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
    def __init__(self, qc: Any, features: list[Any], weights: list[Any], noise: Noise | None, purpose: Purpose) -> None:
        self._qc, self._features, self._weights, self._noise = qc, features, weights, noise or Noise()
        spare = qc.num_qubits if purpose.may_widen and qc.num_qubits not in (MAX_QUBITS, MAX_CIRCUIT_QUBITS) else None
        self._flat, self._flow, self._purpose = Flattened(), ControlFlow(qc.num_clbits, spare), purpose
        # For each prepared state, the place of its gate if that could be the start.
        self._prepared_at: list[int | None] = []
        self._misread: dict[int, list[Flips]] = {}
        self._whole = Step(
            None, tuple(range(qc.num_qubits)), context=Context(tuple(range(qc.num_clbits)), {}, not noise)
        )

    def read(self) -> tuple[Flattened, tuple[Table, ...], tuple[Source, ...]]:
        flat, width = self._flat, self._qc.num_qubits
        if width > (self._noise.num_qubits or width):
            raise InvalidInputError(f"the circuit has {width} qubits, and the backend {self._noise.num_qubits}")
        flat.add(self._flow.contents(self._qc, self._whole), self._parts_of)
        if width <= MAX_QUBITS:
            self._start_from_the_row()
        flat.gates, sources = measured(flat.gates, width, self._noise, self._misread, self._purpose.only_clbits)
        return flat, self._flow.memory.clbits(), sources

    def _start_from_the_row(self) -> None:
        """Make a start of the only prepared state, if its amplitudes are the whole row. A start takes complex rows."""
        flat, width = self._flat, self._qc.num_qubits
        if len(self._prepared_at) == 1 and (place := self._prepared_at[0]) is not None:
            qubits = flat.gates.pop(place).qubits
            flat.start = RawFeatureVector() if len(qubits) == width and width not in flat.touched else "amplitude"
            flat.gates[:0] = swaps(range(len(qubits)), qubits)

    def _parts_of(self, step: Step) -> Iterable[Part]:
        if self._flow.jump:
            return []
        try:
            return self._ideal_parts(step) if step.context.is_ideal else self._noisy_parts(step)
        except qiskit.QiskitError as error:
            raise InvalidInputError(f"Qiskit cannot decompose it: {error.message}") from None

    def _noisy_parts(self, step: Step) -> Iterable[Part]:
        """As in Aer, an error follows the instruction that it names, and a gate with a label has only that name."""
        op, noise, label = step.operation, self._noise, getattr(step.operation, "label", None)
        is_whole = _runs_whole(op)
        hides_name = label and is_whole and isinstance(op, kinds.Gate) and not isinstance(op, _STATES)
        name = label if hides_name or label in noise.errors else op.name
        if isinstance(op, (kinds.Barrier, kinds.Measure, *CONTROL_FLOW)):
            if name in noise.errors and name != "measure":
                raise InvalidInputError(f"the noise model has an error for {name}, which can have none")
            return self._ideal_parts(step)
        if is_whole and name not in noise.errors and _has_open_controls(op):
            return _with_closed_controls(step)
        if not is_whole and name not in noise.errors:
            if isinstance(op, _NOT_FOR_NOISE) and noise.errors.keys() - {"measure", "reset", "delay"}:
                raise InvalidInputError("the noise model's errors are for other gates: transpile the circuit to those")
            return self._ideal_parts(step)
        parts = [*self._ideal_parts(step._replace(context=step.context._replace(is_ideal=True)))]
        parts += noise.gates(str(name), step.qubits)
        if isinstance(op, kinds.Delay) and noise.idling:
            if op.unit == "expr":
                raise InvalidInputError("its noise needs a duration, and not a stretch: schedule the circuit first")
            parts += noise.while_idle(self._angle(op.duration), op.unit, *step.qubits)
        return parts

    def _ideal_parts(self, step: Step) -> Iterable[Part]:
        """As in Qiskit's `Statevector`, an operation's matrix comes before its definition, which may approximate it."""
        op, qubits, context = step.operation, step.qubits, step.context
        name = _NAMES.get(getattr(op, "base_class", None))
        if name and not _has_open_controls(op):
            return [Gate(name, tuple(map(self._angle, op.params)), qubits)]
        if isinstance(op, kinds.Measure):
            self._flow.memory.measure(context.clbits[0], step.when)
            return [Gate("measure", (), qubits)]
        if isinstance(op, kinds.Barrier | kinds.Delay) or _only_saves(op):
            return []
        if isinstance(op, kinds.Reset):
            return self._resets(qubits)
        if isinstance(op, CONTROL_FLOW):
            return self._flow.parts_of(step)
        if _is_channel(op):
            return self._channel(step)
        if type(op).__name__ == "ParameterizedInitialize":
            return self._raw_feature_vector(step)
        if _prepares_amplitudes(op) and (isinstance(op, library.Initialize) or self._is_untouched(step)):
            return self._prepared(np.array(op.params, complex), step)
        if isinstance(op, library.HamiltonianGate) and len(qubits) <= MAX_UNITARY_QUBITS:
            return self._synthesized(evolution_gates, op.params[0], self._angle(op.params[1]), qubits)
        if isinstance(op, library.PauliEvolutionGate):
            return self._synthesized(pauli_evolution_gates, *_terms(op.operator), self._angle(op.time), qubits)
        if _has_own_matrix(op):
            return self._by_matrix(op, qubits)
        if isinstance(op, kinds.ControlledGate) and _is_whole_base(op):
            return [Step(op.base_gate, qubits[op.num_ctrl_qubits :], _controls(op, qubits), context=context)]
        if isinstance(op, kinds.AnnotatedOperation):
            return self._annotated(op, qubits, context)
        if isinstance(op, library.UnitaryGate) and len(qubits) <= MAX_UNITARY_QUBITS:
            return self._synthesized(matrix_gates, op.to_matrix(), qubits)
        if isinstance(op, library.PermutationGate):
            return swaps([qubits[source] for source in op.pattern], qubits)
        definition = (
            op.to_circuit() if isinstance(op, qiskit.quantum_info.Clifford) else getattr(op, "definition", None)
        )
        return self._by_matrix(op, qubits) if definition is None else self._flow.contents(definition, step)

    def _annotated(self, op: Any, qubits: tuple[int, ...], context: Context) -> Sequence[Part]:
        if not op.modifiers:
            return [Step(op.base_op, qubits, context=context)]
        *others, last = op.modifiers
        inner = kinds.AnnotatedOperation(op.base_op, others)
        if isinstance(last, kinds.ControlModifier):
            return [Step(inner, qubits[last.num_ctrl_qubits :], _controls(last, qubits), context=context)]
        if float(power := getattr(last, "power", -1)).is_integer():
            return repeated(inner, qubits, int(power), context)
        return self._by_matrix(op, qubits)

    def _by_matrix(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        if len(qubits) > MAX_UNITARY_QUBITS:
            raise InvalidInputError(f"it needs a matrix on more than {MAX_UNITARY_QUBITS} qubits: decompose it first")
        try:
            matrix = qiskit.quantum_info.Operator(op).data
        except (qiskit.QiskitError, TypeError) as error:
            raise InvalidInputError(f"it has neither a definition nor a constant matrix: {error}") from None
        return self._synthesized(matrix_gates, matrix, qubits)

    def _channel(self, step: Step) -> Sequence[Part]:
        op = step.operation
        if op.name == "qerror_loc":
            if op.label not in self._noise.errors:
                raise InvalidInputError("it is the place of an error that the noise model lacks")
            return []
        if op.name == "quantum_channel":
            return AerError.of(op._quantum_error).gates(step.qubits)
        if op.name != "roerror":
            return self._synthesized(channel_gates, kraus_matrices(op), step.qubits)
        for clbit, flips in zip(step.context.clbits, independent_flips(op.params, "of these clbits"), strict=True):
            if step.when or (bit := self._flow.memory.sole_bit(clbit)) is None:
                raise InvalidInputError("QDP runs it only on the clbit of a final measurement")
            self._misread.setdefault(bit, []).append(flips)
        return []

    def _resets(self, qubits: tuple[int, ...]) -> list[Part]:
        return [Gate("reset", (), (qubit,)) for qubit in qubits if qubit in self._flat.touched]

    def _is_untouched(self, step: Step) -> bool:
        return not step.inverted and self._flat.touched.isdisjoint(step.qubits)

    def _prepared(self, amplitudes: Any, step: Step, is_row: bool = False) -> Sequence[Part]:
        if self._is_untouched(step):
            self._prepared_at.append(len(self._flat.gates) if is_row and self._flat.is_fresh(step) else None)
            return self._synthesized(preparing_gates, amplitudes, step.qubits)
        if isinstance(amplitudes, tuple):
            raise InvalidInputError("amplitudes that are parameters must come before all gates on their qubits")
        return [*self._resets(step.qubits), *self._synthesized(state_gates, amplitudes, step.qubits)]

    def _raw_feature_vector(self, step: Step) -> Sequence[Part]:
        given = list(step.operation.params)
        if not any(getattr(one, "parameters", None) for one in given):
            return self._prepared(
                np.array(library.StatePreparation([*map(complex, given)], normalize=True).params), step
            )
        amplitudes = [self._angle(one) if getattr(one, "parameters", None) else complex(one) for one in given]
        return self._prepared(tuple(amplitudes), step, given == self._features)

    def _synthesized(self, gates_of: Callable[..., list[Gate]], *arguments: Any) -> Sequence[Part]:
        return gates_of(*arguments)

    @functools.cached_property
    def _symbols(self) -> dict[Any, Angle]:
        values = [*symbols(None, (len(self._features),)), *symbols("weights", (len(self._weights),))]
        return dict(zip([*self._features, *self._weights], values, strict=True))

    def _angle(self, value: Any) -> Angle:
        return angle_of(value, self._symbols)


class _Outliner(_Reader):
    """Leaves the angles as Qiskit has them, and only notes what would be synthesized."""

    def _angle(self, value: Any) -> Any:
        if isinstance(value, kinds.Parameter) or not isinstance(value, kinds.ParameterExpression):
            return value
        return AsWritten(value)

    def _synthesized(self, gates_of: Callable[..., list[Gate]], *arguments: Any) -> Sequence[Part]:
        marks = tuple((one.dtype, one.tobytes()) if isinstance(one, np.ndarray) else one for one in arguments)
        return [Gate(gates_of.__name__, marks, arguments[-1])]


def _has_open_controls(op: Any) -> bool:
    is_controlled = hasattr(op, "ctrl_state") and isinstance(op, kinds.ControlledGate)
    return is_controlled and op.ctrl_state + 1 < 1 << op.num_ctrl_qubits


def _with_closed_controls(step: Step) -> list[Part]:
    """Return a gate with open controls as Aer runs it, between X gates that have its label."""
    op = step.operation
    closed = op.to_mutable()
    closed.ctrl_state = None
    flip = library.XGate(label=op.label)
    flips = [Step(flip, (qubit,), context=step.context) for qubit, value in _controls(op, step.qubits) if not value]
    return [*flips, Step(closed, step.qubits, context=step.context), *flips]


def _runs_whole(op: Any) -> bool:
    kind = getattr(op, "base_class", None)
    if isinstance(op, _STATES) and op.name != "state_preparation_dg":
        # Aer makes gates of a label or an index.
        return _prepares_amplitudes(op)
    if kind in _STANDARD or kind in _NAMES or isinstance(op, _WHOLE) or type(op).__name__ == "ParameterizedInitialize":
        return True
    return _is_channel(op) or (isinstance(op, kinds.ControlledGate) and _is_whole_base(op)) or _has_own_matrix(op)


def _is_channel(op: Any) -> bool:
    names = "kraus", "quantum_channel", "superop", "roerror", "qerror_loc"
    return op.name in names and not isinstance(op, kinds.Gate) and bool(op.params or type(op) is not kinds.Instruction)


def _only_saves(op: Any) -> bool:
    return str(type(op).__module__).startswith("qiskit_aer.library.save_instructions")


def _prepares_amplitudes(op: Any) -> bool:
    """Whether it makes a state that is given by amplitudes, and not by a label or an index."""
    is_forward = isinstance(op, _STATES) and op.name != "state_preparation_dg"
    return is_forward and len(op.params) > 1 and not isinstance(op.params[0], str)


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
    if not isinstance(op, kinds.Gate) or op.base_class.__module__.startswith("qiskit."):
        return False
    if not hasattr(op, "__array__") and type(op).to_matrix is kinds.Gate.to_matrix:
        return False
    if not op.is_parameterized():
        return True
    if op.definition is not None and (op.num_qubits > MAX_UNITARY_QUBITS or _differs_from_definition(op)):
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
