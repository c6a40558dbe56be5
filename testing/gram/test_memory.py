"""The limit on working memory, and matrices that go to disk."""

import errno
import os

import numpy as np
import pytest

import oracle
import qumat_qdp
from gram.support import assert_exactly_symmetric, assert_matrix, expected, near_rows, peak_bytes
from qumat_qdp import InvalidInputError, OutOfMemoryError
from qumat_qdp import feature_maps as maps
from qumat_qdp._gram import forms


@pytest.mark.parametrize(
    ("method", "n", "rows"),
    [("amplitude", 12, 300), ("angle", 30, 600), ("basis", 9, 1100), (maps.ZZFeatureMap(), 12, 130), ("iqp", 3, 1100)],
    ids=str,
)
def test_working_memory_stays_under_the_limit(backend, precision, method, n, rows, tmp_path):
    x, limit = oracle.sample(np.random.default_rng(0), rows, n, method), 4 << 20
    options = {"num_qubits": n, "encoding_method": method, "precision": precision, "backend": backend}
    assert peak_bytes(backend, lambda: qumat_qdp.gram(x, max_memory=limit, out=tmp_path / "k.npy", **options)) <= limit


def test_a_limit_that_is_too_low_says_what_is_needed(gram):
    options = {"num_qubits": 10, "encoding_method": maps.ZZFeatureMap()}
    with pytest.raises(OutOfMemoryError, match=r"max_memory is 1000 bytes, but one pair of rows needs \d+") as refusal:
        gram(near_rows(3, 10), max_memory=1000, **options)
    needed = int(str(refusal.value).split()[-3].rstrip(":"))
    matrix = gram(near_rows(3, 10), max_memory=needed, **options)
    assert_matrix(matrix, expected(near_rows(3, 10), None, 10, maps.ZZFeatureMap()))


def test_a_matrix_that_cannot_fit_points_to_a_file(backend):
    with pytest.raises(OutOfMemoryError, match=r"needs 400000000000000 bytes.*\.npy file"):
        qumat_qdp.gram(np.zeros(10**7, np.uint8), num_qubits=1, encoding_method="basis", backend=backend)


@pytest.mark.parametrize("method", ["angle", maps.ZZFeatureMap()], ids=str)
def test_a_file_holds_the_same_matrix(gram, precision, method, tmp_path):
    x, path = near_rows(45, 4, spread=1), tmp_path / "k.npy"
    options = {"num_qubits": 4, "encoding_method": method, "precision": precision, "max_memory": 60_000}
    mapped = gram(x, out=path, **options)
    assert not mapped.flags.writeable
    assert_matrix(mapped, expected(x, None, 4, method), precision)
    assert_exactly_symmetric(mapped)
    gram(x, x[:20], out=str(path), **options)
    np.testing.assert_array_equal(np.load(path), gram(x, x[:20], **options))
    assert os.listdir(tmp_path) == ["k.npy"]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_a_run_that_stops_midway_harms_no_file(gram, fault, tmp_path, monkeypatch):
    path, tiles, compute = tmp_path / "k.npy", iter(range(2)), forms.States.fidelities
    path.write_text("before")

    def fail_at_the_third(*arguments):
        if next(tiles, None) is None:
            raise fault
        return compute(*arguments)

    monkeypatch.setattr(forms.States, "fidelities", fail_at_the_third)
    with pytest.raises(type(fault)):
        gram(near_rows(50, 4), num_qubits=2, max_memory=10_000, out=path)
    assert os.listdir(tmp_path) == ["k.npy"]
    assert path.read_text() == "before"


def test_a_replaced_file_keeps_its_link_and_its_permissions(tmp_path):
    (tmp_path / "real.npy").touch(0o600)
    (tmp_path / "link.npy").symlink_to("real.npy")
    qumat_qdp.gram([[1, 0], [0, 1]], num_qubits=1, out=tmp_path / "link.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "real.npy"), np.eye(2))
    assert (tmp_path / "link.npy").is_symlink()
    assert (tmp_path / "real.npy").stat().st_mode & 0o777 == 0o600


def test_neither_an_input_nor_a_file_of_another_format_is_replaced(tmp_path):
    np.save(path := tmp_path / "x.npy", [[3, 4]])
    with pytest.raises(InvalidInputError, match=r"x\.npy is an input"):
        qumat_qdp.gram([[1, 0]], bytes(path), num_qubits=1, out=path)
    with pytest.raises(InvalidInputError, match=r"must end in \.npy"):
        qumat_qdp.gram(path, num_qubits=1, out=tmp_path / "k.csv")
    assert (os.listdir(tmp_path), np.load(path).tolist()) == (["x.npy"], [[3, 4]])


def test_only_a_file_is_replaced(tmp_path):
    os.mkdir(tmp_path / "folder.npy")
    os.mkfifo(tmp_path / "pipe.npy")
    for path in (tmp_path / "folder.npy", tmp_path / "pipe.npy"):
        with pytest.raises(InvalidInputError, match="is a folder or a device"):
            qumat_qdp.gram([[1]], num_qubits=1, out=path)
    with pytest.raises(FileNotFoundError, match=r"missing/k\.npy"):
        qumat_qdp.gram([[1]], num_qubits=1, out=tmp_path / "missing" / "k.npy")
