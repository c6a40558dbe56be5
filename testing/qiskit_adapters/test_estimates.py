"""The shots, the precision and the gradient that a network is given."""

import pickle

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning import gradients
from qiskit_machine_learning import neural_networks as theirs
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler

from qiskit_adapters.support import assert_close, model, random
from qumat_qdp import InvalidInputError
from qumat_qdp.qiskit import Estimator, EstimatorQNN, Sampler, SamplerQNN

X, W = Parameter("x"), Parameter("w")
QC = QuantumCircuit(1)
QC.ry(X + W, 0)
TURN = {"circuit": QC, "input_params": [X], "weight_params": [W]}
ROWS = np.full((4000, 1), 0.3)


def results(network, rows=ROWS):
    """The last output and its slope in each of many equal rows, at an angle of 0.8."""
    return network.forward(rows, 0.5)[:, -1], network.backward(rows, 0.5)[1][:, -1, 0]


def assert_spread(values, mean, variance):
    assert values.mean() == pytest.approx(mean, abs=4 * (variance / len(values)) ** 0.5 + 1e-12)
    assert values.var() == pytest.approx(variance, rel=0.1, abs=1e-20)


@pytest.mark.parametrize(
    ("make", "shots"),
    [
        (lambda backend: Sampler(default_shots=8, seed=1, backend=backend), 8),
        (lambda backend: Sampler(1024, 1, backend=backend), 1024),
        (lambda _: StatevectorSampler(seed=1), 1024),
        (lambda _: QMLSampler(shots=8, seed=1), 8),
    ],
)
def test_probabilities_are_estimated_from_the_shots_and_the_gradient_is_their_mean_s(backend, make, shots):
    network = SamplerQNN(**TURN, sampler=(sampler := make(backend)))
    values, slopes = results(network)
    assert network.sampler is sampler
    assert_close(values * shots, np.round(values * shots))
    assert_spread(values, np.sin(0.4) ** 2, np.sin(0.8) ** 2 / 4 / shots)
    assert_close(slopes, np.sin(0.8) / 2)
    assert_close(np.array(results(pickle.loads(pickle.dumps(network)))), np.array([values, slopes]))


def test_a_sampler_without_shots_is_exact(backend):
    for sampler in None, Sampler(seed=1, backend=backend), QMLSampler():
        values, slopes = results(SamplerQNN(**TURN, sampler=sampler))
        assert_close(values, np.sin(0.4) ** 2), assert_close(slopes, np.sin(0.8) / 2)


@pytest.mark.parametrize("kind", [Estimator, StatevectorEstimator, QMLEstimator])
@pytest.mark.parametrize(("own", "given", "of_values"), [(0, 0.1, 0.1), (0.2, None, 0.2), (0.2, 0, 0), (0, None, 0)])
def test_values_have_the_network_s_precision_or_else_the_estimator_s(kind, own, given, of_values):
    network = EstimatorQNN(**TURN, estimator=kind(default_precision=own, seed=2), default_precision=given)
    values, slopes = results(network)
    assert_spread(values, np.cos(0.8), of_values**2)
    assert_close(slopes, -np.sin(0.8))
    assert_close(results(network)[0], values)


def test_a_gradient_s_own_primitive_decides_its_shots():
    gradient = gradients.ParamShiftSamplerGradient(Sampler(8, 1))
    values, slopes = results(SamplerQNN(**TURN, gradient=gradient), ROWS[:2000])
    assert_close(values, np.sin(0.4) ** 2)
    assert_spread(slopes, np.sin(0.8) / 2, np.cos(0.8) ** 2 / 64)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (EstimatorQNN, lambda: gradients.SPSAEstimatorGradient(Estimator(), epsilon=0.3, seed=1)),
        (EstimatorQNN, lambda: gradients.LinCombEstimatorGradient(Estimator())),
        (SamplerQNN, lambda: gradients.SPSASamplerGradient(Sampler(seed=1), epsilon=0.3, seed=1)),
    ],
)
def test_another_gradient_is_the_one_that_was_given(kind, make):
    ours, other = (one(**model(), gradient=make()) for one in (kind, getattr(theirs, kind.__name__)))
    assert_close(*(network.backward(random(2, 2), random(4))[1] for network in (ours, other)), 1e-10)


def test_a_gradient_that_would_read_other_bits_is_refused():
    arguments = model()
    arguments["circuit"] = transpile(
        arguments["circuit"], coupling_map=[[0, 1]], initial_layout=[1, 0], basis_gates=["u", "cx"]
    )
    with pytest.raises(InvalidInputError, match="SPSASamplerGradient reads only the register"):
        SamplerQNN(**arguments, gradient=gradients.SPSASamplerGradient(Sampler(), epsilon=0.1))
