"""Every encoding in plain torch operations, for where the native module cannot load."""

import collections
import functools
import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._encodings import CircuitBase, EncodingMethod, spec_of
from qumat_qdp._errors import InvalidInputError


@dataclass(frozen=True)
class Form:
    """An encoding of some number of qubits."""

    name: str
    num_qubits: int
    values: Literal["vector", "unit vector", "angles", "basis"]
    width: int
    # From the checked result of `prepare`, in float64 or complex128, to states of a complex dtype.
    make: Callable[[Tensor, torch.dtype], Tensor]
    takes_fewer: bool = False
    padding: complex = 0
    # From rows to their gates' angles, where those are not the values themselves.
    prepare: Callable[[Tensor], Tensor] = lambda x: x

    def check_width(self, width: int) -> None:
        """Refuse rows of a width that this encoding cannot take."""
        if width == self.width or (self.takes_fewer and 0 < width < self.width):
            return
        if self.values.endswith("vector") and width > self.width:
            raise InvalidInputError(
                f"{width} values per row exceeds state vector size {self.width}: "
                f"use num_qubits={(width - 1).bit_length()}"
            )
        if (self.values, width) != ("basis", 1):
            raise InvalidInputError(f"{self.name} expects {self.width} values per row, got {width}")

    def states(self, x: Tensor, dtype: torch.dtype, numbers: Any = None) -> Tensor:
        """Encode the rows of a 2-D tensor. An error calls row i `numbers[i]`."""
        self.check_width(x.shape[1])
        if x.is_complex() and not self.values.endswith("vector"):
            raise InvalidInputError(f"{self.name} takes real values, got {x.dtype}")
        if x.is_cpu:
            # The states, as much again for the step before them, and a few copies of the rows.
            check_room(2 * len(x) * (dtype.itemsize << self.num_qubits) + 32 * x.numel())
        x = self._padded(x.to(torch.complex128 if x.is_complex() else torch.float64))
        prepared = self.prepare(x)
        self._check_values(x.detach(), prepared.detach(), range(len(x)) if numbers is None else numbers)
        return self.make(prepared, dtype)

    def _padded(self, x: Tensor) -> Tensor:
        if self.padding and x.shape[1] < self.width:
            return torch.cat([x, x.new_ones(len(x), self.width - x.shape[1]) * self.padding], dim=1)
        return x

    def _check_values(self, x: Tensor, angles: Tensor, numbers: Any) -> None:
        faults = {", column {column} is {value:g}: values must be finite": ~x.isfinite()}
        if self.values == "basis":
            size = 2**self.num_qubits if x.shape[1] == 1 else 2
            rule = f"a basis value must be a non-negative integer below {size}, and this one is out of range"
            faults[", column {column} is {value:.17g}: " + rule] = (x < 0) | (x >= size) | (x != x.round())
        elif self.values == "angles":
            overflows = ~angles.isfinite().all(1, keepdim=True)
            faults[" gives an angle that is not finite in float64, so scale the data down"] = overflows
        else:
            faults[" has zero norm: it needs a value other than 0 to be normalised"] = ~(x != 0).any(1, keepdim=True)
        if self.values == "unit vector":
            norms = torch.linalg.vector_norm(x, dim=1, keepdim=True)
            faults[" has a norm that is not 1: use normalize=True"] = (norms - 1).abs() > 1e-5 + 1e-10
        for row, kind in torch.stack([mask.any(1) for mask in faults.values()], dim=1).nonzero()[:1].tolist():
            message, mask = list(faults.items())[kind]
            column = int(mask[row].nonzero()[0])
            raise InvalidInputError(f"row {numbers[row]}" + message.format(column=column, value=x[row, column].item()))


def lower(encoding_method: EncodingMethod, n: int) -> Form:
    """Return an encoding's form for `n` qubits."""
    if isinstance(encoding_method, CircuitBase):
        raise InvalidInputError(
            "torch_ref and the loader's PyTorch backend cannot run a Circuit: use QdpEngine, qumat_qdp.torch, or the "
            "loader's backend 'rust'"
        )
    spec = spec_of(encoding_method)
    options: Any = json.loads(spec) if spec.startswith("{") else {"name": spec}
    name = options["name"]

    def product(qubit: Callable[[Tensor], tuple[Tensor, Tensor]], scale: float = 1) -> Form:
        return Form(name, n, "angles", n, lambda x, dtype: _product(*qubit(x), dtype), prepare=lambda x: scale * x)

    match name:
        case "amplitude" | "RawFeatureVector" | "AmplitudeEmbedding":
            padding = options.get("pad_with")
            pads = name == "amplitude" or padding is not None
            values: Any = "vector" if pads or options.get("normalize", True) else "unit vector"
            return Form(name, n, values, 2**n, lambda x, dtype: _normalised(x, n, dtype), pads, complex(*padding or ()))
        case "basis" | "BasisEmbedding":
            return Form(name, n, "basis", 1 if name == "basis" else n, lambda x, dtype: _basis(x, n, dtype))
        case "angle":
            return product(lambda x: (x.cos(), x.sin()))
        case "phase":
            return product(lambda x: _z_map(x, 1))
        case "iqp-z":
            return product(lambda x: ((1 + _turn(x)) / 2, (1 - _turn(x)) / 2))
        case "ZFeatureMap":
            return product(lambda x: _z_map(x, options["reps"]), options["alpha"])
        case "AngleEmbedding":
            axis = options["rotation"]
            return Form(name, n, "angles", n, lambda x, dtype: _product(*_rotations(x, n, axis), dtype), True)
        case "iqp":
            return Form(name, n, "angles", n * (n + 1) // 2, lambda x, dtype: _iqp(x, n, dtype))
        case "IQPEmbedding":
            pairs = [(n - 1 - j, n - 1 - k) for j, k in _pairs(options["pattern"], n)]
            make = functools.partial(_layers, pairs, 0.5, options["n_repeats"])
            return Form(name, n, "angles", n, make, prepare=lambda x: _with_products(x.flip(1), pairs, 0))
        case _:
            if n == 1:
                raise InvalidInputError("ZZFeatureMap needs at least 2 qubits: use ZFeatureMap for one")
            pairs = _pairs(options["entanglement"], n)
            make = functools.partial(_layers, pairs, 0, options["reps"])
            return Form(
                name, n, "angles", n, make, prepare=lambda x: options["alpha"] * _with_products(x, pairs, math.pi)
            )


def _turn(angles: Tensor) -> Tensor:
    return torch.complex(angles.cos(), angles.sin())


def _normalised(x: Tensor, n: int, dtype: torch.dtype) -> Tensor:
    parts = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x[..., None]
    # Scaling first keeps the squares from overflowing or vanishing.
    parts = parts / parts.detach().abs().amax((1, 2), keepdim=True)
    parts = (parts / parts.square().sum((1, 2), keepdim=True).sqrt()).to(dtype.to_real())
    return torch.view_as_complex(pad(parts, (0, 2 - parts.shape[2], 0, 2**n - parts.shape[1])).contiguous())


def _basis(x: Tensor, n: int, dtype: torch.dtype) -> Tensor:
    place_values = 2 ** torch.arange(x.shape[1], device=x.device).flip(0)
    indices = (x.long() * place_values).sum(1, keepdim=True)
    return torch.zeros(len(x), 2**n, dtype=dtype, device=x.device).scatter_(1, indices, 1)


def _product(zero: Tensor, one: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor product of the vectors (zero, one) in each column, with column 0 as the lowest bit."""
    states = torch.ones(len(zero), 1, dtype=dtype, device=zero.device)
    for qubit in torch.stack([zero.to(dtype), one.to(dtype)], dim=2).unbind(1):
        states = (qubit[:, :, None] * states[:, None]).flatten(1)
    return states


def _z_map(angles: Tensor, reps: int) -> tuple[Tensor, Tensor]:
    zero, one = torch.ones_like(angles), torch.zeros_like(angles)
    for _ in range(reps):
        zero, one = (zero + one) / math.sqrt(2), (zero - one) / math.sqrt(2) * _turn(angles)
    return zero, one


def _rotations(x: Tensor, n: int, axis: str) -> tuple[Tensor, Tensor]:
    half = pad(x, (0, n - x.shape[1])).flip(1) / 2
    if axis == "Z":
        return _turn(-half), torch.zeros_like(half)
    return half.cos(), half.sin() * (-1j if axis == "X" else 1)


def _hadamard(states: Tensor) -> Tensor:
    for bit in range(states.shape[1].bit_length() - 1):
        zero, one = states.reshape(len(states), -1, 2, 2**bit).unbind(2)
        states = torch.stack([zero + one, zero - one], dim=2).flatten(1)
    return states / math.sqrt(states.shape[1])


def _iqp(x: Tensor, n: int, dtype: torch.dtype) -> Tensor:
    turns, column = _turn(x), {pair: n + i for i, pair in enumerate(itertools.combinations(range(n), 2))}
    diagonal = torch.ones_like(turns[:, :1])
    for k in range(n):
        couplings = turns[:, [column[j, k] for j in range(k)]]
        when_set = turns[:, k, None] * _product(torch.ones_like(couplings), couplings, turns.dtype)
        diagonal = torch.cat([diagonal, diagonal * when_set], dim=1)
    return _hadamard((diagonal / 2 ** (n / 2)).to(dtype))


def _pairs(pattern: Any, n: int) -> list[tuple[int, int]]:
    if pattern == "full":
        return list(itertools.combinations(range(n), 2))
    if isinstance(pattern, str):
        return [*itertools.pairwise(range(n)), *[(n - 1, 0)] * (pattern in ("circular", "sca") and n > 2)]
    for (j, k), count in collections.Counter((min(pair), max(pair)) for pair in pattern).items():
        if k >= n:
            raise InvalidInputError(f"the pair ({j}, {k}) must name two different qubits from 0 to {n - 1}")
        if count > 255:
            raise InvalidInputError(f"the pair ({j}, {k}) is listed more than 255 times")
    return [(j, k) for j, k in pattern]


def _with_products(x: Tensor, pairs: list[tuple[int, int]], shift: float) -> Tensor:
    """The rows, followed by (x_j - shift)(x_k - shift) for each pair."""
    return torch.column_stack([x, *((x[:, j] - shift) * (x[:, k] - shift) for j, k in pairs)])


def _layers(pairs: list[tuple[int, int]], centre: float, repeats: int, angles: Tensor, dtype: torch.dtype) -> Tensor:
    """(D H)^repeats |0>, where D turns by angle * (b - centre) for each qubit's bit b and then each pair's parity b."""
    singles, couplings = angles.tensor_split([angles.shape[1] - len(pairs)], dim=1)
    if angles.is_cpu:
        # The diagonal, the states and the steps of their transform are all complex128.
        check_room(len(angles) * 64 << singles.shape[1])
    diagonal = _product(_turn(-centre * singles), _turn((1 - centre) * singles), torch.complex128)
    index = torch.arange(diagonal.shape[1], device=angles.device)
    for (j, k), angle in zip(pairs, couplings.unbind(1), strict=True):
        odd = ((index >> j) ^ (index >> k)) & 1 == 1
        diagonal = diagonal * torch.where(odd, _turn((1 - centre) * angle)[:, None], _turn(-centre * angle)[:, None])
    states = diagonal / math.sqrt(len(index))
    for _ in range(repeats - 1):
        states = diagonal * _hadamard(states)
    return states.to(dtype)
