"""Takes an autograd function through the transforms of torch.func."""

# mypy: allow-untyped-calls

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch._C._functorch import TransformType, _add_batch_dim, _unwrap_batched, _unwrap_for_grad, _wrap_for_grad
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter as innermost_transform
from torch._functorch.utils import enable_single_level_autograd_function, unwrap_dead_wrappers
from torch.autograd import forward_ad

_QUICK = (TransformType.Grad, TransformType.Jvp, TransformType.Vmap)


def under_transforms(function: type[torch.autograd.Function], call: Callable[..., Any]) -> Callable[..., Any]:
    """Return a quicker `function.apply`, for use inside a transform. `call` is the same function outside that one.

    For each transform, torch's own inspects a signature, walks the arguments as trees and may define a class, which
    takes twenty times as long as a small batch.
    """

    class Qdp(torch.autograd.function._SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, *inputs: object) -> Any:
            function.setup_context(ctx, inputs, None)
            transform = innermost_transform()
            level = transform.level()
            outer = [_unwrap_for_grad(one, level) if isinstance(one, Tensor) else one for one in inputs]
            # Autograd turns both modes off here, but the outer transforms need them.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True), transform.lower():
                result = call(*outer)
            if isinstance(result, Tensor):
                return _wrap_for_grad(result, level)
            return tuple(_wrap_for_grad(one, level) for one in result)

        backward, jvp = staticmethod(function.backward), staticmethod(function.jvp)

    def batched(transform: Any, inputs: tuple[object, ...]) -> Any:
        level = transform.level()
        pairs = [_unwrap_batched(one, level) if isinstance(one, Tensor) else (one, None) for one in inputs]
        outer, axes = zip(*pairs, strict=True)
        with transform.lower():
            if all(axis is None for axis in axes):
                return call(*outer)
            result, axes = function.vmap(types.SimpleNamespace(batch_size=transform.batch_size()), axes, *outer)
        if isinstance(result, Tensor):
            return _add_batch_dim(result, axes, level)
        return tuple(one if k is None else _add_batch_dim(one, k, level) for one, k in zip(result, axes, strict=True))

    def apply(*inputs: object) -> Any:
        # Even in code that it has given up on, the compiler would try to trace the kernels.
        is_compiled = torch.compiler.is_compiling() or get_eval_frame_callback() is not None
        transform: Any = None if is_compiled else innermost_transform()
        if is_compiled or transform.key() not in _QUICK:
            return function.apply(*inputs)
        # What a transform saved for its backward pass may outlast it.
        inputs = unwrap_dead_wrappers(inputs)
        if transform.key() == TransformType.Vmap:
            return batched(transform, inputs)
        lifted = [transform._cptr.lift(one) if isinstance(one, Tensor) else one for one in inputs]
        with enable_single_level_autograd_function():
            return Qdp.apply(*lifted)  # type: ignore[attr-defined]

    return apply
