"""The PennyLane device."""

import dataclasses
import functools
import numbers
import sys
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.math import Interface

from qumat_qdp._arguments import backend_name, draw_count, precision_name, whole_number
from qumat_qdp._circuits.pennylane_noise import adds_noise, in_mixed_gates, untransformed
from qumat_qdp._circuits.pennylane_tracing import unrecorded
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import FORMAT_VERSION, check_version
from qumat_qdp._placement import engine_for_host
from qumat_qdp.pennylane._derivatives import Jacobians
from qumat_qdp.pennylane._execution import Execution
from qumat_qdp.pennylane._refusals import check, no_rule_for_postselection, postselects
from qumat_qdp.pennylane._turns import turn

# PennyLane calls any execution that the caller's library differentiates "backprop". QDP's uses the adjoint method.
_OWN_METHODS = ("best", "backprop", "adjoint")
_PRECISIONS = {np.dtype(np.complex64): "float32", np.dtype(np.complex128): "float64"}
# The attributes that a pickle holds under names of its own, or does without.
_OWN_ATTRIBUTES = {"_wires", "_precision", "_backend", "_rng", "_shots", "_engine", "_debugger", "tracker"}


@simulator_tracking
@single_tape_support
class QdpDevice(DefaultQubit):  # type: ignore[misc]
    """A simulator that stands in for `default.qubit` and `default.mixed`, and runs a broadcast batch in one call.

    Args:
        wires: The number of wires, or their labels. None takes each circuit's own.
        precision: "float64" for complex128 states, or "float32" for complex64, which JAX without `jax_enable_x64`
            always has.
        backend: "cpu", "cuda", or "auto", which runs torch tensors where they are and NumPy arrays wherever each
            call should be quicker. If any tensor is on a GPU, all run there. Results come back to where the arguments
            were. JAX arrays always run where JAX puts them.
        seed: For shots and trajectories: "global" to follow `numpy.random.seed`, anything that
            `numpy.random.default_rng` takes, or a JAX key, which gives the same draws at each call.
        readout_prob: The probability that a wire is misread, in any measurement. If it is given, even as 0,
            `qml.state()` is always a density matrix, as on `default.mixed`.
        trajectories: Estimate a noisy circuit's results from this many pure states, for circuits past the exact limit.
        shots: The default for QNodes. PennyLane prefers `qml.set_shots`.
        c_dtype: `lightning.qubit`'s way to give the precision, `numpy.complex64` or `numpy.complex128`.
        max_workers: As for `default.qubit`. It has no effect, since QDP divides the work among its own threads.
        batch_obs: As for `lightning.qubit`, and without effect too.
        mcmc: As for `lightning.qubit`, with `kernel_name` and `num_burnin`. Draws are exact whatever these are.
    """

    __module__ = "qumat_qdp.pennylane"
    # The decorators would otherwise add to `default.qubit`'s list.
    _applied_modifiers: ClassVar[list[Any]] = []
    # A pickle may have neither.
    _readout_prob: float | None = None
    _trajectories: int | None = None

    def __init__(
        self,
        wires: int | Iterable[Hashable] | None = None,
        precision: str = "float64",
        backend: str = "auto",
        seed: Any = "global",
        *,
        readout_prob: float | None = None,
        trajectories: int | None = None,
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
        if readout_prob is not None:
            if not isinstance(readout_prob, numbers.Real) or not 0 <= float(readout_prob) <= 1:
                raise InvalidInputError(f"readout_prob must be a number from 0 to 1, got {readout_prob!r}")
            self._readout_prob = float(readout_prob)
        if trajectories is not None:
            self._trajectories = draw_count("trajectories", trajectories)
        super().__init__(wires=wires, shots=shots, seed=_checked_seed(seed))
        if self._backend == "cuda":
            self._engine  # noqa: B018  A missing GPU is refused at once.

    @property
    def name(self) -> str:
        """The name that `qml.device` takes."""
        return "qdp"

    @property
    def readout_err(self) -> float | None:
        """`readout_prob`, under the name that `default.mixed` keeps it by."""
        return self._readout_prob

    @functools.cached_property
    def _engine(self) -> QdpEngine:
        return engine_for_host(self._precision, self._backend)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        """Return whether the device finds the gradients itself, which it does without shots."""
        is_own = execution_config is None or execution_config.gradient_method in _OWN_METHODS
        return is_own and not (circuit is not None and circuit.shots)

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        """Return the configuration with the way of differentiating settled."""
        if qml.capture.enabled():
            return super().setup_execution_config(config, circuit)
        config = config or ExecutionConfig()
        if noise := [*filter(adds_noise, untransformed(self).transforms)]:
            # PennyLane asks the original device for its transforms, and only this way can that know of the noise.
            config = dataclasses.replace(config, device_options={**config.device_options, "noise": noise})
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
        if qml.capture.enabled():
            return super().preprocess_transforms(execution_config)
        pipeline = qml.CompilePipeline(check)
        config = execution_config or ExecutionConfig()
        if noise := config.device_options.get("noise"):
            pipeline.add_transform(_in_mixed_gates, noise, self.readout_err is not None)
        elif sys._getframe(1).f_globals.get("__name__") == "pennylane.noise.add_noise":
            # At the level "device" it relies on this pipeline to decompose. Nothing else shows that it is the caller.
            pipeline.add_transform(_in_mixed_gates, (), True)
        if callable(config.gradient_method) and config.interface in (Interface.TORCH, Interface.AUTOGRAD):
            pipeline.add_transform(_in_numpy, {})
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        """Return the results of a tape, or of each of several."""
        config = execution_config or ExecutionConfig()
        self.reset_prng_key()
        with turn(config):
            return Execution(self, config).results(circuits)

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
        return Jacobians(tape, unrecorded()(lambda bound: Execution(self, ExecutionConfig()).results([bound])[0]))

    def _next_seed(self, takes_key: bool) -> Any:
        if self._prng_key is None:
            return int(self._rng.integers(2**63))
        import jax

        (key,) = self.get_prng_keys()
        return key if takes_key else int.from_bytes(np.asarray(jax.random.bits(key, (2,), np.uint32)).tobytes())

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


@qml.transform  # type: ignore[untyped-decorator]
def _in_mixed_gates(tape: Any, noise: Any, always: bool) -> Any:
    return [in_mixed_gates(tape, noise, always)], lambda results: results[0]


@qml.transform  # type: ignore[untyped-decorator]
def _in_numpy(tape: Any, converted: dict[int, tuple[Any, Any]]) -> Any:
    """Shifted tapes share all their operations but one, and PennyLane would convert each again for each tape."""
    if new := [op for op in tape.operations if id(op) not in converted]:
        (plain,), _ = qml.transforms.convert_to_numpy_parameters(qml.tape.QuantumScript(new))
        # Holding an operation keeps another from taking its id.
        converted.update(zip(map(id, new), zip(new, plain.operations, strict=True), strict=True))
    operations = [converted[id(op)][1] for op in tape.operations]
    return [type(tape)(operations, tape.measurements, tape.shots, tape.trainable_params)], lambda results: results[0]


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
