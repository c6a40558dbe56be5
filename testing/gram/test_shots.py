"""Matrices that are estimated from shots."""

import numpy as np
import pytest
import scipy.stats
import torch

import oracle
import qumat_qdp
from gram.support import assert_exactly_symmetric, expected, near_rows
from qumat_qdp import InvalidInputError
from qumat_qdp._cli import main
from qumat_qdp.feature_maps import ZZFeatureMap


@pytest.mark.parametrize(("shots", "chance"), [(1, 0.5), (20, 0.03), (1000, 0.7)])
def test_entries_are_independent_binomial_draws(backend, shots, chance):
    x, y = np.tile([1, 0], (150, 1)), np.tile(np.sqrt([chance, 1 - chance]), (200, 1))
    counts = shots * qumat_qdp.gram(x, y, num_qubits=1, precision="float64", backend=backend, shots=shots, seed=1)
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    values = np.arange(shots + 1)
    shares = np.searchsorted(np.sort(counts.round(), None), values, "right") / counts.size
    # Chance takes the distance between the distribution functions past this once in a million times.
    assert np.abs(shares - scipy.stats.binom.cdf(values, shots, chance)).max() < 2.7 / counts.size**0.5
    for first, second in (counts[1:], counts[:-1]), (counts[:, 1:], counts[:, :-1]):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 5 / counts.size**0.5


@pytest.mark.parametrize("method", ["amplitude", "angle", ZZFeatureMap()], ids=str)
def test_the_draws_depend_on_the_seed_and_not_on_the_tiles(gram, precision, method, tmp_path):
    x = near_rows(41, 4, spread=1)
    options = {"num_qubits": 4, "encoding_method": method, "precision": precision, "shots": 10**6, "seed": 2**64 - 1}
    for y in None, x[5:22]:
        whole, exact = gram(x, y, **options), expected(x, y, 4, method)
        assert whole.dtype == precision
        assert np.all(np.abs(whole - exact) <= 5 * np.sqrt(np.abs(exact * (1 - exact)) / 10**6) + 3e-6)
        rows = torch.tensor(x, device=gram.keywords["backend"])
        for same in (
            gram(rows, y, max_memory=20_000, **options),
            gram(x, y, max_memory=9_000, out=tmp_path / "k.npy", **options),
            qumat_qdp.gram(x, y, backend="cpu", **options),
        ):
            np.testing.assert_array_equal(oracle.to_numpy(same), whole)
        corner = gram(x[:9], None if y is None else y[:9], **options)
        np.testing.assert_array_equal(corner, whole[:9, :9])
        assert (gram(x, y, **options | {"seed": 0}) != whole).mean() > 0.7
    assert_exactly_symmetric(gram(x, **options))


def test_certain_outcomes_stay_certain_and_no_seed_is_a_fresh_one(gram):
    x = [[1, 1], [1, -1], [2, 2]]
    assert gram(x, x.copy(), num_qubits=1, shots=10**12).tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    first, second = (gram(near_rows(9, 2, spread=2), num_qubits=1, shots=1000) for _ in range(2))
    assert (first != second).any()


@pytest.mark.parametrize("options", [{"shots": 0}, {"shots": 2.5}, {"shots": 9, "seed": -1}, {"seed": 2**64}], ids=str)
def test_bad_shots_and_seeds_are_refused(options):
    with pytest.raises(InvalidInputError, match=f"{[*options][-1]} must be an integer"):
        qumat_qdp.gram([[1]], num_qubits=1, **options)


def test_the_command_takes_shots_and_a_scale_for_each_feature(backend, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x := near_rows(9, 2, spread=2))
    command = f"gram x.npy -o k.npy -e phase --shots 50 --seed 3 --backend {backend} --scale"
    assert main([*command.split(), "0.5,2"]) == 0
    wanted = qumat_qdp.gram(x * [0.5, 2], num_qubits=2, encoding_method="phase", shots=50, seed=3)
    np.testing.assert_array_equal(np.load("k.npy"), wanted)
    for scale, message in ("1,2,3", "x.npy: --scale has 3 values, but a row has 2"), ("1;2", "--scale takes a number"):
        assert main([*command.split(), scale]) == 2
        assert message in capsys.readouterr().err
