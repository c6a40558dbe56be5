"""Solves a damped oscillator's equation with a circuit, and plots the result against the exact solution.

The equation is u'' + 2 δ u' + ω² u = 0, with u(0) = 1 and u'(0) = 0. The model sees no value of the solution: its
loss is how far it misses the equation at some times, which takes its second derivative. It needs torch and matplotlib.
"""

import argparse
import math
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from qumat_qdp import Circuit, QdpEngine, features, weights
from qumat_qdp.torch import QuantumLayer

DAMPING, FREQUENCY = 1.0, 10.0
QUBITS, LAYERS, TIMES = 3, 4, 64


def exact(t: Tensor) -> Tensor:
    """Return the solution."""
    turns = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return torch.exp(-DAMPING * t) * (torch.cos(turns * t) + DAMPING / turns * torch.sin(turns * t))


def oscillator() -> QuantumLayer:
    """Return a circuit that takes the time again in each layer, at rates that it learns."""
    (t,), circuit = features(1), Circuit(QUBITS)
    for rates, turns in zip(weights(LAYERS, QUBITS, name="rates"), weights(LAYERS, QUBITS, 3), strict=True):
        for k in range(QUBITS):
            circuit.ry(rates[k] * t, k).rot(*turns[k], k)
        for k in range(QUBITS):
            circuit.cx(k, (k + 1) % QUBITS)
    torch.manual_seed(0)
    first = {"rates": 2 + torch.rand(LAYERS, QUBITS), "weights": torch.rand(LAYERS, QUBITS, 3)}
    return QuantumLayer(circuit, [{"Z0": 1.5}], weights=first).double()


def loss_of(model: QuantumLayer, t: Tensor) -> Tensor:
    """Return how far the model misses the equation at the times `t`, and the conditions at the first of them."""
    u = model(t)
    (velocity,) = torch.autograd.grad(u.sum(), t, create_graph=True)
    (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
    residual = (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u
    return residual.square().mean() + ((u[0] - 1).square() + (velocity[0] / FREQUENCY).square()).sum()


def main() -> None:
    """Train, print the greatest error, and draw both curves."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--plot", type=Path, default=Path("oscillator.png"))
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    device = QdpEngine(backend=options.backend).backend

    model, t = oscillator().to(device), torch.linspace(0, 1, TIMES, dtype=torch.float64, device=device)[:, None]
    optimiser = torch.optim.LBFGS(model.parameters(), max_iter=options.steps, line_search_fn="strong_wolfe")

    def evaluated() -> Tensor:
        optimiser.zero_grad()
        loss = loss_of(model, t.detach().requires_grad_())
        loss.backward(inputs=[*model.parameters()])
        return loss

    start = time.perf_counter()
    optimiser.step(evaluated)
    print(f"loss {evaluated():.1e} after {time.perf_counter() - start:.1f} s on {device}")

    between = torch.linspace(0, 1, 401, dtype=torch.float64)[:, None]
    with torch.no_grad():
        found = model(between.to(device)).cpu()
    print(f"greatest error {(found - exact(between)).abs().max():.4f}")
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "t", "ylabel": "u"})
    axes.plot(between, exact(between), color="0.7", linewidth=4, label="exact")
    axes.plot(between, found, "--", label="circuit")
    axes.legend()
    figure.savefig(options.plot)
    print(f"drew both curves in {options.plot}")


if __name__ == "__main__":
    main()
