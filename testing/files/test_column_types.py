"""Columns that other libraries give a meaning beyond their stored type, in Parquet and Arrow IPC."""

import itertools
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal

from files import test_tables
from files.test_tables import WRITERS, lists
from files.writers import VECTOR, spark_vectors
from qumat_qdp import InvalidInputError, read

X = np.random.default_rng(0).integers(-1, 3, size=(21, 6)) / 4
X[[0, 9]] = 0
save = test_tables.save
ARROW = [name for name in WRITERS if not name.endswith(".parquet")]


@pytest.mark.parametrize("sparse", [(), range(21), range(0, 21, 2), range(1, 21, 3)])
@pytest.mark.parametrize("kind", [VECTOR, None], ids=["spark", "inferred"])
def test_spark_vectors_are_the_features(save, sparse, kind):
    path = save({"id": np.arange(21), "features": spark_vectors(X, sparse, kind), "label": np.arange(21) % 2})
    table = read(path, label="label")
    assert_array_equal(table.features, X, strict=True)
    assert (table.columns, table.skipped) == (["features"], ["id"])
    assert_array_equal(read(path, columns=["id"], label="features").labels, X)


def test_spark_vectors_that_pandas_has_rewritten(save):
    frame = pa.table({"features": spark_vectors(X, range(0, 21, 2))}).to_pandas()
    assert_array_equal(read(save(pa.table(frame))).features, X)


def test_null_and_ragged_spark_vectors(save):
    path = save({"x": spark_vectors([None, *X[1:10], None, *X[11:]], range(0, 21, 3))})
    with pytest.raises(InvalidInputError, match=r"row 0, column 'x' is null.*fill_zero"):
        read(path)
    assert_array_equal(read(path, null_handling="fill_zero").features, X * (np.arange(21) != 10)[:, None])
    for sparse in ([], [12]):
        with pytest.raises(InvalidInputError, match="row 12 has 7 values in column 'x', not 6"):
            read(save({"x": spark_vectors([*X[:12], np.ones(7)], sparse)}))


@pytest.mark.parametrize("indices", [[0, 3], [1, 1], [-1, 2], [0]])
def test_a_sparse_vector_s_indices_must_fit(save, indices):
    with pytest.raises(InvalidInputError, match="corrupt"):
        read(save({"x": pa.array([{"type": 0, "size": 3, "indices": indices, "values": [1, 2]}], VECTOR)}))


def test_many_spark_vectors(tmp_path):
    x = np.random.default_rng(0).integers(0, 2, size=(6000, 200)).astype(float)
    WRITERS["plain.parquet"](pa.table({"x": spark_vectors(x, range(3000, 5000))}), tmp_path / "a.parquet")
    assert_array_equal(read(tmp_path / "a.parquet").features, x)


@pytest.mark.parametrize(
    "image", [{"bytes": b"\x89PNG", "path": "a.png"}, [{"bytes": b"", "path": ""}], {"height": 2, "data": b"ab"}]
)
def test_images_are_refused_by_name(save, image):
    columns = {"image": [image] * 21, "label": np.arange(21)}
    for options in ({}, {"label": "label"}):
        with pytest.raises(InvalidInputError, match="column 'image' holds encoded images"):
            read(save(columns), **options)
    assert read(save(columns), columns=["label"]).skipped == ["image"]
    assert_array_equal(read(save({**columns, "pixels": lists(X)})).features, X)


@pytest.mark.parametrize("note", ["pandas", "extension"])
def test_a_pandas_period_is_a_date(save, note):
    table = pa.table(pd.DataFrame({"month": pd.period_range("2024-01", periods=21, freq="M"), "x": X[:, 0]}))
    if note == "pandas":
        table = table.set_column(0, "month", table["month"].combine_chunks().storage)
    path = save(table if note == "pandas" else table.replace_schema_metadata())
    assert_array_equal(read(path).features, X[:, :1])
    with pytest.raises(InvalidInputError, match="'month' holds dates"):
        read(path, columns=["month"])


def tensors(values, shape, permutation):
    kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(values.dtype), shape, permutation=permutation)
    return pa.table({"x": kind.wrap_array(pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size))})


@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3))))
def test_a_tensor_s_permutation_is_applied(save, permutation):
    stored = np.arange(21 * 24, dtype=np.int16).reshape(21, 2, 3, 4)
    expected = [tensor.transpose(permutation).ravel() for tensor in stored]
    assert_array_equal(read(save(tensors(stored, [2, 3, 4], permutation))).features, expected)


def test_tensors_read_as_pyarrow_was_given_them(save):
    x = np.arange(21 * 6.0).reshape(21, 2, 3).transpose(0, 2, 1)
    assert_array_equal(read(save({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)})).features, x.reshape(21, 6))


@pytest.mark.parametrize(("good", "bad"), [(b"[1,0]", b"[1,1]"), (b"[1,0]", b"[2,0]"), (b"[2,3]", b"[2,4]")])
def test_a_tensor_s_note_must_fit(tmp_path, good, bad):
    WRITERS["file.arrow"](tensors(X, [2, 3], [1, 0]), path := tmp_path / "a.arrow")
    path.write_bytes(path.read_bytes().replace(good, bad))
    with pytest.raises(InvalidInputError, match="do not fit their shape"):
        read(path)


@pytest.mark.parametrize("name", ARROW)
@pytest.mark.parametrize("ends", [pa.int16(), pa.int32(), pa.int64()])
def test_run_end_encoded_columns(tmp_path, name, ends):
    a, b, words = np.arange(21) // 4 * 1.5, np.arange(21) > 9, ["oak"] * 13 + ["elm"] * 8
    columns = {"a": pa.array(a, mask=a == 3), "b": b, "y": words}
    table = pa.table({key: pc.run_end_encode(values, run_end_type=ends) for key, values in columns.items()})
    WRITERS[name](table.append_column("c", [X[:, 0]]), tmp_path / name)
    with pytest.raises(InvalidInputError, match="row 8, column 'a' is null"):
        read(tmp_path / name)
    table = read(tmp_path / name, label="y", null_handling="fill_zero")
    assert_array_equal(table.features.T, [a * (a != 3), b, X[:, 0]])
    assert table.labels.tolist() == words


@pytest.mark.parametrize("name", ["file.arrow", "stream.ipc"])
def test_many_runs_within_lists(tmp_path, name):
    x = (np.arange(1_200_000) // 7 * 1.0).reshape(-1, 600)
    WRITERS[name](
        pa.table({"x": pa.FixedSizeListArray.from_arrays(pc.run_end_encode(x.ravel()), 600)}), tmp_path / name
    )
    assert_array_equal(read(tmp_path / name).features, x)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
def test_polars_128_bit_integers_stop_no_other_column(tmp_path, name):
    pl = pytest.importorskip("polars")
    wide = pl.Series([2**100, -1], dtype=pl.Int128)
    nested = pl.Series([[1], [2, 3]], dtype=pl.List(pl.Int128))
    frame = pl.DataFrame({"big": wide, "a": [3, 5], "many": nested, "for": pl.Series([1, 2], dtype=pl.Duration)})
    writer = {"a.parquet": "write_parquet", "a.arrow": "write_ipc", "a.arrows": "write_ipc_stream"}[name]
    getattr(frame.with_columns(b=pl.Series([4, 12])), writer)(tmp_path / name)
    table = read(tmp_path / name)
    assert (table.features.tolist(), table.skipped) == ([[3, 4], [5, 12]], ["big", "many", "for"])
    with pytest.raises(InvalidInputError, match=re.escape("128-bit integers (cast")):
        read(tmp_path / name, columns=["big"])


@pytest.mark.parametrize("value", [b"\x89PNG", {"page": 3, "source": "a"}])
def test_one_number_beside_bytes_or_structs_is_not_taken_for_the_features(save, value):
    path = save({"data": [value] * 2, "label": [7, 8]})
    with pytest.raises(InvalidInputError, match=r"'data' holds bytes, structs.*columns="):
        read(path)
    assert read(path, columns=["label"]).features.tolist() == [[7], [8]]
    assert read(save({"data": [value], "a": [3], "b": [4]})).features.tolist() == [[3, 4]]


@pytest.mark.parametrize(
    "column",
    [
        [{"array": [3.0, 4.0], "name": "a"}],
        [{"a": 3.0, "b": 4.0}],
        [[{"a": 3.0}, {"a": 4.0}]],
        pa.array([[("a", 3.0)]], pa.map_(pa.string(), pa.float64())),
    ],
)
def test_several_numbers_in_a_struct_or_a_map_are_not_passed_over(save, column):
    path = save({"id": [1], "data": column, "label": [7]})
    with pytest.raises(InvalidInputError, match=r"'data' holds bytes, structs or maps.*columns="):
        read(path)
    assert read(path, columns=["id", "label"]).features.tolist() == [[1, 7]]
    assert read(save({"data": column, "x": [[3, 4]]})).features.tolist() == [[3, 4]]


def test_an_index_that_went_through_a_text_file_is_no_feature(save):
    table = read(save({"Unnamed: 0": [0, 1], "a": [3, 5], "b": [4, 12]}))
    assert (table.features.tolist(), table.skipped) == ([[3, 4], [5, 12]], ["Unnamed: 0"])


def test_decimal_labels_that_float64_would_merge_are_refused(save):
    ids = pa.array(map(Decimal, [2**53 - 1, 2**53, 2**53 + 1]), pa.decimal128(38, 0))
    assert read(save({"x": [1.0], "id": ids[:1]}), label="id").labels.tolist() == [2**53 - 1]
    with pytest.raises(InvalidInputError, match=r"row 1, column 'id' is too long.*int64"):
        read(save({"x": np.ones(3), "id": ids}), label="id")
    labels = read(save({"x": np.ones(3), "id": ids.cast(pa.int64())}), label="id").labels
    assert labels.tolist() == [2**53 - 1, 2**53, 2**53 + 1]
