"""Density matrices of pure states, against the partial trace of the oracle's states."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import qumat_qdp.jax
import qumat_qdp.torch
from circuits import oracle
from circuits.generate import random_circuit, random_inputs
from qumat_qdp import Circuit, InvalidInputError, OutOfMemoryError, QdpEngine, _host_calls, features, weights
from qumat_qdp._circuits.readouts import density_spec


def traced(states, circuit, qubits, xp=np):
    n, is_big = circuit.num_qubits, circuit.order == "big"
    kept = [1 + (qubit if is_big else n - 1 - qubit) for qubit in (qubits if is_big else qubits[::-1])]
    axes = [0, *kept, *(axis for axis in range(1, n + 1) if axis not in kept)]
    lines = xp.moveaxis(states.reshape(-1, *[2] * n), axes, list(range(n + 1))).reshape(len(states), 2 ** len(kept), -1)
    return lines @ xp.swapaxes(lines.conj(), 1, 2)


def model(n, rows=3, **options):
    rng = np.random.default_rng(n)
    circuit = random_circuit(rng, n, 6 * n, weight_shapes={"weights": (3,)}, **options)
    x, w = random_inputs(rng, circuit, rows)
    return circuit, x, w["weights"] if isinstance(w, dict) else w


@pytest.mark.parametrize("order", ["little", "big"])
def test_every_choice_of_qubits(engine, order):
    circuit, x, w = model(3, order=order)
    states, atol = oracle.states(circuit, x, w), 1e-5 if engine.precision == "float32" else 1e-13
    for qubits in (chosen for size in (1, 2, 3) for chosen in itertools.permutations(range(3), size)):
        matrices = engine.density_matrices(x, circuit, qubits, weights=w)
        assert matrices.dtype == np.result_type(engine.precision, np.complex64)
        np.testing.assert_allclose(matrices, traced(states, circuit, qubits), atol=atol)
        diagonals = np.diagonal(matrices, axis1=1, axis2=2)
        np.testing.assert_allclose(diagonals, engine.probabilities(x, circuit, qubits, weights=w), atol=atol)
    whole = engine.density_matrices(torch.tensor(x, device=engine.backend)[None], circuit, weights=w)
    np.testing.assert_allclose(whole[0].cpu(), states[:, :, None] * states[:, None].conj(), atol=atol)


@pytest.mark.parametrize(("n", "qubits"), [(1, [0]), (9, [8]), (14, [13, 0, 5]), (13, range(3, 9)), (11, range(1, 10))])
def test_sizes_with_gradients_and_forward_mode(engine, n, qubits):
    (circuit, x, w), rng, qubits = model(n, rows=2), np.random.default_rng(0), list(qubits)
    spec, atol = density_spec(circuit, qubits), 1e-4 if engine.precision == "float32" else 1e-7

    def exact(w):
        return traced(oracle.states(circuit, x, w), circuit, qubits).reshape(2, -1)

    np.testing.assert_allclose(_host_calls.run(engine, x, circuit, spec, w), exact(w), atol=atol)
    dw, grad = rng.normal(size=3), rng.normal(size=(2, 4 ** len(qubits), 2)) @ [1, 1j]
    change = (exact(w + 1e-6 * dw) - exact(w - 1e-6 * dw)) / 2e-6
    np.testing.assert_allclose(_host_calls.push_forward(engine, x, circuit, spec, w, (None, dw)), change, atol=atol)
    of_weights = _host_calls.pull_back(engine, x, circuit, spec, w, grad)[1]
    assert of_weights @ dw == pytest.approx(np.vdot(grad, change).real, abs=10 * atol)


def small(**options):
    x, w = features(2), weights(2)
    return Circuit(3, **options).ry(x[0] * w[0], 0).h(2).cx(0, 1).crx(w[1], 1, 2).rz(x[1], 2).rx(x[1] + w[0], 0)


@pytest.mark.parametrize("options", [{}, {"start": "amplitude", "order": "big"}], ids=str)
def test_torch_to_the_second_order(backend, options):
    circuit = small(**options)
    x, w = (torch.tensor(v, dtype=torch.float64, device=backend).requires_grad_() for v in ([[0.3, 1.1]], [0.7, -0.4]))

    def matrices(x, w):
        return qumat_qdp.torch.density_matrices(x, circuit, [2, 0], weights=w)

    expected = traced(qumat_qdp.torch.encode(x, circuit, weights=w), circuit, [2, 0], torch)
    torch.testing.assert_close(matrices(x, w), expected)
    torch.testing.assert_close(torch.vmap(matrices, (None, 0))(x, w.expand(2, 2))[1], expected)
    torch.testing.assert_close(torch.compile(matrices, fullgraph=True, backend="aot_eager")(x, w), expected)
    assert torch.autograd.gradcheck(matrices, (x, w), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(matrices, (x, w), check_fwd_over_rev=True, fast_mode=True)


def test_jax_to_the_third_order(backend):
    circuit, x, factors = small(), np.array([[0.3, 1.1], [2.0, -1]]), np.arange(16).reshape(4, 4) * (1 - 2j)

    def derivatives(matrices):
        def loss(w):
            return (matrices(w) ** 2 * factors).real.sum()

        return jax.jit(lambda w: (matrices(w), jax.grad(loss)(w), jax.jacfwd(jax.hessian(loss))(w)))(
            jnp.array([1, 2.0])
        )

    with jax.enable_x64(True), jax.default_device(jax.devices(backend)[0]):
        actual = derivatives(lambda w: qumat_qdp.jax.density_matrices(x, circuit, [2, 0], weights=w))
        expected = derivatives(lambda w: traced(qumat_qdp.jax.encode(x, circuit, weights=w), circuit, [2, 0], jnp))
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-10, strict=True)


def test_a_bad_row_is_named_or_nan(engine):
    circuit, x = Circuit(2).ry(np.arccos(features(1)[0]), 0), [[0.5], [2]]
    with pytest.raises(InvalidInputError, match="row 1: arccos of 2"):
        engine.density_matrices(x, circuit)
    assert np.isnan(engine.density_matrices(x, circuit, [0], check=False)).all((1, 2)).tolist() == [False, True]


def test_too_large_a_result_is_refused_at_once():
    engine = QdpEngine(backend="cpu")
    with pytest.raises(InvalidInputError, match="at most 15 qubits, got 16: list fewer"):
        engine.density_matrices(None, Circuit(16))
    with pytest.raises(OutOfMemoryError):
        engine.density_matrices(np.ones((10**4, 1)), Circuit(15, start="amplitude"))
    with pytest.raises(OutOfMemoryError):
        qumat_qdp.torch.density_matrices(torch.ones(10**4, 1), Circuit(15, start="amplitude"))
