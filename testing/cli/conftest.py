import collections

import pytest

from qumat_qdp._cli import main

Run = collections.namedtuple("Run", "status out err")


@pytest.fixture
def qdp(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return Run(main([*line.split(), *map(str, more)]), *capsys.readouterr())

    return run
