"""Importing from PennyLane, against `default.qubit` and with the global phase."""

import copy
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from circuits import oracle
from circuits.generate import random_unitary
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, weights
from qumat_qdp import feature_maps as maps

qml = pytest.importorskip("pennylane")

RNG = np.random.default_rng(0)
U1, U2, U5 = (random_unitary(RNG, n) for n in (1, 2, 5))
WIRES = [3, 0, 4, 1, 2]


def scramble():
    for k in range(5):
        qml.Rot(0.3 + k, 0.5 + 0.4 * k, 1.1 - k, k)
        qml.CRY(0.7, [k, (k + 2) % 5])


def assert_imported(gates, num_features=4, shapes=None, *, wires=5, x=None, scrambled=True, states=oracle.states):
    @qml.qnode(qml.device("default.qubit", wires=wires))
    def qnode(inputs, **blocks):
        if scrambled:
            scramble()
        gates(inputs, **blocks)
        return qml.state()

    rng = np.random.default_rng(1)
    circuit = Circuit.from_pennylane(qnode, num_features, shapes)
    x = rng.uniform(0.1, 0.9, (2, num_features)) if x is None else np.array(x)
    values = {name: rng.uniform(-2, 2, shape) for name, shape in circuit.weight_shapes.items()}
    np.testing.assert_allclose(states(circuit, x, values), [qnode(row, **values) for row in x], rtol=0, atol=1e-12)
    return circuit


FIXED_SIZE = """
    Hadamard PauliX PauliY PauliZ S T SX RX RY RZ PhaseShift Rot U1 U2 U3 CNOT CY CZ CH CRX CRY CRZ CRot SWAP ISWAP
    ControlledPhaseShift CPhaseShift00 CPhaseShift01 CPhaseShift10 ECR PSWAP IsingXX IsingYY IsingZZ IsingXY Toffoli CCZ
    CSWAP SingleExcitation SingleExcitationPlus SingleExcitationMinus DoubleExcitation DoubleExcitationPlus
    DoubleExcitationMinus OrbitalRotation FermionicSWAP QubitCarry QubitSum SISWAP
"""


@pytest.mark.parametrize("name", FIXED_SIZE.split())
def test_each_standard_gate_plain_inverted_and_controlled(name):
    kind = getattr(qml, name)
    count = kind.num_params if isinstance(kind.num_params, int) else 0

    def gate(angles):
        return kind(*angles[:count], wires=WIRES[: kind.num_wires])

    assert_imported(gate)
    assert_imported(lambda x: gate([0.3, 0.7, 1.1]))
    assert_imported(lambda x: qml.ctrl(qml.adjoint(gate), WIRES[-1], control_values=[0])(x))


def ansatz(x):
    qml.RX(x[0], 0), qml.CNOT([0, 3]), qml.GlobalPhase(x[1]), qml.S(3)


OTHERS = {
    "arithmetic": lambda x: qml.RX(
        np.arctan(x[0] ** 2) - qml.math.sin(x[1]) * qml.numpy.cos(x[2]) / qml.math.sum(x), 0
    ),
    "no effect": lambda x: (qml.Identity(0), qml.Barrier([0, 1]), qml.WireCut(1), qml.Snapshot()),
    "MultiRZ": lambda x: qml.MultiRZ(x[0], WIRES[:3]),
    "PauliRot": lambda x: (qml.PauliRot(x[0], "XIYZ", WIRES[:4]), qml.PauliRot(x[1], "II", [0, 1])),
    "PCPhase": lambda x: qml.PCPhase(x[0], 3, WIRES[:3]),
    "MultiControlledX": lambda x: qml.MultiControlledX(WIRES, [1, 0, 0, 1]),
    "QubitUnitary": lambda x: qml.QubitUnitary(U2, [3, 1]),
    "ControlledQubitUnitary": lambda x: qml.ControlledQubitUnitary(U1, [4, 0, 2], control_values=[0, 1]),
    "DiagonalQubitUnitary": lambda x: qml.DiagonalQubitUnitary(np.exp(1j * np.arange(32) ** 2), WIRES),
    "nested": lambda x: qml.adjoint(qml.ctrl(qml.adjoint(qml.ctrl(ansatz, 1)), [4, 2], [0, 1]))(x),
    "pow": lambda x: (qml.pow(qml.RX(x[0], 0), 3), qml.pow(qml.CRY(x[1], [1, 0]), -2), qml.pow(qml.SWAP([0, 1]), 0.3)),
    "prod": lambda x: qml.RX(x[0], 0) @ qml.RY(x[1], 0) @ qml.CNOT([0, 2]),
    "exp": lambda x: (qml.exp(qml.X(0) @ qml.Y(2), -0.5j * x[0]), qml.exp(qml.X(0) + qml.Z(0), 0.4j)),
    "evolve": lambda x: qml.evolve(0.5 * qml.Z(0) @ qml.Z(1) + x[1] * qml.X(2) + 2 * qml.I(0), x[0]),
    "TrotterProduct": lambda x: qml.TrotterProduct(qml.X(0) + 0.5 * qml.Z(0) @ qml.Y(1), x[0], n=2, order=2),
    "ApproxTimeEvolution": lambda x: qml.ApproxTimeEvolution(qml.X(0) + 0.5 * qml.Z(0) @ qml.Y(1), x[0], 2),
    "qaoa": lambda x: qml.qaoa.cost_layer(x[0], qml.Hamiltonian([1, 0.5], [qml.Z(0) @ qml.Z(1), qml.Z(2)])),
    "AngleEmbedding": lambda x: qml.AngleEmbedding(np.pi * x[::-1], WIRES, rotation="Y"),
    "IQPEmbedding": lambda x: qml.IQPEmbedding(x, WIRES[:4], n_repeats=2),
    "QFT": lambda x: (qml.QFT(WIRES), qml.adjoint(qml.QFT([2, 0]))),
    "Permute": lambda x: qml.Permute([4, 2, 0, 1, 3], range(5)),
    "GroverOperator": lambda x: qml.GroverOperator(WIRES),
    "cond": lambda x: qml.cond(True, qml.RX)(x[0], 0),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_operations(name):
    assert_imported(OTHERS[name])


def test_a_wide_matrix_is_one_gate():
    assert len(assert_imported(lambda x: qml.QubitUnitary(U5, WIRES))) == 11


def pair(weights, wires):
    qml.RY(weights[0], wires[0]), qml.CRX(weights[1], wires)


TEMPLATES = {
    "StronglyEntanglingLayers": (lambda x, w: qml.StronglyEntanglingLayers(w, WIRES), (2, 5, 3)),
    "BasicEntanglerLayers": (lambda x, w: qml.BasicEntanglerLayers(w * x[0], WIRES, rotation=qml.RY), (2, 5)),
    "RandomLayers": (lambda x, w: qml.RandomLayers(w, WIRES, seed=3), (2, 4)),
    "SimplifiedTwoDesign": (lambda x, w: qml.SimplifiedTwoDesign(x, w, WIRES[:4]), (2, 3, 2)),
    "QAOAEmbedding": (lambda x, w: qml.QAOAEmbedding(x, w, WIRES), (2, 10)),
    "ArbitraryUnitary": (lambda x, w: qml.ArbitraryUnitary(w, [3, 1]), 15),
    "ArbitraryStatePreparation": (lambda x, w: qml.ArbitraryStatePreparation(w, [3, 1]), 6),
    "MPS": (lambda x, w: qml.MPS(range(4), 2, pair, 2, w), (3, 2)),
    "TTN": (lambda x, w: qml.TTN(range(4), 2, pair, 2, w), (3, 2)),
    "layer": (lambda x, w: qml.layer(pair, 3, w, wires=[1, 0]), (3, 2)),
    "one number": (lambda x, w: qml.RX(w, 0), 1),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(name):
    gates, shape = TEMPLATES[name]
    assert_imported(gates, 4, {"w": shape})


@pytest.mark.parametrize(
    ("embed", "x"),
    [
        (lambda x: qml.AmplitudeEmbedding(x, range(3)), [[0.6, 0, 0, 0, 0, 0, 0.8, 0]]),
        (lambda x: qml.AmplitudeEmbedding(x, [2, 0, 1], normalize=True), [np.arange(8.0)]),
        (lambda x: qml.AmplitudeEmbedding(x, [1, 2, 0], pad_with=0.5), [[1.0, 2, 3]]),
        (lambda x: (qml.H(1), qml.AmplitudeEmbedding(x, [2, 0], pad_with=0)), [[1.0, 2, 3]]),
        (lambda x: qml.StatePrep(list(x), [0]), [[0.6, -0.8]]),
        (lambda x: qml.BasisEmbedding(x, [1, 2, 0]), [[1, 0, 0], [0, 1, 1]]),
        (lambda x: qml.BasisEmbedding(x[0], [1, 2, 0]), [[1], [6]]),
        (lambda x: qml.BasisState(np.array([1, 0]), [2, 1]), [[0.5]]),
        (lambda x: qml.StatePrep(U2[0], [2, 0]), [[0.5]]),
        (lambda x: qml.AmplitudeEmbedding(x[::-1], [1], normalize=True), [[1.0, 2]]),
        (lambda x: qml.AmplitudeEmbedding(x, [2, 0], pad_with=1), [[1.0, 2]]),
        (
            lambda x: [qml.AmplitudeEmbedding(x[k:], wires, pad_with=0) for k, wires in [(0, [2, 0]), (1, 1)]],
            [[1, 0, 2.0]],
        ),
        (lambda x: (qml.RY(x[0], 1), qml.StatePrep(np.sin(x[1:]), [0, 2], normalize=True)), [[0.5, 1, 2, 0, 3]]),
        (lambda x: (qml.H(1), qml.QubitUnitary(np.array([[x[0], x[1]], [-x[1], x[0]]]), 1)), [[0.6, 0.8]]),
    ],
)
def test_state_preparations(embed, x):
    def states(circuit, x, _):
        return QdpEngine(precision="float64", backend="cpu").encode(x, circuit).to_numpy()

    options = {"wires": 3, "x": x, "scrambled": False, "states": states}
    assert_imported(lambda x: (embed(x), qml.CRY(x[0], [0, 1])), len(x[0]), **options)


def test_an_embedding_becomes_the_start_and_pennylane_is_left_as_it_was():
    circuit = Circuit.from_pennylane(lambda x: qml.AmplitudeEmbedding(x, [0, 1], normalize=True), 4)
    assert (circuit.start, len(circuit), circuit.num_features) == (maps.AmplitudeEmbedding(normalize=True), 0, 4)
    with pytest.raises(ValueError, match="length 2"):
        qml.AmplitudeEmbedding(features(3), [0])


def test_torch_s_functions_are_traced():
    torch = pytest.importorskip("torch")

    def function(inputs, w):
        qml.RX(torch.sin(inputs[0]) * torch.tensor(2.0), 0)
        qml.RY(torch.sum(torch.tensor([1.0, 3.0]) * torch.acos(inputs), dim=0), 0)
        qml.RZ(torch.matmul(w, inputs) - torch.tensor(1.0), 0)

    x, w = features(2), weights(2, name="w")
    expected = Circuit(1, order="big").rx(2 * np.sin(x[0]), 0).ry(np.arccos(x) @ [1, 3], 0).rz(w @ x - 1, 0)
    inputs = [[0.3, 0.6]], [0.5, -1]
    np.testing.assert_allclose(
        oracle.states(Circuit.from_pennylane(function, 2, {"w": 2}), *inputs), oracle.states(expected, *inputs)
    )
    with pytest.raises(InvalidInputError, match="torch's relu"):
        Circuit.from_pennylane(lambda x: qml.RX(torch.relu(x[0]), 0), 1)
    with pytest.raises(InvalidInputError, match="lose its gradient"):
        Circuit.from_pennylane(lambda x: qml.IsingXY(torch.ones((), requires_grad=True), [0, 1]), 1)


@pytest.mark.parametrize("labels", [[1, 0, 2], [2, 0, 5], ["b", 0, "a"]], ids=str)
@pytest.mark.parametrize(
    "gates",
    [
        lambda x, wires: [qml.RY(x[k], wire) for k, wire in enumerate(wires)],
        lambda x, wires: (qml.Barrier(wires[::-1]), qml.AngleEmbedding(x, wires)),
        lambda x, wires: qml.SimplifiedTwoDesign(x, np.ones((1, 2, 2)), wires),
        lambda x, wires: qml.RandomLayers(x.reshape(1, 3), wires, ratio_imprim=0.7, seed=1),
    ],
)
def test_without_wires_the_order_is_default_qubit_s(gates, labels):
    assert_imported(lambda x: gates(x, labels), 3, wires=None, scrambled=False)


def test_wires_out_of_order():
    def function(inputs):
        qml.RY(np.pi / 3, "a"), qml.X("b")

    circuit = Circuit.from_pennylane(function, 0, wires=["c", "a", "b"])
    assert circuit == Circuit(3, order="big").ry(np.pi / 3, 1).x(2)
    np.testing.assert_allclose(oracle.probabilities(circuit, None, [2, 0, 1]), [[0, 0, 0, 0, 0.75, 0.25, 0, 0]])
    for twin in circuit, circuit.copy(), pickle.loads(pickle.dumps(circuit)):
        assert twin._observable_terms([qml.Z("b") @ qml.X("c")]) == twin._observable_terms(["Z2 X0"])


def expectation(function, *inputs, shapes=None):
    circuit = Circuit.from_pennylane(function, 0, shapes)
    return oracle.expectation(circuit, None, None, *inputs).item()


def test_pennylane_s_conventions():
    def phase(inputs):
        qml.H(0), qml.ctrl(qml.GlobalPhase(0.7), 0)
        return qml.expval(qml.Y(0))

    def open_controls(inputs):
        qml.X(1), qml.ctrl(qml.X(2), [0, 1], control_values=[1, 0])
        return qml.expval(qml.Z(2))

    def word(inputs):
        qml.RY(0.4, 0), qml.RY(1.1, 1)
        return qml.expval(qml.pauli.string_to_pauli_word("XZ"))

    def matrix(inputs):
        qml.X(0), qml.QubitUnitary(np.eye(4)[[0, 1, 3, 2]], [0, 1])
        return qml.expval(qml.Z(1))

    def constants(inputs, w):
        qml.RY(w[0], 0), qml.QubitUnitary(U1, 1), qml.RY(qml.numpy.array(0.9), 1), qml.RY(w[1], 1)
        return qml.expval(qml.Hermitian(np.diag([2, -1]), 0))

    values = [
        *map(expectation, [phase, open_controls, word, matrix]),
        expectation(constants, [0.4, 1], shapes={"w": 2}),
    ]
    assert values == pytest.approx([-0.644218, 1, 0.176639, -1, 1.881591], abs=1e-6)


def test_the_returned_observables_are_kept():
    hermitian = U2 @ np.diag([1, -2, 3e-9, 0.5]) @ U2.conj().T

    @qml.qnode(qml.device("default.qubit", wires=WIRES))
    def qnode(inputs):
        scramble()
        observables = [
            qml.Y(4),
            qml.Hamiltonian([0.5, 2, -0.25], [qml.Z(1) @ qml.X(0), qml.I(2), qml.X(0) @ qml.Z(1)]),
            qml.Hermitian(hermitian, [4, 0]),
            qml.Projector([1, 0], [2, 3]) @ qml.H(1) - 2 * qml.Hermitian(hermitian, [0, 1]) + qml.X(2),
            qml.SparseHamiltonian((qml.Y(0) @ qml.Z(1)).sparse_matrix(), [3, 1]),
            qml.Hermitian(1e-10 * hermitian, [1, 2]),
        ]
        return [qml.expval(observable) for observable in observables]

    circuit = Circuit.from_pennylane(qnode, 0)
    assert circuit.observables[:2] == [{"Y2": 1}, {"X1 Z3": 0.25, "I": 2}]
    np.testing.assert_allclose(oracle.expectation(circuit)[0], qnode([]), rtol=1e-10)
    assert circuit._observable_terms() == circuit._observable_terms(circuit.observables)
    assert circuit.bind(None).observables == circuit.observables
    assert Circuit.from_pennylane(lambda x: qml.probs([0]), 0).observables is None


def returning(measurements):
    def function(inputs, w):
        qml.RY(inputs[0], "a"), qml.RX(w, "b")
        return measurements()

    return Circuit.from_pennylane(function, 1, {"w": 1})


def twins(circuit):
    bound = circuit.bind(0.5)
    return bound, bound.copy(), copy.deepcopy(bound), pickle.loads(pickle.dumps(bound))


@pytest.mark.parametrize(
    "measurements",
    [
        lambda: qml.probs("a"),
        lambda: qml.state(),
        lambda: qml.var(qml.Z("a")),
        lambda: qml.counts(),
        lambda: qml.purity("b"),
        lambda: (qml.expval(qml.X("a")), qml.probs("b")),
    ],
)
def test_default_observables_never_pass_for_a_dropped_measurement(measurements, engine):
    torch = pytest.importorskip("torch")
    from qumat_qdp.torch import QuantumLayer, expectation

    for circuit in twins(returning(measurements)):
        for call in QuantumLayer, partial(engine.expectation, [[0.3]]), partial(expectation, torch.ones(1, 1)):
            with pytest.raises(InvalidInputError, match="no expectation value: give observables"):
                call(circuit)
        layer = pickle.loads(pickle.dumps(QuantumLayer(circuit, ["Z0", "Z1"])))
        np.testing.assert_allclose(layer(torch.tensor([[0.3]])), np.cos([[0.3, 0.5]]), atol=1e-6)
        assert engine.encode([[0.3]], circuit).shape == (1, 4)
        assert circuit != returning(lambda: None).bind(0.5)


def test_the_outcomes_that_a_function_returns_are_the_default_ones(engine):
    a, b = ([np.cos(angle / 2) ** 2, np.sin(angle / 2) ** 2] for angle in (0.3, 0.5))
    for measurements, expected in [
        (lambda: qml.probs(["b", "a"]), np.kron(b, a)),
        (lambda: (qml.expval(qml.Z("a")), qml.sample(wires="b")), b),
        (qml.probs, np.kron(a, b)),
        (qml.state, np.kron(a, b)),
    ]:
        for circuit in twins(returning(measurements)):
            np.testing.assert_allclose(engine.probabilities([[0.3]], circuit), [expected], atol=1e-6)
    for measurements in lambda: qml.probs(op=qml.X("a")), lambda: (qml.probs("a"), qml.probs("b")):
        circuit = returning(measurements).bind(0.5)
        np.testing.assert_allclose(engine.probabilities([[0.3]], circuit, [1]), [b], atol=1e-6)
        with pytest.raises(InvalidInputError, match="give qubits"):
            engine.sample([[0.3]], circuit, 5)


def stored_sample():
    """What data/circuit-imported.pickle holds."""
    return returning(lambda: (qml.expval(qml.X("a")), qml.probs("b"))), list(np.cumsum(features(3)))


def test_a_stored_import_and_formulas_that_share_nodes_open_whole():
    circuit, sums = pickle.loads((Path(__file__).parents[1] / "data" / "circuit-imported.pickle").read_bytes())
    assert (circuit.observables, repr(sums)) == ([{"X0": 1}], "[x[0], x[0] + x[1], x[0] + x[1] + x[2]]")
    assert (circuit, sums) == stored_sample()


def test_the_observables_of_version_2_open_as_words(engine):
    """It was imported from RY(inputs[0], 0), CNOT([0, 1]) and RX(0.4, 2)."""
    circuit = pickle.loads((Path(__file__).parents[1] / "data" / "circuit-imported-v2.pickle").read_bytes())
    assert circuit.observables == [{"X0 X1": 0.5, "Y2": -1, "I": 2}, {"Z1 Y2": 1}]
    expected = [0.5 * np.sin(0.3) + np.sin(0.4) + 2, -np.cos(0.3) * np.sin(0.4)]
    np.testing.assert_allclose(engine.expectation([[0.3]], circuit), [expected], atol=1e-6)


@pytest.mark.parametrize("name", ["default.qubit", "default.mixed", "lightning.qubit", "qdp"])
def test_a_device_that_changes_the_circuit_is_refused(name):
    def function(inputs):
        return qml.RX(0.5, 0) and qml.expval(qml.Z(0))

    exact = qml.device(name, wires=1)
    assert expectation(qml.QNode(function, exact)) == pytest.approx(0.877583, abs=1e-6)
    for device in (
        qml.transforms.undo_swaps(exact),
        qml.device("qdp", trajectories=10),
        qml.device("null.qubit"),
        qml.device("default.qutrit", wires=1),
    ):
        with pytest.raises(InvalidInputError, match=r"device may add noise.*qnode\.func"):
            Circuit.from_pennylane(qml.QNode(function, device), 0)


@pytest.mark.parametrize("seed", range(20))
def test_an_evolution_is_imported_if_and_only_if_its_words_commute(seed):
    rng = np.random.default_rng(seed)
    texts = ["".join(rng.choice(list("IXYZ"), 4)) for _ in range(200)]
    words = []
    for word in (qml.pauli.PauliWord(dict(enumerate(text))) for text in texts):
        if word not in words and all(word.commutes_with(other) for other in words):
            words.append(word)
    if seed % 2:
        words.append(qml.pauli.PauliWord({rng.choice(list(words[0])).item(): "XYZ"[seed % 3]}))
    hamiltonian = qml.pauli.PauliSentence(dict.fromkeys(words, 0.3)).operation()
    if all(a.commutes_with(b) for a in words for b in words):
        assert_imported(lambda x: qml.evolve(hamiltonian, x[0]))
    else:
        with pytest.raises(InvalidInputError, match="neither a decomposition"):
            Circuit.from_pennylane(lambda x: qml.evolve(hamiltonian, x[0]), 1)


def test_a_whole_power_may_be_a_float():
    assert_imported(lambda x: qml.pow(qml.PhaseShift(9 * x[0], 0), 2.0))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: qml.pauli_measure("XY", [0, 1]), "gate 0, PauliMeasure: .*one wire at a time"),
        (lambda x: qml.QubitDensityMatrix(np.diag(x), 0), "gate 0, QubitDensityMatrix: .*must be constants"),
        (lambda x: qml.RX(x[0], 0) if x[0] > 0 else None, r"cannot branch on x\[0\]"),
        (lambda x: qml.X(0) if x[0] == x[1] else None, r"cannot branch on x\[0\]"),
        (lambda x: qml.pow(qml.PhaseShift(x[0], 0), 0.5), "gate 0, .*fractional power"),
        (lambda x: qml.SelectPauliRot(x, [0], 1, "Y"), "gate 0, SelectPauliRot: .*without values"),
        (lambda x: qml.DiagonalQubitUnitary(np.exp(1j * x), 0), "is complex"),
        (lambda x: qml.RX(x, 0), r"gate 0, RX: .*array of the shape \(2,\)"),
        (lambda x: qml.X(7), "wire 7 is not one of the circuit's"),
        (lambda x: qml.QubitUnitary(np.ones((2, 2)), 0), "gate 0, QubitUnitary: .*not unitary"),
        (lambda x: qml.evolve(qml.X(0) + qml.Z(0), x[0]), "gate 0, Evolution: .*neither a decomposition"),
        (lambda x: qml.BasisEmbedding(x[::-1], [0, 1]), "whole row"),
        (lambda x: qml.StatePrep([1, 1], [0]), "norm 1"),
        (lambda x: qml.AmplitudeEmbedding(x, [0, 1]), "takes 4 values"),
        (lambda x: qml.BasisEmbedding(x, [0, 1]), "all the wires"),
        (lambda x: (qml.H(0), qml.AmplitudeEmbedding(x, [0])), "before all gates"),
        (lambda x: qml.expval(1j * qml.X(0)), "observable 0: .*complex coefficient"),
        (lambda x: qml.expval(qml.X(0) @ qml.Y(0)), "not Hermitian"),
        (lambda x: qml.expval(x[0] * qml.X(0)), "constant real number"),
        (qml.transforms.cancel_inverses(qml.QNode(lambda x: qml.state(), qml.device("default.qubit"))), "transforms"),
    ],
)
def test_what_cannot_be_imported_is_refused(function, message):
    with pytest.raises(InvalidInputError, match=message):
        Circuit.from_pennylane(function, 2, wires=3)
