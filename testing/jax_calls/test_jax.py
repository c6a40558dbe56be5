"""Values, gradients and transforms of `qumat_qdp.jax`."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import torch

import oracle as encodings
from circuits import oracle
from circuits.generate import random_circuit
from circuits.models import assert_close, reference_model, two_blocks
from circuits.support import assert_states, assert_values
from gradients.cases import CASES
from jax_calls.support import READ_OUTS, WAVE, A, X
from qumat_qdp import Circuit, InvalidInputError
from qumat_qdp.feature_maps import ZZFeatureMap

jax = pytest.importorskip("jax")
jnp, qdp = jax.numpy, pytest.importorskip("qumat_qdp.jax")


@pytest.fixture(autouse=True)
def device(backend):
    with jax.default_device(jax.devices(backend)[0]), jax.enable_x64(True):
        yield jax.devices(backend)[0]


def wave(x, w):
    return qdp.expectation(x, WAVE, weights=w)


def wave_formula(x, w):
    return jnp.cos(w[0] * x + w[1] ** 2).reshape(-1, 1)


@pytest.mark.parametrize("case", CASES[::3], ids=str)
def test_an_encoding_and_its_gradient(device, precision, case):
    x, method = case.sample(3, 4, "cpu"), case.method_for(4)
    incoming = np.random.default_rng(0).standard_normal((3, 16, 2)) @ [1, 1j]
    _, expected = encodings.states_and_gradient(x, 4, method, torch.tensor(incoming))

    def loss(x):
        states = qdp.encode(x, 4, method, precision=precision)
        return (states * incoming.conj()).real.sum(), states

    gradient, states = jax.jit(jax.grad(loss, has_aux=True))(jnp.asarray(x.numpy()))
    assert states.devices() == gradient.devices() == {device}
    encodings.assert_close(np.asarray(states), encodings.states(x.numpy(), 4, method), precision)
    # JAX's gradient by a complex number is the conjugate of torch's.
    encodings.assert_gradient_close(torch.tensor(np.conj(gradient)).to(expected.dtype), expected, precision)


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize(("qubits", "start"), [(3, None), (3, ZZFeatureMap()), (14, None)], ids=str)
def test_a_circuit_and_its_gradients(precision, read_out, qubits, start):
    rng, (ours, reference) = np.random.default_rng(qubits), READ_OUTS[read_out]
    circuit = random_circuit(rng, qubits, 40, start=start)
    x, w, dx, dw = (rng.uniform(-2, 2, shape).astype(precision) for shape in [(3, 3), (2, 3)] * 2)
    result, pull_back = jax.vjp(jax.jit(lambda x, w: ours(x, circuit, w)), jnp.asarray(x), jnp.asarray(w))
    x, w = x.astype(float), w.astype(float)
    if read_out == "states":
        assert_states(np.asarray(result), reference(circuit, x, w), circuit, precision)
    else:
        assert_values(np.asarray(result), reference(circuit, x, w), circuit, precision, 2.5)
    incoming = (rng.standard_normal(result.shape) + result * 3).astype(result.dtype)
    by_x, by_w = pull_back(incoming)
    assert by_x.dtype == by_w.dtype == precision
    h = np.float64(1e-6)
    change = (reference(circuit, x + h * dx, w + h * dw) - reference(circuit, x - h * dx, w - h * dw)) / (2 * h)
    expected = (change * np.asarray(incoming)).real.sum()
    assert (by_x * dx).sum() + (by_w * dw).sum() == pytest.approx(
        expected, abs=1e-6 if precision == "float64" else 1e-3
    )


def stepping(f):
    def run(x, w):
        return jax.lax.scan(lambda x, w: (f(x, w), x.sum()), x, jnp.stack([w, -w, 2 * w]))

    return run


def summed(f):
    return lambda x, w: sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(f(x, w)))


def both(f):
    return jax.grad(summed(f), (0, 1))


def over_weights(f):
    return lambda x, w: jax.vmap(f, (None, 0))(x, jnp.stack([w, 2 * w]))


def over_batches(f):
    return lambda x, w: jax.vmap(f, (1, None))(jnp.stack([x, -x, x + 1], axis=1), w)


TRANSFORMS = {
    "eager": lambda f: f,
    "eager grad": both,
    "scan": stepping,
    "grad of scan": lambda f: jax.jit(both(stepping(f))),
    "vmap over rows": lambda f: jax.vmap(f, (0, None)),
    "vmap over weights": over_weights,
    "vmap over both": lambda f: lambda x, w: jax.vmap(f)(x, x * w),
    "nested vmap": lambda f: jax.jit(over_batches(over_weights(f))),
    "grad of nested vmap": lambda f: jax.jit(both(over_weights(over_batches(f)))),
    "vmap of grad": lambda f: jax.jit(jax.vmap(both(f), (0, None))),
    "nested vmap of grad": lambda f: jax.jit(over_batches(over_weights(both(f)))),
    "jacrev": lambda f: jax.jacrev(f, (0, 1)),
    "checkpoint": lambda f: jax.jit(both(jax.checkpoint(f))),
    "no rows": lambda f: lambda x, w: both(f)(x[:0], w),
    "no batches": lambda f: lambda x, w: jax.vmap(f, (0, None))(x[:0], w),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    x, w = jnp.array([[0.3], [-1.2], [2.0], [0.0]]), jnp.array([0.7, -0.4])
    results, expected = (jax.tree.leaves(TRANSFORMS[name](f)(x, w)) for f in (wave, wave_formula))
    for result, right in zip(results, expected, strict=True):
        assert_close(np.asarray(result), np.asarray(right), 1e-12)


def test_a_compiled_program_has_no_callback_and_no_copy_to_the_host():
    step, inputs = jax.jit(both(wave)), (jnp.ones((5, 1)), jnp.ones(2))
    assert "callback" not in step.lower(*inputs).as_text()
    with jax.transfer_guard("disallow"):
        result = jax.block_until_ready(step(*inputs))
    assert_close(np.asarray(result[1]), np.asarray(both(wave_formula)(*inputs)[1]), 1e-12)


def test_a_compiled_program_outlives_its_circuit_and_a_changed_circuit_is_traced_anew():
    circuit, x = Circuit(1).ry(X, 0), jnp.array([[0.5]])
    before = jax.jit(lambda x, circuit=circuit: qdp.expectation(x, circuit)).lower(x).compile()
    assert qdp.expectation(x, circuit).item() == pytest.approx(np.cos(0.5))
    assert qdp.expectation(x, circuit.ry(X, 0)).item() == pytest.approx(np.cos(1))
    del circuit
    gc.collect()
    assert before(x).item() == pytest.approx(np.cos(0.5))


def test_weights_by_name_as_lists_and_as_arrays():
    circuit, x, b = two_blocks(), np.array([[0.1, 0.2]]), np.array([[1, 2]])

    def first(a):
        return qdp.expectation(x, circuit, weights={"b": b, "a": [a, 0.5]})[0, 0]

    def reference(a):
        return oracle.expectation(circuit, x, weights={"a": [a, 0.5], "b": b})[0, 0]

    value, gradient = jax.value_and_grad(first)(0.3)
    assert (value, gradient) == pytest.approx((reference(0.3), (reference(0.30001) - reference(0.29999)) / 2e-5))


def test_no_rows_at_all_and_no_weights():
    assert_close(np.asarray(qdp.probabilities(None, Circuit(2).h(0).cx(0, 1))), [[0.5, 0, 0, 0.5]], 1e-6)
    gradient = jax.grad(lambda w: qdp.expectation(None, Circuit(1).rx(A, 0), weights=w).sum())(jnp.array([0.4, 1]))
    assert_close(np.asarray(gradient), [-np.sin(0.4), 0], 1e-12)


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float8_e5m2", "float16", "bfloat16", "complex64"])
def test_each_dtype(dtype):
    x = jnp.array([[1, 0, 96, 1]]).astype(dtype) * (-1 if dtype.startswith("int") else True)
    values = np.asarray(x.astype(complex))
    assert_close(np.asarray(qdp.encode(x, 2)), values / np.linalg.norm(values), 1e-6)


def test_shapes_of_rows():
    assert qdp.encode(jnp.ones((5, 2, 2)), 2).shape == (5, 4)
    assert qdp.encode(jnp.ones(3), 3, "angle").shape == (1, 8)
    assert_close(np.asarray(qdp.encode(jnp.array([3, 0]), 2, "basis")), np.eye(4)[[3, 0]], 0)


def test_a_basis_start_has_a_gradient_by_the_weights_alone():
    circuit, x, w = Circuit(1, start="basis").ry(A, 0), jnp.array([0.0, 1.0]), jnp.array([0.4, 0])
    gradient = jax.jit(jax.grad(lambda w: qdp.expectation(x, circuit, weights=w)[1, 0]))(w)
    assert_close(np.asarray(gradient), [np.sin(0.4), 0], 1e-12)
    with pytest.raises(InvalidInputError, match="no gradient"):
        jax.grad(lambda x: qdp.expectation(x, circuit, weights=w).sum())(x)


def test_a_bad_row_raises_or_is_nan_and_later_calls_work():
    circuit, x = Circuit(1).ry(np.arccos(X), 0), jnp.array([[0.5], [1.2]])
    message = r"row 1: arccos of 1.2 in gate 0, ry"
    with pytest.raises(InvalidInputError, match="^" + message):
        qdp.expectation(x, circuit)
    with pytest.raises(InvalidInputError, match=message):
        jax.grad(lambda x: qdp.expectation(x, circuit).sum())(x)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        jax.jit(lambda x: qdp.expectation(x, circuit))(x).block_until_ready()
    with pytest.raises(InvalidInputError, match="row 1 has zero norm"):
        qdp.encode(jnp.array([[1.0, 0], [0, 0]]), 1)
    values, gradient = jax.vjp(lambda x: qdp.expectation(x, circuit, check=False), x)
    np.testing.assert_allclose([values[:, 0], gradient(jnp.ones((2, 1)))[0][:, 0]], [[0.5, np.nan], [1, np.nan]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wave(jnp.ones((1, 2)), jnp.ones(2)), "expects 1 value"),
        (lambda: wave(jnp.ones((1, 1)), jnp.ones(3)), "must have the shape"),
        (lambda: wave(jnp.ones((1, 1)), None), "need values"),
        (lambda: qdp.encode(jnp.ones((2, 3, 1)), 1, "angle"), r"reshape the data to \(-1, 1\)"),
        (lambda: wave(None, jnp.ones(2)), "x is None"),
        (lambda: wave(jnp.ones((1, 1), complex), jnp.ones(2)), "real"),
        (lambda: qdp.encode("rows.csv", 2), "array of numbers"),
        (lambda: qdp.encode(np.ma.masked_equal([1, 2], 2), 1), "masked"),
        (lambda: qdp.encode(jnp.ones(2), 1, weights=[1]), "only a circuit has weights"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InvalidInputError, match=message):
        call()


@pytest.mark.parametrize(
    "value_of",
    [lambda a: qdp.expectation(None, Circuit(1).ry(a, 0)), lambda a: qdp.expectation(None, Circuit(1), [{"Z0": a}])],
    ids=["angle", "coefficient"],
)
def test_a_traced_value_is_no_constant(value_of):
    with pytest.raises(InvalidInputError, match="gradient"):
        jax.grad(lambda a: value_of(a).sum())(1.0)


def test_without_64_bit_types():
    with jax.enable_x64(False):
        x, w = np.random.default_rng(0).random((4, 3)), np.random.default_rng(1).random((2, 3, 3))
        circuit = reference_model(3, 2)
        result = np.asarray(qdp.expectation(x, circuit, weights=w))
        assert_values(result, oracle.expectation(circuit, x, weights=w), circuit, "float32")
        with pytest.raises(InvalidInputError, match="jax_enable_x64"):
            qdp.encode(x, 3, "angle", precision="float64")
        for index in np.array([2**32 + 1]), [2**32 + 1], np.array([2.0**25 + 1]), [1 + 1e-9]:
            with pytest.raises(InvalidInputError, match="do not fit"):
                qdp.encode(index, 26, "basis")
        assert qdp.encode(np.array([1.0]), 1, "basis").tolist() == [[0, 1]]


def test_it_needs_no_torch(backend):
    code = "import sys, qumat_qdp.jax as q; print(q.encode([3., 4.], 1).real[0, 0].item(), 'torch' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert float(printed.split()[0]) == pytest.approx(0.6)
    assert printed.endswith("False\n")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jax.jit,
        jax.grad,
        lambda f: jax.jit(jax.value_and_grad(jax.checkpoint(f))),
        lambda f: lambda w: jax.vmap(jax.grad(f))(jnp.stack([w, w + 1])),
        lambda f: jax.jit(jax.grad(lambda w: jax.lax.map(f, jnp.stack([w, w + 1])).sum())),
    ],
)
def test_numpy_rows_keep_their_digits_without_64_bit_types(transform):
    x, circuit = np.array([[1e7 + 0.3], [-2e9 - 1.1]]), Circuit(1).ry(X + A, 0)
    with jax.enable_x64(False):
        w, reduced = jnp.array([0.4, 0]), x % (2 * np.pi)
        ours = transform(lambda w: qdp.expectation(x, circuit, weights=w).sum())(w)
        wanted = transform(lambda w: jnp.cos(reduced + w[0]).sum())(w)
        for result, right in zip(jax.tree.leaves(ours), jax.tree.leaves(wanted), strict=True):
            np.testing.assert_allclose(result, right, atol=1e-5, strict=True)


def test_numpy_weights_keep_their_digits_too():
    with jax.enable_x64(False):
        x, w = jnp.array([[1e6]]), np.array([1.1, 0.3])
        value, slope = jax.jit(jax.vmap(jax.value_and_grad(lambda x: wave(x, w).sum())))(x)
    np.testing.assert_allclose([value[0], slope[0, 0]], [np.cos(1.1e6 + 0.09), -1.1 * np.sin(1.1e6 + 0.09)], atol=1e-5)
