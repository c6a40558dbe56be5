"""`qdp expect` with noise, and on OpenQASM with resets, measurements and conditions."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("qiskit_qasm3_import")

from qiskit import qasm3

from cli.test_qasm import THREE, TWO
from qiskit_adapters.test_dynamic import random_dynamic
from qumat_qdp import Circuit, QdpEngine

BELL = TWO + "qreg q[2]; ry(0.7) q[0]; cx q[0], q[1];"


@pytest.fixture
def values(qdp, backend):
    def run(text, *words, flags=""):
        Path("c.qasm").write_text(text)
        line = f"expect --circuit c.qasm --precision float64 --backend {backend} -o z.npy {flags}"
        status, _, err = qdp(line, *(part for word in words for part in ("-O", word)))
        assert (status, err) == (0, "")
        return np.load("z.npy")[0]

    return run


@pytest.mark.parametrize(
    "text",
    [
        TWO + "qreg q[3]; creg a[1]; creg b[1]; {} measure q[0] -> a[0]; measure q[1] -> b[0];"
        "if (b == 1) x q[2]; if (a == 1) z q[2];",
        THREE + "qubit[3] q; bit[2] c; {} c = measure q[0:1]; if (c[1] == 1) x q[2]; if (c[0]) z q[2];",
    ],
    ids=["2", "3"],
)
def test_teleportation(values, text):
    text = text.format("ry(0.7) q[0]; h q[1]; cx q[1], q[2]; cx q[0], q[1]; h q[0];") + "reset q[0];"
    found = values(text, "X2", "Z2", "Z0", "M0", "M1 Z1 - 0.5 Z0")
    np.testing.assert_allclose(found, [np.sin(0.7), np.cos(0.7), 1, 0, 0.5], atol=1e-12)


@pytest.mark.parametrize(
    ("program", "holds"),
    [
        ("if (c != 5) x u;", lambda v: v != 5),
        ('if (c == "011") x u;', lambda v: v == 3),
        ("if (c == 9) x u;", lambda v: False),
        ("if (c[0] == false && !c[2] || c >= 6) x u;", lambda v: not v & 5 or v >= 6),
        ("if ((c[0] ^ c[1]) == 1) id u; else x u;", lambda v: v & 3 in (0, 3)),
        ("if (int[2](c[1:2]) == 3) x u;", lambda v: v > 5),
        ("const int n = 2; if (uint(~c) < 2 * n - 1) x u;", lambda v: 7 - v < 3),
        ("for int k in [0:2] { if (c[k] && k != 1) x u; }", lambda v: (v ^ v >> 2) & 1),
        ("bool seen = c[1]; c[1] = measure u; if (seen != c[1]) x u;", lambda v: v & 2),
        ('bit[3] d = "100"; d[0] = c[2]; if (d == c) x u;', lambda v: v == 5),
        ("int k; k = c; switch (k) { case 1, 6 { x u; } case 2 { } default { x u; x u; } }", lambda v: v in (1, 6)),
    ],
)
def test_conditions(values, program, holds):
    text = THREE + "qubit[3] q; qubit u; ry(0.9) q[0]; ry(1.4) q[1]; ry(2.0) q[2]; bit[3] c = measure q;" + program
    ones = np.sin(np.array([0.9, 1.4, 2.0]) / 2) ** 2
    chance = sum(np.where(v >> np.arange(3) & 1, ones, 1 - ones).prod() for v in range(8) if holds(v))
    assert values(text, "Z3") == pytest.approx(1 - 2 * chance, abs=1e-12)


@pytest.mark.parametrize("seed", [0, 1, 4, 12])
def test_the_control_flow_that_qiskit_writes(values, seed):
    qc = random_dynamic(seed)[0]
    expected = QdpEngine(precision="float64").expectation(None, Circuit.from_qiskit(qc))[0]
    np.testing.assert_allclose(values(qasm3.dumps(qc)), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("flags", "scale"),
    [("--circuit mixed.qasm", 1), ("--circuit pure.qasm --one-qubit 0.1", 0.9), ("-e angle --readout 0.1", 0.8)],
)
def test_the_rows_of_a_file_go_through_noise_and_measurements(qdp, backend, flags, scale):
    program, rows = THREE + "input float a; qubit[2] q; bit c;", np.array([[0.1], [0.7], [2.0]])
    Path("pure.qasm").write_text(program + "ry(2 * a) q[0];")
    Path("mixed.qasm").write_text(program + "ry(2 * a) q[1]; c = measure q[1]; if (c) x q[0];")
    line = f"expect x.npy {flags} -O Z0 --precision float64 --backend {backend} -o z.npy"
    np.save("x.npy", rows)
    assert qdp(line).err == ""
    np.testing.assert_allclose(np.load("z.npy"), scale * np.cos(2 * rows), atol=1e-12)
    np.save("x.npy", [[0.1], [np.nan]])
    assert "row 1" in qdp(line).err


def test_the_three_rates_and_trajectories(qdp, values):
    flags, expected = (
        "--one-qubit 0.1 --two-qubit 0.3 --readout 0.05",
        0.9 * 0.7 * np.array([0.9 * np.cos(0.7), 0.81 * np.sin(0.7)]),
    )
    np.testing.assert_allclose(values(BELL, "Z0", "X0 X1", flags=flags), expected, atol=1e-12)
    drawn, again = (values(BELL, "Z0", "X0 X1", flags=flags + " --trajectories 10000 --seed 3") for _ in range(2))
    assert np.array_equal(drawn, again)
    assert 0 < np.abs(drawn - expected).max() < 0.04
    assert (
        "from 8 shots and 5 trajectories with seed 1"
        in qdp(f"expect --circuit c.qasm -o z.npy {flags} --shots 8 --trajectories 5 --seed 1").out
    )
    assert qdp("explain --circuit c.qasm").out != qdp(f"explain --circuit c.qasm {flags}").out != ""


@pytest.mark.parametrize(
    ("end", "flags", "factor"), [("reset q[0];", "", 1), ("", "--two-qubit 0.3", 0.7), ("", "--readout 0.1", 0.8)]
)
def test_a_file_s_rows(qdp, backend, end, flags, factor):
    Path("c.qasm").write_text(THREE + "input float a; qubit[2] q; ry(a) q[0]; cx q[0], q[1];" + end)
    Path("x.csv").write_text("0.7\n1.1\n")
    status, _, err = qdp(f"expect x.csv --circuit c.qasm --backend {backend} -O Z1 -o z.npy {flags}")
    assert (status, err) == (0, "")
    np.testing.assert_allclose(np.load("z.npy")[:, 0], factor * np.cos([0.7, 1.1]), atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("expect --circuit c.qasm --two-qubit 1.5", "--two-qubit must be from 0 to 1, got 1.5"),
        ("expect --circuit c.qasm --readout nan", "--readout must be from 0 to 1, got nan"),
        ("expect x.npy -e angle --one-qubit 0.1", "--one-qubit is for the gates of a --circuit"),
        ("expect --circuit c.qasm -O M0", "there is no measured bit M0"),
        ("encode --circuit c.qasm", "reset"),
    ],
)
def test_bad_flags_are_named(qdp, line, message):
    Path("c.qasm").write_text(BELL + "reset q[0];"), np.save("x.npy", [[0.1]])
    status, _, err = qdp(line + " -o z.npy")
    assert (status, err.count("\n"), message in err) == (2, 1, True), err
