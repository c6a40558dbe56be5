"""Reproduces published results of the projected quantum kernel, and prints QDP's counts beside the paper's.

The experiment is that of Bowles, Ahmed and Schuld on their linearly separable data, in "Better
than classical?" (arXiv:2403.07059). The settings and the counts are from their result files in
XanaduAI/qml-benchmarks, under the Apache License 2.0.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from qumat_qdp import Circuit, features
from qumat_qdp.sklearn import PauliFeatures


class Experiment(NamedTuple):
    """The paper's settings for one number of features, and the test rows that it got right with seeds 0 to 4."""

    penalty: float
    bandwidth: float
    time: float
    steps: int
    right: list[int]


PAPER = {
    2: Experiment(100, 1, 0.1, 1, [60, 60, 58, 60, 60]),
    4: Experiment(10, 10, 0.01, 1, [59, 60, 60, 60, 50]),
    6: Experiment(100, 10, 0.01, 3, [59, 60, 60, 59, 57]),
    14: Experiment(100, 1, 0.01, 3, [60, 59, 60, 60, 55]),
}


def data_sets(most_features: int) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Yield each number of features with its split. All come from one random stream, so none can be skipped."""
    random = np.random.RandomState(42)
    for d in range(2, most_features + 1):
        x = 2 * random.rand(600, d) - 1
        x = x[np.abs(x.sum(1)) > 0.02 * d][:300]
        yield d, train_test_split(x, np.where(x.sum(1) > 0, -1, 1), test_size=0.2, random_state=random)


def embedding(d: int, experiment: Experiment, seed: int) -> Circuit:
    """Return a random product state, evolved under a Heisenberg chain whose couplings are the features."""
    random, circuit = np.random.default_rng(seed), Circuit(d + 1)
    random.integers(100000)  # The paper's program makes this draw first.
    for qubit, angles in enumerate(2 * np.pi * random.uniform(size=(d + 1, 3))):
        circuit.rot(*angles, qubit)
    for _ in range(experiment.steps):
        for j, angle in enumerate(features(d) * (experiment.time * d / experiment.steps)):
            circuit.rxx(angle, j, j + 1).ryy(angle, j, j + 1).rzz(angle, j, j + 1)
    return circuit


def classifier(d: int, experiment: Experiment, seed: int, backend: str) -> Pipeline:
    """Return a support vector machine with an RBF kernel on X, Y and Z of every qubit."""
    return make_pipeline(
        MinMaxScaler((-np.pi / 2, np.pi / 2)),
        PauliFeatures(embedding(d, experiment, seed), backend=backend),
        SVC(C=experiment.penalty, kernel=lambda a, b: rbf_kernel(a, b, experiment.bandwidth / (d * a.var()))),
    )


def main() -> int:
    """Print the table, and return 1 if a count differs from the paper's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, nargs="+", choices=PAPER, default=list(PAPER), help="the table's rows")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()

    print("Test rows right, of 60, with seeds 0 to 4. The paper is Bowles, Ahmed and Schuld, arXiv:2403.07059.")
    print(f"features  qubits  {'QDP':16}paper")
    differs = False
    for d, (train, test, train_labels, test_labels) in data_sets(max(options.features)):
        if d in options.features:
            models = (classifier(d, PAPER[d], seed, options.backend).fit(train, train_labels) for seed in range(5))
            right = [int((model.predict(test) == test_labels).sum()) for model in models]
            counts = "  ".join(" ".join(f"{count:2}" for count in row) for row in (right, PAPER[d].right))
            print(f"{d:8}  {d + 1:6}  {counts}  {'same' if right == PAPER[d].right else 'DIFFERENT'}", flush=True)
            differs |= right != PAPER[d].right
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
