"""QuantumTensor, and our side of DLPack as a producer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import oracle
from engine.capsules import IS_COPIED, LEGACY, VERSIONED, contents
from engine.support import assert_close, assert_encodes, sample
from qumat_qdp import QuantumTensor

STATES = [[0.6, 0.8j, 0, 0], [0, -1, 0, 0], [1, 0, 0, 0]]
on_cpu = pytest.mark.parametrize("backend", ["cpu"])
on_gpu = pytest.mark.parametrize("backend", [pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture
def states(engine):
    return engine.encode([[3, 4j], [0, -2], [5, 0]], 2)


def test_it_describes_itself(states, backend, precision):
    dtype, device = np.dtype(oracle.STATE_DTYPE[precision]), "cuda:0" if backend == "cuda" else "cpu"
    assert isinstance(states, QuantumTensor)
    assert (states.shape, len(states), states.num_qubits, states.dtype, states.device) == ((3, 4), 3, 2, dtype, device)
    assert repr(states) == f"QuantumTensor(shape=(3, 4), num_qubits=2, dtype={dtype}, device='{device}')"
    assert states.__dlpack_device__() == (2 if backend == "cuda" else 1, 0)


def test_every_export_to_torch_shares_the_memory(states, backend, precision):
    capsules = [states.__dlpack__(), states.__dlpack__(max_version=(1, 0)), states.__dlpack__(copy=False, stream=-1)]
    tensors = [states.to_torch(), *map(torch.from_dlpack, [states, states, *capsules])]
    for tensor in tensors:
        assert (tensor.data_ptr(), tensor.device.type, tensor.is_contiguous()) == (tensors[0].data_ptr(), backend, True)
        assert_close(tensor, STATES, precision)


def test_numpy_gets_the_values(states, precision):
    for array in (states.to_numpy(), np.asarray(states), np.array(states), np.from_dlpack(states, device="cpu")):
        oracle.assert_close(array, STATES, precision)
        assert array.flags.writeable
    oracle.assert_close(np.asarray(states, np.complex64), STATES, "float32")


@on_cpu
def test_numpy_shares_host_memory_unless_it_asks_for_a_copy(states):
    for array in (np.from_dlpack(states), np.asarray(states), np.asarray(states, copy=False)):
        assert np.shares_memory(array, states.to_numpy())
    for array in (np.array(states), np.from_dlpack(states, copy=True)):
        assert not np.shares_memory(array, states.to_numpy())


def test_jax_takes_a_legacy_capsule(states, backend, precision):
    with jax.enable_x64(True):
        array = jnp.from_dlpack(states)
        assert array.unsafe_buffer_pointer() == states.to_torch().data_ptr()
        oracle.assert_close(array, STATES, precision)


@on_gpu
def test_cupy_shares_the_memory(states, precision):
    import cupy

    array = cupy.from_dlpack(states)
    assert array.data.ptr == states.to_torch().data_ptr()
    oracle.assert_close(array, STATES, precision)


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, LEGACY), ((0, 8), LEGACY), ((1, 0), VERSIONED), ((1, 3), VERSIONED), ((2, 0), VERSIONED)],
)
def test_the_capsule_holds_the_struct_that_was_asked_for(states, max_version, name):
    capsule = states.__dlpack__(max_version=max_version, dl_device=states.__dlpack_device__())
    managed = contents(capsule, name)
    tensor = managed.tensor
    assert (tensor.ndim, tensor.shape[:2], tensor.strides[:2]) == (2, [3, 4], [4, 1])
    assert (tensor.code, tensor.bits, tensor.lanes) == (5, 8 * states.dtype.itemsize, 1)
    assert (tensor.device_type, tensor.device_id) == states.__dlpack_device__()
    assert tensor.data + tensor.byte_offset == states.to_torch().data_ptr()
    assert managed.deleter
    assert name == LEGACY or (managed.major, managed.flags) == (1, 0)


def test_a_copy_is_flagged_and_has_memory_of_its_own(states, backend, precision):
    capsule = states.__dlpack__(max_version=(1, 0), copy=True)
    assert contents(capsule, VERSIONED).flags == IS_COPIED
    copy = torch.from_dlpack(capsule)
    states.to_torch().zero_()
    assert copy.device.type == backend
    assert_close(copy, STATES, precision)


@on_gpu
def test_leaving_the_gpu_is_a_copy(states):
    capsule = states.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    managed = contents(capsule, VERSIONED)
    assert (managed.flags, managed.tensor.device_type) == (IS_COPIED, 1)
    with pytest.raises(BufferError):
        states.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(states, copy=False)


@on_gpu
@pytest.mark.parametrize("stream", [None, -1, 1, 2])
def test_the_protocols_special_streams(engine, stream):
    capsule = engine.encode([3, 4], 1, check=False).__dlpack__(stream=stream)
    torch.cuda.synchronize()
    assert_close(torch.from_dlpack(capsule), [[0.6, 0.8]], engine.precision)


def test_requests_that_cannot_be_met_are_refused(states, backend):
    for options in ({"dl_device": (2, 9)}, {"dl_device": (10, 0)}, {"stream": -2 if backend == "cuda" else 1}):
        with pytest.raises(BufferError):
            states.__dlpack__(**options)
    with pytest.raises(TypeError):
        states.__dlpack__(None)


@pytest.mark.parametrize("n", [3, 17])
def test_an_export_outlives_its_source_and_the_cache(engine, n):
    x = sample("angle", n, 3, engine.backend)
    kept, capsule = engine.encode(x, n, "angle").to_torch(), engine.encode(x, n, "angle").__dlpack__()
    expected = kept.clone()
    for _ in range(20):
        assert_encodes(engine, x, x, n, "phase")
    engine.empty_cache()
    assert torch.equal(kept, expected)
    assert torch.equal(torch.from_dlpack(capsule), expected)
