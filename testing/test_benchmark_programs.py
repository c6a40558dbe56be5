"""The whole programs run at a tiny size, and only results that agree are timed. No time is asserted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pytest

FOLDER = Path(__file__).parents[1] / "benchmark"
INTERFACES = {"engine", "torch", "JAX", "gram", "scikit-learn", "files", "PennyLane", "Qiskit"}

# The benchmark's `circuits` cannot be imported beside the tests' own, so these run in a process of their own.
FAULTS = """
import sys
import numpy as np
import programs
from workloads.program import Program

def giving(*values):
    return lambda: lambda: (np.array(values),)

def by_rows(case):
    return giving(*[1.0] * case.rows)

WAYS = {
    "right": lambda case: {"QDP": by_rows(case), "torch": by_rows(case), "slow": by_rows(case)},
    "broken_peers": lambda case: {
        "QDP": giving(1), "raises": lambda: lambda: 1 / 0, "absent": lambda: __import__("no_such"), "JAX": giving(1)
    },
    "wrong": lambda case: {"QDP": giving(1, 1.001), "torch": giving(1, 1.001), "JAX": giving(1, 1)},
    "nan": lambda case: {"QDP": giving(np.nan), "torch": giving(1)},
    "zeros": lambda case: {"QDP": giving(0), "torch": giving(0)},
    "misshapen": lambda case: {"QDP": giving(1), "torch": giving(1, 1)},
    "checked_in_part": lambda case: {"QDP": by_rows(case), "slow": by_rows(case)},
    "raises": lambda case: {"QDP": lambda: lambda: 1 / 0, "torch": giving(1)},
    "unbuilt": lambda case: 1 / 0,
}
for name, ways in WAYS.items():
    ways.__name__, ways.__doc__ = name, "A title."
    WAYS[name] = Program(ways, 2, 12, most_rows={"slow": 2})
sys.modules["workloads.faults"] = type("module", (), WAYS)
programs.INTERFACES = {"no_such": "absent", "faults": "faults"}
times = iter([1000, 3000, 500])
programs.microseconds = lambda *_: next(times, 1000)
sys.exit(programs.main())
"""


def run(*arguments, status=0):
    # Optimised code would take XLA longer to make than to run.
    environment = os.environ | {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    done = subprocess.run([sys.executable, *arguments], cwd=FOLDER, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_every_program_agrees_with_its_peers_and_is_shown_and_drawn(backend, tmp_path):
    for library in "jax", "pennylane", "qiskit_machine_learning":
        pytest.importorskip(library)
    saved, plot = tmp_path / "run.json", tmp_path / "run.png"
    printed = run("programs.py", "--backend", backend, "--tiny", "--output", saved)

    programs = json.loads(saved.read_text())["programs"]
    assert len(programs) >= 20
    assert {entry["interface"] for entry in programs.values()} == INTERFACES
    results = {(name, way): result for name, entry in programs.items() for way, result in entry["results"].items()}
    untimed = {way: result for way, result in results.items() if "us" not in result}
    assert {way for _, way in untimed} <= {"Aer", "default.qubit under jit"}
    assert all("not_run" in result for result in untimed.values()), untimed

    assert printed.endswith(run("programs.py", "--show", saved, "--plot", plot))
    assert matplotlib.image.imread(plot).std() > 0.05


def test_a_fault_costs_only_its_own_time(tmp_path):
    printed = run("-c", FAULTS, "--backend", "cpu", "--profile", "--output", tmp_path / "run.json", status=1)
    lines = printed.splitlines()
    assert "| `right` | faults | 2 × 12 | 0.5 | slow: ~18 | 36x | torch: 1.0 | 2.0x |" in lines  # noqa: RUF001
    assert lines[lines.index("1 of 9 programs are at least 2x as fast as their best peer.") + 1 :] == [
        "- absent did not run: workloads.no_such is not installed",
        "- `broken-peers`: raises failed: ZeroDivisionError: division by zero",
        "- `broken-peers`: absent did not run: no_such is not installed",
        "- `broken-peers`: the program 100%",
        "- `wrong`: QDP failed: a peer's results differ",
        "- `wrong`: JAX differs from QDP by 7.1e-04",
        "- `nan`: QDP failed: a peer's results differ",
        "- `nan`: torch differs from QDP by nan",
        "- `zeros`: QDP failed: a peer's results differ",
        "- `zeros`: torch differs from QDP by nan",
        "- `misshapen`: QDP failed: a peer's results differ",
        "- `misshapen`: torch differs from QDP by inf",
        "- `checked-in-part`: QDP failed: no peer checked its results",
        "- `raises`: QDP failed: ZeroDivisionError: division by zero",
        "- `unbuilt`: QDP failed: ZeroDivisionError: division by zero",
    ]
    programs = json.loads((tmp_path / "run.json").read_text())["programs"]
    assert [name for name, entry in programs.items() if "us" in entry["results"]["QDP"]] == ["right", "broken-peers"]


def test_a_profile_tells_the_core_from_python():
    program = """
import json, numpy, profiles, qumat_qdp
engine, x = qumat_qdp.QdpEngine(backend="cpu"), numpy.ones((64, 14))
print(json.dumps(profiles.profile(lambda: engine.encode(x, 14, qumat_qdp.feature_maps.ZZFeatureMap()), 0.2)))
"""
    found = json.loads(run("-c", program))
    assert "QDP's core" in found["parts"]
    assert sum(found["parts"].values()) == pytest.approx(1)
    assert any(name.startswith("_engine.") for name in found["functions"])
