"""The PennyLane device."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig, preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.qubit import measure_with_samples
from pennylane.devices.qubit.sampling import jax_random_split
from pennylane.math import Interface

from qumat_qdp._arguments import backend_name, precision_name, whole_number
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import default_wires, unrecorded
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import FORMAT_VERSION, check_version
from qumat_qdp.pennylane._derivatives import Jacobians
from qumat_qdp.pennylane._libraries import HOST_VALUES, Host, Jax, Library, Torch
from qumat_qdp.pennylane._measurements import STATES, Measurements
from qumat_qdp.pennylane._refusals import (
    SHADOWS,
    check,
    no_rule_for_postselection,
    postselects,
    refuse_a_gradient_of_draws,
)
from qumat_qdp.pennylane._runs import runner
from qumat_qdp.pennylane._tapes import Operations, wires_to_simulate
from qumat_qdp.pennylane._turns import turn

# PennyLane calls any execution that the caller's library differentiates "backprop". QDP's uses the adjoint method.
_OWN_METHODS = ("best", "backprop", "adjoint")
_PRECISIONS = {np.dtype(np.complex64): "float32", np.dtype(np.complex128): "float64"}
# The attributes that a pickle holds under names of its own, or does without.
_OWN_ATTRIBUTES = {"_wires", "_precision", "_backend", "_rng", "_shots", "_engine", "_debugger", "tracker"}


@simulator_tracking
@single_tape_support
class QdpDevice(DefaultQubit):  # type: ignore[misc]
    """A state-vector simulator that stands in for `default.qubit`, and runs a broadcast batch in one call.

    Args:
        wires: The number of wires, or their labels. None takes each circuit's own.
        precision: "float64" for complex128 states, or "float32" for complex64, which JAX without `jax_enable_x64`
            always has.
        backend: "cpu", "cuda", or "auto", which runs torch tensors where they are and NumPy arrays on a GPU if one
            works. If any tensor is on a GPU, all run there. Results come back to where the arguments were. JAX arrays
            always run where JAX puts them.
        seed: For the draws of shots, which are those of `default.qubit`: "global" to follow `numpy.random.seed`,
            anything that `numpy.random.default_rng` takes, or a JAX key, which gives the same draws at each call.
        shots: The default for QNodes. PennyLane prefers `qml.set_shots`.
        c_dtype: `lightning.qubit`'s way to give the precision, `numpy.complex64` or `numpy.complex128`.
        max_workers: As for `default.qubit`. It has no effect, since QDP divides the work among its own threads.
        batch_obs: As for `lightning.qubit`, and without effect too.
        mcmc: As for `lightning.qubit`, with `kernel_name` and `num_burnin`. Draws are exact whatever these are.
    """

    __module__ = "qumat_qdp.pennylane"
    # The decorators would otherwise add to `default.qubit`'s list.
    _applied_modifiers: ClassVar[list[Any]] = []

    def __init__(
        self,
        wires: int | Iterable[Hashable] | None = None,
        precision: str = "float64",
        backend: str = "auto",
        seed: Any = "global",
        *,
        shots: Any = None,
        c_dtype: Any = None,
        max_workers: int | None = None,
        batch_obs: bool = False,
        mcmc: bool = False,
        kernel_name: str | None = None,
        num_burnin: int = 0,
    ) -> None:
        self._precision, self._backend = _precision_of(precision, c_dtype), backend_name(backend)
        if max_workers is not None:
            whole_number("max_workers", max_workers, 1)
        super().__init__(wires=wires, shots=shots, seed=_checked_seed(seed))
        if self._backend == "cuda":
            self._engine  # noqa: B018  A missing GPU is refused at once.

    @property
    def name(self) -> str:
        """The name that `qml.device` takes."""
        return "qdp"

    @functools.cached_property
    def _engine(self) -> QdpEngine:
        return QdpEngine(precision=self._precision, backend=self._backend)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        """Return whether the device finds the gradients itself, which it does without shots."""
        is_own = execution_config is None or execution_config.gradient_method in _OWN_METHODS
        return is_own and not (circuit is not None and circuit.shots)

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        """Return the configuration with the way of differentiating settled."""
        if qml.capture.enabled():
            return super().setup_execution_config(config, circuit)
        config = config or ExecutionConfig()
        if self.supports_derivatives(config, circuit):
            return dataclasses.replace(
                config,
                gradient_method="backprop",
                use_device_gradient=True,
                use_device_jacobian_product=False,
                grad_on_execution=False,
                convert_to_numpy=False,
            )
        method = config.gradient_method
        stays_in_torch = method is None and config.interface is Interface.TORCH and not (circuit and circuit.shots)
        if method in (qml.gradients.param_shift, qml.gradients.hadamard_grad) and circuit and postselects(circuit):
            method = no_rule_for_postselection
        convert = not (stays_in_torch or self._draws_in_jax(config))
        return dataclasses.replace(config, gradient_method=method, convert_to_numpy=convert)

    def _draws_in_jax(self, config: Any) -> bool:
        """A key may be traced, so it cannot be used in the callback by which PennyLane leaves JAX."""
        is_jax = config.interface in (Interface.JAX, Interface.JAX_JIT)
        return self._prng_seed is not None and is_jax and config.derivative_order == 1

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Return the check of a tape. Templates and batches reach `execute` whole."""
        return super().preprocess_transforms(execution_config) if qml.capture.enabled() else qml.CompilePipeline(check)

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        """Return the results of a tape, or of each of several."""
        config = execution_config or ExecutionConfig()
        self.reset_prng_key()
        with turn(config):
            return tuple(self._results(tape, config) for tape in circuits)

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        """Return each tape's Jacobian by its trainable parameters."""
        return tuple(self._jacobians(tape).derivatives() for tape in circuits)

    def compute_jvp(self, circuits: Any, tangents: Any, execution_config: Any = None) -> Any:
        """Return each tape's Jacobian times its tangents."""
        return tuple(self._jacobians(tape).jvp(own) for tape, own in zip(circuits, tangents, strict=True))

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        """Return each tape's cotangents times its Jacobian."""
        return tuple(self._jacobians(tape).vjp(own) for tape, own in zip(circuits, cotangents, strict=True))

    execute_and_compute_derivatives = Device.execute_and_compute_derivatives
    execute_and_compute_jvp = Device.execute_and_compute_jvp
    execute_and_compute_vjp = Device.execute_and_compute_vjp

    def _jacobians(self, tape: Any) -> Jacobians:
        (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
        return Jacobians(tape, unrecorded()(lambda bound: self._results(bound, ExecutionConfig())))

    def _results(self, tape: Any, config: Any) -> Any:
        kinds = set(map(type, tape.operations))
        measures = qml.ops.MidMeasure in kinds
        if tape.shots and config.gradient_method == "backprop" and is_traced(tape.get_parameters(False)):
            refuse_a_gradient_of_draws()
        if (tape.shots and (measures or postselects(tape))) or (
            measures and config.mcm_config.mcm_method not in (None, "deferred")
        ):
            return self._on_default_qubit(tape, config)
        if qml.allocation.Allocate in kinds:
            (tape,), _ = preprocess.device_resolve_dynamic_wires(tape, wires=self.wires, allow_resets=False)
        if not measures:
            return self._with_snapshots(tape, config, self.wires)
        (tape,), _ = preprocess.validate_device_wires(tape, self.wires, name=self.name)
        tapes, joined = qml.defer_measurements(tape)
        # The wires that hold the outcomes need not be the device's.
        wires = self.wires and self.wires + tapes[0].wires
        return joined([self._with_snapshots(deferred, config, wires) for deferred in tapes])

    def _on_default_qubit(self, tape: Any, config: Any) -> Any:
        """Return the results of a tape whose shots or branches are followed one by one."""
        device = DefaultQubit(self.wires, seed=self._rng if self._prng_key is None else self._prng_key)
        device._debugger = self._debugger
        self.get_prng_keys()
        config = device.setup_execution_config(config, tape)
        tapes, joined = device.preprocess_transforms(config)([tape])
        return joined(device.execute(tapes, config))[0]

    def _with_snapshots(self, tape: Any, config: Any, wires: Any) -> Any:
        if self._debugger is not None and self._debugger.active:
            all_wires = wires or qml.wires.Wires([wire for wire in default_wires(tape) if wire in tape.op_wires])
            for position, op in enumerate(tape.operations):
                if isinstance(op, qml.Snapshot):
                    item, shots = op.hyperparameters["measurement"], op.hyperparameters["shots"]
                    earlier = qml.tape.QuantumScript(
                        tape.operations[:position], [item], tape.shots if shots == "workflow" else shots
                    )
                    _record(self._debugger.snapshots, op.tag, self._measured(earlier, config, all_wires))
        return self._measured(tape, config, wires)

    def _measured(self, tape: Any, config: Any, wires: Any) -> Any:
        return self._sampled(tape, config, wires) if tape.shots else self._exact(tape, config, wires)

    def _exact(self, tape: Any, config: Any, wires: Any) -> Any:
        operations = Operations(tape.operations)
        labels = wires_to_simulate(tape, operations.wires, wires)
        observed = [value for item in tape.measurements if item.obs is not None for value in item.obs.data]
        values = operations.values() + observed + ([] if operations.start is None else [operations.start])
        library = self._library(values, tape, config)
        measurements = Measurements(tape.measurements, labels)
        results = [*map(library.returned, measurements.results(library, runner(operations, labels, library)))]
        if config.interface is Interface.JAX_JIT and isinstance(library, Host):
            # PennyLane has told JAX to expect its callback's results in double precision.
            results = [result.astype(np.promote_types(result.dtype, np.float64)) for result in results]
        if operations.start is not None and isinstance(library, Torch):
            results = _as_narrow_as_the_start(results, tape, library.xp)
        return results[0] if len(results) == 1 else tuple(results)

    def _sampled(self, tape: Any, config: Any, wires: Any) -> Any:
        in_jax = self._draws_in_jax(config)
        if not in_jax:
            if is_traced(tape.get_parameters(trainable_only=False)):
                refuse_a_gradient_of_draws()
            (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
        if any(isinstance(item, SHADOWS) for item in tape.measurements) and tape.batch_size is not None:
            rows, stack = qml.transforms.broadcast_expand(tape)
            return stack([self._sampled(row, config, wires) for row in rows])
        operations = Operations(tape.operations)
        (tape,), _ = preprocess.validate_device_wires(tape, wires, name=self.name)
        # With `default.qubit`'s order of wires, a seed gives its draws.
        labels = tuple(dict.fromkeys([*default_wires(tape), *operations.wires])) or (0,)
        states = runner(operations, labels, Jax(self._precision) if in_jax else Host(self._engine))(STATES)
        if not in_jax and self._precision == "float32":
            # PennyLane's check of the norm is stricter than the rounding of complex64.
            states = states.astype(np.complex128)
            states /= np.linalg.norm(states, axis=-1, keepdims=True)
        places = {label: qubit for qubit, label in enumerate(labels)}
        results = measure_with_samples(
            [item.map_wires(places) for item in tape.measurements],
            states.reshape(*states.shape[:-1], *[2] * len(labels)),
            tape.shots,
            is_state_batched=states.ndim == 2,
            rng=self._rng,
            prng_key=jax_random_split(self.get_prng_keys()[0])[1],
        )
        if len(tape.measurements) > 1:
            return results
        return tuple(result[0] for result in results) if tape.shots.has_partitioned_shots else results[0]

    def _library(self, values: Sequence[Any], tape: Any, config: Any) -> Library:
        samples = dict(zip(map(type, values), values, strict=True))
        if arrays := [value for value in samples.values() if not isinstance(value, HOST_VALUES)]:
            name = qml.math.get_interface(*arrays)
        else:
            name = Interface(config.interface).get_like() if config.gradient_method == "backprop" else "numpy"
        if name == "torch":
            return Torch(values, self._precision, self._backend)
        if name == "jax":
            return Jax(self._precision)
        if name != "autograd" and qml.numpy.tensor not in samples:
            return Host(self._engine)
        # `default.qubit`'s first state requires a gradient, unless it is made from a tensor that does not.
        first = tape.operations[0].data[0] if tape.operations and isinstance(tape[0], qml.StatePrep) else None
        is_frozen = not getattr(first, "requires_grad", True)
        return Host(self._engine, not is_frozen or bool(arrays) or any(map(qml.math.requires_grad, values)))

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "wires": None if self.wires is None else self.wires.labels,
            "precision": self._precision,
            "backend": self._backend,
            "rng": self._rng,
            "shots": list(self.shots),
            # A JAX key, and what a subclass or a transform of the device has added.
            "attributes": {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"])
        super().__init__(wires=state["wires"], seed=state["rng"])
        self._shots = qml.measurements.Shots(state["shots"] or None)
        self._precision, self._backend = state["precision"], state["backend"]
        self.__dict__.update(state.get("attributes", {}))


def _precision_of(precision: str, c_dtype: Any) -> str:
    precision = precision_name(precision)
    if c_dtype is None:
        return precision
    named = next((name for dtype, name in _PRECISIONS.items() if dtype == c_dtype), None)
    if named is None or precision not in ("float64", named):
        raise InvalidInputError(f"c_dtype must be complex64 or complex128, and agree with precision, got {c_dtype!r}")
    return named


def _checked_seed(seed: Any) -> Any:
    if (isinstance(seed, str) and seed == "global") or qml.math.get_interface(seed) == "jax":
        return seed
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"seed must suit numpy.random.default_rng, got {seed!r}: {error}") from None


def _as_narrow_as_the_start(results: list[Any], tape: Any, torch: Any) -> list[Any]:
    """`default.qubit` keeps a state in single precision until a gate widens it. A next layer may need that."""
    narrow = {torch.float64: torch.float32, torch.complex128: torch.complex64}
    for op in tape.operations:
        if not op.data and not isinstance(op, qml.CNOT | qml.X):
            return results
        if any(getattr(value, "dtype", None) not in narrow.values() for value in op.data):
            return results
    return [
        result.to(narrow.get(result.dtype, result.dtype))
        if type(item) in (qml.measurements.ProbabilityMP, qml.measurements.StateMP) and item.obs is None
        else result
        for item, result in zip(tape.measurements, results, strict=True)
    ]


def _record(snapshots: dict[Any, Any], tag: Any, result: Any) -> None:
    """Add a snapshot. The results of a tag that comes again are a list."""
    tag = len(snapshots) if tag is None else tag
    if tag in snapshots:
        result = [*snapshots[tag], result] if isinstance(snapshots[tag], list) else [snapshots[tag], result]
    snapshots[tag] = result
