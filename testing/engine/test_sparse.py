"""SciPy sparse matrices and `save_npz` files, in the engine, its read-outs, the loader and the command."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import oracle
from loader.support import all_states
from qumat_qdp import Circuit, InvalidInputError, OutOfMemoryError, QdpEngine, QuantumDataLoader, gram, read

sparse = pytest.importorskip("scipy.sparse")

X = np.array([[3, 0, 0, 4], [0, 5, 12, 0], [0, 0, -1, 0], [1, 1, 0, 1], [0, 2, 0, 0], [0, 0, 0, 7]])
STATES = oracle.states(X, 2, "amplitude")
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]


@pytest.mark.parametrize("kind", [f"{name}_{kind}" for name in FORMATS for kind in ("matrix", "array")])
def test_every_format(engine, kind):
    oracle.assert_close(engine.encode(getattr(sparse, kind)(X), 2), STATES, engine.precision)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f4", "f8", "g", "c8", "c16"])
def test_every_dtype(engine, dtype):
    x = (abs(X) * (1 + 2j if dtype[0] == "c" else 1)).astype(dtype)
    expected = oracle.states(x.astype(complex), 2, "amplitude")
    oracle.assert_close(engine.encode(sparse.csr_array(x), 2), expected, engine.precision)


def test_repeated_entries_add_up_and_the_matrix_is_left_alone(engine):
    matrix = sparse.csr_array(([4.0, 1.0, 2.0], [1, 0, 0], [0, 3]), shape=(1, 2))
    for data in matrix, matrix.tocoo():
        oracle.assert_close(engine.encode(data, 1), np.array([[0.6, 0.8]]), engine.precision)
    assert matrix.indices.tolist() == [1, 0, 0]


def test_other_numbers_of_axes(engine):
    oracle.assert_close(engine.encode(sparse.coo_array(X[0]), 2), STATES[:1], engine.precision)
    oracle.assert_close(engine.encode(sparse.coo_array(X.reshape(6, 2, 2)), 2), STATES, engine.precision)
    for indices in sparse.coo_array([3, 0, 1]), sparse.csc_array([[3], [0], [1]]):
        np.testing.assert_array_equal(engine.encode(indices, 2, "basis"), np.eye(4)[[3, 0, 1]])


def test_read_outs(engine):
    circuit = Circuit(4, start="angle")
    np.testing.assert_allclose(engine.expectation(sparse.csc_array(X), circuit), np.cos(2 * X), atol=1e-5)
    probabilities = engine.probabilities(sparse.csr_matrix(X), Circuit(2, start="amplitude"))
    np.testing.assert_allclose(probabilities, abs(STATES) ** 2, atol=1e-5)
    draws = [engine.sample(x, circuit, 20, seed=1) for x in (X, sparse.coo_array(X))]
    np.testing.assert_array_equal(*draws)


def test_a_wide_matrix_is_never_dense_whole(backend):
    rows, width = 600, 1 << 15
    matrix = sparse.csr_array((np.ones(rows), np.arange(rows) * 50, np.arange(rows + 1)), shape=(rows, width))
    loader = QuantumDataLoader(batch_size=16).device(backend).shuffle().prefetch(2).rows_only()
    tracemalloc.start()
    try:
        first_bit = QdpEngine(backend=backend).expectation(matrix, Circuit(15, start="amplitude"), ["Z1"])
        for values, numbers in loader.source_array(matrix, np.arange(rows)):
            assert values.argmax(1).tolist() == (numbers * 50).tolist()
        assert tracemalloc.get_traced_memory()[1] < rows * width * 8 / 4
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(first_bit[:, 0], (-1) ** np.arange(rows))


def test_bad_matrices_are_refused(engine):
    with pytest.raises(InvalidInputError, match="row 1 has zero norm"):
        engine.encode(sparse.csr_array([[1, 0], [0, 0]]), 1)
    with pytest.raises(InvalidInputError, match="empty"):
        engine.encode(sparse.csr_array((0, 4)), 2)
    with pytest.raises(OutOfMemoryError):
        engine.encode(sparse.coo_array((2**50, 4)), 2)
    coo = sparse.coo_array(X)
    coo.coords[1][0] = 10**8
    for bad in (
        coo,
        sparse.csr_array(([1.0], [10**8], [0, 1]), shape=(1, 2)),
        sparse.csc_array(([1.0], [-5], [0, 1, 1]), shape=(2, 2)),
        sparse.csr_array(([], [], [0, 10**8, 0]), shape=(2, 2)),
    ):
        with pytest.raises(InvalidInputError, match="sparse matrix is not valid"):
            engine.encode(bad, 2)


@pytest.mark.parametrize("kind", ["rust", "pytorch"])
def test_the_loader_gives_the_batches_of_the_dense_array(backend, kind):
    loader = QuantumDataLoader(num_qubits=2, batch_size=2).device(backend).backend(kind).shuffle().shard(0, 2)
    order = [labels.argmax(1).tolist() for _, labels in loader.set_epoch(0).source_array(X, np.eye(6))]
    loader.source_array(sparse.csc_matrix(X), sparse.eye_array(6))
    stored = pickle.dumps(loader)
    assert b"_arrays" not in stored
    for (states, labels), rows in zip(pickle.loads(stored), order, strict=True):
        assert labels.argmax(1).tolist() == rows
        oracle.assert_close(states, STATES[rows], "float32")


@pytest.mark.parametrize("name", FORMATS[:5])
def test_a_save_npz_file(backend, name, tmp_path):
    sparse.save_npz(path := tmp_path / "x.npz", sparse.coo_array(X).asformat(name), compressed=name != "csc")
    np.testing.assert_array_equal(read(path).features, X, strict=True)
    oracle.assert_close(QdpEngine(backend=backend).encode(path, 2), STATES, "float32")
    np.testing.assert_allclose(gram(path, num_qubits=2, backend=backend), abs(STATES @ STATES.T) ** 2, atol=5e-5)
    loader = QuantumDataLoader(num_qubits=2, batch_size=4).device(backend)
    for streaming in False, True:
        oracle.assert_close(all_states(loader.source_file(path, streaming)), STATES, "float32")


def test_the_command(tmp_path):
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(X))
    subprocess.run([sys.executable, "-m", "qumat_qdp", "encode", "x.npz", "-o", "s.npy"], cwd=tmp_path, check=True)
    oracle.assert_close(np.load(tmp_path / "s.npy"), STATES, "float32")


def test_files_that_are_no_sound_matrix(tmp_path):
    sparse.save_npz(path := tmp_path / "x.npz", sparse.csr_array(X))
    np.testing.assert_array_equal(read(path, columns=["data"]).features, X[X != 0])
    with pytest.raises(InvalidInputError, match="no names"):
        read(path, label="y")
    with np.load(path) as file:
        parts = dict(file)
    for change, error, words in [
        ({"indices": parts["indices"] + 10**8}, InvalidInputError, r"x\.npz: the sparse matrix is not valid"),
        ({"format": "tensor"}, InvalidInputError, "not a valid sparse"),
        ({"shape": [6, 2**45]}, OutOfMemoryError, r"x\.npz"),
    ]:
        np.savez(path, **parts | change)
        with pytest.raises(error, match=words):
            read(path)
    np.savez(path, shape=[1, 2], data=[3, 4])
    with pytest.raises(InvalidInputError, match="several arrays"):
        read(path)
