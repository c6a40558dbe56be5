"""Runs one QNode in QDP's `TorchLayer` and in PennyLane's."""

import sys

import numpy as np
import pennylane as qml
import torch

from pennylane_plugin.support import assert_same
from qumat_qdp.pennylane import TorchLayer

SHAPES = {"layers": (2, 3, 3), "scale": 1, "unused": 2}
WIRES = ["b", 0, "a"]
KINDS = TorchLayer, qml.qnn.TorchLayer


def qnode_of(embed=lambda x: qml.AngleEmbedding(x, WIRES), measure=lambda: [qml.expval(qml.Z(k)) for k in WIRES]):
    def function(inputs, layers, scale, unused):
        embed(inputs)
        qml.StronglyEntanglingLayers(layers, WIRES)
        qml.RX(scale * inputs[..., 0], 0)
        return measure()

    return qml.QNode(function, qml.device("default.qubit", WIRES[::-1]))


def on(device, qnode=None, **options):
    return qml.QNode((qnode or qnode_of()).func, device, **options)


def both(qnode, shapes=SHAPES):
    """The two layers, which draw the same weights from the same seed."""
    return [torch.manual_seed(0) and kind(qnode, shapes).double() for kind in KINDS]


def rows(*shape):
    return torch.tensor(np.random.default_rng(0).uniform(0.1, 0.9, shape))


def values_and_gradients(layer, x, *others):
    x = x.clone().requires_grad_()
    values = layer(x)
    incoming = torch.arange(values.numel()).cos().reshape(values.shape).to(values)
    return [values, *torch.autograd.grad(values, [x, *layer.parameters(), *others], incoming, materialize_grads=True)]


def calls_of(function, run):
    """Count from outside the function, which a counter of its own would make impure."""
    events = []
    sys.setprofile(lambda frame, event, _: frame.f_code is function.__code__ and events.append(event))
    try:
        run()
    finally:
        sys.setprofile(None)
    return events.count("call")


def is_traced(layer, x):
    layer(x)
    return not calls_of(layer.qnode.func, lambda: layer(x))


def assert_layers_agree(qnode, x, backend="cpu", traced=True, atol=1e-11):
    ours, theirs = both(qnode)
    results = values_and_gradients(ours.to(backend), x.to(backend))
    assert (results[0].device.type, results[0].dtype) == (backend, x.dtype)
    assert_same(results, values_and_gradients(theirs, x), atol)
    assert is_traced(ours, x.to(backend)) == traced
