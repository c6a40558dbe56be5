"""What the primitive of a network or a kernel asks for. They never call it, but run its noise and shots themselves."""

import math
import sys
from typing import Any, NamedTuple

from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler

from qumat_qdp._arguments import whole_number
from qumat_qdp._circuits.qiskit_noise import Noise
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.qiskit._conversion import open_engine
from qumat_qdp.qiskit._estimator import Estimator
from qumat_qdp.qiskit._primitive import Primitive, noise_and_seed
from qumat_qdp.qiskit._sampler import Sampler


class Settings(NamedTuple):
    """`seed` is for `np.random.default_rng`. Without shots, a precision or trajectories, results are exact."""

    noise: Noise | None
    trajectories: int | None
    seed: Any
    shots: int | None = None
    precision: float = 0.0


def of_estimator(estimator: Any, precision: float | None = None) -> Settings:
    """Return an estimator's settings, with another precision if one is given."""
    settings = _shared(estimator, (Estimator, StatevectorEstimator, QMLEstimator), "EstimatorV2")
    if precision is None:
        precision = (estimator if isinstance(estimator, StatevectorEstimator) else estimator.options).default_precision
    if not 0 <= precision < math.inf:
        raise InvalidInputError(f"default_precision must be finite and at least 0, got {precision}")
    return settings._replace(precision=precision)


def of_sampler(sampler: Any) -> Settings:
    """Return a sampler's settings. QDP's own has shots only if it was given some."""
    settings = _shared(sampler, (Sampler, StatevectorSampler, QMLSampler), "SamplerV2")
    shots = (sampler.options if isinstance(sampler, QMLSampler) else sampler).default_shots
    if shots is None or not getattr(sampler, "_has_own_shots", True):
        return settings
    return settings._replace(shots=whole_number("default_shots", shots, 1))


def engine_of(primitive: Any, backend: str = "auto", dtype: str = "float64") -> QdpEngine:
    """Return the engine of QDP's own primitive, unless the other arguments ask for something else than its defaults."""
    if isinstance(primitive, Primitive) and (backend, dtype) == ("auto", "float64"):
        return primitive._engine
    return open_engine(backend, dtype)


def _shared(primitive: Any, kinds: tuple[type, ...], aer_name: str) -> Settings:
    # A subclass may do anything, so it is not among the kinds.
    if type(primitive) is getattr(sys.modules.get("qiskit_aer.primitives"), aer_name, None):
        noise, seed = noise_and_seed(
            primitive._backend, getattr(primitive, "seed", None), primitive.options.run_options
        )
        return Settings(noise, None, seed)
    if type(primitive) not in kinds:
        raise InvalidInputError(
            f"QDP cannot tell what noise {type(primitive).__name__} has: give QDP's {kinds[0].__name__} with noise=, "
            "or leave it out for exact values"
        )
    if not isinstance(primitive, Primitive):
        return Settings(None, None, primitive.seed)
    noise, seed = primitive._noise_and_seed()
    return Settings(noise, primitive.trajectories, seed)
