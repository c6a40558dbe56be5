"""`prepare`, and `unitary` of expressions or on many qubits, inside noisy circuits."""

import numpy as np
import pytest

from circuits.models import assert_close
from noise.matrices import WITH_MATRICES, parts
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, features


@pytest.mark.parametrize("name", WITH_MATRICES)
def test_values_and_gradients(backend, precision, name):
    WITH_MATRICES[name]().check_gradients(backend, precision)


@pytest.mark.parametrize("name", ["matrices-3-measured", "matrices-4-postselected"])
def test_a_matrix_for_each_row(backend, precision, name):
    WITH_MATRICES[name]().check_gradients(backend, precision, rows=37, by_row=True)


def test_with_noise_leaves_a_prepared_state_ideal(engine):
    circuit = Circuit(1).prepare(features(2), [0]).with_noise(0.5, readout=0.125)
    assert_close(to_numpy(engine.expectation([[3, 4]], circuit, ["X0"])), [[0.75 * 0.96]], 1e-6)


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (Circuit(2).unitary(features(8).reshape(2, 2, 2), [0]), "row 1: gate 0, unitary: the matrix is not unitary"),
        (Circuit(2).prepare(features(8).reshape(4, 2), [0, 1]), "row 1"),
    ],
    ids=["unitary", "prepare"],
)
def test_a_row_of_zeros_is_bad(engine, circuit, message):
    circuit, x = circuit.copy().depolarize(0.25, [0, 1]), np.stack([parts(np.eye(2)).ravel(), np.zeros(8)])
    with pytest.raises(InvalidInputError, match=message):
        engine.expectation(x, circuit, ["Z0 Z1"])
    np.testing.assert_allclose(
        to_numpy(engine.expectation(x, circuit, ["Z0 Z1"], check=False)), [[0.75], [np.nan]], 1e-5
    )
