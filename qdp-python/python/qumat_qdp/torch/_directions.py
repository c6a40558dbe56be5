"""How a result and its gradients change along a direction of the rows and weights.

Only differentiable operations are used, which gives the higher orders too.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from qumat_qdp import _tangents
from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._encodings import parse_spec

_TORCH = _tangents.Arrays(torch, Tensor.detach)


@dataclass(frozen=True)
class Direction:
    """A direction at a call, given by the differentiable forward call and the options that follow its tensors."""

    dx: Tensor | None
    dweights: Tensor | None
    forward: Callable[..., Tensor]
    by_row: bool
    num_qubits: int
    spec: str
    readout: str
    precision: str

    def change(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the derivative of the call's result."""
        count, width = rows_shape(x.shape, parse_spec(self.spec).takes_column)
        real = getattr(torch, self.precision)
        # An integer may be a basis index, which single precision would round.
        dtype = torch.promote_types(x.dtype, real if x.is_floating_point() or x.is_complex() else torch.float64)
        weights = x.new_empty(0, dtype=real) if weights is None else weights
        sets = (count, weights.shape[1:].numel()) if self.by_row else (1, weights.numel())
        rows, drows = (None if one is None else one.reshape(count, width).to(dtype) for one in (x, self.dx))
        flat, dflat = (None if one is None else one.reshape(sets) for one in (weights, self.dweights))
        call = self.spec, self.num_qubits, self.readout
        result: Tensor = _tangents.along(_TORCH, self._run, call, (rows, flat), (drows, dflat))
        return result.to(real if self.readout else real.to_complex())

    def changes(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, of_x: bool, of_weights: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Also return the derivatives of the gradients that are asked for, given the gradient of the result."""
        point = {"x": x, "weights": weights}
        wanted = {name: point[name] for name, is_wanted in zip(point, (of_x, of_weights), strict=True) if is_wanted}
        if not wanted:
            return self.change(x, weights), None, None
        # Second derivatives are symmetric, so the change of a gradient is the gradient of the change.
        result, pull_back, *_ = torch.func.vjp(lambda moved: self.change(**(point | moved)), wanted)
        (grads,) = pull_back(grad)
        return result, grads.get("x"), grads.get("weights")

    def _run(self, spec: str, num_qubits: int, rows: Tensor, weights: Tensor) -> Tensor:
        sets, count = weights.shape
        options = num_qubits, spec, self.readout, self.precision, False
        return self.forward(rows, weights if count else None, count > 0 and sets != 1, *options)
