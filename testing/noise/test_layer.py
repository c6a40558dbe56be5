"""A `QuantumLayer` whose number of trajectories changes after it is made."""

import pickle

import pytest
import torch

from qumat_qdp import Circuit, InvalidInputError, features
from qumat_qdp.torch import QuantumLayer


def test_trajectories_may_be_set(backend):
    layer = QuantumLayer(Circuit(1).ry(features(1)[0], 0).depolarize(0.5, 0), trajectories=1)
    x = torch.linspace(0, 1, 32, dtype=torch.float64, device=backend)[:, None]
    # One trajectory either flips Z or keeps it, and the mean of all halves it.
    torch.testing.assert_close(layer(x).abs(), x.cos())
    layer.trajectories = None
    with pytest.raises(InvalidInputError, match="trajectories must be an integer"):
        layer.trajectories = 0
    torch.testing.assert_close(layer(x), x.cos() / 2)
    layer.trajectories = 1
    for one in layer, pickle.loads(pickle.dumps(layer)):
        assert one.trajectories == 1
        torch.testing.assert_close(one(x).abs(), x.cos())
