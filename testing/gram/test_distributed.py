"""Two gloo ranks under torchrun against one process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import qumat_qdp
from gram.support import assert_exactly_symmetric, assert_matrix, expected, near_rows
from qumat_qdp.feature_maps import ZZFeatureMap


def test_two_ranks_share_the_tiles_and_their_failures(backend, tmp_path):
    x = near_rows(61, 5, spread=0.5)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "old.npy").write_text("before")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    program = [Path(__file__).with_name("rank.py"), tmp_path, backend]
    subprocess.run([*torchrun, "--nproc-per-node=2", *program], check=True, timeout=180)

    wanted = expected(x, None, 5, ZZFeatureMap())
    alone = qumat_qdp.gram(x, num_qubits=5, encoding_method=ZZFeatureMap(), backend=backend, max_memory=40_000)
    assert_matrix(alone, wanted)
    np.testing.assert_array_equal(np.load(tmp_path / "k.npy"), alone)
    drawn = qumat_qdp.gram(x, num_qubits=5, encoding_method=ZZFeatureMap(), backend=backend, shots=100, seed=5)
    for rank in range(2):
        with np.load(tmp_path / f"matrices-{rank}.npz") as matrices:
            for name in ("square", "mapped"):
                np.testing.assert_array_equal(matrices[name], alone)
            np.testing.assert_array_equal(matrices["shots"], drawn)
            with np.load(tmp_path / f"matrices-{1 - rank}.npz") as others:
                np.testing.assert_array_equal(matrices["unseeded"], others["unseeded"])
            assert_matrix(matrices["unequal_limits"], wanted)
            assert_exactly_symmetric(matrices["unequal_limits"])
            assert_matrix(matrices["tensor"], wanted[:, :17])
            # RY(2 x) adds x to the first qubit's angle.
            assert_matrix(matrices["circuit"], expected(x * [2, 1, 1, 1, 1], None, 5, "angle"))

    first, second = (json.loads((tmp_path / f"report-{rank}.json").read_text()) for rank in range(2))
    assert first["shared"] + second["shared"] == first["alone"] > 10
    assert abs(first["shared"] - second["shared"]) <= 1
    for report in (first, second):
        assert "the ranks have different rows" in report["different rows"]
        assert "different rows or arguments" in report["different weights"]
        assert "x: row 0, column 0 is nan" in report["bad row"]
        assert "missing/k.npy" in report["no folder"]
    assert (first["midway"], second["midway"]) == ("rank 1 failed: gone", "gone")
    assert (tmp_path / "old.npy").read_text() == "before"
    assert not list(tmp_path.glob(".*"))
