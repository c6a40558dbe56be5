"""`--circuit` and `qdp expect`."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from circuits import oracle
from circuits.support import assert_states, assert_values
from gram.support import assert_matrix
from qumat_qdp import Circuit, QdpEngine, feature_maps, features, read
from qumat_qdp._cli import jobs

# The inputs are not in the order of their names, and one is not used.
QASM = """OPENQASM 3.0;
include "stdgates.inc";
input float x2;
input float unused;
input angle x10;
qubit[2] q;
bit[2] c;
ry(x2) q[0];
crx(2 * x10 - x2) q[0], q[1];
c = measure q;
"""
CIRCUIT = Circuit(2).ry(features(3)[0], 0).crx(2 * features(3)[2] - features(3)[0], 0, 1)
X = np.random.default_rng(0).uniform(-2, 2, (50, 3))


@pytest.fixture(autouse=True)
def _rows(qdp):
    np.save("x.npy", X)


@pytest.fixture
def qiskit():
    pytest.importorskip("qiskit_qasm3_import")
    pytest.importorskip("qiskit.qpy")
    Path("c.qasm").write_text(QASM)
    return pytest.importorskip("qiskit")


def test_each_command_takes_a_circuit(qdp, qiskit, backend):
    states, options = oracle.states(CIRCUIT, X), f"--circuit c.qasm --backend {backend}"
    assert "circuit of 3 values on 2 qubits" in qdp(f"encode x.npy -o s.npy {options}").out
    assert_states(np.load("s.npy"), states, CIRCUIT, "float32")
    assert qdp(f"gram x.npy -q 2 -o k.npy {options}").status == 0
    assert_matrix(np.load("k.npy"), np.abs(states.conj() @ states.T) ** 2)
    assert qdp(f"expect x.npy -o z.npy {options}").status == 0
    assert_values(np.load("z.npy"), oracle.expectation(CIRCUIT, X), CIRCUIT, "float32")
    assert "circuit, 2 qubits" in qdp(f"bench --batches 2 {options}").out


@pytest.mark.parametrize("name", ["c.qpy", "c.qasm"])
def test_a_saved_vector_of_eleven_keeps_its_order(qdp, qiskit, name):
    pytest.importorskip("qiskit.qasm3")
    x, qc = qiskit.circuit.ParameterVector("x", 11), qiskit.QuantumCircuit(11)
    for k in range(11):
        qc.ry(x[k], k)
    with open(name, "wb" if name == "c.qpy" else "w") as file:
        (qiskit.qpy if name == "c.qpy" else qiskit.qasm3).dump(qc, file)
    np.save("x.npy", row := np.linspace(0, 1, 11)[None])
    assert qdp(f"expect x.npy --circuit {name} -o z.npy").status == 0
    np.testing.assert_allclose(np.load("z.npy"), np.cos(row), atol=5e-6)


@pytest.mark.parametrize(("flags", "start"), [("-e angle", "angle"), ("-e IQPEmbedding", feature_maps.IQPEmbedding())])
def test_a_csv_names_its_observables_and_holds_the_exact_values(qdp, backend, precision, flags, start):
    names = ["X0 Y2", "- 0.5*Z0 Z1 + 2.5e-1 X2 - Z0 Z1", "I"]
    observables, circuit = ["X0 Y2", {"Z0 Z1": -1.5, "X2": 0.25}, "I"], Circuit(3, start=start)
    line = f"expect x.npy {flags} --backend {backend} --precision {precision}"
    for output in "v.npy", "v.csv":
        assert qdp(line, "-o", output, *(f"--observable={name}" for name in names)).status == 0
    assert_values(np.load("v.npy"), oracle.expectation(circuit, X, observables), circuit, precision, norm=2)
    table = read("v.csv")
    assert list(table.columns) == ["X0 Y2", f"({names[1]})", "I"]
    np.testing.assert_array_equal(table.features.astype(precision), np.load("v.npy"))
    assert qdp(line, "-o", "z.csv").status == 0
    assert Path("z.csv").read_text().startswith("Z0,Z1,Z2\n")


def test_basis_indices_and_a_label(qdp):
    Path("x.csv").write_text("index,name\n1,a\n6,b\n")
    assert qdp("expect x.csv --label name -e basis -o z.csv").status == 0
    assert Path("z.csv").read_text() == "Z0,Z1,Z2\n-1,1,1\n1,-1,-1\n"


def test_draws_do_not_depend_on_the_batches(qdp, backend, monkeypatch):
    monkeypatch.setattr(jobs, "_BATCH_BYTES", 7 * 24)
    engine, circuit = QdpEngine(backend=backend), Circuit(3, start="angle")
    for flags in "--seed 9", "":
        seed = int(qdp(f"expect x.npy -e angle --shots 30 {flags} --backend {backend} -o z.npy").out.split()[-1])
        assert (seed == 9) == bool(flags)
        np.testing.assert_array_equal(np.load("z.npy"), engine.expectation(X, circuit, shots=30, seed=seed))


@pytest.mark.parametrize("output", ["old.csv", "old.npy"])
def test_a_late_bad_row_leaves_the_old_output(qdp, monkeypatch, output):
    monkeypatch.setattr(jobs, "_BATCH_BYTES", 7 * 24)
    np.save("x.npy", np.r_[X, [[0, np.inf, 0]]])
    Path(output).write_text("before")
    run = qdp(f"expect x.npy -e angle -o {output}")
    assert (run.status, Path(output).read_text(), sorted(os.listdir())) == (2, "before", [output, "x.npy"])
    assert "x.npy: row 50, column 1 is inf" in run.err


def assert_refused(run, message, status=2):
    assert (run.status, run.err.count("\n"), Path("z.npy").exists()) == (status, 1, False)
    assert message in run.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o z.txt", "must end in .npy or .csv"),
        ("-o x.npy", "x.npy is an input"),
        ("-o z.npy -O ZZ", "opposite orders"),
        ("-o z.npy -O Z0 -O Z7", "observable 1: a qubit must be an integer from 0 to 1, got 7"),
        ("-o z.npy -O Z0+", "--observable takes a Pauli word or a sum"),
        ("-o z.npy -O 1e999Z0", "is not finite"),
        ("-o z.npy --observable=", "--observable takes a Pauli word or a sum"),
        ("-o z.npy --seed 1", "--shots or --trajectories, and neither is given"),
        ("-o z.npy --circuit c.qasm -e amplitude", "takes no --encoding"),
        ("-o z.npy --circuit c.qasm --reps 2", "takes no --reps"),
        ("-o z.npy --circuit none.qasm", "none.qasm: No such file"),
        ("-o z.npy --circuit .", "is a folder"),
    ],
)
def test_bad_options(qdp, flags, message):
    assert_refused(qdp(f"expect x.npy {flags}"), message)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (QASM.replace("ry(x2)", "ry(x2").encode(), "c.qasm: Qiskit cannot read it as OpenQASM 3: line 8"),
        (QASM.replace("ry(x2)", "ry(y)").encode(), "c.qasm: Qiskit cannot read it as OpenQASM 3"),
        (b"a,b\n1,?\n", "c.qasm: Qiskit cannot read it as OpenQASM 3"),
        (b"\xff\xfe", "c.qasm: Qiskit cannot read it as OpenQASM 3"),
        (b"", "c.qasm: "),
        (b"QISKIT\x0d", "c.qasm: Qiskit cannot read it as QPY"),
        (QASM.replace("input float unused;", "").encode(), "x.npy: circuit"),
    ],
    ids=["syntax", "name", "text", "binary", "empty", "short", "width"],
)
def test_bad_circuit_files(qdp, qiskit, content, message):
    Path("c.qasm").write_bytes(content)
    assert_refused(qdp("expect x.npy --circuit c.qasm -o z.npy"), message)


def test_several_circuits_and_other_qubits_are_refused(qdp, qiskit):
    with open("c.qpy", "wb") as file:
        qiskit.qpy.dump([qiskit.QuantumCircuit(1)] * 2, file)
    assert_refused(qdp("encode x.npy --circuit c.qpy -o z.npy"), "c.qpy: it holds 2 circuits")
    for command in "encode x.npy -o z.npy", "gram x.npy -o z.npy", "bench":
        assert_refused(qdp(f"{command} --circuit c.qasm -q 3"), "--qubits is 3, but the circuit has 2")


@pytest.mark.parametrize("name", ["bell.qasm", "bell.qpy"])
def test_a_circuit_without_inputs_needs_no_rows(qdp, qiskit, backend, name):
    qc, options = qiskit.QuantumCircuit(2), f"--circuit {name} --backend {backend}"
    qc.ry(0.8, 0), qc.cx(0, 1)
    with open(name, "wb" if name == "bell.qpy" else "w") as file:
        (qiskit.qpy if name == "bell.qpy" else pytest.importorskip("qiskit.qasm2")).dump(qc, file)
    assert qdp(f"encode -o s.npy {options}").out == f"s.npy: 1 x 4 complex64, circuit on 2 qubits, on {backend}\n"
    np.testing.assert_allclose(np.load("s.npy"), [[np.cos(0.4), 0, 0, np.sin(0.4)]], atol=2e-6)
    assert qdp(f"expect -o v.csv {options} -O Z1 -O", "X0 X1").status == 0
    np.testing.assert_allclose(read("v.csv").features, [[np.cos(0.8), np.sin(0.8)]], atol=5e-6)
    assert qdp(f"expect -o v.npy --shots 50 --seed 3 {options}").status == 0
    drawn = QdpEngine(backend=backend).expectation(None, Circuit.from_qiskit(qc), shots=50, seed=3)
    np.testing.assert_array_equal(np.load("v.npy"), drawn)
    for line, message in [
        ("encode x.npy", "the circuit has no inputs"),
        ("expect x.npy", "the circuit has no inputs"),
        ("gram x.npy", "the circuit has no inputs"),
        ("expect --label a", "--label is for reading INPUT"),
        ("encode -q 3", "--qubits is 3, but the circuit has 2"),
    ]:
        assert_refused(qdp(f"{line} -o z.npy {options}"), message)
    assert_refused(qdp("expect --circuit c.qasm -o z.npy"), "INPUT is missing: the circuit takes rows of 3 values")
    assert_refused(qdp("expect -e angle -q 2 -o z.npy"), "INPUT is missing")


def test_without_qiskit(qdp, monkeypatch):
    Path("c.qasm").write_text(QASM)
    monkeypatch.delitem(sys.modules, "qumat_qdp._cli.qasm3", raising=False)
    monkeypatch.setitem(sys.modules, "qiskit_qasm3_import", None)
    assert_refused(qdp("encode x.npy --circuit c.qasm -o z.npy"), "pip install qiskit qiskit-qasm3-import", status=1)
