"""The benchmark beside Aer, at a tiny size. No time is asserted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("qiskit_aer")

# Its module `circuits` has the name of a folder of tests, so it needs a process of its own.
PROGRAM = """
import qiskit_swap
qiskit_swap.measure.wall_us = lambda call, *_: call() is None or 1000
assert qiskit_swap.main() == 0
qiskit_swap.Estimator._noise_and_seed = qiskit_swap.Sampler._noise_and_seed = lambda _: (None, 1)
assert qiskit_swap.main() == 1
"""


def test_aer_s_primitives_are_checked_and_dropped_noise_gets_no_time(backend):
    command = [sys.executable, "-c", PROGRAM, "--backend", backend, "--sizes", "2x3", "--aer-rows", "2"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2] / "benchmark", text=True)
    assert len(re.findall(r"^ +2 +3 +backend +Estimator ", printed, re.MULTILINE)) == 1
    assert "2 x 3, backend: wrong values, QDP's Estimator" in printed
