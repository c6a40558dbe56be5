"""QDP in PennyLane programs: the device behind `qml.device("qdp")`, and a `TorchLayer` that traces its QNode."""

from typing import TYPE_CHECKING

from qumat_qdp.pennylane._device import QdpDevice

if TYPE_CHECKING:
    from qumat_qdp.pennylane._layer import TorchLayer

__all__ = ["QdpDevice", "TorchLayer"]


def __getattr__(name: str) -> object:
    # The device needs no torch.
    if name == "TorchLayer":
        from qumat_qdp.pennylane._layer import TorchLayer

        return TorchLayer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
