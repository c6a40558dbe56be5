"""The feature maps against live Qiskit circuits, and QDP's states as a Statevector."""

import dataclasses
import inspect

import numpy as np
import pytest

import oracle
from qumat_qdp import QdpEngine
from qumat_qdp.feature_maps import RawFeatureVector, ZFeatureMap, ZZFeatureMap

qiskit = pytest.importorskip("qiskit")
library = pytest.importorskip("qiskit.circuit.library")
Statevector = pytest.importorskip("qiskit.quantum_info").Statevector


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def assert_matches(engine, x, method, circuit):
    n = circuit.num_qubits
    expected = [Statevector(circuit.assign_parameters(row)).data for row in x]
    oracle.assert_close(oracle.states(x, n, method), expected, "float64")
    oracle.assert_close(engine.encode(x, n, method), expected, engine.precision)


@pytest.mark.parametrize(("kind", "function"), [(ZFeatureMap, "z_feature_map"), (ZZFeatureMap, "zz_feature_map")])
def test_defaults(kind, function):
    theirs = inspect.signature(getattr(library, function)).parameters
    assert dataclasses.asdict(kind()) == {field.name: theirs[field.name].default for field in dataclasses.fields(kind)}


@pytest.mark.parametrize(("reps", "alpha"), [(1, 2.0), (2, 2.0), (3, -0.7), (4, 0.0)])
@pytest.mark.parametrize("n", [1, 2, 5])
def test_z_feature_map(engine, rng, n, reps, alpha):
    circuit = library.z_feature_map(n, reps=reps, alpha=alpha)
    assert_matches(engine, rng.uniform(-7, 7, (2, n)), ZFeatureMap(reps, alpha), circuit)


@pytest.mark.parametrize("entanglement", ["full", "linear", "reverse_linear", "circular", "pairwise", "sca"])
@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_zz_feature_map(engine, rng, n, entanglement):
    for reps, alpha in (1, 2.0), (2, 2.0), (3, 0.7), (4, -1.0):
        circuit = library.zz_feature_map(n, reps=reps, entanglement=entanglement, alpha=alpha)
        assert_matches(engine, rng.uniform(-7, 7, (2, n)), ZZFeatureMap(reps, entanglement, alpha), circuit)


@pytest.mark.parametrize("pairs", [[], [(3, 0)], [(0, 1), (1, 0), (3, 2), (0, 1)]], ids=str)
def test_zz_feature_map_with_listed_pairs(engine, rng, pairs):
    # Qiskit takes its lists by the number of qubits that a term acts on.
    circuit = library.zz_feature_map(4, entanglement={1: [(k,) for k in range(4)], 2: pairs})
    assert_matches(engine, rng.uniform(-7, 7, (2, 4)), ZZFeatureMap(entanglement=pairs), circuit)


@pytest.mark.parametrize("imaginary", [0, 1j])
@pytest.mark.parametrize("n", [1, 3])
def test_raw_feature_vector(engine, rng, n, imaginary):
    circuit = pytest.importorskip("qiskit_machine_learning.circuit.library").raw_feature_vector(2**n)
    x = rng.standard_normal((2, 2**n)) + imaginary * rng.standard_normal((2, 2**n))
    assert_matches(engine, x, RawFeatureVector(), circuit)


def test_a_complex128_state_is_a_valid_statevector(backend, rng):
    x, ansatz = rng.uniform(0, 6, (3, 5)), library.real_amplitudes(5).assign_parameters(rng.uniform(0, 6, 20))
    states = QdpEngine(precision="float64", backend=backend).encode(x, 5, ZZFeatureMap()).to_numpy()
    for row, state in zip(x, states, strict=True):
        whole = Statevector(library.zz_feature_map(5).assign_parameters(row).compose(ansatz))
        assert Statevector(state).is_valid()
        oracle.assert_close(Statevector(state).evolve(ansatz).data[None], whole.data, "float64")
        qiskit.QuantumCircuit(5).initialize(state)


def test_complex64_is_too_coarse_for_qiskits_norm_check(backend):
    (state,) = QdpEngine(backend=backend).encode([1, 2], 1).to_numpy()
    with pytest.raises(qiskit.QiskitError, match="amplitudes-squared"):
        qiskit.QuantumCircuit(1).initialize(state)
