"""Indexing, iterating, copying and pickling a batch of states."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import oracle
import qumat_qdp
from engine.support import assert_same_bits
from qumat_qdp import InvalidInputError, QdpEngine, QuantumTensor
from qumat_qdp._arrays.states import select

X = np.random.default_rng(0).uniform(-3, 3, (6, 2))
EXPECTED = oracle.states(X, 2, "phase")
ODD = np.arange(6) % 2 == 1
# Each key, with the number of rows that it needs.
KEYS = [
    *[(key, 1) for key in (0, -1, np.int64(2), np.array(3), (0, 1), (-2, slice(1, 3)), (1, [3, 0]), (4, ...))],
    *[(key, 2) for key in (slice(1, 3), slice(-2, None), slice(None, None, -5), [5, 0, -1], ([1, 4], [0, 3]))],
    *[(key, 3) for key in (ODD, (ODD, 2), (slice(0, 6, 2), None, 1), np.array([[1, 2], [3, 2]]))],
    *[(key, 0) for key in (slice(4, 2), slice(9, None), [])],
    *[(key, 6) for key in ((), ..., None, True, (..., 1), (slice(None), 0), EXPECTED.real > 0)],
]


class AsIfOnAGpu:
    """Counts the rows that are copied to the host."""

    device, copied = "cuda:0", 0

    def __init__(self, states):
        self.states, self.shape, self.dtype = states, states.shape, states.dtype

    def __len__(self):
        return len(self.states)

    def _download(self, start, stop):
        self.copied += stop - start
        return self.states._download(start, stop)

    def to_numpy(self):
        return self._download(0, len(self)).to_numpy()


@pytest.mark.parametrize(("key", "rows"), KEYS)
def test_indexing_is_numpy_s_and_copies_only_the_selected_rows(engine, key, rows):
    states = engine.encode(X, 2, "phase")
    counting = AsIfOnAGpu(states)
    for selected in (states[key], select(counting, key)):
        np.testing.assert_allclose(selected, EXPECTED[key].astype(states.dtype), atol=2e-6, strict=True)
    assert counting.copied == rows


@pytest.mark.parametrize("key", [6, -7, (0, 4), (0, 0, 0), [6], 1.0, "a", ODD[1:]], ids=str)
def test_a_bad_index(backend, key):
    states = QdpEngine(backend=backend).encode(X, 2, "phase")
    for batch in (states, AsIfOnAGpu(states)):
        with pytest.raises(IndexError):
            select(batch, key)


def test_iteration(engine):
    states = engine.encode(X, 2, "phase")
    oracle.assert_close(np.array(list(states)), EXPECTED, engine.precision)
    oracle.assert_close(np.array(list(reversed(states))), EXPECTED[::-1], engine.precision)


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, lambda states: pickle.loads(pickle.dumps(states, 5))])
def test_a_copy_has_the_same_bits_on_the_same_device_in_memory_of_its_own(engine, twin):
    states = engine.encode([[3, 4j], [0, 0], [1, 1e-3]], 2, check=False)
    copied = twin(states)
    assert (type(copied), copied.device, copied.num_qubits) == (QuantumTensor, states.device, 2)
    assert_same_bits(copied, states)
    copied.to_torch().zero_()
    assert states[0, 0] == pytest.approx(0.6)


def test_stored_pickles_open():
    on_cpu, on_gpu, on_absent_gpu = pickle.loads((Path(__file__).parents[1] / "data" / "states-v1.pickle").read_bytes())
    assert (on_cpu.device, on_absent_gpu.device) == ("cpu", "cpu")
    assert on_gpu.device == ("cuda:0" if qumat_qdp.is_cuda_available() else "cpu")
    for states, precision in ((on_cpu, "float64"), (on_gpu, "float32"), (on_absent_gpu, "float32")):
        oracle.assert_close(states, [[0.6, 0.8j], [0, -1]], precision)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ((2, "anything"), "version 2"),
        ((1, np.ones((2, 2)), None), "complex"),
        ((1, np.ones((2, 3), complex), None), "shape"),
        ((1, np.ones((4, 2), complex).T, None), "contiguous"),
    ],
)
def test_a_newer_or_damaged_pickle_is_refused(contents, words):
    with pytest.raises(InvalidInputError, match=words):
        QuantumTensor._unpickle(*contents)
