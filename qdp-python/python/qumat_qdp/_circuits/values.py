"""The values of a circuit's weights."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from qumat_qdp._arrays.exchange import is_on_gpu, to_numpy
from qumat_qdp._arrays.tensors import is_torch_tensor, without_grad
from qumat_qdp._circuits.axes import Axes, side_by_side
from qumat_qdp._circuits.constants import refuse_if_traced
from qumat_qdp._encodings import CircuitBase, EncodingMethod
from qumat_qdp._errors import InvalidInputError


def weight_blocks(shapes: Mapping[str, tuple[int, ...]], values: Any, by_row: bool = False) -> list[Any]:
    """Return the values of each block, in the order of `shapes`, or refuse them.

    Arrays and tensors come back untouched, so that gradients reach them. Lists and numbers become NumPy arrays. With
    `by_row`, a block may have leading axes, which the caller must check.
    """
    if values is None:
        if shapes:
            raise InvalidInputError(f"the circuit's weights need values, of the shapes {dict(shapes)}")
        return []
    if not is_by_name(values):
        if not shapes:
            raise InvalidInputError("the circuit has no weights, but was given values for them")
        if len(shapes) > 1:
            raise InvalidInputError(f"the circuit has the weights {list(shapes)}: give their values in a dict by name")
        values = dict.fromkeys(shapes, values)
    names = list(values.keys())
    for name in names:
        if name not in shapes:
            raise InvalidInputError(f"the circuit has no weights named {name!r}, only {list(shapes)}")
    for name, shape in shapes.items():
        if name not in names:
            raise InvalidInputError(f"the weights {name!r}, of the shape {shape}, are missing")
    return [_block(name, shape, values[name], by_row) for name, shape in shapes.items()]


def is_by_name(values: Any) -> bool:
    """Return whether `values` maps names to blocks. A ParameterDict is no Mapping, and a pandas Series has keys."""
    # torch.compile fails to guard `hasattr` of a dict that is an argument.
    return isinstance(values, dict) or (hasattr(values, "keys") and not hasattr(values, "shape"))


def constant_blocks(method: EncodingMethod, values: Any, call: str) -> list[Any]:
    """As `weight_blocks` by row, for any encoding, and for a `call` that carries no gradients."""
    if isinstance(method, CircuitBase):
        blocks = [without_grad(block, call) for block in weight_blocks(method.weight_shapes, values, True)]
        refuse_if_traced(blocks, "use qumat_qdp.torch or qumat_qdp.jax")
        return blocks
    if values is not None:
        raise InvalidInputError(f"only a Circuit takes weights, and the encoding is {method!r}")
    return []


def joined(shapes: Mapping[str, tuple[int, ...]], blocks: list[Any], axes: Axes, may_stay_on_gpu: bool) -> Any:
    """As `side_by_side`, for constant blocks of any library."""
    if may_stay_on_gpu and all(map(is_on_gpu, blocks)):
        if len(blocks) == 1:
            return side_by_side(None, shapes, blocks, axes)
        if all(is_torch_tensor(block) and block.device == blocks[0].device for block in blocks):
            return side_by_side(sys.modules["torch"], shapes, [block.double() for block in blocks], axes)
    return side_by_side(np, shapes, [to_numpy(block).astype(np.float64) for block in blocks], axes)


def _block(name: str, shape: tuple[int, ...], block: Any, by_row: bool) -> Any:
    # A data frame has a shape, but no one dtype.
    if not (hasattr(block, "shape") and hasattr(block, "dtype")):
        refuse_if_traced(block, f"the weights {name!r} must be one array, passed as weights=")
        try:
            block = np.asarray(block)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidInputError(f"the weights {name!r} must be one array of the shape {shape}: {error}") from None
    leading = max(0, len(block.shape) - len(shape)) if by_row else 0
    if tuple(block.shape)[leading:] != shape:
        raise InvalidInputError(f"the weights {name!r} must have the shape {shape}, got {tuple(block.shape)}")
    if isinstance(block, np.ma.MaskedArray) and np.ma.is_masked(block):
        raise InvalidInputError(f"the weights {name!r} have masked values: fill them")
    # NumPy takes several microseconds to name a dtype.
    is_float = type(block) is np.ndarray and block.dtype.kind == "f"
    if not is_float and not str(block.dtype).removeprefix("torch.").lstrip("<>").startswith(("f", "bfloat", "i", "u")):
        raise InvalidInputError(f"the weights {name!r} must be real numbers, got the dtype {block.dtype}")
    return block
