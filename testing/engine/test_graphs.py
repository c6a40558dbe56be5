"""Calls inside a CUDA graph."""

import math

import pytest
import torch

import oracle
from engine.support import FAMILIES, Guarded, assert_close, sample
from qumat_qdp import InvalidInputError

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("backend", ["cuda"])]


@pytest.mark.parametrize("with_out", [True, False])
@pytest.mark.parametrize("n", [4, 15, 19])
@pytest.mark.parametrize("method", FAMILIES)
def test_each_replay_encodes_the_rows_of_the_moment(engine, method, n, with_out):
    x, graph = sample(method, n, 5, "cuda"), torch.cuda.CUDAGraph()
    out = Guarded(engine, 5, n).out if with_out else None
    states = engine.encode(x, n, method, out=out, check=False)
    with torch.cuda.graph(graph):
        states = engine.encode(x, n, method, out=out, check=False)
        states = out if with_out else torch.from_dlpack(states)
    for replay in range(1, 4):
        expected = oracle.tensor_states(x.copy_(sample(method, n, 5, "cuda", seed=replay)), n, method)
        x[replay, -1], expected[replay] = math.nan, math.nan
        graph.replay()
        assert_close(states, expected, engine.precision, f"replay {replay}")


def test_a_graph_keeps_the_states_that_it_writes(engine):
    x, others, graph = sample("angle", 17, 3, "cuda"), sample("angle", 17, 3, "cuda", seed=1), torch.cuda.CUDAGraph()
    engine.encode(x, 17, "angle").to_torch().clone()
    with torch.cuda.graph(graph):
        copy = engine.encode(x, 17, "angle", check=False).to_torch().clone()
    engine.empty_cache()
    later = engine.encode(others, 17, "angle")
    graph.replay()
    assert_close(copy, oracle.tensor_states(x, 17, "angle"), engine.precision, "the graph's states")
    assert_close(later, oracle.tensor_states(others, 17, "angle"), engine.precision, "states made after the capture")


def test_more_states_than_the_cache_keeps_may_be_dropped_during_a_capture(engine):
    x, graph = sample("angle", 4, 3, "cuda"), torch.cuda.CUDAGraph()
    earlier = [engine.encode(x, 4, "angle") for _ in range(300)]
    with torch.cuda.graph(graph):
        states = engine.encode(x, 4, "angle", check=False)
        earlier.clear()
    graph.replay()
    assert_close(states, oracle.tensor_states(x, 4, "angle"), engine.precision)


def test_what_cannot_be_captured_is_refused_and_the_capture_goes_on(engine):
    x, graph = sample("angle", 4, 3, "cuda"), torch.cuda.CUDAGraph()
    on_host, out = x.cpu().numpy(), Guarded(engine, 3, 4).out
    engine.encode(x, 4, "angle")
    with torch.cuda.graph(graph):
        for data, check in ((x, True), (on_host, False)):
            with pytest.raises(InvalidInputError, match="on the GPU, and check=False"):
                engine.encode(data, 4, "angle", out=out, check=check)
        engine.encode(x, 4, "angle", out=out, check=False)
    graph.replay()
    assert_close(out, oracle.tensor_states(x, 4, "angle"), engine.precision)
