"""A network's outputs, and each row's derivatives of every output by every parameter.

The adjoint method takes a pass for each output. Where outputs are many, as the 2**n outcomes of n qubits are, forward
mode is quicker, with a pass for each parameter. That pass has one more qubit, so for a large state two passes of the
parameter-shift rule are quicker still, where a parameter is simply one gate's angle.
"""

import collections
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.tape import Symbol
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._host_calls import pull_back, push_forward
from qumat_qdp.qiskit._batches import rows_and_weights, spans
from qumat_qdp.qiskit._conversion import BoundEachTime, Converted

# Costs are counted in forward passes.
_ADJOINT_COST = _SHIFT_COST = 2
# Every output is a sinusoid of such a gate's angle, with the period 2π.
_ROTATIONS = frozenset({"rx", "ry", "rz", "rxx", "ryy", "rzz", "rzx", "pauli_rotation", "p", "cp", "mcp", "u"})


def _tangent_cost(num_qubits: int) -> int:
    return 2 if num_qubits <= 10 else 3


class Outputs:
    """A circuit's outputs, each of which is the sum of some values of a read-out.

    `cells` has the output that each value adds to, or `size` for none. Parameter sets are as for `run_sets`. The
    derivative of an estimate is that of its mean.
    """

    def __init__(self, engine: QdpEngine, model: Converted, readout: str, cells: NDArray[np.intp], size: int) -> None:
        self._engine, self._model, self._circuit = engine, model, model.circuit
        self._readout, self._cells, self._size = readout, cells, size
        # What the probability of outcomes that cannot occur may come to. A pure state squares its rounding errors.
        is_mixed = model.circuit._builder.core.first_channel() is not None
        self.rounding = max(1e-10, 16 * is_mixed * float(np.finfo(engine.precision).eps))
        self._order = np.argsort(cells, kind="stable")
        self._reached, self._starts = np.unique(cells[self._order], return_index=True)
        self._is_direct = np.array_equal(cells, np.arange(size))

    def values(self, sets: NDArray[Any], seed: int, readout: str | None = None) -> NDArray[np.float64]:
        """Return each set's outputs, and in a last column the sum of the values that belong to none.

        Another `readout` may estimate the values.
        """
        check_room(len(sets) * self._size * 8)
        result = np.zeros((len(sets), self._size + 1))
        for span in spans(len(sets), len(self._cells)):
            sums = self._pooled(self._model.run(self._engine, readout or self._readout, sets[span], span.start, seed))
            result[span, : sums.shape[1]] = sums
        return result

    def _pooled(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the outputs, and perhaps a last column as in `values`."""
        if self._is_direct:
            return values
        sums = np.zeros((len(values), self._size + 1))
        sums[:, self._reached] = np.add.reduceat(values[:, self._order], self._starts, axis=1, dtype=np.float64)
        return sums

    def jacobians(self, sets: NDArray[Any], with_features: bool, seed: int = 0) -> NDArray[np.float64]:
        """Return the derivatives as (sets, outputs, parameters), by the weights and if asked the features first."""
        if isinstance(self._model, BoundEachTime):
            raise InvalidInputError(
                "the circuit has a gate that needs numbers for its parameters, so it has no exact gradient: "
                "use an optimizer that needs none, or a gradient such as SPSA's"
            )
        first = 0 if with_features else self._circuit.num_features
        check_room(len(sets) * self._size * (sets.shape[1] - first) * 8)
        result = np.zeros((len(sets), self._size, sets.shape[1] - first))
        outputs = self._reached[self._reached < self._size]
        tangent_cost, wanted = _tangent_cost(self._circuit.num_qubits), np.arange(first, sets.shape[1])
        shifted = np.intersect1d(wanted, self._lone_angles) if tangent_cost > _SHIFT_COST else wanted[:0]
        others = np.setdiff1d(wanted, shifted)
        if _SHIFT_COST * len(shifted) + tangent_cost * len(others) < _ADJOINT_COST * len(outputs):
            for parameters, slopes in (shifted, self._by_shifts), (others, self._by_tangents):
                for span in spans(len(sets) * len(parameters), max(len(self._cells), self._size) + 4 * sets.shape[1]):
                    own, places = np.divmod(np.arange(span.start, span.stop), len(parameters))
                    steps = 1.0 * (np.arange(sets.shape[1]) == parameters[places, None])
                    sums = self._pooled(slopes(sets[own], steps, seed, span.start))
                    result[own, :, parameters[places] - first] = sums[:, : self._size]
            return result
        for span in spans(len(sets) * len(outputs), len(self._cells) + sets.shape[1]):
            own, places = np.divmod(np.arange(span.start, span.stop), len(outputs))
            (rows, weights), chosen = rows_and_weights(self._circuit, sets[own]), self._cells == outputs[places, None]
            parts = pull_back(self._engine, rows, self._circuit, self._readout, weights, chosen, seed, span.start)
            result[own, outputs[places]] = np.hstack([part for part in parts if part is not None])[:, first:]
        return result

    @functools.cached_property
    def _lone_angles(self) -> NDArray[np.intp]:
        """The parameters that are one rotation's angle and nothing else, in a circuit whose state is pure."""
        builder = self._circuit._builder
        nodes = builder.nodes()
        gates = builder.gates_with([*range(len(nodes))])
        if builder.start is not None or builder.core.first_channel() or any(gate.shape for gate in gates):
            return np.empty(0, np.intp)
        uses = collections.Counter(node for gate in gates for node in gate.angles)
        uses.update(operand for kind, *operands in nodes if kind not in ("constant", "symbol") for operand in operands)
        angles = (node for gate in gates if gate.name in _ROTATIONS and not gate.controls for node in gate.angles)
        lone = [Symbol(*nodes[node][1]) for node in angles if uses[node] == 1 and nodes[node][0] == "symbol"]
        return np.array([one.offset + (builder.num_features if one.block else 0) for one in lone], np.intp)

    def _by_shifts(self, sets: NDArray[Any], steps: NDArray[Any], seed: int, first_row: int) -> NDArray[Any]:
        run = functools.partial(self._model.run, self._engine, self._readout)
        slopes = run(sets + np.pi / 2 * steps)
        slopes -= run(sets - np.pi / 2 * steps)
        slopes /= 2
        return slopes

    def _by_tangents(self, sets: NDArray[Any], steps: NDArray[Any], seed: int, first_row: int) -> Any:
        (rows, weights), moves = (rows_and_weights(self._circuit, part) for part in (sets, steps))
        # Each part that stays makes the derivative's circuit shorter.
        of_rows, of_weights = (part if part is not None and part.any() else None for part in moves)
        call = self._engine, rows, self._circuit, self._readout, weights, (of_rows, of_weights)
        return push_forward(*call, seed=seed, first_row=first_row)
