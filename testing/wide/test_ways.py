"""The tests by value reach each way, and a cone holds only the qubits that matter."""

import re

import numpy as np
import pytest

from qumat_qdp import Circuit, features, weights
from qumat_qdp import feature_maps as maps
from qumat_qdp._circuits.readouts import density_spec, expectation_spec, probabilities_spec, samples_spec
from wide.support import FAMILIES, WIDTH, Scattered, bricks, explained

X, W = features(3), weights(3)
NARROWED, PARTS = r"^Method: the state vector of \d+ qubits", r"\d+ light cones .* as independent parts"
SPECS = {"expectation": expectation_spec, "probabilities": probabilities_spec, "density_matrices": density_spec}


@pytest.mark.parametrize(
    ("name", "read_out", "way"),
    [
        ("any-last", "expectation", r"\d+ light cones of \d+ shapes, "),
        ("all-kinds", "expectation", PARTS),
        ("all-kinds", "probabilities", NARROWED),
        ("all-channels", "probabilities", PARTS),
        ("beside-pure", "expectation", PARTS + ".* the state vector"),
        ("beside-matrices", "density_matrices", PARTS),
        *(("beside-noisy", read_out, PARTS + ".* mixed") for read_out in SPECS),
        ("line-noisy", "expectation", PARTS + ".* mixed"),
        ("beside-postselected", "expectation", PARTS),
    ],
)
def test_the_random_circuits_take_each_way(engine, name, read_out, way):
    case = FAMILIES[name]()
    assert re.search(way, explained(engine, case.circuit, SPECS[read_out](case.circuit, case.read_outs[read_out])))


def test_idle_qubits_change_nothing_but_the_first_line(engine):
    case = FAMILIES["all-kinds"]()
    narrow, wide = (
        engine.explain(it.circuit, it.read_outs["expectation"], rows=10**6) for it in (case, Scattered(case))
    )
    assert narrow.splitlines()[1:3] == wide.splitlines()[1:3]
    assert wide.startswith(f"Qubits: {WIDTH},")


def test_few_rows_take_the_whole_state_where_many_take_cones(engine):
    methods = [engine.explain(bricks(10, 2), rows=rows).splitlines()[1] for rows in (1, 10**6)]
    assert "the whole state vector" in methods[0]
    assert "light cones" in methods[1]


def test_samples_of_parts_are_drawn_apart(engine):
    circuit = bricks(62, 1)
    assert re.search(PARTS, explained(engine, circuit, samples_spec(circuit, 1000)))


def test_words_share_a_cone_and_cones_a_shape(engine):
    text = engine.explain(bricks(200, 3, width=200))
    count, shapes = map(int, re.search(r"(\d+) light cones of (\d+) shape", text).groups())
    assert 90 <= count <= 100
    assert shapes <= 4


def test_equal_cones_are_simulated_once(engine):
    circuit = Circuit(200)
    for k in range(0, 200, 2):
        circuit.ry(X[0], k).cry(W[0], k, k + 1)
    assert "Method: 1 light cone of 1 shape" in engine.explain(circuit, rows=10**6)


def line(*layers, start=None):
    """A turn of each of 100 qubits, and then each layer's gates on each bond in turn, from the first to the last."""
    circuit = Circuit(100, start=start)
    for k in range(100 if start is None else 0):
        circuit.u(X[0], X[1], X[2], k)
    for layer in layers:
        for k in range(99):
            layer(circuit, k, k + 1)
    return circuit


def tangled(circuit, j, k):
    circuit.rxx(W[0], j, k).ryy(W[1], j, k)


# Each has a word whose plain cone would have about half of the qubits, and the qubits that do matter.
CONES = {
    "diagonal": (lambda: line(lambda c, j, k: c.rzz(W[0], j, k).cp(W[1], j, k).t(j)), "X50", 3),
    "x-type": (lambda: line(lambda c, j, k: c.rxx(W[0], j, k).rx(W[1], j)), "Z50", 3),
    "gadgets": (lambda: line(lambda c, j, k: c.cx(j, k).p(W[0], k).cx(j, k)), "Y50", 3),
    "inverses": (
        lambda: line(lambda c, j, k: c.cry(W[0], j, k).append(Circuit(2).cry(W[0], 0, 1).inverse(), [j, k])),
        "Y50",
        1,
    ),
    "clifford": (lambda: line(lambda c, j, k: c.h(j).swap(j, k).ry(np.pi / 2, j)), "Z50", 1),
    "pauli-noise": (lambda: line(lambda c, j, k: c.depolarize(0.1, [j, k]).pauli_error({f"X{j} Y{k}": 0.1})), "Z50", 1),
    "reset": (lambda: line(tangled).reset(50).ry(W[2], 50), "Z50", 1),
    "start": (lambda: line(start=maps.ZZFeatureMap(entanglement="linear")), "X50", 5),
}


@pytest.mark.parametrize("name", CONES)
def test_a_cone_holds_only_the_qubits_that_matter(engine, name):
    make, word, size = CONES[name]
    method = engine.explain(make(), [word], rows=10**6).splitlines()[1]
    assert re.search(rf"state (vector )?of {size} qubit", method), method
