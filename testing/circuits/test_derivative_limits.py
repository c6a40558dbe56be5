"""Derivatives at an infinite slope, the memory that they take, and those that are too large."""

import numpy as np
import pytest

from qumat_qdp import Circuit, features, weights

torch = pytest.importorskip("torch")
from qumat_qdp import torch as qt  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

# Each is 0 at its point, where its slope is infinite.
STEEP = {
    "sqrt": (np.sqrt, 0),
    "a power": (lambda a: a**0.25, 0),
    "arccos": (np.arccos, 1),
    "a product": (lambda a: np.sqrt(a) * np.cos(a) / (2 + a), 0),
}


@pytest.mark.parametrize("name", STEEP)
def test_an_infinite_slope_spoils_no_other_derivative(backend, name):
    (function, steep), w = STEEP[name], weights(2)
    circuit = Circuit(2).ry(w[1] + function(w[0]), 0).rx(0.3, 1)
    point = torch.tensor([steep, 0.7], dtype=torch.float64, device=backend)
    along = torch.tensor([0.0, 1], dtype=torch.float64, device=backend)

    def values(w):
        return qt.expectation(None, circuit, weights=w, precision="float64")[0]

    def first(w):
        return torch.func.jvp(values, (w,), (along,))[1]

    def second(w):
        return torch.func.jvp(first, (w,), (along,))[1]

    np.testing.assert_allclose(first(point).cpu(), [-np.sin(0.7), 0], atol=1e-14)
    np.testing.assert_allclose(second(point).cpu(), [-np.cos(0.7), 0], atol=1e-14)
    assert torch.func.grad(lambda w: second(w)[0])(point)[1].item() == pytest.approx(np.sin(0.7))
    assert not torch.func.grad(lambda w: values(w)[0])(point)[0].isfinite()
    assert not torch.func.jvp(values, (point,), (along.flip(0),))[1][0].isfinite()
    fisher = qt.quantum_fisher(None, circuit, weights=point, precision="float64")[0]
    assert fisher.isfinite().tolist() == [[False, False], [False, True]]
    assert fisher[1, 1].item() == pytest.approx(1)


def test_a_row_that_the_loss_leaves_out_adds_nothing_at_an_infinite_slope(backend):
    circuit = Circuit(1).ry(1 + np.sqrt(features(1)[0] * weights()), 0)
    x = torch.tensor([[0.0], [4.0]], device=backend, requires_grad=True)
    w = torch.tensor(1.0, device=backend, requires_grad=True)
    qt.expectation(x, circuit, weights=w)[1, 0].backward()
    np.testing.assert_allclose([*x.grad.cpu().ravel(), w.grad.cpu()], -np.sin(3) * np.array([0, 0.25, 1]), atol=1e-6)
