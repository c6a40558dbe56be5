"""Results of PennyLane's measurements from the core's draws.

Measurements that need the same basis share their draws. Each word of a sum has draws of its own.
"""

import copy
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.transforms.dynamic_one_shot import fill_in_value

from qumat_qdp._circuits.pennylane_channels import Bits
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import Library, Readout, Run, values_if_known
from qumat_qdp.pennylane._measurements import is_constant, outcome_qubits, words_of
from qumat_qdp.pennylane._plans import Labels

# These need only how often each outcome came.
_STATISTICS = (ExpectationMP, ProbabilityMP, VarianceMP)
_MOST_BITS = 30
# For each of the entries of a shot vector, a measurement's results by row.
_Results: TypeAlias = list[Any]


@dataclasses.dataclass
class _Group:
    """Measurements that share their draws."""

    # What is done to each qubit before it is read. A measured bit has nothing done.
    turns: dict[int | str, Hashable]
    basis: list[Any] = dataclasses.field(default_factory=list)
    # Each one's number, the measurement, and its qubits.
    members: list[tuple[int, Any, list[int | str]]] = dataclasses.field(default_factory=list)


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
        # The most wires of a matrix that changes the basis, and whether an outcome has more bits than the core's.
        self.widest = max((len(op.wires) for group in self._groups for op in group.basis), default=0)
        self.is_too_long = any(len(group.turns) > _MOST_BITS for group in self._groups)

    def results(self, library: Library, run: Run, shots: Any) -> list[list[Any]]:
        """Return each measurement's results by row, for each entry of the shot vector. `run` gives a batch."""
        found: dict[int, _Results] = {}
        words = dict(self._words)
        for group in self._groups:
            number, item, _ = group.members[0]
            if len(group.members) == 1 and not shots.has_partitioned_shots and (word := self._word(item)):
                words[number] = word
            else:
                found |= self._drawn(group, library, run, shots)
        if words:
            readouts = (Readout("expectation", ([*words.values()],), count) for count in shots)
            columns = [library.columns(_widened(run(readout))) for readout in readouts]
            found |= {number: [own[place] for own in columns] for place, number in enumerate(words)}
        return [
            [functools.reduce(operator.add, (found[k][entry] for k in terms)) for terms in self._terms]
            for entry in range(shots.num_copies)
        ]

    def _word(self, item: Any) -> str | dict[str, float] | None:
        """Return an observable as words, if to draw for each of them is to measure it."""
        if self._wanted or self._by_samples:
            return None
        if type(item) is not ExpectationMP or item.obs is None or not is_constant(item.obs):
            return None
        sentence = item.obs.pauli_rep
        return (
            None
            if sentence is None or not (len(sentence) == 1 or _terms_of(item.obs))
            else words_of(sentence, self._labels)
        )

    def _add(self, item: Any) -> list[int]:
        terms = _terms_of(item.obs) if type(item) is ExpectationMP else None
        words = self._word(item) if terms else None
        if terms and words is None:
            return [number for term in terms() for number in self._add(ExpectationMP(term))]
        number, self._count = self._count, self._count + 1
        if words is not None:
            self._words[number] = words
            return [number]
        turns: dict[int | str, Hashable]
        qubits, basis = outcome_qubits(item, self._places, self._bits), item.diagonalizing_gates()
        if all(len(op.wires) == 1 and not op.data for op in basis):
            turns = {qubit: tuple(type(op) for op in basis if self._places[op.wires[0]] == qubit) for qubit in qubits}
        else:
            turns = dict.fromkeys(qubits, number)
        fitting = (one for one in self._groups if all(one.turns.get(k, turn) == turn for k, turn in turns.items()))
        if (group := next(fitting, None)) is None:
            self._groups.append(group := _Group(dict.fromkeys(self._wanted, ())))
        group.basis += [op for op in basis if self._places[op.wires[0]] not in group.turns]
        group.turns |= turns
        group.members.append((number, item, qubits))
        return [number]

    def _drawn(self, group: _Group, library: Library, run: Run, shots: Any) -> dict[int, _Results]:
        qubits, total = [*group.turns] or [0], shots.total_shots
        readout = Readout("sample", (qubits,), total, tuple(group.basis))
        needs_order = shots.has_partitioned_shots or any(type(item) not in _STATISTICS for _, item, _ in group.members)
        if needs_order or self._by_samples or 2 ** len(qubits) > total:
            samples = run(readout)
            bins = [(samples[:, low:high], None) for low, high in shots.bins()]
        else:
            counts = library.xp.round(_widened(run(readout._replace(function="probabilities"))) * total)
            bins = [(np.arange(2 ** len(qubits))[None], counts)]
        results: dict[int, _Results] = {number: [] for number, _, _ in group.members}
        for outcomes, counts in bins:
            weights, is_kept = library.xp.ones(outcomes.shape) if counts is None else counts, None
            if self._wanted:
                wanted = functools.reduce(lambda high, bit: 2 * high + bit, self._wanted.values(), 0)
                is_kept = _part(outcomes, qubits, [*self._wanted]) == wanted
                weights = weights * is_kept
                self.ran_dry = self.ran_dry or (
                    (known := values_if_known(weights)) is not None and not known.any(1).all()
                )
            for number, item, own in group.members:
                indices = _part(outcomes, qubits, own)
                if type(item) in _STATISTICS:
                    results[number].append(_statistic(item, indices, weights, len(own), library))
                else:
                    results[number].append(self._processed(item, indices, is_kept, len(own), library))
        return results

    def _processed(self, item: Any, indices: Any, is_kept: Any, width: int, library: Library) -> Any:
        """Return what PennyLane makes of each row's draws."""
        bits = indices[..., None] >> np.arange(width)[::-1] & 1
        item, order = _on_first_wires(item, self._labels), qml.wires.Wires(range(width))
        if type(item) is SampleMP and (is_kept is None or self._pads):
            samples = item.process_samples(bits, order)
            if is_kept is None:
                return samples
            return library.xp.where(is_kept.reshape(is_kept.shape + (1,) * (samples.ndim - 2)), samples, fill_in_value)
        rows = bits if is_kept is None else [row[kept] for row, kept in zip(bits, is_kept, strict=True)]
        return [item.process_samples(row, order) for row in rows]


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


def _part(outcomes: Any, qubits: list[int | str], some: list[int | str]) -> Any:
    """Return the outcomes of some of the qubits. The first is the highest bit."""
    if some == qubits:
        return outcomes
    part = 0 * outcomes
    for qubit in some:
        part = 2 * part + (outcomes >> (len(qubits) - 1 - qubits.index(qubit)) & 1)
    return part


def _statistic(item: Any, indices: Any, weights: Any, width: int, library: Library) -> Any:
    xp, rows = library.xp, len(weights)
    total = xp.where((total := weights.sum(1)) > 0, total, np.nan)
    if type(item) is ProbabilityMP:
        places = indices + (np.arange(rows)[:, None] << width)
        return library.tally(places.ravel(), weights.ravel(), rows << width).reshape(rows, -1) / total[:, None]
    values = xp.real(library.array(item.eigvals()) * 1.0)[indices]
    mean = (weights * values).sum(1) / total
    return mean if type(item) is ExpectationMP else (weights * (values - mean[:, None]) ** 2).sum(1) / total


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
