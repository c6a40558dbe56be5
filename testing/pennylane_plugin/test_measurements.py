"""The device's exact measurements, against `default.qubit`'s."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch

from qumat_qdp import InvalidInputError, QdpError, is_cuda_available

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import HERMITIAN, U1, assert_agree, assert_same, qnodes, scramble  # noqa: E402

WIRES = ["c", 0, "a", 3]
ANGLES = [0.4, np.array([0.4]), np.array([0.4, -1.2, 2])]
WORDS = [
    qml.pauli.string_to_pauli_word(f"{a}{b}{c}Z", dict(zip(WIRES, range(4), strict=True)))
    for a in "IXYZ"
    for b in "IXYZ"
    for c in "IXYZ"
]
OBSERVABLES = {
    "Pauli": lambda: qml.Y("a"),
    "Hadamard": lambda: qml.H(0) @ qml.X(3),
    "Hamiltonian": lambda: qml.Hamiltonian([0.5, 2, -0.25], [qml.Z(0) @ qml.X("c"), qml.I(3), qml.Y(0)]),
    "a long sum": lambda: qml.dot(np.sin(np.arange(65)), [*WORDS, qml.X(3)]),
    "a power": lambda: qml.pow(qml.X(0) + qml.Z("c"), 2),
    "Hermitian": lambda: qml.Hermitian(HERMITIAN, [3, "c"]),
    "bits": lambda: qml.Projector([1, 0, 0], [3, "c", 0]),
    "a state": lambda: qml.Projector(U1[0], ["a"]),
    "a mixture": lambda: qml.Projector([1], [3]) @ qml.H(0) - 2 * qml.Hermitian(HERMITIAN, [0, "a"]) + qml.X("c"),
    "sparse": lambda: qml.SparseHamiltonian(scipy.sparse.csr_matrix(HERMITIAN), [3, "c"]),
}


def measured(measurements, wires=WIRES):
    def function(angle):
        scramble(wires)
        qml.RY(angle, wires[1]), qml.CNOT(wires[1:3])
        return measurements()

    return function


@pytest.mark.parametrize("name", OBSERVABLES)
@pytest.mark.parametrize("to_array", [np.asarray, torch.from_numpy])
def test_expval_and_var_of_any_observable(name, to_array, backend):
    make = OBSERVABLES[name]
    ours, _ = qnodes(measured(lambda: (qml.expval(make()), qml.var(make()))), WIRES, backend)
    matrix = make().sparse_matrix(WIRES).toarray() if name == "sparse" else qml.matrix(make(), WIRES)
    for angle in ANGLES:
        states = qnodes(measured(qml.state), WIRES)[1](angle)
        mean, square = (np.einsum("...i,ij,...j", states.conj(), m, states).real for m in (matrix, matrix @ matrix))
        assert_same(ours(to_array(np.asarray(angle))), (mean, square - mean**2))


@pytest.mark.parametrize("angle", ANGLES, ids=["no batch", "one row", "three rows"])
def test_the_other_exact_measurements(angle, backend):
    def measurements():
        return {
            "probs": [qml.probs(), qml.probs([3, "c"]), qml.probs(op=qml.X("a") @ qml.Y(0))],
            "state": qml.state(),
            "reduced": (qml.density_matrix(["a", "c"]), qml.purity([0]), qml.vn_entropy([3, 0], log_base=2)),
            "shared": qml.mutual_info([0], ["a"]),
            "words": [qml.expval(qml.Z(3)), qml.var(qml.X(0)), qml.expval(qml.Z(3))],
        }

    assert_agree(measured(measurements), angle, wires=WIRES, backend=backend)


def test_known_faults_of_other_simulators():
    def value(gates, measurement, wires=None):
        return qnodes(lambda: (gates(), measurement())[1], wires)[0]()

    phase = value(lambda: (qml.H(0), qml.ctrl(qml.GlobalPhase(0.7), 0)), lambda: qml.expval(qml.Y(0)))
    open_controls = value(lambda: (qml.X(1), qml.ctrl(qml.X(2), [0, 1], [1, 0])), lambda: qml.expval(qml.Z(2)))
    word = value(lambda: (qml.RY(0.4, 0), qml.RY(1.1, 1)), lambda: qml.expval(qml.pauli.string_to_pauli_word("XZ")))
    matrix = value(lambda: (qml.X(0), qml.QubitUnitary(np.eye(4)[[0, 1, 3, 2]], [0, 1])), lambda: qml.expval(qml.Z(1)))
    assert [phase, open_controls, word, matrix] == pytest.approx([-0.644218, 1, 0.176639, -1], abs=1e-6)
    ordered = value(lambda: (qml.RY(np.pi / 3, "a"), qml.X("b")), lambda: qml.probs(["b", "c", "a"]), ["c", "a", "b"])
    assert_same(ordered, np.array([0, 0, 0, 0, 0.75, 0.25, 0, 0]))


def test_a_changed_observable_is_read_anew():
    for factor in 1, 1 + 1e-9, -2:
        observables = [factor * qml.X(0) + qml.Z(3), qml.Hermitian(factor * HERMITIAN, [0, 3])]
        assert_agree(measured(lambda all_=observables: [*map(qml.expval, all_)]), 0.3, wires=WIRES, atol=1e-13)
    coefficients = torch.tensor([0.5, 2.0], dtype=torch.float64)
    hamiltonian = qml.Hamiltonian(coefficients, [qml.X(0), qml.Z(3)])
    ours, theirs = qnodes(measured(lambda: qml.expval(hamiltonian)), WIRES)
    before = ours(0.3)
    coefficients *= 2
    assert_same([ours(0.3), theirs(0.3)], [2 * before] * 2)


def test_batched_coefficients_and_an_empty_batch(backend):
    def function(x, factors):
        qml.AngleEmbedding(x, [0, 1])
        return qml.expval(qml.s_prod(factors, qml.Z(0)) + qml.Y(1))

    ours, _ = qnodes(function, 2, backend)
    x, factors = np.arange(6.0).reshape(3, 2), np.array([2, -1, 0.5])
    assert_same(ours(x, factors), factors * np.cos(x[:, 0]) - np.sin(x[:, 1]))
    assert ours(torch.tensor(x[:0], device=backend), 2.0).shape == (0,)
    with pytest.raises(InvalidInputError, match="no rows"):
        ours(x[:0], 2.0)


def test_single_precision(backend):
    function = measured(lambda: (qml.state(), qml.expval(qml.Z(0)), qml.var(qml.Hermitian(HERMITIAN, [0, 3]))))
    ours, theirs = qnodes(function, WIRES, backend, "float32")
    for angle in ANGLES[2], torch.tensor(ANGLES[2], device=backend):
        results = ours(angle)
        assert_same(results, theirs(ANGLES[2]), 1e-5)
        assert [str(result.dtype).removeprefix("torch.") for result in results[:2]] == ["complex64", "float32"]


def test_snapshots_and_the_tracker():
    def function():
        qml.RX(0.3, 0), qml.Snapshot("early"), qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    ours, theirs = qnodes(function, 2)
    with qml.Tracker(ours.device) as tracker:
        ours()
    assert tracker.totals["executions"] == 1
    assert_same(qml.snapshots(ours)(), qml.snapshots(theirs)())


@pytest.mark.parametrize("wires", [None, [2, 3, 0, 1]])
@pytest.mark.parametrize("shots", [None, 10**5])
def test_snapshots_of_each_kind(wires, shots):
    def function(x):
        qml.RX(x, 0), qml.Snapshot(), qml.Snapshot("z", qml.expval(qml.Z(0))), qml.CNOT([0, 1])
        (
            qml.Snapshot("z", qml.expval(qml.Z(1))),
            qml.H(1),
            qml.Snapshot("z", qml.probs([1]), shots=10**5),
            qml.Snapshot(),
        )
        return qml.expval(qml.Z(2))

    ours, theirs = (qml.snapshots(qnode)(0.9) for qnode in qnodes(function, wires, shots=shots))
    assert_same(ours, theirs, 0.015)
    exact = ours.keys() - {"z"}
    assert_same([ours[tag] for tag in exact], [theirs[tag] for tag in exact])
    assert shots or ours["z"][:2] == pytest.approx(theirs["z"][:2], abs=1e-11)


@pytest.mark.parametrize(
    ("measurement", "shots", "error", "message"),
    [
        (qml.state, 10, qml.exceptions.DeviceError, "not accepted with finite shots"),
        (qml.sample, None, qml.exceptions.DeviceError, "not accepted for analytic"),
        (lambda: qml.expval(qml.X(0) @ qml.Y(0)), None, InvalidInputError, "measurement 0: it is not Hermitian"),
    ],
)
def test_a_measurement_that_has_no_value_is_refused(measurement, shots, error, message):
    with pytest.raises(error, match=message):
        qnodes(measurement, 2, shots=shots)[0]()


@pytest.mark.parametrize(
    "argument",
    [
        {"precision": "half"},
        {"backend": "tpu"},
        {"seed": -1},
        {"seed": "x"},
        {"max_workers": 0},
        {"readout_prob": 1.5},
        {"readout_prob": "0.1"},
        {"trajectories": 0},
        {"c_dtype": np.float32},
        {"c_dtype": np.complex128, "precision": "float32"},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused(argument):
    with pytest.raises(InvalidInputError, match=next(iter(argument))):
        qml.device("qdp", **argument)


@pytest.mark.skipif(is_cuda_available(), reason="there is a GPU")
def test_a_missing_gpu_is_refused_at_once():
    with pytest.raises(QdpError):
        qml.device("qdp", backend="cuda")


def test_a_stored_device_gives_what_it_gave():
    """The sample is `qml.device("qdp", WIRES, "float32", "cpu", seed=11)`, in format version 2."""
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "pennylane-device-v2.pickle").read_bytes())
    fresh = qml.device("qdp", WIRES, "float32", "cpu", seed=11)
    expected = qml.QNode(measured(qml.sample), fresh, shots=20)(0.3)
    for device in copy.deepcopy(stored), pickle.loads(pickle.dumps(stored)), stored:
        assert_same(qml.QNode(measured(qml.sample), device, shots=20)(0.3), expected)
        assert qml.QNode(qml.state, device)().dtype == np.complex64
    assert b"pennylane._" not in pickle.dumps(fresh)


def test_the_device_needs_no_torch():
    program = """
import sys
import pennylane as qml
qnode = qml.QNode(lambda x: qml.RX(x, 0) and qml.expval(qml.Z(0)), qml.device("qdp", backend="cpu"))
print(qml.grad(qnode)(qml.numpy.array(0.5)))
assert not {"torch", "qumat_qdp.jax"} & sys.modules.keys()
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(-np.sin(0.5))
