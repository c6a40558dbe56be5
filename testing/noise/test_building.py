"""Building circuits with channels, measurements and conditions, and storing them."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from circuits.models import assert_close
from noise import oracle
from noise.cases import measured
from noise.generate import random_inputs, random_noisy_circuit
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, features, weights
from qumat_qdp.torch import QuantumLayer

DATA = Path(__file__).parents[1] / "data"
X, W = features(2), weights(2)
DECAY = [[[1, 0], [0, 0.8]], [[0, 0.6j], [0, 0]]]


def sample():
    """Every channel, and each field that they brought."""
    circuit = Circuit(3, start="angle", order="big").readout_error(0.05, W[1], 1).cx(0, 1).depolarize(W[0], [2, 0])
    circuit.pauli_error({"X0 Y2": 0.1, "Z1": W[0] * W[1]}).amplitude_damp(np.sin(features(3)[0]) ** 2, 0, 0.2)
    circuit.phase_damp(0.3, 2).relax(50, 80, 30 * W[1], 1, 0.1).kraus(DECAY, [2]).cry(W[0], 1, 2)
    bit = circuit.measure(1)
    circuit.append(measured(Circuit(2).h(0).depolarize(0.2, 1), 0), [2, 0], when={bit: 0}).reset(1).ry(1.2, 1)
    return measured(circuit.cx(0, 1), 1, postselect=1).append(Circuit(1).rx(W[1], 0), when={0: 0, 1: 1})


def gates_of(circuit):
    return [(gate["gate"], gate["qubits"], gate.get("when", [])) for gate in json.loads(circuit._spec)["gates"]]


def test_measure_gives_the_bit_s_number_and_the_others_give_the_circuit():
    circuit = Circuit(2)
    assert circuit.depolarize(0.1, 0).pauli_error({"X1": 0.1}).amplitude_damp(0.1, 0).phase_damp(0.1, 1) is circuit
    assert circuit.relax(2, 3, 1, 0).kraus(DECAY, [0]).readout_error(0.1, 0.2, 0).reset(1) is circuit
    assert [circuit.measure(1), circuit.measure(1, postselect=0), circuit.measure(0)] == [0, 1, 2]
    assert (circuit.num_bits, len(circuit)) == (3, 11)


def test_an_appended_circuit_s_bits_follow_and_its_conditions_with_them():
    inner = measured(Circuit(2), 0).append(Circuit(2).x(1), when={0: 1})
    circuit = measured(Circuit(3), 0, 1).append(inner, [2, 0], when={1: 0})
    assert circuit.num_bits == 3
    assert gates_of(circuit)[2:] == [("measure", [2], [[1, False]]), ("x", [0], [[2, True], [1, False]])]
    assert gates_of(inner.append(inner))[3] == ("x", [1], [[1, True]])


def test_with_noise_follows_each_gate_and_its_condition():
    circuit = measured(Circuit(3).h(0).global_phase(1).ccx(0, 1, 2).reset(1), 0)
    circuit.append(Circuit(1).x(0), [1], controls=[2], when={0: 1})
    expected = Circuit(3).readout_error(0.3, 0.3, 0).readout_error(0.3, 0.3, 1).readout_error(0.3, 0.3, 2)
    expected.h(0).depolarize(0.1, 0).global_phase(1).ccx(0, 1, 2).depolarize(W[1], [0, 1, 2]).reset(1).measure(0)
    expected.append(Circuit(1).x(0), [1], controls=[2], when={0: 1})
    expected.append(Circuit(3).depolarize(W[1], [1, 2]), when={0: 1})
    assert circuit.with_noise(one_qubit=0.1, two_qubit=W[1], readout=0.3) == expected
    assert (len(circuit), circuit.weight_shapes) == (6, {})
    assert circuit.with_noise() == circuit


def test_a_circuit_as_a_start_keeps_its_bits():
    circuit = Circuit(3, start=sample())
    assert (circuit.num_bits, circuit.measure(0)) == (3, 3)


@pytest.mark.parametrize("seed", range(3))
def test_copies_pickles_and_bound_weights(seed):
    rng = np.random.default_rng(seed)
    circuit = random_noisy_circuit(rng, 3, 20, measurements=3, postselections=1)
    for other in circuit.copy(), copy.deepcopy(circuit), pickle.loads(pickle.dumps(circuit)):
        assert (other, other.num_bits, str(other)) == (circuit, 3, str(circuit))
        assert other.measure(0) == circuit.num_bits == 3
        assert other != circuit
    (x, w), words = random_inputs(rng, circuit, 2), ["X0 M1", "Z2 M2"]
    assert_close(oracle.expectation(circuit.bind(w), x, words), oracle.expectation(circuit, x, words, w), 1e-14)


def test_circuits_that_differ_in_one_field_are_not_equal():
    additions = [
        lambda c: c.measure(0),
        lambda c: c.measure(0, postselect=0),
        lambda c: c.measure(0, postselect=1),
        lambda c: c.x(0),
        lambda c: c.append(Circuit(1).x(0), when={0: 0}),
        lambda c: c.append(Circuit(1).x(0), when={0: 1}),
        lambda c: c.pauli_error({"X0": 0.1}),
        lambda c: c.pauli_error({"Y0": 0.1}),
        lambda c: c.kraus(DECAY, [0]),
        lambda c: c.kraus(np.abs(DECAY), [0]),
    ]
    circuits = [measured(Circuit(1), 0) for _ in additions]
    for add, circuit in zip(additions, circuits, strict=True):
        add(circuit)
    assert [circuits.count(circuit) for circuit in circuits] == [1] * len(circuits)
    assert len({circuit._spec for circuit in circuits}) == len(circuits)


def test_the_drawing():
    circuit = measured(Circuit(2).depolarize(W[0], [0, 1]), 0).append(Circuit(2).x(1), when={0: 1})
    assert str(measured(circuit.reset(0), 1, postselect=0)).splitlines() == [
        "0: ─╭DEPOLARIZE(weights[0]):0──M0──RESET──────────",
        "1: ─╰DEPOLARIZE(weights[0]):1──────X[M0=1]──M1=0──",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.depolarize(-0.1, 0), "gate 2, depolarize: p must be from 0 to 1.33333, got -0.1"),
        (lambda c: c.depolarize(1.1, [0, 1]), "gate 2, depolarize: p must be from 0 to 1.06667, got 1.1"),
        (lambda c: c.depolarize(np.nan, 0), "gate 2, depolarize: .*finite"),
        (lambda c: c.depolarize(0.1, []), "gate 2, depolarize: .*qubit"),
        (lambda c: c.depolarize(0.1, [1, 1]), "gate 2, depolarize: qubit 1 is used twice"),
        (lambda c: c.depolarize(0.1, 4), "gate 2, depolarize: a qubit"),
        (lambda c: c.pauli_error({"X0": 0.6, "Z1": 0.5}), "gate 2, pauli_error: .*sum to at most 1"),
        (lambda c: c.pauli_error({"X0": -0.1, "Z1": X[0]}), "gate 2, pauli_error: .*cannot be negative"),
        (lambda c: c.pauli_error({"XZ": 0.1}), "gate 2, pauli_error: write out the qubits"),
        (lambda c: c.pauli_error({"M0": 0.1}), "gate 2, pauli_error: "),
        (lambda c: c.pauli_error([("X0", 0.1)]), "gate 2, pauli_error: it takes words and their probabilities"),
        (lambda c: c.amplitude_damp(1.1, 0), "gate 2, amplitude_damp: gamma must be from 0 to 1"),
        (lambda c: c.amplitude_damp(X[0], 0, 2), "gate 2, amplitude_damp: excited must be from 0 to 1"),
        (lambda c: c.phase_damp(-1, 0), "gate 2, phase_damp: gamma"),
        (lambda c: c.relax(0, 1, 1, 0), "gate 2, relax: t1 must be positive"),
        (lambda c: c.relax(1, 2.1, 1, 0), "gate 2, relax: t2 must be at most twice t1"),
        (lambda c: c.relax(1, 1, -1, 0), "gate 2, relax: time cannot be negative"),
        (lambda c: c.readout_error(0.1, 1.1, 0), "gate 2, readout_error: p0_given_1"),
        (lambda c: c.kraus(DECAY[:1], [0]), "gate 2, kraus: the matrices do not keep the trace"),
        (lambda c: c.kraus([np.diag([1, np.nan])], [0]), "gate 2, kraus: "),
        (lambda c: c.kraus(DECAY, [0, 1]), r"gate 2, kraus: .*shape \(count, 4, 4\)"),
        (lambda c: c.kraus([], [0]), "gate 2, kraus: "),
        (lambda c: c.kraus([np.eye(16)], range(4)), "gate 2, kraus: .*1 to 3 qubits"),
        (lambda c: c.kraus([[X, X]], [0]), "gate 2, kraus: .*constant numbers"),
        (lambda c: c.measure(0, postselect=2), "gate 2, measure: .*postselect"),
        (lambda c: c.measure(4), "gate 2, measure: a qubit"),
        (lambda c: c.inverse(), "gate 0, phase_damp: .*no inverse"),
        (lambda c: c.append(Circuit(1).reset(0), controls=[1]), "reset: .*no qubit can control it"),
        (lambda c: c.append(measured(Circuit(1), 0).reset(0), controls=[1]), "measure: .*no qubit can control it"),
        (lambda c: c.append(Circuit(1).x(0), when={1: 1}), "gate 2, append: it depends on bit 1, but 1"),
        (lambda c: c.append(Circuit(1).x(0), when={0: 2}), "gate 2, append: "),
        (lambda c: c.append(Circuit(1).x(0), when=0), "gate 2, append: when must map"),
        (
            lambda c: c.append(measured(Circuit(1), 0).readout_error(0, 0, 0), when={0: 1}),
            "cannot depend on a measured",
        ),
        (lambda c: c.bind([1.5, 0]), "gate 0, phase_damp: gamma must be from 0 to 1, got 1.5"),
        (lambda c: c.with_noise(readout=2), "readout is out of range: p1_given_0 must be from 0 to 1"),
    ],
)
def test_bad_input_is_named_and_leaves_the_circuit_as_it_was(call, message):
    circuit, untouched = (measured(Circuit(4).phase_damp(W[0], 0), 0) for _ in range(2))
    with pytest.raises(InvalidInputError, match=message):
        call(circuit)
    assert (circuit, circuit.measure(1)) == (measured(untouched, 1), 1)
    assert circuit._spec == untouched._spec


def test_only_a_circuit_with_channels_needs_the_text_s_second_version():
    assert "version" not in json.loads(Circuit(1).h(0)._spec)
    assert json.loads(Circuit(1).reset(0)._spec)["version"] == 2


def test_a_stored_noisy_circuit_opens_whole(engine):
    stored = pickle.loads((DATA / "circuit-noisy.pickle").read_bytes())
    assert (stored, stored.num_bits) == (sample(), 3)
    x, w, qubits = [[0.5, 1, 1.5]], [0.25, 0.125], [0, "M1", 2, "M0"]
    result = engine.probabilities(x, stored, qubits, weights=w)
    assert_close(to_numpy(result), oracle.probabilities(sample(), x, qubits, w), 1e-5)


def stored_layer():
    """It has drawn for three rows."""
    layer = QuantumLayer(sample(), ["Z0", "M1"], weights=[0.25, 0.125], shots=1000, seed=7)
    layer(torch.ones(3, 3))
    return layer


def test_a_stored_layer_with_shots_goes_on_with_its_draws():
    stored, x = pickle.loads((DATA / "layer-shots.pickle").read_bytes()), torch.ones(8, 3)
    assert (stored.circuit, stored.shots) == (sample(), 1000)
    estimates = stored(x)
    assert torch.equal(estimates, stored_layer()(x))
    assert_close(estimates, oracle.expectation(sample(), x, ["Z0", "M1"], [0.25, 0.125]), 6 / 1000**0.5)
