"""The derivative of `FidelityGPKernel` by its scales is exact, also where angles are in the millions."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.datasets import load_breast_cancer

import oracle
import qumat_qdp.torch
from circuits.generate import random_circuit
from gradients.cases import CASES
from gram.support import near_rows
from qumat_qdp import Circuit, InvalidInputError, OutOfMemoryError, features
from qumat_qdp import feature_maps as maps
from qumat_qdp.sklearn import FidelityGPKernel

UNSCALED = load_breast_cancer().data[:12]
SMOOTH = [case for case in CASES if case.method_for(3) != maps.AmplitudeEmbedding()]


def by_autograd(states_of, x, scale):
    """The derivatives of the matrix of `states_of`, by reverse mode for each entry."""
    scaled = torch.tensor(x * scale, requires_grad=True)
    states = states_of(scaled)
    # Row j of a column's gradient is the derivative of that column's entry j by row j.
    columns = torch.view_as_real(states @ states.detach().mH).square().sum(2).unbind(1)
    halves = torch.stack([torch.autograd.grad(column.sum(), scaled, retain_graph=True)[0] for column in columns], 1)
    halves = (halves.conj() * scaled.detach()[:, None]).real.numpy()
    gradient = halves + halves.swapaxes(0, 1)
    return gradient if np.ndim(scale) else gradient.sum(2, keepdims=True)


def assert_exact(n, method, states_of, x, tolerance=1e-10, **options):
    for scale in 1.0, np.linspace(0.5, 1.5, x.shape[1]):
        wanted = by_autograd(states_of, x, scale)
        gradient = FidelityGPKernel(n, method, scale, **options)(x, eval_gradient=True)[1]
        np.testing.assert_allclose(gradient, wanted, rtol=0, atol=tolerance * max(1, abs(wanted).max()), strict=True)
        np.testing.assert_allclose(gradient, gradient.swapaxes(0, 1), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("case", SMOOTH, ids=str)
def test_each_encoding(backend, case):
    for n in case.fewest_qubits, 4:
        method, sample = case.method_for(n), case.sample(12, n, "cpu").numpy()
        for x, tolerance in (sample, 1e-10), (UNSCALED[:, : sample.shape[1]], 1e-8):
            assert_exact(
                n, method, lambda z, n=n, m=method: oracle.tensor_states(z, n, m), x, tolerance, backend=backend
            )


def test_a_feature_map_that_is_written_as_gates(backend):
    x, circuit, method = features(4), Circuit(4), maps.ZZFeatureMap(entanglement="linear")
    for _ in range(2):
        for k in range(4):
            circuit.h(k).p(2 * x[k], k)
        for k in range(3):
            circuit.rzz(2 * ((np.pi - x[k]) * (np.pi - x[k + 1])), k, k + 1)
    assert_exact(None, circuit, lambda z: oracle.tensor_states(z, 4, method), UNSCALED[:, :4], 1e-8, backend=backend)


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("case", [None, *[case for case in SMOOTH if not case.complex]], ids=str)
def test_random_circuits_after_each_start(backend, case, order):
    rng = np.random.default_rng(len(f"{case}{order}"))
    start, x = (case.method_for(3), case.sample(5, 3, "cpu").numpy()) if case else (None, UNSCALED[:5, :3])
    for width in {x.shape[1], 0 if case else 3}:
        circuit = random_circuit(rng, 3, 30, num_features=width, weight_shapes={}, start=start, order=order)
        assert_exact(None, circuit, lambda z, c=circuit: qumat_qdp.torch.encode(z, c), x, backend=backend)


def test_a_product_past_30_qubits_in_several_strips(backend):
    x = near_rows(150, 41)
    angles = x[:, None] - x
    wanted = -2 * angles * np.tan(angles) * np.prod(np.cos(angles) ** 2, 2, keepdims=True)
    for scale, right in (np.ones(41), wanted), (1.0, wanted.sum(2, keepdims=True)):
        gradient = FidelityGPKernel(41, "angle", scale, backend=backend)(x, eval_gradient=True)[1]
        np.testing.assert_allclose(gradient, right, atol=1e-11)


def test_narrow_and_sparse_rows_and_amplitudes_of_30_qubits():
    x = np.array([[3, 0, 4], [0, 1, 0], [1, 2, 0]])
    for method, n, few in ("amplitude", 30, 2), (maps.IQPEmbedding(2), 3, 3):
        wanted = by_autograd(lambda z, m=method, n=few: oracle.tensor_states(z, n, m), x, np.ones(3))
        for form in x.astype(np.uint8), x.astype(np.float32), scipy.sparse.csr_array(x), x.tolist():
            gradient = FidelityGPKernel(n, method, [1, 1, 1])(form, eval_gradient=True)[1]
            np.testing.assert_allclose(gradient, wanted, atol=1e-12)


def test_blocks_of_rows_stay_under_the_limit():
    x, method, limit = near_rows(40, 9), maps.ZZFeatureMap(reps=3), 1 << 20
    assert_exact(9, method, lambda z: oracle.tensor_states(z, 9, method), x[:25], max_memory=limit, backend="cpu")
    tracemalloc.start()
    FidelityGPKernel(9, method, max_memory=limit, backend="cpu")(x, eval_gradient=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit
    with pytest.raises(OutOfMemoryError, match="one pair of rows needs"):
        FidelityGPKernel(9, method, max_memory=50_000, backend="cpu")(x, eval_gradient=True)


def test_an_angle_without_a_derivative():
    x, (a, b) = np.array([[0, 0.5], [0.25, 0.36]]), features(2)
    # The angle is 0 whatever the scale, and 0.3 times the scale.
    gradient = FidelityGPKernel(Circuit(1).ry(np.sqrt(a * b), 0))(x, eval_gradient=True)[1]
    assert gradient[0, 1, 0] == pytest.approx(-0.15 * np.sin(0.3), abs=1e-14)
    gradient = FidelityGPKernel(Circuit(2, start="angle").ry(np.sqrt(a), 0), scale=[1, 1])(x, eval_gradient=True)[1]
    # The first qubits are 2a + sqrt(a) = 1 apart, and the second 0.28.
    wanted = [-0.375 * np.sin(1) * np.cos(0.14) ** 2, -0.14 * np.sin(0.28) * np.cos(0.5) ** 2]
    np.testing.assert_allclose(gradient[0, 1], wanted, atol=1e-14)
    with pytest.raises(InvalidInputError, match=r"scale_bounds='fixed'.*row 1 has an angle"):
        FidelityGPKernel(Circuit(1).ry(np.arccos(4 * a), 0))(x[[0, 1, 0]], eval_gradient=True)


@pytest.mark.parametrize(
    "method", [maps.AmplitudeEmbedding(), Circuit(2, start=maps.BasisEmbedding()).ry(features(2)[0], 0)], ids=repr
)
def test_rows_that_no_other_scale_would_leave_valid(method):
    with pytest.raises(InvalidInputError, match="scale_bounds='fixed'"):
        FidelityGPKernel(2, method)(np.eye(2 if isinstance(method, Circuit) else 4), eval_gradient=True)


def test_it_needs_no_torch():
    code = (
        "import sys, qumat_qdp.sklearn as q, qumat_qdp.feature_maps as m;"
        "q.FidelityGPKernel(2, m.ZZFeatureMap(), backend='cpu')([[1, 2], [3, 4]], eval_gradient=True);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
