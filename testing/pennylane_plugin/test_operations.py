"""The device's states against `default.qubit`'s, with the global phase, and its cache of plans."""

import numpy as np
import pytest
import scipy.sparse
import torch

from qumat_qdp import Circuit, InvalidInputError

qml = pytest.importorskip("pennylane")

from circuits.test_pennylane import FIXED_SIZE, OTHERS, TEMPLATES, WIRES  # noqa: E402
from pennylane_plugin.support import (  # noqa: E402
    U1,
    U2,
    U5,
    assert_agree,
    assert_gradients_agree,
    assert_same,
    mixed_qnodes,
    qnodes,
    scramble,
    value_and_gradients,
    value_and_slopes,
)
from qumat_qdp.pennylane import TorchLayer  # noqa: E402
from qumat_qdp.pennylane._plans import circuit_of  # noqa: E402

X = np.array([0.3, 0.8, -1.1, 0.45])
BATCH = np.array([X, X[::-1] / 2, X**2])


def state_after(gates, scrambled=True):
    def function(*arguments):
        if scrambled:
            scramble()
        gates(*arguments)
        return qml.state()

    return function


@pytest.mark.parametrize("name", FIXED_SIZE.split())
def test_each_standard_gate_plain_batched_inverted_and_controlled(name):
    kind = getattr(qml, name)
    count = kind.num_params if isinstance(kind.num_params, int) else 0

    def gate(x):
        return kind(*[x[..., k] for k in range(count)], wires=WIRES[: kind.num_wires])

    def gates(x):
        gate(X), gate(x), qml.ctrl(qml.adjoint(gate), WIRES[-1], control_values=[0])(X)

    assert_agree(state_after(gates), BATCH, wires=5)


class Turn(qml.operation.Operation):
    """Its axis is in an attribute, which PennyLane's hash, equality and pytree know nothing of."""

    def __init__(self, angle, wires, axis="X"):
        super().__init__(angle, wires=wires)
        self.axis = axis

    def decomposition(self):
        return [qml.PauliRot(self.data[0], self.axis, self.wires), qml.S(self.wires)]


class Generated(qml.operation.Operation):
    def generator(self):
        return 0.3 * qml.Y(self.wires[0]) @ qml.X(self.wires[1])

    @staticmethod
    def compute_matrix(angle):
        word = qml.math.convert_like(np.kron(qml.Y.compute_matrix(), qml.X.compute_matrix()), angle)
        return qml.math.cos(0.3 * angle) * (word @ word) + 1j * qml.math.sin(0.3 * angle) * word


CASES = OTHERS | {
    "a user's gate": lambda x: qml.ctrl(qml.adjoint(Turn(x[2], 1, "Y")), [4, 2], [1, 0]),
    "a user's generator": lambda x: Generated(x[0], [3, 1]),
    "CommutingEvolution": lambda x: qml.CommutingEvolution(qml.X(0) @ qml.Y(1) - 2 * qml.Y(0) @ qml.X(1), x[0]),
    "ControlledSequence": lambda x: qml.ControlledSequence(qml.RX(x[0], 3), [0, 1, 2]),
    "FermionicDoubleExcitation": lambda x: qml.FermionicDoubleExcitation(x[0], [0, 1], [2, 3, 4]),
    "Select": lambda x: qml.Select([qml.RX(x[0], 2), qml.CRY(x[1], [3, 4]), qml.H(4)], [1, 0]),
    "SelectPauliRot": lambda x: qml.SelectPauliRot(x, [0, 3], 1, "Y"),
    "Reflection": lambda x: qml.Reflection(qml.RY(x[0], 1) @ qml.H(2), x[1]),
    "change_op_basis": lambda x: qml.change_op_basis(qml.RY(x[0], 1), qml.CRZ(x[1], [1, 2])),
    "a projector as the generator": lambda x: qml.evolve(qml.Projector([1, 0], [3, 1]), x[0]),
    "a fractional power": lambda x: qml.pow(qml.RX(x[0], 0), 0.5),
}
CONSTANT_CASES = {
    "a later BasisState": lambda x: qml.BasisState(np.array([1, 0, 1]), [4, 0, 2]),
    "a later StatePrep": lambda x: qml.adjoint(qml.StatePrep(U2[0], [3, 1])),
    "a large angle's root": lambda x: qml.pow(qml.PhaseShift(5.0, 0), 0.5),
    "terms that do not commute": lambda x: qml.evolve(qml.X(0) + qml.Z(0) @ qml.Y(2), x[0]),
    "SpecialUnitary": lambda x: qml.SpecialUnitary(x[:3], 2),
    "BlockEncode": lambda x: qml.BlockEncode(x.reshape(2, 2) / 2, [1, 3]),
    "a sparse matrix": lambda x: qml.QubitUnitary(scipy.sparse.csr_matrix(U2), [4, 1]),
    "a matrix with many controls": lambda x: qml.ctrl(qml.QubitUnitary(U2, [4, 1]), [0, 2, 3]),
    "whole numbers": lambda x: (qml.RX(1, 0), qml.AngleEmbedding([1, 2], [3, 1]), qml.RY(np.array([1, 2]), 2)),
    "a batch of matrices": lambda x: (qml.QubitUnitary(np.array([U1, U1 @ U1]), 3), qml.RX(x[:2], 3)),
    "a batch of times": lambda x: (qml.evolve(qml.X(0) @ qml.Y(1), x), qml.exp(qml.Z(2), 1j * x)),
    "a batch of general times": lambda x: qml.evolve(qml.X(0) + qml.Z(0), x),
    "a batched product": lambda x: qml.RX(x, 0) @ qml.CRY(0.4, [0, 1]),
    "Adder": lambda x: qml.Adder(3, [2, 0, 4]),
    "QuantumPhaseEstimation": lambda x: qml.QuantumPhaseEstimation(U1, [4], [0, 1, 2]),
}


@pytest.mark.parametrize("name", CASES | CONSTANT_CASES)
def test_other_operations(name):
    assert_agree(state_after((CASES | CONSTANT_CASES)[name]), X, wires=5)


FIXED = "no effect, MultiControlledX, QubitUnitary, ControlledQubitUnitary, DiagonalQubitUnitary, QFT, Permute"


@pytest.mark.parametrize("name", sorted(CASES.keys() - {*FIXED.split(", "), "GroverOperator", "arithmetic"}))
def test_their_gradients(name):
    ours, theirs = qnodes(state_after(CASES[name]), 5)
    # torch has no reversed slices.
    interface = "autograd" if name == "AngleEmbedding" else "torch"
    assert_same(value_and_gradients(interface, ours, X), value_and_slopes(theirs, X), 1e-7)


@pytest.mark.parametrize(
    "gates",
    [
        lambda: qml.QubitUnitary(U5, WIRES),
        lambda: (qml.QubitUnitary(np.round(U1, 4), 0), qml.StatePrep(U2[0], [3, 1])),
        lambda: qml.ctrl(qml.adjoint(qml.QubitUnitary(np.round([U2, U2 @ U2], 4), [3, 0])), [4, 1], [1, 0]),
        lambda: qml.evolve(sum(qml.X(k) @ qml.Z(k + 1) for k in range(4)) + qml.Z(0), 0.3),
        lambda: qml.QubitUnitary(np.round(U2, 4), [3, 1]),
        lambda: qml.exp(qml.X(0) + qml.Z(1), -0.3),
        lambda: qml.ctrl(qml.adjoint(qml.QubitUnitary(np.array([U2, U2 @ U2]), [3, 0])), [4, 1], [1, 0]),
    ],
)
def test_a_matrix_that_is_wide_or_not_unitary(gates, backend):
    assert_agree(state_after(lambda: (gates(), scramble())), wires=5, backend=backend)


OCCUPIED = np.array([1, 1, 0, 0])
ALL_TEMPLATES = TEMPLATES | {
    "AllSinglesDoubles": (lambda x, w: qml.AllSinglesDoubles(w, range(4), OCCUPIED, [[0, 2]], [[0, 1, 2, 3]]), 2),
    "GateFabric": (lambda x, w: qml.GateFabric(w, range(4), OCCUPIED, include_pi=True), (2, 1, 2)),
    "ParticleConservingU1": (lambda x, w: qml.ParticleConservingU1(w, range(4), OCCUPIED), (1, 3, 2)),
    "ParticleConservingU2": (lambda x, w: qml.ParticleConservingU2(w, range(4), OCCUPIED), (1, 7)),
    "UCCSD": (lambda x, w: qml.UCCSD(w, range(4), [[0, 1, 2]], [[[0, 1], [2, 3]]], OCCUPIED), 2),
    "kUpCCGSD": (lambda x, w: qml.kUpCCGSD(w, range(4), 1, 0, OCCUPIED), (1, 6)),
}


@pytest.mark.parametrize("name", ALL_TEMPLATES)
def test_templates(name):
    gates, shape = ALL_TEMPLATES[name]
    assert_agree(state_after(gates), X, np.random.default_rng(1).uniform(-2, 2, () if shape == 1 else shape), wires=5)


@pytest.mark.parametrize("rows", [1, 3])
def test_batched_templates_stay_whole_and_are_planned_once(rows, backend, monkeypatch):
    def function(x, w):
        qml.AngleEmbedding(x, range(4), "Y")
        qml.IQPEmbedding(x, range(4))
        qml.StronglyEntanglingLayers(w, range(4))
        qml.StronglyEntanglingLayers(x[:, None, :, None] * w, range(4))
        qml.QAOAEmbedding(x, w.reshape(-1, 8), range(4))
        return qml.expval(qml.Z(0)), qml.probs([2, 1])

    ours, theirs = qnodes(function, 4, backend)
    x, w = BATCH[:rows], np.random.default_rng(2).normal(size=(2, 4, 3))
    assert_same(ours(x, w), theirs(x, w))
    expected, misses = theirs(BATCH[1:], w + 1), circuit_of.cache_info().misses
    monkeypatch.setattr(qml.operation.Operator, "decomposition", None)
    assert_same(ours(BATCH[1:], w + 1), expected)
    assert circuit_of.cache_info().misses == misses


def test_a_batch_of_one_keeps_its_axis():
    ours, _ = qnodes(lambda: (qml.H(0), qml.PhaseShift([0.5], 0)) and qml.expval(qml.X(0)))
    assert_same(ours(), np.cos([0.5]))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda: qml.AmplitudeEmbedding(np.arange(8), [2, 0, 1], normalize=True),
        lambda: qml.AmplitudeEmbedding(BATCH[:, :3], [1, 2, 0], pad_with=0.5),
        lambda: qml.StatePrep(U2[:3], [2, 0]),
        lambda: qml.StatePrep(U2[:1], [1, 2]),
        lambda: qml.StatePrep([0, 1], [1]),
        lambda: qml.StatePrep(2 * U1[0], [1]),
        lambda: qml.StatePrep(scipy.sparse.csr_matrix(U2[:1]), [2, 0]),
        lambda: qml.BasisEmbedding(6, [1, 2, 0]),
        lambda: qml.BasisState([1, 0], [2, 1]),
        lambda: qml.CosineWindow([2, 1]),
    ],
)
def test_state_preparations(prepare, backend):
    def function(is_batched):
        rows = prepare().batch_size or 2
        if is_batched:
            qml.RX(np.linspace(0.2, 1, rows), 1)
        if is_batched == "matrices":
            qml.QubitUnitary(qml.RY.compute_matrix(np.arange(rows) + 0.5), 2)
        scramble(range(3))
        return qml.state(), qml.expval(qml.Y(1)), qml.probs([2])

    for is_batched in False, "angles", "matrices":
        assert_agree(function, is_batched, wires=3, backend=backend)


@pytest.mark.parametrize("labels", [[1, 0, 2], [2, 0, 5], ["b", 0, "a"]], ids=str)
@pytest.mark.parametrize("on_device", [False, True])
def test_wire_labels_and_their_order(labels, on_device):
    def function():
        qml.AngleEmbedding(X[:2], labels[:2]), qml.CNOT(labels[:2])
        return qml.state(), qml.probs(), qml.probs(labels[::-1]), qml.expval(qml.Y(labels[1]) @ qml.Z(labels[2]))

    assert_agree(function, wires=["spare", *labels[::-1]] if on_device else None)


def test_wires_that_nothing_uses_are_not_simulated():
    assert_agree(lambda: qml.RX(0.3, 70) and qml.expval(qml.Y(70) + qml.Z(3)), wires=100)
    assert_agree(lambda: qml.expval(2 * qml.I()), wires=100)
    with pytest.raises(qml.exceptions.WireError, match=r"lacks: \{7"):
        qnodes(lambda: qml.expval(qml.Z(7)), 2)[0]()


def test_allocated_wires():
    def function():
        qml.RY(0.7, 0)
        with qml.allocate(1, restored=True) as (spare,):
            qml.CNOT([0, spare]), qml.CRX(0.5, [spare, 1]), qml.CNOT([0, spare])
        return qml.probs([0, 1])

    assert_agree(function, wires=3)


def in_place(array):
    """A function that gives the same array each time, with the values scaled."""
    buffer = array * 1

    def scaled(factor):
        buffer[...] = array * factor
        return buffer

    return scaled


MATRIX, TENSOR = in_place(U2), in_place(torch.tensor(U2))
CHANGES = {
    "wires": lambda k: qml.CRX(0.4, [k, 2]),
    "rotation": lambda k: qml.AngleEmbedding(X, range(4), "XY"[k]),
    "ranges": lambda k: qml.StronglyEntanglingLayers(BATCH.reshape(1, 4, 3), range(4), [k + 1]),
    "imprimitive": lambda k: qml.StronglyEntanglingLayers(np.ones((1, 2, 3)), [0, 1], None, [qml.CZ, qml.CY][k]),
    "pattern": lambda k: qml.IQPEmbedding(X, range(4), pattern=[[k, 3]]),
    "seed": lambda k: qml.RandomLayers(BATCH, range(4), seed=k),
    "shape": lambda k: qml.BasicEntanglerLayers(BATCH[: k + 1], range(4)),
    "word": lambda k: qml.PauliRot(0.4, ["XY", "YX"][k], [0, 1]),
    "control values": lambda k: qml.ctrl(qml.RX(0.4, 0), [1, 2], [k, 1]),
    "power": lambda k: qml.pow(qml.RX(0.4, 0), k - 2),
    "bits": lambda k: qml.BasisState([k, 1], [0, 1]),
    "a matrix in place": lambda k: qml.QubitUnitary(MATRIX(np.exp(1e-9j * k)), [0, 1]),
    "a tensor in place": lambda k: qml.QubitUnitary(TENSOR(np.exp(1e-9j * k)), [0, 1]),
    "a coefficient": lambda k: qml.evolve((1 + 1e-9 * k) * qml.X(0) + qml.Z(1), 0.5),
    "an operator's coefficient": lambda k: qml.ApproxTimeEvolution((1 + 1e-9 * k) * qml.X(0) + qml.Z(0), 0.5, 1),
    "an attribute": lambda k: Turn(0.4, 0, "XY"[k]),
    "a closure": lambda k: qml.MPS(range(2), 2, lambda weights, wires: qml.CRX(weights[0] + k, wires), 1, [[0.2]]),
    "a whole turn": lambda k: qml.RX(0.4 + 2 * np.pi * k, 0),
}


@pytest.mark.parametrize("name", CHANGES)
def test_no_plan_is_stale(name):
    ours, theirs = qnodes(state_after(CHANGES[name]), 5)
    assert np.abs(np.asarray(theirs(0)) - np.asarray(theirs(1))).max() > 1e-11
    for k in 0, 1, 0:
        assert_same(ours(k), theirs(k), 1e-13)


def test_a_new_circuit_of_known_operations_decomposes_none(backend, monkeypatch):
    def function(x, wires):
        a, b, c, d, e = wires
        scramble([2, "a", 0, 1, "b"])
        qml.DoubleExcitation(x[0], [a, b, c, d]), qml.adjoint(qml.CRot(*x[1:], [e, a])), qml.SISWAP([d, b])
        qml.ctrl(qml.adjoint(qml.OrbitalRotation(x[2], [d, e, a, b])), c, control_values=0), qml.U2(x[3], x[0], c)
        qml.PauliRot(x[1], "XIYZX", wires), qml.PauliRot(x[2], "YZ", [c, a]), qml.PauliRot(x[3], "ZY", [c, e])
        qml.ctrl(qml.PauliRot(x[0], "II", [a, b]), e), qml.MultiRZ(x[3], [e, b, c]), qml.CPhaseShift01(x[1], [b, a])
        return qml.state()

    orders = [[0, 1, 2, "a", "b"], ["b", 2, "a", 1, 0], [1, "a", "b", 0, 2]]
    ours, theirs = qnodes(function, orders[0], backend)
    expected = [value_and_gradients("torch", lambda x, wires=wires: theirs(x, wires), X) for wires in orders]
    for wires, exact in zip(orders, expected, strict=True):
        assert_same(value_and_gradients("torch", lambda x, wires=wires: ours(x, wires), X, device=backend), exact)
        monkeypatch.setattr("qumat_qdp._circuits.from_pennylane.Reader.parts_of", None)


@pytest.mark.parametrize("name", ["RY", "CRot", "U2", "SISWAP", "IsingXY", "OrbitalRotation", "FermionicSWAP"])
def test_a_known_operation_that_is_inverted_controlled_and_conditional(name, backend):
    kind = getattr(qml, name)

    def function(x):
        def gate():
            kind(*[x[k] for k in range(kind.num_params)], wires=[3, 1, 4, 2][: kind.num_wires])

        scramble(range(6))
        outcome = qml.measure(5)
        qml.cond(outcome, qml.ctrl(qml.adjoint(gate), 0, control_values=[0]), gate)()
        qml.RX(x[0], 3), qml.H(0)
        return qml.probs(range(5))

    assert_gradients_agree("torch", function, X, backend=backend)


@pytest.mark.parametrize("gate", [qml.SingleExcitation, qml.DoubleExcitation, qml.IsingXY])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_an_exchange_is_one_rotation_on_a_state_vector(gate, is_noisy, backend, monkeypatch):
    def function(inputs):
        scramble(), gate(inputs[..., 0], [3, 0, 4, 1][: gate.num_wires])
        if is_noisy:
            qml.BitFlip(0.0, 0)
        return [qml.expval(qml.X(3) @ qml.Y(0)), qml.expval(qml.Z(0) + qml.X(1) @ qml.Y(4))]

    def counted(builder):
        counts.append(len(builder.core))
        return hold(builder)

    hold, counts = Circuit._holding, []
    monkeypatch.setattr(Circuit, "_holding", counted)
    circuit_of.cache_clear()
    (ours, _), (_, theirs) = qnodes(function, 5, backend), mixed_qnodes(function, 5)
    expected = value_and_gradients("torch", lambda x: torch.stack(theirs(x), 1), BATCH)
    count = len(gate(0.1, range(gate.num_wires)).decomposition()) + 1 if is_noisy else 2 * gate.num_wires - 1
    for call in lambda x: torch.stack(ours(x), 1), TorchLayer(ours, {}):
        counts.clear()
        assert_same(value_and_gradients("torch", call, BATCH, device=backend), expected)
        assert counts[-1] == 10 + count


def test_random_layers_without_a_seed_differ_at_each_call():
    ours, _ = qnodes(state_after(lambda: qml.RandomLayers(np.ones((3, 8)), range(5), seed=None)), 5)
    assert not np.allclose(ours(), ours())


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        (lambda: qml.pauli_measure("XY", [0, 1]), "PauliMeasure: .*one wire at a time"),
        (lambda: qml.GlobalPhase(1j), "real number"),
        (lambda: qml.QubitUnitary(np.ones((32, 32)), range(5)), "QubitUnitary: .*not unitary"),
        (lambda: qml.TShift(0), "does not act on qubits"),
        (lambda: qml.QubitUnitary(np.ones((2, 2)), 0), "QubitUnitary: .*not unitary"),
        (lambda: qml.Displacement(0.1, 0.2, 0), "Displacement: it has neither a decomposition"),
        (lambda: qml.RX(np.ones((2, 2)), 0), r"RX: .*shape \(2, 2\)"),
        (lambda: qml.RX(0.5j, 0), "real number"),
        (lambda: qml.RX([0.5j, 1], 0), "real|complex"),
        (lambda: qml.RX(np.nan, 0), "finite"),
        (lambda: (qml.RX([1, 2], 0), qml.RY([1, 2, 3], 0)), r"batch sizes .*\[2, 3\]"),
    ],
)
@pytest.mark.parametrize("shots", [None, 10])
def test_what_the_device_cannot_run_is_refused(gates, message, shots):
    ours, _ = qnodes(lambda: (gates(), qml.expval(qml.Z(0)))[1], 2, shots=shots)
    with pytest.raises(InvalidInputError, match=message):
        ours()


def test_commuting_terms_are_not_compared_in_pairs(monkeypatch):
    bits = (np.arange(1, 1001)[:, None] >> np.arange(10) & 1).astype(bool)
    factors = np.sin(np.arange(1000))
    words = [qml.pauli.PauliWord(dict.fromkeys(np.flatnonzero(row).tolist(), "Z")) for row in bits]
    hamiltonian = qml.pauli.PauliSentence(zip(words, factors, strict=True)).operation()
    monkeypatch.setattr(qml.pauli.PauliWord, "commutes_with", None)
    ours, _ = qnodes(lambda: (qml.H(0), qml.evolve(hamiltonian, 0.3)) and qml.expval(qml.X(0)), 10)
    assert_same(ours(), np.cos(0.6 * factors[bits[:, 0]].sum()))
