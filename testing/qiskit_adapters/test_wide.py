"""The primitives and the networks on circuits that were transpiled for 127 qubits, or that use so many."""

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import ParameterVector
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector

from circuits.cluster import cluster, cluster_z, point
from qiskit_adapters.support import assert_close, differences, model, random
from qumat_qdp import InvalidInputError
from qumat_qdp.qiskit import Estimator, EstimatorQNN, Sampler, SamplerQNN

N = 127
X, W = point(N)
CLUSTER, SMALL = cluster(N).to_qiskit(), model(4)
PARTS = {"input_params": CLUSTER.parameters[:N], "weight_params": CLUSTER.parameters[N:], "input_gradients": True}


def z_of(*qubits):
    return SparsePauliOp.from_sparse_list([("Z" * len(qubits), qubits, 1)], N)


def placed(qc):
    line = [[k, k + 1] for k in range(N - 1)]
    options = {"basis_gates": ["rz", "sx", "x", "cx"], "initial_layout": [101, 100, 98, 99], "seed_transpiler": 1}
    return transpile(qc, coupling_map=line, optimization_level=1, **options)


def pairs(angles):
    """Each two neighbours always agree. The last qubit is 1."""
    qc = QuantumCircuit(N)
    for k in range(N // 2):
        qc.ry(angles[k], 2 * k), qc.cx(2 * k, 2 * k + 1)
    qc.x(N - 1)
    return qc


def test_a_transpiled_circuit_has_its_original_s_values_and_shots(backend):
    qc, observable, values = SMALL["circuit"], SparsePauliOp(["XYIZ", "IZZI"], [0.5, 2]), random(2, 12)
    wide = placed(qc)
    found = Estimator(backend=backend).run([(wide, observable.apply_layout(wide.layout), values)]).result()[0].data.evs
    assert_close(found, StatevectorEstimator().run([(qc, observable, values)]).result()[0].data.evs)
    expected, sampler = Statevector(qc.assign_parameters(values[0])).probabilities(), Sampler(8000, 1, backend=backend)
    before, after = sampler.run(
        [(placed(qc.measure_all(False)), values[0]), (wide.measure_all(False), values[0])]
    ).result()
    assert after.data.meas.num_bits == N
    for bits in before.data.meas, after.data.meas.slice_bits(wide.layout.final_index_layout()):
        assert_close(np.bincount(bits.array[:, 0], minlength=16) / 8000, expected, 0.025)


@pytest.mark.parametrize("network", [EstimatorQNN, SamplerQNN])
def test_a_transpiled_network_has_its_original_s_jacobian(backend, network):
    primitive = (
        {"estimator": Estimator(backend=backend)} if network is EstimatorQNN else {"sampler": Sampler(backend=backend)}
    )
    wide, small = (
        network(**SMALL | {"circuit": qc}, **primitive) for qc in (placed(SMALL["circuit"]), SMALL["circuit"])
    )
    x, w = random(2, 4), random(8)
    assert_close(wide.forward(x, w), small.forward(x, w))
    assert_close(wide.backward(x, w)[1], differences(lambda w: small.forward(x, w), w), 1e-8)


def test_the_estimator_on_all_the_qubits(backend):
    sets, z = np.hstack([X, np.tile(W, (len(X), 1))]), cluster_z(X, W)
    projector = SparseObservable.from_sparse_list([("01", [3, 120], 1)], N)
    observables = [[z_of(k)] for k in range(N)] + [[projector]]
    found = Estimator(backend=backend).run([(CLUSTER, observables, sets)]).result()[0].data.evs
    assert_close(found, [*z.T, (1 + z[:, 3]) * (1 - z[:, 120]) / 4])
    with pytest.raises(InvalidInputError, match=r"pub 0: .*depends on 127 qubits"):
        Estimator(backend=backend).run([(CLUSTER, "Z" * N, sets)])


def test_the_networks_on_all_the_qubits(backend):
    chosen, measured = [0, 64, 126], CLUSTER.copy()
    measured.add_register(ClassicalRegister(1)), measured.measure(64, 0)
    by_words = EstimatorQNN(
        circuit=CLUSTER, **PARTS, observables=[*map(z_of, chosen)], estimator=Estimator(backend=backend)
    )
    by_bits = SamplerQNN(circuit=measured, **PARTS, sampler=Sampler(backend=backend), interpret=int, output_shape=2)
    slopes = differences(lambda v: cluster_z(v[None, :N], v[N:])[:, chosen], np.r_[X[0], W])
    assert_close(by_words.forward(X, W), cluster_z(X, W)[:, chosen])
    assert_close(np.dstack(by_words.backward(X[0], W)), slopes, 1e-8)
    assert_close(by_bits.forward(X, W) @ [1, -1], cluster_z(X, W)[:, 64])
    assert_close(np.dstack(by_bits.backward(X[0], W))[:, 0], slopes[:, 1] / 2, 1e-8)


def test_the_sampler_measures_any_number_of_bits_into_its_registers(backend):
    angles, low, high = np.linspace(0, np.pi, N // 2), ClassicalRegister(70, "low"), ClassicalRegister(58, "high")
    qc = QuantumCircuit(QuantumRegister(N), low, high).compose(pairs(angles))
    qc.measure(range(70), low), qc.measure(range(N - 1, 69, -1), high[:57])
    data = Sampler(2000, 1, backend=backend).run([qc]).result()[0].data
    bits = np.hstack([data.low.to_bool_array("little"), data.high.to_bool_array("little")[:, ::-1]])
    assert not bits[:, 70].any()
    bits = np.delete(bits, 70, 1)
    assert bits[:, -1].all()
    assert (bits[:, :-1:2] == bits[:, 1::2]).all()
    assert_close(bits[:, 1::2].mean(0), np.sin(angles / 2) ** 2, 0.05)
    with pytest.raises(InvalidInputError, match="at most 30 measurements, got 127"):
        Sampler(None, backend=backend).run([qc])


@pytest.mark.parametrize("count", [31, 63, 64, 130])
def test_the_sampler_measures_a_long_chain_of_bits_that_depend_on_each_other(backend, count):
    """Each bit is drawn with a chance that the one before sets."""
    qc, chances = QuantumCircuit(1, count), np.array([0.2, 0.9])
    rare, common = 2 * np.arcsin(chances**0.5)
    for k in range(count):
        qc.reset(0), qc.ry(rare, 0)
        if k:
            with qc.if_test((k - 1, 1)):
                qc.ry(common - rare, 0)
        qc.measure(0, k)
    bits = Sampler(4000, 1, backend=backend).run([qc]).result()[0].data.c.to_bool_array("little")
    assert bits.shape == (4000, count)
    assert_close(bits[:, 0].mean(), chances[0], 0.04)
    for before, chance in enumerate(chances):
        follows = bits[:, :-1] == before
        assert_close((bits[:, 1:] & follows).sum(0) / follows.sum(0), np.full(count - 1, chance), 0.06)


def test_a_network_interprets_the_shots_of_many_bits(backend):
    w = ParameterVector("w", 2)
    parts = {"circuit": pairs([w[0], *[1.0] * 61, w[1]]), "weight_params": w, "output_shape": 2}
    parts["interpret"] = lambda outcome: (outcome ^ outcome >> 125) & 1
    network, at = SamplerQNN(**parts, sampler=Sampler(1500, 1, backend=backend)), np.array([0.9, 2.1])

    def expected(w):
        return 0.5 + np.cos(w).prod() * np.array([[0.5, -0.5]])

    assert_close(network.forward(None, at), expected(at), 0.05)
    assert_close(network.backward(None, at)[1], differences(expected, at), 0.05)
    with pytest.raises(InvalidInputError, match="give the sampler shots"):
        SamplerQNN(**parts, sampler=Sampler(backend=backend))


def test_noise_on_all_the_qubits(backend):
    errors = pytest.importorskip("qiskit_aer.noise")
    noise, angles = errors.NoiseModel(), np.linspace(0, np.pi, N // 2)
    noise.add_all_qubit_quantum_error(errors.depolarizing_error(0.2, 2), "cx")
    noise.add_all_qubit_readout_error([[0.95, 0.05], [0.05, 0.95]])
    qc, expected = pairs(angles), 0.9 * np.r_[np.repeat(0.8 * np.cos(angles), 2), -1]
    assert_close(
        Estimator(noise=noise, backend=backend).run([(qc, [*map(z_of, range(N))])]).result()[0].data.evs, expected
    )
    shots = Sampler(4000, 1, noise=noise, backend=backend).run([qc.measure_all(False)]).result()[0].data.meas
    signs = 1 - 2 * shots.to_bool_array("little")
    assert_close(signs.mean(0), expected, 0.07)
    assert_close((signs[:, :-1:2] * signs[:, 1::2]).mean(), 0.8 * 0.9**2, 0.01)
