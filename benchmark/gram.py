"""Times `gram` beside its baselines, after checking the values of each.

Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import reference
from cases import Case
from expert import TunedNumPy
from qumat_qdp import QdpEngine, gram, read
from qumat_qdp.feature_maps import ZZFeatureMap

Call = Callable[[], Any]

BOUND = 5e-5
# Peers sum their phases in float32, or all their terms in one run.
PEER_BOUND = 1e-3
SAMPLE_ROWS = 128
PLAIN_TORCH = "QDP's states and torch's complex64 product"
# The numbers of rows, each with its target in seconds on an H100.
EIGHT_QUBITS = {"cuda": {256: 120e-6, 16_384: 3e-3}, "cpu": {256: None, 4096: None}}


def clustered_rows(rows: int, width: int) -> np.ndarray:
    """Return rows in tight clusters: the fidelities of random rows are so small that zeros would pass for them."""
    rng = np.random.default_rng(0)
    spread = rng.uniform(0, 0.1, (rows, 1)) * rng.standard_normal((rows, width))
    return (rng.uniform(2, 4, (4, width))[rng.integers(4, size=rows)] + spread).astype(np.float32)


def zz_fidelities(x: np.ndarray) -> np.ndarray:
    """Return the ZZ map's matrix in float64, without QDP."""
    states = reference.states(torch.tensor(x, dtype=torch.float64), x.shape[1], "ZZFeatureMap")
    return (states @ states.mH).abs().square().numpy()


def angle_fidelities(x: np.ndarray) -> np.ndarray:
    """Return the angle encoding's matrix in float64, from its closed form."""
    return np.prod(np.cos(x.astype(np.float64)[:, None] - x) ** 2, axis=2)


def compare(title: str, x: np.ndarray, exact: Callable[[np.ndarray], np.ndarray], calls: dict[str, Call]) -> dict:
    """Check and time each call, print a line for it, and return the seconds of those that ran."""
    print(f"\n{title}")
    sample = np.linspace(0, len(x) - 1, SAMPLE_ROWS).astype(int)
    wanted, seconds = exact(x[sample]), {}
    for name, call in calls.items():
        try:
            matrix, first = _timed(call)
        except ModuleNotFoundError as missing:
            print(f"  {name:44} not run: {missing.name} is not installed")
            continue
        error = np.abs(torch.as_tensor(matrix)[sample[:, None], sample].cpu().numpy() - wanted).max()
        del matrix
        if not error <= (BOUND if name.startswith("gram") else PEER_BOUND):
            sys.exit(f"{name} is wrong by {error:.1e}")
        # A call of many seconds has no warm-up to speak of, so it is timed once.
        times = [first] if first > 5 else [_timed(call)[1]]
        times += [_timed(call)[1] for _ in range(min(200, int(0.5 / times[0])))]
        seconds[name] = statistics.median(times)
        print(f"  {name:44}{seconds[name] * 1e3:13,.3f} ms   error {error:.0e}", flush=True)
    return seconds


def _timed(call: Call) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def judge(seconds: dict[str, float], baseline: str, target: float) -> None:
    """Print how many times faster than a baseline `gram` was."""
    if baseline in seconds:
        ratio = seconds[baseline] / seconds["gram"]
        print(f"  {ratio:,.2f}x the speed of {baseline}; target {target}x: {'met' if ratio >= target else 'MISSED'}")


def layered(rows: int, qubits: int, backend: str, variants: bool = False) -> dict[str, float]:
    """The ZZ map, from a tensor of rows to a matrix beside it. `variants` also times other ways to call `gram`."""
    host, method = clustered_rows(rows, qubits), ZZFeatureMap()
    x, engine = torch.tensor(host, device=backend), QdpEngine(backend=backend)
    options: dict[str, Any] = {"num_qubits": qubits, "encoding_method": method, "backend": backend}

    def states_then_torch() -> torch.Tensor:
        states = engine.encode(x, qubits, method).to_torch()
        return (states @ states.mH).abs().square_()

    others = {
        "gram, without symmetry": lambda: gram(x, x.clone(), **options),
        "gram, NumPy in and out": lambda: gram(host, **options),
        "gram, float64": lambda: gram(x, precision="float64", **options),
    }
    calls = {"gram": lambda: gram(x, **options), **(others if variants else {}), PLAIN_TORCH: states_then_torch}
    place = torch.cuda.get_device_name() if backend == "cuda" else backend
    return compare(f"ZZ map, {rows:,} rows of {qubits} qubits, {place}", host, zz_fidelities, calls)


def eight_qubits(rows: int | None, backend: str) -> None:
    """The size of most studies, where launches and passes over the matrix take longer than the products."""
    for count, target in EIGHT_QUBITS[backend].items():
        seconds = layered(rows or count, 8, backend)
        judge(seconds, PLAIN_TORCH, 1)
        if target and not rows:
            print(f"  target {target * 1e3:g} ms: {'met' if seconds['gram'] <= target else 'MISSED'}")


def product(rows: int, backend: str) -> None:
    """A product encoding at 30 qubits, where one state would take 8 GiB."""
    host = clustered_rows(rows, 30)
    x = torch.tensor(host, device=backend)
    calls = {"gram": lambda: gram(x, num_qubits=30, encoding_method="angle", backend=backend)}
    compare(f"angle, {rows:,} rows of 30 qubits, {backend}; target: seconds at most", host, angle_fidelities, calls)


def digits_on_cpu(rows: int, with_qiskit: bool) -> None:
    """The ZZ map of the digits' first 8 principal components, scaled to angles from 0 to 1."""
    pixels = read(Path(__file__).parents[1] / "examples" / "data" / "digits.csv", label="digit").features
    x = np.linalg.svd(pixels - pixels.mean(0), full_matrices=False).U[:rows, :8]
    x = ((x - x.min(0)) / np.ptp(x, axis=0)).astype(np.float32)
    expert = TunedNumPy(Case("ZZFeatureMap", 8, len(x), backend="cpu"))
    tables = expert.tables()

    def tuned_numpy() -> np.ndarray:
        # Symmetry halves both products: the first is a rank-k update, and the second is antisymmetrised.
        states = expert.encode(x, tables)
        pairs = states.view(np.float32)
        real, mixed = pairs @ pairs.T, states.real.copy() @ states.imag.copy().T
        imag = mixed - mixed.T
        return np.add(np.square(real, out=real), np.square(imag, out=imag), out=real)

    def qiskit() -> np.ndarray:
        from qiskit.circuit.library import zz_feature_map
        from qiskit_machine_learning.kernels import FidelityStatevectorKernel

        return FidelityStatevectorKernel(feature_map=zz_feature_map(8), enforce_psd=False).evaluate(x.astype(float))

    calls = {
        "gram": lambda: gram(x, num_qubits=8, encoding_method=ZZFeatureMap(), backend="cpu"),
        "tuned NumPy": tuned_numpy,
    } | ({"Qiskit": qiskit} if with_qiskit else {})
    seconds = compare(f"ZZ map, {len(x):,} digits of 8 qubits, cpu", x, zz_fidelities, calls)
    judge(seconds, "tuned NumPy", 1)
    judge(seconds, "Qiskit", 100)


def main() -> None:
    """Run the parts that this machine can."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("both", "cuda", "cpu"), default="both")
    parser.add_argument("--no-qiskit", action="store_true", help="leave out Qiskit, which takes about a minute")
    parser.add_argument("--rows", type=int, help="instead of the targets' own numbers, for a quick look")
    parser.add_argument("--eight-qubits", action="store_true", help="only the ZZ map of 8 qubits, in a few seconds")
    options = parser.parse_args()
    if options.backend != "cpu":
        if QdpEngine(backend="auto" if options.backend == "both" else "cuda").backend == "cuda":
            eight_qubits(options.rows, "cuda")
            if not options.eight_qubits:
                judge(layered(options.rows or 4096, 14, "cuda", variants=True), PLAIN_TORCH, 3)
                product(options.rows or 20_000, "cuda")
        else:
            print("The GPU's part was not run: `qdp info` says why.")
    if options.backend != "cuda":
        eight_qubits(options.rows, "cpu")
        if not options.eight_qubits:
            digits_on_cpu(options.rows or 1797, not options.no_qiskit)
            product(options.rows or 20_000, "cpu")


if __name__ == "__main__":
    main()
