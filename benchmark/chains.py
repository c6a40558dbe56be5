"""Times `gram` for a shallow circuit on a long line of qubits beside expert torch, after checking the values of each.

The circuit is that of Metcalf et al. (arXiv 2411.09336), whose states are chains of tensors with bonds of 4. Exits
with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import math
import time
import tracemalloc

import numpy as np
import torch

from gram import compare, judge
from qumat_qdp import Circuit, QdpEngine, features, gram

BANDWIDTH = 0.1
QUBITS = 165
ROWS = {"cuda": 6400, "cpu": 800}
# Of those that were tried, these blocks are the quickest for the expert.
EXPERT_BLOCK = {"cuda": 1600, "cpu": 100}
TARGET_SECONDS = 0.3
TARGET_GROWTH = 12
EXPERT = "expert torch"


def circuit_of(qubits: int) -> Circuit:
    """Return H on every qubit, and then twice RZ on each and RXX on neighbours."""
    circuit, x = Circuit(qubits), features(qubits)
    for k in range(qubits):
        circuit.h(k)
    for _ in range(2):
        for k in range(qubits):
            circuit.rz(2 * BANDWIDTH * x[k], k)
        for k in range(qubits - 1):
            circuit.rxx(math.pi * BANDWIDTH**2 * (1 - x[k]) * (1 - x[k + 1]), k, k + 1)
    return circuit


def expert_tensors(x: torch.Tensor) -> torch.Tensor:
    """Return the shape (qubits, rows, 2, 4, 4). RXX is cos I - i sin XX, so a bond's bit says whether both get an X."""
    x = x.T
    half = torch.nn.functional.pad(math.pi * BANDWIDTH**2 * (1 - x[:-1]) * (1 - x[1:]) / 2, (0, 0, 0, 1))
    terms = torch.stack([half.cos() + 0j, -1j * half.sin()], -1)
    phases = torch.stack([(-1j * BANDWIDTH * x).exp(), (1j * BANDWIDTH * x).exp()], -1)
    value, left1, left2, right1, right2 = torch.cartesian_prod(*[torch.arange(2, device=x.device)] * 5).T
    between = value ^ left2 ^ right2
    entries = phases[..., between] * phases[..., between ^ left1 ^ right1] * terms[..., right1] * terms[..., right2]
    return (entries / math.sqrt(2)).unflatten(-1, (2, 4, 4)).contiguous()


def expert_torch(x: torch.Tensor) -> torch.Tensor:
    """Return the matrix from its upper blocks, with two batched products for each qubit."""
    tensors, matrix, size = expert_tensors(x), x.new_empty(len(x), len(x)), EXPERT_BLOCK[x.device.type]
    for top in range(0, len(x), size):
        for left in range(top, len(x), size):
            rows, columns = slice(top, top + size), slice(left, left + size)
            firsts, seconds = tensors[:, rows].conj(), tensors[:, columns]
            so_far = tensors.new_zeros(firsts.shape[1], seconds.shape[1], 4, 4)
            so_far[..., 0, 0] = 1
            for a, b in zip(firsts, seconds, strict=True):
                so_far = torch.einsum("islq,ijlsr->ijqr", a, torch.einsum("ijlm,jsmr->ijlsr", so_far, b))
            matrix[rows, columns] = so_far[..., 0, 0].abs().square()
            matrix[columns, rows] = matrix[rows, columns].T.clone()
    return matrix


def exact(x: np.ndarray) -> np.ndarray:
    """Return the matrix in float64, without QDP."""
    distinct, places = np.unique(x, axis=0, return_inverse=True)
    return expert_torch(torch.tensor(distinct, dtype=torch.float64)).numpy()[places[:, None], places]


def random_rows(rows: int, qubits: int) -> np.ndarray:
    """Return rows whose fidelities are about as large at any width."""
    return (1 + np.random.default_rng(0).uniform(-1, 1, (rows, qubits)) * min(1, (QUBITS / qubits) ** 0.5)).astype("f4")


def published_size(rows: int, backend: str) -> None:
    """From a tensor of rows to a matrix beside it."""
    host, circuit = random_rows(rows, QUBITS), circuit_of(QUBITS)
    x, options = torch.tensor(host, device=backend), {"encoding_method": circuit, "backend": backend}
    calls = {
        "gram": lambda: gram(x, **options),
        "gram, NumPy in and out": lambda: gram(host, **options),
        "gram, float64": lambda: gram(x, precision="float64", **options),
        EXPERT: lambda: expert_torch(x),
    }
    place = torch.cuda.get_device_name() if backend == "cuda" else backend
    seconds = compare(f"{rows:,} rows of {QUBITS} qubits, {place}", host, exact, calls)
    judge(seconds, EXPERT, 5)
    if backend == "cuda" and rows == ROWS["cuda"]:
        print(f"  target {TARGET_SECONDS} s: {'met' if seconds['gram'] <= TARGET_SECONDS else 'MISSED'}")


def first_call(rows: int, qubits: int, backend: str) -> tuple[float, int]:
    """Return the least seconds of three new circuits' first calls, planning included, and the bytes of their arrays."""
    host, seconds = random_rows(rows, qubits), math.inf
    for number in range(3):
        # Equal circuits would share their plan.
        circuit, start = circuit_of(qubits).global_phase(number), time.perf_counter()
        matrix = gram(host, encoding_method=circuit, backend=backend)
        seconds = min(seconds, time.perf_counter() - start)
    if not (error := np.abs(matrix[:8, :8] - exact(host[:8])).max()) <= 5e-5:
        raise SystemExit(f"gram is wrong by {error:.1e} on {qubits} qubits")
    if backend == "cuda":
        torch.cuda.reset_peak_memory_stats()
    tracemalloc.start()
    gram(host, encoding_method=circuit, backend=backend)
    peak = tracemalloc.get_traced_memory()[1] + (torch.cuda.max_memory_allocated() if backend == "cuda" else 0)
    tracemalloc.stop()
    return seconds, peak


def growth(rows: int, widths: list[int], backend: str) -> None:
    """Each width is ten times the one before."""
    print(f"\nThe first call on {rows:,} rows, {backend}; target: at most {TARGET_GROWTH}x for ten times the width")
    before = None
    for qubits in widths:
        seconds, peak = found = first_call(rows, qubits, backend)
        line = f"  {qubits:6,} qubits {seconds * 1e3:11,.1f} ms {peak / 2**20:9,.1f} MiB"
        if before:
            ratios = np.divide(found, before)
            line += f"   {ratios[0]:.1f}x and {ratios[1]:.1f}x: {'met' if ratios.max() <= TARGET_GROWTH else 'MISSED'}"
        print(line, flush=True)
        before = found


def main() -> None:
    """Run on each backend that this machine has."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("both", "cuda", "cpu"), default="both")
    parser.add_argument("--rows", type=int, help="instead of the targets' own numbers, for a quick look")
    options = parser.parse_args()
    for backend in ROWS if options.backend == "both" else [options.backend]:
        if backend == "cuda" and QdpEngine(backend="auto" if options.backend == "both" else "cuda").backend != "cuda":
            print("The GPU's part was not run: `qdp info` says why.")
            continue
        published_size(options.rows or ROWS[backend], backend)
        growth(options.rows or ROWS[backend] // 4, [40, 400] if options.rows else [40, 400, 4000], backend)


if __name__ == "__main__":
    main()
