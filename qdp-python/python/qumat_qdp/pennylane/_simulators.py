"""Which QNodes give the same results when QDP takes their device's place."""

from typing import Any

import pennylane as qml

from qumat_qdp._circuits.pennylane_noise import adds_noise, exact_simulator, untransformed
from qumat_qdp.pennylane._device import QdpDevice

_OWN_ORDER = (qml.devices.DefaultQubit, QdpDevice)
_EXACT_GRADIENTS = (None, "best", "backprop", "adjoint", "device", "parameter-shift", "hadamard")


def is_exact(qnode: Any) -> bool:
    """Return whether a QNode only adds noise to its function's circuit and simulates that, gradients too, exactly."""
    return (
        type(qnode) is qml.QNode
        and exact_simulator(qnode.device) is not None
        and all(map(adds_noise, qnode.compile_pipeline))
        and not (qnode.shots or qnode.device.tracker.active)
        and qnode.diff_method in _EXACT_GRADIENTS
        and qnode.interface in ("auto", "torch")
    )


def noise_of(qnode: Any) -> tuple[Any, ...]:
    """Return the transforms of an exact QNode and of its device."""
    return (*qnode.compile_pipeline, *untransformed(qnode.device).transforms)


def measures_alike(device: Any, tape: Any) -> bool:
    """Return whether an exact simulator reads a tape's measurements as `default.qubit` does."""
    device = untransformed(device).device
    if type(device) in _OWN_ORDER:
        return True
    of_all_wires = [item for item in tape.measurements if item.obs is None and not item.wires]
    # Without wires each device has its own order, and the state of `default.mixed` is a matrix.
    has_matrix = type(device) is qml.devices.DefaultMixed and qml.measurements.StateMP in map(type, of_all_wires)
    return not (has_matrix or (of_all_wires and device.wires is None))
