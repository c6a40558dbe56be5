"""`KernelGridSearchCV` gives what `GridSearchCV` does, from one matrix for each setting of the kernel."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import FitFailedWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

from qumat_qdp import FidelityKernel, InvalidInputError
from qumat_qdp._gram import kernel as kernel_module
from qumat_qdp.feature_maps import AngleEmbedding, ZZFeatureMap
from qumat_qdp.sklearn import FidelityGPKernel, KernelGridSearchCV, _kernel

X, LABELS = (part[::2] for part in load_iris(return_X_y=True))
KERNEL = FidelityKernel(4, ZZFeatureMap(), 0.1, precision="float64", backend="cpu")
GRID = {"C": [0.1, 10], "kernel__scale": [0.01, 0.1, 1]}


def test_matrices_do_not_multiply_with_folds_or_values_of_c(backend):
    model = SVC(kernel=FidelityKernel(4, ZZFeatureMap(), backend=backend))
    grid = {"kernel__scale": np.geomspace(0.01, 1, 5), "C": [0.1, 1, 10, 100]}
    with mock.patch.object(kernel_module, "gram", side_effect=kernel_module.gram) as spy:
        search = KernelGridSearchCV(model, grid, cv=5).fit(X, LABELS)
        assert search.score(X + 0.01, LABELS) > 0.9
    assert spy.call_count == 6
    assert (model.kernel.scale, search.best_estimator_.kernel.scale) == (1, search.best_params_["kernel__scale"])


@pytest.mark.parametrize(
    ("model", "grid", "options", "params"),
    [
        (SVC(kernel=KERNEL), GRID, {"return_train_score": True}, {"sample_weight": 1 + np.arange(75) % 3}),
        (SVC(kernel=KERNEL), GRID, {"cv": GroupKFold(3)}, {"groups": np.arange(75) % 5}),
        (SVC(kernel=KERNEL), GRID, {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"}, {}),
        (SVC(kernel=KERNEL), GRID, {"refit": lambda results: int(results["mean_test_score"].argmin())}, {}),
        (SVC(kernel=KERNEL), {"C": [-1, 1], "kernel__encoding_method__reps": [1, 2]}, {}, {}),
        (SVC(), [{"gamma": [1e-4, 9]}, {"kernel": [KERNEL], "kernel__scale": [0.02, np.arange(4) / 9]}], {}, {}),
        (SVC(), {"kernel": [KERNEL, "linear"]}, {}, {}),
        (SVR(kernel=KERNEL, tol=1e-9), GRID, {"cv": KFold(3, shuffle=True, random_state=0)}, {}),
        (KernelRidge(kernel=FidelityGPKernel(4, "angle")), {"alpha": [0.1, 1], "kernel__scale": [0.1, 1]}, {}, {}),
        (KernelRidge(kernel=FidelityGPKernel(4, "angle") + WhiteKernel(0.5)), {"alpha": [0.1, 1]}, {}, {}),
        (SVC(kernel=KERNEL), GRID, {"scoring": ["accuracy", "f1_macro"], "refit": False}, {}),
        (SVC(kernel=KERNEL), GRID, {"cv": list(KFold(4, shuffle=True, random_state=0).split(X)), "refit": False}, {}),
        (make_pipeline(StandardScaler(), SVC(kernel=KERNEL)), {"svc__kernel__scale": [0.1, 1]}, {}, {}),
        (GaussianProcessRegressor(FidelityGPKernel(4, "angle", 0.1), optimizer=None), {"alpha": [0.1, 1]}, {}, {}),
    ],
    ids=[
        *["weights", "groups", "metrics", "chosen", "failures", "grids", "names", "svr", "ridge", "noise"],
        *["no best", "folds", "pipeline", "process"],
    ],
)
@pytest.mark.filterwarnings("ignore:One or more of the test scores", "ignore::sklearn.exceptions.FitFailedWarning")
def test_the_results_are_those_of_the_plain_search(model, grid, options, params):
    assert_same_search(model, grid, options, X, LABELS, **params)


def assert_same_search(model, grid, options, x, y, **params):
    ours, plain = (
        kind(model, grid, **{"cv": 3, **options}).fit(x, y, **params) for kind in (KernelGridSearchCV, GridSearchCV)
    )
    assert list(ours.cv_results_) == list(plain.cv_results_)
    for key, wanted in plain.cv_results_.items():
        if key.startswith("param"):
            assert list(map(str, ours.cv_results_[key])) == list(map(str, wanted))
            assert getattr(ours.cv_results_[key], "dtype", None) == getattr(wanted, "dtype", None)
        elif not key.endswith("_time"):
            np.testing.assert_allclose(ours.cv_results_[key], wanted, atol=1e-7, strict=True, err_msg=key)
    assert fitted_names(ours) == fitted_names(plain)
    for name in fitted_names(plain) - {"cv_results_", "refit_time_", "best_score_", "scorer_"}:
        assert repr(getattr(ours, name)) == repr(getattr(plain, name)), name
    assert type(ours.scorer_) is type(plain.scorer_)
    assert getattr(ours, "best_score_", 0) == pytest.approx(getattr(plain, "best_score_", 0))
    assert len(pd.DataFrame(ours.cv_results_)) == len(plain.cv_results_["params"])
    for method in "predict", "decision_function", "transform":
        if hasattr(plain, method):
            np.testing.assert_allclose(getattr(ours, method)(x * 1.01), getattr(plain, method)(x * 1.01), atol=1e-6)
    if plain.refit:
        assert ours.score(x, y) == pytest.approx(plain.score(x, y))


def fitted_names(search):
    return {name for name in dir(search) if name.endswith("_") and name[0] != "_" and hasattr(search, name)}


@pytest.mark.parametrize(
    ("of_fit", "of_scorer", "names"),
    [
        (False, True, ["sample_weight"]),
        (True, False, ["sample_weight"]),
        (True, True, ["sample_weight", "groups"]),
        ("costs", "sample_weight", ["costs", "sample_weight", "groups"]),
    ],
)
def test_metadata_goes_where_it_is_requested(of_fit, of_scorer, names):
    values = {"sample_weight": 0.01 + 5.0 * (LABELS == 1), "costs": 1 + np.arange(75) % 3, "groups": np.arange(75) % 5}
    with config_context(enable_metadata_routing=True):
        model = SVC(kernel=KERNEL).set_fit_request(sample_weight=of_fit)
        options = {"scoring": make_scorer(accuracy_score).set_score_request(sample_weight=of_scorer)}
        options["cv"] = GroupKFold(3) if "groups" in names else 3
        assert_same_search(model, GRID, options, X, LABELS, **{name: values[name] for name in names})
        with pytest.raises(TypeError, match="unexpected argument"):
            KernelGridSearchCV(model, GRID, **options).fit(X, LABELS, unknown=LABELS)


@pytest.mark.parametrize(
    "form", [pd.DataFrame(X).add_prefix("c"), scipy.sparse.coo_array(X), X.astype(np.float32), (3 * X).astype(int)]
)
@pytest.mark.parametrize("kind", [SVC, KernelRidge])
def test_each_form_of_rows_shares_the_matrices(kind, form):
    model = kind(kernel=FidelityGPKernel(4, "angle", 0.1))
    with mock.patch.object(_kernel, "gram", side_effect=_kernel.gram) as spy:
        KernelGridSearchCV(model, {"kernel__scale": [0.1, 0.2]}).fit(form, LABELS)
    assert spy.call_count == 2
    assert_same_search(model, {"kernel__scale": [0.1, 0.2]}, {}, form, LABELS)


def test_a_scorer_sees_the_rows_and_the_kernel():
    def scores(model, x, y):
        hits, moved = model.predict(x) == y, model.predict(x + 0.2) == y
        return {"weighted": hits @ x[:, 0], "robust": moved.mean() - model.kernel.scale}

    assert_same_search(SVC(kernel=KERNEL), GRID, {"scoring": scores, "refit": "robust"}, X, LABELS)


def test_a_search_without_targets_and_one_in_other_processes():
    model, options = KernelPCA(2, kernel=FidelityGPKernel(4, "angle")), {"scoring": lambda m, x: m.transform(x).std()}
    ours, plain = (
        kind(model, {"kernel__scale": [0.1, 1]}, **options).fit(X) for kind in (KernelGridSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(ours.transform(X), plain.transform(X), atol=1e-9)
    assert_same_search(SVC(kernel=KERNEL), GRID, {"n_jobs": 2}, X, LABELS)


@pytest.mark.parametrize("error_score", [np.nan, -1, 2])
@pytest.mark.parametrize("bad", [{"kernel__num_qubits": [3]}, {"kernel__scale": [0.5], "C": [-1]}], ids=str)
@pytest.mark.filterwarnings("ignore:One or more of the")
def test_a_setting_that_always_fails_gets_the_error_score(bad, error_score):
    options = {"error_score": error_score, "return_train_score": True, "refit": error_score != 2}
    with pytest.warns(FitFailedWarning):
        assert_same_search(SVC(kernel=KERNEL), [bad, GRID], options, X, LABELS)
    with pytest.raises(ValueError, match="All the 5 fits failed"):
        KernelGridSearchCV(SVC(kernel=KERNEL), bad).fit(X, LABELS)
    with pytest.raises(ValueError, match=r"expects 3 values|'C' parameter"):
        KernelGridSearchCV(SVC(kernel=KERNEL), [GRID, bad], error_score="raise").fit(X, LABELS)


def test_callbacks_see_one_search():
    pytest.importorskip("sklearn.callback")

    class Tasks(list):
        def setup(self, estimator, context):
            self.append("setup")

        def teardown(self, estimator, context):
            self.append("teardown")

        def on_fit_task_begin(self, estimator, context):
            self.append(context.task_name)

        def on_fit_task_end(self, estimator, context):
            self.append(context.task_id)

    ours, plain = Tasks(), Tasks()
    for kind, tasks in (KernelGridSearchCV, ours), (GridSearchCV, plain):
        kind(SVC(kernel=KERNEL), GRID, cv=2).set_callbacks(tasks).fit(X, LABELS)
    assert len(plain) > 24
    assert ours == plain


def test_every_setting_gets_the_same_shuffled_folds():
    grid = {"kernel__scale": [0.5], "kernel__max_memory": [10**6, 10**7, 10**8]}
    search = KernelGridSearchCV(SVR(kernel=KERNEL), grid, cv=KFold(3, shuffle=True), refit=False).fit(X, LABELS)
    assert np.ptp(search.cv_results_["split0_test_score"]) < 1e-3
    assert not hasattr(search, "best_estimator_")


def test_it_ends_a_pipeline_and_nests_in_cross_validation():
    ours, plain = (
        cross_val_score(make_pipeline(StandardScaler(), kind(SVC(kernel=KERNEL), GRID, cv=2)), X, LABELS, cv=2)
        for kind in (KernelGridSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(ours, plain)


def test_what_it_refuses():
    for options, error in [
        ({"refit": 1.5}, ValueError),
        ({"cv": []}, ValueError),
        ({"refit": lambda results: -1}, IndexError),
        ({"refit": lambda results: 0.0}, TypeError),
    ]:
        for kind in KernelGridSearchCV, GridSearchCV:
            with pytest.raises(error):
                kind(SVC(kernel=KERNEL), GRID, **{"cv": 2, **options}).fit(X, LABELS)
    for refit in True, "recall":
        with pytest.raises(InvalidInputError, match="refit must name one of"):
            KernelGridSearchCV(SVC(kernel=KERNEL), GRID, scoring=["accuracy"], refit=refit).fit(X, LABELS)
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(InvalidInputError, match="x has the columns 'b', 'a' where y has 'a', 'b'"):
        KernelGridSearchCV(SVC(kernel=KERNEL), GRID).fit(frame, LABELS).predict(frame[list("bacd")])


# The checks use rows of many widths, which this map fills up.
RIDGE = KernelRidge(0.01, kernel=FidelityGPKernel(30, AngleEmbedding(), 0.3))


@parametrize_with_checks(
    [KernelGridSearchCV(RIDGE, {"kernel__scale": [0.2, 0.3]}, cv=2, error_score="raise")],
    expected_failed_checks=lambda _: {"check_supervised_y_2d": "GridSearchCV of a KernelRidge fails it too"},
)
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)
