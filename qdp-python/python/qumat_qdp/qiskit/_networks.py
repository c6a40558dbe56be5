"""The neural networks of qiskit-machine-learning, with exact values and gradients."""

import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.primitives.containers import ObservablesArray
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_machine_learning import neural_networks

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import probabilities_spec
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._conversion import Sources, measured_qubits, observables_spec, registers_of
from qumat_qdp.qiskit._estimator import Estimator
from qumat_qdp.qiskit._jacobians import Outputs
from qumat_qdp.qiskit._sampler import Sampler


class _Network(Versioned, neural_networks.NeuralNetwork):
    _outputs: Outputs

    def _sets(self, rows: NDArray[Any] | None, weights: NDArray[Any] | None) -> NDArray[np.float64]:
        rows, weights = np.empty((1, 0)) if rows is None else rows, np.empty(0) if weights is None else weights
        if (rows.shape[1], len(weights)) != (self.num_inputs, self.num_weights):
            raise InvalidInputError(
                f"the network takes {self.num_inputs} inputs and {self.num_weights} weights, "
                f"got {rows.shape[1]} and {len(weights)}"
            )
        return np.hstack([rows, np.broadcast_to(weights, (len(rows), len(weights)))])

    def _values(self, sets: NDArray[np.float64]) -> NDArray[np.float64]:
        values = self._outputs.values(sets)
        if (lost := values[:, -1] > 1e-10).any():
            row = lost.argmax()
            raise InvalidInputError(
                f"row {row}: outcomes with a probability of {values[row, -1]:.3g} have no place in the output_shape "
                f"{self.output_shape}: interpret must give an index for each outcome that can occur"
            )
        return np.ascontiguousarray(values[:, :-1])

    def _shaped(self, array: NDArray[np.float64]) -> Any:
        array = array.reshape(len(array), *self.output_shape, *array.shape[2:])
        if not self.sparse:
            return array
        import sparse

        return sparse.COO.from_numpy(array)

    def _forward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> Any:
        return self._shaped(self._values(self._sets(input_data, weights)))

    def _backward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> tuple[Any, Any]:
        sets, with_inputs = self._sets(input_data, weights), bool(self.input_gradients and self.num_inputs)
        if not with_inputs and not self.num_weights:
            return None, None
        # A backward pass checks no values.
        self._values(sets)
        jacobians = self._outputs.jacobians(sets, with_inputs)
        by_inputs, by_weights = np.split(jacobians, [self.num_inputs * with_inputs], axis=2)
        return self._shaped(by_inputs) if with_inputs else None, self._shaped(by_weights) if self.num_weights else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_outputs"}


class EstimatorQNN(_Network, neural_networks.EstimatorQNN):
    """Stands in for Qiskit's `EstimatorQNN`, whose arguments it takes. Its values and gradients are exact.

    Args:
        estimator: QDP's `Estimator` sets the backend and the dtype. Qiskit's noiseless ones are accepted, and not used.
        gradient: It is accepted if its estimator is, and not used.
        default_precision: It must be 0.
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        *,
        circuit: Any,
        estimator: Any = None,
        observables: Any = None,
        input_params: Sequence[Any] | None = None,
        weight_params: Sequence[Any] | None = None,
        gradient: Any = None,
        input_gradients: bool = False,
        default_precision: float = 0.0,
        pass_manager: Any = None,
    ) -> None:
        _refuse_noise(StatevectorEstimator, estimator, getattr(gradient, "_estimator", None))
        if default_precision or getattr(estimator, "default_precision", 0):
            raise InvalidInputError(
                "default_precision must be 0, as this network is exact: "
                "for noisy values, give qumat_qdp.qiskit.Estimator() to Qiskit's own EstimatorQNN"
            )
        super().__init__(
            circuit=circuit.copy(),
            estimator=estimator if isinstance(estimator, Estimator) else Estimator(),
            observables=[observables] if isinstance(observables, str | Mapping | SparseObservable) else observables,
            input_params=input_params,
            weight_params=weight_params,
            input_gradients=input_gradients,
            default_precision=0.0,
            pass_manager=pass_manager,
        )
        if observables is None and (layout := self.circuit.layout):
            # Qiskit's default reads the hardware's first qubits, wherever the circuit's own have gone.
            self._observables = (SparsePauliOp("Z" * self.num_virtual_qubits).apply_layout(layout),)
        self._model = Circuit.from_qiskit(self.circuit, self.input_params, self.weight_params)
        self._outputs  # noqa: B018 (refuses a bad observable now)

    @functools.cached_property
    def _outputs(self) -> Outputs:  # type: ignore[override]
        observables = [tuple(ObservablesArray(observable)[()].items()) for observable in self.observables]
        readout, size = observables_spec(self._model, observables), len(observables)
        return Outputs(self.estimator._engine, self._model, readout, np.arange(size), size)


class SamplerQNN(_Network, neural_networks.SamplerQNN):
    """Stands in for Qiskit's `SamplerQNN`, whose arguments it takes. Its probabilities and gradients are exact.

    Args:
        sampler: QDP's `Sampler` sets the backend and the dtype. Qiskit's noiseless ones are accepted, and not used.
        interpret: It is called once for each outcome, and its answers are kept until `set_interpret`.
        gradient: It is accepted if its sampler is, and not used.
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        *,
        circuit: Any,
        sampler: Any = None,
        input_params: Sequence[Any] | None = None,
        weight_params: Sequence[Any] | None = None,
        sparse: bool = False,
        interpret: Callable[[int], int | tuple[int, ...]] | None = None,
        output_shape: int | tuple[int, ...] | None = None,
        gradient: Any = None,
        input_gradients: bool = False,
        pass_manager: Any = None,
    ) -> None:
        _refuse_noise(StatevectorSampler, sampler, getattr(gradient, "_sampler", None))
        super().__init__(
            circuit=circuit.copy(),
            sampler=sampler if isinstance(sampler, Sampler) else Sampler(),
            input_params=input_params,
            weight_params=weight_params,
            sparse=sparse,
            interpret=interpret,
            output_shape=output_shape,
            input_gradients=input_gradients,
            pass_manager=pass_manager,
        )
        self._model = Circuit.from_qiskit(self.circuit, self.input_params, self.weight_params)
        self._sources = _outcome_sources(self.circuit)

    def set_interpret(
        self,
        interpret: Callable[[int], int | tuple[int, ...]] | None = None,
        output_shape: int | tuple[int, ...] | None = None,
    ) -> None:
        """Change which output each outcome adds to. Without `interpret`, each has its own."""
        super().set_interpret(interpret, output_shape)
        if interpret is None:
            # Qiskit's default is a lambda, which pickle refuses.
            self._interpret = int
        vars(self).pop("_outputs", None)

    @functools.cached_property
    def _outputs(self) -> Outputs:  # type: ignore[override]
        qubits, size = measured_qubits([self._sources]), math.prod(self.output_shape)
        outcomes = np.zeros(1, np.int64 if len(self._sources) < 64 else object)
        for qubit in qubits:
            mask = sum(1 << bit for bit, source in enumerate(self._sources) if source == qubit)
            outcomes = np.concatenate([outcomes, outcomes + mask])
        interpret: Any = self.interpret
        if interpret is int and len(self.output_shape) == 1:
            cells = np.minimum(outcomes, size).astype(np.intp)
        else:
            cells, places = np.full(len(outcomes), size), np.arange(size).reshape(self.output_shape)
            for position, outcome in enumerate(outcomes.tolist()):
                # As in Qiskit, an outcome that never occurs needs no index.
                with contextlib.suppress(LookupError, ValueError):
                    index: Any = interpret(outcome)
                    cells[position] = places[int(index) if isinstance(index, numbers.Integral) else tuple(index)]
        return Outputs(self.sampler._engine, self._model, probabilities_spec(self._model, qubits), cells, size)


def _outcome_sources(qc: Any) -> Sources:
    """Return the qubit behind each bit of the integer that `interpret` gets."""
    registers, every_qubit = registers_of(qc), tuple(range(qc.num_qubits))
    sources = registers.get("meas", sum(registers.values(), ())) if qc.clbits else every_qubit
    if not measured_qubits([sources]):
        raise InvalidInputError("the circuit has classical bits, but measures no qubit into a register")
    # Measurements that were added after transpiling read the hardware's qubits.
    return tuple(qc.layout.final_index_layout()) if qc.layout and sources == every_qubit else sources


def _refuse_noise(noiseless: type, *primitives: Any) -> None:
    for primitive in primitives:
        if primitive is not None and not isinstance(primitive, noiseless):
            raise InvalidInputError(
                f"QDP runs no noise, which {type(primitive).__name__} may have: leave it out for exact values"
            )
