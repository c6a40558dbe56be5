"""Our side of DLPack as a consumer, with producers that are old, unusual or wrong."""

import contextlib
import weakref

import numpy as np
import pytest
import torch

from engine.capsules import IS_COPIED, LEGACY, READ_ONLY, VERSIONED, Producer
from engine.support import assert_close
from qumat_qdp import InvalidInputError, OutOfMemoryError, QdpEngine

VALUES = np.array([[3.0, 4.0], [0.0, -2.0]])
STATES = [[0.6, 0.8], [0, -1]]


class Current:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Old(Current):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("producer", [Current, Old])
def test_a_producer_needs_nothing_but_the_protocol(engine, producer):
    for array in (VALUES, torch.from_numpy(VALUES).to(engine.backend)):
        assert_close(engine.encode(producer(array), 1), STATES, engine.precision)


@pytest.mark.parametrize("producer", [Current, Old, np.asarray, torch.from_numpy])
@pytest.mark.parametrize("n", [1, 2], ids=["encoded", "refused"])
def test_an_import_is_let_go(backend, producer, n):
    array = VALUES.copy()
    alive = weakref.ref(array)
    with pytest.raises(InvalidInputError, match="iqp expects") if n == 2 else contextlib.nullcontext():
        QdpEngine(backend=backend).encode(producer(array), n, "iqp" if n == 2 else "amplitude")
    del array
    assert alive() is None


@pytest.mark.parametrize("name", [LEGACY, VERSIONED])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, STATES),
        ({"flags": READ_ONLY}, STATES),
        ({"device_type": 3}, STATES),
        ({"shape": (1, 2), "byte_offset": 16}, STATES[1:]),
        ({"shape": (1, 1, 2), "strides": (2**63 - 1, -(2**63), 1)}, STATES[:1]),
        ({"strides": (-2, -1), "byte_offset": 24}, [[-1, 0], [0.8, 0.6]]),
        ({"strides": (0, 1)}, STATES[:1] * 2),
        ({"ndim": 0, "shape": None}, [[1, 0]]),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_unusual_tensors_are_read(backend, name, changes, expected):
    assert_close(QdpEngine(backend=backend).encode(Producer(VALUES, name, **changes), 1), expected, "float32")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"major": 2}, "version 2"),
        ({"name": b"used_dltensor"}, "already taken"),
        ({"data": None}, "no data"),
        ({"data": None, "shape": (0, 2)}, "empty"),
        ({"ndim": -1}, "malformed"),
        ({"ndim": 2**31 - 1}, "malformed"),
        ({"shape": None}, "malformed"),
        ({"shape": (-2, 2)}, "negative"),
        ({"shape": (2**63 - 1, 2)}, "too large"),
        ({"shape": (2, 2**32, 2**32)}, "too large"),
        ({"strides": (2**62, 1)}, "overflows"),
        ({"shape": (33, 2), "strides": (2**56, 1)}, "too large"),
        ({"code": 3}, "unsupported dtype"),
        ({"bits": 0}, "unsupported dtype"),
        ({"lanes": 2}, "unsupported dtype"),
        ({"device_type": 10}, "move it"),
        ({"device_type": 2, "device_id": -1}, "move it"),
        ({"device_type": 2, "device_id": 99}, "the data is on cuda:99"),
    ],
    ids=str,
)
def test_malformed_tensors_are_refused(backend, changes, words):
    with pytest.raises(InvalidInputError, match=words):
        QdpEngine(backend=backend).encode(Producer(VALUES, **changes), 1)


def test_an_absurd_number_of_rows_is_refused_at_once(backend):
    with pytest.raises(OutOfMemoryError):
        QdpEngine(backend=backend).encode(Producer(VALUES, shape=(2**58, 2), strides=(0, 1)), 10)


def test_a_producers_refusal_is_passed_on(backend):
    with pytest.raises(InvalidInputError, match="cannot be read through DLPack"):
        QdpEngine(backend=backend).encode(Current(np.array(["3", "4"])), 1)


@pytest.mark.parametrize("flags", [READ_ONLY, IS_COPIED])
def test_out_must_be_the_producers_own_writable_memory(flags):
    engine, out = QdpEngine(backend="cpu"), np.zeros((2, 2), np.complex64)
    with pytest.raises(InvalidInputError, match="read-only"):
        engine.encode(VALUES, 1, out=Producer(out, code=5, flags=flags))
    assert not out.any()
    engine.encode(VALUES, 1, out=Producer(out, code=5))
    assert_close(out, STATES, "float32")
