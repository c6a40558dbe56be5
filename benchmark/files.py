"""Times files to amplitude states beside pyarrow or NumPy with torch, and measures the memory that streaming takes.

The files hold random float64 rows. They are written to a temporary folder, so they are read from the page cache.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from qumat_qdp import QdpEngine, QuantumDataLoader

# torch and pyarrow are imported where they are used, so that they do not count in the streaming processes' memory.


def write_files(folder: Path, rows: int, width: int, row_group: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    x = np.random.default_rng(0).random((rows, width))
    np.save(folder / "rows.npy", x)
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), width)})
    pq.write_table(table, folder / "rows.parquet", row_group_size=row_group)
    pq.write_table(table, folder / "one-group.parquet", row_group_size=rows)
    columns = pa.table({f"x{index}": column for index, column in enumerate(x.T.copy())})
    pq.write_table(columns, folder / "columns.parquet", row_group_size=rows)


def parquet_chunks(path: Path) -> Iterable[np.ndarray]:
    import pyarrow.parquet as pq

    return (chunk.flatten().to_numpy().reshape(len(chunk), -1) for chunk in pq.read_table(path)["x"].chunks)


def parquet_columns(path: Path) -> Iterable[np.ndarray]:
    import pyarrow.parquet as pq

    return [pq.read_table(path).to_pandas().to_numpy()]


def time_encoding(folder: Path, engine: QdpEngine, num_qubits: int, repeats: int) -> None:
    import torch

    def with_torch(chunks: Iterable[np.ndarray]) -> torch.Tensor:
        parts = [torch.from_dlpack(chunk).to(engine.backend) for chunk in chunks]
        x = torch.cat(parts) if len(parts) > 1 else parts[0]
        states = torch.zeros(len(x), 2**num_qubits, dtype=torch.complex64, device=x.device)
        states.real[:, : x.shape[1]] = torch.nn.functional.normalize(x)
        return states

    def timed(work: Callable[[], Any]) -> tuple[torch.Tensor, float, float]:
        """Return the result, and the milliseconds of the first call and of the median one after it."""
        times = []
        for _ in range(repeats + 1):
            states, start = None, time.perf_counter()
            states = torch.from_dlpack(work())
            if states.is_cuda:
                torch.cuda.synchronize()
            times.append(1000 * (time.perf_counter() - start))
        return states, times[0], statistics.median(times[1:])

    print(f"{'ms':<18}{'QDP':>10}{'first call':>12}{'peer':>10}{'ratio':>8}")
    for path, peer, load in [
        (folder / "rows.parquet", "pyarrow", parquet_chunks),
        (folder / "one-group.parquet", "pyarrow", parquet_chunks),
        (folder / "columns.parquet", "pyarrow", parquet_columns),
        (folder / "rows.npy", "np.load", lambda path: [np.load(path)]),
    ]:
        expected, _, theirs = timed(lambda path=path, load=load: with_torch(load(path)))
        states, first, ours = timed(lambda path=path: engine.encode(path, num_qubits))
        error = torch.linalg.vector_norm(states - expected, dim=1).max().item()
        if not error < 2e-6:
            raise SystemExit(f"{path.name}: QDP's states differ from torch's by {error:.2g}")
        print(f"{path.name:<18}{ours:>10.0f}{first:>12.0f}{theirs:>10.0f}{theirs / ours:>7.1f}x  {peer} + torch")


def stream(path: Path, backend: str, num_qubits: int, shuffle: bool) -> tuple[int, float, int, int]:
    """Return an epoch's rows and seconds, and this process's bytes before it and at its peak."""
    loader = QuantumDataLoader(0, num_qubits, 256).device(backend).shuffle(shuffle)
    next(iter(loader.source_array(np.ones((1, 1))))).to_numpy()
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    rows, start = 0, time.perf_counter()
    for states in loader.source_file(path, streaming=True):
        rows += len(states)
    states.to_numpy()
    seconds = time.perf_counter() - start
    finished.set()
    return rows, seconds, sizes[0], max(*sizes, process.memory_info().rss)


def measure_streaming(folder: Path, backend: str, num_qubits: int) -> None:
    (parts := folder / "parts").mkdir()
    for number in range(10):
        os.link(folder / "rows.parquet", parts / f"{number}.parquet")
    print(f"\n{'streamed Parquet':<18}{'rows':>12}{'seconds':>10}{'MiB before':>12}{'at the peak':>13}")
    # A fresh process for each, so that none starts with another's buffers.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for shuffle in (False, True):
            for path in (folder / "rows.parquet", parts):
                rows, seconds, before, peak = processes.submit(stream, path, backend, num_qubits, shuffle).result()
                order = "shuffled" if shuffle else "in order"
                print(f"{order:<18}{rows:>12,}{seconds:>10.2f}{before >> 20:>12}{peak >> 20:>13}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--backend", choices=("auto", "cuda", "cpu"), default="auto", help="where the states are made")
    add("--rows", type=int, default=200_000, help="rows in a file")
    add("--width", type=int, default=784, help="values in a row")
    add("--row-group", type=int, default=10_000, help="rows in a Parquet row group")
    add("--repeats", type=int, default=3, help="timed calls after the first")
    options = parser.parse_args()

    engine, num_qubits = QdpEngine(backend=options.backend), max((options.width - 1).bit_length(), 1)
    print(f"{engine._native.device_name}: {options.rows:,} x {options.width} float64 to {num_qubits} qubits")
    with tempfile.TemporaryDirectory() as name:
        write_files(Path(name), options.rows, options.width, options.row_group)
        time_encoding(Path(name), engine, num_qubits, options.repeats)
        measure_streaming(Path(name), engine.backend, num_qubits)


if __name__ == "__main__":
    main()
