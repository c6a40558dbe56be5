"""Mid-circuit measurements, resets and postselection on the device."""

import numpy as np
import pytest
import torch

from qumat_qdp import InvalidInputError

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import (  # noqa: E402
    HERMITIAN,
    U2,
    assert_agree,
    assert_gradients_agree,
    assert_same,
    form_of,
    import_jax,
    mixed_qnodes,
    qnodes,
    scramble,
    value_and_gradients,
    value_and_slopes,
    with_each_library,
)


def feedback(x, postselect=None):
    qml.RY(x, 0), qml.CRX(0.7, [0, 1])
    first = qml.measure(0, reset=True)
    qml.cond(first, qml.RX, qml.RY)(0.6, 1), qml.CNOT([1, 0])
    second = qml.measure(1, postselect=postselect)
    qml.cond(first + second == 1, qml.H)(0)
    return qml.probs([0]), qml.expval(qml.X(0)), qml.expval(2 * first - second), qml.probs(op=[second, first])


@pytest.mark.parametrize("postselect", [None, 1])
@pytest.mark.parametrize("x", [0.8, np.array([0.8, 2])], ids=["no batch", "two rows"])
def test_exact_results_are_default_qubit_s(x, postselect, backend):
    assert_agree(feedback, x, postselect, backend=backend)
    ours, theirs = qnodes(feedback, backend=backend)
    assert_same(qml.defer_measurements(ours)(x, postselect), theirs(x, postselect))


@with_each_library
def test_a_batch_that_postselects_among_many_wires(interface, backend):
    def function(x):
        scramble(range(7)), qml.cond(qml.measure(3, reset=True, postselect=1), qml.CRX)(x, [2, 3])
        return feedback(x, 0)

    assert_gradients_agree(interface, function, np.array([0.8, 2]), backend=backend)


def test_outcomes_need_no_spare_wires():
    assert_same(qnodes(feedback, 2)[0](0.8), qnodes(feedback)[1](0.8))
    with pytest.raises(qml.exceptions.WireError):
        qnodes(feedback, 1)[0](0.8)


METHODS = [
    {"shots": 10**5},
    {"shots": (10**5, 50_000)},
    {"shots": 10**5, "mcm_method": "one-shot", "postselect_mode": "hw-like"},
    {"shots": 10**5, "mcm_method": "deferred", "postselect_mode": "fill-shots"},
    {"shots": 10**5, "mcm_method": "tree-traversal"},
    {"mcm_method": "tree-traversal"},
    {"mcm_method": "device"},
]


@pytest.mark.parametrize("postselect", [None, 1])
@pytest.mark.parametrize("options", METHODS, ids=str)
def test_each_method_gives_the_same_distribution(options, postselect, backend):
    exact, shots = qnodes(feedback)[1](2.0, postselect), options.get("shots")
    results = qnodes(feedback, backend=backend, **options)[0](2.0, postselect)
    assert_same(results, (exact, exact) if isinstance(shots, tuple) else exact, 0.04 if shots else 1e-11)


def outcomes(x, postselect=None):
    qml.RY(x, 0), qml.CNOT([0, 1]), qml.H(2)
    first, coin = qml.measure(0, reset=True), qml.measure(2, postselect=postselect)
    again = qml.measure(0)
    samples = qml.sample(first), qml.sample([coin, again, first]), qml.sample(2 * first + coin), qml.sample(qml.Z(1))
    return *samples, qml.counts(first), qml.counts([first, coin], all_outcomes=True), qml.var(first)


@pytest.mark.parametrize("method", ["one-shot", "deferred"])
def test_draws_of_measured_values_belong_together(method, backend):
    ours, theirs = qnodes(outcomes, backend=backend, shots=200, mcm_method=method)
    first, all_three, number, z, counts, pairs, variance = results = ours(1.2)
    assert form_of(results) == form_of(theirs(1.2))
    coin = all_three[:, 0]
    assert_same([all_three[:, 1:], number, z], [np.stack([0 * first, first], 1), 2 * first + coin, 1 - 2 * first])
    assert counts == {0: 200 - first.sum(), 1: first.sum()}
    assert pairs == {f"{k:02b}": (number == k).sum() for k in range(4)}
    assert (variance, first.mean()) == (pytest.approx(first.var()), pytest.approx(np.sin(0.6) ** 2, abs=0.12))


@pytest.mark.parametrize(("mode", "kept"), [(None, 2000), ("hw-like", 2000), ("fill-shots", 4000)])
def test_postselection_discards_draws_unless_it_fills_them(mode, kept, backend):
    results = qnodes(outcomes, backend=backend, shots=4000, postselect_mode=mode)[0](1.2, 1)
    assert len(results[0]) == pytest.approx(kept, abs=150 * (kept < 4000))
    assert (results[1][:, 0] == 1).all()
    assert sum(results[4].values()) == len(results[0]) == len(results[3])


def test_jax_marks_the_discarded_draws():
    jax = import_jax()

    def function(x):
        qml.RY(x, 0), qml.CNOT([0, 1]), qml.measure(0, postselect=1)
        return qml.sample(wires=1), qml.expval(qml.Z(1))

    def call(seed, x):
        return qml.QNode(function, qml.device("qdp", 2, seed=seed), shots=400)(x)

    x = jax.numpy.array(np.pi / 2)
    for samples, mean in call(1, x), jax.jit(lambda x: call(1, x))(x), jax.jit(call)(jax.random.key(0), x):
        values, counts = np.unique(samples, return_counts=True)
        assert (values.tolist(), mean) == ([np.iinfo(np.int32).min, 1], -1)
        assert counts[1] == pytest.approx(200, abs=45)


def test_a_batch_with_discarded_draws(backend):
    def function(x, measure):
        qml.RY(x, 0), qml.CRY(0.8, [0, 1]), qml.measure(0, postselect=1)
        return measure(qml.Z(1))

    ours, x = qnodes(function, 2, backend, shots=20_000)[0], np.array([1.0, 2, 1e-4])
    means = ours(x, qml.expval)
    assert_same(means[:2], np.cos([0.8, 0.8]), 0.04)
    assert np.isnan(means[2])
    with pytest.raises(InvalidInputError, match="different numbers of samples"):
        ours(x, qml.sample)


CONDITIONS = [
    lambda a, b, c: ~a,
    lambda a, b, c: a & b | ~c,
    lambda a, b, c: a ^ b ^ c,
    lambda a, b, c: (a == 1) + (c == 1) == 2,
    lambda a, b, c: 4 * a + 2 * b + c > 2,
    lambda a, b, c: a - b,
    lambda a, b, c: a + b >= 0,
]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_any_function_of_measured_values(condition, backend):
    def function(x):
        scramble(range(3))
        values = qml.measure(0), qml.measure(1, reset=True), qml.RY(x, 0) and qml.measure(0)
        taken = lambda: (qml.IsingXY(x, [1, 2]), qml.QubitUnitary(U2, [2, 0]))  # noqa: E731
        qml.cond(condition(*values), taken, lambda: qml.BasicEntanglerLayers([[x, 0.3]], [2, 1]))()
        number = 1.0 * values[0] - 3 * values[1] * values[2]
        return qml.density_matrix(range(3)), qml.expval(number), qml.var(number), qml.probs(op=values[2])

    assert_agree(function, 0.9, backend=backend)


@with_each_library
def test_noise_around_measurements(interface, backend):
    def function(v):
        qml.RY(v[0], 0), qml.CNOT([0, 1]), qml.AmplitudeDamping(v[1], 0)
        outcome = qml.measure(0, reset=True)
        qml.cond(outcome, qml.RX, qml.RY)(v[2], 1), qml.CRY(v[0], [1, 0]), qml.DepolarizingChannel(v[1], 1)
        return qml.density_matrix([0, 1]), qml.expval(outcome), qml.expval(qml.Hermitian(HERMITIAN, [1, 0]))

    (ours, theirs), v = mixed_qnodes(function, backend=backend), np.array([0.9, 0.2, 1.3])
    assert_same(value_and_gradients(interface, ours, v, device=backend), value_and_slopes(theirs, v), 1e-7)


def test_noise_on_a_gate_that_was_not_taken(backend):
    def function():
        qml.RY(0.9, 0)
        qml.cond(qml.measure(0), lambda: (qml.X(1), qml.BitFlip(0.3, 1)))()
        return qml.probs([1, 0]), qml.state()

    expected = np.array([0.810805, 0.056759, 0, 0.132437])
    assert_same(qnodes(function, [1, 0], backend)[0](), (expected, np.diag(expected)), 1e-6)


def test_a_condition_sees_what_was_misread():
    def function():
        outcome = qml.measure(0, reset=True)
        qml.cond(outcome, qml.X)(1)
        return qml.expval(outcome), qml.density_matrix([0, 1]), qml.expval(qml.Z(1))

    results = qml.QNode(function, qml.device("qdp", readout_prob=0.1))()
    assert_same(results, (0.1, np.diag([0.9, 0.1, 0, 0]), 0.8**2))


@pytest.mark.parametrize("options", [{}, {"shots": 10**8}, {"shots": 10**5, "postselect_mode": "fill-shots"}], ids=str)
def test_postselection_on_more_wires_than_a_density_matrix_could_have(options, backend):
    def function(t):
        qml.RY(t, 0), [qml.CNOT([k, k + 1]) for k in range(16)], qml.RY(0.6, 16), qml.measure(16, postselect=1)
        first = qml.measure(0)
        return qml.expval(qml.Z(15)), qml.expval(1 - 2 * first)

    ours, _ = qnodes(function, 17, backend, **options, mcm_method="deferred")
    assert_same(ours(0.9), (-0.418359, -0.418359), 0.015 if options else 1e-6)
    if not options:
        assert_same(value_and_gradients("torch", lambda t: ours(t)[0], 0.9, device=backend)[1], -1.053169, 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (qml.RY(x, 0), qml.CRX(0.7, [0, 1]), qml.Projector([0], 1)) and qml.state(),
        lambda x: (qml.RY(x, 0), qml.H(2), qml.Projector(U2[0], [1, 0])) and qml.probs([0, 1, 2]),
        lambda x: (qml.RY(x, 0), qml.measure(0), qml.QubitUnitary(U2.round(4), [0, 1])) and qml.probs([1]),
        lambda x: (qml.RY(x, 0), qml.measure(0)) and qml.var(qml.Projector(np.eye(2048)[0], range(11))),
    ],
    ids=["a vector", "a state's projector", "a rounded matrix", "a wide observable"],
)
def test_what_needs_a_state_vector_after_a_measurement(function):
    assert_same(*[value_and_gradients("torch", qnode, 0.8) for qnode in qnodes(function)])


def test_parameter_shift_through_a_condition():
    ours, theirs = qnodes(lambda x: feedback(x[0]), diff_method="parameter-shift")
    assert_same(value_and_gradients("torch", ours, [0.8]), value_and_slopes(theirs, np.array([0.8])), 1e-7)


@pytest.mark.parametrize("count", [40, 70])
def test_many_measured_values_that_depend_on_each_other(count, backend, monkeypatch):
    def function(t):
        values = [qml.RY(t, 0) and qml.measure(0) for _ in range(count)]
        return qml.sample(values), qml.sample(wires=0), qml.expval(values[1])

    monkeypatch.setattr("qumat_qdp.pennylane._execution.DefaultQubit", None)
    bits, last, mean = qnodes(function, backend=backend, shots=400)[0](np.array([np.pi, 1.0]))
    assert_same(bits[0], np.tile([1, 0], (400, count // 2)))
    assert_same((last, mean), (bits[..., -1:], bits[..., 1].mean(1)))
    assert np.abs(np.diff(bits[1])).mean() == pytest.approx(np.sin(0.5) ** 2, abs=0.02)


def test_an_allocated_wire_may_be_reset():
    def function():
        qml.H(0)
        for control, target in (0, None), (None, 1):
            with qml.allocate(1) as (spare,):
                qml.CNOT([spare if wire is None else wire for wire in (control, target)])
        return qml.probs([0, 1])

    assert_agree(function, wires=3, mcm_method="tree-traversal")


def reset(w):
    qml.RY(w[0], 0), qml.CNOT([0, 1]), qml.measure(0, reset=True)
    return qml.expval(qml.Z(1))


def postselected(w):
    qml.RY(w[0], 0), qml.CNOT([0, 1]), qml.RY(w[1], 1), qml.measure(1, postselect=1)
    return qml.expval(qml.Z(0))


def empty_branch(w):
    qml.RY(w[0], 0), qml.RY(w[1], 1), qml.cond(qml.measure(0), qml.X)(1)
    return qml.expval(qml.Z(1))


@with_each_library
@pytest.mark.parametrize(
    ("function", "w", "value", "slopes"),
    [
        (reset, [0.7], 0.764842, [-0.644218]),
        (postselected, [0.9, 0.6], -0.418359, [-1.053169, 1.461058]),
        (empty_branch, [0, 0.4], 0.921061, [0, -0.389418]),
    ],
)
def test_gradients(interface, function, w, value, slopes, backend):
    results = value_and_gradients(interface, qnodes(function, 2, backend)[0], w, device=backend)
    assert_same(results, [value, np.array(slopes)], 1e-6)


@pytest.mark.parametrize("options", [{"diff_method": "parameter-shift"}, {"shots": 10}], ids=str)
def test_parameter_shift_is_refused_after_postselection(options):
    result = qnodes(postselected, 2, **options)[0](torch.tensor([2.0, 0.6], requires_grad=True))
    assert -1 <= result <= 1
    with pytest.raises(InvalidInputError, match="wrong gradient after postselection"):
        result.backward()


@pytest.mark.parametrize("options", [{}, {"shots": 10}, {"shots": 10, "postselect_mode": "fill-shots"}], ids=str)
def test_postselecting_what_cannot_happen_is_refused(precision, options):
    with pytest.raises(InvalidInputError, match=r"probability (of )?0"):
        qnodes(postselected, 2, precision=precision, **options)[0]([np.pi, np.pi])


@pytest.mark.parametrize("method", [None, "one-shot", "tree-traversal"])
def test_shots_are_filled_on_many_wires_by_any_method(method, backend):
    def function():
        qml.H(0), [qml.CNOT([k, k + 1]) for k in range(11)], qml.measure(0, postselect=1)
        return qml.sample(wires=[0, 11])

    qnode = qml.QNode(function, qml.device("qdp", backend=backend), mcm_method=method, postselect_mode="fill-shots")
    assert_same(qml.set_shots(qnode, 20)(), np.ones((20, 2)))
