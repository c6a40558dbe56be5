"""Every read-out of random noisy circuits, against the oracle."""

import numpy as np
import pytest

from circuits.generate import NAMES
from circuits.models import assert_close
from noise import oracle
from noise.generate import CHANNELS
from noise.support import FAMILIES, assert_drawn_from, random_case
from oracle import to_numpy


@pytest.mark.parametrize("name", FAMILIES)
def test_random_circuits(engine, name):
    FAMILIES[name]().check_values(engine)


@pytest.mark.parametrize("name", ["channels-0", "measurements-0", "measurements-1", "postselection-0", "noiseless-0"])
def test_samples_have_the_distribution(engine, name):
    case = FAMILIES[name]()
    outcomes = engine.sample(
        case.x, case.circuit, 20_000, case.read_outs["probabilities"], weights=case.weights, seed=1
    )
    assert to_numpy(outcomes).dtype == np.int64
    assert_drawn_from(outcomes, case.exact("probabilities"))


@pytest.mark.parametrize("name", ["channel-readout_error-strong", "measurements-0", "postselection-0", "noiseless-0"])
def test_estimates_from_shots_have_the_mean(engine, name):
    case, shots = FAMILIES[name](), 20_000
    observables = case.read_outs["expectation"]
    estimates = to_numpy(
        engine.expectation(case.x, case.circuit, observables, weights=case.weights, shots=shots, seed=1)
    )
    assert_close(estimates, case.exact("expectation"), 6 / shots**0.5)
    assert abs(estimates - case.exact("expectation").numpy()).max() > 0.1 / shots**0.5


@pytest.mark.parametrize("order", ["little", "big"])
def test_the_default_is_all_the_qubits_and_no_bits(engine, order):
    case = random_case(1, 3, 8, measurements=2, order=order)
    for name in "expectation", "probabilities", "density_matrices":
        result = to_numpy(getattr(engine, name)(case.x, case.circuit, weights=case.weights))
        expected = getattr(oracle, name)(case.circuit, case.x, weights=case.weights)
        assert_close(result, expected, case.tolerance(engine.precision))


@pytest.mark.parametrize("name", ["channels-1", "measurements-1", "measurements-2", "postselection-1", "noiseless-1"])
def test_each_qubit_and_bit_alone(engine, name):
    """All that cannot reach it may be left out, but not what reaches it through a condition or a postselection."""
    case = FAMILIES[name]()
    circuit = case.circuit
    words = [f"Y{k}" for k in range(circuit.num_qubits)] + [f"M{k}" for k in range(circuit.num_bits)] + ["I"]
    expected = oracle.expectation(circuit, case.x, words, case.weights)
    for column, word in enumerate(words):
        result = to_numpy(engine.expectation(case.x, circuit, [word], weights=case.weights))
        assert_close(result[:, 0], expected[:, column], case.tolerance(engine.precision))


def test_the_circuits_hold_every_gate_and_channel_with_and_without_a_condition():
    gates = [gate for make in FAMILIES.values() for gate in make().circuit._builder.core.gates()]
    assert {gate[0] for gate in gates} >= {*NAMES, *CHANNELS, "measure"}
    assert {gate[0] for gate in gates if gate[7]} >= {*NAMES, *CHANNELS, "measure"} - {"readout_error"}
