"""The operator on torch's stream, in torch's allocator and inside a CUDA graph."""

import subprocess
import sys

import pytest
import torch

import oracle
from gradients.cases import random_grad
from qumat_qdp import InvalidInputError
from qumat_qdp.feature_maps import IQPEmbedding, ZZFeatureMap
from qumat_qdp.torch import encode

pytestmark = pytest.mark.gpu

METHODS = ["amplitude", "angle", "iqp", IQPEmbedding(), ZZFeatureMap(2, "linear")]


def random_rows(rows, n, method):
    return torch.randn(rows, {"amplitude": 2**n - 1, "iqp": n * (n + 1) // 2}.get(method, n), device="cuda")


def step(x, n, method, grad_states):
    states = encode(x, n, method, check=False)
    return states.detach(), torch.autograd.grad(states, x, grad_states)[0]


def assert_matches(results, x, n, method, grad_states):
    expected, expected_grad = oracle.states_and_gradient(x, n, method, grad_states)
    oracle.assert_rows_within(results[0], expected, oracle.TOLERANCE["float32"])
    oracle.assert_gradient_close(results[1], expected_grad, "float32")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("n", [4, 14, 18])
def test_a_graph_replays_forward_and_backward_with_new_rows(method, n):
    x, grad_states = random_rows(3, n, method).requires_grad_(), random_grad(3, n, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(x, n, method, grad_states)
    for _ in range(2):
        x.detach().copy_(random_rows(3, n, method))
        graph.replay()
    assert_matches(results, x, n, method, grad_states)


@pytest.mark.filterwarnings("ignore:.*complex operators", "ignore::DeprecationWarning:torch")
def test_the_compiler_s_own_graphs():
    method, grad_states = ZZFeatureMap(), random_grad(3, 4, "cuda")
    compiled = torch.compile(lambda x: encode(x, 4, method, check=False), fullgraph=True, mode="reduce-overhead")
    # It warms up, records, and then replays.
    for _ in range(3):
        torch.compiler.cudagraph_mark_step_begin()
        x = random_rows(3, 4, method).requires_grad_()
        states = compiled(x)
        results = states.detach().clone(), torch.autograd.grad(states, x, grad_states)[0].clone()
        assert_matches(results, x, 4, method, grad_states)


def test_the_first_call_of_a_process_may_be_captured():
    program = """
import torch
from qumat_qdp.torch import encode
x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    states = encode(x, 1, check=False)
x.copy_(torch.tensor([3, 4]))
graph.replay()
print(*states.real[0].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert [float(word) for word in printed.split()] == pytest.approx([0.6, 0.8])


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_checked_call_says_why_it_cannot_be_captured():
    x = torch.ones(2, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(InvalidInputError, match="check=False"):
        encode(x, 1)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_work_follows_a_busy_side_stream_and_does_not_wait_for_it(method):
    source, grad_source, stream = random_rows(3, 10, method), random_grad(3, 10, "cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        x, grad_states = torch.ones_like(source).requires_grad_(), torch.zeros_like(grad_source)
        # Loading a kernel or growing torch's cache may wait for the GPU.
        step(x, 10, method, grad_states)
        torch.cuda._sleep(400_000_000)
        x.detach().copy_(source)
        grad_states.copy_(grad_source)
        results = step(x, 10, method, grad_states)
    assert not stream.query()
    stream.synchronize()
    assert_matches(results, source, 10, method, grad_source)


@pytest.mark.parametrize("method", [*METHODS, ZZFeatureMap(reps=4)], ids=str)
@pytest.mark.parametrize("n", [12, 16, 20])
def test_peak_memory_is_at_most_three_times_the_states(method, n):
    x = random_rows(2 ** (24 - n), n, method).requires_grad_()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    states = encode(x, n, method)
    assert torch.cuda.memory_allocated() - before >= states.nbytes
    states.backward(torch.ones_like(states))
    assert torch.cuda.max_memory_allocated() - before <= 3 * states.nbytes + 2**21
