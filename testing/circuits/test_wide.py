"""Circuits of more qubits than a state has: building and importing them, and the engine's and torch's calls."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import oracle
import qumat_qdp.torch as qdp
from circuits.cluster import cluster, cluster_z, point
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, QuantumDataLoader, estimate_memory
from qumat_qdp import feature_maps as maps
from qumat_qdp._circuits.importing import swaps
from qumat_qdp._circuits.readouts import expectation_spec

N = 100
X, W = point(N)
CLUSTER = cluster(N)


@pytest.fixture
def exact(backend):
    return QdpEngine(precision="float64", backend=backend)


def assert_close(found, expected, atol=1e-11):
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


def test_the_default_is_z_on_each_qubit(engine):
    assert_close(engine.expectation(X, CLUSTER, weights=W), cluster_z(X, W), 5 * oracle.TOLERANCE[engine.precision])


def test_the_last_of_the_most_qubits(exact):
    last = 2**16 - 1
    circuit = pickle.loads(pickle.dumps(Circuit(last + 1).ry(0.6, last).cx(last, 40_000)))
    assert_close(
        exact.expectation(None, circuit, [f"X40000 X{last}", {"Z40000": 2, "Z7": 1}]),
        [[np.sin(0.6), 2 * np.cos(0.6) + 1]],
    )
    assert_close(exact.probabilities(None, circuit, [last, 3]), [[np.cos(0.3) ** 2, np.sin(0.3) ** 2, 0, 0]])
    assert str(last) in str(circuit)


def test_the_default_observables_take_memory_in_proportion_to_the_qubits():
    peaks = []
    for n in 2_000, 20_000:
        tracemalloc.start()
        expectation_spec(Circuit(n))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 15 * peaks[0]


def test_circuits_that_are_made_from_a_wide_one(exact):
    bound, expected = CLUSTER.bind(W), cluster_z(X, W)
    assert_close(exact.expectation(X, pickle.loads(pickle.dumps(bound))), expected)
    assert_close(exact.expectation(X, bound.copy().append(bound.inverse())), np.ones_like(X))
    assert_close(exact.expectation(X, bound.with_noise(readout=0.1)), 0.8 * expected)
    spread = Circuit(3 * N).append(bound, range(3 * N - 1, 0, -3))
    assert_close(exact.expectation(X, spread)[:, :0:-3], expected)


@pytest.mark.parametrize(
    "method",
    ["angle", maps.AngleEmbedding("X"), maps.ZZFeatureMap(reps=1, entanglement="linear"), maps.IQPEmbedding(1, [])],
    ids=str,
)
def test_a_start_gives_what_it_does_on_a_few_qubits(exact, method):
    states, bit = oracle.states(X[:, 60:63], 3, method).reshape(-1, 2, 2, 2), "rhal,rhbl->rab"
    assert_close(exact.density_matrices(X, Circuit(N, start=method), [61]), np.einsum(bit, states, states.conj()))


def test_a_start_s_pairs_may_name_any_qubit(exact):
    states = oracle.states(X[:, [3, 99]], 2, maps.ZZFeatureMap(reps=2))
    circuit = Circuit(N, start=maps.ZZFeatureMap(reps=2, entanglement=[(3, 99)]))
    assert_close(exact.probabilities(X, circuit, [3, 99]), np.abs(states) ** 2)


@pytest.mark.parametrize("order", ["little", "big"])
def test_a_sample_has_up_to_63_bits(exact, order):
    circuit = Circuit(N, order=order).x(99).x(37).h(50).cx(50, 51)
    places = [62, 0, 13, 14] if order == "little" else [0, 62, 49, 48]
    low = 2 ** places[0] + 2 ** places[1]
    assert {*exact.sample(None, circuit, 60, range(37, N), seed=1)[0].tolist()} == {
        low,
        low + 2 ** places[2] + 2 ** places[3],
    }


def test_explain_says_how_a_wide_circuit_runs(exact):
    assert "light cones" in exact.explain(CLUSTER, rows=256)


BOUND = CLUSTER.bind(W)
STATE = "a state has at most 30 qubits, and the circuit has 100: ask for expectation values"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine: Circuit(2**16 + 1), "from 1 to 65536"),
        (lambda engine: Circuit(31, start="amplitude"), "num_qubits must be from 1 to 30"),
        (lambda engine: engine.encode(X, BOUND), STATE),
        (lambda engine: estimate_memory(BOUND, batch_size=1), STATE),
        (lambda engine: qdp.encode(torch.tensor(X), BOUND), STATE),
        (lambda engine: qdp.StateEncoder(BOUND), STATE),
        (lambda engine: list(QuantumDataLoader(encoding_method=BOUND).source_array(X)), STATE),
        (lambda engine: engine.quantum_fisher(X, CLUSTER, weights=W), "may have 29, got 100"),
        (lambda engine: engine.probabilities(X, BOUND), "at most 30 qubits, got 100: list fewer, or ask for samples"),
        (lambda engine: qdp.QuantumLayer(CLUSTER, probabilities=True), "at most 30 qubits, got 100"),
        (lambda engine: engine.density_matrices(X, BOUND), "at most 15 qubits, got 100"),
        (lambda engine: engine.sample(X, BOUND, 5, range(64)), "at most 63 qubits, got 64"),
        (lambda engine: engine.expectation(X, BOUND, ["Z0", " ".join(f"Z{k}" for k in range(50))]), "observable 1"),
    ],
)
def test_what_is_too_wide_is_refused(call, message):
    with pytest.raises(InvalidInputError, match=message):
        call(QdpEngine(backend="cpu"))


def test_the_loader_gives_the_rows_of_a_wide_circuit():
    loader = QuantumDataLoader(encoding_method=CLUSTER, batch_size=2).device("cpu").dtype("float64").rows_only()
    assert_close(torch.cat(list(loader.source_array(X))), X, 0)


def test_torch_differentiates_maps_and_compiles(backend):
    x, w = (torch.tensor(array, device=backend, requires_grad=True) for array in (X, W))
    layer = pickle.loads(pickle.dumps(qdp.QuantumLayer(CLUSTER, weights=w)))

    def results(function):
        values, direction = function(x, w), (x.detach().cos(), w.detach().sin())
        gradients = torch.autograd.grad((values**2).sum(), (x, w))
        mapped = torch.vmap(function, (None, 0))(x, torch.stack([w, 2 * w]))
        return values, gradients, mapped, torch.func.jvp(function, (x.detach(), w.detach()), direction)[1]

    def ours(x, w):
        return qdp.expectation(x, CLUSTER, weights=w)

    expected = results(lambda x, w: cluster_z(x, w, torch))
    torch.testing.assert_close(results(ours), expected, rtol=0, atol=1e-10)
    for function in torch.compile(ours, fullgraph=True, backend="aot_eager"), lambda x, _: layer(x):
        torch.testing.assert_close(function(x, w), expected[0], rtol=0, atol=1e-11)


def test_compiled_code_refuses_what_is_too_wide():
    word = [" ".join(f"Z{k}" for k in range(40))]
    with pytest.raises(InvalidInputError, match="depends on 41 qubits"):
        torch.compile(lambda x: qdp.expectation(x, BOUND, word), backend="aot_eager")(torch.tensor(X))
    with pytest.raises(InvalidInputError, match=STATE):
        torch.compile(lambda x: qdp.encode(x, BOUND), backend="aot_eager")(torch.tensor(X))


def test_swaps_move_each_source_to_its_target():
    rng = np.random.default_rng(0)
    for count in 1, 5, 12, 12, 12:
        (sources, targets), held = (rng.permutation(12)[:count].tolist() for _ in range(2)), list(range(12))
        for a, b in (gate.qubits for gate in swaps(sources, targets)):
            held[a], held[b] = held[b], held[a]
        assert [held[target] for target in targets] == sources


def test_to_qiskit_and_back_with_qiskit_s_observables(exact):
    info = pytest.importorskip("qiskit.quantum_info")
    qc, z = BOUND.to_qiskit(), cluster_z(X, W)
    observables = [
        info.Pauli("Z" + "I" * 99),
        info.SparsePauliOp.from_sparse_list([("Z", [70], 2), ("ZZ", [90, 2], 1)], N),
        info.SparseObservable.from_sparse_list([("1", [64], 1)], N),
    ]
    expected = np.stack([z[:, 99], 2 * z[:, 70] + z[:, 90] * z[:, 2], (1 - z[:, 64]) / 2], 1)
    assert_close(exact.expectation(X, Circuit.from_qiskit(qc), observables), expected)
    started = Circuit(N, start=maps.ZZFeatureMap(reps=1, entanglement="circular"))
    assert_close(
        *(exact.expectation(X, one, ["X99", "Y0"]) for one in (Circuit.from_qiskit(started.to_qiskit()), started))
    )


def test_an_evolution_s_words_that_do_not_commute_are_found_on_any_qubit(exact):
    qiskit = pytest.importorskip("qiskit")
    terms = [("X", [70], 0.3), ("Z", [70], 0.4), ("X", [6], 0.2), ("XX", [38, 99], 0.1)]
    qc = qiskit.QuantumCircuit(N)
    hamiltonian = qiskit.quantum_info.SparsePauliOp.from_sparse_list(terms, N)
    qc.append(qiskit.circuit.library.PauliEvolutionGate(hamiltonian, 2), range(N))
    expected = [0.8**2 + 0.6**2 * np.cos(2), np.cos(0.8), np.cos(0.4)]
    assert_close(exact.expectation(None, Circuit.from_qiskit(qc), ["Z70", "Z6", "Z99"]), [expected])


def test_qiskit_s_amplitudes_on_a_few_of_many_qubits(exact):
    qiskit, library = pytest.importorskip("qiskit"), pytest.importorskip("qiskit_machine_learning.circuit.library")
    qc = qiskit.QuantumCircuit(N).compose(library.raw_feature_vector(4), [80, 5])
    assert_close(exact.probabilities([[1, 2, 2, 4]], Circuit.from_qiskit(qc), [80, 5]), [[0.04, 0.16, 0.16, 0.64]])


def test_pennylane_s_functions_and_observables(exact):
    qml = pytest.importorskip("pennylane")
    wires = [f"q{k}" for k in range(N)]

    def function(inputs, w):
        qml.AngleEmbedding(inputs, wires, "Y")
        [qml.CZ(wires[k : k + 2]) for k in range(N - 1)]
        qml.AngleEmbedding(w, wires, "Y")
        return [qml.expval(qml.Z(wire)) for wire in wires]

    def amplitudes(inputs):
        qml.AmplitudeEmbedding(inputs, [80, 5], normalize=True)
        return qml.probs([80, 5])

    circuit, z = pickle.loads(pickle.dumps(Circuit.from_pennylane(function, N, {"w": N}))), cluster_z(X, W)
    assert_close(exact.expectation(X, circuit, weights=W), z)
    assert_close(exact.expectation(X, circuit, [qml.Z("q99") @ qml.Z("q1")], weights=W)[:, 0], z[:, 99] * z[:, 1])
    circuit = Circuit.from_pennylane(amplitudes, 4, wires=N)
    assert_close(exact.probabilities([[1, 2, 2, 4]], circuit), [[0.04, 0.16, 0.16, 0.64]])
    assert "state vector of 2 qubits" in exact.explain(circuit)
