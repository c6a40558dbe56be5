"""What the benchmarks' results are checked against, in float64. This shares no code with QDP or with the peers.

It is written in torch so that a state of 28 qubits can be checked on the GPU, and gradients by autograd.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor

import circuit_shapes
from cases import FEATURE_MAPS, IN_JAX, REFERENCE, WORDS, XYZ

sys.path.append(str(Path(__file__).resolve().parents[1] / "testing"))
import oracle


def states(x: Tensor, n: int, encoding: str) -> Tensor:
    """Return the complex128 states of the rows `x`, by the tests' oracle."""
    if encoding not in FEATURE_MAPS:
        return oracle.tensor_states(x, n, encoding)
    # The import waits until here, as Mahout's package has the same name.
    from qumat_qdp import feature_maps

    return oracle.tensor_states(x, n, getattr(feature_maps, encoding)())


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
