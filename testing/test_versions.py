"""A library that is too old is refused by name, at install and at import."""

import subprocess
import sys
import tomllib
import types
import warnings
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from qumat_qdp import _versions


def test_the_extras_admit_what_the_imports_admit():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras, oldest = project["optional-dependencies"], dict(_versions.OLDEST.values())
    for requirement in (Requirement(line) for lines in extras.values() for line in lines):
        (least,) = (Version(bound.version) for bound in requirement.specifier if bound.operator == ">=")
        assert least == Version(oldest.get(requirement.name, str(least))), requirement


@pytest.mark.parametrize(
    ("module", "version", "statement"),
    [
        ("qiskit", "2.2.3", "qumat_qdp.Circuit.from_qiskit(None)"),
        ("qiskit", "2.6.2", "qumat_qdp.Circuit(1).to_qiskit()"),
        ("qiskit", "2.2.3", "qumat_qdp.qiskit.Estimator"),
        ("qiskit_machine_learning", "0.8.4", "qumat_qdp.qiskit.EstimatorQNN"),
        ("qiskit_machine_learning", "0.8.4", "qumat_qdp.qiskit.QuantumKernel"),
        ("pennylane", "0.44.1", "qumat_qdp.pennylane"),
        ("pennylane", "0.44.1", "qumat_qdp.Circuit.from_pennylane(None, 1)"),
        ("torch", "2.9.1+cu128", "qumat_qdp.torch"),
        ("jax", "0.9.2", "qumat_qdp.jax"),
        ("sklearn", "1.5.2", "qumat_qdp.sklearn"),
    ],
)
def test_an_old_version_is_named_before_any_of_its_code_is_used(module, version, statement):
    program = f"""
import sys, types, qumat_qdp
for name, version in ("qiskit", "2.6.3"), ({module!r}, {version!r}):
    sys.modules[name] = types.SimpleNamespace(__version__=version)
{statement}
"""
    last_line = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    package, oldest = _versions.OLDEST[module]
    assert last_line.startswith(f"ImportError: QDP needs {package} {oldest} or later, but {version} is installed")


def test_a_vendor_s_build_of_the_oldest_version_is_admitted(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(__version__="2.10.0a0+b4e4ee8.nv25.12"))
    assert _versions.require("torch") is None


@pytest.mark.parametrize(
    ("pennylane", "jax", "fails"), [("0.45.1", "0.12.2", True), ("0.45.1", "0.10.2", False), ("0.45.1", None, False)]
)
def test_a_jax_that_pennylane_cannot_use_is_named(monkeypatch, pennylane, jax, fails):
    for module, version in ("pennylane", pennylane), ("jax", jax):
        monkeypatch.setitem(sys.modules, module, version and types.SimpleNamespace(__version__=version))
    with warnings.catch_warnings(record=True, action="always") as caught:
        _versions.warn_if_pennylane_cannot_use_jax()
    messages = [str(item.message).partition(",")[0] for item in caught]
    assert messages == ["PennyLane 0.45.1 cannot use JAX 0.12.2"] * fails
