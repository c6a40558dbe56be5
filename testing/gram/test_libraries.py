"""Arrays of CuPy and JAX, which stay on their GPU."""

import numpy as np
import pytest
import torch
from sklearn.svm import SVC

import oracle
import qumat_qdp
from gram.support import assert_matrix, expected, near_rows
from qumat_qdp import FidelityKernel, InvalidInputError
from qumat_qdp import feature_maps as maps
from qumat_qdp._gram import libraries, rows

X = near_rows(23, 4, spread=1).astype(np.float32)
METHODS = ["amplitude", "angle", maps.ZZFeatureMap()]


@pytest.fixture(params=["cupy", "jax"])
def on_gpu(request):
    library = pytest.importorskip(request.param)
    if request.param == "jax" and library.default_backend() == "cpu":
        pytest.skip("JAX has no GPU")
    return library.numpy.asarray if request.param == "jax" else library.asarray


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_nothing_passes_through_the_host(on_gpu, method, monkeypatch):
    x, wanted = on_gpu(X), expected(X * np.float64(0.5), None, 4, method)
    monkeypatch.delattr(rows.Rows, "on_host")
    options = {"num_qubits": 4, "encoding_method": method, "scale": 0.5}
    for y, part in (None, wanted), (x[::-2], wanted[:, ::-2]):
        matrix = qumat_qdp.gram(x, y, **options)
        assert (type(matrix), matrix.device) == (type(x), x.device)
        assert_matrix(matrix, part)


@pytest.mark.gpu
def test_other_kinds_of_call(on_gpu):
    x, wanted = on_gpu(X), expected(X, None, 2, "amplitude")
    assert type(qumat_qdp.gram(X, x, num_qubits=2)) is type(x)
    assert type(qumat_qdp.gram(x, num_qubits=2, backend="cpu")) is np.ndarray
    assert_matrix(qumat_qdp.gram(x, num_qubits=2, precision="float64"), wanted, "float64")
    assert qumat_qdp.gram(x, torch.tensor(X), num_qubits=2).is_cpu
    labels = X[:, 0] > np.median(X[:, 0])
    fitted = (SVC(kernel=FidelityKernel(4, "angle")).fit(data, labels).decision_function(data) for data in (x, X))
    np.testing.assert_allclose(*fitted, atol=1e-3)
    with pytest.raises(InvalidInputError, match="x: row 1 has zero norm"):
        qumat_qdp.gram(on_gpu(np.array([[1, 0], [0, 0]], np.float32)), num_qubits=1)


@pytest.mark.parametrize("gram", ["torch"], indirect=True)
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_the_exchange_with_jax_on_the_cpu(gram, method, monkeypatch):
    jax = pytest.importorskip("jax")
    x, wanted = jax.device_put(X, jax.devices("cpu")[0]), expected(X, None, 4, method)
    options = {"num_qubits": 4, "encoding_method": method}
    assert type(gram(x, **options)) is np.ndarray
    monkeypatch.setattr(libraries, "is_on_gpu", lambda array: True)
    monkeypatch.setattr("qumat_qdp._gram.Rows", lambda *arguments: rows.Rows(*arguments[:-1], True))
    monkeypatch.delattr(rows.Rows, "on_host")
    matrix = gram(x, **options)
    assert isinstance(matrix, jax.Array)
    assert_matrix(matrix, wanted)
    for allowed in False, True:
        with jax.enable_x64(allowed):
            matrix = gram(x, precision="float64", **options)
            assert isinstance(matrix, jax.Array) == allowed
            assert_matrix(oracle.to_numpy(matrix), wanted, "float64")
