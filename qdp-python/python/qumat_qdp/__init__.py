"""QDP turns arrays, tensors and files into batches of quantum state vectors, on a GPU or a CPU."""

import importlib
from typing import TYPE_CHECKING

from qumat_qdp._errors import InvalidInputError, OutOfMemoryError, QdpError

if TYPE_CHECKING:
    from qumat_qdp._circuits.circuit import Circuit as Circuit
    from qumat_qdp._circuits.expressions import features as features
    from qumat_qdp._circuits.expressions import weights as weights
    from qumat_qdp._engine import QdpEngine as QdpEngine
    from qumat_qdp._engine import estimate_memory as estimate_memory
    from qumat_qdp._engine import is_cuda_available as is_cuda_available
    from qumat_qdp._files.read import Table as Table
    from qumat_qdp._files.read import read as read
    from qumat_qdp._gram import gram as gram
    from qumat_qdp._gram.kernel import FidelityKernel as FidelityKernel
    from qumat_qdp._loader.benchmark import LatencyResult as LatencyResult
    from qumat_qdp._loader.benchmark import QdpBenchmark as QdpBenchmark
    from qumat_qdp._loader.benchmark import ThroughputResult as ThroughputResult
    from qumat_qdp._loader.loader import QuantumDataLoader as QuantumDataLoader
    from qumat_qdp._metrics import fidelity as fidelity
    from qumat_qdp._metrics import trace_distance as trace_distance
    from qumat_qdp._native import QuantumTensor as QuantumTensor

# Names load on first use, so that importing the package needs neither torch nor the native module.
_HOMES = {
    "Circuit": "_circuits.circuit",
    "FidelityKernel": "_gram.kernel",
    "LatencyResult": "_loader.benchmark",
    "QdpBenchmark": "_loader.benchmark",
    "QdpEngine": "_engine",
    "QuantumDataLoader": "_loader.loader",
    "QuantumTensor": "_native",
    "Table": "_files.read",
    "ThroughputResult": "_loader.benchmark",
    "estimate_memory": "_engine",
    "features": "_circuits.expressions",
    "fidelity": "_metrics",
    "gram": "_gram",
    "is_cuda_available": "_engine",
    "read": "_files.read",
    "trace_distance": "_metrics",
    "weights": "_circuits.expressions",
}
_SUBMODULES = ("feature_maps", "torch", "torch_ref")

__all__ = ["InvalidInputError", "OutOfMemoryError", "QdpError"]
__all__.extend(_HOMES)


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    home = "_native" if name == "__version__" else _HOMES.get(name)
    if home is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
