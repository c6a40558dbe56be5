"""Kernels of circuits with channels, against Tr(rho sigma) of the oracle's density matrices."""

import tracemalloc
import types

import numpy as np
import pytest
import torch

import qumat_qdp.torch
from noise import oracle
from qumat_qdp import Circuit, FidelityKernel, InvalidInputError, _gram, features, gram, weights
from qumat_qdp._gram import gpu

X, Y = (np.random.default_rng(rows).uniform(0.1, 0.9, (rows, 3)) for rows in (11, 4))
W = np.array([0.7, 0.2])
TOLERANCE = {"float32": 5e-5, "float64": 1e-10}
X_, W_ = features(3), weights(2)


def noisy(n=3, **start):
    circuit = Circuit(n, **start).ry(X_[0] * W_[0], 0).rx(X_[1], 1).cx(0, 1).amplitude_damp(X_[2], 0)
    for qubit in range(3, n):
        circuit.crx(X_[0], qubit - 2, qubit)
    bit = circuit.depolarize(W_[1], [0, 1]).ry(X_[2], 2).cx(2, 0).measure(2)
    return circuit.append(Circuit(n).rx(X_[0], 1), when={bit: 1})


def traces(circuit, x, y=None, w=None):
    a, b = (oracle.density_matrices(circuit, rows, None, w) for rows in (x, x if y is None else y))
    return torch.einsum("iab,jba->ij", a, b).real


@pytest.mark.parametrize(("n", "max_memory"), [(3, None), (3, 10_000), (6, None), (6, 500_000)])
def test_values(backend, precision, n, max_memory):
    circuit = noisy(n)
    options = {"encoding_method": circuit, "precision": precision, "backend": backend, "max_memory": max_memory}
    by_row = W * np.linspace(0.5, 1, len(X))[:, None]
    for y, w in (None, W), (Y, W), (None, by_row):
        matrix = gram(X, y, weights=w, **options)
        assert matrix.dtype == precision
        assert y is not None or (matrix == matrix.T).all()
        np.testing.assert_allclose(matrix, traces(circuit, X, y, w), atol=TOLERANCE[precision])


@pytest.mark.parametrize("start", ["angle", "amplitude", "iqp-z"])
def test_a_start_s_shortcuts_are_not_taken(backend, start, tmp_path):
    circuit = Circuit(3, start=start).amplitude_damp(0.3, 1)
    expected, x = traces(circuit, X), torch.tensor(X, device=backend)
    assert expected.diagonal().min() < 0.999
    for matrix in (
        FidelityKernel(circuit, backend=backend)(X),
        gram(X, encoding_method=circuit, backend=backend, out=tmp_path / "k.npy"),
        gram(x, encoding_method=circuit, backend=backend).cpu(),
        qumat_qdp.torch.gram(x, encoding_method=circuit).cpu(),
    ):
        np.testing.assert_allclose(matrix, expected, atol=5e-5)


def test_the_host_keeps_to_max_memory():
    x, limit = np.tile(X, (20, 1)), 2 << 20
    # The first call imports modules.
    gram(x[:1], encoding_method=noisy(), weights=W, backend="cpu")
    tracemalloc.start()
    try:
        matrix = gram(x, encoding_method=noisy(6), weights=W, backend="cpu", max_memory=limit)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert limit / 4 < peak - matrix.nbytes < limit


def test_shots_draw_the_diagonal_too(backend):
    options = {"encoding_method": noisy(), "weights": W, "backend": backend, "shots": 10**5, "seed": 0}
    estimate = gram(X, **options)
    np.testing.assert_allclose(estimate, traces(noisy(), X, None, W), atol=0.008)
    np.testing.assert_array_equal(gram(X, max_memory=10_000, **options), estimate.T)


@pytest.mark.parametrize("max_memory", [None, 80_000, 190_000], ids=["whole", "remade states", "kept states"])
@pytest.mark.parametrize("has_y", [False, True])
def test_torch_s_derivatives(backend, max_memory, has_y):
    circuit, sides = noisy(), np.random.default_rng(0).uniform(0.1, 0.9, (2, 16, 3))

    def ours(x, y, w):
        return qumat_qdp.torch.gram(x, y, encoding_method=circuit, weights=w, max_memory=max_memory)

    def derivatives(function, device):
        x, y, w = (torch.tensor(values, device=device, requires_grad=True) for values in (*sides, W))
        matrix, leaves = function(x, y if has_y else None, w), [x, w, y][: 2 + has_y]
        first = torch.autograd.grad((matrix * matrix.cumsum(1)).sum(), leaves, create_graph=True)
        return [one.cpu() for one in (matrix, *first, *torch.autograd.grad(first[1].square().sum(), leaves))]

    expected = derivatives(lambda x, y, w: traces(circuit, x, y, w), "cpu")
    torch.testing.assert_close(derivatives(ours, backend), expected, rtol=1e-9, atol=1e-9)


def test_torch_under_autocast_and_the_compiler(backend):
    circuit, x = noisy().bind(W), torch.tensor(X, dtype=torch.float32, device=backend)
    compiled = torch.compile(qumat_qdp.torch.gram, fullgraph=True, backend="aot_eager")
    with torch.autocast(backend):
        for function in qumat_qdp.torch.gram, compiled:
            np.testing.assert_allclose(function(x, encoding_method=circuit).cpu(), traces(circuit, X), atol=5e-5)


@pytest.mark.parametrize("max_memory", [None, 40_000])
@pytest.mark.parametrize("scale", [0.8, [0.8, 0.5, 1.1]], ids=str)
@pytest.mark.parametrize("kind", ["gates", "start"])
def test_a_gaussian_process_s_kernel(backend, kind, scale, max_memory):
    kernels = pytest.importorskip("qumat_qdp.sklearn")
    circuit = noisy().bind(W) if kind == "gates" else Circuit(3, start="amplitude").cx(0, 1).amplitude_damp(0.4, 1)
    kernel, x = kernels.FidelityGPKernel(circuit, scale=scale, backend=backend, max_memory=max_memory), X[:5]
    matrix, gradient = kernel(x, eval_gradient=True)

    def expected(logarithms):
        return traces(circuit, torch.tensor(x) * logarithms.exp())

    logarithms = torch.tensor(np.log(np.atleast_1d(scale)))
    np.testing.assert_allclose(matrix, expected(logarithms), atol=1e-10)
    np.testing.assert_allclose(kernel.diag(x), matrix.diagonal(), atol=1e-10)
    np.testing.assert_allclose(gradient, torch.autograd.functional.jacobian(expected, logarithms), atol=1e-9)


def test_what_is_refused(backend):
    circuit, y = Circuit(2).ry(X_[0], 0).cx(0, 1).depolarize(X_[2], 1), np.tile(X, (3, 1))
    circuit.measure(0, postselect=1)
    for column, value, cause in (2, 3, "row 29.*depolarize"), (0, 0, "row 29.*postselect"):
        bad = y.copy()
        bad[29, column] = value
        with pytest.raises(InvalidInputError, match=f"y: {cause}"):
            gram(X, bad, encoding_method=circuit, backend=backend, max_memory=4000)
        with pytest.raises(InvalidInputError, match=f"y: {cause}"):
            qumat_qdp.torch.gram(*(torch.tensor(rows, device=backend) for rows in (X, bad)), encoding_method=circuit)
    with pytest.raises(
        InvalidInputError, match="density matrices, so each independent part may have 15 qubits, got 16"
    ):
        gram(X, encoding_method=noisy(16), weights=W, backend=backend)


class Kernels:
    """Does on the CPU what a GPU's kernels for real rows do."""

    def split_states(self, states, is_real, factor, stream):
        reals = torch.from_dlpack(states).real
        assert is_real
        torch.from_dlpack(factor).view(torch.float32).zero_()[:, : reals.shape[1]] = reals

    def write_fidelities(self, factors, is_real, matrix, corner, is_symmetric, partials, stream):
        assert (is_real, corner, is_symmetric) == (True, (0, 0), False)
        a, b = (factor.view(torch.float32) for factor in factors)
        torch.from_dlpack(matrix)[:] = (a @ b.T).square().clamp(max=1)


@pytest.mark.parametrize("max_memory", [None, 10_000])
def test_a_gpu_multiplies_float32_densities_in_float32(monkeypatch, max_memory):
    def open_device(engine, *sizes):
        device = gpu.open_gpu(engine, *sizes)
        assert (type(device), device.precision) == (gpu.TensorCores, "float32")
        device.engine = types.SimpleNamespace(**{name: getattr(engine, name) for name in dir(engine)} | kernels)
        return device

    kernels = {"_native": Kernels()}
    monkeypatch.setattr(_gram, "_open_device", open_device)
    monkeypatch.setattr(gpu, "card_of", lambda _: gpu.Card(torch.device("cpu"), 8 << 30))
    # A tensor stands for its capsule, since it can be read more than once.
    monkeypatch.setattr(gpu, "to_dlpack", lambda tensor: tensor)
    for y in None, Y:
        matrix = gram(torch.tensor(X), y, encoding_method=noisy(), weights=W, backend="cpu", max_memory=max_memory)
        np.testing.assert_allclose(matrix, traces(noisy(), X, y, W), atol=TOLERANCE["float32"])


@pytest.mark.parametrize("damping", [0, 0.5, 1])
def test_long_sums_of_densities_keep_the_bound(backend, damping):
    circuit = Circuit(9, start="amplitude")
    for qubit in range(9):
        circuit.depolarize(0.75 * damping, [qubit])
    x = 1 + 0.01 * np.random.default_rng(0).standard_normal((5, 512))
    single, double = (gram(x, encoding_method=circuit, backend=backend, precision=name) for name in TOLERANCE)
    np.testing.assert_allclose(single, double, rtol=TOLERANCE["float32"])
