"""Runs the manual's examples, and checks its links and its reference.

A fragment that cannot run by itself is fenced as `py`, not `python`.
"""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest

from qumat_qdp._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL = ("pennylane", "qiskit")


def blocks(page, language):
    """The code of each block, after as many blank lines as make a traceback point into the page."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```(?:{language})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def commands(page):
    lines = "".join(blocks(page, "sh|bash|console")).replace("\\\n", " ")
    return re.findall(r"^(?:\$ )?(?:\S*/)?qdp (.+)", lines, re.MULTILINE)


def name(page):
    return page.name


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_a_page_s_python_runs_from_top_to_bottom(page):
    names, missing = (
        {"__name__": "__main__"},
        [library for library in OPTIONAL if not importlib.util.find_spec(library)],
    )
    runnable = [code for code in blocks(page, "python") if not any(library in imports(code) for library in missing)]
    for code in runnable:
        exec(compile(code, page, "exec"), names)
    if runnable != blocks(page, "python"):
        pytest.skip(f"some blocks need {' or '.join(missing)}; the others ran")


def imports(code):
    return re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name)
def test_a_page_s_commands_succeed(page):
    for command in commands(page):
        assert main(shlex.split(command, comments=True)) == 0, command


def test_the_rust_example_is_one_that_cargo_runs():
    source = (ROOT / "qdp-core/src/compiler/ir/mod.rs").read_text(encoding="utf-8")
    (example,) = blocks(ROOT / "docs/engine.md", "rust")
    assert [line for line in example.splitlines() if line.partition(" //")[0] not in source] == []


def without_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_page_s_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`.*?`", "", without_blocks(page), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_reference_is_that_of_the_docstrings():
    for library in OPTIONAL:
        pytest.importorskip(library)
    from make_reference import COMMAND, PAGE, reference

    written = PAGE.read_text(encoding="utf-8")
    assert written.splitlines() == reference().splitlines(), f"{PAGE.name} is stale: write it anew with `{COMMAND}`"
