"""What a network's primitive and gradient ask of it: the shots or the precision, and their seed."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning import gradients
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler

from qumat_qdp._arguments import whole_number
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.qiskit._estimator import Estimator
from qumat_qdp.qiskit._sampler import Sampler

# Turns rows of exact outputs into estimates of them, which are new at each call.
Estimate: TypeAlias = Callable[[NDArray[np.float64]], NDArray[np.float64]]

# A network never calls its primitive, so a subclass, which may do anything, is not among them.
ESTIMATORS = Estimator, StatevectorEstimator, QMLEstimator
SAMPLERS = Sampler, StatevectorSampler, QMLSampler


def noiseless(primitive: Any, kinds: tuple[type, ...]) -> Any:
    """Return the primitive, or refuse one that may simulate noise or run on hardware."""
    if type(primitive) not in kinds:
        raise InvalidInputError(
            f"QDP runs no noise, which {type(primitive).__name__} may have: leave it out for exact values"
        )
    return primitive


def by_precision(estimator: Any, precision: float | None = None) -> Estimate | None:
    """Return what adds normal noise of the precision, which by default is the estimator's. None is for exact values."""
    seed = noiseless(estimator, ESTIMATORS).seed
    deviation = estimator.default_precision if precision is None else precision
    if not 0 <= deviation < np.inf:
        raise InvalidInputError(f"default_precision must be finite and at least 0, got {deviation}")
    if not deviation:
        return None
    generator = np.random.default_rng(seed)
    return lambda values: generator.normal(values, deviation)


def by_shots(sampler: Any) -> Estimate | None:
    """Return what turns probabilities into the frequencies of the sampler's shots. None is for exact values."""
    if isinstance(noiseless(sampler, SAMPLERS), Sampler) and not sampler._has_own_shots:
        return None
    if (shots := getattr(sampler, "options", sampler).default_shots) is None:
        return None
    shots, generator = whole_number("default_shots", shots, 1), np.random.default_rng(sampler.seed)
    return lambda chances: generator.multinomial(shots, chances / chances.sum(1, keepdims=True)) / shots


def follows_shift_rule(gradient: Any, is_exact: bool) -> bool:
    """Return whether the parameter-shift rule gives what this gradient gives."""
    if type(gradient) in (gradients.ParamShiftEstimatorGradient, gradients.ParamShiftSamplerGradient):
        return True
    is_real = getattr(gradient, "derivative_type", gradients.DerivativeType.REAL) == gradients.DerivativeType.REAL
    combinations = gradients.LinCombEstimatorGradient, gradients.LinCombSamplerGradient
    return type(gradient) in combinations and is_exact and is_real
