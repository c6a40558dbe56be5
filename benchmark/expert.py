"""The encodings as an expert would write them in an array library, in float32.

A product state is the outer product of two half-states, phases come from matrix products, and Hadamard transforms are
real matrix products. The libraries differ in how they hold complex numbers and in a few steps.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cases import Case

Array = Any
Tables = dict[str, Array]

# From the cosine and sine of its feature, a qubit's two amplitudes as real and imaginary parts.
_QUBITS = {
    "angle": lambda cos, sin, zero: (cos, zero, sin, zero),
    "phase": lambda cos, sin, zero: (zero + 0.5**0.5, zero, cos * 0.5**0.5, sin * 0.5**0.5),
    "iqp-z": lambda cos, sin, zero: (0.5 + 0.5 * cos, 0.5 * sin, 0.5 - 0.5 * cos, -0.5 * sin),
    "AngleEmbedding": lambda cos, sin, zero: (cos, zero, zero, -sin),
}


class Expert:
    """The steps that the libraries share. `encode` takes the `tables` as arrays of its library."""

    xp: Any
    hadamard_bits = 6

    def __init__(self, case: Case) -> None:
        self.encoding, self.n = case.encoding, case.qubits
        passes = math.ceil(self.n / self.hadamard_bits)
        self.groups = [(self.n + index) // passes for index in range(passes)]

    def tables(self) -> Tables:
        """Return the constants of this encoding, which are made once and not timed."""
        if self.encoding == "basis":
            return {"index": np.arange(2 * 2**self.n, dtype=np.int32)}
        if self.encoding == "amplitude":
            return {"one": np.array([1, 0], np.float32)}
        if self.encoding in _QUBITS:
            return {}
        tables = self.phase_tables(_coefficients(self.encoding, self.n))
        for index, bits in enumerate(self.groups):
            hadamard = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * bits)
            tables[f"hadamard{index}"] = hadamard if index else np.kron(hadamard, np.eye(2))
        j, k = np.triu_indices(self.n, 1)
        return {name: table.astype(np.float32) for name, table in tables.items()} | {"j": j.copy(), "k": k.copy()}

    def encode(self, x: Array, tables: Tables) -> Array:
        """Return the states of the rows `x`."""
        xp, encoding = self.xp, self.encoding
        if encoding == "amplitude":
            return self.normalised(x, tables)
        if encoding == "basis":
            return self.one_hot(x, tables)
        if encoding in _QUBITS:
            x = xp.flip(x, (1,)) / 2 if encoding == "AngleEmbedding" else x
            parts = _QUBITS[encoding](xp.cos(x), xp.sin(x), xp.zeros_like(x))
            return self._product(self.from_reals(xp.stack(parts, -1)))
        if encoding == "iqp":
            return self._hadamards(self.diagonal(x, 2.0**-self.n, tables), tables)
        y = x if encoding == "IQPEmbedding" else math.pi - x
        angles = xp.concatenate([x, y[:, tables["j"]] * y[:, tables["k"]]], 1)
        diagonal = self.diagonal(angles, 2 ** (-self.n / 2), tables)
        return diagonal if encoding == "IQPEmbedding" else self.times(diagonal, self._hadamards(diagonal, tables))

    def _product(self, qubits: Array) -> Array:
        """Return the product over the last axis but one. Equal halves are worked on together, for fewer launches."""
        *batch, count, size = qubits.shape
        if count == 1:
            return qubits[..., 0, :]
        if count % 2:
            return self.outer(self._product(qubits[..., count // 2 :, :]), self._product(qubits[..., : count // 2, :]))
        halves = self._product(qubits.reshape(*batch, 2, count // 2, size))
        return self.outer(halves[..., 1, :], halves[..., 0, :])

    def _hadamards(self, states: Array, tables: Tables) -> Array:
        """Return the transform without its factor."""
        reals = self.to_reals(states).reshape(-1, 2 * 2 ** self.groups[0]) @ tables["hadamard0"]
        for index in range(1, len(self.groups)):
            grouped = reals.reshape(-1, 2 ** self.groups[index], 2 * 2 ** sum(self.groups[:index]))
            reals = tables[f"hadamard{index}"] @ grouped
        return self.from_reals(reals.reshape(len(states), -1))

    def phase_tables(self, coefficients: Array) -> Tables:
        """Return two matrices: fixing the high bits leaves a polynomial in the low bits, which the second evaluates."""
        low_bits = max(min(self.n, 8), self.n // 2)
        terms, low_terms = _terms(self.n)[:, None], _terms(low_bits)[:, None]
        high = np.arange(2 ** (self.n - low_bits)) & terms >> low_bits == terms >> low_bits
        reduced = high[:, :, None] & (terms % 2**low_bits == low_terms.T)[:, None]
        fix_high = coefficients.astype(np.float32) @ reduced.reshape(len(terms), -1).astype(np.float32)
        return {"fix_high": fix_high, "evaluate_low": np.arange(2**low_bits) & low_terms == low_terms}

    def diagonal(self, angles: Array, scale: float, tables: Tables) -> Array:
        """Return scale * exp(iθ) for every basis state."""
        theta = (angles @ tables["fix_high"]).reshape(-1, len(tables["evaluate_low"])) @ tables["evaluate_low"]
        return self.polar(scale, theta.reshape(len(angles), -1))

    def outer(self, high: Array, low: Array) -> Array:
        """Return the Kronecker product along the last axis."""
        return (high[..., :, None] * low[..., None, :]).reshape(*low.shape[:-1], -1)

    def times(self, a: Array, b: Array) -> Array:
        """Return the elementwise product. `b` may be overwritten."""
        return a * b


class EagerTorch(Expert):
    """Complex tensors. Autograd can follow every step."""

    xp = torch

    def to_reals(self, states: Array) -> Array:
        return torch.view_as_real(states).flatten(-2)

    def from_reals(self, reals: Array) -> Array:
        return torch.view_as_complex(reals.unflatten(-1, (-1, 2)))

    def polar(self, scale: float, theta: Array) -> Array:
        return torch.polar(theta.new_full((), scale), theta)

    def normalised(self, x: Array, tables: Tables) -> Array:
        return x * torch.linalg.vector_norm(x, dim=1, keepdim=True).reciprocal().to(torch.complex64)

    def one_hot(self, x: Array, tables: Tables) -> Array:
        return torch.zeros(len(x), 2**self.n, dtype=torch.complex64, device=x.device).scatter_(1, x, 1)


class RealPairs(Expert):
    """Interleaved real and imaginary parts, which compilers fuse.

    `store` makes the compiler keep an array, which it might otherwise compute again for each amplitude.
    """

    def __init__(self, case: Case, xp: Any, store: Callable[[Array], Array]) -> None:
        super().__init__(case)
        self.xp, self.store = xp, store

    def to_reals(self, states: Array) -> Array:
        return states

    from_reals = to_reals

    def polar(self, scale: float, theta: Array) -> Array:
        return self._join(scale * self.xp.cos(theta), scale * self.xp.sin(theta))

    def normalised(self, x: Array, tables: Tables) -> Array:
        return ((x * (x * x).sum(1)[:, None] ** -0.5)[..., None] * tables["one"]).reshape(len(x), -1)

    def one_hot(self, x: Array, tables: Tables) -> Array:
        return self.xp.where(tables["index"] == 2 * x, 1.0, 0.0)

    def outer(self, high: Array, low: Array) -> Array:
        if low.shape[-1] >= 2 ** (self.n // 2 + 1):
            high, low = self.store(high), self.store(low)
        turned = self.store(self._join(-low[..., 1::2], low[..., 0::2]))
        product = high[..., 0::2, None] * low[..., None, :] + high[..., 1::2, None] * turned[..., None, :]
        return product.reshape(*low.shape[:-1], -1)

    def times(self, a: Array, b: Array) -> Array:
        (a_re, a_im), (b_re, b_im) = (a[:, 0::2], a[:, 1::2]), (b[:, 0::2], b[:, 1::2])
        return self._join(a_re * b_re - a_im * b_im, a_re * b_im + a_im * b_re)

    def _join(self, real: Array, imaginary: Array) -> Array:
        return self.xp.stack([real, imaginary], -1).reshape(*real.shape[:-1], -1)


class TunedNumPy(Expert):
    """Complex arrays, with phases by doubling: sines cost too much on a CPU to take one for each amplitude."""

    xp = np
    hadamard_bits = 4

    def to_reals(self, states: Array) -> Array:
        return states.view(np.float32)

    def from_reals(self, reals: Array) -> Array:
        return reals.view(np.complex64)

    def normalised(self, x: Array, tables: Tables) -> Array:
        return np.multiply(x, np.vecdot(x, x)[:, None] ** -0.5, out=np.empty(x.shape, np.complex64))

    def one_hot(self, x: Array, tables: Tables) -> Array:
        states = np.empty((len(x), 2**self.n), np.complex64)
        # np.zeros would leave the work to whoever first touches the pages.
        states.view(np.uint8).fill(0)
        np.put_along_axis(states, x, 1, 1)
        return states

    def times(self, a: Array, b: Array) -> Array:
        return np.multiply(a, b, out=b)

    def phase_tables(self, coefficients: Array) -> Tables:
        return {"coefficients": coefficients}

    def diagonal(self, angles: Array, scale: float, tables: Tables) -> Array:
        theta = angles @ tables["coefficients"]
        factors = self.from_reals(np.stack([np.cos(theta), np.sin(theta)], -1))
        factor = dict(zip(_terms(self.n).tolist(), factors.swapaxes(0, 1), strict=True))
        states = np.empty((len(angles), 2**self.n), np.complex64)
        states[:, :1] = scale * factor[0]
        for k in range(self.n):
            upper = states[:, 2**k : 2 ** (k + 1)]
            upper[:, :1] = factor[2**k]
            for j in range(k):
                np.multiply(upper[:, : 2**j], factor[2**j + 2**k], out=upper[:, 2**j : 2 ** (j + 1)])
            upper *= states[:, : 2**k]
        return states


def _terms(n: int) -> Array:
    """Return the terms of a quadratic in n bits, each as a mask of the bits that it multiplies."""
    return np.array([0, *(2**k for k in range(n)), *(2**j + 2**k for j, k in itertools.combinations(range(n), 2))])


def _coefficients(encoding: str, n: int) -> Array:
    """Return the matrix from a layer's angles, each qubit's and then each pair's, to the coefficients of `_terms`."""
    # By the number of qubits in a gate: its share of the constant, of each of its bits, and of their product.
    shares = {
        "iqp": {1: (0, 1), 2: (0, 0, 1)},
        "IQPEmbedding": {1: (-0.5, 1), 2: (-0.5, 1, -2)},
        "ZZFeatureMap": {1: (0, 2), 2: (0, 2, -4)},
    }[encoding]
    terms = gates = _terms(n).tolist()
    if encoding == "IQPEmbedding":
        gates = [int(f"{gate:0{n}b}"[::-1], 2) for gate in gates]
    return np.array(
        [[shares[gate.bit_count()][t.bit_count()] if gate & t == t else 0 for t in terms] for gate in gates[1:]]
    )
