"""The benchmarks of kernel matrices, on a few rows."""

import re
import subprocess
import sys
from pathlib import Path


def test_each_contender_is_checked_and_timed(backend):
    program = Path(__file__).parents[2] / "benchmark" / "gram.py"
    printed = subprocess.check_output([sys.executable, program, "--backend", backend, "--rows", "20"], text=True)
    errors = re.findall(r"^  gram\b.* ms +error (\S+)", printed, re.MULTILINE)
    assert len(errors) == {"cpu": 4, "cuda": 7}[backend]
    assert max(map(float, errors)) <= 5e-5
    assert re.search(r"x the speed of .*: (met|MISSED)", printed)


def test_chains_are_checked_and_timed(backend):
    program = Path(__file__).parents[2] / "benchmark" / "chains.py"
    printed = subprocess.check_output([sys.executable, program, "--backend", backend, "--rows", "12"], text=True)
    errors = re.findall(r" ms +error (\S+)", printed)
    assert len(errors) == 4
    assert max(map(float, errors)) <= 5e-5
    assert re.search(r"400 qubits .* MiB .*: (met|MISSED)", printed)
