"""A call's rows, weights and precision, as the operator takes them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qumat_qdp._arguments import precision_name
from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._circuits.axes import Axes, check_weight_axes, kept_axes, side_by_side, weight_axes
from qumat_qdp._circuits.values import is_by_name, weight_blocks
from qumat_qdp._errors import InvalidInputError

_DOUBLE = (torch.float64, torch.complex128)


def operands(
    x: Any,
    weights: Any,
    shapes: Mapping[str, tuple[int, ...]],
    precision: str | None,
    row_width: int,
    takes_column: bool,
    reads_out: bool,
) -> tuple[Tensor, Tensor | None, bool, str, Axes]:
    """Return the rows, the weights as one tensor on their device, whether each row has its own, and the precision.

    `row_width` is 0 for a circuit that reads no row. The last value is the axes that a read-out keeps, if several.
    """
    if not isinstance(x, Tensor) and (x is not None or row_width):
        if x is None:
            raise InvalidInputError(
                "x must be a torch tensor, got NoneType: only a circuit that reads no row needs none"
            )
        raise InvalidInputError(f"x must be a torch tensor, got {type(x).__name__}: use torch.as_tensor, or QdpEngine")
    kept: Axes = ()
    if reads_out and x is not None and x.ndim > 2 and (kept := kept_axes(x.shape, row_width)):
        x = x.flatten(0, -2)
    if x is not None and _is_ready(weights, shapes, x):
        return x, weights, False, _precision_of(x, weights) if precision is None else precision_name(precision), kept
    is_named = is_by_name(weights)
    tensors = [block for block in (weights.values() if is_named else [weights]) if isinstance(block, Tensor)]
    if weights is not None and torch.compiler.is_compiling():
        weights = {name: _traceable(block) for name, block in weights.items()} if is_named else _traceable(weights)
    blocks = weight_blocks(shapes, weights, True)
    axes = weight_axes(shapes, blocks)
    if x is None:
        x = torch.empty((math.prod(axes), 0), dtype=torch.float32, device=tensors[0].device if tensors else None)
        kept = axes if reads_out and len(axes) > 1 else ()
    elif axes:
        check_weight_axes(shapes, blocks, rows_shape(x.shape, takes_column)[0], kept)
    precision = _precision_of(x, *tensors) if precision is None else precision_name(precision)
    if not blocks:
        return x, None, False, precision, kept
    blocks = [_beside(x, block) for block in blocks]
    if len(blocks) == 1 and len(axes) < 2:
        return x, blocks[0], len(axes) > 0, precision, kept
    # Promoting integers to a narrow float would round them, and autocast refuses to join some mixtures.
    if any(block.dtype != blocks[0].dtype for block in blocks):
        blocks = [block.double() for block in blocks]
    return x, side_by_side(torch, shapes, blocks, axes), len(axes) > 0, precision, kept


def _precision_of(*tensors: Tensor | None) -> str:
    for tensor in tensors:
        if tensor is not None and tensor.dtype in _DOUBLE:
            return "float64"
    return "float32"


def _is_ready(weights: Any, shapes: Mapping[str, tuple[int, ...]], x: Tensor) -> bool:
    """Return whether weights are of the usual kind, which needs no more checks. Those take as long as a small batch."""
    if not isinstance(weights, Tensor):
        return weights is None and not shapes
    return (
        [weights.shape] == [*shapes.values()]
        and weights.dtype.is_floating_point
        and weights.layout is torch.strided
        and weights.device == x.device
    )


def constant(value: Any) -> Any:
    """Return observables or qubits with fixed numbers. The compiler makes a number a variable once it changes."""
    if value is None or not torch.compiler.is_compiling():
        return value
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(value, dict):
        return {key: constant(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [constant(item) for item in value]
    return guard_scalar(value) if type(value) in (int, float) else value


def _traceable(block: Any) -> Tensor:
    # The compiler cannot read an array's dtype.
    return block if isinstance(block, Tensor) else torch.as_tensor(np.asarray(block))


def _beside(x: Tensor, block: Any) -> Tensor:
    if not isinstance(block, Tensor):
        # torch takes no array that is read-only, reversed or in the other byte order.
        return torch.as_tensor(np.array(block, np.float64), device=x.device)
    if block.layout != torch.strided:
        raise InvalidInputError(f"the weights must be dense tensors, got {block.layout}")
    if block.device == x.device:
        return block
    if not block.is_cpu:
        raise InvalidInputError(f"the weights are on {block.device}, but x is on {x.device}")
    return block.to(x.device)
