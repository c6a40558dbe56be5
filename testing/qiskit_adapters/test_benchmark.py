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


AER_PROGRAM = """
import qiskit_swap
qiskit_swap.measure.wall_us = lambda call, *_: call() is None or 1000
assert qiskit_swap.main() == 0
qiskit_swap.Estimator._noise_and_seed = qiskit_swap.Sampler._noise_and_seed = lambda _: (None, 1)
assert qiskit_swap.main() == 1
"""


SMALL_PROGRAM = """
import qiskit_swap
qiskit_swap.measure.wall_us = lambda *_: 1000
qiskit_swap.QuantumKernel.evaluate = lambda *_: 0.5
assert qiskit_swap.main() == 1
"""


def output_of(program, flags):
    command = [sys.executable, "-c", program, *flags.split()]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2] / "benchmark", text=True)


def test_aer_s_primitives_are_checked_and_dropped_noise_gets_no_time(backend):
    pytest.importorskip("qiskit_aer")
    printed = output_of(AER_PROGRAM, f"--backend {backend} --sizes --aer-sizes 2x3 --aer-rows 2 --iris-rows 0")
    assert len(re.findall(r"^ +2 +3 +backend +Estimator ", printed, re.MULTILINE)) == 1
    assert "2 x 3, backend: wrong values, QDP's Estimator" in printed


def test_the_small_programs_are_checked_and_a_wrong_one_gets_no_time(backend):
    printed = output_of(SMALL_PROGRAM, f"--backend {backend} --sizes --aer-sizes --iris-rows 3")
    assert re.findall(r"^ *(\S.*?) +Qiskit +[\d,.]+ ", printed, re.MULTILINE) == ["VQC.fit", "VQR.fit", "one energy"]
    assert re.findall("(.*): wrong values", printed) == ["kernel"]


def test_both_networks_are_checked_and_a_wrong_one_gets_no_time(backend):
    printed = output_of(PROGRAM, f"--backend {backend} --sizes 2x9 --peer-rows 1 --aer-sizes --iris-rows 0")
    (errors,) = re.findall(r"^ +2 +9(?: +[\d,.]+){3} +500 +(?:yes|NO!) +(\S+) +(\S+)$", printed, re.MULTILINE)
    assert max(map(float, errors)) < 1e-6
    assert "2 x 9: wrong values, QDP by 1.0e-03" in printed
