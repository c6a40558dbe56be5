"""Noise and measurements in `Circuit.from_pennylane` and in `TorchLayer`, against `default.mixed`."""

import numpy as np
import pytest
import torch

from qumat_qdp import Circuit, InvalidInputError, QdpEngine

qml = pytest.importorskip("pennylane")

from pennylane_plugin.layer_support import (  # noqa: E402
    WIRES,
    assert_layers_agree,
    both,
    is_traced,
    on,
    qnode_of,
    rows,
    values_and_gradients,
)
from pennylane_plugin.support import HERMITIAN, assert_same  # noqa: E402
from pennylane_plugin.test_noise import MODEL, NOISE, POINT, ansatz, density_matrix, random_circuit  # noqa: E402
from qumat_qdp.pennylane import TorchLayer  # noqa: E402


@pytest.fixture
def engine(backend):
    return QdpEngine(precision="float64", backend=backend)


@pytest.mark.parametrize("seed", range(3))
def test_every_channel_is_imported_with_symbols_for_rates(seed, engine):
    @qml.qnode(qml.device("default.mixed", wires=["b", 0, 2]))
    def qnode(inputs):
        qml.QubitDensityMatrix(density_matrix(seed, 2, 2), [0, 2]), random_circuit(seed)(inputs)
        return qml.state()

    assert_same(engine.density_matrices(POINT[None], Circuit.from_pennylane(qnode, 4))[0], qnode(POINT), 1e-10)


def test_measured_values_are_imported(engine):
    def function(inputs, kind=qml.expval):
        qml.RY(inputs[0], 0), qml.CRX(inputs[1], [0, 1]), qml.H(2)
        first, second = qml.measure(0, reset=True), qml.measure(1)
        qml.cond(first + second == 1, qml.RX, qml.RY)(inputs[2], 0), qml.CRY(inputs[3], [0, 2])
        qml.measure(2, postselect=1)
        return (kind(qml.Y(0)), kind(3 * first - first * second)) if kind is qml.expval else kind(op=[second, first])

    reference, x = qml.QNode(function, qml.device("default.qubit")), 4 * POINT
    assert_same(engine.expectation(x[None], Circuit.from_pennylane(function, 4))[0], np.array(reference(x)))
    circuit = Circuit.from_pennylane(lambda inputs: function(inputs, qml.probs), 4)
    assert_same(engine.probabilities(x[None], circuit)[0], reference(x, qml.probs))


def test_measured_values_give_one_circuit_whatever_their_random_names():
    def function(inputs):
        first, second = qml.measure(0), qml.measure(1)
        qml.cond(first & ~second, qml.RY, qml.RX)(inputs[0], 2)
        return qml.expval(2 * first - first * second)

    assert len({Circuit.from_pennylane(function, 1)._spec for _ in range(16)}) == 1


@pytest.mark.parametrize("name", ["default.qubit", "default.mixed", "qdp"])
def test_a_device_s_noise_is_imported(name, engine):
    def mean(device):
        qnode = qml.QNode(lambda inputs: qml.RX(0.5, 0) and qml.expval(qml.Z(0)), device)
        return engine.expectation(None, Circuit.from_pennylane(qnode, 0)).item()

    assert mean(qml.noise.insert(qml.device(name, wires=1), qml.DepolarizingChannel, 0.3)) == pytest.approx(0.526550)
    if name != "default.qubit":
        assert mean(qml.device(name, wires=1, readout_prob=0.1)) == pytest.approx(0.8 * np.cos(0.5))


@pytest.mark.parametrize("name", NOISE)
@pytest.mark.parametrize("on_device", [False, True])
def test_noise_transforms_are_imported(name, on_device, engine):
    def noisy(function):
        device = qml.device("default.mixed", wires=2)
        return qml.QNode(function, NOISE[name](device)) if on_device else NOISE[name](qml.QNode(function, device))

    def means(inputs):
        with qml.QueuingManager.stop_recording():
            tape = qml.tape.make_qscript(ansatz)(inputs)
        return [qml.apply(item) for item in [*tape.operations, *tape.measurements[::2]]][-2:]

    qnode = noisy(means)
    assert_same(engine.expectation(POINT[None], Circuit.from_pennylane(qnode, 4))[0], np.array(qnode(POINT)), 1e-10)
    if name == "add_noise":
        model = qml.NoiseModel({qml.BooleanFn(lambda op: bool(op.data) and qml.math.allclose(op.data[0], 0)): flip})
        with pytest.raises(InvalidInputError, match=r"without the gates' values|cannot branch"):
            Circuit.from_pennylane(qml.add_noise(qnode, model), 4)
        with pytest.raises(InvalidInputError, match="different noise"):
            Circuit.from_pennylane(noisy(ansatz), 4)


@pytest.mark.parametrize("traces", [False, True])
@pytest.mark.parametrize("name", ["default.mixed", "qdp"])
def test_a_mixed_device_s_coherent_noise_follows_the_gates_of_default_mixed(name, traces):
    def function(inputs):
        qml.IsingXX(inputs[..., 0] + (0 if traces else 0 * torch.rand(())), [0, 1])
        return qml.probs([0, 1])

    x, own = rows(2, 1), {"readout_prob": 0} if name == "qdp" else {}
    ours, theirs = (
        qml.QNode(function, qml.noise.insert(device, qml.RY, 0.1))
        for device in (qml.device(name, wires=2, **own), qml.device("default.mixed", wires=2))
    )
    layer = TorchLayer(ours, {})
    assert_same(layer(x), theirs(x))
    assert is_traced(layer, x) == traces


def noisy(x):
    qml.AngleEmbedding(x, WIRES), qml.CNOT([0, "a"]), qml.AmplitudeDamping(0.2, 0), qml.PauliError("XY", 0.1, [0, "b"])


def measured_midway(x):
    qml.AngleEmbedding(x, WIRES)
    first, second = qml.measure("b", reset=True), qml.measure(0, postselect=1)
    qml.cond(first & second, qml.RY, qml.RX)(x[..., 1], "a")


def mixed():
    return qml.device("default.mixed", WIRES)


def matrices():
    return [qml.probs([0, "a"]), qml.purity([0]), qml.expval(qml.Hermitian(HERMITIAN, [0, "b"])), qml.var(qml.X(0))]


def trained_rate(inputs, layers, scale, unused):
    qml.AngleEmbedding(inputs, WIRES), qml.PhaseDamping(torch.sin(scale) ** 2, 0)
    qml.StronglyEntanglingLayers(layers, WIRES)
    return qml.expval(qml.Z(0))


TRACED = {
    "channels": lambda: on(mixed(), qnode_of(noisy, matrices)),
    "a trained rate": lambda: qml.QNode(trained_rate, mixed()),
    "insert on the device": lambda: on(NOISE["insert twice"](mixed())),
    "insert on the QNode": lambda: NOISE["insert"](on(mixed())),
    "measurements": lambda: on(qml.device("default.qubit"), qnode_of(measured_midway)),
    "amplitudes from parts of a row": lambda: qnode_of(
        lambda x: [qml.AmplitudeEmbedding(x[..., k : k + 2], [WIRES[k]], normalize=True) for k in (0, 1)]
    ),
}
CALLED = {
    "add_noise on the device": lambda: on(qml.add_noise(mixed(), qml.NoiseModel({qml.noise.wires_in(0): flip}))),
    "add_noise on the QNode": lambda: qml.add_noise(on(mixed(), qnode_of(noisy_rows, matrices)), MODEL),
    "another basis": lambda: on(mixed(), qnode_of(noisy, lambda: qml.probs(op=qml.X(0)))),
}


def flip(op, **_):
    qml.BitFlip(0.1, 0)


def noisy_rows(x):
    qml.AngleEmbedding(x, WIRES, "Y")


@pytest.mark.parametrize("name", TRACED | CALLED)
def test_a_layer_runs_noise_and_measurements_in_the_core(name, backend, monkeypatch):
    qnode = (TRACED | CALLED)[name]()
    assert_layers_agree(qnode, rows(2, 3), backend, name in TRACED, 1e-6)
    for kind in qml.devices.DefaultMixed, qml.devices.DefaultQubit:
        monkeypatch.setattr(kind, "execute", None)
    both(qnode)[0](rows(2, 3))


def test_a_layer_follows_its_device_s_noise():
    x, layer = rows(2, 3), both(on(qml.device("qdp", WIRES, backend="cpu")))[0]
    exact = layer(x)
    layer.qnode.device = qml.device("qdp", WIRES, backend="cpu", readout_prob=0.25)
    assert_same(layer(x), exact / 2)
    for rate in 0.25, 0.5:
        layer.qnode.device = qml.noise.insert(mixed(), qml.BitFlip, rate, position="end")
        assert_same(layer(x), exact * (1 - 2 * rate))
        assert is_traced(layer, x)


def test_a_layer_gives_measured_values_and_takes_a_rate_from_each_row():
    def function(inputs):
        qml.RY(inputs[..., 0], 0), qml.BitFlip(inputs[..., 1], 0)
        return [qml.expval(1 - 2 * qml.measure(0))]

    x = rows(4, 2).requires_grad_()
    expected = torch.cos(x[:, :1]) * (1 - 2 * x[:, 1:])
    gradient = torch.autograd.grad(expected, x, torch.arange(4).cos()[:, None].double())
    assert_same(values_and_gradients(TorchLayer(qml.QNode(function, qml.device("qdp")), {}), x), [expected, *gradient])
