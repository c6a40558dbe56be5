"""The reference model in QDP and its peers.

Each layer is RY(x_k) and Rot(w_k) on every qubit k, then CNOT(k, k + 1) around the ring. It gives Z of each qubit.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cases import IN_JAX, Case
from contenders import Call, NotRun

LAYERS = 4
Model = Callable[[Any, Any], Any]


class Inputs(NamedTuple):
    """A case's float32 tensors, on its device."""

    x: Tensor
    w: Tensor
    incoming: Tensor  # The gradient of the output.


def qdp(case: Case, inputs: Inputs) -> Call:
    """QDP, with its check of the rows. As for each peer, the call gives the values and then any gradients."""
    import qumat_qdp
    from qumat_qdp import Circuit, features, weights

    n = case.qubits
    symbols, circuit = features(n), Circuit(n)
    for layer in weights(*inputs.w.shape):
        for k in range(n):
            circuit.ry(symbols[k], k).rot(*layer[k], k)
        for k in range(n):
            circuit.cx(k, (k + 1) % n)
    if case.encoding == IN_JAX:
        return _jax_compiler(lambda x, w: qumat_qdp.jax.expectation(x, circuit, weights=w), case, inputs)()
    return _torch_call(lambda x, w: qumat_qdp.torch.expectation(x, circuit, weights=w), case, inputs)


def eager_torch(case: Case, inputs: Inputs) -> Call:
    """Expert code in eager torch: four qubits at a time as a 16 x 16 matrix for each row, and the ring as a gather."""
    if case.qubits % 4:
        raise NotRun("needs a multiple of 4 qubits")
    source, signs = (torch.as_tensor(table, device=case.backend) for table in _tables(case.qubits))
    rows, groups = case.rows, case.qubits // 4

    def model(x: Tensor, w: Tensor) -> Tensor:
        u = _matrices(torch, x, w)
        for size in 4, 16:
            u = u[:, :, 1::2, :, None, :, None] * u[:, :, 0::2, None, :, None, :]
            u = u.reshape(rows, LAYERS, -1, size, size)
        state = u[:, 0, 0, :, 0]
        for k in range(1, groups):
            state = (u[:, 0, k, :, 0, None] * state[:, None]).flatten(1)
        for layer in range(1, LAYERS):
            state = state.index_select(1, source)
            for k in range(groups):
                state = (u[:, layer, k] @ state.view(rows, -1, 16).mT).flatten(1)
        return (state.real**2 + state.imag**2).index_select(1, source) @ signs

    return _torch_call(model, case, inputs)


def jitted_jax(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Expert code under jax.jit: a scan over the layers, one qubit at a time."""
    import jax
    import jax.numpy as jnp

    source, signs = _tables(case.qubits)

    def layer(state: Any, u: Any) -> tuple[Any, None]:
        for k in range(case.qubits):
            state = state.reshape(case.rows, -1, 2, 1 << k)
            state = u[:, k, None, :, 0, None] * state[:, :, :1] + u[:, k, None, :, 1, None] * state[:, :, 1:]
        return state.reshape(case.rows, -1).at[:, source].get(unique_indices=True), None

    def model(x: Any, w: Any) -> Any:
        start = jnp.zeros((case.rows, 2**case.qubits), "complex64").at[:, 0].set(1)
        state, _ = jax.lax.scan(layer, start, _matrices(jnp, x, w).swapaxes(0, 1))
        # The default on a GPU is TF32, which keeps three digits.
        return jnp.dot(state.real**2 + state.imag**2, signs, precision="highest")

    return _jax_compiler(model, case, inputs)


def lightning_qubit(case: Case, inputs: Inputs) -> Call:
    """PennyLane's C++ simulator under torch, with one adjoint pass for each row."""
    import pennylane as qml

    device = qml.device("lightning.qubit", wires=case.qubits, c_dtype=np.complex64)
    qnode = qml.QNode(pennylane_model, device, interface="torch", diff_method="adjoint", device_vjp=True)
    return _torch_call(lambda x, w: torch.stack(qnode(x, w), 1), case, inputs)


def default_qubit(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """PennyLane's default simulator under jax.jit, on the whole batch."""
    import jax.numpy as jnp
    import pennylane as qml

    device = qml.device("default.qubit", wires=case.qubits)
    qnode = qml.QNode(pennylane_model, device, interface="jax", diff_method="backprop")
    try:
        return _jax_compiler(lambda x, w: jnp.stack(qnode(x, w), 1), case, inputs)
    except AttributeError as error:
        raise NotRun(f"this PennyLane does not work with this JAX: {error}") from None


def pennylane_model(x: Any, w: Any) -> list[Any]:
    """The model as a quantum function of a batch."""
    import pennylane as qml

    n = x.shape[1]
    for layer in w:
        for k in range(n):
            qml.RY(x[:, k], k)
            qml.Rot(*layer[k], k)
        for k in range(n):
            qml.CNOT([k, (k + 1) % n])
    return [qml.expval(qml.Z(k)) for k in range(n)]


def _matrices(xp: Any, x: Any, w: Any) -> Any:
    """Return Rot(w) RY(x), with the shape (rows, layers, qubits, 2, 2)."""
    a = xp.exp(-0.5j * (w[..., 0] + w[..., 2])) * xp.cos(w[..., 1] / 2)
    b = xp.exp(-0.5j * (w[..., 0] - w[..., 2])) * xp.sin(w[..., 1] / 2)
    cos, sin = xp.cos(x / 2)[:, None], xp.sin(x / 2)[:, None]
    a, b = a * cos - b.conj() * sin, b * cos + a.conj() * sin
    return xp.stack([xp.stack([a, -b.conj()], -1), xp.stack([b, a.conj()], -1)], -2)


@functools.cache
def _tables(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where the ring of CNOTs takes each amplitude from, and each Z's signs."""
    source = np.arange(2**n)
    for k in reversed(range(n)):
        source ^= (source >> k & 1) << (k + 1) % n
    return source, (1 - 2 * (np.arange(2**n)[:, None] >> np.arange(n) & 1)).astype(np.float32)


def _torch_call(model: Model, case: Case, inputs: Inputs) -> Call:
    x, w = (tensor.detach().requires_grad_(case.backward) for tensor in inputs[:2])

    def with_gradients() -> tuple[Tensor, ...]:
        values = model(x, w)
        return values.detach(), *torch.autograd.grad(values, (x, w), inputs.incoming)

    return with_gradients if case.backward else lambda: (model(x, w),)


def _jax_compiler(model: Model, case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Trace the model, and return a function that compiles it. Any thread may call that."""
    import jax

    def with_gradients(x: Any, w: Any, incoming: Any) -> tuple[Any, ...]:
        values, pull_back = jax.vjp(model, x, w)
        return values, *pull_back(incoming)

    arguments = jax.device_put([tensor.cpu().numpy() for tensor in inputs], jax.devices(case.backend)[0])
    lowered = jax.jit(with_gradients if case.backward else lambda x, w, _: (model(x, w),)).lower(*arguments)

    def compile_call() -> Call:
        compiled = lowered.compile()
        return lambda: jax.block_until_ready(compiled(*arguments))

    return compile_call


CONTENDERS = {
    "QDP": qdp,
    "torch": eager_torch,
    "jax.jit": jitted_jax,
    "lightning.qubit": lightning_qubit,
    "default.qubit": default_qubit,
}
# These give a function that compiles the call, in place of the call.
COMPILED = ("jax.jit", "default.qubit")
# lightning.qubit takes one row at a time, so a few are timed and the time is scaled.
MOST_ROWS = {"lightning.qubit": 8}
