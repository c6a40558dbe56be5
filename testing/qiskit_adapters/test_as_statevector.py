"""Circuits that are more than gates with angles, in all five stand-ins and against Qiskit's `Statevector`."""

import pickle

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_machine_learning.circuit.library import raw_feature_vector

from qiskit_adapters.support import assert_close, differences, random
from qumat_qdp import InvalidInputError
from qumat_qdp.qiskit import Estimator, EstimatorQNN, QuantumKernel, Sampler, SamplerQNN

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

# The weight comes first in the circuit's order.
W, X = ParameterVector("a", 1), ParameterVector("x", 2)
MIXED = SparsePauliOp(["XX", "ZI", "IZ"])


def evolution():
    qc = QuantumCircuit(2)
    (
        qc.initialize([0.6, 0.8j], 0),
        qc.reset(1),
        qc.ry(X[0], 1),
        qc.append(PauliEvolutionGate(MIXED, X[1] * W[0]), [1, 0]),
    )
    return qc


def rotation_vector():
    qc = QuantumCircuit(2)
    qc.rv(X[0], W[0], X[1], 0), qc.cx(0, 1)
    return qc


def late_amplitudes():
    qc = QuantumCircuit(2)
    (
        qc.ry(W[0], 1),
        qc.compose(raw_feature_vector(2).assign_parameters([X[1], 2 * X[0]]), [0], inplace=True),
        qc.cx(1, 0),
    )
    return qc


def state(qc, row, weight):
    return Statevector(qc.assign_parameters([weight, *row]))


@pytest.mark.parametrize("make", [evolution, rotation_vector, late_amplitudes])
def test_each_stand_in_has_the_state(backend, make):
    qc, x = make(), random(3, 2)
    states, sets = [state(qc, row, 0.7) for row in x], np.c_[np.full(3, 0.7), x]
    values = np.array([one.expectation_value(MIXED).real for one in states])
    estimator, arguments = Estimator(backend=backend), {"circuit": qc, "input_params": X, "weight_params": W}
    assert_close(estimator.run([(qc, MIXED, sets)]).result()[0].data.evs, values)
    network = EstimatorQNN(**arguments, observables=MIXED, estimator=estimator)
    for one in network, pickle.loads(pickle.dumps(network)):
        assert_close(one.forward(x, 0.7)[:, 0], values)
    probabilities = SamplerQNN(**arguments, sampler=Sampler(backend=backend)).forward(x, 0.7)
    assert_close(probabilities, np.array([one.probabilities() for one in states]))
    shots = Sampler(40_000, 1, backend=backend).run([(qc.measure_all(False), sets)]).result()[0].data.meas.array
    assert_close((shots == np.arange(4)).mean(1), probabilities, 0.012)
    kernel, vectors = QuantumKernel(feature_map=qc, training_parameters=W, backend=backend), np.array(states)
    kernel.assign_training_parameters([0.7])
    assert_close(kernel.evaluate(x), np.abs(vectors.conj() @ vectors.T) ** 2, 1e-10)
    assert_close(kernel.evaluate(x, x[:2]), np.abs(vectors.conj() @ vectors[:2].T) ** 2, 1e-10)
    sets[2, 1] = np.nan
    with pytest.raises(InvalidInputError, match="pub 0: row 2"):
        estimator.run([(qc, MIXED, sets)])


def test_an_evolution_that_is_changed_in_place(backend):
    gate = PauliEvolutionGate(MIXED.copy(), 1.0)
    qc, estimator = QuantumCircuit(2).compose(gate), Estimator(backend=backend)
    assert_close(estimator.run([(qc, "IZ")]).result()[0].data.evs, 1 - 0.4 * np.sin(5**0.5) ** 2)
    qc.data[0].operation.operator.coeffs[0] = 2
    assert_close(estimator.run([(qc, "IZ")]).result()[0].data.evs, 1 - np.sin(8**0.5) ** 2)


@pytest.mark.parametrize("make", [evolution, late_amplitudes])
def test_gradients_go_through_an_evolution_and_amplitudes(backend, make):
    qc, point = make(), np.array([0.3, 1.1, 0.7])
    arguments = {"circuit": qc, "input_params": X, "weight_params": W, "input_gradients": True}
    for network, read_out in [
        (
            EstimatorQNN(**arguments, observables="XY", estimator=Estimator(backend=backend)),
            lambda one: [one.expectation_value(SparsePauliOp("XY")).real],
        ),
        (SamplerQNN(**arguments, sampler=Sampler(backend=backend)), Statevector.probabilities),
    ]:
        expected = differences(lambda v, read_out=read_out: np.array(read_out(state(qc, v[:2], v[2]))), point)
        assert_close(np.dstack(network.backward(point[:2], point[2]))[0], expected, 1e-8)


def test_a_gate_that_needs_numbers_has_no_exact_gradient():
    with pytest.raises(InvalidInputError, match="no exact gradient"):
        EstimatorQNN(circuit=rotation_vector(), input_params=X, weight_params=W).backward([0.1, 0.2], 0.3)
