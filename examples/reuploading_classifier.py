"""Trains a data re-uploading classifier on handwritten digits, and checks its first steps against PennyLane's.

Each layer of the circuit takes the whole 8 x 8 image again: qubit k turns about Y by a weighted sum of the pixels in
row k, and about Z by one of those in column k. CZ gates in a ring follow. A linear layer turns Z of each qubit into
the digits' scores. It needs torch and pennylane.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qumat_qdp import Circuit, QdpEngine, features, read, weights
from qumat_qdp.torch import QuantumLayer

QUBITS, CLASSES, TEST_ROWS, BATCH_ROWS = 8, 10, 450, 64
Batch = tuple[Tensor, Tensor]


def qdp_layer(layers: int) -> QuantumLayer:
    """Return the circuit as a torch module."""
    image, circuit = features(QUBITS * QUBITS).reshape(QUBITS, QUBITS), Circuit(QUBITS)
    scales, biases = weights(layers, 2, QUBITS, QUBITS, name="scales"), weights(layers, 2, QUBITS, name="biases")
    for scale, bias in zip(scales, biases, strict=True):
        for k in range(QUBITS):
            circuit.rz(image[:, k] @ scale[0, k] + bias[0, k], k).ry(image[k] @ scale[1, k] + bias[1, k], k)
        for k in range(QUBITS):
            circuit.cz(k, (k + 1) % QUBITS)
    return QuantumLayer(circuit)


def pennylane_layer(layers: int) -> torch.nn.Module:
    """Return the same circuit in PennyLane, which also takes a batch at a time."""

    @qml.qnode(qml.device("default.qubit", wires=QUBITS), interface="torch", diff_method="backprop")
    def circuit(inputs: Tensor, scales: Tensor, biases: Tensor) -> list[Any]:
        images = inputs.reshape(-1, QUBITS, QUBITS)
        angles = torch.einsum("abkj,lakj->lakb", torch.stack([images.mT, images]), scales) + biases[..., None]
        for about_z, about_y in angles:
            for k in range(QUBITS):
                qml.RZ(about_z[k], k)
                qml.RY(about_y[k], k)
            for k in range(QUBITS):
                qml.CZ([k, (k + 1) % QUBITS])
        return [qml.expval(qml.Z(k)) for k in range(QUBITS)]

    return qml.qnn.TorchLayer(circuit, {"scales": (layers, 2, QUBITS, QUBITS), "biases": (layers, 2, QUBITS)})


def classifier(circuit: torch.nn.Module) -> torch.nn.Module:
    """Return the whole model, with the same first weights for either library's circuit."""
    torch.manual_seed(0)
    # Small angles keep the first gradients from vanishing.
    torch.nn.init.normal_(circuit.scales, std=0.1)
    torch.nn.init.normal_(circuit.biases, std=0.5)
    return torch.nn.Sequential(circuit, torch.nn.Linear(QUBITS, CLASSES))


def train(model: torch.nn.Module, batches: list[Batch]) -> tuple[list[float], float]:
    """Take a step for each batch. Return the losses, and the median milliseconds of a step."""
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    losses, seconds = [], []
    for pixels, labels in batches:
        start = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(4 * model(pixels), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())  # This waits for the GPU.
        seconds.append(time.perf_counter() - start)
    return losses, 1000 * statistics.median(seconds)


def main() -> None:
    """Print each epoch's loss, the accuracy on rows that were not trained on, and the comparison with PennyLane."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--pennylane-steps", type=int, default=10, help="how many of the steps PennyLane repeats")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()
    if min(options.epochs, options.layers, options.pennylane_steps) < 1:
        parser.error("--epochs, --layers and --pennylane-steps must be at least 1")
    device = QdpEngine(backend=options.backend).backend

    digits = read(Path(__file__).parent / "data" / "digits.csv", label="digit")
    pixels = torch.tensor(digits.features / 16, dtype=torch.float32, device=device)
    labels = torch.tensor(digits.labels, dtype=torch.int64, device=device)
    rng = np.random.default_rng(0)
    test, rest = np.split(rng.permutation(len(pixels)), [TEST_ROWS])
    epochs = (np.array_split(rng.permutation(rest), len(rest) // BATCH_ROWS) for _ in range(options.epochs))
    batches = [(pixels[rows], labels[rows]) for epoch in epochs for rows in epoch]

    model = classifier(qdp_layer(options.layers)).to(device)
    losses, milliseconds = train(model, batches)
    for epoch, loss in enumerate(np.reshape(losses, (options.epochs, -1)).mean(1), 1):
        print(f"epoch {epoch:2}: loss {loss:.3f}")
    with torch.no_grad():
        print(f"test accuracy {(model(pixels[test]).argmax(1) == labels[test]).float().mean():.3f}")

    twin = classifier(pennylane_layer(options.layers)).to(device)
    # PennyLane makes its first state on torch's default device.
    with torch.device(device):
        their_losses, their_milliseconds = train(twin, batches[: options.pennylane_steps])
    difference = np.abs(np.subtract(their_losses, losses[: len(their_losses)])).max()
    print(f"the first {len(their_losses)} losses differ from PennyLane's by at most {difference:.1e}")
    if not difference < 1e-3:
        raise SystemExit("the two models do not agree")
    print(f"a step on {device}: QDP {milliseconds:.2f} ms, PennyLane {their_milliseconds:.2f} ms")


if __name__ == "__main__":
    main()
