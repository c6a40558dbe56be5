"""Brickwork on a ring of qubits, with <Z> of each: in QDP, in float64, and as an expert would batch its light cones.

A layer is RY(x_k) and Rot(w_k) on each qubit k, and then CNOTs on some of the bonds.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import qumat_qdp
from cases import REFERENCE, Case
from circuit_contenders import Inputs, _jax_compiler, torch_call
from circuit_expert import FusedInJax, InJax, InTorch, Simulator, _kron
from circuits import FEW_ROWS, inputs_of
from contenders import Call

Array = Any
# In each layer: the even bonds and then the odd ones, or one of the two by turns.
BOTH, BY_TURNS = "both bonds", "by turns"
PERIOD = 10


def cnots(case: Case, layer: int, controls: range) -> list[tuple[int, int]]:
    """Return a layer's CNOTs that have these controls, in their order."""
    parities = (0, 1) if case.encoding.endswith(BOTH) else (layer % 2,)
    return [(k, k + 1) for parity in parities for k in controls if k % 2 == parity]


def qdp_circuit(case: Case) -> qumat_qdp.Circuit:
    """Return the model's `Circuit`."""
    n = case.qubits
    x, circuit = qumat_qdp.features(n), qumat_qdp.Circuit(n)
    for layer, w in enumerate(qumat_qdp.weights(case.layers, n, 3)):
        for k in range(n):
            circuit.ry(x[k], k).rot(*w[k], k)
        for control, target in cnots(case, layer, range(n)):
            circuit.cx(control, target % n)
    return circuit


def repeated(case: Case) -> tuple[Inputs, tuple[Tensor, ...]]:
    """Return a case's inputs, and its values and gradients in float64.

    The inputs repeat every ten qubits. No cone is wider, so the results are those of the whole state of a ring of ten.
    """
    few, each = (
        inputs_of(replace(case, encoding=REFERENCE, qubits=PERIOD, rows=FEW_ROWS)),
        np.arange(case.rows) % FEW_ROWS,
    )
    x, w = few.x.double().requires_grad_(), few.w.double().requires_grad_()
    values, turns = expectations(case, x, w), case.qubits // PERIOD
    (of_x,) = torch.autograd.grad(values, x, few.incoming.double(), retain_graph=True)
    (of_w,) = torch.autograd.grad(values[each], w, few.incoming[each].double())
    inputs = Inputs(few.x[each].tile(turns), few.w.tile(turns, 1), few.incoming[each].tile(turns))
    return inputs, (values.detach()[each].tile(turns), of_x[each].tile(turns), of_w.tile(turns, 1))


def expectations(case: Case, x: Tensor, w: Tensor) -> Tensor:
    """Return the values in float64, gate by gate on the whole state of a ring with a qubit for each value of a row."""
    n = x.shape[1]
    index = torch.arange(2**n, device=x.device)
    state, signs = (index == 0).to(torch.complex128), [1 - 2 * (index >> k & 1) for k in range(n)]

    def about_y(state: Tensor, angle: Tensor, k: int) -> Tensor:
        return (angle / 2).cos() * state - (angle / 2).sin() * signs[k] * state[..., index ^ 1 << k]

    for layer, angles in enumerate(w):
        for k, (phi, theta, omega) in enumerate(angles):
            state = about_y(state, x[:, k, None], k) * torch.exp(-0.5j * phi * signs[k])
            state = about_y(state, theta, k) * torch.exp(-0.5j * omega * signs[k])
        for control, target in cnots(case, layer, range(n)):
            state = state[:, index ^ (index >> control & 1) << target % n]
    return state.abs().square() @ torch.stack(signs, 1).double()


class Cones(Simulator):
    """Two neighbours share a light cone, and all cones have one shape, so that they are further rows of one batch.

    The first layer is a product state. A later one acts only on the qubits that still matter, a few at a time. Each
    layer's CNOTs are one gather, and those of the last only change the signs of the read-out.
    """

    # Whether `apply` leaves its qubits as the highest bits.
    moves_qubits = True
    block_qubits = 3

    def __init__(self, case: Case) -> None:
        super().__init__(replace(case, encoding=REFERENCE, qubits=2))
        first = min((0, 1), key=lambda first: len(self._cone(case, first)[1][0]))
        words, active = self._cone(case, first)
        order, index, self.gathers = active[0], np.arange(2 ** len(active[0])), []
        for layer, qubits in enumerate(active[1:]):
            others = [k for k in order if k not in qubits]
            bits = {k: index >> place & 1 for place, k in enumerate(qubits + others)}
            for control, target in reversed(cnots(case, layer, range(min(order), max(order)))):
                bits[target] = bits[target] ^ bits[control]
            source = sum(bits[k] << place for place, k in enumerate(order))
            self.gathers.append(self.permutation(self.constant(source), self.constant(source.argsort())))
            order = others + qubits if self.moves_qubits else qubits + others
        parities = np.stack([sum(index >> order.index(k) for k in word) & 1 for word in words], 1)
        self.signs = self.constant(1 - 2 * parities.astype("f4"))
        self.places = [self.constant((np.arange(0, case.qubits, 2)[:, None] + some) % case.qubits) for some in active]
        self.first = first

    @staticmethod
    def _cone(case: Case, first: int) -> tuple[list[set[int]], list[list[int]]]:
        """Return the words of two neighbours before the last CNOTs, and the qubits that matter in each layer."""
        words, near = [{first}, {first + 1}], range(-2 * case.layers - 2, 2 * case.layers + 4)
        for control, target in reversed(cnots(case, case.layers - 1, near)):
            words = [word ^ {control} if target in word else word for word in words]
        active = [words[0] | words[1]]
        for layer in reversed(range(case.layers - 1)):
            cone = set(active[0])
            for pair in reversed(cnots(case, layer, near)):
                cone |= set(pair) if cone.intersection(pair) else set()
            active.insert(0, cone)
        return words, list(map(sorted, active))

    def __call__(self, x: Array, w: Array) -> Array:
        first, *later = self._reference_gates(x, w)
        columns = first[..., :1][:, self.places[0]].reshape(-1, self.places[0].shape[1], 2, 1)
        state = self._product([column[..., 0] for column in self.merged(columns)])
        for gather, u, places in zip(self.gathers, later, self.places[1:], strict=True):
            gates = self.unstacked(u[:, places].reshape(len(state), -1, 2, 2))
            groups = (gates[k : k + self.block_qubits] for k in range(0, len(gates), self.block_qubits))
            state = self.apply(gather(state), [functools.reduce(_kron, group[::-1]) for group in groups])
        return self.xp.roll(self._z(state).reshape(len(x), -1), self.first, 1)

    def permutation(self, source: Array, inverse: Array) -> Callable[[Array], Array]:
        """Return a gather whose gradient is a gather too, where the library's own would be a scatter."""
        import jax

        gather = jax.custom_vjp(lambda state: state[:, source])
        gather.defvjp(lambda state: (state[:, source], None), lambda _, gradient: (gradient[:, inverse],))
        return gather


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, state: Tensor, source: Tensor, inverse: Tensor) -> Tensor:
        context.inverse = inverse
        return state.gather(1, source.expand_as(state))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.gather(1, context.inverse.expand_as(gradient)), None, None


class ConesInTorch(Cones, InTorch):
    """For eager torch."""

    def permutation(self, source: Array, inverse: Array) -> Callable[[Array], Array]:
        return lambda state: _Gather.apply(state, source, inverse)


class ConesInJax(Cones, InJax):
    """For jax.jit, with matrix products."""


class FusedConesInJax(Cones, FusedInJax):
    """For jax.jit, in sums that XLA fuses."""

    moves_qubits, block_qubits = False, 1


def qdp(case: Case, inputs: Inputs) -> Call:
    """QDP through torch, with its check of the rows."""
    circuit = qdp_circuit(case)
    return torch_call(lambda x, w: qumat_qdp.torch.expectation(x, circuit, weights=w), case, inputs)


def eager_torch(case: Case, inputs: Inputs) -> Call:
    """Expert code in eager torch."""
    return torch_call(ConesInTorch(case), case, inputs)


def jitted_jax(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Expert code under jax.jit. On a CPU, XLA's fused sums lose to matrix products."""
    return _jax_compiler((FusedConesInJax if case.backend == "cuda" else ConesInJax)(case), case, inputs)


def jax_products(case: Case, inputs: Inputs) -> Callable[[], Call]:
    """Expert code under jax.jit, with matrix products on a GPU too."""
    return _jax_compiler(ConesInJax(case), case, inputs)


CONTENDERS = {"QDP": qdp, "torch": eager_torch, "jax.jit": jitted_jax, "jax.matmul": jax_products}
