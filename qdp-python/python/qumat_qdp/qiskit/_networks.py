"""The neural networks of qiskit-machine-learning."""

import abc
import contextlib
import functools
import math
import numbers
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives.containers import ObservablesArray
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_machine_learning import neural_networks

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import probabilities_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._conversion import (
    BoundEachTime,
    Converted,
    Sources,
    bound_each_time,
    measured_qubits,
    observables_spec,
    open_engine,
    registers_of,
)
from qumat_qdp.qiskit._estimates import Estimate, by_precision, by_shots, follows_shift_rule
from qumat_qdp.qiskit._estimator import Estimator
from qumat_qdp.qiskit._jacobians import Outputs
from qumat_qdp.qiskit._sampler import Sampler


class _Network(Versioned, neural_networks.NeuralNetwork):
    _outputs: Outputs
    # None is for a circuit that has to be bound for each row.
    _model: Circuit | None
    _circuit: Any
    _org_circuit: Any
    _input_params: list[Any]
    _weight_params: list[Any]
    gradient: Any

    @abc.abstractmethod
    def _estimate(self, of_gradient: bool) -> Estimate | None:
        """Return the noise of the values, or of those that the gradient is made from."""

    def _read_circuit(self) -> None:
        try:
            self._model = Circuit.from_qiskit(self._org_circuit, self._input_params, self._weight_params)
        except InvalidInputError as refusal:
            bound_each_time(self._circuit, tuple(self._circuit.parameters), refusal)
            self._model = None

    def _converted(self) -> Converted:
        # In Qiskit's private copy of the circuit, the inputs sort before the weights.
        qc, parameters = self._circuit, tuple(self._circuit.parameters)
        if self._model is None:
            return BoundEachTime(Circuit(qc.num_qubits), parameters, qc)
        return Converted(self._model, parameters)

    def _runs_own_gradient(self) -> bool:
        """Return whether QDP computes the gradient, rather than Qiskit. One that neither can is refused."""
        return follows_shift_rule(self.gradient, self._estimate(of_gradient=True) is None)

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
        return values

    def _shaped(self, array: NDArray[np.float64]) -> Any:
        array = array.reshape(len(array), *self.output_shape, *array.shape[2:])
        if not self.sparse:
            return array
        import sparse

        return sparse.COO.from_numpy(array)

    def _forward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> Any:
        values, estimate = self._values(self._sets(input_data, weights)), self._estimate(of_gradient=False)
        return self._shaped(np.ascontiguousarray((estimate(values) if estimate else values)[:, :-1]))

    def _backward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> tuple[Any, Any]:
        sets, with_inputs = self._sets(input_data, weights), bool(self.input_gradients and self.num_inputs)
        if not with_inputs and not self.num_weights:
            return None, None
        # A backward pass checks no values.
        self._values(sets)
        if not self._runs_own_gradient():
            return super()._backward(input_data, weights)  # type: ignore[safe-super]
        jacobians = self._outputs.jacobians(sets, with_inputs, self._estimate(of_gradient=True))
        by_inputs, by_weights = np.split(jacobians, [self.num_inputs * with_inputs], axis=2)
        return self._shaped(by_inputs) if with_inputs else None, self._shaped(by_weights) if self.num_weights else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_outputs", "_seen")}


class EstimatorQNN(_Network, neural_networks.EstimatorQNN):
    """Stands in for Qiskit's `EstimatorQNN`, whose arguments it takes.

    Args:
        estimator: QDP's `Estimator`, which sets the backend and the dtype, or one of Qiskit's noiseless ones. With a
            precision, values are estimates, and gradients use the parameter-shift rule on estimates.
        gradient: QDP computes a parameter-shift or exact linear-combination gradient itself. Qiskit runs any other,
            such as SPSA.
        default_precision: The standard deviation of the noise on the values. The default is the estimator's, where
            Qiskit's is 0.015625.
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
        default_precision: float | None = None,
        pass_manager: Any = None,
    ) -> None:
        estimator = Estimator() if estimator is None else estimator
        by_precision(estimator, default_precision)
        super().__init__(
            circuit=circuit.copy(),
            estimator=estimator,
            observables=[observables] if isinstance(observables, str | Mapping | SparseObservable) else observables,
            input_params=input_params,
            weight_params=weight_params,
            gradient=gradient,
            input_gradients=input_gradients,
            default_precision=estimator.default_precision if default_precision is None else default_precision,
            pass_manager=pass_manager,
        )
        if observables is None and (layout := self.circuit.layout):
            # Qiskit's default reads the hardware's first qubits, wherever the circuit's own have gone.
            self._observables = (SparsePauliOp("Z" * self.num_virtual_qubits).apply_layout(layout),)
        self._read_circuit()
        self._runs_own_gradient()
        self._seen = list(map(_content_of, self._observables))
        self._outputs  # noqa: B018 (refuses a bad observable now)

    def _estimate(self, of_gradient: bool) -> Estimate | None:
        if of_gradient:
            return by_precision(getattr(self.gradient, "_estimator", self.estimator))
        return by_precision(self.estimator, self.default_precision)

    def _values(self, sets: NDArray[np.float64]) -> NDArray[np.float64]:
        # As in Qiskit, the observables may be changed in place.
        if (now := list(map(_content_of, self._observables))) != vars(self).get("_seen"):
            vars(self).pop("_outputs", None)
            self._seen = now
        return super()._values(sets)

    @functools.cached_property
    def _outputs(self) -> Outputs:  # type: ignore[override]
        observables = [tuple(ObservablesArray(observable)[()].items()) for observable in self.observables]
        model, size = self._converted(), len(observables)
        readout = observables_spec(model.circuit, observables)
        return Outputs(_engine_of(self.estimator), model, readout, np.arange(size), size)


class SamplerQNN(_Network, neural_networks.SamplerQNN):
    """Stands in for Qiskit's `SamplerQNN`, whose arguments it takes.

    Args:
        sampler: QDP's `Sampler`, which sets the backend and the dtype, or one of Qiskit's noiseless ones.
            With shots, probabilities are estimates, and gradients use the parameter-shift rule on estimates.
            `StatevectorSampler` always has shots, and QDP's `Sampler` only if it was given `default_shots`.
        sparse: Whether the results are `sparse.COO` arrays, which are made from dense ones.
        interpret: It is called once for each outcome, and its answers are kept until `set_interpret`. It may raise
            `LookupError` or `ValueError`, or give an index outside `output_shape`, only for outcomes that do not occur.
        gradient: As for `EstimatorQNN`.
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
        sampler = Sampler() if sampler is None else sampler
        by_shots(sampler)
        super().__init__(
            circuit=circuit.copy(),
            sampler=sampler,
            input_params=input_params,
            weight_params=weight_params,
            sparse=sparse,
            interpret=interpret,
            output_shape=output_shape,
            gradient=gradient,
            input_gradients=input_gradients,
            pass_manager=pass_manager,
        )
        self._read_circuit()
        self._sources = _outcome_sources(self.circuit)
        self._runs_own_gradient()

    def _estimate(self, of_gradient: bool) -> Estimate | None:
        return by_shots(getattr(self.gradient, "_sampler", self.sampler) if of_gradient else self.sampler)

    def _runs_own_gradient(self) -> bool:
        if super()._runs_own_gradient():
            return True
        registers = registers_of(self._circuit)
        if registers.get("meas", registers.get("c")) != self._sources:
            raise InvalidInputError(
                f"{type(self.gradient).__name__} reads only the register meas or c, whose bits are not this network's "
                "outcomes: leave the gradient out"
            )
        return False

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
        model = self._converted()
        return Outputs(_engine_of(self.sampler), model, probabilities_spec(model.circuit, qubits), cells, size)


def _outcome_sources(qc: Any) -> Sources:
    """Return the qubit behind each bit of the integer that `interpret` gets."""
    registers, every_qubit = registers_of(qc), tuple(range(qc.num_qubits))
    sources = registers.get("meas", sum(registers.values(), ())) if qc.clbits else every_qubit
    if not measured_qubits([sources]):
        raise InvalidInputError("the circuit has classical bits, but measures no qubit into a register")
    # Measurements that were added after transpiling read the hardware's qubits.
    return tuple(qc.layout.final_index_layout()) if qc.layout and sources == every_qubit else sources


def _content_of(observable: Any) -> object:
    if isinstance(observable, SparsePauliOp):
        return observable.coeffs.tobytes(), observable.paulis.x.tobytes(), observable.paulis.z.tobytes()
    return pickle.dumps(observable)


def _engine_of(primitive: Any) -> QdpEngine:
    return primitive._engine if isinstance(primitive, Estimator | Sampler) else open_engine("auto", "float64")
