"""The fidelity kernel of qiskit-machine-learning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.kernels import TrainableKernel
from qiskit_machine_learning.utils import algorithm_globals

from qumat_qdp._arguments import backend_name, precision_name, whole_number
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp._gram import gram
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._conversion import BoundEachTime, converted, open_engine


class QuantumKernel(Versioned, TrainableKernel):
    """Stands in for `FidelityStatevectorKernel` and `TrainableFidelityStatevectorKernel`.

    Args:
        feature_map: A `QuantumCircuit`. A row has the values of its parameters that are not trained, in their order.
        statevector_type: Qiskit's `Statevector` or Aer's, in whose place QDP makes the states.
        training_parameters: The parameters that `assign_training_parameters` gives values to.
        shots: The number of draws that each entry is estimated from, seeded by `algorithm_globals`. None is exact.
        enforce_psd: Whether an estimated matrix of rows with themselves has its negative eigenvalues set to zero.
        backend: As for `gram`, and so is `max_memory`.
        dtype: The precision of the simulation, "float64" or "float32".
        cache_size: This and `auto_clear_cache` have no effect, since no states are kept between calls.
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        *,
        feature_map: Any = None,
        statevector_type: type = Statevector,
        training_parameters: Sequence[Any] | None = None,
        shots: int | None = None,
        enforce_psd: bool = True,
        backend: str = "auto",
        dtype: str = "float64",
        max_memory: int | None = None,
        cache_size: int | None = None,
        auto_clear_cache: bool = True,
    ) -> None:
        super().__init__(feature_map=feature_map, training_parameters=training_parameters, enforce_psd=enforce_psd)
        if statevector_type is not Statevector and getattr(statevector_type, "__name__", "") != "AerStatevector":
            raise InvalidInputError(f"QDP makes the states itself, so statevector_type cannot be {statevector_type!r}")
        parameters = converted(feature_map, self.training_parameters).parameters
        self._num_features = len(parameters) - self.num_training_parameters
        self._shots = None if shots is None else whole_number("shots", shots, 1)
        self._backend, self._dtype, self._max_memory = backend_name(backend), precision_name(dtype, "dtype"), max_memory

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> NDArray[np.float64]:
        """Return the fidelity of each row of `x_vec` with each of `y_vec`, or else of `x_vec`."""
        self._check_trainable_parameters()
        x, y = self._validate_input(x_vec, y_vec)
        # `PegasosQSVC` starts without support vectors.
        if not len(x) or (y is not None and not len(y)):
            return np.empty((len(x), len(x if y is None else y)))
        is_symmetric = y is None or np.array_equal(x, y)
        sides = {"x": x} if is_symmetric else {"x": x, "y": y}
        model = converted(self.feature_map, self.training_parameters)
        encoding: dict[str, Any] = {"num_qubits": model.circuit.num_qubits}
        if isinstance(model, BoundEachTime):
            sides = {name: self._states(model, name, rows) for name, rows in sides.items()}
        else:
            weights = self.parameter_values if self.num_training_parameters else None
            encoding.update(encoding_method=model.circuit, weights=weights)
        matrix: NDArray[np.float64] = gram(
            *sides.values(),
            **encoding,
            precision=self._dtype,
            backend=self._backend,
            max_memory=self._max_memory,
            shots=self._shots,
            seed=self._shots and int(algorithm_globals.random.integers(2**63)),
        ).astype(np.float64, copy=False)
        if self._shots and is_symmetric and self.enforce_psd:
            # Qiskit's `_make_psd` uses `eig`, whose vectors for a repeated eigenvalue are not orthogonal.
            values, vectors = np.linalg.eigh(matrix)
            roots = vectors * np.sqrt(values.clip(0))
            matrix = roots @ roots.T
        return matrix

    def _states(self, model: BoundEachTime, name: str, rows: Any) -> NDArray[Any]:
        check_room(len(rows) * 32 << model.circuit.num_qubits)
        sets = np.hstack([rows, np.tile(self.parameter_values, (len(rows), 1))])
        with naming(name):
            return model.run(open_engine(self._backend, self._dtype), "", sets)

    def clear_cache(self) -> None:
        """Do nothing, as no states are kept."""
