"""How a result and its gradients change along a direction of the rows and weights.

Only differentiable operations are used, which gives the higher orders too.
"""

# mypy: allow-untyped-calls

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qumat_qdp import _tangents
from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._circuits.readouts import is_complex
from qumat_qdp._encodings import parse_spec

# `vectorize=True` in torch.autograd.functional cannot batch some of NumPy's names, nor `detach`.
_FUNCTIONS = {name: getattr(torch, name) for name in ("abs", "amax", "conj", "real", "sqrt", "sum", "zeros_like")}
_TORCH = _tangents.Arrays(
    types.SimpleNamespace(**_FUNCTIONS, concatenate=torch.cat, broadcast_to=Tensor.expand), torch.no_grad()(torch.clone)
)


@dataclass(frozen=True)
class Direction:
    """A direction at a call, with the differentiable forward and backward calls and the options after their tensors."""

    dx: Tensor | None
    dweights: Tensor | None
    forward: Callable[..., Tensor]
    backward: Callable[..., tuple[Tensor, Tensor]]
    seeds: Tensor | None
    by_row: bool
    num_qubits: int
    spec: str
    readout: str
    precision: str

    def change(self, x: Tensor, weights: Tensor | None) -> Tensor:
        """Return the derivative of the call's result."""
        real = getattr(torch, self.precision)
        result: Tensor = self._along(self.forward, x, weights, False)
        return self._with_bad_rows(result.to(real.to_complex() if is_complex(self.readout) else real), x, weights)

    def change_of_gradients(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, of_x: bool, of_weights: bool
    ) -> list[Tensor | None]:
        """Return the derivatives of the gradients that are asked for, given the gradient of the result.

        Second derivatives are symmetric, so these are the gradients of `change`.
        """
        point = {"x": x, "weights": weights}
        wanted: Any = {
            name: point[name] for name, is_wanted in zip(point, (of_x, of_weights), strict=True) if is_wanted
        }
        if not wanted:
            return [None, None]
        if not self.readout or parse_spec(self.spec).amplitude_start(self.num_qubits):
            (grads,) = torch.func.vjp(lambda moved: self.change(**(point | moved)), wanted)[1](grad)
        else:
            # Here the change is one call on rows and weights that begin with these, so it need not be run forward.
            grad = self._with_bad_rows(grad, x, weights)
            joined = self._along(functools.partial(self.backward, grad), x, weights, of_x, of_weights)
            both = dict(zip(point, joined, strict=True))
            grads = {name: _first_columns(both[name], tensor) for name, tensor in wanted.items()}
        return [grads.get(name) for name in point]

    def _with_bad_rows(self, values: Tensor, x: Tensor, weights: Tensor | None) -> Tensor:
        """Return values in the result's shape, with NaN in the rows where the call itself gives it."""
        if not parse_spec(self.spec).refuses_finite_rows:
            return values
        options = self.by_row, self.num_qubits, self.spec, self.readout, self.precision, False, self.seeds
        result = self.forward(x.detach(), None if weights is None else weights.detach(), *options)
        # A factor, unlike a choice, also reaches the derivatives of these values.
        return values * (1 + 0 * result[:, :1].real)

    def _along(self, operator: Callable[..., Any], x: Tensor, weights: Tensor | None, *flags: bool) -> Any:
        def run(spec: str, num_qubits: int, rows: Tensor, weights: Tensor) -> Any:
            sets, size = weights.shape
            options = num_qubits, spec, self.readout, self.precision, *flags, self.seeds
            return operator(rows, weights if size else None, size > 0 and sets != 1, *options)

        count, width = rows_shape(x.shape, parse_spec(self.spec).takes_column)
        real = getattr(torch, self.precision)
        # An integer may be a basis index, which single precision would round.
        dtype = torch.promote_types(x.dtype, real if x.is_floating_point() or x.is_complex() else torch.float64)
        weights = x.new_empty(0, dtype=real) if weights is None else weights
        shape = (count, weights.shape[1:].numel()) if self.by_row else (1, weights.numel())
        rows, drows = (None if one is None else one.reshape(count, width).to(dtype) for one in (x, self.dx))
        flat, dflat = (None if one is None else one.reshape(shape) for one in (weights, self.dweights))
        return _tangents.along(_TORCH, run, (self.spec, self.num_qubits, self.readout), (rows, flat), (drows, dflat))


def _first_columns(joined: Tensor, like: Tensor) -> Tensor:
    return joined.narrow(1, 0, like.numel() // max(1, len(joined))).reshape(like.shape).to(like.dtype)
