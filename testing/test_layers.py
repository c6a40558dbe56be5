"""A file's folder says what it may use. docs/architecture.md draws both sets of layers."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORE = ROOT / "qdp-core" / "src"

# Each layer with those that it stands on. It may also use whatever they stand on.
RUST_LAYERS = {
    "base": [],
    "array": ["base"],
    "plan": ["array"],
    "backend": ["plan"],
    "cpu": ["backend"],
    "cuda": ["backend"],
    "engine": ["cpu", "cuda"],
    "readers": ["array"],
    "pipeline": ["engine", "readers"],
    "dlpack": ["engine"],
    "compat": ["engine"],
}
BACKENDS = {"cpu", "cuda"}


def usable_from(layer):
    below = {lower for direct in RUST_LAYERS[layer] for lower in usable_from(direct)}
    # Only the engine knows which backends there are.
    return {layer} | (below if layer == "engine" else below - BACKENDS)


def layer_of(path):
    return path.relative_to(CORE).parts[0].removesuffix(".rs")


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(CORE.rglob("*.rs")) if path.name != "lib.rs"],
    ids=lambda path: str(path.relative_to(CORE)),
)
def test_a_rust_file_uses_only_the_layers_below_it(path):
    code = re.sub(r"//.*", "", path.read_text(encoding="utf-8"))
    assert set(re.findall(r"\bcrate::(\w+|\{)", code)) <= usable_from(layer_of(path))
    # Nor may `super` climb out of the layer.
    depth = len(path.relative_to(CORE).parts) - (path.name == "mod.rs")
    assert "super::" * depth not in code.partition("mod tests {")[0]


def test_the_python_package_keeps_to_its_layers():
    pytest.importorskip("importlinter")
    program = "from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))"
    linted = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout


def test_no_python_module_takes_a_public_name_from_the_root():
    """That would reach any layer, unseen by the linter."""
    package = ROOT / "qdp-python" / "python" / "qumat_qdp"
    modules = {path.name.partition(".")[0] for path in package.iterdir()}
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert "qumat_qdp" not in {alias.name for alias in node.names}, path
            elif isinstance(node, ast.ImportFrom) and node.module == "qumat_qdp":
                assert {alias.name for alias in node.names} <= modules, path
