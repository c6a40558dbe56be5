"""A bad row or weight raises in a compiled program that wants only gradients, whose forward pass XLA may drop."""

import numpy as np
import pytest

from qumat_qdp import Circuit, features, weights
from qumat_qdp.feature_maps import AmplitudeEmbedding, ZZFeatureMap

jax = pytest.importorskip("jax")
jnp, qdp = jax.numpy, pytest.importorskip("qumat_qdp.jax")

ERRORS = jax.errors.JaxRuntimeError, ValueError
X, (A, B) = features(2), weights(2)
AMPLITUDES = Circuit(1, start="amplitude").ry(A, 0)
GOOD, W = np.array([[1.0, 0], [0, 1], [0, 1]]), np.array([0.4, 0.1])


@pytest.fixture(autouse=True, params=["own route", "a GPU's route"])
def device(request, backend, monkeypatch):
    if request.param != "own route":
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arrays, default, **others: default(*arrays))
    from qumat_qdp.jax._calls import _evaluate

    _evaluate.clear_cache()
    with jax.default_device(jax.devices(backend)[0]):
        yield
    _evaluate.clear_cache()


def with_last_row(row):
    return np.vstack([GOOD[:2], row])


def mean_z(x, w, **options):
    return qdp.expectation(x, AMPLITUDES, weights=w, **options).mean()


@pytest.mark.parametrize(
    ("circuit", "row", "w", "message"),
    [
        (AMPLITUDES, [0, 0], W, "row 2 has zero norm"),
        (AMPLITUDES, [1, 0], [np.inf, 0], "weight 0 is inf"),
        (AMPLITUDES, [1, 0], [0, np.nan], "weight 1 is nan"),
        (Circuit(1, start=AmplitudeEmbedding()).ry(B, 0), [1, 1], W, "row 2 has norm 1.41"),
        (Circuit(2, start=ZZFeatureMap()).ry(B, 0), [1, np.nan], W, "row 2, column 1 is nan"),
        (Circuit(1).ry(B, 0).ry(np.arccos(X[1] / 2), 0), [0, 3], W, "row 2: arccos of 1.5"),
        (Circuit(14).ry(X[0] * B, 13), [0, np.inf], W, "row 2, column 1 is inf"),
    ],
)
def test_each_fault_is_named(circuit, row, w, message):
    for function, by in (qdp.expectation, 1), (qdp.probabilities, 0), (qdp.encode, (0, 1)):
        gradient = jax.jit(jax.grad(lambda x, w, f=function: f(x, circuit, weights=w).real.sum(), by))
        with pytest.raises(ERRORS, match=message):
            jax.block_until_ready(gradient(with_last_row(row), np.array(w, float)))


def test_an_encoding_alone_and_a_basis_start():
    with pytest.raises(ERRORS, match="row 2, column 1 is nan"):
        jax.jit(jax.grad(lambda x: qdp.encode(x, 2, "angle").real.sum()))(with_last_row([0, np.nan])).tolist()
    circuit = Circuit(1, start="basis").ry(B, 0)
    with pytest.raises(ERRORS, match="row 1, column 0 is 2"):
        jax.jit(jax.grad(lambda w: qdp.expectation(np.array([0, 2]), circuit, weights=w).sum()))(W).tolist()


def in_a_loop(f):
    def descend(x, w):
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] - jax.grad(f, 1)(x, s[1])), (0, w))[1]

    return descend


TRANSFORMS = {
    "grad": lambda f: jax.grad(f, 1),
    "one row's gradient": lambda f: lambda x, w: jax.grad(f)(x, w)[2],
    "jacrev": lambda f: jax.jacrev(lambda x, w: f(x, w) * jnp.arange(2), 1),
    "vmap of grad": lambda f: jax.vmap(jax.grad(f, 1), (0, None)),
    "grad of vmap": lambda f: jax.grad(lambda x, w: jax.vmap(f, (None, 0))(x, jnp.stack([w, 2 * w])).sum(), 1),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f), 1),
    "grad of scan": lambda f: jax.grad(lambda x, w: jax.lax.map(lambda w: f(x, w), jnp.stack([w, -w])).sum(), 1),
    "while_loop": in_a_loop,
    "a zero cotangent": lambda f: lambda x, w: jax.vjp(f, x, w)[1](0 * w[0]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_under_each_transform(name):
    def formula(x, w):
        a, b = (x / jnp.linalg.norm(x, axis=-1, keepdims=True)).T
        return ((a * a - b * b) * jnp.cos(w[0]) - 2 * a * b * jnp.sin(w[0])).mean()

    ours, theirs = (jax.jit(TRANSFORMS[name](f)) for f in (mean_z, formula))
    with pytest.raises(ERRORS, match="row 2 has zero norm"):
        jax.block_until_ready(ours(with_last_row([0, 0]), W))
    results = (jax.tree.leaves(f(with_last_row([3, 4]), W)) for f in (ours, theirs))
    for result, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


def test_nan_comes_through_where_no_row_is_bad_or_none_is_checked():
    unchecked = jax.jit(jax.grad(lambda x: mean_z(x, W, check=False)))(with_last_row([0, 0]))
    scaled = jax.jit(jax.grad(lambda x: (qdp.expectation(x, AMPLITUDES, weights=W)[:, 0] * factors).sum()))
    factors = np.array([1, 1, np.nan])
    for gradient in unchecked, scaled(GOOD):
        assert np.isnan(gradient).any(1).tolist() == [False, False, True]
