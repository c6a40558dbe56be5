"""Trains a variational circuit to classify handwritten digits, on states that the loader makes.

Each 8 x 8 image is amplitude-encoded in 6 qubits. Layers of RY and CNOT gates follow, and then 4 qubits are measured:
the likeliest of the outcomes 0 to 9 is the digit.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import torch

from qumat_qdp import QdpEngine, QuantumDataLoader, read

QUBITS, MEASURED, CLASSES, TEST_ROWS = 6, 4, 10, 450


class Circuit(torch.nn.Module):
    """Layers of an RY on each qubit and a CNOT from each qubit to the next in a ring."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.angles = torch.nn.Parameter(0.3 * torch.randn(layers, QUBITS))
        # CNOTs only reorder the amplitudes.
        targets = torch.arange(2**QUBITS)
        for control in range(QUBITS):
            targets ^= (targets >> control & 1) << (control + 1) % QUBITS
        self.register_buffer("cnot_order", targets.argsort())

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """Return each class's probability."""
        cos, sin = (self.angles / 2).cos(), (self.angles / 2).sin()
        rotations = torch.stack([cos, sin, -sin, cos], -1).unflatten(-1, (2, 2))
        layers = torch.vmap(lambda gates: functools.reduce(torch.kron, gates))(rotations)[..., self.cnot_order]
        states = states @ functools.reduce(torch.matmul, layers).to(states.dtype)
        return (states * states.conj()).real.unflatten(1, (2**MEASURED, -1)).sum(2)[:, :CLASSES]


def main() -> None:
    """Print the loss, and the accuracy on rows that were not trained on, after each epoch."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()
    device = QdpEngine(backend=options.backend).backend

    digits = read(Path(__file__).parent / "data" / "digits.csv", label="digit")
    test, train = (
        QuantumDataLoader(num_qubits=QUBITS, batch_size=64, encoding_method="amplitude")
        .device(device)
        .source_array(digits.features[rows], digits.labels[rows])
        for rows in np.split(np.random.default_rng(0).permutation(len(digits.features)), [TEST_ROWS])
    )
    train.shuffle()

    torch.manual_seed(0)
    circuit = Circuit(options.layers).to(device)
    optimiser = torch.optim.Adam(circuit.parameters(), lr=0.03)
    for epoch in range(options.epochs):
        losses = []
        for states, labels in train.set_epoch(epoch).as_torch_dataset():
            # Only the likeliest outcome counts, so the scaled probabilities serve as logits.
            loss = torch.nn.functional.cross_entropy(30 * circuit(states), labels.long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        with torch.no_grad():
            right = sum((circuit(states).argmax(1) == labels).sum() for states, labels in test.as_torch_dataset())
        print(f"epoch {epoch + 1:2}: loss {np.mean(losses):.3f}, test accuracy {right / TEST_ROWS:.3f}")


if __name__ == "__main__":
    main()
