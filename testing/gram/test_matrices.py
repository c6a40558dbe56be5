"""Kernels and Fisher matrices of circuits whose `unitary` and `prepare` take expressions, against plain torch."""

import numpy as np
import pytest
import torch
from scipy.stats import unitary_group
from torch.autograd.functional import jacobian

import qumat_qdp.jax
import qumat_qdp.torch
from qumat_qdp import Circuit, InvalidInputError, features, gram, weights

X, W = np.random.default_rng(0).uniform(0.2, 1.2, (7, 3)), np.array([0.7, -0.4])


def entries(angle, xp):
    cos, sin = xp.cos(angle), xp.sin(angle)
    return [[[cos, 0 * cos], [sin * 0.6, sin * 0.8]], [[-sin * 0.6, sin * 0.8], [cos, 0 * cos]]]


def model():
    x, w = features(3), weights(2)
    return Circuit(2).prepare([x[0], w[0] * x[1], 1], [0, 1]).unitary(entries(w[1] + x[2], np), [1])


def states(x, w):
    start = torch.stack([x[:, 0], w[0] * x[:, 1], x[:, 0] * 0 + 1, x[:, 0] * 0], 1)
    parts = torch.stack([part for line in entries(w[1] + x[:, 2], torch) for entry in line for part in entry], 1)
    matrices = torch.view_as_complex(parts.reshape(-1, 2, 2, 2))
    return (matrices @ (start / start.norm(dim=1, keepdim=True) + 0j).reshape(-1, 2, 2)).flatten(1)


def fidelities(x, w):
    return torch.view_as_real(states(x, w) @ states(x, w).mH).square().sum(2)


@pytest.mark.parametrize("max_memory", [None, 3000])
def test_gram_and_its_gradients(backend, max_memory):
    options = {"encoding_method": model(), "max_memory": max_memory, "precision": "float64"}
    point = torch.tensor(X), torch.tensor(W)
    np.testing.assert_allclose(gram(X, weights=W, backend=backend, **options), fidelities(*point), atol=1e-12)
    actual = jacobian(lambda x, w: qumat_qdp.torch.gram(x.to(backend), weights=w, **options).sum(0).cpu(), point)
    torch.testing.assert_close(actual, jacobian(lambda x, w: fidelities(x, w).sum(0), point))


@pytest.mark.parametrize("scale", [[0.8], [0.8, 0.5, 1.1]], ids=str)
def test_a_gaussian_process_s_gradient(backend, scale):
    kernel = pytest.importorskip("qumat_qdp.sklearn").FidelityGPKernel(model().bind(W), scale=scale, backend=backend)
    expected = jacobian(lambda s: fidelities(torch.tensor(X) * s.exp(), W), torch.tensor(np.log(scale)))
    np.testing.assert_allclose(kernel(X, eval_gradient=True)[1], expected, atol=1e-10)


def fisher(states_of, w):
    changes = torch.view_as_complex(jacobian(lambda w: torch.view_as_real(states_of(w)), w).movedim(2, 3).contiguous())
    along = changes.mH @ states_of(w)[:, :, None]
    return 4 * (changes.mH @ changes - along @ along.mH).real


def test_the_fisher_matrix(engine):
    expected = fisher(lambda w: states(torch.tensor(X), w), torch.tensor(W))
    for actual in (
        engine.quantum_fisher(X, model(), weights=W),
        qumat_qdp.torch.quantum_fisher(torch.tensor(X, device=engine.backend), model(), weights=W).cpu(),
        qumat_qdp.jax.quantum_fisher(X, model(), weights=W),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_the_fisher_matrix_of_whole_blocks(engine):
    circuit = Circuit(1).prepare(weights(2, name="a"), [0]).unitary(weights(2, 2, 2, name="u"), [0])
    matrix = torch.view_as_real(torch.tensor(unitary_group.rvs(2, random_state=0)))

    def states_of(w):
        return (torch.view_as_complex(w[2:].reshape(2, 2, 2)) @ (w[:2] / w[:2].norm() + 0j))[None]

    expected = fisher(states_of, torch.cat([torch.tensor(W), matrix.flatten()]))
    np.testing.assert_allclose(engine.quantum_fisher(None, circuit, weights={"a": W, "u": matrix}), expected, atol=1e-4)


@pytest.mark.parametrize("gate", ["unitary", "prepare"])
def test_a_bad_row_in_a_late_block_is_named(backend, gate):
    circuit = getattr(Circuit(1), gate)(features(8).reshape(2, 2, 2) if gate == "unitary" else features(8)[:2], [0])
    x = np.tile([1.0, 0, 0, 0, 0, 0, 1, 0], (60, 1))
    x[57, 0] = 0
    with pytest.raises(InvalidInputError, match=f"x: row 57.*{gate}"):
        gram(x, encoding_method=circuit, backend=backend, max_memory=1000)
