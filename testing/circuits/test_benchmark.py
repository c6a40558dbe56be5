"""The benchmarks of circuits, at a tiny size. No time is asserted."""

import importlib.util
import re
import runpy
import subprocess
import sys
import types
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
    assert re.search(r"^ +4 +3(( +\d+\.\d){3} +(yes|NO!)){2}$", printed, re.MULTILINE)


def test_a_step_in_jax(backend):
    printed = subprocess.check_output(
        [sys.executable, PROGRAM, "--backend", backend, "--jax", "--sizes", "3x2"], text=True
    )
    assert re.search(r"^circuit in JAX +3 +2 +\d+ +\d+ +(yes|NO!) +\d+ +[\d.]+$", printed, re.MULTILINE)
    assert float(re.findall(r"QDP (\de-\d+)", printed)[0]) < 1e-5


@pytest.mark.parametrize("factor", [1.001, torch.nan])
@pytest.mark.parametrize("spoiled", range(3), ids=["values", "gradient of x", "gradient of w"])
def test_a_wrong_result_gets_no_time(program, spoiled, factor):
    case = program["Case"]("circuit", 3, 5, "cpu", backward=True)
    results = list(program["qdp"](case, program["inputs_of"](case))())
    results[spoiled] = results[spoiled] * factor
    assert program["check_and_time"]("QDP", case, lambda: results) == {"failed": f"wrong values, by {factor - 1:.1e}"}


def test_a_missing_peer_is_not_run(program, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pennylane", None)
    assert program["print_speed"](["QDP", "lightning.qubit"], [program["Case"]("circuit", 2, 1, "cpu")])
    printed = capsys.readouterr().out
    assert "lightning.qubit not run (pennylane is not installed)" in printed
    assert "targets met" not in printed


def test_a_peer_that_raises_does_not_stop_the_others(program, monkeypatch, capsys):
    monkeypatch.setitem(program["CONTENDERS"], "torch", lambda case, inputs: lambda: 1 / 0)
    monkeypatch.setitem(program["SECONDS"], "cpu", 0)
    assert not program["print_speed"](["torch", "QDP"], [program["Case"]("circuit", 2, 1, "cpu")])
    printed = capsys.readouterr().out
    assert "torch failed (ZeroDivisionError: division by zero): circuit/2" in printed
    assert "worst errors: QDP" in printed


def test_a_missing_device_is_not_run(program):
    pytest.importorskip("pennylane")
    if importlib.util.find_spec("cuquantum"):
        pytest.skip("lightning.gpu may be installed")
    case = program["Case"]("circuit", 2, 1, "cpu")
    assert program["prepare"](["lightning.gpu"], [case]) == {
        ("lightning.gpu", case): {"not_run": "lightning.gpu is not installed"}
    }


def test_resident_memory_is_measured_afresh_for_each_call(program):
    for mib in 96, 48:
        peak = program["peak_resident_bytes"](lambda mib=mib: torch.ones(mib << 18).sum())
        assert peak / 2**20 == pytest.approx(mib, abs=8)


@pytest.mark.parametrize(
    ("case", "times", "limit"),
    [
        (("circuit", 8, 256, "cuda", False), {"torch": 900}, 60),
        (("circuit", 8, 256, "cuda", True), {"torch": 900}, 450),
        (("circuit", 8, 256, "cuda", True), {"torch": 900, "jax.jit": 400}, 400),
        (("circuit", 9, 256, "cuda", True), {"torch": 9000}, 4500),
        (("circuit", 8, 256, "cpu", True), {"torch": 2000, "jax.jit": 150}, 100),
        (("circuit", 16, 16, "cpu", True), {"torch": 2000, "jax.jit": 150}, 150),
        (("controlled", 8, 256, "cuda", True), {"torch": 9000, "jax.jit": 3000}, 1000),
    ],
)
def test_the_tightest_target_applies(program, case, times, limit):
    case = program["Case"](*case[:4], backward=case[4])
    for ours, met in (limit, True), (limit + 1, False):
        results = {name: {"us": us} for name, us in (times | {"QDP": ours}).items()}
        cell = program["judged"](case, results, program["targets"].circuits)
        assert (cell["limit_us"], cell["met"]) == (limit, {"speed": met})


def run(module, arguments, then=""):
    """What a program prints with no time to repeat its calls, and again after the statement `then`."""
    # The benchmark's `circuits` cannot be imported beside the tests' own.
    lines = [
        f"import circuits, qumat_qdp.torch as qt, {module} as program",
        "circuits.SECONDS.update(cpu=0, cuda=0); program.SECONDS.update(cpu=0, cuda=0)",
        "print('status', program.main())",
        then and f"{then}; print('status', program.main())",
    ]
    command = [sys.executable, "-c", "\n".join(lines), *arguments.split()]
    return re.split(r"(?<=status \d)", subprocess.check_output(command, cwd=PROGRAM.parent, text=True))[:-1]


SPOIL = "qt.expectation = lambda *a, right=qt.expectation, **k: 1.001 * right(*a, **k)"


def test_every_shape_is_judged(backend):
    right, wrong = run("circuits", f"--backend {backend} --shapes --sizes 5x4 --peers torch", SPOIL)
    assert len(re.findall(r"^\S+ +5 +4 +\d+ +\d+ +(yes|NO!) +\d+ +[\d.]+$", right, re.MULTILINE)) == 6
    assert right.endswith("status 0")
    assert wrong.count("FAILED") == 6
    assert wrong.endswith("status 1")


def test_higher_derivatives_are_checked_and_timed(backend):
    right, wrong = run("derivatives", f"--backend {backend} --sizes 3x5", SPOIL)
    assert len(re.findall(r" 3 +5 +[\d.]+ +[\d.]+ +[\d.]+x", right)) == 2
    assert right.endswith("status 0")
    assert wrong.count("QDP has wrong values") == 2
    assert wrong.endswith("status 1")


def test_the_sweeps_and_the_large_state(backend):
    sizes = "--qubits 3 2 --amplitudes 32 --sizes 3x5 --rows 1 10 --layers 1 3"
    right, wrong = run("circuit_sizes", f"--backend {backend} {sizes}", SPOIL)
    lines = [list(map(float, line.split()[:8])) for line in right.splitlines() if re.match(r" +\d", line)]
    cases = [[2, 9, 4, 24], [3, 5, 4, 36], [3, 1, 4, 36], [3, 10, 4, 36], [3, 5, 1, 9], [3, 5, 3, 27]]
    assert [line[:4] for line in lines] == cases
    for qubits, rows, _, gates, *times in lines:
        assert [ps * 2**qubits * rows * gates / 1e6 for ps in times[1::2]] == pytest.approx(times[::2], abs=0.51)
    assert len(re.findall(r"^circuit +[23] +1 +\d+ +\d+ +[\d.]+ ", right, re.MULTILINE)) == 2
    assert right.endswith("status 0")
    assert wrong.count("FAILED") == 2 * len(cases) + 2
    assert wrong.endswith("status 1")


def test_cliffs_and_dear_tenfold_sizes_are_flagged(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "circuits", types.SimpleNamespace(**program))
    flags = runpy.run_path(str(PROGRAM.with_name("circuit_sizes.py")))["flags"]
    unit_times = {1: 10, 2: 10, 3: 16, 10: 11, 20: 11.5, 25: 17}
    times = {size: size * time for size, time in unit_times.items()}
    found = {size: texts for size in times if (texts := flags("rows", size, times, unit_times))}
    assert found == {3: ["cliff: 1.6x that at 2"], 20: ["tenfold: 11.5x the time at 2"]}
    assert flags("qubits", 20, times, unit_times) == []


def test_a_step_is_timed_and_a_leak_shows_in_the_soak(backend):
    leak = (
        "import torch; kept = []; qt.expectation = lambda *a, right=qt.expectation, **k: "
        "(kept.append(torch.ones(2**18)), right(*a, **k))[1]"
    )
    right, leaking = run("circuit_training", f"--backend {backend} --sizes 3x4 --steps 50", leak)
    assert re.search(r"^circuit +3 +4 +\d+ +- +-( +\d+)+ +[\d.]+$", right, re.MULTILINE)
    steps, losses = zip(*re.findall(r"^ +(\d+) +\d+ +([\d.]+) ", right, re.MULTILINE), strict=True)
    assert list(map(int, steps)) == list(range(5, 51, 5))
    assert float(losses[-1]) < float(losses[0])
    assert right.endswith("the same bits\nstatus 0")
    assert float(re.findall(r"host memory grew by (\S+) MiB.*NOT FLAT!", leaking)[0]) > 20
    assert leaking.endswith("status 0")


def test_a_wrong_step_is_neither_timed_nor_soaked():
    _, wrong = run("circuit_training", "--backend cpu --sizes 2x2 --steps 10", SPOIL)
    assert wrong.count("QDP failed (wrong values") == 2
    assert wrong.endswith("status 1")


def test_tensorcircuit_asks_for_no_product_in_tf32(program, monkeypatch):
    pytest.importorskip("tensorcircuit")
    programs = []
    monkeypatch.setattr("jax.stages.Lowered.compile", lambda lowered: programs.append(lowered.as_text()))
    case = program["Case"]("circuit", 2, 2, "cpu", backward=True)
    program["CONTENDERS"]["TensorCircuit-NG"](case, program["inputs_of"](case))()
    assert set(re.findall(r"precision = \[(\w+)", programs[0])) == {"HIGHEST"}
