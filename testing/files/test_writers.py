"""Files with the quirks of particular writers, which are made here by altering an ordinary file's bytes."""

import re
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from files.writers import save_to_disk, varint
from qumat_qdp import InvalidInputError, read

T = [[3, 4], [5, 12]]


def table_of(rows):
    return pa.table({"x": pa.array(rows, pa.list_(pa.int64()))})


def replace_once(data, old, new):
    assert data.count(old) == 1
    return data.replace(old, new)


def alter_footer(path, old, new):
    data = path.read_bytes()
    start = len(data) - 8 - struct.unpack("<I", data[-8:-4])[0]
    footer = replace_once(data[start:-8], old, new)
    path.write_bytes(data[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")


def test_old_arrow_marked_compressed_pages_as_uncompressed(tmp_path):
    """As in Arrow's test file ARROW-17100.parquet."""
    path, x = tmp_path / "a.parquet", np.arange(3000) // 3
    pq.write_table(pa.table({"x": x}), path, data_page_version="2.0", use_dictionary=False, write_statistics=False)
    # The page's header ends with the length of its repetition levels, 0, and then is_compressed.
    path.write_bytes(replace_once(path.read_bytes(), b"\x15\0\x11", b"\x15\0\x12"))
    writer, old = pq.read_metadata(path).created_by.encode(), b"parquet-cpp version 1.5.1-SNAPSHOT"
    alter_footer(path, varint(len(writer)) + writer, varint(len(old)) + old)
    assert_array_equal(pq.read_table(path)["x"], x)
    assert_array_equal(read(path).features.ravel(), x)


def test_dremio_s_own_field_and_a_dictionary_offset_of_zero(tmp_path):
    """As in Apache's test file dict-page-offset-zero.parquet."""
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [3, 5]}), path, use_dictionary=False, write_statistics=False, store_schema=False)
    # After data_page_offset come dictionary_page_offset, and the page's encoding (13). Then 15 is a list of structs.
    encodings = b"\x1c\x15\0\x15\0\x15\2\0"
    last = re.search(rb"\x26\x08\x49" + encodings + rb"(\x3c.*?\0\0|\0)", path.read_bytes(), re.DOTALL)[0]
    alter_footer(path, last, b"\x26\x08\x26\0\x29" + encodings + b"\x29\x1c\x1c\x15\0\x15\x20\0\x16\x08\0\0")
    assert pq.read_table(path)["x"].to_pylist() == [3, 5]
    assert read(path).features.tolist() == [[3], [5]]


@pytest.mark.parametrize("total", [0, 76])
def test_the_footer_s_total_of_rows_may_be_left_at_zero(tmp_path, total):
    """As in Apache's test file repeated_no_annotation.parquet."""
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": range(77), "phones": [{"phone": [{"number": 5}]}] * 77}), path)
    alter_footer(path, b"\x16" + varint(2 * 77) + b"\x19\x1c\x19", b"\x16" + varint(2 * total) + b"\x19\x1c\x19")
    assert pq.read_metadata(path).num_rows == total
    if total:
        with pytest.raises(InvalidInputError, match="do not add up"):
            read(path)
    else:
        assert_array_equal(read(path, columns=["id"]).features.ravel(), pq.read_table(path)["id"])


def test_long_statistics_in_a_page_s_header(tmp_path):
    labels = ["a" * 4000, "b" * 4000]
    pq.write_table(table_of(T).append_column("y", [labels]), tmp_path / "a.parquet", write_page_index=False)
    assert read(tmp_path / "a.parquet", label="y").labels.tolist() == labels


def test_python_2_wrote_shapes_with_a_suffix(tmp_path):
    np.save(tmp_path / "a.npy", T)
    (tmp_path / "a.npy").write_bytes(replace_once((tmp_path / "a.npy").read_bytes(), b"(2, 2), }  ", b"(2L, 2L), }"))
    assert read(tmp_path / "a.npy").features.tolist() == T


def test_a_saved_dataset_reads_the_files_that_it_lists(tmp_path):
    shards = {"z.arrow": table_of(T[:1]), "empty.arrow": table_of([]), "a.arrow": table_of(T[1:])}
    save_to_disk(tmp_path / "saved", shards)
    (tmp_path / "saved" / "cache-1f2e.arrow").write_bytes((tmp_path / "saved" / "a.arrow").read_bytes())
    assert read(tmp_path / "saved").features.tolist() == T
    (tmp_path / "saved" / "a.arrow").write_bytes(b"\xff" * 9)
    with pytest.raises(InvalidInputError, match=r"corrupt: a\.arrow"):
        read(tmp_path / "saved")
    (tmp_path / "saved" / "a.arrow").unlink()
    with pytest.raises(InvalidInputError, match=r"state\.json lists \"a\.arrow\", which is not in the folder"):
        read(tmp_path / "saved")


def test_a_folder_of_splits_lists_them(tmp_path):
    for split, rows in {"train": T[:1], "test": T[1:]}.items():
        save_to_disk(tmp_path / split, {"data-00000-of-00001.arrow": table_of(rows)})
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(InvalidInputError, match=r"splits \['test', 'train'\]") as caught:
        read(tmp_path)
    assert read(str(tmp_path) + str(caught.value).split()[-1]).features.tolist() == T[1:]


def test_a_dataset_that_hugging_face_saved(shared_data):
    folder = shared_data / "files" / "arrow" / "hf_saved"
    assert_array_equal(read(folder).features, read(folder / "data-00000-of-00001.arrow").features, strict=True)
