"""What `gram` takes, what it returns, and how it refuses."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import qumat_qdp
from gram.support import assert_matrix, expected
from qumat_qdp import InvalidInputError, QdpError, _gram
from qumat_qdp import feature_maps as maps

X = np.random.default_rng(0).integers(1, 200, (7, 4))
ANGLED = ["amplitude", "angle", maps.ZZFeatureMap()]
FORMS = {
    "list": X.tolist(),
    "uint8": X.astype(np.uint8),
    "big-endian": X.astype(">f4"),
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1].copy()[::-1],
    "images": X.reshape(7, 2, 2),
    "frame": pd.DataFrame(X),
}


@pytest.mark.parametrize("method", ANGLED, ids=str)
def test_host_input_gives_numpy(gram, method, tmp_path):
    np.save(tmp_path / "x.npy", X)
    wanted = expected(X, None, 4, method)
    for name, x in {**FORMS, "path": tmp_path / "x.npy", "bytes": bytes(tmp_path / "x.npy")}.items():
        matrix = gram(x, num_qubits=4, encoding_method=method)
        assert type(matrix) is np.ndarray, name
        assert_matrix(matrix, wanted)
    assert_matrix(gram(X[2], X, num_qubits=4, encoding_method=method), wanted[2:3])


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("method", ANGLED, ids=str)
def test_a_tensor_gives_a_tensor_on_its_device(gram, precision, method, place):
    wanted = expected(X, None, 4, method)
    for dtype in (torch.bfloat16, torch.uint8, torch.float64):
        x = torch.tensor(X.T, dtype=dtype, device=place).T
        for sides in [(x,), (x.reshape(7, 2, 2), X), (X, x)]:
            matrix = gram(*sides, num_qubits=4, encoding_method=method, precision=precision, max_memory=20_000)
            assert matrix.device == x.device
            assert_matrix(matrix, wanted, precision)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex_half_precision(gram):
    x = X + 1j * X[::-1]
    assert_matrix(gram(torch.tensor(x).chalf(), num_qubits=2), expected(x, None, 2, "amplitude"))


def test_states_can_be_compared(gram, engine):
    assert_matrix(gram(engine.encode(X, 4, "phase"), num_qubits=4), expected(X, None, 4, "phase"))


def test_a_gradient_is_not_dropped_in_silence(gram):
    x = torch.tensor(X * 1.0, requires_grad=True)
    with pytest.raises(InvalidInputError, match=r"y: the tensor requires grad.*qumat_qdp\.torch\.gram"):
        gram(X, x, num_qubits=2)
    with torch.no_grad():
        assert_matrix(gram(x, num_qubits=2), expected(X, None, 2, "amplitude"))


@pytest.mark.parametrize(
    ("method", "column", "value", "message"),
    [
        ("amplitude", 2, np.nan, "row 37, column 2 is nan: values must be finite"),
        ("amplitude", slice(None), 0, "row 37 has zero norm"),
        (maps.AmplitudeEmbedding(pad_with=1), 1, np.inf, "row 37, column 1 is inf"),
        ("angle", 3, -np.inf, "row 37, column 3 is -inf"),
        (maps.ZFeatureMap(), 3, 1e308, "row 37, column 3 is 1e308: its angle is not finite"),
        (maps.ZZFeatureMap(), 1, np.nan, "row 37, column 1 is nan"),
        (maps.BasisEmbedding(), 2, 2, "row 37, column 2 is 2: bits must be 0 or 1"),
    ],
    ids=str,
)
def test_the_first_bad_row_is_named_with_its_side(gram, method, column, value, message):
    good, bad = np.ones((50, 4)), torch.ones(50, 4, dtype=torch.float64, device=gram.keywords["backend"])
    bad[37, column] = bad[45, column] = value
    for side, sides in [("x", [bad]), ("x", [bad.cpu().numpy(), good]), ("y", [good, bad])]:
        with pytest.raises(InvalidInputError, match=f"^{side}: {message}"):
            gram(*sides, num_qubits=4, encoding_method=method, max_memory=20_000)


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        ([X], {"num_qubits": 1}, "x: 4 values per row exceeds state vector size 2: use num_qubits=2"),
        ([X], {"encoding_method": "angle"}, "x: angle expects 2 values per row, got 4"),
        ([X, X[:, :3]], {}, "x has 4 values per row but y has 3"),
        ([X, X[:0]], {}, "y: the data is empty"),
        ([[]], {}, "x: the data is empty"),
        ([X, [[1, 2], [3]]], {}, "y: row 1 has 1 values but row 0 has 2"),
        ([np.ma.masked_equal([[1, 2]], 2)], {}, "x: row 0, column 1 is masked"),
        ([torch.eye(2).to_sparse()], {}, "x: a torch.sparse_coo tensor"),
        ([X[:, :2] * 1j], {"encoding_method": "phase"}, "x: phase takes real values"),
        ([[1, 4]], {"encoding_method": "basis"}, "x: row 1, column 0 is 4: the basis index is out of range"),
        ([X], {"encoding_method": maps.AmplitudeEmbedding()}, "x: row 0 has norm"),
        ([X], {"encoding_method": "zz"}, "unknown encoding"),
        ([X], {"num_qubits": 31}, "num_qubits must be from 1 to 30"),
        ([X], {"precision": "half"}, "precision"),
        ([X], {"backend": "tpu"}, "backend must be"),
        ([X], {"max_memory": "1GB"}, "max_memory, in bytes, must be an integer"),
        ([X], {"out": np.empty((7, 7))}, "out must be the path of a .npy file"),
        ([X], {"distributed": True}, "init_process_group"),
    ],
)
def test_bad_arguments_are_refused(gram, sides, options, message):
    with pytest.raises(InvalidInputError, match=message):
        gram(*sides, **{"num_qubits": 2, **options})


def test_a_gpu_without_torch(monkeypatch):
    monkeypatch.setattr(_gram, "is_cuda_available", lambda: True)
    monkeypatch.setattr(_gram, "prefers_gpu", lambda estimate: True)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.warns(RuntimeWarning, match="using the CPU.*torch is not installed"):
        assert_matrix(qumat_qdp.gram(X, num_qubits=2), expected(X, None, 2, "amplitude"))
    with pytest.raises(QdpError, match=r"needs torch 2\.8 or later"):
        qumat_qdp.gram(X, num_qubits=2, backend="cuda")


def test_the_cpu_needs_no_optional_package():
    program = """
import sys, qumat_qdp
print(qumat_qdp.FidelityKernel(2, qumat_qdp.feature_maps.ZZFeatureMap(), backend="cpu")([[1, 2]]))
print({"torch", "sklearn", "scipy", "tqdm", "typer", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["[[1.]]", "set()"]


def test_progress_is_shown_on_request(gram, capsys):
    gram(X, num_qubits=2)
    assert capsys.readouterr() == ("", "")
    gram(X, num_qubits=2, progress=True)
    assert "0/1" in capsys.readouterr().err


def test_a_gpu_with_an_old_torch(monkeypatch):
    monkeypatch.setattr(_gram, "is_cuda_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", "2.7.1")
    with pytest.raises(QdpError, match=r"needs torch 2\.8 or later, but torch 2\.7\.1 is installed"):
        qumat_qdp.gram(X, num_qubits=2, backend="cuda")
