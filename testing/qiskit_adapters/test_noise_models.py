"""Aer's noise models and a backend's calibration, against closed forms and Aer's density-matrix method."""

import numpy as np
import pytest

pytest.importorskip("qiskit_aer")

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Measure, Parameter, library
from qiskit.providers import QubitProperties
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, Kraus, Pauli, SuperOp, random_quantum_channel, random_unitary
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer import AerSimulator
from qiskit_aer import noise as errors

from qiskit_adapters.support import assert_close, assert_drawn_from
from qumat_qdp import Circuit, InvalidInputError, QdpEngine
from qumat_qdp.qiskit import Estimator, Sampler

READOUT = [[0.95, 0.05], [0.25, 0.75]]


@pytest.fixture
def engine(backend):
    return QdpEngine(precision="float64", backend=backend)


def model_of(*entries, readout=None):
    """Each entry is an error, its instructions, and perhaps its qubits."""
    model = errors.NoiseModel()
    for entry in entries:
        (model.add_quantum_error if len(entry) == 3 else model.add_all_qubit_quantum_error)(*entry, warnings=False)
    if readout:
        model.add_all_qubit_readout_error(readout)
    return model


def flip(chance, word="X"):
    return errors.pauli_error([(word, chance), ("I" * len(word), 1 - chance)])


def circuit_of(num_qubits, *calls):
    qc = QuantumCircuit(num_qubits, num_qubits)
    for name, *arguments in calls:
        getattr(qc, name)(*arguments)
    return qc


def by_aer(qc, model):
    qc = qc.copy()
    qc.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model, enable_truncation=False)
    return np.asarray(simulator.run(qc, shots=1).result().data()["density_matrix"])


def state(engine, qc, noise=None):
    return engine.density_matrices(None, Circuit.from_qiskit(qc, noise=noise))[0]


SWAPPED = circuit_of(2, ("ry", 0.7, 0), ("swap", 0, 1))
ON_CX = model_of((errors.depolarizing_error(0.2, 2), "cx"))
CASES = {
    "the meaning of p": (
        circuit_of(2, ("ry", 0.7, 0), ("cx", 0, 1), ("id", 0)),
        model_of((errors.depolarizing_error(0.3, 1), "id")),
        {"IZ": 0.535390, "XX": 0.450952},
    ),
    "T2 above T1": (
        circuit_of(1, ("ry", 1.1, 0)),
        model_of((errors.thermal_relaxation_error(50, 80, 30, 0.2), "ry")),
        {"X": 0.612517, "Z": 0.519652},
    ),
    "the qubit of a pair": (circuit_of(2, ("cx", 1, 0)), model_of((flip(0.25, "XI"), "cx")), {"IZ": 0.5, "ZI": 1}),
    "which error applies": (
        circuit_of(4, ("x", 0), ("x", 1), ("x", 2, "own"), ("x", 3, "other")),
        model_of((flip(0.1), "x"), (flip(0.3), "x", [1]), (flip(0.45), "own")),
        {"IIIZ": -0.8, "IIZI": -0.4, "IZII": -0.1, "ZIII": -1},
    ),
    "before decomposing": (SWAPPED, ON_CX, {"ZI": 0.764842}),
    "after decomposing": (SWAPPED.decompose("swap"), ON_CX, {"ZI": 0.391599}),
    "in a block": (circuit_of(2, ("append", SWAPPED.decompose("swap"), [1, 0], [0, 1])), ON_CX, {"IZ": 0.391599}),
    "readout error": (circuit_of(1, ("ry", 1.1, 0)), model_of(readout=READOUT), {"Z": 0.517517, "X": 0.823845}),
    "an error of measuring, before the readout error": (
        circuit_of(1, ("ry", 1.1, 0), ("measure", 0, 0)),
        model_of((errors.amplitude_damping_error(0.4), "measure"), readout=READOUT),
        {"Z": 0.2 + 0.7 * (0.4 + 0.6 * np.cos(1.1)), "X": 0.2 + 0.7 * (0.4 + 0.6 * np.sin(1.1))},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_known_faults_of_simulators(engine, name):
    qc, model, expected = CASES[name]
    values = Estimator(noise=model, backend=engine.backend).run([(qc, list(expected))]).result()[0].data.evs
    assert_close(values, np.array([*expected.values()], float), 1e-6)
    assert_close(engine.expectation(None, Circuit.from_qiskit(qc, noise=model), [*map(Pauli, expected)])[0], values)


def test_a_bound_circuit_keeps_its_labels_and_open_controls(backend):
    model = model_of((flip(0.25), "own"))
    closed, opened, labelled = (circuit_of(2, ("cry", 0.7, 0, 1, None, state)) for state in (1, 0, 1))
    labelled.ry(0.7, 1, "own"), closed.ry(0.7, 1), opened.ry(0.7, 1)
    results = Estimator(noise=model, backend=backend).run([(qc, "ZI") for qc in (closed, opened, labelled)]).result()
    assert_close([result.data.evs for result in results], [np.cos(0.7), np.cos(1.4), np.cos(0.7) / 2])


@pytest.mark.parametrize(
    "call",
    [("cx", 0, 1, None, 0), ("ccx", 2, 0, 1, 1), ("initialize", "+1", [2, 0]), ("initialize", 2, [0, 1])],
    ids=["an open control", "one of two", "a label", "an index"],
)
def test_the_gates_that_aer_makes_have_their_errors(engine, call):
    damping = errors.amplitude_damping_error(0.2, 0.1)
    model = model_of((damping, ["x", "h", "reset"]), (flip(0.25, "XY"), "cx"), (flip(0.1, "XIY"), "ccx"))
    qc = circuit_of(3, ("unitary", unitary(3), range(3)), call)
    assert_close(state(engine, qc, model), by_aer(qc, model))


def test_a_gate_that_is_not_taken_has_no_noise(engine):
    qc, model = circuit_of(2, ("ry", 0.9, 0), ("measure", 0, 0)), model_of((flip(0.3), "x"))
    with qc.if_test((0, 1)):
        qc.x(1)
    qc.measure(1, 1)
    expected = [0.810805, 0.056759, 0, 0.132437]
    assert_close(engine.probabilities(None, Circuit.from_qiskit(qc, noise=model)), [expected], 1e-6)
    counts = Sampler(20_000, 1, noise=model, backend=engine.backend).run([qc]).result()[0].data.c.get_int_counts()
    assert_drawn_from(counts, dict(enumerate(expected)))


def test_the_values_in_ibm_s_guide_to_aer(backend):
    qc = library.efficient_su2(8)

    def value(rate):
        options = {"backend_options": {"noise_model": model_of((errors.depolarizing_error(rate, 2), "cx"))}}
        job = Estimator(options=options, backend=backend).run([(qc, "Z" * 8, [0.1] * qc.num_parameters)])
        return job.result()[0].data.evs

    assert_close([value(0), value(0.02)], [0.8870140234256602, 0.7247404214143529], 1e-13)
    assert_close((value(0.02 + 1e-6) - value(0.02 - 1e-6)) / 2e-6, -7.394364, 1e-6)


def relaxing(t2, excited=0.0):
    return errors.thermal_relaxation_error(50, t2, 9, excited)


def depolarizing(num_qubits):
    return errors.depolarizing_error(0.13, num_qubits)


def unitary(num_qubits, seed=0):
    return random_unitary(2**num_qubits, seed).data


# Each error, and the gates that it should become.
ERRORS = {
    "depolarizing": (depolarizing(1), "depolarize"),
    "depolarizing on 3": (depolarizing(3), "depolarize"),
    "Pauli on 2": (errors.pauli_error([("XZ", 0.1), ("IY", 0.2), ("II", 0.7)]), "pauli_error"),
    "Paulis in turn": (flip(0.1, "XZ").compose(flip(0.2, "Y"), [1]), "pauli_error"),
    "PauliError": (errors.PauliError(["II", "ZX", "YI"], [0.7, 0.1, 0.2]), "pauli_error"),
    "Lindblad": (errors.PauliLindbladError(["XI", "ZY"], [0.1, 0.3]), "pauli_error pauli_error"),
    "short T2": (relaxing(30, 0.1), "pauli_error amplitude_damp"),
    "long T2": (relaxing(90, 0.8), "pauli_error amplitude_damp"),
    "damping": (errors.amplitude_damping_error(0.3), "amplitude_damp"),
    "dephasing": (errors.phase_damping_error(0.3), "pauli_error"),
    "reset": (errors.reset_error(0.1, 0.3), "pauli_error amplitude_damp"),
    "certain reset": (errors.reset_error(0, 1), "kraus"),
    "a device's": (
        depolarizing(2).compose(relaxing(90).expand(relaxing(30, 0.1))),
        "pauli_error" + " amplitude_damp" * 2,
    ),
    "the other way": (
        relaxing(90).expand(relaxing(30)).compose(depolarizing(2)),
        "amplitude_damp " * 2 + "pauli_error",
    ),
    "coherent": (errors.coherent_unitary_error(unitary(2)), "unitary"),
    "coherent beside damping": (
        errors.coherent_unitary_error(unitary(1)).expand(relaxing(100)),
        "unitary amplitude_damp",
    ),
    "mixed unitary": (errors.mixed_unitary_error([(unitary(2), 0.3), (unitary(2, 1), 0.7)]), "kraus"),
    "gates": (errors.QuantumError([(library.HGate(), 0.4), (library.RXGate(0.3), 0.6)]), "kraus"),
    "any on 1": (errors.QuantumError(random_quantum_channel(2, seed=1)), "kraus"),
    "any on 2": (errors.QuantumError(random_quantum_channel(4, seed=1)).compose(depolarizing(2)), "kraus"),
}


@pytest.mark.parametrize("name", ERRORS)
def test_each_error_in_a_circuit_by_its_cheapest_name(engine, name):
    error, names = ERRORS[name]
    before, qubits = circuit_of(3, ("unitary", unitary(3), range(3))), [2, 0, 1][: error.num_qubits]
    channel = error.to_quantumchannel()
    for op in error, Kraus(channel), SuperOp(channel):
        qc = before.copy()
        qc.append(op, qubits)
        assert_close(state(engine, qc), DensityMatrix(before).evolve(channel, qubits).data, 1e-12)
    before.append(error, qubits), before.save_density_matrix()
    assert [gate[0] for gate in Circuit.from_qiskit(before)._builder.core.gates()[1:]] == names.split()


@pytest.mark.parametrize("seed", range(10))
def test_random_circuits_and_models(engine, seed):
    rng, qc, entries = np.random.default_rng(seed), QuantumCircuit(4), []
    gates = [library.XGate(), library.XGate(label="own"), library.SXGate(), library.RYGate(0.8), library.Reset()]
    gates += [
        library.CXGate(),
        library.ECRGate(),
        library.RZZGate(1.1),
        library.CCXGate(),
        library.UnitaryGate(unitary(2)),
    ]
    for gate in gates:
        fitting = [error for error, _ in ERRORS.values() if error.num_qubits == gate.num_qubits]
        for where in [], [rng.permutation(4)[: gate.num_qubits].tolist()]:
            if rng.random() < 0.7:
                entries.append((fitting[rng.integers(len(fitting))], gate.label or gate.name, *where))
    for choice in rng.integers(len(gates), size=24):
        qubits = rng.permutation(4)[: gates[choice].num_qubits].tolist()
        qc.h(qubits[0]), qc.append(gates[choice], qubits)
    # Aer samples a Pauli-Lindblad error, even with a density matrix.
    plain = [(getattr(error, "to_quantum_error", lambda error=error: error)(), *rest) for error, *rest in entries]
    assert_close(state(engine, qc, model_of(*entries)), by_aer(qc, model_of(*plain)), 1e-9)


def on_device(device):
    qc = library.efficient_su2(3, reps=1).assign_parameters(np.linspace(0.2, 2, 12))
    qc = transpile(qc, device, seed_transpiler=1, optimization_level=1)
    qc.delay(90_000, 0), qc.delay(25, 1, "us"), qc.reset(2), qc.sx(2), qc.rz(0.3, 0), qc.id(1)
    return qc


def test_a_backend_has_the_channels_that_aer_makes_of_it(engine):
    device = GenericBackendV2(3, coupling_map=[[0, 1], [1, 0], [2, 1]], seed=1)
    device.target["cx"][0, 1].error, device.target["sx"][1,].error = 0.9, 1e-9
    device.target.qubit_properties = [*device.target.qubit_properties[:2], QubitProperties(2e-5, 9e-5)]
    qc, model = on_device(device), errors.NoiseModel.from_backend(device)
    expected = by_aer(qc, model)
    assert np.abs(expected - DensityMatrix(qc).data).max() > 0.05
    for noise in device, device.target, model, AerSimulator(noise_model=model):
        assert_close(state(engine, qc, noise), expected, 1e-9)
    warm = errors.NoiseModel.from_backend(GenericBackendV2(3, seed=2), temperature=300)
    assert_close(state(engine, qc, warm), by_aer(qc, warm), 1e-9)
    flips = [device.target["measure"][k,].error for k in range(3)]
    values = [DensityMatrix(expected).expectation_value(Pauli("Z"), [k]).real * (1 - 2 * flips[k]) for k in range(3)]
    for noise in device, model:
        assert_close(engine.expectation(None, Circuit.from_qiskit(qc, noise=noise))[0], values, 1e-9)
    assert Circuit.from_qiskit(qc, noise=AerSimulator()) == Circuit.from_qiskit(qc)


def test_a_delay_may_last_for_a_parameter_and_a_target_may_lack_numbers(engine):
    target = Target(dt=1e-9, qubit_properties=[QubitProperties(2e-6), QubitProperties(t2=1e-6), QubitProperties()])
    target.add_instruction(library.HGate(), {None: InstructionProperties(error=0.05)})
    target.add_instruction(Measure(), {(0,): InstructionProperties(duration=1e-6), (1,): None})
    qc = circuit_of(3, ("h", range(3)), ("delay", 2 * Parameter("t"), range(3)))
    values = engine.expectation([[500]], Circuit.from_qiskit(qc, noise=target), ["X0", "Z0", "X1", "Z1", "X2"])
    assert_close(values, [[0.9 * np.exp(-0.25), 1 - np.exp(-0.5), 0.9 * np.exp(-1), 0, 0.9]])


def test_readout_errors_of_each_kind(backend):
    qc, other = circuit_of(3, ("x", 1), ("measure", range(3), range(3))), [[0.8, 0.2], [0.4, 0.6]]
    qc.append(errors.ReadoutError(other), [], [2])
    model = model_of(readout=READOUT)
    model.add_readout_error(errors.ReadoutError(other).tensor(errors.ReadoutError([[0.7, 0.3], [0, 1]])), [0, 1])
    found = Sampler(None, noise=model, backend=backend).run([qc]).result()[0].data.c.get_probabilities()
    assert_close([*found.values()], np.kron(np.kron(np.dot(READOUT[0], other), other[1]), [0.7, 0.3]))


def test_measuring_twice_draws_each_error_twice(backend):
    qc = circuit_of(2, ("x", 0), ("measure", 0, 0), ("measure", 0, 1))
    turn = errors.coherent_unitary_error(library.RYGate(0.8).to_matrix())
    for error, first, stays in (
        (errors.amplitude_damping_error(0.4), 0.6, [1, 0.6]),
        (turn, np.cos(0.4) ** 2, [np.cos(0.4) ** 2] * 2),
    ):
        sampler = Sampler(None, noise=model_of((error, "measure"), readout=READOUT), backend=backend)
        true = np.array([[stays[0], 1 - stays[1]], [1 - stays[0], stays[1]]]) * [1 - first, first]
        found = sampler.run([qc]).result()[0].data.c.get_probabilities()
        assert_close([found[key] for key in sorted(found)], (np.transpose(READOUT) @ true @ READOUT).ravel())


def with_more(model, add):
    add(model)
    return model


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (
            with_more(model_of(), lambda model: model.add_readout_error(np.eye(4)[::-1] / 2 + np.eye(4) / 2, [0, 1])),
            "correlated",
        ),
        (
            with_more(model_of(), lambda model: model._custom_noise_passes.append(errors.LocalNoisePass(print))),
            "LocalNoisePass",
        ),
        (model_of((flip(0.1, "XX"), "measure", [0, 1])), "several qubits for measure"),
        (model_of((errors.coherent_unitary_error(unitary(1)), "measure")), "qubit 0 is no readout error"),
        (model_of((flip(0.1), library.XGate())), "give its name"),
        (model_of((flip(0.1), "barrier")), "gate 1, barrier: the noise model has an error for barrier"),
        (model_of((flip(0.1, "XX"), "unitary")), "gate 0, unitary: its error acts on 2 qubits, and it on 1"),
        (GenericBackendV2(2, seed=1), "the circuit has 3 qubits, and the backend 2"),
        (depolarizing(1), "must be an Aer NoiseModel, a backend or a Target, got QuantumError"),
    ],
)
def test_what_would_be_dropped_is_refused_by_name(noise, message):
    with pytest.raises(InvalidInputError, match=message):
        Circuit.from_qiskit(circuit_of(3, ("unitary", unitary(1), 0), ("barrier",)), noise=noise)


def test_an_evolution_has_its_own_error_or_must_be_transpiled(engine):
    qc = circuit_of(2, ("append", library.PauliEvolutionGate(Pauli("XX"), 0.3), [0, 1]))
    with pytest.raises(InvalidInputError, match=r"gate 0, PauliEvolution: .* transpile"):
        Circuit.from_qiskit(qc, noise=ON_CX)
    circuit = Circuit.from_qiskit(qc, noise=model_of((depolarizing(2), "PauliEvolution")))
    assert_close(engine.expectation(None, circuit, ["Z0"]), [[0.87 * np.cos(0.6)]])
