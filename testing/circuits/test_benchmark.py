"""The benchmark of circuits, at a tiny size. No time is asserted."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

PROGRAM = Path(__file__).parents[2] / "benchmark" / "circuits.py"


@pytest.fixture
def program(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAM.parent)
    return runpy.run_path(str(PROGRAM))


def test_each_contender_is_checked_timed_and_judged(backend):
    options = f"--backend {backend} --sizes 4x3 3x2 --peers torch jax.jit".split()
    printed = subprocess.check_output([sys.executable, PROGRAM, *options], text=True)
    errors = dict(re.findall(r"(\S+) (\de-\d+)", printed))
    assert set(errors) == {"QDP", "torch", "jax.jit"}
    assert max(map(float, errors.values())) < 1e-5
    assert printed.count(" of 2 targets met") == {"cpu": 1, "cuda": 2}[backend]
    assert "torch not run (needs a multiple of 4 qubits): circuit/3" in printed
    assert re.search(r"^ +4 +3(( +\d+\.\d){3} +(yes|NO!)){2}$", printed, re.MULTILINE)


def test_a_step_in_jax(backend):
    printed = subprocess.check_output(
        [sys.executable, PROGRAM, "--backend", backend, "--jax", "--sizes", "3x2"], text=True
    )
    assert re.search(r"^circuit in JAX +3 +2 +\d+ +\d+ +(yes|NO!) +\d+$", printed, re.MULTILINE)
    assert float(re.findall(r"QDP (\de-\d+)", printed)[0]) < 1e-5


@pytest.mark.parametrize("factor", [1.001, torch.nan])
@pytest.mark.parametrize("spoiled", range(3), ids=["values", "gradient of x", "gradient of w"])
def test_a_wrong_result_gets_no_time(program, spoiled, factor):
    case = program["Case"]("circuit", 3, 5, "cpu", backward=True)
    results = list(program["qdp"](case, program["random_inputs"](3, 5, "cpu"))())
    results[spoiled] = results[spoiled] * factor
    assert program["check_and_time"]("QDP", case, lambda: results) == {"failed": f"wrong values, by {factor - 1:.1e}"}


def test_a_missing_peer_is_not_run(program, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pennylane", None)
    assert program["print_speed"](["QDP", "lightning.qubit"], [program["Case"]("circuit", 2, 1, "cpu")])
    printed = capsys.readouterr().out
    assert "lightning.qubit not run (pennylane is not installed)" in printed
    assert "targets met" not in printed


def test_resident_memory_is_measured_afresh_for_each_call(program):
    for mib in 96, 48:
        peak = program["peak_resident_bytes"](lambda mib=mib: torch.ones(mib << 18).sum())
        assert peak / 2**20 == pytest.approx(mib, abs=8)
