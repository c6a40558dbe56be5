"""Qiskit's circuits, measurements and observables in QDP's terms."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QiskitError
from qiskit.circuit import Measure
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qumat_qdp._arguments import precision_name
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.from_qiskit import Outline, outline
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.qiskit._batches import run_sets

# An observable's labels and coefficients, as an `ObservablesArray` gives them.
Terms: TypeAlias = tuple[tuple[str, float], ...]
# Each bit of a register, from the lowest, as the qubit that is measured into it, if any.
Sources: TypeAlias = tuple[int | None, ...]

# A term with n projectors is a sum of 2**n Pauli words.
_MAX_PROJECTORS = 16


def open_engine(backend: str, dtype: str) -> QdpEngine:
    """Return an adapter's engine. In Qiskit, "precision" is the noise of an estimate, so here it is called dtype."""
    return QdpEngine(precision=precision_name(dtype, "dtype"), backend=backend)


@dataclasses.dataclass(frozen=True, eq=False)
class Converted:
    """A circuit, and the Qiskit parameters that are its features and then its weights."""

    circuit: Circuit
    parameters: tuple[Any, ...]

    def run(self, engine: QdpEngine, readout: str, sets: NDArray[Any], first: int = 0) -> NDArray[Any]:
        """As `run_sets`."""
        return run_sets(engine, self.circuit, readout, sets, first)


@dataclasses.dataclass(frozen=True, eq=False)
class BoundEachTime(Converted):
    """A circuit with a gate that Qiskit can only give for numbers. `circuit` has its qubits and no gates."""

    qc: Any

    def bound(self, values: NDArray[Any]) -> Circuit:
        """Return the circuit of one set."""
        if not np.isfinite(values).all():
            raise InvalidInputError("its values must be finite")
        numbers = dict(zip(self.parameters, values.tolist(), strict=True))
        return Circuit.from_qiskit(self.qc.assign_parameters(numbers, strict=False))

    def run(self, engine: QdpEngine, readout: str, sets: NDArray[Any], first: int = 0) -> NDArray[Any]:
        """As `run_sets`, with a conversion for each set."""
        results = []
        for row, values in enumerate(sets, first):
            try:
                results.append(run_sets(engine, self.bound(values), readout, np.empty((1, 0))))
            except InvalidInputError as error:
                raise InvalidInputError(f"row {row}: {error}") from None
        return np.concatenate(results)


@dataclasses.dataclass(frozen=True)
class _Request:
    outline: Outline | None
    weights: tuple[Any, ...] | None
    qc: Any = dataclasses.field(compare=False)


def converted(qc: Any, weights: Iterable[Any] | None = None) -> Converted:
    """Return a circuit as it is now. Equal ones share the result, and so its plans.

    Without `weights`, all parameters are features, unless only some are the amplitudes of a `raw_feature_vector`.
    """
    request = _Request(outline(qc), None if weights is None else tuple(weights), qc)
    try:
        if request.outline is None:
            return _convert(request)
        return (_recent_short if len(request.outline.marks) < 20_000 else _recent_long)(request)
    except InvalidInputError as refusal:
        last = request.weights or ()
        return bound_each_time(qc, (*_without(qc.parameters, last), *last), refusal)


def bound_each_time(qc: Any, parameters: tuple[Any, ...], refusal: InvalidInputError) -> BoundEachTime:
    """Return a circuit that was refused for its parameters alone, or else raise that refusal."""
    if qc.num_parameters:
        with contextlib.suppress(QiskitError, ArithmeticError, TypeError, ValueError):
            model = BoundEachTime(Circuit(qc.num_qubits), parameters, qc)
            model.bound(np.linspace(0.3, 0.6, len(parameters)))
            return model
    raise refusal


def _convert(request: _Request) -> Converted:
    parameters, weights = request.qc.parameters, request.weights
    if weights is None and request.outline and request.outline.amplitudes:
        features = request.outline.amplitudes
        weights = _without(parameters, features)
    else:
        weights = weights or ()
        features = _without(parameters, weights)
    return Converted(Circuit.from_qiskit(request.qc, features, weights), (*features, *weights))


_recent_short, _recent_long = (functools.lru_cache(count)(_convert) for count in (64, 2))


def _without(parameters: Iterable[Any], others: Iterable[Any]) -> tuple[Any, ...]:
    taken = set(others)
    return tuple(parameter for parameter in parameters if parameter not in taken)


def registers_of(qc: Any) -> dict[str, Sources]:
    """Return each classical register by its name, for a circuit whose measurements are all final."""
    sources = {}
    for item in qc.data:
        if not item.clbits:
            continue
        if not isinstance(item.operation, Measure):
            raise InvalidInputError(f"{item.name} has classical bits: decompose it, so that its measurements show")
        sources[item.clbits[0]] = qc.find_bit(item.qubits[0]).index
    return {register.name: tuple(map(sources.get, register)) for register in qc.cregs}


def measured_qubits(registers: Iterable[Sources]) -> list[int]:
    """Return the qubits that the registers read, from the lowest."""
    return sorted({qubit for sources in registers for qubit in sources if qubit is not None})


def observables_spec(circuit: Circuit, observables: Iterable[Terms]) -> str:
    """Return the read-out of these observables' exact values."""
    return expectation_spec(circuit, [_pauli_sum(terms) for terms in observables])


def _pauli_sum(terms: Terms) -> Any:
    for label, _ in terms:
        if sum(letter not in "IXYZ" for letter in label) > _MAX_PROJECTORS:
            raise InvalidInputError(f"the term {label} has more than {_MAX_PROJECTORS} projectors: use a Sampler")
    return SparsePauliOp.from_sparse_observable(SparseObservable.from_list(list(terms)))
