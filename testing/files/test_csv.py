"""Text files as programs and spreadsheets save them: read right, or refused with the cause."""

import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from qumat_qdp import InvalidInputError, QuantumDataLoader, read
from qumat_qdp._files.sources import open_rows

ROWS = [[1.5, 20.0], [-3.0, 0.004]]
CLEAN = "a,b\n1.5,20\n-3,0.004\n"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / "a.csv", **options)

    return read_text


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN.strip(), {}),
        (CLEAN.replace("-", "\N{MINUS SIGN}"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        (CLEAN.encode("utf-16"), {}),
        (CLEAN.replace("\n", "\n\n  \n") + "\x1a", {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (",\n" + CLEAN + ",\n,\n", {}),
        ("# " + CLEAN, {}),
        (' a , b \n"1.5", +2E1 \n-3.,.004\n', {}),
        (",a,b\n7,1.5,20\n9,-3,0.004\n", {}),
        ("Unnamed: 0,a,b\n7,1.5,20\n9,-3,0.004\n", {}),
        ('a,when,b,note\n1.5,31.01.2024,20,"x, ""y""\nz"\n-3,01.02.2024,0.004,rosé\n'.encode("cp1252"), {}),
        ("a;b\n1,5;20\n-3;0,004\n", {"delimiter": ";", "decimal": ","}),
        ('a,b\n"1,5",20\n-3,"0,004"\n', {"decimal": ","}),
        ('A 5" title\r\n\r\n' + CLEAN, {"skip_rows": 2}),
    ],
)
def test_the_same_table_however_it_is_saved(read_text, text, options):
    table = read_text(text, **options)
    assert (table.features.tolist(), table.columns) == (ROWS, ["a", "b"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n"1,5",20\n"2,5",30\n', "row 0, column 'a' holds '1,5'.*decimal=','"),
        ("a,b\n1,12%\n2,15%\n", "row 0, column 'b' holds '12%'"),
        (CLEAN + "oops,5\n", "row 2, column 'a' holds 'oops', not a number"),
        ("a,b\n1,2\n" + "-,3\n" * 9, "row 1, column 'a' holds '-'"),
        ("1.5,oops\n" + "2,3\n" * 3, "word 'oops'.*header=True"),
        ("0,1\n5,7\n", "header=True"),
        ("name,2019,2020\nx,1.5,2.5\ny,3.5,4.5\n", "even steps.*header=True"),
        ("400,410,420\n.1,.2,.3\n.4,.5,.6\n", "even steps.*header=True"),
        ('id,x\n1,"[0.1, 0.2]"\n2,"[0.3, 0.4]"\n', "column 'x'.*one plain number in a cell"),
        ("id,x\n1,(1+2j)\n2,(3-1e-05j)\n", "column 'x'.*one plain number in a cell"),
        ("id,x\n1,tensor(0.5)\n2,np.float64(0.7)\n", "column 'x'.*one plain number in a cell"),
        (CLEAN + "5\n", "row 2 has 1 cells"),
        (CLEAN + "5,6,7\n", "row 2 has 3 cells"),
        (CLEAN + "5,\n", "row 2, column 'b' is null"),
        (CLEAN + "NA,5\n", "row 2, column 'a' is null"),
        (CLEAN + ",\n5,6\n", "row 2 is empty"),
        ('a\n1\n""\n2\n', "row 1, column 'a' is null"),
        ('a,note\n1,"open\n2,x\n3,y\n', "quote is left open"),
        (CLEAN + "TRUE,5\n", "row 2, column 'a' holds 'TRUE'"),
        ("Title,\n,\n1,2\n", "skip_rows"),
        ("Title,\n400,410\n1.5,2.5\n", "skip_rows"),
        ("a,b\n1,(2)\n", r"holds '\(2\)'.*brackets"),
        ("a,note\n1,\n2,\n", "'note' is null in every row.*columns="),
        ("name,a,b\nx,1.5,2\ny,3,4\nTotal:,4.5,6\n,,\n", "row 2 is the total"),
        ("name,a,b\nx,1,2\ny,2,2\nz,4,3\nMean,2.33,2.3\n", "row 3 is the mean"),
        ("name;a\nx;1,5\ny;2\nAVERAGE:;1,75\nDeviation;0,25\n", "row 2 is the mean"),
        ("name,a\nx,1\ny,2\nSum,3\nMean,1.5\n", "row 2 is the total"),
        ("a,b\n1,5 kg\n2,7 kg\n", "row 0, column 'b' holds '5 kg'.*units"),
        ("1,5 kg\n2,700 g\n", "row 0, column '1' holds '5 kg'.*units"),
        ("a;b\n1;20,5°C\n2;-3°C\n", "row 0, column 'b' holds '20,5°C'.*units"),
        ("a,b\n1,1.5m/s\n2,NA\n3,2m/s\n", "row 0, column 'b' holds '1.5m/s'.*units"),
        ("1 1:3 2:4\n-1 1:5 2:12\n", "libsvm.*load_svmlight_file"),
        ("1 1:13 2:14\n-1 1:15 2:12\n", "libsvm"),
        ("# made by sklearn\n1,2 qid:1 0:0.5 # one\n3 qid:1 7:1e-3\n", "libsvm"),
        ('"a,b"\n"3,4"\n"5,12"\n', "each line is in quotes"),
        ('"a;""b"""\n"3.5;4"\n', "each line is in quotes"),
        ("```csv\n" + CLEAN + "```\n", r"row 2 has 1 cells \('```'\)"),
        ("a,b\n", "no rows"),
        ("a,b\nx,y\n", "no numeric column"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(read_text, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_text(text)


def test_the_first_row_is_data_unless_it_is_a_header(read_text):
    assert read_text("1.5,20\n-3,0.004\n").features.tolist() == ROWS
    assert read_text("x,1.5,20\ny,-3,0.004\n").features.tolist() == ROWS
    assert read_text("1.5,20,7\n-3,0.004,8\n", label=2).labels.tolist() == [7, 8]
    assert read_text("400,410,y\n1.5,20,a\n-3,0.004,b\n", label="y").features.tolist() == ROWS
    assert read_text("400,410\n1.5,20\n-3,0.004\n", header=True).features.tolist() == ROWS
    assert read_text("0,1\n5,7\n", header=False).features.tolist() == [[0, 1], [5, 7]]
    assert read_text("1,2,3\n4,5,6\n7,8,9\n").features.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert read_text("0\n5\n").features.tolist() == [[0], [5]]
    assert read_text(pd.DataFrame(ROWS).to_csv()).features.tolist() == ROWS
    assert read_text("0,1,y\n1.5,20,7\n-3,0.004,8\n", label="y").features.tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "first_row"), [("0,1\n1.5,20\n-3,0.004\n", [0, 1]), ("x,NA,?\ny,1.5,20\nz,-3,0.004\n", [0, 0])]
)
def test_a_header_that_could_be_a_row_is_refused(read_text, text, first_row):
    with pytest.raises(InvalidInputError, match=r"a\.csv: the first row.*header=True.*header=False"):
        read_text(text)
    assert read_text(text, header=True).features.tolist() == ROWS
    assert read_text(text, header=False, null_handling="fill_zero").features.tolist() == [first_row, *ROWS]


def lines(rows, first_cell=""):
    return "".join(first_cell + ",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ([2019, 2020, 2021], [[5000, 3, 900], [7, 4100, 2]]),
        ([2019, 2020, 2021], [[5000, 3, 900], [1, 2, 3], [7, 4100, 2]]),
        ([2019, 2020, 2021], [[1, 2, 3], [4, 5, 6]]),
        ([2019, 2020], [[5, 3], [1, 7]]),
        ([2019, 2020], [[5000, 1300], [1900, 7000]]),
        ([1990, 2000, 2005, 2021], [[5000, 300, 2001, 900], [700, 4100, 2500, 8000]]),
        ([450, 550, 650, 850], [[901, 20, 513, 7], [3, 700, 90, 1804]] * 3),
        ([0.1, 1, 10, 100], [[12.25, 3.5, 40.125, 7], [0.05, 31.5, 9, 18.75]] * 3),
        ([1, 2, 3], [[0, 4, 1], [2, 3, 4], [3, 0, 3], [1, 2, 0]]),
        ([1990, 2000, 2015], [[5, 3, 9], [7, 1, 2]]),
        ([1990, 2000, 2015], [[50_000, 61_000, 93_000], [700_000, 810_000, 820_000]]),
        ([400.5, 402.5, 404.5], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]),
        ([0.1, 0.2, 0.3], [[0.5, 0.1, 0.7], [0.05, 0.9, 0.2]]),
        ([1, 2, 3], [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]),
        ([4000, 3998, 3996], [[4100, 3000, 5000], [1, 9000, 2]]),
        ([400.1, 402.3, 404.4, 406.6, 408.7], [[900, 20, 510, 7, 300], [3, 700, 90, 800, 650]]),
    ],
)
@pytest.mark.parametrize("first_cell", ["", "country,"])
def test_a_header_of_numbers_is_not_taken_for_a_row(read_text, header, rows, first_cell):
    text = lines([header, *rows], first_cell)
    with pytest.raises(InvalidInputError, match=r"the first row.*header=True.*header=False"):
        read_text(text)
    assert read_text(text, header=True).features.tolist() == rows
    assert read_text(text, header=False).features.tolist() == [header, *rows]


@pytest.mark.parametrize("width", [2, 3, 4, 6, 12])
def test_ordinary_rows_are_not_taken_for_a_header(read_text, width):
    rng = np.random.default_rng(0)
    for _ in range(10):
        noise = rng.normal(size=(60, width))
        for x in noise, np.sort(noise), noise + np.arange(width) * 100, rng.integers(1, 6, noise.shape):
            assert_array_equal(read_text(lines(x.tolist())).features, x)


@pytest.mark.parametrize("rows", [[[1990, 2004], [2011, 1987]], [[0, 1, 5], *[[0.25, 1.5, 4.75]] * 5]])
def test_columns_of_years_and_a_round_start_are_data(read_text, rows):
    assert read_text(lines(rows)).features.tolist() == rows


def test_a_last_row_is_data_unless_it_is_both_called_a_total_and_one(read_text):
    assert read_text("name,a\nx,1\ny,2\ntotal,4\n").features.tolist() == [[1], [2], [4]]
    assert read_text("name,a\nx,1\ny,2\nsummer,3\n").features.tolist() == [[1], [2], [3]]
    assert read_text("name,a\nx,1\ny,2\nmean,4\n").features.tolist() == [[1], [2], [4]]
    assert read_text("grade,a\npoor,1\naverage,2\ngood,3\naverage,2\n").features.tolist() == [[1], [2], [3], [2]]


@pytest.mark.parametrize(
    "cells", [("1st", "1st"), ("12A", "14C"), ("5 Main St", "7 Main St"), ("2024 Q1", "2024 Q1"), ("5-Jan", "6-Jan")]
)
def test_text_that_begins_with_a_number_is_not_a_measure(read_text, cells):
    table = read_text("a,b\n1,{}\n2,{}\n".format(*cells))
    assert (table.features.tolist(), table.skipped) == ([[1], [2]], ["b"])


@pytest.mark.parametrize("text", ["a,b,y\n1,{0},0\n2,3,1\n", "a,b,y\n1,2,{0}\n2,3,1\n", "a,b,y\n1,{0},0\n2,{0},1\n"])
@pytest.mark.parametrize("null_handling", ["reject", "fill_zero"])
def test_a_question_mark_is_missing_wherever_na_is(read_text, text, null_handling):
    def outcome(mark):
        try:
            table = read_text(text.format(mark), label="y", null_handling=null_handling)
        except InvalidInputError as error:
            assert "is null" in str(error)  # noqa: PT017
            return str(error)
        return table.features.tolist(), table.labels.tolist(), table.columns

    assert outcome("?") == outcome("NA")


def test_integers_stay_exact(read_text):
    assert_array_equal(read_text(f"a,b\n{2**53 + 1},True\n").features, np.array([[2**53 + 1, 1]]), strict=True)


@pytest.mark.parametrize("decimal", [".", ","])
def test_numbers_of_any_length_are_rounded_as_python_rounds_them(read_text, decimal):
    rng = np.random.default_rng(0)
    cells = ["-0.0", ".5", "5."]
    cells += [f"{rng.normal() * 10.0 ** rng.integers(9):.{rng.integers(1, 13)}f}" for _ in range(5000)]
    found = read_text("a\n" + "\n".join(cells).replace(".", decimal), decimal=decimal, delimiter=";").features
    assert found.tobytes() == np.array([float(cell) for cell in cells]).tobytes()


def test_missing_cells_may_be_zero(read_text):
    assert read_text("a,b\n,2\nNaN,NULL\n,\n", null_handling="fill_zero").features.tolist() == [[0, 2], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    "labels",
    [[3, -1, 3], [0.5, 2.0], [True, False], ["NA", "rosé", "1"], ["007", "1", "2"], ["<5", "5-10", ">10", "5-10"]],
)
def test_labels_keep_their_kind(read_text, labels):
    found = read_text("x,y\n" + "".join(f"1,{label}\n" for label in labels), label="y").labels.tolist()
    assert [(label, type(label)) for label in found] == [(label, type(label)) for label in labels]


def test_labels_too_long_for_int64_stay_apart(read_text):
    ids = ["18446744073709551615", "18446744073709551614", "7", "-9223372036854775809"]
    assert read_text("x,y\n" + "".join(f"1,{label}\n" for label in ids), label="y").labels.tolist() == ids
    assert read_text("x,y\n1,1e30\n1,inf\n", label="y").labels.tolist() == [1e30, np.inf]


def test_a_stray_word_among_numeric_labels_is_refused(read_text):
    with pytest.raises(InvalidInputError, match="row 2, column 'y' holds 'oops'"):
        read_text("x,y\n1,0\n1,1\n1,oops\n", label="y")


def test_a_file_of_many_blocks(tmp_path):
    x = np.random.default_rng(0).integers(-999, 999, size=(60_000, 20)) / 8
    notes = [f"line {row}\r\nand, another" for row in range(len(x))]
    pd.DataFrame(x).assign(note=notes).to_csv(tmp_path / "a.TSV", sep="\t", lineterminator="\r\n")
    table = read(tmp_path / "a.TSV", label="note")
    assert_array_equal(table.features, x)
    assert table.labels.tolist() == notes


def test_a_line_past_the_limit_is_refused_before_it_is_read_through(read_text, tmp_path):
    (tmp_path / "long.csv").write_bytes(b"1," * 33_000_000)
    start = time.process_time()
    with pytest.raises(InvalidInputError, match="columns is over the limit"):
        read(tmp_path / "long.csv")
    assert time.process_time() - start < 2
    with pytest.raises(InvalidInputError, match=r"over the limit of 67108864 bytes.*quote"):
        read_text(b'a,b\n1,"' + b"x" * (65 << 20))


def test_many_empty_columns_take_linear_time(read_text):
    start = time.process_time()
    table = read_text("".join(f"{row}{',' * 160_000}\n" for row in ("3,4", "5,12", "8,15")), label=-1)
    assert (table.features.tolist(), table.labels.tolist(), table.skipped) == ([[3], [5], [8]], [4, 12, 15], [])
    assert time.process_time() - start < 3


def test_a_utf16_table_that_is_rewritten_in_mid_epoch_gives_no_mixed_rows(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n" + "3,4\n" * 3_000_000, "utf-16")
    loader = QuantumDataLoader(num_qubits=1, batch_size=10_000).device("cpu").source_file(path, streaming=True)
    batches = iter(loader)
    next(batches)
    with path.open("r+", encoding="utf-16") as file:
        file.write("a,b\n" + "4,3\n" * 3_000_000)

    def finish():
        for batch in batches:
            np.testing.assert_allclose(batch.to_numpy()[:, 0], 0.6, atol=1e-6)

    with pytest.raises(InvalidInputError, match="has changed since it was opened"):
        finish()


def test_the_length_of_text_labels_counts_toward_a_stream_s_memory(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + f"1,{'w' * 2000}\n" * 10)
    assert 2000 <= open_rows(tmp_path / "a.csv", label="y").label_bytes < 2200
