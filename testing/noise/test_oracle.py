"""The oracle itself, against the one for pure states, closed forms, `default.mixed` and Aer."""

import json

import numpy as np
import pytest
import torch

from circuits import oracle as pure
from circuits.generate import random_circuit, random_unitary
from circuits.models import assert_close, leaf
from noise import oracle
from noise.cases import KNOWN, efficient_su2
from noise.generate import NOISE, random_inputs, random_noisy_circuit
from noise.support import assert_drawn_from, random_case, real
from qumat_qdp import Circuit, features, weights
from qumat_qdp.feature_maps import AngleEmbedding, BasisEmbedding, ZZFeatureMap


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(
    "start", [None, "amplitude", "basis", "iqp", AngleEmbedding("X"), BasisEmbedding(), ZZFeatureMap()], ids=str
)
def test_without_noise_it_gives_the_pure_state(start, order):
    rng = np.random.default_rng(len(f"{start}{order}"))
    circuit = random_circuit(rng, 4, 60, num_features=0 if start else 3, start=start, order=order)
    x, w = random_inputs(rng, circuit, 2)
    states, words = pure.states(circuit, x, w), ["Y0 X3", {"I": 2, "Z1 Y2": -0.5}]
    run = oracle.Run(circuit, x, w)
    assert_close(run.density_matrices(), states[:, :, None] * states[:, None].conj(), 1e-13)
    assert_close(run.expectation(words), pure.expectation(circuit, x, words, w), 1e-13)
    assert_close(run.probabilities([3, 0, 2]), pure.probabilities(circuit, x, [3, 0, 2], w), 1e-13)


def test_prepared_states_and_matrices_of_expressions():
    rng, x = np.random.default_rng(0), features(3)
    matrix, amplitudes = random_unitary(rng, 2), np.array([[1, 2j, 0.5, 0], [3, 0, -1, 0]])
    entries = np.stack([matrix.real, matrix.imag], -1)
    circuit = Circuit(2).prepare([[x[0], 0], [0, x[1]], [x[2], 0]], [0, 1]).unitary(weights(4, 4, 2), [0, 1])
    states = amplitudes @ matrix.T / np.linalg.norm(amplitudes, axis=1, keepdims=True)
    result = oracle.density_matrices(circuit, [[1, 2, 0.5], [3, 0, -1]], weights=entries)
    assert_close(result, states[:, :, None] * states[:, None].conj(), 1e-14)


@pytest.mark.parametrize("name", KNOWN)
def test_closed_forms(name):
    circuit, observables, w, values, slopes = KNOWN[name]

    def function(w):
        return oracle.expectation(circuit, None, observables, w)[0]

    assert_close(function(w), values, 1e-6)
    if slopes:
        assert_close(torch.autograd.functional.jacobian(function, leaf(w, "cpu")), slopes, 1e-6)


def test_the_published_value():
    value = oracle.expectation(efficient_su2(0.02), None, ["Z0 Z1 Z2 Z3 Z4 Z5 Z6 Z7"])
    assert_close(value, [[0.7247404214143529]], 1e-12)


def test_its_gradients_are_the_slopes_of_its_values():
    case = random_case(0, 2, 10, rows=1, measurements=3, postselections=1, start="angle")

    def function(*leaves):
        return tuple(map(real, case.reference(*leaves)[0].values()))

    assert torch.autograd.gradcheck(function, case.leaves(), atol=1e-7, rtol=1e-6, fast_mode=True)


def bound_gates(circuit, x, w):
    """Each gate of the circuit's text, with the numbers that its angles are in the one row of `x`."""
    spec = json.loads(circuit._spec)
    values = pure._node_values(spec["nodes"], x, pure._flat_weights(circuit, w))
    for gate in spec["gates"]:
        size = 2 ** len(gate["qubits"])
        matrices = (np.reshape(gate.get("matrix", []), (-1, 2)) @ [1, 1j]).reshape(-1, size, size)
        yield gate, [values[node].item() for node in gate["angles"]], matrices


def whole_matrix(gate, angles, n):
    """A unitary gate's matrix on all the qubits, of which the first is the highest bit."""
    columns = np.eye(2**n, dtype=complex).reshape(-1, *[2] * n)
    pure._apply(columns, gate, [np.full(2**n, angle) for angle in angles])
    return columns.reshape(2**n, -1).T


def words_of(gate, rates):
    size = len(gate["qubits"])
    return [(gate.get("word", "")[k * size :][:size], rate) for k, rate in enumerate(rates)]


@pytest.mark.parametrize("seed", range(3))
def test_against_default_mixed(seed):
    qml = pytest.importorskip("pennylane")
    rng = np.random.default_rng(seed)
    circuit = random_noisy_circuit(rng, 3, 20, channels=(*NOISE, "reset"), order="big")
    (x, w), operations = random_inputs(rng, circuit, 1), []
    for gate, rates, matrices in bound_gates(circuit, x, w):
        wires = gate["qubits"]
        match gate["gate"]:
            case "depolarize" if len(wires) == 1:
                operations.append(qml.DepolarizingChannel(rates[0] * 3 / 4, wires))
            case "depolarize":
                words = [qml.matrix(word, wire_order=range(len(wires))) for word in qml.pauli.pauli_group(len(wires))]
                shares = rates[0] / len(words) + (1 - rates[0]) * np.eye(len(words))[0]
                operations.append(qml.QubitChannel(list(np.sqrt(shares)[:, None, None] * words), wires))
            case "pauli_error" if wires:
                terms = [("I" * len(wires), 1 - sum(rates)), *words_of(gate, rates)]
                words = [qml.pauli.string_to_pauli_word(word) * p**0.5 for word, p in terms]
                operations.append(qml.QubitChannel([qml.matrix(word, range(len(wires))) for word in words], wires))
            case "pauli_error":
                pass
            case "amplitude_damp":
                operations.append(qml.GeneralizedAmplitudeDamping(*rates, wires))
            case "phase_damp":
                operations.append(qml.PhaseDamping(*rates, wires))
            case "relax":
                operations.append(qml.ThermalRelaxationError(rates[3], *rates[:3], wires))
            case "kraus":
                operations.append(qml.QubitChannel(list(matrices), wires[::-1]))
            case "reset":
                operations.append(qml.ResetError(1.0, 0.0, wires))
            case _:
                operations.append(qml.QubitUnitary(whole_matrix(gate, rates, 3), range(3)))
    tape = qml.tape.QuantumScript(operations, [qml.density_matrix(range(3))])
    # PennyLane adds 1e-14 under its square roots.
    assert_close(oracle.density_matrices(circuit, x, weights=w), qml.device("default.mixed").execute([tape]), 1e-6)


def in_aer(circuit, x, w):
    """The same circuit, with a classical bit for each measurement and then for each qubit."""
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import Kraus
    from qiskit_aer import noise

    n = circuit.num_qubits
    qc, bits = QuantumCircuit(n, circuit.num_bits + n), iter(range(circuit.num_bits))

    def add(gate, rates, matrices, conditions):
        qubits = gate["qubits"]
        if conditions:
            with qc.if_test((conditions[0][0], int(conditions[0][1]))):
                return add(gate, rates, matrices, conditions[1:])
        match gate["gate"]:
            case "depolarize":
                qc.append(noise.depolarizing_error(*rates, len(qubits)), qubits)
            case "pauli_error" if qubits:
                terms = [("I" * len(qubits), 1 - sum(rates)), *words_of(gate, rates)]
                qc.append(noise.pauli_error(terms), qubits[::-1])
            case "pauli_error":
                qc.id(0)
            case "amplitude_damp":
                qc.append(noise.amplitude_damping_error(*rates), qubits)
            case "phase_damp":
                qc.append(noise.phase_damping_error(*rates), qubits)
            case "relax":
                qc.append(noise.thermal_relaxation_error(*rates), qubits)
            case "kraus":
                qc.append(Kraus(list(matrices)), qubits)
            case "reset":
                qc.reset(qubits)
            case "measure":
                qc.measure(qubits, next(bits))
            case _:
                qc.unitary(whole_matrix(gate, rates, n), range(n)[::-1])

    for gate, rates, matrices in bound_gates(circuit, x, w):
        add(gate, rates, matrices, gate.get("when"))
    return qc


@pytest.mark.parametrize("seed", range(3))
def test_against_aer(seed):
    aer = pytest.importorskip("qiskit_aer")
    rng = np.random.default_rng(seed)
    circuit = random_noisy_circuit(rng, 3, 20, channels=(*NOISE, "reset"), order="little")
    x, w = random_inputs(rng, circuit, 1)
    qc = in_aer(circuit, x, w)
    qc.save_density_matrix([2, 0])
    theirs = aer.AerSimulator(method="density_matrix").run(qc, shots=1).result().data()["density_matrix"]
    assert_close(oracle.density_matrices(circuit, x, [2, 0], w)[0], theirs.data, 1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_measurements_against_aer_s_counts(seed):
    aer = pytest.importorskip("qiskit_aer")
    rng, model = np.random.default_rng(seed), aer.noise.NoiseModel()
    model.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [1])
    part = random_noisy_circuit(rng, 2, 6, channels=("amplitude_damp", "reset"), measurements=3, order="little")
    x, w = random_inputs(rng, part, 1)
    qc = in_aer(part, x, w)
    qc.measure([0, 1], [3, 4])
    simulator = aer.AerSimulator(method="density_matrix", noise_model=model, seed_simulator=0)
    outcomes = [int(outcome, 2) for outcome in simulator.run(qc, shots=10_000, memory=True).result().get_memory()]
    circuit = Circuit(2).readout_error(0.1, 0.3, 1).append(part)
    assert_drawn_from(np.array([outcomes]), oracle.probabilities(circuit, x, ["M0", "M1", "M2", 0, 1], w))
