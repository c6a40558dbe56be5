"""The read-outs and the small model that the tests of `qumat_qdp.jax` share."""

import pytest

from circuits import oracle
from qumat_qdp import Circuit, features, weights

qdp = pytest.importorskip("qumat_qdp.jax")

OBSERVABLES = ["Z0", "X1 Y2", {"I": 0.5, "Y0 Z1": -2.0}]
READ_OUTS = {
    "states": (lambda x, c, w: qdp.encode(x, c, weights=w), oracle.states),
    "expectation": (
        lambda x, c, w: qdp.expectation(x, c, OBSERVABLES, weights=w),
        lambda c, x, w: oracle.expectation(c, x, OBSERVABLES, w),
    ),
    "probabilities": (
        lambda x, c, w: qdp.probabilities(x, c, [2, 0], weights=w),
        lambda c, x, w: oracle.probabilities(c, x, [2, 0], w),
    ),
}
X, (A, B) = features(1)[0], weights(2)
WAVE = Circuit(1).ry(A * X + B**2, 0)
