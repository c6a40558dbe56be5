"""Results of PennyLane's measurements from the core's draws.

Measurements that need the same basis share their draws. Each word of a sum has draws of its own, and so has each
statistic among measurements that together depend on more qubits than the core takes.
"""

import copy
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.transforms.dynamic_one_shot import fill_in_value

from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS
from qumat_qdp._circuits.pennylane_channels import Bits
from qumat_qdp._circuits.readouts import MAX_MATRIX_QUBITS
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import Library, Readout, Run, values_if_known
from qumat_qdp.pennylane._measurements import is_constant, outcome_qubits, refuse_long_outcomes, words_of
from qumat_qdp.pennylane._plans import Labels

# These need only how often each outcome came.
_STATISTICS = (ExpectationMP, ProbabilityMP, VarianceMP)
# Longer outcomes are held as their bits.
_MOST_NUMBERED_BITS = 20
# For each of the entries of a shot vector, a measurement's results by row.
_Results: TypeAlias = list[Any]


class _Member(NamedTuple):
    """A measurement, its number, its qubits, and the operations that turn them to its basis."""

    number: int
    item: Any
    qubits: list[int | str]
    basis: list[Any]
    # For an observable that has too many eigenvalues to list, each word's coefficient and its places in `qubits`.
    words: list[tuple[float, list[int]]] | None = None


@dataclasses.dataclass
class _Group:
    """Measurements that share their draws."""

    # What is done to each qubit before it is read. A measured bit has nothing done.
    turns: dict[int | str, Hashable]
    basis: list[Any] = dataclasses.field(default_factory=list)
    members: list[_Member] = dataclasses.field(default_factory=list)


class Sampler:
    """Draws for a tape's measurements.

    Args:
        measurements: PennyLane's.
        labels: The wires, in the order of the circuit's qubits.
        bits: The circuit's mid-circuit measurements.
        wanted: The value that each of some bits must have, or the draw is discarded.
        pads: Whether `qml.sample` marks a discarded draw, and does not leave it out.
        by_samples: Whether to ask only for samples, for which the core can follow each shot and hold no mixed state.
    """

    def __init__(
        self,
        measurements: Sequence[Any],
        labels: Labels,
        bits: Bits,
        wanted: dict[int, bool],
        pads: bool,
        by_samples: bool,
    ) -> None:
        self._labels, self._places = labels, {label: qubit for qubit, label in enumerate(labels)}
        self._bits, self._pads, self._by_samples = bits, pads, by_samples
        self._wanted = {f"M{bit}": value for bit, value in wanted.items()}
        self._groups: list[_Group] = []
        # By their numbers, the expectation values that the core works out.
        self._words: dict[int, str | dict[str, float]] = {}
        self._count = 0
        # For each measurement, the numbers of the terms that it adds up.
        self._terms = []
        for position, item in enumerate(measurements):
            try:
                self._terms.append(self._add(item))
            except InvalidInputError as error:
                raise InvalidInputError(f"measurement {position}: {error}") from None
        # Whether some row had all its draws discarded.
        self.ran_dry = False
        # The most wires of a matrix that changes the basis.
        self.widest = max((len(op.wires) for group in self._groups for op in group.basis), default=0)

    def results(self, library: Library, run: Run, shots: Any) -> list[list[Any]]:
        """Return each measurement's results by row, for each entry of the shot vector. `run` gives a batch."""
        found: dict[int, _Results] = {}
        words = dict(self._words)
        for group in self._groups:
            first, is_alone = group.members[0], len(group.members) == 1
            if is_alone and not (shots.has_partitioned_shots or self._by_samples) and (word := self._word(first.item)):
                words[first.number] = word
                continue
            try:
                found |= self._drawn(group, library, run, shots)
            except InvalidInputError:
                if is_alone or len(self._labels) <= MAX_MATRIX_QUBITS:
                    raise
                # Each may depend on few enough qubits. Any other fault comes again.
                for part in self._parted(group, words):
                    found |= self._drawn(part, library, run, shots)
        if words:
            readouts = (Readout("expectation", ([*words.values()],), count) for count in shots)
            columns = [library.columns(_widened(run(readout))) for readout in readouts]
            found |= {number: [own[place] for own in columns] for place, number in enumerate(words)}
        return [
            [functools.reduce(operator.add, (found[k][entry] for k in terms)) for terms in self._terms]
            for entry in range(shots.num_copies)
        ]

    def _parted(self, group: _Group, words: dict[int, str | dict[str, float]]) -> Iterator[_Group]:
        """Yield a group for each statistic that is not added to `words`, and one for all that keep their draws."""
        lists = [[member for member in group.members if type(member.item) not in _STATISTICS]]
        for member in group.members:
            if word := self._word(member.item):
                words[member.number] = word
            elif type(member.item) in _STATISTICS:
                lists.append([member])
        for members in filter(None, lists):
            part = _Group(dict.fromkeys(self._wanted, ()))
            for member in members:
                self._join(part, member, {qubit: group.turns[qubit] for qubit in member.qubits})
            yield part

    def _word(self, item: Any) -> str | dict[str, float] | None:
        """Return an observable as words, if to draw for each of them is to measure it."""
        if self._wanted:
            return None
        if type(item) is not ExpectationMP or item.obs is None or not is_constant(item.obs):
            return None
        sentence = item.obs.pauli_rep
        return (
            None
            if sentence is None or not (len(sentence) == 1 or _terms_of(item.obs))
            else words_of(sentence, self._places)
        )

    def _add(self, item: Any) -> list[int]:
        terms = _terms_of(item.obs) if type(item) is ExpectationMP else None
        words = self._word(item) if terms and not self._by_samples else None
        if terms and words is None:
            return [number for term in terms() for number in self._add(ExpectationMP(term))]
        number, self._count = self._count, self._count + 1
        if words is not None:
            self._words[number] = words
            return [number]
        member = self._member(number, item)
        turns: dict[int | str, Any] = dict.fromkeys(member.qubits, number)
        if all(len(op.wires) == 1 and not op.data for op in member.basis):
            turns = dict.fromkeys(member.qubits, ())
            for op in member.basis:
                turns[self._places[op.wires[0]]] += (type(op),)
        fitting = (one for one in self._groups if all(one.turns.get(k, turn) == turn for k, turn in turns.items()))
        if (group := next(fitting, None)) is None:
            self._groups.append(group := _Group(dict.fromkeys(self._wanted, ())))
        self._join(group, member, turns)
        return [number]

    def _member(self, number: int, item: Any) -> _Member:
        qubits, lists_all = outcome_qubits(item, self._places, self._bits), getattr(item, "all_outcomes", False)
        if len(qubits) > MAX_UNITARY_QUBITS and (sentence := _in_one_basis(item)) is not None:
            places = {wire: place for place, wire in enumerate(item.wires)}
            letters = {wire: letter for word in sentence for wire, letter in word.items()}
            basis = [op for wire, letter in letters.items() for op in getattr(qml, letter)(wire).diagonalizing_gates()]
            words = [(float(np.real(factor)), [places[wire] for wire in word]) for word, factor in sentence.items()]
            return _Member(number, item, qubits, basis, words)
        if lists_all or type(item) not in (CountsMP, SampleMP) or item.obs is not None or item._eigvals is not None:
            refuse_long_outcomes(qubits)
        return _Member(number, item, qubits, item.diagonalizing_gates())

    def _join(self, group: _Group, member: _Member, turns: dict[int | str, Hashable]) -> None:
        group.basis += [op for op in member.basis if self._places[op.wires[0]] not in group.turns]
        group.turns |= turns
        group.members.append(member)

    def _drawn(self, group: _Group, library: Library, run: Run, shots: Any) -> dict[int, _Results]:
        qubits, total = [*group.turns] or [0], shots.total_shots
        readout = Readout("sample", (qubits,), total, tuple(group.basis))
        needs_order = shots.has_partitioned_shots or any(type(one.item) not in _STATISTICS for one in group.members)
        if needs_order or self._by_samples or 2 ** len(qubits) > total:
            if len(qubits) > _MOST_NUMBERED_BITS:
                samples = run(readout._replace(function="bits")).reshape(-1, total, len(qubits))
            else:
                samples = run(readout)
            bins = [(samples[:, low:high], None) for low, high in shots.bins()]
        else:
            counts = library.xp.round(_widened(run(readout._replace(function="probabilities"))) * total)
            bins = [(np.arange(2 ** len(qubits))[None], counts)]
        results: dict[int, _Results] = {member.number: [] for member in group.members}
        places = {qubit: place for place, qubit in enumerate(qubits)}
        for values, counts in bins:
            outcomes, is_kept = _Outcomes(values, places), None
            weights = library.xp.ones(values.shape[:2]) if counts is None else counts
            if self._wanted:
                is_kept = (outcomes.bits([*self._wanted]) == np.array([*self._wanted.values()])).all(-1)
                weights = weights * is_kept
                self.ran_dry = self.ran_dry or (
                    (known := values_if_known(weights)) is not None and not known.any(1).all()
                )
            for member in group.members:
                if type(member.item) in _STATISTICS:
                    results[member.number].append(_statistic(member, outcomes, weights, library))
                else:
                    results[member.number].append(self._processed(member, outcomes, is_kept, library))
        return results

    def _processed(self, member: _Member, outcomes: "_Outcomes", is_kept: Any, library: Library) -> Any:
        """Return what PennyLane makes of each row's draws."""
        if member.words is None:
            draws, order = outcomes.bits(member.qubits), qml.wires.Wires(range(len(member.qubits)))
            process = functools.partial(_on_first_wires(member.item, self._labels).process_samples, wire_order=order)
        else:
            draws, process = _eigenvalues(member, outcomes, library), functools.partial(_of_eigenvalues, member.item)
        if type(member.item) is SampleMP and (is_kept is None or self._pads):
            samples = process(draws)
            if is_kept is None:
                return samples
            return library.xp.where(is_kept.reshape(is_kept.shape + (1,) * (samples.ndim - 2)), samples, fill_in_value)
        if type(member.item) is CountsMP and (known := values_if_known(draws)) is not None:
            # PennyLane goes through the bits one by one, which is slow in JAX.
            draws = known
        rows = draws if is_kept is None else [row[kept] for row, kept in zip(draws, is_kept, strict=True)]
        return [*map(process, rows)]


class _Outcomes(NamedTuple):
    """Each row's outcomes, as numbers or with a last axis of bits, and each qubit's place in them, highest first."""

    values: Any
    places: dict[int | str, int]

    def bits(self, qubits: list[int | str]) -> Any:
        """Return some qubits' bits along a last axis."""
        places = np.array([self.places[qubit] for qubit in qubits], int)
        if self.values.ndim == 3:
            return self.values[..., places].astype(int)
        return self.values[..., None] >> (len(self.places) - 1 - places) & 1

    def numbers(self, qubits: list[int | str]) -> Any:
        """Return the outcomes of a few qubits. The first is the highest bit."""
        if self.values.ndim == 2 and qubits == [*self.places]:
            return self.values
        bits = self.bits(qubits)
        return functools.reduce(lambda high, k: 2 * high + bits[..., k], range(len(qubits)), bits[..., :0].sum(-1))


def of_rows(rows: slice | int, results: Any, item: Any) -> Any:
    """Return a measurement's results for one row, or for a batch."""
    own = results[rows]
    if isinstance(rows, int) or not isinstance(results, list) or isinstance(item, CountsMP):
        return own
    if len({np.shape(row) for row in own}) > 1:
        raise InvalidInputError(
            "postselection has left the batch's rows different numbers of samples: use postselect_mode='fill-shots'"
        )
    return np.stack(own)


def _widened(values: Any) -> Any:
    return values.astype(np.float64) if isinstance(values, np.ndarray) else values


def _terms_of(observable: Any) -> Callable[[], Sequence[Any]] | None:
    """Return a function that gives the terms of an observable that is a sum."""
    if isinstance(observable, qml.ops.SProd) and (terms := _terms_of(observable.base)):
        return lambda: [qml.ops.SProd(observable.scalar, term) for term in terms()]
    return (lambda: observable.operands) if isinstance(observable, qml.ops.Sum) else None


def _in_one_basis(item: Any) -> Any:
    """Return the Pauli words of a measurement's observable, if each wire has one letter and eigenvalues suffice."""
    if type(item) not in (CountsMP, ExpectationMP, SampleMP, VarianceMP) or item.obs is None:
        return None
    sentence = item.obs.pauli_rep if is_constant(item.obs) else None
    if sentence is None or np.iscomplex([*sentence.values()]).any():
        return None
    if getattr(item, "all_outcomes", False) and len(sentence) > 1:
        return None
    factors = {factor for word in sentence for factor in word.items()}
    return sentence if len(factors) == len(dict(factors)) else None


def _eigenvalues(member: _Member, outcomes: _Outcomes, library: Library) -> Any:
    if member.words is None:
        return library.xp.real(library.array(member.item.eigvals()) * 1.0)[outcomes.numbers(member.qubits)]
    bits = outcomes.bits(member.qubits)
    return sum(factor * (1 - 2 * (bits[..., np.array(own, int)].sum(-1) & 1)) for factor, own in member.words)


def _of_eigenvalues(item: Any, values: Any) -> Any:
    """Return the samples or the counts of an observable."""
    if type(item) is SampleMP:
        return values if item._dtype is None else values.astype(item._dtype)
    distinct, counts = np.unique(values, return_counts=True)
    factors = np.real([*item.obs.pauli_rep.values()]) * 1.0
    return dict.fromkeys([*factors, *-factors] if item.all_outcomes else (), 0) | dict(
        zip(distinct, counts, strict=True)
    )


def _statistic(member: _Member, outcomes: _Outcomes, weights: Any, library: Library) -> Any:
    xp, rows, width = library.xp, len(weights), len(member.qubits)
    total = xp.where((total := weights.sum(1)) > 0, total, np.nan)
    if type(member.item) is ProbabilityMP:
        places = outcomes.numbers(member.qubits) + (np.arange(rows)[:, None] << width)
        return library.tally(places.ravel(), weights.ravel(), rows << width).reshape(rows, -1) / total[:, None]
    values = _eigenvalues(member, outcomes, library)
    mean = (weights * values).sum(1) / total
    return mean if type(member.item) is ExpectationMP else (weights * (values - mean[:, None]) ** 2).sum(1) / total


def _on_first_wires(item: Any, labels: Labels) -> Any:
    """Return a measurement on the wires 0, 1 and so on. A wire that is measured twice becomes two."""
    if item.mv is None:
        return item.map_wires({wire: place for place, wire in enumerate(item.wires or labels)})
    places = itertools.count()

    def moved(value: Any) -> Any:
        value = copy.copy(value)
        value.measurements = [qml.ops.MidMeasure([next(places)]) for _ in value.measurements]
        return value

    item = copy.copy(item)
    item.mv = [*map(moved, item.mv)] if isinstance(item.mv, list) else moved(item.mv)
    return item
