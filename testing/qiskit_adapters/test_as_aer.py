"""The primitives in the place of Aer's, and the networks and the kernel with their primitive's noise."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("qiskit_aer")
pytest.importorskip("qiskit_machine_learning")

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, library
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer import noise as errors
from qiskit_aer.primitives import EstimatorV2, SamplerV2
from qiskit_machine_learning import gradients
from qiskit_machine_learning.kernels import FidelityQuantumKernel, TrainableFidelityQuantumKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute

from qiskit_adapters.support import assert_close, assert_drawn_from, differences, model, random
from qiskit_adapters.test_noise_models import READOUT, by_aer, flip, model_of
from qumat_qdp import InvalidInputError
from qumat_qdp.qiskit import Estimator, EstimatorQNN, QuantumKernel, Sampler, SamplerQNN, _jacobians

NOISE = model_of((errors.depolarizing_error(0.1, 2), "cx"), (errors.thermal_relaxation_error(50, 70, 9), ["ry", "h"]))
OPTIONS = {"backend_options": {"noise_model": NOISE, "method": "density_matrix", "max_parallel_threads": 1}}
QC, X, W = model()["circuit"], random(3, 2), random(4)
SUM = SparsePauliOp(["XY", "ZI", "II"], [0.5, 2, 1])


def evs(estimator, *pub):
    return estimator.run([pub]).result()[0].data.evs


def test_the_estimator_takes_aer_s_options(backend):
    pubs = [(QC, [[SUM], ["ZX"]], random(3, 6)), (QC, SUM, random(6), 0.1)]
    options = OPTIONS | {"run_options": {"seed_simulator": 4}}
    ours = Estimator(options=options, backend=backend)
    for our, their in zip(*(one.run(pubs).result() for one in (ours, EstimatorV2(options=options))), strict=True):
        assert_close(our.data.evs, their.data.evs, 1e-9), assert_close(our.data.stds, their.data.stds)
    ours.options.default_precision, ours.options.run_options = 0.25, {"noise_model": model_of()}
    assert_close(ours.run(pubs[:1]).result()[0].data.stds, np.full((2, 3), 0.25))
    assert_close(evs(ours, *pubs[0], 0), evs(Estimator(), *pubs[0]))
    single = Estimator(options={"backend_options": {"precision": "single", "device": "CPU"}})
    assert (single._engine.precision, single._engine.backend) == ("float32", "cpu")


def test_the_sampler_of_a_backend_has_aer_s_distribution(backend):
    device = GenericBackendV2(3, coupling_map=[[0, 1], [1, 2]], seed=3)
    device.target["measure"][1,].error, device.target["cx"][0, 1].error = 0.2, 0.15
    pub = transpile(QC.measure_all(False), device, initial_layout=[1, 0], seed_transpiler=1), random(2, 6)
    exact = Sampler.from_backend(device, default_shots=None, backend=backend).run([pub]).result()[0].data.meas
    for sampler in [
        SamplerV2.from_backend(device, default_shots=5000, seed=1),
        Sampler.from_backend(device, default_shots=5000, seed=1, backend=backend),
        Sampler.from_backend(backend=AerSimulator.from_backend(device, seed_simulator=2), default_shots=5000),
        Sampler(5000, 1, noise=device, trajectories=5000, backend=backend),
    ]:
        bits = sampler.run([pub]).result()[0].data.meas
        assert_drawn_from(bits.get_counts(1), exact.get_probabilities(1))
        assert sampler.run([pub]).result()[0].data.meas == bits


def test_a_small_circuit_on_a_wide_backend(backend):
    device = GenericBackendV2(27, coupling_map=[[k, k + 1] for k in range(26)], seed=1)
    placed = transpile(QC.measure_all(False), device, initial_layout=[25, 26], seed_transpiler=1)
    values, flips = random(6), [device.target["measure"][k,].error for k in (25, 26)]
    observable, model = Pauli("ZZ").apply_layout(placed.layout), errors.NoiseModel.from_backend(device)
    aer = AerSimulator(noise_model=model, method="density_matrix", n_qubits=27)
    bare = placed.remove_final_measurements(False)
    bare.save_expectation_value(Pauli("ZZ"), [25, 26])
    ideal_readout = aer.run(bare.assign_parameters(values)).result().data()["expectation_value"]
    expected = ideal_readout * (1 - 2 * flips[0]) * (1 - 2 * flips[1])
    assert_close(evs(Estimator.from_backend(device, backend=backend), placed, observable, values), expected, 1e-9)
    network = SamplerQNN(
        circuit=placed, weight_params=list(QC.parameters), sampler=Sampler(noise=device, backend=backend)
    )
    assert_close(network.forward(None, values) @ [1, -1, -1, 1], expected, 1e-9)


def test_the_idle_qubits_of_a_backend_that_is_too_wide_are_left_out(backend):
    def placed(width, places):
        qc = QuantumCircuit(width, 3)
        qc.delay(100, range(width)), qc.compose(QC, places[:2], inplace=True), qc.ry(0.9, places[2])
        qc.measure(places[1], 2)
        with qc.if_test((2, 1)):
            qc.x(places[0])
        qc.measure(places[:2], [0, 1])
        model = model_of(
            (errors.amplitude_damping_error(0.1, 0.6), "delay"),
            (flip(0.2), "x", places[:1]),
            (flip(0.1), "ry", places[2:3]),
        )
        model.add_readout_error(READOUT, places[3:])
        words = [("ZZ", places[:2], 1), ("X", places[2:3], 2), ("Z", places[3:], 3)]
        observables = [SparsePauliOp.from_sparse_list([word], width) for word in words]
        estimator, sampler = Estimator(noise=model, backend=backend), Sampler(None, noise=model, backend=backend)
        results = estimator.run([(qc, one, random(6)) for one in observables]).result()
        shares = sampler.run([(qc, random(6))]).result()[0].data.c.get_probabilities()
        parts = {"circuit": qc, "weight_params": list(QC.parameters)}
        networks = (
            EstimatorQNN(**parts, estimator=estimator, observables=observables),
            SamplerQNN(**parts, sampler=sampler, interpret=int, output_shape=8),
        )
        slopes = [network.backward(None, random(6))[1].ravel() for network in networks]
        return np.hstack([*(result.data.evs for result in results), [shares[key] for key in sorted(shares)], *slopes])

    assert_close(placed(127, [126, 40, 7, 99]), placed(4, [0, 1, 2, 3]))


def test_a_network_that_was_transpiled_for_too_many_qubits_has_its_own_outcomes(backend):
    placed = transpile(QC, coupling_map=[[k, k + 1] for k in range(39)], initial_layout=[38, 35], seed_transpiler=1)
    parts = {"weight_params": list(QC.parameters), "sampler": Sampler(backend=backend)}
    assert_close(*(SamplerQNN(circuit=qc, **parts).forward(None, random(6)) for qc in (placed, QC)))


def test_trajectories_estimate_the_exact_values(backend):
    pub = QC, [[SUM], ["ZX"]], np.tile(random(6), (60, 1))
    estimator = Estimator(noise=NOISE, trajectories=100, seed=1, backend=backend)
    data = estimator.run([pub]).result()[0].data
    assert_close(data.stds, np.repeat([[0.25], [0.1]], 60, 1))
    assert data.evs.std(1).min() > 1e-3
    assert (data.evs.std(1) < 1.3 * data.stds[:, 0]).all()
    assert (np.abs(data.evs.mean(1) - evs(Estimator(noise=NOISE), *pub)[:, 0]) < 5 * data.evs.std(1) / 60**0.5).all()
    assert_close(evs(estimator, *pub), data.evs, 0)


def test_a_model_that_is_changed_in_place_is_never_stale(calls):
    qc, noise = QuantumCircuit(1), model_of((flip(0.1), "ry"))
    qc.ry(angle := Parameter("a"), 0)
    estimator = Estimator(noise=noise, backend="cpu")
    network = EstimatorQNN(circuit=qc, weight_params=[angle], estimator=estimator)
    for change, expected in [
        (lambda: None, 0.8),
        (lambda: noise.add_quantum_error(flip(0.25), "ry", [0], warnings=False), 0.5),
        (lambda: noise.add_all_qubit_readout_error(READOUT), 0.55),
        (lambda: None, 0.55),
    ]:
        change()
        assert_close([evs(estimator, qc, "Z", [0]), network.forward(None, 0).item()], [expected] * 2)
    assert calls["conversions"] == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: Estimator(options={"backend_options": {"noise_modle": NOISE}}),
            "does not know the option 'noise_modle'",
        ),
        (lambda: Sampler(options={"default_precision": 0.1}), "an option must be"),
        (lambda: Sampler(options={"run_options": 3}), "run_options must be a dict"),
        (lambda: Estimator(noise=NOISE, options=OPTIONS), "give only one"),
        (lambda: Estimator(noise=0.1), "noise must be an Aer NoiseModel"),
        (lambda: Sampler(trajectories=0), "trajectories must be an integer"),
        (Sampler.from_backend, "takes a Qiskit backend"),
        (lambda: QuantumKernel(feature_map=QC, shots=8, sampler=Sampler()), "only one of"),
        (lambda: QuantumKernel(feature_map=QC, fidelity=Sampler()), "must be a ComputeUncompute"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InvalidInputError, match=message):
        make()


def test_a_backend_needs_no_aer():
    program = """
import sys
sys.modules["qiskit_aer"] = None
import qiskit, qumat_qdp
from qiskit.providers.fake_provider import GenericBackendV2
device = GenericBackendV2(2, seed=1)
device.target["measure"][0,].error = 0.25
print(qumat_qdp.qiskit.Estimator.from_backend(device).run([(qiskit.QuantumCircuit(1), "Z")]).result()[0].data.evs)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.5\n"


@pytest.mark.parametrize("adjoint_cost", [0, 10**6], ids=["adjoint", "tangents"])
def test_the_networks_have_their_primitive_s_noise(backend, adjoint_cost, monkeypatch):
    monkeypatch.setattr(_jacobians, "_ADJOINT_COST", adjoint_cost)
    arguments = model() | {"input_gradients": True}
    order, observables = arguments["input_params"] + arguments["weight_params"], [SUM, Pauli("ZX")]

    def outputs(values):
        rho = by_aer(arguments["circuit"].assign_parameters(dict(zip(order, values, strict=True))), NOISE)
        return np.r_[[np.trace(rho @ one.to_matrix()) for one in observables], np.diag(rho)].real

    values, slopes = outputs(np.r_[X[1], W]), differences(outputs, np.r_[X[1], W])
    for network, part in [
        (
            EstimatorQNN(**arguments, observables=observables, estimator=Estimator(noise=NOISE, backend=backend)),
            slice(2),
        ),
        (EstimatorQNN(**arguments, observables=observables, estimator=EstimatorV2(options=OPTIONS)), slice(2)),
        (SamplerQNN(**arguments, sampler=Sampler(noise=NOISE, backend=backend)), slice(2, 6)),
    ]:
        for one in network, pickle.loads(pickle.dumps(network)):
            assert_close(one.forward(X, W)[1], values[part], 1e-9)
            assert_close(np.dstack(one.backward(X, W))[1], slopes[part], 1e-7)
    sampled = SamplerQNN(**arguments, sampler=SamplerV2(default_shots=4096, seed=1, options=OPTIONS))
    assert_drawn_from(dict(enumerate(4096 * sampled.forward(X, W)[1])), dict(enumerate(values[2:])))
    assert_close(np.dstack(sampled.backward(X, W))[1], slopes[2:], 1e-7)


def test_a_gradient_has_the_noise_of_its_own_primitive():
    ideal = EstimatorQNN(**model())
    gradient = gradients.ParamShiftEstimatorGradient(Estimator())
    network = EstimatorQNN(**model(), estimator=Estimator(noise=NOISE), gradient=gradient)
    assert_close(network.backward(X, W)[1], ideal.backward(X, W)[1])
    assert np.abs(network.forward(X, W) - ideal.forward(X, W)).max() > 0.01


def test_a_network_s_outcomes_may_come_from_the_middle_of_the_circuit(backend):
    qc, angle = QuantumCircuit(2, 2), Parameter("a")
    qc.ry(angle, 0), qc.measure(0, 0), qc.reset(0)
    with qc.if_test((0, 1)):
        qc.x(1)
    qc.measure(1, 1)
    sampler = Sampler(noise=model_of((flip(0.3), "x")), backend=backend)
    network, shares = SamplerQNN(circuit=qc, weight_params=[angle], sampler=sampler), np.array([-1, 0.3, 0, 0.7])
    assert_close(network.forward(None, 0.9)[0], np.eye(4)[0] + shares * np.sin(0.45) ** 2)
    assert_close(network.backward(None, 0.9)[1][0, :, 0], shares * np.sin(0.9) / 2)


def test_a_network_s_gradient_through_trajectories_is_unbiased(backend):
    noise, rows = model_of((errors.depolarizing_error(0.3, 2), "cx")), np.tile(X[0], (50, 1))
    for kind, primitive in (EstimatorQNN, Estimator), (SamplerQNN, Sampler):
        exact, drawn = (
            kind(
                **model(),
                **{primitive.__name__.lower(): primitive(noise=noise, seed=1, trajectories=count, backend=backend)},
            )
            for count in (None, 40)
        )
        for result in lambda one: one.forward(rows, W), lambda one: one.backward(rows, W)[1]:
            found = result(drawn)
            assert found.std(0).max() > 1e-3
            assert (np.abs(found.mean(0) - result(exact)[0]) <= 5 * found.std(0) / 50**0.5 + 1e-12).all()


@pytest.mark.parametrize(("local", "duplicates"), [(False, "off_diagonal"), (True, "all"), (False, "none")])
def test_a_noisy_kernel_runs_each_pair_as_qiskit_does(backend, local, duplicates):
    parts, noise = model(), model_of((errors.depolarizing_error(0.2, 2), "cx"), readout=READOUT)
    fidelity, x = ComputeUncompute(Sampler(None, noise=noise, backend=backend), local=local), X[[0, 1, 2, 0]]
    arguments = {"feature_map": parts["circuit"], "training_parameters": parts["weight_params"], "fidelity": fidelity}
    ours, other = (
        kind(**arguments, evaluate_duplicates=duplicates) for kind in (QuantumKernel, TrainableFidelityQuantumKernel)
    )
    ours.assign_training_parameters(W), other.assign_training_parameters(W)
    assert_close(ours.evaluate(x), other.evaluate(x), 1e-9)
    assert_close(ours.evaluate(x, X[:2]), other.evaluate(x, X[:2]), 1e-9)


def test_a_kernel_has_its_sampler_s_shots(backend):
    feature_map, options = library.zz_feature_map(2), {"backend_options": {"noise_model": NOISE}}
    theirs = FidelityQuantumKernel(
        feature_map=feature_map, fidelity=ComputeUncompute(SamplerV2(default_shots=4000, seed=1, options=options))
    )
    exact = QuantumKernel(feature_map=feature_map, sampler=Sampler(noise=NOISE, backend=backend)).evaluate(X, X[:1])
    assert_close(theirs.evaluate(X, X[:1]), exact, 0.035)
    ideal = QuantumKernel(feature_map=feature_map).evaluate(X, X[:1])
    for noise, expected in (NOISE, exact), (None, ideal):
        kernel = QuantumKernel(feature_map=feature_map, sampler=Sampler(4001, 1, noise=noise, backend=backend))
        found = kernel.evaluate(X, X[:1])
        assert_close(found, expected, 0.035), assert_close(found * 4001, np.round(found * 4001), 1e-8)
        assert_close(pickle.loads(pickle.dumps(kernel)).evaluate(X, X[:1]), found, 0)
