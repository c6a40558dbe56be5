"""What the two primitives share: their engine, their noise, and Aer's ways to set those."""

import functools
import re
import types
from collections.abc import Mapping
from typing import Any, Self

from qumat_qdp._arguments import draw_count, one_of
from qumat_qdp._circuits.qiskit_noise import Noise, noise_of
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._conversion import open_engine

_GROUPS = "backend_options", "run_options"
# Beside the four that QDP uses, Aer's options describe a machine, or choose how it works out or approximates a result.
_AER_OPTIONS = re.compile(
    "noise_model|seed_simulator|device|precision|method|shots|memory|executor|basis_gates|coupling_map|n_qubits|"
    "enable_truncation|accept_distributed_results|target_gpus|(zero|validation|chop)_threshold|"
    "(max|batched_shots|blocking|chunk|cuStateVec|use_cuTensorNet|fusion|num_threads|runtime_parameter|shot_branching|"
    "statevector|stabilizer|extended_stabilizer|matrix_product_state|mps|tensor_network)_.+"
)


class Primitive(Versioned):
    """A pickle of an earlier format has none of the attributes that have a default here."""

    _noise: Any = None
    _trajectories: int | None = None
    _is_for_aer = False
    seed: Any

    def _set_up(
        self, noise: Any, trajectories: int | None, options: Mapping[str, Any] | None, backend: str, dtype: str
    ) -> None:
        self._noise, self._is_for_aer = noise, noise is not None or options is not None
        self._trajectories = None if trajectories is None else draw_count("trajectories", trajectories)
        if not isinstance(options, Mapping | None):
            raise InvalidInputError(f"options must be a dict, as for Aer's primitives, got {options!r}")
        for name, value in (options or {}).items():
            if name in _GROUPS and not isinstance(value, Mapping):
                raise InvalidInputError(f"{name} must be a dict, got {value!r}")
            setattr(self.options, one_of("an option", name, *vars(self.options)), value)
        self._noise_and_seed()
        aer = {**self.options.backend_options, **self.options.run_options}
        if backend == "auto" and "device" in aer:
            backend = "cuda" if one_of("device", aer["device"], "cpu", "gpu") == "gpu" else "cpu"
        if one_of("precision", aer.get("precision", "double"), "single", "double") == "single":
            dtype = "float32"
        self._engine = open_engine(backend, dtype)

    @classmethod
    def from_backend(cls, machine: Any = None, /, **arguments: Any) -> Self:
        """Return a primitive with the noise of a Qiskit backend, as in Aer. The other arguments are the class's own."""
        machine = arguments.pop("backend", None) if machine is None else machine
        if machine is None:
            raise InvalidInputError("from_backend takes a Qiskit backend")
        return cls(noise=machine, **arguments)  # type: ignore[call-arg]

    @property
    def noise(self) -> Any:
        """The model, backend or `Target` that was given. Each `run` reads it anew."""
        return self._noise

    @property
    def trajectories(self) -> int | None:
        """The number of noisy runs that a result is estimated from, or None."""
        return self._trajectories

    @functools.cached_property
    def options(self) -> types.SimpleNamespace:
        """As in Aer. Each `run` reads `noise_model` and `seed_simulator` in `backend_options` and `run_options`."""
        return types.SimpleNamespace(**self._own_options(), backend_options={}, run_options={})

    def _own_options(self) -> dict[str, Any]:
        return {}

    def _noise_and_seed(self) -> tuple[Noise | None, Any]:
        settings = self.options.backend_options
        for name in *settings, *self.options.run_options:
            if not _AER_OPTIONS.fullmatch(str(name)):
                raise InvalidInputError(f"QDP does not know the option {name!r}")
        if self._noise is not None and settings.get("noise_model") is not None:
            raise InvalidInputError("backend_options has a noise_model, and there is other noise too: give only one")
        return noise_and_seed(self._noise, self.seed, {**settings, **self.options.run_options})


def noise_and_seed(machine: Any, seed: Any, options: Mapping[str, Any]) -> tuple[Noise | None, Any]:
    """Return the noise and the seed of a run. Aer's options come before those of the backend, and after `seed`."""
    model = options.get("noise_model")
    seeds = seed, options.get("seed_simulator"), getattr(getattr(machine, "options", None), "seed_simulator", None)
    return noise_of(machine if model is None else model), next((one for one in seeds if one is not None), None)
