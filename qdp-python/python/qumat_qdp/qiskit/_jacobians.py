"""A network's outputs, and each row's derivatives of every output by every parameter.

The adjoint method takes a pass for each output. Where outputs are many, as the 2**n outcomes of n qubits are, forward
mode is quicker, with a pass for each parameter.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._host_calls import pull_back, push_forward
from qumat_qdp.qiskit._batches import rows_and_weights, spans
from qumat_qdp.qiskit._conversion import BoundEachTime, Converted

# Costs are counted in forward passes.
_ADJOINT_COST = 2


def _tangent_cost(num_qubits: int) -> int:
    """The tangent qubit doubles the state, which costs more once that outgrows a tile."""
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
        self._last: tuple[NDArray[Any], int, NDArray[np.float64]] | None = None

    def values(self, sets: NDArray[Any], seed: int, readout: str | None = None) -> NDArray[np.float64]:
        """Return each set's outputs, and in a last column the sum of the values that belong to none.

        Another `readout` may estimate the values.
        """
        check_room(len(sets) * self._size * 8)
        result = np.zeros((len(sets), self._size + 1))
        for span in spans(len(sets), len(self._cells)):
            sums = self._pooled(self._model.run(self._engine, readout or self._readout, sets[span], span.start, seed))
            result[span, : sums.shape[1]] = sums
        if readout is None:
            self._last = sets, seed, result[:, -1:].copy()
        return result

    def unplaced(self, sets: NDArray[Any], seed: int) -> NDArray[np.float64]:
        """Return the last column of `values`. A backward pass mostly follows a forward pass on the same sets."""
        last = self._last
        if last and last[1] == seed and np.array_equal(last[0], sets):
            return last[2]
        return self.values(sets, seed)[:, -1:]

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
        if _tangent_cost(self._circuit.num_qubits) * (count := result.shape[2]) < _ADJOINT_COST * len(outputs):
            for span in spans(len(sets) * count, max(len(self._cells), self._size) + 4 * sets.shape[1]):
                own, places = np.divmod(np.arange(span.start, span.stop), count)
                steps = 1.0 * (np.arange(sets.shape[1]) == first + places[:, None])
                result[own, :, places] = self._pooled(self._slopes(sets[own], steps, seed, span.start))[:, : self._size]
            return result
        for span in spans(len(sets) * len(outputs), len(self._cells) + sets.shape[1]):
            own, places = np.divmod(np.arange(span.start, span.stop), len(outputs))
            (rows, weights), chosen = rows_and_weights(self._circuit, sets[own]), self._cells == outputs[places, None]
            parts = pull_back(self._engine, rows, self._circuit, self._readout, weights, chosen, seed, span.start)
            result[own, outputs[places]] = np.hstack([part for part in parts if part is not None])[:, first:]
        return result

    def _slopes(self, sets: NDArray[Any], steps: NDArray[Any], seed: int, first_row: int) -> Any:
        (rows, weights), moves = (rows_and_weights(self._circuit, part) for part in (sets, steps))
        # Each part that stays makes the derivative's circuit shorter.
        of_rows, of_weights = (part if part is not None and part.any() else None for part in moves)
        call = self._engine, rows, self._circuit, self._readout, weights, (of_rows, of_weights)
        return push_forward(*call, seed=seed, first_row=first_row)
