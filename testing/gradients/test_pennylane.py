"""Gradients through QDP and StatePrep against PennyLane's backprop through its own embedding."""

import dataclasses

import pytest
import torch

import oracle
from qumat_qdp.feature_maps import AmplitudeEmbedding, AngleEmbedding, IQPEmbedding
from qumat_qdp.torch import encode

qml = pytest.importorskip("pennylane")


@pytest.mark.parametrize(
    ("method", "width"),
    [
        *((AngleEmbedding(rotation), 4) for rotation in "XYZ"),
        (AngleEmbedding(), 2),
        (AmplitudeEmbedding(normalize=True), 16),
        (AmplitudeEmbedding(pad_with=0.5), 11),
        (IQPEmbedding(), 4),
        (IQPEmbedding(3, [(3, 0), (1, 2), (2, 1)]), 4),
    ],
    ids=str,
)
def test_backprop(backend, precision, method, width):
    torch.manual_seed(0)
    x, weights = torch.randn(3, width, dtype=torch.float64, requires_grad=True), 6 * torch.rand(2, 4, 3).double()
    # A loss that is linear in the state also sees its global phase.
    loss_weights = torch.randn(3, 16, dtype=torch.complex128)

    @qml.qnode(qml.device("default.qubit", wires=4), interface="torch", diff_method="backprop")
    def circuit(prepare, data, **options):
        prepare(data, wires=range(4), **options)
        qml.StronglyEntanglingLayers(weights, wires=range(4))
        return qml.state()

    states = encode(x.to(backend), 4, method, precision=precision).cpu().cdouble()
    ours = circuit(qml.StatePrep, states)
    theirs = circuit(getattr(qml, type(method).__name__), x, **dataclasses.asdict(method))
    grads = [torch.autograd.grad(result, x, loss_weights)[0] for result in (ours, theirs)]
    oracle.assert_gradient_close(*grads, precision)
