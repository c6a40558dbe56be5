"""Arrays of three or more axes whose flattened rows do not fit."""

import numpy as np
import pytest
import torch

import oracle
from qumat_qdp import Circuit, InvalidInputError, QuantumDataLoader
from qumat_qdp.feature_maps import AngleEmbedding, ZZFeatureMap
from qumat_qdp.torch import encode

X = np.arange(8.0).reshape(2, 2, 2)
ADVICE = r"shape \(2, 2, 2\) were flattened.* reshape the data to \(-1, 2\), and the result to \(2, 2, -1\)$"


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, torch.tensor])
def test_a_sequence_is_told_how_to_reshape(engine, form):
    method = AngleEmbedding()
    for call in (
        lambda: engine.encode(form(X), 2, method),
        lambda: engine.encode(form(X), encoding_method=Circuit(2, start=method)),
        lambda: encode(torch.tensor(X), 2, method),
        lambda: iter(QuantumDataLoader(num_qubits=2, encoding_method=method).source_array(form(X))),
    ):
        with pytest.raises(InvalidInputError, match=ADVICE) as refusal:
            call()
        assert "num_qubits" not in str(refusal.value)
    states = engine.encode(X.reshape(-1, 2), 2, method).to_numpy().reshape(2, 2, -1)
    oracle.assert_close(states[1], oracle.states(X[1], 2, method), engine.precision)


def test_images_are_still_told_the_qubits_that_fit(engine):
    with pytest.raises(InvalidInputError, match=r"use num_qubits=10 \(the axes .* \(3, 28, 28\) were flattened"):
        engine.encode(np.ones((3, 28, 28)), 9)


def test_a_fault_of_the_encoding_is_not_blamed_on_the_axes(engine):
    with pytest.raises(InvalidInputError, match=r"use ZFeatureMap for one$"):
        engine.encode(X, 1, ZZFeatureMap())
