"""The states in float64, one qubit at a time. This shares no code with QDP or with the peers.

It is written in torch so that a state of 28 qubits can be checked on the GPU, and gradients by autograd.
"""

import math

import torch
from torch import Tensor

import circuit_shapes
from cases import IN_JAX, REFERENCE, WORDS, XYZ

_BITS, _SPINS = (0, 1), (1, -1)


def states(x: Tensor, n: int, encoding: str) -> Tensor:
    """Return the complex128 states of the float64 rows `x`."""
    match encoding:
        case "amplitude":
            return torch.nn.functional.pad(x / x.square().sum(1, keepdim=True).sqrt(), (0, 2**n - x.shape[1])) + 0j
        case "basis":
            return (torch.arange(2**n, device=x.device) == x).to(torch.complex128)
        case "angle":
            return _product(x.cos() + 0j, x.sin() + 0j)
        case "AngleEmbedding":
            half = x.flip(1) / 2
            return _product(half.cos() + 0j, half.sin() * -1j)
        case "phase" | "iqp-z" | "iqp":
            pairs = x.new_zeros(len(x), n, n)
            if encoding == "iqp":
                j, k = torch.triu_indices(n, n, 1, device=x.device)
                pairs[:, j, k] = x[:, n:]
            state = _diagonal(x[:, :n], pairs, _BITS) / 2 ** (n / 2)
            return state if encoding == "phase" else _hadamards(state, n)
        case "IQPEmbedding":
            x = x.flip(1)
            return _diagonal(-x / 2, -x[:, :, None] * x[:, None] / 2, _SPINS) / 2 ** (n / 2)
        case "ZZFeatureMap":
            # In spins, a bit is (1 - s) / 2 and the parity of two is (1 - s s') / 2.
            pairs = ((math.pi - x)[:, :, None] * (math.pi - x)[:, None]).triu(1)
            diagonal = _diagonal(-x, -pairs, _SPINS, x.sum(1, keepdim=True) + pairs.sum((1, 2))[:, None])
            return diagonal * _hadamards(diagonal / 2 ** (n / 2), n)
    raise ValueError(f"no reference for {encoding}")


def circuit_expectations(x: Tensor, w: Tensor, shape: str = REFERENCE) -> Tensor:
    """Return the read-out of one of the circuits in `circuit_shapes`."""
    n = x.shape[1]
    index = torch.arange(2**n, device=x.device)
    state = (index == 0).to(torch.complex128).expand(len(x), -1)
    if shape in (REFERENCE, IN_JAX, XYZ, WORDS):
        state = _reference_model(state, index, x, w)
    else:
        for gate in circuit_shapes.gates(shape, x, w):
            state = _gate(state, index, *gate)
    if shape in (XYZ, WORDS):
        sums = circuit_shapes.observables(shape, n)
        images = (sum(factor * _pauli(state, index, word) for word, factor in terms.items()) for terms in sums)
        return torch.stack([(state.conj() * image).real.sum(1) for image in images], 1)
    squares = torch.view_as_real(state).square().sum(2)
    return torch.stack([(squares * (1 - 2 * (index >> k & 1))).sum(1) for k in range(n)], 1)


def _reference_model(state: Tensor, index: Tensor, x: Tensor, w: Tensor) -> Tensor:
    """Apply layers of RY(x_k) and Rot(w_k) on each qubit k, and CNOTs in a ring."""
    n = x.shape[1]
    for layer in w:
        # The upper and lower halves of each qubit's matrix, which does its four rotations in turn.
        zero, one = torch.eye(2, dtype=torch.complex128, device=x.device)
        zero, one = _rz(*_ry(zero, one, x), layer[:, 0])
        zero, one = _rz(*_ry(zero, one, layer[:, 1]), layer[:, 2])
        for k in range(n):
            # Transforms the lowest bit and moves it to the top.
            low, high = state.unflatten(1, (-1, 2)).unbind(2)
            state = torch.cat([low * half[:, k, :1] + high * half[:, k, 1:] for half in (zero, one)], 1)
        for k in range(n):
            state = _gate(state, index, "cx", (), (k, (k + 1) % n))
    return state


def _gate(state: Tensor, index: Tensor, name: str, angles: tuple[Tensor, ...], qubits: tuple[int, ...]) -> Tensor:
    """Apply cx, h, p, or a rotation about the Pauli word that its name ends in, such as ry, rxx or crz."""
    first = index >> qubits[0] & 1
    if name == "cx":
        return state.index_select(1, index ^ first << qubits[1])
    if name == "h":
        return sum(_pauli(state, index, ((letter, qubits[0]),)) for letter in "XZ") / 2**0.5
    angle, is_controlled = angles[0].reshape(-1, 1), name.startswith("c")
    if name == "p":
        return torch.where(first == 1, torch.complex(angle.cos(), angle.sin()) * state, state)
    word = tuple(zip(name.lstrip("cr").upper(), qubits[is_controlled:], strict=True))
    turned = (angle / 2).cos() * state - 1j * (angle / 2).sin() * _pauli(state, index, word)
    return torch.where(first == 1, turned, state) if is_controlled else turned


def _pauli(state: Tensor, index: Tensor, word: circuit_shapes.Word) -> Tensor:
    for letter, k in word:
        if letter != "X":
            state = torch.where(index >> k & 1 == 1, -state, state)
        if letter != "Z":
            state = state.unflatten(1, (-1, 2, 1 << k)).flip(2).flatten(1)
        if letter == "Y":
            state = 1j * state
    return state


def _ry(zero: Tensor, one: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = (angles[..., None] / 2).cos(), (angles[..., None] / 2).sin()
    return cos * zero - sin * one, sin * zero + cos * one


def _rz(zero: Tensor, one: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    phase = torch.complex((angles[..., None] / 2).cos(), (angles[..., None] / 2).sin())
    return phase.conj() * zero, phase * one


def _product(zero: Tensor, one: Tensor) -> Tensor:
    state = torch.ones_like(zero[:, :1])
    for k in range(zero.shape[1]):
        state = torch.cat([state * zero[:, k, None], state * one[:, k, None]], 1)
    return state


def _diagonal(linear: Tensor, pairs: Tensor, values: tuple[int, int], constant: Tensor | float = 0) -> Tensor:
    """Return exp(i (constant + Σ linear_k v_k + Σ_{j<k} pairs_jk v_j v_k)), where v_k is `values[bit k]`."""
    theta, fields = torch.zeros_like(linear[:, :1]) + constant, linear[:, :, None]
    for k in range(linear.shape[1]):
        theta = torch.cat([theta + value * fields[:, 0] for value in values], 1)
        fields = torch.cat([fields[:, 1:] + value * pairs[:, k, k + 1 :, None] for value in values], 2)
    return torch.complex(theta.cos(), theta.sin())


def _hadamards(state: Tensor, n: int) -> Tensor:
    for _ in range(n):
        # Transforms the lowest bit and moves it to the top.
        zero, one = state[:, 0::2], state[:, 1::2]
        state = torch.cat([zero + one, zero - one], 1)
    return state / 2 ** (n / 2)
