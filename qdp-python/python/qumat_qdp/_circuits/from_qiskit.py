"""Reads a Qiskit `QuantumCircuit`."""

import collections
import functools
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import qiskit
from qiskit.circuit import library

from qumat_qdp._arguments import qubit_count
from qumat_qdp._circuits.expressions import Angle, apply, as_angle, symbols
from qumat_qdp._circuits.gates import GateMethods
from qumat_qdp._circuits.importing import Measurement, Part, Start, Step, fill, repeated, swaps
from qumat_qdp._circuits.program import MAX_GATES, MAX_UNITARY_QUBITS, Gate, Program, unitary_gate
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
_SYMPY_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "log", "sign")} | {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "Abs": "abs",
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
}


def imported(qc: Any, features: Iterable[Any] | None, weights: Iterable[Any] | None) -> Program:
    """Return the program of `Circuit.from_qiskit`."""
    if not isinstance(qc, qiskit.QuantumCircuit):
        raise InvalidInputError(f"from_qiskit takes a QuantumCircuit, got {type(qc).__name__}")
    program = Program(qubit_count(qc.num_qubits), "little")
    row, block = _split(qc, _parameters("features", features), _parameters("weights", weights))
    reader = _Reader(row, block, qc.num_qubits)
    steps = reader.contents(qc, tuple(range(qc.num_qubits)))
    fill(program, steps, reader.parts_of, len(row), {"weights": (len(block),)} if block else {})
    if reader.has_trotter_step:
        message = "a PauliEvolutionGate's terms do not commute: QDP follows its definition, not the exact exponential"
        warnings.warn(message, stacklevel=3)
    return program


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
        self.has_trotter_step = False

    def contents(self, qc: Any, qubits: tuple[int, ...]) -> list[Part]:
        places = dict(zip(qc.qubits, qubits, strict=True))
        steps: list[Part] = [Step(item.operation, tuple(places[qubit] for qubit in item.qubits)) for item in qc.data]
        return steps if qc.global_phase == 0 else [Step(library.GlobalPhaseGate(qc.global_phase), ()), *steps]

    def parts_of(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        kinds = qiskit.circuit
        is_controlled = isinstance(op, kinds.ControlledGate)
        controls = _controls(op, qubits) if is_controlled else ()
        if (name := _NAMES.get(getattr(op, "base_class", None))) and all(value for _, value in controls):
            return [Gate(name, tuple(map(self._angle, op.params)), qubits)]
        if isinstance(op, kinds.Barrier | kinds.Delay):
            return []
        if isinstance(op, kinds.Measure):
            return [Measurement(qubits[0])]
        if isinstance(op, kinds.Reset | library.Initialize):
            raise InvalidInputError("QDP does not run a reset; prepare_state makes a state without one")
        if isinstance(op, kinds.ControlFlowOp | kinds.Store):
            raise InvalidInputError("QDP does not run control flow")
        if op.name in ("kraus", "quantum_channel", "superop", "roerror", "qerror_loc"):
            raise InvalidInputError("QDP does not run a noise channel")
        if is_controlled and _is_whole_base(op):
            return [Step(op.base_gate, qubits[len(controls) :], controls)]
        if isinstance(op, kinds.AnnotatedOperation):
            return _annotated(op, qubits)
        if isinstance(op, library.UnitaryGate) and len(qubits) <= MAX_UNITARY_QUBITS:
            return [unitary_gate(op.to_matrix(), qubits)]
        if isinstance(op, library.PermutationGate):
            return swaps([qubits[source] for source in op.pattern], qubits)
        if type(op).__name__ == "ParameterizedInitialize":
            return [self._raw_feature_vector(op, qubits)]
        if isinstance(op, library.PauliEvolutionGate):
            self.has_trotter_step |= not _terms_commute(op.operator)
        definition = (
            op.to_circuit() if isinstance(op, qiskit.quantum_info.Clifford) else getattr(op, "definition", None)
        )
        return [_by_matrix(op, qubits)] if definition is None else self.contents(definition, qubits)

    def _raw_feature_vector(self, op: Any, qubits: tuple[int, ...]) -> Part:
        if not any(getattr(amplitude, "parameters", None) for amplitude in op.params):
            return Step(library.StatePreparation(list(map(complex, op.params)), normalize=True), qubits)
        if list(op.params) != self._features:
            raise InvalidInputError("the amplitudes must be all the features, in order, and nothing else")
        return Start(RawFeatureVector() if len(qubits) == self._num_qubits else "amplitude", range(len(qubits)), qubits)

    def _angle(self, value: Any) -> Angle:
        if not isinstance(value, qiskit.circuit.ParameterExpression):
            return as_angle(value)
        if strangers := [parameter for parameter in value.parameters if parameter not in self._symbols]:
            raise InvalidInputError(f"its definition has the parameter {strangers[0]}, which the circuit lacks")
        if not value.parameters:
            return as_angle(value.numeric())
        if isinstance(value, qiskit.circuit.Parameter):
            return self._symbols[value]  # type: ignore[no-any-return]
        # The only public tree: the text of an expression drops parentheses that matter. Where all but one parameter
        # cancel, as in a - a + b, `sympify` gives any one of them.
        tree = (value + 1).sympify() - 1 if value.is_symbol() else value.sympify()
        return _from_sympy(tree, {parameter.name: self._symbols[parameter] for parameter in value.parameters})


class _Outliner(_Reader):
    """Leaves the angles as Qiskit has them."""

    amplitudes: tuple[Any, ...] = ()

    def _raw_feature_vector(self, op: Any, qubits: tuple[int, ...]) -> Part:
        if all(isinstance(amplitude, qiskit.circuit.Parameter) for amplitude in op.params):
            self._features, self.amplitudes = list(op.params), tuple(op.params)
        return super()._raw_feature_vector(op, qubits)

    def _angle(self, value: Any) -> Any:
        return _AsWritten(value) if hasattr(value, "structurally_equal") else value


class _AsWritten:
    """An expression that is compared as it is written. Qiskit's `==` first multiplies it out, which is slow."""

    def __init__(self, expression: Any) -> None:
        self._expression = expression

    def __hash__(self) -> int:
        return hash(self._expression)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _AsWritten) and bool(self._expression.structurally_equal(other._expression))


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


def _annotated(op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
    if not op.modifiers:
        return [Step(op.base_op, qubits)]
    *others, last = op.modifiers
    inner = qiskit.circuit.AnnotatedOperation(op.base_op, others)
    if isinstance(last, qiskit.circuit.ControlModifier):
        return [Step(inner, qubits[last.num_ctrl_qubits :], _controls(last, qubits))]
    power = getattr(last, "power", -1)
    return repeated(inner, qubits, int(power)) if float(power).is_integer() else [_by_matrix(op, qubits)]


def _by_matrix(op: Any, qubits: tuple[int, ...]) -> Gate:
    if len(qubits) > MAX_UNITARY_QUBITS:
        raise InvalidInputError(f"it has no definition, and more than {MAX_UNITARY_QUBITS} qubits: transpile it first")
    try:
        return unitary_gate(qiskit.quantum_info.Operator(op).data, qubits)
    except (qiskit.QiskitError, TypeError) as error:
        raise InvalidInputError(f"it has neither a definition nor a constant matrix: {error}") from None


def _terms_commute(operator: Any) -> bool:
    sums = qiskit.quantum_info.SparsePauliOp
    operators = operator if isinstance(operator, list) else [operator]
    paulis = sums.sum(
        [part if isinstance(part, sums) else sums.from_sparse_observable(part) for part in operators]
    ).paulis
    return len(paulis.commutes_with_all(paulis)) == len(paulis)


def _from_sympy(root: Any, symbols_by_name: dict[str, Any]) -> Angle:
    values: dict[Any, Angle] = {}
    pending = [root]
    while pending:
        node = pending.pop()
        if node in values:
            continue
        if node.is_Symbol:
            values[node] = symbols_by_name[node.name]
        elif not node.args:
            number = complex(node)
            values[node] = as_angle(number if number.imag else number.real)
        elif missing := [operand for operand in node.args if operand not in values]:
            pending += [node, *missing]
        else:
            values[node] = _sympy_call(type(node).__name__, [values[operand] for operand in node.args])
    return values[root]


def _sympy_call(name: str, operands: list[Angle]) -> Angle:
    # sympy takes symbols to be complex, and brings in these when it rewrites a formula such as abs(exp(x)).
    if name in ("conjugate", "re", "im"):
        return 0.0 if name == "im" else operands[0]
    if name not in _SYMPY_FUNCTIONS:
        raise InvalidInputError(f"an angle uses the function {name}, which QDP lacks")
    operation = functools.partial(apply, _SYMPY_FUNCTIONS[name])
    return operation(*operands) if len(operands) == 1 else functools.reduce(operation, operands)
