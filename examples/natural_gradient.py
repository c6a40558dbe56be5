"""Finds the ground state of an Ising chain in a transverse field, by natural gradient and by plain descent.

Both start from the same weights and take steps of the same rate. Natural gradient first divides the gradient by the
circuit's metric, a quarter of its quantum Fisher matrix. The plot goes to natural_gradient.png. It needs matplotlib.
"""

import argparse
import math

import torch
from matplotlib.figure import Figure

from qumat_qdp import Circuit, weights
from qumat_qdp.torch import expectation, quantum_fisher

RATE, DAMPING = 0.02, 1e-3


def ansatz(qubits: int) -> Circuit:
    """Return layers that evolve under each of the ring's terms in turn, with an angle for each term."""
    circuit = Circuit(qubits)
    for qubit in range(qubits):
        circuit.h(qubit)
    for couplings, fields in weights(qubits // 2 + 1, 2, qubits):
        for qubit, angle in enumerate(couplings):
            circuit.rzz(angle, qubit, (qubit + 1) % qubits)
        for qubit, angle in enumerate(fields):
            circuit.rx(angle, qubit)
    return circuit


def energies(circuit: Circuit, values: torch.Tensor, steps: int, is_natural: bool) -> list[float]:
    """Return the energy before each step."""
    qubits, history = circuit.num_qubits, []
    hamiltonian = {word: -1 for k in range(qubits) for word in (f"Z{k} Z{(k + 1) % qubits}", f"X{k}")}
    for _ in range(steps):
        gradient, energy = torch.func.grad_and_value(
            lambda values: expectation(None, circuit, [hamiltonian], weights=values).sum()
        )(values)
        if is_natural:
            metric = quantum_fisher(None, circuit, weights=values)[0] / 4
            metric.diagonal().add_(DAMPING)
            gradient = torch.linalg.solve(metric, gradient.flatten()).view_as(values)
        values = values - RATE * gradient
        history.append(energy.item())
    return history


def main() -> None:
    """Print how far above the exact ground energy each method ends, and plot that for every step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--qubits", type=int, default=8)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    if options.qubits < 3 or options.steps < 1:
        parser.error("--qubits must be at least 3, and --steps at least 1")
    circuit, ground = ansatz(options.qubits), -2 / math.sin(math.pi / (2 * options.qubits))
    generator = torch.Generator().manual_seed(0)
    start = 0.1 * torch.randn(circuit.weight_shapes["weights"], generator=generator, dtype=torch.float64)

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name, is_natural in (("plain descent", False), ("natural gradient", True)):
        errors = [energy - ground for energy in energies(circuit, start.to(options.backend), options.steps, is_natural)]
        print(f"{name}: error {errors[-1]:.2e}")
        axes.semilogy(errors, label=name)
    axes.set(xlabel="step", ylabel="energy above the ground state", title=f"An Ising ring of {options.qubits} qubits")
    axes.legend()
    figure.savefig("natural_gradient.png")


if __name__ == "__main__":
    main()
