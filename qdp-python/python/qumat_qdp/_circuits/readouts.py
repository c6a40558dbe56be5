"""What to read out of a circuit's states, as the core's text. torch.compile can trace the calls."""

import collections
import functools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arguments import MAX_QUBITS, draw_count
from qumat_qdp._circuits.builder import Builder, Observable, builder_of, listed, qubit_number, run_while_tracing
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.observables import observables_of, parse_observables, qubit_of_bit
from qumat_qdp._encodings import FeatureMap
from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from qumat_qdp import _native

_Array = TypeVar("_Array", bound=Any)

# The core's limit.
MAX_MATRIX_QUBITS = 15
# How many bits of an outcome the core puts into one integer.
WORD_BITS = 63


def expectation_spec(
    circuit: Circuit, observables: Any = None, shots: int | None = None, trajectories: int | None = None
) -> str:
    """Return the read-out of expectation values, which are exact unless there are `shots` or `trajectories`."""
    key = _key_of(circuit)
    spec = _expectation_spec(key, observables, None if shots is None else draw_count("shots", shots))
    return _by_trajectories(key, spec, trajectories)


def bloch_spec(circuit: Circuit, trajectories: int | None = None) -> str:
    """Return the read-out of X, Y and Z of qubit 0, then of qubit 1, and so on."""
    return _by_trajectories(_key_of(circuit), _bloch_json(circuit.num_qubits), trajectories)


def probabilities_spec(
    circuit: Circuit, qubits: Any = None, shots: int | None = None, trajectories: int | None = None
) -> str:
    """Return the read-out of the probability of each outcome of `qubits`, or of the circuit's default ones.

    With `shots`, it is the share of them that gave each outcome.
    """
    key = _key_of(circuit)
    kind, shots = ("probabilities", None) if shots is None else ("frequencies", draw_count("shots", shots))
    return _by_trajectories(key, _outcomes_spec(key, kind, qubits, shots), trajectories)


def outcome_qubits(circuit: Circuit, qubits: Any) -> tuple[int | str, ...]:
    """Return the qubits and the measured bits that such a read-out is of."""
    chosen = _outcome_qubits(builder_of(_key_of(circuit)), qubits)
    return tuple([_label(qubit, circuit.num_qubits) for qubit in chosen])


def samples_spec(circuit: Circuit, shots: int, qubits: Any = None, trajectories: int | None = None) -> str:
    """Return the read-out of `shots` outcomes of `qubits`, or of the circuit's default ones.

    An outcome takes an integer for each `WORD_BITS` of its bits, the lowest first.
    """
    key = _key_of(circuit)
    return _by_trajectories(key, _outcomes_spec(key, "samples", qubits, draw_count("shots", shots)), trajectories)


def outcome_bits(samples: NDArray[np.int64], count: int) -> NDArray[np.uint8]:
    """Return the result of a `samples_spec` of `count` qubits with the shape (rows, shots, count), lowest bit first."""
    words, each = -(-count // WORD_BITS), min(count, WORD_BITS)
    shape = len(samples), samples.shape[1] // words
    octets = np.ascontiguousarray(samples, "<i8").view(np.uint8).reshape(*shape, words, 8)
    return np.unpackbits(octets, -1, each, "little").reshape(*shape, words * each)[..., :count]


def density_spec(circuit: Circuit, qubits: Any = None, trajectories: int | None = None) -> str:
    """Return the read-out of the density matrix of `qubits`, or of all. Each row has its entries line by line."""
    key = _key_of(circuit)
    return _by_trajectories(key, _density_spec(key, qubits), trajectories)


def whole_density_spec(num_qubits: int) -> str:
    """Return the `density_spec` of all the qubits of any circuit that has so many."""
    return _outcomes_json("density_matrix", tuple(range(num_qubits)), None)


def as_matrices(entries: _Array) -> _Array:
    """Return the result of a `density_spec` with two axes for each matrix."""
    side = 1 << (int(entries.shape[-1]).bit_length() // 2)
    matrices: _Array = entries.reshape(*entries.shape[:-1], side, side)
    return matrices


@run_while_tracing
def is_drawn(spec: str) -> bool:
    """Return whether a read-out depends on a seed."""
    return (readout := parse_readout(spec)) is not None and readout.is_drawn


def is_complex(spec: str) -> bool:
    """Return whether a read-out's values are complex."""
    return (readout := parse_readout(spec)) is None or readout.is_complex


@functools.lru_cache(maxsize=256)
def parse_readout(spec: str) -> "_native.Readout | None":
    """Return the core's form of a read-out, or None for "", which stands for the states."""
    from qumat_qdp import _native

    return _native.Readout(spec) if spec else None


def _by_trajectories(key: str, spec: str, count: Any) -> str:
    return spec if count is None else _trajectories_spec(key, spec, draw_count("trajectories", count))


@run_while_tracing
def _trajectories_spec(key: str, spec: str, count: int) -> str:
    return spec if builder_of(key).core.first_channel() is None else _trajectories_json(spec, count)


@functools.lru_cache(maxsize=256)
def _trajectories_json(spec: str, count: int) -> str:
    return f'{{"trajectories": {{"count": {count}, "readout": {spec}}}}}'


def _key_of(circuit: Any) -> str:
    if isinstance(circuit, Circuit):
        return circuit._builder.key
    if isinstance(circuit, (str, FeatureMap)):
        raise InvalidInputError(f"a read-out takes a Circuit: use Circuit(num_qubits, start={circuit!r})")
    raise InvalidInputError(
        f"circuit must be a qumat_qdp.Circuit, got {type(circuit).__name__}: see Circuit.from_qiskit and from_pennylane"
    )


# Adding gates changes no read-out that was valid before, so a circuit's key is enough to cache one by.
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
    if frozen is None:
        return _expectation_json(key, None, shots)
    builder = builder_of(key)
    return _words_json(frozen, builder.num_qubits, builder.num_bits, shots)


# A program that makes a new circuit at each call mostly keeps its observables.
@functools.lru_cache(maxsize=16)
def _words_json(frozen: tuple[Any, ...], num_qubits: int, num_bits: int, shots: int | None) -> str:
    observables = [one if isinstance(one, str) else dict(one) for one in frozen]
    return _sums_json(parse_observables(observables, num_qubits, None, num_bits), shots)


def _expectation_json(key: str, observables: Any, shots: int | None) -> str:
    return _sums_json(observables_of(builder_of(key), observables), shots)


@functools.lru_cache(maxsize=8)
def _bloch_json(num_qubits: int) -> str:
    return _sums_json([((1.0, axis, (qubit,)),) for qubit in range(num_qubits) for axis in "XYZ"], None)


def _sums_json(observables: Sequence[Observable], shots: int | None) -> str:
    return json.dumps({"expectation": {"observables": observables, "shots": shots}})


@run_while_tracing
def _outcomes_spec(key: str, kind: str, qubits: Any, shots: int | None) -> str:
    chosen = _outcome_qubits(builder_of(key), qubits)
    if len(chosen) > MAX_QUBITS and kind != "samples":
        raise InvalidInputError(
            f"probabilities are of at most {MAX_QUBITS} qubits, got {len(chosen)}: list fewer, or ask for samples"
        )
    return _outcomes_json(kind, chosen, shots)


@run_while_tracing
def _density_spec(key: str, qubits: Any) -> str:
    num_qubits = builder_of(key).num_qubits
    chosen = _chosen_qubits(range(num_qubits) if qubits is None else qubits, num_qubits, None)
    if len(chosen) > MAX_MATRIX_QUBITS:
        raise InvalidInputError(
            f"a density matrix is of at most {MAX_MATRIX_QUBITS} qubits, got {len(chosen)}: list fewer in qubits"
        )
    return _outcomes_json("density_matrix", chosen, None)


def _outcome_qubits(builder: Builder, qubits: Any) -> tuple[int, ...]:
    return _default_qubits(builder) if qubits is None else _chosen_qubits(qubits, builder.num_qubits, builder.num_bits)


def _chosen_qubits(qubits: Any, num_qubits: int, num_bits: int | None) -> tuple[int, ...]:
    chosen = [
        qubit_of_bit(qubit, num_qubits, num_bits) if isinstance(qubit, str) else qubit_number(qubit, num_qubits)
        for qubit in listed("qubits", qubits)
    ]
    if not chosen:
        raise InvalidInputError("qubits must list at least one qubit, or be None for all")
    if len(set(chosen)) < len(chosen):
        twice = _label(collections.Counter(chosen).most_common(1)[0][0], num_qubits)
        raise InvalidInputError(f"{'the measured bit' if isinstance(twice, str) else 'qubit'} {twice} is used twice")
    return tuple(chosen)


def _label(qubit: int, num_qubits: int) -> int | str:
    return qubit if qubit < num_qubits else f"M{qubit - num_qubits}"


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
def _outcomes_json(kind: str, qubits: tuple[int, ...], shots: int | None) -> str:
    return json.dumps({kind: {"qubits": qubits} if shots is None else {"qubits": qubits, "shots": shots}})
