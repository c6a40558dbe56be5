"""`Estimator` and `Sampler`, against Qiskit's state-vector primitives."""

import collections
import pickle
import subprocess
import sys

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import UnitaryGate
from qiskit.primitives import BitArray, StatevectorEstimator, StatevectorSampler
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.quantum_info import Pauli, SparseObservable, SparsePauliOp, Statevector, random_pauli_list

from qiskit_adapters.support import assert_close, assert_drawn_from, model, random
from qumat_qdp import InvalidInputError, OutOfMemoryError
from qumat_qdp.qiskit import Estimator, Sampler, _batches, _conversion

QC = model(3)["circuit"]
SUM = SparsePauliOp(["XYZ", "ZZI", "III", "ZZI"], [0.5, 2, 1.5, -0.25])
A, B, C = map(Parameter, "abc")


def assert_same_estimates(pubs, backend="cpu", **options):
    ours, theirs = Estimator(backend=backend, **options).run(pubs), StatevectorEstimator(**options).run(pubs)
    assert ours.done()
    assert ours.result().metadata == theirs.result().metadata
    for our, their in zip(ours.result(), theirs.result(), strict=True):
        assert_close(our.data.evs, their.data.evs)
        assert_close(our.data.stds, their.data.stds)
        assert (our.data.shape, our.data.evs.shape, our.metadata) == (their.data.shape,) * 2 + (their.metadata,)


def distribution(qc, register):
    """A register's exact distribution, in a bound circuit whose measurements are all final."""
    sources = {item.clbits[0]: qc.find_bit(item.qubits[0]).index for item in qc.data if item.name == "measure"}
    chances = collections.Counter()
    for index, chance in enumerate(Statevector(qc.remove_final_measurements(False)).probabilities()):
        chances[sum((index >> sources[bit] & 1) << k for k, bit in enumerate(register) if bit in sources)] += chance
    return chances


def assert_same_shots(pubs, backend="cpu", **options):
    """The layout is that of Qiskit's results, and the draws follow each set's distribution."""
    ours, theirs = Sampler(600, 5, backend=backend), StatevectorSampler(default_shots=600)
    for pub, our, their in zip(pubs, *(one.run(pubs, **options).result() for one in (ours, theirs)), strict=True):
        assert (list(our.data), our.data.shape, our.metadata) == (list(their.data), their.data.shape, their.metadata)
        pub = SamplerPub.coerce(pub)
        for register, bits, expected in zip(pub.circuit.cregs, our.data.values(), their.data.values(), strict=True):
            assert (bits.array.shape, bits.num_bits) == (expected.array.shape, expected.num_bits)
            for index, bound in np.ndenumerate(pub.parameter_values.bind_all(pub.circuit)):
                assert_drawn_from(bits.get_int_counts(index), distribution(bound, register))


def estimate(qc, observable="Z", values=None):
    return Estimator(backend="cpu").run([(qc, observable, values)]).result()[0].data.evs


def measured(qc):
    return qc.measure_all(inplace=False)


def test_pubs_broadcast_as_in_qiskit(backend):
    by_name = {tuple(QC.parameters)[:0:-1]: random(2, 8), QC.parameters[0].name: [0.3, 0.4]}
    bound = QC.assign_parameters(random(9))
    bound.metadata = {"kind": "bound"}
    pubs = [
        (QC, SUM, random(9)),
        (QC, "XZI", random(1, 9)),
        (bound, [[SUM, Pauli("-YIZ")], [{"XXI": 0.5, "IIZ": -1}, SparseObservable("ZIX")]]),
        (QC, [["ZZZ"], [SUM]], random(3, 9)),
        (QC, ["IIX", "IYI", "ZII"], random(3, 9)),
        (QC, ["IIX", "IYI", "ZII"], random(2, 1, 9)),
        (QC, SUM, by_name),
        (QC, SUM, np.empty((0, 9))),
    ]
    assert_same_estimates(pubs, backend)
    assert_same_estimates(pubs[-1:], backend)
    assert len(Estimator().run([]).result()) == 0


def test_sets_with_observables_of_their_own_are_not_crossed(backend, calls):
    qc, x = QuantumCircuit(16), random(20)
    qc.ry(A, range(16)), qc.cx(0, 15)
    words = random_pauli_list(2, 20, seed=1, phase=False)
    observables = [SparsePauliOp(word, 1 + k // 2).apply_layout([0, 15], 16) for k, word in enumerate(words)]
    values = Estimator(backend=backend).run([(qc, observables, x)]).result()[0].data.evs
    pair = QuantumCircuit(2)
    pair.ry(A, [0, 1]), pair.cx(0, 1)
    states = [Statevector(pair.assign_parameters([angle])) for angle in x]
    assert_close(values, [(1 + k // 2) * states[k].expectation_value(word).real for k, word in enumerate(words)])
    assert (sum(calls["rows"]), max(calls["rows"]) <= 2) == (20, True)
    x[13] = np.nan
    with pytest.raises(InvalidInputError, match="pub 0: row 13"):
        Estimator(backend=backend).run([(qc, observables, x)])


def test_projectors_are_observables():
    bound = QC.assign_parameters(random(9))
    assert_close(estimate(bound, "101"), Statevector(bound).probabilities()[5])
    with pytest.raises(InvalidInputError, match="more than 16 projectors"):
        estimate(QuantumCircuit(17), "0" * 17)


def test_noise_of_a_precision_is_qiskit_s_for_the_seed():
    pubs = [(QC, [["ZZZ"], [SUM]], random(3, 9)), (QC, SUM, random(9), 0.5), (QC, SUM, random(9), 0)]
    assert_same_estimates(pubs[:1], default_precision=0.1, seed=3)
    ours, theirs = Estimator(seed=3), StatevectorEstimator(seed=np.random.default_rng(3))
    for our, their in zip(*(one.run(pubs, precision=0.1).result() for one in (ours, theirs)), strict=True):
        assert_close(our.data.evs, their.data.evs)
    ours, theirs = (kind(seed=np.random.default_rng(1)) for kind in (Estimator, StatevectorEstimator))
    for _ in range(2):
        assert_close(*(one.run(pubs, precision=0.2).result()[0].data.evs for one in (ours, theirs)))


def test_single_precision(backend):
    pub = QC, SUM, random(4, 9)
    single = Estimator(backend=backend, dtype="float32").run([pub]).result()[0].data.evs
    assert 1e-10 < np.abs(single - estimate(*pub)).max() < 1e-5
    pubs = [(measured(QC), random(4, 9))]
    single, double = (Sampler(seed=1, backend=backend, dtype=dtype).run(pubs) for dtype in ("float32", "float64"))
    assert np.mean(single.result()[0].data.meas.array == double.result()[0].data.meas.array) > 0.999


def test_equal_circuits_are_converted_once_and_run_in_one_call(calls):
    qc, x = model(3)["circuit"], random(5, 9)
    pubs = [(qc.copy(), observable, row) for observable in ("ZZZ", SUM) for row in x]
    for _ in range(2):
        assert_same_estimates(pubs)
    assert calls == {"rows": [5, 5], "conversions": 1}
    for _ in range(2):
        assert_same_shots([(measured(qc), row) for row in x])
    assert calls == {"rows": [5] * 4, "conversions": 2}


def test_bound_copies_of_a_circuit_are_converted_once_and_run_in_one_call(calls):
    qc = model(3, reps=2)["circuit"]
    copies = [qc.assign_parameters(row) for row in random(4, 12)]
    assert_same_estimates([(copy, ["XIZ", SUM]) for copy in copies])
    assert_same_shots([measured(copy) for copy in copies])
    assert calls == {"rows": [4, 4], "conversions": 2}
    copies[1].rx(np.nan, 0)
    with pytest.raises(InvalidInputError, match=r"pub 1: gate \d+, rx: .*finite"):
        Estimator().run([(copy, "ZZZ") for copy in copies])


class Turn(Gate):
    """A gate that Qiskit takes to equal any other of its class."""

    def __init__(self, angle):
        super().__init__("turn", 1, [])
        self.angle = angle

    def __array__(self, dtype=None, copy=None):
        return turn(self.angle)


def turn(angle):
    return np.array([[np.cos(angle / 2), -np.sin(angle / 2)], [np.sin(angle / 2), np.cos(angle / 2)]], complex)


def test_a_circuit_that_is_changed_in_place_is_never_stale():
    inner, qc = QuantumCircuit(1), QuantumCircuit(1)
    inner.ry(0.1, 0), qc.ry(1, 0), qc.append(inner.to_gate(), [0]), qc.append(Turn(0.2), [0]), qc.unitary(turn(0.3), 0)

    def replace(position, **changes):
        qc.data[position] = qc.data[position].replace(**changes)

    angle, estimator = 1.6, Estimator(backend="cpu")
    for change, step in [
        (lambda: qc.ry(0.25, 0), 0.25),
        (lambda: replace(0, params=[1 + 5e-11]), 5e-11),
        (lambda: qc.data[1].operation.definition.ry(0.125, 0), 0.125),
        (lambda: setattr(qc.data[2].operation, "angle", 0.1), -0.1),
        (lambda: replace(3, operation=UnitaryGate(turn(0.3 + 1e-9))), 1e-9),
        (lambda: qc.data.pop(), -0.25),
    ]:
        before = estimator.run([(qc, "Z")])
        change()
        assert_close(before.result()[0].data.evs, np.cos(angle), 1e-13)
        angle += step
        assert_close(estimator.run([(qc, "Z")]).result()[0].data.evs, np.cos(angle), 1e-13)


def test_formulas_that_print_alike_are_told_apart():
    for formula, angle in (A / -(B * C), 1 / 6), (A / -B * C, 3 / 2):
        qc = QuantumCircuit(1)
        qc.rx(formula, 0)
        assert_close(estimate(qc, values=[1, 2, 3]), np.cos(angle))


def test_a_stranger_with_a_parameter_s_name_is_not_that_parameter():
    for parameter in A, Parameter("a"):
        qc = QuantumCircuit(1)
        qc.rx(2 * parameter, 0)
        assert _conversion.converted(qc).parameters == (parameter,)


def test_known_faults_of_converters(backend):
    x, many, both, phase = ParameterVector("x", 11), QuantumCircuit(2), QuantumCircuit(2), QuantumCircuit(2)
    for k in range(11):
        many.ry(x[k], int(k != 2))
    both.ry(0.4, 0), both.ry(1.1, 1), phase.h(0), phase.x(1), phase.cp(A, 0, 1)
    pubs = [(many, "IZ", np.arange(11) / 10), (both, "XZ"), (phase, "IX", [[0.5], [2]])]
    values = [result.data.evs for result in Estimator(backend=backend).run(pubs).result()]
    assert_close(np.hstack(values), [0.980067, 0.820856, 0.877583, -0.416147], 1e-6)
    qc = QuantumCircuit(3, 2)
    qc.h(0), qc.x(2), qc.measure(2, 0), qc.measure(1, 1)
    assert Sampler(backend=backend).run([qc]).result()[0].data.c.get_counts() == {"01": 1024}


def test_registers_and_shots_are_as_in_qiskit(backend):
    wide, idle = ClassicalRegister(70, "wide"), ClassicalRegister(2, "idle")
    mixed = QuantumCircuit(QuantumRegister(3), ClassicalRegister(9, "a"), idle, wide).compose(QC)
    mixed.add_register(ClassicalRegister(name="alias", bits=[wide[69], mixed.clbits[0]]))
    mixed.measure([1, 2, 2, 0], [0, 0, 8, 4]), mixed.barrier(), mixed.measure(0, wide[69])
    early, unread = QuantumCircuit(2, 2), QuantumCircuit(1, 1)
    early.h(0), early.measure(0, 1), early.ry(1, 1), early.measure(1, 0), unread.h(0)
    swapped = QuantumCircuit(2, 2)
    swapped.h(0), swapped.measure(0, 0), swapped.ry(1, 1), swapped.measure(1, 1)
    pubs = [
        (measured(QC), random(2, 3, 9)),
        (measured(QC), random(9), 5),
        (mixed, random(2, 9), 7),
        early,
        swapped,
        unread,
    ]
    assert_same_shots(pubs, backend)
    assert_same_shots([early, (mixed, np.empty((0, 9)))], backend, shots=3)


def test_sets_are_sampled_a_few_at_a_time(monkeypatch, calls):
    monkeypatch.setattr(_batches, "_MOST_VALUES", 1200)
    assert_same_shots([(measured(QC), random(3, 9)), (measured(QC), random(2, 9))])
    assert calls["rows"] == [2, 2, 1]
    x = random(4, 9)
    x[3, 0] = np.nan
    with pytest.raises(InvalidInputError, match="pub 0: row 3"):
        Sampler(600).run([(measured(QC), x)])


def test_equal_sets_get_independent_draws_that_a_seed_repeats(backend):
    qc, other = QuantumCircuit(1), QuantumCircuit(1)
    qc.ry(A, 0), other.rx(A, 0)
    pubs = [(measured(circuit), np.full((5, 1), np.pi / 2)) for circuit in (qc, qc, other)]

    def draws(sampler):
        return np.vstack([result.data.meas.array[..., 0] for result in sampler.run(pubs).result()])

    shots = draws(sampler := Sampler(seed=7, backend=backend))
    assert np.abs(np.corrcoef(shots) - np.eye(15)).max() < 0.15
    assert np.array_equal(shots, draws(sampler))
    assert np.array_equal(shots, draws(Sampler(seed=7, backend=backend)))
    assert not np.array_equal(shots, draws(Sampler(seed=8, backend=backend)))
    noisy = Estimator(seed=7, default_precision=0.1, backend=backend)
    pubs = [(circuit, "Z", np.zeros((1000, 1))) for circuit in (qc, qc, other)]
    values, again = (np.array([result.data.evs for result in noisy.run(pubs).result()]) for _ in range(2))
    assert np.abs(np.corrcoef(values) - np.eye(3)).max() < 0.15
    assert np.array_equal(values, again)


@pytest.mark.parametrize("rest", [-0.5, -1, 0.5])
def test_an_angle_whose_parameter_cancels(rest):
    qc = QuantumCircuit(1)
    qc.ry(A * B + C, 0)
    bound = qc.assign_parameters({A: 0, C: rest})
    assert_close(estimate(bound, values=[0.3] * bound.num_parameters), np.cos(rest))


def test_a_generator_goes_on_and_no_seed_draws_anew():
    pubs = [(measured(QC), random(2, 9))] * 2
    one, twin = (Sampler(seed=np.random.default_rng(2)) for _ in range(2))
    first, second, again = (sampler.run(pubs).result()[0].data.meas for sampler in (one, one, twin))
    assert second != first == again
    first, second = Sampler().run(pubs).result()
    assert first.data.meas != second.data.meas


@pytest.mark.parametrize("width", [3, 8, 13, 63, 64, 70])
def test_counts_are_those_of_a_plain_bit_array(width):
    qc = QuantumCircuit(3, width).compose(QC)
    qc.measure([0, 1, 2], [0, width // 2, width - 1])
    job = Sampler(50, 1).run([(qc, random(2, 3, 9))])
    bits, plain = job.result()[0].data.c, pickle.loads(pickle.dumps(job)).result()[0].data.c
    assert type(plain) is BitArray
    for place in None, (1, 2):
        assert list(bits.get_counts(place).items()) == list(plain.get_counts(place).items())
        assert bits.get_int_counts(place) == plain.get_int_counts(place)


def test_a_circuit_without_registers_gives_nothing_and_warns():
    with pytest.warns(UserWarning, match="no classical register"):
        assert len(Sampler().run([QuantumCircuit(1)]).result()[0].data) == 0


def test_what_is_refused_is_named_with_its_pub():
    good, bad = QuantumCircuit(1, 1), QuantumCircuit(1, 1)
    bad.append(Gate("opaque", 1, []), [0])
    with pytest.raises(InvalidInputError, match="pub 1: gate 0, opaque"):
        Estimator().run([(good, "Z"), (bad, "Z")])
    with pytest.raises(InvalidInputError, match="pub 1: gate 0, opaque"):
        Sampler().run([good, bad])


def test_a_measurement_inside_an_instruction():
    inner, qc = QuantumCircuit(1, 1, name="inner"), QuantumCircuit(2, 2)
    inner.x(0), inner.measure(0, 0), qc.append(inner, [0], [1])
    assert Sampler(4).run([qc]).result()[0].data.c.get_counts() == {"10": 4}


def test_without_shots_the_distributions_are_those_of_qiskit_s_exact_sampler(backend):
    exact = pytest.importorskip("qiskit_machine_learning.primitives").QMLSampler()
    qc, bell = (
        QuantumCircuit(QuantumRegister(3), ClassicalRegister(2, "a"), ClassicalRegister(1, "b")),
        QuantumCircuit(2),
    )
    qc.compose(QC, inplace=True), qc.measure([2, 0, 1], [0, 1, 2]), bell.h(0), bell.cx(0, 1)
    pubs = [(qc, random(2, 3, 9)), (qc, random(9)), measured(bell)]
    ours, theirs = (one.run(pubs).result() for one in (Sampler(None, backend=backend), exact))

    def views(many, one, _):
        return [
            many.data.a.get_probabilities((1, 2)),
            many.data.b[1].get_probabilities()[0],
            many.join_data(["b", "a"])[0, 1].get_probabilities(),
            one.join_data().get_probabilities(),
            one.data.a.get_counts(1000),
        ]

    for our, their in zip(views(*ours), views(*theirs), strict=True):
        assert our == pytest.approx(their, abs=1 if sum(their.values()) > 2 else 1e-12)
    assert ours[2].data.meas.get_counts() == theirs[2].data.meas.get_counts() == {"00": 1, "11": 1}
    assert (ours[0].data.a.shape, ours[0].data.a.num_shots, ours[0].metadata["shots"]) == ((2, 3), None, None)
    assert Sampler(None).run([(measured(bell), None, 7)]).result()[0].data.meas.num_shots == 7


def test_bad_values_are_named_by_pub_and_row():
    x = random(3, 9)
    x[2, 1] = np.inf
    with pytest.raises(InvalidInputError, match="pub 1: row 2"):
        Estimator().run([(QC, "ZZZ", random(4, 9)), (QC, "ZZZ", x)])
    with pytest.raises(ValueError, match="number of values"):
        Estimator().run([(QC, "ZZZ")])
    with pytest.raises(InvalidInputError, match="dtype must be"):
        Estimator(dtype="int8")
    with pytest.raises(OutOfMemoryError):
        Sampler().run([(measured(QC), random(9), 10**13)])


def test_a_bad_pub_has_qiskit_s_error():
    x = random(9)
    for pub in (QC, "ZZ", x), (QC, "ZZZ", x, -0.1), (QC, "ZZZ", x, "0"), ("QC", "ZZZ"), (QC, "ZZZ", {"a": 1}):
        with pytest.raises((TypeError, ValueError)) as theirs:
            StatevectorEstimator().run([pub])
        with pytest.raises(theirs.type) as ours:
            Estimator().run([pub])
        assert str(ours.value) == str(theirs.value)


def test_values_by_name_may_come_in_any_order():
    x, parameters = random(2, 9), tuple(QC.parameters)
    named = {parameters: x}, {parameters[::-1]: x}, {parameters[4:]: x[:, :5], parameters[:4]: x[:, 5:]}
    pubs = [(QC, "XYZ", values) for values in named]
    assert_close(*([pub.data.evs for pub in one().run(pubs).result()] for one in (Estimator, StatevectorEstimator)))


def test_the_primitives_need_only_qiskit():
    program = """
import sys
sys.modules.update(dict.fromkeys(["qiskit_machine_learning", "sklearn", "torch"]))
import qiskit, qumat_qdp
qc = qiskit.QuantumCircuit(1, 1)
qc.x(0), qc.measure(0, 0)
print(qumat_qdp.qiskit.Estimator(backend="cpu").run([(qc, "Z")]).result()[0].data.evs)
print(qumat_qdp.qiskit.Sampler(3, backend="cpu").run([qc]).result()[0].data.c.get_counts())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "-1.0\n{'1': 3}\n"
