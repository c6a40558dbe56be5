"""What is too wide is refused by name, and a bad value is refused even where no cone holds it."""

import numpy as np
import pytest
import torch

import qumat_qdp.torch as qt
from circuits.models import assert_close
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, features, weights
from wide.support import WIDTH, bricks

X, W = features(3), weights(3)


def test_a_cone_that_is_too_wide_names_its_observable(engine):
    circuit = Circuit(130).append(bricks(127, 24))
    words = ["Z127", "Z128", "Z129", "Z62"]
    with pytest.raises(
        InvalidInputError, match=r"observable 3, Z62, depends on 48 qubits after \d+ layers; the limit is 30"
    ):
        engine.explain(circuit, words)
    with pytest.raises(InvalidInputError, match=r"observable 1, .*Z62.* 48 qubits.*the limit is 30"):
        engine.expectation(np.ones((1, 3)), circuit, ["Z128", {"Z129": 1, "Z62": 2}], weights=np.ones(3))
    assert_close(
        to_numpy(engine.expectation(np.ones((1, 3)), circuit, words[:3], weights=np.ones(3))), np.ones((1, 3)), 0
    )


@pytest.mark.parametrize("name", ["probabilities", "density_matrices", "sample"])
def test_qubits_whose_cone_is_too_wide(engine, name):
    shots = [10] * (name == "sample")
    with pytest.raises(InvalidInputError, match=r"48 qubits.*the limit is 30"):
        getattr(engine, name)(np.ones((1, 3)), bricks(127, 24), *shots, [62], weights=np.ones(3))


def test_a_noisy_cone_that_is_too_wide_names_trajectories(engine):
    circuit, options = bricks(100, 8).with_noise(0.0, 0.01), {"weights": np.ones(3)}
    with pytest.raises(InvalidInputError, match=r"Z50.* 16 qubits.*limit is 15.*trajectories=N"):
        engine.expectation(np.ones((1, 3)), circuit, ["Z50"], **options)
    assert abs(to_numpy(engine.expectation(np.ones((1, 3)), circuit, ["Z50"], trajectories=2, **options))) <= 1


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("65,?536", lambda engine: Circuit(65_537)),
        ("30", lambda engine: engine.encode(None, Circuit(31).h(0))),
        ("30", lambda engine: engine.probabilities(None, Circuit(WIDTH).h(0))),
        ("30", lambda engine: engine.probabilities(None, Circuit(WIDTH).h(0), range(31), shots=5)),
        ("15", lambda engine: engine.density_matrices(None, Circuit(WIDTH).h(0), range(16))),
        ("63", lambda engine: engine.sample(None, Circuit(64).h(0), 5)),
        ("30", lambda engine: engine.expectation(np.ones((1, 4)), Circuit(31, start="amplitude"), ["Z0"])),
    ],
)
def test_limits(engine, message, call):
    with pytest.raises(InvalidInputError, match=message):
        call(engine)


def beside(last, n):
    """Pairs that depend on the first feature and weight, and then `last` on two further qubits."""
    circuit = Circuit(n)
    for k in range(0, n - 2, 2):
        circuit.ry(X[0] + W[0], k).cry(0.5 + k, k, k + 1)
    return circuit.append(last, [n - 2, n - 1])


def impossible():
    circuit = Circuit(2).ry(X[1] - 1.2, 0).cx(0, 1)
    circuit.measure(1, postselect=1)
    return circuit


# Each is bad where the second feature is 1.2, and fine where it is 0.5.
BAD = {
    "angle": (Circuit(2).ry(np.arccos(X[1]), 0), r"arccos of 1\.2 in gate \d+, ry, is not a finite angle"),
    "cancelled": (Circuit(2).rz(np.arccos(X[1]), 0).append(Circuit(2).rz(np.arccos(X[1]), 0).inverse()), "arccos of"),
    "phase": (Circuit(2).global_phase(np.log(1 - X[1])), r"log of -0\.\d+ in gate \d+, global_phase"),
    "rate": (Circuit(2).depolarize(2 * X[1], [0, 1]), r"gate \d+, depolarize"),
    "readout": (Circuit(2).readout_error(X[1], 0.1, 0), r"gate \d+, readout_error"),
    "amplitudes": (Circuit(2).prepare([X[1] - 1.2, 0], [0]), "all 0"),
    "matrix": (Circuit(2).unitary([[[2 * X[1], 0], [0, 0]], [[0, 0], [1, 0]]], [0]), "unitary"),
    "postselection": (impossible(), "postselects has the probability 0"),
}


@pytest.mark.parametrize("n", [12, 80])
@pytest.mark.parametrize("name", BAD)
def test_a_bad_value_outside_every_cone(engine, name, n):
    (last, words), x, w = BAD[name], np.array([[0.3, 0.5, 0], [0.3, 1.2, 0], [0.9, 0.5, 0]]), {"weights": np.zeros(3)}
    circuit, observables = beside(last, n), ["I", "Z0 Z2", *(f"Z{k}" for k in range(0, n - 2, 2))]
    with pytest.raises(InvalidInputError, match=f"row 1: .*{words}"):
        engine.sample(x, circuit, 3, [0, 2], **w)
    for read_out, of in (
        ("expectation", observables),
        ("expectation", ["I"]),
        ("probabilities", [0, 3]),
        ("density_matrices", [2, 0]),
    ):
        with pytest.raises(InvalidInputError, match=f"row 1: .*{words}"):
            getattr(engine, read_out)(x, circuit, of, **w)
        unchecked = to_numpy(getattr(engine, read_out)(x, circuit, of, check=False, **w))
        assert np.isnan(unchecked[1]).all()
        assert_close(unchecked[::2], to_numpy(getattr(engine, read_out)(x[::2], circuit, of, **w)), 1e-6)


@pytest.mark.parametrize("n", [12, 80])
def test_a_bad_feature_or_weight_that_no_cone_uses(engine, n):
    circuit, x = beside(Circuit(2).ry(np.sqrt(W[1]), 0), n), np.zeros((3, 3))
    with pytest.raises(InvalidInputError, match=r"sqrt of -1\.0 in gate \d+, ry"):
        engine.expectation(x, circuit, ["Z0"], weights=[0, -1, 0])
    with pytest.raises(InvalidInputError, match=r"row 2: sqrt of -1\.0 in gate \d+, ry"):
        engine.expectation(x, circuit, ["Z0"], weights=[[0, 1, 0], [0, 1, 0], [0, -1, 0]])
    x[2, 2] = np.nan
    with pytest.raises(InvalidInputError, match="row 2, column 2 is nan"):
        engine.expectation(x, circuit, ["Z0"], weights=[0, 1, 0])
    unchecked = to_numpy(engine.expectation(x, circuit, ["Z0", "Z2 Z4"], weights=[0, 1, 0], check=False))
    assert np.isnan(unchecked).mean(1).tolist() == [0, 0, 1]


@pytest.mark.parametrize("n", [12, 80])
def test_what_no_cone_uses_has_a_gradient_of_zero(backend, precision, n):
    """Even where its own slope is infinite, as a square root's is at 0."""
    circuit = beside(Circuit(2).ry(np.sqrt(W[1]) + X[1], 0).rx(W[2], 1), n)
    x, w = (
        torch.tensor(values, dtype=getattr(torch, precision), device=backend, requires_grad=True)
        for values in ([[0.25, 0.5, 0.75]], [0.5, 0, 1])
    )
    total = qt.expectation(x, circuit, [f"Z{k}" for k in range(0, n - 2, 2)], weights=w).mean()
    for gradient in torch.autograd.grad(total, (x, w)):
        assert gradient.flatten().tolist() == [pytest.approx(-np.sin(0.75), abs=1e-5), 0, 0]
