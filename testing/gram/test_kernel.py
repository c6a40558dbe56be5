"""`FidelityKernel` in scikit-learn."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import pairwise_kernels
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC

from gram.support import assert_matrix, expected
from qumat_qdp import FidelityKernel, InvalidInputError
from qumat_qdp.feature_maps import IQPEmbedding, ZZFeatureMap

X, LABELS = load_iris(return_X_y=True)


def test_an_svc_decides_as_with_the_circuits_matrix(backend):
    kernel = FidelityKernel(4, ZZFeatureMap(), scale=0.1, precision="float64", backend=backend)
    model = SVC(kernel=kernel, tol=1e-9).fit(X[::2], LABELS[::2])
    matrix = expected(0.1 * X, 0.1 * X[::2], 4, ZZFeatureMap())
    reference = SVC(kernel="precomputed", tol=1e-9).fit(matrix[::2], LABELS[::2])
    for copy in (model, pickle.loads(pickle.dumps(model)), clone(model).fit(X[::2].tolist(), LABELS[::2])):
        np.testing.assert_allclose(copy.decision_function(X), reference.decision_function(matrix), atol=1e-5)


def test_a_search_tries_each_scale_and_map(backend):
    kernel = FidelityKernel(4, "angle", precision="float64", backend=backend)
    grid = {"kernel__scale": [0.1, 30.0], "kernel__encoding_method": ["angle", ZZFeatureMap(reps=1)]}
    search = GridSearchCV(SVC(kernel=kernel), grid, cv=3, error_score="raise").fit(X, LABELS)
    for tried, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True):
        matrix = expected(tried["kernel__scale"] * X, None, 4, tried["kernel__encoding_method"])
        assert score == pytest.approx(cross_val_score(SVC(kernel="precomputed"), matrix, LABELS, cv=3).mean())
    assert search.best_estimator_.kernel.scale == 0.1
    assert kernel.scale == 1


def test_a_feature_map_s_arguments_are_parameters_too():
    model = SVC(kernel=FidelityKernel(4, ZZFeatureMap(alpha=1)))
    assert model.get_params()["kernel__encoding_method__reps"] == 2
    assert clone(model).set_params(kernel__encoding_method__reps=3).kernel.encoding_method == ZZFeatureMap(
        reps=3, alpha=1
    )
    assert model.kernel.encoding_method == ZZFeatureMap(alpha=1)
    model.set_params(kernel__encoding_method__n_repeats=2, kernel__encoding_method=IQPEmbedding())
    assert_matrix(model.kernel(X[:5]), expected(X[:5], None, 4, IQPEmbedding(2)))
    with pytest.raises(InvalidInputError, match="no parameter 'encoding_method__reps'"):
        model.set_params(kernel__scale=2, kernel__encoding_method__reps=1)
    assert model.kernel.scale == 1


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_scaling_neither_wraps_nor_rounds(backend, dtype):
    x = np.array([[200, 3], [101, 250], [7, 90]], dtype)
    for data, scale in [(x, 2), (x, 1.1), (torch.tensor(x, device=backend), 1.1)]:
        matrix = FidelityKernel(2, "angle", scale, backend=backend)(data)
        assert_matrix(matrix, expected(x.astype(float) * scale, None, 2, "angle"))


@pytest.mark.parametrize("method", ["amplitude", "angle", ZZFeatureMap()], ids=str)
def test_a_scale_for_each_feature(gram, method):
    x, scale = X[::10].reshape(15, 2, 2), [0.5, 0, -1, 2.25]
    wanted = expected(X[::10] * scale, None, 4, method)
    tensor, backend = torch.tensor(x, device=gram.keywords["backend"]), gram.keywords["backend"]
    for data, factors in (x, scale), (tensor, np.reshape(scale, (2, 2))), (x, torch.tensor(scale, device=backend)):
        assert_matrix(clone(FidelityKernel(4, method, factors, backend=backend))(data), wanted)
        assert_matrix(gram(data, x[:4], num_qubits=4, encoding_method=method, scale=factors), wanted[:, :4])


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ([1, 2, 3], "x: scale has 3 values, but a row has 4"),
        ([1, 2, np.inf, 4], "scale must be a finite real number, or one for each feature"),
        (1j, "must be a finite real"),
        ("0.1", "must be a finite real"),
        (None, "must be a finite real"),
        ([], "must be a finite real"),
        (10**400, "must be a finite real"),
        (torch.ones(4, requires_grad=True), r"requires grad.*torch\.gram"),
        (1e308, "x: row 0, column 0 is inf"),
    ],
    ids=lambda value: f"{value!s:.20}",
)
def test_bad_scales_are_refused(scale, message):
    with pytest.raises(InvalidInputError, match=message):
        FidelityKernel(4, "angle", scale)(X)


def test_two_single_samples_give_a_number(backend):
    matrix = pairwise_kernels(X[:3], X[70:72], metric=FidelityKernel(4, "phase", backend=backend))
    np.testing.assert_allclose(matrix, expected(X[:3], X[70:72], 4, "phase"), atol=5e-5)


def test_bad_parameters_are_refused():
    with pytest.raises(InvalidInputError, match="no parameter 'gamma': use one of num_qubits, encoding_method, scale"):
        SVC(kernel=FidelityKernel(2)).set_params(kernel__gamma=1)
    with pytest.raises(InvalidInputError, match="scale must be a finite real number"):
        FidelityKernel(2, scale=np.nan)(X)
    with pytest.raises(InvalidInputError, match="x: row 0, column 1 is masked"):
        FidelityKernel(2, scale=2)(np.ma.masked_equal([[1, 2]], 2))
