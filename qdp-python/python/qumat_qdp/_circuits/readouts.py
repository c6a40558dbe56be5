"""What to read out of a circuit's states, as the core's text. torch.compile can trace the calls."""

import functools
import json
from typing import TYPE_CHECKING, Any

from qumat_qdp._arguments import whole_number
from qumat_qdp._circuits.builder import Builder, builder_of, distinct_qubits, listed, run_while_tracing
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.observables import observables_of
from qumat_qdp._encodings import FeatureMap
from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from qumat_qdp import _native


def expectation_spec(circuit: Circuit, observables: Any = None, shots: int | None = None) -> str:
    """Return the read-out of expectation values, which are exact unless there are `shots`."""
    return _expectation_spec(_key_of(circuit), observables, None if shots is None else _shot_count(shots))


def probabilities_spec(circuit: Circuit, qubits: Any = None) -> str:
    """Return the read-out of the probability of each outcome of `qubits`, or of the circuit's default ones."""
    return _outcomes_spec(_key_of(circuit), qubits, None)


def outcome_qubits(circuit: Circuit, qubits: Any) -> tuple[int, ...]:
    """Return the qubits that such a read-out is of."""
    return _outcome_qubits(builder_of(_key_of(circuit)), qubits)


def samples_spec(circuit: Circuit, shots: int, qubits: Any = None) -> str:
    """Return the read-out of `shots` outcomes of `qubits`, or of the circuit's default ones."""
    return _outcomes_spec(_key_of(circuit), qubits, _shot_count(shots))


@functools.lru_cache(maxsize=256)
def parse_readout(spec: str) -> "_native.Readout | None":
    """Return the core's form of a read-out, or None for "", which stands for the states."""
    from qumat_qdp import _native

    return _native.Readout(spec) if spec else None


def _shot_count(shots: Any) -> int:
    return whole_number("shots", shots, 1, 2**32 - 1)


def _key_of(circuit: Any) -> str:
    if isinstance(circuit, Circuit):
        return circuit._builder.key
    if isinstance(circuit, (str, FeatureMap)):
        raise InvalidInputError(f"a read-out takes a Circuit: use Circuit(num_qubits, start={circuit!r})")
    raise InvalidInputError(
        f"circuit must be a qumat_qdp.Circuit, got {type(circuit).__name__}: see Circuit.from_qiskit and from_pennylane"
    )


# Adding gates changes nothing that a read-out depends on, so a circuit's key is enough to cache one by.
@run_while_tracing
def _expectation_spec(key: str, observables: Any, shots: int | None) -> str:
    if observables is None:
        return _cached_expectation(key, None, shots)
    if type(observables) in (list, tuple):
        frozen = tuple([observable if type(observable) is str else _frozen(observable) for observable in observables])
        if frozen and None not in frozen:
            return _cached_expectation(key, frozen, shots)
    return _expectation_json(key, observables, shots)


def _frozen(observable: Any) -> tuple[tuple[str, float], ...] | None:
    """Return the items of a dict of plain numbers. Anything else might change without its hash changing."""
    is_plain = type(observable) is dict and all(isinstance(value, (int, float)) for value in observable.values())
    return tuple(observable.items()) if is_plain else None


@functools.lru_cache(maxsize=256)
def _cached_expectation(key: str, frozen: tuple[Any, ...] | None, shots: int | None) -> str:
    return _expectation_json(key, frozen and [one if isinstance(one, str) else dict(one) for one in frozen], shots)


def _expectation_json(key: str, observables: Any, shots: int | None) -> str:
    return json.dumps({"expectation": {"observables": observables_of(builder_of(key), observables), "shots": shots}})


@run_while_tracing
def _outcomes_spec(key: str, qubits: Any, shots: int | None) -> str:
    return _outcomes_json(_outcome_qubits(builder_of(key), qubits), shots)


def _outcome_qubits(builder: Builder, qubits: Any) -> tuple[int, ...]:
    if qubits is None:
        return _default_qubits(builder)
    if not (chosen := distinct_qubits(listed("qubits", qubits), builder.num_qubits)):
        raise InvalidInputError("qubits must list at least one qubit, or be None for all")
    return chosen


def _default_qubits(builder: Builder) -> tuple[int, ...]:
    """Return the qubits whose outcomes an imported function returned, else all."""
    measured = {qubits: text for text, qubits in builder.dropped if qubits is not None}
    if len(measured) > 1 or () in measured:
        raise InvalidInputError(
            f"the imported function returns {' and '.join(measured.values())}, not the outcomes of one list of qubits "
            "in the computational basis: give qubits"
        )
    return next(iter(measured), tuple(range(builder.num_qubits)))


@functools.lru_cache(maxsize=256)
def _outcomes_json(qubits: tuple[int, ...], shots: int | None) -> str:
    if shots is None:
        return json.dumps({"probabilities": {"qubits": qubits}})
    return json.dumps({"samples": {"qubits": qubits, "shots": shots}})
