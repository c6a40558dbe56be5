"""`benchmark/less_work.py` compares QDP with each of its peers, at a small size."""

import subprocess
import sys
from pathlib import Path


def test_each_kind_of_work_is_checked_and_timed(backend):
    command = [sys.executable, "less_work.py", "--backend", backend, "--divide-rows", "1024", "--seconds", "0"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2] / "benchmark", text=True)
    for work, count in ("Amplitudes, then", 4), ("RY and CNOT", 1), ("A ZZ feature map", 1), ("`torch.gram`", 2):
        assert printed.count(work) == count
