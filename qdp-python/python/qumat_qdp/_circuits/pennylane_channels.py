"""PennyLane's channels, mixed states and measured values, in the core's terms."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pennylane as qml

from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS, Controls, Gate
from qumat_qdp._circuits.constants import as_constant
from qumat_qdp._errors import InvalidInputError

# As the core's, this lets through what was rounded to float32.
TOLERANCE = 1e-6


class Reset(qml.operation.Channel):  # type: ignore[misc]
    """Puts a wire into |0>. PennyLane has that only as part of a measurement."""

    num_params = 0

    @staticmethod
    def compute_kraus_matrices() -> list[Any]:
        return list(np.eye(4)[:2].reshape(2, 2, 2))


class ReadoutError(qml.operation.Operation):  # type: ignore[misc]
    """Misreads a wire with some probability, in each later measurement."""


def _gate(name: str, *rates: Any, word: str = "") -> Gate:
    return Gate(name, rates, (), word=word)


# The gate of each channel, from its parameters. It still needs its qubits.
CHANNELS: dict[type, Callable[..., Gate]] = {
    qml.AmplitudeDamping: lambda gamma: _gate("amplitude_damp", gamma, 0.0),
    qml.GeneralizedAmplitudeDamping: lambda gamma, p: _gate("amplitude_damp", gamma, p),
    qml.PhaseDamping: lambda gamma: _gate("phase_damp", gamma),
    # Here p is the probability of an X, Y or Z, and not that of the fully mixed state.
    qml.DepolarizingChannel: lambda p: _gate("pauli_error", *[p / 3] * 3, word="XYZ"),
    qml.BitFlip: lambda p: _gate("pauli_error", p, word="X"),
    qml.PhaseFlip: lambda p: _gate("pauli_error", p, word="Z"),
    qml.PauliError: lambda p, operators: _gate("pauli_error", p, word=operators),
    qml.ResetError: lambda p0, p1: _gate("reset_error", p0, p1),
    qml.ThermalRelaxationError: lambda excited, t1, t2, time: _gate("relax", t1, t2, time, excited),
    Reset: lambda: _gate("reset"),
    ReadoutError: lambda p: _gate("readout_error", p, p),
}


def settings_of(channel: Any) -> tuple[str, ...]:
    """Return what one of the `CHANNELS` takes after its rates."""
    return ("".join(channel.hyperparameters["operators"]),) if type(channel) is qml.PauliError else ()


def channel_gate(kind: type, arguments: Sequence[Any], qubits: tuple[int, ...]) -> Gate:
    """Return the gate of one of the `CHANNELS`, from its rates and settings."""
    return CHANNELS[kind](*arguments)._replace(qubits=qubits)


def is_noise(op: Any) -> bool:
    """Return whether an operation is or holds a channel or a mixed state."""
    if isinstance(op, qml.ops.SymbolicOp | qml.ops.CompositeOp):
        return any(map(is_noise, [op.base] if isinstance(op, qml.ops.SymbolicOp) else op.operands))
    return isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix)


def unitary_from(column: Any) -> Any:
    """Return a unitary matrix whose first column is a unit vector, up to a phase."""
    return np.linalg.qr(np.asarray(column)[:, None], "complete")[0]


def checked_density_matrix(values: Any, num_wires: int) -> tuple[Any, Any]:
    """Return the eigenvalues and eigenvectors of a density matrix, or of each of a batch, or refuse what is none."""
    matrix, size = np.asarray(values, np.complex128), 2**num_wires
    if matrix.shape[-2:] != (size, size) or matrix.ndim > 3:
        raise InvalidInputError(f"the matrix must have the shape {size, size} for these wires, got {matrix.shape}")
    if not np.abs(matrix - matrix.conj().swapaxes(-1, -2)).max() <= TOLERANCE:
        raise InvalidInputError("a density matrix must be finite and Hermitian")
    weights, vectors = np.linalg.eigh(matrix)
    if (error := np.abs(weights.sum(-1) - 1).max()) > 10 * TOLERANCE:
        raise InvalidInputError(f"a density matrix must have the trace 1, and this is {error:.3g} from that")
    if weights.min() < -TOLERANCE:
        raise InvalidInputError(f"a density matrix has no negative eigenvalue, got {weights.min():.3g}")
    return weights.clip(0), vectors


def mixed_state_parts(op: Any) -> list[Any]:
    """Return a constant `QubitDensityMatrix` as a random basis state, which is then turned into an eigenvector."""
    if len(op.wires) > MAX_UNITARY_QUBITS:
        raise InvalidInputError(f"a density matrix is on at most {MAX_UNITARY_QUBITS} wires, got {len(op.wires)}")
    weights, vectors = checked_density_matrix(as_constant(op.data[0]), len(op.wires))
    loading = np.apply_along_axis(unitary_from, -1, np.sqrt(weights))
    return [
        *(Reset(wires=[wire]) for wire in op.wires),
        qml.QubitUnitary(loading, op.wires),
        *(qml.PhaseFlip(0.5, [wire]) for wire in op.wires),
        qml.QubitUnitary(vectors, op.wires),
    ]


class Bits:
    """The core's number for each of a tape's mid-circuit measurements."""

    def __init__(self) -> None:
        self.count = 0
        self.numbers: dict[Hashable, int] = {}

    def add(self, measurement: Any = None) -> int:
        """Return the number of the next measurement."""
        if measurement is not None:
            self.numbers[measurement.meas_uid or measurement.wires] = self.count
        self.count += 1
        return self.count - 1

    def of(self, value: Any) -> list[int]:
        """Return the bits that a `MeasurementValue` is a function of."""
        try:
            return [self.numbers[item.meas_uid or item.wires] for item in value.measurements]
        except KeyError:
            raise InvalidInputError("it uses a value that this circuit has not measured") from None

    def _table(self, value: Any) -> tuple[list[int], Any]:
        """Return a value's bits, and its results with an axis for each. They ascend, where PennyLane's order varies."""
        bits = self.of(value)
        results = np.reshape([float(as_constant(result)) for _, result in value.items()], [2] * len(bits))
        return sorted(bits), results.transpose(np.argsort(bits))

    def branches(self, condition: Any) -> list[Controls]:
        """Return the values of bits for which a condition holds. No two of them can be met together."""
        bits, results = self._table(condition)

        def split(table: list[bool], level: int) -> list[Controls]:
            if all(table) or not any(table):
                return [()] if table[0] else []
            halves = table[: len(table) // 2], table[len(table) // 2 :]
            if halves[0] == halves[1]:
                return split(halves[0], level + 1)
            return [((bits[level], bool(k)), *rest) for k in (0, 1) for rest in split(halves[k], level + 1)]

        return split((results.ravel() != 0).tolist(), 0)

    def words(self, value: Any, power: int = 1) -> dict[str, float]:
        """Return a power of a `MeasurementValue` as a sum of words such as "M0 M2"."""
        bits, table = self._table(value)
        table = table**power
        for axis in range(len(bits)):
            zero, one = np.moveaxis(table, axis, 0)
            table = np.stack([zero + one, zero - one], axis) / 2
        return {
            " ".join(f"M{bit}" for bit, is_in in zip(bits, index, strict=True) if is_in) or "I": float(table[index])
            for index in np.ndindex(table.shape)
            if table[index] or not any(index)
        }
