"""Classifies handwritten digits with a quantum kernel and with a classical RBF kernel, and draws the quantum matrix.

Both kernels get the same principal components, and the same search for their bandwidth on the training rows.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import SVC

from qumat_qdp import FidelityKernel, read
from qumat_qdp.feature_maps import ZZFeatureMap
from qumat_qdp.sklearn import KernelGridSearchCV


def main() -> None:
    """Print each kernel's accuracy on rows that it was not trained on."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qubits", type=int, default=8, help="one for each principal component")
    parser.add_argument("--plot", default="kernel.png", help="where to draw the matrix")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()

    digits = read(Path(__file__).parent / "data" / "digits.csv", label="digit")
    train, test, train_labels, test_labels = train_test_split(
        digits.features, digits.labels, stratify=digits.labels, random_state=0
    )
    components = PCA(options.qubits, whiten=True, random_state=0).fit(train)
    train, test = components.transform(train), components.transform(test)

    kernel = FidelityKernel(options.qubits, ZZFeatureMap(reps=2), backend=options.backend)
    searches = {
        "quantum (ZZ map)": KernelGridSearchCV(
            SVC(C=10, kernel=kernel), {"kernel__scale": np.geomspace(0.002, 0.2, 5)}, cv=3
        ),
        "classical (RBF)": GridSearchCV(SVC(C=10, kernel="rbf"), {"gamma": np.geomspace(0.01, 1, 5)}, cv=3),
    }
    for name, search in searches.items():
        accuracy = search.fit(train, train_labels).score(test, test_labels)
        ((parameter, value),) = search.best_params_.items()
        print(f"{name:17} accuracy {accuracy:.3f} on {len(test)} test rows, with {parameter} = {value:.2g}")

    matrix = searches["quantum (ZZ map)"].best_estimator_.kernel(train[np.argsort(train_labels, kind="stable")])
    figure = Figure(figsize=(7, 6), dpi=150, layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(matrix, vmin=0, vmax=1), label="fidelity")
    counts = np.bincount(train_labels)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(counts.cumsum() - counts / 2, map(str, range(len(counts))))
    axes.set_title(f"Training rows by digit: ZZ map, {options.qubits} qubits")
    figure.savefig(options.plot)
    print(f"drew the matrix in {options.plot}")


if __name__ == "__main__":
    main()
