"""The benchmark of the swaps, at a tiny size. No time is asserted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pennylane")

# The benchmark's `circuits` cannot be imported beside the tests' own.
PROGRAM = """
import pennylane_swap as swap
swap.SECONDS = dict.fromkeys(swap.SECONDS, 0)
swap.TURNS, swap.OVER_NOTHING = 1, {2: 1.5}
print("status", swap.main())
swap.TorchLayer.forward = lambda self, x, forward=swap.TorchLayer.forward: 1.001 * forward(self, x)
print("status", swap.main())
"""


def test_each_swap_is_checked_timed_and_judged(backend):
    command = [sys.executable, "-c", PROGRAM, "--backend", backend, "--sizes", "2x3"]
    right, wrong, _ = re.split(
        r"(?<=status \d)", subprocess.check_output(command, cwd=Path(__file__).parents[2] / "benchmark", text=True)
    )
    assert re.search(r"^ +2 +3( +[\d.]+){3}( +[\d.]+x +[<>]= [\d.]+ (yes|NO!)){2}$", right, re.MULTILINE)
    assert right.endswith(" of 3 targets met\nstatus 0")
    assert wrong.endswith("QDP's gave wrong values at 2 qubits, by 1.0e-03\nstatus 1")
