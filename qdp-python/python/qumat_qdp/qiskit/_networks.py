"""The neural networks of qiskit-machine-learning."""

import abc
import collections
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
from qiskit_machine_learning import gradients, neural_networks

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.from_qiskit import Purpose
from qumat_qdp._circuits.qiskit_control_flow import detached
from qumat_qdp._circuits.readouts import probabilities_spec
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._batches import next_seed
from qumat_qdp.qiskit._conversion import BY_CLBITS, BY_QUBITS, Converted, converted, observables_spec, terms_of
from qumat_qdp.qiskit._estimator import Estimator
from qumat_qdp.qiskit._jacobians import Outputs
from qumat_qdp.qiskit._outcomes import Outcomes, registers_of
from qumat_qdp.qiskit._sampler import Sampler
from qumat_qdp.qiskit._settings import Settings, engine_of, of_estimator, of_sampler

# What a network works out from its arguments, and so leaves out of a pickle. Earlier pickles hold the last two.
_DERIVED = "_seen", "_conversion", "_outputs", "_outcomes", "_clbits", "_model", "_sources"


class _Network(Versioned, neural_networks.NeuralNetwork):
    _outputs: Outputs
    # In this copy of the circuit, which Qiskit keeps private, the inputs sort before the weights.
    _circuit: Any
    gradient: Any
    # The gradient that Qiskit has made where the caller gave none.
    _default_gradient: Any = None

    @abc.abstractmethod
    def _settings(self, of_gradient: bool = False) -> Settings:
        """Return what the network's primitive, or its gradient's, asks for."""

    @abc.abstractmethod
    def _estimates(self, sets: NDArray[np.float64], settings: Settings) -> NDArray[np.float64]:
        """Return `Outputs.values`, with the shots or the precision."""

    def _reparameterize_circuit(self, circuit: Any, *parameters: Any, **named: Any) -> Any:
        return super()._reparameterize_circuit(detached(circuit), *parameters, **named)

    def _may_change(self) -> object:
        return None

    def _follow_changes(self) -> Settings:
        """Return the settings. As in Qiskit, a noise model and the observables may be changed in place."""
        settings = self._settings()
        if (now := (settings.noise, settings.trajectories, self._may_change())) != vars(self).get("_seen"):
            for name in _DERIVED:
                vars(self).pop(name, None)
            self._seen = now
        return settings

    def _converted(self, purpose: Purpose) -> Converted:
        return converted(self._circuit, self._circuit.parameters[self.num_inputs :], self._seen[0], purpose)

    def _runs_own_gradient(self, settings: Settings) -> bool:
        """Return whether QDP computes the gradient, rather than Qiskit. One that neither can is refused."""
        if self.gradient is self._default_gradient:
            return True
        theirs, kind = self._settings(of_gradient=True), type(self.gradient)
        if theirs.shots or theirs.precision or theirs.noise != settings.noise:
            return False
        if kind in (gradients.ParamShiftEstimatorGradient, gradients.ParamShiftSamplerGradient):
            return True
        # The gates that a linear combination adds would have noise of their own.
        real = gradients.DerivativeType.REAL
        is_plain = theirs.noise is None and getattr(self.gradient, "derivative_type", real) == real
        return is_plain and kind in (gradients.LinCombEstimatorGradient, gradients.LinCombSamplerGradient)

    def _sets(self, rows: NDArray[Any] | None, weights: NDArray[Any] | None) -> NDArray[np.float64]:
        rows, weights = np.empty((1, 0)) if rows is None else rows, np.empty(0) if weights is None else weights
        if (rows.shape[1], len(weights)) != (self.num_inputs, self.num_weights):
            raise InvalidInputError(
                f"the network takes {self.num_inputs} inputs and {self.num_weights} weights, "
                f"got {rows.shape[1]} and {len(weights)}"
            )
        return np.hstack([rows, np.broadcast_to(weights, (len(rows), len(weights)))])

    def _all_placed(self, values: NDArray[np.float64], rounding: float) -> NDArray[np.float64]:
        if (lost := values[:, -1] > rounding).any():
            row = lost.argmax()
            raise InvalidInputError(
                f"row {row}: outcomes with a probability of {values[row, -1]:.3g} have no place in the output_shape "
                f"{self.output_shape}: interpret must give an index for each outcome that can occur"
            )
        return values[:, :-1]

    def _shaped(self, array: NDArray[np.float64]) -> Any:
        array = array.reshape(len(array), *self.output_shape, *array.shape[2:])
        if not self.sparse:
            return array
        import sparse

        return sparse.COO.from_numpy(array)

    def _forward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> Any:
        values = self._estimates(self._sets(input_data, weights), self._follow_changes())
        return self._shaped(np.ascontiguousarray(self._all_placed(values, self._outputs.rounding)))

    def _backward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> tuple[Any, Any]:
        sets, with_inputs = self._sets(input_data, weights), bool(self.input_gradients and self.num_inputs)
        if not with_inputs and not self.num_weights:
            return None, None
        settings = self._follow_changes()
        seed = next_seed(np.random.default_rng(settings.seed)) if settings.trajectories else 0
        # A backward pass checks no values.
        self._all_placed(self._outputs.unplaced(sets, seed), self._outputs.rounding)
        if not self._runs_own_gradient(settings):
            return super()._backward(input_data, weights)  # type: ignore[safe-super]
        jacobians = self._outputs.jacobians(sets, with_inputs, seed)
        by_inputs, by_weights = np.split(jacobians, [self.num_inputs * with_inputs], axis=2)
        return self._shaped(by_inputs) if with_inputs else None, self._shaped(by_weights) if self.num_weights else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in _DERIVED}


class EstimatorQNN(_Network, neural_networks.EstimatorQNN):
    """Stands in for Qiskit's `EstimatorQNN`, whose arguments it takes.

    Args:
        estimator: QDP's `Estimator`, which sets the backend and the dtype, Aer's, or one of Qiskit's state-vector
            ones. The network has its noise. With a precision, values are estimates, and the gradient is their mean's.
        gradient: QDP computes an exact parameter-shift or linear-combination gradient itself. Qiskit runs any other,
            such as SPSA or one with a precision.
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
        precision = of_estimator(estimator, default_precision).precision
        super().__init__(
            circuit=detached(circuit),
            estimator=estimator,
            observables=[observables] if isinstance(observables, str | Mapping | SparseObservable) else observables,
            input_params=input_params,
            weight_params=weight_params,
            gradient=gradient,
            input_gradients=input_gradients,
            default_precision=precision,
            pass_manager=pass_manager,
        )
        if observables is None and (layout := self.circuit.layout):
            # Qiskit's default reads the hardware's first qubits, wherever the circuit's own have gone.
            self._observables = (SparsePauliOp("Z" * self.num_virtual_qubits).apply_layout(layout),)
        self._default_gradient = self.gradient if gradient is None else None
        self._runs_own_gradient(self._follow_changes())
        self._outputs  # noqa: B018 (refuses a bad circuit or observable now)

    def _settings(self, of_gradient: bool = False) -> Settings:
        if of_gradient:
            return of_estimator(getattr(self.gradient, "_estimator", self.estimator))
        return of_estimator(self.estimator, self.default_precision)

    def _may_change(self) -> object:
        return list(map(_content_of, self._observables))

    def _estimates(self, sets: NDArray[np.float64], settings: Settings) -> NDArray[np.float64]:
        if not (settings.precision or settings.trajectories):
            return self._outputs.values(sets, 0)
        generator = np.random.default_rng(settings.seed)
        values = self._outputs.values(sets, next_seed(generator) if settings.trajectories else 0)
        values[:, :-1] = generator.normal(values[:, :-1], settings.precision)
        return values

    @functools.cached_property
    def _outputs(self) -> Outputs:  # type: ignore[override]
        observables = [*map(ObservablesArray.coerce_observable, self.observables)]
        for place, observable in enumerate(observables):
            if (width := observable.num_qubits) != self._circuit.num_qubits:
                raise InvalidInputError(
                    f"observable {place} is {width} qubits wide, and the circuit {self._circuit.num_qubits}"
                )
        model, size = self._converted(BY_QUBITS), len(observables)
        readout = observables_spec(model, map(terms_of, observables), self._seen[1])
        return Outputs(engine_of(self.estimator), model, readout, np.arange(size), size)


class SamplerQNN(_Network, neural_networks.SamplerQNN):
    """Stands in for Qiskit's `SamplerQNN`, whose arguments it takes.

    Args:
        sampler: QDP's `Sampler`, which sets the backend and the dtype, Aer's, or one of Qiskit's state-vector ones.
            The network has its noise. With shots, probabilities are estimates, and the gradient is their mean's.
            Aer's and `StatevectorSampler` always have shots, and QDP's only if it was given `default_shots`.
            More than 30 measurements need shots, and Qiskit then runs the gradient.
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
        of_sampler(sampler)
        super().__init__(
            circuit=detached(circuit),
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
        self._default_gradient = self.gradient if gradient is None else None
        settings = self._follow_changes()
        if not self._has_too_many_outcomes:
            self._runs_own_gradient(settings)
        elif not settings.shots:
            self._outcomes.count()

    def _settings(self, of_gradient: bool = False) -> Settings:
        return of_sampler(getattr(self.gradient, "_sampler", self.sampler) if of_gradient else self.sampler)

    def _estimates(self, sets: NDArray[np.float64], settings: Settings) -> NDArray[np.float64]:
        if not (settings.shots or settings.trajectories):
            return self._outputs.values(sets, 0)
        circuit, sources = self._conversion.circuit, self._outcomes.sources
        readout = probabilities_spec(circuit, sources, settings.shots, settings.trajectories)
        return self._outputs.values(sets, next_seed(np.random.default_rng(settings.seed)), readout)

    @property
    def _has_too_many_outcomes(self) -> bool:
        """Whether the outcomes cannot be listed, so that only those that are drawn are interpreted."""
        return len(self._outcomes.sources) > MAX_QUBITS

    def _forward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> Any:
        settings = self._follow_changes()
        if not (settings.shots and self._has_too_many_outcomes):
            return super()._forward(input_data, weights)
        sets, outcomes, size = self._sets(input_data, weights), self._outcomes, math.prod(self.output_shape)
        check_room(len(sets) * size * 8)
        values, seed = np.zeros((len(sets), size + 1)), next_seed(np.random.default_rng(settings.seed))
        for span, drawn in outcomes.drawn(engine_of(self.sampler), sets, seed, settings.shots, settings.trajectories):
            for row, shots in enumerate(outcomes.packed(self._clbits, drawn), span.start):
                counts = collections.Counter(int.from_bytes(shot.tobytes()) for shot in shots)
                np.add.at(values[row], self._cells([*counts]), [*counts.values()])
        return self._shaped(self._all_placed(values, 0) / settings.shots)

    def _backward(self, input_data: NDArray[Any] | None, weights: NDArray[Any] | None) -> Any:
        settings = self._follow_changes()
        if settings.shots and self._has_too_many_outcomes and not self._runs_own_gradient(settings):
            return neural_networks.SamplerQNN._backward(self, input_data, weights)
        return super()._backward(input_data, weights)

    def _runs_own_gradient(self, settings: Settings) -> bool:
        if not self._has_too_many_outcomes and super()._runs_own_gradient(settings):
            return True
        registers = registers_of(self._circuit)
        if registers.get("meas", registers.get("c")) != self._clbits:
            remedy = "measure into one of those" if self._has_too_many_outcomes else "leave the gradient out"
            raise InvalidInputError(
                f"{type(self.gradient).__name__} reads only the register meas or c, whose bits are not this network's "
                f"outcomes: {remedy}"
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
    def _conversion(self) -> Converted:
        return self._converted(BY_CLBITS)

    @functools.cached_property
    def _clbits(self) -> tuple[int, ...]:
        """The clbit behind each bit of the integer that `interpret` gets."""
        qc, model, registers = self._circuit, self._conversion, registers_of(self._circuit)
        clbits = registers.get("meas", sum(registers.values(), ()))
        sources = [[model.sources[bit] for bit in model.clbits[clbit].bits] for clbit in clbits]
        if not any(sources):
            raise InvalidInputError("the circuit has classical bits, but measures no qubit into a register")
        # Measurements that were added after transpiling read the hardware's qubits.
        if qc.layout and sources == [[k] for k in range(qc.num_qubits)]:
            return tuple([clbits[qubit] for qubit in qc.layout.final_index_layout()])
        return clbits

    @functools.cached_property
    def _outcomes(self) -> Outcomes:
        return Outcomes(self._conversion, self._clbits)

    @functools.cached_property
    def _outputs(self) -> Outputs:  # type: ignore[override]
        model, size = self._conversion, math.prod(self.output_shape)
        outcomes = self._outcomes.numbers(self._clbits)
        readout = probabilities_spec(model.circuit, self._outcomes.sources, None, self._seen[1])
        check_room(size * 8)
        if self.interpret is int and len(self.output_shape) == 1:
            cells = np.minimum(outcomes, size).astype(np.intp)
        else:
            cells = self._cells(outcomes.tolist())
        return Outputs(engine_of(self.sampler), model, readout, cells, size)

    def _cells(self, outcomes: list[int]) -> NDArray[np.intp]:
        """Return the output that each outcome adds to, or the number of outputs for none."""
        interpret: Any = self.interpret
        size = math.prod(self.output_shape)
        cells, places = np.full(len(outcomes), size), np.arange(size).reshape(self.output_shape)
        for position, outcome in enumerate(outcomes):
            # As in Qiskit, an outcome that never occurs needs no index.
            with contextlib.suppress(LookupError, ValueError):
                index: Any = interpret(outcome)
                cells[position] = places[int(index) if isinstance(index, numbers.Integral) else tuple(index)]
        return cells


def _content_of(observable: Any) -> object:
    if isinstance(observable, SparsePauliOp):
        return observable.coeffs.tobytes(), observable.paulis.x.tobytes(), observable.paulis.z.tobytes()
    return pickle.dumps(observable)
