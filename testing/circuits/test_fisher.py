"""The quantum Fisher matrix, against differences of the oracle's states."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch

import qumat_qdp.torch
from circuits import oracle
from circuits.generate import random_circuit, random_inputs
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, OutOfMemoryError, QdpEngine, _fisher, features, weights
from qumat_qdp.feature_maps import AmplitudeEmbedding, ZZFeatureMap


def reference(circuit, x, values):
    flat = oracle._flat_weights(circuit, values)

    def slope(step):
        ahead, behind = (oracle.states(circuit, x, flat + sign * step) for sign in (1, -1))
        return (ahead - behind) / 2e-5

    changes = np.stack([*map(slope, 1e-5 * np.eye(len(flat)))], 1)
    overlaps = np.einsum("rik,rk->ri", changes.conj(), oracle.states(circuit, x, flat))
    return 4 * (changes.conj() @ changes.swapaxes(1, 2) - overlaps[:, :, None] * overlaps[:, None].conj()).real


def model(start=None, width=2):
    circuit, a, b = Circuit(2, start=start), weights(2, name="a"), weights(1, 2, name="b")
    row = features(width) if width else [0.4, 0.9]
    circuit.ry(a[0] * row[0], 0).rx(a[1] + row[-1], 1).cry(b[0, 0], 0, 1).rzz(a[0] * b[0, 1], 0, 1).p(b[0, 1], 1)
    return circuit, {"a": np.array([0.3, 1.1]), "b": np.array([[0.7, -0.5]])}


def assert_matrices(actual, expected, precision="float64"):
    actual = to_numpy(actual)
    assert (actual.dtype, actual.shape) == (np.dtype(precision), expected.shape)
    tolerance = (1e-5 if precision == "float32" else 1e-7) * max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


@pytest.fixture
def jax(backend):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(backend)[0]):
        yield jax


@pytest.fixture(params=["engine", "engine with tensors", "torch", "jax"])
def fisher(request, backend, precision):
    """Each of the functions, for NumPy arrays."""
    engine = QdpEngine(precision=precision, backend=backend)

    def tensor(x):
        return None if x is None else torch.as_tensor(x, device=backend)

    def call(x, circuit, **options):
        if request.param == "torch":
            return qumat_qdp.torch.quantum_fisher(tensor(x), circuit, precision=precision, **options)
        if request.param == "jax":
            from qumat_qdp.jax import quantum_fisher

            return quantum_fisher(x, circuit, precision=precision, **options)
        return engine.quantum_fisher(x if request.param == "engine" else tensor(x), circuit, **options)

    is_jax = request.param == "jax"
    with request.getfixturevalue("jax").enable_x64(precision == "float64") if is_jax else contextlib.nullcontext():
        yield call


@pytest.fixture
def small_pieces(monkeypatch):
    """Pieces of one row, and of two of `model`'s weights."""
    monkeypatch.setattr(_fisher, "_PIECE_VALUES", 50)
    monkeypatch.setattr(_fisher, "_CACHED_VALUES", 50)


ROWS = np.random.default_rng(0).normal(size=(6, 4))


def test_the_worked_case(fisher, precision):
    a, b = weights(2)
    circuit = Circuit(1).ry(a, 0).rz(-b, 0).rx(2 * a, 0)
    metric = to_numpy(fisher(None, circuit, weights=[0.6, 0.8])) / 4
    np.testing.assert_allclose(metric, [[[1.812600, 0.162339], [0.162339, 0.079705]]], atol=2e-6)


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits(engine, seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 4, 40)
    x, values = random_inputs(rng, circuit, 3)
    assert_matrices(engine.quantum_fisher(x, circuit, weights=values), reference(circuit, x, values), engine.precision)


@pytest.mark.parametrize(
    ("start", "width", "x"),
    [
        ("amplitude", 0, ROWS[:, :3]),
        ("amplitude", 0, np.array([[1, 2, 0, 2]])),
        ("amplitude", 4, ROWS),
        (AmplitudeEmbedding(normalize=True), 0, ROWS + 1j * ROWS[::-1]),
        ("basis", 0, np.array([3, 0, 1])),
        (ZZFeatureMap(), 2, ROWS[0, :2]),
    ],
)
def test_starts(fisher, precision, start, width, x):
    circuit, values = model(start, width)
    assert_matrices(fisher(x, circuit, weights=values), reference(circuit, x, values), precision)


def test_leading_axes_and_weights_for_each_row(fisher, precision, small_pieces):
    (circuit, values), x, own = model(), ROWS[:, :2], ROWS[:, 2:]
    expected = np.concatenate([reference(circuit, row, {**values, "a": a}) for row, a in zip(x, own, strict=True)])
    actual = fisher(x.reshape(2, 3, 2), circuit, weights={**values, "a": own.reshape(2, 3, 2)})
    assert_matrices(actual, expected.reshape(2, 3, 4, 4), precision)
    circuit = model(width=0)[0]
    expected = np.concatenate([reference(circuit, None, {**values, "a": a}) for a in own])
    assert_matrices(fisher(None, circuit, weights={**values, "a": own}), expected, precision)


def test_a_bad_row_is_named_or_nan(fisher, precision, small_pieces):
    (circuit, values), x = model("amplitude", 0), ROWS[:5].copy()
    x[3] = 0
    with pytest.raises(InvalidInputError, match=r"(row|sample) 3\b"):
        fisher(x, circuit, weights=values)
    with np.errstate(invalid="ignore"):
        actual = to_numpy(fisher(x, circuit, weights=values, check=False))
    assert np.isnan(actual[3]).all()
    assert_matrices(actual[[0, 1, 2, 4]], reference(circuit, x[[0, 1, 2, 4]], values), precision)
    own = np.ones((6, 2))
    own[4, 1] = np.inf
    with pytest.raises(InvalidInputError, match=r"(row|sample) 4\b"):
        fisher(ROWS, circuit, weights={**values, "a": own})


def test_refusals(fisher):
    with pytest.raises(InvalidInputError, match="this circuit has none"):
        fisher(None, Circuit(1).h(0))
    with pytest.raises(InvalidInputError, match="one more qubit"):
        fisher(None, Circuit(30).ry(weights(1)[0], 0), weights=[1.0])
    with pytest.raises(OutOfMemoryError, match=r"the Fisher matrix of 10000 weights .* 100000 rows"):
        fisher(np.ones((100_000, 1)), Circuit(1).ry(weights(10_000)[0] * features(1)[0], 0), weights=np.ones(10_000))


def test_files_and_sparse_rows(engine, tmp_path):
    circuit, values = model("amplitude", 0)
    np.save(tmp_path / "rows.npy", ROWS)
    for data in (tmp_path / "rows.npy", scipy.sparse.csr_array(ROWS), ROWS.tolist()):
        actual = engine.quantum_fisher(data, circuit, weights=values)
        assert_matrices(actual, reference(circuit, ROWS, values), engine.precision)


def test_the_memory_beyond_the_result_is_bounded(monkeypatch):
    monkeypatch.setattr(_fisher, "_PIECE_VALUES", 1 << 15)
    monkeypatch.setattr(_fisher, "_CACHED_VALUES", 1 << 15)

    def peak(rows, depth):
        circuit = Circuit(10).ry(features(1)[0], 0)
        for number, angle in enumerate(weights(depth)):
            circuit.ry(angle, number % 10)
        tracemalloc.start()
        result = QdpEngine(backend="cpu").quantum_fisher(np.ones((rows, 1)), circuit, weights=np.ones(depth))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most - result.nbytes

    assert max(peak(20, 30), peak(2, 150)) < 1.5 * peak(2, 30)


def test_torch_differentiates_and_maps(backend, small_pieces):
    circuit, values = model()
    x, a = (torch.tensor(array, device=backend, requires_grad=True) for array in (ROWS[:2, :2], values["a"]))

    def matrices(x, a):
        return qumat_qdp.torch.quantum_fisher(x, circuit, weights={**values, "a": a})

    assert torch.autograd.gradcheck(matrices, (x, a), fast_mode=True, check_forward_ad=True)
    mapped = torch.vmap(matrices, (None, 0))(x, torch.stack([a, 2 * a]))
    assert_matrices(mapped[1], reference(circuit, ROWS[:2, :2], {**values, "a": 2 * values["a"]}))
    assert matrices(x[:0], a).shape == (0, 4, 4)


@pytest.mark.parametrize("is_double", [False, True])
def test_jax_differentiates_maps_and_compiles(jax, is_double, small_pieces):
    from qumat_qdp.jax import quantum_fisher

    (circuit, values), x = model(), ROWS[:3, :2]

    def total(a, function=lambda values: quantum_fisher(x, circuit, weights=values)):
        return (function({**values, "a": a}) ** 2).sum()

    def exact(a):
        return total(a, lambda values: reference(circuit, x, values))

    points = np.stack([values["a"], 2 * values["a"]])
    with jax.enable_x64(is_double):
        totals, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(jax.numpy.asarray(points))
    np.testing.assert_allclose(totals, [*map(exact, points)], rtol=1e-5)
    expected = [[(exact(a + step) - exact(a - step)) / 2e-4 for step in 1e-4 * np.eye(2)] for a in points]
    np.testing.assert_allclose(slopes, expected, atol=1e-4)
