"""Turns Qiskit's channels and Aer's errors into gates on the qubits 0, 1, …, by their cheapest names."""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QiskitError
from qiskit.circuit import library
from qiskit.quantum_info import PTM, Choi, Kraus, Operator, SuperOp

from qumat_qdp._circuits.builder import Gate, unitary_gate
from qumat_qdp._circuits.channels import kraus_gate
from qumat_qdp._errors import InvalidInputError

# A Pauli transfer matrix: what a channel makes of each Pauli word. Qubit 0 is the lowest digit, of I, X, Y and Z.
Transfer: TypeAlias = NDArray[np.float64]

# A transfer matrix on k qubits has 16**k entries.
_MAX_QUBITS = 4
_ROUNDING = 1e-14
_LETTERS = {library.IGate: "I", library.XGate: "X", library.YGate: "Y", library.ZGate: "Z"}
# Whether two letters commute.
_SIGNS = np.array([[1.0, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])


def placed(gates: Iterable[Gate], qubits: Sequence[int]) -> list[Gate]:
    """Return the gates with `qubits[k]` for qubit k."""
    return [gate._replace(qubits=tuple([qubits[k] for k in gate.qubits])) for gate in gates]


def error_gates(error: Any) -> list[Gate]:
    """Return the gates of one of Aer's `BaseQuantumError`s."""
    if hasattr(error, "generators"):
        chances = -np.expm1(-2 * error.rates) / 2
        pairs = zip(error.generators, chances.tolist(), strict=True)
        return [gate for pauli, chance in pairs for gate in _pauli_gates({_word(pauli): chance})]
    words = list(map(_word, error.paulis) if hasattr(error, "paulis") else _words(error.circuits))
    if len(words) == error.size:
        sums: dict[str, float] = collections.defaultdict(float)
        for word, chance in zip(words, error.probabilities, strict=True):
            sums[word] += float(chance)
        if abs(sum(sums.values()) - 1) > 1e-6 or min(sums.values()) < 0:
            raise InvalidInputError("a Pauli error's probabilities must be at least 0, and sum to 1")
        return _pauli_gates(sums)
    _check_width(error.num_qubits)
    transfer = _transfer_of(error.circuits, error.probabilities)
    return _named(transfer) or _mixture_gates(error) or _kraus_gates(transfer)


def channel_gates(matrices: NDArray[Any], qubits: tuple[int, ...]) -> list[Gate]:
    """Return the gates of some Kraus matrices on `qubits`."""
    _check_width(len(qubits))
    transfer = PTM(Kraus(list(matrices))).data.real
    if not np.allclose(transfer[0], np.eye(len(transfer))[0], rtol=0, atol=1e-6):
        raise InvalidInputError("the matrices do not keep the trace")
    return placed(_named(transfer) or [kraus_gate(matrices, list(range(len(qubits))))], qubits)


def kraus_matrices(op: Any) -> NDArray[Any]:
    """Return the matrices of a kraus or superop instruction."""
    _check_width(op.num_qubits)
    matrices = op.params if op.name == "kraus" else Kraus(SuperOp(op.params[0])).data
    if isinstance(matrices, tuple):
        raise InvalidInputError("the map is not completely positive")
    return np.array(matrices, complex)


def _check_width(num_qubits: int) -> None:
    if num_qubits > _MAX_QUBITS:
        raise InvalidInputError(f"only a Pauli error may act on more than {_MAX_QUBITS} qubits, got {num_qubits}")


def _word(pauli: Any) -> str:
    return "".join("IXZY"[letter] for letter in 2 * pauli.z + pauli.x)


def _words(circuits: Iterable[Any]) -> Iterable[str]:
    """Yield the word of each circuit, up to the first that has other gates than Pauli's."""
    for qc in circuits:
        word = [0] * qc.num_qubits
        for item in qc.data:
            op = item.operation
            letters = op.params[0][::-1] if isinstance(op, library.PauliGate) else _LETTERS.get(op.base_class)
            if letters is None:
                return
            for qubit, letter in zip(item.qubits, letters, strict=True):
                word[qc.find_bit(qubit).index] ^= "IXZY".index(letter)
        yield "".join("IXZY"[letter] for letter in word)


def _pauli_gates(chances: Mapping[str, float]) -> list[Gate]:
    chances = {word: chance for word, chance in chances.items() if chance and word.strip("I")}
    qubits = tuple(k for k, letters in enumerate(zip(*chances, strict=True)) if set(letters) != {"I"})
    if not qubits:
        return []
    rates, count = tuple(chances.values()), 4 ** len(qubits)
    if len(rates) == count - 1 and max(rates) - min(rates) < _ROUNDING / count:
        return [Gate("depolarize", (math.fsum(rates) * count / (count - 1),), qubits)]
    return [Gate("pauli_error", rates, qubits, word="".join(word[k] for word in chances for k in qubits))]


def _transfer_of(circuits: Sequence[Any], chances: Sequence[float]) -> Transfer:
    """Return what `to_quantumchannel` gives, many times sooner: hundreds of circuits share a few instructions."""
    identity, known = SuperOp(np.eye(4 ** circuits[0].num_qubits)), {}
    total = np.zeros_like(identity.data)
    for qc, chance in zip(circuits, chances, strict=True):
        product = identity.data
        for item in qc.data:
            op, qubits = item.operation, tuple(qc.find_bit(qubit).index for qubit in item.qubits)
            is_plain = item.is_standard_gate() or op.name in ("kraus", "pauli", "reset", "unitary")
            key = (op.name, qubits, np.array(op.params).tobytes()) if is_plain else object()
            if key not in known:
                known[key] = identity.compose(SuperOp(op), list(qubits)).data
            product = known[key] @ product
        total += chance * product
    transfer: Transfer = PTM(SuperOp(total)).data.real
    return transfer


def _mixture_gates(error: Any) -> list[Gate]:
    """Return no gates unless the error is a mixture of unitaries. Trajectories have gradients only in that form."""
    try:
        matrices = [Operator(qc).data for qc in error.circuits]
    except QiskitError:
        return []
    qubits = list(range(error.num_qubits))
    if len(matrices) == 1:
        return [unitary_gate(matrices[0], qubits)]
    return [kraus_gate(np.sqrt(error.probabilities)[:, None, None] * matrices, qubits)]


def _kraus_gates(transfer: Transfer) -> list[Gate]:
    # Qiskit's own conversion drops the matrices whose weight is below 1e-8.
    size = math.isqrt(len(transfer))
    weights, vectors = np.linalg.eigh(Choi(PTM(transfer)).data)
    kept = weights > _ROUNDING
    matrices = (vectors[:, kept] * np.sqrt(weights[kept])).T.reshape(-1, size, size).mT
    qubits = list(range(size.bit_length() - 1))
    return [unitary_gate(matrices[0], qubits) if len(matrices) == 1 else kraus_gate(matrices, qubits)]


def _named(transfer: Transfer) -> list[Gate]:
    """Return no gates unless the channel is a Pauli error beside damping, or acts on each qubit apart."""
    num_qubits = len(transfer).bit_length() // 2
    own = [transfer[np.ix_(*[np.arange(4) << 2 * k] * 2)] for k in range(num_qubits)]
    if num_qubits > 1 and _is_close(transfer, _product(own)):
        return [gate for k, one in enumerate(own) for gate in placed(_named(one) or _kraus_gates(one), [k])]
    with np.errstate(all="ignore"):
        for damps_last in True, False:
            shifts = [one[3, 0] if damps_last else one[3, 0] / (one[3, 3] + abs(one[3, 0])) for one in own]
            if gates := _beside_damping(transfer, shifts, damps_last):
                return gates
    return []


def _beside_damping(transfer: Transfer, shifts: list[float], damps_last: bool) -> list[Gate]:
    """Return a Pauli error and the least damping that moves each qubit's Z by its shift, if they are the channel."""
    shifts = [0.0 if abs(shift) < _ROUNDING else float(shift) for shift in shifts]
    damping = _product([_damping(shift) for shift in shifts])
    scales = np.diag(transfer) / np.diag(damping)
    chances = _product([_SIGNS] * len(shifts)) @ scales / len(scales)
    rebuilt = damping * (scales if damps_last else scales[:, None])
    if not (_is_close(transfer, rebuilt) and chances.min() > -_ROUNDING):
        return []
    chances[chances < _ROUNDING / len(scales)] = 0
    words = ("".join(letters[::-1]) for letters in itertools.product("IXYZ", repeat=len(shifts)))
    errors = _pauli_gates(dict(zip(words, chances.tolist(), strict=True)))
    damps = [Gate("amplitude_damp", (abs(shift), float(shift < 0)), (k,)) for k, shift in enumerate(shifts) if shift]
    return (errors + damps if damps_last else damps + errors) or [Gate("id", (), (0,))]


def _damping(shift: float) -> Transfer:
    kept = 1 - abs(shift)
    transfer = np.diag([1, np.sqrt(kept), np.sqrt(kept), kept])
    transfer[3, 0] = shift
    return transfer


def _product(each: Sequence[Transfer]) -> Transfer:
    return functools.reduce(lambda low, high: np.asarray(np.kron(high, low), float), each)


def _is_close(a: Transfer, b: Transfer) -> bool:
    return bool(np.abs(a - b).max() < _ROUNDING)


def misreading(error: Any) -> tuple[float, float] | None:
    """Return P(1 given 0) and P(0 given 1) that a one-qubit error gives the measurement after it.

    None is for an error that turns the axis of the measurement.
    """
    offset, x, y, z = PTM(error.to_quantumchannel()).data.real[3]
    if max(abs(x), abs(y)) > _ROUNDING:
        return None
    up, down = np.clip([(1 - offset - z) / 2, (1 + offset - z) / 2], 0, 1).tolist()
    return up, down
