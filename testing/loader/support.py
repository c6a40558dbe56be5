"""Loaders whose states tell which row they came from, and programs that run in a process of their own."""

import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import oracle
from qumat_qdp import QuantumDataLoader

SOURCES = ("array", "file", "stream")


def save_parquet(path, x, row_group_size=7, **columns):
    lists = pa.FixedSizeListArray.from_arrays(np.ravel(x), x.shape[1])
    pq.write_table(pa.table({"x": lists, **columns}), path, row_group_size=row_group_size)
    return path


def with_source(loader, source, folder, x, labels=None):
    """Give `loader` these rows as an array, as a file that is read whole, or as a file that is streamed."""
    if source == "array":
        return loader.source_array(x, labels)
    columns, options = ({}, {}) if labels is None else ({"y": labels}, {"label": "y"})
    return loader.source_file(save_parquet(folder / "rows.parquet", x, **columns), source == "stream", **options)


def numbered(rows, batch_size, device="cpu", source="array", folder=None):
    """A loader in which row i becomes the basis state i."""
    loader = QuantumDataLoader(num_qubits=max(rows.bit_length(), 1), batch_size=batch_size, encoding_method="basis")
    return with_source(loader.device(device), source, folder, np.arange(rows)[:, None])


def row_numbers(batches):
    """The rows in each batch of a `numbered` loader."""
    return [np.abs(oracle.to_numpy(states)).argmax(1).tolist() for states in batches]


def joined(batches):
    return [row for batch in batches for row in batch]


def all_states(batches):
    return np.concatenate([oracle.to_numpy(states) for states in batches])


def run_program(folder, source, *arguments, launcher=()):
    """Run `source`, which must end without an error and not hang, and return the finished process."""
    path = folder / "program.py"
    path.write_text(textwrap.dedent(source))
    command = [sys.executable, *launcher, path, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def torchrun(ranks):
    """The arguments of Python that start a program on that many ranks of this machine."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return ["-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={ranks}"]
