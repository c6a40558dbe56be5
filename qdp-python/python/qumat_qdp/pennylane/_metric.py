"""The metric tensor of a QNode: over its gates' parameters, contracted with their Jacobian by its arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import autograd.numpy
import numpy as np
import pennylane as qml
from autograd.core import VJPNode, backward_pass
from autograd.tracer import Box, getval, new_box, trace_stack

from qumat_qdp import _fisher, _host_calls
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.pennylane_noise import transformed, untransformed
from qumat_qdp._circuits.pennylane_tracing import unrecorded
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._autograd import ARRAYS, run_on_host
from qumat_qdp.pennylane._device import QdpDevice
from qumat_qdp.pennylane._libraries import Host, Jax, Library, Torch
from qumat_qdp.pennylane._plans import Group, circuit_of
from qumat_qdp.pennylane._runs import arrays_of
from qumat_qdp.pennylane._tapes import Operations

# Gives the QNode's operations for a value of one of its arguments.
_Read: TypeAlias = Callable[[Any], Operations]
# The operations, and for each of their tensors that depends on the argument, by its place among them, the derivatives
# of its numbers, with the argument's axes last.
_Derivatives: TypeAlias = tuple[Operations, dict[int, Any]]


def metric_tensor(qnode: Any, *, argnums: int | Sequence[int] | None = None) -> Any:
    """Return a function of the QNode's arguments that stands in for `qml.metric_tensor(qnode, approx=None)`.

    It gives the Fubini-Study metric, a quarter of the quantum Fisher matrix. It is exact even with shots, needs no
    spare wire, and can be `QNGOptimizer`'s `metric_tensor_fn`. A mixed state is refused.

    Args:
        qnode: A QNode on any device. QDP's device gives its precision and backend, and any other means their defaults.
        argnums: With JAX, the arguments that the metric is over. The default is the first.
    """
    if not isinstance(qnode, qml.QNode):
        raise InvalidInputError(f"metric_tensor takes a QNode, got {type(qnode).__name__}")
    # A seed of its own keeps the device from drawing one.
    device = qnode.device if isinstance(qnode.device, QdpDevice) else QdpDevice(seed=0)

    def metric(*args: Any, **kwargs: Any) -> Any:
        interface = qml.math.get_interface(*args, *kwargs.values())
        if interface == "jax":
            places = [*np.atleast_1d(0 if argnums is None else argnums)]
        elif argnums is not None:
            raise InvalidInputError("argnums is for JAX: in other libraries, mark the arguments with requires_grad")
        else:
            places = [place for place, value in enumerate(args) if _is_trained(value)]

        def block(place: int) -> tuple[Any, int]:
            def read(value: Any) -> Operations:
                return _operations(qnode, (*args[:place], value, *args[place + 1 :]), kwargs)

            operations, derivatives = _DERIVATIVES.get(interface, _by_autograd)(read, args[place])
            return _block(operations, derivatives, args[place], interface, device), len(derivatives)

        blocks = [*map(block, places)]
        if not any(count for _, count in blocks):
            raise InvalidInputError("the metric tensor is over a circuit's trainable parameters, and this one has none")
        if len(blocks) > 1:
            return tuple(one for one, _ in blocks)
        # PennyLane gives a lone angle a matrix.
        ((one, count),) = blocks
        return one[None, None] if count == 1 and not one.ndim else one

    return metric


def _is_trained(value: Any) -> bool:
    return isinstance(value, Box) or bool(getattr(value, "requires_grad", False))


def _operations(qnode: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Operations:
    tape = qml.tape.make_qscript(qnode.func, qnode.shots)(*args, **kwargs)
    with unrecorded():
        if qnode.compile_pipeline:
            tape.trainable_params = qml.math.get_trainable_indices(tape.get_parameters(trainable_only=False))
        tapes = transformed([tape], [*qnode.compile_pipeline, *untransformed(qnode.device).transforms])
        if len(tapes) != 1:
            raise InvalidInputError(f"the metric is of one circuit, and the QNode's transforms make {len(tapes)}")
        ops = tapes[0].operations
        # Amplitudes that do not come first are weights.
        is_trained = ops and isinstance(ops[0], qml.StatePrep) and is_traced(ops[0].data)
        operations = Operations([qml.Identity(), *ops] if is_trained else ops)
    if operations.is_mixed:
        raise InvalidInputError(
            "QDP has no metric or Fisher matrix of a mixed state, and this circuit has noise, a mid-circuit "
            "measurement or a Projector"
        )
    if operations.matrices:
        raise InvalidInputError("the metric needs each matrix to be unitary within 1e-6, and on at most 10 wires")
    if operations.batch_size() is not None:
        raise InvalidInputError("metric_tensor takes no batch of parameters: call it for each, or use quantum_fisher")
    return operations


def _tensors(operations: Operations) -> list[Any]:
    return operations.gates[0].values[Group.TENSORS]


def _by_autograd(read: _Read, argument: Any) -> _Derivatives:
    """`autograd.jacobian` would go back through all the parameters for each of them."""
    derivatives = {}
    with trace_stack.new_trace() as trace:
        operations = read(
            new_box(argument if isinstance(argument, Box) else np.asarray(argument) * 1.0, trace, VJPNode.new_root())
        )
    for place, value in enumerate(tensors := _tensors(operations)):
        if isinstance(value, Box) and value._trace == trace:
            tensors[place], shape = value._value, np.shape(getval(value))
            units = np.eye(math.prod(shape)).reshape(-1, *shape)
            derivatives[place] = [backward_pass(unit, value._node) for unit in units]
    return operations, derivatives


def _by_torch(read: _Read, argument: Any) -> _Derivatives:
    import torch

    keeps_graph, derivatives = torch.is_grad_enabled(), {}
    with torch.enable_grad():
        # Another argument may be the same tensor, or be made from it.
        operations = read(own := argument.clone())
        for place, value in enumerate(_tensors(operations)):
            options: dict[str, Any] = {"retain_graph": True, "create_graph": keeps_graph, "allow_unused": True}
            numbers = value.reshape(-1) if value.requires_grad else ()
            rows = [torch.autograd.grad(number, own, **options)[0] for number in numbers]
            if rows and rows[0] is not None:
                derivatives[place] = rows
    return operations, derivatives


def _by_jax(read: _Read, argument: Any) -> _Derivatives:
    import jax

    found = []

    def moving(value: Any) -> Any:
        found.append(operations := read(value))
        tensors = _tensors(operations)
        is_moving = (isinstance(one, jax.interpreters.ad.JVPTracer) for one in tensors)
        return {place: tensors[place].ravel() for place, moves in enumerate(is_moving) if moves}, tensors

    derivatives, tensors = jax.jacfwd(moving, has_aux=True)(argument)
    _tensors(found[0])[:] = tensors
    return found[0], {place: [*rows] for place, rows in derivatives.items()}


_DERIVATIVES = {"torch": _by_torch, "jax": _by_jax}


def _block(
    operations: Operations, derivatives: dict[int, Any], argument: Any, interface: str, device: QdpDevice
) -> Any:
    """Return the metric over one argument, with its axes twice."""
    library: Library
    fisher: Any
    (gates,), shape = operations.gates, qml.math.shape(argument)
    tensors = _tensors(operations)
    if interface == "torch":
        library = Torch([argument, *tensors], device._precision, device._backend)
    else:
        library = Jax(device._precision) if interface == "jax" else Host(device._engine, True)
    if not derivatives:
        return library.returned(library.array(np.zeros(shape * 2)))
    rows, weights = arrays_of(gates.values, operations.start, 1, library)
    if "complex" in str(weights.dtype):
        raise InvalidInputError("an angle must be a real number, got a complex one")
    starts = np.cumsum([0, *(math.prod(getattr(value, "shape", ())) for value in tensors)]).tolist()
    chosen = [number for place in derivatives for number in range(starts[place], starts[place + 1])]
    circuit = circuit_of(tuple(gates.entries), tuple(dict.fromkeys(operations.wires)) or (0,), operations.start_wires)
    if interface == "torch":
        from qumat_qdp.torch._fisher import fisher as in_torch

        fisher = in_torch(circuit, rows, weights[None], library.precision, True, chosen)[0]
    elif interface == "jax":
        from qumat_qdp.jax._fisher import fisher as in_jax
        from qumat_qdp.jax._handlers import Call

        call = Call(circuit.num_qubits, circuit._spec, _fisher.checking_spec(circuit), library.precision, True)
        fisher = in_jax(call, rows, weights[None], tuple(chosen))[0]
    else:
        fisher = _in_autograd(device._engine, circuit, rows, weights[None], chosen)[0]
    jacobian = library.array(library.xp.stack([row for rows in derivatives.values() for row in rows]))
    jacobian = library.xp.reshape(jacobian, (len(chosen), -1))
    metric = library.xp.real(library.product(library.product(jacobian.T, fisher), jacobian)) / 4
    return library.returned(library.xp.reshape(metric, shape * 2))


class _AutogradOperations(_fisher.Operations):
    arrays = ARRAYS

    def joined(self, piece: Callable[[Any], Any], count: int, step: int) -> Any:
        return autograd.numpy.concatenate(
            [piece(some) for some in np.split(np.arange(count), range(step, count, step))]
        )


def _in_autograd(engine: QdpEngine, circuit: Circuit, rows: Any, weights: Any, chosen: list[int]) -> Any:
    def run(spec: str, num_qubits: int, rows: Any, weights: Any) -> Any:
        return run_on_host(engine, rows, _host_calls.Derived(spec, num_qubits), "", weights, 0)

    operations = _AutogradOperations() if is_traced([rows, weights]) else _fisher.Operations()
    operations.check_room(1, len(chosen), engine.precision)
    checked = _host_calls.run(engine, getval(rows), circuit, _fisher.checking_spec(circuit), getval(weights)[0])
    call = circuit._spec, circuit.num_qubits, engine.precision
    return _fisher.fisher(operations, run, call, (rows, weights), checked, chosen)
