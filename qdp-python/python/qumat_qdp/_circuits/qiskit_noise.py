"""Reads an Aer `NoiseModel`, or the calibration of a backend or a `Target`, of which it makes what Aer makes."""

import dataclasses
import functools
import math
import sys
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import qiskit
from qiskit.utils import apply_prefix

from qumat_qdp._circuits.builder import Gate
from qumat_qdp._circuits.channels import relax_gate
from qumat_qdp._circuits.expressions import Angle
from qumat_qdp._circuits.qiskit_channels import error_gates, misreading, placed
from qumat_qdp._errors import InvalidInputError

Qubits: TypeAlias = tuple[int, ...]
# P(1 given 0) and P(0 given 1).
Flips: TypeAlias = tuple[float, float]


class _Relaxation(NamedTuple):
    """A qubit's times in seconds, which may be infinite, and its share of 1 in the end."""

    t1: float
    t2: float
    excited: float = 0.0

    def gates(self, time: Angle, qubit: int, unit: float = 1.0) -> list[Gate]:
        if math.isinf(self.t1) and math.isinf(self.t2):
            return []
        return [relax_gate(self.t1 / unit, self.t2 / unit, time, qubit, self.excited)]

    def process_fidelity(self, time: float) -> float:
        return (1 + 2 * math.exp(-time / self.t2) + math.exp(-time / self.t1)) / 4


@dataclasses.dataclass(frozen=True)
class AerError:
    """One of Aer's errors, which is compared by its id and its numbers."""

    key: Hashable
    error: Any = dataclasses.field(compare=False)

    @staticmethod
    def of(error: Any) -> "AerError":
        """Return the error as it is now."""
        numbers = error.rates if hasattr(error, "rates") else error.probabilities
        return AerError((error.id, np.array(numbers).tobytes()), error)

    def gates(self, qubits: Qubits) -> list[Gate]:
        """Return its gates after an instruction on `qubits`. As in Aer, a narrower error takes the first of them."""
        if self.error.num_qubits > len(qubits):
            raise InvalidInputError(f"its error acts on {self.error.num_qubits} qubits, and it on {len(qubits)}")
        return placed(_gates_of(self), qubits)


@functools.lru_cache(1024)
def _gates_of(error: AerError) -> list[Gate]:
    return error_gates(error.error)


@functools.lru_cache(64)
def _misreading_of(error: AerError) -> Flips | None:
    return misreading(error.error)


class _Calibration(NamedTuple):
    """An instruction's average infidelity, and its duration."""

    infidelity: float
    time: float
    relaxations: tuple[_Relaxation, ...]

    def gates(self, qubits: Qubits) -> list[Gate]:
        """Return relaxation, after as much depolarizing as makes up the infidelity."""
        size, own = 2 ** len(qubits), {qubit: self.relaxations[qubit] for qubit in qubits if self.time}
        fidelity = (size * math.prod(one.process_fidelity(self.time) for one in own.values()) + 1) / (size + 1)
        gates = [gate for qubit, one in own.items() for gate in one.gates(self.time, qubit)]
        if (rest := min(self.infidelity, size / (size + 1)) - (1 - fidelity)) <= 0 or size * fidelity <= 1:
            return gates
        return [
            Gate("depolarize", (min(size * rest / (size * fidelity - 1), size**2 / (size**2 - 1)),), qubits),
            *gates,
        ]


@dataclasses.dataclass
class Noise:
    """A model as it was when it was read. Where qubits are a key, None is for those that have no entry of their own."""

    errors: dict[str, dict[Qubits | None, AerError | _Calibration]] = dataclasses.field(default_factory=dict)
    # Row-major, with P(recorded given true) for each true outcome.
    readouts: dict[Qubits | None, tuple[float, ...]] = dataclasses.field(default_factory=dict)
    # For each kind of relaxation in a delay: that of each qubit, and the seconds in one dt.
    idling: list[tuple[tuple[_Relaxation, ...], float | None]] = dataclasses.field(default_factory=list)
    num_qubits: int | None = None

    def _error(self, name: str, qubits: Qubits) -> AerError | _Calibration | None:
        errors = self.errors.get(name, {})
        return errors.get(qubits, errors.get(None))

    def gates(self, name: str, qubits: Qubits) -> list[Gate]:
        """Return the error of the instruction with this name or label."""
        return [] if (error := self._error(name, qubits)) is None else error.gates(qubits)

    def while_idle(self, duration: Angle, unit: str, qubit: int) -> list[Gate]:
        """Return the relaxation in a delay."""
        gates = []
        for relaxations, dt in self.idling:
            if unit == "dt" and not dt:
                raise InvalidInputError("its duration is in dt, and the noise model has no dt")
            if qubit >= len(relaxations):
                raise InvalidInputError(f"the noise model has no relaxation times for qubit {qubit}")
            gates += relaxations[qubit].gates(duration, qubit, dt if dt and unit == "dt" else apply_prefix(1.0, unit))
        return gates

    def misreading(self, qubit: int) -> Flips | None:
        """Return what the quantum error of "measure" does to the outcome, or None if that is more than to flip it."""
        error = self._error("measure", (qubit,))
        return _misreading_of(error) if isinstance(error, AerError) else (0.0, 0.0)

    def readout_errors(self, num_qubits: int) -> dict[int, Flips]:
        """Return the readout error of each of a circuit's qubits that has one."""
        own: dict[int, Flips] = {}
        for qubits, entries in self.readouts.items():
            if qubits is not None and max(qubits) < num_qubits:
                if twice := own.keys() & qubits:
                    raise InvalidInputError(f"the noise model has two readout errors on qubit {min(twice)}")
                own.update(zip(qubits, independent_flips(entries, f"on the qubits {qubits}"), strict=True))
        default = independent_flips(self.readouts.get(None, (1, 0, 0, 1)), "of all qubits")[0]
        return {qubit: flips for qubit in range(num_qubits) if any(flips := own.get(qubit, default))}


def independent_flips(entries: Iterable[float], where: str) -> list[Flips]:
    """Return each bit's part of a readout error's matrix, or refuse one that is more than those."""
    flat = np.ravel(np.array(entries, float))
    matrix = flat.reshape(size := math.isqrt(len(flat)), size)
    ones = [np.arange(size) >> k & 1 == 1 for k in range(size.bit_length() - 1)]
    flips = [(float(matrix[0, is_one].sum()), float(matrix[-1, ~is_one].sum())) for is_one in ones]
    product = functools.reduce(np.kron, [np.array([[1 - up, up], [down, 1 - down]]) for up, down in flips[::-1]])
    if len(flips) > 1 and np.abs(matrix - product).max() > 1e-12:
        raise InvalidInputError(f"the readout error {where} is correlated, and QDP misreads each qubit apart")
    return flips


def noise_of(source: Any) -> Noise | None:
    """Return the noise of a model, a backend or a `Target`, or None if it has none."""
    if source is None:
        return None
    # One of Aer's objects can only exist once that is imported.
    aer = sys.modules.get("qiskit_aer")
    if aer and isinstance(source, aer.backends.aerbackend.AerBackend):
        return noise_of(getattr(source.options, "noise_model", None))
    if aer and isinstance(source, aer.noise.NoiseModel):
        noise = _of_model(source, aer)
    elif isinstance(source, qiskit.providers.BackendV2 | qiskit.transpiler.Target):
        noise = _of_target(getattr(source, "target", source))
    else:
        raise InvalidInputError(f"noise must be an Aer NoiseModel, a backend or a Target, got {type(source).__name__}")
    return noise if noise.errors or noise.readouts or noise.idling else None


def _of_model(model: Any, aer: Any) -> Noise:
    # The public `to_dict` leaves out delays, cannot be read back for most gates, and takes seconds for a device.
    noise = Noise()
    for name, error in model._default_quantum_errors.items():
        noise.errors[name] = {None: AerError.of(error)}
    for name, errors in model._local_quantum_errors.items():
        noise.errors.setdefault(name, {}).update((qubits, AerError.of(error)) for qubits, error in errors.items())
    if None in noise.errors:
        raise InvalidInputError("the noise model has an error for an instruction object without a label: give its name")
    for name in noise.errors.keys() & {"measure", "reset"}:
        if any(isinstance(one, AerError) and one.error.num_qubits > 1 for one in noise.errors[name].values()):
            raise InvalidInputError(f"the noise model has an error on several qubits for {name}, which acts on one")
    for qubits, error in {None: model._default_readout_error, **model._local_readout_errors}.items():
        if error is not None:
            noise.readouts[qubits] = tuple(error.probabilities.ravel().tolist())
    for one in model._custom_noise_passes:
        if type(one) is not aer.noise.RelaxationNoisePass or one._ops != (qiskit.circuit.Delay,):
            raise InvalidInputError(f"the noise model has a {type(one).__name__}: run that on the circuit instead")
        relaxations = map(_Relaxation, one._t1s.tolist(), one._t2s.tolist(), one._p1s.astype(float).tolist())
        noise.idling.append((tuple(relaxations), one._dt))
    return noise


def _of_target(target: Any) -> Noise:
    noise, relaxations = Noise(num_qubits=target.num_qubits), tuple(map(_relaxation, target.qubit_properties or ()))
    if any(math.isfinite(one.t2) for one in relaxations):
        noise.idling.append((relaxations, target.dt))
    for name, by_qubits in target.items():
        operation = target.operation_from_name(name)
        for qubits, known in (by_qubits or {}).items():
            if known is None:
                continue
            if isinstance(operation, qiskit.circuit.Measure):
                up, down = (
                    getattr(known, side, known.error) or 0.0 for side in ("prob_meas1_prep0", "prob_meas0_prep1")
                )
                if name == "measure" and (up or down):
                    noise.readouts[qubits] = 1 - up, up, down, 1 - down
                continue
            infidelity = known.error if isinstance(operation, qiskit.circuit.Gate) else None
            if (time := relaxations and known.duration) or infidelity:
                noise.errors.setdefault(name, {})[qubits] = _Calibration(infidelity or 0.0, time or 0.0, relaxations)
    return noise


def _relaxation(properties: Any) -> _Relaxation:
    t1, t2 = (math.inf if (time := getattr(properties, name, None)) is None else time for name in ("t1", "t2"))
    if not (t1 > 0 and t2 > 0):
        raise InvalidInputError(f"a qubit's t1 and t2 must be positive, got {t1} and {t2}")
    return _Relaxation(t1, min(t2, 2 * t1))
