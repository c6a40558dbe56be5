"""Text files as programs and spreadsheets save them: read right, or refused with the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from qumat_qdp import InvalidInputError, read

ROWS = [[1.5, 20.0], [-3.0, 0.004]]
CLEAN = "a,b\n1.5,20\n-3,0.004\n"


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
        ("a;b\n1,5;20\n-3;0,004\n", "delimiter=';'"),
        ("1,5;20,1\n-3,2;0,004\n", "delimiter=';'"),
        ("x;1,5\ny;2,5\n", "delimiter=';'"),
        ("a\tb\n1\t2\n", r"delimiter='\\t'"),
        ("1.5 20\n-3 4\n", "delimiter=' '"),
        ("sep=;\na;b\n1;2\n", "delimiter=';' and skip_rows=1"),
        ('a,b\n"1,5",20\n"2,5",30\n', "row 0, column 'a' holds '1,5'.*decimal=','"),
        ('a,b\n1,"1,234.5"\n2,"2,234.5"\n', "thousands"),
        ("a,b\n1,12%\n2,15%\n", "row 0, column 'b' holds '12%'"),
        ("Title\n" + CLEAN, "skip_rows"),
        ("Title,\n" + CLEAN, "skip_rows"),
        (CLEAN + "oops,5\n", "row 2, column 'a' holds 'oops', not a number"),
        ("a,b\n1,2\n" + "?,3\n" * 9, r"row 1, column 'a' holds '\?'"),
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
        ("\ta\tb\n0\t1\t2\n", r"delimiter='\\t'"),
        ("Made by me\nOn a Monday\n" + CLEAN, "skip_rows"),
        ("Title,\n,\n1,2\n", "skip_rows"),
        ("Title,\n400,410\n1.5,2.5\n", "skip_rows"),
        ("a,b\n1,(2)\n", r"holds '\(2\)'.*brackets"),
        ("a,note\n1,\n2,\n", "'note' is null in every row.*columns="),
        ("name,a,b\nx,1.5,2\ny,3,4\nTotal:,4.5,6\n,,\n", "row 2 is the total"),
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
    for index in [True, False]:
        assert read_text(pd.DataFrame(ROWS).to_csv(index=index)).features.tolist() == ROWS


def test_a_last_row_is_data_unless_it_is_both_called_a_total_and_one(read_text):
    assert read_text("name,a\nx,1\ny,2\ntotal,4\n").features.tolist() == [[1], [2], [4]]
    assert read_text("name,a\nx,1\ny,2\nsummer,3\n").features.tolist() == [[1], [2], [3]]


def test_integers_stay_exact(read_text):
    assert_array_equal(read_text(f"a,b\n{2**53 + 1},True\n").features, np.array([[2**53 + 1, 1]]), strict=True)


def test_missing_cells_may_be_zero(read_text):
    assert read_text("a,b\n,2\nNaN,NULL\n,\n", null_handling="fill_zero").features.tolist() == [[0, 2], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    "labels",
    [[3, -1, 3], [0.5, 2.0], [True, False], ["NA", "rosé", "1"], ["007", "1", "2"], ["<5", "5-10", ">10", "5-10"]],
)
def test_labels_keep_their_kind(read_text, labels):
    found = read_text("x,y\n" + "".join(f"1,{label}\n" for label in labels), label="y").labels.tolist()
    assert [(label, type(label)) for label in found] == [(label, type(label)) for label in labels]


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
