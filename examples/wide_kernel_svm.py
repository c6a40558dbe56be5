"""Classifies handwritten digits with an entangling quantum kernel on 64 qubits, one for each pixel.

Each pixel turns its qubit, neighbours along a path through the image are entangled, and each pixel turns its qubit
again. No computer holds a state of 64 qubits, but these are chains of small tensors, whose fidelities are exact. A
classical RBF kernel gets the same pixels, and the same search for its bandwidth on the training rows.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import SVC

from qumat_qdp import Circuit, FidelityKernel, features, read
from qumat_qdp.sklearn import KernelGridSearchCV

SIDE = 8


def feature_map(layers: int) -> Circuit:
    """Return a circuit whose qubits snake through the image, so that neighbouring qubits are neighbouring pixels."""
    image = features(SIDE * SIDE).reshape(SIDE, SIDE)
    pixels = [pixel for number, line in enumerate(image) for pixel in (line[::-1] if number % 2 else line)]
    circuit = Circuit(len(pixels))
    for layer in range(layers + 1):
        for qubit, pixel in enumerate(pixels):
            circuit.ry(pixel, qubit)
        # Each layer of these doubles the bonds of the chain.
        for first, second in itertools.pairwise(range(len(pixels)) if layer < layers else []):
            circuit.cz(first, second)
    return circuit


def main() -> None:
    """Print each kernel's accuracy on rows that it was not trained on."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2, help="of entangling gates, from 1 to 6")
    parser.add_argument("--rows", type=int, help="use only the first so many images")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()

    digits = read(Path(__file__).parent / "data" / "digits.csv", label="digit")
    pixels, labels = digits.features[: options.rows] / 16, digits.labels[: options.rows]
    train, test, train_labels, test_labels = train_test_split(pixels, labels, stratify=labels, random_state=0)

    kernel = FidelityKernel(feature_map(options.layers), backend=options.backend)
    searches = {
        "quantum (64 qubits)": KernelGridSearchCV(
            SVC(C=10, kernel=kernel), {"kernel__scale": np.geomspace(0.1, 0.8, 4)}, cv=3
        ),
        "classical (RBF)": GridSearchCV(SVC(C=10, kernel="rbf"), {"gamma": np.geomspace(0.01, 0.64, 4)}, cv=3),
    }
    for name, search in searches.items():
        start = time.perf_counter()
        accuracy = search.fit(train, train_labels).score(test, test_labels)
        ((parameter, value),) = search.best_params_.items()
        print(
            f"{name:19} accuracy {accuracy:.3f} on {len(test)} test rows, with {parameter} = {value:.2g}, "
            f"in {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    main()
