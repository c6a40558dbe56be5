"""What the loader's throughput and latency benchmarks share: their options, their peer and a check of values."""

import argparse
from collections.abc import Callable

import torch

import targets
from qumat_qdp import QdpBenchmark, QdpEngine, QuantumDataLoader

ENCODINGS = ("amplitude", "angle", "basis", "phase", "iqp", "iqp-z")


def compare(description: str, unit: str, measure: Callable[[QdpBenchmark], float]) -> None:
    """Print what `measure` gives for QDP's loader and for its plain torch backend, as the command line asks."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--backend", choices=("auto", "cuda", "cpu"), default="auto", help="where the states are made")
    add("--qubits", type=int, default=16, help="qubits in each state")
    add("--encodings", nargs="+", choices=ENCODINGS, default=ENCODINGS[:3], metavar="NAME", help="what to time")
    add("--batches", type=int, default=200, help="batches in a timed epoch")
    add("--batch-size", type=int, default=64, help="rows in a batch")
    add("--warmup", type=int, default=5, help="untimed batches before each timed epoch")
    add("--prefetch", type=int, default=0, help="batches prepared ahead; 0 chooses")
    add("--precision", choices=("float32", "float64"), default="float32", help="of the states")
    add("--repeats", type=int, default=5, help="timed epochs, of which the median and the range are shown")
    add("--peer-batches", type=int, default=20, help="batches in the one timed epoch of the torch backend")
    options = parser.parse_args()

    engine = QdpEngine(backend=options.backend)
    print(f"{engine._native.device_name}: {options.qubits} qubits, {options.batches} batches of {options.batch_size}")
    print(f"{unit:<16}{'QDP':>12}{'least':>12}{'most':>12}{'torch_ref':>12}")
    for encoding in options.encodings:
        loader = QuantumDataLoader(0, options.qubits, options.batch_size, 2, encoding)
        _check(loader.device(engine.backend).dtype(options.precision))
        benchmark = QdpBenchmark().qubits(options.qubits).encoding(encoding).device(engine.backend)
        benchmark.dtype(options.precision).warmup(options.warmup).prefetch(options.prefetch)
        benchmark.batches(options.batches, options.batch_size)
        ours = sorted(measure(benchmark) for _ in range(options.repeats))
        peer = measure(benchmark.backend("pytorch").batches(options.peer_batches, options.batch_size))
        figures = (ours[len(ours) // 2], ours[0], ours[-1], peer)
        print(f"{encoding:<16}" + "".join(f"{x:>12,.0f}" if x >= 1000 else f"{x:>12.3g}" for x in figures))
        job = engine.backend, encoding, options.qubits, options.batch_size, options.precision
        if unit == "vectors/s" and job == ("cuda", "amplitude", 16, 64, "float32"):
            target = targets.LOADER_STATES_A_SECOND
            print(f"  target {target:,}: {'met' if figures[0] >= target else 'MISSED'}")


def _check(loader: QuantumDataLoader) -> None:
    for states, expected in zip(iter(loader), iter(loader.backend("pytorch")), strict=True):
        error = torch.linalg.vector_norm(states.to_torch() - expected, dim=1).max().item()
        if not error < 4e-6:
            raise SystemExit(f"QDP's states differ from torch's by {error:.2g}")
