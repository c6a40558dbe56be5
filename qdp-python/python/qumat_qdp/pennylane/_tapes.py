"""Splits a tape's operations, at every call, into their structure and their parameters' values."""

import contextlib
import itertools
import math
import numbers
import operator
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import getval

from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import GATE_NAMES, default_wires, parameters_of, refuse_unless_gate
from qumat_qdp._circuits.observables import pauli_sentence
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import HOST_VALUES, on_host
from qumat_qdp.pennylane._matrices import (
    Matrix,
    dense_matrix,
    distance_from_unitary,
    normalised,
    small_constant_matrix,
    unpacked,
)
from qumat_qdp.pennylane._plans import Entry, Group, Labels, Leaf, Recipe, WireControls, takes_symbols
from qumat_qdp.pennylane._singular import guarded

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
_BATCHED, _TENSOR, _NUMBER = map(Leaf, Group)


class Gates:
    """Operations that the core runs in one call, as hashable `entries`, and their parameters' `values` by `Group`."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.values: tuple[list[Any], ...] = [], [], []


class Operations:
    """A tape's operations as runs of `gates`, with one of `matrices` between each run and the next."""

    def __init__(self, operations: Sequence[Any]) -> None:
        self.gates = [Gates()]
        self.matrices: list[Matrix] = []
        # The amplitudes that the wires `start_wires` begin with, with the shape (amplitudes,) or (rows, amplitudes).
        self.start: Any = None
        self.start_wires: Labels = ()
        self.keeps_norm = False
        self.wires: list[Hashable] = []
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
        sizes = {value.shape[0] for gates in self.gates for value in gates.values[Group.BATCHED]}
        sizes.update(size for matrix in self.matrices for size in matrix.entries.shape[:-2])
        if self.start is not None:
            sizes.update(self.start.shape[:-1])
        if len(sizes) > 1:
            raise InvalidInputError(f"the operations' batch sizes do not match: they include {sorted(sizes)}")
        return sizes.pop() if sizes else None

    def values(self, run: int = 0, skipped: Sequence[int] = (0, 0, 0)) -> list[Any]:
        """Return the arrays of the gates and matrices from one run on, less that run's first few of each group."""
        groups = [group[count:] for group, count in zip(self.gates[run].values, skipped, strict=True)]
        groups += [group for gates in self.gates[run + 1 :] for group in gates.values]
        return [*itertools.chain(*groups), *(matrix.entries for matrix in self.matrices[run:])]

    def _begin_with(self, op: Any) -> None:
        state = op.data[0].toarray().ravel() if getattr(op, "is_sparse", False) else op.state_vector()
        rows = () if op.batch_size is None or getattr(op, "is_sparse", False) else (op.batch_size,)
        state = unpacked(state).reshape((*rows, 2 ** len(op.wires)))
        # PennyLane skips normalising where the norm is already 1, which would leave it out of the gradient.
        normalises = op.hyperparameters.get("normalize") or op.hyperparameters.get("pad_with") is not None
        self.start, self.start_wires, self.keeps_norm = state, op.wires.labels, not normalises
        self.wires += op.wires.labels

    def _add(self, op: Any, controls: WireControls, inverted: bool) -> None:
        if type(op) in GATE_NAMES:
            gate = _gate_recipe(op, self.gates[-1].values)
            return self._keep(gate, gate[2], controls, inverted)
        refuse_unless_gate(op)
        labels = op.wires.labels
        if isinstance(op, qml.ops.Controlled):
            self.wires += op.control_wires.labels
            more = tuple(zip(op.control_wires, map(bool, op.control_values), strict=True))
            return self._add(op.base, controls + more, inverted)
        if isinstance(op, qml.ops.Adjoint):
            return self._add(op.base, controls, not inverted)
        if isinstance(op, qml.Projector):
            return self._keep_matrix(Matrix(dense_matrix(op), labels, controls, inverted, postselects=not controls))
        if isinstance(op, qml.Snapshot):
            return None
        if isinstance(op, qml.MottonenStatePreparation) and is_traced(op.data):
            # Its angles are singular in the amplitudes wherever one of them is 0.
            amplitudes = unpacked(op.data[0])
            if not inverted and set(labels).isdisjoint(self.wires):
                return self._keep_matrix(Matrix(normalised(amplitudes)[..., None], labels, controls, False))
            return self._add_parts(type(op)(guarded(amplitudes), op.wires), controls, inverted)
        return self._add_other(op, controls, inverted)

    def _add_other(self, op: Any, controls: WireControls, inverted: bool) -> None:
        labels = op.wires.labels
        values: tuple[list[Any], ...] = [], [], []
        if (recipe := _recipe(op, values)) and takes_symbols(recipe, labels):
            for group, more_values in zip(self.gates[-1].values, values, strict=True):
                group += more_values
            return self._keep(recipe, labels, controls, inverted)
        if type(op) is qml.ops.Exp and isinstance(op.base, qml.ops.SProd):
            # The i of exp(-i t H) may be in either factor.
            return self._add(qml.ops.Exp(op.base.base, op.coeff * op.base.scalar), controls, inverted)
        if type(op) is qml.ops.Evolution and (base := _without_hamiltonians(op.base)) is not op.base:
            return self._add(qml.ops.Evolution(base, op.data[0]), controls, inverted)
        if type(op) is qml.ops.Exp and (time := _time(op.coeff)) is not None:
            return self._add(qml.ops.Evolution(op.base, time), controls, inverted)
        if (matrix := small_constant_matrix(op)) is None:
            return self._add_parts(op, controls, inverted)
        if matrix.ndim == 2 and distance_from_unitary(matrix) <= 1e-6:
            return self._keep((qml.QubitUnitary, (), (labels, matrix.tobytes())), labels, controls, inverted)
        return self._keep_matrix(Matrix(dense_matrix(op), labels, controls, inverted))

    def _add_parts(self, op: Any, controls: WireControls, inverted: bool) -> None:
        parts, before = _decomposition(op), (len(self.matrices), [*map(len, self.gates[-1].values)])
        if parts is None:
            self._keep_matrix(Matrix(dense_matrix(op), op.wires.labels, controls, inverted))
        for part in reversed(parts or []) if inverted else parts or []:
            self._add(part, controls, inverted)
        self.wires += op.wires.labels
        if parts != [] and is_traced(parameters_of(op)) and not is_traced(self.values(*before)):
            raise InvalidInputError(f"PennyLane's decomposition of {op.name} loses the gradient of its parameters")

    def _keep(self, recipe: Recipe, labels: Labels, controls: WireControls, inverted: bool) -> None:
        self.gates[-1].entries.append((recipe, controls, inverted))
        self.wires += labels

    def _keep_matrix(self, matrix: Matrix) -> None:
        self.matrices.append(matrix)
        self.gates.append(Gates())
        self.wires += matrix.wires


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
            value = unpacked(value)
        if not (axes := getattr(value, "ndim", 0)):
            leaf = _NUMBER if isinstance(value, HOST_VALUES) else _TENSOR
        elif axes == 1:
            leaf = _BATCHED
        else:
            raise InvalidInputError(f"an angle is a number or a batch of them, got the shape {tuple(value.shape)}")
        values[leaf.group].append(value)
        leaves.append(leaf)
    return type(op), tuple(leaves), op.wires.labels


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
    value = unpacked(value)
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


def _decomposition(op: Any) -> list[Any] | None:
    """Return simpler operations, whose parameters PennyLane works out from the values, or None to use the matrix."""
    varies = is_traced(op.data)
    if isinstance(op, qml.BasisState) and not varies:
        # U3(π, 0, π) is X, and this way all bits have one plan.
        angles = math.pi * on_host(op.data[0])
        return [qml.U3(angle, 0.0, angle, wire) for angle, wire in zip(angles, op.wires, strict=True)]
    if isinstance(op, qml.GlobalPhase):
        # Its decomposition is empty.
        raise InvalidInputError("an angle must be a real number, or a batch of them")
    if isinstance(op, qml.QubitUnitary) or (varies and isinstance(op, _MATRICES)):
        return None
    if type(op) is qml.ops.Evolution and op.base.pauli_rep is None and not is_traced(op.base.data):
        with contextlib.suppress(InvalidInputError):
            words = {word: np.real_if_close(factor) for word, factor in pauli_sentence(op.base, qml).items()}
            return [qml.ops.Evolution(qml.pauli.PauliSentence(words).operation(), op.data[0])]
    if isinstance(op, qml.ops.Exp):
        return None
    if op.has_decomposition:
        return list(op.decomposition())
    return [qml.ops.Evolution(op.generator(), -op.data[0])] if op.has_generator else None
