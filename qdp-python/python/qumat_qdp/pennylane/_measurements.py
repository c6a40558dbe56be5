"""Exact results of PennyLane's measurements. The core reads out Pauli words and probabilities, and else the states."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import apply_operation, measure

from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.observables import sentence_words
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import HOST_VALUES, Library, Readout, on_host
from qumat_qdp.pennylane._plans import Labels

# The square of a longer sum has too many words, so its variance comes from the states.
_MOST_WORDS_TO_SQUARE = 64
STATES = Readout("encode")

# Gives a read-out with the shape (values,), or (rows, values) for a batch.
Run: TypeAlias = Callable[[Readout], Any]


class _Call:
    """The read-outs of one call, each made when it is first needed."""

    def __init__(self, library: Library, run: Run, words: Readout, num_qubits: int) -> None:
        self.library, self.run, self._words, self._num_qubits = library, run, words, num_qubits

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


class Measurements:
    """How to get a tape's results from a circuit on the wires `labels`.

    All Pauli words are read out in one run.
    """

    def __init__(self, measurements: Sequence[Any], labels: Labels) -> None:
        self._labels, self._places = labels, {label: qubit for qubit, label in enumerate(labels)}
        self._observables: list[str | dict[str, float]] = []
        self.words = Readout("expectation", (self._observables,))
        # Whether the columns of `words` are the results.
        self.are_words = all(type(item) is qml.measurements.ExpectationMP for item in measurements)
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

    def _reader(self, item: Any) -> Callable[[_Call], Any]:
        kind, observable = type(item), item.obs
        if kind in (qml.measurements.ExpectationMP, qml.measurements.VarianceMP) and observable is not None:
            return self._moment_reader(observable, kind is qml.measurements.VarianceMP)
        self.are_words = False
        if kind is qml.measurements.ProbabilityMP and observable is None and item.mv is None:
            readout = self._probabilities(item.wires or self._labels)
            return lambda call: call.run(readout)
        if kind is qml.measurements.StateMP and not item.wires:
            return lambda call: call.states
        if observable is not None and any(map(is_traced, observable.data)):
            raise InvalidInputError("a trainable observable has a gradient only in expval and var")
        item = item.map_wires(self._places)
        return lambda call: measure(item, call.tensor, is_state_batched=call.states.ndim == 2)

    def _moment_reader(self, observable: Any, is_variance: bool) -> Callable[[_Call], Any]:
        sentence = observable.pauli_rep if _is_constant(observable) else None
        if sentence is not None and not is_variance:
            column = self._column(sentence)
            return lambda call: call.expectations[column]
        self.are_words = False
        if sentence is not None and len(sentence) <= _MOST_WORDS_TO_SQUARE:
            mean, square = self._column(sentence), self._column(sentence, squared=True)
            return lambda call: call.expectations[square] - call.expectations[mean] ** 2
        if not is_variance and (terms := _scaled_sentences(observable)):
            columns = [(factors, self._column(sentence)) for factors, sentence in terms]
            return lambda call: qml.math.real(
                sum(math.prod(map(call.library.array, factors)) * call.expectations[k] for factors, k in columns)
            )
        if isinstance(observable, qml.ops.qubit.BasisStateProjector) and not is_traced(observable.data[0]):
            readout = self._probabilities(observable.wires)
            index = functools.reduce(lambda high, bit: 2 * high + int(bit), on_host(observable.data[0]), 0)
            return lambda call: _moment_of_projector(call.run(readout)[..., index], is_variance)
        observable = observable.map_wires(self._places)
        return lambda call: _moment_of_states(observable, call, is_variance)

    def _column(self, sentence: Any, squared: bool = False) -> int:
        terms = tuple([(word, complex(factor)) for word, factor in sentence.items()])
        words = _short_words if len(terms) <= 4 else _long_words
        self._observables.append(words(terms, self._labels, squared))
        return len(self._observables) - 1

    def _probabilities(self, wires: Any) -> Readout:
        return Readout("probabilities", ([self._places[wire] for wire in wires],))


def _words(terms: tuple[tuple[Any, complex], ...], labels: Labels, squared: bool) -> str | dict[str, float]:
    sentence = qml.pauli.PauliSentence(terms)
    words = sentence_words(sentence @ sentence if squared else sentence, labels)
    # Each call looks its observables up, which is quicker for a bare word.
    return next(iter(words)) if list(words.values()) == [1] else words


# A sweep over a Hamiltonian's coefficients would otherwise leave thousands of long sums in memory.
_short_words, _long_words = (functools.lru_cache(maxsize=size)(_words) for size in (4096, 64))


def _is_constant(observable: Any) -> bool:
    """A tensor may have changed in place since PennyLane worked out the Pauli words, even if it needs no gradient."""
    return all(isinstance(value, HOST_VALUES) and not getattr(value, "ndim", 0) for value in observable.data)


def _scaled_sentences(op: Any) -> list[tuple[tuple[Any, ...], Any]] | None:
    """Return an observable as a sum of constant Pauli sentences, each with the factors that scale it, if it is one."""
    if _is_constant(op):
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
