"""`EstimatorQNN` and `SamplerQNN`, alone and inside Qiskit's models, against Qiskit's own."""

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

import torch
from qiskit import QuantumCircuit, generate_preset_pass_manager, transpile
from qiskit.circuit import AnnotatedOperation, Gate, InverseModifier, Parameter, ParameterVector, library
from qiskit.primitives import BackendEstimatorV2, BackendSamplerV2, StatevectorEstimator, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector
from qiskit_machine_learning import neural_networks as theirs
from qiskit_machine_learning.algorithms import VQC, VQR, NeuralNetworkClassifier
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
from qiskit_machine_learning.optimizers import COBYLA, L_BFGS_B, GradientDescent
from qiskit_machine_learning.primitives import QMLSampler

from qiskit_adapters.support import assert_close, classes, differences, model, random
from qumat_qdp import InvalidInputError, OutOfMemoryError
from qumat_qdp.qiskit import Estimator, EstimatorQNN, Sampler, SamplerQNN, _batches, _jacobians

OBSERVABLES = [SparsePauliOp(["XY", "ZI", "II"], [0.5, 2, 1]), Pauli("ZX")]
X, W = random(3, 2), random(4)


def parity(outcome):
    return outcome.bit_count() % 2


def split(outcome):
    return outcome % 2, outcome.bit_count()


def results(network, x=X, w=W):
    return network.forward(x, w), *network.backward(x, w)


def assert_same(ours, expected, atol=1e-10):
    for our, their in zip(ours, expected, strict=True):
        assert (our is None) == (their is None)
        if our is not None:
            assert_close(our, their, atol)


@pytest.fixture(params=["adjoint", "tangents"])
def method(request, monkeypatch):
    monkeypatch.setattr(_jacobians, "_ADJOINT_COST", 0 if request.param == "adjoint" else 10**6)
    monkeypatch.setattr(_jacobians, "_tangent_cost", lambda _: 0 if request.param == "tangents" else 10**6)


@pytest.mark.parametrize("input_gradients", [False, True])
@pytest.mark.parametrize("observables", [None, OBSERVABLES])
def test_an_estimator_network_has_qiskit_s_values_and_gradients(backend, method, observables, input_gradients):
    arguments = model() | {"observables": observables, "input_gradients": input_gradients}
    arguments["weight_params"].reverse()
    ours = EstimatorQNN(**arguments, estimator=Estimator(backend=backend))
    assert_same(results(ours), results(theirs.EstimatorQNN(**arguments)))


@pytest.mark.parametrize("input_gradients", [False, True])
@pytest.mark.parametrize(("interpret", "shape"), [(None, None), (parity, 2), (split, (2, 4)), (lambda k: -(k == 1), 3)])
def test_a_sampler_network_has_qiskit_s_values_and_gradients(backend, method, interpret, shape, input_gradients):
    arguments = model() | {"interpret": interpret, "output_shape": shape, "input_gradients": input_gradients}
    ours = SamplerQNN(**arguments, sampler=Sampler(backend=backend))
    assert_same(results(ours), results(theirs.SamplerQNN(**arguments)))


@pytest.mark.parametrize("kind", [EstimatorQNN, SamplerQNN])
def test_inputs_of_every_shape_and_networks_without_inputs_or_weights(kind):
    angle, qc = Parameter("t"), QuantumCircuit(1)
    qc.rx(angle, 0), qc.rx(angle, 0)
    for arguments, x, w in [
        (model(), X[0], W),
        (model(), random(2, 1, 2).tolist(), W[None]),
        ({"circuit": qc, "input_params": [angle]}, 0.3, None),
        ({"circuit": qc, "input_params": [angle]}, [[0.3], [0.4]], []),
        ({"circuit": qc, "weight_params": [angle]}, None, 0.3),
        ({"circuit": qc, "weight_params": [angle]}, np.empty((2, 0)), [0.3]),
    ]:
        ours, other = kind(**arguments), getattr(theirs, kind.__name__)(**arguments)
        for ours.input_gradients in False, True:
            other.input_gradients = ours.input_gradients
            assert_same(results(ours, x, w), results(other, x, w))
    network = kind(**model())
    assert network.forward(np.empty((0, 2)), W).shape == (0, *network.output_shape)
    assert network.backward(np.empty((0, 2)), W) == (None, None)


def test_known_faults_of_gradients(backend):
    x, w = Parameter("z"), Parameter("a")
    named, shared, control, terms = QuantumCircuit(1), QuantumCircuit(1), QuantumCircuit(2), QuantumCircuit(2)
    named.ry(x, 0), named.rz(w, 0), shared.rx(w, 0), shared.rx(w, 0)
    control.h(0), control.cry(w, 0, 1), terms.ry(w, 0), terms.x(1)
    options = {"weight_params": [w], "estimator": Estimator(backend=backend)}
    network = EstimatorQNN(circuit=named, observables="X", input_params=[x], **options)
    assert_close(network.forward([0.3], [1.1]), [[0.134047]], 1e-6)
    for qc, observable, angle, expected in [
        (shared, "Z", 0.3, [0.825336, -1.129285]),
        (control, "IX", 0.8, [0.921061, -0.194709]),
        (terms, SparsePauliOp(["ZI", "IZ", "II", "IZ", "II"], [0.5, 2, 1.5, -0.25, 0.25]), 0.6, [2.694337, -0.988124]),
    ]:
        value, _, slope = results(EstimatorQNN(circuit=qc, observables=observable, **options), None, angle)
        assert_close([value.item(), slope.item()], expected, 1e-6)


@pytest.mark.parametrize("controlled", [False, True])
def test_every_gate_s_derivatives_by_each_method(backend, method, controlled, monkeypatch):
    monkeypatch.setattr(_batches, "_MOST_VALUES", 5000)
    x, w, qc = ParameterVector("x", 2), ParameterVector("w", 3), QuantumCircuit(3, global_phase=0.3)
    gates = [gate for gate in library.get_standard_gate_name_mapping().values() if isinstance(gate, Gate)]
    angles = [w[0], x[0] * w[1] + 0.5, (w[2] - x[1]).sin(), x[1] / 2]
    for k, gate in enumerate(gate for gate in gates if gate.params):
        op = gate.base_class(*(angles[(k + j) % 4] for j in range(len(gate.params))))
        op = op.inverse(annotated=True).control(ctrl_state=k % 2, annotated=True) if controlled else op
        qc.u(0.5, 0.2 * k, 1, range(3)), qc.append(op, np.roll(range(3), k)[: op.num_qubits].tolist())
    qc.mcp(w[1], [0, 1], 2), qc.h(range(3))

    def probabilities(values):
        return Statevector(qc.assign_parameters(dict(zip([*x, *w], values, strict=True)))).probabilities()

    network = SamplerQNN(
        circuit=qc, input_params=x, weight_params=w, input_gradients=True, sampler=Sampler(backend=backend)
    )
    values, *jacobians = (result[2] for result in results(network, X, W[:3]))
    assert_close(values, probabilities([*X[2], *W[:3]]))
    assert_close(np.hstack(jacobians), differences(probabilities, np.r_[X[2], W[:3]]), 1e-8)


def test_many_outputs(backend):
    arguments, x, w = model(11), random(2, 11), random(22)
    network = SamplerQNN(**arguments, sampler=Sampler(backend=backend))
    jacobian = network.backward(x, w)[1]
    assert jacobian.shape == (2, 2048, 22)
    assert_close(jacobian, differences(lambda w: network.forward(x, w), w), 1e-10)
    with pytest.raises(OutOfMemoryError):
        network._outputs.jacobians(np.broadcast_to(0.0, (10**8, 33)), True)


def test_every_standard_gate_has_its_jacobian(backend, method):
    gates = [gate for gate in library.get_standard_gate_name_mapping().values() if isinstance(gate, Gate)]
    values, qc = ParameterVector("v", 6 + sum(len(gate.params) for gate in gates)), QuantumCircuit(3)
    qc.ry(values[0], [0, 1]), qc.rx(values[1], 2), qc.rx(values[1] / 2, 0), qc.mcp(values[2], [0, 1], 2)
    qc.append(library.RYGate(values[3]).control(annotated=True), [0, 1]), qc.rx(3 * values[4], 1)
    qc.append(AnnotatedOperation(library.RXGate(values[5]), InverseModifier()), [1])
    unused = iter(values[6:])
    for k, gate in enumerate(gate for gate in gates if gate.params):
        op = gate.base_class(*(next(unused) for _ in gate.params))
        qc.u(0.5, 0.2 * k, 1, range(3)), qc.append(op, np.roll(range(3), k)[: op.num_qubits].tolist())
    qc.h(range(3))
    parts = {"input_params": values[:3], "weight_params": values[3:], "input_gradients": True}
    network, point = SamplerQNN(circuit=qc, **parts, sampler=Sampler(backend=backend)), random(len(values))
    expected = differences(lambda v: network.forward(v[:3], v[3:]), point)
    assert_close(np.dstack(network.backward(point[:3], point[3:])), expected, 1e-8)


def test_forward_mode_takes_a_pass_for_each_parameter(backend, monkeypatch):
    passes, push_forward = [], _jacobians.push_forward
    monkeypatch.setattr(
        _jacobians, "push_forward", lambda *call, **draws: passes.append(len(call[1])) or push_forward(*call, **draws)
    )
    network, x, w = (
        SamplerQNN(**model(6), input_gradients=True, sampler=Sampler(backend=backend)),
        random(6),
        random(12),
    )
    expected = differences(lambda v: network.forward(v[:6], v[6:]), np.r_[x, w])
    assert_close(np.dstack(network.backward(x, w)), expected, 1e-8)
    assert passes == [18]


@pytest.mark.filterwarnings("ignore:invalid value")
def test_an_infinite_slope_leaves_the_other_derivatives(backend, method):
    x, w, qc = Parameter("x"), Parameter("w"), QuantumCircuit(1)
    qc.ry(x.arcsin(), 0), qc.ry(w, 0)
    options = {"input_params": [x], "weight_params": [w], "input_gradients": True}
    by_weight = SamplerQNN(circuit=qc, **options, sampler=Sampler(backend=backend)).backward([[1], [0]], 0.3)[1]
    assert_close(by_weight[:, 1, 0], [np.cos(0.3) / 2, np.sin(0.3) / 2])


def test_amplitudes_are_inputs_with_gradients(backend, method):
    raw, ansatz = raw_feature_vector(4), library.real_amplitudes(2, reps=1)
    arguments = {"circuit": raw.compose(ansatz), "input_params": raw.parameters, "weight_params": ansatz.parameters}
    network, point = SamplerQNN(**arguments, sampler=Sampler(backend=backend)), np.r_[3, -1, 2, 0.5, W]
    expected = differences(
        lambda v: Statevector(v[:4] / np.linalg.norm(v[:4])).evolve(ansatz.assign_parameters(v[4:])).probabilities(),
        point,
    )
    assert_close(network.backward(point[:4], W)[1][0], expected[:, 4:], 1e-9)
    network.input_gradients = True
    assert_close(np.dstack(network.backward(point[:4], W))[0], expected, 1e-9)


def test_single_precision(backend, method):
    single = SamplerQNN(**model(), input_gradients=True, sampler=Sampler(backend=backend, dtype="float32"))
    assert_same(results(single), results(SamplerQNN(**model(), input_gradients=True)), 2e-5)


def test_outcomes_are_the_classical_bits():
    arguments = model(3)
    body, x, w = arguments.pop("circuit"), random(1, 3), random(6)
    state = Statevector(body.assign_parameters([*x[0], *w]))
    some, wide = QuantumCircuit(3, 3).compose(body), QuantumCircuit(3, 70).compose(body)
    some.measure([2, 0], [0, 2]), wide.measure(1, 69)
    expected = np.zeros(8)
    expected[[0, 1, 4, 5]] = state.probabilities([2, 0])
    assert_close(SamplerQNN(circuit=some, **arguments).forward(x, w)[0], expected)
    sampled = theirs.SamplerQNN(circuit=some, sampler=StatevectorSampler(default_shots=4000, seed=1), **arguments)
    assert_close(sampled.forward(x, w)[0], expected, 0.03)
    network = SamplerQNN(circuit=wide, interpret=lambda k: k >> 69, output_shape=2, **arguments)
    assert_close(network.forward(x, w)[0], state.probabilities([1]))
    unread = QuantumCircuit(3, 3).compose(body)
    with pytest.raises(InvalidInputError, match="measures no qubit"):
        SamplerQNN(circuit=unread, **arguments)
    assert_close(SamplerQNN(circuit=unread.measure_all(False), **arguments).forward(x, w)[0], state.probabilities())


def test_a_transpiled_circuit_gives_the_outcomes_of_its_own_qubits():
    arguments = model(3)
    body, x, w = arguments.pop("circuit"), random(1, 3), random(6)
    options = {"coupling_map": [[0, 1], [1, 2], [2, 3]], "initial_layout": [3, 0, 1], "basis_gates": ["u", "cx"]}
    placed, expected = transpile(body, **options), results(SamplerQNN(circuit=body, **arguments), x, w)
    for qc in placed, placed.measure_all(False), transpile(body.measure_all(False), **options):
        assert_same(results(SamplerQNN(circuit=qc, **arguments), x, w), expected)
    manager = generate_preset_pass_manager(1, **options)
    assert_same(results(SamplerQNN(circuit=body, pass_manager=manager, **arguments), x, w), expected)
    options |= {"coupling_map": [[0, 1], [1, 2], [2, 3], [3, 4]], "initial_layout": [4, 2, 3]}
    placed, manager = transpile(body, **options), generate_preset_pass_manager(1, **options)
    parity = results(EstimatorQNN(circuit=body, **arguments), x, w)
    assert_same(results(EstimatorQNN(circuit=placed, **arguments), x, w), parity)
    assert_same(results(EstimatorQNN(circuit=body, pass_manager=manager, **arguments), x, w), parity)


def test_interpret_can_change_and_needs_to_know_only_outcomes_that_occur():
    angle, qc = Parameter("t"), QuantumCircuit(2)
    qc.ry(angle, 0), qc.cx(0, 1)
    network = SamplerQNN(circuit=qc, weight_params=[angle], interpret={0: 1, 3: 0}.__getitem__, output_shape=2)
    low, high, slope = np.cos(0.4) ** 2, np.sin(0.4) ** 2, np.sin(0.8) / 2
    assert_same(results(network, None, 0.8), ([[high, low]], None, [[[slope], [-slope]]]))
    network.set_interpret()
    assert_close(network.forward(None, 0.8), [[low, 0, 0, high]])
    network.set_interpret(lambda outcome: outcome, 2)
    with pytest.raises(InvalidInputError, match=r"row 0: .* 0\.152 have no place in the output_shape \(2,\)"):
        network.forward(None, 0.8)


def test_a_backward_pass_checks_only_sets_that_have_not_just_run(calls):
    angle, qc = Parameter("t"), QuantumCircuit(2)
    qc.ry(angle, 0), qc.cx(0, 1)
    network, w = SamplerQNN(circuit=qc, weight_params=[angle], interpret=int, output_shape=2), np.zeros(1)
    network.forward(None, w)[:] = 1
    assert_close(network.backward(None, w)[1], [[[0.0], [0.0]]])
    assert calls["rows"] == [1]
    w += 0.8
    for _ in range(2):
        with pytest.raises(InvalidInputError, match=r"0\.152 have no place"):
            network.backward(None, w)


def test_observables_that_are_changed_in_place_are_followed():
    arguments = model() | {"observables": [SparsePauliOp("ZX"), Pauli("XI")]}
    ours, other = EstimatorQNN(**arguments), theirs.EstimatorQNN(**arguments)
    before = ours.forward(X, W)
    arguments["observables"][0].coeffs[0] = 2
    assert_close(ours.forward(X, W), before * [2, 1])
    arguments["observables"][1][0] = Pauli("Z")
    assert_same(results(ours), results(other))


def test_sparse_results():
    sparse = pytest.importorskip("sparse")
    arguments = model() | {"interpret": split, "output_shape": (2, 4), "input_gradients": True, "sparse": True}
    ours = results(SamplerQNN(**arguments))
    assert all(isinstance(result, sparse.COO) for result in ours)
    assert_same([one.todense() for one in ours], [one.todense() for one in results(theirs.SamplerQNN(**arguments))])


def test_unknown_noise_and_bad_input_are_refused_by_name():
    noisy = BackendEstimatorV2(backend=BasicSimulator())
    for kind, extra, message in [
        (EstimatorQNN, {"estimator": noisy}, "what noise BackendEstimatorV2"),
        (EstimatorQNN, {"gradient": ParamShiftEstimatorGradient(noisy)}, "what noise"),
        (SamplerQNN, {"sampler": BackendSamplerV2(backend=BasicSimulator())}, "what noise BackendSamplerV2"),
        (EstimatorQNN, {"default_precision": -0.1}, "default_precision must be finite and at least 0"),
        (SamplerQNN, {"sampler": type("Noisy", (StatevectorSampler,), {})()}, "what noise Noisy"),
        (EstimatorQNN, {"observables": Pauli("ZZZ")}, "3 qubits wide"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            kind(**model(), **extra)
    for kind in EstimatorQNN, SamplerQNN:
        arguments = model()
        network = kind(**arguments)
        arguments["circuit"].append(Gate("opaque", 1, []), [0])
        with pytest.raises(InvalidInputError, match="opaque"):
            kind(**arguments)
        for call in network.forward, network.backward:
            with pytest.raises(InvalidInputError, match="row 1"):
                call([[0, 0], [np.nan, 0]], W)
            with pytest.raises(InvalidInputError, match="takes 2 inputs and 4 weights, got 2 and 0"):
                call(X, None)
    assert_same(results(EstimatorQNN(**model(), estimator=StatevectorEstimator())), results(EstimatorQNN(**model())))


@pytest.mark.parametrize(
    ("kind", "extra"), [(EstimatorQNN, {}), (SamplerQNN, {"interpret": parity, "output_shape": 2})]
)
def test_in_a_classifier(kind, extra):
    x = random(5, 2)
    y = classes(x) if extra else 2 * classes(x) - 1
    ours, other = (
        NeuralNetworkClassifier(one(**model(), **extra), optimizer=L_BFGS_B(maxiter=2), initial_point=W).fit(x, y)
        for one in (kind, getattr(theirs, kind.__name__))
    )
    assert np.abs(ours.weights - W).max() > 0.01
    assert_close(ours.weights, other.weights, 1e-9)
    assert_close(ours.predict(x), other.predict(x))


@pytest.mark.parametrize(("kind", "extra"), [(EstimatorQNN, {"observables": OBSERVABLES}), (SamplerQNN, {})])
def test_in_torch(kind, extra):
    def step(network):
        layer, x = TorchConnector(network, W), torch.tensor(X, dtype=torch.float32, requires_grad=True)
        values = layer(x)
        (values**2 @ torch.arange(1.0, 1 + values.shape[1])).sum().backward()
        return values.detach().numpy(), x.grad.numpy(), layer.weight.grad.numpy()

    arguments = model() | extra | {"input_gradients": True}
    assert_same(step(kind(**arguments)), step(getattr(theirs, kind.__name__)(**arguments)), 1e-5)


def test_a_one_hot_classifier_stands_in_for_a_vqc():
    x, options = random(5, 2), {"optimizer": L_BFGS_B(maxiter=2), "initial_point": W}
    vqc = VQC(feature_map=library.zz_feature_map(2, reps=1), ansatz=library.real_amplitudes(2, reps=1), **options)
    network = SamplerQNN(**model(), interpret=vqc.interpret, output_shape=2)
    ours = NeuralNetworkClassifier(network, loss="cross_entropy", one_hot=True, **options)
    assert_close(*(one.fit(x, np.arange(5) % 2).weights for one in (ours, vqc)), 1e-8)


def test_the_effective_dimension_knows_the_kind_of_network():
    ours, other = (
        theirs.EffectiveDimension(kind(**model()), random(2, 4), X).get_effective_dimension(5000)
        for kind in (EstimatorQNN, theirs.EstimatorQNN)
    )
    assert_close(ours, other, 1e-8)


@pytest.mark.parametrize("by_amplitudes", [False, True])
def test_a_vqc_trains_as_with_qiskit_s_sampler(backend, by_amplitudes, calls):
    x, feature_map = (
        (random(4, 4), raw_feature_vector(4)) if by_amplitudes else (random(4, 2), library.zz_feature_map(2))
    )
    options = {"feature_map": feature_map, "ansatz": library.real_amplitudes(2, reps=1), "initial_point": W}
    # Qiskit has no gradients through raw_feature_vector.
    options["optimizer"] = COBYLA(8) if by_amplitudes else GradientDescent(2, 0.5)
    ours, other = (
        VQC(sampler=sampler, **options).fit(x, np.arange(4) % 2)
        for sampler in (Sampler(None, backend=backend), QMLSampler())
    )
    assert np.abs(ours.weights - W).max() > 0.01
    # Qiskit rounds each probability to a count out of about 2**40.
    assert_close(ours.weights, other.weights, 1e-9)
    assert_close(ours.predict_proba(x), other.predict_proba(x), 1e-9)
    assert (calls["conversions"], set(calls["rows"])) == ((1, {4}) if by_amplitudes else (2, {4, 4 * 2 * 4}))


def test_qiskit_s_own_network_and_gradient_on_the_estimator(backend, calls):
    arguments = model() | {"observables": OBSERVABLES, "default_precision": 0.0}
    ours = theirs.EstimatorQNN(**arguments, estimator=Estimator(backend=backend))
    assert_same(results(ours), results(theirs.EstimatorQNN(**arguments)))
    assert calls == {"rows": [3, 3 * 2 * 4], "conversions": 2}
    options = {"ansatz": library.real_amplitudes(2, reps=1), "initial_point": W, "optimizer": L_BFGS_B(maxiter=2)}
    estimators = Estimator(seed=1, backend=backend), StatevectorEstimator(seed=1)
    assert_close(*(VQR(estimator=estimator, **options).fit(X, X[:, 0]).weights for estimator in estimators))
