"""A batch simulator in plain torch or JAX, which works a layer at a time with the steps of `circuit_expert.py`.

A case's encoding chooses the CNOTs: a ring for the reference model, and Qiskit's reversed line for `efficient_su2`.
Real gates on a real state stay in real numbers.
"""

import functools

import numpy as np

from circuit_expert import Array, FusedInJax, InJax, InTorch, Simulator, _kron


class Layers(Simulator):
    """Gates are stacks of the shape ([layers,] [rows,] qubits, 2, 2)."""

    def ry(self, angles: Array) -> Array:
        """Return RY of each angle."""
        return self._su2(self.xp.cos(angles / 2), self.xp.sin(angles / 2))

    def rx(self, angles: Array) -> Array:
        """Return RX of each angle."""
        return self._su2(self.xp.cos(angles / 2) + 0j, -1j * self.xp.sin(angles / 2))

    def rot(self, w: Array) -> Array:
        """Return Rot of each three angles."""
        return self._su2(*self._rot_column(w))

    def times(self, later: Array, earlier: Array) -> Array:
        """Return the products of gates. A library's own is slow for matrices this small."""
        return later[..., :1] * earlier[..., :1, :] + later[..., 1:] * earlier[..., 1:, :]

    def product(self, u: Array) -> Array:
        """Return the states that each row's gates make of |0...0>."""
        return self._product([column[..., 0] for column in self.merged(u[..., :1])])

    def turned(self, state: Array, u: Array) -> Array:
        """Apply a gate to each qubit."""
        return self.apply(state, self.merged(u))

    def layers(self, state: Array, u: Array) -> Array:
        """Apply the CNOTs and then the gates, for each layer."""
        return self.repeat(self._cnots_then, state, self.merged(u))

    def from_zero(self, u: Array) -> Array:
        """Return the states after layers of gates with CNOTs between them."""
        return self.layers(self.product(u[0] if u.ndim == 5 else u[:1]), u[1:])

    def matrix(self, u: Array) -> Array:
        """Return what such layers make of each basis state, as the rows of a matrix."""
        return self.layers(self.whole(u[0]).mT, u[1:])

    def whole(self, u: Array) -> Array:
        """Return the Kronecker product of a gate on each qubit."""
        return functools.reduce(_kron, self.merged(u)[::-1])

    def probabilities(self, state: Array) -> Array:
        """Return the squared magnitudes."""
        return state.real**2 + state.imag**2 if "complex" in str(state.dtype) else state**2

    def z(self, state: Array) -> Array:
        """Return <Z> of each qubit. With a ring, that is after one more of them."""
        return self.probabilities(state) @ self.signs

    def z_after(self, states: Array, matrix: Array) -> Array:
        """Return `z` of real states times a complex matrix, by one real product."""
        parts = states @ self.xp.concatenate([matrix.real, matrix.imag], 1)
        return parts**2 @ self.xp.concatenate([self.signs, self.signs])

    def fidelities(self, states: Array) -> Array:
        """Return the kernel matrix. Its imaginary part is antisymmetric, which saves a quarter of the work."""
        pairs, mixed = self.xp.concatenate([states.real, states.imag], 1), states.real @ states.imag.T
        return (pairs @ pairs.T) ** 2 + (mixed - mixed.T) ** 2


class LayersInTorch(Layers, InTorch):
    """For eager torch."""


class LayersInJax(Layers, InJax):
    """For jax.jit, with matrix products."""


class FusedLayersInJax(Layers, FusedInJax):
    """For jax.jit, in sums that XLA fuses."""


def signs_of(qubits: int) -> np.ndarray:
    """Return Z of each qubit in each basis state."""
    return 1 - 2 * (np.arange(2**qubits)[:, None] >> np.arange(qubits) & 1)
