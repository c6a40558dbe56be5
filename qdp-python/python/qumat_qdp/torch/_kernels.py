"""What the operators do with real tensors, and the shapes that they give the compiler.

Their options are, in order: whether the first axis of `weights` counts the rows, the number of qubits, the encoding's
spec, the read-out's spec or "" for states, and the precision.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from qumat_qdp import _native
from qumat_qdp._arrays.sequences import check_flattened_width
from qumat_qdp._arrays.sizes import check_room, check_room_for_copy, rows_shape
from qumat_qdp._arrays.streams import torch_stream
from qumat_qdp._arrays.tensors import readable
from qumat_qdp._circuits.readouts import parse_readout
from qumat_qdp._encodings import parse_spec, refuse_discrete_rows
from qumat_qdp._errors import InvalidInputError

_STATE_DTYPES = {"float32": torch.complex64, "float64": torch.complex128}
_REAL_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def run(
    x: Tensor,
    weights: Tensor | None,
    by_row: bool,
    num_qubits: int,
    spec: str,
    readout: str,
    precision: str,
    check: bool,
) -> Tensor:
    """Return the states of the rows, or what is read out of them."""
    encoding = parse_spec(spec)
    rows, width = rows_shape(x.shape, encoding.takes_column)
    if x.ndim > 2:
        check_flattened_width(x.shape, encoding, num_qubits)
    engine, stream = _engine_and_stream(x, precision)
    stages = _stages(x, weights if rows else None, by_row, readout)
    _, count = encoding.output_layout(num_qubits, width, precision, stages)
    out = _new(x, (rows, count), (_REAL_DTYPES if readout else _STATE_DTYPES)[precision])
    if rows:
        workspace = None if x.is_cpu else _workspace(x, engine, rows, width, num_qubits, encoding, False, stages)
        engine.encode_into(_capsule(x), num_qubits, encoding, to_dlpack(out), stream, check, stages, workspace)
    return out


def run_backward(
    grad: Tensor,
    x: Tensor,
    weights: Tensor | None,
    by_row: bool,
    num_qubits: int,
    spec: str,
    readout: str,
    precision: str,
    of_x: bool,
    of_weights: bool,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `x` and `weights`. One that is not asked for is empty."""
    if of_x:
        refuse_discrete_rows(spec)
    encoding = parse_spec(spec)
    rows, width = rows_shape(x.shape, encoding.takes_column)
    engine, stream = _engine_and_stream(x, precision)
    grad_x = _new(x, (rows, width), (_STATE_DTYPES if x.is_complex() else _REAL_DTYPES)[precision])
    wanted = weights if of_weights else None
    grad_weights = _new(x, (0,) if wanted is None else wanted.shape, _REAL_DTYPES[precision])
    if rows:
        stages = _stages(x, weights, by_row, readout)
        workspace = _workspace(x, engine, rows, width, num_qubits, encoding, True, stages)
        if not grad.is_contiguous():
            check_room_for_copy(grad, grad.itemsize)
            grad = grad.contiguous()
        flat = None if wanted is None else to_dlpack(_flat(grad_weights, by_row))
        engine.backward(
            _capsule(x), num_qubits, encoding, _capsule(grad), to_dlpack(grad_x), workspace, stream, stages, flat
        )
    else:
        grad_weights.zero_()
    return _like(grad_x, x) if of_x else x.new_empty(0), grad_weights if wanted is None else _like(grad_weights, wanted)


def run_shape(x: Tensor, weights: Tensor | None, *options: Any) -> Tensor:
    """Return an empty tensor like the result of `run`."""
    _, num_qubits, spec, readout, precision, _ = options
    encoding = parse_spec(spec)
    rows, _ = rows_shape(x.shape, encoding.takes_column)
    if not readout:
        return x.new_empty((rows, 1 << num_qubits), dtype=_STATE_DTYPES[precision])
    # The rows' own width may be symbolic.
    stages = None, parse_readout(readout), 0
    _, count = encoding.output_layout(num_qubits, encoding.full_width(num_qubits), precision, stages)
    return x.new_empty((rows, count), dtype=_REAL_DTYPES[precision])


def run_backward_shapes(grad: Tensor, x: Tensor, weights: Tensor | None, *options: Any) -> tuple[Tensor, Tensor]:
    """Return empty tensors like the results of `run_backward`."""
    precision, of_x, of_weights = options[-3:]
    grad_x = x.new_empty(x.shape if of_x else 0)
    if of_weights and weights is not None:
        return grad_x, weights.new_empty(weights.shape)
    return grad_x, x.new_empty(0, dtype=_REAL_DTYPES[precision])


def _stages(x: Tensor, weights: Tensor | None, by_row: bool, readout: str) -> Any:
    if weights is None:
        return (None, parse_readout(readout), 0) if readout else None
    if weights.device != x.device:
        raise InvalidInputError(f"the weights are on {weights.device}, but x is on {x.device}")
    return _capsule(_flat(weights, by_row)), parse_readout(readout) if readout else None, 0


def _flat(weights: Tensor, by_row: bool) -> Tensor:
    return weights.reshape(len(weights), -1) if by_row else weights.flatten()


def _like(gradient: Tensor, tensor: Tensor) -> Tensor:
    if gradient.ndim != tensor.ndim:
        gradient = gradient.view(tensor.shape)
    return gradient if gradient.dtype is tensor.dtype else gradient.to(tensor.dtype)


def _workspace(x: Tensor, engine: _native.Engine, *call: Any) -> object | None:
    size = engine.workspace_bytes(*call)
    return to_dlpack(_new(x, (size,), torch.uint8)) if size else None


def _new(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    if x.is_cpu:
        check_room(math.prod(shape) * dtype.itemsize)
    return x.new_empty(shape, dtype=dtype)


def _engine_and_stream(x: Tensor, precision: str) -> tuple[_native.Engine, int]:
    if x.layout != torch.strided or not (x.is_cuda or x.is_cpu):
        raise InvalidInputError(f"x must be a dense tensor on the CPU or a CUDA device, got {x.layout} on {x.device}")
    if x.is_cpu:
        return _engine(None, precision), 0
    device_id = x.get_device()
    return _engine(device_id, precision), torch_stream(device_id) or 0


# The core opens a GPU in the relaxed capture mode, so the first call may come inside a CUDA graph capture.
_engine = functools.cache(_native.Engine)


def _capsule(tensor: Tensor) -> object:
    # Compiled code may skip the dispatcher's resolution of conjugated views, which `readable` makes up for.
    return to_dlpack(readable(tensor))
