"""Forward mode and higher derivatives through cones and products of parts."""

import functools
import itertools

import numpy as np
import pytest
import torch

from noise.support import real
from noise.test_orders import assert_slope, directions, repeated_gradients
from qumat_qdp import Circuit, features, weights
from wide.generate import UNITARY
from wide.support import WIDTH, Case, random_case

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@functools.cache
def zero_factors(order):
    """Forty parts. By the row, up to three of a product's factors are exactly 0, and their slopes are not."""
    x, w, circuit = features(3), weights(2), Circuit(80, order=order)
    for k in range(40):
        circuit.ry(x[k % 3] * w[k % 2], 2 * k).cry(w[0] + k % 5, 2 * k, 2 * k + 1).rz(x[k % 3], 2 * k)
    words = ["X0 X2 X4", "X6 X8 Z11", {"X12 Z15": 0.5, "X12 Y14 X16 Z79": -0.5}, *(f"X{k}" for k in range(18, 78, 2))]
    read_outs = {"expectation": words, "probabilities": [4, 0, 3, 2], "density_matrices": [2, 0, 4]}
    return Case(circuit, np.triu(np.full((4, 3), 0.75)), {"weights": np.array([1.25, -0.5])}, read_outs)


def beside(seed, *layers, **options):
    return random_case(seed, (2, 3) * 7, layers, width=WIDTH, words=6, **options)


CASES = {
    "zeros-little": functools.partial(zero_factors, "little"),
    "zeros-big": functools.partial(zero_factors, "big"),
    "cones": functools.partial(random_case, 1, (10,), ("generic", UNITARY, ("clifford", "gadget")), words=4),
    "parts": functools.partial(beside, 2, "generic", UNITARY),
    "matrices": functools.partial(beside, 3, "matrix", prepares=True),
    "noisy": functools.partial(beside, 4, ("pauli-noise", "noise", "measure"), ("misread", "reset", "generic")),
    "postselected": functools.partial(random_case, 5, (2, 2, 2), ("generic", ("postselect", "generic")), width=WIDTH),
}
CALLS = [(name, "expectation") for name in CASES if name != "zeros-big"]
CALLS += [("zeros-big", "probabilities"), ("zeros-little", "density_matrices")]
CALLS += [("parts", "density_matrices"), ("noisy", "probabilities")]


@functools.cache
def exact(name, read_out):
    case = CASES[name]()
    only = Case(case.circuit, case.x, case.weights, {read_out: case.read_outs[read_out]})
    leaves = case.leaves()
    result = only.reference(*leaves)[0][read_out]
    # The last term keeps a path to each leaf at every order.
    return repeated_gradients(case, read_out, result + 0 * sum(leaf.sum() for leaf in leaves) ** 4, leaves)


@pytest.mark.parametrize(("name", "read_out"), CALLS)
def test_backward_three_times(backend, precision, name, read_out):
    case = CASES[name]()
    leaves = case.leaves(backend, precision)
    found = repeated_gradients(case, read_out, case.ours(read_out, *leaves), leaves)
    for gradient, expected in zip(itertools.chain(*found), itertools.chain(*exact(name, read_out)), strict=True):
        case.assert_derivative(gradient, expected, precision)


@pytest.mark.parametrize(("name", "read_out"), CALLS)
def test_forward_three_times(backend, precision, name, read_out):
    case = CASES[name]()
    leaves = [leaf.detach() for leaf in case.leaves(backend, precision)]

    def function(t):
        moved = [leaf + t * step.to(leaf) for leaf, step in zip(leaves, directions(case), strict=True)]
        return (real(case.ours(read_out, *moved)) * case.upstream(read_out).to(t)).sum()

    for gradients in exact(name, read_out):
        function = functools.partial(slope, function)
        assert_slope(case, function(leaves[0].new_zeros(())), gradients, precision)


def slope(function, t):
    return torch.func.jvp(function, (t,), (torch.ones_like(t),))[1]


def test_jax(backend, precision):
    jax, qdp = pytest.importorskip("jax"), pytest.importorskip("qumat_qdp.jax")
    case = zero_factors("little")

    def loss(x, w):
        result = qdp.expectation(x, case.circuit, case.read_outs["expectation"], weights=w)
        return (result * case.upstream("expectation").numpy().astype(precision)).sum()

    with jax.default_device(jax.devices(backend)[0]), jax.enable_x64(precision == "float64"):
        leaves, steps = (
            tuple(jax.numpy.asarray(tensor.detach().numpy(), precision) for tensor in tensors)
            for tensors in (case.leaves(), directions(case))
        )
        found = jax.jit(lambda *leaves: jax.jvp(jax.grad(loss, (0, 1)), leaves, steps))(*leaves)
    wanted = exact("zeros-little", "expectation")[:2]
    for gradient, expected in zip(itertools.chain(*found), itertools.chain(*wanted), strict=True):
        case.assert_derivative(np.asarray(gradient), expected, precision)
