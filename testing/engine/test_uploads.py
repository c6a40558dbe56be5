"""Host input on either side of the sizes at which its way to a GPU changes."""

import math

import numpy as np
import pytest
import torch

import oracle
from engine import sources
from engine.support import METHODS, Guarded, assert_close, assert_encodes, assert_same_bits, per_backend, sample
from qumat_qdp import InvalidInputError, QdpEngine

CHECKED_ON_HOST = 64 << 10
CHUNK = 8 << 20


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("backend", "size"), per_backend(cpu=[CHECKED_ON_HOST], cuda=[CHECKED_ON_HOST, CHUNK, 5 * CHUNK])
)
def test_rows_that_end_around_a_boundary(backend, size, method):
    engine, n = QdpEngine(backend=backend), 2
    rows = size // sample(method, n, 1).nbytes
    x = sample(method, n, rows + 1, backend)
    expected, data = oracle.tensor_states(x, n, method), x.cpu().numpy()
    for count in (rows - 1, rows, rows + 1):
        buffer = Guarded(engine, count, n)
        engine.encode(data[:count], n, method, out=buffer.out)
        assert_close(buffer.out, expected[:count], "float32", f"{count} rows")
        buffer.assert_intact(f"{count} rows")


@pytest.mark.parametrize(("method", "n"), [("amplitude", 10), ("angle", 3), ("basis", 1), ("iqp", 3)])
def test_the_first_bad_row_is_found_in_any_chunk(backend, method, n):
    engine, per_chunk = QdpEngine(backend=backend), CHUNK // sample(method, n, 1).nbytes
    x = sample(method, n, 2 * per_chunk + 7, backend)
    expected, data = oracle.tensor_states(x, n, method), x.cpu().numpy()
    for row in (len(x) - 1, 2 * per_chunk, per_chunk + 5, per_chunk, per_chunk - 1, 0):
        data[row, -1], expected[row] = math.nan, math.nan
        with pytest.raises(InvalidInputError, match=f"^row {row}, column {x.shape[1] - 1} is nan"):
            engine.encode(data, n, method)
    assert_close(engine.encode(data, n, method, check=False), expected, "float32")


@pytest.mark.parametrize("layout", sources.LAYOUTS)
@pytest.mark.parametrize(
    ("backend", "rows", "n", "width"),
    per_backend(cpu=[(300, 10, 783)], cuda=[(3001, 10, 783), (2, 21, CHUNK // 8 + 2)]),
)
def test_views_are_packed_across_chunks(backend, rows, n, width, layout):
    engine, x = QdpEngine(backend=backend), sample("amplitude", n, rows, backend, width=width)
    assert_encodes(engine, sources.make(x.cpu().numpy(), "numpy", layout), x, n, "amplitude")


def test_rows_larger_than_a_chunk(engine):
    x = sample("amplitude", 22, 3, engine.backend, width=2 * CHUNK // 8 + 3)
    data = x.cpu().numpy()
    assert_encodes(engine, data, x, 22, "amplitude")
    assert_same_bits(engine.encode(data, 22), engine.encode(x, 22))
    data[2, -1] = math.inf
    with pytest.raises(InvalidInputError, match=f"^row 2, column {x.shape[1] - 1} is inf"):
        engine.encode(data, 22)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda"])
@pytest.mark.parametrize("method", METHODS)
def test_small_input_with_a_large_output(engine, method):
    x = sample(method, 20, 17, width=100 if method == "amplitude" else None)
    assert_encodes(engine, x.numpy(), x, 20, method)


def test_a_mapped_file_and_pinned_memory(engine, tmp_path):
    x = sample("amplitude", 10, 100)
    np.save(tmp_path / "x.npy", x.numpy())
    assert_encodes(engine, np.load(tmp_path / "x.npy", mmap_mode="r"), x, 10, "amplitude", "mapped")
    if torch.cuda.is_available():
        assert_encodes(engine, x.pin_memory(), x, 10, "amplitude", "pinned")
