"""A QNode's circuit for one width of row, and the cache that keeps such traces while what they read is unchanged."""

import dataclasses
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import pennylane as qml
import torch

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.from_pennylane import Preparation, Reader, weight_arguments
from qumat_qdp._circuits.importing import Part, Start
from qumat_qdp._circuits.pennylane_channels import is_noise
from qumat_qdp._circuits.pennylane_noise import untransformed, with_noise_of
from qumat_qdp._circuits.pennylane_tracing import is_symbolic, tracing
from qumat_qdp._circuits.torch_calls import SymbolTensor
from qumat_qdp.pennylane._execution import MOST_POSTSELECTED_WIRES
from qumat_qdp.pennylane._measurements import Measurements
from qumat_qdp.pennylane._simulators import measures_alike, noise_of
from qumat_qdp.pennylane._tapes import wires_to_simulate
from qumat_qdp.pennylane._tracing import pure
from qumat_qdp.pennylane._tracing.boundary import refuse_if_drawn
from qumat_qdp.pennylane._tracing.guards import Guards
from qumat_qdp.pennylane._tracing.operations import Twin
from qumat_qdp.pennylane._tracing.proxies import Untraceable
from qumat_qdp.pennylane._tracing.rows import Layout, Rows, RowsRead
from qumat_qdp.pennylane._tracing.sandbox import Sandbox

# A few traces are kept for each input, as for a model's training and its evaluation.
_KEPT = 4
# Tracing again costs as much as several slow calls. Past the first few times, it is done once in this many calls.
_CALLS_FOR_A_TRACE = 64
_MOST_CREDIT = 8 * _CALLS_FOR_A_TRACE


# What the function is given: the length of each stand-in batch, and the place of the row that is traced.
Given: TypeAlias = tuple[tuple[int | None, int], ...]
ROW: Given = ((None, 0),)
BATCH_OF_ONE: Given = ((1, 0),)
# Two lengths and places show up a function that suits just one, as through a constant with that many rows.
BATCH: Given = ((2, 0), (3, 2))


@dataclasses.dataclass(frozen=True)
class Trace:
    circuit: Circuit
    # The names of the weights that the gates use, and whether they use the inputs. The rest get no gradient.
    blocks: tuple[str, ...]
    uses_inputs: bool
    # For each of the layer's outputs, how many measurements lie side by side in it. None for a lone measurement.
    groups: tuple[int, ...] | None
    # PennyLane's hash of each measurement, or the words of its measured values.
    hashes: list[Any]
    # Whether the state starts as the row, which PennyLane does not normalise and the core does.
    keeps_norm: bool
    measurements: Measurements = dataclasses.field(compare=False)


@dataclasses.dataclass
class Attempt:
    """What came of tracing, which holds as long as the guards do."""

    function: Any
    settings: tuple[Any, ...]
    guards: Guards = dataclasses.field(default_factory=Guards)
    trace: Trace | None = None
    # Whether the trace ended because the function counted the batch's rows or picked some.
    reads_rows: bool = False
    # The lengths of batches for which PennyLane's layer has no result.
    refused_lengths: set[int] = dataclasses.field(default_factory=set)
    # Whether it has had a result for a batch with more rows than a row has values.
    takes_long_batches: bool = False


class Traces:
    """The attempts to trace a layer's QNode."""

    def __init__(self) -> None:
        self._attempts: dict[tuple[Any, ...], list[Attempt]] = {}
        self._credit = _MOST_CREDIT

    def find(self, qnode: Any, argument: str, shapes: dict[str, Any], inputs: torch.Tensor, given: Given) -> Attempt:
        """Return an attempt that holds now. It has no trace if the function must be called."""
        function, device = qnode.func, qnode.device
        # Constants that the function makes depend on torch's modes.
        modes = torch.get_default_dtype(), torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
        settings = argument, shapes, type(device), device.wires, modes, _noise_settings(qnode)
        self._credit = min(self._credit + 1, _MOST_CREDIT)
        key = inputs.shape[-1], inputs.dtype, inputs.device, given
        earlier = self._attempts.get(key, [])
        for attempt in earlier:
            if attempt.function is function and attempt.settings == settings and attempt.guards.hold():
                return attempt
        attempt = Attempt(function, settings)
        if earlier:
            if self._credit < _CALLS_FOR_A_TRACE:
                return attempt
            self._credit -= _CALLS_FOR_A_TRACE
        try:
            with tracing(), torch._C._DisableFuncTorch(), warnings.catch_warnings(action="ignore"):
                batches = (Rows(Layout(*key[:3]), *place) for place in given)
                traces = [_traced(qnode, argument, shapes, rows, attempt.guards) for rows in batches]
            if traces[0] != traces[-1]:
                raise Untraceable("a circuit that depends on a row's place in the batch")
            attempt.trace = traces[0]
        except (Exception, Untraceable) as reason:
            # If the error is the function's own, and not due to the symbols, its call raises it again.
            attempt.reads_rows = isinstance(reason, RowsRead)
            logging.getLogger("qumat_qdp.pennylane").debug("TorchLayer cannot trace its QNode", exc_info=True)
        self._attempts[key] = [attempt, *earlier[: _KEPT - 1]]
        return attempt


def _noise_settings(qnode: Any) -> tuple[Any, ...]:
    """Return all that decides a QNode's noise. There is None for each transform that runs the user's code."""

    def frozen(value: Any) -> Any:
        if type(value) in (list, tuple):
            return tuple(map(frozen, value))
        if type(value) in pure.IMMUTABLE or (isinstance(value, type) and pure.builds_circuits(value)):
            return value
        raise Untraceable("noise")

    def of(transform: Any) -> Any:
        try:
            return frozen([*transform.args, *transform.kwargs.items()])
        except Untraceable:
            return None

    return untransformed(qnode.device).readout_prob or 0, len(qnode.compile_pipeline), *map(of, noise_of(qnode))


def _traced(qnode: Any, argument: str, shapes: dict[str, Any], rows: Rows, guards: Guards) -> Trace:
    if None in _noise_settings(qnode):
        raise Untraceable("noise that may change from call to call")
    sandbox = Sandbox(rows, guards)
    arguments = weight_arguments({name: tuple(shape) for name, shape in shapes.items()}, SymbolTensor)
    arguments = {name: sandbox.argument(symbols) for name, symbols in ({argument: rows.inputs} | arguments).items()}
    with qml.queuing.AnnotatedQueue() as queue:
        returned = sandbox.real(sandbox.admitted(qnode.func)(**arguments))
    tape = qml.tape.QuantumScript.from_queue(queue)
    groups = _groups(returned, tape.measurements, rows)
    if noise_of(qnode) and any(isinstance(op, Twin) for op in tape.operations):
        raise Untraceable("noise around the user's own operation")
    tape = _one_row(tape.copy(operations=[*_decomposed(tape.operations)]), rows)
    tape = with_noise_of(qnode, tape)
    if not measures_alike(qnode.device, tape) or not all(map(_is_constant, tape.measurements)):
        raise Untraceable("a measurement")
    labels = wires_to_simulate(tape, [wire for op in tape.operations for wire in op.wires], qnode.device.wires)
    may_mix = any(is_noise(op) or isinstance(op, qml.ops.MidMeasure | qml.Projector) for op in tape.operations)
    reader = _Reader(labels, rows.row, not may_mix)
    builder = reader.builder(reader.tape_steps(tape.operations, qnode), {})
    if builder.weight_shapes.keys() - shapes.keys():
        raise Untraceable("gates that depend on other rows")
    if not sandbox.copies.hold():
        raise Untraceable("a change of something outside the function")
    (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape.copy(operations=[]))
    misreads, bits = untransformed(qnode.device).readout_prob, reader.bits
    is_mixed = reader.has_noise or bits.count > 0 or misreads is not None
    measurements = Measurements(tape.measurements, labels, bits, is_mixed, bool(misreads))
    if measurements.changes_basis or measurements.widest > MAX_UNITARY_QUBITS:
        raise Untraceable("a measurement that is not of this circuit's read-outs")
    if reader.postselects and not reader.has_noise and MOST_POSTSELECTED_WIRES < len(labels) <= MAX_QUBITS:
        raise Untraceable("postselection that is quicker on a state vector")
    if is_mixed and qml.measurements.StateMP in map(type, tape.measurements):
        raise Untraceable("a state that may be a vector or a matrix")
    hashes = [item.hash if item.mv is None else _of_values(item, bits) for item in tape.measurements]
    uses_inputs = builder.start is not None or any(
        node[0] == "symbol" and node[1][0] is None for node in builder.nodes()
    )
    circuit, blocks = Circuit._holding(builder), (*builder.weight_shapes,)
    # PennyLane normalises what it postselects.
    keeps_norm = reader.keeps_norm and not reader.postselects
    return Trace(circuit, blocks, uses_inputs, groups, hashes, keeps_norm, measurements)


def _of_values(item: Any, bits: Any) -> Any:
    """PennyLane's hash of measured values differs from one call to the next."""
    return type(item), [*map(bits.words, item.mv if isinstance(item.mv, list) else [item.mv])]


class _Reader(Reader):
    keeps_norm = has_noise = postselects = False

    def parts_of(self, op: Any, qubits: tuple[int, ...]) -> Sequence[Part]:
        if isinstance(op, Preparation):
            return self._prepared_as_in_pennylane(op, qubits)
        refuse_if_drawn(op.hyperparameters)
        if isinstance(op, Twin) and op.has_matrix and is_symbolic(op.data):  # type: ignore[attr-defined]
            raise Untraceable("a matrix that PennyLane prefers to the operation's decomposition")
        self.has_noise = self.has_noise or is_noise(op)
        self.postselects = self.postselects or getattr(op, "postselect", None) is not None
        return super().parts_of(op, qubits)

    def _prepared_as_in_pennylane(self, preparation: Preparation, qubits: tuple[int, ...]) -> Sequence[Part]:
        op, parts = preparation.op, super().parts_of(preparation, qubits)
        if (
            is_symbolic(op.data)
            and not op.hyperparameters.get("normalize")
            and op.hyperparameters.get("pad_with") is None
        ):
            if not isinstance(parts[0], Start):
                raise Untraceable("amplitudes that PennyLane does not normalise")
            self.keeps_norm = True
        return parts


def _decomposed(operations: Sequence[Any]) -> Iterator[Any]:
    """Take the user's operations apart while they have the whole batch, as PennyLane does."""
    for op in operations:
        if issubclass(type(op), Twin) and not op.has_matrix:
            yield from _decomposed(op.decomposition())
        else:
            yield op


def _one_row(tape: Any, rows: Rows) -> Any:
    if tape.batch_size != rows.size and (tape.batch_size, rows.size) != (None, 1):
        raise Untraceable("a function that does not broadcast over the rows")
    return qml.transforms.broadcast_expand(tape)[0][rows.position]


def _is_constant(measurement: Any) -> bool:
    if not isinstance(measurement, qml.measurements.StateMeasurement):
        return False
    # A twin is a leaf, since PennyLane does not know its class. Its methods must not run after the trace.
    leaves = [] if measurement.obs is None else qml.pytrees.flatten(measurement.obs)[0]
    return not any(isinstance(leaf, Twin) or is_symbolic(leaf) or _needs_grad(leaf) for leaf in leaves)


def _needs_grad(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _flattened(returned: Any) -> list[Any]:
    return list(qml.pytrees.flatten(returned, lambda item: isinstance(item, qml.measurements.MeasurementProcess))[0])


def _groups(returned: Any, measurements: Sequence[Any], rows: Rows) -> tuple[int, ...] | None:
    """PennyLane's layer joins the results in a list, and stacks those in a tuple."""
    if not measurements or [*map(id, _flattened(returned))] != [*map(id, measurements)]:
        raise Untraceable("results other than the measurements, in their order")
    if returned is measurements[0]:
        return None
    if rows.size is None and any(isinstance(item, qml.measurements.DensityMatrixMP) for item in measurements):
        raise Untraceable("matrices, which PennyLane flattens only in a batch")
    return tuple(len(_flattened(part)) for part in (returned if isinstance(returned, tuple) else [returned]))
