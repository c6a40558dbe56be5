"""The benchmarks of the loader and of files, on a few rows. Each exits with an error if a value is wrong."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "benchmark"


def figures_of(command):
    """The numbers on each line that the command prints, by the line's first word."""
    program, *arguments = command.split()
    printed = subprocess.check_output([sys.executable, FOLDER / program, *arguments], text=True)
    lines = [line.replace(",", "").split() for line in printed.splitlines() if line]
    return {words[0]: [float(word) for word in words[1:] if re.fullmatch(r"[\d.e+-]+", word)] for words in lines}


@pytest.mark.parametrize(
    ("command", "encodings"),
    [("throughput.py", ["amplitude", "angle", "basis"]), ("latency.py --warmup 0 --encodings iqp", ["iqp"])],
)
def test_each_encoding_gets_a_median_within_its_range(command, encodings):
    figures = figures_of(f"{command} --qubits 4 --batches 3 --peer-batches 1 --repeats 3")
    assert list(figures)[2:] == encodings
    for median, least, most, peer in map(figures.get, encodings):
        assert 0 < least <= median <= most
        assert peer > 0


def test_each_format_is_checked_and_the_streams_count_their_rows():
    figures = figures_of("files.py --rows 300 --width 5 --row-group 100 --repeats 1")
    assert [len(figures[name]) for name in ("rows.parquet", "columns.parquet", "rows.npy")] == [3, 3, 3]
    rows, _, before, peak = figures["shuffled"]
    assert rows == 3000
    assert 0 < before <= peak


def test_states_that_differ_from_torch_s_are_not_timed(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", ["throughput.py", "--qubits", "2", "--backend", "cpu"])
    monkeypatch.setattr("qumat_qdp.torch_ref._states.Form.states", lambda _, x, dtype, numbers: x.to(dtype))
    with pytest.raises(SystemExit, match="differ from torch's"):
        importlib.import_module("loading").compare("", "", lambda _: pytest.fail("it was timed"))
