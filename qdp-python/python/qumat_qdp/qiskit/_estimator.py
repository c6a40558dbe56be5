"""The Estimator primitive."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.primitives import DataBin, PubResult, StatevectorEstimator
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.qiskit._batches import next_seed
from qumat_qdp.qiskit._conversion import BY_QUBITS, Converted, Terms, observables_spec, terms_of
from qumat_qdp.qiskit._primitive import Primitive
from qumat_qdp.qiskit._pubs import Batch, finished_job


class _Pub(EstimatorPub):  # type: ignore[misc]
    """Leaves only a doubtful pub to Qiskit's check, which spells out every term to learn an observable's width."""

    def validate(self) -> None:
        qc, observables = self.circuit, self.observables.sparse_observables_array()
        if not (
            isinstance(qc, QuantumCircuit)
            and {one.num_qubits for one in observables.flat} == {qc.num_qubits}
            and self.parameter_values.num_parameters == qc.num_parameters
            and isinstance(self.precision, float)
            and self.precision >= 0
        ):
            super().validate()


class Estimator(Primitive, StatevectorEstimator):  # type: ignore[misc]
    """Stands in for `StatevectorEstimator` and Aer's `EstimatorV2`, and runs all parameter sets together.

    Args:
        default_precision: The standard deviation of the normal noise that is added to the exact values.
        seed: An integer, from which the draws of each `run` start afresh, or a NumPy `Generator`.
        noise: An Aer `NoiseModel`, or a backend or `Target` with its calibration. Its readout errors count too.
        trajectories: The number of runs that a noisy value is estimated from. None is exact.
        options: Those of Aer's `EstimatorV2`.
        backend: "cuda", "cpu", or "auto" for whichever should be quicker at each call.
        dtype: The precision of the simulation, "float64" or "float32".
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        *,
        default_precision: float = 0.0,
        seed: np.random.Generator | int | None = None,
        noise: Any = None,
        trajectories: int | None = None,
        options: Mapping[str, Any] | None = None,
        backend: str = "auto",
        dtype: str = "float64",
    ) -> None:
        super().__init__(default_precision=default_precision, seed=seed)
        self._set_up(noise, trajectories, options, backend, dtype)

    def _own_options(self) -> dict[str, Any]:
        return {"default_precision": self._default_precision}

    @property
    def default_precision(self) -> float:
        """The precision where neither a pub nor `run` has one."""
        precision: float = self.options.default_precision
        return precision

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> Any:
        """Return a finished job with each pub's expectation values. `precision` is for pubs that have none."""
        precision = self.default_precision if precision is None else precision
        coerced, (noise, seed) = [_Pub.coerce(pub, precision) for pub in pubs], self._noise_and_seed()
        results_of = functools.partial(self._results_of, np.random.default_rng(seed))
        return finished_job(coerced, results_of, noise, BY_QUBITS)

    def _results_of(self, generator: np.random.Generator, batch: Batch) -> list[Any]:
        is_drawn = bool(self.trajectories and batch.conversion.circuit._builder.core.first_channel())
        # Networks and gradients send the same sets again for each observable, so both are numbered without repeats.
        first_rows: dict[tuple[int, bytes], int] = {}
        columns: dict[Terms, int] = {}
        sets, pairs, count = [], [], 0
        check_room(sum(pub.size for pub in batch.pubs) * 48)
        for pub in batch.pubs:
            values = batch.sets_of(pub)
            first = count if is_drawn else first_rows.setdefault((len(values), values.tobytes()), count)
            if first == count:
                sets.append(values)
                count += len(values)
            pair = np.empty((2, *pub.shape), int)
            pair[0] = np.arange(first, first + len(values)).reshape(pub.parameter_values.shape)
            own = [columns.setdefault(terms, len(columns)) for terms in _observables_of(pub)]
            pair[1] = np.array(own, int).reshape(pub.observables.shape)
            pairs.append(pair.reshape(2, -1))
        seed = next_seed(generator) if is_drawn else 0
        values = self._values(batch.conversion, np.concatenate(sets), list(columns), np.hstack(pairs), seed)
        ends = itertools.accumulate(pair.shape[1] for pair in pairs)
        return [
            self._result(pub, values[end - pair.shape[1] : end].reshape(pub.shape), generator, is_drawn)
            for pub, pair, end in zip(batch.pubs, pairs, ends, strict=True)
        ]

    def _values(
        self, model: Converted, sets: NDArray[Any], observables: list[Terms], pairs: NDArray[Any], seed: int
    ) -> NDArray[np.float64]:
        """Return the value of each pair of a set and an observable."""
        (rows, columns), count = pairs, self.trajectories
        circuit, values, table_size = model.circuit, np.empty(len(rows)), len(sets) * len(observables)
        if not len(rows):
            return values
        if table_size <= max(8 * len(rows), 1 << 22 >> circuit.num_qubits):
            readout = observables_spec(model, observables, count)
            values[:] = model.run(self._engine, readout, sets, 0, seed)[rows, columns]
            return values
        # Most of a table would go unread, as where each set has an observable of its own.
        order = np.argsort(columns, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
            readout = observables_spec(model, [observables[columns[alike[0]]]], count)
            try:
                values[alike] = model.run(self._engine, readout, sets[rows[alike]], 0, seed + int(alike[0]))[:, 0]
            except InvalidInputError:
                # This names the bad set by its place among them all.
                model.run(self._engine, readout, sets)
                raise
        return values

    def _result(self, pub: Any, values: NDArray[np.float64], generator: np.random.Generator, is_drawn: bool) -> Any:
        if pub.precision:
            values[...] = generator.normal(values, pub.precision)
        # Aer gives the precision here, and Qiskit gives 0.
        stds = np.full_like(values, pub.precision if self._is_for_aer else 0)
        if is_drawn:
            # No trajectory's value is farther from the constant term than the sum of the other coefficients.
            reach = [sum(abs(c) for word, _, c in terms if word) for terms in _observables_of(pub)]
            stds[...] = np.hypot(
                pub.precision, np.reshape(reach, pub.observables.shape) / np.sqrt(self.trajectories or 1)
            )
        data = DataBin(evs=values, stds=stds, shape=pub.shape)
        return PubResult(data, metadata={"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata})


def _observables_of(pub: Any) -> Iterable[Terms]:
    return map(terms_of, pub.observables.sparse_observables_array().flat)
