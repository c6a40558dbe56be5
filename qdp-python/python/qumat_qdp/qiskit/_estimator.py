"""The Estimator primitive."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import DataBin, PubResult, StatevectorEstimator
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._conversion import Converted, Terms, observables_spec, open_engine
from qumat_qdp.qiskit._pubs import Batch, finished_job


class Estimator(Versioned, StatevectorEstimator):  # type: ignore[misc]
    """Stands in for `StatevectorEstimator`, and runs all the parameter sets of a circuit together.

    Args:
        default_precision: The standard deviation of the normal noise that is added to the exact values.
        seed: An integer, from which the noise of each `run` starts afresh, or a NumPy `Generator`.
        backend: "cuda", "cpu", or "auto" for CUDA where a GPU works.
        dtype: The precision of the simulation, "float64" or "float32".
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        *,
        default_precision: float = 0.0,
        seed: np.random.Generator | int | None = None,
        backend: str = "auto",
        dtype: str = "float64",
    ) -> None:
        super().__init__(default_precision=default_precision, seed=seed)
        self._engine = open_engine(backend, dtype)

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> Any:
        """Return a finished job with each pub's expectation values. `precision` is for pubs that have none."""
        precision = self.default_precision if precision is None else precision
        coerced = [EstimatorPub.coerce(pub, precision) for pub in pubs]
        return finished_job(coerced, functools.partial(self._results_of, np.random.default_rng(self.seed)))

    def _results_of(self, generator: np.random.Generator, batch: Batch) -> list[Any]:
        # Networks and gradients send the same sets again for each observable, so both are numbered without repeats.
        first_rows: dict[tuple[int, bytes], int] = {}
        columns: dict[Terms, int] = {}
        sets, pairs, count = [], [], 0
        check_room(sum(pub.size for pub in batch.pubs) * 48)
        for pub in batch.pubs:
            values = batch.sets_of(pub)
            first = first_rows.setdefault((len(values), values.tobytes()), count)
            if first == count:
                sets.append(values)
                count += len(values)
            rows = np.arange(first, first + len(values)).reshape(pub.parameter_values.shape)
            own = [columns.setdefault(tuple(terms.items()), len(columns)) for terms in np.asarray(pub.observables).flat]
            pairs.append(
                np.reshape(np.broadcast_arrays(rows, np.array(own, int).reshape(pub.observables.shape)), (2, -1))
            )
        exact = self._values(batch.conversion, np.concatenate(sets), list(columns), *np.hstack(pairs))
        parts = np.split(exact, np.cumsum([pub.size for pub in batch.pubs[:-1]], dtype=int))
        return [_result(pub, part.reshape(pub.shape), generator) for pub, part in zip(batch.pubs, parts, strict=True)]

    def _values(
        self, model: Converted, sets: NDArray[Any], observables: list[Terms], rows: NDArray[Any], columns: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Return the value of each pair of a set and an observable."""
        circuit, values, table_size = model.circuit, np.empty(len(rows)), len(sets) * len(observables)
        if not len(rows):
            return values
        if table_size <= max(8 * len(rows), 1 << 22 >> circuit.num_qubits):
            values[:] = model.run(self._engine, observables_spec(circuit, observables), sets)[rows, columns]
            return values
        # Most of a table would go unread, as where each set has an observable of its own.
        order = np.argsort(columns, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
            readout = observables_spec(circuit, [observables[columns[alike[0]]]])
            try:
                values[alike] = model.run(self._engine, readout, sets[rows[alike]])[:, 0]
            except InvalidInputError:
                # This names the bad set by its place among them all.
                model.run(self._engine, readout, sets)
                raise
        return values


def _result(pub: Any, values: NDArray[np.float64], generator: np.random.Generator) -> Any:
    if pub.precision:
        values[...] = generator.normal(values, pub.precision)
    data = DataBin(evs=values, stds=np.zeros_like(values), shape=pub.shape)
    return PubResult(data, metadata={"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata})
