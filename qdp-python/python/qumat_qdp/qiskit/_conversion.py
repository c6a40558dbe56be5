"""Qiskit's circuits and observables in QDP's terms."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QiskitError
from qiskit.quantum_info import SparseObservable

from qumat_qdp._arguments import precision_name
from qumat_qdp._circuits import from_qiskit
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.from_qiskit import Purpose
from qumat_qdp._circuits.qiskit_classical import Table
from qumat_qdp._circuits.qiskit_control_flow import assigned
from qumat_qdp._circuits.qiskit_measurements import Source
from qumat_qdp._circuits.qiskit_noise import Noise
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._placement import engine_for_host
from qumat_qdp.qiskit._batches import run_sets
from qumat_qdp.qiskit._flat import comparable, flat, unbound

# The letters, the qubits and the coefficient of each term of a `SparseObservable`.
Terms: TypeAlias = tuple[tuple[str, tuple[int, ...], complex], ...]

# What a circuit is read out by.
BY_QUBITS, BY_CLBITS = Purpose(may_widen=True), Purpose(only_clbits=True, may_widen=True)


def open_engine(backend: str, dtype: str) -> QdpEngine:
    """Return an adapter's engine. In Qiskit, "precision" is the noise of an estimate, so here it is called dtype."""
    return engine_for_host(precision_name(dtype, "dtype"), backend)


@dataclasses.dataclass(frozen=True, eq=False)
class Converted:
    """A circuit, the Qiskit parameters that are its features and then its weights, and the rest of its `Reading`."""

    circuit: Circuit
    parameters: tuple[Any, ...]
    clbits: tuple[Table, ...]
    sources: tuple[Source, ...]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters' names, by which a pub holds their values."""
        return tuple([parameter.name for parameter in self.parameters])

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
    purpose: Purpose
    noise: Noise | None = dataclasses.field(hash=False)
    qc: Any = dataclasses.field(compare=False)
    unbinds: bool = False


def converted(
    qc: Any, weights: Iterable[Any] = (), noise: Noise | None = None, purpose: Purpose = BY_QUBITS
) -> Converted:
    """Return a circuit as it is now, whose other parameters are features. Equal ones share the result and its plans."""
    taken = dict.fromkeys(weights)
    features = tuple([parameter for parameter in qc.parameters if parameter not in taken])
    if qc.num_parameters and (found := flat(qc)):
        outline: tuple[Hashable, ...] | None = (*found.marks, comparable(qc.global_phase))
    else:
        outline = from_qiskit.outline(qc, features, noise, purpose)
    return _served(_Request(outline, features, tuple(taken), purpose, noise, qc))


def converted_pub(qc: Any, noise: Noise | None, purpose: Purpose) -> tuple[Converted, list[float]]:
    """As `converted`, up to a global phase. Bound copies of a circuit share the result, with their angles as a row."""
    if (found := flat(qc)) is None:
        return converted(qc, (), noise, purpose), []
    return _served(
        _Request(found.marks, tuple(qc.parameters), (), purpose, noise, qc, bool(found.angles))
    ), found.angles


def _served(request: _Request) -> Converted:
    try:
        if request.outline is None:
            return _convert(request)
        return (_recent_short if len(request.outline) < 10_000 else _recent_long)(request)
    except InvalidInputError:
        if parameters := request.features + request.weights:
            # It may have been refused for its parameters alone.
            with contextlib.suppress(QiskitError, ArithmeticError, TypeError, ValueError):
                some = _bound(request, np.linspace(0.3, 0.6, len(parameters)))
                return BoundEachTime(some.circuit, parameters, some.clbits, some.sources, request)
        raise


def _convert(request: _Request) -> Converted:
    qc = unbound(request.qc) if request.unbinds else request.qc
    features, weights = tuple(qc.parameters) if request.unbinds else request.features, request.weights
    builder, clbits, sources = from_qiskit.read(qc, features, weights, request.noise, request.purpose)
    return Converted(Circuit._holding(builder), (*features, *weights), clbits, sources)


_recent_short, _recent_long = (functools.lru_cache(count)(_convert) for count in (64, 2))


def _bound(request: _Request, values: NDArray[Any]) -> Converted:
    if not np.isfinite(values).all():
        raise InvalidInputError("its values must be finite")
    numbers = dict(zip(request.features + request.weights, values.tolist(), strict=True))
    qc = assigned(request.qc, numbers)
    return _convert(dataclasses.replace(request, features=(), weights=(), qc=qc))


def terms_of(observable: Any) -> Terms:
    """Return a `SparseObservable` as a value that can be hashed."""
    return tuple([(word, tuple(qubits), coefficient) for word, qubits, coefficient in observable.to_sparse_list()])


def observables_spec(model: Converted, observables: Iterable[Terms], trajectories: int | None) -> str:
    """Return the read-out of these observables' values."""
    if trajectories is None:
        return _exact_spec(model.circuit.num_qubits, tuple(observables))
    return _spec_for(model.circuit, observables, trajectories)


@functools.lru_cache(16)
def _exact_spec(num_qubits: int, observables: tuple[Terms, ...]) -> str:
    return _spec_for(Circuit(num_qubits), observables, None)


def _spec_for(circuit: Circuit, observables: Iterable[Terms], trajectories: int | None) -> str:
    sums = [SparseObservable.from_sparse_list(list(terms), circuit.num_qubits) for terms in observables]
    return expectation_spec(circuit, sums, None, trajectories)
