"""Traces a PennyLane quantum function with symbols, and reads its tape."""

import copy
import numbers
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import autoray
import numpy as np
import pennylane as qml

from qumat_qdp._arguments import MAX_QUBITS, circuit_qubit_count, flag, whole_number
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS, Builder, Dropped, Gate, prepare_gate, unitary_gate
from qumat_qdp._circuits.channels import kraus_gate
from qumat_qdp._circuits.constants import as_constant, refuse_if_traced
from qumat_qdp._circuits.expressions import Angle, Expression, Imaginary, as_angle, features, weights
from qumat_qdp._circuits.importing import Part, Start, Step, fill, repeated
from qumat_qdp._circuits.observables import observables_of, pauli_sentence
from qumat_qdp._circuits.pennylane_channels import (
    CHANNELS,
    Bits,
    ReadoutError,
    channel_gate,
    mixed_state_parts,
    settings_of,
)
from qumat_qdp._circuits.pennylane_noise import with_noise_of
from qumat_qdp._circuits.pennylane_tracing import is_symbolic, tracing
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
# The operations that are given as a matrix. Their decompositions are slow, and have singular gradients.
MATRICES = (qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.SpecialUnitary, qml.BlockEncode)
# Any other constant operation is its matrix on up to this many wires, and otherwise its decomposition.
FEW_WIRES = 4
# These rotate between two basis states, 01 and 10 or 0011 and 1100, as this gate does by this multiple of their angle.
_EXCHANGES = {qml.SingleExcitation: ("ry", 1), qml.DoubleExcitation: ("ry", 1), qml.IsingXY: ("rx", -1)}
# These do nothing to a wire.
IDLE = (qml.Identity, qml.Barrier, qml.Snapshot, qml.WireCut)


def imported(function: Any, num_features: int, weight_shapes: Mapping[str, Any], wires: Any) -> Builder:
    """Return the builder of `Circuit.from_pennylane`."""
    if not callable(function) or not isinstance(weight_shapes, Mapping):
        raise InvalidInputError("from_pennylane takes a quantum function or a QNode, and a dict of the weights' shapes")
    qnode = function if isinstance(function, qml.QNode) else None
    if qnode is not None:
        function, wires = qnode.func, qnode.device.wires if wires is None else wires
    row = features(num_features) if whole_number("num_features", num_features, 0) else np.empty(0, object)
    shapes = {name: _shape(shape) for name, shape in weight_shapes.items()}
    arguments = weight_arguments(shapes, SymbolArray)
    with tracing():
        tape = qml.tape.make_qscript(function)(row.copy().view(SymbolArray), **arguments)
        tape = tape if qnode is None else with_noise_of(qnode, tape)
        labels = default_wires(tape) if wires is None else _labels(wires)
        reader = Reader(labels, row)
        builder = reader.builder(reader.tape_steps(tape.operations, qnode), shapes)
        if expectations := [item for item in tape.measurements if _is_expectation(item)]:
            observables = [item.obs if item.mv is None else reader.bits.words(item.mv) for item in expectations]
            builder.observables = observables_of(builder, observables)
        builder.dropped = tuple(
            _dropped(item, reader, labels) for item in tape.measurements if not _is_expectation(item)
        )
    return builder


def _is_expectation(item: Any) -> bool:
    return isinstance(item, qml.measurements.ExpectationMP)


def _dropped(item: Any, reader: "Reader", labels: Sequence[Hashable]) -> Dropped:
    if not isinstance(item, qml.measurements.ProbabilityMP | qml.measurements.SampleMP | qml.measurements.CountsMP):
        return repr(item), None
    if item.mv is None:
        return repr(item), reader.qubits(item.wires or labels) if item.obs is None else ()
    values = item.mv if isinstance(item.mv, list) else [item.mv]
    bits = tuple(len(labels) + bit for value in values for bit in reader.bits.of(value))
    return repr(item), () if any(value.has_processing for value in values) else bits


def weight_arguments(shapes: Mapping[str, tuple[int, ...]], kind: type[SymbolArray]) -> dict[str, Any]:
    """Return the symbols of each block of weights, as a quantum function takes them."""
    blocks = {name: weights(*shape, name=name) for name, shape in shapes.items()}
    return {name: block.view(kind) if block.ndim else block.item() for name, block in blocks.items()}


def refuse_if_foreign(op: Any) -> None:
    """Refuse by name an operation that is outside QDP's scope."""
    if isinstance(op, qml.ops.PauliMeasure):
        raise InvalidInputError("QDP measures one wire at a time: change the basis, and use qml.measure")


def with_readout_errors(operations: Sequence[Any], labels: Iterable[Hashable], probability: float | None) -> list[Any]:
    """Return the operations with each wire's readout error, which comes before its first measurement."""
    if not probability:
        return list(operations)
    result, exact = [], dict.fromkeys(labels, True)
    for op in operations:
        if isinstance(op, qml.ops.MidMeasure) and exact.pop(op.wires[0], False):
            result.append(ReadoutError(probability, wires=op.wires))
        result.append(op)
    return result + [ReadoutError(probability, wires=[wire]) for wire in exact]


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
    labels = tuple(wires) if np.iterable(wires) else tuple(range(circuit_qubit_count(wires)))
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


class Preparation(NamedTuple):
    """Amplitudes for wires that nothing has touched. A start would touch them all, so it suits only a lone one."""

    op: Any
    name: str
    may_start: bool


class Reader:
    """Converts operations on the wires `labels`, whose parameters are constants or symbols, into gates.

    If the circuit `stays_pure`, some take a form that is quicker on a state vector and slower on a mixed state.
    """

    def __init__(self, labels: Sequence[Hashable], row: Any, stays_pure: bool = False) -> None:
        self._places = {label: qubit for qubit, label in enumerate(labels)}
        self._row, self.stays_pure = row, stays_pure
        self.bits = Bits()

    def builder(self, steps: Iterable[Part], weight_shapes: dict[str, tuple[int, ...]]) -> Builder:
        builder = Builder(circuit_qubit_count(len(self._places)), "big")
        builder.wires = tuple(self._places)
        return fill(builder, steps, self.parts_of, len(self._row), weight_shapes)

    def steps(self, operations: Sequence[Any]) -> list[Part]:
        return [Step(op, self.qubits(op.wires)) for op in operations]

    def tape_steps(self, operations: Sequence[Any], qnode: Any = None) -> list[Part]:
        """As `steps`, for all of a circuit's operations, with the readout error of a QNode's device."""
        probability = None if qnode is None else getattr(qnode.device, "readout_err", None)
        touched: set[Hashable] = set()
        steps: list[Part] = []
        kinds = qml.StatePrep | qml.MottonenStatePreparation
        is_alone = sum(isinstance(op, kinds) for op in operations) == 1
        for op in with_readout_errors(operations, self._places, probability):
            prepares = isinstance(op, kinds) and touched.isdisjoint(op.wires)
            steps.append(
                Step(Preparation(op, op.name, is_alone and not steps) if prepares else op, self.qubits(op.wires))
            )
            touched.update(() if isinstance(op, IDLE) else op.wires)
        return steps

    def qubits(self, wires: Any) -> tuple[int, ...]:
        if strangers := [wire for wire in wires if wire not in self._places]:
            raise InvalidInputError(f"wire {strangers[0]!r} is not one of the circuit's, {list(self._places)}")
        return tuple(self._places[wire] for wire in wires)

    def parts_of(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        if name := GATE_NAMES.get(type(op)):
            return [Gate(name, tuple(map(as_angle, op.data)), qubits)]
        if isinstance(op, IDLE):
            return []
        if isinstance(op, Preparation):
            return self._prepared(op.op, qubits, op.may_start)
        refuse_if_foreign(op)
        refuse_if_traced(parameters_of(op))
        if (parts := self._mixing_parts(op, qubits)) is not None:
            return parts
        if self.stays_pure and type(op) in _EXCHANGES:
            name, sign = _EXCHANGES[type(op)]
            return _exchange(name, as_angle(op.data[0]) if sign > 0 else -as_angle(op.data[0]), qubits)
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
        if isinstance(op, qml.StatePrep) and varies:
            raise InvalidInputError("amplitudes that vary must come before all gates on their wires")
        if isinstance(op, qml.BasisState) and varies:
            return [self._bits_start(op, qubits)]
        if type(op) is qml.QubitUnitary and varies:
            return [unitary_gate(np.stack([op.data[0], np.zeros(op.data[0].shape)], -1), reversed(qubits))]
        if isinstance(op, qml.ops.Pow) and varies:
            raise InvalidInputError("which root a fractional power takes depends on the angle: scale the angle instead")
        # `default.qubit` prefers a matrix too, and some decompositions differ from it by a global phase.
        most_wires = MAX_UNITARY_QUBITS if isinstance(op, MATRICES) else FEW_WIRES
        if op.has_matrix and not varies and 1 <= len(qubits) <= most_wires:
            return [unitary_gate(matrix_of(op), reversed(qubits))]
        try:
            return self.steps(op.decomposition())
        except (qml.exceptions.DecompositionUndefinedError, TypeError) as error:
            if op.has_generator and (rotations := self._commuting_rotations(op.generator(), op.data[0])):
                return rotations
            raise InvalidInputError(f"it has neither a decomposition nor a small constant matrix: {error}") from error

    def _mixing_parts(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part] | None:
        """Return the parts of a measurement, of what depends on one, or of noise."""
        if isinstance(op, qml.ops.MidMeasure):
            self.bits.add(op)
            postselect = None if op.postselect is None else flag("postselect", op.postselect)
            return [Gate("measure", (), qubits, postselect=postselect), *[Gate("reset", (), qubits)] * bool(op.reset)]
        if isinstance(op, qml.ops.Conditional):
            return [Step(op.base, qubits, when=branch) for branch in self.bits.branches(op.meas_val)]
        if type(op) in CHANNELS:
            return [channel_gate(type(op), [*map(as_angle, op.data), *settings_of(op)], qubits)]
        if not isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix):
            return None
        if is_symbolic(op.data):
            raise InvalidInputError("its matrices must be constants: to train them, use the device qdp")
        if isinstance(op, qml.QubitDensityMatrix):
            return self.steps(mixed_state_parts(op))
        return [kraus_gate(op.kraus_matrices(), [*reversed(qubits)])]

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

    def _is_the_row(self, values: Any) -> bool:
        return values.shape == self._row.shape and all(
            isinstance(value, Expression) and value in {feature}
            for value, feature in zip(values, self._row, strict=True)
        )

    def _bits_start(self, op: Any, qubits: tuple[int, ...]) -> Start:
        if not self._is_the_row(op.data[0]):
            raise InvalidInputError("its values must be the whole row, unchanged, or constants")
        if len(qubits) < len(self._places):
            raise InvalidInputError("it must cover all the wires; on some of them, use RY(π * bit)")
        return Start(BasisEmbedding(), range(len(qubits)), qubits)

    def _prepared(self, op: Any, qubits: tuple[int, ...], may_start: bool) -> Sequence[Part]:
        refuse_if_traced(op.data)
        if isinstance(op, qml.StatePrep) and not is_symbolic(op.data):
            # This checks the norm.
            (op,) = op.decomposition()
        values, n = op.data[0], len(self._places)
        pad, size = op.hyperparameters.get("pad_with"), 2 ** len(qubits)
        if values.ndim != 1:
            raise InvalidInputError(f"it takes one row of amplitudes, got the shape {tuple(values.shape)}")
        if len(values) > size or (len(values) < size and pad is None):
            raise InvalidInputError(f"it takes {size} values, or fewer with pad_with, but got {len(values)}")
        padding = [complex(pad)] * (size - len(values)) if pad else []
        if may_start and n <= MAX_QUBITS and isinstance(op, qml.StatePrep) and self._is_the_row(values):
            if len(qubits) == n:
                return [Start(AmplitudeEmbedding(pad, op.hyperparameters["normalize"]), range(n), qubits)]
            if not padding:
                return [start_on(qubits, n)]
        if is_symbolic(values):
            values = np.array([*([value, 0.0] for value in values), *([z.real, z.imag] for z in padding)], object)
        return [prepare_gate(values, reversed(qubits))]


def _exchange(name: str, angle: Angle, qubits: tuple[int, ...]) -> list[Gate]:
    """Return a rotation from the state whose later half of `qubits` is 1 to its complement."""
    first, *others = qubits
    # After these the two states differ only in the first qubit.
    flips = [Gate("cx", (), (first, qubit)) for qubit in others]
    controls = tuple((qubit, place >= len(qubits) // 2) for place, qubit in enumerate(others, 1))
    return [*flips, Gate(name, (angle,), (first,), controls), *flips]


def _commute(rotations: Sequence[Gate]) -> bool:
    """Return whether Pauli rotations all commute. They do if a basis of their words does, which has few."""
    factors = {factor for gate in rotations for factor in zip(gate.qubits, gate.word, strict=True)}
    if len(factors) == len(dict(factors)):
        # Each qubit has one letter throughout.
        return True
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
