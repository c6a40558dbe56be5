"""Trains a classifier of the digits 0 to 3 with and without a backend's noise, and tests both under that noise.

The circuit is transpiled for a simulated machine of 4 qubits in a line, whose calibration gives each gate's error, each
qubit's relaxation and each measurement's error. The same is done for worse machines, with every error some times as
great. The qubit with the greatest Z names the digit. It needs torch, qiskit and matplotlib.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.providers import QubitProperties
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap, InstructionProperties
from torch import Tensor

from qumat_qdp import Circuit, QdpEngine, read
from qumat_qdp.torch import expectation

QUBITS, LAYERS, TEST_ROWS, BATCH_ROWS, SHARPNESS = 4, 6, 240, 60, 8
Rows = tuple[Tensor, Tensor]


def machine(factor: float) -> GenericBackendV2:
    """Return the backend, with its errors times `factor` and its qubits' lifetimes divided by it."""
    backend = GenericBackendV2(QUBITS, coupling_map=CouplingMap.from_line(QUBITS), seed=0)
    target = backend.target
    for name in "x", "sx", "cx", "measure":
        for qubits, old in list(target[name].items()):
            target.update_instruction_properties(name, qubits, InstructionProperties(old.duration, old.error * factor))
    target.qubit_properties = [QubitProperties(old.t1 / factor, old.t2 / factor) for old in target.qubit_properties]
    return backend


def model(backend: GenericBackendV2, noisy: bool) -> Circuit:
    """Return layers that each take four of a row's eight values, in the backend's own gates."""
    x, w, qc = ParameterVector("x", 2 * QUBITS), ParameterVector("w", (LAYERS + 1) * QUBITS * 2), QuantumCircuit(QUBITS)
    for layer, turns in enumerate(np.reshape(w.params, (-1, QUBITS, 2))):
        for k in range(QUBITS - 1) if layer else ():
            qc.cx(k, k + 1)
        for k, (about_z, about_y) in enumerate(turns):
            qc.rz(about_z, k)
            qc.ry(about_y + x[layer % 2 * QUBITS + k], k)
    native = transpile(qc, backend, initial_layout=list(range(QUBITS)), optimization_level=1, seed_transpiler=0)
    return Circuit.from_qiskit(native, x, w, noise=backend if noisy else None)


def digits(device: str) -> tuple[Rows, Rows]:
    """Return the training and test rows, as the training rows' first eight principal components."""
    table = read(Path(__file__).parent / "data" / "digits.csv", label="digit")
    test, train = np.split(np.random.default_rng(0).permutation(np.flatnonzero(table.labels < QUBITS)), [TEST_ROWS])
    centred = table.features - table.features[train].mean(0)
    components = centred @ np.linalg.svd(centred[train], full_matrices=False)[2][: 2 * QUBITS].T
    x = torch.tensor(0.4 * components / components[train].std(), dtype=torch.float32, device=device)
    labels = torch.tensor(table.labels, dtype=torch.int64, device=device)
    return (x[train], labels[train]), (x[test], labels[test])


def trained(circuit: Circuit, rows: Rows, epochs: int, seed: int) -> Tensor:
    """Return the weights after training, from first values that depend only on the seed."""
    (x, labels), generator = rows, torch.Generator().manual_seed(seed)
    w = (0.3 * torch.randn(circuit.weight_shapes["weights"], generator=generator)).to(x.device).requires_grad_()
    optimiser = torch.optim.Adam([w], lr=0.05)
    for _ in range(epochs):
        for batch in torch.randperm(len(x), generator=generator).split(BATCH_ROWS):
            scores = SHARPNESS * expectation(x[batch], circuit, weights=w)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(scores, labels[batch]).backward()
            optimiser.step()
    return w.detach()


def tested(circuit: Circuit, rows: Rows, w: Tensor) -> tuple[float, float]:
    """Return the accuracy and the loss."""
    scores, labels = SHARPNESS * expectation(rows[0], circuit, weights=w), rows[1]
    return (scores.argmax(1) == labels).float().mean().item(), torch.nn.functional.cross_entropy(scores, labels).item()


def main() -> None:
    """Print and draw each model's mean accuracy and loss on the test rows, under each machine's noise."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--runs", type=int, default=5, help="how many first weights each model is trained from")
    parser.add_argument("--factors", type=float, nargs="+", default=[1, 3, 10, 30], help="1 is the backend as it is")
    parser.add_argument("--plot", type=Path, default=Path("noisy_classifier.png"))
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    options = parser.parse_args()
    if min(options.epochs, options.runs) < 1 or not all(0 < factor <= 100 for factor in options.factors):
        parser.error("--epochs and --runs must be at least 1, and --factors above 0 and at most 100")
    device, start = QdpEngine(backend=options.backend).backend, time.perf_counter()

    (train, test), ideal, seeds = digits(device), model(machine(1), noisy=False), range(options.runs)
    unaware = [trained(ideal, train, options.epochs, seed) for seed in seeds]
    accuracy, loss = np.mean([tested(ideal, test, w) for w in unaware], 0)
    print(f"trained and tested without noise: accuracy {accuracy:.3f} loss {loss:.3f}")
    results = {"trained without noise": [], "trained with noise": []}
    for factor in options.factors:
        noisy = model(machine(factor), noisy=True)
        aware = [trained(noisy, train, options.epochs, seed) for seed in seeds]
        for name, runs in zip(results, (unaware, aware), strict=True):
            results[name].append([tested(noisy, test, w) for w in runs])
            accuracy, loss = np.mean(results[name][-1], 0)
            print(f"errors x {factor:<3g} {name + ':':22} accuracy {accuracy:.3f} loss {loss:.3f}")

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2, subplot_kw={"xscale": "log"})):
        axes.set(
            xlabel="errors, as times the backend's", ylabel=("test accuracy", "test loss")[column] + " under noise"
        )
        for name, figures in results.items():
            values = np.array(figures)[..., column]
            axes.plot(options.factors, values.mean(1), "o-", label=name)
            axes.fill_between(options.factors, values.min(1), values.max(1), alpha=0.2)
        axes.legend()
    figure.savefig(options.plot)
    print(f"drew the means and ranges in {options.plot}, after {time.perf_counter() - start:.0f} s on {device}")


if __name__ == "__main__":
    main()
