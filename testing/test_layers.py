"""A file's folder says what it may use. docs/architecture.md draws both sets of layers."""

import ast
import graphlib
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
    "starts": ["array"],
    "compiler": ["starts"],
    "backend": ["compiler"],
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


def rust_paths(code):
    """Each path that starts with `crate` or `super`, as a list of names. `a::{b, c}` counts as `a::b` and `a::c`."""
    code = re.sub(r"//.*", "", code).partition("mod tests {")[0]

    def expand(group):
        return ", ".join(group[1] + item.strip() for item in group[2].split(","))

    expanded = True
    while expanded:
        code, expanded = re.subn(r"((?:\w+::)+)\{([^{}]*)\}", expand, code)
    return [path.split("::") for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", code)]


def circle_of_imports(source):
    """Some modules that use each other in a circle, or None. A module and those inside it may use each other."""
    files = {path.relative_to(source).with_suffix("").parts: path for path in sorted(source.rglob("*.rs"))}
    modules = {parts[:-1] if parts[-1] in ("mod", "lib") else parts: path for parts, path in files.items()}
    graph = graphlib.TopologicalSorter()
    for module, path in modules.items():
        for names in rust_paths(path.read_text(encoding="utf-8")):
            used = module
            for name in names:
                used = {"crate": (), "super": used[:-1]}.get(name, (*used, name))
            while used not in modules:
                used = used[:-1]
            if any(own != other for own, other in zip(module, used, strict=False)):
                graph.add("::".join(module), "::".join(used))
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("crate", ["qdp-core", "qdp-python"])
def test_no_rust_files_import_each_other_in_a_circle(crate):
    assert circle_of_imports(ROOT / crate / "src") is None


@pytest.mark.parametrize(
    ("code", "is_circle"),
    [
        ("use super::a::A;", True),
        ("use crate::{outer::{a::{self, A}, Outer}};", True),
        ("fn f() { crate::outer::a::f() }", True),
        ("use super::Outer; // super::a::A", False),
    ],
)
def test_a_circle_is_found_however_its_paths_are_written(tmp_path, code, is_circle):
    (tmp_path / "outer").mkdir()
    files = {"lib": "", "outer/mod": "use crate::outer::b::B;", "outer/a": "use super::b::B;", "outer/b": code}
    for name, text in files.items():
        (tmp_path / f"{name}.rs").write_text(text, encoding="utf-8")
    assert set(circle_of_imports(tmp_path) or []) == ({"outer::a", "outer::b"} if is_circle else set())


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
