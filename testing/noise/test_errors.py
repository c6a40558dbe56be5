"""What a noisy circuit refuses when it runs. The engine works afterwards."""

import numpy as np
import pytest
import torch

import qumat_qdp.torch
from circuits.models import assert_close, leaf
from noise import oracle
from noise.cases import measured
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, features, weights

(P,), W = features(1), weights()
# A circuit whose row is a rate, a row that it refuses, and the words of the error.
BAD_ROWS = {
    "depolarize": (lambda c: c.depolarize(P, 0), 1.5, "gate 2, depolarize.*p must be from 0 to 1.33333, got 1.5"),
    "two-qubits": (lambda c: c.depolarize(P, [0, 1]), 1.125, "gate 2, depolarize.*from 0 to 1.06667, got 1.125"),
    "negative": (lambda c: c.depolarize(P, 0), -0.125, "gate 2, depolarize.*got -0.125"),
    "a-probability": (lambda c: c.pauli_error({"X0": P}), -0.125, "gate 2, pauli_error.*cannot be negative"),
    "their-sum": (lambda c: c.pauli_error({"X0": P, "Z1": 0.5}), 0.75, "gate 2, pauli_error.*sum to at most 1"),
    "damping": (lambda c: c.amplitude_damp(P, 0), 1.5, "gate 2, amplitude_damp.*gamma must be from 0 to 1, got 1.5"),
    "negative-damping": (lambda c: c.amplitude_damp(P, 0), -0.5, "gate 2, amplitude_damp.*gamma"),
    "excited": (lambda c: c.amplitude_damp(0.5, 0, P), 1.5, "gate 2, amplitude_damp.*excited"),
    "dephasing": (lambda c: c.phase_damp(P, 0), -0.5, "gate 2, phase_damp.*gamma"),
    "t1": (lambda c: c.relax(P, 0.125, 0.25, 0), 0, "gate 2, relax.*t1"),
    "t2": (lambda c: c.relax(1, P, 0.25, 0), 2.5, "gate 2, relax.*at most twice t1"),
    "time": (lambda c: c.relax(1, 1, P, 0), -1, "gate 2, relax.*time cannot be negative"),
    "readout": (lambda c: c.readout_error(0.1, P, 0), 1.5, "gate 2, readout_error.*p0_given_1"),
    "not-finite": (lambda c: c.depolarize(np.sqrt(P), 0), -1, "sqrt of -1.0 in gate 2, depolarize"),
    "beyond-the-read-out": (lambda c: c.depolarize(P, 2), 1.5, "gate 2, depolarize.*got 1.5"),
    "postselection": (lambda c: measured(c.ry(P, 2), 2, postselect=1), 0, "postselect"),
    "noisy-postselection": (lambda c: measured(c.pauli_error({"X2": P}), 2, postselect=1), 0, "postselect"),
    "postselection-lost-in-rounding": (
        lambda c: measured(c.depolarize(0.1, 0).ry(0.7, 2).rx(P, 2).ry(-0.7, 2), 2, postselect=1),
        0,
        "postselect",
    ),
}


def with_a_bad_row(name):
    """Row 2 of 4 is bad."""
    add, bad, message = BAD_ROWS[name]
    good = 1.5 if "rounding" in name else 0.5
    return add(Circuit(3).ry(W, 0).cx(0, 1)), np.array([[good], [good * 0.75], [bad], [good]]), message


def assert_works(engine):
    result = engine.expectation([[0.25]], Circuit(1).depolarize(P, 0))
    assert_close(to_numpy(result), [[0.75]], 1e-6)


@pytest.mark.parametrize("name", BAD_ROWS)
def test_a_bad_row_is_named(engine, name):
    circuit, x, message = with_a_bad_row(name)
    for call in (
        lambda x: engine.expectation(x, circuit, ["Z0"], weights=0.5),
        lambda x: engine.probabilities(x, circuit, [0], weights=0.5),
        lambda x: engine.density_matrices(x, circuit, [0], weights=0.5),
        lambda x: engine.sample(x, circuit, 10, [0], weights=0.5),
    ):
        with pytest.raises(InvalidInputError, match=f"row 2.*{message}"):
            call(x)
        assert np.isfinite(to_numpy(call(x[:2]))).all()
    assert_works(engine)


@pytest.mark.parametrize("read_out", ["expectation", "probabilities", "density_matrices"])
@pytest.mark.parametrize("name", BAD_ROWS)
def test_an_unchecked_bad_row_is_nan_and_spoils_no_other(backend, precision, name, read_out):
    (circuit, x, _), good = with_a_bad_row(name), [0, 1, 3]
    x, w, of = leaf(x, backend), leaf([0.5] * 4, backend), ["Z0", "X0 X1"] if read_out == "expectation" else [0, 1]
    result = getattr(qumat_qdp.torch, read_out)(x, circuit, of, weights=w, check=False, precision=precision)
    expected = getattr(oracle, read_out)(circuit, x[good], of, w[good])
    assert result[2].isnan().all()
    assert_close(result[good], expected, 1e-4)
    found, wanted = (torch.autograd.grad(values.real.flatten(1)[:, 0].sum(), (x, w)) for values in (result, expected))
    for gradient, right in zip(found, wanted, strict=True):
        # An input that reaches no output has the gradient 0, even in a bad row.
        assert gradient[2].isnan().all() or not (gradient[2].any() or right.any())
        assert_close(gradient[good], right[good], 1e-3)


def test_the_first_bad_row_of_many_is_named(engine):
    x = np.full((70_001, 1), 0.5)
    x[[65_539, 70_000]] = 2
    with pytest.raises(InvalidInputError, match="row 65539"):
        engine.expectation(x, Circuit(2).h(0).cx(0, 1).depolarize(P, [0, 1]))


def test_a_trained_rate_out_of_range(engine):
    circuit = Circuit(1).h(0).phase_damp(W, 0)
    with pytest.raises(InvalidInputError, match=r"gate 1, phase_damp.*gamma must be from 0 to 1, got -0\.25"):
        engine.expectation(None, circuit, ["X0"], weights=-0.25)
    with pytest.raises(InvalidInputError, match=r"row 1.*gate 1, phase_damp"):
        engine.expectation(None, circuit, ["X0"], weights=[0.5, 1.25])
    assert_close(to_numpy(engine.expectation(None, circuit, ["X0"], weights=0.75)), [[0.5]], 1e-6)


def test_a_postselection_that_never_passes(engine):
    with pytest.raises(InvalidInputError, match="postselect"):
        engine.expectation(None, measured(measured(Circuit(1).h(0), 0, postselect=0), 0, postselect=1))
    assert_works(engine)


NOISY = Circuit(2).ry(P + W, 0).cx(0, 1).depolarize(0.1, 1)
BITS = measured(NOISY.copy(), 0)


def wide():
    circuit = Circuit(16).ry(P + W, 0)
    for qubit in range(15):
        circuit.cx(qubit, qubit + 1).depolarize(0.1, [qubit, qubit + 1])
    return circuit


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("encode", [NOISY], "gate 2, depolarize.*density_matrices"),
        ("encode", [measured(Circuit(1).ry(P + W, 0), 0)], "gate 1, measure.*density_matrices"),
        ("quantum_fisher", [NOISY], "gate 2, depolarize"),
        ("expectation", [wide()], "trajectories"),
        ("probabilities", [wide()], "trajectories"),
        ("expectation", [NOISY, ["M0"]], "M0|bit 0"),
        ("expectation", [BITS, ["M1"]], "M1|bit 1"),
        ("expectation", [BITS, ["M0 M0"]], "twice"),
        ("expectation", [BITS, ["Z2"]], "qubit"),
        ("probabilities", [BITS, [0, "M1"]], "M1|bit 1"),
        ("probabilities", [BITS, [2]], "qubit"),
        ("density_matrices", [BITS, [0, 0]], "twice"),
    ],
)
def test_a_call_that_is_refused(engine, method, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        getattr(engine, method)([[0.5]], *arguments, weights=0.5)
    assert_works(engine)


def test_torch_refuses_the_state_of_a_noisy_circuit(backend):
    with pytest.raises(InvalidInputError, match="density_matrices"):
        qumat_qdp.torch.encode(leaf([[0.5]], backend), NOISY, weights=0.5)
