"""Splits a tape's operations, at every call, into their structure and their parameters' values."""

import itertools
import math
import numbers
import operator
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import getval

from qumat_qdp._circuits.from_pennylane import GATE_NAMES, default_wires, refuse_unless_gate
from qumat_qdp._circuits.observables import pauli_sentence
from qumat_qdp._circuits.program import MAX_UNITARY_QUBITS
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import HOST_VALUES, is_traced, on_host
from qumat_qdp.pennylane._plans import Entry, Group, Labels, Leaf, Recipe, WireControls, takes_symbols

# The operations whose parameters are arrays of angles. Any other array may decide which gates there are.
_TEMPLATES = frozenset(
    {
        qml.AllSinglesDoubles,
        qml.AngleEmbedding,
        qml.ArbitraryStatePreparation,
        qml.ArbitraryUnitary,
        qml.BasicEntanglerLayers,
        qml.GateFabric,
        qml.IQPEmbedding,
        qml.ParticleConservingU1,
        qml.ParticleConservingU2,
        qml.QAOAEmbedding,
        qml.RandomLayers,
        qml.SimplifiedTwoDesign,
        qml.StronglyEntanglingLayers,
        qml.UCCSD,
        qml.kUpCCGSD,
    }
)
# These take a batch of weights, but do not declare how many axes one set has.
_AXES = {qml.BasicEntanglerLayers: (2,), qml.StronglyEntanglingLayers: (3,)}
# The gradients of their decompositions are singular at some matrices, or right only to first order.
_MATRICES = (qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.SpecialUnitary, qml.BlockEncode)
# A matrix on n wires decomposes into about 4**n gates.
_MAX_MATRIX_WIRES = 8
_BATCHED, _TENSOR, _NUMBER = map(Leaf, Group)


class Operations:
    """A tape's operations as hashable `entries`, and the `values` of their parameters by `Group`."""

    def __init__(self, operations: Sequence[Any]) -> None:
        self.entries: list[Entry] = []
        self.values: tuple[list[Any], ...] = [], [], []
        # The amplitudes that the wires `start_wires` begin with, with the shape (amplitudes,) or (rows, amplitudes).
        self.start: Any = None
        self.start_wires: Labels = ()
        self.wires: list[Hashable] = []
        # The entries that are a matrix for each row, by their position. Such rows cannot share a circuit.
        self.matrices: dict[int, Any] = {}
        for position, op in enumerate(operations):
            try:
                if position or not isinstance(op, qml.operation.StatePrepBase) or isinstance(op, qml.BasisState):
                    self._add(op, (), False)
                else:
                    self._begin_with(op)
            except InvalidInputError as error:
                raise InvalidInputError(f"operation {position}, {op.name}: {error}") from None

    def batch_size(self) -> int | None:
        """Return the number of rows, or None if no parameter is batched."""
        sizes = {value.shape[0] for value in self.values[Group.BATCHED]}
        sizes.update(map(len, self.matrices.values()))
        if self.start is not None:
            sizes.update(self.start.shape[:-1])
        if len(sizes) > 1:
            raise InvalidInputError(f"the operations' batch sizes do not match: they include {sorted(sizes)}")
        return sizes.pop() if sizes else None

    def entries_of(self, row: int) -> tuple[Entry, ...]:
        """Return the entries with this row's matrices."""
        entries = list(self.entries)
        for position, matrices in self.matrices.items():
            (_, _, (labels, _)), controls, inverted = entries[position]
            entries[position] = _matrix_recipe(matrices[row], labels), controls, inverted
        return tuple(entries)

    def _begin_with(self, op: Any) -> None:
        state = op.data[0].toarray().ravel() if getattr(op, "is_sparse", False) else op.state_vector()
        rows = () if op.batch_size is None or getattr(op, "is_sparse", False) else (op.batch_size,)
        self.start, self.start_wires = state.reshape((*rows, 2 ** len(op.wires))), op.wires.labels
        self.wires += op.wires.labels

    def _add(self, op: Any, controls: WireControls, inverted: bool) -> None:
        if type(op) in GATE_NAMES:
            gate = _gate_recipe(op, self.values)
            return self._keep(gate, gate[2], controls, inverted)
        refuse_unless_gate(op)
        if isinstance(op, qml.ops.Controlled):
            self.wires += op.control_wires.labels
            more = tuple(zip(op.control_wires, map(bool, op.control_values), strict=True))
            return self._add(op.base, controls + more, inverted)
        if isinstance(op, qml.ops.Adjoint):
            return self._add(op.base, controls, not inverted)
        if isinstance(op, qml.Projector):
            raise InvalidInputError("it is not unitary, and QDP does not run postselection")
        if isinstance(op, qml.Snapshot):
            return None
        labels = op.wires.labels
        values: tuple[list[Any], ...] = [], [], []
        if (recipe := _recipe(op, values)) and takes_symbols(recipe, labels):
            for group, more_values in zip(self.values, values, strict=True):
                group += more_values
            return self._keep(recipe, labels, controls, inverted)
        if type(op) is qml.ops.Exp and isinstance(op.base, qml.ops.SProd):
            # The i of exp(-i t H) may be in either factor.
            return self._add(qml.ops.Exp(op.base.base, op.coeff * op.base.scalar), controls, inverted)
        if type(op) is qml.ops.Evolution and (base := _without_hamiltonians(op.base)) is not op.base:
            return self._add(qml.ops.Evolution(base, op.data[0]), controls, inverted)
        if type(op) is qml.ops.Exp and (time := _time(op.coeff)) is not None:
            return self._add(qml.ops.Evolution(op.base, time), controls, inverted)
        if (matrix := _constant_matrix(op, MAX_UNITARY_QUBITS)) is not None:
            if matrix.ndim > 2:
                self.matrices[len(self.entries)] = matrix
            return self._keep(_matrix_recipe(matrix, labels), labels, controls, inverted)
        return self._add_parts(op, controls, inverted)

    def _add_parts(self, op: Any, controls: WireControls, inverted: bool) -> None:
        self.wires += op.wires.labels
        parts, counts = _decomposition(op), [*map(len, self.values)]
        for part in reversed(parts) if inverted else parts:
            self._add(part, controls, inverted)
        added = (value for group, count in zip(self.values, counts, strict=True) for value in group[count:])
        if parts and any(map(is_traced, op.data)) and not any(map(is_traced, added)):
            raise InvalidInputError(f"PennyLane's decomposition of {op.name} loses the gradient of its parameters")

    def _keep(self, recipe: Recipe, labels: Labels, controls: WireControls, inverted: bool) -> None:
        self.entries.append((recipe, controls, inverted))
        self.wires += labels


def wires_to_simulate(tape: Any, with_gates: Iterable[Hashable], device_wires: Any) -> Labels:
    """Return the wires in the order of the state's bits. Unused ones are left out, unless all wires are measured."""
    used = dict.fromkeys(itertools.chain(with_gates, *(item.wires.labels for item in tape.measurements)))
    measures_all = any(item.obs is None and not item.wires for item in tape.measurements)
    if not device_wires:
        return tuple(dict.fromkeys([*default_wires(tape), *used]) if measures_all else used) or (0,)
    if strangers := used.keys() - device_wires.labels:
        raise qml.exceptions.WireError(f"the circuit has wires that the device lacks: {strangers}")
    return tuple(wire for wire in device_wires.labels if measures_all or wire in used) or (device_wires[0],)


def _gate_recipe(op: Any, values: Sequence[list[Any]]) -> Recipe:
    leaves = []
    for value in op.data:
        if type(value) is np.ndarray:
            value = _unpacked(value)
        if not (axes := getattr(value, "ndim", 0)):
            leaf = _NUMBER if isinstance(value, HOST_VALUES) else _TENSOR
        elif axes == 1:
            leaf = _BATCHED
        else:
            raise InvalidInputError(f"an angle is a number or a batch of them, got the shape {tuple(value.shape)}")
        values[leaf.group].append(value)
        leaves.append(leaf)
    return type(op), tuple(leaves), op.wires.labels


def _unpacked(value: Any) -> Any:
    """PennyLane makes an array of objects out of a list of autograd's boxes."""
    if type(value) is not np.ndarray or value.dtype != object:
        return value
    return qml.math.stack([_unpacked(item) for item in value]) if value.ndim else value.item()


def _matrix_recipe(matrix: Any, labels: Labels) -> Recipe:
    return qml.QubitUnitary, (), (labels, matrix.tobytes())


def _recipe(op: Any, values: Sequence[list[Any]]) -> Recipe | None:
    """Return an operation's recipe and add its parameters to `values`, or None if a recipe could miss a change."""
    if type(op) in GATE_NAMES:
        return _gate_recipe(op, values)
    is_random = op.hyperparameters.get("seed", 0) is None
    if not _is_plain(type(op)) or is_random or isinstance(op, _MATRICES):
        return None
    data, metadata = op._flatten()
    if not _is_plain(metadata):
        return None
    children = []
    for item in data:
        child = _recipe(item, values) if isinstance(item, qml.operation.Operator) else _leaf(op, item, values)
        if child is None:
            return None
        children.append(child)
    return type(op), tuple(children), metadata


def _leaf(op: Any, value: Any, values: Sequence[list[Any]]) -> Leaf | None:
    axes = 0
    if type(op) in _TEMPLATES:
        pairs = zip(op.data, _AXES.get(type(op)) or op.ndim_params, strict=True)
        axes = next((axes for own, axes in pairs if own is value), -2)
    value = _unpacked(value)
    dtype, shape = str(getattr(value, "dtype", "")).removeprefix("torch."), tuple(getattr(value, "shape", ()))
    if not (dtype.startswith(("float", "bfloat", "int", "uint")) or isinstance(getval(value), int | float)):
        return None
    if len(shape) == axes:
        leaf = Leaf(Group.NUMBERS if isinstance(value, HOST_VALUES) else Group.TENSORS, shape)
    elif len(shape) == axes + 1 and (type(op) in _AXES or op.batch_size == shape[0]):
        leaf = Leaf(Group.BATCHED, shape[1:])
    else:
        return None
    values[leaf.group].append(value)
    return leaf


def _is_plain(value: Any) -> bool:
    """Return whether a value is immutable and compared exactly. Operators are not, and users' classes may hold more."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    if isinstance(value, type):
        return value.__module__.startswith("pennylane.")
    return value is None or isinstance(value, str | qml.wires.Wires | numbers.Number | np.bool_)


def _without_hamiltonians(op: Any) -> Any:
    """Return an operator with a plain sum for each `qml.Hamiltonian`, whose lists have no recipe, or else itself."""
    if isinstance(op, qml.ops.SProd):
        base = _without_hamiltonians(op.base)
        return op if base is op.base else qml.ops.SProd(op.scalar, base)
    if not isinstance(op, qml.ops.Sum):
        return op
    operands = [*map(_without_hamiltonians, op.operands)]
    is_same = type(op) is qml.ops.Sum and all(map(operator.is_, operands, op.operands))
    return op if is_same else qml.ops.Sum(*operands) if len(operands) > 1 else operands[0] if operands else 0 * qml.I()


def _time(coefficient: Any) -> Any:
    """Return the t of a coefficient -it, or None if it has a real part."""
    real, time = qml.math.real(coefficient), -qml.math.imag(coefficient)
    if qml.math.is_abstract(coefficient):
        return qml.math.where(real == 0, time, np.nan)
    return None if qml.math.any(real != 0) else time


def _constant_matrix(op: Any, most_wires: int) -> Any:
    """Return a small operation's matrix if no gradient passes through it. `default.qubit` prefers a matrix too."""
    if not (op.has_matrix or op.has_sparse_matrix) or not 1 <= len(op.wires) <= most_wires:
        return None
    if any(map(is_traced, op.data)):
        return None
    matrix = op.matrix() if op.has_matrix else op.sparse_matrix().toarray()
    return None if is_traced(matrix) else np.asarray(on_host(matrix), np.complex128)


def _decomposition(op: Any) -> Sequence[Any]:
    """Return simpler operations, whose parameters PennyLane works out from the values, gradients included."""
    varies = any(map(is_traced, op.data))
    if isinstance(op, qml.BasisState) and not varies:
        # U3(π, 0, π) is X, and this way all bits have one plan.
        angles = math.pi * on_host(op.data[0])
        return [qml.U3(angle, 0.0, angle, wire) for angle, wire in zip(angles, op.wires, strict=True)]
    if isinstance(op, qml.GlobalPhase):
        # Its decomposition is empty.
        raise InvalidInputError("an angle must be a real number, or a batch of them")
    if varies and isinstance(op, _MATRICES):
        raise InvalidInputError(
            "its matrix is trainable or traced, and QDP takes only constant ones: write it as rotations, such as Rot "
            "or ArbitraryUnitary"
        )
    if isinstance(op, qml.ops.Exp):
        if op.base.pauli_rep is None and not any(map(is_traced, op.base.data)) and type(op) is qml.ops.Evolution:
            words = {word: np.real_if_close(factor) for word, factor in pauli_sentence(op.base, qml).items()}
            return [qml.ops.Evolution(qml.pauli.PauliSentence(words).operation(), op.data[0])]
    elif op.has_decomposition:
        return list(op.decomposition())
    elif op.has_generator:
        return [qml.ops.Evolution(op.generator(), -op.data[0])]
    if (matrix := _constant_matrix(op, _MAX_MATRIX_WIRES)) is not None and not isinstance(op, qml.QubitUnitary):
        return [qml.QubitUnitary(matrix, op.wires)]
    advice = ": for terms that do not commute, use TrotterProduct" if isinstance(op, qml.ops.Exp) else ""
    raise InvalidInputError(
        f"it has neither a decomposition nor a constant matrix on up to {_MAX_MATRIX_WIRES} wires{advice}"
    )
