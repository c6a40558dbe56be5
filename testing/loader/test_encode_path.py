"""`engine.encode` of a path."""

import numpy as np
import pytest
import torch

import oracle
from loader.support import save_parquet
from qumat_qdp import InvalidInputError, OutOfMemoryError, QdpEngine
from qumat_qdp.feature_maps import IQPEmbedding

rng = np.random.default_rng(0)


def save(path, x):
    savers = {
        ".parquet": lambda: save_parquet(path, x, row_group_size=700),
        ".npy": lambda: np.save(path, x),
        ".npz": lambda: np.savez_compressed(path, x=x),
        ".csv": lambda: np.savetxt(path, x, delimiter=","),
        ".pt": lambda: torch.save(torch.tensor(x), path),
    }
    savers[path.suffix]()
    return path


@pytest.mark.parametrize("suffix", [".parquet", ".npy", ".npz", ".csv", ".pt"])
@pytest.mark.parametrize("method", [*oracle.NATIVE, IQPEmbedding()], ids=oracle.name_of)
def test_a_file_gives_the_states_of_its_rows(engine, method, suffix, tmp_path):
    x = oracle.sample(rng, 9, 3, method)
    path = save(tmp_path / f"x{suffix}", x)
    for given in (path, str(path)):
        oracle.assert_close(engine.encode(given, 3, method), oracle.states(x, 3, method), engine.precision)


@pytest.fixture(scope="module")
def many_chunks():
    return rng.standard_normal((5003, 499))


@pytest.mark.parametrize("suffix", [".parquet", ".npy"])
def test_a_file_of_many_chunks_equals_the_same_rows_from_memory(engine, many_chunks, suffix, tmp_path):
    states = engine.encode(save(tmp_path / f"x{suffix}", many_chunks), 9)
    oracle.assert_close(states, oracle.states(many_chunks, 9, "amplitude"), engine.precision)
    np.testing.assert_array_equal(states.to_numpy()[-1], engine.encode(many_chunks, 9).to_numpy()[-1])


def test_the_first_bad_row_is_named_or_unchecked_becomes_nan(backend, many_chunks, tmp_path):
    x, engine = many_chunks.copy(), QdpEngine(backend=backend)
    x[3100], x[4900, 7] = 0, np.inf
    path = save(tmp_path / "x.npy", x)
    with pytest.raises(InvalidInputError, match="row 3100 has zero norm"):
        engine.encode(path, 9)
    states = engine.encode(path, 9, check=False).to_numpy()
    assert np.flatnonzero(np.isnan(states).any(1)).tolist() == [3100, 4900]
    oracle.assert_close(states[4901:], oracle.states(x[4901:], 9, "amplitude"), "float32")


def test_the_first_bad_row_is_named_where_one_reader_has_the_file(backend, many_chunks, tmp_path):
    x = many_chunks[:1000].copy()
    x[700, 3], x[990] = np.nan, 0
    with pytest.raises(InvalidInputError, match="row 700, column 3 is nan"):
        QdpEngine(backend=backend).encode(save(tmp_path / "x.npy", x), 9)


def test_out_is_filled_on_the_given_stream(backend, many_chunks, tmp_path):
    path, engine = save(tmp_path / "x.npy", many_chunks), QdpEngine(backend=backend)
    out = torch.empty(len(many_chunks), 512, dtype=torch.complex64, device=backend)
    stream = torch.cuda.Stream() if backend == "cuda" else None
    assert engine.encode(path, 9, out=out, stream=stream) is out
    if stream is not None:
        stream.synchronize()
    oracle.assert_close(out, oracle.states(many_chunks, 9, "amplitude"), "float32")
    with pytest.raises(InvalidInputError, match=r"shape \(5003, 512\)"):
        engine.encode(path, 9, out=out[1:])


def test_read_options_apply(engine, tmp_path):
    (path := tmp_path / "x.csv").write_text("Survey\na;y;b\n3,0;1;4,0\n;0;2,5\n")
    options = {"delimiter": ";", "decimal": ",", "skip_rows": 1, "null_handling": "fill_zero"}
    oracle.assert_close(engine.encode(path, 1, label="y", **options), [[0.6, 0.8], [0, 1]], engine.precision)
    oracle.assert_close(engine.encode(path, 1, columns=["b", "a"], **options), [[0.8, 0.6], [1, 0]], engine.precision)
    with pytest.raises(TypeError, match="label"):
        engine.encode([3, 4], 1, label="y")


@pytest.mark.parametrize("suffix", [".npy", ".pt"])
def test_one_axis_is_one_row_except_for_basis(engine, suffix, tmp_path):
    path = save(tmp_path / f"x{suffix}", np.array([3, 0]))
    oracle.assert_close(engine.encode(path, 1), [[1, 0]], engine.precision)
    oracle.assert_close(engine.encode(path, 2, "basis"), np.eye(4)[[3, 0]], engine.precision)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_long_file_of_one_axis_is_one_row(backend, suffix, tmp_path):
    x = rng.standard_normal(700_001)
    states = QdpEngine(backend=backend).encode(save(tmp_path / f"x{suffix}", x), 20)
    oracle.assert_close(states, [np.pad(x, (0, 2**20 - len(x))) / np.linalg.norm(x)], "float32")


def test_what_cannot_work_is_refused(backend, tmp_path):
    path, engine = save(tmp_path / "x.npy", np.ones((5000, 4), complex)), QdpEngine(backend=backend)
    with pytest.raises(FileNotFoundError):
        engine.encode(tmp_path / "absent.npy", 2)
    with pytest.raises(InvalidInputError, match="use num_qubits=2"):
        engine.encode(path, 1)
    with pytest.raises(InvalidInputError, match="real values"):
        engine.encode(path, 4, "angle")
    with pytest.raises(OutOfMemoryError, match="bytes"):
        engine.encode(path, 30)
