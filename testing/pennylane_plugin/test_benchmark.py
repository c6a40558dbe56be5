"""The benchmark of the swaps, at a tiny size. No time is asserted."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.image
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


def test_the_chart_of_a_training_step(tmp_path):
    pytest.importorskip("jax")
    program, plot = Path(__file__).parents[2] / "benchmark" / "training_step.py", tmp_path / "step.png"
    options = ["--backend", "cpu", "--sizes", "4x2", "--plot", plot]
    printed = subprocess.check_output([sys.executable, program, *options], text=True)
    errors = [float(error) for error in re.findall(r"ms, error (\S+)", printed)]
    assert (len(errors), max(errors) < 1e-5) == (6, True)
    assert matplotlib.image.imread(plot).std() > 0.05


def test_each_job_is_checked_timed_and_judged():
    program = """
import pennylane_jobs as jobs
jobs.SECONDS = 0
jobs.JOBS["noisy-4"] = jobs.JOBS["noisy-4"]._replace(make=lambda name: jobs.noisy(name, 2, 3))
print("status", jobs.main())
jobs.JOBS["matrices-200"] = jobs.JOBS["matrices-200"]._replace(make=lambda name: lambda: len(name))
print("status", jobs.main())
"""
    command = [sys.executable, "-c", program, "--jobs", "noisy-4", "vmap-64", "samples", "matrices-200"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2] / "benchmark", text=True)
    assert re.search(r"matrices-200 +default.qubit( +[\d.]+){2} +[\d.]+x +>= 1 (yes|NO!)\nstatus 0", printed)
    assert printed.endswith("matrices-200 gave wrong values, by 1.0e+01\nstatus 1\n")
