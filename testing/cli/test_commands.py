"""What each command writes and prints."""

import re
import sys
from pathlib import Path

import matplotlib
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import torch

import oracle
import qumat_qdp
from gram.support import assert_exactly_symmetric, assert_matrix, expected
from qumat_qdp import _native
from qumat_qdp import feature_maps as maps
from qumat_qdp._cli import jobs

DIGITS = Path(__file__).parents[2] / "examples" / "data" / "digits.csv"
X = np.random.default_rng(0).uniform(0, 3, (9, 3))


def test_the_shipped_digits_are_encoded(qdp, backend, precision):
    from sklearn.datasets import load_digits

    run = qdp(f"encode --label digit -o s.npy --backend {backend} --precision {precision}", DIGITS)
    dtype = np.dtype(oracle.STATE_DTYPE[precision])
    assert run == (0, f"s.npy: 1797 x 64 {dtype}, amplitude of 64 values on 6 qubits, on {backend}\n", "")
    oracle.assert_close(np.load("s.npy"), oracle.states(load_digits().data, 6, "amplitude"), precision)


@pytest.mark.parametrize(
    ("flags", "method", "n"),
    [
        ("", "amplitude", 2),
        ("-q 5", "amplitude", 5),
        ("-e ANGLE", "angle", 3),
        ("-e iqp", "iqp", 2),
        ("-e iqp-z", "iqp-z", 3),
        ("-e ZZFeatureMap", maps.ZZFeatureMap(), 3),
        ("-e zz_feature_map --reps 1 --entanglement linear --alpha 0.5", maps.ZZFeatureMap(1, "linear", 0.5), 3),
        ("-e zzfeaturemap --entanglement 0-2,1-2", maps.ZZFeatureMap(entanglement=[(0, 2), (1, 2)]), 3),
        ("-e ZFeatureMap --reps 3", maps.ZFeatureMap(reps=3), 3),
        ("-e IQPEmbedding --n-repeats 2 --pattern 0-1", maps.IQPEmbedding(2, [(0, 1)]), 3),
        ("-e AngleEmbedding --rotation y -q 4", maps.AngleEmbedding("Y"), 4),
        ("-e AmplitudeEmbedding --pad-with 0.5", maps.AmplitudeEmbedding(0.5), 2),
    ],
    ids=str,
)
def test_flags_choose_the_encoding_and_the_fewest_qubits_fit(qdp, backend, flags, method, n, monkeypatch):
    monkeypatch.setattr(jobs, "_BATCH_BYTES", 256)
    np.save("x.npy", X)
    assert qdp(f"encode x.npy -o s.npy --backend {backend} {flags}").status == 0
    oracle.assert_close(np.load("s.npy"), oracle.states(X, n, method), "float32")
    assert qdp(f"gram x.npy -o k.npy --backend {backend} {flags}").status == 0
    assert_matrix(np.load("k.npy"), expected(X, None, n, method))
    assert_exactly_symmetric(np.load("k.npy"))


@pytest.mark.parametrize(
    ("name", "rows", "n"),
    [("basis", [0, 0], 1), ("basis", [1, 7, 2], 3), ("basis", [[8], [0]], 4), ("BasisEmbedding", [[5], [1]], 3)],
)
def test_the_largest_index_sets_the_qubits(qdp, backend, name, rows, n):
    np.save("x.npy", rows)
    assert qdp(f"encode x.npy -o s.npy -e {name} --backend {backend}").status == 0
    np.testing.assert_array_equal(np.load("s.npy"), np.eye(2**n)[np.ravel(rows)])
    np.save("y.npy", [[100], [0]])
    assert "7 qubits" in qdp(f"gram x.npy y.npy -o k.npy -e {name} --backend {backend}").out
    np.testing.assert_array_equal(np.load("k.npy"), np.reshape(rows, (-1, 1)) == [100, 0])


def test_a_torch_file_and_a_single_sample(qdp):
    torch.save(torch.tensor([3.0, 0.0, 4.0]), "x.pt")
    np.save("x.npy", [3, 0, 4])
    for name in ("x.pt", "x.npy"):
        assert qdp(f"encode {name} -o s.npy").status == 0
        oracle.assert_close(np.load("s.npy"), [[0.6, 0, 0.8, 0]], "float32")


def test_the_file_options_reach_the_reader(qdp):
    Path("x.csv").write_text("A title\n1;2;a, b;y\n1,5;9;2;0\n;9;1;1\n")
    options = "x.csv --delimiter ; --decimal , --skip-rows 1 --header --label y --null-handling fill_zero --columns"
    assert qdp(f"encode -o s.npy {options}", '"a, b",1').status == 0
    oracle.assert_close(np.load("s.npy"), [[0.8, 0.6], [1, 0]], "float32")
    assert qdp(f"gram -o k.npy {options}", '"a, b",1').status == 0
    assert_matrix(np.load("k.npy"), np.array([[1, 0.64], [0.64, 1]]))


def test_two_files_with_a_scale_and_a_memory_limit(qdp, backend, precision):
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.to_parquet("x.parquet")
    frame[:4].to_csv("y.csv", index=False)
    flags = f"-e ZZFeatureMap --scale 0.1 --max-memory 8KiB --backend {backend} --precision {precision}"
    assert qdp(f"gram x.parquet y.csv -o k.npy {flags}").status == 0
    assert_matrix(np.load("k.npy"), expected(X / 10, X[:4] / 10, 3, maps.ZZFeatureMap()), precision)


@pytest.mark.parametrize("command", ["encode", "gram", "expect"])
def test_the_summary_names_the_skipped_columns(qdp, command):
    Path("x.txt").write_text("name;a;b;\x1b[1m;kind\nx;3;4;p;7\ny;5;12;q;8\n")
    run = qdp(f"{command} x.txt --label -1 -o out.npy")
    assert (run.status, run.err) == (0, "")
    assert run.out.endswith("; skipped 'name', '\\x1b[1m'\n")
    right = {"encode": [0.6, 0.8], "gram": [1, (63 / 65) ** 2], "expect": [-0.28]}
    np.testing.assert_allclose(np.load("out.npy")[0], right[command], atol=1e-6)
    assert qdp(f"{command} x.txt --columns -4,-3 -o out.npy").out.endswith("'\\x1b[1m', 'kind'\n")


def test_a_doubt_about_a_file_names_the_flags(qdp):
    Path("x.csv").write_text("0,1\n0.5,0.25\n0.75,0.5\n")
    status, out, err = qdp("encode x.csv -o out.npy")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert re.search(r"x\.csv: .* --header .* --no-header ", err)


def test_control_characters_in_a_file_s_name_are_shown_escaped(qdp):
    np.save("\x1b[2J.npy", X)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run = qdp("gram --plot k.svg -o", "\x07.npy", "\x1b[2J.npy")
    assert run.out.startswith(r"\x07.npy: 9 x 9")
    assert r">row of \x1b[2J.npy<" in Path("k.svg").read_text()
    for arguments in ("-q 1 -o out.npy", "\x1b[2J.npy"), ("-o out.npy", "\x1b[2J.csv"), ("a.npy -o", "\x1b[2J.csv"):
        assert r"\x1b[2J." in qdp("encode " + arguments[0], arguments[1]).err


def test_the_heat_map_shows_the_matrix(qdp):
    # A dollar sign would start a formula.
    np.save("$^$.npy", [0] * 30 + [1] * 10)
    assert qdp("gram $^$.npy -e basis -o k.npy --plot k.png").status == 0
    pixels = matplotlib.image.imread("k.png")
    zeros, ones = (np.isclose(pixels, matplotlib.colormaps["viridis"](v), atol=0.005).all(2).sum() for v in (0.0, 1.0))
    assert ones / (ones + zeros) == pytest.approx((30**2 + 10**2) / 40**2, abs=0.02)


@pytest.mark.parametrize(("name", "start"), [("k.PDF", b"%PDF"), ("k.svg", b"<?xml")])
def test_the_heat_map_s_name_chooses_its_format(qdp, name, start):
    np.save("x.npy", X)
    assert qdp(f"gram x.npy -o k.npy --plot {name}").status == 0
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize("command", ["encode", "gram"])
def test_progress_goes_only_to_a_terminal(qdp, command, monkeypatch):
    np.save("x.npy", X)
    assert qdp(f"{command} x.npy -o out.npy").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search(rf"{command}: +0%", qdp(f"{command} x.npy -o out.npy").err)


def test_bench_reports_what_it_measured(qdp, backend):
    run = qdp(f"bench -q 4 -e ZZFeatureMap --batches 3 --batch-size 8 --backend {backend}")
    assert "ZZFeatureMap, 4 qubits, float32" in run.out
    assert int(re.search(r"throughput: +([\d,]+) states/s", run.out)[1].replace(",", "")) > 0
    assert float(re.search(r"latency: +(\S+) ms a batch", run.out)[1]) > 0


def test_info_says_what_is_in_use_and_why(qdp):
    lines = dict(re.findall(r"(.+?): +(.+)", qdp("info").out))
    assert lines["version"] == qumat_qdp.__version__ == qdp("--version").out.split()[1]
    if qumat_qdp.is_cuda_available():
        assert (lines["backend"], lines["device"]) == ("cuda", torch.cuda.get_device_name(0))
        assert lines["driver"] == _native.driver_version()
        assert "no GPU" not in lines
    else:
        assert (lines["backend"], lines["no GPU"]) == ("cpu", _native.why_no_gpu()[0])


def test_help_names_the_commands_and_their_options(qdp):
    assert {"encode", "gram", "bench", "info"} <= set(qdp("").out.split())
    for command, word in [("encode", "ZZFeatureMap"), ("gram", "heat"), ("bench", "untimed")]:
        run = qdp(f"{command} -h")
        assert run.status == 0
        assert word in run.out


@pytest.mark.parametrize(("x", "y"), [("a,b", "B,A"), ("a,b", "a,id"), ("a", "b")])
def test_columns_of_other_names_are_refused(qdp, x, y):
    for name, header in ("x.csv", x), ("y.csv", y):
        Path(name).write_text(f"{header}\n{'3,4' if ',' in header else '3'}\n")
    run = qdp("gram x.csv y.csv -o k.npy")
    assert (run.status, Path("k.npy").exists()) == (2, False)
    assert "with x.csv as x and y.csv as y, x and y have different columns" in run.err


def test_columns_are_matched_by_their_listed_names_or_by_position_if_they_have_none(qdp):
    for name, text in {"x": "a,b\n3,4\n", "named": "b,id,a\n3,7,4\n", "bare": "4,3\n"}.items():
        Path(f"{name}.csv").write_text(text)
    for other in "named.csv --columns a,b", "bare.csv":
        assert qdp(f"gram x.csv {other} -o k.npy")[::2] == (0, "")
        assert_matrix(np.load("k.npy"), np.array([[0.96**2]]))
