"""Splits a tape's operations, at every call, into their structure and their parameters' values."""

import enum
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pennylane as qml

from qumat_qdp._arguments import flag
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import (
    FEW_WIRES,
    GATE_NAMES,
    IDLE,
    MATRICES,
    default_wires,
    parameters_of,
    refuse_if_foreign,
)
from qumat_qdp._circuits.pennylane_channels import (
    CHANNELS,
    TOLERANCE,
    Bits,
    ReadoutError,
    Reset,
    checked_density_matrix,
    is_noise,
    mixed_state_parts,
    settings_of,
    unitary_from,
)
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._constants import offer_of
from qumat_qdp.pennylane._decompositions import parts_of, time_of, without_hamiltonians
from qumat_qdp.pennylane._libraries import on_host, values_if_known
from qumat_qdp.pennylane._matrices import (
    Matrix,
    dense_matrix,
    distance_from_unitary,
    has_matrix,
    in_parts,
    nearest_unitary,
    unpacked,
)
from qumat_qdp.pennylane._mixtures import Spare, dilation, purifications
from qumat_qdp.pennylane._plans import PLAIN, Entry, Group, Labels, Leaf, Recipe, Scope, takes_symbols
from qumat_qdp.pennylane._recipes import ROTATIONS, gate_recipe, recipe_of
from qumat_qdp.pennylane._singular import guarded

_MOST_KRAUS_WIRES = 3
# How far from unitary a matrix that was worked out in single precision may be. The core takes twice this.
_SINGLE_TOLERANCE = 5e-5


class Gates:
    """Operations that the core runs in one call, as hashable `entries`, and their parameters' `values` by `Group`."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.values: tuple[list[Any], ...] = [], [], []
        # For each unitary matrix its bytes, if it could be a constant.
        self.constants: list[bytes | None] = []


class Postselection(enum.Enum):
    """Who keeps only the outcomes that are wanted."""

    CORE = enum.auto()
    # Whoever reads the draws, by `Operations.postselected`.
    CALLER = enum.auto()
    # The caller's library applies each `Projector` to the states.
    LIBRARY = enum.auto()


class Operations:
    """A tape's operations as runs of `gates`, with one of `matrices` between each run and the next."""

    def __init__(self, operations: Sequence[Any], postselection: Postselection = Postselection.CORE) -> None:
        self.gates = [Gates()]
        self.matrices: list[Matrix] = []
        # The amplitudes that the wires `start_wires` begin with, with the shape (amplitudes,) or (rows, amplitudes).
        self.start: Any = None
        self.start_wires: Labels = ()
        # The first amplitudes, if PennyLane does not normalise them.
        self.unnormalised: Any = None
        self.has_noise = False
        self.bits = Bits()
        # The value that is wanted of each postselected bit.
        self.postselected: dict[int, bool] = {}
        # The results are linear in each trained density matrix. For each there is a group, a place among its values,
        # and the values whose results add up to that matrix's, with their factors.
        self.sums: list[tuple[Group, int, list[tuple[Any, Any]]]] = []
        self.spares: list[Spare] = []
        self.postselection = postselection
        self._operations = operations
        self._scratch: list[Spare] = []
        self._touched: list[Hashable] = []
        self._idle: list[Hashable] = []
        for position, op in enumerate(operations):
            try:
                if position or not isinstance(op, qml.operation.StatePrepBase) or isinstance(op, qml.BasisState):
                    self._add(op, PLAIN)
                else:
                    self._begin_with(op)
            except InvalidInputError as error:
                raise InvalidInputError(f"operation {position}, {op.name}: {error}") from None
        if self.sums and self.postselected:
            raise InvalidInputError(
                "a QubitDensityMatrix that is trained or traced cannot be followed by postselection"
            )

    @property
    def wires(self) -> list[Hashable]:
        """The tape's wires that the operations are on."""
        wires = self._touched + self._idle
        return [wire for wire in wires if not isinstance(wire, Spare)] if self.spares else wires

    @property
    def is_mixed(self) -> bool:
        """Whether the state may be mixed."""
        return self.has_noise or self.bits.count > 0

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
        self.start, self.start_wires, self.unnormalised = state, op.wires.labels, None if normalises else state
        self._touched += op.wires.labels

    def _add(self, op: Any, scope: Scope) -> None:
        if type(op) in GATE_NAMES:
            gate = gate_recipe(op, self.gates[-1].values)
            return self._keep(gate, gate[2], scope)
        if type(op) in ROTATIONS and self._keeps_whole(op, scope):
            return None
        labels = op.wires.labels
        if type(op) in CHANNELS:
            self.has_noise = self.has_noise or type(op) is not ReadoutError
            leaves = gate_recipe(op, self.gates[-1].values)[1]
            return self._keep((type(op), leaves, (labels, *settings_of(op))), labels, scope)
        if isinstance(op, IDLE):
            return self._idle.extend(() if isinstance(op, qml.Snapshot) else labels)
        refuse_if_foreign(op)
        if isinstance(op, qml.ops.Controlled):
            self._touched += op.control_wires.labels
            more = tuple(zip(op.control_wires, map(bool, op.control_values), strict=True))
            return self._add(op.base, scope._replace(controls=scope.controls + more))
        if isinstance(op, qml.ops.Adjoint):
            return self._add(op.base, scope._replace(inverted=not scope.inverted))
        if isinstance(op, qml.ops.Conditional):
            self._idle += labels
            for branch in self.bits.branches(op.meas_val):
                self._add(op.base, scope._replace(when=scope.when + branch))
            return None
        if isinstance(op, qml.ops.MidMeasure):
            self._measure(labels, op.postselect, scope, op)
            return self._keep((Reset, (), (labels,)), labels, scope) if op.reset else None
        if isinstance(op, qml.operation.Channel):
            return self._add_kraus([*map(unpacked, op.kraus_matrices())], labels, scope)
        if isinstance(op, qml.QubitDensityMatrix):
            return self._add_density_matrix(op, scope)
        if isinstance(op, qml.Projector):
            return self._add_projector(op, scope)
        if isinstance(op, qml.MottonenStatePreparation):
            amplitudes = unpacked(op.data[0])
            if not (scope.inverted or self.matrices) and set(labels).isdisjoint(self._touched):
                return self._prepare(amplitudes, labels, scope)
            # Its angles are singular in the amplitudes wherever one of them is 0.
            return self._add_parts(type(op)(guarded(amplitudes), op.wires) if is_traced(op.data) else op, scope)
        return self._add_other(op, scope)

    def _add_other(self, op: Any, scope: Scope) -> None:
        labels = op.wires.labels
        if type(op) is qml.QubitUnitary:
            return self._add_matrix(op, scope)
        if is_noise(op) or isinstance(op, qml.StatePrep):
            return self._add_parts(op, scope)
        if self._keeps_whole(op, scope):
            return None
        if type(op) is qml.ops.Exp and isinstance(op.base, qml.ops.SProd):
            # The i of exp(-i t H) may be in either factor.
            return self._add(qml.ops.Exp(op.base.base, op.coeff * op.base.scalar), scope)
        if type(op) is qml.ops.Evolution and (base := without_hamiltonians(op.base)) is not op.base:
            return self._add(qml.ops.Evolution(base, op.data[0]), scope)
        if type(op) is qml.ops.Exp and (time := time_of(op.coeff)) is not None:
            return self._add(qml.ops.Evolution(op.base, time), scope)
        if isinstance(op, MATRICES) and len(labels) <= MAX_UNITARY_QUBITS:
            return self._add_matrix(op, scope)
        # `default.qubit` prefers a matrix too.
        if has_matrix(op, FEW_WIRES) and not is_traced(parameters_of(op)) and not is_traced(dense_matrix(op)):
            return self._add_matrix(op, scope)
        return self._add_parts(op, scope)

    def _keeps_whole(self, op: Any, scope: Scope) -> bool:
        """Add an operation by its recipe, or return False if it needs its values."""
        values: tuple[list[Any], ...] = [], [], []
        if not ((recipe := recipe_of(op, values)) and takes_symbols(recipe, labels := op.wires.labels)):
            return False
        for group, more_values in zip(self.gates[-1].values, values, strict=True):
            group += more_values
        self._keep(recipe, labels, scope)
        return True

    def _add_parts(self, op: Any, scope: Scope) -> None:
        parts, before = parts_of(op), (len(self.matrices), [*map(len, self.gates[-1].values)])
        if parts is None:
            self._add_matrix(op, scope)
        for part in reversed(parts or []) if scope.inverted else parts or []:
            self._add(part, scope)
        self._idle += op.wires.labels
        if parts != [] and is_traced(parameters_of(op)) and not is_traced(self.values(*before)):
            raise InvalidInputError(f"PennyLane's decomposition of {op.name} loses the gradient of its parameters")

    def _add_matrix(self, op: Any, scope: Scope) -> None:
        matrix, labels = dense_matrix(op), op.wires.labels
        if constant := offer_of(matrix):
            return self._keep_dense("unitary", matrix, labels, scope, constant)
        is_single = qml.math.get_dtype_name(matrix) in ("float32", "complex64")
        tolerance = _SINGLE_TOLERANCE if is_single else TOLERANCE
        if (known := values_if_known(matrix)) is None:
            # The core checks it when JAX has its values.
            distance = math.inf if type(op) is qml.ops.Exp or isinstance(op, qml.Projector) else 0.0
        else:
            distance = distance_from_unitary(known)
        # A matrix that was typed with four digits passes.
        if isinstance(op, qml.QubitUnitary) and not distance <= 1e-3:
            rows = enumerate(map(distance_from_unitary, known)) if known.ndim == 3 else ()
            place = next((f" of row {row}" for row, own in rows if not own <= 1e-3), "")
            raise InvalidInputError(
                f"the matrix{place} is not unitary. If qml.metric_tensor or QNGOptimizer made it from a gate's "
                "generator, use qumat_qdp.pennylane.metric_tensor"
            )
        if tolerance < distance <= 1e-3 and any(map(is_noise, self._operations)):
            matrix, distance = nearest_unitary(matrix), 0.0
        if distance <= tolerance and len(labels) <= MAX_UNITARY_QUBITS:
            return self._keep_dense("unitary", matrix, labels, scope)
        return self._keep_matrix(Matrix(matrix, labels, scope))

    def _measure(self, labels: Labels, postselect: Any, scope: Scope, op: Any = None) -> None:
        bit, wanted = self.bits.add(op), None if postselect is None else flag("postselect", postselect)
        if wanted is not None:
            self.postselected[bit] = wanted
        self._keep(
            ("measure", (), (labels, wanted if self.postselection is Postselection.CORE else None)), labels, scope
        )

    def _add_projector(self, op: Any, scope: Scope) -> None:
        labels, is_basis = op.wires.labels, isinstance(op, qml.ops.qubit.BasisStateProjector)
        if scope.controls:
            return self._add_matrix(op, scope)
        if scope.when:
            raise InvalidInputError("a postselection cannot depend on a measured value")
        is_plain = not is_traced(op.data) and (is_basis or len(labels) <= MAX_UNITARY_QUBITS)
        if self.postselection is Postselection.LIBRARY or not is_plain:
            return self._keep_matrix(Matrix(dense_matrix(op), labels, scope, normalises=True))
        values = on_host(op.data[0])
        turn = None if is_basis else unitary_from(values)
        if turn is not None:
            self._keep_dense("unitary", turn.conj().T, labels, PLAIN)
        for wire, bit in zip(labels, values if is_basis else [0] * len(labels), strict=True):
            self._measure((wire,), int(bit), PLAIN)
        return None if turn is None else self._keep_dense("unitary", turn, labels, PLAIN)

    def _add_kraus(self, matrices: list[Any], labels: Labels, scope: Scope) -> None:
        self.has_noise, size = True, 2 ** len(labels)
        if {*map(qml.math.shape, matrices)} != {(size, size)}:
            raise InvalidInputError(f"its Kraus matrices must have the shape {size, size} for these wires")
        if not is_traced(matrices):
            matrices = [*map(on_host, matrices)]
            if len(labels) <= _MOST_KRAUS_WIRES:
                return self._keep(("kraus", (), (labels, np.array(matrices, np.complex128).tobytes())), labels, scope)
        unitary, count = dilation(matrices)
        self._scratch += self._new_spares(count - len(self._scratch))
        self._keep_dense("unitary", unitary, (*self._scratch[:count], *labels), scope)
        for wire in self._scratch[:count]:
            self._add(Reset(wires=[wire]), scope)
        return None

    def _add_density_matrix(self, op: Any, scope: Scope) -> None:
        self.has_noise, matrix, labels = True, unpacked(op.data[0]), op.wires.labels
        if not is_traced(matrix):
            for part in mixed_state_parts(qml.QubitDensityMatrix(on_host(matrix), op.wires)):
                self._add(part, scope)
            return
        if scope.controls or scope.inverted:
            raise InvalidInputError("it is not unitary, so it has neither an inverse nor controls")
        if (known := values_if_known(matrix)) is not None:
            checked_density_matrix(known, len(labels))
        is_new = scope == PLAIN and set(labels).isdisjoint(self._touched)
        targets, terms = labels if is_new else self._new_spares(len(labels)), purifications(matrix)
        self._prepare(terms[0][1], (*targets, *self._new_spares(len(labels))), PLAIN)
        group = self.gates[-1].entries[-1][0][1][0].group
        self.sums.append((group, len(self.gates[-1].values[group]) - 1, [(k, in_parts(part)) for k, part in terms]))
        for pair in () if is_new else zip(targets, labels, strict=True):
            self._add(qml.SWAP(pair), scope)

    def start_with_a_gate(self) -> None:
        """Make the first gate of the start, if there is one. The core's start touches every qubit."""
        if self.start is None:
            return
        runs, self.gates = self.gates, [Gates()]
        self._keep_dense("prepare", self.start, self.start_wires, PLAIN)
        (first,), later, self.gates = self.gates, runs[0], [*self.gates, *runs[1:]]
        first.entries += later.entries
        first.constants += later.constants
        for group, more in zip(first.values, later.values, strict=True):
            group += more
        self.start, self.start_wires = None, ()

    def _prepare(self, amplitudes: Any, labels: Labels, scope: Scope) -> None:
        self.start_with_a_gate()
        self._keep_dense("prepare", amplitudes, labels, scope)

    def _new_spares(self, count: int) -> list[Spare]:
        spares = [Spare(len(self.spares) + number) for number in range(count)]
        self.spares += spares
        return spares

    def _keep_dense(self, name: str, values: Any, labels: Labels, scope: Scope, constant: bytes | None = None) -> None:
        """Add the core's gate of a matrix or of amplitudes, whose numbers are weights or features."""
        axes = 2 if name == "unitary" else 1
        parts = in_parts(values)
        shared = Group.NUMBERS if isinstance(parts, np.ndarray) else Group.TENSORS
        group = Group.BATCHED if values.ndim > axes else shared
        self.gates[-1].values[group].append(parts)
        self.gates[-1].constants += [constant] if name == "unitary" else []
        self._keep((name, (Leaf(group, tuple(parts.shape[-axes - 1 :])),), (labels,)), labels, scope)

    def _keep_matrix(self, matrix: Matrix) -> None:
        self.matrices.append(matrix)
        self.gates.append(Gates())
        self._touched += matrix.wires

    def _keep(self, recipe: Recipe, labels: Labels, scope: Scope) -> None:
        self.gates[-1].entries.append((recipe, scope))
        self._touched += labels


def wires_to_simulate(tape: Any, with_gates: Iterable[Hashable], device_wires: Any) -> Labels:
    """Return the wires in the order of the state's bits. Unused ones are left out, unless all wires are measured."""
    used = dict.fromkeys(itertools.chain(with_gates, *(item.wires.labels for item in tape.measurements)))
    measures_all = any(item.obs is None and not item.wires for item in tape.measurements)
    if not device_wires:
        return tuple(dict.fromkeys([*default_wires(tape), *used]) if measures_all else used) or (0,)
    if strangers := used.keys() - device_wires.labels:
        raise qml.exceptions.WireError(f"the circuit has wires that the device lacks: {strangers}")
    return tuple(wire for wire in device_wires.labels if measures_all or wire in used) or (device_wires[0],)
