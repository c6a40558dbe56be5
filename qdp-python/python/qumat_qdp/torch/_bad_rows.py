"""Keeps the check of rows, and the place that its error names, under the compiler and the transforms of torch.func."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qumat_qdp._circuits.builder import run_while_tracing


def after_check(values: Tensor, checked: Tensor) -> Tensor:
    """Return `values`, in such a way that the compiler needs the call that gave `checked`, for their gradient too."""
    return values.masked_fill(checked.detach()[:1, :1].isnan().any(), 0)


@run_while_tracing
def graph_takes_gradients() -> bool:
    """Return whether the graph that is being compiled may return a gradient, and drop the forward pass behind it."""
    transforms = torch._C._functorch.get_interpreter_stack() or []
    is_in_grad = any(one.key() == torch._C._functorch.TransformType.Grad for one in transforms)
    return is_in_grad or getattr(torch._dynamo.config, "trace_autograd_ops", False)


class WithPlainTensors(torch.autograd.Function):
    """Calls a function that only raises, with tensors that no transform wraps. Under `vmap` it gets each batch."""

    @staticmethod
    def forward(function: Callable[..., None], *tensors: Tensor | None) -> Tensor:
        function(*tensors)
        return torch.empty(0)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *inputs: Any) -> tuple[Tensor, None]:
        for batch in range(info.batch_size):
            pairs = zip(inputs, axes, strict=True)
            WithPlainTensors.apply(*(one if axis is None else one.select(axis, batch) for one, axis in pairs))
        return torch.empty(0), None
