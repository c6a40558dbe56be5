"""`qdp explain` says how a circuit will run, and how it was compiled."""

import re
from pathlib import Path

import pytest

from qumat_qdp import Circuit, QdpEngine


def test_it_says_what_the_engine_says(qdp):
    status, out, err = qdp("explain -e angle --qubits 14 -O X3 --rows 500 --backend cpu --precision float64")
    expected = QdpEngine(0, "float64", "cpu").explain(Circuit(14, start="angle"), ["X3"], rows=500)
    assert (status, out, err) == (0, expected + "\n", "")


def test_it_lists_each_form(qdp):
    pytest.importorskip("qiskit_qasm3_import")
    Path("c.qasm").write_text(
        'OPENQASM 3; include "stdgates.inc"; input float a; qubit[2] q; ry(a) q[0]; cx q[0], q[1];'
    )
    status, out, _ = qdp("explain --circuit c.qasm --forms --backend cpu")
    passes = ["reach", "expand", "group", "words", "decompose", "fuse", "map_addresses", "schedule", "lay_out", "emit"]
    assert (status, re.findall(r"After (\w+):", out)) == (0, passes)
    assert "After map_addresses:\nY(0.5*v0) along 0b11 by mask 0b1\n" in out


def test_an_encoding_needs_its_qubits(qdp):
    status, out, err = qdp("explain -e angle")
    assert (status, out) == (2, "")
    assert "--qubits" in err
