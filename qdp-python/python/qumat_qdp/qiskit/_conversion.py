"""Qiskit's circuits, measurements and observables in QDP's terms."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

from qiskit.circuit import Measure
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qumat_qdp._arguments import precision_name
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.from_qiskit import Outline, outline
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError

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
    if request.outline is None:
        return _convert(request)
    return (_recent_short if len(request.outline.marks) < 20_000 else _recent_long)(request)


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
