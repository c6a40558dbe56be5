"""The device and `TorchLayer` on more wires than a state has."""

import numpy as np
import pytest
import torch

pytest.importorskip("pennylane")

import pennylane as qml

from circuits.cluster import cluster_z, point
from pennylane_plugin.support import HERMITIAN, assert_same, import_jax
from qumat_qdp import InvalidInputError
from qumat_qdp.pennylane import TorchLayer, _execution

N = 200
X, W = point(N)
Z = cluster_z(X, W)
ANGLES = np.linspace(0, np.pi, N // 2)


@pytest.fixture(autouse=True)
def never_on_default_qubit(monkeypatch):
    monkeypatch.setattr(_execution, "DefaultQubit", None)


@pytest.fixture
def run(backend):
    """Calls a quantum function without arguments."""

    def run(function, shots=None, wires=None, seed=1, **options):
        return qml.QNode(function, qml.device("qdp", wires, backend=backend, seed=seed), shots=shots, **options)()

    return run


def cluster(x, w, wires=range(N)):
    qml.AngleEmbedding(x[..., wires[0] : wires[-1] + 1], wires, "Y")
    for k in wires[:-1]:
        qml.CZ([k, k + 1])
    qml.AngleEmbedding(w[wires[0] : wires[-1] + 1], wires, "Y")


def pairs():
    """Each two neighbours always agree."""
    for k, angle in enumerate(ANGLES):
        qml.RY(angle, 2 * k), qml.CNOT([2 * k, 2 * k + 1])


def local():
    hermitian = qml.Hermitian(HERMITIAN, [151, 150])
    return [
        qml.expval(qml.X(150) @ qml.Y(151) - 2 * qml.Z(152)),
        qml.var(qml.X(150) + qml.Z(151)),
        qml.expval(hermitian),
        qml.var(hermitian),
        qml.expval(qml.Projector([1, 0], [150, 152])),
        qml.probs([152, 150]),
        qml.probs(op=qml.X(150) @ qml.Y(151)),
        qml.density_matrix([151, 150]),
        qml.purity([150]),
        qml.vn_entropy([150, 151]),
        qml.mutual_info([150], [151]),
    ]


@pytest.mark.parametrize("rate", [0, 0.2])
def test_measurements_of_a_few_wires_equal_those_of_their_neighbourhood(run, rate):
    def function(wires):
        cluster(X[0], W, wires)
        for wire in wires if rate else ():
            qml.AmplitudeDamping(rate, wire)
        return local()

    theirs = qml.QNode(function, qml.device("default.mixed"))(range(149, 154))
    assert_same(run(lambda: function(range(N))), theirs, 1e-9)


def test_a_batch_and_the_variance_of_a_long_sum(run):
    assert_same(np.transpose(run(lambda: (cluster(X, W), [qml.expval(qml.Z(k)) for k in range(N)])[1])), Z)
    total = run(lambda: (pairs(), qml.var(qml.sum(*map(qml.Z, range(70)))))[1])
    assert_same(total, 4 * (np.sin(ANGLES[:35]) ** 2).sum(), 1e-9)


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_gradients(backend, interface):
    @qml.qnode(qml.device("qdp", N, backend=backend))
    def ours(w):
        cluster(X[0], w)
        return qml.expval(qml.dot(np.arange(N) / N, [*map(qml.Z, range(N))]))

    expected = np.arange(N) / N * cluster_z(X[0], W + np.pi / 2)
    if interface == "autograd":
        assert_same(qml.grad(ours)(qml.numpy.array(W)), expected)
    elif interface == "torch":
        assert_same(torch.func.grad(ours)(torch.tensor(W)), expected)
    else:
        jax = import_jax()
        with jax.enable_x64(True):
            assert_same(jax.grad(ours)(jax.numpy.array(W)), expected)


def test_the_parameter_shift_rule_with_shots(backend):
    @qml.qnode(qml.device("qdp", backend=backend, seed=1), shots=10**6)
    def ours(w):
        cluster(X[0], W), qml.RY(w, 120)
        return qml.expval(qml.Z(120)), qml.expval(qml.Z(7))

    slopes = qml.jacobian(lambda w: qml.math.stack(ours(w)))(qml.numpy.array(0.0))
    assert_same(slopes, np.array([cluster_z(X[0], W + np.pi / 2)[120], 0]), 0.005)


def test_prepared_states_on_some_of_the_wires(run):
    bits, amplitudes = np.arange(N - 2) % 3 == 0, np.array([[0.2, 0.4, 0.4, 0.8], [0, 0.6, 0.8j, 0]])

    def function():
        qml.StatePrep(amplitudes, [N - 1, N - 2]), qml.BasisState(bits * 1, range(N - 2))
        return qml.probs([N - 1, N - 2]), qml.expval(qml.Z(195)), qml.expval(qml.Z(196))

    assert_same(run(function), (np.abs(amplitudes) ** 2, -np.ones(2), np.ones(2)))


@pytest.mark.parametrize("shots", [None, 20_000])
def test_measurement_conditions_and_postselection(run, shots):
    def function():
        pairs()
        qml.cond(bit := qml.measure(100), qml.X)(0)
        qml.measure(60, postselect=1)
        return qml.expval(qml.Z(0)), qml.expval(bit), qml.expval(qml.Z(61))

    z = np.cos(ANGLES[50])
    assert_same(run(function, shots), (z, (1 - z) / 2, -1), 0.06 if shots else 1e-11)


@pytest.mark.parametrize("has_key", [False, True])
def test_samples_and_counts_of_all_the_wires_share_their_draws(run, has_key):
    word = qml.prod(*map(qml.Z, range(81, N - 50)))

    def function():
        pairs()
        return (
            qml.sample(),
            qml.counts(),
            qml.sample(2 * word),
            qml.counts(word),
            qml.expval(word),
            qml.probs([151, 20]),
        )

    seed = import_jax().random.key(1) if has_key else 1
    bits, counts, values, signs, mean, shares = run(function, 1500, N, seed, interface="jax" if has_key else None)
    bits = np.asarray(bits)
    assert bits.shape == (1500, N)
    assert (bits[:, ::2] == bits[:, 1::2]).all()
    assert_same(bits[:, ::2].mean(0), np.sin(ANGLES / 2) ** 2, 0.06)
    assert sorted(key for key, count in counts.items() for _ in range(count)) == sorted(
        "".join(map(str, row)) for row in bits
    )
    parities = 1 - 2 * (bits[:, 81 : N - 50].sum(1) % 2)
    assert_same((values, mean), (2 * parities, parities.mean()), 1e-6)
    assert signs == {-1: (parities < 0).sum(), 1: (parities > 0).sum()}
    assert_same(shares, np.bincount(2 * bits[:, 151] + bits[:, 20], minlength=4) / 1500, 1e-6)


def test_long_observables_are_sampled_in_their_basis(run):
    def function():
        [(qml.H(k), qml.S(k) if k % 2 else qml.Z(k)) for k in range(41)]
        letters = [qml.Y(k) if k % 2 else qml.X(k) for k in range(41)]
        return (
            qml.counts(qml.prod(*letters), all_outcomes=True),
            qml.sample(qml.sum(*letters)),
            qml.var(qml.sum(*letters)),
        )

    for counts, samples, variance in run(function, (5, 5)):
        assert (counts, samples.tolist(), variance) == ({-1: 5, 1: 0}, [-1] * 5, 0)


@pytest.mark.parametrize("rate", [0, 0.1])
def test_statistics_that_are_too_wide_together_are_drawn_apart(run, rate):
    def function():
        cluster(X, W)
        [qml.BitFlip(rate, wire) for wire in range(N if rate else 0)]
        return qml.var(qml.Z(3)), qml.probs(150), qml.sample(wires=[9]), *(qml.expval(qml.Z(k)) for k in range(N))

    (variance, shares, samples, *means), z = run(function, 10_000), (1 - 2 * rate) * Z
    assert_same(
        (variance, shares @ [1, -1], 1 - 2 * samples.mean((1, 2))), (1 - z[:, 3] ** 2, z[:, 150], z[:, 9]), 0.05
    )
    assert_same(np.transpose(means), z, 0.05)


def test_a_classical_shadow(run):
    bits, recipes = run(lambda: (pairs(), qml.classical_shadow(range(N), seed=1))[1], 30)
    are_z = (recipes[:, ::2] == 2) & (recipes[:, 1::2] == 2)
    assert (bits[:, ::2] == bits[:, 1::2])[are_z].all()
    assert not bits[:, 0][recipes[:, 0] == 2].any()
    assert bits[:, -1][recipes[:, -1] == 2].all()


@pytest.mark.parametrize(
    ("shots", "ending", "message"),
    [
        (None, qml.state, "needs the state of 200 wires"),
        (None, lambda: qml.density_matrix(range(16)), "needs the state of 16 wires"),
        (None, qml.probs, "every outcome of 200 wires"),
        (None, lambda: qml.probs(op=qml.prod(*map(qml.X, range(40)))), "every outcome of 40 wires"),
        (None, lambda: qml.expval(qml.prod(*map(qml.Z, range(40)))), "depends on 41 qubits"),
        (None, lambda: (qml.exp(qml.Z(0), 0.5), qml.expval(qml.Z(0)))[1], "past 30 wires, each matrix must be unitary"),
        (5, qml.probs, "every outcome of 200 wires"),
        (5, lambda: qml.counts(all_outcomes=True), "every outcome of 200 wires"),
        (5, lambda: qml.var(qml.X(0) + qml.prod(*map(qml.Z, range(40)))), "every outcome of 40 wires"),
        (5, qml.sample, "200 qubits"),
    ],
)
def test_what_is_too_wide_is_refused(run, shots, ending, message):
    with pytest.raises(InvalidInputError, match=message):
        run(lambda: (cluster(X[0], W), ending())[1], shots)


@pytest.mark.parametrize("device", ["qdp", "default.qubit"])
def test_a_torch_layer_is_traced_and_trained(backend, device):
    @qml.qnode(qml.device(device, wires=N))
    def qnode(inputs, w):
        cluster(inputs, w)
        return [qml.expval(qml.Z(k)) for k in range(N)]

    layer = TorchLayer(qnode, {"w": N}, {"w": torch.tensor(W)}).to(backend)
    x = torch.tensor(X, device=backend, requires_grad=True)
    results = [(z, *torch.autograd.grad((z**2).sum(), (x, layer.w))) for z in (layer(x), cluster_z(x, layer.w, torch))]
    assert_same(*results)
    assert layer._trace(x, {"w": layer.w}) is not None


def test_a_torch_layer_does_not_leave_a_wide_state_to_its_own_device():
    qnode = qml.QNode(lambda inputs: (pairs(), qml.state())[1], qml.device("default.qubit"))
    with pytest.raises(InvalidInputError, match="needs the state of 200 wires"):
        TorchLayer(qnode, {})(torch.zeros(1))
