"""The PennyLane device."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig, preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.qubit import measure_with_samples
from pennylane.math import Interface

from qumat_qdp._arguments import backend_name, precision_name
from qumat_qdp._circuits.from_pennylane import GATE_NAMES, refuse_unless_gate
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import FORMAT_VERSION, check_version
from qumat_qdp.pennylane._libraries import HOST_VALUES, Host, Jax, Library, Readout, Torch, is_traced
from qumat_qdp.pennylane._measurements import STATES, Measurements, Run
from qumat_qdp.pennylane._plans import Labels, circuit_of
from qumat_qdp.pennylane._tapes import Operations, wires_to_simulate

# PennyLane calls any execution that the caller's library differentiates "backprop". QDP's uses the adjoint method.
_OWN_METHODS = ("best", "backprop", "adjoint")
_SHADOWS = (qml.measurements.ClassicalShadowMP, qml.measurements.ShadowExpvalMP)


@simulator_tracking
@single_tape_support
class QdpDevice(Device):  # type: ignore[misc]
    """A state-vector simulator that stands in for `default.qubit`, and runs a broadcast batch in one call.

    Args:
        wires: The number of wires, or their labels. None takes each circuit's own.
        precision: "float64" for complex128 states, or "float32" for complex64.
        backend: "cpu", "cuda", or "auto", which runs torch tensors where they are and NumPy arrays on a GPU if one
            works. JAX arrays always run where JAX puts them.
        seed: For the draws of shots: anything that `numpy.random.default_rng` takes, a JAX key, or "global" to
            follow `numpy.random.seed`. None takes a fresh one.
        shots: The default for QNodes. PennyLane now prefers `qml.set_shots`.
    """

    __module__ = "qumat_qdp.pennylane"

    def __init__(
        self,
        wires: int | Iterable[Hashable] | None = None,
        precision: str = "float64",
        backend: str = "auto",
        seed: Any = None,
        *,
        shots: Any = None,
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self._precision, self._backend = precision_name(precision), backend_name(backend)
        try:
            is_global = isinstance(seed, str) and seed == "global"
            self._rng = np.random.default_rng(np.random.randint(10**7) if is_global else _without_jax(seed))
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"seed must suit numpy.random.default_rng, got {seed!r}: {error}") from None
        if self._backend == "cuda":
            self._host  # noqa: B018  A missing GPU is refused at once.

    @property
    def name(self) -> str:
        """The name that `qml.device` takes."""
        return "qdp"

    @functools.cached_property
    def _host(self) -> Host:
        return Host(QdpEngine(precision=self._precision, backend=self._backend))

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        """Return whether the device finds the gradients itself, which it does without shots."""
        is_own = execution_config is None or execution_config.gradient_method in _OWN_METHODS
        return is_own and not (circuit is not None and circuit.shots)

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        """Return the configuration with the way of differentiating settled."""
        config = config or ExecutionConfig()
        if not self.supports_derivatives(config, circuit):
            stays_in_torch = config.gradient_method is None and config.interface is Interface.TORCH
            return dataclasses.replace(config, convert_to_numpy=not stays_in_torch or bool(circuit and circuit.shots))
        is_own = config.derivative_order == 1 or config.interface in (Interface.TORCH, Interface.NUMPY)
        return dataclasses.replace(
            config,
            gradient_method="backprop" if is_own else qml.gradients.param_shift,
            use_device_gradient=is_own,
            use_device_jacobian_product=False,
            grad_on_execution=False,
            convert_to_numpy=not is_own,
        )

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Return the check of a tape. Templates and batches reach `execute` whole."""
        return qml.CompilePipeline(_check)

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        """Return the results of a tape, or of each of several."""
        config = execution_config or ExecutionConfig()
        with qml.QueuingManager.stop_recording():
            return tuple(self._results(tape, config) for tape in circuits)

    def _results(self, tape: Any, config: Any) -> Any:
        if any(type(op) is qml.allocation.Allocate for op in tape.operations):
            (tape,), _ = preprocess.device_resolve_dynamic_wires(tape, wires=self.wires, allow_resets=False)
        return self._sampled(tape) if tape.shots else self._exact(tape, config)

    def _exact(self, tape: Any, config: Any) -> Any:
        operations = Operations(tape.operations)
        labels = wires_to_simulate(tape, operations.wires, self.wires)
        observed = [value for item in tape.measurements if item.obs is not None for value in item.obs.data]
        library = self._library([*itertools.chain(*operations.values), operations.start, *observed], config)
        results = Measurements(tape.measurements, labels).results(library, _runner(operations, labels, library))
        results = [library.returned(result) for result in results]
        if config.interface is Interface.JAX_JIT and isinstance(library, Host):
            # PennyLane has told JAX to expect its callback's results in double precision.
            results = [result.astype(np.promote_types(result.dtype, np.float64)) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def _sampled(self, tape: Any) -> Any:
        if any(map(is_traced, tape.get_parameters(trainable_only=False))):
            raise InvalidInputError(
                "draws have no gradient of their own: with shots, use diff_method='parameter-shift'"
            )
        (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
        if any(isinstance(item, _SHADOWS) for item in tape.measurements) and tape.batch_size is not None:
            rows, stack = qml.transforms.broadcast_expand(tape)
            return stack([self._sampled(row) for row in rows])
        operations = Operations(tape.operations)
        labels = wires_to_simulate(tape, operations.wires, self.wires)
        states = _runner(operations, labels, self._host)(STATES).astype(np.complex128, copy=False)
        if self._precision == "float32":
            # PennyLane's check of the norm is stricter than the rounding of complex64.
            states /= np.linalg.norm(states, axis=-1, keepdims=True)
        places = {label: qubit for qubit, label in enumerate(labels)}
        results = measure_with_samples(
            [item.map_wires(places) for item in tape.measurements],
            states.reshape(*states.shape[:-1], *[2] * len(labels)),
            tape.shots,
            is_state_batched=states.ndim == 2,
            rng=self._rng,
        )
        if len(tape.measurements) > 1:
            return results
        return tuple(result[0] for result in results) if tape.shots.has_partitioned_shots else results[0]

    def _library(self, values: Sequence[Any], config: Any) -> Library:
        samples = dict(zip(map(type, values), values, strict=True)).values()
        if arrays := [value for value in samples if value is not None and not isinstance(value, HOST_VALUES)]:
            name = qml.math.get_interface(*arrays)
        else:
            name = Interface(config.interface).get_like() if config.gradient_method == "backprop" else "numpy"
        if name == "torch":
            return Torch(values, self._precision, self._backend)
        return Jax(self._precision) if name == "jax" else self._host

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "wires": None if self.wires is None else self.wires.labels,
            "precision": self._precision,
            "backend": self._backend,
            "rng": self._rng,
            "shots": list(self.shots),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"])
        super().__init__(wires=state["wires"])
        self._shots = qml.measurements.Shots(state["shots"] or None)
        self._precision, self._backend, self._rng = state["precision"], state["backend"], state["rng"]


def _without_jax(seed: Any) -> Any:
    """Return the bits of a JAX key, which `default.qubit` takes as a seed too."""
    jax = sys.modules.get("jax")
    return np.asarray(jax.random.key_data(seed)) if jax is not None and isinstance(seed, jax.Array) else seed


class _NotAGateError(InvalidInputError, qml.exceptions.DeviceError):  # type: ignore[misc]
    """PennyLane's tools find out what a device supports by catching its own error."""


@qml.transform  # type: ignore[untyped-decorator]
def _check(tape: Any) -> Any:
    for op in {type(op): op for op in tape.operations if type(op) not in GATE_NAMES}.values():
        try:
            refuse_unless_gate(op)
        except InvalidInputError as error:
            raise _NotAGateError(f"{op.name}: {error}") from None
    kinds = qml.measurements.SampleMeasurement, *_SHADOWS
    return preprocess.validate_measurements(tape, sample_measurements=lambda item: isinstance(item, kinds), name="qdp")


def _runner(operations: Operations, labels: Labels, library: Library) -> Run:
    """Return the function that runs the operations with their values."""
    (batched, tensors, numbers), batch_size, xp = operations.values, operations.batch_size(), library.xp
    count = 1 if batch_size is None else batch_size
    shared = [library.joined(tensors, ())] if tensors else []
    if numbers:
        shared.append(library.array(np.concatenate(numbers, axis=None) * 1.0))
    weights: Any = None if not shared else shared[0] if len(shared) == 1 else xp.concatenate(shared)
    batched = [library.array(value) if isinstance(value, HOST_VALUES) else value for value in batched]
    rows = library.joined(batched, (count,)) if batched else None
    squared_norms = None
    circuits = [
        circuit_of(operations.entries_of(row), labels, operations.start_wires)
        for row in range(count if operations.matrices else 1)
    ]
    if operations.start is not None:
        if rows is not None:
            weights = rows if weights is None else xp.concatenate([rows, xp.tile(weights, (count, 1))], 1)
        rows = library.array(operations.start)
        rows = rows if rows.ndim == 2 else xp.tile(rows, (count, 1))
        # The core normalises and `default.qubit` does not, which shows in the gradient even where the norm is 1.
        squared_norms = xp.sum(xp.real(rows * xp.conj(rows)), 1)[:, None]
    elif rows is None:
        rows = library.array(np.empty((count, 0)))

    def run(readout: Readout) -> Any:
        if operations.matrices:
            by_row = weights is not None and weights.ndim == 2
            parts = [
                (circuit, rows[k : k + 1], weights[k] if by_row else weights) for k, circuit in enumerate(circuits)
            ]
            result = xp.concatenate([library.run(circuit, readout, *values) for circuit, *values in parts])
        else:
            result = library.run(circuits[0], readout, rows, weights)
        if squared_norms is not None:
            result = result * (xp.sqrt(squared_norms) if readout is STATES else squared_norms)
        return result[0] if batch_size is None else result

    return run
