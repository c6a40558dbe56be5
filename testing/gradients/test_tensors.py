"""`encode` and `StateEncoder` with tensors of every shape, layout and dtype."""

import copy
import pickle

import pytest
import torch

import oracle
from gradients.cases import in_precision, random_grad
from qumat_qdp import InvalidInputError
from qumat_qdp.feature_maps import IQPEmbedding, ZZFeatureMap
from qumat_qdp.torch import StateEncoder, encode

# One encoding of each family, each taking four values on four qubits.
every_family = pytest.mark.parametrize("method", ["amplitude", "angle", ZZFeatureMap()], ids=str)


def values(backend, *shape, dtype=torch.float32):
    x = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return x.to(backend).requires_grad_()


def assert_matches(x, method, precision=None, grad_states=None):
    """Compare the states of `x`, and its gradient, with the oracle's."""
    rows = x.reshape(len(x) if x.ndim > 1 else 1, -1)
    states = encode(x, 4, method, precision=precision)
    precision = precision or str(x.dtype.to_real()).removeprefix("torch.")
    if grad_states is None:
        grad_states = random_grad(len(rows), 4, x.device).to(states.dtype)
    expected, expected_grad = oracle.states_and_gradient(rows, 4, method, grad_states)
    oracle.assert_close(states, expected, precision)
    (grad,) = torch.autograd.grad(states, x, grad_states)
    assert (states.device, grad.shape, grad.dtype) == (x.device, x.shape, x.dtype)
    oracle.assert_gradient_close(
        grad.reshape(rows.shape), expected_grad, precision if x.element_size() > 4 else "float32"
    )


VIEWS = {
    "one sample": lambda x: x[0, 0, :4],
    "strided sample": lambda x: x[:4, 0, 0],
    "images": lambda x: x[:, :2, :2].contiguous(),
    "permuted images": lambda x: x[:2, :2].permute(2, 1, 0),
    "transposed": lambda x: x[0, :4].t(),
    "gaps": lambda x: x[::2, 1, ::2],
    "offset": lambda x: x.flatten()[1:13].view(3, 4),
    "expanded rows": lambda x: x[0, 0, :4].expand(3, 4),
    "expanded columns": lambda x: x[:, 0, :1].expand(5, 4),
    "negative bit": lambda x: torch.complex(x[0, :, :4], x[1, :, :4]).conj().imag,
}


@every_family
@pytest.mark.parametrize("view", VIEWS)
def test_layouts(backend, precision, method, view):
    assert_matches(VIEWS[view](values(backend, 5, 6, 8, dtype=getattr(torch, precision))), method)


@pytest.mark.parametrize("view", [torch.clone, torch.conj, torch.t, torch.adjoint], ids=lambda view: view.__name__)
def test_complex_rows(backend, precision, view):
    assert_matches(view(values(backend, 3, 5, dtype=getattr(torch, precision).to_complex())), "amplitude")


GRAD_VIEWS = {
    "scalar": lambda grad: grad[0, 0].expand(3, 16),
    "expanded rows": lambda grad: grad[0].expand(3, 16),
    "transposed": lambda grad: grad[:, :3].t(),
    "offset": lambda grad: grad.flatten()[1:49].view(3, 16),
    "conjugate bit": lambda grad: grad[:3].conj(),
}


@every_family
@pytest.mark.parametrize("view", GRAD_VIEWS)
def test_layouts_of_the_incoming_gradient(backend, precision, method, view):
    grad_states = GRAD_VIEWS[view](in_precision(random_grad(16, 4, backend), precision))
    assert_matches(values(backend, 3, 4, dtype=getattr(torch, precision)), method, grad_states=grad_states)


@every_family
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_precision_need_not_follow_the_dtype(backend, precision, method, dtype):
    assert_matches(values(backend, 3, 4, dtype=dtype), method, precision)


@every_family
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(backend, method, dtype):
    x, grad_states = values(backend, 3, 4, dtype=dtype), random_grad(3, 4, backend)
    states = encode(x, 4, method)
    states.backward(grad_states)
    expected, expected_grad = oracle.states_and_gradient(x, 4, method, grad_states)
    oracle.assert_close(states, expected, "float32")
    torch.testing.assert_close(x.grad, expected_grad.to(dtype), rtol=2 * torch.finfo(dtype).eps, atol=1e-3)


@every_family
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int64], ids=str)
def test_integers(backend, method, dtype):
    x = torch.tensor([[120, 160, 0, 3]], device=backend).to(dtype)
    oracle.assert_close(encode(x, 4, method), oracle.states(x, 4, method), "float32")


def test_a_vector_of_basis_indices_is_a_column_and_a_scalar_is_a_row(backend):
    assert encode(torch.tensor([1, 0, 1], device=backend), 1, "basis").tolist() == [[0, 1], [1, 0], [0, 1]]
    assert encode(torch.tensor(1, device=backend), 1, "basis").tolist() == [[0, 1]]
    assert_matches(values(backend), "amplitude")


@every_family
def test_an_empty_batch(backend, method):
    x = values(backend, 0, 2, 2)
    states = encode(x, 4, method)
    states.real.sum().backward()
    assert (states.shape, states.dtype, x.grad.shape) == ((0, 16), torch.complex64, x.shape)


@every_family
def test_autocast_leaves_the_states_in_single_precision(backend, method):
    x, weight = values(backend, 3, 4), values(backend, 4, 4)
    with torch.autocast(backend, torch.bfloat16):
        hidden = x @ weight
        states = encode(hidden, 4, method)
    assert hidden.dtype == torch.bfloat16
    expected = oracle.tensor_states(hidden, 4, method)
    oracle.assert_close(states, expected, "float32")
    grads = [torch.autograd.grad(result.real.sum(), weight, retain_graph=True) for result in (states, expected)]
    torch.testing.assert_close(*grads, rtol=0.02, atol=0.02)


@every_family
@pytest.mark.parametrize(("shape", "axis"), [((3, 4), 0), ((4, 3), 1), ((5, 3, 4), 1), ((3, 5, 2, 2), 0)], ids=str)
def test_vmap_equals_a_loop(backend, method, shape, axis):
    x = values(backend, *shape, dtype=torch.float64)
    mapped = torch.vmap(lambda x: encode(x, 4, method), axis)(x)
    looped = torch.stack([encode(part, 4, method) for part in x.unbind(axis)])
    torch.testing.assert_close(mapped, looped)
    torch.testing.assert_close(*(torch.autograd.grad(states.real.sum(), x) for states in (mapped, looped)))


def test_vmap_over_basis_indices(backend):
    indices = torch.tensor([[0, 3, 1], [2, 2, 0]], device=backend)
    states = torch.vmap(lambda x: encode(x, 2, "basis"))(indices)
    assert torch.equal(states, torch.nn.functional.one_hot(indices).cfloat())


@every_family
def test_the_states_may_be_changed_in_place_but_not_the_rows(backend, method):
    x = values(backend, 3, 4)
    doubled = torch.autograd.grad(encode(x, 4, method).mul_(2).real.sum(), x)
    torch.testing.assert_close(doubled, torch.autograd.grad(2 * encode(x, 4, method).real.sum(), x))
    rows = x.clone()
    loss = encode(rows, 4, method).real.sum()
    rows.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(backend):
    x = values(backend, 3, 4)
    with torch.inference_mode():
        oracle.assert_close(encode(x, 4, "phase"), oracle.states(x, 4, "phase"), "float32")


def test_a_meta_tensor_gives_the_shape():
    states = encode(torch.empty(7, 28, 28, device="meta"), 10, precision="float64")
    assert (states.shape, states.dtype, states.is_meta) == ((7, 1024), torch.complex128, True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: encode(x.tolist(), 4), "must be a torch tensor, got list"),
        (lambda x: encode(x.to_sparse(), 4), "dense tensor"),
        (lambda x: encode(x, 31), "num_qubits must be an integer from 1 to 30"),
        (lambda x: encode(x, 4.0), "num_qubits must be an integer"),
        (lambda x: encode(x, 4, "angel"), "unknown encoding 'angel'"),
        (lambda x: encode(x, 4, ZZFeatureMap), "give an instance"),
        (lambda x: encode(x, 4, precision="float16"), "precision must be"),
        (lambda x: encode(x, 30, "angle"), "angle expects 30 values per row, got 4"),
        (lambda x: encode(x[:0], 3, "angle"), "angle expects 3 values per row, got 4"),
        (lambda x: encode(x[:, :0], 4), "empty"),
        (lambda x: encode(x * 1j, 4, "angle"), "takes real values"),
        (lambda x: encode(x * 0, 4), "row 0 has zero norm"),
        (lambda x: StateEncoder(0), "num_qubits"),
        (lambda x: StateEncoder(4, "angel"), "unknown encoding"),
        (lambda x: StateEncoder(4, IQPEmbedding(pattern=[(0, 4)])), r"pair \(0, 4\)"),
        (lambda x: StateEncoder(4, precision="half"), "precision must be"),
    ],
)
def test_bad_arguments(backend, call, words):
    with pytest.raises(InvalidInputError, match=words):
        call(values(backend, 3, 4))


def test_state_encoder_is_a_layer_without_state(backend):
    layer, x = (
        StateEncoder(4, ZZFeatureMap(reps=1), precision="float64", check=False).to(backend),
        values(backend, 3, 4),
    )
    assert not layer.state_dict()
    assert repr(layer) == f"StateEncoder(4, {ZZFeatureMap(reps=1)}, precision='float64', check=False)"
    for same in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        oracle.assert_close(same(x), oracle.states(x, 4, ZZFeatureMap(reps=1)), "float64")
        assert same(x).requires_grad
        assert same(x / 0).isnan().all()
