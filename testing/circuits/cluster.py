"""A wide, connected circuit whose values have a formula: RY(x) on each qubit, CZ on neighbours, and RY(w) on each."""

import numpy as np

from qumat_qdp import Circuit, features, weights


def cluster(n, **options):
    circuit, x, w = Circuit(n, **options), features(n), weights(n)
    for k in range(n):
        circuit.ry(x[k], k)
    for k in range(n - 1):
        circuit.cz(k, k + 1)
    for k in range(n):
        circuit.ry(w[k], k)
    return circuit


def cluster_z(x, w, xp=np):
    """Each qubit's Z, in the arrays of any library."""
    z, one = xp.cos(x), xp.ones_like(x[..., :1])
    neighbours = xp.concatenate([one, z[..., :-1]], -1) * xp.concatenate([z[..., 1:], one], -1)
    return xp.cos(w) * z - xp.sin(w) * xp.sin(x) * neighbours


def point(n, rows=3):
    rng = np.random.default_rng(n)
    return rng.uniform(-2, 2, (rows, n)), rng.uniform(-2, 2, n)
