"""The benchmarks of the loader and of files, on a few rows. Each exits with an error if a value is wrong."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "benchmark"


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("throughput.py --qubits 4 --batches 3 --peer-batches 1", ["amplitude", "angle", "basis"]),
        ("latency.py --qubits 4 --batches 3 --peer-batches 1 --warmup 0 --encodings iqp", ["iqp"]),
        ("files.py --rows 300 --width 5 --row-group 100", ["rows.parquet", "columns.parquet", "rows.npy", "shuffled"]),
    ],
)
def test_each_case_gets_a_figure(command, lines):
    program, *arguments = command.split()
    printed = subprocess.check_output([sys.executable, FOLDER / program, *arguments, "--repeats", "1"], text=True)
    figures = {words[0]: words[1] for words in map(str.split, printed.splitlines()) if words}
    assert all(float(figures[line].replace(",", "")) >= 0 for line in lines)
