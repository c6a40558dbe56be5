"""Refuses a gradient that would be NaN, when it is asked for. The value stays available."""

import functools
from typing import Any, NoReturn

import numpy as np
from autograd.extend import Box

from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import values_if_known


def guarded(amplitudes: Any) -> Any:
    """Return traced amplitudes that refuse to be differentiated if one of them is 0."""
    if isinstance(amplitudes, Box):
        _check(values_if_known(amplitudes))
        return amplitudes
    if is_torch_tensor(amplitudes):
        return amplitudes if np.all(values_if_known(amplitudes)) else _torch_guard()(amplitudes)
    return _jax_guard()(amplitudes)


def _refuse(*_: Any) -> NoReturn:
    raise InvalidInputError(
        "StatePrep, AmplitudeEmbedding and MottonenStatePreparation have no gradient by amplitudes that include a 0, "
        "if they are inverted or follow a gate on their wires. For an overlap, measure a Projector or qml.state()"
    )


def _check(amplitudes: Any) -> None:
    if not np.all(amplitudes):
        _refuse()


@functools.cache
def _torch_guard() -> Any:
    import torch

    class Guard(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda amplitudes: amplitudes.clone())
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = jvp = staticmethod(_refuse)  # type: ignore[assignment]

    return Guard.apply


@functools.cache
def _jax_guard() -> Any:
    import jax

    def jvp(primals: Any, tangents: Any) -> Any:
        if isinstance(primals[0], jax.core.Tracer):
            jax.debug.callback(_check, primals[0])
        else:
            _check(primals[0])
        return primals[0], tangents[0]

    guard: Any = jax.custom_jvp(lambda amplitudes: amplitudes)
    guard.defjvp(jvp)
    return guard
