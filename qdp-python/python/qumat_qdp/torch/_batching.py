"""The rules for `vmap`, which make one call of all the batches' rows."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._encodings import parse_spec


def _stacked(tensor: Tensor, axis: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def _as_one_batch(x: Tensor, spec: str) -> tuple[Tensor, int]:
    """Return the rows of all the batches that are stacked in `x`, and how many each has."""
    rows, width = rows_shape(x.shape[1:], parse_spec(spec).takes_column)
    return x.reshape(x.shape[0] * rows, width), rows


def _for_each_row(weights: Tensor, by_row: bool, rows: int) -> Tensor:
    """Return the weights of each row of all the batches, given a stack of each batch's."""
    return (weights if by_row else _stacked(weights, None, rows).transpose(0, 1)).flatten(0, 1).contiguous()


def _with_all_seeds(options: Sequence[Any], axis: int | None, size: int) -> list[Any]:
    """Return the options, with the seeds of the rows of all the batches if they end in any."""
    if not isinstance(options[-1], Tensor):
        return list(options)
    return [*options[:-1], _stacked(options[-1], axis, size).flatten(0, 1)]


def run_batched(
    run: Callable[..., Tensor],
    info: Any,
    axes: Sequence[int | None],
    x: Tensor,
    weights: Tensor | None,
    by_row: bool,
    *options: Any,
) -> tuple[Tensor, int]:
    """Return the results of a stack of batches, and the axis that counts them."""
    flat, rows = _as_one_batch(_stacked(x, axes[0], info.batch_size), options[1])
    if weights is not None and (by_row or axes[1] is not None):
        weights, by_row = _for_each_row(_stacked(weights, axes[1], info.batch_size), by_row, rows), True
    result = run(flat, weights, by_row, *_with_all_seeds(options, axes[-1], info.batch_size))
    return result.unflatten(0, (info.batch_size, rows)), 0


def backward_batched(
    backward: Callable[..., Any],
    info: Any,
    axes: Sequence[int | None],
    grad: Tensor,
    x: Tensor,
    weights: Tensor | None,
    by_row: bool,
    *options: Any,
) -> tuple[tuple[Tensor, Tensor], tuple[int | None, int | None]]:
    """As `run_batched`, for the gradients."""
    size, (of_x, of_weights) = info.batch_size, options[4:6]
    x = _stacked(x, axes[1], size)
    flat, rows = _as_one_batch(x, options[1])
    # Each batch has its own gradient, even for weights that all share.
    spread = by_row or of_weights or axes[2] is not None
    if weights is not None and spread:
        weights = _for_each_row(_stacked(weights, axes[2], size), by_row, rows)
    grad = _stacked(grad, axes[0], size).flatten(0, 1)
    grad_x, grad_weights = backward(grad, flat, weights, spread, *_with_all_seeds(options, axes[-1], size))
    if of_weights:
        grad_weights = grad_weights.unflatten(0, (size, rows))
        grad_weights = grad_weights if by_row else grad_weights.sum(1, dtype=grad_weights.dtype)
    return (grad_x.view(x.shape) if of_x else grad_x, grad_weights), (0 if of_x else None, 0 if of_weights else None)
