"""Kernel matrices by value, for every kind of state and every way to cut them into tiles."""

import numpy as np
import pytest
import torch

import oracle
import qumat_qdp
from gram.support import BOUND, assert_exactly_symmetric, assert_matrix, expected, near_rows
from qumat_qdp import feature_maps as maps

METHODS = [
    *oracle.NATIVE,
    maps.AngleEmbedding("X"),
    maps.AngleEmbedding("Z"),
    maps.AmplitudeEmbedding(),
    maps.AmplitudeEmbedding(pad_with=0.5),
    maps.BasisEmbedding(),
    maps.IQPEmbedding(),
    maps.IQPEmbedding(n_repeats=3, pattern=[]),
    maps.ZFeatureMap(reps=3, alpha=0.7),
    maps.ZZFeatureMap(),
    maps.ZZFeatureMap(reps=1, entanglement="circular"),
    maps.ZZFeatureMap(entanglement=[]),
    maps.RawFeatureVector(),
]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_every_encoding_matches_its_circuit(gram, precision, method):
    rng = np.random.default_rng(0)
    for n in (1, 2, 4, 7)[isinstance(method, maps.ZZFeatureMap) :]:
        x = oracle.sample(rng, 13, n, method)
        y = np.concatenate([oracle.sample(rng, 4, n, method), x[:2]])
        options = {"num_qubits": n, "encoding_method": method, "precision": precision}
        square = gram(x, **options)
        assert_matrix(square, expected(x, None, n, method), precision)
        assert_exactly_symmetric(square)
        assert_matrix(gram(x, y, **options), expected(x, y, n, method), precision)


@pytest.mark.parametrize("max_memory", [8_000, 20_000, 60_000, 200_000])
@pytest.mark.parametrize("method", ["amplitude", "angle", "basis", maps.ZZFeatureMap()], ids=str)
def test_tiles_cover_the_matrix(gram, method, max_memory):
    x = oracle.sample(np.random.default_rng(1), 37, 4, method)
    options = {"num_qubits": 4, "encoding_method": method, "max_memory": max_memory}
    square, wanted = gram(x, **options), expected(x, None, 4, method)
    assert_matrix(square, wanted)
    assert_exactly_symmetric(square)
    assert_matrix(gram(x, x[5:22], **options), wanted[:, 5:22])
    assert_matrix(gram(x[5:22], x, **options), wanted[5:22])


def test_more_rows_than_a_tile(gram):
    x = near_rows(1100, 5, spread=0.5)
    square = gram(x, num_qubits=5, encoding_method=maps.ZZFeatureMap())
    assert_matrix(square, expected(x, None, 5, maps.ZZFeatureMap()))
    assert_exactly_symmetric(square)


@pytest.mark.parametrize(("method", "n"), [(maps.ZZFeatureMap(), 14), (maps.IQPEmbedding(), 17), ("iqp", 12)], ids=str)
def test_long_states_that_are_close(gram, precision, method, n):
    width = n * (n + 1) // 2 if method == "iqp" else n
    x = near_rows(6, width, spread=0.2 if method == "iqp" else 0.03)
    x[0], x[1] = 0, 1e-3  # The flattest or the most peaked states, whose rounding errors all have one sign.
    wanted = expected(x, None, n, method)
    assert np.any((wanted > 0.2) & (wanted < 0.9))
    options = {"num_qubits": n, "encoding_method": method, "precision": precision}
    assert_matrix(gram(x, **options), wanted, precision)
    assert_matrix(gram(x, x.copy(), **options), wanted, precision)


@pytest.mark.parametrize("width", [3, 1000, 1024, 2047, 5000, 300_001])
def test_sums_of_equal_terms_do_not_drift(gram, width):
    # After a large first term, the others are each just too small to change a float32 sum, or all round one way.
    x = np.repeat(2.0 ** -np.r_[0, 8, np.arange(11.01, 14, 0.25)][:, None], width, axis=1)
    x[:, 0] = 1
    wanted = expected(x, None, (width - 1).bit_length(), "amplitude")
    assert_matrix(gram(x, x.copy(), num_qubits=20), wanted)
    for row in x:
        assert_matrix(gram(row, row.copy(), num_qubits=20), np.ones((1, 1)))
    if width < 10_000:
        assert_matrix(gram(x * (1 + 1j), num_qubits=20), wanted)


@pytest.mark.parametrize("width", [1024, 1025, 2049, 3072, 3073, 5000, 98_304])
def test_complex_rows_whose_last_slab_is_short(gram, precision, width):
    # A slab's length decides how it is multiplied. These rows differ mostly by a phase, so overlaps are far from real.
    real, imag = np.random.default_rng(width).standard_normal((2, 5, width))
    x = (1 + (real + 1j * imag) / 3) * np.exp(1j * np.arange(5))[:, None]
    wanted, options = expected(x, None, 17, "amplitude"), {"num_qubits": 17, "precision": precision}
    assert_matrix(gram(x, **options), wanted, precision)
    assert_matrix(gram(x, x.copy(), **options), wanted, precision)


@pytest.mark.parametrize("method", ["angle", "phase", "iqp-z", maps.IQPEmbedding(pattern=[])], ids=str)
def test_product_states_of_30_qubits_are_never_made(gram, precision, method):
    x = near_rows(50, 30, spread=0.3)
    differences = (x[:, None] - x[None]) / (1 if method == "angle" else 2)
    matrix = gram(x, x.copy(), num_qubits=30, encoding_method=method, precision=precision, max_memory=2**22)
    assert_matrix(matrix, np.prod(np.cos(differences) ** 2, axis=2), precision)


def test_narrow_rows_of_30_qubits_make_no_states(gram):
    options = {"num_qubits": 30, "max_memory": 2**16}
    assert_matrix(gram([[3, 4]], [[4, 3], [-4, 3]], **options), np.array([[0.96**2, 0]]))
    angles = gram([[0, 0]], [[np.pi / 2, np.pi / 2]], encoding_method=maps.AngleEmbedding(), **options)
    assert_matrix(angles, np.array([[0.25]]))
    # float32 could not tell these two indices apart.
    indices = gram([2**24, 2**24 + 1, 2**24], encoding_method="basis", **options)
    assert_matrix(indices, np.array([[1, 0, 1], [0, 1, 0], [1, 0, 1]]))
    pads = (2**30 - 2) * 1e-8
    padded = gram([[3, 4]], [[4, 3]], encoding_method=maps.AmplitudeEmbedding(pad_with=1e-4), **options)
    assert_matrix(padded, np.array([[((24 + pads) / (25 + pads)) ** 2]]))


@pytest.mark.parametrize("pad", [0, 0.3, 0.2 - 0.4j, 1e308])
@pytest.mark.parametrize("width", [1, 8, 11])
def test_complex_and_padded_rows(gram, precision, pad, width):
    rng, method = np.random.default_rng(2), maps.AmplitudeEmbedding(pad_with=pad)
    real, imag = rng.standard_normal((2, 5, width))
    for x, y in [(real, imag), (real + 1j * imag, None), (real, imag + 1j * real)]:
        matrix = gram(x, y, num_qubits=5, encoding_method=method, precision=precision)
        assert_matrix(matrix, expected(x, y, 5, method), precision)


def test_the_scale_of_amplitudes_has_no_effect(gram, precision):
    x = np.array([[3e200, 4e200], [4e-200, 3e-200]])
    assert_matrix(gram(x, num_qubits=1, precision=precision), np.array([[1, 0.96**2], [0.96**2, 1]]), precision)


def test_the_same_call_gives_the_same_bits(gram):
    first, second = (gram(near_rows(70, 12), num_qubits=12, encoding_method=maps.ZZFeatureMap()) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("method", ["amplitude", "angle", maps.ZZFeatureMap()], ids=str)
def test_torch_settings_do_not_cost_accuracy(gram, method):
    x, matmul = near_rows(300, 9), torch.backends.cuda.matmul
    wanted, place = expected(x, None, 9, method), gram.keywords["backend"]
    before = matmul.allow_tf32, matmul.allow_fp16_accumulation
    try:
        for matmul.allow_tf32, matmul.allow_fp16_accumulation in [(True, False), (True, True)]:
            with torch.autocast(place, dtype=torch.bfloat16):
                assert_matrix(gram(torch.tensor(x, device=place), num_qubits=9, encoding_method=method), wanted)
    finally:
        matmul.allow_tf32, matmul.allow_fp16_accumulation = before


@pytest.mark.gpu
def test_work_follows_the_current_stream():
    x = near_rows(1500, 10)
    source, rows = torch.tensor(x, device="cuda"), torch.zeros(x.shape, dtype=torch.float64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        matrix = qumat_qdp.gram(rows.copy_(source), num_qubits=10, encoding_method=maps.IQPEmbedding()).cpu()
    assert_matrix(matrix, expected(x, None, 10, maps.IQPEmbedding()))


@pytest.mark.parametrize("size", [5e-324, 1e-320, 1, 1.7e308])
@pytest.mark.parametrize("phase", [1, 1j])
def test_padding_keeps_its_weight_at_any_scale(gram, precision, size, phase):
    x = np.array([[1, 1, 1], [1, 0, -1], [0, 0, 0], [-1, -1, 0]])
    matrix = gram(x * size, num_qubits=3, encoding_method=maps.AmplitudeEmbedding(size * phase), precision=precision)
    assert_matrix(matrix, expected(x, None, 3, maps.AmplitudeEmbedding(phase)), precision)


@pytest.mark.parametrize("repeats", [100, 1000])
def test_past_100_repetitions_the_bound_of_float32_grows_in_proportion(gram, precision, repeats):
    x, method = np.zeros((200, 2)), maps.IQPEmbedding(repeats)
    x[:, 0] = np.random.default_rng(0).uniform(-np.pi, np.pi, 200)
    matrix = gram(x, x.copy(), num_qubits=2, encoding_method=method, precision=precision)
    bound = 5e-5 * repeats / 100 if precision == "float32" else 1e-10
    assert np.abs(matrix - expected(x, None, 2, method)).max() <= bound


def test_the_bound_grows_with_a_circuit_s_gates(gram, precision):
    # One rotation, rounded the same way each time, on a qubit that no CNOT reaches in effect.
    circuit, x = qumat_qdp.Circuit(2), np.random.default_rng(0).uniform(-np.pi, np.pi, (40, 1))
    for _ in range(1000):
        circuit.ry(qumat_qdp.features(1)[0], 0).cx(1, 0)
    matrix = gram(x, x.copy(), encoding_method=circuit, precision=precision)
    bound = BOUND[precision] + len(circuit) * (2e-7 if precision == "float32" else 4e-15)
    assert np.abs(matrix - np.cos(500 * (x - x.T)) ** 2).max() <= bound


@pytest.mark.gpu
@pytest.mark.parametrize("phase", [1, 1 + 1j])
def test_the_longest_slabs_of_equal_terms_do_not_drift(phase):
    # A tile of so many entries is not cut into shorter slabs. A step sums 16 terms before it joins the total.
    few = np.repeat(2.0 ** -np.r_[0, 8, np.arange(13.01, 16, 0.125)][:, None], 8192, axis=1) * phase
    few[:, 0] = 1
    x = torch.tensor(few, device="cuda").repeat(120, 1)
    for factor in 1, phase / abs(phase):
        wanted = np.tile(expected(few, few * factor, 13, "amplitude"), (120, 120))
        assert_matrix(qumat_qdp.gram(x, x * factor, num_qubits=13), wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(
    ("rows", "others", "width"),
    [(1, 1, 2), (63, 65, 17), (129, 70, 1030), (1153, 1025, 37), (300, 257, 9001), (4200, 130, 6)],
)
def test_the_kernel_fills_ragged_tiles_in_place(rows, others, width, is_complex):
    rng = np.random.default_rng(3)
    real, imag = rng.standard_normal((2, 1, width)) + rng.standard_normal((2, rows + others, width))
    both = real + 1j * imag if is_complex else real
    states = both / np.linalg.norm(both, axis=1, keepdims=True)
    wanted, (x, y) = np.abs(states.conj() @ states.T) ** 2, torch.tensor(both, device="cuda").split([rows, others])
    square = qumat_qdp.gram(x, num_qubits=14)
    assert_matrix(square, wanted[:rows, :rows])
    assert_exactly_symmetric(square)
    assert_matrix(qumat_qdp.gram(x, y, num_qubits=14), wanted[:rows, rows:])
    assert_matrix(qumat_qdp.gram(y, x, num_qubits=14), wanted[rows:, :rows])
