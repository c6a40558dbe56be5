"""Gradients against finite differences and known values, and the derivatives that are refused."""

import pytest
import torch

import oracle
from gradients.cases import CASES, in_precision, random_grad
from qumat_qdp import InvalidInputError
from qumat_qdp.feature_maps import BasisEmbedding, IQPEmbedding, ZZFeatureMap
from qumat_qdp.torch import encode

FAMILIES = ["amplitude", "angle", "iqp", IQPEmbedding(), ZZFeatureMap()]


def rows_for(method, backend, rows=4):
    """Valid rows for three qubits, in float64."""
    width = 6 if method in ("amplitude", "iqp") else 3
    return torch.linspace(-2, 3, rows * width, dtype=torch.float64, device=backend).view(rows, width)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradcheck(backend, case):
    x, method = case.sample(2, 3, backend).requires_grad_(), case.method_for(3)
    assert torch.autograd.gradcheck(lambda x: encode(x, 3, method), x, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_where_amplitudes_are_exactly_zero(backend, case):
    x, method = torch.zeros_like(case.sample(2, 3, backend)), case.method_for(3)
    if oracle.name_of(method) in oracle.DENSE:
        x[0, 0], x[1, 2] = 1, -1
    else:
        x[1, 0] = torch.pi
    assert torch.autograd.gradcheck(lambda x: encode(x, 3, method), x.requires_grad_(), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("case", [case for case in CASES if not case.label.startswith(oracle.DENSE)], ids=str)
def test_a_large_state_with_zero_amplitudes(backend, precision, case):
    n = 14 if backend == "cuda" else 7
    x, method, grad_states = case.sample(2, n, backend), case.method_for(n), random_grad(2, n, backend)
    x[0], x[1, ::2] = 0, 0
    rows = in_precision(x, precision).requires_grad_()
    encode(rows, n, method).backward(in_precision(grad_states, precision))
    oracle.assert_gradient_close(rows.grad, oracle.states_and_gradient(x, n, method, grad_states)[1], precision)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (torch.float32, 1),
        (torch.float32, 1e25),
        (torch.float32, 1e-30),
        (torch.float64, 1e200),
        (torch.float64, 1e-200),
    ],
)
def test_amplitude_at_any_scale(backend, dtype, scale):
    x = torch.tensor([3 * scale, 4 * scale], dtype=dtype, device=backend, requires_grad=True)
    encode(x, 1)[0, 0].real.backward()
    assert (x.grad.double() * scale).tolist() == pytest.approx([0.128, -0.096], rel=100 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("method", FAMILIES, ids=str)
def test_an_unchecked_bad_row_spoils_only_its_own_gradient(backend, precision, method):
    x, grad_states, good = rows_for(method, backend), random_grad(4, 3, backend), [0, 1, 3]
    x = in_precision(x, precision)
    x[2, 1] = torch.nan
    with pytest.raises(InvalidInputError, match="row 2, column 1 is nan"):
        encode(x.requires_grad_(), 3, method)
    encode(x, 3, method, check=False).backward(in_precision(grad_states, precision))
    assert x.grad[2].isnan().all()
    oracle.assert_gradient_close(
        x.grad[good], oracle.states_and_gradient(x[good], 3, method, grad_states[good])[1], precision
    )


@pytest.mark.parametrize(("method", "width"), [("amplitude", 50_000), ("angle", 17), (ZZFeatureMap(), 17)], ids=str)
def test_a_gradient_has_the_same_bits_each_time(backend, method, width):
    x = torch.linspace(-2, 3, 2 * width, device=backend).view(2, width).requires_grad_()
    states, grad_states = encode(x, 17, method), random_grad(2, 17, backend)
    first, *others = (torch.autograd.grad(states, x, grad_states, retain_graph=True)[0] for _ in range(3))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("method", ["basis", "BASIS", BasisEmbedding()], ids=str)
def test_a_discrete_encoding_refuses_to_drop_a_gradient(backend, method):
    x = torch.tensor([[2.0]], device=backend, requires_grad=True)
    with pytest.raises(InvalidInputError, match="discrete values, so it has no gradient"):
        encode(x, 2, method)
    with torch.no_grad():
        assert encode(x, 2, method).tolist() == [[0, 0, 1, 0]]


def first_amplitude(x):
    return encode(x, 1)[0, 0].real


@pytest.mark.parametrize("method", FAMILIES, ids=str)
def test_torch_func(backend, method):
    x = rows_for(method, backend)

    def derivatives(states_of):
        def probabilities(row):
            return torch.view_as_real(states_of(row[None], 3, method)).square().sum(-1)[0]

        per_sample = torch.func.grad(lambda row: probabilities(row)[5])
        return torch.vmap(per_sample)(x), torch.func.jacrev(probabilities)(x[0])

    torch.testing.assert_close(derivatives(encode), derivatives(oracle.tensor_states), atol=1e-11, rtol=0)
