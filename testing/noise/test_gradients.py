"""Gradients of noisy circuits by rows, angles and rates, against the oracle's."""

import numpy as np
import pytest
import torch

from circuits.models import assert_close
from noise import oracle
from noise.support import FAMILIES, Case
from qumat_qdp import Circuit, features, weights
from qumat_qdp.torch import QuantumLayer, expectation


@pytest.mark.parametrize("name", FAMILIES)
def test_random_circuits(backend, precision, name):
    FAMILIES[name]().check_gradients(backend, precision)


@pytest.mark.parametrize("name", ["channels-0", "measurements-0", "postselection-0", "noiseless-1", "start-iqp-big"])
def test_each_row_gets_the_gradient_of_its_own_weights(backend, precision, name):
    FAMILIES[name]().check_gradients(backend, precision, rows=7, by_row=True)


def test_each_row_has_rates_of_its_own(backend, precision):
    case, rng = FAMILIES["postselection-0"](), np.random.default_rng(0)
    x, *blocks = case.leaves(by_row=True)
    blocks = [(block * torch.tensor(rng.uniform(0, 1, block.shape))).float().detach() for block in blocks]
    result = case.ours("expectation", *(tensor.to(backend, getattr(torch, precision)) for tensor in (x, *blocks)))
    expected, acceptance = case.reference(x, *blocks)
    assert_close(
        result, expected["expectation"], {"float32": 1e-5, "float64": 1e-12}[precision] / acceptance.min().item()
    )


@pytest.mark.parametrize("trained", range(3), ids=["rows", "weights", "rates"])
def test_one_input_alone_needs_a_gradient(backend, trained):
    case = FAMILIES["measurements-0"]()
    leaves = [leaf.requires_grad_(position == trained) for position, leaf in enumerate(case.leaves(backend))]
    results = case.ours("expectation", *leaves), case.reference(*leaves)[0]["expectation"]
    assert_close(*(torch.autograd.grad(result.square().sum(), leaves[trained])[0] for result in results), 1e-11)


def test_rows_that_are_rates_from_one_end_of_the_range_to_the_other(backend, precision):
    """One executable serves them all, so it cannot count on undoing a channel."""
    (p, flip, excited), w = features(3), weights(4)
    circuit = Circuit(2).ry(w[0], 0).rx(w[1], 1).cx(0, 1).amplitude_damp(0.3, 0, excited).depolarize(p, 1)
    circuit.cry(w[2], 1, 0).pauli_error({"X0 Z1": flip}).readout_error(flip, excited, 0).rx(w[3], 0).cx(0, 1)
    x = [[0, 0, 0], [1, 0.5, 1], [1 - 2**-20, 0.5 - 2**-20, 0.5], [2**-30, 1, 1], [1.25, 0.25, 0]]
    read_outs = {"expectation": ["Z0", "Y0", "X1", "Y0 Z1"], "probabilities": [1, 0], "density_matrices": [0, 1]}
    Case(circuit, x, {"weights": [0.75, 0.5, 1.25, -0.5]}, read_outs).check_gradients(backend, precision)


def test_complex_rows(backend):
    circuit = Circuit(2, start="amplitude").amplitude_damp(0.25, 0).crx(0.75, 0, 1).depolarize(0.125, [0, 1])
    circuit.append(Circuit(1).h(0), when={circuit.measure(1): 1})
    rows = torch.tensor(np.random.default_rng(0).standard_normal((3, 4, 2)) @ [1, 1j], requires_grad=True)
    ours = expectation(rows.to(backend), circuit, ["X0", "M0 Y0"])
    expected = oracle.expectation(circuit, rows, ["X0", "M0 Y0"])
    assert_close(ours, expected, 1e-12)
    assert_close(*(torch.autograd.grad(result.sum(), rows)[0] for result in (ours, expected)), 1e-11)


@pytest.mark.parametrize("name", ["expectation", "probabilities"])
def test_a_layer(backend, name):
    case = FAMILIES["measurements-0"]()
    chosen = {"observables" if name == "expectation" else name: case.read_outs[name]}
    layer = QuantumLayer(case.circuit, **chosen, weights=case.weights).to(backend)
    layer(torch.tensor(case.x, dtype=torch.float32, device=backend)).square().sum().backward()
    x, *blocks = case.leaves()
    expected = torch.autograd.grad(case.reference(x, *blocks)[0][name].square().sum(), blocks)
    for block, gradient in zip(case.weights, expected, strict=True):
        case.assert_derivative(getattr(layer, block).grad, gradient, "float32")


@pytest.mark.parametrize("name", ["channels-0", "postselection-0", "noiseless-1"])
def test_an_empty_batch(backend, name):
    case = FAMILIES[name]()
    for read_out in case.read_outs:
        x, *blocks = case.leaves(backend, picks=[])
        result = case.ours(read_out, x, *blocks)
        result.abs().sum().backward()
        assert result.shape == (0, *case.exact(read_out).shape[1:])
        assert not any(block.grad.any() for block in blocks)
