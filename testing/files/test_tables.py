"""Parquet and Arrow IPC, which share their rules for columns, nulls and ragged rows."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from qumat_qdp import InvalidInputError, QdpEngine, QuantumDataLoader, read

X = np.random.default_rng(0).normal(size=(21, 6))
NUMBERS = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
NUMBERS += ["float16", "float32", "float64"]


def write_ipc(table, path, start=pa.ipc.new_file, rows=None, **options):
    with start(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)


WRITERS = {
    "plain.parquet": pq.write_table,
    "small.parquet": lambda table, path: pq.write_table(
        table, path, row_group_size=8, data_page_size=1, write_batch_size=4, data_page_version="2.0"
    ),
    "file.arrow": write_ipc,
    "lz4.feather": lambda table, path: write_ipc(table, path, rows=5, compression="lz4"),
    "stream.ipc": lambda table, path: write_ipc(table, path, pa.ipc.new_stream, rows=9, compression="zstd"),
}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path):
    def save(table):
        WRITERS[request.param](pa.table(table), tmp_path / request.param)
        return tmp_path / request.param

    return save


def lists(x):
    return pa.ListArray.from_arrays(np.arange(len(x) + 1, dtype=np.int32) * x.shape[1], x.ravel())


def wide(x):
    return {f"c{at}": column for at, column in enumerate(x.T)}


def extremes(dtype):
    if dtype == "bool" or "float" in dtype:
        return np.array([[0, 1.5, 0], [-2.25, 0, 1e-3]]).astype(dtype)
    limits = np.iinfo(dtype)
    return np.array([[limits.min, 1, limits.max], [limits.max - 1, 0, 7]], dtype)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_values_keep_their_type(save, dtype):
    x = extremes(dtype)
    for columns in ({"x": lists(x)}, wide(x)):
        table = read(save({**columns, "y": x[:, 2]}), label="y")
        assert_array_equal(table.features, x, strict=True)
        assert_array_equal(table.labels, x[:, 2], strict=True)
        assert table.columns == list(columns)


def test_mixed_columns_take_the_type_that_numpy_gives(tmp_path):
    pq.write_table(pa.table({dtype: extremes(dtype).ravel() for dtype in NUMBERS}), tmp_path / "a.parquet")
    for a in NUMBERS:
        for b in NUMBERS:
            expected = np.column_stack([extremes(a).ravel(), extremes(b).ravel()])
            assert_array_equal(read(tmp_path / "a.parquet", columns=[a, b]).features, expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((6,), pa.large_list(pa.float64())),
        ((6,), pa.list_(pa.float64(), 6)),
        ((6,), pa.list_(pa.field("item", pa.float64(), nullable=False))),
        ((2, 3), pa.list_(pa.list_(pa.float64()))),
        ((3, 2), pa.list_(pa.list_(pa.float64(), 2), 3)),
        ((3, 1, 2), pa.large_list(pa.list_(pa.list_(pa.float64()), 1))),
    ],
)
@pytest.mark.parametrize("nullable", [True, False])
def test_lists_flatten_and_may_be_sliced(save, shape, kind, nullable):
    column = pa.array(X.reshape(-1, *shape).tolist(), kind)[3:]
    table = pa.table([column, np.arange(18)], pa.schema([pa.field("x", kind, nullable), ("id", pa.int64())]))
    assert_array_equal(read(save(table)).features, X[3:])


def test_decimals_and_dictionaries_are_numbers_and_the_rest_is_skipped(save):
    values = [Decimal("14.20"), Decimal("-0.07"), Decimal("14.20")]
    path = save(
        {
            "text": ["a", "b", None],
            "struct": [{"a": 1, "b": ["x"]}] * 3,
            "short": pa.array(values, pa.decimal128(5, 2)),
            "words": [["a"], [], None],
            "nothing": pa.nulls(3),
            "long": pa.array(values, pa.decimal256(60, 2)),
            "map": pa.array([[("k", "v")]] * 3, pa.map_(pa.string(), pa.string())),
            "when": pa.array([1, 2, 3], pa.timestamp("s")),
            "for": pa.array([1, 2, 3], pa.duration("s")),
            "coded": pa.array([14.2, -0.07, 14.2]).dictionary_encode(),
        }
    )
    table = read(path)
    assert table.columns == ["short", "long", "coded"]
    assert_array_equal(table.features.T, [[14.2, -0.07, 14.2]] * 3)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), "dictionary"])
def test_text_labels_stay_text(save, kind):
    names = ["007", "", "a name that is too long to lie in a view: rosé"] * 7
    labels = pa.array(names).dictionary_encode() if kind == "dictionary" else pa.array(names, kind)
    assert read(save({"y": labels, "x": lists(X)}), label="y").labels.tolist() == names


def test_lists_and_numbers_join_in_the_order_given_and_labels_may_be_lists(save):
    path = save({"x": lists(X), "id": np.arange(21), "y": lists(np.eye(21, 3, dtype=np.int8))})
    table = read(path, columns=["id", "x"], label="y")
    assert_array_equal(table.features, np.column_stack([np.arange(21), X]))
    assert_array_equal(table.labels, np.eye(21, 3, dtype=np.int8), strict=True)


@pytest.mark.parametrize("name", [None, "sample"])
def test_a_pandas_index_is_no_feature(save, name):
    frame = pd.DataFrame(X, index=pd.Index(np.arange(21) ** 2, name=name))
    path = save(pa.Table.from_pandas(frame))
    assert_array_equal(read(path).features, X)
    assert_array_equal(read(path, columns=[4, 1]).features, X[:, [4, 1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"among \['a', 'b'\] with columns="),
        ({"columns": ["c"]}, r"no column 'c': the columns are \['a', 'b', 'name'\]"),
        ({"columns": ["name"]}, "'name' holds text"),
        ({"columns": []}, "columns is empty"),
        ({"columns": ["a"], "label": "Name"}, "no column 'Name'"),
        ({"columns": ["a"], "skip_rows": 1}, "only to .csv"),
    ],
)
def test_a_bad_choice_is_explained(save, options, message):
    with pytest.raises(InvalidInputError, match=message):
        read(save({"a": lists(X), "b": lists(X), "name": ["x"] * 21}), **options)


def test_no_rows_is_refused(save):
    with pytest.raises(InvalidInputError, match="no rows"):
        read(save({"x": lists(X[:0])}))


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.list_(pa.float64(), 6)])
@pytest.mark.parametrize("rows", [[0], [11, 20], list(range(16))])
def test_null_rows_are_refused_or_zero(save, kind, rows):
    path = save({"x": pa.array([None if at in rows else row for at, row in enumerate(X.tolist())], kind)})
    with pytest.raises(InvalidInputError, match=f"row {rows[0]}, column 'x' is null.*fill_zero"):
        read(path)
    expected = X.copy()
    expected[rows] = 0
    assert_array_equal(read(path, null_handling="fill_zero").features, expected)


@pytest.mark.parametrize("form", ["list", "wide", "dictionary"])
def test_the_first_null_value_is_named_or_all_are_zero(save, form):
    mask = np.zeros(X.shape, bool)
    mask[[13, 14, 20], [4, 0, 5]] = True
    columns = {f"c{at}": pa.array(X[:, at], mask=mask[:, at]) for at in range(6)}
    if form == "list":
        columns = {"c": pa.FixedSizeListArray.from_arrays(pa.array(X.ravel(), mask=mask.ravel()), 6)}
    elif form == "dictionary":
        columns = {name: column.dictionary_encode() for name, column in columns.items()}
    with pytest.raises(InvalidInputError, match=r"row 13, column ('c4'|'c'\[4\]) is null"):
        read(save(columns))
    assert_array_equal(read(save(columns), null_handling="fill_zero").features, np.where(mask, 0, X))


def test_values_under_a_null_list_are_not_read(tmp_path):
    inner = pa.FixedSizeListArray.from_arrays(X.ravel(), 3, mask=pa.array(np.arange(42) == 9))
    outer = pa.FixedSizeListArray.from_arrays(inner, 2, mask=pa.array(np.arange(21) == 7))
    write_ipc(pa.table({"x": outer}), tmp_path / "a.arrow")
    with pytest.raises(InvalidInputError, match=r"row 4, column 'x'\[3\] is null"):
        read(tmp_path / "a.arrow")
    expected = X.copy()
    expected[4, 3:] = expected[7] = 0
    assert_array_equal(read(tmp_path / "a.arrow", null_handling="fill_zero").features, expected)


@pytest.mark.parametrize("labels", [[1, None, 2], ["a", None, "b"]])
def test_a_null_label_is_never_filled(save, labels):
    with pytest.raises(InvalidInputError, match="row 1, column 'y' is null: every row needs a label"):
        read(save({"x": lists(X[:3]), "y": labels}), label="y", null_handling="fill_zero")


@pytest.mark.parametrize("lengths", [{9: 5, 11: 7}, {0: 0}, {20: 7}, {3: 0, 4: 12}, {3: 12, 4: 0}])
@pytest.mark.parametrize("null_handling", ["reject", "fill_zero"])
def test_a_ragged_row_is_refused_by_number(save, lengths, null_handling):
    path = save({"x": pa.array([[1.0] * lengths.get(row, 6) for row in range(21)])})
    row = min(lengths)
    with pytest.raises(InvalidInputError, match=f"row {row} has {lengths[row]} values in column 'x', not 6"):
        read(path, null_handling=null_handling)


@pytest.fixture(scope="module")
def large():
    """Several blocks of rows, whose first values fill a dictionary and whose last overflow it."""
    x = np.random.default_rng(1).normal(size=(50_000, 61))
    x[:30_000] = x[:30_000].round(1)
    return x


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"data_page_version": "2.0", "compression": "zstd", "write_page_checksum": True},
        {"use_dictionary": False, "data_page_size": 30_000, "row_group_size": 33_333, "write_page_index": True},
    ],
)
def test_a_large_row_group_is_entered_midway(tmp_path, large, options):
    names = np.arange(len(large)).astype(str)
    pq.write_table(pa.table({"x": lists(large), "y": names}), tmp_path / "a.parquet", **options)
    table = read(tmp_path / "a.parquet", label="y")
    assert_array_equal(table.features, large)
    assert table.labels.tolist() == names.tolist()


@pytest.mark.parametrize("name", ["plain.parquet", "file.arrow", "lz4.arrow"])
def test_long_tables_of_columns(tmp_path, large, name):
    write = WRITERS.get(name, lambda table, path: write_ipc(table, path, compression="lz4"))
    x = large.ravel()[:900_000].reshape(-1, 3)
    write(pa.table({**wide(x), "y": np.arange(len(x))}), tmp_path / name)
    table = read(tmp_path / name, label="y")
    assert_array_equal(table.features, x)
    assert_array_equal(table.labels, np.arange(len(x)))


@pytest.mark.parametrize("name", ["plain.parquet", "file.arrow", "zstd.arrow"])
def test_bad_rows_deep_in_a_large_file(tmp_path, large, name):
    write = WRITERS.get(name, lambda table, path: write_ipc(table, path, compression="zstd"))
    offsets = np.arange(len(large) + 1, dtype=np.int32) * 61
    mask = np.isin(np.arange(len(large)), [20_001, 49_999])
    write(
        pa.table({"x": pa.ListArray.from_arrays(offsets, large.ravel(), mask=pa.array(mask)).take(np.arange(50_000))}),
        tmp_path / name,
    )
    with pytest.raises(InvalidInputError, match="row 20001, column 'x' is null"):
        read(tmp_path / name)
    assert_array_equal(read(tmp_path / name, null_handling="fill_zero").features, np.where(mask[:, None], 0, large))

    # The count of values is still right, though the rows between these two are out of step.
    offsets[10_001:45_000] -= 1
    write(pa.table({"x": pa.ListArray.from_arrays(offsets, large.ravel())}), tmp_path / name)
    with pytest.raises(InvalidInputError, match="row 10000 has 60 values"):
        read(tmp_path / name)


def test_a_wide_table_with_large_dictionaries(tmp_path, backend):
    """Each column's dictionary fills up, which takes a whole read and a stream different ways."""
    x = np.random.default_rng(0).random((130, 140_000)).T
    pq.write_table(pa.table(wide(x)), path := tmp_path / "a.parquet", compression="none")
    assert np.array_equal(read(path).features, x)
    expected = x[::997] / np.linalg.norm(x[::997], axis=1, keepdims=True)
    states = QdpEngine(backend=backend).encode(path, 8).to_numpy()
    np.testing.assert_allclose(states[::997, :130], expected, atol=1e-6)
    loader = QuantumDataLoader(0, 8, 997).device(backend).source_file(path, streaming=True)
    np.testing.assert_allclose([batch.to_numpy()[0, :130] for batch in loader], expected, atol=1e-6)


def test_only_the_chosen_columns_are_decoded(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(wide(X)), path)
    chunk = pq.read_metadata(path).row_group(0).column(2)
    with open(path, "r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert_array_equal(read(path, columns=["c3", "c1"]).features, X[:, [3, 1]])
    with pytest.raises(InvalidInputError, match="corrupt"):
        read(path)


@pytest.mark.parametrize("deltas", [True, False])
def test_a_stream_may_extend_or_replace_a_dictionary(tmp_path, deltas):
    words = [["a", "b"], ["a", "b", "c"] if deltas else ["c", "b"]]
    labels = pa.chunked_array([pa.DictionaryArray.from_arrays([len(each) - 1, 0], each) for each in words])
    table = pa.table({"x": lists(X[:4]), "y": labels})
    write_ipc(table, tmp_path / "a.arrow", pa.ipc.new_stream, emit_dictionary_deltas=deltas)
    assert read(tmp_path / "a.arrow", label="y").labels.tolist() == labels.to_pylist()


def test_a_folder_reads_its_parts_in_counting_order(tmp_path):
    for part in range(12):
        folder = tmp_path / "data" / f"year={part // 6}"
        folder.mkdir(parents=True, exist_ok=True)
        columns = {"a": [part], "b": [part + 0.5 if part else 0]}
        pq.write_table(pa.table(dict(sorted(columns.items(), reverse=part == 3))), folder / f"part.{part}.parquet")
    pq.write_table(pa.table({"a": pa.nulls(0)}), tmp_path / "data" / "empty.parquet")
    for name in ["_SUCCESS", ".part.0.parquet", "README.md"]:
        (tmp_path / "data" / name).write_text("not data")
    assert read(tmp_path / "data").features.tolist() == [[part, part + 0.5 if part else 0] for part in range(12)]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "brotli", "zstd"])
def test_a_name_may_end_in_the_codec_of_its_pages(tmp_path, codec):
    pd.DataFrame({"a": [1, 2]}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"a": [3, 4]}).to_parquet(tmp_path / f"1.parquet.{codec}", compression=codec)
    (tmp_path / f"notes.{codec}").write_text("not data")
    assert read(tmp_path / f"1.parquet.{codec}").features.tolist() == [[3], [4]]
    assert read(tmp_path).features.tolist() == [[1], [2], [3], [4]]


def test_parts_without_an_extension_are_read(tmp_path):
    for value, name in enumerate(["000000_0", "part-1.c000", "part-2.parquet", "part-2.parquet.bak"]):
        pq.write_table(pa.table({"a": [value]}), tmp_path / name)
    (tmp_path / "LICENSE").write_text("not data")
    (tmp_path / "done").touch()
    (tmp_path / "latest").symlink_to("absent")
    assert read(tmp_path).features.tolist() == [[0], [1], [2]]


def test_a_folder_names_the_part_that_is_wrong(tmp_path):
    with pytest.raises(InvalidInputError, match=r"no \.parquet files"):
        read(tmp_path)
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": [3, None], "b": [5, 6]}), tmp_path / "1.parquet")
    with pytest.raises(InvalidInputError, match=r"1\.parquet has the columns \['a', 'b'\], but 0\.parquet has \['a'\]"):
        read(tmp_path)
    with pytest.raises(InvalidInputError, match=r"1\.parquet: row 3, column 'a' is null"):
        read(tmp_path, columns=["a"])
    (tmp_path / "2.parquet").touch()
    with pytest.raises(InvalidInputError, match=r"corrupt: 2\.parquet"):
        read(tmp_path, columns=["a"])
