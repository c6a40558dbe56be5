"""Trajectories against the exact results, within what chance allows. The seeds are fixed."""

import numpy as np
import pytest
import torch

import qumat_qdp.torch
from circuits.models import assert_close
from noise.support import FAMILIES, assert_drawn_from, gradients, random_case, real
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, features, weights

COUNT = 4096
MIXTURES = ("depolarize", "pauli_error", "phase_damp")
KINDS = ("channel-", "start-", "channels-", "measurements-", "last-use-", "long-words", "40-bits", "70-bits")
GATES = ("h", "ch", "cswap", "iswap", "ecr", "cu", "rzx", "mcx", "mcp", "unitary", "global_phase", "pauli_rotation")
NAMES = [name for name in FAMILIES if name.startswith(KINDS) or name.removeprefix("gate-") in GATES]


def assert_mean(estimates, exact, rounding=1e-5):
    """The estimates lie along the first axis. Each is the mean of many trajectories, of which a few may matter."""
    estimates, exact = real(torch.as_tensor(estimates)).cpu().double(), real(torch.as_tensor(exact)).cpu().double()
    error = estimates.std(0) / len(estimates) ** 0.5
    assert ((estimates.mean(0) - exact).abs() <= 6 * error + 8 / COUNT + rounding).all()


@pytest.mark.parametrize("name", NAMES)
def test_each_read_out_has_the_exact_mean(engine, name):
    case, repeats = FAMILIES[name](), 32
    options = {"weights": case.weights or None, "trajectories": COUNT // repeats, "seed": 1}
    for read_out, of in case.read_outs.items():
        result = to_numpy(getattr(engine, read_out)(case.x[[0] * repeats], case.circuit, of, **options))
        assert_mean(result, case.exact(read_out)[0])


@pytest.mark.parametrize("name", ["channels-1", "measurements-1", "last-use-1", "40-bits", "70-bits-without-noise"])
def test_samples_have_the_exact_distribution(engine, name):
    case = FAMILIES[name]()
    options = {"weights": case.weights or None, "trajectories": 10**6, "seed": 2}
    outcomes = engine.sample(case.x, case.circuit, 2000, case.read_outs["probabilities"], **options)
    assert_drawn_from(outcomes, case.exact("probabilities"))


def test_shots_are_dealt_to_fewer_trajectories(engine):
    circuit = Circuit(3).h(0).x(2)
    circuit.append(Circuit(1).x(0), [1], when={circuit.measure(0): 1}).h(0)
    outcomes = to_numpy(engine.sample(None, circuit, 1001, [2, "M0", 0, 1], trajectories=40, seed=0))[0]
    assert set(outcomes) == {0b0001, 0b0101, 0b1011, 0b1111}
    assert (outcomes[:-40] & 0b1011 == outcomes[40:] & 0b1011).all()


@pytest.mark.parametrize("start", [None, "amplitude", "angle"])
def test_gradients_of_mixtures_have_the_exact_mean(backend, precision, start):
    case, repeats = random_case(7, 3, 8, channels=MIXTURES, start=start), 32
    for name, of in case.read_outs.items():
        leaves = case.leaves(backend, precision, [0] * repeats, by_row=True)
        options = {"weights": case.named(leaves[1:]), "trajectories": COUNT // repeats, "seed": 3}
        result = real(getattr(qumat_qdp.torch, name)(leaves[0], case.circuit, of, **options))
        for position, found in gradients(result, leaves, case.upstream(name)[[0] * repeats].to(result)).items():
            assert_mean(found, case._gradients[name][position][0])


def model():
    x, w = features(1), weights(3)
    circuit = Circuit(2).ry(x[0] * w[0], 0).cx(0, 1).depolarize(w[1], [0, 1]).rx(x[0], 1)
    return circuit.pauli_error({"X0": w[2] * x[0], "Y1": 0.1}).readout_error(w[2], w[2], 0)


@pytest.mark.parametrize("rates", [(0.3, 0.2), (0.0, 0.0)])
def test_derivatives_by_rates_have_the_exact_mean_to_the_second_order(backend, rates):
    def derivatives(rows, **options):
        x = torch.full((rows, 1), 0.7, dtype=torch.float64, device=backend)
        w, direction = (torch.tensor([row] * rows, dtype=x.dtype, device=backend) for row in ([1.3, *rates], [1, 2, 1]))

        def function(w):
            return qumat_qdp.torch.expectation(x, model(), ["Z0", "Z0 Y1", "I"], weights=w, **options)

        def slope(w):
            return torch.func.jvp(function, (w,), (direction,))[1]

        first, second = (torch.func.grad(lambda w, of=of: of(w).sum())(w) for of in (function, slope))
        return torch.cat([function(w), slope(w), torch.func.jvp(slope, (w,), (direction,))[1], first, second], 1)

    assert_mean(derivatives(64, trajectories=500, seed=4), derivatives(1)[0])


def test_the_gradient_by_angles_is_that_of_the_same_estimate(backend):
    x, w = features(2), weights(2)
    circuit = Circuit(2).ry(x[0] * w[0], 0).cx(0, 1).rx(x[1] + w[1], 1).with_noise(0.2, 0.3, 0.1)
    leaves = [
        torch.tensor(it, dtype=torch.float64, device=backend, requires_grad=True) for it in ([[1, 2]] * 3, [3, 4])
    ]

    def function(x, w):
        return qumat_qdp.torch.probabilities(x, circuit, weights=w, trajectories=20, seed=5)

    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True)


def test_many_trajectories_of_a_row_run_in_batches_and_give_the_same_in_any_batch(engine):
    x = np.array([[0.3], [0.9], [1.4]])
    options = {"weights": [1.3, 0.3, 0.2], "trajectories": 150_001, "seed": 6}
    found = to_numpy(engine.expectation(x, model(), **options))
    assert_close(found, to_numpy(engine.expectation(x, model(), weights=options["weights"])), 6 / 150_001**0.5)
    assert (to_numpy(engine.expectation(x[:1], model(), **options)) == found[:1]).all()


def chain(n):
    """A GHZ state, each of whose qubits is then damped."""
    circuit = Circuit(n).h(0)
    for qubit in range(1, n):
        circuit.cx(qubit - 1, qubit)
    for qubit in range(n):
        circuit.amplitude_damp(0.25, qubit)
    return circuit


def test_past_the_exact_limit(engine):
    words = ["Z0", "Z3 Z15"]
    with pytest.raises(InvalidInputError, match=r"16 qubits.*limit is 15.*trajectories=N"):
        engine.expectation(None, chain(16), words)
    found = to_numpy(engine.expectation(None, chain(16), words, trajectories=60, seed=0))
    assert_close(found, np.array([[0.25, 0.625]]), 0.5)
    outcomes = to_numpy(engine.sample(None, chain(16), 60, seed=0))
    ones = np.bitwise_count(outcomes[outcomes > 0])
    assert 15 <= len(ones) <= 45
    assert abs(ones.mean() - 12) < 2


def test_what_would_be_biased_is_refused(backend):
    x = torch.ones(1, 1, device=backend, requires_grad=True)
    damped = Circuit(1).ry(features(1)[0], 0).amplitude_damp(0.1, 0)
    with pytest.raises(InvalidInputError, match="gate 1, amplitude_damp, is no mixture of unitaries"):
        qumat_qdp.torch.expectation(x, damped, trajectories=10).sum().backward()
    with pytest.raises(InvalidInputError, match="gate 1, amplitude_damp, is no mixture of unitaries"):
        torch.func.jvp(lambda x: qumat_qdp.torch.expectation(x, damped, trajectories=10), (x,), (x,))
    damped.measure(0, postselect=1)
    with pytest.raises(InvalidInputError, match="gate 2, measure: trajectories cannot postselect"):
        qumat_qdp.torch.expectation(x, damped, trajectories=10)


@pytest.mark.parametrize("count", [3, 100_000])
def test_a_bad_row_is_named(engine, count):
    x = features(2)
    rate = Circuit(1).h(0).depolarize(x[0], 0)
    amplitudes = Circuit(1, start="amplitude").reset(0)
    prepared = Circuit(1).prepare(x, [0]).depolarize(0.1, 0)
    for circuit, bad, words in (rate, 1.5, "p must be from 0"), (amplitudes, 0, "zero norm"), (prepared, 0, "all 0"):
        with pytest.raises(InvalidInputError, match=f"row 2.*{words}"):
            engine.sample(np.array([[0.5, 0], [1, 0], [bad, 0]]), circuit, count, trajectories=count)


def test_forward_mode_after_amplitudes_and_a_postselection(backend):
    circuit = Circuit(2, start="amplitude").ry(0.4, 0).cx(0, 1).depolarize(0.1, 0)
    circuit.measure(1, postselect=1)
    x = torch.tensor([[3.0, 1, 2, 4]], dtype=torch.float64, device=backend, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: qumat_qdp.torch.expectation(x, circuit), x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: qumat_qdp.torch.expectation(x, circuit), x)
