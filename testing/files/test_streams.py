"""Files that change or turn out damaged while they are read, and the memory that their labels take."""

import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from files.writers import save_safetensors, save_to_disk
from qumat_qdp import InvalidInputError, QuantumDataLoader, read
from qumat_qdp._files.sources import in_memory, open_rows

X = np.arange(10.0, 70).reshape(20, 3)
WRITERS = {
    "a.parquet": lambda x, path: pd.DataFrame(x).add_prefix("x").to_parquet(path, compression=None),
    "a.feather": lambda x, path: pd.DataFrame(x).add_prefix("x").to_feather(path, compression="uncompressed"),
    "a.npy": lambda x, path: np.save(path, x),
    "a.npz": lambda x, path: np.savez(path, x),
    "a.safetensors": lambda x, path: save_safetensors(path, {"x": x}),
    "a.csv": lambda x, path: pd.DataFrame(x).add_prefix("x").to_csv(path, index=False),
    "utf16.csv": lambda x, path: pd.DataFrame(x).add_prefix("x").to_csv(path, index=False, encoding="utf-16"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_rewritten_file_is_refused_though_its_size_and_time_are_the_same(tmp_path, name):
    WRITERS[name](X, path := tmp_path / name)
    before, source = path.stat(), open_rows(path)
    # The clock of a file system may tick only every few milliseconds.
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.002)
        WRITERS[name](X + 1, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    with pytest.raises(InvalidInputError, match=f"{name}: the file has changed since it was opened"):
        in_memory(source, str(path))


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.npy"])
def test_an_open_file_outlives_its_name(tmp_path, name):
    WRITERS[name](X, path := tmp_path / name)
    source = open_rows(path)
    WRITERS[name](X + 1, tmp_path / f"new-{name}")
    time.sleep(0.02)
    (tmp_path / f"new-{name}").replace(path)
    assert_array_equal(in_memory(source, str(path)).features, X)


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_a_part_that_vanishes_is_named(tmp_path, kind):
    shards = {f"part-{number}.{kind}": pa.table({"x": X.tolist()}) for number in range(3)}
    save_to_disk(folder := tmp_path / "data", shards)
    for name, table in shards.items() if kind == "parquet" else ():
        pq.write_table(table, folder / name)
    source = open_rows(folder)
    (folder / f"part-1.{kind}").unlink()
    with pytest.raises(FileNotFoundError, match=rf"data: part-1\.{kind}: No such file"):
        in_memory(source, str(folder))


@pytest.mark.parametrize("shape", [(2, 2), (700_000, 2), (8300, 70)])
@pytest.mark.parametrize("order", "CF")
def test_a_stored_array_s_checksum_is_checked(tmp_path, shape, order):
    x = np.random.default_rng(0).random(shape).copy(order)
    np.savez(path := tmp_path / "a.npz", x=x)
    assert_array_equal(read(path).features, x)
    path.write_bytes(path.read_bytes().replace(x[1, 1].tobytes(), np.float64(0.5).tobytes()))
    with pytest.raises(InvalidInputError, match="checksum does not match"):
        read(path)
    loader = QuantumDataLoader(0, 7, 1 << 14).device("cpu").shuffle().source_file(path, streaming=True)
    with pytest.raises(InvalidInputError, match="checksum does not match"):
        sum(1 for _ in loader)


STREAM = """
from qumat_qdp import QuantumDataLoader
loader = QuantumDataLoader(0, 1, 4096).device("cpu").shuffle().source_file({path!r}, label="text", streaming=True)
assert sum(sum(map(len, labels)) for _, labels in loader) == {total}
"""
COMMAND = """
import runpy, sys
sys.argv = ["qdp", "encode", {path!r}, "--label", "text", "--backend", "cpu", "-o", {path!r} + ".npy"]
try:
    runpy.run_module("qumat_qdp", run_name="__main__")
except SystemExit as exit:
    assert not exit.code
"""
PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory as Linux gives it")
@pytest.mark.parametrize(
    ("name", "job"), [("a.parquet", STREAM), ("a.parquet", COMMAND), ("a.arrow", STREAM), ("a.h5", STREAM)]
)
def test_long_labels_count_toward_the_memory_bound(tmp_path, name, job):
    """A small file whose labels, 1 GB in all, are long only after its first rows."""
    rows, path = 600_000, str(tmp_path / name)
    text = pa.DictionaryArray.from_arrays((np.arange(rows) >= 100_000).astype(np.int8), ["", "a" * 2000])
    table = pa.table({"x": np.ones(rows), "text": text})
    if name == "a.parquet":
        pq.write_table(table, path)
    elif name == "a.h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file["x"] = np.ones(rows)
            labels = file.create_dataset("text", (rows,), "S2000", compression="lzf", fillvalue=b"a" * 2000)
            labels[:100_000] = np.zeros(100_000, "S2000")
    else:
        table.to_pandas().to_feather(path)
    code = job.format(path=path, total=500_000 * 2000) + PEAK
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout.split()[-1]) < 600 << 10


def test_one_long_label_does_not_make_a_whole_read_look_too_large(tmp_path):
    rows = 2_000_000
    text = pa.DictionaryArray.from_arrays((np.arange(rows) == 5).astype(np.int8), ["", "a" * (32 << 20)])
    pq.write_table(pa.table({"x": np.ones(rows, np.int8), "text": text}), tmp_path / "a.parquet")
    assert sum(map(len, read(tmp_path / "a.parquet", label="text").labels)) == 32 << 20
