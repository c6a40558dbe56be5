"""Matrices under gradients: none is taken for a constant when it varies, or made dense when it is not."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import torch

from qumat_qdp import InvalidInputError

qml = pytest.importorskip("pennylane")

from circuits.generate import random_unitary  # noqa: E402
from pennylane_plugin.support import (  # noqa: E402
    HERMITIAN,
    U2,
    assert_gradients_agree,
    assert_same,
    import_jax,
    qnodes,
    scramble,
    value_and_gradients,
    value_and_slopes,
    with_each_library,
)
from qumat_qdp.pennylane._constants import _history_of  # noqa: E402
from qumat_qdp.pennylane._plans import circuit_of  # noqa: E402

X = np.random.default_rng(4).normal(size=(3, 3))


def prepare(x):
    qml.AngleEmbedding(x, range(3)), scramble(range(3))


def as_matrix(a, b):
    qml.QubitUnitary(qml.RX.compute_matrix(a), 0), qml.RX(b, 0)
    return qml.expval(qml.Z(0))


def with_dual(f):
    def slope(a, b):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(a, torch.ones_like(a))
            return torch.autograd.forward_ad.unpack_dual(f(dual, b)).tangent

    return slope


def through_grad(f):
    return lambda a, b: torch.autograd.grad(torch.func.grad(f, 1)(a.requires_grad_(), b), a)[0]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (with_dual, -np.sin(0.8)),
        (torch.func.jacfwd, -np.sin(0.8)),
        (lambda f: torch.func.jacfwd(torch.func.jacrev(f, 1)), -np.cos(0.8)),
        (lambda f: torch.func.jacrev(torch.func.jacfwd(f, 1)), -np.cos(0.8)),
        (lambda f: torch.func.jacfwd(torch.func.jacfwd(f, 1)), -np.cos(0.8)),
        (through_grad, -np.cos(0.8)),
        (lambda f: lambda a, b: torch.vmap(f, (0, None))(a[None], b)[0], np.cos(0.8)),
    ],
)
def test_torch_s_transforms_never_take_a_varying_matrix_for_a_constant(transform, expected):
    def result(function):
        return transform(qnodes(function)[0])(*[torch.tensor(x, dtype=torch.float64) for x in (0.3, 0.5)])

    def rotations(a, b):
        qml.QubitUnitary(torch.tensor([[0, 1j], [1, 0]], dtype=torch.complex128), 0)
        qml.RX(a, 0), qml.RX(b, 0)
        return qml.expval(-qml.Z(0))

    assert_same([result(rotations), result(as_matrix)], [expected] * 2)


VARYING = {
    "QubitUnitary": lambda w: qml.QubitUnitary(qml.RX.compute_matrix(w[0]) @ qml.RY.compute_matrix(w[1]), 1),
    "a batch": lambda w: qml.QubitUnitary(qml.IsingXX.compute_matrix(w), [2, 0]),
    "controlled": lambda w: qml.ctrl(qml.adjoint(qml.QubitUnitary(qml.Rot.compute_matrix(*w), 1)), [2, 0], [0, 1]),
    "DiagonalQubitUnitary": lambda w: qml.adjoint(qml.DiagonalQubitUnitary(qml.math.exp(1j * w[:2]), 0)),
    "terms that do not commute": lambda w: qml.evolve(qml.X(0) + qml.Z(0) @ qml.Y(2), w[0]),
    "a batch of their times": lambda w: qml.evolve(qml.X(0) + qml.Z(0) @ qml.Y(2), 9 * w),
    "their coefficients": lambda w: qml.evolve(qml.s_prod(w[1], qml.X(0)) + qml.Z(0) @ qml.Y(2), w[0]),
    "only those": lambda w: qml.prod(qml.evolve(qml.s_prod(w[1], qml.X(0)) + qml.Z(0), 0.4), qml.H(1)),
    "SpecialUnitary": lambda w: qml.SpecialUnitary(w, 0),
    "BlockEncode": lambda w: qml.BlockEncode(qml.math.stack([w[:2], w[1:]]) / 4, [2, 0]),
}


@with_each_library
@pytest.mark.parametrize("name", VARYING)
def test_a_matrix_that_varies(interface, name, backend, monkeypatch):
    monkeypatch.setattr("qumat_qdp.pennylane._runs._applied", None)

    def function(w):
        prepare(w), VARYING[name](w), scramble(range(3))
        return qml.expval(qml.Z(0) @ qml.X(1)), qml.state()

    ours, theirs = qnodes(function, 3, backend)
    if (name, interface) == ("BlockEncode", "torch"):
        with pytest.raises(InvalidInputError, match=f"{name}: .*{interface}"):
            value_and_gradients(interface, ours, X[0])
    else:
        assert_same(value_and_gradients(interface, ours, X[0], device=backend), value_and_slopes(theirs, X[0]), 1e-7)


@pytest.mark.parametrize("wrap", [lambda op: op, lambda op: qml.prod(op, qml.I(0))])
def test_an_exponential_by_pennylane_s_own_tensor(wrap):
    """`default.qubit` errs here."""
    hamiltonian = qml.X(0) + qml.Z(0) @ qml.Y(1)
    ours, _ = qnodes(lambda t: wrap(qml.evolve(hamiltonian, t)) and qml.state(), 2)
    assert_same(ours(qml.numpy.array(0.7)), scipy.linalg.expm(-0.7j * qml.matrix(hamiltonian))[:, 0])


@pytest.mark.parametrize("wires", [[3], [4, 0, 2], [5, 1, 0, 3, 2, 4]], ids=len)
@pytest.mark.parametrize("batch", [(), (2,)], ids=["one", "a batch"])
def test_a_new_matrix_needs_no_new_plan(wires, batch, backend):
    def function(matrix, phases):
        scramble(range(6)), qml.QubitUnitary(matrix, wires), qml.DiagonalQubitUnitary(np.exp(1j * phases), wires)
        return qml.state()

    (ours, theirs), rng, misses = qnodes(function, 6, backend), np.random.default_rng(0), []
    for _ in range(4):
        values = rng.normal(size=(*batch, 2 ** len(wires), 2 ** len(wires), 2)) @ [1, 1j]
        arguments = np.linalg.qr(values)[0], values.real[..., 0]
        assert_same(ours(*arguments), theirs(*arguments))
        misses.append(circuit_of.cache_info().misses)
    # A small matrix is a constant until it has changed.
    assert len({*misses[len(wires) <= 3 and not batch :]}) == 1


@with_each_library
def test_small_matrices_that_stay_the_same_are_constants(interface, backend, monkeypatch):
    def function(t):
        qml.StatePrep(U2[0], [3, 1]), qml.QubitUnitary(matrices[0], [3, 0]), qml.MottonenStatePreparation(U2[1], [2, 4])
        qml.RY(t, 1), qml.ctrl(qml.adjoint(qml.QubitUnitary(matrices[1], [2, 0])), 1)
        return qml.expval(qml.Y(0) @ qml.Z(2)), qml.state()

    def recorded(*key):
        constant.append([bool(gate[6]) for gate in circuit_of(*key)._builder.core.gates() if gate[0] == "unitary"])
        return circuit_of(*key)

    constant = []
    monkeypatch.setattr("qumat_qdp.pennylane._runs.circuit_of", recorded)
    _history_of.cache_clear()
    for matrices, expected in [  # noqa: B007
        ((U2, U2.T), [True, True]),
        ((U2, U2.conj()), [True, False]),
        ((U2.T, U2 @ U2), [False, False]),
        ((U2, U2.T), [True, True]),
    ]:
        constant.clear()
        assert_gradients_agree(interface, function, 0.4, wires=5, backend=backend)
        assert constant[0] == expected


@pytest.mark.parametrize(("wires", "rows", "is_large"), [(6, 2, False), (11, 128, True), (18, 1, True), (40, 1, False)])
def test_small_matrices_that_change_are_constants_on_large_cpu_states(wires, rows, is_large, backend, monkeypatch):
    def function(x, matrices, wires):
        for wire in range(wires):
            qml.RY(x, wire)
        for matrix, own in zip(matrices, ([1], [2, 1], [0, 2, 1]), strict=True):
            qml.QubitUnitary(matrix, own)
        return qml.probs([0, 1, 2])

    def recorded(*key):
        constant[:] = [bool(gate[6]) for gate in circuit_of(*key)._builder.core.gates() if gate[0] == "unitary"]
        return circuit_of(*key)

    (ours, theirs), rng, constant = qnodes(function, backend=backend), np.random.default_rng(0), []
    monkeypatch.setattr("qumat_qdp.pennylane._runs.circuit_of", recorded)
    _history_of.cache_clear()
    for _ in range(2):
        x, matrices = rng.normal(size=rows), [random_unitary(rng, count) for count in (1, 2, 3)]
        assert_same(ours(x, matrices, wires), theirs(x, matrices, 3))
    assert constant == [is_large and backend == "cpu"] * 2 + [False]


def test_tapes_that_share_a_call_keep_their_own_matrices(backend):
    tapes = [
        qml.tape.QuantumScript([qml.QubitUnitary(U2, [0, 1]), qml.QubitUnitary(matrix, [1, 2])], [qml.state()])
        for matrix in (U2, U2.T, U2.conj())
    ]
    for _ in range(2):
        assert_same(*(qml.execute(tapes, one.device) for one in qnodes(qml.state, 3, backend)))


@with_each_library
@pytest.mark.parametrize("matrix", [U2, np.array([U2, U2.T]), U2.round(4)], ids=["one", "a batch", "rounded"])
def test_the_gradient_by_a_matrix_s_entries(interface, matrix, backend):
    def function(matrix, t):
        scramble(range(3)), qml.QubitUnitary(matrix, [2, 0]), qml.CRX(t, [0, 1])
        return qml.expval(qml.Y(1) @ qml.Z(2)), qml.state()

    if interface == "jax.jit" and matrix.ndim == 2 and matrix is not U2:
        with pytest.raises(import_jax().errors.JaxRuntimeError, match="not unitary"):
            value_and_gradients(interface, qnodes(function, 3)[0], U2.round(2), 0.4)
    else:
        assert_gradients_agree(interface, function, matrix, 0.4, wires=3, backend=backend)


def test_matrices_that_were_worked_out_in_single_precision(monkeypatch):
    monkeypatch.setattr("qumat_qdp.pennylane._runs._applied", None)
    ours, theirs = qnodes(lambda w: qml.SpecialUnitary(w, [1, 0]) and qml.probs([0, 1]))
    w = 5 * torch.arange(15.0).cos().requires_grad_()
    assert_same(ours(w), theirs(w), 1e-5)


def test_a_matrix_that_is_not_unitary_is_refused_with_its_row():
    ours, _ = qnodes(lambda matrix: qml.QubitUnitary(matrix, [0, 1]) and qml.state())
    with pytest.raises(InvalidInputError, match="matrix of row 2 is not unitary"):
        ours(torch.tensor(np.array([U2, U2, 2 * U2]), requires_grad=True))


def test_a_constant_matrix_that_jit_traces():
    jax = import_jax()
    ours, _ = qnodes(lambda t: (qml.RX(t, 0), qml.QubitUnitary(jax.numpy.eye(2)[::-1], 0)) and qml.expval(qml.Z(0)))
    assert_same(jax.jit(ours)(0.3), -np.cos(0.3), 1e-6)


def swap_test(x):
    qml.AmplitudeEmbedding(x[:2], 1, normalize=True), qml.AmplitudeEmbedding(x[2:], 2, normalize=True)
    qml.H(0), qml.CSWAP([0, 1, 2]), qml.H(0)
    return qml.expval(qml.Z(0))


def after_a_gate(x):
    qml.RY(0.5, 0), qml.StatePrep(x, [1, 2], normalize=True), qml.CNOT([0, 1])
    return qml.expval(qml.Z(1) + qml.X(2))


@with_each_library
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (swap_test, [3.0, 4, 2, 0], [0.36, np.array([0.1536, -0.1152, 0, 0.48])]),
        (after_a_gate, [1.0, 2, 2, 0], [0.541954, np.array([0.519029, 0.371391, -0.630905, 0.444444])]),
    ],
)
def test_later_amplitudes_that_include_a_zero(interface, function, x, expected, backend):
    assert_same(value_and_gradients(interface, qnodes(function, 3, backend)[0], x, device=backend), expected, 1e-6)


@with_each_library
def test_amplitudes_on_each_set_of_untouched_wires(interface, backend):
    def function(first, rows, t):
        qml.StatePrep(first, [3]), qml.RY(t, 3), qml.Barrier(range(5))
        qml.AmplitudeEmbedding(rows, [4, 0], pad_with=0.25), qml.ctrl(qml.StatePrep(U2[0], [2, 1]), 3, [0])
        qml.CNOT([4, 1])
        return qml.state()

    def exact(first, rows, t):
        padded = torch.cat([rows, torch.full((2, 1), 0.25, dtype=rows.dtype)], 1)
        high = (padded / padded.norm(dim=1, keepdim=True)).reshape(2, 2, 2)
        turned = qml.RY.compute_matrix(t) @ first
        low = torch.stack([torch.tensor(U2[0]) * turned[0], torch.eye(4).double()[0] * turned[1]]).reshape(2, 2, 2)
        state = torch.einsum("rea,dcb->rabcde", high + 0j, low)
        return torch.stack([state[..., 0], state[..., 1].flip(2)], -1).reshape(2, 32)

    point = np.array([0.6, 0.8j]), np.array([[1.0, 0, 2], [0, 3, -1]]), 0.7
    results = value_and_gradients(interface, qnodes(function, 5, backend)[0], *point, device=backend)
    assert_same(results, value_and_gradients("torch", exact, *point))


@with_each_library
def test_normalising_is_differentiated_where_the_norm_is_1(interface):
    ours, theirs = qnodes(lambda x: qml.AmplitudeEmbedding(x, 0, normalize=True) and qml.expval(qml.Z(0)))
    expected = [-0.28, np.array([4 * 0.6 * 0.8**2, -4 * 0.8 * 0.6**2])]
    assert_same(theirs(np.array([0.6, 0.8])), expected[0])
    assert_same(value_and_gradients(interface, ours, [0.6, 0.8]), expected)


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax", "jax.jit"])
def test_inverted_amplitudes_refuse_a_gradient_only_at_a_zero(interface):
    def function(x):
        qml.RY(0.4, 0), qml.H(1), qml.adjoint(qml.AmplitudeEmbedding(x, [0, 1], normalize=True))
        return qml.probs([0, 1])

    ours, theirs = qnodes(function)
    x, with_zero = np.array([1.0, 2, 3, 4]), np.array([1.0, 2, 2, 0])
    assert_same(value_and_gradients(interface, ours, x), value_and_slopes(theirs, x), 1e-7)
    assert_same(ours(torch.tensor(with_zero, requires_grad=True)), theirs(with_zero))
    error = import_jax().errors.JaxRuntimeError if interface == "jax.jit" else InvalidInputError
    with pytest.raises(error, match="no gradient by amplitudes that include a 0"):
        value_and_gradients(interface, ours, with_zero)


def test_the_factor_i_may_be_in_an_exponential_s_operator():
    def function(w):
        scramble(range(3)), qml.exp(-1j * w[0] * (qml.X(0) @ qml.X(1) + qml.Z(2))), qml.exp(1j * qml.Y(1), w[1] + w[2])
        return qml.state()

    ours, theirs = qnodes(function, 3)
    assert_same(value_and_gradients("torch", ours, X[0]), value_and_slopes(theirs, X[0]), 1e-7)


@with_each_library
@pytest.mark.parametrize(
    "evolve",
    [
        qml.evolve,
        lambda hamiltonian, t: qml.exp(hamiltonian, -1j * t),
        lambda hamiltonian, t: qml.evolve(qml.s_prod(0.5, qml.sum(hamiltonian, hamiltonian)), t),
    ],
    ids=["evolve", "exp", "nested"],
)
def test_a_hamiltonian_whose_terms_commute_needs_no_matrix(interface, evolve):
    def function(gate, w):
        for wire in range(10):
            qml.H(wire)
        with qml.QueuingManager.stop_recording():
            words = [qml.Z(k) @ qml.Z(k + 1) for k in range(9)]
            hamiltonian = qml.Hamiltonian([w[1], *np.linspace(-1, 1, 8)], words, grouping_type="qwc")
        gate(hamiltonian, w[0])
        return qml.expval(qml.X(1)), qml.expval(qml.Y(8) @ qml.Z(9))

    ours, theirs = qnodes(function, 10)
    expected = value_and_slopes(lambda w: theirs(lambda h, t: qml.ApproxTimeEvolution(h, t, 1), w), X[0, :2])
    assert_same(value_and_gradients(interface, lambda w: ours(evolve, w), X[0, :2]), expected, 1e-7)


@with_each_library
@pytest.mark.parametrize("x", [X[0], X], ids=["no batch", "three rows"])
def test_sparse_observables_and_projectors(interface, x, backend):
    def function(x, ket):
        prepare(x)
        sparse = qml.SparseHamiltonian(scipy.sparse.csr_matrix(HERMITIAN), [2, 0])
        state, bits = qml.Projector(ket, [2, 0]), qml.Projector([1, 0], [2, 0])
        return qml.var(sparse), qml.expval(state), qml.expval(bits @ qml.X(1) + sparse)

    def exact(x, ket):
        states = qnodes(lambda: prepare(x) or qml.state(), [2, 0, 1])[1]().reshape(*x.shape[:-1], 4, 2)
        image = torch.tensor(HERMITIAN) @ states
        mean, square = ((bra.conj() * image).real.sum((-1, -2)) for bra in (states, image))
        flips = 2 * (states[..., 2, 0].conj() * states[..., 2, 1]).real
        return square - mean**2, (ket.conj() @ states).abs().square().sum(-1), flips + mean

    results = value_and_gradients(interface, qnodes(function, 3, backend)[0], x, U2[0], device=backend)
    assert_same(results, value_and_gradients("torch", exact, x, U2[0]))


@with_each_library
def test_wide_observables_never_become_dense_matrices(interface):
    """Each would take 1 TiB."""
    wires, size = range(18), 2**18
    matrix = qml.X(17).sparse_matrix(wires)

    def function(t):
        qml.RY(t, 17)
        flip = qml.SparseHamiltonian(matrix, wires)
        zeros = qml.Projector(np.eye(1, size)[0], wires) + qml.Projector([0] * 18, wires)
        return qml.expval(flip + zeros)

    expected = [np.sin(0.3) + 1 + np.cos(0.3), np.cos(0.3) - np.sin(0.3)]
    assert_same(value_and_gradients(interface, qnodes(function, 18)[0], 0.3), expected)
