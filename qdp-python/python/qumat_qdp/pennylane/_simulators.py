"""Which QNodes give the same results when QDP takes their device's place."""

from typing import Any

import pennylane as qml

from qumat_qdp._circuits.from_pennylane import is_exact_simulator
from qumat_qdp.pennylane._device import QdpDevice

_OWN_ORDER = (qml.devices.DefaultQubit, QdpDevice)
_EXACT_GRADIENTS = (None, "best", "backprop", "adjoint", "device", "parameter-shift", "hadamard")


def is_exact(qnode: Any) -> bool:
    """Return whether a QNode does no more than simulate its function's circuit, with exact values and gradients."""
    return (
        type(qnode) is qml.QNode
        and is_exact_simulator(qnode.device)
        and not (qnode.shots or qnode.compile_pipeline or qnode.device.tracker.active)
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
