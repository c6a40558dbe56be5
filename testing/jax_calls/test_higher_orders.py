"""Forward and reverse mode in any mix, against formulas and against polynomials through the oracle's values."""

import itertools

import numpy as np
import pytest

import oracle as encodings
from circuits.generate import random_circuit
from jax_calls.support import READ_OUTS, WAVE, A, B, X
from qumat_qdp import Circuit, InvalidInputError
from qumat_qdp.feature_maps import AmplitudeEmbedding, IQPEmbedding, ZZFeatureMap

jax = pytest.importorskip("jax")
jnp, qdp = jax.numpy, pytest.importorskip("qumat_qdp.jax")
ROWS, WEIGHTS = np.array([[0.3], [-1.2], [0.0]]), np.array([0.7, -0.4])


@pytest.fixture(autouse=True)
def device(backend):
    with jax.default_device(jax.devices(backend)[0]), jax.enable_x64(True):
        yield


def wave(x, w):
    return qdp.expectation(x, WAVE, weights=w)


def wave_formula(x, w):
    return jnp.cos(w[..., :1] * x + w[..., 1:] ** 2).reshape(-1, 1)


def assert_same(results, expected, tolerance=1e-11):
    for result, right in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        scale = np.abs(right).max(initial=1)
        np.testing.assert_allclose(result, right, rtol=0, atol=tolerance * scale, equal_nan=False)
        assert np.shape(result) == np.shape(right)


def pushed(f):
    return lambda t: jax.jvp(f, (t,), (jnp.ones_like(t),))[1]


def check_along_a_line(ours, reference, point, direction, precision):
    """Compare the first three derivatives along a line: all by forward mode, and with a reverse pass last or first."""

    def on_line(f, point, direction):
        return lambda t: f(*(start + t * step for start, step in zip(point, direction, strict=True)))

    steps = 0.02 * np.cos(np.linspace(0, np.pi, 15))
    values = np.array([on_line(reference, point, direction)(t) for t in steps])
    series = np.polynomial.polynomial.polyfit(steps / 0.02, values.reshape(15, -1), 12)
    expected = [(series[k] * factor / 0.02**k).reshape(values.shape[1:]) for k, factor in [(1, 1), (2, 2), (3, 6)]]
    incoming = np.random.default_rng(0).standard_normal((*values.shape[1:], 2)) @ [1, 1j]

    def reduced(f):
        return lambda t: (f(t) * incoming).real.sum()

    @jax.jit
    def derivatives(t, point, direction):
        f = on_line(ours, point, direction)
        forward = [pushed(f), pushed(pushed(f)), pushed(pushed(pushed(f)))]
        mixed = [pushed(jax.grad(reduced(f))), jax.grad(reduced(forward[1])), jax.grad(jax.grad(jax.grad(reduced(f))))]
        return [function(t) for function in forward + mixed]

    def narrowed(array):
        return array.astype(np.result_type(precision, np.complex64) if np.iscomplexobj(array) else precision)

    results = derivatives(*jax.tree.map(narrowed, (np.zeros(()), point, direction)))
    expected += [(expected[k] * incoming).real.sum() for k in (1, 2, 2)]
    assert_same(results, expected, 1e-6 if precision == "float64" else 1e-3)


def sample(rng, shape, is_complex=False):
    return rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if is_complex else 0)


@pytest.mark.parametrize(
    ("method", "width", "is_complex", "precision"),
    [
        ("amplitude", 7, True, "float64"),
        (AmplitudeEmbedding(pad_with=0.5 - 1j), 5, False, "float32"),
        ("angle", 3, False, "float32"),
        ("iqp", 6, False, "float64"),
    ],
    ids=str,
)
def test_an_encoding_to_the_third_order(method, width, is_complex, precision):
    x, dx = sample(np.random.default_rng(width), (2, 2, width), is_complex)
    check_along_a_line(
        lambda x: qdp.encode(x, 3, method), lambda x: encodings.states(x, 3, method), [x], [dx], precision
    )


@pytest.mark.parametrize(
    ("start", "width", "has_features", "read_out", "by_row", "precision"),
    [
        (None, 3, True, "states", False, "float64"),
        (None, 3, True, "expectation", True, "float32"),
        ("amplitude", 7, True, "probabilities", False, "float64"),
        ("amplitude", 8, False, "expectation", True, "float64"),
        (ZZFeatureMap(2, "linear"), 3, True, "probabilities", False, "float32"),
        (IQPEmbedding(2, [(0, 1)]), 3, False, "states", True, "float64"),
    ],
    ids=str,
)
def test_a_random_circuit_to_the_third_order(start, width, has_features, read_out, by_row, precision):
    rng, (ours, reference) = np.random.default_rng(width), READ_OUTS[read_out]
    circuit = random_circuit(rng, 3, 25, num_features=width * has_features, start=start)
    x, dx = sample(rng, (2, 2, width), start == "amplitude" and not has_features)
    w, dw = sample(rng, (2, *[2] * by_row, 2, 3))

    def row_by_row(x, w):
        pairs = zip(x, np.broadcast_to(w, (2, 2, 3)), strict=True)
        return np.concatenate([reference(circuit, row[None], own) for row, own in pairs])

    check_along_a_line(lambda x, w: ours(x, circuit, w), row_by_row, [x, w], [dx, dw], precision)


def summed(f):
    return lambda x, w: sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(f(x, w)))


def both(f):
    return jax.grad(summed(f), (0, 1))


def along_itself(f):
    return lambda x, w: jax.jvp(f, (x, w), (jnp.cos(x), w**2))[1]


def stepping(f):
    return lambda x, w: jax.lax.scan(lambda x, scale: (f(x, w * scale), f(x, w)), x, jnp.array([1.0, -2]))


def linearized(f):
    def run(x, w):
        linear = jax.linearize(f, x, w)[1]
        return linear(x + 1, w), jax.linear_transpose(linear, x, w)(x)

    return run


def over_weights(f):
    return lambda x, w: jax.vmap(f, (None, 1))(x, jnp.stack([w, 2 * w], 1))


TRANSFORMS = {
    "jacfwd": lambda f: jax.jacfwd(f, (0, 1)),
    "hessian": lambda f: jax.jit(jax.hessian(f, (0, 1))),
    "by rows, then by weights": lambda f: jax.jit(jax.jacrev(jax.jacfwd(jax.jacrev(f)), 1)),
    "by weights, then by rows": lambda f: jax.jit(jax.jacfwd(jax.jacrev(jax.jacfwd(f, 1), 1))),
    "grad of grad": lambda f: both(both(f)),
    "grad of grad of jit": lambda f: both(jax.jit(both(jax.jit(f)))),
    "fourth order": lambda f: jax.jit(both(along_itself(along_itself(both(f))))),
    "linearize": linearized,
    "grad of linearize": lambda f: jax.jit(both(linearized(f))),
    "vmap of hessian": lambda f: jax.jit(jax.vmap(jax.hessian(f, (0, 1)), (0, None))),
    "hessian of vmap": lambda f: jax.jit(jax.hessian(summed(over_weights(f)), 1)),
    "grad of vmap of jvp": lambda f: jax.jit(both(over_weights(along_itself(f)))),
    "weights for each row": lambda f: jax.jit(lambda x, w: jax.hessian(f, (0, 1))(x, x + w)),
    "grad of grad of scan": lambda f: jax.jit(both(both(stepping(f)))),
    "grad of scan of grad": lambda f: jax.jit(both(stepping(lambda x, w: both(f)(x, w)[0]))),
    "checkpoint": lambda f: jax.jit(both(jax.checkpoint(both(jax.checkpoint(f))))),
    "cond": lambda f: jax.jit(both(both(lambda x, w: jax.lax.cond(w[0] > 0, f, lambda x, w: x, x, w)))),
    "jvp of while_loop": lambda f: along_itself(
        lambda x, w: jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1], w)), (0, x))[1]
    ),
    "no rows": lambda f: jax.jit(lambda x, w: jax.hessian(summed(f), (0, 1))(x[:0], w)),
}
for modes in itertools.product([along_itself, both], repeat=3):
    TRANSFORMS[" of ".join("grad" if mode is both else "jvp" for mode in modes)] = lambda f, modes=modes: jax.jit(
        modes[0](modes[1](modes[2](f)))
    )


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    assert_same(TRANSFORMS[name](wave)(ROWS, WEIGHTS), jax.jit(TRANSFORMS[name](wave_formula))(ROWS, WEIGHTS))


def test_a_basis_start_and_integer_rows_have_derivatives_by_the_weights_alone():
    circuit, x = Circuit(1, start="basis").ry(A * B, 0), np.array([0, 1])
    ours = jax.jit(jax.hessian(lambda w: qdp.expectation(x, circuit, weights=w)[:, 0]))(WEIGHTS)
    assert_same(ours, jax.jit(jax.hessian(lambda w: (1 - 2 * x) * jnp.cos(w[0] * w[1])))(WEIGHTS))
    with pytest.raises(InvalidInputError, match="no gradient"):
        jax.jacfwd(lambda x: qdp.expectation(x, circuit, weights=WEIGHTS))(x * 1.0)
    circuit = Circuit(1, start="amplitude").ry(A + B, 0)
    ours = jax.jacfwd(lambda w: qdp.expectation(np.array([[3, 4]]), circuit, weights=w)[0, 0])(WEIGHTS)
    assert_same(ours, np.full(2, -np.sin(0.3 + 2 * np.arctan2(4, 3))))


def test_an_array_that_does_not_move_may_have_an_infinite_slope():
    circuit = Circuit(1).ry(np.sqrt(X) + A * B, 0)
    ours = jax.jit(jax.hessian(lambda w: qdp.expectation(np.zeros((1, 1)), circuit, weights=w)[0, 0]))(WEIGHTS)
    assert_same(ours, jax.jit(jax.hessian(lambda w: jnp.cos(w[0] * w[1])))(WEIGHTS))


def test_narrow_rows_and_numpy_rows_without_64_bit_types():
    with jax.enable_x64(False), jax.numpy_dtype_promotion("strict"):
        x, w = np.array([[1e7 + 0.3], [-2e9 - 1.1]]), jnp.array([0.4, 0])
        ours = jax.jit(jax.hessian(lambda w: qdp.expectation(x, Circuit(1).ry(X + A, 0), weights=w)[:, 0]))(w)
        assert ours.dtype == np.float32
        assert_same(ours[:, 0, 0], -np.cos(x[:, 0] + 0.4), 1e-5)
        wide = np.array([1.1, 0.3])
        ours = jax.jacfwd(jax.jacfwd(lambda x: wave(x[None], wide)[0, 0]))(jnp.float32(1e6))
        assert_same(ours, -1.21 * np.cos(1.1e6 + 0.09), 1e-5)
        narrow = jnp.array([3, 4], jnp.bfloat16)
        slope = jax.jvp(lambda x: qdp.encode(x, 1), (narrow,), (jnp.array([1, 0], jnp.bfloat16),))[1]
        assert_same(slope, np.array([[16, -12]]) / 125, 1e-6)


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.hessian, lambda f: jax.jacrev(jax.jacrev(f))])
def test_a_bad_row_raises_or_is_nan(transform):
    circuit, x = Circuit(1, start=AmplitudeEmbedding()).ry(A * B, 0), np.array([[1.0, 0], [1, 1]])

    def derivative(**options):
        return transform(lambda w: qdp.expectation(x, circuit, weights=w, **options)[:, 0])

    with pytest.raises(InvalidInputError, match=r"row 1 has norm 1\.41"):
        derivative()(WEIGHTS)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"has norm 1\.41"):
        jax.jit(derivative())(WEIGHTS).block_until_ready()
    assert np.isnan(derivative(check=False)(WEIGHTS)[1]).all()


def test_only_derivatives_past_the_gradient_need_another_qubit():
    circuit = Circuit(30).ry(A * B, 29)
    for k in range(29)[::-1]:
        circuit.cry(0.4, k + 1, k)

    def loss(w):
        return qdp.expectation(None, circuit, ["Z0"], weights=w).sum()

    assert jax.jit(jax.grad(loss)).lower(WEIGHTS).out_info.shape == (2,)
    with pytest.raises(InvalidInputError, match="30"):
        jax.jit(jax.jacfwd(loss)).lower(WEIGHTS)


def test_a_gradient_is_one_pass_each_way():
    step = jax.value_and_grad(lambda w: qdp.expectation(ROWS, WAVE, weights=w, check=False).sum())
    assert jax.jit(step).lower(WEIGHTS).compile().as_text().count('custom_call_target="qumat_qdp_') == 2
