"""The circuits of `circuit_shapes.py` in QDP and its peers."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cases import IN_JAX, REFERENCE, SU2, Case
from circuit_expert import FusedInJax, InJax, InTorch
from circuit_shapes import gates, observables, weight_shape
from contenders import Call, NotRun

LAYERS = Case.layers
Model = Callable[[Any, Any], Any]

_IN_PENNYLANE = {"cx": "CNOT", "p": "PhaseShift", "rot": "Rot", "rxx": "IsingXX", "ryy": "IsingYY", "rzz": "IsingZZ"}


class Inputs(NamedTuple):
    """A case's float32 tensors, on its device."""

    x: Tensor
    w: Tensor
    incoming: Tensor  # The gradient of the output.


def qdp_circuit(case: Case) -> Any:
    """Return a case's `Circuit`."""
    from qumat_qdp import Circuit, features, weights

    circuit, shape = Circuit(case.qubits), weight_shape(case)
    for name, angles, qubits in gates(case.encoding, features(case.qubits), weights(*shape) if all(shape) else None):
        getattr(circuit, name)(*angles, *qubits)
    return circuit


def qdp_model(case: Case, check: bool = True) -> Model:
    """Return QDP's function of x and w."""
    import qumat_qdp

    circuit, sums = qdp_circuit(case), observables(case.encoding, case.qubits)
    if case.encoding == IN_JAX:
        return lambda x, w: qumat_qdp.jax.expectation(x, circuit, weights=w)
    # Z on each qubit is the default, which a user would not write out.
    written = [{" ".join(f"{a}{k}" for a, k in word): factor for word, factor in terms.items()} for terms in sums]
    read, has_weights = None if sums == observables(REFERENCE, case.qubits) else written, bool(circuit.weight_shapes)
    return lambda x, w: qumat_qdp.torch.expectation(x, circuit, read, weights=w if has_weights else None, check=check)


def qdp(case: Case, inputs: Inputs) -> Call:
    """QDP, with its check of the rows. As for each peer, the call gives the values and then any gradients."""
    if case.encoding == IN_JAX:
        return _jax_compiler(qdp_model(case), case, inputs)()
    return torch_call(qdp_model(case), case, inputs)


def eager_torch(case: Case, inputs: Inputs) -> Call:
    """Expert code in eager torch."""
    return torch_call(InTorch(case), case, inputs)


def jitted_jax(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Expert code under jax.jit. On a CPU, XLA's fused sums lose to matrix products in all but the smallest states."""
    return _jax_compiler((FusedInJax if case.backend == "cuda" or case.qubits <= 4 else InJax)(case), case, inputs)


def jax_products(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Expert code under jax.jit, with matrix products on a GPU too."""
    return _jax_compiler(InJax(case), case, inputs)


def tensorcircuit_ng(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """TensorCircuit-NG's states under jax.jit and vmap, with the expert's read-out."""
    import jax
    import tensorcircuit as tc
    from tensornetwork.backends.backend_factory import get_backend

    # Its contractions ask for the default precision by name, which on a GPU is TF32.
    for backend in tc.set_backend("jax"), get_backend("jax"):
        backend.jax_precision = jax.lax.Precision.HIGHEST
    # The expert's read-out of the reference model would do the last ring of CNOTs again. That of SU2 is a plain Z.
    n, read_out = case.qubits, InJax(replace(case, encoding=SU2) if case.encoding == REFERENCE else case).read_out

    def state(row: Any, w: Any) -> Any:
        circuit = tc.Circuit(n)
        for name, angles, qubits in gates(case.encoding, row, w):
            # Its first qubit is the highest bit. Its U gate is Rot, but for a global phase.
            names = ("lbd", "theta", "phi") if name == "rot" else ("theta",) * len(angles)
            gate = getattr(circuit, {"p": "phase", "rot": "u"}.get(name, name))
            gate(*(n - 1 - k for k in qubits), **dict(zip(names, angles, strict=True)))
        return circuit.state()

    return _jax_compiler(lambda x, w: read_out(jax.vmap(state, (0, None))(x, w)), case, inputs)


def lightning(name: str, case: Case, inputs: Inputs) -> Call:
    """One of PennyLane's C++ simulators under torch, with one adjoint pass for each row. It takes host tensors."""
    import pennylane as qml

    try:
        device = qml.device(name, wires=case.qubits, c_dtype=np.complex64)
    except (ImportError, qml.exceptions.DeviceError):
        raise NotRun(f"{name} is not installed") from None
    qnode = qml.QNode(pennylane_model, device, interface="torch", diff_method="adjoint", device_vjp=True)
    on_host = Inputs(*(tensor.cpu() for tensor in inputs))
    return torch_call(lambda x, w: torch.stack(qnode(x, w, case.encoding), 1), case, on_host)


def default_qubit(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """PennyLane's default simulator under jax.jit, on the whole batch."""
    import jax.numpy as jnp
    import pennylane as qml

    device = qml.device("default.qubit", wires=case.qubits)
    qnode = qml.QNode(pennylane_model, device, interface="jax", diff_method="backprop")
    try:
        return _jax_compiler(lambda x, w: jnp.stack(qnode(x, w, case.encoding), 1), case, inputs)
    except AttributeError as error:
        raise NotRun(f"this PennyLane does not work with this JAX: {error}") from None


def pennylane_model(x: Any, w: Any, shape: str = REFERENCE) -> list[Any]:
    """A circuit as a quantum function of a batch."""
    import pennylane as qml

    for name, angles, qubits in gates(shape, x, w):
        getattr(qml, _IN_PENNYLANE.get(name, name.upper()))(*angles, wires=qubits)
    measured = []
    for terms in observables(shape, x.shape[1]):
        words = [functools.reduce(qml.prod, [getattr(qml, letter)(k) for letter, k in word]) for word in terms]
        measured.append(qml.expval(qml.dot(list(terms.values()), words) if len(words) > 1 else words[0]))
    return measured


def on_the_rows_device(call: Call, x: Tensor) -> Call:
    """Return a call of `default.qubit` that works on a GPU. It makes its first state on torch's default device."""

    def on_gpu() -> Any:
        with x.device:
            return call()

    return on_gpu if x.is_cuda else call


def torch_call(model: Model, case: Case, inputs: Inputs) -> Call:
    """Return the call of a model that takes torch tensors."""
    x, w = (tensor.detach().requires_grad_(case.backward) for tensor in inputs[:2])
    trained = (x, w) if len(w) else (x,)

    def with_gradients() -> tuple[Tensor, ...]:
        values = model(x, w)
        return values.detach(), *torch.autograd.grad(values, trained, inputs.incoming)

    return with_gradients if case.backward else lambda: (model(x, w),)


def _jax_compiler(model: Model, case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Trace the model, and return a function that compiles it. Any thread may call that."""
    import jax

    def with_gradients(x: Any, w: Any, incoming: Any) -> tuple[Any, ...]:
        values, pull_back = jax.vjp(model, x, w)
        return values, *pull_back(incoming)[: 2 if len(w) else 1]

    arguments = jax.device_put([tensor.cpu().numpy() for tensor in inputs], jax.devices(case.backend)[0])
    # The default on a GPU is TF32, which keeps three digits.
    with jax.default_matmul_precision("highest"):
        lowered = jax.jit(with_gradients if case.backward else lambda x, w, _: (model(x, w),)).lower(*arguments)

    def compile_call() -> Call:
        compiled = lowered.compile()
        return lambda: jax.block_until_ready(compiled(*arguments))

    return compile_call


CONTENDERS = {
    "QDP": qdp,
    "torch": eager_torch,
    "jax.jit": jitted_jax,
    "jax.matmul": jax_products,
    "TensorCircuit-NG": tensorcircuit_ng,
    "lightning.qubit": functools.partial(lightning, "lightning.qubit"),
    "lightning.gpu": functools.partial(lightning, "lightning.gpu"),
    "default.qubit": default_qubit,
}
# These give a function that compiles the call, in place of the call.
COMPILED = ("jax.jit", "jax.matmul", "TensorCircuit-NG", "default.qubit")
# These take one row at a time, so a few are timed and the time is scaled.
MOST_ROWS = {"lightning.qubit": 8, "lightning.gpu": 8}
ONLY_ON = {"lightning.qubit": "cpu", "default.qubit": "cpu", "jax.matmul": "cuda", "lightning.gpu": "cuda"}
