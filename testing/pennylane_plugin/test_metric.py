"""`metric_tensor`, against PennyLane's own and against differences of `default.qubit`'s states.

PennyLane's Hadamard tests give wrong values for gates such as CRY, so there only their shapes count.
"""

import numpy as np
import pytest
import scipy.stats
import torch

from pennylane_plugin.support import import_jax
from qumat_qdp import InvalidInputError

qml = pytest.importorskip("pennylane")
metric_tensor = pytest.importorskip("qumat_qdp.pennylane").metric_tensor

MATRIX = scipy.stats.unitary_group.rvs(8, random_state=0)


def worked(w):
    qml.RY(w[0], 0)
    qml.adjoint(qml.RZ(w[1], 0))
    qml.RX(2 * w[0], 0)
    return qml.expval(qml.Z(0))


def layers(w):
    qml.AngleEmbedding(np.array([0.1, 0.5, 0.9]), ["a", 2, "c"])
    qml.StronglyEntanglingLayers(w, ["a", 2, "c"])
    return qml.expval(qml.Z("a") @ qml.X("c"))


def several(a, b):
    qml.H(0)
    qml.RX(0.3, 1)
    qml.CRY(a[0] * b, [0, 1])
    qml.IsingXX(qml.math.sin(a[1]), [1, 2])
    qml.PauliRot(b, "XY", [0, 2])
    qml.ctrl(qml.Rot(a[0], 0.2, a[1], 0), [1, 2], [0, 1])
    qml.SingleExcitation(a[0], [0, 2])
    return qml.expval(qml.Z(1) + qml.Z(0))


def scalar(angle):
    qml.RX(angle, 0)
    return qml.probs()


def with_matrices(w):
    qml.AmplitudeEmbedding(np.array([1, 2j, 2]), [2, 0], pad_with=0.5)
    qml.RY(w[0], 0)
    qml.QubitUnitary(MATRIX, [1, 0, 2])
    qml.CRZ(w[1], [0, 1])
    qml.QFT([0, 1, 2])
    qml.evolve(qml.X(0) @ qml.Y(1), w[2])
    return qml.expval(qml.Z(0))


def from_bits(w):
    qml.BasisState(np.array([1, 1, 0, 0]), range(4))
    qml.DoubleExcitation(w[0], range(4))
    qml.ApproxTimeEvolution(qml.Hamiltonian([0.5, 0.2], [qml.X(0) @ qml.X(1), qml.Z(1)]), w[1], 2)
    return qml.expval(qml.Z(0))


def evolutions(w):
    qml.RY(w[0], 0)
    qml.evolve(0.5 * qml.X(0) + qml.Z(0) @ qml.Y(1), 0.7)
    qml.evolve(qml.s_prod(w[1], qml.X(0)), 0.4)
    qml.ctrl(qml.adjoint(qml.evolve(0.5 * qml.X(2) + qml.s_prod(w[0], qml.Y(1)) + qml.I(1), w[1])), 0)
    return qml.expval(qml.Z(0))


CASES = {
    worked: [(2,)],
    layers: [(1, 3, 3)],
    several: [(2,), ()],
    scalar: [()],
    with_matrices: [(3,)],
    from_bits: [(2,)],
}


def ours(function, backend, **options):
    return metric_tensor(qml.QNode(function, qml.device("qdp", backend=backend)), **options)


def theirs(function, **options):
    return qml.metric_tensor(qml.QNode(function, qml.device("default.qubit")), approx=None, aux_wire="aux", **options)


def by_differences(function, arguments, place):
    def state(step):
        moved = [value + step.reshape(value.shape) if k == place else value for k, value in enumerate(arguments)]
        tape = qml.tape.make_qscript(function)(*moved).copy(measurements=[qml.state()])
        return qml.execute([tape], qml.device("default.qubit"))[0]

    steps = 1e-5 * np.eye(arguments[place].size)
    changes = np.array([(state(step) - state(-step)) / 2e-5 for step in steps])
    overlaps = changes.conj() @ state(0 * steps[0])
    return (changes.conj() @ changes.T - np.outer(overlaps, overlaps.conj())).real


def assert_right(function, backend, trainable):
    values = [np.random.default_rng(len(shape)).normal(size=shape) for shape in CASES[function]]
    actual, peer = (metric(*map(trainable, values)) for metric in (ours(function, backend), theirs(function)))
    assert isinstance(actual, tuple) == isinstance(peer, tuple)
    for place, (one, other) in enumerate(zip(actual, peer, strict=True) if len(values) > 1 else [(actual, peer)]):
        assert (qml.math.get_interface(one), one.shape) == (qml.math.get_interface(trainable(values[0])), other.shape)
        one = qml.math.toarray(one)
        np.testing.assert_allclose(one.ravel(), by_differences(function, values, place).ravel(), atol=1e-8)
        if function in (worked, layers, scalar):
            np.testing.assert_allclose(one, qml.math.toarray(other), atol=1e-8)


def test_the_worked_case(backend):
    metric = ours(worked, backend)(qml.numpy.array([0.6, 0.8]))
    np.testing.assert_allclose(metric, [[1.812600, 0.162339], [0.162339, 0.079705]], atol=1e-6)


@pytest.mark.parametrize("function", CASES)
def test_values_and_shapes(function, backend):
    assert_right(function, backend, qml.numpy.array)


@pytest.mark.parametrize("function", [layers, several, with_matrices])
def test_torch(function, backend):
    assert_right(function, backend, lambda value: torch.tensor(value, requires_grad=True))


@pytest.mark.parametrize("argnums", [None, [0, 1]])
def test_jax(argnums):
    jax = import_jax()
    a, b = np.array([0.3, 0.8]), np.array(0.5)
    expected = [by_differences(several, (a, b), k).reshape((a, b)[k].shape * 2) for k in argnums or [0]]
    with jax.enable_x64(True):
        metric = ours(several, "auto", argnums=argnums)
        for function in (metric, jax.jit(metric)):
            actual = function(jax.numpy.array(a), jax.numpy.array(b))
            for one, other in zip(actual if argnums else [actual], expected, strict=True):
                np.testing.assert_allclose(one, other, atol=1e-7, strict=True)


def trained_matrices(w):
    qml.AmplitudeEmbedding(qml.math.stack([w[0], 0 * w[0], w[1]]), [1, 0], pad_with=0.5)
    qml.QubitUnitary(qml.RX.compute_matrix(w[0] * w[1]), 0)
    qml.evolve(qml.s_prod(w[1], qml.X(0)) + qml.Z(0) @ qml.Y(1), 0.4)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize("function", [evolutions, trained_matrices])
def test_coefficients_matrices_and_amplitudes_count(function, backend):
    w = np.array([0.6, 0.8])
    actual = ours(function, backend)(qml.numpy.array(w))
    np.testing.assert_allclose(actual, by_differences(function, [w], 0), atol=1e-8)


def test_the_gradient(backend):
    w = qml.numpy.array([0.6, 0.8])
    np.testing.assert_allclose(qml.jacobian(ours(worked, backend))(w), qml.jacobian(theirs(worked))(w), atol=1e-7)


@pytest.mark.parametrize("name", ["qdp", "default.qubit"])
def test_the_optimizer_takes_the_same_steps_without_a_spare_wire(name):
    def steps(metric):
        qnode, optimizer = qml.QNode(several, qml.device(name, wires=3)), qml.QNGOptimizer(0.05, lam=0.01)
        arguments = qml.numpy.array([0.3, 0.8]), qml.numpy.array(0.5)
        for _ in range(3):
            arguments = optimizer.step(qnode, *arguments, metric_tensor_fn=metric(qnode))
        return np.hstack(arguments)

    np.testing.assert_allclose(steps(metric_tensor), steps(qml.adjoint_metric_tensor), atol=1e-7)


def test_the_optimizer_takes_the_steps_of_its_own_full_metric(backend):
    optimizer, start = qml.QNGOptimizer(0.05, approx=None), qml.numpy.array([0.6, 0.8])
    own, peer = qml.QNode(worked, qml.device("qdp", backend=backend)), qml.QNode(worked, qml.device("default.qubit", 2))
    actual = expected = start
    for _ in range(3):
        actual = optimizer.step(own, actual, metric_tensor_fn=metric_tensor(own))
        expected = optimizer.step(peer, expected)
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_the_optimizer_s_own_full_metric_of_cry_names_qdp_s():
    qnode = qml.QNode(
        lambda w: (qml.H(0), qml.CRY(w[0], [0, 1]), qml.RX(w[1], 1)) and qml.expval(qml.Z(1)), qml.device("qdp", 3)
    )
    with pytest.raises(InvalidInputError, match=r"use qumat_qdp\.pennylane\.metric_tensor"):
        qml.QNGOptimizer(approx=None).step(qnode, qml.numpy.array([0.6, 0.8]))


def test_a_device_s_noise_is_refused():
    qnode = qml.QNode(worked, qml.noise.insert(qml.device("qdp"), qml.BitFlip, 0.1))
    with pytest.raises(InvalidInputError, match="mixed state"):
        metric_tensor(qnode)(qml.numpy.array([0.6, 0.8]))


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (lambda w: qml.DepolarizingChannel(0.1, 0), "mixed state"),
        (lambda w: qml.measure(0), "[Mm]easure"),
        (lambda w: qml.Projector([0], 0), "Projector"),
        (lambda w: qml.RX(w, 0), "batch"),
        (lambda w: qml.exp(qml.X(0), 0.4), "each matrix to be unitary"),
        (lambda w: qml.RX(w[0] * np.nan, 0), "finite|NaN"),
    ],
)
def test_refusals(gate, message):
    def function(w):
        qml.RY(w[0], 0)
        gate(w)
        return qml.expval(qml.Z(0))

    with pytest.raises(InvalidInputError, match=message):
        metric_tensor(qml.QNode(function, qml.device("default.mixed", wires=2)))(qml.numpy.array([0.6, 0.8]))
