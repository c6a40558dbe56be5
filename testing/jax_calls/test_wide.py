"""JAX's calls on more qubits than a state has."""

import numpy as np
import pytest

from circuits.cluster import cluster, cluster_z, point
from qumat_qdp import InvalidInputError

jax = pytest.importorskip("jax")
jnp, qdp = jax.numpy, pytest.importorskip("qumat_qdp.jax")
CLUSTER, (X, W) = cluster(70), point(70)


@pytest.fixture(autouse=True)
def device(backend):
    with jax.default_device(jax.devices(backend)[0]), jax.enable_x64(True):
        yield


def test_values_and_derivatives_under_jit():
    def results(function):
        gradients = jax.grad(lambda x, w: (function(x, w) ** 2).sum(), (0, 1))(X, W)
        mapped = jax.vmap(function, (None, 0))(X, np.stack([W, 2 * W]))
        return *jax.jvp(function, (X, W), (np.cos(X), np.sin(W))), *gradients, mapped

    ours = jax.jit(lambda: results(lambda x, w: qdp.expectation(x, CLUSTER, weights=w)))()
    for found, expected in zip(ours, jax.jit(lambda: results(lambda x, w: cluster_z(x, w, jnp)))(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


def test_the_marginals_of_a_qubit():
    z = cluster_z(X, W)[:, 66]
    expected = np.stack([1 + z, 1 - z], 1) / 2
    np.testing.assert_allclose(qdp.probabilities(X, CLUSTER, [66], weights=W), expected, atol=1e-12)
    np.testing.assert_allclose(
        qdp.density_matrices(X, CLUSTER, [66], weights=W).diagonal(0, 1, 2), expected, atol=1e-12
    )


def test_what_is_too_wide_is_refused():
    with pytest.raises(InvalidInputError, match="a state has at most 30 qubits"):
        jax.jit(lambda x: qdp.encode(x, CLUSTER, weights=W))(X)
    with pytest.raises(InvalidInputError, match="depends on 41 qubits"):
        jax.eval_shape(lambda x: qdp.expectation(x, CLUSTER, [" ".join(f"Z{k}" for k in range(40))], weights=W), X)
