"""The values and gradients of circuits in torch."""

import numpy as np
import pytest
import torch

from circuits import oracle
from circuits.generate import NAMES, random_circuit
from circuits.models import assert_close, leaf, read_outs, reference_model, two_blocks
from qumat_qdp import Circuit, InvalidInputError, features, weights
from qumat_qdp.feature_maps import AmplitudeEmbedding, AngleEmbedding, BasisEmbedding, IQPEmbedding, ZZFeatureMap
from qumat_qdp.torch import StateEncoder, encode, expectation, probabilities

OBSERVABLES = ["Z0", "X1 Y2", {"I": 0.5, "Y0 Z1": -2.0, "X0 X1 X2": 0.25}]
READ_OUTS = read_outs(OBSERVABLES, [2, 0])
# Each start, the width of its rows, and whether the gates read them too.
STARTS = [
    (None, 3, True),
    ("amplitude", 7, True),
    (AmplitudeEmbedding(pad_with=0.5j), 5, False),
    ("angle", 3, False),
    (AngleEmbedding("X"), 3, True),
    ("iqp", 6, True),
    (ZZFeatureMap(reps=2), 3, True),
    (IQPEmbedding(), 3, False),
]


def check_read_out(read_out, circuit, x, w):
    ours, reference = READ_OUTS[read_out]
    expected = reference(circuit, x.detach(), weights=w.detach())
    exact = ours(x, circuit, weights=w)
    assert_close(exact, expected, 1e-11)
    assert torch.autograd.gradcheck(lambda x, w: ours(x, circuit, weights=w), (x, w), atol=1e-6, rtol=1e-5)
    single = ours(x, circuit, weights=w, precision="float32")
    assert_close(single, expected, 2e-5)
    grad = torch.randn_like(single)
    wanted = torch.autograd.grad(exact, (x, w), grad.to(exact.dtype), materialize_grads=True)
    for gradient, right in zip(torch.autograd.grad(single, (x, w), grad), wanted, strict=True):
        assert_close(gradient, right, 1e-4 * max(1, right.abs().max().item()))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize("seed", range(len(STARTS)), ids=[str(start) for start, *_ in STARTS])
def test_random_circuits_with_each_start(backend, read_out, seed):
    rng, (start, width, has_features) = np.random.default_rng(seed), STARTS[seed]
    circuit = random_circuit(rng, 3, 50, num_features=width * has_features, start=start)
    x, w = (leaf(rng.uniform(-2, 2, shape), backend) for shape in [(2, width), (2, 3)])
    check_read_out(read_out, circuit, x, w)


@pytest.mark.parametrize("name", NAMES)
def test_each_gate(backend, name):
    rng = np.random.default_rng(NAMES.index(name))
    circuit = Circuit(4, start="angle")
    for names in (["u"], [name], ["u", "cx"]):
        circuit.append(random_circuit(rng, 4, 5, num_features=4, names=names))
    x, w = (leaf(rng.uniform(-2, 2, shape), backend) for shape in [(1, 4), (2, 3)])
    check_read_out(list(READ_OUTS)[NAMES.index(name) % 3], circuit, x, w)


def test_complex_rows(backend):
    rng = np.random.default_rng(0)
    x = torch.randn(2, 8, dtype=torch.complex128, device=backend, requires_grad=True)
    circuit = random_circuit(rng, 3, 20, num_features=0, start="amplitude")
    check_read_out("expectation", circuit, x, leaf(rng.uniform(-2, 2, (2, 3)), backend))


T, U = weights(2)


@pytest.mark.parametrize(
    ("circuit", "observable", "w", "value", "gradient"),
    [
        (Circuit(1).rx(T, 0).rx(T, 0), "Z0", [0.3, 0], 0.825336, [-1.129285, 0]),
        (
            Circuit(2).ry(T, 0).x(1),
            {"Z1": 0.5, "Z0": 2, "I": 1.5, "Z0 I1": -0.25, "I0": 0.25},
            [0.6, 0],
            2.694337,
            [-0.988124, 0],
        ),
        (Circuit(2).h(0).cry(T, 0, 1), "X0", [0.8, 0], 0.921061, [-0.194709, 0]),
        (
            Circuit(2).ry(T, 0).unitary(oracle.H, [1]).ry(0.9, 1).ry(U, 1),
            {"I": 0.5, "Z0": 1.5},
            [0.4, 1],
            1.881591,
            [-0.584128, 0],
        ),
        (
            Circuit(2).h(0).append(Circuit(1).global_phase(T), [1], controls=[0]),
            "Y0",
            [0.7, 0],
            0.644218,
            [0.764842, 0],
        ),
    ],
    ids=[
        "shared-parameter",
        "identity-and-repeated-terms",
        "controlled-rotation",
        "constants",
        "controlled-global-phase",
    ],
)
def test_known_faults_of_simulators(backend, circuit, observable, w, value, gradient):
    w = leaf(w, backend)
    result = expectation(None, circuit, [observable], weights=w)
    assert result.device == w.device
    assert_close(result, [[value]], 1e-6)
    assert_close(torch.autograd.grad(result, w)[0], gradient, 1e-6)


def test_against_pennylane_s_backprop(backend):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("default.qubit", wires=3), interface="torch", diff_method="backprop")
    def model(inputs, w, angle):
        qml.AngleEmbedding(inputs, range(3), "Y")
        qml.StronglyEntanglingLayers(w, range(3))
        qml.CRX(angle * inputs[..., 1], [2, 0])
        qml.IsingXY(angle, [0, 1])
        return [qml.expval(qml.Z(0)), qml.expval(0.5 * qml.X(1) @ qml.Y(2) + qml.Z(2))]

    rng = np.random.default_rng(0)
    inputs = x, w, angle = [leaf(rng.uniform(-2, 2, shape), "cpu") for shape in [(4, 3), (2, 3, 3), ()]]
    circuit = Circuit.from_pennylane(model, 3, {"w": (2, 3, 3), "angle": ()})
    ours = expectation(x.to(backend), circuit, weights={"angle": angle, "w": w}).cpu()
    theirs = torch.stack(model(x, w, angle), dim=1)
    grad = torch.randn_like(theirs)
    assert_close(ours, theirs, 1e-12)
    for pair in zip(*(torch.autograd.grad(result, inputs, grad) for result in (ours, theirs)), strict=True):
        assert_close(*pair, 1e-11)


@pytest.mark.parametrize(
    "form",
    [
        lambda block: block,
        lambda block: block.tolist(),
        lambda block: np.flip(np.flip(block).astype(">f8")),
        lambda block: torch.tensor(block),
        lambda block: torch.tensor(block).repeat_interleave(2, -1)[..., ::2],
        lambda block: torch.tensor(block, dtype=torch.int32 if block.ndim == 1 else torch.bfloat16),
    ],
    ids=["array", "list", "reversed-big-endian", "host-tensor", "strided", "mixed-dtypes"],
)
def test_forms_of_weights(backend, form):
    values, x = {"b": np.array([[0.5, -1.25]]), "a": np.array([257.0, 2.0])}, leaf([[0.3, 0.7]], backend)
    result = expectation(x, two_blocks(), weights={name: form(block) for name, block in values.items()})
    assert_close(result, oracle.expectation(two_blocks(), x.detach(), weights=values), 1e-11)
    one_block = Circuit(2).ry(features(2)[0] * T, 0).rx(U, 1)
    result = expectation(x, one_block, weights=form(values["a"]))
    assert_close(result, np.cos([[0.3 * 257, 2]]), 1e-11)


def test_gradients_reach_a_parameter_dict(backend):
    x, a, b = leaf([[0.3, 0.7]], backend), leaf([0.2, 0.9], backend), leaf([[0.5, -1.25]], backend)
    assert torch.autograd.gradcheck(lambda a, b: probabilities(x, two_blocks(), weights={"b": b, "a": a}), (a, b))
    parameters = torch.nn.ParameterDict({"b": b.detach(), "a": a.detach()})
    for blocks in (parameters, {"a": a, "b": b}):
        expectation(x, two_blocks(), weights=blocks).sum().backward()
    assert torch.equal(parameters["a"].grad, a.grad)
    assert torch.equal(parameters["b"].grad, b.grad)


@pytest.mark.parametrize(
    ("of_x", "of_weights", "result"),
    [
        ("float32", "float32", "float32"),
        ("float64", "float32", "float64"),
        ("float32", "float64", "float64"),
        ("bfloat16", "float16", "float32"),
    ],
)
def test_precision_follows_the_dtypes(backend, of_x, of_weights, result):
    x, w = (leaf([0.5, 0.25], backend).to(getattr(torch, dtype)) for dtype in (of_x, of_weights))
    values = expectation(x, Circuit(1).ry(features(2)[0] + U, 0), weights=w)
    assert values.dtype == getattr(torch, result)
    assert_close(values, [[np.cos(0.75)]], 1e-6)
    grad_x, grad_w = torch.autograd.grad(values, (x, w))
    assert (grad_x.dtype, grad_w.dtype) == (x.dtype, w.dtype)
    assert_close(torch.cat([grad_x.double(), grad_w.double()]), -np.sin(0.75) * np.array([1, 0, 0, 1]), 4e-3)


@pytest.mark.parametrize(("read_out", "width"), [("states", 8), ("expectation", 3), ("probabilities", 4)])
def test_an_empty_batch(backend, read_out, width):
    x, w = leaf(np.zeros((0, 3)), backend), leaf(np.ones((1, 3, 3)), backend)
    result = READ_OUTS[read_out][0](x, reference_model(3, 1), weights=w)
    result.abs().sum().backward()
    assert (result.shape, x.grad.shape) == ((0, width), (0, 3))
    assert torch.equal(w.grad, torch.zeros_like(w))


@pytest.mark.parametrize(("start", "rows"), [("basis", [1.0, 0.0]), (BasisEmbedding(), [[1.0], [0.0]])], ids=str)
def test_a_discrete_start(backend, start, rows):
    circuit, x, w = Circuit(1, start=start).ry(T, 0), leaf(rows, backend), leaf([0.4, 0], backend)
    with pytest.raises(InvalidInputError, match="discrete values, so it has no gradient"):
        expectation(x, circuit, weights=w)
    expectation(x.long(), circuit, weights=w)[0].backward()
    assert_close(w.grad, [np.sin(0.4), 0], 1e-12)
    expectation(x, circuit.ry(features(1)[0], 0), weights=w).sum().backward()
    assert_close(x.grad, np.reshape([np.sin(1.4), -np.sin(0.4)], x.shape), 1e-12)


def test_a_circuit_is_an_encoding(backend):
    circuit, x = reference_model(2, 1).bind(np.ones((1, 2, 3))), leaf([[0.3, 0.7]], backend)
    expected = oracle.states(circuit, x.detach())
    layers = StateEncoder(circuit), StateEncoder(encoding_method=circuit), StateEncoder(2, circuit)
    results = [encode(x, encoding_method=circuit), encode(x, 2, circuit)]
    circuit.h(0)
    for result in results + [layer(x) for layer in layers]:
        assert_close(result, expected, 1e-12)
    assert_close(encode(x, circuit), oracle.states(circuit, x.detach()), 1e-12)


ARCCOS = Circuit(1).ry(np.arccos(features(1)[0]) + T, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: expectation(x, ARCCOS), "weights need values"),
        (lambda x, w: expectation(x, ARCCOS, weights=w[None]), r"the shape \(2,\), or \(2, 2\) .*, got \(1, 2\)"),
        (lambda x, w: expectation(x, ARCCOS, weights={"w": w}), "no weights named 'w'"),
        (lambda x, w: expectation(x, ARCCOS, weights=w * 1j), "must be real"),
        (lambda x, w: expectation(x, ARCCOS, weights=w.to_sparse()), "must be dense"),
        (lambda x, w: expectation(x, ARCCOS, weights=w.to("meta")), "weights are on meta"),
        (lambda x, w: expectation(x, ARCCOS, weights=w / 0), "finite"),
        (lambda x, w: expectation(x + 1, ARCCOS, weights=w), "row 1: arccos of 1.5 in gate 0, ry"),
        (lambda x, w: expectation(x.T, ARCCOS, weights=w), "got 2"),
        (lambda x, w: expectation(x.T[:0], ARCCOS, weights=w), "got 2"),
        (lambda x, w: expectation(None, ARCCOS, weights=w), "x must be a torch tensor"),
        (lambda x, w: expectation(x.tolist(), ARCCOS, weights=w), "x must be a torch tensor"),
        (lambda x, w: expectation(x, "angle"), "takes a Circuit"),
        (lambda x, w: expectation(x, ARCCOS, ["Z1"], weights=w), "observable 0"),
        (lambda x, w: probabilities(x, ARCCOS, [0, 0], weights=w), "used twice"),
        (lambda x, w: encode(x, 2, ARCCOS, weights=w), "the circuit has 1 qubit"),
        (lambda x, w: encode(x, 1, "angle", weights=w), "only a circuit has weights"),
        (lambda x, w: encode(x), "num_qubits"),
        (lambda x, w: StateEncoder(ARCCOS), "use a QuantumLayer"),
    ],
)
def test_bad_input(backend, call, message):
    x, w = leaf([[-0.5], [0.5]], backend), leaf([0, 0], backend)
    with pytest.raises(InvalidInputError, match=message):
        call(x, w)
    assert_close(expectation(x, ARCCOS, weights=w), x, 1e-12)


def test_an_unchecked_bad_row_is_nan(backend):
    x = leaf([[0.5], [1.5]], backend)
    result = expectation(x, ARCCOS, weights=[0, 0], check=False)
    result.sum().backward()
    np.testing.assert_allclose(torch.cat([result, x.grad], 1).tolist(), [[0.5, 1], [np.nan, np.nan]])
