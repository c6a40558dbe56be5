"""Forward mode and higher derivatives of noisy circuits, in torch and JAX, against the oracle's."""

import functools
import itertools

import numpy as np
import pytest
import torch

from noise.matrices import WITH_MATRICES
from noise.support import FAMILIES, real

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

CASES = FAMILIES | WITH_MATRICES
NAMES = [
    *(name for name in FAMILIES if name.startswith("channel-") and name.endswith("strong")),
    *("channels-0", "channels-2", "channels-3"),
    *("measurements-0", "measurements-4", "postselection-0", "postselection-4"),
    *("noiseless-0", "noiseless-5", "last-use-0", "last-use-1", "start-amplitude-big", "start-iqp-little", "gate-cu"),
    *("matrices-3", "matrices-3-measured", "matrices-4-postselected"),
    *("postselection-after-amplitude", "postselection-after-iqp"),
]


def read_out_of(name):
    return ("expectation", "probabilities", "density_matrices")[NAMES.index(name) % 3]


def directions(case):
    rng = np.random.default_rng(2)
    return [torch.tensor(rng.uniform(-0.5, 0.5, leaf.shape)) for leaf in case.leaves()]


def along(tensors, case):
    return sum((tensor * step.to(tensor)).sum() for tensor, step in zip(tensors, directions(case), strict=True))


def repeated_gradients(case, name, result, leaves):
    """For each order up to 3, the gradient by each input of the loss's derivative of the order before, along a line."""
    loss, orders = (real(result) * case.upstream(name).to(leaves[0])).sum(), []
    for order in range(3):
        orders.append(torch.autograd.grad(loss, leaves, create_graph=order < 2, materialize_grads=True))
        loss = along(orders[-1], case)
    return [[gradient.detach() for gradient in gradients] for gradients in orders]


@functools.cache
def exact(name):
    case, read_out = CASES[name](), read_out_of(name)
    leaves = case.leaves()
    return repeated_gradients(case, read_out, case.reference(*leaves)[0][read_out], leaves)


def assert_slope(case, found, gradients, precision):
    """The bound of a sum is that of its greatest terms."""
    scale = max(1, *(gradient.abs().max().item() for gradient in gradients))
    case.assert_derivative(np.asarray(float(found) / scale), along(gradients, case) / scale, precision)


@pytest.mark.parametrize("name", NAMES)
def test_backward_three_times(backend, precision, name):
    case, read_out = CASES[name](), read_out_of(name)
    leaves = case.leaves(backend, precision)
    found = repeated_gradients(case, read_out, case.ours(read_out, *leaves), leaves)
    for gradient, expected in zip(itertools.chain(*found), itertools.chain(*exact(name)), strict=True):
        case.assert_derivative(gradient, expected, precision)


@pytest.mark.parametrize("name", NAMES)
def test_forward_mode_and_mixes(backend, precision, name):
    """Each circuit takes forward mode to the third order, and another of the mixes."""
    case, read_out = CASES[name](), read_out_of(name)
    leaves = [leaf.detach() for leaf in case.leaves(backend, precision)]
    zero = leaves[0].new_zeros(())

    def loss(t):
        moved = [leaf + t * step.to(leaf) for leaf, step in zip(leaves, directions(case), strict=True)]
        return (real(case.ours(read_out, *moved)) * case.upstream(read_out).to(zero)).sum()

    def forward(function):
        return lambda t: torch.func.jvp(function, (t,), (torch.ones_like(t),))[1]

    mixes = list(itertools.product([forward, torch.func.grad], repeat=3))
    for modes in mixes[0], mixes[1 + NAMES.index(name) % 6]:
        function = loss
        for mode, gradients in zip(modes, exact(name), strict=True):
            function = mode(function)
            assert_slope(case, function(zero), gradients, precision)


@pytest.mark.parametrize("name", ["channels-0", "measurements-0", "postselection-0"])
def test_a_hessian_under_vmap(backend, name):
    case, read_out = CASES[name](), read_out_of(name)
    x, w, rates = (leaf.detach() for leaf in case.leaves(backend))
    found = torch.func.hessian(lambda rates: real(case.ours(read_out, x, w, rates)).square().sum())(rates)
    expected = torch.autograd.functional.hessian(
        lambda rates: real(case.reference(x.cpu(), w.cpu(), rates)[0][read_out]).square().sum(), rates.cpu()
    )
    case.assert_derivative(found, expected, "float64")


@pytest.mark.parametrize("name", ["channels-0", "measurements-0", "postselection-4"])
def test_jax(backend, precision, name):
    jax, qdp = pytest.importorskip("jax"), pytest.importorskip("qumat_qdp.jax")
    case, read_out = CASES[name](), read_out_of(name)

    def loss(x, *blocks):
        result = getattr(qdp, read_out)(x, case.circuit, case.read_outs[read_out], weights=case.named(blocks))
        parts = jax.numpy.stack([result.real, result.imag], -1) if read_out == "density_matrices" else result
        return (parts * case.upstream(read_out).numpy().astype(precision)).sum()

    with jax.default_device(jax.devices(backend)[0]), jax.enable_x64(precision == "float64"):
        leaves, steps = (
            [jax.numpy.asarray(tensor.detach().numpy(), precision) for tensor in tensors]
            for tensors in (case.leaves(), directions(case))
        )
        gradient = jax.grad(loss, (0, 1, 2))
        found = jax.jit(lambda *leaves: jax.jvp(gradient, leaves, tuple(steps)))(*leaves)
    for gradient, expected in zip(itertools.chain(*found), itertools.chain(*exact(name)[:2]), strict=True):
        case.assert_derivative(np.asarray(gradient), expected, precision)
