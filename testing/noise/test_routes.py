"""The ways that are cheaper than a whole mixed state give its values and derivatives, and reach past its limit."""

import functools
import itertools

import numpy as np
import pytest
import torch

import qumat_qdp.torch as qt
from noise.generate import RATES, random_inputs
from noise.support import Case, assert_drawn_from, real
from noise.test_orders import repeated_gradients
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, features, weights

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

X, W = features(2), weights(3)


def entangled(n, order="little", start=None):
    """Two rings, which keep all the qubits in use at once."""
    circuit, x = Circuit(n, order=order, start=start), features(2**n) if start else X
    for turn in range(2):
        for k in range(n):
            circuit.ry(x[k % 2] + W[(k + turn) % 3] + 0.3 * k, k).rx(0.4 + RATES[k % 4], k)
        for k in range(n):
            circuit.cx(k, (k + 1) % n)
    return circuit


def one_outcome(order, start=None):
    circuit = entangled(7, order, start)
    circuit.measure(3, postselect=1)
    words = ["Z0", {"X1 Y6": 0.5, "I": 0.25}]
    return circuit, {"expectation": words, "probabilities": [5, 0], "density_matrices": [6, 1]}


def a_named_outcome():
    circuit = entangled(7)
    circuit.measure(3, postselect=0)
    return circuit, {"expectation": ["M0 Z1", "X2"], "probabilities": [1, "M0"]}


def a_conditional_outcome():
    circuit, later = entangled(8, "big"), Circuit(1)
    later.measure(0, postselect=1)
    circuit.append(later, [2], when={circuit.measure(5): 1})
    return circuit, {"expectation": ["M0 Z1", "M1 X7"]}


def two_outcomes():
    circuit = entangled(7)
    circuit.measure(3, postselect=0), circuit.measure(6, postselect=1)
    return circuit.cry(W[0], 0, 1), {"expectation": ["Z1", "Y0 X4"], "density_matrices": [1]}


def misread(order):
    circuit = entangled(6, order)
    for k in range(5):
        circuit.readout_error(0.2 * RATES[k % 4], 0.2 * RATES[k % 4], k).readout_error(0.1, 0.1, k % 2)
    return circuit, {"expectation": ["Z0", "X1 Y4 Z5", {"Z2": 0.5, "I": 1}], "density_matrices": [0, 3]}


PURE = {
    "one-little": functools.partial(one_outcome, "little"),
    "one-big": functools.partial(one_outcome, "big"),
    "after-amplitudes": functools.partial(one_outcome, "little", "amplitude"),
    "named": a_named_outcome,
    "conditional": a_conditional_outcome,
    "two": two_outcomes,
    "misread-little": functools.partial(misread, "little"),
    "misread-big": functools.partial(misread, "big"),
}


@functools.cache
def pure_case(name):
    circuit, read_outs = PURE[name]()
    return Case(circuit, *random_inputs(np.random.default_rng(0), circuit, 2), read_outs)


class Pairs(Case):
    """Ten independent pairs of noisy qubits, so that the oracle needs only one pair at a time."""

    WORDS = ("Z0", "X0 Y1")

    def __init__(self, order):
        circuit, self.pairs, words = Circuit(20, order=order), [], ["I0"]
        for k in range(10):
            pair = Circuit(2).ry(X[k % 2] + W[k % 3], 0).cx(0, 1).depolarize(RATES[k % 4], [0, 1]).rx(0.3 * k, 1)
            pair.append(Circuit(1).ry(W[0], 0).amplitude_damp(0.2, 0), [0], when={pair.measure(1): k % 2})
            self.pairs.append(pair.readout_error(0.05, 0.1 * RATES[0], 1).ry(0.5, 1).rx(0.5, 1))
            circuit.append(pair, [k, 19 - k])
            words += [f"Z{k}", f"X{k} Y{19 - k}", f"M{k} Z{k}"]
        super().__init__(circuit, *random_inputs(np.random.default_rng(1), circuit, 3), {"expectation": words})

    def reference(self, x, *blocks):
        cases = [Case(pair, self.x, self.weights, {"expectation": [*self.WORDS, "M0 Z0"]}) for pair in self.pairs]
        values, ones = [case.reference(x, *blocks)[0]["expectation"] for case in cases], x.new_ones(len(x), 1)
        return {"expectation": torch.cat([ones, *values], 1)}, ones[:, 0]


CASES = {name: functools.partial(pure_case, name) for name in PURE}
CASES |= {f"pairs-{order}": functools.cache(functools.partial(Pairs, order)) for order in ("little", "big")}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(engine, backend, precision, name):
    case = CASES[name]()
    method = engine.explain(case.circuit, case.read_outs["expectation"]).splitlines()[1]
    assert "state vector" in method if name in PURE else "light cones" in method
    case.check_values(engine)
    case.check_gradients(backend, precision, rows=37)
    case.check_gradients(backend, precision, ["expectation"], rows=3, by_row=True)


@functools.cache
def higher(name, read_out):
    case = CASES[name]()
    leaves = case.leaves()
    return repeated_gradients(case, read_out, case.reference(*leaves)[0][read_out], leaves)


@pytest.mark.parametrize(
    ("name", "read_out"),
    [
        ("one-little", "expectation"),
        ("one-big", "probabilities"),
        ("two", "density_matrices"),
        ("misread-big", "expectation"),
        ("pairs-little", "expectation"),
    ],
)
def test_three_orders(backend, precision, name, read_out):
    case = CASES[name]()
    leaves = case.leaves(backend, precision)
    found = repeated_gradients(case, read_out, case.ours(read_out, *leaves), leaves)
    for gradient, expected in zip(itertools.chain(*found), itertools.chain(*higher(name, read_out)), strict=True):
        case.assert_derivative(gradient, expected, precision)


def test_samples_and_shots_after_postselection(engine, backend):
    case = pure_case("one-big")
    exact, qubits = case.exact("probabilities"), case.read_outs["probabilities"]
    assert_drawn_from(engine.sample(case.x, case.circuit, 20_000, qubits, weights=case.weights, seed=1), exact)
    x, *blocks = case.leaves(backend)
    for name in "probabilities", "expectation":
        estimate = getattr(qt, name)(x, case.circuit, case.read_outs[name], weights=case.named(blocks), shots=10**6)
        assert 0 < (real(estimate).cpu() - case.exact(name)).abs().max() < 0.01


def ghz(n, angle):
    circuit = Circuit(n).ry(angle, 0)
    for k in range(n - 1):
        circuit.cx(k, k + 1).cx(k + 1, k).cx(k + 1, k)
    return circuit.cz(n - 1, 0).cz(n - 1, 0)


def test_postselection_past_15_qubits_and_of_an_outcome_that_cannot_happen(engine):
    circuit = ghz(17, features(1)[0])
    for k in range(17):
        circuit.cx(k, (k + 1) % 17).cx(k, (k + 1) % 17)
    circuit.measure(16, postselect=1)
    np.testing.assert_allclose(to_numpy(engine.expectation([[0.7], [1e-4]], circuit, ["Z0"])), -1, atol=1e-6)
    with pytest.raises(InvalidInputError, match="row 1: an outcome that the circuit postselects has the probability 0"):
        engine.expectation([[0.7], [2 * np.pi]], circuit, ["Z0"])
    unchecked = to_numpy(engine.probabilities([[0.0], [0.7]], circuit, [3], check=False))
    np.testing.assert_allclose(unchecked, [[np.nan, np.nan], [0, 1]], atol=1e-6)


@pytest.mark.parametrize("order", ["little", "big"])
def test_samples_are_misread_one_by_one(engine, order):
    circuit = entangled(6, order).readout_error(0.3, 0.05 * RATES[1], 0).readout_error(0.1, 0.4, 0)
    circuit.readout_error(1, 1, 4).readout_error(0.2 + 0.1 * np.sin(X[0]), 0.0, 2)
    case = Case(circuit, *random_inputs(np.random.default_rng(3), circuit, 3), {"probabilities": [4, 1, 0, 2]})
    drawn = engine.sample(case.x, circuit, 50_000, [4, 1, 0, 2], weights=case.weights, seed=2)
    assert_drawn_from(drawn, case.exact("probabilities"))


def test_readout_error_alone_past_15_qubits(engine):
    circuit = ghz(18, 0.7).with_noise(readout=0.05)
    word = " ".join(f"Z{k}" for k in range(17))
    values = to_numpy(engine.expectation(None, circuit, [word]))
    np.testing.assert_allclose(values, [[0.9**17 * np.cos(0.7)]], atol=1e-5)
    outcomes = to_numpy(engine.sample(None, circuit, 10_000, seed=0))[0]
    ones = (outcomes[:, None] >> np.arange(18) & 1).sum(1)
    assert np.minimum(ones, 18 - ones).mean() == pytest.approx(18 * 0.05, abs=0.06)


def test_each_word_has_its_own_light_cone(engine):
    circuit = Circuit(30).ry(0.7, 0).cx(0, 29).with_noise(0.1, 0.2, readout=0.1)
    expected = np.full(30, 0.8)
    expected[[0, 29]] *= 0.9 * 0.8 * np.cos(0.7)
    np.testing.assert_allclose(to_numpy(engine.expectation(None, circuit))[0], expected, atol=1e-6)


def test_rates_of_zero_leave_a_pure_state(engine):
    circuit = ghz(16, 0.7).with_noise(weights(), weights()).bind(0.0)
    np.testing.assert_allclose(to_numpy(engine.probabilities(None, circuit))[0, -1], np.sin(0.35) ** 2, atol=1e-5)


def test_an_endless_t1_leaves_only_dephasing(engine):
    values = engine.expectation(None, Circuit(1).ry(1.1, 0).relax(np.inf, 80, 30, 0), ["X0", "Z0"])
    np.testing.assert_allclose(to_numpy(values), [[np.sin(1.1) * np.exp(-30 / 80), np.cos(1.1)]], atol=1e-6)


def test_a_rate_that_no_gate_takes_is_checked():
    with pytest.raises(InvalidInputError, match="two_qubit is out of range"):
        Circuit(1).h(0).with_noise(two_qubit=-1)
