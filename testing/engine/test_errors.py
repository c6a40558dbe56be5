"""Each refusal names its cause, and leaves the engine working."""

import collections
import decimal
import math
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import qumat_qdp.torch
from engine.support import assert_close, host_and_device
from qumat_qdp import InvalidInputError, OutOfMemoryError, QdpEngine, QdpError, estimate_memory, read


def assert_refused(engine, words, *arguments):
    with pytest.raises(InvalidInputError, match=re.escape(words)):
        engine.encode(*arguments)
    assert_close(engine.encode([3, 4], 1), [[0.6, 0.8]], engine.precision, "after the error")


def ones_but(shape, index, value):
    x = np.ones(shape, np.result_type(value, float))
    x[index] = value
    return x


def test_the_errors_are_also_the_usual_ones():
    assert QdpError.__bases__ == (RuntimeError,)
    assert InvalidInputError.__bases__ == (QdpError, ValueError)
    assert OutOfMemoryError.__bases__ == (QdpError, MemoryError)


@pytest.mark.parametrize(
    ("x", "n", "method", "words"),
    [
        (ones_but((40, 4), 37, 0), 2, "amplitude", "row 37 has zero norm"),
        (ones_but((2, 3), 1, -0.0), 2, "amplitude", "row 1 has zero norm"),
        (ones_but((3, 8), (2, 5), math.nan), 3, "amplitude", "row 2, column 5 is nan: values must be finite"),
        (ones_but((3, 8), (2, 5), complex(1, math.inf)), 3, "amplitude", "row 2, column 5 is inf"),
        (ones_but((3, 2, 4), (1, 1, 2), math.nan), 3, "amplitude", "row 1, column 6 is nan"),
        (np.ones((2, 6)), 4, "angle", "angle expects 4 values per row, got 6"),
        (np.ones((2, 3)), 4, "phase", "phase expects 4 values per row, got 3"),
        (np.ones((2, 4)), 4, "iqp", "iqp expects 10 values per row, got 4"),
        (np.ones((2, 10)), 4, "iqp-z", "iqp-z expects 4 values per row, got 10"),
        (np.ones((2, 2)), 4, "basis", "basis expects 1 value per row, got 2"),
        (np.ones((2, 28, 28)), 9, "amplitude", "784 values per row exceeds state vector size 512: use num_qubits=10"),
        (np.ones((0, 2)), 1, "amplitude", "empty"),
        (np.ones((2, 0)), 1, "amplitude", "empty"),
        (np.ones(0), 1, "basis", "empty"),
        *[(np.ones(1, complex), 1, m, f"{m} takes real values") for m in ("angle", "basis", "phase", "iqp", "iqp-z")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows(engine, x, n, method, words):
    for data in host_and_device(torch.from_numpy(x).to(engine.backend)).values():
        assert_refused(engine, words, data, n, method)


@pytest.mark.parametrize(
    ("index", "dtype", "words"),
    [
        *[(-1, dtype, "out of range") for dtype in ("int8", "int32", "int64", "float32")],
        *[(8, dtype, "below 8 for 3 qubits") for dtype in ("uint8", "int64", "float16", "float64")],
        *[(index, "float64", "must be an integer") for index in (2.5, -0.5, 1e-300, 3 + 2**-50)],
        *[(index, "int64", "out of range") for index in (2**32 + 1, -(2**32) + 1, 2**63 - 1, -(2**63))],
        (2**63 + 1, "uint64", "out of range"),
        (1e300, "float64", "out of range"),
    ],
)
def test_bad_indices(engine, index, dtype, words):
    x = torch.from_numpy(np.array([1, 7, index, 0], dtype)).to(engine.backend)
    expected = np.eye(8)[[1, 7, 0, 0]]
    expected[2] = math.nan
    for place, data in host_and_device(x).items():
        with pytest.raises(InvalidInputError, match=f"^row 2, column 0 is .*{words}"):
            engine.encode(data, 3, "basis")
        assert_close(engine.encode(data, 3, "basis", check=False), expected, engine.precision, place)


MASKED = np.ma.array([[3, 4], [3, 4]], mask=[[0, 0], [0, 1]])
CODED = pa.chunked_array([pa.DictionaryArray.from_arrays([1, None], [3, 4])])
SPARSE = pd.arrays.SparseArray([3, math.nan], dtype=pd.SparseDtype(int, math.nan))


class Variable:
    """Converts to a masked array, as a variable of a netCDF file does."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def holding_itself():
    rows = []
    rows += [rows, rows]
    return rows


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (MASKED, "row 1, column 1 is masked"),
        (list(MASKED), "row 1, column 1 is masked"),
        (collections.deque(MASKED), "row 1, column 1 is masked"),
        (pd.Series(list(MASKED)), "row 1, column 1 is masked"),
        ([[3, 4], [np.ma.masked, 4]], "row 1, column 0 is masked"),
        (Variable(MASKED), "row 1, column 1 is masked"),
        (list(map(Variable, MASKED)), "row 1, column 1 is masked"),
        (np.ma.array([(3, 4)], "f4,f4", mask=[(0, 1)]), "not numeric"),
        (pd.DataFrame({"a": pd.Categorical([3, None]), "b": [1, 2]}), "row 1, column 0 is nan"),
        (pd.DataFrame({"a": pd.Categorical([True, None]), "b": [True, True]}), "row 1, column 0 is nan"),
        (pd.DataFrame({"a": SPARSE, "b": [1, 2]}), "row 1, column 0 is nan"),
        (CODED, "row 0, column 1 is nan"),
        ([[3, 4], CODED], "row 1, column 1 is nan"),
        (pa.table({"a": [1, 2], "b": CODED}), "row 1, column 1 is nan"),
        (holding_itself(), "nested more than 64 deep"),
        (np.full((1,) * 40, None), "null"),
        ([[3, 4], [3, None]], "row 1, column 1 is null"),
        (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [1, 2]}), "row 1, column 0 is null"),
        (pd.DataFrame({"a": [1, 2], "b": [1, None]}), "row 1, column 1 is nan"),
        (pa.array([3, None]), "row 0, column 1 is nan"),
        (None, "null"),
        ([], "empty"),
        ([[3, 4], [3, 4], [3]], "row 2 has 1 values but row 0 has 2"),
        (collections.deque([[3, 4], [3]]), "row 1 has 1 values but row 0 has 2"),
        (["3", "4"], "text"),
        (np.array(["3", "4"], np.dtypes.StringDType()), "text"),
        (pd.DataFrame({"a": [1, 2], "b": ["1", "2"]}), "row 0, column 1 is a str"),
        (np.ones(2, "datetime64[s]"), "not numeric"),
        (np.ones(2, "f4,f4"), "not numeric"),
        ({3, 4}, "is a set"),
        ([10**400, 1], "finite"),
        ([decimal.Decimal("sNaN"), 1], "finite"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.ones(2, device="meta"), "meta"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_what_is_not_numbers(backend, data, words):
    assert_refused(QdpEngine(backend=backend), words, data, 1)


def test_coded_columns_without_nulls_are_numbers(engine):
    frame = pd.DataFrame({"a": pd.Categorical([3, 12]), "b": pd.arrays.SparseArray([4, 5])}, index=[7, 7])
    table = pa.table([pa.array([3, 12]).dictionary_encode(), pa.array([4, 5])], names=["a", "a"])
    for data in (frame, frame.set_axis(["a", "a"], axis=1), table):
        assert_close(engine.encode(data, 1), [[0.6, 0.8], [12 / 13, 5 / 13]], engine.precision)


@pytest.mark.parametrize("offset", [0, 2])
def test_a_tensor_whose_storage_was_freed(engine, offset):
    x = torch.ones(4, device=engine.backend)[offset : offset + 2]
    out = torch.empty(4, dtype=engine.encode(x, 1).to_torch().dtype, device=engine.backend)[offset : offset + 2]
    for tensor in (x, out):
        tensor.untyped_storage().resize_(0)
    assert_refused(engine, "holds no data", x, 1)
    with pytest.raises(InvalidInputError, match="holds no data"):
        engine.encode([3, 4], 1, out=out)


@pytest.mark.parametrize(
    "call",
    [
        lambda text: QdpEngine(backend="cpu").encode([3, 4], 1, text),
        lambda text: qumat_qdp.torch.encode(torch.ones(2), 1, text),
        lambda text: QdpEngine(precision=text),
        lambda text: estimate_memory("angle", 1, 1, text),
        lambda text: read("rows.csv", label=text),
        lambda text: read("rows.csv", columns=["a", text]),
        lambda text: read(f"{text}.csv"),
    ],
)
def test_text_that_is_not_unicode(call):
    with pytest.raises(InvalidInputError, match=re.escape(r"'a\ud800")):
        call("a\ud800")


def test_a_masked_index_is_named_by_its_row(engine):
    assert_refused(engine, "row 2, column 0 is masked", np.ma.array([0, 1, 1], mask=[0, 0, 1]), 1, "basis")


@pytest.mark.parametrize("n", [0, -1, 31, 2**64 + 1, 2.0, "2", None, True])
def test_bad_qubit_counts(backend, n):
    assert_refused(QdpEngine(backend=backend), f"num_qubits must be an integer from 1 to 30, got {n!r}", [3, 4], n)


def test_bad_encodings(engine):
    assert_refused(engine, "unknown encoding 'fourier': use one of amplitude, angle, basis", [3, 4], 1, "fourier")
    assert_refused(engine, "encoding_method must be a name", [3, 4], 1, None)


def test_a_gradient_is_not_dropped_silently(engine):
    x = torch.tensor([3.0, 4.0], device=engine.backend, requires_grad=True)
    for data in (x, 2 * x):
        assert_refused(engine, "qumat_qdp.torch.encode", data, 1)


@pytest.mark.gpu
def test_the_cpu_does_not_take_gpu_data():
    assert_refused(QdpEngine(backend="cpu"), "the data is on cuda:0", torch.ones(2, device="cuda"), 1)


@pytest.mark.parametrize(("rows", "n"), [(2**12, 30), (2**40, 10), (2**34, 30), (2**59, 1)])
def test_an_output_that_cannot_fit_is_refused_before_any_work(engine, rows, n):
    needed = rows * 2**n * (8 if engine.precision == "float32" else 16)
    for data in host_and_device(torch.ones(1, 1, device=engine.backend)).values():
        repeated = data.expand(rows, 1) if torch.is_tensor(data) else np.broadcast_to(data, (rows, 1))
        with pytest.raises(OutOfMemoryError, match=f" {needed} bytes.* free"):
            engine.encode(repeated, n)
    assert_close(engine.encode([3, 4], 1), [[0.6, 0.8]], engine.precision, "after the error")


def test_a_bad_row_is_explained_though_its_values_lie_far_apart(backend):
    x = torch.ones(3, 2, 20_000, device=backend).permute(2, 1, 0)
    x[19_998, 1, 1] = math.inf
    assert_refused(QdpEngine(backend=backend), "row 19998, column 4 is inf", x, 3)
