"""The command on more qubits than a state has."""

from pathlib import Path

import numpy as np
import pytest

from circuits.cluster import cluster_z, point

N = 60
X, W = point(N)


@pytest.fixture
def files(qdp):
    pytest.importorskip("qiskit_qasm3_import")
    lines = ['OPENQASM 3; include "stdgates.inc";', *(f"input float x{k};" for k in range(N)), f"qubit[{N}] q;"]
    lines += [f"ry(x{k}) q[{k}];" for k in range(N)] + [f"cz q[{k}], q[{k + 1}];" for k in range(N - 1)]
    Path("c.qasm").write_text("\n".join(lines + [f"ry({w}) q[{k}];" for k, w in enumerate(W)]))
    np.save("x.npy", X)


def test_expect_runs_a_wide_file(qdp, files, backend):
    assert (
        qdp(f"expect x.npy --circuit c.qasm --readout 0.1 --precision float64 --backend {backend} -o z.npy").status == 0
    )
    np.testing.assert_allclose(np.load("z.npy"), 0.8 * cluster_z(X, W), atol=1e-12)


def test_expect_runs_openqasm_2_without_inputs(qdp):
    pytest.importorskip("qiskit_qasm3_import")
    Path("c.qasm").write_text('OPENQASM 2.0; include "qelib1.inc"; qreg q[500]; ry(0.7) q; cx q[499], q[0];')
    assert qdp("expect --circuit c.qasm --precision float64 -O Z0 -O Z499 -o z.npy").status == 0
    np.testing.assert_allclose(np.load("z.npy"), [[np.cos(0.7) ** 2, np.cos(0.7)]], atol=1e-12)


@pytest.mark.parametrize("flags", ["", f"-q {N}"])
def test_expect_takes_an_encoding_on_a_qubit_for_each_column(qdp, flags):
    np.save("x.npy", X)
    assert f"on {N} qubits" in qdp(f"expect x.npy -e angle --precision float64 -o z.npy {flags}").out
    np.testing.assert_allclose(np.load("z.npy"), np.cos(2 * X), atol=1e-12)


def test_a_bad_row_is_named(qdp):
    np.save("x.npy", 3 * (np.arange(4 * N).reshape(4, N) == 2 * N + 41))
    status, _, err = qdp("expect x.npy -e BasisEmbedding -o z.npy")
    assert status
    assert "row 2, column 41 is 3" in err
    assert not Path("z.npy").exists()


def test_explain_takes_wide_circuits_and_encodings(qdp, files):
    assert "state vector of 2 qubits" in qdp("explain --circuit c.qasm --forms -O Z59").out
    assert "Qubits: 200" in qdp("explain -e ZZFeatureMap --entanglement linear -q 200").out


def test_encode_says_what_to_ask_for(qdp, files):
    status, _, err = qdp("encode x.npy --circuit c.qasm -o s.npy")
    assert status
    assert "ask for expectation values" in " ".join(err.split())
    assert not Path("s.npy").exists()
