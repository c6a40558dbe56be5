"""Which QNodes give the same results when QDP takes their device's place."""

from typing import Any

import pennylane as qml

from qumat_qdp.pennylane._device import QdpDevice

# By their exact classes, since a device with a transform, such as noise, is of a subclass.
_OWN_ORDER = (qml.devices.DefaultQubit, QdpDevice)
_EXACT = (*_OWN_ORDER, qml.devices.DefaultMixed, qml.devices.ReferenceQubit)
_LIGHTNING = ("LightningQubit", "LightningGPU", "LightningKokkos")
_EXACT_GRADIENTS = (None, "best", "backprop", "adjoint", "device", "parameter-shift", "hadamard")


def is_exact(qnode: Any) -> bool:
    """Return whether a QNode does no more than simulate its function's circuit, with exact values and gradients."""
    if type(qnode) is not qml.QNode:
        return False
    device, kind = qnode.device, type(qnode.device)
    return (
        (kind in _EXACT or (kind.__name__ in _LIGHTNING and kind.__module__.startswith("pennylane_lightning.")))
        and not (qnode.shots or qnode.compile_pipeline or device.tracker.active or getattr(device, "readout_err", 0))
        and qnode.diff_method in _EXACT_GRADIENTS
        and qnode.interface in ("auto", "torch")
    )


def measures_alike(device: Any, tape: Any) -> bool:
    """Return whether an exact simulator reads a tape's measurements as `default.qubit` does."""
    if type(device) in _OWN_ORDER:
        return True
    of_all_wires = [item for item in tape.measurements if item.obs is None and not item.wires]
    # Without wires each device has its own order, and the state of `default.mixed` is a matrix.
    has_matrix = type(device) is qml.devices.DefaultMixed and qml.measurements.StateMP in map(type, of_all_wires)
    return not (has_matrix or (of_all_wires and device.wires is None))
