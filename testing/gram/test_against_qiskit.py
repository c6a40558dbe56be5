"""`FidelityKernel` beside Qiskit's own kernel."""

import numpy as np
import pytest

from gram.support import assert_matrix
from qumat_qdp import FidelityKernel
from qumat_qdp.feature_maps import ZFeatureMap, ZZFeatureMap

library = pytest.importorskip("qiskit.circuit.library")
kernels = pytest.importorskip("qiskit_machine_learning.kernels")


@pytest.mark.parametrize(
    ("method", "circuit"),
    [
        (ZZFeatureMap(), library.zz_feature_map(4)),
        (ZZFeatureMap(3, "sca", 0.7), library.zz_feature_map(4, 3, "sca", 0.7)),
        (ZFeatureMap(), library.z_feature_map(4)),
    ],
    ids=["zz", "zz-sca", "z"],
)
def test_it_matches_fidelity_statevector_kernel(backend, precision, method, circuit):
    x, y = np.random.default_rng(0).uniform(0, 2, (2, 8, 4))
    ours = FidelityKernel(4, method, precision=precision, backend=backend)
    theirs = kernels.FidelityStatevectorKernel(feature_map=circuit)
    assert_matrix(ours(x), theirs.evaluate(x), precision)
    assert_matrix(ours(x, y[:5]), theirs.evaluate(x, y[:5]), precision)


def test_it_stands_in_for_their_kernel_in_qsvc(backend):
    from qiskit_machine_learning.algorithms import QSVC

    x = np.random.default_rng(0).uniform(0, 1, (16, 2))
    labels, theirs = x[:, 0] > x[:, 1], kernels.FidelityStatevectorKernel(feature_map=library.zz_feature_map(2))
    ours = FidelityKernel(2, ZZFeatureMap(), precision="float64", backend=backend)
    ours_fitted, theirs_fitted = (QSVC(quantum_kernel=one, tol=1e-9).fit(x, labels) for one in (ours, theirs))
    np.testing.assert_allclose(ours_fitted.decision_function(x / 2), theirs_fitted.decision_function(x / 2), atol=1e-5)
    for sides in (x[0], x[1]), (x[0],), (x[0].tolist(), x):
        assert_matrix(ours.evaluate(x_vec=sides[0], y_vec=(*sides, None)[1]), theirs.evaluate(*sides), "float64")
