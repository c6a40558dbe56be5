"""Forward and reverse mode through the device, in any mix, under autograd, torch and JAX."""

import functools

import numpy as np
import pytest
import torch

qml = pytest.importorskip("pennylane")

import autograd  # noqa: E402

from pennylane_plugin.support import U2, assert_same, import_jax, loss_of, qnodes  # noqa: E402

RNG = np.random.default_rng(5)
POINT, DIRECTIONS = RNG.normal(size=14), RNG.normal(size=(3, 14))


class Framework:
    """A library's arrays, and its derivatives of a function of one array."""

    def __init__(self, name, backend):
        self.name, self.backend = name, backend

    def array(self, value):
        if self.name == "torch":
            return torch.tensor(np.asarray(value), device=self.backend)
        return qml.numpy.array(value) if self.name == "autograd" else import_jax().numpy.asarray(value)

    def grad(self, function):
        if self.name == "jax":
            return import_jax().grad(function)
        return (torch.func if self.name == "torch" else autograd).grad(function)

    def jvp(self, function, direction):
        if self.name == "autograd":
            return lambda x: autograd.make_jvp(function)(x)(direction)[1]
        jvp = (torch.func if self.name == "torch" else import_jax()).jvp
        return lambda x: jvp(function, (x,), (self.array(direction),))[1]

    def derivative(self, function, modes):
        """Each mode, from the innermost, is forward or reverse, along its own direction."""
        for mode, direction in zip(modes, DIRECTIONS, strict=False):
            function = self.jvp(function, direction) if mode == "f" else self._reversed(function, direction)
        return function

    def _reversed(self, function, direction):
        return lambda x: (self.grad(function)(x) * self.array(direction)).sum()

    def call(self, function, value):
        if self.name != "jax":
            return function(self.array(value))
        with (jax := import_jax()).enable_x64(True):
            return np.asarray(jax.jit(function)(self.array(value)))


@pytest.fixture(params=["autograd", "torch", "jax"])
def framework(request, backend):
    return Framework(request.param, backend)


def angles(v):
    qml.RY(v[:2], 0), qml.RX(v[2:4] * v[4], 1), qml.Rot(v[5], 0.3, v[6], 1), qml.CRY(v[7], [0, 1])
    qml.ctrl(qml.GlobalPhase(v[8]), 0), qml.IsingXY(v[9], [1, 0])
    return qml.expval(qml.Z(0) @ qml.X(1)), qml.probs(1), qml.state()


def amplitudes(v):
    rows = qml.math.reshape(v[:4] + 1j * v[4:8], (2, 2))
    qml.StatePrep(rows / qml.math.sqrt(qml.math.sum(qml.math.real(rows * qml.math.conj(rows)), 1))[:, None], 1)
    qml.RY(v[8:10], 0), qml.CRX(v[10], [1, 0])
    return qml.var(qml.Y(0) + qml.Z(1)), qml.state()


def real_amplitudes(v):
    qml.StatePrep(v[:2] / qml.math.sqrt(v[0] ** 2 + v[1] ** 2), 1), qml.H(1), qml.CRX(0.4, [1, 0])
    return qml.probs(0)


def matrix(v):
    qml.RY(v[0], 0), qml.RX(v[1], 1)
    qml.QubitUnitary(qml.math.convert_like(U2, v) * qml.math.exp(1j * v[2:6]), [0, 1]), qml.CRY(v[6], [1, 0])
    return qml.expval(qml.X(0))


@functools.cache
def expected(function, order):
    reference, qnode = Framework("torch", "cpu"), qnodes(function, 2)[1]
    value = reference.call(reference.derivative(lambda v: loss_of(qnode(v)), "r" * order), POINT)
    assert abs(value) > 1e-3
    return value


@pytest.mark.parametrize("function", [angles, amplitudes, real_amplitudes, matrix])
@pytest.mark.parametrize(
    ("name", "modes"),
    [("autograd", modes) for modes in ("f", "ff", "fr", "rf", "rr", "rrr", "rfr", "rrf", "frf")]
    + [("torch", "rf"), ("torch", "frr"), ("jax", "rf"), ("jax", "fr")],
)
def test_any_mix_of_modes(name, modes, function, backend):
    framework, qnode = Framework(name, backend), qnodes(function, 2, backend)[0]
    value = framework.call(framework.derivative(lambda v: loss_of(qnode(v)), modes), POINT)
    assert_same(value, expected(function, len(modes)), 1e-9)


def test_a_jvp(framework, backend):
    def function(w):
        qml.RY(w[0] * w[1], 0), qml.RX(w[0], 1), qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    slope = framework.jvp(qnodes(function, backend=backend)[0], np.array([1.0, -2]))
    assert_same(framework.call(slope, [0.6, 0.8]), -0.348386, 1e-6)


@pytest.mark.parametrize("max_diff", [1, 2])
def test_each_order_by_a_batch_of_inputs(framework, max_diff, backend, monkeypatch):
    monkeypatch.setattr("qumat_qdp.pennylane._runs._applied", None)
    options = {"backend": backend, "diff_method": "backprop", "max_diff": max_diff}
    function, x = qnodes(lambda t: qml.RY(t, 0) and qml.expval(qml.Z(0)), **options)[0], np.array([0.3, 0, -2])
    for wanted in -np.sin(x), -np.cos(x), np.sin(x):
        function = framework.grad(lambda t, inner=function: inner(t).sum())
        assert_same(framework.call(function, x), wanted)


def test_the_gradient_of_a_penalty_on_the_slopes(framework, backend):
    qnode, _ = qnodes(lambda x, w: (qml.RY(x, 0), qml.RX(w, 0)) and qml.expval(qml.Z(0)), backend=backend)
    x = np.array([0.3, 1.1])

    def penalty(w):
        return (framework.grad(lambda x: qnode(x, w).sum())(framework.array(x)) ** 2).sum()

    assert_same(framework.call(framework.grad(penalty), 0.7), -np.sin(1.4) * np.sum(np.sin(x) ** 2))


@pytest.mark.parametrize("modes", ["f", "r", "ff", "rr", "fr", "rf"])
def test_autograd_s_angles_beside_constant_ones(modes, backend):
    def function(v):
        qml.RY(np.array([0.4, 1.3, 2.0]), 0), qml.RX(v[:3], 1), qml.CRY(v[3], [0, 1]), qml.RZ(v[4:7], 1)
        qml.RX(np.array([1, 2, 3]), 1), qml.RY(0.2, 0), qml.CRX(v[3] * v[7], [1, 0])
        return qml.probs()

    framework, qnode = Framework("autograd", backend), qnodes(function, 2, backend)[0]
    value = framework.call(framework.derivative(lambda v: loss_of(qnode(v)), modes), POINT)
    assert_same(value, expected(function, len(modes)), 1e-9)


def test_single_precision_under_autograd(backend):
    framework, qnode = Framework("autograd", backend), qnodes(amplitudes, 2, backend, "float32")[0]
    value = framework.call(framework.derivative(lambda v: loss_of(qnode(v)), "rr"), POINT)
    assert_same(value, expected(amplitudes, 2), 1e-4)
