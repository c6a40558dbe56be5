"""The device's draws: their forms against `default.qubit`'s, and their statistics against exact values."""

import numpy as np
import pytest
import torch

from qumat_qdp import InvalidInputError, _host_calls

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import HERMITIAN, assert_same, form_of, import_jax, qnodes  # noqa: E402
from pennylane_plugin.test_measurements import ANGLES, OBSERVABLES, WIRES, measured  # noqa: E402

SAMPLED = {
    "sample": lambda: (qml.sample(), qml.sample(wires=[2, 0]), qml.sample(wires=1, dtype=np.int8)),
    "eigenvalues": lambda: (qml.sample(qml.X(0) @ qml.Y(2)), qml.sample(qml.Hermitian(HERMITIAN, [3, 1]))),
    "moments": lambda: (qml.expval(qml.Z(0) + 0.5 * qml.X(0) @ qml.Y(1)), qml.var(qml.H(2)), qml.expval(qml.Y(3))),
    "probs": lambda: qml.probs([3, 1]),
    "counts": lambda: (qml.counts(), qml.counts(qml.Y(1)), qml.counts(wires=[1, 0], all_outcomes=True)),
    "shadows": lambda: (qml.shadow_expval(qml.Z(0) @ qml.X(1), seed=1), qml.classical_shadow([2, 0]), qml.probs(0)),
}


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize("shots", [1, 50, (20, 30, 30)], ids=str)
def test_results_have_default_qubit_s_forms(name, shots, backend):
    ours, theirs = qnodes(measured(SAMPLED[name], range(4)), 4, backend, shots=shots)
    for angle in ANGLES[0], ANGLES[2]:
        assert form_of(ours(angle)) == form_of(theirs(angle))


def test_a_batch_of_one_keeps_its_axis():
    function = measured(lambda: (qml.expval(qml.Z(0)), qml.var(qml.Z(0)), qml.probs(0), qml.sample(qml.X(3))))
    assert [result.shape for result in qnodes(function, shots=9)[0](ANGLES[1])] == [(1,), (1,), (1, 2), (1, 9)]


@pytest.mark.parametrize("name", sorted(OBSERVABLES.keys() - {"sparse", "a long sum"}))
@pytest.mark.parametrize("shots", [10**8, (50_000,) * 2], ids=["counted", "sampled"])
def test_each_observable_has_its_mean_and_variance(name, shots, backend):
    make = OBSERVABLES[name]
    ours, _ = qnodes(measured(lambda: (qml.expval(make()), qml.var(make()), qml.expval(qml.X(0)))), WIRES, backend)
    estimate, exact = qml.set_shots(ours, shots)(ANGLES[2]), ours(ANGLES[2])
    assert_same(*((estimate, exact, 3e-3) if shots == 10**8 else (estimate, (exact, exact), 0.15)))


def test_draws_follow_the_wires_labels(backend, precision):
    function = measured(lambda: (qml.probs([3, "c"]), qml.expval(qml.Y("a")), qml.probs(), qml.probs(op=qml.X(0))))
    ours, theirs = qnodes(function, WIRES[::-1], backend, precision)
    assert_same(qml.set_shots(ours, 40_000)(torch.tensor(ANGLES[2], device=backend)), theirs(ANGLES[2]), 0.025)


def test_samples_and_counts_have_the_state_s_distribution(backend):
    ours, _ = qnodes(measured(lambda: (qml.sample(wires=[3, "c"]), qml.counts(wires=[3, "c"]))), WIRES, backend)
    samples, counts = qml.set_shots(ours, 20_000)(0.4)
    tally = np.bincount(samples @ [2, 1])
    assert counts == dict(zip(["00", "01", "10", "11"], tally, strict=True))
    assert_same(tally / 20_000, qnodes(measured(lambda: qml.probs([3, "c"])), WIRES)[1](0.4), 0.015)


@pytest.mark.parametrize("shots", [1, 101])
@pytest.mark.parametrize("pauli", [qml.Z, qml.X])
def test_measurements_in_one_basis_share_their_draws(shots, pauli, backend):
    def bell(measurements):
        return qnodes(lambda: (qml.RY(np.full(40, np.pi / 2), 0), qml.CNOT([0, 1])) and measurements(), 2, backend)[0]

    first, second = qml.set_shots(bell(lambda: [qml.expval(pauli(k)) for k in (0, 1)]), shots)()
    assert_same(first, second)
    assert first.std() > 0.05
    mean, samples = qml.set_shots(bell(lambda: (qml.expval(pauli(0)), qml.sample(pauli(1)))), shots)()
    assert_same(mean, samples.mean(1))


def test_a_shadow_has_pennylane_s_bases_and_the_state_s_values(backend):
    words = [qml.X("a"), qml.Y(0), qml.Z(3) @ qml.Y("c")]
    ours, theirs = qnodes(measured(lambda: qml.classical_shadow([0, "a", 3, "c"], seed=5)), WIRES, backend)
    assert_same(*[qml.set_shots(qnode, 30)(0.4)[1] for qnode in (ours, theirs)])
    shadow = qml.ClassicalShadow(*qml.set_shots(ours, 30_000)(0.4), wire_map=[0, "a", 3, "c"])
    exact = np.array(qnodes(measured(lambda: [*map(qml.expval, words)]), WIRES)[1](0.4))
    assert_same(shadow.expval(words), exact, 0.06)
    assert_same(qnodes(measured(lambda: qml.shadow_expval(words)), WIRES, shots=30_000)[0](0.4), exact, 0.06)


def draws(device):
    return qml.QNode(lambda: qml.H(0) and qml.sample(wires=0), device, shots=64)().tolist()


def test_seeds():
    device = qml.device("qdp", seed=3)
    assert draws(device) == draws(qml.device("qdp", seed=3)) != draws(device)
    assert draws(qml.device("qdp")) != draws(qml.device("qdp"))


def test_numpy_s_global_seed_repeats_the_draws_and_gives_default_qubit_s_later_numbers():
    def run(name):
        np.random.seed(0)
        return draws(qml.device(name)), np.random.random()

    assert run("qdp") == run("qdp")
    assert run("qdp")[1] == run("default.qubit")[1]


def test_a_jax_key_is_a_seed():
    random = import_jax().random
    devices = [qml.device("qdp", seed=key) for key in (random.PRNGKey(1), random.key(1), random.key(2))]
    assert draws(devices[0]) == draws(devices[0]) == draws(devices[1]) != draws(devices[2])


def test_a_jax_key_may_be_traced():
    jax = import_jax()
    mean = measured(lambda: qml.expval(qml.Z(2)), range(3))
    others = measured(lambda: (qml.sample(qml.X(1)), qml.probs([2, 0]), qml.var(qml.Y(1))), range(3))

    def results(key, t, shots=20_000):
        device = qml.device("qdp", seed=key)
        samples, *rest = qml.QNode(others, device, shots=shots)(t)
        return samples, *rest, *jax.value_and_grad(qml.QNode(mean, device, shots=shots))(t)

    with jax.enable_x64(True):
        t, exact = jax.numpy.array(0.4), qnodes(mean)[0]
        samples, *rest = jax.jit(results)(jax.random.key(3), t)
        assert_same((samples, *rest), results(jax.random.key(3), t))
        assert_same(rest[2:], [*jax.value_and_grad(exact)(t)], 0.03)
    expected = qnodes(measured(lambda: (qml.expval(qml.X(1)), qml.probs([2, 0]), qml.var(qml.Y(1))), range(3)))[1](0.4)
    # Half of the samples would have another mean if they were sorted.
    assert_same((np.mean(samples[:10_000]), *rest[:2]), expected, 0.04)


@pytest.mark.parametrize("shots", [None, 400])
def test_shifted_tapes_run_as_one_batch_with_draws_of_their_own(shots, backend, monkeypatch):
    def function(w):
        qml.RY(np.zeros(500), 0)
        for angle in w:
            qml.RY(angle, 0)
        return qml.expval(qml.Z(0)), qml.probs(0)

    tape = qml.tape.make_qscript(function, shots)(np.full(3, 0.2))
    tape.trainable_params = [1, 2, 3]
    tapes, gradients = qml.gradients.param_shift(tape)
    calls, run = [], _host_calls.run
    monkeypatch.setattr(_host_calls, "run", lambda *arguments: calls.append(len(arguments[1])) or run(*arguments))
    slopes, _ = map(np.array, gradients(qml.execute(tapes, qml.device("qdp", backend=backend, seed=1))))
    assert calls == [6 * 500] * (1 if shots else 2)
    assert_same(slopes.mean(1), np.full(3, -np.sin(0.6)), 0.006 if shots else 1e-11)
    if shots:
        assert_same(np.cov(slopes) * 2 * shots / np.cos(0.6) ** 2, np.eye(3), 0.2)


def test_a_bad_tape_among_others_is_named_by_its_own_row():
    item = qml.expval(qml.Z(0))
    tapes = [qml.tape.QuantumScript([qml.RX(np.array(x), 0)], [item]) for x in ([0, 1.0], [1, np.nan])]
    with pytest.raises(InvalidInputError, match="row 1"):
        qml.execute(tapes, qml.device("qdp", backend="cpu"))


def test_an_eigenbasis_on_more_wires_than_a_matrix_may_have(monkeypatch):
    monkeypatch.setattr("qumat_qdp.pennylane._execution.MAX_UNITARY_QUBITS", 1)
    ours, _ = qnodes(lambda: qml.X(1) and qml.sample(qml.Z(0) @ qml.Z(1) + 3 * qml.Z(0)), shots=3)
    assert_same(ours(), np.full(3, 2.0))


def test_a_state_whose_norm_is_not_1_has_no_draws():
    with pytest.raises(InvalidInputError, match="norm 1"):
        qnodes(lambda: qml.StatePrep([1, 1], 0) and qml.sample(), shots=5)[0]()
