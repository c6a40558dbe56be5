"""The slow way of `TorchLayer`: PennyLane's own `forward`, with QDP in the device's place where that is the same."""

import functools
from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._circuits.pennylane_noise import untransformed
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._device import QdpDevice
from qumat_qdp.pennylane._simulators import measures_alike
from qumat_qdp.pennylane._tapes import wires_to_simulate


class NoBroadcastError(Exception):
    """PennyLane's layer has no result for this batch, though the function may take a row. The cause is its error."""


def pennylane_forward(
    call: Callable[[dict[str, Any]], Any], argument: str, weights: dict[str, Any], inputs: torch.Tensor
) -> Any:
    """Return what PennyLane's layer makes of the results of `call`, which takes the QNode's arguments."""
    # PennyLane casts the weights and the results to the inputs' type, so integers would cut them short.
    numbers = inputs if inputs.is_floating_point() or inputs.is_complex() else inputs.float()
    has_results = False

    def qnode(**arguments: Any) -> Any:
        nonlocal has_results
        if numbers is not inputs:
            arguments[argument] = inputs.reshape(arguments[argument].shape)
        results, has_results = call(arguments), True
        return results

    layer = object.__new__(qml.qnn.TorchLayer)
    vars(layer).update(qnode=qnode, qnode_weights=weights, _input_arg=argument)
    try:
        return layer.forward(numbers)
    except RuntimeError as error:
        if has_results and not isinstance(error, torch.OutOfMemoryError):
            # The results do not have the batch's shape.
            raise NoBroadcastError from error
        raise


def call_on_qdp(qnode: Any, precision: str, arguments: dict[str, Any]) -> Any:
    """Return the results of an exact QNode. Its function is called once, whichever device then runs the tape."""
    try:
        with qml.queuing.AnnotatedQueue() as queue:
            returned = qnode.func(**arguments)
        tape = qml.tape.QuantumScript.from_queue(queue)
        tape.batch_size  # noqa: B018  This checks the operations' batches.
    except (IndexError, ValueError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise NoBroadcastError from error

    def replay() -> Any:
        for item in queue.queue:
            qml.QueuingManager.append(item)
        return returned

    if _suits_qdp(qnode.device, tape):
        try:
            return _on_qdp(qnode, replay, precision)()
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            # The QNode's own device runs what QDP refuses, or raises the error that its user expects.
            if isinstance(error, InvalidInputError) and _has_no_state(qnode.device, tape):
                raise
    own = qnode.__copy__()
    own.func = replay
    return own()


def call_by_rows(call: Callable[[dict[str, Any]], Any], argument: str, arguments: dict[str, Any]) -> Any:
    """Return the results of a call for each row, as if the QNode had broadcast over them."""
    results = [qml.pytrees.flatten(call(arguments | {argument: row})) for row in arguments[argument]]
    leaves = zip(*(leaves for leaves, _ in results), strict=True)
    return qml.pytrees.unflatten([torch.stack(leaf) for leaf in leaves], results[0][1])


def _on_qdp(qnode: Any, function: Callable[[], Any], precision: str) -> Any:
    """Return a QNode of the function with the noise of another."""
    simulator = untransformed(qnode.device)
    # With any `readout_prob`, a device's noise follows the gates of `default.mixed`.
    readout_prob = simulator.readout_prob or (0.0 if simulator.is_mixed and simulator.transforms else None)
    device = _device(qnode.device.wires, precision, readout_prob)
    for transform in simulator.transforms:
        device = transform(device)
    own = qml.QNode(function, device, qnode.interface)
    for transform in qnode.compile_pipeline:
        own = transform(own)
    return own


def _has_no_state(device: Any, tape: Any) -> bool:
    """Return whether a simulator would need a state of more wires than QDP's may have."""
    return len(wires_to_simulate(tape, tape.op_wires, device.wires)) > MAX_QUBITS


def _suits_qdp(device: Any, tape: Any) -> bool:
    if isinstance(device, QdpDevice) or not measures_alike(device, tape):
        return False
    # PennyLane prefers the matrix of a user's operation, and QDP its decomposition.
    return all(type(op).__module__.startswith("pennylane.") or not op.has_matrix for op in tape.operations)


@functools.lru_cache(maxsize=64)
def _device(wires: Any, precision: str, readout_prob: float | None) -> QdpDevice:
    # A seed of its own keeps the device from drawing one.
    return QdpDevice(wires, precision=precision, seed=0, readout_prob=readout_prob)
