"""Qiskit's circuits and observables in QDP's terms."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QiskitError
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qumat_qdp._arguments import precision_name
from qumat_qdp._circuits import from_qiskit
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.qiskit_classical import Table
from qumat_qdp._circuits.qiskit_measurements import Source
from qumat_qdp._circuits.qiskit_noise import Noise
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.qiskit._batches import run_sets

# An observable's labels and coefficients, as an `ObservablesArray` gives them.
Terms: TypeAlias = tuple[tuple[str, float], ...]

# A term with n projectors is a sum of 2**n Pauli words.
_MAX_PROJECTORS = 16


def open_engine(backend: str, dtype: str) -> QdpEngine:
    """Return an adapter's engine. In Qiskit, "precision" is the noise of an estimate, so here it is called dtype."""
    return QdpEngine(precision=precision_name(dtype, "dtype"), backend=backend)


@dataclasses.dataclass(frozen=True, eq=False)
class Converted:
    """A circuit, the Qiskit parameters that are its features and then its weights, and the rest of its `Reading`."""

    circuit: Circuit
    # The circuit may have a spare qubit after these.
    num_qubits: int
    parameters: tuple[Any, ...]
    clbits: tuple[Table, ...]
    sources: tuple[Source, ...]

    def run(self, engine: QdpEngine, readout: str, sets: NDArray[Any], first: int = 0, seed: int = 0) -> NDArray[Any]:
        """As `run_sets`."""
        return run_sets(engine, self.circuit, readout, sets, first, seed)


@dataclasses.dataclass(frozen=True, eq=False)
class BoundEachTime(Converted):
    """A circuit with a gate that Qiskit can only give for numbers. `circuit` is that of some values."""

    request: "_Request"

    def run(self, engine: QdpEngine, readout: str, sets: NDArray[Any], first: int = 0, seed: int = 0) -> NDArray[Any]:
        """As `run_sets`, with a conversion for each set."""
        results = []
        for row, values in enumerate(sets, first):
            try:
                bound = _bound(self.request, values)
            except InvalidInputError as error:
                raise InvalidInputError(f"row {row}: {error}") from None
            results.append(bound.run(engine, readout, np.empty((1, 0)), row, seed))
        return np.concatenate(results)


@dataclasses.dataclass(frozen=True)
class _Request:
    outline: tuple[Hashable, ...] | None
    features: tuple[Any, ...]
    weights: tuple[Any, ...]
    qc: Any = dataclasses.field(compare=False)
    noise: Noise | None = dataclasses.field(compare=False)
    purpose: from_qiskit.Purpose = dataclasses.field(compare=False)


def converted(qc: Any, weights: Iterable[Any] = (), noise: Noise | None = None, only_clbits: bool = False) -> Converted:
    """Return a circuit as it is now, whose other parameters are features. Equal ones share the result and its plans."""
    taken = dict.fromkeys(weights)
    features = tuple([parameter for parameter in qc.parameters if parameter not in taken] if taken else qc.parameters)
    purpose = from_qiskit.Purpose(only_clbits, may_widen=True)
    outline = from_qiskit.outline(qc, features, noise, purpose)
    request = _Request(outline, features, tuple(taken), qc, noise, purpose)
    try:
        if outline is None:
            return _convert(request)
        return (_recent_short if len(outline) < 10_000 else _recent_long)(request)
    except InvalidInputError:
        if qc.num_parameters:
            # It may have been refused for its parameters alone.
            with contextlib.suppress(QiskitError, ArithmeticError, TypeError, ValueError):
                some = _bound(request, np.linspace(0.3, 0.6, len(features) + len(taken)))
                return BoundEachTime(
                    some.circuit, qc.num_qubits, (*features, *taken), some.clbits, some.sources, request
                )
        raise


def _convert(request: _Request) -> Converted:
    features, weights = request.features, request.weights
    builder, clbits, sources = from_qiskit.read(request.qc, features, weights, request.noise, request.purpose)
    return Converted(Circuit._holding(builder), request.qc.num_qubits, (*features, *weights), clbits, sources)


_recent_short, _recent_long = (functools.lru_cache(count)(_convert) for count in (64, 2))


def _bound(request: _Request, values: NDArray[Any]) -> Converted:
    if not np.isfinite(values).all():
        raise InvalidInputError("its values must be finite")
    numbers = dict(zip(request.features + request.weights, values.tolist(), strict=True))
    qc = request.qc.assign_parameters(numbers, strict=False)
    return _convert(dataclasses.replace(request, features=(), weights=(), qc=qc))


def observables_spec(model: Converted, observables: Iterable[Terms], trajectories: int | None) -> str:
    """Return the read-out of these observables' values."""
    spare = "I" * (model.circuit.num_qubits - model.num_qubits)
    sums = [_pauli_sum(tuple([(spare + label, factor) for label, factor in terms])) for terms in observables]
    return expectation_spec(model.circuit, sums, None, trajectories)


def _pauli_sum(terms: Terms) -> Any:
    for label, _ in terms:
        if sum(letter not in "IXYZ" for letter in label) > _MAX_PROJECTORS:
            raise InvalidInputError(f"the term {label} has more than {_MAX_PROJECTORS} projectors: use a Sampler")
    return SparsePauliOp.from_sparse_observable(SparseObservable.from_list(list(terms)))
