"""The benchmark of the swap, at a tiny size. No time is asserted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("qiskit_machine_learning")

# Its module `circuits` has the name of a folder of tests, so it needs a process of its own.
PROGRAM = """
import qiskit_swap
assert qiskit_swap.main() == 0
right = qiskit_swap.EstimatorQNN._backward
qiskit_swap.EstimatorQNN._backward = lambda *arguments: [1.001 * part for part in right(*arguments)]
assert qiskit_swap.main() == 1
"""


def test_both_networks_are_checked_and_a_wrong_one_gets_no_time(backend):
    command = [sys.executable, "-c", PROGRAM, *f"--backend {backend} --sizes 2x9 --peer-rows 1".split()]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2] / "benchmark", text=True)
    (errors,) = re.findall(r"^ +2 +9(?: +[\d,.]+){3} +500 +(?:yes|NO!) +(\S+) +(\S+)$", printed, re.MULTILINE)
    assert max(map(float, errors)) < 1e-6
    assert "2 x 9: wrong values, QDP by 1.0e-03" in printed
