"""`TorchLayer` against PennyLane's."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from qumat_qdp import Circuit, InvalidInputError, QdpEngine

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import HERMITIAN, assert_same  # noqa: E402
from qumat_qdp.pennylane import TorchLayer  # noqa: E402

SHAPES = {"layers": (2, 3, 3), "scale": 1, "unused": 2}
WIRES = ["b", 0, "a"]


def qnode_of(embed=lambda x: qml.AngleEmbedding(x, WIRES), measure=lambda: [qml.expval(qml.Z(k)) for k in WIRES]):
    def function(inputs, layers, scale, unused):
        embed(inputs)
        qml.StronglyEntanglingLayers(layers, WIRES)
        qml.RX(scale * inputs[..., 0], 0)
        return measure()

    return qml.QNode(function, qml.device("default.qubit", WIRES[::-1]))


def on(device):
    return qml.QNode(qnode_of().func, device)


def both(qnode, shapes=SHAPES):
    """The two layers, which draw the same weights from the same seed."""
    return [torch.manual_seed(0) and kind(qnode, shapes).double() for kind in (TorchLayer, qml.qnn.TorchLayer)]


def rows(*shape):
    return torch.tensor(np.random.default_rng(0).uniform(0.1, 0.9, shape))


def values_and_gradients(layer, x):
    x = x.clone().requires_grad_()
    values = layer(x)
    incoming = torch.arange(values.numel()).cos().reshape(values.shape).to(values)
    return [values, *torch.autograd.grad(values, [x, *layer.parameters()], incoming, materialize_grads=True)]


def assert_layers_agree(qnode, x, backend="cpu"):
    ours, theirs = both(qnode)
    results = values_and_gradients(ours.to(backend), x.to(backend))
    assert results[0].device.type == backend
    assert_same(results, values_and_gradients(theirs, x))


MEASUREMENTS = {
    "one": lambda: qml.expval(qml.X(0) @ qml.Y("a")),
    "a list": lambda: [qml.expval(qml.Z(k)) for k in WIRES],
    "a list of one": lambda: [qml.expval(qml.Z(0))],
    "a tuple": lambda: (qml.expval(qml.Z(0)), qml.expval(torch.tensor(2.0) * qml.X("b"))),
    "lists in a tuple": lambda: ([qml.expval(qml.Z(0)), qml.var(qml.X(0))], [qml.probs(["a"])]),
    "probs": lambda: qml.probs(),
    "a mixture": lambda: [qml.probs(["a", 0]), qml.expval(qml.Hermitian(HERMITIAN, [0, "b"])), qml.purity(["a"])],
}


@pytest.mark.parametrize("name", MEASUREMENTS)
@pytest.mark.parametrize("shape", [(3,), (1, 3), (4, 3), (2, 2, 3)], ids=str)
def test_values_shapes_and_gradients(name, shape, backend):
    assert_layers_agree(qnode_of(measure=MEASUREMENTS[name]), rows(*shape), backend)


EMBEDDINGS = {
    "columns": lambda x: [qml.RY(torch.asin(x[:, k]) * np.pi, wire) for k, wire in enumerate(WIRES)],
    "transposed": lambda x: qml.Rot(*x.T, "a"),
    "a row's sum": lambda x: qml.RY(torch.sum(x**2, dim=-1), "a"),
    "IQPEmbedding": lambda x: qml.IQPEmbedding(x, WIRES),
    "AmplitudeEmbedding": lambda x: qml.AmplitudeEmbedding(x, WIRES, pad_with=0.25),
    "some wires' amplitudes": lambda x: qml.AmplitudeEmbedding(x, WIRES[1:], pad_with=0.0),
    "repeat": lambda x: qml.AngleEmbedding(x[:, :2].repeat(1, 2)[:, 1:], WIRES),
    "transpose": lambda x: qml.Rot(*torch.sin(x).transpose(0, 1), "a"),
    "std and var": lambda x: qml.AngleEmbedding(x / x.std(1, keepdim=True) + x.var(-1, correction=0)[:, None], WIRES),
    "controlled": lambda x: (qml.H("a"), qml.ctrl(qml.adjoint(qml.AngleEmbedding(x[:, 1:], WIRES[:2])), "a")),
}


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_functions_that_take_the_batch(name, backend):
    assert_layers_agree(qnode_of(EMBEDDINGS[name]), rows(5, 3), backend)


@pytest.mark.parametrize("width", [2, 3, 5])
def test_a_function_of_one_row_takes_a_batch_too(width):
    ours, theirs = both(qnode_of(lambda x: [qml.RY(x[k], WIRES[k % 3]) for k in range(len(x))]))
    assert_same(ours(rows(3, width)), torch.stack([theirs(row) for row in rows(3, width)]))


@pytest.mark.parametrize(
    "angles",
    [
        lambda x, w: x.repeat(2)[1:4],
        lambda x, w: w[0].transpose(0, 1)[0],
        lambda x, w: x / w.std(),
        lambda x, w: x * w.var(1)[0],
    ],
    ids=["repeat", "transpose", "std", "var"],
)
def test_methods_have_torch_s_meanings_and_are_refused_where_numpy_s_may_be_meant(angles):
    def function(inputs, w):
        qml.AngleEmbedding(angles(inputs, w), range(3))
        return qml.probs()

    qnode, shapes = qml.QNode(function, qml.device("default.qubit")), {"w": (2, 3, 3)}
    assert_same(*[values_and_gradients(layer, rows(3)) for layer in both(qnode, shapes)])
    with pytest.raises(InvalidInputError, match="different meanings"):
        Circuit.from_pennylane(qnode, 3, shapes)


def test_numpy_s_functions_keep_their_meanings():
    def function(x):
        qml.AngleEmbedding(np.tile(x, 2)[1:4] / np.std(x) + np.repeat(x, 2)[:3] * np.transpose(x[None])[:, 0], range(3))
        return qml.state()

    states = QdpEngine(precision="float64", backend="cpu").encode(
        rows(1, 3), encoding_method=Circuit.from_pennylane(function, 3)
    )
    assert_same(states.to_numpy()[0], qml.QNode(function, qml.device("default.qubit"))(rows(3).numpy()))


def test_bits():
    ours, theirs = both(qnode_of(lambda x: qml.BasisEmbedding(x, WIRES)))
    bits = torch.tensor([[1, 0, 0], [0, 1, 1]])
    assert_same(ours(bits), torch.stack([theirs(row) for row in bits.double()]), 1e-5)


def test_it_traces_once_for_each_width():
    widths = []
    ours, theirs = both(qnode_of(lambda x: widths.append(x.shape[-1]) or qml.AngleEmbedding(x, WIRES)))
    inputs = rows(4, 3), rows(7, 3), rows(2, 2), rows(3), rows(2, 5, 2), rows(0, 3)
    results = [ours(x) for x in inputs]
    assert (widths, results[-1].shape) == ([3, 2], (0, 3))
    assert_same(results[:-1], [theirs(x) for x in inputs[:-1]])


def test_the_number_of_rows_may_shape_the_batch():
    ours, theirs = both(qnode_of(lambda x: qml.AngleEmbedding(x.reshape(len(x), 2, 3).sum(1), WIRES)))
    inputs = rows(9, 6)
    assert_same(ours(inputs), theirs(inputs))


def test_it_trains_as_pennylane_s_does(backend):
    losses = []
    for layer, place in zip(both(qnode_of()), [backend, "cpu"], strict=True):
        torch.manual_seed(1)
        model = torch.nn.Sequential(torch.nn.Linear(2, 3), layer, torch.nn.Linear(3, 1)).to(place, torch.float32)
        optimiser = torch.optim.SGD(model.parameters(), 0.2)
        for _ in range(4):
            optimiser.zero_grad()
            loss = (model(rows(6, 2).to(place, torch.float32)) - 1).square().mean()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    assert losses[3] < losses[0] / 2
    assert losses[:4] == pytest.approx(losses[4:], abs=1e-5)


def test_state_dicts_pass_both_ways():
    ours, theirs = both(qnode_of())
    assert_same(dict(ours.state_dict()), dict(theirs.state_dict()), 0)
    ours(rows(2, 3))
    for target, source, assign in (ours, theirs, True), (theirs, ours, False):
        with torch.no_grad():
            source.layers.add_(1)
        target.load_state_dict(copy.deepcopy(source.state_dict()), assign=assign)
        assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))
    other = {name: 2 * value for name, value in ours.state_dict().items()}
    theirs.load_state_dict(other)
    assert_same(torch.func.functional_call(ours, other, rows(2, 3)), theirs(rows(2, 3)))


def test_the_device_gives_only_the_wires():
    expected = both(qnode_of())[1](rows(2, 3))
    for device in qml.device("qdp", [*WIRES, *range(1, 60)]), qml.device("lightning.qubit", WIRES), qml.device("qdp"):
        assert_same(both(on(device))[0](rows(2, 3)), expected)
    with pytest.raises(qml.exceptions.WireError, match="lacks"):
        both(on(qml.device("qdp", 2)))[0](rows(2, 3))


def test_another_qnode_is_traced_anew():
    ours, theirs = both(qnode_of())
    ours(rows(2, 3))
    ours.qnode = theirs.qnode = qnode_of(measure=qml.probs)
    assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))


def test_torch_compile():
    ours, theirs = both(qnode_of())
    compiled = torch.compile(ours, backend="aot_eager")
    for _ in range(2):
        assert_same(values_and_gradients(compiled, rows(4, 3)), values_and_gradients(theirs, rows(4, 3)))


def test_init_method():
    methods = {"layers": torch.nn.init.zeros_, "scale": torch.tensor(3.0), "unused": torch.nn.init.ones_}
    layer = TorchLayer(qnode_of(), SHAPES, methods)
    assert (layer.layers.abs().sum(), layer.scale, layer.unused.tolist()) == (0, 3, [1, 1])


def test_a_stored_layer_gives_what_it_gave():
    """The sample is `both(qnode_of())[0]` in format version 2, but for its QNode, which is PennyLane's to store."""

    class Loader(pickle.Unpickler):
        def persistent_load(self, _):
            return qnode_of()

    stored = Loader(io.BytesIO((Path(__file__).parents[1] / "data" / "pennylane-layer-v2.pickle").read_bytes())).load()
    theirs = both(qnode_of())[1]
    theirs.load_state_dict(stored.state_dict())
    assert_same(stored(rows(2, 3)), theirs(rows(2, 3)))
    twin = copy.deepcopy(stored)
    stored.layers.data.zero_()
    assert_same(twin(rows(2, 3)), theirs(rows(2, 3)))


@pytest.mark.parametrize(
    ("qnode", "message"),
    [
        (qnode_of(lambda x: qml.BitFlip(0.1, 0)), "BitFlip: .*noise channel"),
        (qnode_of(lambda x: qml.measure(0)), "mid-circuit measurement"),
        (qnode_of(lambda x: qml.AngleEmbedding(x - x.mean(0), WIRES)), "other rows"),
        (qnode_of(lambda x: qml.AngleEmbedding(x / len(x), WIRES)), "number of rows"),
        (qnode_of(lambda x: qml.RX((2 * x).shape[0], 0)), "number of rows"),
        (qnode_of(lambda x: qml.RX(qml.math.shape(x[:, 0])[-1], 0)), "number of rows"),
        (qnode_of(lambda x: qml.RX(np.size(x), 0)), "number of rows"),
        (qnode_of(lambda x: [qml.RX(count, 0) for count in x.shape]), "number of rows"),
        (qnode_of(lambda x: qml.RX(x[0, 0], 0)), "other rows"),
        (qnode_of(lambda x: qml.AngleEmbedding(torch.relu(x), WIRES)), "torch's relu"),
        (qnode_of(lambda x: qml.AngleEmbedding(x.sigmoid(), WIRES)), "cannot be traced.*sigmoid"),
        (qnode_of(lambda x: qml.RX(torch.ones((), requires_grad=True), 0)), "lose its gradient"),
        (qnode_of(measure=lambda: qml.expval(torch.ones((), requires_grad=True) * qml.Z(0))), "must be constant"),
        (qnode_of(measure=qml.sample), "needs shots"),
        (qnode_of(measure=lambda: [qml.probs([0]), qml.probs(["a"])][::-1]), "in the order"),
        (on(qml.device("default.mixed", WIRES, readout_prob=0.1)), "noise"),
        (on(qml.noise.insert(qml.device("default.mixed", WIRES), qml.BitFlip, 0.1)), "noise"),
        (qml.set_shots(qnode_of(), 10), "has shots"),
        (qml.transforms.merge_rotations(qnode_of()), "transforms"),
    ],
)
def test_what_cannot_be_traced_is_refused(qnode, message):
    with pytest.raises(InvalidInputError, match=message):
        TorchLayer(qnode, SHAPES)(rows(4, 3))


@pytest.mark.parametrize("inputs", [np.ones((2, 3)), torch.ones(()), torch.ones(2, 0)])
def test_bad_inputs_are_refused(inputs):
    with pytest.raises(InvalidInputError, match="inputs must be"):
        both(qnode_of())[0](inputs)
