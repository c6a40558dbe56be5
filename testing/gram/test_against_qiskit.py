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
