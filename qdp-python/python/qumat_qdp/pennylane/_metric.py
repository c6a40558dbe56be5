"""The metric tensor of a QNode: over its gates' angles, and then contracted with their Jacobian by its arguments."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import autograd.numpy
import numpy as np
import pennylane as qml
from autograd.tracer import getval

from qumat_qdp import _fisher, _host_calls
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import GATE_NAMES, parameters_of, refuse_unless_gate, unrecorded
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._tangents import Arrays
from qumat_qdp.pennylane._autograd import run_on_host
from qumat_qdp.pennylane._device import QdpDevice
from qumat_qdp.pennylane._libraries import Host, Jax, Library, Torch, on_host
from qumat_qdp.pennylane._plans import Entry, Group, Labels, Leaf, circuit_of
from qumat_qdp.pennylane._tapes import Operations

# Their parameters are not angles, and their decompositions' gradients are singular.
_KEPT_WHOLE = (
    qml.BasisState,
    qml.QubitUnitary,
    qml.DiagonalQubitUnitary,
    qml.SpecialUnitary,
    qml.BlockEncode,
    qml.Projector,
)
_CONTRACTED = qml.metric_tensor.classical_cotransform


def metric_tensor(qnode: Any, *, argnums: int | Sequence[int] | None = None) -> Any:
    """Return a function of the QNode's arguments that stands in for `qml.metric_tensor(qnode, approx=None)`.

    It gives the Fubini-Study metric, a quarter of the quantum Fisher matrix. It is exact even with shots, needs no
    spare wire, and can be `QNGOptimizer`'s `metric_tensor_fn`. Trainable matrices and amplitudes are refused.

    Args:
        qnode: A QNode on any device. QDP's device gives its precision and backend, and any other means their defaults.
        argnums: With JAX, the arguments that the metric is over. The default is the first.
    """
    if not isinstance(qnode, qml.QNode):
        raise InvalidInputError(f"metric_tensor takes a QNode, got {type(qnode).__name__}")
    device = qnode.device if isinstance(qnode.device, QdpDevice) else QdpDevice()
    transformed = _transform(qnode, device=device)

    def metric(*args: Any, **kwargs: Any) -> Any:
        if qml.math.get_interface(*args, *kwargs.values()) == "jax":
            return _in_jax(qnode, device, 0 if argnums is None else argnums, args, kwargs)
        if argnums is not None:
            raise InvalidInputError("argnums is for JAX: in other libraries, mark the arguments with requires_grad")
        return transformed(*args, **kwargs)

    return metric


def _in_jax(qnode: Any, device: QdpDevice, argnums: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """PennyLane's own way to find the trainable parameters fails from JAX 0.10 on."""
    import jax

    trainable: list[int] = []

    def tape_of(*args: Any) -> Any:
        return _expanded(qml.workflow.construct_tape(qnode, level="user")(*args, **kwargs), device)[0][0]

    def angles(*args: Any) -> Any:
        values = tape_of(*args).get_parameters(trainable_only=False)
        trainable[:] = [k for k, value in enumerate(values) if isinstance(value, jax.interpreters.ad.JVPTracer)]
        # `_metric` refuses the others.
        return jax.numpy.array([values[k] for k in trainable if not values[k].ndim])

    jacobian, tape = jax.jacfwd(angles, argnums)(*args), tape_of(*args)
    tape.trainable_params = trainable
    return _CONTRACTED(_metric(tape, device)[1](()), jacobian, tape)


def _expanded(tape: Any, device: QdpDevice) -> Any:
    """Return a tape whose angles are each a parameter. This must not depend on which of them are trainable."""
    if tape.batch_size is not None:
        raise InvalidInputError("metric_tensor takes no batch of parameters: call it for each, or use quantum_fisher")
    with unrecorded():
        gates = [part for position, op in enumerate(tape.operations) for part in _parts(op, position == 0)]
    expanded = qml.tape.QuantumScript(gates, [qml.state()])
    expanded.trainable_params = qml.math.get_trainable_indices(expanded.get_parameters(trainable_only=False))
    return [expanded], lambda results: results[0]


def _parts(op: Any, is_first: bool) -> Iterator[Any]:
    if type(op) in GATE_NAMES:
        yield op
        return
    refuse_unless_gate(op)
    base = op
    while isinstance(base, qml.ops.Controlled | qml.ops.Adjoint):
        base = base.base
    is_whole = isinstance(base, _KEPT_WHOLE) or (is_first and isinstance(op, qml.operation.StatePrepBase))
    if is_whole or not op.data or _entries_by_angles(op) is not None:
        parts = None
    elif type(base) is qml.ops.Evolution:
        parts = _rotations(op)
    else:
        parts = op.decomposition() if op.has_decomposition else None
    if parts is None:
        # PennyLane does not count an evolution's coefficients as parameters, so their part of the metric would be lost.
        if _hides_parameters(op) and is_traced(parameters_of(op)):
            _refuse(op)
        yield op
    for number, part in enumerate(parts or ()):
        yield from _parts(part, is_first and number == 0)


def _rotations(op: Any) -> list[Any] | None:
    """Return an evolution, which may be controlled or inverted, as a rotation for each word, if those commute."""
    if type(op) is not qml.ops.Evolution:
        if (parts := _rotations(op.base)) is None:
            return None
        if isinstance(op, qml.ops.Adjoint):
            return [*map(qml.adjoint, parts)]
        return [qml.ctrl(part, op.control_wires, op.control_values) for part in parts]
    words = op.base.pauli_rep
    if words is None or not all(a.commutes_with(b) for a, b in itertools.combinations(words, 2)):
        return None
    if any("complex" in qml.math.get_dtype_name(factor) for factor in words.values()):
        if is_traced([*words.values()]) or any(on_host(factor).imag for factor in words.values()):
            return None
        words = {word: qml.math.real(factor) for word, factor in words.items()}
    return [
        qml.PauliRot(2 * factor * op.data[0], "".join(word.values()), [*word])
        if word
        else qml.GlobalPhase(factor * op.data[0])
        for word, factor in words.items()
    ]


def _hides_parameters(op: Any) -> bool:
    return len(parameters_of(op)) > len(op.data)


def _refuse(op: Any) -> NoReturn:
    raise InvalidInputError(
        f"metric_tensor needs each parameter that is trained or traced to be a gate's angle, and {op.name} has others"
    )


def _entries_by_angles(op: Any) -> list[Entry] | None:
    """Return gates whose weights are just the operation's parameters, if there are such."""
    if type(op) in GATE_NAMES:
        return [((type(op), (Leaf(Group.NUMBERS),) * len(op.data), op.wires.labels), (), False)]
    are_angles = not any(qml.math.ndim(value) or "complex" in qml.math.get_dtype_name(value) for value in op.data)
    if not op.data or not are_angles or _hides_parameters(op):
        return None
    # No arithmetic leaves these as they are.
    probes = [-math.pi / (3.7 + number) for number in range(len(op.data))]
    operations = Operations([qml.ops.functions.bind_new_parameters(op, probes)])
    gates = operations.gates[0]
    return gates.entries if not operations.matrices and [*gates.values] == [[], [], probes] else None


def _constant_entries(op: Any, operations: Operations) -> tuple[list[Entry], list[Any]]:
    """Return the gates of an operation that is not trained, and their weights."""
    entries, values = [], []
    for gates, matrix in zip(operations.gates, [*operations.matrices, None], strict=True):
        entries += gates.entries
        values += gates.values[Group.NUMBERS]
        if gates.values[Group.TENSORS] or (matrix is not None and matrix.postselects):
            raise InvalidInputError(f"metric_tensor cannot take {op.name}, which is not a fixed unitary gate")
        if matrix is not None:
            numbers = on_host(matrix.entries).astype(np.complex128).tobytes()
            entries.append(((qml.QubitUnitary, (), (matrix.wires, numbers)), matrix.controls, matrix.inverted))
    return entries, [number for value in values for number in np.ravel(value)]


def _metric(tape: Any, device: QdpDevice) -> Any:
    if not (trainable := set(tape.trainable_params)):
        raise InvalidInputError("the metric tensor is over a circuit's trainable parameters, and this one has none")
    entries: list[Entry] = []
    angles: list[Any] = []
    chosen: list[int] = []
    start_wires: Labels = ()
    start, first = None, 0
    with unrecorded():
        for position, op in enumerate(tape.operations):
            trained = [number for number in range(len(op.data)) if first + number in trainable]
            first += len(op.data)
            if (own := _entries_by_angles(op)) is not None:
                chosen += [len(angles) + number for number in trained]
                values = op.data
            elif not position and not trained and isinstance(op, qml.StatePrep):
                operations = Operations([op])
                own, values, start, start_wires = [], [], operations.start, operations.start_wires
            elif trained or is_traced(op.data):
                _refuse(op)
            else:
                binds = op.data and not _hides_parameters(op)
                fixed = qml.ops.functions.bind_new_parameters(op, [*map(on_host, op.data)]) if binds else op
                own, values = _constant_entries(op, Operations([fixed]))
            entries += own
            angles += values
        circuit = circuit_of(tuple(entries), tape.wires.labels or (0,), start_wires)
    metric = _fisher_of(circuit, start, angles, chosen, device)[0] / 4
    return [], lambda _: metric


def _fisher_of(circuit: Circuit, start: Any, angles: list[Any], chosen: list[int], device: QdpDevice) -> Any:
    """Return the matrix of the one row, in the library of the values."""
    library: Library
    values, readout = angles if start is None else [*angles, start], _fisher.checking_spec(circuit)
    interface = qml.math.get_interface(*values)
    if interface == "torch":
        library = Torch(values, device._precision, device._backend)
    else:
        library = Jax(device._precision) if interface == "jax" else Host(device._engine, True)
    rows = library.array(np.empty(0) if start is None else start)[None]
    weights = library.joined([*map(library.array, angles)], ())[None]
    if "complex" in str(weights.dtype):
        raise InvalidInputError("an angle must be a real number, got a complex one")
    if interface == "torch":
        from qumat_qdp.torch._fisher import fisher as in_torch

        return library.returned(in_torch(circuit, rows, weights, library.precision, True, chosen))
    if interface == "jax":
        from qumat_qdp.jax._fisher import fisher as in_jax
        from qumat_qdp.jax._handlers import Call

        call = Call(circuit.num_qubits, circuit._spec, readout, library.precision, True)
        return in_jax(call, rows, weights, tuple(chosen))
    return library.returned(_in_autograd(device._engine, circuit, rows, weights, chosen))


class _AutogradOperations(_fisher.Operations):
    arrays = Arrays(autograd.numpy, getval)

    def joined(self, piece: Callable[[Any], Any], count: int, step: int) -> Any:
        return autograd.numpy.concatenate(
            [piece(some) for some in np.split(np.arange(count), range(step, count, step))]
        )


def _in_autograd(engine: QdpEngine, circuit: Circuit, rows: Any, weights: Any, chosen: list[int]) -> Any:
    def run(spec: str, num_qubits: int, rows: Any, weights: Any) -> Any:
        return run_on_host(engine, rows, _host_calls.Derived(spec, num_qubits), "", weights)

    operations = _AutogradOperations()
    operations.check_room(1, len(chosen), engine.precision)
    checked = _host_calls.run(engine, getval(rows), circuit, _fisher.checking_spec(circuit), getval(weights)[0])
    call = circuit._spec, circuit.num_qubits, engine.precision
    return _fisher.fisher(operations, run, call, (rows, weights), checked, chosen)


_transform = qml.transform(
    _metric,
    expand_transform=_expanded,
    classical_cotransform=_CONTRACTED,
    final_transform=True,
)
