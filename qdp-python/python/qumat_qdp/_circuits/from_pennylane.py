"""Traces a PennyLane quantum function with symbols, and reads its tape."""

import contextlib
import copy
import functools
import numbers
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import autoray
import numpy as np
import pennylane as qml

from qumat_qdp._arguments import qubit_count, whole_number
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS, Builder, Dropped, Gate, unitary_gate
from qumat_qdp._circuits.constants import as_constant, refuse_if_traced
from qumat_qdp._circuits.expressions import Angle, Expression, Imaginary, as_angle, features, weights
from qumat_qdp._circuits.importing import Part, Start, Step, fill, repeated
from qumat_qdp._circuits.observables import parse_observables, pauli_sentence
from qumat_qdp._circuits.torch_calls import SymbolArray, SymbolTensor
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.feature_maps import AmplitudeEmbedding, BasisEmbedding

for _kind in Expression, Imaginary, SymbolArray, SymbolTensor:
    autoray.register_backend(_kind, "numpy")

# The operations that have the same angles, qubits and matrix as one of the gates.
GATE_NAMES = {
    qml.Hadamard: "h",
    qml.PauliX: "x",
    qml.PauliY: "y",
    qml.PauliZ: "z",
    qml.S: "s",
    qml.T: "t",
    qml.SX: "sx",
    qml.RX: "rx",
    qml.RY: "ry",
    qml.RZ: "rz",
    qml.PhaseShift: "p",
    qml.U1: "p",
    qml.U3: "u",
    qml.Rot: "rot",
    qml.CNOT: "cx",
    qml.CY: "cy",
    qml.CZ: "cz",
    qml.CH: "ch",
    qml.CRX: "crx",
    qml.CRY: "cry",
    qml.CRZ: "crz",
    qml.ControlledPhaseShift: "cp",
    qml.SWAP: "swap",
    qml.ISWAP: "iswap",
    qml.ECR: "ecr",
    qml.IsingXX: "rxx",
    qml.IsingYY: "ryy",
    qml.IsingZZ: "rzz",
    qml.Toffoli: "ccx",
    qml.CCZ: "ccz",
    qml.CSWAP: "cswap",
}
# By their exact classes, since a device with a transform, such as noise, is of a subclass.
_EXACT_SIMULATORS = {
    "pennylane": ("DefaultQubit", "DefaultMixed", "ReferenceQubit"),
    "pennylane_lightning": ("LightningQubit", "LightningGPU", "LightningKokkos"),
    "qumat_qdp": ("QdpDevice",),
}


def imported(function: Any, num_features: int, weight_shapes: Mapping[str, Any], wires: Any) -> Builder:
    """Return the builder of `Circuit.from_pennylane`."""
    if isinstance(function, qml.QNode):
        function, wires = function_of(function), function.device.wires if wires is None else wires
    if not callable(function) or not isinstance(weight_shapes, Mapping):
        raise InvalidInputError("from_pennylane takes a quantum function or a QNode, and a dict of the weights' shapes")
    row = features(num_features) if whole_number("num_features", num_features, 0) else np.empty(0, object)
    shapes = {name: _shape(shape) for name, shape in weight_shapes.items()}
    arguments = weight_arguments(shapes, SymbolArray)
    with tracing():
        tape = qml.tape.make_qscript(function)(row.copy().view(SymbolArray), **arguments)
        labels = default_wires(tape) if wires is None else _labels(wires)
        reader = Reader(labels, row)
        builder = reader.builder(reader.steps(tape.operations), shapes)
        if observables := [item.obs for item in tape.measurements if _is_expectation(item)]:
            builder.observables = parse_observables(observables, len(labels), labels)
        builder.dropped = tuple(
            _dropped(item, reader, labels) for item in tape.measurements if not _is_expectation(item)
        )
    return builder


def _is_expectation(item: Any) -> bool:
    return isinstance(item, qml.measurements.ExpectationMP)


def _dropped(item: Any, reader: "Reader", labels: Sequence[Hashable]) -> Dropped:
    if not isinstance(item, qml.measurements.ProbabilityMP | qml.measurements.SampleMP | qml.measurements.CountsMP):
        return repr(item), None
    return repr(item), reader.qubits(item.wires or labels) if item.obs is None else ()


def function_of(qnode: Any) -> Any:
    """Return a QNode's quantum function, if that is all that it runs."""
    if len(qnode.compile_pipeline):
        raise InvalidInputError("a QNode's transforms cannot be traced: give qnode.func to leave them out")
    if not is_exact_simulator(device := qnode.device):
        raise InvalidInputError(
            f"the QNode's device may add noise or change the circuit, which cannot be traced: give qnode.func to leave "
            f"that out. The device is {device!r}"
        )
    return qnode.func


def is_exact_simulator(device: Any) -> bool:
    """Return whether a device adds nothing to a circuit, and approximates nothing."""
    names = _EXACT_SIMULATORS.get(type(device).__module__.partition(".")[0], ())
    return type(device).__name__ in names and not getattr(device, "readout_err", None)


def weight_arguments(shapes: Mapping[str, tuple[int, ...]], kind: type[SymbolArray]) -> dict[str, Any]:
    """Return the symbols of each block of weights, as a quantum function takes them."""
    blocks = {name: weights(*shape, name=name) for name, shape in shapes.items()}
    return {name: block.view(kind) if block.ndim else block.item() for name, block in blocks.items()}


def refuse_unless_gate(op: Any) -> None:
    """Refuse by name an operation that is outside QDP's scope."""
    if isinstance(op, qml.ops.MidMeasure | qml.ops.PauliMeasure):
        raise InvalidInputError("QDP does not run a mid-circuit measurement or a reset")
    if isinstance(op, qml.ops.Conditional):
        raise InvalidInputError("QDP does not run control flow")
    if isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix):
        raise InvalidInputError("QDP does not run a noise channel or a mixed state")


def parameters_of(op: Any) -> list[Any]:
    """Return an operation's parameters, with the generators' coefficients that `Evolution` leaves out of its data."""
    return [*op.data, *(value for part in _exponentials(op) for value in part.base.data)]


def matrix_of(op: Any) -> Any:
    """Return `op.matrix()`. Given one of PennyLane's own tensors, `Exp` would use a formula that can be wrong."""
    if any(isinstance(part.scalar, qml.numpy.tensor) for part in _exponentials(op)):
        op = copy.deepcopy(op)
        for part in _exponentials(op):
            part.scalar = np.asarray(part.scalar) if isinstance(part.scalar, qml.numpy.tensor) else part.scalar
    return op.matrix()


def _exponentials(op: Any) -> Iterator[Any]:
    if isinstance(op, qml.ops.Exp):
        yield op
    elif isinstance(op, qml.ops.SymbolicOp | qml.ops.CompositeOp):
        for part in [op.base] if isinstance(op, qml.ops.SymbolicOp) else op.operands:
            yield from _exponentials(part)


def start_on(qubits: tuple[int, ...], num_qubits: int) -> Start:
    """Return the start that puts the row, normalised, on some of the qubits."""
    # Padding with zeros leaves the highest bits in |0>.
    return Start(AmplitudeEmbedding(pad_with=0.0), range(num_qubits - len(qubits), num_qubits), qubits)


def _shape(shape: Any) -> tuple[int, ...]:
    """`TorchLayer` reads the integer 1 as a single number."""
    return tuple(shape) if np.iterable(shape) else () if shape == 1 else (shape,)


def _labels(wires: Any) -> tuple[Hashable, ...]:
    labels = tuple(wires) if np.iterable(wires) else tuple(range(qubit_count(wires)))
    try:
        return tuple(qml.wires.Wires(labels))
    except qml.exceptions.WireError as error:
        raise InvalidInputError(f"wires must be distinct labels: {error}") from None


def default_wires(tape: Any) -> tuple[Hashable, ...]:
    """Return the wires in `default.qubit`'s order.

    It keeps the numbers if those with gates are 0 to k and the measured ones continue from there. Otherwise it goes by
    first use, once the operations that have no matrix are decomposed.
    """
    with_gates = [wire for op in tape.operations for wire in op.wires]
    measured = [wire for item in tape.measurements for wire in item.wires]
    groups = {*with_gates}, {*with_gates, *measured}
    if all(group == set(range(len(group))) for group in groups):
        return tuple(range(len(groups[1])))
    used, pending = [], tape.operations[::-1]
    while pending:
        op = pending.pop()
        if op.has_matrix or not op.has_decomposition or isinstance(op, qml.operation.StatePrepBase):
            used.extend(op.wires)
        else:
            pending.extend(reversed(op.decomposition()))
    return tuple(dict.fromkeys(used + measured + with_gates))


def is_symbolic(value: Any) -> bool:
    """Return whether a value, or any in a list or an array, depends on a symbol."""
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_symbolic, value.flat))
    return isinstance(value, Expression | Imaginary)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Queue nothing. All threads share PennyLane's queues, so this holds the lock that they record under."""
    with qml.queuing.AnnotatedQueue(), qml.QueuingManager.stop_recording():
        yield


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Queue nothing, and keep the two operations that inspect their values from doing so on symbols.

    They skip that only for JAX's tracers. No other thread records a circuit while they are changed.
    """
    with unrecorded():
        preprocess, initialise = vars(qml.StatePrep)["_preprocess"], qml.BasisState.__init__

        def amplitudes(state: Any, *args: Any, **kwargs: Any) -> Any:
            return np.asarray(state, object) if is_symbolic(state) else preprocess(state, *args, **kwargs)

        @functools.wraps(initialise)
        def bits(self: Any, state: Any, wires: Any, **kwargs: Any) -> None:
            if is_symbolic(state) and np.ndim(state) < 2:
                super(qml.BasisState, self).__init__(np.asarray(state, object).ravel(), wires=wires, **kwargs)
            else:
                initialise(self, state, wires, **kwargs)

        try:
            qml.StatePrep._preprocess, qml.BasisState.__init__ = staticmethod(amplitudes), bits
            yield
        finally:
            qml.StatePrep._preprocess, qml.BasisState.__init__ = preprocess, initialise


class Reader:
    """Converts operations on the wires `labels`, whose parameters are constants or symbols, into gates."""

    def __init__(self, labels: Sequence[Hashable], row: Any) -> None:
        self._places = {label: qubit for qubit, label in enumerate(labels)}
        self._row = row

    def builder(self, steps: Iterable[Part], weight_shapes: dict[str, tuple[int, ...]]) -> Builder:
        builder = Builder(qubit_count(len(self._places)), "big")
        builder.wires = tuple(self._places)
        return fill(builder, steps, self.parts_of, len(self._row), weight_shapes)

    def steps(self, operations: Sequence[Any]) -> list[Part]:
        return [Step(op, self.qubits(op.wires)) for op in operations]

    def qubits(self, wires: Any) -> tuple[int, ...]:
        if strangers := [wire for wire in wires if wire not in self._places]:
            raise InvalidInputError(f"wire {strangers[0]!r} is not one of the circuit's, {list(self._places)}")
        return tuple(self._places[wire] for wire in wires)

    def parts_of(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        if name := GATE_NAMES.get(type(op)):
            return [Gate(name, tuple(map(as_angle, op.data)), qubits)]
        if isinstance(op, qml.Identity | qml.Barrier | qml.Snapshot | qml.WireCut):
            return []
        refuse_unless_gate(op)
        refuse_if_traced(parameters_of(op))
        if isinstance(op, qml.GlobalPhase):
            return [Gate("global_phase", (-as_angle(op.data[0]),), ())]
        if isinstance(op, qml.PauliRot | qml.MultiRZ):
            word = op.hyperparameters.get("pauli_word", "Z" * len(qubits))
            return [self._rotation(as_angle(op.data[0]), dict(zip(op.wires, word, strict=True)))]
        if isinstance(op, qml.ops.Controlled):
            controls = zip(self.qubits(op.control_wires), map(bool, op.control_values), strict=True)
            return [Step(op.base, self.qubits(op.base.wires), tuple(controls))]
        if isinstance(op, qml.ops.Adjoint):
            return [Step(op.base, qubits, inverted=True)]
        if isinstance(op, qml.ops.Pow) and isinstance(op.z, numbers.Real) and float(op.z).is_integer():
            return repeated(op.base, qubits, int(float(op.z)))
        if isinstance(op, qml.ops.Exp) and getattr(op.coeff, "real", None) == 0:
            rotations = self._commuting_rotations(op.base, op.coeff.imag)
            if rotations is not None:
                return rotations
        varies = is_symbolic(parameters_of(op))
        if isinstance(op, qml.StatePrep | qml.BasisState) and varies:
            return [self._start(op, qubits)]
        if isinstance(op, qml.ops.Pow) and varies:
            raise InvalidInputError("which root a fractional power takes depends on the angle: scale the angle instead")
        # `default.qubit` prefers a matrix too, and some decompositions differ from it by a global phase.
        if op.has_matrix and not varies and 1 <= len(qubits) <= MAX_UNITARY_QUBITS:
            return [unitary_gate(matrix_of(op), reversed(qubits))]
        try:
            return self.steps(op.decomposition())
        except (qml.exceptions.DecompositionUndefinedError, TypeError) as error:
            if op.has_generator and (rotations := self._commuting_rotations(op.generator(), op.data[0])):
                return rotations
            raise InvalidInputError(f"it has neither a decomposition nor a small constant matrix: {error}") from error

    def _rotation(self, angle: Angle, letters: Mapping[Hashable, str]) -> Gate:
        word = {wire: letter for wire, letter in letters.items() if letter != "I"}
        return Gate("pauli_rotation", (angle,), self.qubits(word), word="".join(word.values()))

    def _commuting_rotations(self, generator: Any, time: Any) -> list[Gate] | None:
        """Return exp(i time generator) as a rotation for each of the generator's Pauli words, if they commute."""
        terms = pauli_sentence(generator, qml)
        scale = -2 * as_angle(time)
        rotations = [
            self._rotation(scale * as_angle(np.real_if_close(as_constant(factor))), word)
            for word, factor in terms.items()
        ]
        return rotations if _commute(rotations) else None

    def _start(self, op: Any, qubits: tuple[int, ...]) -> Start:
        values, n = op.data[0], len(self._places)
        if values.shape != self._row.shape or not all(
            isinstance(value, Expression) and value in {feature}
            for value, feature in zip(values, self._row, strict=True)
        ):
            raise InvalidInputError("its values must be the whole row, unchanged, or constants")
        if isinstance(op, qml.BasisState):
            if len(qubits) < n:
                raise InvalidInputError("it must cover all the wires; on some of them, use RY(π * bit)")
            return Start(BasisEmbedding(), range(n), qubits)
        pad, size = op.hyperparameters["pad_with"], 2 ** len(qubits)
        if len(values) > size or (len(values) < size and pad is None):
            raise InvalidInputError(f"it takes {size} values, or fewer with pad_with, but a row has {len(values)}")
        if len(qubits) == n:
            return Start(AmplitudeEmbedding(pad, op.hyperparameters["normalize"]), range(n), qubits)
        if pad and len(values) < size:
            raise InvalidInputError("it must cover all the wires, unless pad_with is 0")
        return start_on(qubits, n)


def _commute(rotations: Iterable[Gate]) -> bool:
    """Return whether Pauli rotations all commute. They do if a basis of their words does, which has few."""
    basis: list[tuple[int, int]] = []
    for gate in rotations:
        letters = list(zip(gate.qubits, gate.word, strict=True))
        x, z = (sum(1 << qubit for qubit, letter in letters if letter in kinds) for kinds in ("XY", "ZY"))
        for known_x, known_z in basis:
            # Gaussian elimination: this clears the known word's leading bit.
            x, z = min((x, z), (x ^ known_x, z ^ known_z))
        if any((x & known_z ^ z & known_x).bit_count() % 2 for known_x, known_z in basis):
            return False
        if x or z:
            basis.append((x, z))
    return True
