"""Building, combining, binding, drawing and storing circuits."""

import copy
import inspect
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import oracle as encodings
from circuits import oracle
from circuits.generate import NAMES, random_circuit, random_inputs
from engine.support import run_python
from qumat_qdp import Circuit, InvalidInputError, QdpError, _native, features, weights
from qumat_qdp import feature_maps as maps
from qumat_qdp._circuits.gates import GateMethods

X, W = features(2), weights(2)


def sample():
    """What data/circuit-v2.pickle holds."""
    x, w, t = features(3), weights(2, 2), weights(name="t")
    inner = Circuit(2).pauli_rotation(np.sin(x[1]) * w[1, 0], "Y0 X1").unitary([[0, 1j], [1, 0]], [1]).global_phase(t)
    circuit = Circuit(3, start=maps.ZZFeatureMap(1, "linear"), order="big").rot(0.5, x[0], w[0, 1], 2).mcx([0, 1], 2)
    return circuit.append(inner.inverse(), [2, 0], controls=[1], control_values=[0]), 2 - w[1, 1] / np.exp(x[2])


def test_the_core_s_form():
    inner = Circuit(2).pauli_rotation(W[1], "Z1 I0").unitary([[0, 1j], [1, 0]], 0).inverse()
    circuit = Circuit(3, start="ANGLE").ry(1.5 * np.sin(features(3)[2]), 0).mcp(weights(2, 2, name="a")[1, 0], [2], 1)
    circuit.append(inner, [2, 0], controls=[1], control_values=[0])
    added = {"controls": [[1, False]], "inverted": True}
    assert json.loads(circuit._spec) == {
        "name": "Circuit",
        "num_qubits": 3,
        "big_endian": False,
        "start": "angle",
        "num_features": 3,
        "num_weights": 6,
        "nodes": [
            {"constant": 1.5},
            {"feature": 2},
            {"unary": ["sin", 1]},
            {"binary": ["mul", 0, 2]},
            {"weight": 2},
            {"weight": 5},
        ],
        "gates": [
            {"gate": "ry", "angles": [3], "qubits": [0]},
            {"gate": "mcp", "angles": [4], "qubits": [2, 1]},
            {"gate": "unitary", "angles": [], "qubits": [2], "matrix": [[0, 0], [0, 1], [1, 0], [0, 0]], **added},
            {"gate": "pauli_rotation", "angles": [5], "qubits": [0], "word": "Z", **added},
        ],
    }
    assert (len(circuit), circuit.num_features, circuit.weight_shapes) == (4, 3, {"a": (2, 2), "weights": (2,)})


@pytest.mark.parametrize("name", oracle.GATES)
def test_each_method_records_its_arguments_in_order(name):
    angles, qubits = [0.1, 0.2, 0.3, 0.4][: oracle.num_angles(name)], [2, 0, 1][: oracle.GATES[name][0]]
    circuit = Circuit(3)
    assert getattr(circuit, name)(*angles, *qubits) is circuit
    spec = json.loads(circuit._spec)
    assert spec["gates"] == [{"gate": name, "angles": list(range(len(angles))), "qubits": qubits}]
    assert [node["constant"] for node in spec["nodes"]] == angles


def test_the_random_circuits_use_every_method():
    gates = json.loads(random_circuit(np.random.default_rng(0), 4, 1000)._spec)["gates"]
    assert {gate["gate"] for gate in gates} == set(NAMES) == {name for name in vars(GateMethods) if name[0] != "_"}


@pytest.mark.skipif(not hasattr(_native, "gate_table"), reason="the native module has no table of gates")
def test_the_methods_agree_with_the_core_s_table():
    methods = {}
    for name in oracle.GATES:
        parameters = list(inspect.signature(getattr(Circuit, name)).parameters.values())[1:]
        angles = tuple(parameter.name for parameter in parameters if parameter.annotation is not int)
        methods[name] = angles, len(parameters) - len(angles)
    assert methods == {name: (tuple(angles), num_qubits) for name, angles, num_qubits in _native.gate_table()}


@pytest.mark.parametrize("seed", range(8))
def test_inverse_bind_copy_and_pickle_keep_the_meaning(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 1 + seed % 5, 50, weight_shapes={"b": (2,), "a": (), "c": (1, 3)})
    x, values = random_inputs(rng, circuit, 3)
    bound, undone = circuit.bind(values), circuit.copy().append(circuit.inverse())
    assert (bound.weight_shapes, bound.num_features, len(circuit)) == ({}, 3, 50)
    np.testing.assert_allclose(oracle.states(bound, x), oracle.states(circuit, x, values), atol=1e-13)
    np.testing.assert_allclose(oracle.states(undone, x, values)[:, 0], 1, atol=1e-13)
    pickled = pickle.loads(pickle.dumps(circuit))
    for twin in circuit.copy(), copy.copy(circuit), copy.deepcopy(circuit), pickled, circuit.inverse().inverse():
        assert (twin, twin._spec) == (circuit, circuit._spec)
        assert twin.h(0) != circuit


def test_equal_circuits_need_not_be_built_the_same_way():
    a, b = Circuit(2).rx(X[0] + W[1], 0), Circuit(2).cry(2 * X[1], 1, 0)
    assert a.copy().append(b).inverse() == b.inverse().append(a.inverse())
    assert a.bind([5, 0.25]) == Circuit(2).rx(X[0] + 0.25, 0)
    assert a.copy().append(a) == a.append(a)
    different = [Circuit(2), Circuit(3), Circuit(2, order="big"), Circuit(2, start="angle"), a, b, b.inverse(), "angle"]
    assert [[p == q for q in different] for p in different] == np.eye(8).tolist()
    with pytest.raises(TypeError, match="unhashable"):
        hash(a)


def test_controls_take_in_the_global_phase_and_may_be_open():
    circuit = Circuit(2).h(0).append(Circuit(1).global_phase(0.7), [1], controls=[0])
    assert oracle.expectation(circuit, None, ["Y0"]) == pytest.approx(0.644218, abs=1e-6)
    for values, fires in ([0, 1], True), ([1, 0], False), (None, False):
        circuit = Circuit(3).x(1).append(Circuit(1).x(0), [2], controls=[0, 1], control_values=values)
        assert oracle.expectation(circuit, None, ["Z2"]) == (-1 if fires else 1)


def test_a_shared_weight_and_a_controlled_rotation():
    t = weights()
    assert oracle.expectation(Circuit(1).rx(t, 0).rx(t, 0), weights=0.3) == pytest.approx(0.825336, abs=1e-6)
    assert oracle.expectation(Circuit(2).h(0).cry(t, 0, 1), None, ["X0"], 0.8) == pytest.approx(0.921061, abs=1e-6)


@pytest.mark.parametrize(("angle", "expected"), [(0.5, 0.877583), (2, -0.416147)])
def test_bound_and_unbound_values_agree(angle, expected):
    circuit = Circuit(2).h(0).x(1).cp(weights(), 0, 1)
    for arguments in (circuit, None, ["X0"], angle), (circuit.bind(angle), None, ["X0"]):
        assert oracle.expectation(*arguments) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("start", [*encodings.NATIVE, *(getattr(maps, name)() for name in maps.__all__)], ids=str)
def test_a_start_gives_its_own_state_and_order(start):
    circuit, x = Circuit(3, start=start), encodings.sample(np.random.default_rng(0), 2, 3, start)
    assert circuit.order == ("big" if "Embedding" in str(start) else "little")
    np.testing.assert_array_equal(oracle.states(circuit, x), encodings.states(x, 3, start))


def test_a_start_keeps_its_qubits_or_its_indices_in_the_other_order():
    assert oracle.states(Circuit(2, start="angle", order="big"), [np.pi / 2, 0]).real.argmax() == 2
    assert oracle.states(Circuit(2, start=maps.BasisEmbedding(), order="little"), [1, 0]).real.argmax() == 1
    assert oracle.states(Circuit(2, start="basis", order="big"), [1]).real.argmax() == 1


def test_a_circuit_is_a_start_too():
    first = Circuit(2, start="phase", order="big").ry(X[0], 1)
    assert Circuit(2, start=first).h(0) == Circuit(2, start="phase", order="big").ry(X[0], 1).h(0)
    assert len(first) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.h(3), "gate 1, h: a qubit must be an integer from 0 to 2, got 3"),
        (lambda c: c.h(-1), "gate 1, h: a qubit"),
        (lambda c: c.rx(0, 0.5), "gate 1, rx: a qubit"),
        (lambda c: c.cx(1, 1), "gate 1, cx: qubit 1 is used twice"),
        (lambda c: c.mcx([0, 2], 2), "gate 1, mcx: qubit 2 is used twice"),
        (lambda c: c.u(weights(name="new"), 0.25, np.nan, 0), "gate 1, u: an angle must be finite"),
        (lambda c: c.rx(X[0] * np.inf, 0), "gate 1, rx: an angle must be finite"),
        (lambda c: c.rx(10**400, 0), "gate 1, rx: an angle must be finite"),
        (lambda c: c.rx(1j * X[0], 0), "gate 1, rx: an angle must be a real number"),
        (lambda c: c.rx("0.5", 0), "gate 1, rx: an angle must be a real number"),
        (lambda c: c.rx(X, 0), r"gate 1, rx: .*array of the shape \(2,\)"),
        (lambda c: c.rx(weights(3)[0], 0), r"gate 1, rx: .*both the shapes \(2,\) and \(3,\)"),
        (lambda c: c.rx(X[0] + features(3)[0], 0), r"gate 1, rx: .*features\(2\) and features\(3\)"),
        (lambda c: c.pauli_rotation(1, "XZ"), "gate 1, pauli_rotation: write out the qubits"),
        (lambda c: c.pauli_rotation(1, "X0 Z0"), "gate 1, pauli_rotation: qubit 0 is used twice"),
        (lambda c: c.unitary(np.diag([1, 1.00001]), [0]), "gate 1, unitary: the matrix is not unitary"),
        (lambda c: c.unitary(np.diag([1, np.nan]), [0]), "gate 1, unitary: the matrix is not unitary"),
        (lambda c: c.unitary(np.eye(2), [0, 1]), r"gate 1, unitary: .*shape \(4, 4\)"),
        (lambda c: c.unitary(np.eye(2), range(11)), "gate 1, unitary: .*1 to 10 qubits"),
        (lambda c: c.unitary([X, X], [0]), "gate 1, unitary: .*constant numbers"),
        (lambda c: c.append(Circuit(2), [0]), "2 qubits, but 1"),
        (lambda c: c.append(Circuit(4)), "gate 1, append: a qubit"),
        (lambda c: c.append(Circuit(2), controls=[1]), "qubit 1 is used twice"),
        (lambda c: c.append(Circuit(1), controls=[1, 2], control_values="10"), "must be a list"),
        (lambda c: c.append(Circuit(1), controls=[1, 2], control_values=[1]), "2 controls, but 1"),
        (lambda c: c.append(Circuit(1), controls=[1], control_values=[2]), "control_values"),
        (lambda c: c.append(Circuit(1).rx(X[0], 0).rx(weights(5)[0], 0)), "both the shapes"),
        (lambda c: c.append(Circuit(3, start="angle")), "start cannot be appended"),
        (lambda c: c.append("angle"), "takes a Circuit"),
        (lambda c: c.bind([1.2, 0]), "gate 0, ry: an angle must be finite"),
        (lambda c: Circuit(2, start="angle").inverse(), "start cannot be inverted"),
        (lambda c: Circuit(3, start="angle").rx(X[0], 0), "gate 0, rx: .*angle"),
        (lambda c: Circuit(2, start="angel"), "unknown encoding"),
        (lambda c: Circuit(1, start=maps.ZZFeatureMap()), "at least 2 qubits"),
        (lambda c: Circuit(2, start=c), "must be the same"),
        (lambda c: Circuit(2**16 + 1), "num_qubits"),
        (lambda c: Circuit(2, order="middle"), "order"),
    ],
)
def test_bad_input_is_named_and_leaves_the_circuit_as_it_was(call, message):
    circuit, untouched = (Circuit(3).ry(np.arccos(W[0]), 0) for _ in range(2))
    with pytest.raises(InvalidInputError, match=message):
        call(circuit)
    assert circuit == untouched
    assert circuit.rx(X[0] + 0.25, 1)._spec == untouched.rx(X[0] + 0.25, 1)._spec


def test_the_most_gates_are_taken_and_one_more_is_refused():
    part, circuit = Circuit(1), Circuit(1)
    for _ in range(1000):
        part.h(0)
    for _ in range(1000):
        circuit.append(part)
    for add in lambda: circuit.x(0), lambda: circuit.append(circuit):
        with pytest.raises(InvalidInputError, match=r"gate 1000000, .*at most 1,000,000 gates"):
            add()
    assert str(circuit).endswith("… and 999,000 more")


def test_the_drawing():
    circuit = Circuit(3, start="angle").h(0).ry(np.pi * features(3)[1], 1).cx(0, 2).rzx(W[1], 2, 1).global_phase(0.5)
    circuit.append(Circuit(1).s(0).inverse(), [1], controls=[0, 2], control_values=[0, 1])
    assert str(circuit).splitlines() == [
        "start: angle",
        "0: ─H───────────────╭●──GLOBAL_PHASE(0.5)───╭○───",
        "1: ─RY(3.142*x[1])──┼───╭RZX(weights[1]):1──├S†──",
        "2: ─────────────────╰X──╰RZX(weights[1]):0──╰●───",
    ]


def test_a_stored_circuit_and_formula_open_whole():
    assert pickle.loads((Path(__file__).parents[1] / "data" / "circuit-v2.pickle").read_bytes()) == sample()


def test_pickles_name_only_public_paths_and_have_a_version():
    names = {name for op, name, _ in pickletools.genops(pickle.dumps(sample(), 2)) if op.name == "GLOBAL"}
    ours = {name for name in names if name.startswith("qumat_qdp")}
    assert ours == {"qumat_qdp Circuit", "qumat_qdp features", "qumat_qdp.feature_maps ZZFeatureMap"}
    with pytest.raises(QdpError, match="version 99"):
        Circuit(1).__setstate__(Circuit(1).__getstate__() | {"version": 99})


def test_a_subclass_keeps_its_type_and_attributes():
    class Ring(Circuit):
        def __init__(self, label):
            super().__init__(2)
            self.label = label
            self.crx(W[0], 0, 1)

    for made in Ring("a").copy(), Ring("a").inverse(), Ring("a").bind([1, 2]), copy.deepcopy(Ring("a")):
        assert (type(made), made.label, len(made)) == (Ring, "a", 1)


def test_building_imports_no_other_library():
    program = """
        import pickle, sys
        from qumat_qdp import Circuit, features
        circuit = pickle.loads(pickle.dumps(Circuit(2, start="angle").rx(features(2)[0], 0)))
        str(circuit), circuit._spec, circuit._observable_terms(["Z0"])
        print(sorted({"torch", "qiskit", "pennylane", "sympy"} & set(sys.modules)))
    """
    assert run_python(program) == "[]"


def test_the_core_s_form_is_kept_until_a_change():
    circuit = Circuit(1).h(0)
    spec = circuit._spec
    assert circuit._spec is spec
    assert circuit.x(0)._spec == Circuit(1).h(0).x(0)._spec != spec


def test_compiled_code_reads_the_core_s_form_on_first_use_and_after_each_change():
    torch = pytest.importorskip("torch")

    @torch.compile(fullgraph=True, backend="eager")
    def lengths(x, first, second):
        return x * len(first._spec), x * len(second._spec)

    first, second = Circuit(1).h(0), Circuit(2).rx(X[0], 1)
    for _ in range(3):
        for pair in (first, second), (second, first):
            assert [value.item() for value in lengths(torch.ones(()), *pair)] == [len(item._spec) for item in pair]
        first.x(0)
