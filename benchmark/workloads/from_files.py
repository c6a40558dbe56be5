"""Programs that start from a file in the page cache."""

import contextlib
import functools
import io
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from torch import Tensor

from cases import FEATURE_MAP, Case
from contenders import Call
from qumat_qdp import QuantumDataLoader
from qumat_qdp._cli import main as qdp
from workloads import models
from workloads.libraries import Library, plain
from workloads.program import QDP, Ways, left_to_qdp, program

BATCH, CLASSES = 256, 10
_folder = functools.cache(tempfile.TemporaryDirectory)


def _path(name: str) -> Path:
    return Path(_folder().name) / name


@program(10, 20_000, gpu_rows=50_000, tiny=(3, 300))
def loader(case: Case) -> Ways:
    """A shuffled epoch of states from Parquet.

    Each batch is added to its classes' sums.
    """
    width, path = 2**case.qubits * 49 // 64, _path("images.parquet")
    x = np.random.default_rng(0).random(case.rows * width, np.float32)
    columns = {"x": pa.FixedSizeListArray.from_arrays(x, width), "label": np.arange(case.rows) % CLASSES}
    pq.write_table(pa.table(columns), path, row_group_size=2500, use_dictionary=False)

    def sums_of(batches: object) -> tuple[Tensor]:
        sums = torch.zeros(CLASSES, 2**case.qubits, 2, device=case.backend)
        for states, labels in batches:
            sums.index_add_(0, labels, torch.view_as_real(states))
        return (sums,)

    def ours() -> tuple[Tensor]:
        source = QuantumDataLoader(num_qubits=case.qubits, batch_size=BATCH).device(case.backend).shuffle()
        return sums_of(source.source_file(path, label="label").as_torch_dataset())

    def states_of(rows: Tensor) -> Tensor:
        states = torch.zeros(len(rows), 2**case.qubits, dtype=torch.complex64, device=case.backend)
        states.real[:, :width] = torch.nn.functional.normalize(rows)
        return states

    def peer() -> tuple[Tensor]:
        table = pq.read_table(path)
        rows = torch.cat([torch.from_dlpack(part.flatten()).to(case.backend) for part in table["x"].chunks])
        rows, labels = rows.view(-1, width), torch.tensor(table["label"].to_numpy(), device=case.backend)
        order = torch.randperm(len(rows), device=case.backend)
        return sums_of((states_of(rows[some]), labels[some]) for some in order.split(BATCH))

    return {QDP: lambda: ours, "torch": lambda: peer}


@program(10, 8192, gpu_rows=65_536)
def command(case: Case) -> Ways:
    """`qdp expect`, from CSV to npy.

    The command and the peers' scripts run in this process, so no time is that of starting Python or of an import.
    """
    x, source, output = models.zz_rows(case), _path("rows.csv"), _path("values.npy")
    pyarrow.csv.write_csv(pa.table({f"x{k}": column for k, column in enumerate(x.T.astype(np.float32))}), source)

    def ours() -> tuple[np.ndarray]:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            if qdp(["expect", str(source), "-e", "ZZFeatureMap", "--backend", left_to_qdp(case), "-o", str(output)]):
                raise RuntimeError(errors.getvalue())
        return (np.load(output),)

    def peer(library: Library) -> Call:
        simulator = library.simulator(case, encoding=FEATURE_MAP)
        function = library.on_host(lambda x: simulator(x, None), x)

        def script() -> tuple[np.ndarray]:
            np.save(output, function(np.stack(pyarrow.csv.read_csv(source).columns, 1)))
            return (np.load(output),)

        return script

    return {QDP: lambda: ours, **plain(case, peer, has_gates=False)}
