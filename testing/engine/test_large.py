"""The largest states, outputs past 2**32 amplitudes, and a full GPU."""

import gc
import math

import pytest
import torch

import oracle
import qumat_qdp
from engine.support import FAMILIES, METHODS, assert_close, assert_encodes, assert_same_bits, sample
from gradients.cases import random_grad
from qumat_qdp import InvalidInputError, OutOfMemoryError, QdpEngine
from qumat_qdp.feature_maps import IQPEmbedding, ZZFeatureMap

pytestmark = [pytest.mark.gpu, pytest.mark.alone]
GIB = 2**30


def emptied():
    """An engine on a GPU that holds nothing of earlier tests, even if they failed."""
    if torch.cuda.memory_allocated() > GIB:
        gc.collect()
    engine = QdpEngine(backend="cuda")
    engine.empty_cache()
    torch.cuda.empty_cache()
    return engine


@pytest.fixture(scope="module", autouse=True)
def leave_the_gpu_empty():
    yield
    emptied()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", range(21, 31))
def test_every_amplitude_of_a_large_state(n, method):
    emptied()
    width = 2**n - 3 if method == "amplitude" and n % 2 else None
    x = sample(
        method,
        n,
        3 if n < 28 else 1,
        "cuda",
        width=width,
        dtype=torch.float32 if n % 4 > 1 and method != "basis" else torch.float64,
    )
    expected = oracle.tensor_states(x, n, method)
    for precision in ("float32", "float64"):
        assert_close(
            QdpEngine(precision=precision, backend="cuda").encode(x, n, method), expected, precision, precision
        )


@pytest.mark.parametrize("method", [IQPEmbedding(2), ZZFeatureMap(3, "sca"), ZZFeatureMap(4, "linear")], ids=str)
@pytest.mark.parametrize("n", [19, 21, 23, 24, 26, 28])
def test_a_large_state_of_several_layers(n, method):
    emptied()
    x = sample("angle", n, 1, "cuda")
    expected = oracle.tensor_states(x, n, method)
    for precision in ("float32", "float64"):
        assert_close(QdpEngine(precision=precision, backend="cuda").encode(x, n, method), expected, precision)


@pytest.mark.parametrize("method", ["iqp", ZZFeatureMap()], ids=str)
@pytest.mark.parametrize("n", range(21, 27))
def test_a_large_state_has_the_same_bits_alone_as_in_a_batch(n, method):
    engine, x = emptied(), sample(method, n, 2 ** (27 - n) + 1, "cuda")
    assert_same_bits(engine.encode(x[-1:], n, method), engine.encode(x, n, method).to_torch()[-1:])


@pytest.mark.parametrize("n", [23, 25])
def test_the_gradient_of_a_large_state_of_two_layers(n):
    emptied()
    x, method, grad_states = (
        sample("angle", n, 1, "cuda").float(),
        ZZFeatureMap(2, "circular"),
        random_grad(1, n, "cuda"),
    )
    _, expected = oracle.states_and_gradient(x, n, method, grad_states)
    qumat_qdp.torch.encode(x.requires_grad_(), n, method).backward(grad_states)
    oracle.assert_gradient_close(x.grad, expected, "float32")


@pytest.mark.parametrize("n", [29, 30])
def test_the_largest_states_of_two_layers_and_their_gradients(n):
    # No pair joins the two halves of the qubits, so the reference needs only a small state for each.
    emptied()
    x, half = sample("angle", n, 1, "cuda").float().requires_grad_(), 15
    pairs = [(0, 13), (2, 3), (5, 12)]
    method = IQPEmbedding(2, pairs + [(first + half, second + half) for first, second in pairs])
    exact_x = x.detach().double().requires_grad_()
    high, low = (
        oracle.tensor_states(part, part.shape[1], IQPEmbedding(2, pairs))[0] for part in exact_x.split(half, dim=1)
    )

    states = qumat_qdp.torch.encode(x, n, method)
    oracle.assert_rows_within(states, torch.outer(high.detach(), low.detach()).view(1, -1), 2e-6)
    grad_states = random_grad(1, n, "cuda")
    (high @ grad_states.view(len(high), -1).cdouble().conj_physical_() @ low).real.backward()
    torch.cuda.empty_cache()
    states.backward(grad_states)
    oracle.assert_gradient_close(x.grad, exact_x.grad, "float32")


@pytest.mark.parametrize("n", [29, 30])
def test_a_large_complex_state_and_its_gradient(n):
    emptied()
    x = torch.tensor([3j, 0, 4], device="cuda", requires_grad=True)
    states = qumat_qdp.torch.encode(x, n)
    assert_close(states.detach()[:, :4], [[0.6j, 0, 0.8, 0]], "float32")
    assert not states[0, 3:].any()
    states[0, 0].imag.backward()
    torch.testing.assert_close(x.grad.cpu(), torch.tensor([0.128j, 0, -0.096]))


@pytest.mark.parametrize("method", FAMILIES)
@pytest.mark.parametrize("n", [1, 16, 26])
def test_an_output_past_32_bits(n, method):
    engine = emptied()
    # Rows repeat with an odd period, so an index that wraps at a power of two lands on another row.
    period = sample(method, n, 3 if n > 16 else 127, "cuda", dtype=torch.int32 if method == "basis" else torch.float16)
    x = period.repeat(2**32 // 2**n // len(period) + 2, 1)
    expected = oracle.tensor_states(period, n, method).repeat(max(1, 2**27 // 2**n // len(period)), 1)
    states = engine.encode(x, n, method).to_torch()
    for first in range(0, len(x), len(expected)):
        block = states[first : first + len(expected)]
        assert_close(block, expected[: len(block)], "float32", f"counting from row {first} of {len(x)}")
    x[-1, -1] = -1 if method == "basis" else math.nan
    with pytest.raises(InvalidInputError, match=f"^row {len(x) - 1}, column {x.shape[1] - 1} is"):
        engine.encode(x, n, method, out=states)


def test_running_out_of_memory_beside_torch_and_recovering():
    engine, x = emptied(), sample("angle", 20, 512, "cuda")
    taken = torch.empty(torch.cuda.mem_get_info()[0] - 2 * GIB, dtype=torch.uint8, device="cuda")
    with pytest.raises(OutOfMemoryError, match=rf"{4 * GIB} bytes are needed and \d+ bytes are free"):
        engine.encode(x, 20, "angle")
    assert_encodes(engine, x[:3], x[:3], 20, "angle", "on a nearly full GPU")
    del taken
    assert torch.cuda.mem_get_info()[0] < 4 * GIB, "torch's cache should still hold the memory"
    # The reference comes second, as torch cannot give up a segment of which it uses a part.
    states = engine.encode(x, 20, "angle")
    assert_close(states, oracle.tensor_states(x, 20, "angle"), "float32", "with memory from torch's cache")


@pytest.mark.parametrize("method", FAMILIES)
def test_a_call_takes_little_but_its_output_and_empty_cache_returns_that(method):
    engine, x = emptied(), sample(method, 20, 64, "cuda", dtype=torch.float32)
    engine.encode(x[:1], 20, method)
    engine.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    states = engine.encode(x, 20, method)
    assert 512 <= (free - torch.cuda.mem_get_info()[0]) / 2**20 <= 512 + 64
    del states
    engine.empty_cache()
    assert (free - torch.cuda.mem_get_info()[0]) / 2**20 < 16
