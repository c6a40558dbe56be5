"""Trains a variational circuit to classify handwritten digits, on states that the loader makes.

Each 8 x 8 image is amplitude-encoded in 6 qubits. Layers of RY and CZ gates follow, and then 4 qubits are measured:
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
    """Layers of an RY on each qubit and a CZ on each pair of neighbours in a ring."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.angles = torch.nn.Parameter(0.3 * torch.randn(layers, QUBITS))
        bits = torch.arange(2**QUBITS)[:, None] >> torch.arange(QUBITS) & 1
        self.register_buffer("cz_signs", (-1.0) ** (bits * bits.roll(1, 1)).sum(1))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """Return the logarithm of each class's probability."""
        cos, sin = (self.angles / 2).cos(), (self.angles / 2).sin()
        for rotations in torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2)):
            states = states @ functools.reduce(torch.kron, rotations).T.to(states.dtype) * self.cz_signs
        outcomes = (states * states.conj()).real.unflatten(1, (2**MEASURED, -1)).sum(2)
        return (outcomes[:, :CLASSES] + 1e-9).log()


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
            # The factor sharpens the probabilities, as taking the likeliest outcome of many shots does.
            loss = torch.nn.functional.cross_entropy(3 * circuit(states), labels.long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        with torch.no_grad():
            right = sum((circuit(states).argmax(1) == labels).sum() for states, labels in test.as_torch_dataset())
        print(f"epoch {epoch + 1:2}: loss {np.mean(losses):.3f}, test accuracy {right / TEST_ROWS:.3f}")


if __name__ == "__main__":
    main()
