"""Kinds of fault that light cones invite, with their closed forms, and published results."""

import numpy as np
import pytest
import torch
from numpy import cos, sin

import qumat_qdp.torch as qt
from circuits.models import assert_close
from noise.cases import KNOWN, A, B, Known, measured
from oracle import to_numpy
from qumat_qdp import Circuit, QdpEngine, features, weights
from wide.support import WIDTH, Case, Scattered, kicked_ising

CLOSE = {"float32": 2e-6, "float64": 1e-12}


def far_postselection():
    circuit = Circuit(6).ry(A, 0)
    for k in range(5):
        circuit.cx(k, k + 1)
    return measured(circuit.ry(B, 5), 5, postselect=1)


def joined_by_a_bit():
    return measured(Circuit(5).ry(A, 4), 4).append(Circuit(1).ry(B, 0), [0], when={0: 1})


def two():
    return Circuit(2).ry(A, 0).ry(B, 1)


CASES = KNOWN | {
    "a-projector-as-words": Known(
        Circuit(2).rxx(A, 0, 1), [dict.fromkeys(["I", "Z0", "Z1", "Z0 Z1"], 0.25)], [0.8, 0], [0.848353]
    ),
    "a-gate-on-three-qubits": Known(Circuit(3).ry(A, 0).ry(B, 1).ccx(0, 1, 2), ["Z2"], [0.6, 0.9], [0.966954]),
    "only-a-bit-joins-two-qubits": Known(joined_by_a_bit(), ["Z0"], [0.9, 1.2], [0.879361]),
    "a-postselection-outside-the-cone": Known(
        far_postselection(), ["Z0"], [0.9, 0.6], [-0.418359], [[-1.053169, 1.461058]]
    ),
    "a-phase-kicked-back-to-a-control": Known(
        Circuit(2).h(0).append(Circuit(1).global_phase(A), [1], controls=[0]), ["X0"], [0.7, 0], [cos(0.7)]
    ),
    "a-full-turn-under-a-control": Known(two().crx(2 * np.pi, 0, 1), ["X0"], [0.7, 0.4], [-sin(0.7)]),
    "a-gate-that-commutes-with-the-word-but-not-with-the-cone": Known(
        two().rzz(0.5, 0, 1).rx(np.pi / 2 - 0.3, 0),
        ["Z0"],
        [0.7, 0.4],
        [sin(0.3) * cos(0.7) + cos(0.3) * sin(0.5) * sin(0.7) * cos(0.4)],
    ),
    "a-trained-angle-at-a-quarter-turn": Known(
        Circuit(1).ry(B, 0).ry(A, 0), ["Z0"], [np.pi / 2, 0.4], [-sin(0.4)], [[-cos(0.4), -cos(0.4)]]
    ),
    "equal-values-of-two-weights-do-not-cancel": Known(
        Circuit(1).h(0).rz(A, 0).rz(-B, 0), ["Y0"], [0.4, 0.4], [0], [[1, -1]]
    ),
    "an-error-on-a-pair-at-the-edge": Known(
        two().pauli_error({"X0 Z1": 0.1, "Z0 X1": 0.2, "Y1": 0.3}),
        ["Z0", "X0", "Z1"],
        [0.7, 0.4],
        [0.8 * cos(0.7), 0.6 * sin(0.7), 0],
    ),
    "an-error-on-a-pair-joins-them": Known(
        two().depolarize(0.3, [0, 1]), ["Z0", "Z0 Z1"], [0.7, 0.4], [0.7 * cos(0.7), 0.7 * cos(0.7) * cos(0.4)]
    ),
    "a-reset-ends-only-its-own-qubit": Known(
        two().cx(0, 1).reset(0).cx(1, 0), ["Z0", "X1", "X0 X1"], [0.7, 0.4], [cos(0.7) * cos(0.4), 0, sin(0.4)]
    ),
    "a-reset-that-may-not-happen": Known(
        measured(two(), 1).append(Circuit(1).reset(0), [0], when={0: 1}),
        ["Z0"],
        [0.7, 1.4],
        [cos(0.7) ** 3 + sin(0.7) ** 2],
    ),
    "a-misread-qubit-after-a-clifford-gate": Known(
        two().swap(0, 1).readout_error(0.05, 0.25, 0), ["Z0", "Z1"], [0.7, 0.4], [0.7 * cos(0.4) + 0.2, cos(0.7)]
    ),
}


@pytest.mark.parametrize("width", ["narrow", "wide"])
@pytest.mark.parametrize("name", CASES)
def test_closed_forms(backend, precision, name, width):
    known = CASES[name]
    case = Case(known.circuit, [], {}, {"expectation": known.observables})
    case = Scattered(case) if width == "wide" else case
    w = torch.tensor(known.weights, dtype=getattr(torch, precision), device=backend, requires_grad=True)
    values = qt.expectation(None, case.circuit, case.read_outs["expectation"], weights=w)[0]
    assert_close(values, np.array(known.values), 2e-6)
    if known.slopes is not None:
        slopes = [torch.autograd.grad(value, w, retain_graph=True)[0] for value in values]
        assert_close(torch.stack(slopes), np.array(known.slopes), 1e-5)


@pytest.mark.parametrize("n", [2, WIDTH])
def test_a_probability_is_not_that_of_a_word(engine, n):
    found = to_numpy(engine.probabilities(None, Circuit(n).rxx(0.8, 0, n - 1), [0, n - 1]))
    assert_close(found, np.array([[0.848353, 0, 0, 1 - 0.848353]]), 1e-6)


@pytest.mark.parametrize("miss", [1e-11, -4.4e-8, 1e-5])
@pytest.mark.parametrize("turns", [0, 1, 2, -1, 7])
def test_an_angle_near_a_quarter_turn_is_not_rounded(backend, turns, miss):
    angle, circuit = turns * np.pi / 2 + miss, Circuit(100)
    for k in range(0, 100, 2):
        circuit.h(k).rzz(angle, k, k + 1)
    found = QdpEngine(backend=backend, precision="float64").expectation(None, circuit, ["X0", "Y50", "X98"])
    assert_close(to_numpy(found), np.array([[cos(angle), sin(angle), cos(angle)]]), 1e-13)


@pytest.mark.parametrize("length", [1, 2, 3, 20])
def test_clifford_gates_spread_a_word_over_many_parts(engine, length):
    """Each gate of a chain of CNOTs moves into the word, whose value is then a product over the first qubits."""
    x, circuit = np.linspace(-0.5, 0.4, 200)[None], Circuit(200, start="angle")
    for k in range(199):
        circuit.cx(k, k + 1)
    found = to_numpy(engine.expectation(x, circuit, [f"Z{10 * length - 1}"]))
    assert_close(found, np.prod(cos(2 * x[:, : 10 * length]), 1, keepdims=True), 10 * CLOSE[engine.precision])


def test_cones_that_are_nearly_the_same(backend, precision):
    """Each of these differs from the first in one thing, and each comes many times."""
    x, w = features(2), weights(2)

    def pair(first=x[0], second=w[0], constant=0.3, gate="cry", qubits=(0, 1), inverts=False, value=1, word="X0 Y1"):
        last, circuit = Circuit(1).t(0), Circuit(2).ry(first, 0).rx(second, 1)
        getattr(circuit, gate)(constant, *qubits)
        circuit.append(last.inverse() if inverts else last, [1], controls=[0], control_values=[value])
        return circuit.pauli_rotation(0.9, word).rx(0.2, 0)

    pairs = [pair(), pair(first=x[1]), pair(first=-x[0]), pair(second=w[1]), pair(constant=0.3 + 1e-9)]
    pairs += [pair(gate="crx"), pair(qubits=(1, 0)), pair(inverts=True), pair(value=0), pair(word="Y0 X1")]
    pairs += [pair().depolarize(0.1, 0), pair().depolarize(0.2, 0), pair().readout_error(0.1, 0.2, 0)]
    for some in pairs[:10] * 3, pairs * 3:
        circuit = Circuit(2 * len(some))
        for k, one in enumerate(some):
            circuit.append(one, [2 * k, 2 * k + 1])
        words = [f"{'ZZY'[k * 3 // len(some)]}{2 * k} X{2 * k + 1}" for k in range(len(some))]
        case = Case(circuit, [[0.75, 1.25]], {"weights": np.array([0.5, 0.5])}, {"expectation": words})
        case.check_gradients(backend, precision)


def test_the_kicked_ising_model_s_mean(engine):
    example = kicked_ising()
    assert len(example["heavy_hexagons"]()) == 144
    mean, chosen = example["MEAN"], slice(None) if engine.backend == "cuda" else slice(1, 2)
    angles = example["PUBLISHED_ANGLES"][chosen, None]
    found = to_numpy(engine.expectation(angles, example["kicked_ising"](), [example["OBSERVABLES"][mean]]))
    assert_close(found[:, 0], np.array(example["PUBLISHED"][mean][chosen]), 5 * CLOSE[engine.precision])


def test_the_kicked_ising_model_s_word_takes_26_qubits(engine):
    example = kicked_ising()
    circuit, word = example["kicked_ising"](), example["WORD"]
    assert "26 qubits" in engine.explain(circuit, [word])
    if engine.backend == "cuda":
        found = to_numpy(engine.expectation(example["PUBLISHED_ANGLES"][:, None], circuit, [word]))
        assert_close(found[:, 0], np.array(example["PUBLISHED"][word]), 5 * CLOSE[engine.precision])


@pytest.mark.parametrize("n", [14, 500])
def test_qaoa_at_fixed_angles_has_the_published_cut_at_any_size(engine, n):
    """The angles and the value are Wurtz and Lykov's. The graphs have girth 6, and that of 14 nodes is Heawood's."""
    edges = [(k, (k + 1) % n) for k in range(n)] + [(k, (k + 5) % n) for k in range(0, n, 2)]
    circuit = Circuit(n)
    for k in range(n):
        circuit.h(k)
    for gamma, beta in (0.4877097327, 0.5550603401), (0.8979876956, 0.2925078148):
        for edge in edges:
            circuit.rzz(-gamma, *edge)
        for k in range(n):
            circuit.rx(2 * beta, k)
    cut = {"I": 0.5} | {f"Z{j} Z{k}": -0.5 / len(edges) for j, k in edges}
    assert_close(to_numpy(engine.expectation(None, circuit, [cut])), np.array([[0.755906]]), 2e-6)


@pytest.mark.parametrize("n", [1000, 20_000])
def test_a_long_product_keeps_its_digits(engine, n):
    """Equal factors round alike, so their errors add up."""
    x = torch.full((1, n), 0.001, dtype=getattr(torch, engine.precision), device=engine.backend, requires_grad=True)
    angle = 2 * x[0, 0].item()
    value = qt.expectation(x, Circuit(n, start="angle"), [" ".join(f"Z{k}" for k in range(n))])
    assert_close(value, [[cos(angle) ** n]], 1e-7 if engine.precision == "float32" else n * 1e-15)
    slope = -2 * sin(angle) * cos(angle) ** (n - 1)
    assert_close(torch.autograd.grad(value.sum(), x)[0], np.full((1, n), slope), 1e-9)


@pytest.mark.parametrize("order", ["little", "big"])
def test_noisy_words_after_amplitudes_have_cones_of_their_own(backend, precision, order):
    """The mixed state of all 16 qubits would be past the limit."""
    n, dtype = 16, getattr(torch, precision)
    circuit = Circuit(n, start="amplitude", order=order)
    for k in range(n):
        circuit.ry(weights(), k).depolarize(0.01 * k, [k])
    circuit.x(0).measure(0)
    x = torch.tensor(np.random.default_rng(0).random((2, 2**n)), dtype=dtype, device=backend, requires_grad=True)
    w = torch.tensor(0.3, dtype=dtype, device=backend, requires_grad=True)
    found = qt.expectation(x, circuit, ["M0", *(f"Z{k}" for k in range(1, n))], weights=w)

    state, wanted = x.double() / x.double().norm(dim=1, keepdim=True), []
    for k in range(n):
        zero, one = state.reshape(2, -1, 2, 2 ** (k if order == "little" else n - 1 - k)).unbind(2)
        z, across = (zero**2 - one**2).sum((1, 2)), 2 * (zero * one).sum((1, 2))
        wanted.append((1 - 0.01 * k) * (z * w.double().cos() - across * w.double().sin()) * (1 if k else -1))
    wanted = torch.stack(wanted, 1)
    assert_close(found, wanted, CLOSE[precision])
    for ours, theirs in zip(*(torch.autograd.grad(it.mean(), (x, w)) for it in (found, wanted)), strict=True):
        assert_close(ours, theirs, 2 * CLOSE[precision])


def test_noise_joins_a_cone_to_a_postselection(engine):
    """Qubit 1 reads 1 only after the error, which flips qubit 0 too."""
    circuit = Circuit(WIDTH).pauli_error({"X0 X1": 0.25})
    circuit.measure(1, postselect=1)
    for k in range(2, 60):
        circuit.ry(0.9, k)
    assert_close(engine.expectation(None, circuit), [[-1, -1, *[cos(0.9)] * 58, *[1] * (WIDTH - 60)]], 2e-6)
