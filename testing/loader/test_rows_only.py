"""A loader that yields the rows themselves."""

from unittest import mock

import numpy as np
import pytest
import torch

import oracle
from loader.support import SOURCES, all_states, with_source
from qumat_qdp import Circuit, InvalidInputError, QuantumDataLoader, features
from qumat_qdp.torch import QuantumLayer

X = np.random.default_rng(0).normal(size=(10, 3))


@pytest.mark.parametrize("source", SOURCES)
def test_rows_come_on_the_device_in_the_order_of_the_states(backend, precision, source, tmp_path):
    loader = QuantumDataLoader(batch_size=4, num_qubits=2).device(backend).dtype(precision).shuffle().shard(0, 2)
    with_source(loader.set_epoch(0), source, tmp_path, X, np.arange(10))
    order = [labels.tolist() for _, labels in loader]
    for (rows, labels), numbers in zip(loader.rows_only().as_torch_dataset(), order, strict=True):
        assert (rows.device.type, labels.device.type, labels.tolist()) == (backend, backend, numbers)
        np.testing.assert_array_equal(rows.cpu(), X[numbers].astype(precision), strict=True)


def test_a_quantum_layer_takes_them(backend):
    circuit = Circuit(3)
    for qubit, feature in enumerate(features(3)):
        circuit.ry(feature, qubit)
    model = torch.nn.Sequential(QuantumLayer(circuit), torch.nn.Linear(3, 1, bias=False)).to(backend)
    loader = QuantumDataLoader(batch_size=4).device(backend).source_array(X).rows_only()
    expected = np.cos(X) @ model[1].weight.detach().cpu().numpy().T
    np.testing.assert_allclose(torch.cat([model(rows) for rows in loader]).detach().cpu(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.array([[2**24 + 1], [0]]), torch.int64),
        (np.zeros((2, 2, 2), np.uint8), torch.uint8),
        (np.eye(2, dtype=bool), torch.bool),
        (np.eye(2, dtype=">f2"), torch.float32),
        (np.eye(2) * 1j, torch.complex64),
        (np.zeros((2, 70_000)), torch.float32),
    ],
)
def test_no_encoding_s_rules_apply_and_integers_stay_exact(backend, x, expected):
    (rows,) = QuantumDataLoader().device(backend).source_array(x).rows_only()
    assert rows.dtype == expected
    np.testing.assert_array_equal(rows.cpu(), x.reshape(2, -1))


def test_a_value_that_is_not_finite_is_refused_by_its_row_in_the_source():
    x = X.copy()
    x[7, 1] = np.nan
    with pytest.raises(InvalidInputError, match="row 7, column 1 is nan"):
        list(QuantumDataLoader(batch_size=2).device("cpu").shuffle().source_array(x).rows_only())


@pytest.mark.parametrize("row", [[1, 1e300], [-1e39j], [1e300], [2.0**24 + 1]])
def test_a_value_that_float32_would_lose_is_refused(backend, row):
    x = np.array([np.ones(len(row))] * 3 + [row])
    loader = QuantumDataLoader(batch_size=2).device(backend).source_array(x).rows_only()
    with pytest.raises(InvalidInputError, match=rf"row 3, column {len(row) - 1} .*float64"):
        list(loader)
    np.testing.assert_array_equal(torch.cat(list(loader.dtype("float64"))).cpu(), x)


@pytest.mark.parametrize("x", [[[3e38, 3e38]], [[0.1], [2.0**25]], [[2.0**24 + 1, 0.5]]])
def test_other_values_are_rounded(x):
    (rows,) = QuantumDataLoader().device("cpu").source_array(np.array(x)).rows_only()
    np.testing.assert_array_equal(rows, np.float32(x), strict=True)


def test_synthetic_rows_are_those_that_would_be_encoded():
    loader = QuantumDataLoader(num_qubits=3, batch_size=4, total_batches=2, encoding_method="angle").device("cpu")
    rows = torch.cat(list(loader.rows_only())).numpy()
    oracle.assert_close(all_states(loader.rows_only(False)), oracle.states(rows, 3, "angle"), "float32")


def test_without_the_native_module():
    loader = QuantumDataLoader(num_qubits=1, batch_size=4).device("cpu").dtype("float64").backend("pytorch")
    with mock.patch("qumat_qdp._loader.epochs.native_failure", return_value=ImportError("gone")):
        np.testing.assert_array_equal(torch.cat(list(loader.source_array(X).rows_only())), X)
