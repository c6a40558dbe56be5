"""How a result and its gradients change along a direction of the rows and weights.

Each change is an exact, finite sum of first-order calls. Both are sums of a few sines and cosines in each gate's angle,
so the parameter-shift rule holds. They are at most quadratic in the start's amplitudes, so a central difference of any
width is exact. Only differentiable operations are used, which gives the higher orders too.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.func import vjp

from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._encodings import parse_spec
from qumat_qdp.torch._unrolled import Unrolled, unrolled

# A step holds a few tensors of about this many values.
_STEP_VALUES = 1 << 21


@dataclass(frozen=True)
class Operator:
    """The differentiable forward and backward calls, and the options that they take after their tensors."""

    forward: Callable[..., Tensor]
    backward: Callable[..., tuple[Tensor, Tensor]]
    by_row: bool
    num_qubits: int
    spec: str
    readout: str
    precision: str


def changes(
    op: Operator,
    like: Tensor,
    x: Tensor,
    weights: Tensor | None,
    dx: Tensor | None,
    dweights: Tensor | None,
    of_x: bool = False,
    of_weights: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Return the derivatives of the result, and of the gradients that are asked for, along `dx` and `dweights`.

    `like` has the result's shape and dtype. If a gradient is asked for, it is the gradient of the result.
    """
    count, width = rows_shape(x.shape, parse_spec(op.spec).takes_column)
    circuit = unrolled(op.spec, op.num_qubits, of_x or dx is not None)
    num_weights = 0 if weights is None else weights.shape[op.by_row :].numel()

    def as_rows(tensor: Tensor) -> Tensor:
        return tensor.reshape(count, width)

    def for_each_row(tensor: Tensor) -> Tensor:
        return tensor.reshape(count if op.by_row else 1, num_weights).expand(count, num_weights)

    values = {"feature": as_rows(x), "weight": x.real.new_empty(count, 0) if weights is None else for_each_row(weights)}
    directions = {} if dx is None else {"feature": as_rows(dx)}
    if dweights is not None:
        directions["weight"] = for_each_row(dweights)
    results, by_x, by_weights = [torch.zeros_like(like[:0])], [values["feature"][:0]], []
    step = max(1, _STEP_VALUES // (circuit.size + width + num_weights + like.shape[1]))
    for first in range(0, count, step):
        part = slice(first, first + step)
        point, direction = ({kind: _double(rows[part]) for kind, rows in both.items()} for both in (values, directions))
        result, grads = _changes_of_rows(op, circuit, point, direction, like[part], of_x or of_weights)
        results.append(result.to(like.dtype))
        if of_x:
            by_x.append(grads["feature"].to(x.dtype))
        if of_weights:
            by_weights.append(grads["weight"] if op.by_row else grads["weight"].sum(0, keepdim=True))
    change_by_x = torch.cat(by_x).view(x.shape) if of_x else None
    if weights is None or not of_weights:
        return torch.cat(results), change_by_x, None
    joined = torch.cat([_double(values["weight"][:0]), *by_weights])
    return (
        torch.cat(results),
        change_by_x,
        (joined if op.by_row else joined.sum(0)).to(weights.dtype).view(weights.shape),
    )


def _double(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _changes_of_rows(
    op: Operator,
    circuit: Unrolled,
    point: dict[str, Tensor],
    direction: dict[str, Tensor],
    like: Tensor,
    with_grads: bool,
) -> tuple[Tensor, dict[str, Tensor]]:
    def inputs_and_changes(point: dict[str, Tensor]) -> tuple[Any, Any]:
        # Only what moves is differentiated, as 0 times an infinite derivative is NaN.
        inputs, pull_back, *_ = vjp(lambda moved: circuit.inputs(*(point | moved).values()), _kinds(point, direction))
        # The pull-back of a pull-back pushes forward, and unlike forward mode it can be nested in anything.
        push_forward = vjp(pull_back, tuple(map(torch.zeros_like, inputs)))[1]
        return inputs, push_forward((direction,))[0]

    ((rows, angles), (drows, dangles)), pull_back, *_ = vjp(inputs_and_changes, point)

    def run(rows: Tensor, angles: Tensor) -> list[Tensor]:
        """Run stacks of rows and angles, with the shape (calls, rows, values)."""
        grad, count = like.repeat(len(rows), 1) if with_grads else None, len(rows) * len(like)
        # `vectorize=True` in torch.autograd.functional can batch `reshape`, but not `flatten`.
        flat = [stack.reshape(count, stack.shape[2]) for stack in (rows, angles)]
        results = _run_unnormalised(op, circuit, flat[0], flat[1], grad)
        return [result.reshape(len(rows), len(like), result.shape[1]) for result in results]

    here = [result[0] for result in run(rows[None], angles[None])]
    totals = [torch.zeros_like(result) for result in here]

    def add(results: list[Tensor], factors: Tensor) -> list[Tensor]:
        return [total + (factors[..., None] * result).sum(0) for total, result in zip(totals, results, strict=True)]

    shifts = circuit.shifts(set(direction), bool(op.readout))
    most = max(1, _STEP_VALUES // (rows.numel() + angles.numel() + like.numel()))
    for first in range(0, len(shifts), most):
        numbers, steps, factors = torch.tensor(shifts[first : first + most], dtype=torch.float64).to(like.device).T
        offsets = (numbers[:, None] == torch.arange(angles.shape[1], device=like.device)) * steps[:, None]
        results = run(rows.expand(len(steps), *rows.shape), angles + offsets[:, None])
        totals = add(results, factors[:, None] * dangles.T[numbers.long()])
    if circuit.makes_start and "feature" in direction:
        # A step of half the amplitudes' own length loses no digits, and cannot reach 0.
        length = _squared_norms(drows)
        length = torch.where(length > 0, length, 1).sqrt()
        move = drows / (2 * length)
        results = run(torch.stack([rows + move, rows - move]), angles.expand(2, *angles.shape))
        totals = add(results, torch.stack([length, -length])[..., 0])
    return totals[0], pull_back((tuple(totals[1:]), tuple(here[1:])))[0] if with_grads else {}


def _squared_norms(rows: Tensor) -> Tensor:
    return (rows.conj() * rows).real.sum(1, keepdim=True)


def _kinds(tensors: dict[str, Tensor], wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    return {kind: tensors[kind] for kind in wanted}


def _run_unnormalised(
    op: Operator, circuit: Unrolled, rows: Tensor, angles: Tensor, grad: Tensor | None
) -> list[Tensor]:
    """Return the result and, given `grad`, the gradients by the rows and angles, as if amplitudes kept their norm."""
    has_angles = angles.shape[1] > 0
    inputs = rows, angles if has_angles else None, has_angles, op.num_qubits, circuit.spec, op.readout, op.precision
    results = [_double(op.forward(*inputs, False))]
    if grad is not None:
        by_rows, by_angles = op.backward(grad, *inputs, circuit.makes_start, has_angles)
        results += [by_rows if circuit.makes_start else torch.zeros_like(rows), by_angles if has_angles else angles]
    if not circuit.makes_start:
        return results
    power, squares = 2 if op.readout else 1, _squared_norms(rows)
    if grad is not None:
        results[1] = results[1] + power * (grad.conj() * results[0]).real.sum(1, keepdim=True) / squares * rows
    return [result * squares ** (power / 2) for result in results]
