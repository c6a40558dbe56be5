"""Ctrl-C ends a long call within a second, and the engine works afterwards."""

import gc
import weakref

import numpy as np
import pytest
import torch

import qumat_qdp.torch
from engine.support import assert_close, assert_interrupted
from qumat_qdp import QdpEngine, fidelity, gram, trace_distance
from qumat_qdp.feature_maps import ZZFeatureMap

LONG = ZZFeatureMap(reps=1000)


@pytest.mark.parametrize(("rows", "n"), [(1, 23), (2**13, 10)])
def test_encode_on_the_cpu(rows, n):
    engine = QdpEngine(backend="cpu")
    assert_interrupted(lambda: engine.encode(np.ones((rows, n)), n, LONG))
    assert_close(engine.encode([3, 4], 1), [[0.6, 0.8]], "float32")


@pytest.mark.parametrize(("rows", "n"), [(1, 22), (2**12, 10)])
def test_backward_on_the_cpu(rows, n):
    x, grad_states = torch.ones(rows, n), torch.ones(rows, 2**n, dtype=torch.complex64)
    options = None, False, n, LONG._spec, "", "float32", True, False
    assert_interrupted(lambda: torch.ops.qumat_qdp.run_backward(grad_states, x, *options))
    assert_close(qumat_qdp.torch.encode(torch.tensor([3.0, 4.0]), 1), [[0.6, 0.8]], "float32")


@pytest.mark.parametrize("metric", [fidelity, trace_distance])
@pytest.mark.parametrize("shape", [(1, 2**40), (2**22, 2**16)], ids=str)
def test_a_comparison(metric, shape):
    states = np.broadcast_to(1j, shape)
    assert_interrupted(lambda: metric(states, states))
    np.testing.assert_allclose(fidelity([3, 4], [1, 0]), [0.36])


@pytest.mark.parametrize(("method", "n", "shape"), [("amplitude", 14, (6000, 2**14)), (LONG, 16, (500, 16))], ids=str)
def test_gram_on_the_cpu(method, n, shape):
    x = np.broadcast_to(np.float32(1), shape)
    assert_interrupted(lambda: gram(x, x[1:], num_qubits=n, encoding_method=method, backend="cpu"))


@pytest.mark.gpu
@pytest.mark.alone
def test_encode_on_a_gpu_keeps_its_arrays_until_the_queued_work_has_run():
    engine, stream = QdpEngine(backend="cuda"), torch.cuda.Stream()
    x, out = torch.ones(1, 28, device="cuda"), torch.empty(1, 2**28, dtype=torch.complex64, device="cuda")
    arrays, storage = [x, out], weakref.ref(out.untyped_storage())
    del x, out
    assert_interrupted(lambda: engine.encode(arrays[0], 28, LONG, out=arrays[1], stream=stream))
    arrays.clear()
    gc.collect()
    assert storage() is not None or stream.query()
    stream.synchronize()
    engine.empty_cache()
    assert storage() is None
    assert_close(engine.encode([3, 4], 1), [[0.6, 0.8]], "float32")
