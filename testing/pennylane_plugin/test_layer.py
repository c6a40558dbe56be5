"""`TorchLayer` against PennyLane's."""

import copy
import io
import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from qumat_qdp import Circuit, InvalidInputError, QdpEngine

qml = pytest.importorskip("pennylane")

from pennylane_plugin.layer_support import (  # noqa: E402
    SHAPES,
    WIRES,
    assert_layers_agree,
    both,
    calls_of,
    is_traced,
    on,
    qnode_of,
    rows,
    values_and_gradients,
)
from pennylane_plugin.support import HERMITIAN, assert_same  # noqa: E402
from qumat_qdp.pennylane import TorchLayer  # noqa: E402
from qumat_qdp.pennylane._execution import Execution  # noqa: E402

HALF = torch.tensor(0.5)
MEASUREMENTS = {
    "one": lambda: qml.expval(qml.X(0) @ qml.Y("a")),
    "a list": lambda: [qml.expval(qml.Z(k)) for k in WIRES],
    "a list of one": lambda: [qml.expval(qml.Z(0))],
    "a tuple": lambda: (qml.expval(qml.Z(0)), qml.expval(torch.tensor(2.0) * qml.X("b"))),
    "lists in a tuple": lambda: ([qml.expval(qml.Z(0)), qml.var(qml.X(0))], [qml.probs(["a"])]),
    "a tuple of one": lambda: (qml.probs([0]),),
    "probs": lambda: qml.probs(),
    "probs of an observable": lambda: qml.probs(op=qml.X(0) @ qml.Y("a")),
    "entropies": lambda: [qml.vn_entropy([0]), qml.mutual_info(["a"], ["b"])],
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
    "var": lambda x: qml.AngleEmbedding(x * x.var(1, keepdim=True) + x.var(-1, correction=0)[:, None], WIRES),
    "unbind": lambda x: qml.Rot(*torch.unbind(x, dim=-1), "a") and qml.Rot(*x.T.unbind(), 0),
    "shapes": lambda x: qml.AngleEmbedding(x.unsqueeze(1).permute(0, 2, 1).flatten(1).view(x.size(0), -1), WIRES),
    "squeeze": lambda x: qml.RX(x[:, :1].squeeze(0).squeeze(-1) + x.cumsum(1).mean(1, True).squeeze(), 0),
    "the width": lambda x: [qml.RY(x[:, k] / x.shape[1], WIRES[k]) for k in range(qml.math.shape(x[:, :2])[-1])],
    "qml.math": lambda x: qml.AngleEmbedding(qml.math.stack([qml.math.sum(x, axis=1), qml.math.cos(x[:, 0])]).T, WIRES),
    "a list as an index": lambda x: qml.AngleEmbedding(x[:, [2, 0, 1]], WIRES),
    "device and dtype": lambda x: qml.AngleEmbedding(x @ torch.ones(3, 3, dtype=x.dtype).tril().to(x.device), WIRES),
    "controlled": lambda x: (qml.H("a"), qml.ctrl(qml.adjoint(qml.AngleEmbedding(x[:, 1:], WIRES[:2])), "a")),
}


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_functions_that_take_the_batch(name, backend):
    assert_layers_agree(qnode_of(EMBEDDINGS[name]), rows(5, 3), backend)


def for_one_row(x):
    for k in range(len(x)):
        qml.RY(x[k], WIRES[k % 3])


@pytest.mark.parametrize("width", [2, 5])
@pytest.mark.parametrize("traced", [True, False])
def test_a_function_of_one_row_takes_a_batch_that_pennylane_cannot(width, traced):
    ours, theirs = both(qnode_of(for_one_row if traced else lambda x: for_one_row(x.relu())))
    assert_same(ours(rows(3, width)), torch.stack([theirs(row) for row in rows(3, width)]))
    assert is_traced(ours, rows(3, width)) == traced


def test_a_function_of_one_row_is_not_given_a_square_batch_transposed():
    def function(inputs, w):
        for_one_row(inputs[:3] * w)
        return [qml.expval(qml.Z(k)) for k in WIRES[:2]]

    ours, theirs = both(qml.QNode(function, qml.device("default.qubit")), {"w": 1})
    assert_same(ours(rows(4, 3)), torch.stack([theirs(row) for row in rows(4, 3)]))
    assert_same(ours(rows(3, 3)), torch.stack([theirs(row) for row in rows(3, 3)]))
    assert not torch.allclose(ours(rows(3, 3)), theirs(rows(3, 3)), atol=0.01)
    assert is_traced(ours, rows(4, 3))


@pytest.mark.parametrize("lengths", [(3, 1, 4), (4, 3, 1)], ids=str)
def test_nor_is_one_that_cannot_be_traced(lengths):
    scale = torch.nn.Parameter(torch.tensor(0.7).double())

    def function(inputs):
        for_one_row(inputs if lengths[0] == 3 else inputs.relu())
        qml.RX(scale, 0)
        return [qml.expval(qml.Z(k)) for k in WIRES]

    ours, theirs = both(qml.QNode(function, qml.device("default.qubit")), {})
    for length in lengths:
        assert_same(ours(rows(length, 3)), torch.stack([theirs(row) for row in rows(length, 3)]))


def test_a_square_batch_keeps_its_draws_and_its_constants():
    offsets, results = rows(3, 3), []
    for layer in both(qnode_of(lambda x: qml.AngleEmbedding(x / len(x) + torch.rand(3), WIRES))):
        torch.manual_seed(1)
        results.append([layer(rows(3, 3)) for _ in range(2)])
    assert_same(*results)
    assert_layers_agree(qnode_of(lambda x: qml.RX(x[:, 0] / len(x) + offsets[0], 0)), rows(3, 3), traced=False)


def test_a_subclass_may_call_the_qnode_in_its_own_way():
    class Doubling(TorchLayer):
        def _evaluate_qnode(self, x):
            return super()._evaluate_qnode(2 * x)

    torch.manual_seed(0)
    assert_same(Doubling(qnode_of(), SHAPES).double()(rows(4, 3)), both(qnode_of())[1](2 * rows(4, 3)))


def changed_through_plus(x):
    angles = 2 * x
    alias = +angles
    alias += 1
    return angles[0]


@pytest.mark.filterwarnings("ignore:(indexing with dtype|Using a non-tuple sequence)")
@pytest.mark.parametrize(
    "angle",
    [
        changed_through_plus,
        lambda x: (x * x.sum(()))[0],
        lambda x: x[torch.tensor([0, 0, 1], dtype=torch.uint8)].sum(),
        lambda x: torch.stack([x, x * x, x + 1])[[[0, 1], [1, 2]]].sum(),
        lambda x: x[isinstance(x, torch.DoubleTensor) + 0],
    ],
)
def test_torch_s_meaning_holds_where_numpy_has_another(angle):
    assert_same(*[values_and_gradients(layer, rows(3)) for layer in both(qnode_of(lambda x: qml.RX(angle(x), 0)))])


@pytest.mark.parametrize("length", [1, 3, 4])
def test_a_function_that_reads_another_row_of_any_batch_gets_the_batch(length):
    ours, theirs = both(qnode_of(lambda x: qml.AngleEmbedding(x - x[0], WIRES)))
    assert_same(ours(rows(length, 3)), theirs(rows(length, 3)))


# What cannot be traced, though QDP runs its tape.
CALLED = {
    "other rows": lambda x: qml.AngleEmbedding(x - x.mean(0), WIRES),
    "earlier rows": lambda x: qml.AngleEmbedding(x.cumsum(0), WIRES),
    "the first row": lambda x: qml.RX(x[0, 0], 0),
    "late rows": lambda x: qml.AngleEmbedding(torch.cat([x[:4], 2 * x[4:]]), WIRES),
    "len": lambda x: qml.AngleEmbedding(x / len(x), WIRES),
    "a long batch": lambda x: qml.AngleEmbedding(x if x.shape[0] < 5 else 2 * x, WIRES),
    "a column's length": lambda x: qml.RX(qml.math.shape(2 * x[:, 0])[-1] * 1.0, 0),
    "numel": lambda x: qml.RX(x.numel() * 0.1, 0),
    "each length": lambda x: [qml.RX(count * 1.0, 0) for count in x.shape],
    "relu": lambda x: qml.AngleEmbedding(torch.relu(x - 0.5), WIRES),
    "sigmoid": lambda x: qml.AngleEmbedding(x.sigmoid(), WIRES),
    "norm": lambda x: qml.AngleEmbedding(x / torch.linalg.norm(x, dim=-1, keepdim=True), WIRES),
    "std of equal values": lambda x: qml.RX(torch.std(x - x, 1) + (0 * x).std(1), 0),
    "detach": lambda x: qml.AngleEmbedding(x.detach() * x, WIRES),
    "item": lambda x: qml.RX(x.sum().item(), 0),
    "a branch": lambda x: qml.RX(1.0 if x.sum() > 1 else 2.0, 0),
    "qml.math.array": lambda x: qml.AngleEmbedding(qml.math.array(x) * x, WIRES),
    "dtype": lambda x: qml.RX(1.0 if (2 * x).dtype == torch.float64 else 2.0, 0),
    "requires_grad": lambda x: qml.RX(1.0 if getattr(x, "requires_grad", False) else 2.0, 0),
    "type": lambda x: qml.RX(1.0 if type(x) is torch.Tensor else 2.0, 0),
    "amplitudes that are not normalised": lambda x: qml.StatePrep(x[..., :2] ** 2, WIRES[:1]),
}


@pytest.mark.parametrize("name", CALLED)
def test_what_cannot_be_traced_is_called(name, backend, monkeypatch):
    assert_layers_agree(qnode_of(CALLED[name]), rows(5, 3), backend, traced=False)
    ours, _ = both(qnode_of(CALLED[name]))
    monkeypatch.delattr(qml.devices.DefaultQubit, "execute")
    assert calls_of(Execution.results, lambda: ours(rows(5, 3))) == 1


OPERATIONS = {
    # In torch 2.10 and 2.11, the exponential of a matrix whose norm is near 0.05 is off by 1e-11.
    "TrotterProduct": lambda x: qml.TrotterProduct(1.4 * qml.X(0) + 1.7 * qml.Z(0), x[..., 0], n=2),
    "prod": lambda x: qml.prod(qml.RX(x[..., 0], 0), qml.RY(x[..., 1], "a"), qml.H(0)),
    "FermionicSWAP": lambda x: qml.H(0) and qml.FermionicSWAP(x[..., 1], [0, "a"]),
    "evolve": lambda x: qml.evolve(qml.X(0) + qml.Z("a"), x[..., 2]),
    "pow": lambda x: qml.pow(qml.RX(x[..., 0], 0), 2),
    "a matrix of the inputs": lambda x: qml.QubitUnitary(qml.RX.compute_matrix(x[..., 1]), 0),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("shape", [(3,), (4, 3)], ids=str)
def test_operations_with_a_batch(name, shape):
    assert_same(*[values_and_gradients(layer, rows(*shape)) for layer in both(qnode_of(OPERATIONS[name]))])


def test_a_batch_of_times():
    def function(inputs):
        qml.TrotterProduct(0.4 * qml.X(0) + 0.7 * qml.Z(0), inputs[..., 0], n=2)
        return qml.expval(qml.Z(0))

    layer = TorchLayer(qml.QNode(function, qml.device("default.qubit")), {})
    assert_same(layer(torch.tensor([[0.8], [0.5]])), np.array([0.817210, 0.923454]), 1e-6)


def test_a_constant_with_a_value_for_each_row():
    for count in 2, 3:
        column = torch.arange(1.0, count + 1)[:, None]
        qnode = qnode_of(lambda x, column=column: qml.AngleEmbedding(x * column, WIRES))
        assert_layers_agree(qnode, rows(count, 3), traced=False)


@pytest.mark.parametrize("measure", [qml.probs, qml.state, lambda: [qml.var(qml.Z(0)), qml.expval(qml.X("a"))]])
@pytest.mark.parametrize("wires", [WIRES[:1], WIRES])
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_amplitudes_that_pennylane_does_not_normalise(measure, wires):
    x = rows(4, 2 ** len(wires))
    assert_layers_agree(qnode_of(lambda x: qml.AmplitudeEmbedding(x, wires), measure), x / x.norm(dim=1, keepdim=True))
    layers = both(qnode_of(lambda x: qml.StatePrep(x, wires), measure))
    assert_same(*[values_and_gradients(layer, x) for layer in layers])


# Each makes a new device, so that both layers draw the same shots.
OWN_DEVICE = {
    "a mixed state": lambda: on(qml.device("default.mixed", WIRES), qnode_of(measure=qml.state)),
    "shots": lambda: qml.set_shots(on(qml.device("default.qubit", seed=1)), 10),
    "a transform": lambda: qml.transforms.undo_swaps(qnode_of(lambda x: (qml.RX(x[0], 0), qml.SWAP([0, "a"])))),
    "finite differences": lambda: on(
        qml.device("default.qubit"), diff_method="finite-diff", gradient_kwargs={"h": 0.1}
    ),
}


@pytest.mark.parametrize("name", OWN_DEVICE)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_what_qdp_cannot_run_goes_to_the_qnode_s_device(name):
    ours, theirs = (both(OWN_DEVICE[name]())[k] for k in (0, 1))
    for _ in range(2):
        assert_same(values_and_gradients(ours, rows(3)), values_and_gradients(theirs, rows(3)))
    assert calls_of(ours.qnode.func, lambda: ours(rows(3))) == 1


@pytest.mark.parametrize("method", ["backprop", "adjoint", "parameter-shift", "hadamard"])
def test_exact_gradients_are_traced(method):
    options = {"gradient_kwargs": {"mode": "direct"}} if method == "hadamard" else {}
    assert_layers_agree(on(qml.device("default.qubit"), diff_method=method, **options), rows(3))


def test_an_observable_may_vary():
    def function(inputs, w):
        qml.AngleEmbedding(inputs, WIRES)
        return qml.expval(w[0] * qml.Z(0) + w[1] * qml.Y("a"))

    layers = both(qml.QNode(function, qml.device("default.qubit")), {"w": 2})
    assert_same(*[values_and_gradients(layer, rows(4, 3)) for layer in layers])


@pytest.mark.parametrize("measure", [lambda: qml.density_matrix([0]), lambda: [qml.density_matrix([k]) for k in WIRES]])
@pytest.mark.parametrize("shape", [(3,), (2, 3)], ids=str)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_matrices(measure, shape):
    assert_same(*[values_and_gradients(layer, rows(*shape)) for layer in both(qnode_of(measure=measure))])


@pytest.mark.parametrize(
    "qnode",
    [
        qnode_of(measure=qml.sample),
        qnode_of(measure=lambda: [qml.probs([0]), qml.probs(["a"])][::-1]),
        qnode_of(lambda x: qml.AmplitudeEmbedding(x[:, :2], [0])),
        qnode_of(lambda x: qml.RX(x[:, 7], 0)),
        qnode_of(lambda x: qml.RX(undefined, 0)),  # noqa: F821
    ],
)
def test_errors_are_pennylane_s(qnode):
    errors = []
    for layer in both(qnode):
        with pytest.raises(Exception) as caught:  # noqa: PT011
            layer(rows(4, 3))
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]


def test_a_row_of_nan_gives_nan():
    x = rows(3, 3)
    x[1, 1] = torch.nan
    torch.testing.assert_close(*[layer(x) for layer in both(qnode_of())], equal_nan=True)


def test_a_single_number_as_the_input():
    qnode = qml.QNode(lambda inputs, w: qml.RX(inputs * w, 0) and qml.probs(), qml.device("default.qubit"))
    assert_same(*[values_and_gradients(layer, rows()) for layer in both(qnode, {"w": 1})])


@pytest.mark.parametrize("embed", [lambda x: qml.AngleEmbedding(x, WIRES), CALLED["sigmoid"]])
def test_types(embed):
    ours, theirs = both(qnode_of(embed))
    torch.testing.assert_close(ours(rows(4, 3).float()), theirs(rows(4, 3).float()))
    # PennyLane would cut the weights and the results to integers.
    whole = torch.arange(6).reshape(2, 3)
    torch.testing.assert_close(ours(whole), theirs(whole.float()))


def test_unused_weights_get_no_gradient():
    for layer in both(qnode_of()):
        layer(rows(2, 3)).sum().backward()
        assert [block.grad is None for block in layer.parameters()] == [False, False, True]


def test_unused_inputs_get_no_gradient():
    qnode = qml.QNode(lambda inputs, w: qml.RX(w, 0) and qml.expval(qml.Z(0)), qml.device("default.qubit"))
    for layer in both(qnode, {"w": 1}):
        layer(x := rows(3).requires_grad_()).backward()
        assert x.grad is None


def test_a_tracker_counts_each_call():
    qnode = qnode_of()
    ours, _ = both(qnode)
    ours(rows(2, 3))
    with qml.Tracker(qnode.device) as tracker:
        ours(rows(2, 3))
    assert tracker.totals["simulations"] == 1


@pytest.mark.parametrize("change", [torch.sin, torch.relu])
def test_another_name_for_the_inputs(change, monkeypatch):
    monkeypatch.setattr(qml.qnn.TorchLayer, "_input_arg", "inputs")
    TorchLayer.set_input_argument("x")
    qnode = qml.QNode(lambda x, w: qml.RX(change(x[:, 0]) * w, 0) and qml.probs(), qml.device("default.qubit"))
    assert_same(*[layer(rows(2, 3)) for layer in both(qnode, {"w": 1})])


@pytest.mark.parametrize("embed", [lambda x: qml.AngleEmbedding(x, WIRES), CALLED["sigmoid"]])
def test_parameters_that_are_replaced(embed):
    ours, theirs = both(qnode_of(embed))
    ours(rows(2, 3))
    torch.nn.utils.parametrize.register_parametrization(ours, "layers", torch.nn.Tanh())
    ours.scale = torch.nn.Parameter(torch.tensor(0.5).double())
    theirs.layers.data.tanh_()
    theirs.scale.data.fill_(0.5)
    assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))
    ours, theirs = both(qnode_of(embed))
    ours(rows(2, 3))
    ours.qnode_weights["layers"] = theirs.qnode_weights["layers"] = torch.nn.Parameter(rows(4, 3, 3))
    for layer in ours, copy.deepcopy(ours):
        assert_same(layer(rows(2, 3)), theirs(rows(2, 3)))


@pytest.mark.parametrize("embed", [lambda x: qml.AngleEmbedding(x * HALF, WIRES), CALLED["sigmoid"]])
def test_torch_s_transforms(embed):
    ours, theirs = both(qnode_of(embed))
    expected = torch.autograd.functional.jacobian(theirs, rows(3))
    assert_same(torch.func.jacrev(ours)(rows(3)), expected)
    assert_same(torch.vmap(ours)(rows(4, 3)), theirs(rows(4, 3)))
    with torch.inference_mode():
        ours(rows(4, 3))
    assert_same(values_and_gradients(ours, rows(4, 3)), values_and_gradients(theirs, rows(4, 3)))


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
    ours, theirs = both(qnode_of())
    for x in rows(4, 3), rows(2, 2), rows(3):
        ours(x)
    inputs, results = (rows(7, 3), rows(3), rows(2, 5, 2), rows(0, 3)), []
    assert calls_of(ours.qnode.func, lambda: results.extend(map(ours, inputs))) == 0
    assert results[-1].shape == (0, 3)
    assert_same(results[:-1], [theirs(x) for x in inputs[:-1]])


def test_the_number_of_rows_may_shape_the_batch():
    assert_layers_agree(qnode_of(lambda x: qml.AngleEmbedding(x.reshape(len(x), 2, 3).sum(1), WIRES)), rows(9, 6))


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
    ours.device = theirs.device = qml.device("default.qubit", WIRES)
    assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))
    for layer in ours, theirs:
        layer.qnode = qml.set_shots(on(qml.device("default.qubit", seed=3), layer.qnode), 10)
    assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))


@pytest.mark.parametrize("change", [lambda x: x, torch.sigmoid])
def test_torch_compile(change):
    factor = torch.ones(())
    ours, theirs = both(qnode_of(lambda x: qml.AngleEmbedding(change(x) * factor, WIRES)))
    compiled = torch.compile(ours, backend="aot_eager")
    for _ in range(3):
        factor += 1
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


@pytest.mark.parametrize("inputs", [np.ones((2, 3)), torch.ones(2, 0)])
def test_bad_inputs_are_refused(inputs):
    with pytest.raises(InvalidInputError, match="inputs must be"):
        both(qnode_of())[0](inputs)


def test_a_tensor_is_not_changed_in_place_by_symbols():
    def function(x, add):
        qml.RX(add(torch.tensor(0.25), x[0]), 0)

    summed = Circuit.from_pennylane(lambda x: function(x, operator.iadd), 1)
    assert summed == Circuit.from_pennylane(lambda x: qml.RX(0.25 + x[0], 0), 1)
    with pytest.raises(TypeError, match="add_"):
        Circuit.from_pennylane(lambda x: function(x, torch.Tensor.add_), 1)
