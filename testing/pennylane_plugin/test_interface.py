"""What a program sees of the device besides values: arguments, types, copies and the methods of `Device`."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import HERMITIAN, assert_same, qnodes  # noqa: E402
from qumat_qdp import Circuit  # noqa: E402

MEASUREMENTS = {
    "a word": lambda: qml.expval(qml.Z(0)),
    "a sum": lambda: qml.expval(qml.Hamiltonian(frozen([0.5, 2]), [qml.Z(0), qml.X(1)])),
    "a matrix": lambda: qml.expval(qml.Hermitian(frozen(HERMITIAN), [0, 1])),
    "bits": lambda: qml.expval(qml.Projector([1], [1])),
    "var": lambda: qml.var(qml.Z(0)),
    "probs": lambda: qml.probs([1]),
    "state": qml.state,
    "density_matrix": lambda: qml.density_matrix([0]),
}


def frozen(values):
    return qml.numpy.array(values, requires_grad=False)


@pytest.mark.parametrize("name", MEASUREMENTS)
@pytest.mark.parametrize("embed", [qml.AngleEmbedding, qml.AmplitudeEmbedding])
def test_a_loss_with_data_that_needs_no_gradient(name, embed):
    def function(w, x):
        embed(x, range(2 if embed is qml.AngleEmbedding else 1)), qml.RY(w, 0), qml.CRX(0.4, [0, 1])
        return MEASUREMENTS[name]()

    x, w = frozen([[0.6, 0.8]]), qml.numpy.array(0.3)

    def slope(qnode, y):
        return qml.grad(lambda w: qml.numpy.sum(qml.numpy.abs(y[0] - qnode(w, x[0])) ** 2))(w)

    def kinds(values):
        return [(type(value), value.dtype) for value in values]

    pair = qnodes(function, 2)
    # With these targets, `default.qubit` itself fails on some observables.
    assert_same(slope(pair[0], frozen([1.0])), slope(pair[1], [1.0]))
    ours, theirs = ([qnode(w, x[0]), qnode(w, x), qnode(frozen(0.3), x[0])] for qnode in pair)
    assert_same(ours, theirs)
    assert kinds(ours) == kinds(theirs)
    assert [value.requires_grad for value in ours] == [True, True, embed is qml.AngleEmbedding]


def test_plain_numbers_give_numpy_s_scalars():
    ours, _ = qnodes(lambda: qml.RX(0.3, 1) and [qml.expval(qml.Projector([1], [1])), qml.var(qml.Z(1))])
    assert [*map(type, ours())] == [np.float64] * 2


@pytest.mark.parametrize("gate", [qml.X, qml.H])
def test_amplitudes_in_single_precision_give_default_qubit_s_dtypes(gate):
    def function(x, w):
        qml.AmplitudeEmbedding(x, [0, 1], normalize=True), qml.StronglyEntanglingLayers(w, [0, 1]), gate(0)
        return qml.probs(), qml.state(), qml.expval(qml.Z(0))

    ours, theirs = (qnode(torch.arange(4.0), torch.ones(1, 2, 3)) for qnode in qnodes(function))
    assert_same(ours, theirs, 1e-6)
    assert [result.dtype for result in ours] == [result.dtype for result in theirs]


def rotated():
    return qml.RX(0.5, 0) and qml.state()


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ({"max_workers": 2, "shots": None, "seed": np.array([1, 2])}, np.complex128),
        ({"c_dtype": np.complex64, "batch_obs": True}, np.complex64),
        ({"c_dtype": np.complex128, "mcmc": True, "kernel_name": "Local", "num_burnin": 10}, np.complex128),
    ],
)
def test_the_arguments_of_default_qubit_and_lightning_qubit(arguments, dtype):
    state = qml.QNode(rotated, qml.device("qdp", wires=1, **arguments))()
    assert state.dtype == dtype
    assert_same(state, np.array([np.cos(0.25), -1j * np.sin(0.25)]), 1e-6)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_transformed_device_keeps_the_transform(duplicate):
    device = qml.noise.insert(qml.device("qdp", wires=1), qml.RX, 0.3)
    for qnode in qml.QNode(rotated, duplicate(device)), duplicate(qml.QNode(rotated, device)):
        assert_same(qnode(), np.array([np.cos(0.4), -1j * np.sin(0.4)]))


def tape_of(*measurements, trainable=(0, 2)):
    gates = [qml.RX(0.3, 0), qml.RY(0.9, 1), qml.CRY(0.7, [0, 1])]
    return qml.tape.QuantumScript(gates, measurements, trainable_params=trainable)


@pytest.mark.parametrize("trainable", [[2], [0, 2]], ids=str)
@pytest.mark.parametrize("count", [1, 2])
def test_the_methods_for_derivatives(count, trainable):
    tape = tape_of(*[qml.expval(qml.Z(1)), qml.expval(qml.X(1) @ qml.Y(0))][:count], trainable=trainable)
    tangents, cotangents = (0.5, -2.0)[: len(trainable)], (1.5, 0.25)[:count]

    def results(device):
        assert [device.supports_derivatives(), device.supports_jvp(), device.supports_vjp()] == [True] * 3
        return (
            device.compute_derivatives(tape),
            device.compute_jvp(tape, tangents),
            device.compute_vjp(tape, cotangents if count > 1 else cotangents[0]),
            device.execute_and_compute_derivatives([tape, tape]),
            device.execute_and_compute_jvp(tape, tangents),
            device.execute_and_compute_vjp([tape], [cotangents if count > 1 else cotangents[0]]),
        )

    assert_same(results(qml.device("qdp")), results(qml.device("default.qubit")))


def test_the_derivatives_of_arrays():
    tape, reference = tape_of(qml.probs([1]), qml.state()), qml.device("default.qubit")

    def moved(step):
        return reference.execute(tape.bind_new_parameters(tape.get_parameters() + step, tape.trainable_params))

    steps = 1e-6 * np.eye(2)
    expected = tuple(tuple((moved(step)[k] - moved(-step)[k]) / 2e-6 for step in steps) for k in range(2))
    device = qml.device("qdp")
    with qml.Tracker(device) as tracker:
        assert_same(device.compute_derivatives(tape), expected, 1e-8)
    assert tracker.totals == {"derivative_batches": 1, "derivatives": 1}


@pytest.mark.parametrize("use", ["device", "import"])
def test_no_thread_records_while_another_has_put_the_queues_aside(use):
    """It would lose its gates when they are put back."""
    answers, lock = [], qml.queuing.AnnotatedQueue._lock

    def can_record():
        return lock.acquire(blocking=False) and not lock.release()

    class Asking(qml.operation.Operation):
        def decomposition(self):
            with ThreadPoolExecutor(1) as other:
                answers.append(other.submit(can_record).result())
            return [qml.X(0)]

    def function(inputs):
        return Asking(wires=0) and qml.expval(qml.Z(0))

    if use == "device":
        assert qml.QNode(function, qml.device("qdp"))(None) == -1
    else:
        assert Circuit.from_pennylane(function, 0).num_qubits == 1
    assert set(answers) == {False}
