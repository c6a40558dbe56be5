"""Work that a call must not do: plan a circuit again, copy rows from a GPU, or launch more than it needs."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import qumat_qdp
from gram.support import assert_matrix, expected, near_rows
from qumat_qdp import Circuit, InvalidInputError, _native, features, weights
from qumat_qdp._gram import rows
from qumat_qdp.feature_maps import ZZFeatureMap

X = near_rows(30, 2, spread=1)
ON_GPU = ["torch", pytest.param("cuda", marks=pytest.mark.gpu)]


def test_new_weights_need_no_new_plan(gram):
    x, w = features(2), weights(2)
    options = {"encoding_method": Circuit(2).ry(2 * w[0] * x[0], 0).ry(2 * w[1] * x[1], 1), "max_memory": 8000}
    gram(X, weights=[1, 1], **options)
    with mock.patch.object(_native, "Encoding", side_effect=AssertionError("parsed again")):
        for values in [0.5, 3.0], torch.tensor([2.0, 0.25], device=gram.keywords["backend"]):
            wanted = expected(X * torch.as_tensor(values).tolist(), None, 2, "angle")
            assert_matrix(gram(X, weights=values, **options), wanted)


def test_angles_are_checked_with_their_weights(gram):
    circuit, x = Circuit(1).ry(np.arccos(weights(1)[0] * features(1)[0]), 0), np.full((50, 1), 0.1)
    x[37] = x[45] = 0.75
    options = {"encoding_method": circuit, "max_memory": 3000}
    assert gram(x[:2], x, weights=[1], **options).shape == (2, 50)
    for side, sides in ("x", [x]), ("y", [x[:2], x]):
        with pytest.raises(InvalidInputError, match=rf"^{side}: row 37: arccos of 1\.5"):
            gram(*sides, weights=[2], **options)
    with pytest.raises(InvalidInputError, match="weight 0 is nan"):
        gram(x, weights=[np.nan], **options)


class Launches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if not operator.is_view and "empty" not in operator.__name__:
            self.names.append(operator.__name__)
        return operator(*arguments, **keywords or {})


@pytest.mark.parametrize("gram", ON_GPU, indirect=True)
def test_a_small_matrix_takes_few_launches_and_no_copy_to_the_host(gram, monkeypatch):
    x, method = torch.tensor(near_rows(256, 8), device=gram.keywords["backend"]).float(), ZZFeatureMap()
    monkeypatch.delattr(rows.Rows, "on_host")
    with Launches() as launches:
        matrix = gram(x, num_qubits=8, encoding_method=method)
    assert len([name for name in launches.names if "conj" not in name and "clone" not in name]) <= 7, launches.names
    assert_matrix(matrix, expected(x, None, 8, method))


@pytest.mark.parametrize("gram", ON_GPU, indirect=True)
@pytest.mark.parametrize("width", [256, 300, 2048])
def test_short_complex_sums_of_equal_terms_do_not_drift(gram, width):
    x = np.repeat(2.0 ** -np.r_[0, 4, 8, np.arange(11.01, 14, 0.25)][:, None], width, axis=1) * (1 + 1j)
    x[:, 0] = 1
    for y in x.copy(), x * 1j:
        assert_matrix(gram(x, y, num_qubits=11), expected(x, y, 11, "amplitude"))


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "count"), [(8, 4500), (10, 2100)])
def test_several_tiles_of_short_states(n, count):
    x = near_rows(count, n, spread=0.05)
    matrix = qumat_qdp.gram(torch.tensor(x, device="cuda"), num_qubits=n, encoding_method=ZZFeatureMap())
    assert torch.equal(matrix, matrix.T)
    assert_matrix(matrix[::15, ::15], expected(x[::15], None, n, ZZFeatureMap()))
