"""The fidelity kernel of qiskit-machine-learning."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.kernels import TrainableKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from qiskit_machine_learning.utils import algorithm_globals

from qumat_qdp._arguments import backend_name, one_of, precision_name, whole_number
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.qiskit_control_flow import assigned
from qumat_qdp._circuits.readouts import probabilities_spec, samples_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp._gram import gram
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._batches import next_seed, spans
from qumat_qdp.qiskit._conversion import BY_CLBITS, BoundEachTime, converted
from qumat_qdp.qiskit._outcomes import Outcomes, registers_of
from qumat_qdp.qiskit._settings import Settings, engine_of, of_sampler

# Past so many measurements, shots are drawn one by one and not counted for every outcome.
_MOST_COUNTED_BITS = 20


class QuantumKernel(Versioned, TrainableKernel):
    """Stands in for `FidelityStatevectorKernel` and `FidelityQuantumKernel`, and for their trainable forms.

    Args:
        feature_map: A `QuantumCircuit`. A row has the values of its parameters that are not trained, in their order.
        statevector_type: Qiskit's `Statevector` or Aer's, in whose place QDP makes the states.
        training_parameters: The parameters that `assign_training_parameters` gives values to.
        shots: The number of draws that each entry is estimated from, seeded by `algorithm_globals`. None is exact.
        fidelity: A `ComputeUncompute`, whose sampler gives the noise, the shots and the seed, as for `SamplerQNN`.
        sampler: Short for `fidelity=ComputeUncompute(sampler)`.
        evaluate_duplicates: With a fidelity, which entries of equal rows are run and not set to 1: "all",
            "off_diagonal" or "none".
        enforce_psd: Whether an estimated or noisy matrix of rows with themselves has negative eigenvalues set to 0.
        backend: As for `gram`, and so is `max_memory`.
        dtype: The precision of the simulation, "float64" or "float32".
        cache_size: This, `auto_clear_cache` and `max_circuits_per_job` have no effect.
    """

    __module__ = "qumat_qdp.qiskit"

    _fidelity: Any = None
    _evaluate_duplicates = "off_diagonal"

    def __init__(
        self,
        *,
        feature_map: Any = None,
        statevector_type: type = Statevector,
        training_parameters: Sequence[Any] | None = None,
        shots: int | None = None,
        fidelity: Any = None,
        sampler: Any = None,
        evaluate_duplicates: str = "off_diagonal",
        enforce_psd: bool = True,
        backend: str = "auto",
        dtype: str = "float64",
        max_memory: int | None = None,
        cache_size: int | None = None,
        auto_clear_cache: bool = True,
        max_circuits_per_job: int | None = None,
    ) -> None:
        super().__init__(feature_map=feature_map, training_parameters=training_parameters, enforce_psd=enforce_psd)
        if statevector_type is not Statevector and getattr(statevector_type, "__name__", "") != "AerStatevector":
            raise InvalidInputError(f"QDP makes the states itself, so statevector_type cannot be {statevector_type!r}")
        parameters = converted(feature_map, self.training_parameters).parameters
        self._num_features = len(parameters) - self.num_training_parameters
        self._shots = None if shots is None else whole_number("shots", shots, 1)
        self._backend, self._dtype, self._max_memory = backend_name(backend), precision_name(dtype, "dtype"), max_memory
        if sum(given is not None for given in (shots, fidelity, sampler)) > 1:
            raise InvalidInputError("give only one of shots, fidelity and sampler")
        self._fidelity = fidelity if sampler is None else ComputeUncompute(sampler)
        duplicates = str(evaluate_duplicates).lower()
        self._evaluate_duplicates = one_of("evaluate_duplicates", duplicates, "all", "off_diagonal", "none")
        self._settings()

    @property
    def fidelity(self) -> Any:
        """The `ComputeUncompute` that was given, if any."""
        return self._fidelity

    @property
    def evaluate_duplicates(self) -> str:
        """Which entries of equal rows are run."""
        return self._evaluate_duplicates

    def _settings(self) -> Settings:
        if self._fidelity is None:
            return Settings(None, None, algorithm_globals.random, self._shots)
        if type(self._fidelity) is not ComputeUncompute:
            raise InvalidInputError(f"fidelity must be a ComputeUncompute, got {type(self._fidelity).__name__}")
        settings = of_sampler(self._fidelity._sampler)
        return settings._replace(shots=self._fidelity._default_options.get("shots") or settings.shots)

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> NDArray[np.float64]:
        """Return the fidelity of each row of `x_vec` with each of `y_vec`, or else of `x_vec`."""
        self._check_trainable_parameters()
        x, y = self._validate_input(x_vec, y_vec)
        # `PegasosQSVC` starts without support vectors.
        if not len(x) or (y is not None and not len(y)):
            return np.empty((len(x), len(x if y is None else y)))
        is_symmetric = y is None or np.array_equal(x, y)
        settings = self._settings()
        seed = next_seed(np.random.default_rng(settings.seed)) if settings.shots or settings.trajectories else 0
        by_pairs = self._fidelity is not None and bool(settings.noise or self._fidelity._local)
        if by_pairs:
            matrix = self._by_pairs(x, None if is_symmetric else y, settings, seed)
        else:
            matrix = self._by_states({"x": x} if is_symmetric else {"x": x, "y": y}, settings.shots, seed)
        if (by_pairs or settings.shots) and is_symmetric and self.enforce_psd:
            # Qiskit's `_make_psd` uses `eig`, whose vectors for a repeated eigenvalue are not orthogonal.
            values, vectors = np.linalg.eigh(matrix)
            roots = vectors * np.sqrt(values.clip(0))
            matrix = roots @ roots.T
        return matrix

    def _engine(self) -> QdpEngine:
        return engine_of(getattr(self._fidelity, "_sampler", None), self._backend, self._dtype)

    def _by_states(self, sides: dict[str, Any], shots: int | None, seed: int) -> NDArray[np.float64]:
        model, engine = converted(self.feature_map, self.training_parameters), self._engine()
        encoding: dict[str, Any] = {"num_qubits": model.circuit.num_qubits}
        if isinstance(model, BoundEachTime):
            sides = {name: self._states(model, name, rows) for name, rows in sides.items()}
        else:
            weights = self.parameter_values if self.num_training_parameters else None
            encoding.update(encoding_method=model.circuit, weights=weights)
        matrix: NDArray[np.float64] = gram(
            *sides.values(),
            **encoding,
            precision=engine.precision,
            backend=engine._requested_backend,
            max_memory=self._max_memory,
            shots=shots,
            seed=shots and seed,
        )
        return matrix.astype(np.float64, copy=False)

    def _by_pairs(self, x: NDArray[Any], y: NDArray[Any] | None, settings: Settings, seed: int) -> NDArray[np.float64]:
        """Run one row's circuit and then the inverse of another's, as hardware does. Their noise makes no overlap."""
        outcomes, clbits = self._pair_outcomes(settings)
        model, engine, other = outcomes.model, self._engine(), x if y is None else y
        readout, size, fidelities_of = self._pair_readout(outcomes, clbits, settings)
        check_room(len(x) * len(other) * 26)
        is_run = np.ones((len(x), len(other)), bool)
        if y is None:
            is_run = np.triu(is_run, int(self._evaluate_duplicates != "all"))
        if self._evaluate_duplicates == "none":
            is_run &= np.array([(row != other).any(1) for row in x])
        for name, rows in ("x", x), ("y", other):
            if not (is_finite := np.isfinite(rows).all(1)).all():
                raise InvalidInputError(f"{name}: row {is_finite.argmin()}: its values must be finite")
        matrix, (lefts, rights) = np.ones(is_run.shape), is_run.nonzero()
        for span in spans(len(lefts), size + len(model.parameters)):
            left, right = lefts[span], rights[span]
            sets = np.hstack([x[left], other[right], np.tile(self.parameter_values, (len(left), 1))], dtype=float)
            matrix[left, right] = fidelities_of(model.run(engine, readout, sets, span.start, seed)).clip(0, 1)
            if y is None:
                matrix[right, left] = matrix[left, right]
        return matrix

    def _pair_outcomes(self, settings: Settings) -> tuple[Outcomes, Sequence[int]]:
        """Return the outcomes of the circuit of a pair of rows, and the clbits that it measures."""
        trained, qc = self.training_parameters, self.feature_map
        features = [parameter for parameter in qc.parameters if parameter not in set(trained)]
        sides, weights = _pair_parameters(len(features), len(trained))
        halves = [assigned(qc, dict(zip([*features, *trained], [*side, *weights], strict=True))) for side in sides]
        pair = self._fidelity.create_fidelity_circuit(*halves)
        clbits = registers_of(pair)["meas"]
        return Outcomes(converted(pair, weights, settings.noise, BY_CLBITS), clbits), clbits

    def _pair_readout(self, outcomes: Outcomes, clbits: Sequence[int], settings: Settings) -> tuple[str, int, Any]:
        """Return what is read out of a pair's circuit, about how many values that takes, and what gives fidelities."""
        circuit, sources, shots = outcomes.model.circuit, outcomes.sources, settings.shots

        def shares(ones: NDArray[Any]) -> Any:
            """Return what an outcome with so many ones adds to the fidelity."""
            return 1 - ones / len(clbits) if self._fidelity._local else 1.0 * (ones == 0)

        def of_samples(samples: NDArray[Any]) -> Any:
            return shares(np.bitwise_count(outcomes.packed(clbits, samples)).sum(-1)).mean(-1)

        if shots and len(sources) > _MOST_COUNTED_BITS:
            return samples_spec(circuit, shots, sources, settings.trajectories), shots * len(sources), of_samples
        values = shares(np.bitwise_count(outcomes.numbers(clbits)))
        return probabilities_spec(circuit, sources, shots, settings.trajectories), len(values), values.__rmatmul__

    def _states(self, model: BoundEachTime, name: str, rows: Any) -> NDArray[Any]:
        check_room(len(rows) * 32 << model.circuit.num_qubits)
        sets = np.hstack([rows, np.tile(self.parameter_values, (len(rows), 1))])
        with naming(name):
            return model.run(self._engine(), "", sets)

    def clear_cache(self) -> None:
        """Do nothing, as no states are kept."""


@functools.lru_cache(16)
def _pair_parameters(num_features: int, num_weights: int) -> tuple[list[Any], Any]:
    """Return the same parameters at each call, so that a pair's circuit is converted once. The sides sort in order."""
    return [ParameterVector(name, num_features) for name in ("left", "right")], ParameterVector("trained", num_weights)
