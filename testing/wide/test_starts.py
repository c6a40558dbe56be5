"""An encoding at the start becomes gates, so that it too is cut down to the cones."""

import functools

import numpy as np
import pytest
import torch

import qumat_qdp.torch as qt
from circuits.models import assert_close
from noise.generate import _is_discrete, random_inputs
from oracle import GRADIENT_TOLERANCE, name_of, to_numpy
from qumat_qdp import Circuit, InvalidInputError
from qumat_qdp import feature_maps as maps
from wide.support import MANY_ROWS, Case, random_case

CLOSE = {"float32": 1e-5, "float64": 1e-11}
# Each of these takes a value for each qubit, and a qubit depends on no others further than two places away.
LOCAL = {
    "angle": lambda n: "angle",
    "phase": lambda n: "phase",
    "iqp-z": lambda n: "iqp-z",
    "AngleEmbedding-X": lambda n: maps.AngleEmbedding("X"),
    "AngleEmbedding-Y": lambda n: maps.AngleEmbedding("Y"),
    "BasisEmbedding": lambda n: maps.BasisEmbedding(),
    "IQPEmbedding": lambda n: maps.IQPEmbedding(2, [(k, k + 1) for k in range(n - 1)]),
    "ZFeatureMap": lambda n: maps.ZFeatureMap(),
    "ZZFeatureMap-linear": lambda n: maps.ZZFeatureMap(entanglement="linear"),
    "ZZFeatureMap-pairwise": lambda n: maps.ZZFeatureMap(entanglement="pairwise"),
}
STARTS = {name: make(11) for name, make in LOCAL.items()}
STARTS |= {name_of(start): start for start in ("basis", "iqp", "amplitude", maps.ZZFeatureMap(1, "sca"))}


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("name", STARTS)
def test_against_the_whole_state(engine, backend, precision, name, order):
    case = random_case(len(name), (11,), ("generic",), words=4, start=STARTS[name], order=order)
    case.check_gradients(backend, precision, ["expectation"], rows=5 if name == "amplitude" else MANY_ROWS[backend])
    case.check_values(engine)


@functools.cache
def window(name):
    """Seven qubits, and read-outs of the middle one that cannot tell them from seven of many."""
    circuit = Circuit(7, start=LOCAL[name](7)).ry(0.4, 3)
    x, _ = random_inputs(np.random.default_rng(0), circuit, 3)
    return Case(circuit, x, {}, {"expectation": ["X3", "Y3", "Z3"]})


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("name", LOCAL)
def test_on_hundreds_of_qubits(backend, precision, name, order):
    case, n = window(name), 301
    x = np.tile(case.x, n // 7)
    x = torch.tensor(x, device=backend, dtype=None if _is_discrete(case.circuit.start) else getattr(torch, precision))
    circuit, middles = Circuit(n, start=LOCAL[name](n), order=order), range(3, n, 7)
    for k in middles:
        circuit.ry(0.4, k)
    words = [f"{letter}{k}" for k in middles for letter in "XYZ"]
    values = qt.expectation(x.requires_grad_(x.is_floating_point()), circuit, words, precision=precision)
    if x.requires_grad:
        (found,) = torch.autograd.grad(values, x, case.upstream("expectation").tile(n // 7).to(values))
        assert_close(found, case._gradients["expectation"][0].tile(n // 7), 30 * GRADIENT_TOLERANCE[precision])
    assert_close(values, case.exact("expectation").tile(n // 7), CLOSE[precision])


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("start", ["basis", maps.BasisEmbedding()], ids=name_of)
@pytest.mark.parametrize("n", [12, 40, 53])
def test_an_index_gives_its_bits(engine, start, order, n):
    indices = np.array([0, 2**n - 1, *np.random.default_rng(n).integers(0, 2**n, 5)])[:, None]
    circuit, bits = Circuit(n, start=start, order=order), indices >> np.arange(n)[:: 1 if order == "little" else -1] & 1
    assert_close(to_numpy(engine.expectation(indices, circuit)), 1 - 2 * bits, CLOSE[engine.precision])
    assert (to_numpy(engine.sample(indices, circuit, 3)) == indices).all()


@pytest.mark.parametrize(
    ("start", "width", "bad", "words"),
    [
        ("angle", 100, np.inf, "is inf"),
        (maps.ZZFeatureMap(entanglement="linear"), 100, np.nan, "is nan"),
        (maps.BasisEmbedding(), 100, 2, ""),
        (maps.BasisEmbedding(), 100, 0.5, ""),
        ("basis", 1, -1, ""),
        ("basis", 1, 0.5, ""),
    ],
)
def test_a_bad_value_outside_the_cone_is_refused(engine, start, width, bad, words):
    circuit, x = Circuit(100, start=start), np.ones((3, width))
    x[1, -1] = bad
    with pytest.raises(InvalidInputError, match=f"row 1.*{words}"):
        engine.expectation(x, circuit, ["Z7"])
    unchecked = to_numpy(engine.expectation(x, circuit, ["Z7", "X20", "I"], check=False))
    assert np.isnan(unchecked).mean(1).tolist() == [0, 1, 0]
