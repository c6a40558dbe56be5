"""Resets, measurements and control flow, against a simulation of each branch with `quantum_info`, and against Aer."""

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter, library
from qiskit.circuit.classical import expr, types
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli, random_statevector

from qiskit_adapters.support import assert_close, assert_drawn_from
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, weights
from qumat_qdp.qiskit import Estimator, Sampler

# Each is an expression in a register of three bits, and its value for the register's.
CONDITIONS = [
    (lambda c: (c[1], 1), lambda v: v >> 1 & 1),
    (lambda c: (c[0], False), lambda v: not v & 1),
    (lambda c: (c, 5), lambda v: v == 5),
    (lambda c: expr.not_equal(c, 2), lambda v: v != 2),
    (lambda c: expr.bit_xor(c[0], c[2]), lambda v: (v ^ v >> 2) & 1),
    (lambda c: expr.logic_or(c[1], expr.logic_not(c[2])), lambda v: v & 2 or not v & 4),
    (lambda c: expr.less(expr.bit_not(c), 4), lambda v: 7 - v < 4),
    (lambda c: expr.equal(expr.bit_and(c, 3), 1), lambda v: v & 3 == 1),
]


def add_steps(rng, qc, count, depth=0):
    """Add random instructions, and return them as functions from a value and a state to the next ones."""
    c, steps = qc.cregs[0], []

    def block():
        return add_steps(rng, qc, rng.integers(1, 4), depth + 1)

    for _ in range(count):
        kind, (a, b, k), angle = (
            rng.integers(6 if depth > 1 else 9),
            map(int, rng.permutation(3)),
            rng.uniform(0.5, 2.5),
        )
        if kind < 3:
            qc.ry(angle, a), qc.cx(a, b)
            steps += [evolving(library.RYGate(angle), [a]), evolving(library.CXGate(), [a, b])]
        elif kind == 3:
            qc.reset(a)
            steps.append(lambda value, rho, a=a: [(value, rho.reset([a]))])
        elif kind < 6:
            qc.h(a), qc.measure(a, k)
            steps += [evolving(library.HGate(), [a]), measuring(a, k)]
        elif kind < 8:
            condition, holds = CONDITIONS[rng.integers(len(CONDITIONS))]
            with qc.if_test(condition(c)) as otherwise:
                first, second = block(), []
            if kind == 7:
                with otherwise:
                    second = block()
            steps.append(choosing(lambda value, holds=holds: 0 if holds(value) else 1, [first, second]))
        else:
            blocks = []
            with qc.switch(c) as case:
                for labels in (0, 3), (6,), (case.DEFAULT,):
                    with case(*labels):
                        blocks.append(block())
            steps.append(choosing(lambda value: {0: 0, 3: 0, 6: 1}.get(value, 2), blocks))
    return steps


def evolving(gate, qubits):
    return lambda value, rho: [(value, rho.evolve(gate, qubits))]


def measuring(qubit, k):
    keep = [Operator(np.diag([1 - bit, bit])) for bit in (0, 1)]
    return lambda value, rho: [(value & ~(1 << k) | bit << k, rho.evolve(keep[bit], [qubit])) for bit in (0, 1)]


def choosing(choice, blocks):
    return lambda value, rho: branches(blocks[choice(value)], {value: rho}).items()


def branches(steps, states):
    """The state that goes with each value of the register, whose trace is that value's probability."""
    for step in steps:
        after = {}
        for value, rho in (branch for item in states.items() for branch in step(*item)):
            after[value] = after[value] + rho if value in after else rho
        states = after
    return states


def random_dynamic(seed):
    rng, qc = np.random.default_rng(seed), QuantumCircuit(3, 3)
    qc.ry(1.1, range(3)), qc.measure([0, 1], [2, 0]), qc.h(range(2))
    steps = [evolving(library.RYGate(1.1), [k]) for k in range(3)] + [measuring(0, 2), measuring(1, 0)]
    steps += [evolving(library.HGate(), [k]) for k in range(2)] + add_steps(rng, qc, 5)
    return qc, steps


def exact(qc, backend="cpu", **options):
    return Sampler(None, backend=backend, **options).run([qc]).result()[0].join_data().get_probabilities()


def counts(qc, backend="cpu", shots=8, **options):
    return Sampler(shots, 1, backend=backend, **options).run([qc]).result()[0].join_data().get_counts()


@pytest.mark.parametrize("seed", [*range(12), 15, 18, 26])
def test_random_circuits_have_each_branch_s_probability_and_state(backend, seed):
    qc, steps = random_dynamic(seed)
    states = branches(steps, {0: DensityMatrix.from_label("000")})
    expected = {f"{value:03b}": rho.trace().real for value, rho in states.items() if rho.trace().real > 1e-13}
    assert exact(qc, backend) == pytest.approx(expected, abs=1e-12)
    assert_drawn_from(counts(qc, backend, 2000), expected)
    # No measurement is final after this.
    last = QuantumCircuit(3)
    last.rx(0.4, range(3)), qc.compose(last, inplace=True)
    total = DensityMatrix(sum(rho.data for rho in states.values())).evolve(last)
    words = ["ZIX", "IYI", "XZZ"]
    values = Estimator(backend=backend).run([(qc, words)]).result()[0].data.evs
    assert_close(values, np.array([total.expectation_value(Pauli(word)).real for word in words]))


@pytest.mark.parametrize("seed", range(20, 26))
def test_random_circuits_with_noise_have_aer_s_distribution(backend, seed):
    aer = pytest.importorskip("qiskit_aer")
    qc, model = random_dynamic(seed)[0], aer.noise.NoiseModel()
    model.add_all_qubit_quantum_error(aer.noise.depolarizing_error(0.2, 2), "cx")
    model.add_all_qubit_quantum_error(aer.noise.amplitude_damping_error(0.3), ["h", "measure"])
    model.add_quantum_error(aer.noise.pauli_error([("X", 0.3), ("I", 0.7)]), "reset", [1])
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.25, 0.75]])
    theirs = aer.AerSimulator(noise_model=model).run(qc, shots=3000, seed_simulator=1).result().get_counts()
    assert_drawn_from(theirs, expected := exact(qc, backend, noise=model))
    assert_drawn_from(counts(qc, backend, 3000, noise=model), expected)


def test_a_reset_is_not_sampled_and_has_a_slope(backend):
    qnn = pytest.importorskip("qumat_qdp.qiskit._networks", exc_type=ImportError).EstimatorQNN
    qc = QuantumCircuit(2)
    qc.ry(angle := Parameter("a"), 0), qc.cx(0, 1), qc.reset(0)
    network = qnn(
        circuit=qc, observables=[Pauli("ZI"), Pauli("XI")], weight_params=[angle], estimator=Estimator(backend=backend)
    )
    assert_close(network.forward(None, 0.7), [[0.764842, 0]], 1e-6)
    assert_close(network.backward(None, 0.7)[1], [[[-0.644218], [0]]], 1e-6)


@pytest.mark.parametrize("state", [random_statevector(4, 1), "r-", 2], ids=["amplitudes", "label", "index"])
def test_initialize_after_gates(engine, state):
    qc = QuantumCircuit(3)
    qc.ry(0.8, 0), qc.cx(0, 1), qc.initialize(state, [2, 0]), qc.cx(2, 1)
    assert_close(
        engine.density_matrices(None, Circuit.from_qiskit(qc))[0].astype(complex), DensityMatrix(qc).data, 1e-6
    )


def test_only_measurements_that_something_follows_become_bits():
    qc = QuantumCircuit(3, 3)
    qc.reset(2), qc.h(0), qc.measure(1, 0), qc.measure(0, 2)
    with qc.if_test((2, 0)):
        qc.x(2)
    with qc.if_test((1, 1)):
        qc.y(2)
    qc.measure(2, 1)
    expected = Circuit(3).h(0)
    assert Circuit.from_qiskit(qc) == expected.append(Circuit(3).x(2), when={expected.measure(0): 0})


def test_repeating_until_success_keeps_few_bits(backend):
    qc = QuantumCircuit(1, 1)
    qc.h(0), qc.measure(0, 0)
    with qc.for_loop(range(40)), qc.if_test((0, 1)):
        qc.reset(0), qc.ry(3, 0), qc.measure(0, 0)
    assert exact(qc, backend)["1"] == pytest.approx(np.sin(1.5) ** 80 / 2)


def test_variables_and_loops_that_depend_on_no_outcome(backend):
    qc = QuantumCircuit(
        QuantumRegister(2), bits := ClassicalRegister(2, "bits"), total := ClassicalRegister(3, "total")
    )
    ones, rounds = (qc.add_var(name, expr.lift(0, types.Uint(3))) for name in ("ones", "rounds"))
    with qc.while_loop(expr.less(rounds, 6)):
        qc.store(rounds, expr.add(rounds, 1))
        with qc.if_test(expr.equal(rounds, 2)):
            qc.continue_loop()
        with qc.if_test(expr.greater(expr.div(expr.mul(rounds, 1), 5), 0)):
            qc.break_loop()
        with qc.box():
            qc.reset(0), qc.h(0), qc.measure(0, bits[0])
        with qc.if_test((bits[0], 1)):
            qc.store(ones, expr.add(ones, 1))
    qc.store(total, expr.shift_left(ones, 1)), qc.store(expr.index(total, 0), True), qc.store(bits, 2)
    assert exact(qc, backend) == pytest.approx({"00110": 1 / 8, "01110": 3 / 8, "10110": 3 / 8, "11110": 1 / 8})


def test_a_gate_inside_blocks_gets_each_value_and_stays_unbound(backend):
    qc, angle = QuantumCircuit(1, 1), Parameter("a")
    with qc.for_loop(range(1, 3)) as k, qc.if_test((0, 0)):
        qc.rv(angle * k, 0, 0, 0)
    estimator = Estimator(backend=backend)
    for _ in range(2):
        assert_close(estimator.run([(qc, "Z", [[0.2], [0.9]])]).result()[0].data.evs, np.cos([0.6, 2.7]))
    qnn = pytest.importorskip("qumat_qdp.qiskit._networks", exc_type=ImportError).EstimatorQNN
    for _ in range(2):
        assert_close(qnn(circuit=qc, input_params=[angle]).forward([[0.2], [0.9]], None)[:, 0], np.cos([0.6, 2.7]))


def on_an_outcome(qc, jump):
    with qc.for_loop(range(2)), qc.if_test((0, 1)):
        jump()


def on_many_outcomes(qc):
    qc.add_register(wide := ClassicalRegister(21))
    for clbit in wide:
        qc.h(0), qc.measure(0, clbit)
    qc.if_test((wide, 3), QuantumCircuit(1), [0], [])


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda qc: qc.while_loop((0, 1), QuantumCircuit(1), [0], []), "gate 2, while_loop: .* depends on an outcome"),
        (lambda qc: on_an_outcome(qc, qc.break_loop), "break_loop: .* depends on an outcome"),
        (lambda qc: on_an_outcome(qc, qc.continue_loop), "continue_loop: .* depends on an outcome"),
        (lambda qc: qc.while_loop((1, 0), QuantumCircuit(1), [0], []), "has not ended after 10,000 rounds"),
        (lambda qc: qc.if_test(qc.add_input("go", types.Bool()), QuantumCircuit(1), [0], []), "go has no value"),
        (lambda qc: qc.store(qc.cregs[0], expr.div(3, qc.cregs[0])), "store: a classical expression fails"),
        (on_many_outcomes, "may depend on 20 measurements, got 21"),
        (lambda qc: qc.append(Kraus([np.eye(32) * 0.6, np.eye(32)[::-1] * 0.8]), range(5)), "more than 4 qubits"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(add, message):
    qc = QuantumCircuit(5, 2)
    qc.h(0), qc.measure(0, 0), add(qc)
    with pytest.raises(InvalidInputError, match=message):
        Circuit.from_qiskit(qc)


def channels(rate=0.2):
    circuit = Circuit(3).ry(features(1)[0], 0).cx(0, 1).ry(0.9, 2).depolarize(rate, [2, 0]).depolarize(4 / 3, 1).h(1)
    circuit.pauli_error({"X0 Z2": 0.1, "Y1": 0.2}).amplitude_damp(0.3, 0, 0.25).cry(1.3, 2, 1).phase_damp(0.4, 1)
    keep = np.diag([1, 0.6, 0.8, 1])
    return circuit.relax(50, 80, 30, 2, 0.2).kraus([keep, np.roll(np.sqrt(np.eye(4) - keep**2), 1, 0)], [2, 1]).reset(0)


def test_channels_are_exported(backend):
    engine, circuit = QdpEngine(precision="float64", backend=backend), channels()
    qc = circuit.to_qiskit()
    expected = DensityMatrix(qc.assign_parameters([0.7])).data
    for one in circuit, Circuit.from_qiskit(qc):
        assert_close(engine.density_matrices([[0.7]], one)[0], expected)


def test_measurements_and_conditions_are_exported(backend):
    circuit, inner = Circuit(2).ry(0.9, 0).h(1), Circuit(2).ry(1.2, 1).amplitude_damp(0.3, 1)
    first, second, _ = circuit.measure(0), circuit.measure(1), inner.measure(1)
    circuit.append(inner, when={first: 0, second: 1}).append(Circuit(2).h(0).global_phase(1), when={2: 1}).measure(0)
    found = QdpEngine(precision="float64", backend=backend).probabilities(None, circuit, ["M0", "M1", "M2", "M3"])[0]
    expected, qc = {f"{k:04b}": chance for k, chance in enumerate(found) if chance > 1e-13}, circuit.to_qiskit()
    assert exact(qc, backend) == pytest.approx(expected)
    aer = pytest.importorskip("qiskit_aer")
    assert_drawn_from(aer.AerSimulator().run(qc, shots=3000, seed_simulator=1).result().get_counts(), expected)


def test_what_qiskit_lacks_is_not_exported():
    selecting = Circuit(1)
    selecting.measure(0, postselect=1)
    for circuit, message in [
        (channels(weights()[()]), "gate 3, depolarize: .* must be numbers"),
        (Circuit(1).readout_error(0.1, 0.2, 0), "gate 0, readout_error: .*ReadoutError"),
        (selecting, "gate 0, measure: Qiskit has no postselection"),
        (Circuit(9).depolarize(0.1, range(9)), "over 4,194,304 entries"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            circuit.to_qiskit()
