"""What only a process of its own can show."""

import subprocess
import sys

import numpy as np
import pytest

from gram.support import assert_matrix, expected, near_rows


def python(*arguments, folder=None):
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True, timeout=180)


def test_help_imports_nothing_slow():
    program = """
import sys
from qumat_qdp._cli import main
main(["gram", "--help"])
print({"numpy", "torch", "matplotlib", "qumat_qdp._native"} & set(sys.modules))
"""
    assert python("-c", program).endswith("set()\n")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("command", "rows", "last"),
    [
        ("encode -q 15", 1000, [0.8, 0.6]),
        ("gram", 8000, [0.96**2, 1]),
        ("expect" + " -OZ0 -OX0" * 32, 10**6, [0.28, 0.96]),
    ],
    ids=["encode", "gram", "expect"],
)
def test_an_output_is_never_whole_in_memory(tmp_path, command, rows, last):
    np.save(tmp_path / "x.npy", np.tile([[3, 4], [4, 3]], (rows // 2, 1)))
    program = """
import re, sys
from qumat_qdp._cli import jobs, main
def peak():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
main(sys.argv[1:])
print(peak() - before)
"""
    printed = python("-c", program, *f"{command} x.npy -o out.npy --backend cpu".split(), folder=tmp_path)
    output = np.load(tmp_path / "out.npy", mmap_mode="r")
    np.testing.assert_allclose(output[-1, :2], last, atol=1e-6)
    assert int(printed.split()[-1]) < output.nbytes / 2
    (tmp_path / "out.npy").unlink()


def test_two_ranks_under_torchrun_write_one_file(tmp_path):
    x = near_rows(60, 4, spread=1)
    np.save(tmp_path / "x.npy", x)
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    command = "-m qumat_qdp gram x.npy -e phase -o k.npy --max-memory 30kB"
    printed = python(*torchrun.split(), *command.split(), folder=tmp_path)
    assert printed.count("k.npy: 60 x 60 float32") == 1
    assert_matrix(np.load(tmp_path / "k.npy"), expected(x, None, 4, "phase"))
