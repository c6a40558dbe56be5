"""The circuits as an expert would simulate each in torch or JAX, in complex64.

The first layer is a product state, the gates on a qubit or a bond are fused into one matrix, a run of CNOTs is one
gather, and the feature map is `expert.py`'s. Tables are made once, and are not timed.
"""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import expert
from cases import FEATURE_MAP, IN_JAX, REFERENCE, SU2, WORDS, XYZ, Case
from circuit_shapes import BONDS, observables

Array = Any
Step = Callable[..., Array]

_X, _Y, _Z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# Their first qubit is the lower bit.
_GENERATORS = {f"r{a}{a}": np.kron(p, p) for a, p in zip("xyz", (_X, _Y, _Z), strict=True)} | {
    f"cr{a}": np.kron(p, np.diag([0, 1])) for a, p in zip("xyz", (_X, _Y, _Z), strict=True)
}
_SWAPPED = np.ix_([0, 2, 1, 3], [0, 2, 1, 3])
_RING_THEN_Z = (REFERENCE, IN_JAX)
# Up to here a sum of words is quickest as a dense matrix.
_DENSE_QUBITS = 8


class Simulator:
    """What the libraries share. A stack of matrices has the shape ([rows,] count, d, d), lowest qubits first."""

    xp: Any
    constant: Callable[[np.ndarray], Array]
    detached: Callable[[Array], Array]
    unstacked: Callable[[Array], list[Array]]

    def __init__(self, case: Case) -> None:
        self.shape, self.n = case.encoding, case.qubits
        n, index = self.n, np.arange(2**self.n)
        # Where a layer's CNOTs take each amplitude from.
        source = index.copy()
        for k in range(n - 1) if self.shape == SU2 else reversed(range(n)):
            source ^= (source >> k & 1) << (k + 1) % n
        self.source = self.constant(source)
        if self.shape == WORDS:
            self.times_sum = self.sum_of_words()
        else:
            # Where only Z is read, the last ring of CNOTs just reorders the signs.
            bits = (source.argsort() if self.shape in _RING_THEN_Z else index)[:, None] >> np.arange(n) & 1
            self.signs = self.constant(1 - 2 * bits.astype("f4"))
        if self.shape == XYZ:
            to_z = np.array([[[1, 1], [1, -1]], [[1, -1j], [1, 1j]]]) / 2**0.5
            self.bases = [self.merged(self.constant(np.stack([u] * n).astype("c8"))) for u in to_z]
        if self.shape in BONDS:
            g = np.stack([_GENERATORS[name][_SWAPPED if first else ...] for name, first in BONDS[self.shape]])
            self.bond_parts = self.constant(np.stack([np.eye(4) - g @ g, g @ g, -1j * g]).astype("c8"))
            self.identity = self.constant(np.eye(2, dtype="c8"))
        if self.shape == FEATURE_MAP:
            self.zz = self.zz_code(Case("ZZFeatureMap", n, case.rows, case.backend))
            self.zz_tables = {name: self.constant(table) for name, table in self.zz.tables().items()}

    def __call__(self, x: Array, w: Array) -> Array:
        """Return the read-out of each row."""
        if self.shape == FEATURE_MAP:
            return self.read_out(self.zz_states(x))
        if self.shape == SU2:
            return self.read_out(self._efficient_su2(x, w))
        return self.read_out(self._chain(x, w) if self.shape in BONDS else self.reference_states(x, w))

    def read_out(self, state: Array) -> Array:
        """Return the expectation values of the circuit's observables."""
        if self.shape == WORDS:
            # The sum is Hermitian, so the gradient through one of the two states is half of the whole.
            half = (state.conj() * self.times_sum(self.detached(state))).real.sum(1)[:, None]
            return 2 * half - self.detached(half)
        if self.shape == XYZ:
            turned = [self.apply(state, basis) for basis in self.bases]
            return self.xp.concatenate([self._z(each) for each in (*turned, state)], 1)
        return self._z(state)

    def merged(self, u: Array) -> list[Array]:
        """Return the Kronecker products of a stack's neighbours, of up to four qubits each."""
        left_over = []
        while u.shape[-2] < 16 and u.shape[-3] > 1:
            if u.shape[-3] % 2:
                u, left_over = u[..., :-1, :, :], [u[..., -1, :, :], *left_over]
            u = _kron(u[..., 1::2, :, :], u[..., 0::2, :, :])
        return [*self.unstacked(u), *left_over]

    def apply(self, state: Array, blocks: list[Array], lowest: int = 0) -> Array:
        """Apply matrices to neighbouring qubits from `lowest`, 0 or 1. Each product moves its qubits to the top."""
        rows, blocks = len(state), list(blocks)
        if not blocks:
            return state
        if blocks[0].ndim == 3:
            for u in blocks:
                state = u @ state.reshape(rows, -1, u.shape[-1]).mT
            return state.reshape(rows, -1)
        # An idle qubit at an end joins its neighbours' matrix, which saves a pass.
        if lowest:
            blocks[0] = _kron(blocks[0], self.identity)
        if np.prod([len(u) for u in blocks]) < 2**self.n:
            blocks[-1] = _kron(self.identity, blocks[-1])
        for u in blocks:
            state = u @ state.reshape(-1, len(u)).T
        return state.reshape(-1, rows).T

    def _z(self, state: Array) -> Array:
        return (state.real**2 + state.imag**2) @ self.signs

    def _rot_column(self, w: Array) -> tuple[Array, Array]:
        """Return the two entries of Rot(w)|0>."""
        xp = self.xp
        a = xp.exp(-0.5j * (w[..., 0] + w[..., 2])) * xp.cos(w[..., 1] / 2)
        return a, xp.exp(-0.5j * (w[..., 0] - w[..., 2])) * xp.sin(w[..., 1] / 2)

    def _reference_gates(self, x: Array, w: Array) -> Array:
        """Return Rot(w) RY(x) for each layer, row and qubit."""
        (a, b), cos, sin = self._rot_column(w[:, None]), self.xp.cos(x / 2), self.xp.sin(x / 2)
        return self._su2(a * cos - b.conj() * sin, b * cos + a.conj() * sin)

    def reference_states(self, x: Array, w: Array) -> Array:
        """Return the reference model's states. Where only Z is read, they lack the last ring of CNOTs."""
        blocks = self.merged(self._reference_gates(x, w))
        state = self._product([u[0, ..., 0] for u in blocks])
        state = self.repeat(self._cnots_then, state, [u[1:] for u in blocks])
        return state if self.shape in _RING_THEN_Z else self.gather(state)

    def _efficient_su2(self, x: Array, w: Array) -> Array:
        phase = self.xp.exp(-0.5j * w[:, 1])
        u = self._su2(phase * self.xp.cos(w[:, 0] / 2), phase.conj() * self.xp.sin(w[:, 0] / 2))
        first = (u[0] * self._uploaded(x).swapaxes(-1, -2)).sum(-1)[..., None]
        state = self._product([column[..., 0] for column in self.merged(first)])
        return self.repeat(self._cnots_then, state, self.merged(u[1:]))

    def _chain(self, x: Array, w: Array) -> Array:
        xp, (still, with_cos, with_sin), half = self.xp, self.bond_parts, w[..., None, None] / 2
        u = still + with_cos * xp.cos(half) + with_sin * xp.sin(half)
        u = u[:, :, 2] @ u[:, :, 1] @ u[:, :, 0]
        even, odd = self.merged(u[:, 0::2]), self.merged(u[:, 1::2]) if self.n > 2 else []

        def layer(state: Array, *blocks: Array) -> Array:
            return self.apply(self.apply(state, blocks[: len(even)]), blocks[len(even) :], lowest=1)

        state = self._product([column[..., 0] for column in self.merged(self._uploaded(x))]) + 0j
        return self.repeat(layer, state, even + odd)

    def _cnots_then(self, state: Array, *blocks: Array) -> Array:
        return self.apply(self.gather(state), blocks)

    def _uploaded(self, x: Array) -> Array:
        """Return RY(x)|0> of each qubit, as a column."""
        return self.xp.stack([self.xp.cos(x / 2), self.xp.sin(x / 2)], -1)[..., None]

    def _su2(self, a: Array, b: Array) -> Array:
        return self.xp.stack([self.xp.stack([a, -b.conj()], -1), self.xp.stack([b, a.conj()], -1)], -2)

    def _product(self, factors: list[Array]) -> Array:
        if len(factors) == 1:
            return factors[0]
        low, high = self._product(factors[: len(factors) // 2]), self._product(factors[len(factors) // 2 :])
        return (high[:, :, None] * low[:, None]).reshape(len(low), -1)

    def word_factors(self, index: Array) -> dict[int, Array]:
        """Return the sum of words as {flips: factors}, where it takes factors[i] * state[i ^ flips] to place i."""
        factors: dict[int, Array] = defaultdict(int)
        for word, coefficient in observables(WORDS, self.n)[0].items():
            parity = sum((index >> k for letter, k in word if letter != "X"), 0 * index) & 1
            phase = (-1j) ** sum(letter == "Y" for letter, _ in word)
            factors[sum(1 << k for letter, k in word if letter != "Z")] += coefficient * phase * (1 - 2 * parity)
        return factors

    def sum_of_words(self) -> Step:
        """Return a function that multiplies states by the sum."""
        if self.n > _DENSE_QUBITS:
            return self.sparse_sum()
        index, transposed = np.arange(2**self.n), np.zeros((2**self.n, 2**self.n), "c8")
        for flips, factors in self.word_factors(index).items():
            transposed[index ^ flips, index] = factors
        matrix = self.constant(transposed)
        return lambda state: state @ matrix


class InTorch(Simulator):
    """For eager torch."""

    xp = torch
    detached = staticmethod(torch.Tensor.detach)
    unstacked = staticmethod(functools.partial(torch.unbind, dim=-3))
    zz_code = expert.EagerTorch

    def __init__(self, case: Case) -> None:
        self.constant = functools.partial(torch.as_tensor, device=case.backend)
        super().__init__(case)

    def zz_states(self, x: Array) -> Array:
        return self.zz.encode(x, self.zz_tables)

    def gather(self, state: Array) -> Array:
        return state.index_select(1, self.source)

    def repeat(self, layer: Step, state: Array, blocks: list[Array]) -> Array:
        for matrices in zip(*blocks, strict=True):
            state = layer(state, *matrices)
        return state

    def sparse_sum(self) -> Step:
        index = self.constant(np.arange(2**self.n, dtype=np.int32))
        factors = self.word_factors(index)
        columns, order = torch.stack([index ^ flips for flips in factors], 1).sort()
        values = torch.stack(list(factors.values()), 1).gather(1, order)
        starts = self.constant(np.arange(2**self.n + 1, dtype=np.int32) * len(factors))
        with warnings.catch_warnings(action="ignore"):  # That the format is in beta.
            matrix = torch.sparse_csr_tensor(
                starts,
                columns.flatten(),
                values.flatten(),
                (len(index),) * 2,
                device=index.device,
                check_invariants=True,
            )
        return lambda state: (matrix @ state.T.contiguous()).T


class InJax(Simulator):
    """For jax.jit: a scan over the layers."""

    constant = staticmethod(np.asarray)

    def __init__(self, case: Case) -> None:
        import jax

        self.xp, self.lax, self.detached = jax.numpy, jax.lax, jax.lax.stop_gradient
        self.zz_code = functools.partial(expert.RealPairs, xp=jax.numpy, store=jax.lax.optimization_barrier)
        super().__init__(case)

    def zz_states(self, x: Array) -> Array:
        pairs = self.zz.encode(x, self.zz_tables)
        return self.lax.complex(pairs[:, 0::2], pairs[:, 1::2])

    def unstacked(self, u: Array) -> list[Array]:
        return list(self.xp.unstack(u, axis=-3))

    def gather(self, state: Array) -> Array:
        return state.at[:, self.source].get(unique_indices=True)

    def repeat(self, layer: Step, state: Array, blocks: list[Array]) -> Array:
        return self.lax.scan(lambda state, matrices: (layer(state, *matrices), None), state, blocks)[0]

    def sparse_sum(self) -> Step:
        def times_sum(state: Array) -> Array:
            index = self.xp.arange(2**self.n)
            return sum(factors * state[:, index ^ flips] for flips, factors in self.word_factors(index).items())

        return times_sum


class FusedInJax(InJax):
    """One qubit or bond at a time, in sums that XLA fuses, with no matrix products."""

    def merged(self, u: Array) -> list[Array]:
        return self.unstacked(u)

    def apply(self, state: Array, blocks: list[Array], lowest: int = 0) -> Array:
        rows, below = len(state), 1 << lowest
        for u in blocks:
            size = u.shape[-1]
            state = state.reshape(rows, -1, size, below)
            terms = [u[..., None, :, j, None] * state[:, :, j : j + 1] for j in range(size)]
            state, below = sum(terms[1:], terms[0]), below * size
        return state.reshape(rows, -1)


def _kron(high: Array, low: Array) -> Array:
    product = high[..., :, None, :, None] * low[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], high.shape[-2] * low.shape[-2], -1)
