"""Every encoding takes every source, dtype, layout and shape."""

import array
import collections
import decimal
import fractions
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import oracle
from engine import sources
from engine.support import METHODS, assert_close, assert_encodes, assert_same_bits, host_and_device, per_backend, sample

every_source = pytest.mark.parametrize(
    ("backend", "source"), per_backend(cpu=sources.ON_HOST, cuda=sources.ON_HOST + sources.ON_GPU)
)


def strided(names):
    return [(s, layout) for s in names for layout in sources.LAYOUTS if sources.exists(s, "float32", layout)]


@every_source
def test_every_dtype(engine, source):
    rng = np.random.default_rng(0)
    for method, dtype in itertools.product(METHODS, sources.DTYPES):
        if sources.exists(source, dtype, method=method):
            x = sources.values(rng, 5, 4, method, dtype)
            states = engine.encode(sources.make(x, source), 4, method)
            assert_close(states, oracle.states(x, 4, method), engine.precision, f"{method} of {dtype}")


@pytest.mark.parametrize(
    ("backend", "source", "layout"),
    per_backend(cpu=strided(["numpy", "torch", "pandas"]), cuda=strided(["numpy", "torch-cuda", "cupy"])),
)
def test_a_view_gives_the_bits_of_its_packed_copy(engine, source, layout):
    rng = np.random.default_rng(0)
    for method, n, dtype in itertools.product(
        METHODS, (3, 12), ("uint8", "float16", "float32", "float64", "complex128")
    ):
        if sources.exists(source, dtype, method=method):
            x, case = sources.values(rng, 7, n, method, dtype), f"{method}, {n} qubits, {dtype}"
            assert_encodes(engine, x, x, n, method, dtype)
            states = engine.encode(sources.make(x, source, layout), n, method)
            assert_same_bits(states, engine.encode(x, n, method), case)


@pytest.mark.parametrize("method", METHODS)
def test_broadcast_axes(engine, method):
    x = sample(method, 6, 5, engine.backend)
    for view in (x[1:2].expand(x.shape), x[:, :1].expand(x.shape)):
        for place, data in host_and_device(view).items():
            assert_encodes(engine, data, view, 6, method, f"strides {view.stride()}, {place}")


@pytest.mark.parametrize("method", METHODS)
def test_one_axis_is_one_sample_except_for_basis(engine, method):
    x = sample(method, 3, 4 if method == "basis" else 1, engine.backend)
    spaced = x.flatten().repeat_interleave(2)[::2]
    for data in (x.flatten(), spaced, spaced.cpu().numpy(), spaced.tolist(), pd.Series(spaced.tolist())):
        assert_encodes(engine, data, x, 3, method, type(data).__name__)


def test_a_single_number_is_a_row(engine):
    for data in (2, np.int8(2), np.array(2.0), torch.tensor(2, device=engine.backend)):
        assert_close(engine.encode(data, 2, "basis"), [[0, 0, 1, 0]], engine.precision, repr(data))


def test_images_are_flattened(engine):
    images = sample("amplitude", 12, 5, engine.backend, width=3 * 28 * 28).view(5, 3, 28, 28)
    views = {
        "grey": images[:, 0],
        "colour": images,
        "channels last": images.permute(0, 2, 3, 1),
        "cropped": images[:, :, 2:-2, 3:-3],
        "ten axes": images.view(5, -1)[:, :512].unflatten(1, [2] * 9).permute(0, *range(9, 0, -1)),
    }
    for name, view in views.items():
        for place, data in host_and_device(view).items():
            assert_encodes(engine, data, view, 12, "amplitude", f"{name}, {place}")


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return np.array([3.0, 4.0])


@pytest.mark.parametrize(
    "data",
    [
        (3, 4),
        range(3, 5),
        [np.array([3, 4])],
        [torch.tensor([3, 4])],
        collections.deque([[3, 4]]),
        array.array("d", [3, 4]),
        memoryview(np.array([[3, 4]])),
        [3 * 10**30, 4 * 10**30],
        [decimal.Decimal(3), fractions.Fraction(4)],
        np.array([3, 4], object),
        np.array([3, 4], np.longdouble),
        np.ma.array([3, 4], mask=False),
        OnlyArray(),
        pd.DataFrame({"a": [3], "b": [4.0]}, index=[9]),
        pd.DataFrame({"a": pd.array([3], "Int64"), "b": pd.array([4], "double[pyarrow]")}),
        pd.Series([3, 4], dtype="category"),
        pd.Series([np.array([3, 4])]),
        pa.array([[3, 4]]),
    ],
    ids=lambda data: type(data).__name__,
)
def test_other_holders_of_numbers(engine, data):
    assert_close(engine.encode(data, 1), [[0.6, 0.8]], engine.precision)


def test_any_byte_but_zero_is_true(engine):
    flags = torch.tensor([2, 255, 1, 128], dtype=torch.uint8, device=engine.backend).view(torch.bool)
    assert_close(engine.encode(flags, 2), [[0.5] * 4], engine.precision)


def test_lazy_conjugation_and_negation_are_applied(engine):
    z = torch.tensor([3j, 4j], device=engine.backend)
    assert_close(engine.encode(z.conj(), 1), [[-0.6j, -0.8j]], engine.precision)
    assert_close(engine.encode(z.conj().imag, 1), [[-0.6, -0.8]], engine.precision)


def test_a_parameter_is_read_while_grad_is_off(engine):
    weights = torch.nn.Parameter(torch.tensor([3.0, 4.0], device=engine.backend))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(engine.encode(weights, 1), [[0.6, 0.8]], engine.precision)


def test_states_are_input_too(engine):
    assert_close(engine.encode(engine.encode([3j, 4], 1), 2), [[0.6j, 0.8, 0, 0]], engine.precision)


@pytest.mark.parametrize("method", METHODS)
def test_the_input_is_left_as_it_was(engine, method):
    x = sample(method, 14, 3, engine.backend)
    engine.encode(x, 14, method.upper())
    assert torch.equal(x, sample(method, 14, 3, engine.backend))
