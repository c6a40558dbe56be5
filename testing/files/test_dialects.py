"""Delimiters, decimal marks, titles and wrappers of text files: found where there is one reading, else asked for."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from qumat_qdp import InvalidInputError, QuantumDataLoader, read

T = [[3, 4], [5, 12]]
CLEAN = b"a,b\n3,4\n5,12\n"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return saved


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.txt", "a.DATA"])
@pytest.mark.parametrize(
    "text",
    [
        "a,b\n3,4\n5,12\n",
        "a;b\n3;4\n5;12\n",
        "a;b\n3,0;4,0\n5,0;12,0\n",
        "a; b\n3,0; 4\n5; 12,0\n",
        "a\tb\n3,0\t4\n5\t12,0\n",
        "\ta\tb\n0\t3\t4\n1\t5\t12\n",
        "a|b\n3|4\n5|12\n",
        "| a | b |\n| 3 | 4 |\n| 5 | 12 |\n",
        "   a     b\n 3.0   4.0  \n 5.0\t12.0\n",
        "a b\n3,0 4,0\n5,0 12,0\n",
        " a b\n0 3 4\n1 5 12\n",
        "# a b\n3 4\n5 12\n",
        "# Made on 5 May\n#\n# a b\n3 4\n5 12\n",
        "sep=;\r\na;b\r\n3;4\r\n5;12\r\n",
        '"sep=:"\na:b\n3:4\n5:12\n',
        "Title\na,b\n3,4\n5,12\n",
        "Title,\n,\na,b\n3,4\n5,12\n",
        "Trees, shrubs, and others\nBy me\n\na,b\n3,4\n5,12\n",
        "Wine, 2024\na;b\n3,0;4,0\n5,0;12,0\n",
        "The results for 2024\na  b\n3  4\n5 12\n",
        "# Source: me, 2024\n# Rows: 2\na,b\n3,4\n5,12\n",
        '"a","b",\n3,4\n5,12\n',
        "a;b\n3;4;\n5;12;\n",
        "name;a;b\nSmith, J;3;4\nLee, A;5;12\n",
        "a,where,b\n3,x;1;y,4\n5,x;2;y,12\n",
        'a name b\n3 "red oak" 4\n5 x;1 12\n',
    ],
)
def test_a_table_with_a_header_reads_without_options(saved, text, name):
    table = read(saved(text, name))
    assert (table.features.tolist(), table.columns) == (T, ["a", "b"])


@pytest.mark.parametrize(
    "text",
    [
        "3;4\n5;12\n",
        "3,0;4,0\n5,0;12,0\n",
        "3,0;4,0;oak\n5,0;12,0;elm\n",
        "3\t4\tred oak\n5\t12\told elm\n",
        " 3.0  4.0\n 5.0 12.0\n",
        "3\t4\n5\t\t12\n",
        "3, 4, red oak\n5, 12, old elm\n",
        "# A comment of five words\n3 4\n5 12\n",
        "#ff0000,3,4\n#00ff00,5,12\n",
        "3 4 10:30\n5 12 11:45\n",
    ],
)
def test_a_table_without_a_header_reads_without_options(saved, text):
    assert read(saved(text)).features.tolist() == T


@pytest.mark.parametrize("delimiter", [" ", ",", ";", "\t"])
@pytest.mark.parametrize("header", ["", "a b", "Two lines\nof notes, these"])
def test_what_savetxt_writes(tmp_path, delimiter, header):
    x = np.random.default_rng(0).normal(size=(80, 3))
    np.savetxt(tmp_path / "x.txt", x, delimiter=delimiter, header=header)
    assert_array_equal(read(tmp_path / "x.txt").features, x)


@pytest.mark.parametrize(("delimiter", "decimal"), [(" ", "."), (";", ",")])
def test_lines_longer_than_the_sample(tmp_path, delimiter, decimal):
    x = np.random.default_rng(0).normal(size=(3, 1 << 16))
    pd.DataFrame(x).to_csv(tmp_path / "x.txt", sep=delimiter, decimal=decimal, header=False, index=False)
    assert_array_equal(read(tmp_path / "x.txt").features, x)


ONE_COLUMN = [[1.5], [2.25]]
# A file, words of its error, and for each option that those name, the rows that it gives.
DOUBTS = [
    ("x;1,5\ny;2,5\n", "delimiter=',' or delimiter=';'", {"delimiter": ";"}, [[1.5], [2.5]]),
    ("x;1,5\ny;2,5\n", "delimiter=',' or delimiter=';'", {"delimiter": ","}, [[5], [5]]),
    ("3 x;1;y 4\n5 x;2;y 12\n", "delimiter=';' or delimiter=' '", {"delimiter": " "}, T),
    ("3,0 a|b 4\n5,0 c|d 12\n", "several ways.*delimiter=' '", {"delimiter": " "}, T),
    ("3,0 4,0\n5,0 12,0\n", "delimiter=',' or delimiter=' '", {"delimiter": " "}, T),
    ("x\n1,5\n2,25\n", "one number, pass decimal=','", {"decimal": ","}, ONE_COLUMN),
    ("x\n" + "1\n" * 99 + "2,5\n", "one number, pass decimal=','", {"decimal": ","}, [[1]] * 99 + [[2.5]]),
    ("# x\n1,5\n2,25\n", "decimal=',' if each line is one number", {"decimal": ","}, ONE_COLUMN),
    ("# x\n3,4\n5,12\n", "delimiter=',' if it is two", {"delimiter": ","}, T),
    ('"1,5"\n"2,25"\n', "decimal=',' if each is one number", {"decimal": ","}, ONE_COLUMN),
    ("Title\n3,4\n5,12\n", "'Title' is a title, pass skip_rows", {"skip_rows": 1}, T),
    ("My data\na b\n3 4\n5 12\n", "title, pass skip_rows", {"skip_rows": 1}, T),
    ("leaf length  width\n3 4\n5 12\n", "title, pass skip_rows", {"skip_rows": 1}, T),
    ('"a" "b"\n"1" 3 4\n"2" 5 12\n', "index, pass skip_rows and columns", {"skip_rows": 1, "columns": [1, 2]}, T),
    ("My data\n3;Room 4\n5;Room 12\n", "delimiter=';' or", {"delimiter": ";", "skip_rows": 1}, [[3], [5]]),
    ("x;\n1,5;\n2,25;\n", "holds '1,5'.*decimal=','", {"decimal": ","}, ONE_COLUMN),
    ("1 234\n12 345\n", "thousands separators.*delimiter=' '", {"delimiter": " "}, [[1, 234], [12, 345]]),
    ("a;b\n1.234;5\n", "thousands separators.*delimiter=';'", {"delimiter": ";"}, [[1.234, 5]]),
    ("a;b\n1,234;5\n", "holds '1,234'.*decimal=','", {"decimal": ","}, [[1.234, 5]]),
    ("a;b\n" + "3;4\n" * 99 + "1,5;2\n", "holds '1,5'.*decimal=','", {"decimal": ","}, [[3, 4]] * 99 + [[1.5, 2]]),
    ("1,05\n2,25\n", "decimal=',' if each line is one number", {"decimal": ","}, [[1.05], [2.25]]),
    ("1.204,25\n3,5\n", "decimal=',' if each line is one number", {"decimal": ","}, [[1204.25], [3.5]]),
    ("a\tb\n1.200\t4\n7\t9\n", "thousands separators.*delimiter=", {"delimiter": "\t"}, [[1.2, 4], [7, 9]]),
    ("a;b\n1.200;4\n7;9\n", "thousands separators", {"decimal": ","}, [[1200, 4], [7, 9]]),
    ("a:b\n3:4\n5:12\n", "pass delimiter", {"delimiter": ":"}, T),
    ("a,b,w\n3,4,5 kg\n5,12,7 kg\n", r"units.*columns=\[", {"columns": ["a", "b"]}, T),
]


@pytest.mark.parametrize(("text", "message", "options", "rows"), DOUBTS, ids=lambda value: f"{value!s:.20}")
def test_a_file_with_two_readings_is_refused_and_the_advice_leads_to_the_rows(saved, text, message, options, rows):
    with pytest.raises(InvalidInputError, match=message):
        read(saved(text))
    assert read(saved(text), **options).features.tolist() == rows


def test_pairs_of_integers_are_two_columns_where_the_name_says_so(saved):
    assert read(saved("3,4\n5,12\n")).features.tolist() == T
    assert read(saved("1,5\n2,25\n"), decimal=",").features.tolist() == ONE_COLUMN
    for name in "a.txt", "a.tsv":
        with pytest.raises(InvalidInputError, match=r"decimal=','.*delimiter=','"):
            read(saved("3,4\n5,12\n", name))
        assert read(saved("3,4\n5,12\n", name), delimiter=",").features.tolist() == T


def test_commas_win_over_spaces_in_a_csv_file_unless_they_hide_numbers(saved):
    path = saved("x 3 4 x,1\ny 5 12 y,2\n")
    with pytest.raises(InvalidInputError, match="delimiter=',' or delimiter=' '"):
        read(path)
    assert read(path, delimiter=" ").features.tolist() == T
    assert read(path, delimiter=",").features.tolist() == [[1], [2]]


def test_two_spaces_enclose_a_missing_value_only_where_the_table_needs_it(saved):
    zeros = {"null_handling": "fill_zero"}
    assert read(saved("13.0  4.0\n 5.0 12.0\n"), delimiter=" ", **zeros).features.tolist() == [[13, 4], [5, 12]]
    assert read(saved("a b c\n1  2\n3 4 5\n"), **zeros).features.tolist() == [[1, 0, 2], [3, 4, 5]]
    late = saved("3 4 5\n" * 99 + "1  2\n")
    with pytest.raises(InvalidInputError, match=r"row 99 has 2 cells.*delimiter=' '"):
        read(late, **zeros)
    assert read(late, delimiter=" ", **zeros).features[-1].tolist() == [1, 0, 2]


def test_commas_in_a_column_that_is_not_wanted_are_no_decimal_marks(saved):
    path = saved("a\ttags\n" + "1\t1,2\n" * 99 + "2.5\t3\n", "a.tsv")
    assert read(path, columns=["a"]).features.tolist() == [[1]] * 99 + [[2.5]]


def test_libsvm_text_is_refused_with_its_delimiter_too(saved):
    with pytest.raises(InvalidInputError, match="libsvm"):
        read(saved("1 1:3 2:4\n-1 1:5 2:12\n", "a.txt"), delimiter=" ")
    assert read(saved("3 10:30\n5 11:45\n")).features.tolist() == [[3], [5]]


def zipped(content, names=("a.csv",), method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


WRAPPERS = {
    "a.csv.gz": gzip.compress,
    "two members.GZ": lambda content: gzip.compress(content[:5]) + gzip.compress(content[5:]),
    "a.txt.zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "a.zip": zipped,
    "stored.zip": lambda content: zipped(content, ["set/", "set/é.data", "__MACOSX/set/._é.data"], zipfile.ZIP_STORED),
}


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_wrapper_changes_nothing(saved, name, encoding):
    path = saved(WRAPPERS[name]("Junk 1\nTitle\na;b\n3,0;4\n5;12,0\n".encode(encoding)), name)
    table = read(path, skip_rows=1)
    assert (table.features.tolist(), table.columns) == (T, ["a", "b"])


def test_a_long_compressed_file_streams_each_row_once(saved):
    rows = 300_000
    path = saved(gzip.compress("".join(f"{row} 0.5 {row}\n" for row in range(rows)).encode(), 1), "a.txt.gz")
    loader = QuantumDataLoader(num_qubits=1, batch_size=50_000).device("cpu").shuffle()
    loader = loader.source_file(path, streaming=True, label=-1)
    labels = [batch[1] for rank in range(2) for batch in loader.shard(rank, 2)]
    assert_array_equal(np.sort(np.concatenate(labels)), np.arange(rows))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.txt.zst", "a.zip", "stored.zip"])
def test_a_damaged_wrapper_is_refused(saved, name):
    data = WRAPPERS[name](CLEAN)
    for length in range(len(data)):
        with pytest.raises(InvalidInputError):
            read(saved(data[:length], name))
    # This writer of Zstandard adds no checksum.
    for at in range(len(data) * (not name.endswith("zst"))):
        try:
            table = read(saved(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], name))
        except InvalidInputError:
            continue
        assert table.features.tolist() == T


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", zipped(CLEAN, ["a.csv", "b.csv"]), r"holds \['a.csv', 'b.csv'\], not one file"),
        ("a.zip", zipped(CLEAN, ["a.parquet"]), r"holds a \.parquet file.*unpack it"),
        ("a.zip", zipped(CLEAN, method=zipfile.ZIP_BZIP2), "unpack it"),
        ("a.tar.gz", gzip.compress(CLEAN), r"holds a \.tar file.*unpack it"),
        ("a.csv", gzip.compress(CLEAN), r"compressed: add \.gz"),
        ("a.csv.gz", CLEAN, "gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrapper_that_is_not_around_one_text_is_refused(saved, name, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(saved(content, name))


@pytest.mark.parametrize("form", ["{} # checked", "{}.0±0.1", "{}.0 +/- 0.1", "{}.0D+00", "[{}", "[[{}.", "{}]"])
def test_a_column_of_annotated_numbers_is_refused_and_not_passed_over(saved, form):
    path = saved("a,b,c\n" + "".join(f"{a},{b},{form.format(7 + a)}\n" for a, b in T))
    with pytest.raises(InvalidInputError, match=r"row 0, column 'c' holds.*one plain number.*columns=\["):
        read(path)
    assert read(path, columns=["a", "b"]).features.tolist() == T


@pytest.mark.parametrize("text", ["[3, 4, 1]\n[5, 12, 1]\n", "[[3. 4. 1.]\n [5. 12. 1.]]\n"])
def test_printed_lists_do_not_lose_their_first_and_last_columns(saved, text):
    with pytest.raises(InvalidInputError, match="no brackets"):
        read(saved(text, "a.txt"))


@pytest.mark.parametrize(
    "classes",
    [
        ("<=50K", ">50K"),
        ('"(0,5]"', '"(5,9]"'),
        ("[1]", "[2]"),
        ("3D-1", "4D-2"),
        ("5 May", "7 May"),
        ("2024 Jan", "2025 Jan"),
    ],
)
def test_bands_codes_and_dates_are_text(saved, classes):
    table = read(saved("a,b,c\n3,4,{}\n5,12,{}\n".format(*classes)))
    assert (table.features.tolist(), table.skipped) == (T, ["c"])


def test_semicolons_after_each_line_of_commas_do_not_hide_the_last_column(saved):
    path = saved("a,b,c;;\n3.0,4.0,1.5;;\n5.0,12.0,2.5;;\n")
    with pytest.raises(InvalidInputError, match=r"holds '1\.5;;'"):
        read(path)
    assert read(path, columns=["a", "b"]).features.tolist() == T
