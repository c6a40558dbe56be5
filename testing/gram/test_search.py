"""`KernelGridSearchCV` gives what `GridSearchCV` does, from one matrix for each setting of the kernel."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from qumat_qdp import FidelityKernel, InvalidInputError
from qumat_qdp._gram import kernel as kernel_module
from qumat_qdp.feature_maps import ZZFeatureMap
from qumat_qdp.sklearn import FidelityGPKernel, KernelGridSearchCV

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
    ],
    ids=["weights", "groups", "metrics", "chosen", "failures", "grids", "names", "svr", "ridge", "noise"],
)
@pytest.mark.filterwarnings("ignore:One or more of the test scores", "ignore::sklearn.exceptions.FitFailedWarning")
def test_the_results_are_those_of_the_plain_search(model, grid, options, params):
    ours, plain = (
        kind(model, grid, **{"cv": 3, **options}).fit(X, LABELS, **params)
        for kind in (KernelGridSearchCV, GridSearchCV)
    )
    assert ours.cv_results_.keys() == plain.cv_results_.keys()
    for key, wanted in plain.cv_results_.items():
        if key.startswith("param"):
            assert list(map(str, ours.cv_results_[key])) == list(map(str, wanted))
        elif not key.endswith("_time"):
            np.testing.assert_allclose(ours.cv_results_[key], wanted, atol=1e-7, strict=True, err_msg=key)
    assert (ours.best_index_, ours.n_splits_) == (plain.best_index_, 3)
    assert getattr(ours, "best_score_", 0) == pytest.approx(getattr(plain, "best_score_", 0))
    np.testing.assert_allclose(ours.predict(X[::-1] + 0.1), plain.predict(X[::-1] + 0.1), atol=1e-7)
    assert ours.score(X, LABELS) == pytest.approx(plain.score(X, LABELS))
    assert len(pd.DataFrame(ours.cv_results_)) == len(plain.cv_results_["params"])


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
    with pytest.raises(InvalidInputError, match="Pipeline has no parameter 'kernel'"):
        KernelGridSearchCV(make_pipeline(StandardScaler(), SVC(kernel=KERNEL)), {"svc__C": [1]}).fit(X, LABELS)
    for refit in True, "recall":
        with pytest.raises(InvalidInputError, match="refit must name one of"):
            KernelGridSearchCV(SVC(kernel=KERNEL), GRID, scoring=["accuracy"], refit=refit).fit(X, LABELS)
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(InvalidInputError, match="x has the columns 'b', 'a' where y has 'a', 'b'"):
        KernelGridSearchCV(SVC(kernel=KERNEL), GRID).fit(frame, LABELS).predict(frame[list("bacd")])
