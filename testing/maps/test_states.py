"""The feature maps' states against the oracle. `gradients/test_sizes.py` goes on to the largest sizes."""

import numpy as np
import pytest

import oracle
from qumat_qdp import InvalidInputError, QdpEngine
from qumat_qdp.feature_maps import (
    AmplitudeEmbedding,
    AngleEmbedding,
    BasisEmbedding,
    IQPEmbedding,
    RawFeatureVector,
    ZFeatureMap,
    ZZFeatureMap,
)

MAPS = [
    *map(AngleEmbedding, "XYZ"),
    AmplitudeEmbedding(),
    AmplitudeEmbedding(normalize=True),
    BasisEmbedding(),
    RawFeatureVector(),
    *map(IQPEmbedding, (1, 2, 3, 4)),
    *(kind(reps=reps) for kind in (ZFeatureMap, ZZFeatureMap) for reps in (1, 2, 3, 4)),
]


@pytest.fixture
def rng():
    return np.random.default_rng(4)


def assert_matches(engine, x, num_qubits, method):
    oracle.assert_close(engine.encode(x, num_qubits, method), oracle.states(x, num_qubits, method), engine.precision)


@pytest.mark.parametrize("method", MAPS, ids=str)
def test_every_small_size(backend, rng, method):
    for n in range(2 if isinstance(method, ZZFeatureMap) else 1, 13):
        x = oracle.sample(rng, 1000 if n <= 4 else 3, n, method)
        expected = oracle.states(x, n, method)
        for precision in oracle.TOLERANCE:
            engine = QdpEngine(precision=precision, backend=backend)
            oracle.assert_close(engine.encode(x, n, method), expected, precision)
            oracle.assert_close(engine.encode(x[0], n, method), expected[0], precision)


@pytest.mark.parametrize("entanglement", ["full", "linear", "reverse_linear", "circular", "pairwise", "sca"])
@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_named_entanglement(engine, rng, entanglement, n):
    method = ZZFeatureMap(3, entanglement, alpha=-0.7)
    assert_matches(engine, oracle.sample(rng, 3, n, method), n, method)


@pytest.mark.parametrize("pairs", [[], [(4, 0)], [(0, 1), (1, 0), (3, 2), (0, 1), (1, 4)], [(1, 3)] * 255], ids=len)
@pytest.mark.parametrize("kind", [IQPEmbedding, ZZFeatureMap])
def test_listed_pairs(engine, rng, kind, pairs):
    assert_matches(engine, rng.uniform(-3, 3, (3, 5)), 5, kind(2, pairs))


@pytest.mark.parametrize("kind", [IQPEmbedding, ZFeatureMap, ZZFeatureMap])
def test_many_repetitions(engine, rng, kind):
    assert_matches(engine, rng.uniform(-3, 3, (3, 3)), 3, kind(10) if kind is IQPEmbedding else kind(reps=10))


@pytest.mark.parametrize("method", [AngleEmbedding(), IQPEmbedding(2), ZFeatureMap(), ZZFeatureMap()], ids=str)
@pytest.mark.parametrize("scale", [1e-30, 255, 1e6])
def test_unscaled_features(engine, rng, method, scale):
    assert_matches(engine, scale * rng.uniform(-1, 1, (3, 5)), 5, method)


def test_every_bit_of_alpha_arrives(engine, rng):
    for alpha in rng.uniform(0, 3, 50):
        assert_matches(engine, [1e12], 1, ZFeatureMap(alpha=alpha))


@pytest.mark.parametrize("rotation", "XYZ")
@pytest.mark.parametrize(("n", "width"), [(2, 1), (5, 3), (14, 1), (14, 9)])
def test_fewer_angles_than_wires(engine, rng, rotation, n, width):
    assert_matches(engine, rng.uniform(-6, 6, (3, width)), n, AngleEmbedding(rotation))


@pytest.mark.parametrize("pad", [0, 0.3, -2 + 1j, 1e200, 1e-200])
@pytest.mark.parametrize(("n", "width"), [(1, 1), (3, 5), (3, 8), (10, 784), (15, 3), (17, 70_001)])
def test_padding(engine, rng, pad, n, width):
    x = rng.standard_normal((2, width, 2))
    for rows in x[..., 0], x.view(np.complex128)[..., 0]:
        assert_matches(engine, rows, n, AmplitudeEmbedding(pad_with=pad))


@pytest.mark.parametrize("pad", [1j, 1e-200])
def test_a_zero_row_is_valid_beside_its_padding(engine, pad):
    assert_matches(engine, [0, 0, 0], 3, AmplitudeEmbedding(pad_with=pad))


def test_a_row_of_nearly_unit_norm_is_still_divided(engine):
    oracle.assert_close(
        engine.encode(np.array([0.6, 0.8]) * (1 + 9e-6), 1, AmplitudeEmbedding()), [0.6, 0.8], engine.precision
    )


@pytest.mark.parametrize("n", [*range(1, 19), 20, 22])
def test_basis_embedding_of_bits_and_of_indices(engine, rng, n):
    bits = rng.integers(0, 2, (2, n)).astype(bool)
    indices = [[int("".join("01"[int(bit)] for bit in row), 2)] for row in bits]
    for x in bits, indices:
        states = engine.encode(x, n, BasisEmbedding()).to_numpy()
        assert np.count_nonzero(states) == 2
        assert np.take_along_axis(states, np.array(indices), axis=1).tolist() == [[1], [1]]


def test_qubit_order_and_half_angles_differ_from_the_native_encoding(engine):
    oracle.assert_close(engine.encode([np.pi / 2, 0], 2, "angle"), [0, 1, 0, 0], engine.precision)
    oracle.assert_close(engine.encode([np.pi, 0], 2, AngleEmbedding("Y")), [0, 0, 1, 0], engine.precision)


@pytest.mark.parametrize(
    ("x", "n", "method", "words"),
    [
        ([1, 2, 3], 2, AngleEmbedding(), "at most 2 values per row, got 3"),
        ([1j, 2], 2, AngleEmbedding(), "takes real values"),
        ([1, 2, 3], 2, AmplitudeEmbedding(normalize=True), "expects 4 values per row, got 3.*pad_with"),
        ([1, 2, 3], 1, AmplitudeEmbedding(pad_with=0), "exceeds state vector size 2: use num_qubits=2"),
        ([1, 2, 3], 2, RawFeatureVector(), "expects 4 values per row, got 3"),
        ([0, 1], 3, BasisEmbedding(), "3 bits or one index per row"),
        ([1, 2, 3], 2, IQPEmbedding(), "expects 2 values per row, got 3"),
        ([1, 2], 2, IQPEmbedding(pattern=[(0, 2)]), r"pair \(0, 2\)"),
        ([1], 1, ZZFeatureMap(), "at least 2 qubits"),
        ([1, 2], 2, ZZFeatureMap, r"give an instance, as in ZZFeatureMap\(\)"),
    ],
    ids=str,
)
def test_rows_that_do_not_fit_are_refused(engine, x, n, method, words):
    with pytest.raises(InvalidInputError, match=words):
        engine.encode(x, n, method)


@pytest.mark.parametrize(
    ("bad", "n", "method", "words"),
    [
        ([1, 1], 1, AmplitudeEmbedding(), "has norm 1.41.*normalize=True"),
        ([0, 1.0001], 1, AmplitudeEmbedding(), "has norm 1.0001"),
        ([0, 0], 2, AmplitudeEmbedding(pad_with=0), "has zero norm"),
        ([0, 0], 1, AmplitudeEmbedding(pad_with=1), "has zero norm"),
        ([0, 0], 1, RawFeatureVector(), "has zero norm"),
        ([0, 2], 2, BasisEmbedding(), "column 1 is 2: bits must be 0 or 1"),
        ([-1], 2, BasisEmbedding(), "column 0 is -1"),
        ([4], 2, BasisEmbedding(), "column 0 is 4"),
        ([np.inf], 2, AngleEmbedding("Z"), "column 0 is inf"),
        ([0, np.nan], 2, IQPEmbedding(pattern=[]), "column 1 is nan"),
        ([1e200, 1e199], 2, IQPEmbedding(), "column 0.*not finite"),
        ([0, 1e308], 2, ZFeatureMap(), "column 1.*not finite"),
        ([np.nan, 0], 2, ZZFeatureMap(), "column 0 is nan"),
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [3, 10_000])
def test_a_bad_row_is_named_or_becomes_nan(engine, bad, n, method, words, rows):
    x = np.zeros((rows, len(bad)))
    x[:, 0], x[-2] = 1, bad
    with pytest.raises(InvalidInputError, match=f"row {rows - 2},? {words}"):
        engine.encode(x, n, method)
    states = engine.encode(x, n, method, check=False).to_numpy()
    assert np.isnan(states[-2]).all()
    oracle.assert_close(states[[-3, -1]], oracle.states(x[[-3, -1]], n, method), engine.precision)


@pytest.mark.parametrize("method", [IQPEmbedding(20), ZZFeatureMap(reps=20), ZFeatureMap(reps=1000)], ids=str)
@pytest.mark.parametrize("n", [2, 3, 7])
def test_the_bound_holds_over_many_repetitions(engine, rng, method, n):
    x = oracle.sample(rng, 100, n, method)
    assert_matches(engine, np.concatenate([x, x / 1000]), n, method)


@pytest.mark.parametrize("repeats", [8, 16])
@pytest.mark.parametrize(("n", "rows"), [(2, 20_000), (13, 8)])
def test_the_bound_holds_where_each_layer_repeats_the_same_few_roundings(engine, rng, repeats, n, rows):
    x = np.zeros((rows, n))
    x[:, 0], x[::2, -1] = rng.uniform(-np.pi, np.pi, rows), rng.uniform(-np.pi, np.pi, rows // 2)
    assert_matches(engine, x, n, IQPEmbedding(repeats, [(0, n - 1)]))


@pytest.mark.parametrize("repeats", [2, 9])
def test_all_of_a_long_bad_row_becomes_nan(engine, rng, repeats):
    x = rng.uniform(-3, 3, (3, 14))
    x[1, 5] = np.nan
    states = engine.encode(x, 14, ZZFeatureMap(reps=repeats), check=False).to_numpy()
    assert np.isnan(states[1]).all()
    assert np.isfinite(states[::2]).all()


@pytest.mark.parametrize("repeats", [20, 100, 1000])
def test_past_16_repetitions_the_bound_of_complex64_grows_in_proportion(engine, rng, repeats):
    x = np.zeros((400, 2))
    x[:, 0], x[::2, 1] = rng.uniform(-np.pi, np.pi, 400), rng.uniform(-np.pi, np.pi, 200)
    for method in (IQPEmbedding(repeats), ZZFeatureMap(reps=repeats)):
        errors = np.linalg.norm(engine.encode(x, 2, method).to_numpy() - oracle.states(x, 2, method), axis=1)
        assert errors.max() <= (2e-6 * repeats / 16 if engine.precision == "float32" else 1e-12)
