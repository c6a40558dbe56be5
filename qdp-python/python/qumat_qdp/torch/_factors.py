"""The independent parts of rows' states, and their fidelities, in operations that autograd can follow."""

# mypy: allow-untyped-calls

import functools
from typing import Any

import torch
from torch import Tensor

from qumat_qdp._circuits.builder import run_while_tracing
from qumat_qdp._circuits.readouts import whole_density_spec
from qumat_qdp._gram.structure import Factor, Shape, as_real, inputs_of, rows_of
from qumat_qdp.torch import _ops
from qumat_qdp.torch._chains import overlaps

# A CUDA graph reads these whenever it is replayed.
_captured: dict[int, Tensor] = {}


def size_of(factor: Factor) -> int:
    """Return how many numbers a factor has for each row."""
    bits = 2 if factor.kind == "densities" else 1
    return sum([shape.members << bits * shape.num_qubits for shape in factor.shapes])


def inputs_beside(rows: Tensor, weights: Tensor | None, constants: tuple[float, ...]) -> Tensor:
    """Return `inputs_of` rows that may end in weights of their own, on their device and in float64."""
    shared = [] if weights is None else [weights.flatten().double()]
    shared += [_constant(constants, torch.float64, rows)] if constants else []
    inputs: Tensor = inputs_of(torch, rows if rows.is_complex() else rows.double(), shared)
    return inputs


def states_of(factor: Factor, shape: Shape, inputs: Tensor, precision: str, check: bool) -> Tensor:
    """Return the numbers of one of a factor's shapes, with its members side by side."""
    readout = _density_spec(shape.num_qubits) if factor.kind == "densities" else ""
    call = shape.num_qubits, shape.spec, readout, "float64" if factor.chain else precision, check
    states = _ops.run(rows_of(shape, inputs, _take), None, False, *call)
    states = states.view(inputs.shape[0], shape.members, states.shape[1])
    if factor.chain:
        states = states * _constant(shape.scales, torch.float64, inputs)[:, None]
    return (as_real(states) if readout else states).flatten(1)


def fidelities(factor: Factor, a: Tensor, b: Tensor | None, budget: int) -> list[Tensor]:
    """Return a tile for each of a factor's parts, or one for all of a chain. `b` is None for `a` with itself."""
    if factor.chain:
        return [squares(overlaps(a, b, factor.chain, budget))]
    a = a.unflatten(1, (factor.shapes[0].members, -1)).transpose(0, 1)
    b = a if b is None else b.unflatten(1, (factor.shapes[0].members, -1)).transpose(0, 1)
    return list((a.real @ b.real.mT if factor.kind == "densities" else squares(a @ b.mH)).unbind())


def squares(values: Tensor) -> Tensor:
    """Return the squared moduli, whose derivatives are right at 0 too."""
    real, imag = torch.view_as_real(values).unbind(-1)
    return torch.addcmul(real * real, imag, imag)


def _take(inputs: Tensor, columns: tuple[int, ...]) -> Tensor:
    # Unlike indexing, this adds the gradients of a column that is taken twice in a fixed order on both devices.
    return torch.nn.functional.embedding(_constant(columns, torch.int64, inputs), inputs.T).T


def _constant(values: tuple[Any, ...], dtype: torch.dtype, beside: Tensor) -> Tensor:
    if torch.compiler.is_compiling() or type(beside) not in (Tensor, torch.nn.Parameter):
        return torch.tensor(values, dtype=dtype, device=beside.device)
    tensor = _kept_constant(values, dtype, beside.device)
    if beside.is_cuda and torch.cuda.is_current_stream_capturing():
        _captured[id(tensor)] = tensor
    elif beside.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(beside.device))
    return tensor


@functools.lru_cache(1024)
def _kept_constant(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return torch.tensor(values, dtype=dtype, device=device)


@run_while_tracing
def _density_spec(num_qubits: int) -> str:
    return whole_density_spec(num_qubits)
