"""Importing from Qiskit and exporting to it, against its `Statevector` and with the global phase."""

import io

import numpy as np
import pytest

import oracle as encodings
from circuits import oracle
from circuits.generate import FORMULAS, random_circuit, random_inputs, random_unitary
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, weights
from qumat_qdp import feature_maps as maps

pytest.importorskip("qiskit")

from qiskit import QuantumCircuit, qpy, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector, library
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector, random_clifford

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")

STANDARD = {name: gate for name, gate in library.get_standard_gate_name_mapping().items() if isinstance(gate, Gate)}
A, B, C = Parameter("a"), Parameter("b"), Parameter("c")
RNG = np.random.default_rng(0)


def scrambled(op, extra=1):
    """The operation on shuffled qubits of an entangled state, so that any wrong entry of its matrix shows."""
    rng = np.random.default_rng(1)
    qc = QuantumCircuit(op.num_qubits + extra)
    for layer in range(2):
        for k in range(qc.num_qubits):
            qc.u(*rng.uniform(0.3, 2.8, 3), k)
            if k and not layer:
                qc.cx(k - 1, k)
    qubits = rng.permutation(qc.num_qubits)[: op.num_qubits].tolist()
    return qc.compose(op, qubits)


def run(circuit, x=None, values=None):
    """The core's states, where the oracle lacks an operation."""
    return QdpEngine(precision="float64", backend="cpu").encode(x, circuit, weights=values).to_numpy()


def assert_imported(qc, states=oracle.states):
    x = np.random.default_rng(2).uniform(0.1, 0.9, (2, qc.num_parameters))
    expected = [Statevector(qc.assign_parameters(row)).data for row in x]
    np.testing.assert_allclose(states(Circuit.from_qiskit(qc), x), expected, rtol=0, atol=1e-12)


def assert_exported(circuit, x, values=None, states=oracle.states):
    qc, n = circuit.to_qiskit(), circuit.num_qubits
    for row, expected in zip([None] if x is None else x, states(circuit, x, values), strict=True):
        blocks = {"features": row, **(values or {})}
        state = Statevector(qc.assign_parameters({p: np.ravel(blocks[p.vector.name])[p.index] for p in qc.parameters}))
        assert state.num_qubits == n
        np.testing.assert_allclose(
            (state.reverse_qargs() if circuit.order == "big" else state).data, expected, atol=1e-10
        )


def block():
    qc = QuantumCircuit(2, global_phase=A / 3 + 0.2)
    qc.h(0), qc.cry(A * B, 0, 1), qc.t(1)
    return qc.to_gate()


@pytest.mark.parametrize("name", sorted(oracle.GATES.keys() - {"rot"}))
def test_the_oracle_has_qiskit_s_matrix(name):
    angles = [0.3, 0.7, 1.1, -0.4][: oracle.num_angles(name)]
    np.testing.assert_allclose(
        oracle.GATES[name][1](*angles), STANDARD[name].base_class(*angles).to_matrix(), atol=1e-15
    )


@pytest.mark.parametrize("name", STANDARD)
def test_each_standard_gate_plain_inverted_and_controlled(name):
    gate = STANDARD[name]
    assert_imported(scrambled(gate))
    bound = gate.base_class(*[0.3, 0.7, 1.1, -0.4][: len(gate.params)])
    for annotated in False, True:
        assert_imported(scrambled(bound.inverse(annotated=annotated)))
        assert_imported(scrambled(bound.control(2, ctrl_state="01", annotated=annotated)))
    assert_imported(scrambled(gate.control(1, ctrl_state=0, annotated=False)))


LIBRARY = {
    "zz_feature_map": lambda: library.zz_feature_map(3, entanglement="sca"),
    "pauli_feature_map": lambda: library.pauli_feature_map(3, paulis=["Y", "XZ", "ZYX"]),
    "real_amplitudes": lambda: library.real_amplitudes(4, insert_barriers=True),
    "efficient_su2": lambda: library.efficient_su2(3, entanglement="circular"),
    "excitation_preserving": lambda: library.excitation_preserving(3, mode="fsim", reps=1),
    "qaoa_ansatz": lambda: library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ", "III"], [1, -0.5, 0.3]), reps=2),
    "ZZFeatureMap": lambda: library.ZZFeatureMap(3),
    "TwoLocal": lambda: library.TwoLocal(3, "ry", "crx", reps=1),
    "qft": lambda: library.QFTGate(5),
    "grover": lambda: library.grover_operator(QuantumCircuit(3).compose(library.CCZGate())),
    "permutation": lambda: library.PermutationGate([2, 4, 3, 0, 1]),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(8))),
    "state": lambda: library.StatePreparation([1, 2j, -3, 4], normalize=True),
    "ucry": lambda: library.UCRYGate([0.1, 0.5, 0.9, 1.7]),
    "mcx": lambda: library.MCXGate(5, ctrl_state=11),
    "mcx with ancillas": lambda: library.MCXVChain(3),
    "mcp": lambda: library.MCPhaseGate(A, 3),
    "mcmt": lambda: library.MCMTGate(library.RYGate(0.4), 2, 2),
    "open cu": lambda: library.CUGate(A, B, C, A + B, ctrl_state=0),
    "unitary": lambda: library.UnitaryGate(random_unitary(RNG, 3)),
    "controlled unitary": lambda: library.UnitaryGate(random_unitary(RNG, 2)).control(1, annotated=True),
    "pauli": lambda: library.PauliGate("XYZ"),
    "evolution": lambda: library.PauliEvolutionGate(SparsePauliOp(["XX", "YY", "II"], [1, 0.5, 2]), A),
    "block": block,
    "controlled block": lambda: block().control(2, ctrl_state=1, annotated=False),
    "annotated block": lambda: block().control(1, annotated=True).inverse(annotated=True).power(-3, annotated=True),
    "root": lambda: library.SwapGate().power(0.3, annotated=True),
    "a gate named h": lambda: QuantumCircuit(1, name="h").compose(library.TGate()).to_gate(),
}


@pytest.mark.parametrize("name", LIBRARY)
@pytest.mark.filterwarnings("error::UserWarning")
def test_library_circuits(name):
    assert_imported(scrambled(LIBRARY[name]()))


@pytest.mark.parametrize("name", ["open cu", "mcp", "evolution", "controlled block"])
def test_a_circuit_that_was_bound_or_stored(name):
    qc = scrambled(LIBRARY[name]()).compose(library.RYGate(A).control(2, ctrl_state=2, annotated=False))
    assert_imported(qc)
    assert_imported(qc.assign_parameters({A: 0.4}))
    file = io.BytesIO()
    qpy.dump(qc, file)
    assert_imported(qpy.load(io.BytesIO(file.getvalue()))[0])


def test_a_clifford_and_a_wide_matrix():
    qc = QuantumCircuit(9)
    qc.unitary(random_unitary(RNG, 9), RNG.permutation(9).tolist())
    assert len(Circuit.from_qiskit(qc)) == 1
    qc.append(random_clifford(3, seed=1), [4, 0, 2])
    qc.unitary(random_unitary(RNG, 5), [3, 1, 0, 2, 4])
    assert_imported(qc)


@pytest.mark.parametrize(
    "angle",
    [
        A / (-(B * C)),
        2 - A,
        2 / A - (B - C),
        2**A + A**B - (A + B) ** 2,
        (np.pi - A) * (np.pi - B) / 3,
        (A - B).sign() * (C - 1).abs(),
        A.sin() + B.cos() * C.tan(),
        A.arcsin() - B.arccos() / C.arctan(),
        (A.exp() + B).log().conjugate(),
        (A * B).exp().abs(),
        A.cos().exp().abs(),
        ((A - 1) ** 2) ** 0.5,
        A - A + B,
        (A + 0.123456789012345678 * B).bind({B: 1e-3}),
        (A + 1).bind({A: 2}),
    ],
    ids=str,
)
def test_parameter_expressions(angle):
    qc = scrambled(library.RYGate(angle))
    qc.global_phase = angle
    assert_imported(qc)


def test_the_parameter_that_is_left_when_others_cancel():
    for _ in range(20):  # Qiskit holds an expression's parameters in a random order.
        a, b = Parameter("a"), Parameter("b")
        qc = QuantumCircuit(1).compose(library.RYGate(a - a + b))
        assert oracle.expectation(Circuit.from_qiskit(qc), [0.3, 1.1]) == pytest.approx(np.cos(1.1))


def test_parameters_keep_the_circuit_s_order_and_are_not_sorted_as_text():
    x, qc = ParameterVector("x", 11), QuantumCircuit(2)
    for k in range(11):
        qc.ry(x[k], int(k != 2))
    assert oracle.expectation(Circuit.from_qiskit(qc), np.arange(11) / 10, ["Z0"]) == pytest.approx(0.980067, abs=1e-6)


def test_features_and_weights_are_told_apart_by_the_arguments():
    x, w, qc = Parameter("x"), Parameter("w"), QuantumCircuit(1)
    qc.ry(x, 0), qc.rz(w, 0)
    for lists in {"features": [x]}, {"weights": [w]}, {"features": x, "weights": [w]}:
        circuit = Circuit.from_qiskit(qc, **lists)
        assert circuit == Circuit(1).ry(features(1)[0], 0).rz(weights(1)[0], 0)
        assert oracle.expectation(circuit, [0.3], ["X0"], [1.1]) == pytest.approx(0.134047, abs=1e-6)
    assert Circuit.from_qiskit(qc) == Circuit(1).ry(features(2)[1], 0).rz(features(2)[0], 0)
    assert Circuit.from_qiskit(qc, [x, A, w]) == Circuit(1).ry(features(3)[0], 0).rz(features(3)[2], 0)
    for lists, message in [
        (([x], []), "w is in neither"),
        (([x], [x, w]), "x is listed twice"),
        (([Parameter("x")], None), "x is not the circuit's"),
        ((["x"], None), "list of Qiskit Parameters"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            Circuit.from_qiskit(qc, *lists)


def test_a_controlled_block_keeps_its_global_phase():
    qc = QuantumCircuit(2)
    qc.h(0), qc.append(QuantumCircuit(1, global_phase=0.7).to_gate().control(1, annotated=False), [0, 1])
    assert oracle.expectation(Circuit.from_qiskit(qc), None, ["Y0"]) == pytest.approx(0.644218, abs=1e-6)


def test_open_controls_and_a_matrix_s_bits_are_read_from_the_right():
    qc = QuantumCircuit(3)
    qc.x(1), qc.mcx([0, 1], 2, ctrl_state="10")
    assert oracle.expectation(Circuit.from_qiskit(qc), None, ["Z2"]) == -1
    qc = QuantumCircuit(2)
    qc.x(0), qc.unitary(np.eye(4)[[0, 1, 3, 2]], [0, 1])
    assert oracle.expectation(Circuit.from_qiskit(qc), None, ["Z1"]) == 1


def test_barriers_and_final_measurements_are_dropped():
    qc = QuantumCircuit(3, 2)
    qc.h(0), qc.measure(1, 1), qc.x(2), qc.delay(5, 0), qc.measure(2, 0), qc.measure_all()
    assert Circuit.from_qiskit(qc) == Circuit(3).h(0).x(2)


def test_loops_are_unrolled():
    qc, flat = QuantumCircuit(3), QuantumCircuit(3)
    with qc.for_loop(range(3, 0, -1)) as i:
        qc.ry(A * i, 2)
        with qc.for_loop((2, 5)) as j:
            qc.crx(i + j, 2, 0)
        with qc.for_loop(range(2)):
            qc.sx(1)
    for i in 3, 2, 1:
        flat.ry(0.3 * i, 2), flat.crx(i + 2, 2, 0), flat.crx(i + 5, 2, 0), flat.x(1)
    np.testing.assert_allclose(oracle.states(Circuit.from_qiskit(qc), [[0.3]])[0], Statevector(flat).data, atol=1e-12)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda qc: qc.for_loop(range(10**9), None, QuantumCircuit(1), [1], []), "at most 1,000,000 gates"),
        (lambda qc: qc.append(Gate("opaque", 1, []), [0]), "gate 1, opaque: .*neither a definition"),
        (lambda qc: qc.rv(A, B, C, 0), "gate 1, rv: .*unbound parameters"),
        (lambda qc: qc.rx(1j * A, 0), "gate 1, rx: .*real"),
        (lambda qc: qc.rx(np.inf, 0), "gate 1, rx: .*finite"),
    ],
)
def test_what_cannot_be_read_is_refused(add, message):
    qc = QuantumCircuit(2, 1)
    qc.h(0), add(qc)
    with pytest.raises(InvalidInputError, match=message):
        Circuit.from_qiskit(qc)


@pytest.mark.parametrize("qubits", [[0, 1, 2], [2, 0, 1], [2, 0]])
def test_raw_feature_vector_is_a_start(qubits):
    raw = pytest.importorskip("qiskit_machine_learning.circuit.library").raw_feature_vector(2 ** len(qubits))
    qc = QuantumCircuit(3).compose(raw, qubits).compose(library.real_amplitudes(3))
    circuit, x, w = Circuit.from_qiskit(qc, raw.parameters), RNG.normal(size=raw.num_parameters), RNG.normal(size=12)
    bound = qc.assign_parameters([*x, *w])
    for imported, inputs in (circuit, (x, w)), (Circuit.from_qiskit(bound), ()):
        np.testing.assert_allclose(run(imported, *inputs)[0], Statevector(bound).data, atol=1e-12)
    assert circuit.start == (maps.RawFeatureVector() if len(qubits) == 3 else "amplitude")
    assert_imported(qc, run)
    with pytest.raises(InvalidInputError, match="before all gates"):
        Circuit.from_qiskit(scrambled(raw))


def test_states_are_prepared_on_any_untouched_qubits():
    raw = pytest.importorskip("qiskit_machine_learning.circuit.library").raw_feature_vector
    x, qc = ParameterVector("x", 4), QuantumCircuit(9)
    qc.ry(x[0], 0), qc.compose(raw(4).assign_parameters(x), [4, 2], inplace=True), qc.cx(0, 2)
    qc.compose(raw(4).assign_parameters([x[3] * x[1], 0.5j, x[0], -1]), [1, 3], inplace=True)
    qc.initialize([0.6, 0.8j], 5), qc.prepare_state([1, 2j, -3, 4], [7, 6], normalize=True)
    qc.append(library.StatePreparation([0.8, -0.6j]).control(1, annotated=True), [6, 8])
    assert [gate[0] for gate in Circuit.from_qiskit(qc)._builder.core.gates()].count("prepare") == 5
    assert_imported(qc, run)


def test_prepared_states_and_matrices_are_exported():
    pytest.importorskip("qiskit_machine_learning")
    x, w = features(5), weights(2, 2)
    circuit = (
        Circuit(9).prepare(x[1:4], [2, 0]).prepare(w, [1]).prepare([x[0] * w[1, 0], 2], [3]).prepare([3, 0, 4j], [5, 4])
    )
    circuit.append(Circuit(1).prepare([1, 1j], [0]), [6], controls=[0]).unitary(random_unitary(RNG, 5), [8, 0, 3, 7, 1])
    assert_exported(circuit, RNG.normal(size=(2, 5)), {"weights": RNG.normal(size=(2, 2))}, run)
    for circuit, message in [
        (Circuit(1).unitary(weights(2, 2, 2), [0]), "gate 0, unitary: Qiskit's matrices take no parameters"),
        (Circuit(2).append(Circuit(1).prepare(x[:2], [0]), controls=[1]), "gate 0, prepare: Qiskit cannot control"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            circuit.to_qiskit()


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_go_to_qiskit_and_back(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 1 + seed % 6, 60, order="big" if seed % 4 == 3 else "little")
    x, values = random_inputs(rng, circuit, 2)
    assert_exported(circuit, x, values)
    if circuit.order == "little":
        qc = circuit.to_qiskit()
        vectors = {p.vector.name: p.vector for p in qc.parameters}
        back = Circuit.from_qiskit(qc, vectors["features"], vectors["weights"])
        expected = oracle.states(circuit, x, values)
        np.testing.assert_allclose(oracle.states(back, x, values["weights"].ravel()), expected, atol=1e-10)


def test_an_exported_circuit_can_be_drawn_stored_and_transpiled():
    rng = np.random.default_rng(1)
    circuit = random_circuit(rng, 4, 150).append(Circuit(1).global_phase(0.4), controls=[1, 3], control_values=[1, 0])
    circuit = Circuit(4).append(circuit)
    qc, file = circuit.to_qiskit(), io.BytesIO()
    assert "features[0]" in str(qc.draw(fold=-1))
    qpy.dump(qc, file)
    stored = qpy.load(io.BytesIO(file.getvalue()))[0]
    native = transpile(stored, basis_gates=["rz", "sx", "cx"], optimization_level=0)
    x, values = random_inputs(rng, circuit, 1)
    state = Statevector(native.assign_parameters([*x[0], *values["weights"].ravel()]))
    np.testing.assert_allclose(state.data, oracle.states(circuit, x, values)[0], atol=1e-7)


def test_every_function_is_exported():
    x, circuit = features(2), Circuit(1)
    for formula in FORMULAS:
        circuit.ry(formula(*x), 0).t(0)
    assert_exported(circuit, RNG.normal(size=(4, 2)))
    assert_exported(Circuit(1).ry(np.tanh(x[0]), 0), [[1000, 0], [-1000, 0], [0, 0]])


def test_a_tiny_factor_is_exported():
    x = features(2)
    assert_exported(
        Circuit(1).ry(1e-15 * x[0] + x[1] * -1e-34, 0).rx(x[0] / 1e17, 0), [[5e14, 3e33], [-7e14, 0], [1, -1e34]]
    )


def test_weights_named_features_stay_apart_from_the_row():
    qc = Circuit(1).rx(features(1)[0], 0).ry(weights(1, name="features")[0], 0).to_qiskit()
    assert [item.params[0].name for item in qc.data] == ["features_[0]", "features[0]"]


STARTS = [
    *(name for name in encodings.NATIVE if name != "basis"),
    *(maps.AngleEmbedding(axis) for axis in "XYZ"),
    maps.AmplitudeEmbedding(),
    maps.BasisEmbedding(),
    maps.IQPEmbedding(2),
    maps.IQPEmbedding(pattern=[(2, 0)]),
    maps.ZFeatureMap(3, 0.7),
    maps.ZZFeatureMap(2, "sca", 1.5),
    maps.ZZFeatureMap(entanglement=[(2, 0), (0, 1), (0, 1)]),
    maps.ZZFeatureMap(entanglement=[]),
    maps.RawFeatureVector(),
]


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("start", STARTS, ids=str)
def test_a_start_is_exported_as_its_gates(start, order):
    pytest.importorskip("qiskit_machine_learning")
    assert_exported(Circuit(3, start=start, order=order).cry(0.4, 0, 1), encodings.sample(RNG, 2, 3, start))


def test_a_short_row_is_padded_and_an_index_is_refused():
    pytest.importorskip("qiskit_machine_learning")
    for start in "amplitude", maps.AmplitudeEmbedding(pad_with=0.5):
        assert_exported(Circuit(2, start=start).rx(features(3)[1], 0), [[1.0, 2.0, 3.0]])
    with pytest.raises(InvalidInputError, match="from an index"):
        Circuit(2, start="basis").to_qiskit()


def test_observables_have_qubit_0_on_the_right():
    circuit = Circuit(2).ry(0.4, 0).ry(1.1, 1)
    sums = SparsePauliOp(["YI", "II", "YI"], [0.5 + 1j, 2, 1 - 1j])
    assert circuit._observable_terms([Pauli("XZ"), Pauli("-IY"), sums]) == circuit._observable_terms(
        ["Z0 X1", {"Y0": -1}, {"Y1": 1.5, "I": 2}]
    )
    assert oracle.expectation(circuit, None, ["Z0 X1"]) == pytest.approx(0.820856, abs=1e-6)
    for observables, message in [
        ([Pauli("Z")], "observable 0: it is 1 qubits wide"),
        ([Pauli("iZZ")], "complex coefficient"),
        ([SparsePauliOp(["ZZ"], np.array([A]))], "constant real number"),
        (sums, "must be a list"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            circuit._observable_terms(observables)
