"""What OpenQASM files mean."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("qiskit_qasm3_import")

from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.circuit import Gate, Parameter, library
from qiskit.quantum_info import Statevector

from circuits import oracle
from qumat_qdp import Circuit

TWO = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
THREE = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'
A, B = Parameter("a"), Parameter("b")


@pytest.fixture
def state(qdp):
    """Returns the state of a program, for one row if it has inputs."""

    def run(text, *row, name="c.qasm"):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        np.save("x.npy", [row])
        status, _, err = qdp(f"encode {'x.npy' * bool(row)} --circuit {name} --precision float64 -o s.npy")
        assert (status, err) == (0, "")
        return np.load("s.npy")[0]

    return run


def assert_state(actual, expected):
    expected = oracle.states(expected)[0] if isinstance(expected, Circuit) else Statevector(expected).data
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


def test_a_gate_takes_its_arguments_in_the_order_of_its_definition(state):
    gate = "gate g(theta, phi) r { ry(theta) r; rz(phi) r; }"
    assert_state(state(f"{THREE}{gate} qubit q; g(0.3, 1.1) q;"), Circuit(1).ry(0.3, 0).rz(1.1, 0))


def test_loops_are_unrolled(state):
    text = f"""{THREE}
    input float a;
    const int n = 3;
    const float k = 0.25;
    qubit[n] q;
    for int k in [0:n - 1] {{
        ry(a * (k + 1)) q[k];
        for uint j in [k - 1:-1:0] crx(k - j) q[k], q[j];
    }}
    for int j in {{2, 0}} rx(k) q[j];
    """
    qc = QuantumCircuit(3)
    for k in range(3):
        qc.ry(0.3 * (k + 1), k)
        for j in reversed(range(k)):
            qc.crx(k - j, k, j)
    qc.rx(0.25, [2, 0])
    assert_state(state(text, 0.3), qc)


def test_nested_gates_with_modifiers(state):
    text = f"""{THREE}
    input float theta;
    input angle a;
    const int n = 7 / 2;
    const float half = 0.5;
    gate g(theta, unused, phi) r {{ ry(theta) r; gphase(phi * half); rz(1 + phi) r; }}
    gate outer(x, phi) s, r {{ inv @ g(phi, 0, x * phi) r; barrier r; negctrl @ g(x, 1, phi) r, s; x s; }}
    qubit[n] q;
    h q;
    ctrl @ pow(-2) @ outer(a, theta) q[1], q[2], q[0];
    ctrl(2) @ gphase(a) q[0], q[2];
    pow(0.5) @ inv @ rx(theta) q[n - 1];
    pow(0.5) @ x q[0];
    U(1, a, 3) q[0:1];
    """

    def g(theta, phi):
        return Circuit(1).ry(theta, 0).global_phase(phi / 2).rz(1 + phi, 0)

    outer = (
        Circuit(2).append(g(0.3, 1.1 * 0.3).inverse(), [1]).append(g(1.1, 0.3), [0], controls=[1], control_values=[0])
    )
    twice = Circuit(2).append(outer.x(0)).append(outer).inverse()
    expected = Circuit(3).h(0).h(1).h(2).append(twice, [2, 0], controls=[1]).cp(1.1, 0, 2).rx(-0.15, 2).sx(0)
    assert_state(state(text, 0.3, 1.1), expected.u(1, 1.1, 3, 0).u(1, 1.1, 3, 1))


@pytest.mark.parametrize("make", [library.real_amplitudes, library.zz_feature_map, library.efficient_su2])
def test_a_library_circuit_that_qiskit_writes_as_one_gate(state, make):
    qc = QuantumCircuit(3)
    qc.append(make(3).to_gate(), range(3))
    row = np.arange(qc.num_parameters) / 10
    assert_state(state(qasm3.dumps(qc), *row), qc.assign_parameters(row))


def test_every_function_and_operator_that_qiskit_writes(state):
    names = "sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "conjugate"
    angles = [getattr(A, name)() for name in names] + [(B - A).abs(), (B - A).sign()]
    qc = QuantumCircuit(1)
    for angle in *angles, A**2, 2**A, A**B, -(A**2), A**-1, (A + 1) / 3, A * B - 1, A ** (B**2):
        qc.ry(angle, 0), qc.t(0)
    for circuit in qc, QuantumCircuit(1).compose(qc.to_gate()):
        assert_state(state(qasm3.dumps(circuit), 0.8, 0.3), qc.assign_parameters([0.8, 0.3]))


@pytest.mark.parametrize(
    ("formula", "angle"),
    [
        ("a**2", 0.64),
        ("sqrt(a) + arcsin(a) - arccos(a) * arctan(a)", 0.8**0.5 + np.arcsin(0.8) - np.arccos(0.8) * np.arctan(0.8)),
        ("pi / 3 + π - tau / 5 + τ + euler / ℇ", np.pi * (4 / 3 + 8 / 5) + 1),
        ("floor(2.5) / ceiling(2.5) + mod(7, 4) + 5.5 % 2", 2 / 3 + 4.5),
        ("6 / 2 + float(1) / 4 + 2**-1 + 2**3**2", 515.75),
        ("1e-20 * a * 1e20", 0.8),
        ("2", 2),
    ],
)
def test_the_language_s_functions_and_constants(state, formula, angle):
    assert_state(state(f"{THREE}input float a; qubit q; ry({formula}) q;", 0.8), Circuit(1).ry(angle, 0))


def test_aliases_hardware_qubits_and_standard_gates(state):
    text = "qubit[3] q; let r = q[{2, 0}]; reset q; h r; cphase(1) r[0], q[1]; CX r[1], q[1]; u2(1, 2) q[2]; id q;"
    assert_state(state(THREE + text), Circuit(3).h(2).h(0).cp(1, 2, 1).cx(0, 1).u(np.pi / 2, 1, 2, 2))
    assert_state(state(THREE + "bit c; sx $1; c = measure $1;"), Circuit(2).sx(1))


DOUBLING = "gate g0 q { x q; }" + "".join(f"gate g{k + 1} q {{ g{k} q; g{k} q; }}" for k in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (THREE + "qubit q; ry(1/2) q;", "3,12: 1/2 divides integers, which drops the remainder: write 1.0/2"),
        (THREE + "qubit q; ry(1/0) q;", "must be finite"),
        (THREE + "qubit q; ry(2^3) q;", "the operator ^ is not supported"),
        (THREE + "qubit q; ry(cosh(1)) q;", "the function 'cosh'"),
        (THREE + "qubit q; ry(sin(1, 2)) q;", "'sin' takes 1 argument, got 2"),
        (THREE + "input float a; qubit q; ry(floor(a)) q;", "'floor' is supported for constants"),
        (THREE + "input float a; gate g r { ry(a) r; } qubit q; g q;", "'a' is not defined"),
        (THREE + "gate g r { g r; } qubit q; g q;", "the gate 'g' is not defined"),
        (THREE + "qubit q; gate g r { x q; } g q;", "can only act on its own qubits"),
        (THREE + "gate g(a, a) r { ry(a) r; }", "two arguments of one name"),
        (THREE + "qubit q; ry(1, 2) q;", "the angles of 'ry' must number 1, got 2"),
        (THREE + "qubit[2] q; ctrl @ x q[0];", "acts on 2 qubits, got 1"),
        (THREE + "qubit q; cx q, q;", "duplicate"),
        (THREE + "qubit q; for int k in [0:2] { ry(k) q; break; }", "break and continue are not supported"),
        (THREE + "input float a; qubit q; for int k in [0:a] { x q; }", "constant integers"),
        (THREE + "qubit q; for int k in [0:0:2] { x q; }", "step cannot be 0"),
        (THREE + "qubit q; for int k in [0:2] { x q; } ry(k) q;", "'k' is not defined"),
        (THREE + "qubit q; for int k in [0:99999999999999999999] { }", "at most 1,000,000 gates"),
        (THREE + DOUBLING + "qubit q; g40 q;", "at most 1,000,000 gates"),
        (TWO + "qreg q[1]; nope q[0];", "OpenQASM 2: <input>:3,11: 'nope' is not defined"),
        (THREE + "qubit q; bit c; while (!c) { h q; c = measure q; }", "a loop that depends on an outcome"),
        (THREE + "qubit q; bit[2] c; if (c + 1 == 2) x q;", "bits take only comparisons and logic"),
        (THREE + "qubit q; bit[2] c; if (int[2](c) < 1) x q;", "int without a size"),
        (THREE + "input float a; qubit q; if (a > 1) x q;", "bits take only comparisons and logic"),
        (TWO + "opaque g q; qreg q[1]; g q[0];", "neither a definition"),
        (TWO + 'include "c.qasm";', "cannot read it as OpenQASM 2"),
        (TWO + "qreg q[65537];", "from 1 to 65536"),
        (TWO + "qreg q[99999999999999999999999];", "cannot read it as OpenQASM 2"),
    ],
    ids=lambda text: text[-30:],
)
def test_bad_programs_are_named(qdp, text, message):
    Path("c.qasm").write_text(text)
    status, _, err = qdp("expect --circuit c.qasm -o z.npy")
    assert (status, err.count("\n")) == (2, 1)
    assert message in err


SAVED = """// Größe: OPENQASM 3.0; gate sx
OPENQASM 2.0;
include "qelib1.inc";
gate pair(theta, phi) a, b { ry(theta / 2) a; cu1(phi^2) a, b; }
qreg data[3];
qreg spare[2];
creg c[3];
reset spare;
h data;
pair(1/2, ln(3)) spare[1], data[0];
barrier data, spare;
rzz(-pi/3) data[1], spare[0];
cswap data[0], data[2], spare[0];
c3x data[0], data[1], data[2], spare[1];
u0(2) data[0];
sx spare[0];
measure data -> c;
"""


@pytest.mark.parametrize(
    "content",
    [
        SAVED.encode(),
        SAVED.replace("\n", "\r\n").encode("utf-8-sig"),
        SAVED.encode("latin-1"),
        SAVED.replace("OPENQASM 2.0;", "").encode(),
    ],
    ids=["plain", "Windows", "Latin-1", "no header"],
)
def test_openqasm_2_as_it_is_saved(state, content):
    expected = Circuit(5).h(0).h(1).h(2).ry(0.25, 4).cp(np.log(3) ** 2, 4, 0).rzz(-np.pi / 3, 1, 3)
    assert_state(state(content), expected.cswap(0, 2, 3).mcx([0, 1, 2], 4).sx(3))


def test_every_gate_that_qiskit_writes_as_openqasm_2(state):
    qc = QuantumCircuit(4)
    for k, gate in enumerate(library.get_standard_gate_name_mapping().values()):
        if isinstance(gate, Gate) and gate.num_qubits:
            qc.u(0.5, 0.1 * k, 1, range(4))
            qc.append(gate.base_class(*[0.3, 0.7, 1.1, -0.4][: len(gate.params)]), range(gate.num_qubits))
    # The format has no global phase.
    assert abs(np.vdot(state(qasm2.dumps(qc)), Statevector(qc).data)) == pytest.approx(1, abs=1e-11)


def test_a_file_s_own_names_come_before_qiskit_s(state):
    Path("folder").mkdir()
    Path("folder/own.inc").write_text("gate sx a { h a; }")
    text = TWO + 'include "own.inc"; gate rzz(t) a, b { cry(t) a, b; } qreg p[2]; sx p[0]; rzz(1) p[0], p[1];'
    assert_state(state(text, name="folder/c.qasm"), Circuit(2).h(0).cry(1, 0, 1))
