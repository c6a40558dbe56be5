"""Plain torch and plain JAX behind one interface, so that a peer is written once for both."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import wide_brickwork
from cases import Case
from circuit_expert import Array
from contenders import Call
from workloads.program import Ways
from workloads.simulator import FusedLayersInJax, Layers, LayersInJax, LayersInTorch

STEPS, RATE = 5, 0.05
PLAIN = ("torch", "JAX", "JAX, fused", "JAX on the CPU")
Function = Callable[..., Any]

_compilers = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
_compiling: list[Future] = []


def finish_compiling() -> None:
    """Wait for JAX's compiler, which would disturb any timing."""
    wait(_compiling)


def descent(w: Tensor, loss: Callable[[], Tensor]) -> Call:
    """Return a run of gradient descent from the present weights, which gives its last loss and gradient."""
    start, optimizer = w.detach().clone(), torch.optim.SGD([w], lr=RATE)

    def train() -> tuple[Tensor, Tensor]:
        w.detach().copy_(start)
        for _ in range(STEPS):
            optimizer.zero_grad()
            value = loss()
            value.backward()
            optimizer.step()
        return value.detach(), w.grad

    return train


class Library:
    """Arrays are given in NumPy, and are used in single precision."""

    xp: Any
    array: Callable[[np.ndarray], Array]
    layers: type[Layers]
    cones: type[wide_brickwork.Cones]

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def simulator(self, case: Case, **changes: Any) -> Layers:
        """Return a simulator on this library's device."""
        return self.layers(replace(case, backend=self.backend, **changes))

    def regression(self, model: Function, x: np.ndarray, w: np.ndarray, y: np.ndarray) -> Call:
        """Return the training of `model(x, w)` on its mean squared error."""
        return self.training(lambda w, x, y: self.squared_error(model(x, w), y), w, x, y)

    def on_host(self, function: Function, *examples: np.ndarray) -> Function:
        """Return a function from NumPy arrays like these to one."""
        compiled = self.compiled(function, *examples)
        return lambda *arrays: self.numpy(compiled(*map(self.argument, arrays)))


def _single(values: np.ndarray) -> np.ndarray:
    values = np.asarray(values)
    return values.astype(np.complex64 if np.iscomplexobj(values) else np.float32, copy=False)


class Torch(Library):
    """Eager torch."""

    xp, layers, cones = torch, LayersInTorch, wide_brickwork.ConesInTorch
    squared_error, vmap = staticmethod(torch.nn.functional.mse_loss), staticmethod(torch.vmap)

    def array(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(_single(values), device=self.backend)

    argument = constant = array

    def table(self, values: np.ndarray) -> Tensor:
        """Return a constant that keeps its type."""
        return torch.as_tensor(values, device=self.backend)

    def draws(self, shares: Tensor, shots: int) -> Tensor:
        """Return outcomes for each row of probabilities."""
        return torch.multinomial(shares, shots, replacement=True)

    def counts(self, shares: Tensor, shots: int) -> Tensor:
        """Return a binomial draw for each probability."""
        return torch.binomial(torch.full_like(shares, shots), shares)

    def numpy(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def compiled(self, function: Function, *_: np.ndarray) -> Function:
        return function

    def call(self, function: Function, *arrays: np.ndarray) -> Call:
        """Return the call of a function, with its arguments already on the device."""
        return functools.partial(function, *map(self.array, arrays))

    def training(self, loss: Function, start: np.ndarray, *data: np.ndarray) -> Call:
        """Return a run of gradient descent on `loss(w, *data)`."""
        w = self.array(start).clone().requires_grad_()
        return descent(w, functools.partial(loss, w, *map(self.array, data)))

    def layer_regression(self, layer: torch.nn.Module, x: np.ndarray, y: np.ndarray) -> Call:
        """Return the training of a module with one parameter."""
        (w,), x, y = layer.to(self.backend).parameters(), self.array(x), self.array(y)
        return descent(w, lambda: self.squared_error(layer(x), y))

    def with_curvature(self, function: Function, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values and the second derivatives of a function of each entry."""
        t = t.detach().requires_grad_()
        values = function(t)
        (slopes,) = torch.autograd.grad(values.sum(), t, create_graph=True)
        return values, torch.autograd.grad(slopes.sum(), t, create_graph=True)[0]


class Jax(Library):
    """JAX under `jit`. Compiling starts at once, on other threads."""

    # The compiler puts these on the device.
    argument = constant = staticmethod(_single)
    numpy = table = staticmethod(np.asarray)

    def __init__(self, backend: str, is_fused: bool = False) -> None:
        import jax

        super().__init__(backend)
        self.jax, self.xp, self.vmap, self.device = jax, jax.numpy, jax.vmap, jax.devices(backend)[0]
        self.layers = FusedLayersInJax if is_fused else LayersInJax
        self.cones = wide_brickwork.FusedConesInJax if is_fused else wide_brickwork.ConesInJax

    def array(self, values: np.ndarray) -> Array:
        return self.jax.device_put(_single(values), self.device)

    def draws(self, shares: Array, shots: int) -> Array:
        sums = shares.cumsum(1)
        marks = self.jax.random.uniform(self._key(shares), (len(shares), shots)) * sums[:, -1:]
        return self.vmap(functools.partial(self.xp.searchsorted, method="scan_unrolled"))(sums, marks)

    def counts(self, shares: Array, shots: int) -> Array:
        return self.jax.random.binomial(self._key(shares), shots, shares)

    def _key(self, array: Array) -> Array:
        """A constant key would let the compiler make the draws."""
        return self.jax.random.key(self.jax.lax.bitcast_convert_type(array.ravel()[0], np.uint32))

    def squared_error(self, values: Array, targets: Array) -> Array:
        return ((values - targets) ** 2).mean()

    def compiled(self, function: Function, *examples: np.ndarray) -> Function:
        # The default on a GPU is TF32, which keeps three digits.
        with self.jax.default_matmul_precision("highest"), self.jax.default_device(self.device):
            lowered = self.jax.jit(function).lower(*map(self.array, examples))
        _compiling.append(future := _compilers.submit(lowered.compile))
        return lambda *arrays: future.result()(*arrays)

    def call(self, function: Function, *arrays: np.ndarray) -> Call:
        compiled, arguments = self.compiled(function, *arrays), [*map(self.array, arrays)]
        return lambda: self.jax.block_until_ready(compiled(*arguments))

    def training(self, loss: Function, start: np.ndarray, *data: np.ndarray) -> Call:
        def update(w: Array, *data: Array) -> tuple[Array, Array, Array]:
            value, gradient = self.jax.value_and_grad(loss)(w, *data)
            return w - RATE * gradient, value, gradient

        step, (first, *arguments) = self.compiled(update, start, *data), map(self.array, (start, *data))

        def train() -> list[Array]:
            w = first
            for _ in range(STEPS):
                w, *results = step(w, *arguments)
            return self.jax.block_until_ready(results)

        return train

    def with_curvature(self, function: Function, t: Array) -> tuple[Array, Array]:
        ones = self.xp.ones_like(t)
        (values, _), (_, curvatures) = self.jax.jvp(lambda t: self.jax.jvp(function, (t,), (ones,)), (t,), (ones,))
        return values, curvatures


def plain(case: Case, peer: Callable[[Library], Call], has_gates: bool = True, is_small: bool = False) -> Ways:
    """Return a peer's ways.

    Args:
        case: The program's size.
        peer: Sets up in a library, and returns the call.
        has_gates: Whether the peer applies gates, which JAX has two ways to do. On a CPU, XLA's fused sums lose to
            matrix products in all but the smallest states.
        is_small: Whether the work starts and ends on the host, and may be quicker there than on a GPU.
    """
    on_gpu, fuses = case.backend == "cuda", has_gates and case.qubits <= 4
    libraries = {"torch": lambda: Torch(case.backend), "JAX": lambda: Jax(case.backend, fuses and not on_gpu)}
    if on_gpu and has_gates:
        libraries["JAX, fused"] = lambda: Jax("cuda", is_fused=True)
    if on_gpu and is_small:
        libraries["JAX on the CPU"] = lambda: Jax("cpu", fuses)
    return {name: lambda make=make: peer(make()) for name, make in libraries.items()}
