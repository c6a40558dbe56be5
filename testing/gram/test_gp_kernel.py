"""`FidelityGPKernel` in the estimators that take a kernel of Gaussian processes."""

from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.utils.estimator_checks import parametrize_with_checks

from gram.support import assert_matrix, expected
from qumat_qdp import InvalidInputError
from qumat_qdp import feature_maps as maps
from qumat_qdp.sklearn import FidelityGPKernel, _kernel

X = np.random.default_rng(0).uniform(-1, 1, (40, 3))
TARGETS = np.sin(3 * X[:, 0]) + 0.3 * X[:, 1]
MATRIX = expected(0.3 * X, None, 3, maps.ZZFeatureMap())


def test_each_estimator_asks_for_whole_matrices(backend):
    kernel = FidelityGPKernel(3, maps.ZZFeatureMap(), 0.3, backend=backend)
    solved = MATRIX[30:, :30] @ np.linalg.solve(MATRIX[:30, :30] + 0.1 * np.eye(30), TARGETS[:30])
    with mock.patch.object(_kernel, "gram", side_effect=_kernel.gram) as spy:
        for model in KernelRidge(0.1, kernel=kernel), GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None):
            np.testing.assert_allclose(model.fit(X[:30], TARGETS[:30]).predict(X[30:]), solved, atol=1e-9)
        components = KernelPCA(2, kernel=kernel).fit_transform(X)
        basis = Nystroem(kernel, n_components=40).fit_transform(X)
    assert spy.call_count <= 8
    np.testing.assert_allclose(components, KernelPCA(2, kernel="precomputed").fit_transform(MATRIX), atol=1e-9)
    np.testing.assert_allclose(basis @ basis.T, MATRIX, atol=1e-6)
    np.testing.assert_array_equal(kernel.diag(X), 1)


@pytest.mark.parametrize("scale", [1.0, 0.02, 7.0, np.array([0.5, 1.0, 2.0])], ids=str)
def test_the_gradient_is_that_of_the_closed_form(backend, scale):
    matrix, gradient = FidelityGPKernel(3, "angle", scale, backend=backend)(X, eval_gradient=True)
    angles = scale * (X[:, None] - X)
    wanted = np.prod(np.cos(angles) ** 2, 2)
    by_feature = -2 * angles * np.tan(angles) * wanted[..., None]
    assert_matrix(matrix, wanted, "float64")
    wanted = by_feature if np.ndim(scale) else by_feature.sum(2, keepdims=True)
    np.testing.assert_allclose(gradient, wanted, atol=1e-9, strict=True)


@pytest.mark.filterwarnings("ignore:The optimal value found")
def test_a_gaussian_process_finds_the_feature_that_matters():
    kernel = ConstantKernel() * FidelityGPKernel(3, "angle", [0.5] * 3, scale_bounds=(1e-3, 5)) + WhiteKernel(0.01)
    noisy = TARGETS + 0.02 * np.random.default_rng(1).standard_normal(40)
    model = GaussianProcessRegressor(kernel).fit(X, noisy)
    first, second, unused = model.kernel_.k1.k2.scale
    assert first > 3 * second > 3 * unused
    assert model.log_marginal_likelihood_value_ > model.log_marginal_likelihood(kernel.theta) + 10
    classes = GaussianProcessClassifier(FidelityGPKernel(3, "angle", 0.3)).fit(X, TARGETS > 0)
    assert classes.score(X, TARGETS > 0) > 0.85


def test_it_keeps_the_contract_of_a_kernel():
    kernel = FidelityGPKernel(3, maps.ZZFeatureMap(), [1.0, 2.0, 4.0])
    np.testing.assert_allclose(kernel.theta, np.log([1, 2, 4]))
    np.testing.assert_allclose(kernel.bounds, np.log([[1e-5, 1e5]] * 3))
    assert clone(kernel) == kernel != kernel.clone_with_theta(np.zeros(3))
    assert_matrix(kernel.clone_with_theta(np.log([0.3] * 3))(X), MATRIX, "float64")
    model = KernelRidge(kernel=kernel).set_params(kernel__encoding_method__reps=1, kernel__scale=1)
    assert_matrix(model.kernel(X, X[:3]), expected(X, X[:3], 3, maps.ZZFeatureMap(reps=1)), "float64")
    with pytest.raises(ValueError, match="when Y is None"):
        kernel(X, X, eval_gradient=True)


def test_a_scale_that_cannot_move_must_be_fixed():
    bits, kernel = np.array([[0, 1], [1, 1], [0, 1]]), FidelityGPKernel(2, maps.BasisEmbedding())
    with pytest.raises(InvalidInputError, match=r"use scale_bounds='fixed'.*bits must be 0 or 1"):
        kernel(bits, eval_gradient=True)
    matrix, gradient = kernel.set_params(scale_bounds="fixed")(bits, eval_gradient=True)
    assert (matrix.tolist(), gradient.shape) == ([[1, 0, 1], [0, 1, 0], [1, 0, 1]], (3, 3, 0))


# The checks use rows of many widths, which this map fills up.
@parametrize_with_checks([KernelRidge(0.01, kernel=FidelityGPKernel(30, maps.AngleEmbedding(), 0.3))])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)
