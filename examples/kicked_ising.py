"""Simulates IBM's kicked Ising experiment on 127 qubits exactly, and plots it beside the published exact values.

The experiment is that of Kim et al., Nature 618, 500. Each of its five steps is RX(θ) on every qubit, and then
RZZ(-π/2) on every edge of the machine's heavy hexagons. The exact values are from Begušić, Gray and Chan's data for
arXiv:2308.05077, under the MIT License. It needs matplotlib.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from qumat_qdp import Circuit, QdpEngine, features

QUBITS, STEPS = 127, 5
MEAN, WORD = "mean Z", "X13 X29 X31 Y9 Y30 Z8 Z12 Z17 Z28 Z32"
OBSERVABLES = {MEAN: {f"Z{k}": 1 / QUBITS for k in range(QUBITS)}, WORD: WORD}
PUBLISHED_ANGLES = np.pi / 8 * np.array([1, 2, 3])
PUBLISHED = {
    MEAN: [0.9048427074671951, 0.45280386917341503, 0.0372627785874283],
    WORD: [-0.007714801813112025, -0.012840895482336079, 0.3174750563553381],
}
TOLERANCE = 1e-5


def heavy_hexagons() -> list[tuple[int, int]]:
    """Return the machine's 144 edges. Its qubits are numbered row by row, on a grid of 13 rows and 15 columns."""
    sites = [
        (row, column)
        for row in range(13)
        for column in (range(15) if row % 2 == 0 else range(row % 4 - 1, 15, 4))
        if (row, column) not in ((0, 14), (12, 0))
    ]
    return [
        (qubit, sites.index(neighbour))
        for qubit, (row, column) in enumerate(sites)
        for neighbour in ((row, column + 1), (row + 1, column))
        if neighbour in sites
    ]


def kicked_ising(steps: int = STEPS) -> Circuit:
    """Return the circuit, whose one feature is θ."""
    (theta,), circuit, edges = features(1), Circuit(QUBITS), heavy_hexagons()
    for _ in range(steps):
        for qubit in range(QUBITS):
            circuit.rx(theta, qubit)
        for edge in edges:
            circuit.rzz(-np.pi / 2, *edge)
    return circuit


def main() -> int:
    """Print and draw the curves, and return 1 if a value differs from the published one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=4, help="the curve's angles in each π/8, from 0 to π/2")
    parser.add_argument("--word", action="store_true", help="add the paper's word of weight 10, which takes 26 qubits")
    parser.add_argument("--plot", type=Path, default=Path("kicked_ising.png"))
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()
    if options.points < 1:
        parser.error("--points must be at least 1")

    engine, circuit, names = QdpEngine(backend=options.backend), kicked_ising(), [MEAN, WORD][: 1 + options.word]
    angles, differs = np.linspace(0, np.pi / 2, 4 * options.points + 1), False
    figure = Figure(figsize=(5.5 * len(names), 4), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        print(engine.explain(circuit, [OBSERVABLES[name]], rows=len(angles)))
        start = time.perf_counter()
        curve = engine.expectation(angles[:, None], circuit, [OBSERVABLES[name]])[:, 0]
        print(f"{name} at {len(angles)} angles, in {time.perf_counter() - start:.2f} s on {engine.backend}")
        for eighths, published in enumerate(PUBLISHED[name], 1):
            found = curve[eighths * options.points]
            print(f"  θ = {eighths}π/8: QDP {found:.6f}, published {published:.6f}")
            differs |= not abs(found - published) <= TOLERANCE

        axes.plot(angles, curve, ".-", label="QDP")
        axes.plot(PUBLISHED_ANGLES, PUBLISHED[name], "o", fillstyle="none", ms=11, label="Begušić, Gray and Chan")
        axes.set(xlabel="θ", title=name)
        axes.set_xticks(np.pi / 8 * np.arange(5), ["0", "π/8", "π/4", "3π/8", "π/2"])
        axes.legend()
    figure.suptitle(f"The kicked Ising model on {QUBITS} qubits, after {STEPS} steps")
    figure.savefig(options.plot)
    print(f"drew {options.plot}")
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
