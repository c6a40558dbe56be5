"""Trains a quantum kernel for handwritten digits by target alignment, and draws its matrix before and after.

Alignment is the cosine between the centred kernel matrix and the ideal one, which is 1 for two rows of the same class
and 0 otherwise. Raising it needs no classifier in the loop, only the gradient of the matrix by the circuit's weights.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import qumat_qdp.torch
from qumat_qdp import Circuit, FidelityKernel, QdpEngine, features, gram, read, weights


def feature_map(qubits: int, layers: int) -> Circuit:
    """Return a circuit whose layers each turn every qubit by a weighted feature and a bias, and then entangle them."""
    x, circuit = features(qubits), Circuit(qubits)
    for number, layer in enumerate(weights(layers, qubits, 3)):
        for k, (factor, bias, twist) in enumerate(layer):
            circuit.ry(factor * x[(k + number) % qubits] + bias, k).rz(twist, k)
        for k in range(qubits - 1):
            circuit.cz(k, k + 1)
    return circuit


def alignment(matrix: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the centred alignment of a kernel matrix with the labels of its rows."""
    ideal = (labels[:, None] == labels).to(matrix.dtype)
    centred = [(one - one.mean(0) - one.mean(1, keepdim=True) + one.mean()).flatten() for one in (matrix, ideal)]
    return torch.cosine_similarity(*centred, dim=0)


def draw(path: str, curve: list[float], matrices: dict[str, np.ndarray]) -> None:
    """Draw the alignment at each step, and each matrix."""
    figure = Figure(figsize=(13, 4), dpi=120, layout="constrained")
    progress, *panels = figure.subplots(1, 3)
    progress.plot(curve)
    progress.set(xlabel="step", ylabel="alignment of the batch", ylim=(0, 1))
    for panel, (name, matrix) in zip(panels, matrices.items(), strict=True):
        image = panel.imshow(matrix, vmin=0, vmax=1)
        panel.set(title=f"Test rows by digit, {name} training", xticks=[], yticks=[])
    figure.colorbar(image, label="fidelity")
    figure.savefig(path)


def main() -> None:
    """Print the alignment and an SVM's accuracy on rows that were not trained on, before and after training."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qubits", type=int, default=8, help="one for each principal component")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--plot", default="alignment.png", help="where to draw")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()
    device = QdpEngine(backend=options.backend).backend

    digits = read(Path(__file__).parent / "data" / "digits.csv", label="digit")
    train, test, train_labels, test_labels = train_test_split(
        digits.features, digits.labels, stratify=digits.labels, random_state=0
    )
    components, order = PCA(options.qubits, whiten=True, random_state=0).fit(train), np.argsort(test_labels)
    train, test, test_labels = components.transform(train), components.transform(test[order]), test_labels[order]

    torch.manual_seed(0)
    circuit = feature_map(options.qubits, options.layers)
    values = (2 * torch.rand(circuit.weight_shapes["weights"]) + 0.5).to(device).requires_grad_()

    def report(name: str) -> np.ndarray:
        bound = circuit.bind(values.detach())
        model = SVC(kernel=FidelityKernel(bound, backend=device)).fit(train, train_labels)
        matrix = gram(test, encoding_method=bound, backend=device)
        aligned = alignment(torch.from_numpy(matrix), torch.tensor(test_labels))
        print(f"{name:6} alignment {aligned:.3f} and accuracy {model.score(test, test_labels):.3f} on the test rows")
        return matrix

    matrices, curve, optimizer = {"before": report("before")}, [], torch.optim.Adam([values], lr=0.05)
    rows, labels = torch.tensor(train, dtype=torch.float32, device=device), torch.tensor(train_labels, device=device)
    for _ in range(options.steps):
        batch = torch.randperm(len(rows))[: options.batch_size]
        aligned = alignment(qumat_qdp.torch.gram(rows[batch], encoding_method=circuit, weights=values), labels[batch])
        optimizer.zero_grad()
        (-aligned).backward()
        optimizer.step()
        curve.append(aligned.item())
    draw(options.plot, curve, matrices | {"after": report("after")})
    print(f"drew the training and both matrices in {options.plot}")


if __name__ == "__main__":
    main()
