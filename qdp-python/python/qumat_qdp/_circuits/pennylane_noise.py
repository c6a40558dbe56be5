"""The noise that `add_noise` and `insert` put into a QNode or its device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pennylane as qml
from pennylane.devices import default_mixed, preprocess
from pennylane.transforms.core import BoundTransform

from qumat_qdp._circuits.pennylane_channels import is_noise
from qumat_qdp._circuits.pennylane_tracing import comparing_symbols
from qumat_qdp._errors import InvalidInputError

# By their exact classes, since a subclass may do anything.
_SIMULATORS = {
    "pennylane": ("DefaultQubit", "DefaultMixed", "ReferenceQubit"),
    "pennylane_lightning": ("LightningQubit", "LightningGPU", "LightningKokkos"),
    "qumat_qdp": ("QdpDevice",),
}


class Simulator(NamedTuple):
    """A device that approximates nothing, and the transforms that were applied to it, first to last."""

    device: Any
    transforms: tuple[Any, ...]

    @property
    def readout_prob(self) -> float | None:
        """The probability that a wire is misread."""
        return getattr(self.device, "readout_err", None)

    @property
    def is_mixed(self) -> bool:
        """Whether it is `default.mixed`, or has that device's argument."""
        return type(self.device) is qml.devices.DefaultMixed or self.readout_prob is not None


def untransformed(device: Any) -> Simulator:
    """Return the device that some transforms were applied to, and those."""
    transforms: list[Any] = []
    while (original := vars(device).get("_original_device")) is not None:
        transforms.insert(0, BoundTransform(device.transform, device.targs, device.tkwargs))
        device = original
    return Simulator(device, tuple(transforms))


def exact_simulator(device: Any) -> Simulator | None:
    """Return a device's parts, if it does no more than add noise to a circuit and simulate that exactly."""
    simulator = untransformed(device)
    kind = type(simulator.device)
    is_known = kind.__name__ in _SIMULATORS.get(kind.__module__.partition(".")[0], ())
    is_exact = is_known and not getattr(simulator.device, "_trajectories", None)
    return simulator if is_exact and all(map(adds_noise, simulator.transforms)) else None


def adds_noise(transform: Any) -> bool:
    """Return whether a bound transform is `add_noise` or `insert`."""
    return transform.tape_transform in (qml.add_noise.tape_transform, qml.noise.insert.tape_transform)


def transformed(tapes: Sequence[Any], transforms: Sequence[Any]) -> list[Any]:
    """Return the tapes that some transforms make."""
    for transform in transforms:
        tapes = [part for tape in tapes for part in transform(tape)[0]]
    return list(tapes)


def in_mixed_gates(tape: Any, noise: Sequence[Any], always: bool) -> Any:
    """Return a tape as a device's noise should see it.

    `default.mixed` first decomposes the gates that it lacks, such as `IsingXX`, so each of their parts gets noise.
    Unless that is to be done `always`, a circuit that stays pure is as on `default.qubit`, which keeps them.
    """
    kept = qml.ops.MidMeasure | qml.ops.Conditional

    def is_whole(op: Any) -> bool:
        return default_mixed.stopping_condition(op) or isinstance(op, kept) or not op.has_decomposition

    def is_mixed(tape: Any) -> bool:
        return any(is_noise(op) for noisy in transformed([tape], noise) for op in noisy.operations)

    (decomposed,), _ = preprocess.decompose(tape, is_whole)
    return decomposed if decomposed is not tape and (always or is_mixed(decomposed) or is_mixed(tape)) else tape


def with_noise_of(qnode: Any, tape: Any) -> Any:
    """Return a tape of symbols with the noise that a QNode and its device add, if that is all that they do to it."""
    if not all(map(adds_noise, qnode.compile_pipeline)):
        raise InvalidInputError(
            "of a QNode's transforms, only add_noise and insert can be traced: give qnode.func to leave them out"
        )
    if (simulator := exact_simulator(qnode.device)) is None:
        raise InvalidInputError(
            f"the QNode's device may add noise or change the circuit in a way that cannot be traced: give qnode.func "
            f"to leave that out. The device is {qnode.device!r}"
        )
    try:
        with comparing_symbols():
            tapes = transformed([tape], qnode.compile_pipeline)
            if noise := simulator.transforms:
                tapes = transformed([in_mixed_gates(part, noise, simulator.is_mixed) for part in tapes], noise)
    except TypeError as error:
        raise InvalidInputError(f"the QNode's noise cannot be added without the gates' values: {error}") from error
    if len(tapes) > 1:
        raise InvalidInputError("the noise model gives its measurements different noise, so they are not one circuit")
    return tapes[0]
