"""QDP runs one quantum circuit over many rows of data, with exact gradients, on a GPU or a CPU."""

import importlib
from typing import TYPE_CHECKING

from qumat_qdp._errors import InvalidInputError, OutOfMemoryError, QdpError
from qumat_qdp._pickles import keep_old_paths as _keep_old_paths

if TYPE_CHECKING:
    from qumat_qdp._circuits.circuit import Circuit
    from qumat_qdp._circuits.expressions import features, weights
    from qumat_qdp._engine import QdpEngine, estimate_memory, is_cuda_available
    from qumat_qdp._files.reading import read
    from qumat_qdp._files.table import Table
    from qumat_qdp._gram import gram
    from qumat_qdp._gram.kernel import FidelityKernel
    from qumat_qdp._loader.benchmark import LatencyResult, QdpBenchmark, ThroughputResult
    from qumat_qdp._loader.loader import QuantumDataLoader
    from qumat_qdp._metrics import fidelity, trace_distance
    from qumat_qdp._native import QuantumTensor
    from qumat_qdp._native import __version__ as __version__

# Names load on first use, so that importing the package needs neither torch nor the native module.
_HOMES = {
    "_circuits.circuit": ("Circuit",),
    "_circuits.expressions": ("features", "weights"),
    "_engine": ("QdpEngine", "estimate_memory", "is_cuda_available"),
    "_files.reading": ("read",),
    "_files.table": ("Table",),
    "_gram": ("gram",),
    "_gram.kernel": ("FidelityKernel",),
    "_loader.benchmark": ("LatencyResult", "QdpBenchmark", "ThroughputResult"),
    "_loader.loader": ("QuantumDataLoader",),
    "_metrics": ("fidelity", "trace_distance"),
    "_native": ("QuantumTensor", "__version__"),
}
_SUBMODULES = ("feature_maps", "jax", "pennylane", "qiskit", "sklearn", "torch", "torch_ref")

# A type checker reads only a literal list.
__all__ = [
    "Circuit",
    "FidelityKernel",
    "InvalidInputError",
    "LatencyResult",
    "OutOfMemoryError",
    "QdpBenchmark",
    "QdpEngine",
    "QdpError",
    "QuantumDataLoader",
    "QuantumTensor",
    "Table",
    "ThroughputResult",
    "estimate_memory",
    "features",
    "fidelity",
    "gram",
    "is_cuda_available",
    "read",
    "trace_distance",
    "weights",
]

_keep_old_paths()


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    home = next((home for home, names in _HOMES.items() if name in names), None)
    if home is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
