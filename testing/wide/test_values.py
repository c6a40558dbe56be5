"""Every read-out of random shallow circuits, and its gradients, by each way against the oracle."""

import numpy as np
import pytest

from circuits.generate import NAMES
from circuits.models import assert_close
from noise.generate import CHANNELS
from oracle import to_numpy
from wide.generate import UNITARY
from wide.support import FAMILIES, MANY_ROWS, WIDTH, Scattered, random_case

NARROW = [name for name in FAMILIES if not name.startswith(("beside", "line"))]


@pytest.mark.parametrize("name", FAMILIES)
def test_values_and_gradients(engine, backend, precision, name):
    """Few rows and many may take different ways."""
    case = FAMILIES[name]()
    case.check_gradients(backend, precision, by_row=True)
    case.check_gradients(backend, precision, ["expectation"], rows=MANY_ROWS[backend])
    case.check_values(engine)


@pytest.mark.parametrize("name", NARROW)
def test_the_same_circuits_among_a_thousand_qubits(engine, backend, precision, name):
    case = Scattered(FAMILIES[name]())
    assert case.circuit.num_qubits == WIDTH
    case.check_gradients(backend, precision, ["expectation"])
    case.check_values(engine)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_observable_alone(engine, name):
    """No other word then keeps a gate or a qubit in."""
    case = FAMILIES[name]()
    for observable, expected in zip(case.read_outs["expectation"], case.exact("expectation").T, strict=True):
        result = to_numpy(engine.expectation(case.x, case.circuit, [observable], weights=case.weights))
        assert_close(result[:, 0], expected, case.tolerance(engine.precision))


def test_twenty_qubits(engine):
    random_case(0, (20,), ("generic", UNITARY), rows=1, words=3).check_values(engine)


def test_the_circuits_hold_every_gate_and_channel_and_give_few_zeros():
    cases = [make() for make in FAMILIES.values()]
    gates = [gate for case in cases for gate in case.circuit._builder.core.gates()]
    assert {gate[0] for gate in gates} >= {*NAMES, *CHANNELS, "measure", "prepare"}
    assert {case.circuit.order for case in cases} == {"little", "big"}
    assert np.mean(np.concatenate([case.exact("expectation")[0].abs() > 1e-3 for case in cases])) > 0.75
