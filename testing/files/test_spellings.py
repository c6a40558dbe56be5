"""Numbers with thousands separators, and cells of text that hold numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from files import test_dialects, test_tables
from qumat_qdp import InvalidInputError, read

T = [[3, 4], [5, 12]]
AMOUNTS = [[1204.25, 7], [-23_100.5, 1500], [987.75, 2_000_000]]
saved, save = test_dialects.saved, test_tables.save

SPACES = [" ", "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}", "\N{THIN SPACE}"]
APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
LOCALES = [(",", "."), (".", ","), *((mark, decimal) for mark in [*SPACES, "'", APOSTROPHE] for decimal in ".,")]


def spelled(rows, thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return pd.DataFrame([[f"{value:,}".translate(marks) for value in row] for row in rows]).add_prefix("x")


@pytest.mark.parametrize(("thousands", "decimal"), LOCALES)
@pytest.mark.parametrize(("delimiter", "name"), [(",", "a.csv"), (";", "a.csv"), ("\t", "a.tsv")])
def test_thousands_separators_with_one_reading(saved, thousands, decimal, delimiter, name):
    frame = spelled(AMOUNTS, thousands, decimal)
    for header in True, False:
        path = saved(frame.to_csv(sep=delimiter, header=header, index=False), name)
        assert read(path).features.tolist() == AMOUNTS
    assert read(path, delimiter=delimiter, decimal=decimal).features.tolist() == AMOUNTS
    path = saved(frame[["x0"]].to_csv(sep=delimiter, index=False), name)
    assert read(path).features.tolist() == [row[:1] for row in AMOUNTS]


@pytest.mark.parametrize("thousands", [SPACES[1], APOSTROPHE])
def test_separators_in_windows_code_page(saved, thousands):
    text = spelled(AMOUNTS, thousands, ",").to_csv(sep=";", index=False)
    assert read(saved(text.encode("cp1252"))).features.tolist() == AMOUNTS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('a,b\n"1,204",0.5\n', [[1204, 0.5]]),
        ("a;b\n1.204;0,5\n", [[1204, 0.5]]),
        ('a,b\n"1,204","3,000,000"\n', [[1204, 3_000_000]]),
        ("a;b\n1.204;3.000.000\n", [[1204, 3_000_000]]),
        ('a,b\n"100,200",0.5\n7,1\n', [[100_200, 0.5], [7, 1]]),
        ('a,b\n"12,34,567.5",1\n', [[1_234_567.5, 1]]),
        ("a\tb\n1.204\t5\n2.500\t6\n", [[1.204, 5], [2.5, 6]]),
        ("a,b\n1,204.25\n2,310.5\n", [[1, 204.25], [2, 310.5]]),
        ('"1,204.25"\n', [[1204.25]]),
        ("1 204,25\n", [[1204.25]]),
    ],
)
def test_the_file_settles_a_number_with_two_readings(saved, text, rows):
    assert read(saved(text)).features.tolist() == rows


def test_grouped_integers_stay_exact(saved):
    table = read(saved("a;y\n9 007 199 254 740 993;1 000\n"), label="y")
    assert_array_equal(table.features, np.array([[2**53 + 1]]), strict=True)
    assert table.labels.tolist() == [1000]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('a,b\n"1,204",3\n', {}, "row 0, column 'a' holds '1,204'.*thousands.*decimal=','"),
        ("a\tb\n1.204\t1,2\n", {"columns": ["a"]}, r"holds '1\.204'.*thousands.*delimiter"),
        ('a,b\n"255,128,100",0.5\n"100,200,250",1\n', {}, "thousands.*several numbers"),
        ("a,b\n255 128 100,0.5\n", {}, "thousands.*several numbers"),
        ("a;b\n1,204.25;1\n1.204,25;2\n", {}, r"row 1, column 'a' holds '1\.204,25'"),
        ('a,b\n"1,204.25",1\n"12,04.25",2\n', {}, r"row 1, column 'a' holds '12,04\.25'"),
        ('a,b\n"0,204",0.5\n', {}, "holds '0,204'"),
        ("a;b\n1'204 300;0.5\n", {}, "not a number"),
    ],
)
def test_other_separators_are_refused(saved, text, options, message):
    with pytest.raises(InvalidInputError, match=message):
        read(saved(text), **options)


VECTORS = ["0.1,0.2,0.3", "0.1 0.2 0.3", "0.1;0.2", "1|2|3", "70 80 82 72", "0,1 0,25", "1e-3 2e-3", "0.1/0.2", "1+2i"]
VECTORS += ["{1.5, 2.5, 3.5}", "<1, 2>", "c(1,2)", "[0.5]", "[nan, 1.0]", "[True, False]", "['0.1', '0.2']"]
VECTORS += ["[0.1 0.2 ... 0.9]", "[[1 2]\n [3 4]]", "array([1., 2.], dtype=float32)", "[np.int64(1), np.int64(2)]"]
VECTORS += ["tensor([0.5], grad_fn=<AddBackward0>)", '{"x": 1, "y": 2}', "(3,[0,2],[1.0,2.5])", "0:0.5 3:0.2"]
TEXTS = ["2024-01-31 12:30:45.5", "31/01/2024 12:30:45.123", "1/2/24 1:05", "May 5, 2024", "10.0.0.1", "1.2.3", "5-10"]
TEXTS += ["+44 20 7946 0958", "(555) 123-4567", "Heat (1995)", "C23 C25", "img/1/2.png", "2 cats, 3 dogs", "(0, 5]"]
TEXTS += ["lr=0.1", "Score: 4.5", "SVC(C=1.0)"]


def write(path, cells):
    frame = pd.DataFrame({"a": [3, 5], "b": [4, 12], "c": cells})
    {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".feather": frame.to_feather}[path.suffix](path)
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.feather"])
@pytest.mark.parametrize("cell", VECTORS)
def test_a_vector_in_any_spelling_is_not_passed_over(tmp_path, name, cell):
    path = write(tmp_path / name, [cell, cell])
    with pytest.raises(InvalidInputError, match=r"column 'c' holds.*columns=\["):
        read(path)
    assert read(path, columns=["a", "b"]).features.tolist() == T


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("cell", TEXTS)
def test_text_with_digits_is_passed_over(tmp_path, name, cell):
    table = read(write(tmp_path / name, [cell, cell]))
    assert (table.features.tolist(), table.columns) == (T, ["a", "b"])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_sets_of_classes_are_text_labels(tmp_path, name):
    assert read(write(tmp_path / name, ["1|4|7", "2|3"]), label="c").labels.tolist() == ["1|4|7", "2|3"]


@pytest.mark.parametrize("line", ["{1.5, 2.5, 3.5}", "{1 2 3}", "<1, 2, 5>", "c(1, 2, 5)", "array([1.5, 2.5, 3.5])"])
@pytest.mark.parametrize("count", [1, 3])
def test_lines_in_brackets_do_not_lose_their_first_and_last_numbers(saved, line, count):
    with pytest.raises(InvalidInputError, match="no brackets"):
        read(saved(f"{line}\n" * count, "a.txt"))


def test_vectors_that_begin_far_down_are_not_passed_over(saved):
    text = "a,b\n" + "1,not measured\n2,lost\n" * 100 + "3,0.1 0.2\n" * 100
    with pytest.raises(InvalidInputError, match="column 'b' holds"):
        read(saved(text))


def test_a_name_may_hold_a_number(saved):
    table = read(saved("p=0.5,f(0.9)\n3,4\n5,12\n"))
    assert (table.features.tolist(), table.columns) == (T, ["p=0.5", "f(0.9)"])


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
@pytest.mark.parametrize("cells", [["1.5", "?", "2"], [None, None, "0.1 0.2"], ["12%", "15%", "9%"]])
def test_numbers_that_a_table_stores_as_text_are_not_passed_over(save, cells, kind):
    columns = {"id": ["007", "8", "9"], "a": [3, 5, 8], "b": [4, 12, 15]}
    assert read(save(columns)).skipped == ["id"]
    columns["c"] = pa.array(cells, kind)
    with pytest.raises(InvalidInputError, match="column 'c' holds numbers as text"):
        read(save(columns))
    assert read(save({**columns, "x": [[3, 4]] * 3})).columns == ["x"]


@pytest.mark.parametrize("cells", [["555 123 4567", "212 555 0100"], ["2024 01", "2024 02"], ["(1995)", "(2001)"]])
def test_codes_that_a_table_stores_as_text_are_passed_over(save, cells):
    table = read(save({"a": [3, 5], "b": [4, 12], "c": cells}))
    assert (table.features.tolist(), table.skipped) == (T, ["c"])
