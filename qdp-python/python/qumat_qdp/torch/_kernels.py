"""What the operators do with real tensors, and the shapes that they give the compiler.

Their options are, in order: whether the first axis of `weights` counts the rows, the number of qubits, the encoding's
spec, the read-out's spec or "" for states, and the precision. The last argument is what `_seeds.py` makes, if the
read-out is drawn.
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
from qumat_qdp._circuits.readouts import is_complex, parse_readout
from qumat_qdp._encodings import held_spec, parse_spec, refuse_discrete_rows
from qumat_qdp._errors import InvalidInputError

_STATE_DTYPES = {"float32": torch.complex64, "float64": torch.complex128}
_REAL_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_MOST_CALLS = 32


def run(
    x: Tensor,
    weights: Tensor | None,
    by_row: bool,
    num_qubits: int,
    spec: str,
    readout: str,
    precision: str,
    check: bool,
    seeds: Tensor | None,
) -> Tensor:
    """Return the states of the rows, or what is read out of them."""
    call = _call_for(x, weights, by_row, num_qubits, spec, readout, precision)
    out = call.new(x, call.shape, call.dtype)
    if call.rows:
        inputs = _capsule(x), _weights(weights, by_row)
        call.executable.run(*inputs, to_dlpack(out), call.stream(), check, _seeds(seeds), call.workspace(x, False))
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
    seeds: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `x` and `weights`. One that is not asked for is empty."""
    if of_x:
        refuse_discrete_rows(spec)
    call = _call_for(x, weights, by_row, num_qubits, spec, readout, precision)
    real = _REAL_DTYPES[precision]
    grad_x = call.new(x, (call.rows, call.width), _STATE_DTYPES[precision] if x.is_complex() else real)
    wanted = weights if of_weights else None
    grad_weights = call.new(x, (0,) if wanted is None else wanted.shape, real)
    if call.rows:
        if not grad.is_contiguous():
            check_room_for_copy(grad, grad.itemsize)
            grad = grad.contiguous()
        flat = None if wanted is None else to_dlpack(_flat(grad_weights, by_row))
        inputs, gradients = (_capsule(x), _weights(weights, by_row)), (_capsule(grad), to_dlpack(grad_x), flat)
        call.executable.backward(*inputs, *gradients, call.stream(), call.workspace(x, True), _seeds(seeds), 0, of_x)
    else:
        grad_weights.zero_()
    return _like(grad_x, x) if of_x else x.new_empty(0), grad_weights if wanted is None else _like(grad_weights, wanted)


def run_shape(x: Tensor, weights: Tensor | None, *options: Any) -> Tensor:
    """Return an empty tensor like the result of `run`."""
    _, num_qubits, spec, readout, precision = options[:5]
    encoding = parse_spec(spec)
    rows, _ = rows_shape(x.shape, encoding.takes_column)
    if not readout:
        return x.new_empty((rows, 1 << num_qubits), dtype=_STATE_DTYPES[precision])
    # The rows' own width may be symbolic.
    count = encoding.output_width(num_qubits, encoding.full_width(num_qubits), parse_readout(readout))
    return x.new_empty((rows, count), dtype=(_STATE_DTYPES if is_complex(readout) else _REAL_DTYPES)[precision])


def run_backward_shapes(grad: Tensor, x: Tensor, weights: Tensor | None, *options: Any) -> tuple[Tensor, Tensor]:
    """Return empty tensors like the results of `run_backward`."""
    precision, of_x, of_weights = options[4:7]
    grad_x = x.new_empty(x.shape if of_x else 0)
    if of_weights and weights is not None:
        return grad_x, weights.new_empty(weights.shape)
    return grad_x, x.new_empty(0, dtype=_REAL_DTYPES[precision])


class _Call:
    """What follows from a call's shapes and options. Working that out takes as long as running a small batch."""

    def __init__(
        self, x: Tensor, by_row: bool, num_qubits: int, encoding: _native.Encoding, readout: str, precision: str
    ) -> None:
        self.rows, self.width = rows_shape(x.shape, encoding.takes_column)
        if x.ndim > 2:
            check_flattened_width(x.shape, encoding, num_qubits)
        self._device_id = None if x.is_cpu else x.get_device()
        engine = _engine(self._device_id, precision)
        self.executable = encoding.compile(engine, num_qubits, self.width, parse_readout(readout), by_row)
        dtype, count = self.executable.output_layout()
        self.shape, self.dtype = (self.rows, count), getattr(torch, dtype)

    def stream(self) -> int:
        return 0 if self._device_id is None else torch_stream(self._device_id) or 0

    def workspace(self, x: Tensor, backward: bool) -> object | None:
        size = 0 if self._device_id is None else self.executable.workspace_bytes(self.rows, backward)
        return to_dlpack(self.new(x, (size,), torch.uint8)) if size else None

    def new(self, x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        if self._device_id is None:
            check_room(math.prod(shape) * dtype.itemsize)
        return x.new_empty(shape, dtype=dtype)


def _call_for(
    x: Tensor, weights: Tensor | None, by_row: bool, num_qubits: int, spec: str, readout: str, precision: str
) -> _Call:
    device = x.device
    if x.layout is not torch.strided or not (x.is_cuda or x.is_cpu):
        raise InvalidInputError(f"x must be a dense tensor on the CPU or a CUDA device, got {x.layout} on {device}")
    if weights is not None and weights.device != device:
        raise InvalidInputError(f"the weights are on {weights.device}, but x is on {device}")
    held, key = held_spec(spec), (x.shape, device, by_row, num_qubits, readout, precision)
    call: _Call | None = held.calls.get(key)
    if call is None:
        if len(held.calls) >= _MOST_CALLS:
            held.calls.clear()
        call = held.calls[key] = _Call(x, by_row, num_qubits, held.encoding, readout, precision)
    return call


def _weights(weights: Tensor | None, by_row: bool) -> object:
    return None if weights is None else _capsule(_flat(weights, by_row))


def _seeds(seeds: Tensor | None) -> object:
    return 0 if seeds is None else to_dlpack(seeds.contiguous())


def _flat(weights: Tensor, by_row: bool) -> Tensor:
    return weights.reshape(len(weights), -1) if by_row else weights.flatten()


def _like(gradient: Tensor, tensor: Tensor) -> Tensor:
    if gradient.ndim != tensor.ndim:
        gradient = gradient.view(tensor.shape)
    return gradient if gradient.dtype is tensor.dtype else gradient.to(tensor.dtype)


# The core opens a GPU in the relaxed capture mode, so the first call may come inside a CUDA graph capture.
_engine = functools.cache(_native.Engine)


def _capsule(tensor: Tensor) -> object:
    # Compiled code may skip the dispatcher's resolution of conjugated views, which `readable` makes up for.
    return to_dlpack(readable(tensor))
