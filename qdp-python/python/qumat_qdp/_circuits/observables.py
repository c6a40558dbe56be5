"""Observables, in any of the forms that users give, as sums of Pauli words."""

import cmath
import collections
import functools
import numbers
import operator
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qumat_qdp._circuits.builder import Builder, Observable, distinct_qubits
from qumat_qdp._circuits.constants import as_constant, refuse_if_traced
from qumat_qdp._errors import InvalidInputError

# A matrix on n wires is a sum of up to 4**n words.
_MAX_MATRIX_WIRES = 8
# By a qubit's bit in the X mask, plus twice its bit in the Z mask.
_LETTERS = "IXZY"
# A term with n projectors is a sum of 2**n Pauli words.
_MAX_PROJECTORS = 16
_SCALE_THE_RESULTS = "detach it, or read out each word and scale the results"


def observables_of(builder: Builder, observables: Any) -> tuple[Observable, ...]:
    """Return the terms of a read-out's observables. The default is the circuit's, else Z on each qubit."""
    if observables is not None:
        return parse_observables(observables, builder.num_qubits, builder.wires, builder.num_bits)
    if builder.dropped:
        raise InvalidInputError(
            f"the imported function returns {builder.dropped[0][0]}, which is no expectation value: give observables, "
            "read out probabilities or states, or use qumat_qdp.pennylane.TorchLayer"
        )
    return builder.observables or tuple(((1.0, "Z", (qubit,)),) for qubit in range(builder.num_qubits))


def parse_observables(
    observables: Any, num_qubits: int, wires: Sequence[Hashable] | None = None, num_bits: int = 0
) -> tuple[Observable, ...]:
    """Return each observable's terms. `wires` are the qubits' labels in PennyLane's operators, if not their numbers."""
    if not isinstance(observables, list | tuple) or not observables:
        raise InvalidInputError(f"observables must be a list of at least one, such as ['Z0'], got {observables!r}")
    parsed, places = [], functools.cache(lambda: {wire: k for k, wire in enumerate(wires or range(num_qubits))})
    for position, observable in enumerate(observables):
        try:
            parsed.append(_summed(_terms(observable, num_qubits, places, num_bits), num_qubits))
        except InvalidInputError as error:
            raise InvalidInputError(f"observable {position}: {error}") from None
    return tuple(parsed)


def parse_word(word: Any, num_qubits: int, num_bits: int | None = None) -> dict[int, str]:
    """Return the letter of each qubit on which a word such as "X0 Z3" is not the identity.

    Given `num_bits`, it may name measured bits too, as in "M0". Each is a Z on a qubit after the circuit's own.
    """
    if isinstance(word, str) and word.strip() == "I":
        return {}
    if isinstance(word, str) and re.fullmatch("[IXYZ]+", word):
        raise InvalidInputError(
            f"write out the qubits of {word!r}, as in 'X0 Z3': Qiskit and PennyLane read it in opposite orders"
        )
    if not isinstance(word, str) or not re.fullmatch(r"\s*([IXYZM][0-9]{1,9}\s*)+", word):
        raise InvalidInputError(f"a Pauli word is written like 'Z0', 'X1 Y4' or 'I', got {word!r}")
    factors = re.findall("([IXYZ])([0-9]+)", word)
    qubits = distinct_qubits([int(digits) for _, digits in factors], num_qubits)
    letters = {qubit: letter for qubit, (letter, _) in zip(qubits, factors, strict=True) if letter != "I"}
    for label in re.findall("M[0-9]+", word):
        if (qubit := qubit_of_bit(label, num_qubits, num_bits)) in letters:
            raise InvalidInputError(f"the measured bit {label} is used twice")
        letters[qubit] = "Z"
    return letters


def qubit_of_bit(label: str, num_qubits: int, num_bits: int | None) -> int:
    """Return the qubit that stands for a measured bit such as "M0". Without `num_bits`, none may be named."""
    if not re.fullmatch("M[0-9]{1,9}", label):
        raise InvalidInputError(f"a qubit must be an integer, or a measured bit such as 'M0', got {label!r}")
    if num_bits is None:
        raise InvalidInputError(f"{label} is a measured bit, and only qubits can be named here")
    if int(label[1:]) >= num_bits:
        known = {0: "no measurement", 1: "only M0"}.get(num_bits, f"only M0 to M{num_bits - 1}")
        raise InvalidInputError(f"there is no measured bit {label}: the circuit has {known}")
    return num_qubits + int(label[1:])


def as_words(observable: Observable, num_qubits: int = sys.maxsize) -> dict[str, float]:
    """Return an observable as a dict of words and coefficients. Past `num_qubits` come the measured bits."""
    return {_word(word, qubits, num_qubits): coefficient for coefficient, word, qubits in observable}


def from_masks(terms: Iterable[tuple[float, int, int]]) -> Observable:
    """Return an observable of a pickle of version 2, whose words are masks of the X and Y, and of the Z and Y."""
    words = ((coefficient, _letters(x, z)) for coefficient, x, z in terms)
    return tuple((coefficient, "".join(letters.values()), tuple(letters)) for coefficient, letters in words)


def _letters(x: int, z: int) -> dict[int, str]:
    return {k: _LETTERS[(x >> k & 1) + 2 * (z >> k & 1)] for k in range((x | z).bit_length()) if (x | z) >> k & 1}


def _word(word: str, qubits: Iterable[int], num_qubits: int) -> str:
    letters = zip(qubits, word, strict=True)
    factors = (f"{letter}{k}" if k < num_qubits else f"M{k - num_qubits}" for k, letter in letters)
    return " ".join(factors) or "I"


def _terms(
    observable: Any, num_qubits: int, places: Callable[[], Mapping[Hashable, int]], num_bits: int
) -> Iterator[tuple[Any, Mapping[int, str]]]:
    """Yield each term's coefficient and its letters by qubit. `places` gives the qubit of each wire."""
    # An object of either library can only exist once that is imported.
    qiskit, pennylane = sys.modules.get("qiskit.quantum_info"), sys.modules.get("pennylane")
    if isinstance(observable, str):
        yield 1.0, parse_word(observable, num_qubits, num_bits)
    elif isinstance(observable, Mapping):
        yield from ((coefficient, parse_word(word, num_qubits, num_bits)) for word, coefficient in observable.items())
    elif qiskit and isinstance(observable, qiskit.Pauli | qiskit.SparsePauliOp | qiskit.SparseObservable):
        if observable.num_qubits != num_qubits:
            raise InvalidInputError(f"it is {observable.num_qubits} qubits wide, but the circuit has {num_qubits}")
        for word, qubits, coefficient in _sparse_list(observable, qiskit):
            is_bound = not getattr(coefficient, "parameters", True)
            yield coefficient.numeric() if is_bound else coefficient, dict(zip(qubits, word, strict=True))
    elif pennylane and isinstance(observable, pennylane.operation.Operator):
        if strangers := [wire for wire in observable.wires if wire not in places()]:
            raise InvalidInputError(f"wire {strangers[0]!r} is not one of the circuit's, {[*places()]}")
        refuse_if_traced(observable.data, _SCALE_THE_RESULTS)
        for word, coefficient in pauli_sentence(observable, pennylane).items():
            yield coefficient, {places()[wire]: letter for wire, letter in word.items()}
    else:
        raise InvalidInputError(
            "it must be a Pauli word such as 'X0 Z3', a dict of words and coefficients, a Qiskit Pauli, "
            f"SparsePauliOp or SparseObservable, or a PennyLane operator, got {observable!r}"
        )


def _sparse_list(observable: Any, qiskit: Any) -> Any:
    """Return the letters, the qubits and the coefficient of each Pauli word in one of Qiskit's observables."""
    if not isinstance(observable, qiskit.SparseObservable):
        return (
            qiskit.SparsePauliOp(observable) if isinstance(observable, qiskit.Pauli) else observable
        ).to_sparse_list()
    terms = observable.to_sparse_list()
    most = max((len(word) - sum(map(word.count, "XYZ")) for word, _, _ in terms), default=0)
    if most > _MAX_PROJECTORS:
        raise InvalidInputError(
            f"a term has more than {_MAX_PROJECTORS} projectors: read out samples, as a Sampler does"
        )
    return observable.as_paulis().to_sparse_list() if most else terms


def sentence_words(sentence: Any) -> dict[str, float]:
    """Return a PennyLane `PauliSentence`, whose wires are qubits, as a dict of words and coefficients."""
    return as_words(_summed(((coefficient, word) for word, coefficient in sentence.items()), sys.maxsize))


def _summed(terms: Iterable[tuple[Any, Mapping[int, str]]], num_qubits: int) -> Observable:
    sums: dict[tuple[str, tuple[int, ...]], complex] = collections.defaultdict(complex)
    for coefficient, letters in terms:
        qubits = tuple(sorted(letters))
        sums["".join([letters[qubit] for qubit in qubits]), qubits] += _number(coefficient)
    # Products of operators leave imaginary parts of the size of their rounding.
    rounding = 1e-12 * max(map(abs, sums.values()), default=0)
    for word, total in sums.items():
        if not cmath.isfinite(total):
            raise InvalidInputError(f"the coefficient of {_word(*word, num_qubits)} is not finite")
        if abs(total.imag) > rounding:
            raise InvalidInputError(
                f"it is not Hermitian: {_word(*word, num_qubits)} has the complex coefficient {total}"
            )
    return tuple((total.real, *word) for word, total in sums.items()) or ((0.0, "", ()),)


def _number(coefficient: Any) -> complex:
    number = coefficient
    if getattr(coefficient, "ndim", None) == 0:
        number = np.asarray(as_constant(coefficient, _SCALE_THE_RESULTS)).item()
    if not isinstance(number, numbers.Complex):
        raise InvalidInputError(f"a coefficient must be a constant real number, got {coefficient!r}")
    try:
        return complex(number)
    except OverflowError:
        return cmath.inf


def pauli_sentence(root: Any, qml: Any) -> Any:
    """Return a PennyLane operator as a `PauliSentence`. Sums and products are taken apart, to keep matrices small."""
    sentences: list[Any] = []
    pending = [(root, False)]
    while pending:
        op, has_operands = pending.pop()
        if has_operands and isinstance(op, qml.ops.SProd):
            sentences[-1] = sentences[-1] * _number(op.scalar)
        elif has_operands:
            combine = operator.iadd if isinstance(op, qml.ops.Sum) else operator.matmul
            sentences[-len(op) :] = [functools.reduce(combine, sentences[-len(op) :])]
        elif op.pauli_rep is not None:
            sentences.append(qml.pauli.PauliSentence(op.pauli_rep))
        elif isinstance(op, qml.ops.Sum | qml.ops.Prod | qml.ops.SProd):
            operands = [op.base] if isinstance(op, qml.ops.SProd) else op.operands
            pending += [(op, True), *[(operand, False) for operand in reversed(operands)]]
        else:
            sentences.append(_matrix_sentence(op, qml))
    return sentences[0]


def _matrix_sentence(op: Any, qml: Any) -> Any:
    # `qml.pauli_decompose` drops coefficients below 1e-8, however small the matrix's entries are.
    if len(op.wires) > _MAX_MATRIX_WIRES:
        raise InvalidInputError(f"{op.name} is a matrix on more than {_MAX_MATRIX_WIRES} wires: give its Pauli words")
    try:
        matrix = np.asarray(qml.matrix(op, wire_order=op.wires), np.complex128)
        indices = np.arange(2 ** len(op.wires))
        diagonals = matrix.reshape(len(indices), len(indices))[indices, indices ^ indices[:, None]]
    except (TypeError, ValueError, RuntimeError, qml.exceptions.OperatorPropertyUndefined) as error:
        raise InvalidInputError(f"{op.name} has no constant matrix: {error}") from error
    # The trace of the matrix times each word, by X mask and Z mask.
    overlaps = np.bitwise_count(indices & indices[:, None])
    coefficients = diagonals @ (-1.0) ** overlaps * 1j**overlaps / len(indices)
    wires = list(op.wires)[::-1]
    terms = {
        qml.pauli.PauliWord({wires[k]: letter for k, letter in _letters(x, z).items()}): coefficients[x, z]
        for x, z in np.argwhere(coefficients).tolist()
    }
    return qml.pauli.PauliSentence(terms)
