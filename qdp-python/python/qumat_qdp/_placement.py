"""Where "auto" runs work whose arrays and results are on the host: wherever the core expects it to end sooner.

The choice follows from the call and the machine alone, so that the same call always gives the same bits.
"""

import functools
import os
from collections.abc import Callable

from qumat_qdp import _native
from qumat_qdp._arguments import backend_name
from qumat_qdp._engine import QdpEngine

# No call on a GPU is quicker, so shorter work need not even start the driver.
_LEAST_GPU_NS = 5e4


def prefers_gpu(estimate: Callable[[bool], _native.Estimate]) -> bool:
    """Return whether to open a GPU for some work. `estimate` takes whether it is for a GPU."""
    if (on_cpu := estimate(False).on_cpu()) <= _LEAST_GPU_NS:
        return False
    card = _card(os.getpid())
    return card if isinstance(card, bool) else estimate(True).on_card(*card) < on_cpu


def engine_for_host(precision: str, backend: str) -> QdpEngine:
    """Return an engine for `_host_calls`. With "auto" it is the CPU's, which hands a GPU the calls that gain by it."""
    chooses = backend_name(backend) == "auto"
    engine = QdpEngine(0, precision, "cpu" if chooses else backend)
    if chooses:
        engine._chooses, engine._requested_backend = True, "auto"
    return engine


def gpu_engine(precision: str) -> QdpEngine:
    """Return the engine that takes those calls. If the GPU is unusable, that is the CPU's, after one warning."""
    return _gpu_engine(precision, os.getpid())


def stays_on_cpu(engine: QdpEngine) -> bool:
    """Return whether even a large call runs on the CPU."""
    return isinstance(_card(os.getpid()), bool) if engine._chooses else engine.backend == "cpu"


@functools.cache
def _card(process: int) -> tuple[int, int] | bool:
    """Return the GPU's sizes, or else whether there is an unusable one, which is opened so that it gives its warning.

    A forked child cannot use its parent's.
    """
    return _native.card(0) or (_native.why_no_gpu() or ("", True))[1]


@functools.cache
def _gpu_engine(precision: str, process: int) -> QdpEngine:
    return QdpEngine(0, precision, "auto")
