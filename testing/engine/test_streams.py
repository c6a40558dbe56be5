"""Order and lifetimes on CUDA streams.

Each test first makes its call once: loading a kernel waits for the whole GPU, which would hide a race.
"""

import numpy as np
import pytest
import torch

import oracle
from engine.support import FAMILIES, assert_close, sample
from qumat_qdp import InvalidInputError, QdpEngine

pytestmark = pytest.mark.gpu


@pytest.fixture
def engine():
    engine = QdpEngine(backend="cuda")
    engine.empty_cache()
    yield engine
    torch.cuda.synchronize()


def warmed_up(engine, rows, n, method="amplitude"):
    """Rows on the GPU and their states, with nothing left queued."""
    x = sample(method, n, rows, "cuda", dtype=torch.float32)
    engine.encode(sample(method, n, rows, "cuda", dtype=torch.float32, seed=1), n, method).to_torch().clone().fill_(7)
    expected = oracle.tensor_states(x, n, method)
    torch.cuda.synchronize()
    return x, expected


def delay(stream, milliseconds=30):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(milliseconds * 2_000_000)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("writer", "reader"), [("default", None), ("side", None), ("side", "other"), ("side", "default")]
)
def test_input_that_is_still_being_written_is_waited_for(engine, writer, reader, check):
    x, expected = warmed_up(engine, 5, 8)
    streams = {"default": torch.cuda.default_stream(), "side": torch.cuda.Stream(), "other": torch.cuda.Stream()}
    with torch.cuda.stream(streams[writer]):
        late = torch.ones_like(x)
        delay(streams[writer])
        late.copy_(x)
        states = engine.encode(late, 8, stream=streams.get(reader), check=check)
    assert_close(states, expected, "float32")


def test_cupy_input_that_is_still_being_written_is_waited_for(engine):
    import cupy

    x, expected = warmed_up(engine, 5, 8)
    stream, late = cupy.cuda.Stream(non_blocking=True), cupy.asarray(np.ones((5, 256), np.float32))
    torch.cuda.synchronize()
    delay(torch.cuda.ExternalStream(stream.ptr))
    late.data.copy_from_device_async(cupy.from_dlpack(x).data, late.nbytes, stream)
    with stream:
        states = engine.encode(late, 8, check=False)
    assert_close(states, expected, "float32")


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("rows", [5, 500])
@pytest.mark.parametrize("given_as", ["current", "torch", "handle", "cupy"])
def test_work_runs_on_the_chosen_stream(engine, given_as, rows, on_host):
    import cupy

    x, expected = warmed_up(engine, rows, 8)
    owner = cupy.cuda.Stream(non_blocking=True)
    side, data = torch.cuda.ExternalStream(owner.ptr), x.cpu().numpy() if on_host else x
    out = torch.empty(expected.shape, dtype=torch.complex64, device="cuda")
    engine.encode(data, 8, out=out)
    delay(side)
    with torch.cuda.stream(side):
        out.fill_(7)
        if given_as == "current":
            engine.encode(data, 8, out=out, check=False)
    if given_as != "current":
        engine.encode(
            data, 8, out=out, check=False, stream={"torch": side, "handle": owner.ptr, "cupy": owner}[given_as]
        )
    side.synchronize()
    assert_close(out, expected, "float32", "work on another stream is overwritten by 7")


@pytest.mark.parametrize("stream", [-1, 7, 1.5, "default"])
def test_what_is_no_stream_is_refused(engine, stream):
    with pytest.raises(InvalidInputError, match="stream"):
        engine.encode([3, 4], 1, stream=stream)


@pytest.mark.parametrize("consumer", ["to_torch", "from_dlpack", "copy", "numpy", "cupy", "jax", "engine"])
def test_a_consumer_waits_for_states_made_on_another_stream(engine, consumer):
    import cupy
    import jax.numpy as jnp

    consume = {
        "to_torch": lambda states: states.to_torch().cpu().numpy(),
        "from_dlpack": lambda states: torch.from_dlpack(states).cpu().numpy(),
        "copy": lambda states: torch.from_dlpack(states.__dlpack__(copy=True)).cpu().numpy(),
        "numpy": np.asarray,
        "cupy": lambda states: cupy.from_dlpack(states).get(),
        "jax": lambda states: np.array(jnp.from_dlpack(states)),
        "engine": lambda states: engine.encode(states, 8).to_numpy(),
    }[consumer]
    x, expected = warmed_up(engine, 5, 8)
    consume(engine.encode(torch.ones_like(x), 8))
    side = torch.cuda.Stream()
    delay(side)
    assert_close(torch.from_numpy(consume(engine.encode(x, 8, stream=side, check=False))), expected.cpu(), "float32")


@pytest.mark.parametrize("n", [4, 16])
@pytest.mark.parametrize("exported_to_reader", [True, False])
def test_dropped_states_are_not_reused_while_queued_work_reads_them(engine, exported_to_reader, n):
    x, expected = warmed_up(engine, 16, n)
    side, others = torch.cuda.Stream(), torch.ones_like(x)
    seen = torch.empty(expected.shape, dtype=torch.complex64, device="cuda")
    engine.empty_cache()
    states = engine.encode(x, n)
    with torch.cuda.stream(side if exported_to_reader else None):
        tensor = torch.from_dlpack(states)
    delay(side, 100)
    with torch.cuda.stream(side):
        seen.copy_(tensor)
    del states, tensor
    for _ in range(40):
        engine.encode(others, n, check=False)
    side.synchronize()
    assert_close(seen, expected, "float32")


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_input_and_engine_may_be_dropped_while_the_work_is_queued(engine, library):
    import cupy

    x, expected = warmed_up(engine, 5, 8)
    place = cupy.asarray if library == "cupy" else lambda array: torch.from_numpy(array).cuda()
    data, side = place(x.cpu().numpy()), torch.cuda.Stream()
    delay(side)
    states = QdpEngine(backend="cuda").encode(data, 8, stream=side, check=False)
    del data
    takers = [place(np.ones((5, 256), np.float32)) for _ in range(8)]
    assert_close(states, expected, "float32", f"{len(takers)} new arrays may have taken the input's memory")


@pytest.mark.parametrize("rows", [3, 300, 12_000])
@pytest.mark.parametrize("pinned", [False, True])
def test_host_input_may_be_overwritten_as_soon_as_the_call_returns(engine, pinned, rows):
    x, expected = warmed_up(engine, rows, 10)
    data = x.cpu().pin_memory() if pinned else x.cpu()
    delay(torch.cuda.current_stream(), 60)
    states = engine.encode(data, 10, check=False)
    data.fill_(1)
    # This would take over any staging buffer that was let go too early.
    engine.encode(data, 10, check=False)
    assert_close(states, expected, "float32")


# Its deadline can pass by itself while other processes hold up the driver.
@pytest.mark.alone
@pytest.mark.parametrize("method", FAMILIES)
def test_an_unchecked_call_does_not_wait(engine, method):
    calls = [(n, *warmed_up(engine, 40, n, method)) for n in (4, 12, 18)]
    calls += [(n, x.cpu().numpy(), expected) for n, x, expected in calls[:2]]
    for n, data, _ in 4 * calls:
        engine.encode(data, n, method)
    torch.cuda.synchronize()
    stream, results = torch.cuda.current_stream(), []
    delay(stream, 250)
    delayed = stream.record_event()
    for n, data, _ in calls:
        results.append(engine.encode(data, n, method, check=False).to_torch())
        assert not delayed.query(), f"the call at {n} qubits from a {type(data).__name__} waited"
    for states, (n, _, expected) in zip(results, calls, strict=True):
        assert_close(states, expected, "float32", f"{n} qubits")


@pytest.mark.parametrize("source", ["list", "file", "cupy"])
def test_a_checked_call_finishes_an_array_that_its_library_would_not_wait_for(engine, source, tmp_path):
    import cupy

    np.save(tmp_path / "rows.npy", [[3.0, 4.0]])
    data = {"list": [3, 4], "file": tmp_path / "rows.npy", "cupy": cupy.asarray([3.0, 4.0])}[source]
    out, side = cupy.asarray(np.zeros((1, 2), np.complex64)), torch.cuda.Stream()
    engine.encode([0, 1], 1, out=out)
    torch.cuda.synchronize()
    delay(side)
    with cupy.cuda.Stream(non_blocking=True):
        engine.encode(data, 1, out=out, stream=side)
        assert_close(torch.from_numpy(out.get()), [[0.6, 0.8]], "float32")
