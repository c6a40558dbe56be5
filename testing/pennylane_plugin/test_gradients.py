"""The device's gradients under autograd, torch and JAX, against `default.qubit`'s."""

import numpy as np
import pytest
import torch

from qumat_qdp import InvalidInputError

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import (  # noqa: E402
    HERMITIAN,
    U1,
    U2,
    assert_gradients_agree,
    assert_same,
    import_jax,
    qnodes,
    scramble,
    value_and_gradients,
    value_and_slopes,
)

RNG = np.random.default_rng(3)
X, W = RNG.normal(size=(3, 3)), RNG.normal(size=(2, 3, 3))


# JAX compiles each of its eager operations, so only the small circuits run without `jit` as well.
with_eager_jax = pytest.mark.parametrize("interface", ["autograd", "torch", "jax", "jax.jit"])


@pytest.fixture(params=["autograd", "torch", "jax.jit"])
def interface(request):
    return request.param


def layers(x, w):
    qml.AngleEmbedding(x, range(3), "Y")
    qml.StronglyEntanglingLayers(w, range(3))
    qml.RX(x[..., 0] * w[0, 0, 0], 1), qml.RZ(0.3, 1), qml.IsingXY(w[1, 1, 1], [2, 1]), qml.QubitUnitary(U1, 0)


def model(x, w):
    layers(x, w)
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Y(2))]


@pytest.mark.parametrize("x", [X[0], X[:1], X], ids=["no batch", "one row", "three rows"])
def test_each_kind_of_measurement(interface, x, backend):
    def function(x, w):
        layers(x, w)
        words = qml.expval(qml.Z(0)), qml.var(qml.X(1) @ qml.Z(0)), qml.expval(qml.Projector([1, 0], [2, 0]))
        return *words, qml.probs([2, 0]), qml.state(), qml.purity([1]), qml.expval(qml.Hermitian(HERMITIAN, [2, 1]))

    assert_gradients_agree(interface, function, x, W, wires=3, backend=backend)


@pytest.mark.parametrize(
    ("amplitudes", "angles"),
    [(U2[0], 0.4), (U2[:3], 0.4), (U2[0], X[0]), (U2[:3].real, X[0])],
    ids=["one", "batched amplitudes", "batched angles", "both"],
)
def test_amplitudes(interface, amplitudes, angles, backend):
    def function(amplitudes, angles, w):
        qml.StatePrep(amplitudes, [2, 0])
        qml.RY(angles, 0), qml.CRX(w, [0, 1]), qml.RZ(0.2, 1)
        return qml.expval(qml.X(0) + qml.Y(1)), qml.probs([1, 2]), qml.state()

    assert_gradients_agree(interface, function, amplitudes, angles, 0.7, wires=3, backend=backend)


def test_normalised_amplitudes(interface):
    def function(x):
        qml.AmplitudeEmbedding(x, [0, 1], pad_with=0.25), qml.CRY(0.4, [1, 0])
        return qml.expval(qml.Z(0))

    assert_gradients_agree(interface, function, X)


TRAINABLE = {
    "Hamiltonian": lambda c: qml.Hamiltonian(c, [qml.Z(0) @ qml.X(1), qml.I(2), qml.Y(2)]),
    "arithmetic": lambda c: qml.X(0) * c[0] @ qml.Z(1) + (qml.Y(2) - qml.H(0) * c[2]) * c[1] + qml.Z(2),
    "overlapping factors": lambda c: qml.prod(*[qml.X(0) * c[0] + qml.Z(0) + qml.Y(1) for _ in range(2)]),
    "a scaled matrix": lambda c: qml.Hermitian(HERMITIAN, [2, 0]) * c[0],
    "a matrix": lambda c: qml.Hermitian(c[:2, None] * c[:2], 1),
    "a matrix in a product": lambda c: qml.Hermitian(c[:2, None] * c[:2], 1) @ qml.X(0) + qml.Y(1) * c[2],
}


@pytest.mark.parametrize("name", TRAINABLE)
@pytest.mark.parametrize("measure", [qml.expval, qml.var])
def test_trainable_observables(interface, name, measure, backend):
    """The reference is dense, as `default.qubit` loses some of these gradients and errs on overlapping factors."""
    state = qnodes(lambda: scramble(range(3)) or qml.state())[1]()

    def exact(c):
        image = qml.matrix(TRAINABLE[name](c), range(3)) @ state
        mean = np.vdot(state, image).real
        return mean if measure is qml.expval else np.vdot(image, image).real - mean**2

    ours, _ = qnodes(lambda c: scramble(range(3)) or measure(TRAINABLE[name](c)), 3, backend)
    assert_same(value_and_gradients(interface, ours, X[0], device=backend), value_and_slopes(exact, X[0]), 1e-7)


@pytest.mark.filterwarnings("ignore:Using .*probs with a Hermitian")
def test_a_gradient_that_would_be_lost_is_refused(interface):
    ours, _ = qnodes(lambda w: qml.probs(op=qml.Hermitian(w[:2, None] * w[:2], 0)), 2)
    with pytest.raises(InvalidInputError, match="only in expval and var"):
        value_and_gradients(interface, ours, X[0])


@with_eager_jax
def test_known_faults_of_other_simulators(interface):
    def shared(t):
        qml.RX(t, 0), qml.RX(t, 0)
        return qml.expval(qml.Z(0))

    def repeated_terms(t):
        qml.RY(t, 0), qml.X(1)
        return qml.expval(
            qml.Hamiltonian([0.5, 2, 1.5, -0.25, 0.25], [qml.Z(1), qml.Z(0), qml.I(0), qml.Z(0), qml.I(1)])
        )

    def controlled(t):
        qml.H(0), qml.CRY(t, [0, 1])
        return qml.expval(qml.X(0))

    def constants(w):
        qml.RY(w[0], 0), qml.QubitUnitary(U1, 1), qml.RY(0.9, 1), qml.RY(w[1], 1)
        return qml.expval(qml.Hermitian(np.diag([2, -1]), 0))

    for function, argument, expected in [
        (shared, 0.3, [0.825336, -1.129285]),
        (repeated_terms, 0.6, [2.694337, -0.988124]),
        (controlled, 0.8, [0.921061, -0.194709]),
        (constants, [0.4, 1], [1.881591, np.array([-0.584128, 0])]),
    ]:
        assert_same(value_and_gradients(interface, qnodes(function)[0], argument), expected, 1e-6)


def test_autograd_s_boxes_of_python_s_floats():
    def function(a, b):
        (
            qml.H(0),
            qml.ctrl(qml.GlobalPhase(a), 0),
            qml.RY(b, 0),
            qml.PauliRot(a, "XY", [0, 1]),
            qml.AngleEmbedding([a, b], [0, 1]),
        )
        return qml.expval(qml.Z(0) @ qml.Y(1) + qml.X(0))

    ours, theirs = qnodes(function)
    _, slopes = value_and_slopes(lambda x: theirs(*x), np.array([0.4, 0.9]))
    assert_same(np.array(qml.grad(ours, argnums=[0, 1])(0.4, 0.9)), slopes, 1e-7)


def test_lists_of_autograd_s_boxes():
    def function(w):
        qml.AngleEmbedding([w[0], w[1] ** 2], [0, 1]), qml.RY([w[2], 2 * w[0]], 0), qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    def stacked(w):
        qml.RX(w[0], 0), qml.RX(w[1] ** 2, 1), qml.RY(qml.math.stack([w[2], 2 * w[0]]), 0), qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    ours, theirs = qnodes(function)[0], qnodes(stacked)[1]
    assert_same(value_and_gradients("autograd", ours, X[0]), value_and_gradients("autograd", theirs, X[0]))


@pytest.mark.parametrize(
    "options",
    [
        {"diff_method": "adjoint", "device_vjp": True},
        {"diff_method": "backprop"},
        {"diff_method": "parameter-shift"},
    ],
    ids=str,
)
def test_each_method(interface, options, backend):
    def function(x, w):
        qml.RX(x[0], 0), qml.CRY(x[1], [0, 1]), qml.Rot(*w, 1), qml.RY(X[0], 0)
        return qml.expval(qml.Z(0)), qml.expval(qml.X(1) * x[2])

    assert_gradients_agree(interface, function, X[0], X[1], backend=backend, **options)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@with_eager_jax
def test_parameter_shift_with_shots(interface, precision):
    def function(w):
        qml.RX(w[0], 0), qml.CRY(w[1], [0, 1]), qml.RY(w[2], 1)
        return qml.expval(qml.Z(1)), qml.probs([0])

    ours, theirs = qnodes(function, 2, precision=precision)
    estimate = value_and_gradients(interface, qml.set_shots(ours, 20_000), X[0])
    assert_same(estimate, value_and_gradients("torch", theirs, X[0]), 0.04)
    with pytest.raises(qml.exceptions.QuantumFunctionError, match="does not support adjoint"):
        qml.QNode(function, ours.device, diff_method="adjoint", shots=10)(X[0])


def test_parameter_shift_in_single_precision(interface):
    ours, theirs = qnodes(lambda t: qml.RX(t, 0) and qml.probs([0]), precision="float32", diff_method="parameter-shift")
    assert_same(value_and_gradients(interface, ours, 0.7), value_and_gradients("torch", theirs, 0.7), 1e-6)


def test_draws_among_exact_tapes_do_not_lose_their_gradient():
    angle = torch.tensor(0.3, requires_grad=True)
    tapes = [qml.tape.QuantumScript([qml.RX(angle, 0)], [qml.expval(qml.Z(0))], shots) for shots in (None, 10)]
    with pytest.raises(InvalidInputError, match="parameter-shift"):
        qml.execute(tapes, qml.device("qdp", backend="cpu"), diff_method="best")


def stacked_model(qnode):
    return lambda x, w: qml.math.stack(qnode(x, w))


def test_jacobians(interface, backend):
    ours, theirs = map(stacked_model, qnodes(model, 3, backend))
    tensors = torch.tensor(X), torch.tensor(W)
    expected = torch.autograd.functional.jacobian(theirs, tensors)
    if interface == "autograd":
        assert_same(qml.jacobian(ours)(qml.numpy.array(X), qml.numpy.array(W)), expected)
    elif interface == "torch":
        tensors = tuple(tensor.to(backend) for tensor in tensors)
        assert_same(torch.autograd.functional.jacobian(ours, tensors), expected)
        assert_same(torch.func.jacrev(ours, (0, 1))(*tensors), expected)
    else:
        jax = import_jax()
        with jax.enable_x64(True):
            call = jax.jacobian(ours, (0, 1))
            assert_same((jax.jit(call) if interface == "jax.jit" else call)(X, W), expected)


@with_eager_jax
def test_second_derivatives(interface, backend):
    def function(w):
        qml.RY(X[0] if interface == "torch" else 0.4, 0), qml.RX(w[0] * w[1], 0), qml.CRY(w[1], [0, 1]), qml.RY(w[2], 1)
        return qml.expval(qml.Z(1))

    ours, theirs = (lambda w, qnode=qnode: qnode(w).sum() for qnode in qnodes(function, 2, backend, max_diff=2))
    expected = torch.autograd.functional.hessian(theirs, torch.tensor(X[1]))
    if interface == "autograd":
        assert_same(qml.jacobian(qml.grad(ours))(qml.numpy.array(X[1])), expected)
    elif interface == "torch":
        assert_same(torch.autograd.functional.hessian(ours, torch.tensor(X[1], device=backend)), expected)
    else:
        jax = import_jax()
        with jax.enable_x64(True):
            call = jax.jacobian(jax.grad(ours))
            assert_same((jax.jit(call) if interface == "jax.jit" else call)(jax.numpy.asarray(X[1])), expected)


@with_eager_jax
@pytest.mark.parametrize("max_diff", [1, 2])
def test_a_third_derivative(interface, max_diff):
    function, _ = qnodes(lambda t: qml.RY(t, 0) and qml.expval(qml.Z(0)), diff_method="backprop", max_diff=max_diff)
    if interface.startswith("jax"):
        jax = import_jax()
        third = jax.grad(jax.grad(jax.grad(function)))
        value = (jax.jit(third) if interface == "jax.jit" else third)(0.3)
    else:
        grad, array = (qml.grad, qml.numpy.array) if interface == "autograd" else (torch.func.grad, torch.tensor)
        value = grad(grad(grad(function)))(array(0.3))
    assert_same(value, 0.295520, 1e-6)


def test_max_diff_leaves_the_gradient_of_a_batch_and_of_a_state(interface):
    def function(amplitudes, x, w):
        qml.AmplitudeEmbedding(amplitudes, [2, 0], normalize=True), layers(x, w), qml.BasisState([1, 0], [1, 2])
        qml.ctrl(qml.GlobalPhase(x[:, 1]), [2, 0], [1, 0]), qml.adjoint(qml.PauliRot(w[0, 0, 1], "XIY", range(3)))
        return qml.var(qml.X(0) + qml.Z(1)), qml.expval(qml.Projector([1], 0)), qml.probs([2, 0]), qml.state()

    assert_gradients_agree(interface, function, 2 * U2[:3], X, W, wires=3, max_diff=2)


def test_a_second_derivative_by_other_arguments():
    def function(a, b, c):
        qml.RX(a, 0), qml.RY(b, 0), qml.evolve(qml.Z(0) @ qml.Z(1) + qml.Z(0) + 2 * qml.I(0), b)
        return qml.expval(qml.s_prod(c, qml.Z(0)))

    ours, _ = qnodes(function)
    slope = qml.grad(ours, 0)
    assert_same(qml.grad(slope, 1)(0.3, 0.5, 2.0), 2 * np.sin(0.3) * np.sin(0.5))
    assert_same(qml.grad(slope, 2)(0.3, 0.5, 2.0), -np.sin(0.3) * np.cos(0.5))


def test_jax_s_forward_mode():
    def function(w):
        qml.RY(w[0] * w[1], 0), qml.RX(w[0], 1), qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    jax = import_jax()
    ours, theirs = qnodes(function)
    w = jax.numpy.array([0.6, 0.8])
    assert_same(jax.jvp(ours, (w,), (jax.numpy.array([1.0, -2]),)), (0.732069, -0.348386), 1e-6)
    expected = torch.autograd.functional.hessian(theirs, torch.tensor([0.6, 0.8]))
    assert_same([jax.jit(jax.hessian(ours))(w), jax.hessian(jax.jit(ours))(w)], [expected] * 2, 1e-6)


@with_eager_jax
def test_one_reverse_pass_stays_in_the_core(interface, monkeypatch):
    monkeypatch.setattr("qumat_qdp.pennylane._runs._applied", None)
    assert_gradients_agree(interface, model, X, W)


def test_jax_s_vmap_and_its_default_precision():
    jax = import_jax()
    ours, theirs = qnodes(model, 3)
    with jax.enable_x64(False):
        results = jax.jit(jax.vmap(ours, (0, None)))(jax.numpy.asarray(X), jax.numpy.asarray(W))
    assert results[0].dtype == np.float32
    assert_same(results, theirs(X, W), 1e-5)


def test_pennylane_s_optimisers_and_its_own_layer():
    def cost(w):
        layers(X[0], w)
        return qml.expval(qml.Z(0) @ qml.X(2))

    for make in qml.AdamOptimizer, qml.QNGOptimizer:
        assert_same(*[make(0.1).step_and_cost(qnode, qml.numpy.array(W)) for qnode in qnodes(cost, 3)], 1e-6)
    initial = {"w": torch.tensor(W, dtype=torch.float32)}
    pair = [qml.qnn.TorchLayer(qnode, {"w": W.shape}, initial) for qnode in qnodes(lambda inputs, w: model(inputs, w))]
    assert_same(*[layer(torch.tensor(X, dtype=torch.float32)) for layer in pair], 1e-6)


def test_the_metric_tensor_of_generators_that_are_not_unitary():
    def gates(w):
        return qml.RX(w[0], 0), qml.CRY(w[1], [0, 1]), qml.H(1), qml.PhaseShift(w[2], 1)

    (ours, theirs), w = qnodes(lambda w: gates(w) and qml.expval(qml.Z(1)), 3), qml.numpy.array(X[0])
    with pytest.raises(InvalidInputError, match="not unitary"):
        qml.metric_tensor(ours)(w)
    # The reference is the definition, as `qml.metric_tensor` errs on this circuit with `default.qubit`.
    state = qnodes(lambda w: gates(w) and qml.state(), 3)[1]
    slopes = np.array([(state(X[0] + step) - state(X[0] - step)) / 2e-6 for step in 1e-6 * np.eye(3)])
    overlaps = slopes.conj() @ state(X[0])
    expected = (slopes.conj() @ slopes.T - np.outer(overlaps, overlaps.conj())).real
    assert_same(qml.adjoint_metric_tensor(ours)(w), expected, 1e-8)
    assert_same(*[qml.metric_tensor(qnode, approx="block-diag")(w) for qnode in (ours, theirs)])


def test_the_quantum_fisher_matrix_needs_no_spare_wire():
    def function(w):
        qml.RY(w[0], 0), qml.adjoint(qml.RZ(w[1], 0)), qml.RX(2 * w[0], 0)
        return qml.expval(qml.Z(0))

    fisher = qml.gradients.quantum_fisher(qnodes(function, 1)[0])(qml.numpy.array([0.6, 0.8]))
    assert_same(fisher / 4, np.array([[1.812600, 0.162339], [0.162339, 0.079705]]), 1e-6)


def test_a_result_can_be_changed_in_place():
    results = qnodes(model)[0](torch.tensor(X), torch.tensor(W, requires_grad=True))
    expected = results[0] + results[1]
    results[0] += results[1]
    assert_same(results[0], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("diff_method", ["best", None])
@pytest.mark.parametrize(
    ("requested", "x_place", "w_place", "runs_on"),
    [
        ("auto", "cuda", "cuda", "cuda"),
        ("auto", "cuda", "cpu", "cuda"),
        ("auto", "cpu", "cpu", "cpu"),
        ("cuda", "cpu", "cpu", "cuda"),
        ("cpu", "cuda", "cuda", "cpu"),
    ],
)
def test_tensors_stay_where_they_are(requested, x_place, w_place, runs_on, diff_method, monkeypatch):
    from qumat_qdp import torch as functions

    def function(x, w):
        qml.AngleEmbedding(x, range(3)), qml.Rot(x[0, 0], w[0], 0.3, 1), qml.CRY(w[1], [1, 0])
        return qml.expval(qml.Z(0)), qml.expval(qml.Y(1) * w[2])

    places, expectation = [], functions.expectation
    monkeypatch.setattr(
        functions, "expectation", lambda x, *a, **k: places.append(x.device.type) or expectation(x, *a, **k)
    )
    ours, theirs = qnodes(function, 3, requested, diff_method=diff_method)
    results = ours(torch.tensor(X, device=x_place), torch.tensor(X[0], device=w_place))
    assert (places, results[0].device.type) == ([runs_on], x_place)
    assert_same(results, theirs(X, X[0]))
