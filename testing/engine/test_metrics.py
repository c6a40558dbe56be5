"""Row-wise fidelity and trace distance."""

import numpy as np
import pytest
import torch

import qumat_qdp.torch
from engine.support import sample
from qumat_qdp import InvalidInputError, QdpEngine, fidelity, trace_distance


def test_across_precisions_devices_and_libraries(engine):
    x = sample("phase", 10, 4).numpy()
    y = x + np.linspace(0, 1.5, 4)[:, None]
    expected = np.prod(np.cos((x - y) / 2) ** 2, axis=1)
    a, b = engine.encode(x, 10, "phase"), QdpEngine(precision="float64", backend="cpu").encode(y, 10, "phase")
    tolerance = 5e-6 if engine.precision == "float32" else 5e-12
    for pair in ((a, b), (b, a), (a.to_torch(), b.to_numpy()), (a.to_torch().conj(), b.to_torch().conj())):
        np.testing.assert_allclose(fidelity(*pair), expected, rtol=0, atol=tolerance)
        np.testing.assert_allclose(trace_distance(*pair), np.sqrt(1 - expected), rtol=0, atol=tolerance)


@pytest.mark.gpu
def test_cupy_states():
    import cupy

    np.testing.assert_allclose(fidelity(cupy.asarray(np.array([0.6, 0.8j])), [0, 1]), [0.64])


def test_one_state_is_compared_with_every_row():
    rows = [[1, 0], [0, 1j], [0.6, 0.8]]
    np.testing.assert_allclose(fidelity([0, -1], rows), [0, 1, 0.64])
    np.testing.assert_allclose(trace_distance(torch.tensor(rows, dtype=torch.complex128), [[0, 1]]), [1, 0, 0.6])


def test_close_states_have_an_accurate_distance():
    np.testing.assert_allclose(trace_distance([1, 0], [1j, 1e-10]), [1e-10], rtol=1e-12)


@pytest.mark.parametrize("metric", [fidelity, trace_distance])
@pytest.mark.parametrize(
    ("b", "words"),
    [
        (np.eye(2, 4), "cannot be compared"),
        (np.ones((3, 2)), "cannot be compared"),
        ([[1, 0], [0, 0]], "row 1 is not a state"),
        ([[1, 0], [np.nan, 0]], "row 1 is not a state"),
    ],
)
def test_what_is_no_pair_of_states_is_refused(metric, b, words):
    with pytest.raises(InvalidInputError, match=words):
        metric(np.eye(2), b)
    with pytest.raises(InvalidInputError, match=words):
        metric(torch.eye(2, requires_grad=True), b)


@pytest.mark.parametrize("scale", [1e100, 1e-100])
def test_norms_may_differ_greatly(scale):
    a, b = [scale, 0], [[1 / scale, 0], [1 / scale, 1 / scale]]
    np.testing.assert_allclose(fidelity(a, b), [1, 0.5], atol=1e-15)
    np.testing.assert_allclose(trace_distance(a, b), [0, 0.5**0.5], atol=1e-15)


@pytest.mark.parametrize("metric", [fidelity, trace_distance])
def test_a_gradient_is_kept(backend, metric):
    x = torch.tensor([[0.3, -1.0], [2.0, 0.4]], dtype=torch.float64, device=backend, requires_grad=True)
    y = torch.tensor([0.5, 0.1], dtype=torch.float64, device=backend)
    overlap = ((x - y) / 2).cos().square().prod(1)
    expected = overlap if metric is fidelity else (1 - overlap).sqrt()
    (expected_grad,) = torch.autograd.grad(expected.sum(), x)
    other = QdpEngine(precision="float64", backend=backend).encode(y, 2, "phase")
    for fixed in (other, other[0].tolist(), 3j * other.to_torch().cpu()):
        for order in (1, -1):
            values = metric(*(2 * qumat_qdp.torch.encode(x, 2, "phase"), fixed)[::order])
            torch.testing.assert_close(values, expected)
            torch.testing.assert_close(torch.autograd.grad(values.sum(), x)[0], expected_grad)
    with torch.no_grad():
        assert type(metric(x, y)) is np.ndarray


@pytest.mark.parametrize("metric", [fidelity, trace_distance])
def test_the_gradient_is_zero_at_equal_and_at_orthogonal_states(metric):
    a = torch.tensor([[1, 0], [0.6, 0.8j], [0, 1]], dtype=torch.complex128, requires_grad=True)
    values = metric(a, [[1, 0], [0.6, 0.8j], [1, 0]])
    values.sum().backward()
    np.testing.assert_allclose(values.detach(), [1, 1, 0] if metric is fidelity else [0, 0, 1], atol=1e-15)
    np.testing.assert_allclose(a.grad, 0, atol=1e-12)
