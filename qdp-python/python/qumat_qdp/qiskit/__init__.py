"""Stand-ins for Qiskit's and Aer's primitives, and for the kernel, networks and models of qiskit-machine-learning."""

import importlib
from typing import TYPE_CHECKING

from qumat_qdp._versions import require

if TYPE_CHECKING:
    from qumat_qdp.qiskit._estimator import Estimator
    from qumat_qdp.qiskit._kernel import QuantumKernel
    from qumat_qdp.qiskit._models import VQC, VQR
    from qumat_qdp.qiskit._networks import EstimatorQNN, SamplerQNN
    from qumat_qdp.qiskit._sampler import Sampler

__all__ = ["VQC", "VQR", "Estimator", "EstimatorQNN", "QuantumKernel", "Sampler", "SamplerQNN"]

# Names load on first use, so that the primitives need no qiskit-machine-learning.
_HOMES = dict(
    zip(__all__, ["_models", "_models", "_estimator", "_networks", "_kernel", "_sampler", "_networks"], strict=True)
)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("qiskit", *([] if name in ("Estimator", "Sampler") else ["qiskit_machine_learning"]))
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
