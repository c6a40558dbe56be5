"""Pickles of scikit-learn's estimators. `python testing/gram/test_stored.py FILE` writes a sample of a new version."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.svm import SVC

from qumat_qdp import FidelityKernel, QdpError
from qumat_qdp.sklearn import FidelityGPKernel, KernelGridSearchCV, PauliFeatures

X, SCALE = np.sin(np.arange(1, 25) ** 2).reshape(12, 2), [0.5, 2.0]


def sample():
    return [
        PauliFeatures("angle", observables=["Z0", "X1"], scale=SCALE).fit(X),
        FidelityGPKernel(2, "angle", SCALE, scale_bounds=(0.1, 10)),
        KernelGridSearchCV(SVC(kernel=FidelityKernel(2, "angle")), {"kernel__scale": [[0, 1], [1, 0]]}, cv=2),
    ]


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_stored_and_new_pickles_open():
    stored, new = (Path(__file__).parents[1] / "data" / "sklearn-v2.pickle").read_bytes(), pickle.dumps(sample())
    assert b"qumat_qdp._" not in new
    assert b"qumat_qdp.sklearn._" not in new
    for features, kernel, search in map(pickle.loads, (stored, new)):
        np.testing.assert_allclose(features.transform(X), np.c_[np.cos(X[:, 0]), np.sin(4 * X[:, 1])], atol=1e-12)
        np.testing.assert_allclose(kernel(X), np.prod(np.cos(SCALE * (X[:, None] - X)) ** 2, 2), atol=1e-12)
        # scikit-learn's own state need not serve its other versions.
        search.estimator = SVC(kernel=search.estimator.kernel)
        data = pickle.dumps(search.fit(X, X[:, 0] > 0))
        assert b"qumat_qdp.sklearn._" not in data
        fitted = pickle.loads(data)
        assert fitted.best_params_ == {"kernel__scale": [1, 0]}
        assert fitted.predict([[0.9, 0], [-0.9, 0]]).tolist() == [True, False]


def test_a_later_version_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("qumat_qdp._pickles.FORMAT_VERSION", 99)
        pickles = [pickle.dumps(one) for one in sample()]
    for data in pickles:
        with pytest.raises(QdpError, match="format version 99"):
            pickle.loads(data)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(sample()))
