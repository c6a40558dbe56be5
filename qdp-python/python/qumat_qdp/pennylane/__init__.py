"""QDP in PennyLane programs: the device behind `qml.device("qdp")`, and a `TorchLayer` that traces its QNode."""

from qumat_qdp._versions import require, warn_if_pennylane_cannot_use_jax

require("pennylane")
warn_if_pennylane_cannot_use_jax()

from typing import TYPE_CHECKING

from qumat_qdp.pennylane._device import QdpDevice
from qumat_qdp.pennylane._metric import metric_tensor

if TYPE_CHECKING:
    from qumat_qdp.pennylane._layer import TorchLayer

__all__ = ["QdpDevice", "TorchLayer", "metric_tensor"]


def __getattr__(name: str) -> object:
    # The device needs no torch.
    if name == "TorchLayer":
        from qumat_qdp.pennylane._layer import TorchLayer

        return TorchLayer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
