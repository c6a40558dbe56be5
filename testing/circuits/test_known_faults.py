"""Kinds of fault that simulators and converters have had. The values are Qiskit's and PennyLane's."""

import numpy as np
import pytest

from circuits.generate import random_circuit, random_inputs
from circuits.support import assert_states, assert_values
from qumat_qdp import Circuit, features, weights

SWAPS_2_AND_3 = np.eye(4)[[0, 1, 3, 2]]


@pytest.fixture
def qk():
    pytest.importorskip("qiskit.quantum_info")
    return pytest.importorskip("qiskit")


@pytest.fixture
def qml():
    return pytest.importorskip("pennylane")


def assert_near(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-6)


def test_parameters_are_not_sorted_as_text(engine, qk):
    x, qc = qk.circuit.ParameterVector("x", 11), qk.QuantumCircuit(2)
    for k in range(11):
        qc.ry(x[k], int(k != 2))
    assert_near(engine.expectation(np.linspace(0, 1, 11), Circuit.from_qiskit(qc), ["Z0"]), [[0.980067]])


def test_features_and_weights_are_not_swapped_by_name(engine, qk):
    x, w, qc = qk.circuit.Parameter("x"), qk.circuit.Parameter("w"), qk.QuantumCircuit(1)
    qc.ry(x, 0)
    qc.rz(w, 0)
    assert_near(engine.expectation([0.3], Circuit.from_qiskit(qc, [x]), ["X0"], weights=[1.1]), [[0.134047]])


def test_a_shared_parameter(engine):
    (t,) = weights(1)
    assert_near(engine.expectation(None, Circuit(1).rx(t, 0).rx(t, 0), weights=[0.3]), [[0.825336]])


def test_a_global_phase_under_control(engine):
    circuit = Circuit(2).h(0).append(Circuit(1).global_phase(0.7), [1], controls=[0])
    assert_near(engine.expectation(None, circuit, ["Y0"]), [[0.644218]])


def test_qiskit_s_global_phase_under_control(engine, qk):
    qc = qk.QuantumCircuit(2)
    qc.h(0)
    qc.append(qk.QuantumCircuit(1, global_phase=0.7).to_gate().control(1, annotated=True), [0, 1])
    assert_near(engine.expectation(None, Circuit.from_qiskit(qc), ["Y0"]), [[0.644218]])


def test_pennylane_s_global_phase_under_control(engine, qml):
    circuit = Circuit.from_pennylane(lambda _: [qml.H(0), qml.ctrl(qml.GlobalPhase(0.7), 0)], 0, wires=2)
    assert_near(engine.expectation(None, circuit, ["Y0"]), [[-0.644218]])


def test_open_controls(engine, qk, qml):
    qc = qk.QuantumCircuit(3)
    qc.x(1)
    qc.ccx(0, 1, 2, ctrl_state="10")
    assert_near(engine.expectation(None, Circuit.from_qiskit(qc), ["Z2"]), [[-1]])
    circuit = Circuit.from_pennylane(lambda _: [qml.X(1), qml.ctrl(qml.X(2), [0, 1], [1, 0])], 0, wires=3)
    assert_near(engine.expectation(None, circuit, ["Z2"]), [[1]])


def test_wires_out_of_order(engine, qml):
    circuit = Circuit.from_pennylane(lambda _: [qml.RY(np.pi / 3, "a"), qml.X("b")], 0, wires=["c", "a", "b"])
    assert_near(engine.probabilities(None, circuit, [2, 0, 1]), [[0, 0, 0, 0, 0.75, 0.25, 0, 0]])
    assert_near(engine.expectation(None, circuit, [qml.Z("a"), qml.Z("b"), qml.Z("c")]), [[0.5, -1, 1]])


@pytest.mark.parametrize("order", ["little", "big"])
def test_each_library_s_pauli_strings(engine, qk, qml, order):
    observables = [qk.quantum_info.Pauli("XZ"), qml.pauli.string_to_pauli_word("XZ")]
    circuit = Circuit(2, order=order).ry(0.4, 0).ry(1.1, 1)
    assert_near(engine.expectation(None, circuit, observables), [[0.820856, 0.176639]])


def test_identity_and_repeated_terms(engine, qk, qml):
    coefficients = [0.5, 2, 1.5, -0.25, 0.25]
    observables = [
        qk.quantum_info.SparsePauliOp(["ZI", "IZ", "II", "IZ", "II"], coefficients),
        qml.dot(coefficients, [qml.Z(1), qml.Z(0), qml.I(0), qml.Z(0), qml.I(1)]),
        dict(zip(["Z1", "Z0", "I", "Z0 I1", "I0"], coefficients, strict=True)),
    ]
    assert_near(engine.expectation(None, Circuit(2).ry(0.6, 0).x(1), observables), [[2.694337] * 3])


def test_a_batch_of_one_keeps_its_axis(engine):
    assert_near(engine.expectation([[0.5]], Circuit(1).h(0).p(features(1)[0], 0), ["X0"]), [[np.cos(0.5)]])


def test_a_controlled_rotation(engine):
    assert_near(engine.expectation([0.8], Circuit(2).h(0).cry(features(1)[0], 0, 1), ["X0"]), [[0.921061]])


def test_a_constant_is_not_taken_for_a_parameter(engine, qml):
    def function(_, w):
        qml.RY(w[0], 0)
        qml.QubitUnitary(np.array([[0, 1j], [1j, 0]]), 1)
        qml.RY(0.9, 1)
        qml.RY(w[1], 1)
        return qml.expval(qml.Hermitian(np.diag([2, -1]), 0))

    assert_near(engine.expectation(None, Circuit.from_pennylane(function, 0, {"w": 2}), weights=[0.4, 1]), [[1.881591]])


def test_a_matrix_s_bit_order(engine, qk, qml):
    qc = qk.QuantumCircuit(2)
    qc.x(0)
    qc.unitary(SWAPS_2_AND_3, [0, 1])
    assert_near(engine.expectation(None, Circuit.from_qiskit(qc), ["Z1"]), [[1]])
    circuit = Circuit.from_pennylane(lambda _: [qml.X(0), qml.QubitUnitary(SWAPS_2_AND_3, [0, 1])], 0)
    assert_near(engine.expectation(None, circuit, ["Z1"]), [[-1]])


def test_bits_measured_into_other_places(engine):
    np.testing.assert_array_equal(engine.sample(None, Circuit(3).h(0).x(2), 100, [2, 1]), np.full((1, 100), 0b01))


def test_bound_and_unbound_values_agree(engine):
    by_row, by_weight = (Circuit(2).h(0).x(1).cp(p[0], 0, 1) for p in (features(1), weights(1)))
    assert_near(engine.expectation([[0.5], [2]], by_row, ["X0"]), [[0.877583], [-0.416147]])
    for p, value in (0.5, 0.877583), (2, -0.416147):
        assert_near(engine.expectation(None, by_weight, ["X0"], weights=[p]), [[value]])
        assert_near(engine.expectation(None, by_weight.bind([p]), ["X0"]), [[value]])


@pytest.mark.parametrize("seed", range(8))
def test_random_circuits_against_qiskit(engine, qk, seed):
    rng, n = np.random.default_rng(seed), 1 + seed
    circuit = random_circuit(rng, n, 40)
    (x, w), qc = random_inputs(rng, circuit, 2), circuit.to_qiskit()
    states = []
    for row in x:
        values = {"features": row, "weights": w["weights"].ravel()}
        bound = qc.assign_parameters({p: values[p.vector.name][p.index] for p in qc.parameters})
        states.append(qk.quantum_info.Statevector(bound))
    observable = qk.quantum_info.SparsePauliOp(["".join(rng.choice([*"IXYZ"], n)) for _ in range(4)], [0.25] * 4)
    qubits, step = rng.permutation(n)[:3].tolist(), 1 if circuit.order == "little" else -1

    arrays = [(state if step == 1 else state.reverse_qargs()).data for state in states]
    assert_states(engine.encode(x, circuit, weights=w), arrays, circuit, engine.precision)
    means = [[state.expectation_value(observable).real] for state in states]
    assert_values(engine.expectation(x, circuit, [observable], weights=w), means, circuit, engine.precision)
    marginals = [state.probabilities(qubits[::step]) for state in states]
    assert_values(engine.probabilities(x, circuit, qubits, weights=w), marginals, circuit, engine.precision)
