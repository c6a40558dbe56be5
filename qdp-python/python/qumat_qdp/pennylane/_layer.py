"""A torch layer that traces its QNode once."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import pennylane as qml
import torch

from qumat_qdp import torch as functions
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.expressions import features
from qumat_qdp._circuits.from_pennylane import (
    Reader,
    function_of,
    is_symbolic,
    tracing,
    weight_arguments,
)
from qumat_qdp._circuits.torch_calls import SymbolTensor
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import FORMAT_VERSION, check_version
from qumat_qdp.pennylane._batches import OTHER_ROWS, stand_in
from qumat_qdp.pennylane._libraries import Readout, Torch, is_traced
from qumat_qdp.pennylane._measurements import Measurements
from qumat_qdp.pennylane._tapes import wires_to_simulate

# The modules of the simulators that add nothing to a circuit. A device with a transform is of another class.
_EXACT_DEVICES = ("pennylane.devices.default_", "pennylane.devices.reference_", "pennylane_lightning.", "qumat_qdp.")
_INSTEAD = "qml.qnn.TorchLayer with qml.device('qdp') calls the QNode each time, and needs no tracing"


@dataclasses.dataclass(frozen=True)
class _Trace:
    function: object
    circuit: Circuit
    measurements: Measurements
    # PennyLane's hash of each measurement.
    hashes: list[int]
    # For each of the layer's outputs, how many measurements lie side by side in it. None for a lone measurement.
    groups: tuple[int, ...] | None


class TorchLayer(qml.qnn.TorchLayer):  # type: ignore[misc]
    """`qml.qnn.TorchLayer`, with its parameters and results, that calls the QNode's function once for each input width.

    The circuit runs on QDP where the inputs are, in complex128 if they are float64 and otherwise in complex64. The
    QNode's device, which must be an exact simulator, gives only the wires.

    Args:
        qnode: A QNode without shots or transforms, with an argument `inputs` and one for each block of weights.
        weight_shapes: The shape of each block by its argument's name.
        init_method: A function of `torch.nn.init`, or a dict of such functions or of tensors by name. The default is
            uniform in [0, 2π).
    """

    __module__ = "qumat_qdp.pennylane"

    def __init__(self, qnode: Any, weight_shapes: Mapping[str, Any], init_method: Any = None) -> None:
        super().__init__(qnode, weight_shapes, init_method)
        _refuse_unless_exact(qnode)
        # By the width of a row, and whether the function was given a batch.
        self._traces: dict[tuple[int, bool], _Trace] = {}

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the results for one row, or for each row along the last axis."""
        if not isinstance(inputs, torch.Tensor) or not inputs.ndim or not inputs.shape[-1]:
            got = tuple(inputs.shape) if isinstance(inputs, torch.Tensor) else type(inputs).__name__
            raise InvalidInputError(f"inputs must be a torch tensor with a row's values along its last axis, got {got}")
        *batch, width = inputs.shape
        trace = self._traces.get((width, True))
        if trace is None or trace.function is not self.qnode.func:
            find: Any = self._trace
            if torch.compiler.is_compiling():
                find = torch.compiler.disable(find)  # type: ignore[no-untyped-call]
            trace = find(width, bool(batch))
        rows = inputs if inputs.ndim == 2 else inputs.reshape(-1, width)
        blocks = {name: self._weights(name).to(rows.device) for name in self.qnode_weights} or None
        precision = "float64" if rows.dtype in (torch.float64, torch.complex128) else "float32"

        def run(readout: Readout) -> Any:
            function = getattr(functions, readout.function)
            return function(rows, trace.circuit, *readout.arguments, weights=blocks, precision=precision)

        if trace.measurements.are_words and trace.groups is not None and len(trace.groups) == 1:
            outputs = [run(trace.measurements.words)]
        else:
            outputs = _side_by_side(trace.measurements.results(Torch([rows], precision, "auto"), run), trace.groups)
        if len(batch) != 1:
            outputs = [output.reshape((*batch, *output.shape[1:])) for output in outputs]
        result: torch.Tensor = outputs[0] if len(outputs) == 1 else torch.stack(outputs)
        return result.to(inputs.dtype) if inputs.is_floating_point() or inputs.is_complex() else result

    def _weights(self, name: str) -> Any:
        # PennyLane's layer looks for an attribute in the QNode first, which takes long. Pruning moves a parameter.
        return self._parameters[name] if name in self._parameters else getattr(self, name)

    def _trace(self, width: int, is_batch: bool) -> _Trace:
        self._traces = {key: trace for key, trace in self._traces.items() if trace.function is self.qnode.func}
        if (width, is_batch) not in self._traces:
            _refuse_unless_exact(self.qnode)
            shapes = {name: tuple(self._weights(name).shape) for name in self.qnode_weights}
            try:
                with tracing():
                    self._traces[width, is_batch] = _traced(self.qnode, self.input_arg, shapes, width, is_batch)
            except (AttributeError, TypeError) as error:
                raise InvalidInputError(f"the QNode cannot be traced with symbols ({error}): {_INSTEAD}") from error
        return self._traces[width, is_batch]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_traces": {}, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["_format_version"])
        super().__setstate__({name: value for name, value in state.items() if name != "_format_version"})


def _side_by_side(results: list[Any], groups: tuple[int, ...] | None) -> list[Any]:
    if groups is None:
        return results
    columns = (result.flatten(1) if result.ndim > 1 else result[:, None] for result in results)
    return [torch.cat(list(itertools.islice(columns, count)), 1) for count in groups]


def _refuse_unless_exact(qnode: Any) -> None:
    function_of(qnode)
    if qnode.shots:
        raise InvalidInputError(f"the layer gives exact values, but the QNode has shots: {_INSTEAD}")
    if not type(qnode.device).__module__.startswith(_EXACT_DEVICES) or getattr(qnode.device, "readout_err", None):
        raise InvalidInputError(f"QDP does not run noise, which the QNode's device, {qnode.device.name}, may add")


def _traced(qnode: Any, argument: str, shapes: dict[str, tuple[int, ...]], width: int, is_batch: bool) -> _Trace:
    """Trace a row alone or in a batch. A function that reads the batch's length is traced with two lengths."""
    row, size = features(width), 4 if width == 3 else 3
    batch, asked = stand_in(row, size)
    trace = _trace_of(qnode, argument, shapes, row, batch if is_batch else None)
    if asked:
        other = _trace_of(qnode, argument, shapes, row, stand_in(row, 7 if width == 5 else 5)[0])
        if (other.circuit, other.hashes) != (trace.circuit, trace.hashes):
            raise InvalidInputError(f"the circuit depends on the number of rows in the batch: {_INSTEAD}")
    return trace


def _trace_of(qnode: Any, argument: str, shapes: dict[str, tuple[int, ...]], row: Any, batch: Any) -> _Trace:
    def record(inputs: Any) -> tuple[Any, Any]:
        with qml.queuing.AnnotatedQueue() as queue:
            returned = qnode.func(**{argument: inputs}, **weight_arguments(shapes, SymbolTensor))
        return qml.tape.QuantumScript.from_queue(queue), returned

    tape, returned = (batch is not None and _one_of_a_batch(record, batch)) or record(row.copy().view(SymbolTensor))
    if not tape.measurements or [*map(id, _flattened(returned))] != [*map(id, tape.measurements)]:
        raise InvalidInputError("the QNode must return its measurements, in the order in which it makes them")
    for item in tape.measurements:
        if not isinstance(item, qml.measurements.StateMeasurement):
            raise InvalidInputError(f"the layer gives exact values, but {item} needs shots")
        data = () if item.obs is None else item.obs.data
        if is_symbolic(data) or any(
            value.requires_grad or is_traced(value) for value in data if torch.is_tensor(value)
        ):
            raise InvalidInputError(f"an observable must be constant, not depend on inputs or weights: {_INSTEAD}")
    labels = wires_to_simulate(tape, [wire for op in tape.operations for wire in op.wires], qnode.device.wires)
    reader = Reader(labels, row)
    program = reader.program(reader.steps(tape.operations), shapes)
    if OTHER_ROWS in program.weight_shapes:
        raise InvalidInputError(f"the gates of one row depend on other rows of the batch: {_INSTEAD}")
    (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape.copy(operations=[]))
    circuit, measurements = Circuit._holding(program), Measurements(tape.measurements, labels)
    return _Trace(qnode.func, circuit, measurements, [item.hash for item in tape.measurements], _groups(returned))


def _one_of_a_batch(record: Any, batch: Any) -> tuple[Any, Any] | None:
    """Return the tape of one row among others, as PennyLane's layer gives a function the whole batch.

    None means that the function does not broadcast, as when it is written for one row and takes `inputs[k]`.
    """
    try:
        tape, returned = record(batch)
        if tape.batch_size != len(batch):
            return None
    except InvalidInputError:
        raise
    except (IndexError, ValueError):
        return None
    return qml.transforms.broadcast_expand(tape)[0][1], returned


def _is_measurement(value: Any) -> bool:
    return isinstance(value, qml.measurements.MeasurementProcess)


def _flattened(returned: Any) -> list[Any]:
    return list(qml.pytrees.flatten(returned, _is_measurement)[0])


def _groups(returned: Any) -> tuple[int, ...] | None:
    """PennyLane's layer joins the results in a list, and stacks those in a tuple."""
    if _is_measurement(returned):
        return None
    parts = returned if isinstance(returned, tuple) else [returned]
    return tuple(len(_flattened(part)) for part in parts)
