"""`PauliFeatures` by value, and as one of scikit-learn's transformers."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

import oracle
from circuits.cluster import cluster, cluster_z, point
from qumat_qdp import Circuit, InvalidInputError, features, weights
from qumat_qdp import feature_maps as maps
from qumat_qdp.sklearn import PauliFeatures, _features

X, LABELS = load_iris(return_X_y=True)
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
BIG_ENDIAN = (maps.AngleEmbedding, maps.AmplitudeEmbedding, maps.BasisEmbedding, maps.IQPEmbedding)


def bloch_vectors(x, n, method):
    states = oracle.states(x, n, method)
    bits = range(n)[::-1] if isinstance(method, BIG_ENDIAN) else range(n)
    split = (states.reshape(len(states), -1, 2, 2**bit) for bit in bits)
    return np.hstack([np.einsum("rhal,pab,rhbl->rp", one.conj(), PAULIS, one).real for one in split])


@pytest.mark.parametrize(
    "method",
    [
        *oracle.NATIVE,
        maps.AngleEmbedding("X"),
        maps.AmplitudeEmbedding(pad_with=0.5),
        maps.BasisEmbedding(),
        maps.IQPEmbedding(2),
        maps.IQPEmbedding(2, pattern=[]),
        maps.ZFeatureMap(reps=3),
        maps.ZZFeatureMap(),
    ],
    ids=str,
)
def test_the_default_is_each_qubit_s_bloch_vector(backend, precision, method):
    x = oracle.sample(np.random.default_rng(0), 9, 3, method)
    values = PauliFeatures(method, 3, precision=precision, backend=backend).fit_transform(x)
    assert values.dtype == precision
    np.testing.assert_allclose(values, bloch_vectors(x, 3, method), atol=3 * oracle.TOLERANCE[precision])


def test_a_circuit_with_observables_and_a_scale_for_each_feature(backend):
    x = features(2)
    circuit = Circuit(2).ry(x[0], 0).ry(x[1], 1).cx(0, 1)
    model = PauliFeatures(circuit, observables=["Z1", {"Z0": 0.5, "I": 2}], scale=[2, 0.1], backend=backend)
    frame = model.set_output(transform="pandas").fit_transform(X[:, :2])
    first, second = np.cos(2 * X[:, 0]), np.cos(0.1 * X[:, 1])
    np.testing.assert_allclose(frame["Z1"], first * second, atol=1e-12)
    np.testing.assert_allclose(frame.iloc[:, 1], 0.5 * first + 2, atol=1e-12)
    assert set(frame.columns[1].split(" + ")) == {"0.5 Z0", "2 I"}


def test_the_fewest_qubits_are_taken_unless_more_are_given():
    assert [PauliFeatures(name).fit(X[:, :3]).num_qubits_ for name in ("amplitude", "angle", "iqp")] == [2, 3, 2]
    model = PauliFeatures(maps.AngleEmbedding("Y"), 5).fit(X)
    np.testing.assert_allclose(model.transform(X), bloch_vectors(X, 5, model.encoding_method), atol=1e-12)
    assert list(model.get_feature_names_out()[2:5]) == ["Z0", "X1", "Y1"]


def test_a_product_encoding_takes_the_digits_whole_and_in_blocks(backend, monkeypatch):
    monkeypatch.setattr(_features, "_BLOCK_VALUES", 64 * 7)
    pixels = load_digits().data[:30, :63]
    model = PauliFeatures("angle", scale=0.1, backend=backend).fit(pixels)
    wanted = np.stack([np.sin(0.2 * pixels), 0 * pixels, np.cos(0.2 * pixels)], 2).reshape(30, -1)
    for form in pixels, scipy.sparse.coo_array(pixels):
        np.testing.assert_allclose(model.transform(form), wanted, atol=1e-12)
    with pytest.raises(InvalidInputError, match="row 23, column 41 is 3: bits must be 0 or 1"):
        PauliFeatures(maps.BasisEmbedding()).fit_transform(3 * (np.arange(30 * 63).reshape(30, 63) == 23 * 63 + 41))


def test_a_linear_map_on_100_qubits_equals_each_qubit_s_neighbourhood(backend):
    x, method = np.random.default_rng(0).uniform(0, 3, (5, 100)), maps.ZZFeatureMap(entanglement="linear")
    values = PauliFeatures(method, backend=backend).fit_transform(x).reshape(5, 100, 3)
    for qubit in 0, 1, 2, 31, 64, 98, 99:
        first = min(max(0, qubit - 2), 95)
        wanted = bloch_vectors(x[:, first : first + 5], 5, method).reshape(5, 5, 3)[:, qubit - first]
        np.testing.assert_allclose(values[:, qubit], wanted, atol=1e-11)


def test_a_wide_circuit_with_observables(backend):
    x, w = point(70)
    model = PauliFeatures(cluster(70).bind(w), observables=["Z69", "Z40"], backend=backend)
    np.testing.assert_allclose(model.fit_transform(x), cluster_z(x, w)[:, [69, 40]], atol=1e-12)
    with pytest.raises(InvalidInputError, match="depends on 70 qubits"):
        PauliFeatures(maps.ZZFeatureMap(), backend=backend).fit_transform(x)


def test_a_search_tunes_the_projected_kernel():
    model = make_pipeline(PauliFeatures(maps.ZZFeatureMap()), SVC())
    grid = {"paulifeatures__scale": [0.05, 30], "paulifeatures__encoding_method__reps": [1]}
    search = GridSearchCV(model, grid, cv=3, error_score="raise").fit(X, LABELS)
    assert search.best_score_ > 0.9
    wanted = bloch_vectors(0.05 * X, 4, maps.ZZFeatureMap(reps=1))
    np.testing.assert_allclose(search.best_estimator_[0].transform(X), wanted, atol=1e-12)


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        PauliFeatures("angle").fit(frame).transform(frame[["b", "a"]])


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (PauliFeatures("angle", 3), X, "angle expects 3 values per row, got 4"),
        (PauliFeatures("iqp"), X, "no number of qubits fits iqp to rows of 4"),
        (PauliFeatures("basis"), X[:, :1], "need num_qubits"),
        (PauliFeatures("angle", scale=[1, 2]), X, "scale has 2 values, but a row has 4"),
        (PauliFeatures("angle", observables=["Z4"]), X, "qubit"),
        (PauliFeatures("angle", observables=["Z40"]), np.ones((2, 40)), "from 0 to 39"),
        (PauliFeatures(Circuit(4, start="angle").rx(weights(1)[0], 0)), X, r"circuit\.bind"),
    ],
)
def test_fit_refuses_bad_arguments(model, x, message):
    with pytest.raises(InvalidInputError, match=message):
        model.fit(x)


@estimator_checks.parametrize_with_checks([PauliFeatures("angle"), PauliFeatures(maps.IQPEmbedding(), scale=0.5)])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_scikit_learn_s_checks_of_names(name):
    getattr(estimator_checks, name)("PauliFeatures", PauliFeatures("phase"))
