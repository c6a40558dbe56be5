"""What the operators do with real tensors, and the shapes that they give the compiler.

Their options are, in order: whether the first axis of `weights` counts the rows, the number of qubits, the encoding's
spec, the read-out's spec or "" for states, and the precision. The last argument is what `_seeds.py` makes, if the
read-out is drawn.
"""

import functools
from typing import Any, TypeAlias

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
_Options: TypeAlias = tuple[bool, int, str, str, str]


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
    return call_for(x, weights, by_row, num_qubits, spec, readout, precision).forward(x, weights, check, seeds)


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
    call = call_for(x, weights, by_row, num_qubits, spec, readout, precision)
    if of_x:
        call.refuse_discrete_rows()
    grad_x, grad_weights = call.backward(grad, x, weights, of_x, of_weights, seeds)
    grad_x = x.new_empty(0) if grad_x is None else grad_x
    return grad_x, x.new_empty(0, dtype=_REAL_DTYPES[precision]) if grad_weights is None else grad_weights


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


class Call:
    """What follows from a call's shapes and options. Working that out takes as long as running a small batch."""

    def __init__(self, x: Tensor, encoding: _native.Encoding, options: _Options) -> None:
        self._by_row, num_qubits, _, readout, precision = self.options = options
        self._rows, self._width = rows_shape(x.shape, encoding.takes_column)
        if x.ndim > 2:
            check_flattened_width(x.shape, encoding, num_qubits)
        self._device_id = None if x.is_cpu else x.get_device()
        engine = _engine(self._device_id, precision)
        self._executable = encoding.compile(engine, num_qubits, self._width, parse_readout(readout), self._by_row)
        dtype, self._count = self._executable.output_layout()
        self._dtype = getattr(torch, dtype)
        self._real, self._complex = _REAL_DTYPES[precision], _STATE_DTYPES[precision]
        self._is_discrete = encoding.discrete_name is not None
        # For each direction, once it is known.
        self._workspace_bytes: list[int | None] = [None, None]

    def refuse_discrete_rows(self) -> None:
        """Refuse the gradient of rows that only choose a basis state."""
        if self._is_discrete:
            refuse_discrete_rows(self.options[2])

    def forward(self, x: Tensor, weights: Tensor | None, check: bool, seeds: Tensor | None) -> Tensor:
        """As `run`."""
        out = self._new(x, self._count, self._dtype)
        if self._rows:
            rows, flat = _capsule(x), None if weights is None else _capsule(self._flat(weights))
            stream, workspace = self._stream_and_workspace(x, False)
            self._executable.run(rows, flat, to_dlpack(out), stream, check, _seeds(seeds), workspace)
        return out

    def backward(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, of_x: bool, of_weights: bool, seeds: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """As `run_backward`, with None for a gradient that is not asked for."""
        grad_x, grad_weights = self._new(x, self._width, self._complex if x.is_complex() else self._real), None
        if of_weights and weights is not None:
            if self._device_id is None:
                check_room(weights.numel() * self._real.itemsize)
            grad_weights = x.new_empty(weights.shape, dtype=self._real)
        if self._rows:
            if not grad.is_contiguous():
                check_room_for_copy(grad, grad.itemsize)
                grad = grad.contiguous()
            inputs = _capsule(x), None if weights is None else _capsule(self._flat(weights)), _capsule(grad)
            outputs = to_dlpack(grad_x), None if grad_weights is None else to_dlpack(self._flat(grad_weights))
            self._executable.backward(*inputs, *outputs, *self._stream_and_workspace(x, True), _seeds(seeds), 0, of_x)
        elif grad_weights is not None:
            grad_weights.zero_()
        if weights is not None and grad_weights is not None:
            grad_weights = _like(grad_weights, weights)
        return _like(grad_x, x) if of_x else None, grad_weights

    def _stream_and_workspace(self, x: Tensor, backward: bool) -> tuple[int, object | None]:
        if self._device_id is None:
            return 0, None
        if (size := self._workspace_bytes[backward]) is None:
            size = self._workspace_bytes[backward] = self._executable.workspace_bytes(self._rows, backward)
        return torch_stream(self._device_id) or 0, to_dlpack(x.new_empty(size, dtype=torch.uint8)) if size else None

    def _new(self, x: Tensor, width: int, dtype: torch.dtype) -> Tensor:
        if self._device_id is None:
            check_room(self._rows * width * dtype.itemsize)
        # torch reads separate sizes sooner than a tuple.
        return x.new_empty(self._rows, width, dtype=dtype)

    def _flat(self, weights: Tensor) -> Tensor:
        if not self._by_row:
            return weights.flatten()
        return weights if weights.ndim == 2 else weights.reshape(len(weights), -1)


def call_for(
    x: Tensor, weights: Tensor | None, by_row: bool, num_qubits: int, spec: str, readout: str, precision: str
) -> Call:
    """Return what runs tensors of these shapes, or refuse them."""
    device = x.device
    if x.layout is not torch.strided or not (x.is_cuda or x.is_cpu):
        raise InvalidInputError(f"x must be a dense tensor on the CPU or a CUDA device, got {x.layout} on {device}")
    if weights is not None and weights.device != device:
        raise InvalidInputError(f"the weights are on {weights.device}, but x is on {device}")
    held, key = held_spec(spec), (x.shape, device, by_row, num_qubits, readout, precision)
    call: Call | None = held.calls.get(key)
    if call is None:
        if len(held.calls) >= _MOST_CALLS:
            held.calls.clear()
        call = held.calls[key] = Call(x, held.encoding, (by_row, num_qubits, held.text, readout, precision))
    return call


def _seeds(seeds: Tensor | None) -> object:
    return 0 if seeds is None else to_dlpack(seeds.contiguous())


def _like(gradient: Tensor, tensor: Tensor) -> Tensor:
    if gradient.ndim != tensor.ndim:
        gradient = gradient.view(tensor.shape)
    return gradient if gradient.dtype is tensor.dtype else gradient.to(tensor.dtype)


# The core opens a GPU in the relaxed capture mode, so the first call may come inside a CUDA graph capture.
_engine = functools.cache(_native.Engine)


def _capsule(tensor: Tensor) -> object:
    # Compiled code may skip the dispatcher's resolution of conjugated views, which `readable` makes up for.
    return to_dlpack(readable(tensor))
