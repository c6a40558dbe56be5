"""Circuits under torch.func, the compiler, autocast and CUDA graphs."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.func import functional_call, grad, jacrev, vmap
from torch.fx.experimental.proxy_tensor import make_fx

from circuits import oracle
from circuits.models import assert_close, assert_step_is_right, reference_model, two_blocks
from qumat_qdp import Circuit, weights
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp.torch import QuantumLayer, StateEncoder, encode, expectation, probabilities

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

MODEL = reference_model(2, 2)
SHAPE = (2, 2, 3)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def randn(backend):
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=backend)


def values(x, w):
    return expectation(x, MODEL, weights=w)


def loss(x, w):
    return values(x, w).exp().sum() + encode(x, MODEL, weights=w).imag.sum()


def gradients(function, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    return torch.autograd.grad(function(*inputs), inputs)


def looped(function, axes):
    """What vmap must give."""

    def loop(*inputs):
        size = next(tensor.shape[axis] for tensor, axis in zip(inputs, axes, strict=True) if axis is not None)
        pairs = list(zip(inputs, axes, strict=True))
        results = [function(*(t if axis is None else t.select(axis, k) for t, axis in pairs)) for k in range(size)]
        return tuple(map(torch.stack, zip(*results, strict=True)))

    return loop


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0), (1, 2)], ids=str)
@pytest.mark.parametrize(("size", "row_shape"), [(3, (4, 2)), (3, (2,)), (1, (1, 2)), (2, (0, 2))], ids=str)
def test_vmap_and_gradients_for_each_sample(randn, axes, size, row_shape):
    inputs = [
        randn(*shape) if axis is None else randn(*shape[:axis], size, *shape[axis:])
        for shape, axis in zip((row_shape, SHAPE), axes, strict=True)
    ]
    torch.testing.assert_close(vmap(values, axes)(*inputs), looped(lambda *pair: [values(*pair)], axes)(*inputs)[0])
    each = looped(lambda *pair: gradients(loss, *pair), axes)(*inputs)
    torch.testing.assert_close(vmap(grad(loss, (0, 1)), axes)(*inputs), each)
    for k in (0, 1):
        torch.testing.assert_close(vmap(grad(loss, k), axes)(*inputs), each[k])
    whole = tuple(part.sum(0) if axis is None else part.movedim(0, axis) for part, axis in zip(each, axes, strict=True))
    torch.testing.assert_close(gradients(lambda *pair: vmap(loss, axes)(*pair).sum(), *inputs), whole)
    torch.testing.assert_close(grad(lambda *pair: vmap(loss, axes)(*pair).sum(), (0, 1))(*inputs), whole)


@pytest.mark.parametrize(("outer", "inner"), [((0, None), (None, 0)), ((None, 0), (0, None))], ids=str)
def test_nested_vmap(randn, outer, inner):
    x, w = randn(3, 4, 2), randn(2, *SHAPE)
    expected = looped(looped(lambda x, w: (values(x, w), *gradients(loss, x, w)), inner), outer)(x, w)
    result = vmap(vmap(lambda x, w: (values(x, w), *grad(loss, (0, 1))(x, w)), inner), outer)(x, w)
    torch.testing.assert_close(result, expected)


def test_vmap_over_a_scalar_weight_without_rows(randn):
    circuit, w = Circuit(1).ry(weights()[()], 0), randn(5)
    torch.testing.assert_close(vmap(grad(lambda w: expectation(None, circuit, weights=w).sum()))(w), -w.sin())


def test_jacobians(randn):
    inputs = randn(3, 2), randn(*SHAPE)
    expected = torch.autograd.functional.jacobian(values, inputs)
    torch.testing.assert_close(jacrev(values, (0, 1))(*inputs), expected)
    torch.testing.assert_close(torch.autograd.functional.jacobian(values, inputs, vectorize=True), expected)


def test_an_ensemble_of_layers(backend, randn):
    layers, x = [QuantumLayer(two_blocks()).to(backend) for _ in range(3)], randn(4, 2)
    stacked, _ = torch.func.stack_module_state(layers)
    result = vmap(lambda parameters: functional_call(layers[0], parameters, x))(stacked)
    torch.testing.assert_close(result, torch.stack([layer(x) for layer in layers]))


def test_a_gradient_that_torch_knows_to_be_zero(randn):
    for gradient in gradients(lambda x, w: values(x, w).sgn().sum(), randn(3, 2), randn(*SHAPE)):
        assert not gradient.any()


def test_opcheck(randn):
    x, w = randn(3, 2), randn(*SHAPE)
    options = (False, 2, MODEL._spec, expectation_spec(MODEL), "float64")
    torch.library.opcheck(torch.ops.qumat_qdp.run_backward, (randn(3, 2), x, w, *options, True, True))
    torch.library.opcheck(torch.ops.qumat_qdp.run, (x.requires_grad_(), w.requires_grad_(), *options, True))


def traced(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def assert_same(compiled, eager, *inputs):
    torch.testing.assert_close(compiled(*inputs), eager(*inputs))
    torch.testing.assert_close(*(gradients(lambda *a, f=f: f(*a).exp().sum(), *inputs) for f in (compiled, eager)))


def test_compiled_functions_follow_their_circuit(randn):
    circuit, fixed, array = two_blocks(), Circuit(1).ry(weights(2)[1], 0), np.array([0.3, 0.4])

    def function(x, a, b):
        blocks = {"a": a, "b": b}
        return (
            expectation(x, circuit, ["X0", {"Z0 Z1": 0.5, "I": 2}], weights=blocks)
            + probabilities(x, circuit, [1], weights={"a": a, "b": [[0.1, 0.2]]})
            + encode(x, circuit, weights=blocks).real[:, :2]
            + expectation(None, fixed, weights=a)
            + expectation(x[:, :0], fixed, weights=array)
        )

    compiled, inputs = traced(function), (randn(3, 2), randn(2), randn(1, 2))
    assert_same(compiled, function, *inputs)
    circuit.h(1)
    assert_same(compiled, function, *inputs)


def test_compiled_code_follows_its_observables_and_qubits(randn):
    def function(x, w, observables, qubits):
        return expectation(x, MODEL, observables, weights=w) + probabilities(x, MODEL, qubits, weights=w)

    compiled, x, w = traced(function), randn(3, 2), randn(*SHAPE)
    for options in [(["Z0"], [0]), (["X1"], [0]), (["X1"], [1]), ([{"X1": 0.5}], [1]), ([{"X1": 2.5}], [0])]:
        torch.testing.assert_close(compiled(x, w, *options), function(x, w, *options))


def test_one_graph_serves_every_batch_size_and_equal_layers(backend, randn):
    first, second = (QuantumLayer(two_blocks(), ["X0", "Z1"]).to(backend) for _ in range(2))
    assert_same(traced(first, dynamic=True), first, randn(5, 2))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(traced(second, dynamic=True), second, randn(11, 2))


def test_vmap_in_compiled_code(randn):
    def ensemble(x, w):
        return vmap(values, (None, 0))(x, w) + vmap(lambda rows: encode(rows, 1).real)(x[None])

    x, w = randn(3, 2), randn(4, *SHAPE)
    torch.testing.assert_close(traced(ensemble)(x, w), ensemble(x, w))


def test_a_compiled_state_encoder(randn):
    layer = StateEncoder(MODEL.bind(randn(*SHAPE)))
    assert_same(traced(lambda x: layer(x).real), lambda x: layer(x).real, randn(3, 2))


def test_the_default_compiler(backend, randn):
    layer, x, grad_values = QuantumLayer(MODEL).to(backend).double(), randn(3, 2).requires_grad_(), randn(3, 2)
    results = step(torch.compile(layer, fullgraph=True), x, layer.weights, grad_values)
    assert_step_is_right(MODEL, x, layer.weights, grad_values, results, 1e-12)


@pytest.mark.parametrize("strict", [False, True])
def test_export(backend, randn, strict):
    layer, rows = QuantumLayer(two_blocks()).to(backend), {0: torch.export.Dim("rows")}
    program = torch.export.export(layer, (randn(3, 2),), dynamic_shapes=[rows], strict=strict)
    assert_same(program.module(), layer, randn(7, 2))


def test_a_tracer_of_real_tensors_sees_the_operator(randn):
    x, w = randn(3, 2), randn(*SHAPE)
    torch.testing.assert_close(make_fx(values)(randn(3, 2), randn(*SHAPE))(x, w), values(x, w))


def test_the_encode_operator_is_batched_and_stays_in_exported_programs(randn):
    x = randn(3, 4, 2)
    states = vmap(lambda rows: torch.ops.qumat_qdp.encode(rows, 1, "amplitude", "float64", True))(x)
    torch.testing.assert_close(states.real, x / x.norm(dim=2, keepdim=True))
    program = torch.export.export(StateEncoder(1), (x[0],))
    assert torch.ops.qumat_qdp.encode.default in [node.target for node in program.graph.nodes]


def test_autocast(backend):
    linear, layer = torch.nn.Linear(5, 2).to(backend), QuantumLayer(two_blocks()).to(backend)
    with torch.autocast(backend, torch.bfloat16):
        rows = linear(torch.randn(4, 5, device=backend))
        result = layer(rows)
    assert (rows.dtype, result.dtype) == (torch.bfloat16, torch.float32)
    blocks = {name: block.detach() for name, block in layer.named_parameters()}
    assert_close(result, oracle.expectation(two_blocks(), rows.detach().double(), weights=blocks), 1e-5)
    inputs = (rows, layer.a, layer.b)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), inputs) for y in (result, layer(rows.float()))))


def step(layer, x, w, grad_values):
    result = layer(x)
    return result.detach(), *torch.autograd.grad(result, (x, w), grad_values)


def on_gpu(rows, num_qubits, depth):
    layer = QuantumLayer(reference_model(num_qubits, depth), check=False).cuda()
    x, grad_values = torch.randn(2, rows, num_qubits, device="cuda")
    return layer, x.requires_grad_(), layer.weights, grad_values


@pytest.mark.gpu
@pytest.mark.parametrize("num_qubits", [4, 12, 16])
def test_a_graph_replays_with_new_rows_and_weights(num_qubits):
    layer, x, w, grad_values = on_gpu(3, num_qubits, 2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(layer, x, w, grad_values)
    for _ in range(2):
        x.detach().normal_()
        layer.reset_parameters()
        graph.replay()
    assert_step_is_right(layer.circuit, x, w, grad_values, results, 2e-5)


@pytest.mark.gpu
def test_the_compiler_s_own_graphs():
    layer, x, w, grad_values = on_gpu(3, 4, 2)
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    # It warms up, records, and then replays.
    for _ in range(3):
        torch.compiler.cudagraph_mark_step_begin()
        x.detach().normal_()
        layer.reset_parameters()
        assert_step_is_right(layer.circuit, x, w, grad_values, step(compiled, x, w, grad_values), 2e-5)


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize(("rows", "num_qubits"), [(65_536, 12), (64, 18)])
def test_memory_with_gradients_is_the_same_at_ten_times_the_depth(rows, num_qubits):
    def peak(depth):
        inputs = on_gpu(rows, num_qubits, depth)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(*inputs)
        return torch.cuda.max_memory_allocated() - before

    # These batches fill the workspace, which holds a whole number of rows and so varies a little.
    assert peak(40) <= 1.2 * peak(4) <= 2**27


GRADIENT_BITS = """
import hashlib, torch
from circuits.models import reference_model
from qumat_qdp.torch import QuantumLayer
torch.manual_seed(0)
layer, x = QuantumLayer(reference_model(5, 12)).double(), torch.rand(700, 5, dtype=torch.float64, requires_grad=True)
values = layer(x)
results = values.detach(), *torch.autograd.grad(values, (x, layer.weights), torch.ones_like(values))
print(hashlib.sha256(b"".join(result.numpy().tobytes() for result in results)).hexdigest())
"""


def test_gradients_on_the_cpu_have_the_same_bits_with_any_number_of_threads():
    def bits(threads):
        env = os.environ | {"RAYON_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-c", GRADIENT_BITS], env=env)

    assert bits(1) == bits(3)


DEEP_ROWS_IN_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, qumat_qdp
circuit, x = qumat_qdp.Circuit(10), qumat_qdp.features(1)[0]
for k in range(8500):
    circuit.ry(x, k % 10).cx(k % 10, (k + 1) % 10)
engine = qumat_qdp.QdpEngine(backend="cpu")
with ThreadPoolExecutor(4) as threads:
    print(len({value.item() for value in threads.map(lambda _: engine.expectation([0.3], circuit, ["Z0"]), range(40))}))
"""


def test_more_callers_than_the_cpu_has_workers_do_not_wait_for_each_other():
    """One deep row is a short call, though its pass costs as much as a vector of rows."""
    env = os.environ | {"RAYON_NUM_THREADS": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", DEEP_ROWS_IN_THREADS], env=env, timeout=60).strip() == b"1"
