"""Channels and mixed states on the device, against `default.mixed` and closed forms."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch

from circuits.generate import random_unitary
from qumat_qdp import InvalidInputError

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import (  # noqa: E402
    HERMITIAN,
    U1,
    U2,
    assert_same,
    import_jax,
    mixed_qnodes,
    qnodes,
    scramble,
    value_and_gradients,
    value_and_slopes,
    with_each_library,
)
from qumat_qdp.pennylane._plans import circuit_of  # noqa: E402

WIRES = ["b", 0, 2]


def kraus(seed, num_wires, count):
    size = 2**num_wires
    columns = random_unitary(np.random.default_rng(seed), num_wires + count.bit_length())[: size * count, :size]
    return list(np.linalg.qr(columns)[0].reshape(count, size, size))


def density_matrix(seed, num_wires, rank):
    factor = np.random.default_rng(seed).normal(size=(2**num_wires, rank, 2)) @ [1, 1j]
    return factor @ factor.conj().T / np.linalg.norm(factor) ** 2


# Each takes two rates from 0 to 1/2, and three wires.
CHANNELS = {
    "AmplitudeDamping": lambda p, q, wires: qml.AmplitudeDamping(p, wires[:1]),
    "GeneralizedAmplitudeDamping": lambda p, q, wires: qml.GeneralizedAmplitudeDamping(p, q, wires[:1]),
    "PhaseDamping": lambda p, q, wires: qml.PhaseDamping(p, wires[:1]),
    "DepolarizingChannel": lambda p, q, wires: qml.DepolarizingChannel(2 * p, wires[:1]),
    "BitFlip": lambda p, q, wires: qml.BitFlip(p, wires[:1]),
    "PhaseFlip": lambda p, q, wires: qml.PhaseFlip(p, wires[:1]),
    "ResetError": lambda p, q, wires: qml.ResetError(p, q, wires[:1]),
    "short T2": lambda p, q, wires: qml.ThermalRelaxationError(p, 1 + q, 0.9 - p, q, wires[:1]),
    "long T2": lambda p, q, wires: qml.ThermalRelaxationError(p, 1 + q, 1.5 + p, q, wires[:1]),
    "PauliError": lambda p, q, wires: qml.PauliError("YIX", p, wires),
    "QubitChannel": lambda p, q, wires: qml.QubitChannel(kraus(1, 2, 3), wires[:2]),
}


def random_circuit(seed):
    """A function of 4 numbers from 0 to 1/2, with each channel once."""

    def gates(v):
        rng = np.random.default_rng(seed)
        qml.AngleEmbedding(3 * v[:3], WIRES, "Y")
        for name in rng.permutation(list(CHANNELS)):
            wires, (a, b, c) = [WIRES[k] for k in rng.permutation(3)], (v[k] for k in rng.permutation(4)[:3].tolist())
            qml.Rot(5 * c, *rng.normal(size=2), wires[0])
            [qml.CRY, qml.IsingXY, qml.ControlledPhaseShift][rng.integers(3)](4 * a, wires[:2])
            CHANNELS[name](a / 3, b / 3, wires)

    return gates


POINT = np.array([0.11, 0.43, 0.27, 0.35])


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits_with_every_channel(seed, backend):
    def function(v):
        random_circuit(seed)(v)
        return qml.state(), qml.probs([2, "b"]), qml.expval(qml.X(0) @ qml.Y(2)), qml.var(qml.Z("b") + qml.X(0))

    ours, theirs = mixed_qnodes(function, WIRES[::-1] if seed % 2 else None, backend)
    assert_same(ours(POINT), theirs(POINT), 1e-10)


@with_each_library
def test_gradients_by_angles_and_rates(interface, backend):
    def function(v):
        random_circuit(9)(v)
        matrix = qml.Hermitian(HERMITIAN, [2, "b"])
        return qml.expval(qml.Z(0) @ qml.X(2)), qml.probs([2, 0]), qml.state(), qml.purity([0]), qml.expval(matrix)

    ours, theirs = mixed_qnodes(function, WIRES, backend)
    assert_same(value_and_gradients(interface, ours, POINT, device=backend), value_and_slopes(theirs, POINT), 1e-7)


@pytest.mark.parametrize("name", sorted(CHANNELS.keys() - {"PauliError", "QubitChannel"}))
def test_a_batch_of_rates(name, backend):
    """PennyLane's channels take none, and `PauliError` cannot even be made with one."""

    def function(p, q):
        scramble(WIRES), CHANNELS[name](p, q, WIRES)
        return qml.density_matrix(WIRES[:2])

    ours, theirs = mixed_qnodes(function, WIRES, backend)
    rates = np.array([0, 0.2, 0.5])
    expected = np.array([theirs(p, 0.5 - p) for p in rates])
    assert_same([ours(rates, 0.5 - rates), ours(*torch.tensor(np.array([rates, 0.5 - rates])))], [expected] * 2, 1e-7)
    misses = circuit_of.cache_info().misses
    ours(rates[:2] / 2, rates[1:])
    assert circuit_of.cache_info().misses == misses


def test_closed_forms(backend):
    def values(gates, *observables, **options):
        device = qml.device("qdp", backend=backend, **options)
        return list(qml.QNode(lambda: gates() and [*map(qml.expval, observables)], device)())

    pair = values(
        lambda: (qml.RY(0.7, 0), qml.CNOT([0, 1]), qml.DepolarizingChannel(0.3, 0)), qml.Z(0), qml.X(0) @ qml.X(1)
    )
    relaxed = values(lambda: (qml.RY(1.1, 0), qml.ThermalRelaxationError(0.2, 50, 80, 30, 0)), qml.X(0), qml.Z(0))
    misread = values(lambda: qml.RY(1.1, 0), qml.X(0), qml.Z(0), readout_prob=0.15)
    expected = [0.458905, 0.386531, 0.612517, 0.519652, 0.7 * np.sin(1.1), 0.7 * np.cos(1.1)]
    assert pair + relaxed + misread == pytest.approx(expected, abs=1e-6)


@with_each_library
@pytest.mark.parametrize(
    ("channel", "rate", "slopes"),
    [
        (qml.AmplitudeDamping, 0.0, (0.546404, -0.445604)),
        (lambda p, wire: qml.ResetError(p, 1 - 0.5, wire), 0.5, (1 - np.cos(1.1), -np.sin(1.1))),
    ],
    ids=["damping by 0", "a certain reset"],
)
def test_slopes_at_the_ends_of_a_rate_s_range(interface, channel, rate, slopes):
    for pauli, slope in zip((qml.Z, qml.X), slopes, strict=True):
        ours, _ = qnodes(lambda p, pauli=pauli: (qml.RY(1.1, 0), channel(p, 0)) and qml.expval(pauli(0)))
        assert_same(value_and_gradients(interface, ours, rate)[1], slope, 1e-6)


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_a_second_derivative_by_an_angle_and_a_rate(interface):
    function, _ = qnodes(lambda t, p: (qml.RY(t, 0), qml.DepolarizingChannel(p, 0)) and qml.expval(qml.Z(0)))
    if interface == "torch":
        slope = torch.autograd.functional.hessian(function, (torch.tensor(0.4), torch.tensor(0.2)))[0][1]
    else:
        grad = qml.grad if interface == "autograd" else import_jax().grad
        slope = grad(grad(function, 0), 1)(0.4, 0.2)
    assert_same(slope, 4 / 3 * np.sin(0.4), 1e-6)


@pytest.mark.parametrize("options", [{"diff_method": "parameter-shift"}, {"shots": 10**9}], ids=str)
def test_parameter_shift_by_angles_and_rates(options):
    def function(v):
        qml.RY(3 * v[0], 0), qml.DepolarizingChannel(v[1], 0), qml.CRX(v[2], [0, 1]), qml.BitFlip(v[3], 1)
        return qml.expval(qml.Z(1) + qml.X(0)), qml.probs([0, 1])

    ours, expected = mixed_qnodes(function, 2, **options)[0], value_and_slopes(mixed_qnodes(function, 2)[1], POINT)
    assert_same(value_and_gradients("torch", ours, POINT), expected, 1e-3 if "shots" in options else 1e-7)


def noisy(x):
    scramble(WIRES), qml.RY(x, 0), qml.AmplitudeDamping(0.3, 0), qml.CNOT([0, 2]), qml.PauliError("XZ", 0.2, [2, "b"])


OBSERVABLES = [
    lambda: qml.H(0) @ qml.X(2),
    lambda: qml.Z(0) @ qml.X("b") - 2 * qml.Y(0),
    lambda: qml.Hermitian(HERMITIAN, [2, "b"]),
    lambda: qml.Projector([1, 0], [2, "b"]),
    lambda: qml.Projector(U1[0], [0]),
    lambda: qml.Projector([1], [2]) @ qml.H(0) - 2 * qml.Hermitian(HERMITIAN, [0, "b"]) + qml.X(2),
]


@pytest.mark.parametrize("x", [0.4, np.array([0.4, 2]), torch.tensor([0.4, 2], dtype=torch.float64)], ids=str)
def test_each_measurement_of_a_mixed_state(x, backend):
    def others(x):
        noisy(x)
        entropies = qml.vn_entropy([2, 0], log_base=2), qml.mutual_info([0], ["b", 2]), qml.purity(["b", 2])
        return *entropies, qml.state(), qml.density_matrix([2, "b"]), qml.probs(), qml.probs(op=qml.X(2) @ qml.Y("b"))

    ours, theirs = mixed_qnodes(others, [*WIRES, "idle"], backend)
    assert_same(ours(x), theirs(x), 1e-10)
    rho = np.asarray(mixed_qnodes(lambda: noisy(x) or qml.state(), WIRES)[1]())
    sparse = qml.SparseHamiltonian(scipy.sparse.csr_matrix(HERMITIAN), [2, "b"])
    for make in [*OBSERVABLES, lambda: copy.copy(sparse)]:
        ours, _ = mixed_qnodes(lambda make=make: noisy(x) or (qml.expval(make()), qml.var(make())), WIRES, backend)
        matrix = qml.matrix(OBSERVABLES[2]() if type(make()) is type(sparse) else make(), WIRES)
        mean, square = (np.einsum("ij,...ji", m, rho).real for m in (matrix, matrix @ matrix))
        assert_same(ours(), (mean, square - mean**2), 1e-10)


@pytest.mark.parametrize("shots", [None, 10**9])
def test_a_readout_error_flips_each_outcome_after_the_change_of_basis(shots, backend):
    """`default.mixed` raises on `readout_prob`, so the reference has the flips written out."""
    device = qml.device("qdp", WIRES, backend=backend, seed=1, readout_prob=0.1)

    def flipped(observable):
        basis = observable.diagonalizing_gates()

        def function():
            noisy(0.4), [*map(qml.apply, basis)]
            return [qml.BitFlip(0.1, [wire]) for wire in WIRES] and qml.probs(observable.wires)

        probabilities, values = mixed_qnodes(function, WIRES)[1](), observable.eigvals()
        return probabilities @ values, probabilities @ values**2 - (probabilities @ values) ** 2, probabilities

    for make in lambda: qml.Y(0) @ qml.Z(2), *OBSERVABLES[:5]:
        ours = qml.QNode(lambda make=make: noisy(0.4) or (qml.expval(make()), qml.var(make())), device, shots=shots)
        mean, variance, _ = flipped(make())
        # The terms of a sum are measured one by one.
        mean = sum(flipped(term)[0] for term in make()) if isinstance(make(), qml.ops.Sum) else mean
        assert_same(ours(), (mean, variance), 1e-3 if shots else 1e-10)
    ours = qml.QNode(lambda: noisy(0.4) or (qml.probs(), qml.probs(op=qml.X(2))), device, shots=shots)
    expected = flipped(qml.prod(*[qml.Z([wire]) for wire in WIRES]))[2], flipped(qml.X(2))[2]
    assert_same(ours(), expected, 1e-3 if shots else 1e-10)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda device: pickle.loads(pickle.dumps(device))])
@pytest.mark.parametrize("probability", [0, 0.2])
def test_readout_prob_makes_the_state_a_matrix_and_leaves_it_as_it_is(probability, duplicate):
    def function():
        return qml.RX(0.4, 1) and (qml.state(), qml.expval(qml.Z(1)))

    state, mean = qml.QNode(function, duplicate(qml.device("qdp", 2, readout_prob=probability)))()
    assert_same([state, mean], [mixed_qnodes(function, 2)[1]()[0], (1 - 2 * probability) * np.cos(0.4)])


class Leak(qml.operation.Channel):
    @staticmethod
    def compute_kraus_matrices(angle):
        return [
            qml.math.cos(angle) * qml.math.convert_like(U1, angle),
            qml.math.sin(angle) * qml.RX.compute_matrix(angle),
        ]


def test_kraus_matrices_on_more_wires_than_the_core_takes(backend):
    def function():
        scramble(range(4)), qml.QubitChannel(kraus(2, 4, 3), [3, 0, 2, 1]), qml.CRX(0.3, [1, 3])
        qml.QubitChannel(kraus(3, 4, 1), range(4)), qml.QubitChannel(kraus(4, 3, 2), [2, 0, 1]), Leak(0.3, wires=1)
        return qml.state()

    def reference(tape):
        ops = [qml.QubitChannel(op.kraus_matrices(), op.wires) if type(op) is Leak else op for op in tape.operations]
        return [tape.copy(operations=ops)], lambda results: results[0]

    ours, theirs = mixed_qnodes(function, 4, backend)
    assert_same(ours(), qml.transform(reference)(theirs)())


@with_each_library
def test_trained_kraus_matrices(interface, backend):
    def function(v, channel=Leak):
        scramble(WIRES), channel(v[0], wires=[0]), qml.CRY(v[1], [0, 2]), channel(v[2] * v[3], wires=[2])
        return qml.state()

    def written_out(angle, wires):
        return qml.QubitChannel(Leak.compute_kraus_matrices(angle), wires)

    ours, theirs = mixed_qnodes(function, WIRES, backend)
    expected = value_and_slopes(lambda v: theirs(v, written_out), POINT)
    assert_same(value_and_gradients(interface, ours, POINT), expected, 1e-7)


@pytest.mark.parametrize("rank", [1, 3, 4])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_density_matrix_replaces_its_wires_state(rank, is_first, backend):
    def function():
        if not is_first:
            scramble(range(3))
        qml.QubitDensityMatrix(density_matrix(rank, 2, rank), [0, 2]), qml.CRY(0.4, [2, 1])
        return qml.state()

    assert_same(*[qnode() for qnode in mixed_qnodes(function, 3, backend)])


def test_the_first_wire_of_a_density_matrix_is_its_highest_bit():
    """`default.mixed` ignores the order where the matrix covers all its wires."""
    rho = density_matrix(0, 2, 2)
    ours, _ = qnodes(lambda rho: qml.QubitDensityMatrix(rho, [1, 0]) and qml.density_matrix([1, 0]), 2)
    assert_same([ours(rho), ours(np.array([rho, rho.T]))], [rho, np.array([rho, rho.T])])


@pytest.mark.parametrize(("interface", "is_first"), [("autograd", True), ("torch", False), ("jax.jit", True)])
def test_a_trained_density_matrix_without_full_rank(interface, is_first, backend):
    def function(rho, other, t):
        if not is_first:
            scramble(range(3))
        qml.QubitDensityMatrix(rho, [0, 2]), qml.CRY(t, [2, 1]), qml.AmplitudeDamping(0.2, 2), qml.CNOT([2, 0])
        qml.QubitDensityMatrix(other, [2]), qml.CNOT([2, 1])
        return qml.expval(qml.Y(0) @ qml.Z(1)), qml.probs([0, 1]), qml.purity([0, 1])

    def hermitian(qnode):
        return lambda a, b, t: qnode(*[(m + qml.math.conj(m.T)) / 2 for m in (a, b)], t)

    point = density_matrix(0, 2, 1), density_matrix(1, 1, 2), 0.7
    ours, theirs = map(hermitian, mixed_qnodes(function, 3, backend))
    expected = value_and_gradients("torch", theirs, *point)
    assert_same(value_and_gradients(interface, ours, *point, device=backend), expected, 1e-10)


def test_a_rounded_matrix_beside_noise_is_the_nearest_unitary():
    def function():
        scramble(WIRES), qml.QubitUnitary(U2.round(4), [2, 0]), qml.BitFlip(0.1, 0)
        return qml.state()

    ours, theirs = (qnode() for qnode in mixed_qnodes(function, WIRES))
    assert_same(ours, theirs, 1e-4)
    assert_same(np.trace(ours), 1)


def test_each_snapshot_of_a_noisy_circuit_is_a_matrix():
    def function():
        qml.RX(0.3, 0), qml.Snapshot(), qml.BitFlip(0.1, 0), qml.Snapshot()
        return qml.expval(qml.Z(0))

    assert_same(*[qml.snapshots(qnode)() for qnode in mixed_qnodes(function, 1)])


def ansatz(w):
    qml.AngleEmbedding(w[:2], [0, 1]), qml.IsingXX(w[2], [0, 1]), qml.U3(*w[1:], 1), qml.adjoint(qml.S(0))
    return qml.expval(qml.Z(0)), qml.probs([1]), qml.expval(qml.Y(0) @ qml.Z(1))


def overturn(op, **_):
    qml.RX(op.data[0] / 10, op.wires), qml.apply(op), qml.ThermalRelaxationError(0.1, 2, 3, 0.4, op.wires)


MODEL = qml.NoiseModel(
    {
        qml.noise.op_eq(qml.RX): overturn,
        qml.noise.op_in([qml.CNOT, qml.IsingXX]): lambda op, **_: qml.PauliError("XY", 0.1, op.wires),
    },
    {qml.noise.meas_eq(qml.probs): qml.noise.partial_wires(qml.BitFlip, 0.2)},
)
NOISE = {
    "insert": lambda target: qml.noise.insert(target, qml.AmplitudeDamping, 0.1),
    "insert twice": lambda target: qml.noise.insert(NOISE["insert"](target), qml.BitFlip, 0.2, position="end"),
    "add_noise": lambda target: qml.add_noise(target, MODEL),
}


@pytest.mark.parametrize("level", ["top", "user", "gradient", "device"])
def test_a_noise_model_at_each_level(level, backend):
    assert_same(*[qml.add_noise(one, MODEL, level=level)(POINT) for one in mixed_qnodes(ansatz, 2, backend)])


@pytest.mark.parametrize("name", NOISE)
@pytest.mark.parametrize("on_device", [False, True])
def test_noise_on_a_qnode_or_a_device(name, on_device, backend):
    """A device's noise follows each of the gates that `default.mixed` makes of `IsingXX` and `U3`."""
    add = NOISE[name]
    pair = [qml.QNode(ansatz, add(one.device)) if on_device else add(one) for one in mixed_qnodes(ansatz, 2, backend)]
    assert_same(value_and_gradients("torch", pair[0], POINT, device=backend), value_and_slopes(pair[1], POINT), 1e-7)


def test_a_device_s_coherent_noise_is_as_on_default_qubit():
    assert_same(*[qml.QNode(ansatz, qml.noise.insert(one.device, qml.RY, 0.1))(POINT) for one in qnodes(ansatz, 2)])


def test_a_shadow_and_samples_of_a_noisy_state(backend):
    words = [qml.X(2), qml.Z(0) @ qml.Y("b")]
    exact = np.array(mixed_qnodes(lambda: noisy(0.4) or [*map(qml.expval, words)], WIRES)[1]())
    ours, _ = qnodes(lambda: noisy(0.4) or (qml.shadow_expval(words), qml.sample(words[1])), WIRES, backend)
    shadow, samples = qml.set_shots(ours, 30_000)()
    assert_same([shadow, samples.mean()], [exact, exact[1]], 0.05)


def chain(t, size=17):
    qml.RY(t, 0)
    for wire in range(size - 1):
        qml.CNOT([wire, wire + 1]), qml.BitFlip(0.02, wire + 1), qml.CRY(1e-9, [wire + 1, 0])
    return qml.expval(qml.Z(size - 1) @ qml.Z(0)), qml.expval(qml.Z(size - 1))


def test_trajectories_run_what_is_past_the_exact_limit(backend):
    with pytest.raises(InvalidInputError, match="trajectories"):
        qml.QNode(chain, qml.device("qdp", backend=backend))(0.3)
    device = qml.device("qdp", backend=backend, precision="float32", seed=0, trajectories=60)
    assert_same(qml.QNode(chain, device)(0.3), (0.96**16, 0.96**16 * np.cos(0.3)), 0.4)


@pytest.mark.parametrize(
    "noise", [lambda wire: qml.BitFlip(1.0, wire), lambda wire: qml.cond(qml.measure(wire), qml.X)(wire)]
)
def test_a_few_shots_need_no_mixed_state(noise, backend):
    def function():
        for wire in range(16):
            qml.X(wire), qml.CRY(1e-9, [wire, (wire + 1) % 16]), noise(wire), qml.CNOT([wire, (wire + 1) % 16])
        return qml.expval(qml.Z(15) + 2 * qml.Z(0)), qml.probs([3])

    assert_same(qnodes(function, 16, backend, "float32", shots=2)[0](), (3, np.array([1, 0])))


@with_each_library
def test_trajectories_and_their_gradients_approach_the_exact_ones(interface, backend):
    estimate = qml.QNode(lambda t: chain(t, 4), qml.device("qdp", backend=backend, seed=0, trajectories=20_000))
    results = value_and_gradients(interface, estimate, 0.9, device=backend)
    exact = value_and_gradients("torch", mixed_qnodes(estimate.func)[1], 0.9)
    assert_same(results, exact, 0.02)
    assert abs(float(results[0]) - exact[0].item()) > 1e-9


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        (lambda: qml.AmplitudeDamping(np.array([0.5, 1.5]), 0), "row 1: .*gamma must be from 0 to 1"),
        (lambda: qml.DepolarizingChannel(1.1, 0), "sum to at most 1"),
        (lambda: qml.ThermalRelaxationError(0, 1, 3, 1, 0), "t2 must be at most twice t1"),
        (lambda: qml.BitFlip(np.ones((2, 2)), 0), r"BitFlip: .*shape \(2, 2\)"),
        (lambda: qml.ops.Controlled(qml.BitFlip(0.1, 0), [1]), "no qubit can control it"),
        (lambda: qml.ops.Adjoint(qml.BitFlip(0.1, 0)), "no inverse"),
        (lambda: qml.QubitChannel([np.eye(2)], [0, 1]), r"QubitChannel: .*shape \(4, 4\)"),
        (lambda: qml.QubitChannel([np.eye(1024)], range(10)), "QubitChannel: .*at most 10"),
        (lambda: qml.QubitDensityMatrix(np.eye(2), 0), "QubitDensityMatrix: .*trace 1"),
        (lambda: qml.QubitDensityMatrix(np.diag([2, -1]), 0), "negative eigenvalue"),
        (lambda: qml.QubitDensityMatrix(np.triu(np.ones((2, 2))) / 2, 0), "Hermitian"),
        (lambda: qml.QubitDensityMatrix(np.eye(2) / 2, [0, 1]), r"shape \(4, 4\)"),
        (lambda: (qml.BitFlip(0.1, 0), qml.exp(qml.X(0), 0.3)), "beside noise.*each matrix must be"),
    ],
)
def test_what_is_no_channel_or_state_is_refused(gates, message):
    with pytest.raises(InvalidInputError, match=message):
        qnodes(lambda: (gates(), qml.expval(qml.Z(0)))[1])[0]()
