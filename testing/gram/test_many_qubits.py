"""Product encodings with more qubits than any state has."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from gram.support import assert_exactly_symmetric, assert_matrix, expected, near_rows
from qumat_qdp import Circuit, FidelityKernel, InvalidInputError
from qumat_qdp import feature_maps as maps
from qumat_qdp._cli import main

PRODUCTS = [
    "angle",
    "phase",
    "iqp-z",
    maps.AngleEmbedding("Y"),
    maps.ZFeatureMap(reps=3, alpha=0.7),
    maps.IQPEmbedding(2, pattern=[]),
    maps.ZZFeatureMap(entanglement=[]),
]


@pytest.mark.parametrize("method", PRODUCTS, ids=str)
def test_the_matrix_is_the_product_of_those_of_smaller_circuits(gram, precision, method):
    for n in 31, 64:
        x = near_rows(9, n, spread=0.15)
        wanted = np.prod([expected(part, None, part.shape[1], method) for part in np.array_split(x, 11, 1)], 0)
        assert np.any((wanted > 0.2) & (wanted < 0.95))
        options = {"num_qubits": n, "encoding_method": method, "precision": precision}
        assert_matrix(square := gram(x, **options), wanted, precision)
        assert_exactly_symmetric(square)
        rows = torch.tensor(x, device=gram.keywords["backend"])
        assert_matrix(gram(rows, x[:4], max_memory=80_000, **options), wanted[:, :4], precision)


@pytest.mark.parametrize("n", [64, 784, 4096, 65_536])
def test_rounding_does_not_add_up_over_equal_qubits(gram, precision, n):
    x = np.repeat(np.linspace(0.3, 0.3 + n**-0.5, 5)[:, None], n, axis=1)
    wanted = np.exp(n * np.log1p(-(np.sin(x[:, :1] - x[:, 0]) ** 2)))
    assert_matrix(gram(x, x.copy(), num_qubits=n, encoding_method="angle", precision=precision), wanted, precision)


@pytest.mark.parametrize("n", [31, 64, 65, 200])
def test_every_bit_counts(gram, n):
    bits = np.asfortranarray(np.vstack([np.eye(n), np.zeros(n), np.eye(n)[-1]]))
    wanted = (bits[:, None] == bits).all(2)
    assert_matrix(gram(bits, num_qubits=n, encoding_method=maps.BasisEmbedding()), wanted)


def test_a_bad_value_is_named_by_its_column(gram):
    x = np.zeros((50, 63))
    x[37, 62] = x[38, 0] = np.inf
    for method in "phase", maps.BasisEmbedding():
        with pytest.raises(InvalidInputError, match=r"^y: row 37, column 62 is inf"):
            gram(x[:3], x, num_qubits=63, encoding_method=method, max_memory=100_000)


@pytest.mark.parametrize(
    ("method", "n", "width", "message"),
    [
        ("angle", 30, 64, "angle expects 30 values per row, got 64: use num_qubits=64"),
        ("angle", 64, 8, "angle expects 64 values per row, got 8: use num_qubits=8"),
        (maps.AngleEmbedding(), 40, 64, "expects at most 40 values per row, got 64: use num_qubits=64"),
        (maps.BasisEmbedding(), 40, 2, "expects 40 bits or one index per row"),
        (Circuit(3, start="angle"), 64, 64, "num_qubits is 64, but the circuit has 3 qubits"),
        ("angle", 2**16 + 1, 2, "from 1 to 65536"),
    ],
    ids=str,
)
def test_what_does_not_fit_is_refused(method, n, width, message):
    with pytest.raises(InvalidInputError, match=message):
        FidelityKernel(n, method)(np.ones((2, width)))


def test_the_digits_need_no_reduction(backend, tmp_path, monkeypatch, capsys):
    pixels, digits = (part[:200] for part in load_digits(return_X_y=True))
    model = SVC(C=10, kernel=FidelityKernel(64, "angle", 0.03, backend=backend)).fit(pixels[:150], digits[:150])
    assert model.score(pixels[150:], digits[150:]) > 0.9
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", pixels[:20].reshape(20, 8, 8))
    for flags in [], ["-q", "64"]:
        assert (
            main(["gram", "x.npy", "-o", "k.npy", "-e", "angle", "--scale", "0.03", "--backend", backend, *flags]) == 0
        )
        assert "on 64 qubits" in capsys.readouterr().out
        assert_matrix(np.load("k.npy"), np.prod(np.cos(0.03 * (pixels[:20, None] - pixels[:20])) ** 2, 2))
