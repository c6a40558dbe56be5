"""Train a classical network, QDP's encoding and a PennyLane circuit end to end on four of scikit-learn's digits.

    python examples/hybrid_network.py [--epochs 15]

It needs torch, pennylane and scikit-learn.
"""

import argparse
from typing import Any

import pennylane as qml
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from qumat_qdp.feature_maps import IQPEmbedding
from qumat_qdp.torch import StateEncoder

QUBITS = 4
WIRES = range(QUBITS)


@qml.qnode(qml.device("default.qubit", wires=QUBITS), interface="torch", diff_method="backprop")
def circuit(states: torch.Tensor, weights: torch.Tensor) -> list[Any]:
    """Start from a batch of QDP's states, where `qml.IQPEmbedding` would stand, and measure each wire."""
    qml.StatePrep(states, wires=WIRES)
    qml.StronglyEntanglingLayers(weights, wires=WIRES)
    return [qml.expval(qml.PauliZ(wire)) for wire in WIRES]


class HybridNetwork(torch.nn.Module):
    """64 pixels become four features, then a state, then a score for the digit of each wire."""

    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Sequential(torch.nn.Linear(64, 16), torch.nn.Tanh(), torch.nn.Linear(16, QUBITS))
        self.encoder = StateEncoder(QUBITS, IQPEmbedding())
        self.weights = torch.nn.Parameter(torch.randn(qml.StronglyEntanglingLayers.shape(2, QUBITS)))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return each image's logits."""
        expectations = circuit(self.encoder(self.features(pixels)), self.weights)
        return 5 * torch.stack(expectations, dim=1)


def train(epochs: int) -> dict[str, Any]:
    """Return the trained `model` and its `accuracy` on images that it has not seen."""
    torch.manual_seed(0)
    pixels, digits = load_digits(n_class=QUBITS, return_X_y=True)
    parts = train_test_split((pixels / 16).astype("float32"), digits, random_state=0, stratify=digits)
    train_pixels, test_pixels, train_digits, test_digits = map(torch.from_numpy, parts)

    model = HybridNetwork()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in torch.randperm(len(train_pixels)).split(64):
            loss = torch.nn.functional.cross_entropy(model(train_pixels[batch]), train_digits[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        print(f"epoch {epoch:2}: loss {total / len(train_pixels):.3f}")

    with torch.no_grad():
        accuracy = (model(test_pixels).argmax(1) == test_digits).float().mean().item()
    return {"model": model, "accuracy": accuracy}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=15)
    print(f"test accuracy: {train(parser.parse_args().epochs)['accuracy']:.1%}")
