"""The benchmark runs, at a tiny size on the CPU, and times only right values. No time is asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import oracle
from qumat_qdp import feature_maps

FOLDER = Path(__file__).parents[1] / "benchmark"


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


def run(*arguments):
    done = subprocess.run([sys.executable, FOLDER / "run.py", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_suite_is_printed_saved_and_drawn(tmp_path):
    saved = tmp_path / "run.json"
    suites = ["headline", "sweep", "calls", "gradients", "small", "peers", "cpu"]
    small = ["--backend", "cpu", "--mib", "0.01", "--qubits", "5", "--encodings", "amplitude", "iqp", "--threads", "2"]
    printed = run(*suites, *small, "--peers", "torch", "NumPy", "--json", saved)

    tables = json.loads(saved.read_text())["tables"]
    assert {table["name"].split("-")[0] for table in tables} == {*suites, "threads"}
    results = [result for table in tables for cell in table["cells"] for result in cell["results"].values()]
    assert len(results) > len(tables)
    assert [result for result in results if not result.get("us")] == []

    charts = {tmp_path / f"run-{table['name']}.png" for table in tables}
    for chart in charts:
        chart.unlink()
    assert set(run("--show", "--json", saved).splitlines()) <= set(printed.splitlines())
    assert set(tmp_path.glob("*.png")) == charts


@pytest.mark.usefixtures("importable")
@pytest.mark.parametrize("name", [*oracle.NATIVE, "AngleEmbedding", "IQPEmbedding", "ZZFeatureMap"])
def test_the_reference_and_the_expert_code_match_the_circuits(name):
    import expert
    import reference
    from cases import Case

    case = Case(name, 9, 3, "cpu")
    x = torch.tensor([[0], [300], [511]]) if name == "basis" else torch.rand(3, case.width)
    expected = oracle.states(x, 9, name if name in oracle.NATIVE else getattr(feature_maps, name)())
    oracle.assert_close(reference.states(x.double(), 9, name), expected, "float64")
    for code in expert.EagerTorch(case), expert.RealPairs(case, torch, torch.clone), expert.TunedNumPy(case):
        tables = {key: code.xp.asarray(table) for key, table in code.tables().items()}
        states = oracle.to_numpy(code.encode(code.xp.asarray(x), tables)).view("complex64")
        assert states == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("importable")
@pytest.mark.parametrize("factor", [-1, float("nan")])
def test_a_wrong_last_row_is_not_timed(monkeypatch, factor):
    import contenders
    import measure
    from cases import Case

    def faulty(case, x):
        states = contenders.qdp(case, x)()
        states[-1] *= factor
        return lambda: states

    monkeypatch.setitem(contenders.CONTENDERS, "faulty", faulty)
    result = measure.contender("faulty", Case("angle", 4, 9, "cpu"), 0, False)
    assert list(result) == ["failed"]
    assert "wrong values" in result["failed"]
