"""Samples, shots and trajectories of wide circuits, within what chance allows. The seeds are fixed."""

import functools

import numpy as np
import pytest
import torch

import qumat_qdp.torch as qt
from circuits.models import assert_close
from noise.support import assert_drawn_from
from noise.test_trajectories import COUNT, assert_mean
from oracle import to_numpy
from qumat_qdp import Circuit, features, weights
from wide import oracle
from wide.support import FAMILIES, WIDTH

SHOTS = 20_000
NAMES = ["all-kinds", "small-parts", "all-channels", "postselected", *(name for name in FAMILIES if "beside" in name)]
NAMES += ["line-pure", "line-noisy"]


@pytest.mark.parametrize("name", NAMES)
def test_samples_and_frequencies_have_the_distribution(engine, name):
    case = FAMILIES[name]()
    qubits, options = case.read_outs["probabilities"], {"weights": case.weights, "seed": 1}
    assert_drawn_from(engine.sample(case.x, case.circuit, SHOTS, qubits, **options), case.exact("probabilities"))
    counts = SHOTS * to_numpy(engine.probabilities(case.x, case.circuit, qubits, shots=SHOTS, **options))
    assert_close(counts, counts.round(), 0.01)
    outcomes = np.stack([np.arange(len(row)).repeat(row) for row in counts.round().astype(int)])
    assert outcomes.shape == (len(case.x), SHOTS)
    assert_drawn_from(outcomes, case.exact("probabilities"))


@pytest.mark.parametrize("name", NAMES)
def test_estimates_from_shots_have_the_mean(engine, name):
    case = FAMILIES[name]()
    words, exact = case.read_outs["expectation"], case.exact("expectation").numpy()
    estimates = to_numpy(engine.expectation(case.x, case.circuit, words, weights=case.weights, shots=SHOTS, seed=1))
    assert 0.1 < abs(estimates - exact).max() * SHOTS**0.5 < 6


@functools.cache
def triples(order, noisy):
    """Twenty-one identical parts, and their qubits in a random order."""
    part, rng = Circuit(3).ry(features(1)[0], 0).cry(1.9, 0, 1).rxx(0.8, 1, 2), np.random.default_rng(0)
    part = part.with_noise(0.05, 0.1).readout_error(0.05, 0.2, 1) if noisy else part
    circuit, places = Circuit(WIDTH, order=order), rng.permutation(WIDTH)[:63].reshape(21, 3).tolist()
    for qubits in places:
        circuit.append(part, qubits)
    return circuit, places, rng.permutation(np.ravel(places)).tolist()


@pytest.mark.parametrize("noisy", [False, True], ids=["pure", "noisy"])
@pytest.mark.parametrize("order", ["little", "big"])
def test_identical_parts_draw_independently_on_63_qubits(engine, order, noisy):
    (circuit, places, qubits), x = triples(order, noisy), np.array([[1.3], [1.3], [2.2]])
    outcomes = to_numpy(engine.sample(x, circuit, 5000, qubits, seed=3))
    assert outcomes.min() >= 0
    assert (outcomes[0] != outcomes[1]).mean() > 0.99
    assert (to_numpy(engine.sample(x[:1], circuit, 5000, qubits, seed=3)) == outcomes[:1]).all()

    step = 1 if order == "little" else -1
    bits = {qubit: outcomes >> k & 1 for k, qubit in enumerate(qubits[::step])}
    exact = oracle.Run(circuit, x).probabilities(places[0] + places[1])
    for first, second in zip(places, places[1:] + places[:1], strict=True):
        assert_drawn_from(sum(bits[qubit] << k for k, qubit in enumerate((first + second)[::step])), exact)


def test_words_of_identical_cones_are_estimated_independently(engine):
    """A product is drawn as one word, and not as the product of its factors' estimates."""
    circuit, places, _ = triples("little", False)
    words = [f"Z{qubits[0]}" for qubits in places[:4]] + [f"Z{places[4][0]} Z{places[5][0]}"]
    estimates = to_numpy(engine.expectation(np.full((4000, 1), 1.3), circuit, words, shots=50, seed=0))
    means = np.cos(1.3) ** np.array([1, 1, 1, 1, 2])
    assert_close(np.cov(estimates.T) * 50, np.diag(1 - means**2), 0.14)


def test_idle_qubits_are_drawn_as_zeros_unless_misread(engine):
    circuit = Circuit(WIDTH).x(7).h(500).cx(500, 999).readout_error(0.25, 0, 3)
    expected = np.zeros((1, 32))
    expected[0, [0b00010, 0b10110]], expected[0, [0b01010, 0b11110]] = 0.375, 0.125
    assert_drawn_from(engine.sample(None, circuit, SHOTS, [0, 7, 999, 3, 500], seed=0), expected)
    assert not to_numpy(engine.sample(None, Circuit(WIDTH), 5, range(63))).any()


@pytest.mark.parametrize("name", ["all-channels", "beside-noisy", "line-noisy"])
def test_trajectories_have_the_exact_mean(engine, name):
    case, repeats = FAMILIES[name](), 32
    options = {"weights": case.weights, "trajectories": COUNT // repeats, "seed": 1}
    for read_out, of in case.read_outs.items():
        result = to_numpy(getattr(engine, read_out)(case.x[[0] * repeats], case.circuit, of, **options))
        assert_mean(result, case.exact(read_out)[0])


def flipped_pairs():
    """Forty identical parts, in each of which Z is cos(x) (1 - 2 w)."""
    circuit = Circuit(80)
    for k in range(0, 80, 2):
        circuit.ry(features(1)[0], k).cx(k, k + 1).pauli_error({f"X{k} X{k + 1}": weights()})
    return circuit, ["Z0 Z2", "Z4 Z7 Z8", *(f"Z{k}" for k in range(10, 80, 2))], np.array([2, 3] + [1] * 35)


@pytest.mark.parametrize("count", [1, 4])
def test_a_product_of_identical_parts_is_unbiased_with_few_trajectories(backend, precision, count):
    """If two factors shared their errors, the product would be that of a part without any."""
    (circuit, words, powers), rows = flipped_pairs(), COUNT // count
    x, w = (torch.full(shape, 0.3, dtype=getattr(torch, precision), device=backend) for shape in ((rows, 1), (rows,)))
    values = qt.expectation(x.requires_grad_(), circuit, words, weights=w.requires_grad_(), trajectories=count, seed=2)
    z = 0.4 * np.cos(0.3)
    assert_mean(values.detach(), z**powers)
    of_x, of_w = torch.autograd.grad(values[:, 0].sum(), (x, w))
    assert_mean(torch.stack([of_x[:, 0], of_w], 1), 2 * z * np.array([-0.4 * np.sin(0.3), -2 * np.cos(0.3)]))

    options = {"weights": 0.3, "trajectories": count, "seed": 2}
    pair = qt.probabilities(x.detach(), circuit, [0, 2], **options)
    assert_mean(pair, np.kron([1 + z, 1 - z], [1 + z, 1 - z]) / 4)


def noisy_turns(n, step=0.0):
    circuit = Circuit(n)
    for k in range(n):
        circuit.ry(0.3 * features(1)[0], k)
        for _ in range(10):
            circuit.depolarize(0.01 + step * k, [k]).rz(0.1, k).rx(0.01, k)
    return circuit


def test_a_product_s_derivatives_follow_the_same_trajectories(backend):
    circuit, word = noisy_turns(40), " ".join(f"Z{k}" for k in range(40))
    x = torch.tensor([[0.4]], dtype=torch.float64, device=backend, requires_grad=True)

    def value(x):
        return qt.expectation(x, circuit, [word], trajectories=20, seed=3)

    assert torch.autograd.gradcheck(value, x, check_forward_ad=True)


def test_constant_rates_that_differ_leave_the_gradient_of_trajectories_as_steady(backend):
    def spread(step):
        x = torch.ones((16, 1), dtype=torch.float64, device=backend, requires_grad=True)
        value = qt.expectation(x, noisy_turns(32, step), trajectories=50, seed=0)
        return torch.autograd.grad(value.sum(), x)[0].std()

    assert spread(1e-9) < 2 * spread(0.0)


def test_more_shots_begin_with_the_same_samples(engine):
    circuit = Circuit(40)
    for k in range(0, 40, 2):
        circuit.h(k).cry(0.1 * k, k, k + 1)
    few, many = (to_numpy(engine.sample(None, circuit, shots, seed=1)) for shots in (50, 5000))
    assert (few == many[:, :50]).all()
