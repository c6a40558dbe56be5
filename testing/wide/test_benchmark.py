"""The benchmark of wide circuits, at a tiny size. No time is asserted."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

# Each call is checked but not repeated, and the sizes that have no option are cut. On a busy machine torch's threads
# would mostly wait for each other, and other tests would move the GPU's free memory.
PROGRAM = """
import functools, torch, circuits, measure, wide
circuits.keep_to_two_cores = lambda: torch.set_num_threads(1)
measure.wall_us = lambda *_: 1.0
measure.peak_bytes = lambda call: (call(), 2**20)[1]
wide.NARROW, wide.MANY = {"by turns": [(10, 2)]}, {"cpu": 2**10, "cuda": 2**10}
wide.TABLES["ising"] = functools.partial(wide.print_ising, angles=3)
raise SystemExit(wide.main())
"""


def test_each_contender_is_checked_timed_and_judged(backend):
    command = [sys.executable, "-c", PROGRAM, "--backend", backend, "--qubits", "10", "--rows", "2"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2] / "benchmark", text=True)
    errors = re.findall(r"[:,] ([\w. ]+) (\de[-+]\d+)", printed)
    in_aer = ["Aer", "Aer saved"] * bool(backend == "cpu" and importlib.util.find_spec("qiskit_aer"))
    on_a_gpu = ["jax.matmul"] * (backend == "cuda")
    assert {name for name, _ in errors} == {"QDP", "torch", "jax.jit", "whole", *in_aer, *on_a_gpu}
    assert max(float(error) for _, error in errors) < 1e-4
    assert printed.count("targets met") == 4 + len(in_aer)
    assert re.search(r"^ +ratio( +\d+\.\d){4}$", printed, re.MULTILINE)
