"""A network's outputs, and each row's derivatives of every output by every parameter.

The adjoint method takes a pass for each output. Where outputs are many, as the 2**n outcomes of n qubits are, forward
mode is quicker, with a pass for each parameter. Estimates shift each gate's angle, as hardware does. That is exact too,
and the quickest way for large states whose parameters are each in one angle.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.builder import Builder, Gate
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.expressions import rebuilt, symbols
from qumat_qdp._circuits.tape import evaluate
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._host_calls import pull_back, push_forward, run
from qumat_qdp.qiskit._batches import rows_and_weights, run_sets, spans
from qumat_qdp.qiskit._conversion import BoundEachTime, Converted
from qumat_qdp.qiskit._estimates import Estimate

# Costs are counted in passes of a shifted circuit.
_ADJOINT_COST = 2


def _tangent_cost(num_qubits: int) -> int:
    return 2 if num_qubits <= 8 else 3


class Outputs:
    """A circuit's outputs, each of which is the sum of some values of a read-out.

    `cells` has the output that each value adds to, or `size` for none. Parameter sets are as for `run_sets`.
    """

    def __init__(self, engine: QdpEngine, model: Converted, readout: str, cells: NDArray[np.intp], size: int) -> None:
        self._engine, self._model, self._circuit = engine, model, model.circuit
        self._readout, self._cells, self._size = readout, cells, size
        self._order = np.argsort(cells, kind="stable")
        self._reached, self._starts = np.unique(cells[self._order], return_index=True)
        self._is_direct = np.array_equal(cells, np.arange(size))
        self._shifts = functools.cache(functools.partial(_shifts, model.circuit))

    def values(self, sets: NDArray[Any]) -> NDArray[np.float64]:
        """Return each set's outputs, and in a last column the sum of the values that belong to none."""
        check_room(len(sets) * self._size * 8)
        result = np.zeros((len(sets), self._size + 1))
        for span in spans(len(sets), len(self._cells)):
            self._pool(self._model.run(self._engine, self._readout, sets[span], span.start), result[span])
        return result

    def _pool(self, values: NDArray[Any], out: NDArray[np.float64]) -> None:
        if self._is_direct:
            out[:, :-1] = values
        else:
            out[:, self._reached] = np.add.reduceat(values[:, self._order], self._starts, axis=1, dtype=np.float64)

    def jacobians(
        self, sets: NDArray[Any], with_features: bool, estimate: Estimate | None = None
    ) -> NDArray[np.float64]:
        """Return the derivatives as (sets, outputs, parameters), by the weights and if asked the features first.

        With `estimate` they come from estimates of the shifted outputs, as on hardware.
        """
        if isinstance(self._model, BoundEachTime):
            raise InvalidInputError(
                "the circuit has a gate that needs numbers for its parameters, so it has no exact gradient: "
                "use an optimizer that needs none, or a gradient such as SPSA's"
            )
        first = 0 if with_features else self._circuit.num_features
        check_room(len(sets) * self._size * (sets.shape[1] - first) * 8)
        result = np.zeros((len(sets), self._size, sets.shape[1] - first))
        outputs = self._reached[self._reached < self._size]
        # Only gates' angles can be shifted, and a start reads the features without any.
        can_shift = (estimate or len(outputs) > 1) and not (with_features and self._circuit.start is not None)
        by_adjoint = _ADJOINT_COST * len(outputs)
        by_tangents = _tangent_cost(self._circuit.num_qubits) * result.shape[2]
        shifts = (
            self._shifts(with_features, math.inf if estimate else min(by_adjoint, by_tangents)) if can_shift else None
        )
        if not shifts and by_tangents < by_adjoint:
            self._by_tangents(sets, first, result)
            if np.isfinite(result).all():
                return result
            # An infinite slope, as of arcsin at 1, has spoilt the derivatives by the other parameters too.
            result[:], shifts = 0, self._shifts(with_features, by_adjoint) if can_shift else None
        if shifts:
            self._by_shifts(shifts, sets, first, result, estimate)
            return result
        for span in spans(len(sets) * len(outputs), len(self._cells) + sets.shape[1]):
            rows, own = np.divmod(np.arange(span.start, span.stop), len(outputs))
            chosen = self._cells == outputs[own, None]
            result[rows, outputs[own]] = self._gradients(self._circuit, self._readout, sets[rows], chosen)[:, first:]
        return result

    def _by_tangents(self, sets: NDArray[Any], first: int, result: NDArray[np.float64]) -> None:
        circuit, width, count = self._circuit, sets.shape[1], result.shape[2]
        for span in spans(len(sets) * count, max(len(self._cells), self._size) + 4 * width):
            own, columns = np.divmod(np.arange(span.start, span.stop), count)
            rows, weights = rows_and_weights(circuit, sets[own])
            of_rows, of_weights = rows_and_weights(circuit, 1.0 * (np.arange(width) == first + columns[:, None]))
            direction = of_rows if first < circuit.num_features else None, of_weights
            outputs = np.zeros((len(rows), self._size + 1))
            self._pool(push_forward(self._engine, rows, circuit, self._readout, weights, direction), outputs)
            result[own, :, columns] = outputs[:, :-1]

    def _gradients(self, circuit: Circuit, readout: str, sets: NDArray[Any], grad: NDArray[Any]) -> NDArray[Any]:
        rows, weights = rows_and_weights(circuit, sets)
        parts = pull_back(self._engine, rows, circuit, readout, weights, grad)
        return np.hstack([part for part in parts if part is not None])

    def _by_shifts(
        self, shifts: "_Shifts", sets: NDArray[Any], first: int, result: NDArray[np.float64], estimate: Estimate | None
    ) -> None:
        width, count, terms = sets.shape[1], shifts.num_angles, len(shifts.angles)
        values_each = max(len(self._cells), self._size) + width + count
        for rows in spans(len(sets), terms * values_each):
            some = sets[rows]
            for span in spans(terms, len(some) * values_each):
                angles, places = np.unique(shifts.angles[span], return_inverse=True)
                slopes = self._slopes(shifts, _extended(some, angles, 1.0, count)).reshape(len(some), len(angles), -1)
                factors = slopes[:, places, first:width] * shifts.factors[span, None]
                shifted = _extended(some, shifts.angles[span], shifts.steps[span], count)
                outputs = np.zeros((len(shifted), self._size + 1))
                self._pool(run_sets(self._engine, shifts.shifted, self._readout, shifted), outputs)
                outputs = estimate(outputs) if estimate else outputs
                result[rows] += outputs.reshape(len(some), len(places), -1)[..., :-1].mT @ factors

    def _slopes(self, shifts: "_Shifts", sets: NDArray[Any]) -> NDArray[Any]:
        """Return the gradient of the one angle that each set picks, which is the phase of a state."""
        rows, weights = rows_and_weights(shifts.phase, sets)
        return self._gradients(shifts.phase, "", sets, 1j * run(self._engine, rows, shifts.phase, "", weights))


class _Shifts(NamedTuple):
    """The rule for a circuit's varying angles. Both circuits have one further weight for each of those.

    A derivative by an angle is the sum, over that angle's terms, of a factor times the output after a step.
    """

    num_angles: int
    # The further weights are added to the angles.
    shifted: Circuit
    # Its global phase is the sum of the angles, each times its further weight.
    phase: Circuit
    angles: NDArray[np.intp]
    steps: NDArray[np.float64]
    factors: NDArray[np.float64]


def _shifts(circuit: Circuit, with_features: bool, most_terms: float) -> _Shifts | None:
    """Return the rule, if it has fewer than `most_terms`."""
    builder, nodes = circuit._builder, circuit._builder.nodes()
    varies = evaluate(nodes, lambda _: False, lambda s: with_features or s.block is not None, lambda _, *a: any(a))
    places = [
        (g, k) for g, (_, roots, *_) in enumerate(builder.core.gates()) for k, node in enumerate(roots) if varies[node]
    ]
    rules = [rule for node, rule in builder.core.shift_rules() if varies[node]]
    terms = [(angle, *term) for angle, rule in enumerate(rules) for term in rule]
    if not 0 < len(terms) < most_terms:
        return None
    gates, phases = builder.gates_with(rebuilt(nodes)), []
    for (g, k), weight in zip(places, symbols("further", (len(places),)), strict=True):
        before = gates[g].angles
        gates[g] = gates[g]._replace(angles=(*before[:k], before[k] + weight, *before[k + 1 :]))
        phases.append(Gate("global_phase", (before[k] * weight,), ()))
    shifted, phase = Builder(builder.num_qubits, builder.order, builder.start), Builder(1, builder.order)
    for new, content in (shifted, gates), (phase, phases):
        new.extend(content, builder.num_features, {**builder.weight_shapes, "further": (len(places),)})
    angles, steps, factors = map(np.array, zip(*terms, strict=True))
    return _Shifts(len(places), Circuit._holding(shifted), Circuit._holding(phase), angles, steps, factors)


def _extended(sets: NDArray[Any], places: NDArray[np.intp], values: Any, count: int) -> NDArray[np.float64]:
    """Repeat each set for each place, with `count` further weights, which are zero but for a value at that place."""
    extended = np.zeros((len(sets), len(places), sets.shape[1] + count))
    extended[..., : sets.shape[1]] = sets[:, None]
    extended[:, np.arange(len(places)), sets.shape[1] + places] = values
    return extended.reshape(-1, extended.shape[2])
