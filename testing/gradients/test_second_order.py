"""Second and higher derivatives, and forward mode, against finite differences, plain torch and formulas."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev

import oracle as encodings
from circuits import oracle
from circuits.generate import NAMES, random_circuit
from circuits.models import assert_close, leaf, reference_model
from gradients.cases import CASES, random_grad
from qumat_qdp import Circuit, InvalidInputError, features, weights
from qumat_qdp.feature_maps import AmplitudeEmbedding, AngleEmbedding, BasisEmbedding, IQPEmbedding, ZZFeatureMap
from qumat_qdp.torch import QuantumLayer, encode, expectation, probabilities

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

OBSERVABLES = ["X1 Y2", {"I": 0.5, "Y0 Z1": -2.0, "X0 X1 X2": 0.25}]
READ_OUTS = {
    "states": (lambda x, c, w: encode(x, c, weights=w), oracle.states),
    "expectation": (
        lambda x, c, w: expectation(x, c, OBSERVABLES, weights=w),
        lambda c, x, w: oracle.expectation(c, x, OBSERVABLES, w),
    ),
    "probabilities": (
        lambda x, c, w: probabilities(x, c, [2, 0], weights=w),
        lambda c, x, w: oracle.probabilities(c, x, [2, 0], w),
    ),
}


def second_order(function, inputs, incoming, directions):
    """The change of the result along the directions, then that of each gradient."""
    inputs, incoming = [tensor.detach().requires_grad_() for tensor in inputs], incoming.detach().requires_grad_()
    grads = torch.autograd.grad(function(*inputs), inputs, incoming, create_graph=True)
    return torch.autograd.grad(grads, [incoming, *inputs], directions, materialize_grads=True)


def check_circuit(read_out, circuit, x, w):
    """The result's change is compared with the oracle's, and the gradients' with that of the first derivatives."""
    ours, reference = READ_OUTS[read_out]
    torch.manual_seed(0)
    incoming, dx, dw = map(torch.randn_like, (ours(x, circuit, w), x, w))

    def at(step):
        moved = [(tensor + step * direction).detach().requires_grad_() for tensor, direction in ((x, dx), (w, dw))]
        values = torch.as_tensor(reference(circuit, *(tensor.detach().cpu().numpy() for tensor in moved)))
        return values, *torch.autograd.grad(ours(moved[0], circuit, moved[1]), moved, incoming)

    h = 2e-5
    results = second_order(lambda x, w: ours(x, circuit, w), (x, w), incoming, (dx, dw))
    for result, a, b, c, d in zip(results, at(-2 * h), at(-h), at(h), at(2 * h), strict=True):
        expected = (a - 8 * b + 8 * c - d) / (12 * h)
        assert_close(result, expected, 1e-8 * max(1, expected.abs().max().item()))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_encoding(backend, precision, case):
    x, method = case.sample(3, 3, backend), case.method_for(3)
    if not case.label.startswith(("amplitude", "Amplitude", "Raw")):
        x[0] = 0
    incoming, direction = random_grad(3, 3, backend), torch.randn_like(x)
    expected = second_order(lambda x: encodings.tensor_states(x, 3, method), [x], incoming.cdouble(), [direction])
    dtype = getattr(torch, precision).to_complex()
    results = second_order(lambda x: encode(x, 3, method, precision=precision), [x], incoming.to(dtype), [direction])
    for result, right in zip(results, expected, strict=True):
        assert_close(result, right, encodings.GRADIENT_TOLERANCE[precision] * max(1, right.abs().max().item()))


@pytest.mark.parametrize("read_out", ["states", "expectation"])
@pytest.mark.parametrize("name", NAMES)
def test_each_gate_plain_and_controlled(backend, read_out, name):
    rng = np.random.default_rng(NAMES.index(name))
    gates = [random_circuit(rng, 3, 2, names=[name], plain=True) for _ in range(2)]
    circuit = Circuit(4)
    for gate, controls in zip(gates, [(), [3]], strict=True):
        circuit.append(random_circuit(rng, 4, 10, names=["u", "u", "cx"], plain=True)).h(3)
        circuit.append(gate, range(3), controls=controls)
    circuit.append(random_circuit(rng, 4, 10, names=["u", "u", "cx"], plain=True)).h(3).cx(3, 1).cx(3, 0)
    check_circuit(read_out, circuit, *(leaf(rng.uniform(-2, 2, shape), backend) for shape in [(1, 3), (2, 3)]))


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(
    ("start", "width", "has_features", "read_out"),
    [
        (None, 3, True, "probabilities"),
        ("amplitude", 7, True, "expectation"),
        (AmplitudeEmbedding(pad_with=0.5j), 5, False, "states"),
        ("angle", 3, False, "probabilities"),
        (AngleEmbedding("X"), 2, True, "expectation"),
        ("iqp", 6, True, "states"),
        (ZZFeatureMap(2, "linear"), 3, True, "expectation"),
        (IQPEmbedding(2, [(0, 1)]), 3, False, "states"),
    ],
    ids=str,
)
def test_random_circuits_with_each_start(backend, start, width, has_features, read_out, order):
    rng = np.random.default_rng(width)
    circuit = random_circuit(rng, 3, 25, num_features=width * has_features, start=start, order=order)
    check_circuit(read_out, circuit, *(leaf(rng.uniform(-2, 2, shape), backend) for shape in [(2, width), (2, 3)]))


@pytest.mark.parametrize("seed", range(18))
def test_random_circuits_to_the_third_order(backend, precision, seed):
    """Along a line, the derivatives are those of a polynomial through the oracle's values."""
    rng, (ours, reference) = np.random.default_rng(seed), [*READ_OUTS.values()][seed % 3]
    start = [None, None, "amplitude", "phase", IQPEmbedding(), None][seed // 3]
    circuit = random_circuit(rng, 3 if start else 3 + seed % 4, 30, start=start)
    (x, dx), (w, dw) = rng.uniform(-1, 1, (2, 2, 3)), rng.uniform(-1, 1, (2, 2, 3))
    steps = np.polynomial.chebyshev.chebpts1(13)
    values = np.array([reference(circuit, x + step * dx / 50, w + step * dw / 50).ravel() for step in steps])
    coefficients = np.polynomial.polynomial.polyfit(steps, values, 12)

    def on_the_line(step):
        moved = (
            torch.tensor(a, device=backend) + step * torch.tensor(b, device=backend) for a, b in ((x, dx), (w, dw))
        )
        rows, block = (tensor.to(getattr(torch, precision)) for tensor in moved)
        result = ours(rows, circuit, block).flatten()
        return torch.view_as_real(result).flatten() if result.is_complex() else result

    def forward(function):
        return lambda step: torch.func.jvp(function, (step,), (torch.ones_like(step),))[1]

    zero, functions = torch.zeros((), dtype=torch.float64, device=backend), [on_the_line]
    for order in 1, 2, 3:
        expected = (coefficients[order] * math.factorial(order) * 50**order).view(float)
        bound = {"float32": 2e-5, "float64": 1e-7}[precision] * max(1, abs(expected).max())
        assert_close(jacrev(functions[-1])(zero), expected, bound)
        functions.append(forward(functions[-1]))
        assert_close(functions[-1](zero), expected, bound)


@pytest.mark.parametrize("size", [1e-25, 1e25])
@pytest.mark.parametrize("read_out", READ_OUTS)
def test_a_direction_of_any_length_keeps_its_digits(backend, read_out, size):
    circuit, ours = random_circuit(np.random.default_rng(0), 3, 20, start="amplitude"), READ_OUTS[read_out][0]
    x, dx, w = torch.randn(3, 2, 3, device=backend, generator=torch.Generator(backend).manual_seed(0))
    unit, scaled = (torch.func.jvp(lambda x: ours(x, circuit, w), (x,), (dx * factor,))[1] for factor in (1, size))
    assert_close(scaled / size, unit, 1e-5 * unit.abs().max().item())


def test_complex_rows(backend):
    rng = np.random.default_rng(0)
    circuit = random_circuit(rng, 3, 20, num_features=0, start="amplitude")
    x = torch.randn(2, 8, dtype=torch.complex128, device=backend, requires_grad=True)
    check_circuit("expectation", circuit, x, leaf(rng.uniform(-2, 2, (2, 3)), backend))


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize(("n", "rows"), [(3, 37), (8, 3), (13, 2)])
def test_many_rows_and_many_tiles(backend, read_out, n, rows):
    rng = np.random.default_rng(1)
    circuit = Circuit(n, start="angle").append(reference_model(n, 1))
    x, w = (leaf(rng.uniform(-2, 2, shape), backend) for shape in [(rows, n), (1, n, 3)])
    check_circuit(read_out, circuit, x, w)


def test_gradgradcheck(backend):
    circuit = Circuit(2, start="amplitude").append(reference_model(2, 1))
    inputs = leaf([[0.3, -1.2], [2, 0.1]], backend), leaf(np.arange(6).reshape(1, 2, 3), backend)

    def function(x, w):
        return expectation(x, circuit, weights=w)

    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_backward_ad=False, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


X, (A, B) = features(1)[0], weights(2)
WAVE = Circuit(1, start="angle").ry(A * X + B**2, 0)


def wave(values):
    return expectation(values[:1], WAVE, weights=values[1:]).sum()


def wave_formula(values):
    x, a, b = values
    return torch.cos(2 * x + a * x + b**2)


def forward_mode(function):
    def derivative(values):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(values, values.flip(0)))).tangent

    return derivative


def of_autograd(operation, **options):
    return lambda function: lambda values: operation(function, values, **options)


def through_autograd(function):
    def derivative(values):
        values = values if values.requires_grad else values.clone().requires_grad_()
        return torch.autograd.grad(function(values).square().sum(), values, create_graph=True)[0]

    return derivative


TRANSFORMS = {
    "hessian": hessian,
    "jacfwd": jacfwd,
    "jacrev twice": lambda f: jacrev(jacrev(f)),
    "jacfwd twice": lambda f: jacfwd(jacfwd(f)),
    "jacrev of jacfwd": lambda f: jacrev(jacfwd(f)),
    "jacfwd of hessian": lambda f: jacfwd(hessian(f)),
    "vmap of hessian": lambda f: lambda values: torch.vmap(hessian(f))(torch.stack([values, -2 * values])),
    "third, by torch.func": lambda f: grad(lambda values: jacrev(grad(f))(values)[0, 1]),
    "third, by autograd": lambda f: through_autograd(through_autograd(through_autograd(f))),
    "dual tensors": forward_mode,
    "autograd's hessian": of_autograd(torch.autograd.functional.hessian),
    "autograd's vectorised hessian": of_autograd(torch.autograd.functional.hessian, vectorize=True),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(backend, name):
    values = torch.tensor([0.3, -1.1, 0.8], dtype=torch.float64, device=backend)
    assert_close(TRANSFORMS[name](wave)(values), TRANSFORMS[name](wave_formula)(values), 1e-11)


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize("start", [None, "amplitude"])
def test_a_vectorised_hessian_is_that_of_a_loop(backend, start, read_out, strategy):
    rng = np.random.default_rng(0)
    circuit, inputs = random_circuit(rng, 3, 12, start=start), tuple(leaf(rng.uniform(-1, 1, (2, 2, 3)), backend))

    def loss(x, w):
        return READ_OUTS[read_out][0](x, circuit, w).real.exp().sum()

    together = torch.autograd.functional.hessian(loss, inputs, vectorize=True, outer_jacobian_strategy=strategy)
    torch.testing.assert_close(together, torch.autograd.functional.hessian(loss, inputs), atol=1e-11, rtol=0)


def test_a_physics_informed_loss(backend):
    """u'' + u = 0 as a loss, for u = cos(a x + b)."""
    layer = QuantumLayer(Circuit(1).rx(A * X + B, 0)).to(backend)
    x = torch.linspace(0, 1, 7, device=backend)[:, None].requires_grad_()

    def gradient_of_loss(u):
        (first,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), x, create_graph=True)
        return torch.autograd.grad((second + u).square().mean(), layer.weights)[0]

    with torch.no_grad():
        layer.weights.copy_(torch.tensor([1.7, 0.4]))
    assert_close(gradient_of_loss(layer(x)), gradient_of_loss(torch.cos(layer.weights[0] * x + layer.weights[1])), 2e-5)


def test_weights_alone_move_where_a_row_has_no_derivative(backend):
    x, w = torch.tensor([[0.0]], device=backend).double(), leaf([0.7, 0.2], backend)
    circuit = Circuit(1).ry(np.sqrt(X) + A, 0)
    result = hessian(lambda w: expectation(x, circuit, weights=w).sum())(w)
    assert_close(result, [[-np.cos(0.7), 0], [0, 0]], 1e-12)


@pytest.mark.parametrize("start", ["basis", BasisEmbedding()], ids=str)
def test_a_basis_start(backend, start):
    x, circuit = torch.tensor([[0], [1]], device=backend), Circuit(1, start=start).ry(A * B, 0)
    w = leaf([0.7, 0.2], backend)
    result = jacrev(jacrev(lambda w: expectation(x, circuit, weights=w)[1, 0]))(w)
    assert_close(result, hessian(lambda w: -torch.cos(w[0] * w[1]))(w), 1e-12)
    with pytest.raises(InvalidInputError, match="no gradient"):
        jacfwd(lambda x: expectation(x, circuit, weights=w.detach()))(x.double())


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(
    ("start", "x"), [("basis", [[6], [1], [4]]), (BasisEmbedding(), [[1, 1, 0], [0, 0, 1]])], ids=str
)
def test_each_bit_of_a_basis_start_is_in_its_place(backend, start, x, order):
    circuit = Circuit(3, start=start, order=order).ry(A, 0).crx(B, 0, 2)
    w, dw, x = np.array([0.7, 0.2]), np.array([1.0, -2.0]), np.array(x)
    expected = (oracle.states(circuit, x, w + 1e-6 * dw) - oracle.states(circuit, x, w - 1e-6 * dw)) / 2e-6
    rows, point, direction = (torch.tensor(array, device=backend) for array in (x, w, dw))
    assert_close(torch.func.jvp(lambda w: encode(rows, circuit, weights=w), (point,), (direction,))[1], expected, 1e-8)


def test_a_tensor_with_a_tangent_is_no_constant():
    with pytest.raises(InvalidInputError, match="gradient"):
        jacfwd(lambda a: expectation(None, Circuit(1).ry(a, 0)))(torch.tensor(1.0))


def test_no_rows(backend):
    x, w = leaf(np.empty((0, 1)), backend), leaf([0.7, 0.2], backend)
    incoming = x.new_empty(0, 1)
    _, by_x, by_w = second_order(lambda x, w: expectation(x, WAVE, weights=w), (x, w), incoming, (x, w))
    assert (by_x.shape, by_w.tolist()) == ((0, 1), [0, 0])


def test_a_bad_row_stays_nan_when_unchecked(backend):
    x = leaf([[0.5], [np.inf]], backend)
    results = second_order(lambda x: encode(x, 1, "angle", check=False), [x], random_grad(2, 1, backend).cdouble(), [x])
    assert [result.isnan().all(1).tolist() for result in results] == [[False, True]] * 2


@pytest.mark.parametrize("read_out", ["states", "expectation"])
@pytest.mark.parametrize(
    ("start", "x", "has_features"),
    [
        ("basis", [[1], [2]], False),
        ("basis", [[1], [0.5]], True),
        (BasisEmbedding(), [[1], [2]], False),
        (AmplitudeEmbedding(), [[0, 1], [1, 2]], False),
    ],
    ids=str,
)
def test_a_finite_row_that_the_start_refuses_has_nan_derivatives(backend, start, x, has_features, read_out):
    circuit = Circuit(1, start=start).ry(A * X if has_features else A, 0)
    x, w = torch.tensor(x, device=backend), leaf([[0.7, 0.2]] * 2, backend)

    def function(w):
        options = {"weights": w, "check": False, "precision": "float64"}
        return (encode(x, circuit, **options).real if read_out == "states" else expectation(x, circuit, **options))[
            :, 0
        ]

    def formula(w):
        return -torch.sin(w[:, 0] / 2) if read_out == "states" else -torch.cos(w[:, 0])

    def forward(f):
        return lambda w: torch.func.jvp(f, (w,), (torch.ones_like(w),))[1]

    def reverse(f):
        return lambda w: grad(lambda w: f(w).sum())(w)[:, 0]

    for modes in [forward], [forward, forward], [forward, reverse], [reverse, forward], [reverse] * 2, [reverse] * 3:
        ours, theirs = function, formula
        for mode in modes:
            ours, theirs = mode(ours), mode(theirs)
        good, bad = ours(w)
        assert_close(good, theirs(w)[0], 1e-12)
        assert bad.isnan()


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_a_vectorised_hessian_after_a_start_that_refuses_rows(backend, strategy):
    circuit, x = Circuit(1, start=AmplitudeEmbedding()).ry(A * B, 0), leaf([[1, 0]], backend)

    def loss(w):
        return expectation(x, circuit, weights=w).exp().sum()

    w = leaf([0.7, 0.2], backend)
    result = torch.autograd.functional.hessian(loss, w, vectorize=True, outer_jacobian_strategy=strategy)
    assert_close(result, hessian(lambda w: torch.cos(w[0] * w[1]).exp())(w), 1e-12)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool], ids=str)
def test_forward_over_reverse_mode_with_integer_rows(backend, dtype):
    x, w = torch.ones(1, 1, dtype=dtype, device=backend), leaf([0.7, 0.2], backend)
    result = hessian(lambda w: expectation(x, WAVE, weights=w, precision="float64").sum())(w)
    assert_close(result, hessian(lambda w: wave_formula([1, *w]))(w), 1e-12)


def test_high_derivatives_of_a_power_at_zero(backend):
    x = torch.zeros(1, 1, dtype=torch.float64, device=backend, requires_grad=True)
    ours, theirs = expectation(x, Circuit(1).ry(features(1)[0] ** 2 + 1, 0)), (x**2 + 1).cos()
    for _ in range(4):
        ours, theirs = (torch.autograd.grad(value, x, create_graph=True)[0] for value in (ours, theirs))
        torch.testing.assert_close(ours, theirs, atol=1e-12, rtol=0)
