"""The benchmark of noisy circuits, at a tiny size. No time is asserted."""

import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path

import torch

from circuits.models import assert_close
from noise import oracle

FOLDER = Path(__file__).parents[2] / "benchmark"


def test_each_contender_is_checked_timed_and_judged(backend):
    # Its seconds for each timing are cut, as no time is asserted.
    program = "import circuits, noise; circuits.SECONDS.update(cpu=0, cuda=0); raise SystemExit(noise.main())"
    command = [sys.executable, "-c", program, "--backend", backend, "--sizes", "3x5"]
    printed = subprocess.check_output(command, cwd=FOLDER, text=True)
    errors = dict(re.findall(r"[:,] ([\w. ]+) (\de-\d+)", printed))
    in_pennylane = ["default.mixed"] * bool(importlib.util.find_spec("pennylane"))
    assert set(errors) == {"QDP", "QDP in JAX", "jax.jit", "torch", *in_pennylane}
    assert max(map(float, errors.values())) < 1e-5
    assert printed.count(" of 1 targets met") == {"cpu": 2, "cuda": 0}[backend]
    assert re.search(r"^ +3 +5( +\d+\.\d){3}$", printed, re.MULTILINE)


def test_its_reference_gives_the_oracle_s_values(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    program = runpy.run_path(str(FOLDER / "noise_contenders.py"))
    circuit = program["qdp_circuit"](program["Case"]("circuit", 3, 2, "cpu"))
    x, w = torch.rand(2, 3, dtype=torch.float64), torch.rand(4, 3, 3, dtype=torch.float64)
    expected = oracle.expectation(circuit, x, weights=w)
    assert_close(sys.modules["noise_reference"].expectations(x, w), expected, 1e-12)
