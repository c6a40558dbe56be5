"""Exact results of PennyLane's measurements, from Pauli words, probabilities, density matrices or else the states."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import apply_operation, measure
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    MutualInfoMP,
    ProbabilityMP,
    PurityMP,
    StateMP,
    VarianceMP,
    VnEntropyMP,
)

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.observables import sentence_words
from qumat_qdp._circuits.pennylane_channels import Bits
from qumat_qdp._circuits.readouts import MAX_MATRIX_QUBITS, as_matrices
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import HOST_VALUES, STATES, Library, Readout, Run, on_host
from qumat_qdp.pennylane._plans import Labels

# The square of a longer sum has too many words, so its variance comes from the states.
_MOST_WORDS_TO_SQUARE = 64
# These are functions of the density matrix of their wires.
_OF_A_MATRIX = (DensityMatrixMP, MutualInfoMP, PurityMP, VnEntropyMP)
_LETTERS = {qml.PauliX: "X", qml.PauliY: "Y", qml.PauliZ: "Z"}


class _Call:
    """The read-outs of one call, each made when it is first needed."""

    def __init__(self, library: Library, run: Run, words: Readout, num_qubits: int) -> None:
        self.library, self.run, self._words, self._num_qubits = library, run, words, num_qubits
        self._matrices: dict[tuple[int, ...], Any] = {}

    @functools.cached_property
    def expectations(self) -> Sequence[Any]:
        return self.library.columns(self.run(self._words))

    @functools.cached_property
    def states(self) -> Any:
        return self.run(STATES)

    @property
    def tensor(self) -> Any:
        """The states with an axis for each qubit."""
        return self.states.reshape((*self.states.shape[:-1], *[2] * self._num_qubits))

    def matrices(self, qubits: tuple[int, ...]) -> Any:
        if qubits not in self._matrices:
            self._matrices[qubits] = as_matrices(self.run(Readout("density_matrices", (qubits,))))
        return self._matrices[qubits]


_Reader: TypeAlias = Callable[[_Call], Any]


class Measurements:
    """How to get a tape's results from a circuit on the wires `labels`. All Pauli words are read out in one run.

    Args:
        measurements: PennyLane's.
        labels: The wires, in the order of the circuit's qubits.
        bits: The circuit's mid-circuit measurements.
        is_mixed: Whether there is no state vector to read. Nor is there one past the limit on a state's qubits.
        misreads: Whether there is a readout error, which only the core's words and probabilities have.
    """

    def __init__(
        self, measurements: Sequence[Any], labels: Labels, bits: Bits, is_mixed: bool = False, misreads: bool = False
    ) -> None:
        self._labels, self._places = labels, {label: qubit for qubit, label in enumerate(labels)}
        self._is_wide = len(labels) > MAX_QUBITS
        self._bits, self._is_mixed, self._misreads = bits, is_mixed or self._is_wide, misreads
        self._observables: list[str | dict[str, float]] = []
        self.words = Readout("expectation", (self._observables,))
        # Whether the columns of `words` are the results.
        self.are_words = all(type(item) is ExpectationMP for item in measurements)
        self.changes_basis = False
        # The most wires of a density matrix that is read only for want of a state vector.
        self.widest = 0
        self._readers = []
        for position, item in enumerate(measurements):
            try:
                self._readers.append(self._reader(item))
            except InvalidInputError as error:
                raise InvalidInputError(f"measurement {position}: {error}") from None

    def results(self, library: Library, run: Run) -> list[Any]:
        """Return the result of each measurement."""
        call = _Call(library, run, self.words, len(self._labels))
        return [read(call) for read in self._readers]

    def _reader(self, item: Any) -> _Reader:
        kind, observable = type(item), item.obs
        is_moment, is_variance = kind in (ExpectationMP, VarianceMP), kind is VarianceMP
        if is_moment and observable is not None:
            return self._moment_reader(observable, is_variance)
        if is_moment and item.mv is not None and self._bits.numbers:
            return self._words_reader(*(self._bits.words(item.mv, power) for power in range(1, 2 + is_variance)))
        self.are_words = False
        if observable is not None and any(map(is_traced, observable.data)):
            raise InvalidInputError("a trainable observable has a gradient only in expval and var")
        if is_moment:
            return self._spectrum_reader(item, is_variance)
        if kind is ProbabilityMP and (observable is None or self._is_mixed):
            readout = self._probabilities(item)
            return lambda call: call.run(readout)
        if kind in _OF_A_MATRIX or self._is_mixed:
            return self._matrix_reader(item)
        if kind is StateMP and not item.wires:
            return lambda call: call.states
        item = item.map_wires(self._places)
        return lambda call: measure(item, call.tensor, is_state_batched=call.states.ndim == 2)

    def _matrix_reader(self, item: Any) -> _Reader:
        kind = type(item)
        wires = (item.wires if kind in (*_OF_A_MATRIX, StateMP) else None) or self._labels
        qubits = self._matrix_qubits(wires)
        if kind in (DensityMatrixMP, StateMP):
            return lambda call: call.matrices(qubits)
        self.widest = max(self.widest, 0 if kind in _OF_A_MATRIX else len(wires))
        item = item.map_wires({wire: place for place, wire in enumerate(wires)})
        return lambda call: item.process_density_matrix(call.matrices(qubits), qml.wires.Wires(range(len(wires))))

    def _matrix_qubits(self, wires: Any) -> tuple[int, ...]:
        if self._is_wide and len(wires) > MAX_MATRIX_QUBITS:
            raise InvalidInputError(
                f"it needs the state of {len(wires)} wires. A circuit of more than {MAX_QUBITS} gives Pauli words, "
                f"samples, the probabilities of {MAX_QUBITS} wires, and the density matrix of {MAX_MATRIX_QUBITS}"
            )
        return tuple(self._places[wire] for wire in wires)

    def _moment_reader(self, observable: Any, is_variance: bool) -> _Reader:
        if not is_variance and (letter := _LETTERS.get(type(observable))):
            # PennyLane takes longer to make its Pauli sentence than a small circuit takes to run.
            return self._words_reader(f"{letter}{self._places[observable.wires[0]]}")
        sentence = observable.pauli_rep if is_constant(observable) else None
        # A sum's square is not misread as its own words would be.
        has_no_other_way = self._is_wide and len(observable.wires) > MAX_UNITARY_QUBITS
        most_words = 1 if self._misreads else math.inf if has_no_other_way else _MOST_WORDS_TO_SQUARE
        if sentence is not None and (not is_variance or len(sentence) <= most_words):
            return self._words_reader(*(words_of(sentence, self._places, k > 0) for k in range(1 + is_variance)))
        self.are_words = False
        if not is_variance and (terms := _scaled_sentences(observable)):
            readers = [(factors, self._words_reader(words_of(sentence, self._places))) for factors, sentence in terms]
            return lambda call: qml.math.real(
                sum(math.prod(map(call.library.array, factors)) * read(call) for factors, read in readers)
            )
        if isinstance(observable, qml.ops.qubit.BasisStateProjector) and not is_traced(observable.data[0]):
            readout = self._probabilities(qml.probs(observable.wires))
            index = functools.reduce(lambda high, bit: 2 * high + int(bit), on_host(observable.data[0]), 0)
            return lambda call: _moment_of_projector(call.run(readout)[..., index], is_variance)
        if self._is_mixed:
            return self._mixed_moment_reader(observable, is_variance)
        observable = observable.map_wires(self._places)
        return lambda call: _moment_of_states(observable, call, is_variance)

    def _mixed_moment_reader(self, observable: Any, is_variance: bool) -> _Reader:
        if not is_variance and isinstance(observable, qml.ops.Sum):
            readers = [self._moment_reader(term, False) for term in observable.operands]
            return lambda call: sum(read(call) for read in readers)
        if not is_variance and isinstance(observable, qml.ops.SProd):
            read = self._moment_reader(observable.base, False)
            return lambda call: qml.math.real(call.library.array(observable.scalar) * read(call))
        if self._misreads:
            if is_traced(observable.data) or not observable.has_diagonalizing_gates:
                raise InvalidInputError(
                    f"with readout_prob, {observable.name} is measured in its eigenbasis, so it must be a constant "
                    "with diagonalizing gates"
                )
            return self._spectrum_reader(ExpectationMP(observable), is_variance)
        qubits = self._matrix_qubits(observable.wires)
        self.widest = max(self.widest, len(qubits))
        observable = observable.map_wires({wire: place for place, wire in enumerate(observable.wires)})
        return lambda call: _moment_of_matrices(observable, call.matrices(qubits), call.library, is_variance)

    def _words_reader(self, mean: str | dict[str, float], square: str | dict[str, float] | None = None) -> _Reader:
        column = len(self._observables)
        self._observables += [mean] if square is None else [mean, square]
        if square is None:
            return lambda call: call.expectations[column]
        return lambda call: call.expectations[column + 1] - call.expectations[column] ** 2

    def _spectrum_reader(self, item: Any, is_variance: bool) -> _Reader:
        readout, values = self._probabilities(item), qml.math.real(item.eigvals()) * 1.0

        def read(call: _Call) -> Any:
            probabilities, own = call.run(readout), call.library.array(values)
            mean = (probabilities * own).sum(-1)
            return (probabilities * own**2).sum(-1) - mean**2 if is_variance else mean

        return read

    def _probabilities(self, item: Any) -> Readout:
        qubits = outcome_qubits(item, self._places, self._bits)
        refuse_long_outcomes(qubits)
        basis = tuple(item.diagonalizing_gates())
        self.changes_basis = self.changes_basis or bool(basis)
        return Readout("probabilities", (qubits,), basis=basis)


def refuse_long_outcomes(qubits: Sequence[Any]) -> None:
    """Refuse a measurement that needs a number for each outcome of too many qubits."""
    if len(qubits) > MAX_QUBITS:
        raise InvalidInputError(
            f"it lists every outcome of {len(qubits)} wires, and the limit is {MAX_QUBITS}: measure fewer wires or "
            "Pauli words, or use qml.sample or qml.counts"
        )


def outcome_qubits(item: Any, places: dict[Any, int], bits: Bits) -> list[int | str]:
    """Return the qubits or the measured bits that a measurement is of."""
    if item.mv is None:
        return [places[wire] for wire in item.wires or (places if item.obs is None else ())]
    values = item.mv if isinstance(item.mv, list) else [item.mv]
    if not bits.numbers:
        # `qml.defer_measurements` has put them on wires.
        return [places[one.wires[0]] for value in values for one in value.measurements]
    return [f"M{bit}" for value in values for bit in bits.of(value)]


def words_of(sentence: Any, places: Mapping[Hashable, int], squared: bool = False) -> str | dict[str, float]:
    """Return a `PauliSentence`, or its square, as an observable of a circuit that has each wire's qubit at `places`."""
    terms = tuple([((*word.values(),), (*map(places.get, word),), complex(k)) for word, k in sentence.items()])
    return (_short_words if len(terms) <= 4 else _long_words)(terms, squared)


def _words(terms: tuple[tuple[Any, ...], ...], squared: bool) -> str | dict[str, float]:
    sentence = qml.pauli.PauliSentence(
        {qml.pauli.PauliWord(dict(zip(qubits, letters, strict=True))): factor for letters, qubits, factor in terms}
    )
    words = sentence_words(sentence @ sentence if squared else sentence)
    # Each call looks its observables up, which is quicker for a bare word.
    return next(iter(words)) if list(words.values()) == [1] else words


# A sweep over a Hamiltonian's coefficients would otherwise leave thousands of long sums in memory.
_short_words, _long_words = (functools.lru_cache(maxsize=size)(_words) for size in (4096, 64))


def is_constant(observable: Any) -> bool:
    """A tensor may have changed in place since PennyLane worked out the Pauli words, even if it needs no gradient."""
    return all(isinstance(value, HOST_VALUES) and not getattr(value, "ndim", 0) for value in observable.data)


def _scaled_sentences(op: Any) -> list[tuple[tuple[Any, ...], Any]] | None:
    """Return an observable as a sum of constant Pauli sentences, each with the factors that scale it, if it is one."""
    if is_constant(op):
        return None if op.pauli_rep is None else [((), op.pauli_rep)]
    if isinstance(op, qml.ops.SProd):
        terms = _scaled_sentences(op.base)
        return terms and [((op.scalar, *factors), sentence) for factors, sentence in terms]
    if not isinstance(op, qml.ops.Sum | qml.ops.Prod):
        return None
    operands: list[Any] = [_scaled_sentences(operand) for operand in op.operands]
    if None in operands:
        return None
    if isinstance(op, qml.ops.Sum):
        return list(itertools.chain(*operands))
    if op.has_overlapping_wires:
        # The terms of such a product need not be Hermitian.
        return None
    choices = [tuple(zip(*choice, strict=True)) for choice in itertools.product(*operands)]
    return [(sum(factors, ()), functools.reduce(operator.matmul, sentences)) for factors, sentences in choices]


def _moment_of_projector(probability: Any, is_variance: bool) -> Any:
    return probability - probability**2 if is_variance else probability


def _moment_of_states(observable: Any, call: _Call, is_variance: bool) -> Any:
    # PennyLane goes through the eigenvectors here, which drops the gradient of a trainable matrix.
    states = call.states
    image = _applied(observable, call.tensor, states.ndim == 2, call.library).reshape(states.shape)
    mean, square = (qml.math.real((qml.math.conj(bra) * image).sum(-1)) for bra in (states, image))
    return square - mean**2 if is_variance else mean


def _moment_of_matrices(observable: Any, matrices: Any, library: Library, is_variance: bool) -> Any:
    *rows, size, _ = matrices.shape
    image, moments = matrices.reshape((*rows, *[2] * (2 * len(observable.wires)))), []
    for _ in range(1 + is_variance):
        image = _applied(observable, image, bool(rows), library)
        moments.append(qml.math.real(image.reshape((*rows, size * size))[..., :: size + 1].sum(-1)))
    return moments[1] - moments[0] ** 2 if is_variance else moments[0]


def _applied(op: Any, tensor: Any, is_batched: bool, library: Library) -> Any:
    if isinstance(op, qml.ops.Sum):
        return sum(_applied(operand, tensor, is_batched, library) for operand in op.operands)
    if isinstance(op, qml.ops.Prod):
        for operand in reversed(op.operands):
            tensor = _applied(operand, tensor, is_batched, library)
        return tensor
    if op.batch_size is not None:
        raise InvalidInputError(f"{op.name} is batched, which an observable can be only in the expval of Pauli words")
    if isinstance(op, qml.ops.SProd):
        return library.array(op.scalar) * _applied(op.base, tensor, is_batched, library)
    if not isinstance(op, qml.SparseHamiltonian | qml.Projector):
        return apply_operation(op, tensor, is_state_batched=is_batched)
    # The dense matrix of either may be far larger than the states.
    axes, front = [wire + is_batched for wire in op.wires], list(range(len(op.wires)))
    moved = library.xp.moveaxis(tensor, axes, front)
    vectors = moved.reshape((2 ** len(axes), -1))
    if isinstance(op, qml.SparseHamiltonian):
        vectors = library.sparse_product(op.sparse_matrix(), vectors)
    else:
        ket = _ket(op, library)[:, None]
        vectors = ket * library.xp.sum(library.xp.conj(ket) * vectors, 0)
    return library.xp.moveaxis(vectors.reshape(moved.shape), front, axes)


def _ket(projector: Any, library: Library) -> Any:
    values = library.array(projector.data[0])
    if not isinstance(projector, qml.ops.qubit.BasisStateProjector):
        return values
    ket = library.array(np.ones(1, np.float32))
    for bit in list(values)[::-1]:
        ket = library.xp.concatenate([ket * (1 - bit), ket * bit])
    return ket
