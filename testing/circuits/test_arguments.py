"""The observables and the weights' values that a read-out is given."""

import numpy as np
import pytest

from circuits import oracle
from qumat_qdp import Circuit, InvalidInputError
from qumat_qdp._circuits.values import weight_blocks

SHAPES = {"b": (2,), "a": ()}


def test_words_become_letters_on_ascending_qubits():
    assert Circuit(30)._observable_terms(
        ["Z0", "X1 Y4", "I", " Y29 I3 ", {"X0 Z1": 2, "Z1X0": -0.5, "I": 1 + 0j}, {}]
    ) == (
        ((1, "Z", (0,)),),
        ((1, "XY", (1, 4)),),
        ((1, "", ()),),
        ((1, "Y", (29,)),),
        ((1.5, "XZ", (0, 1)), (1, "", ())),
        ((0, "", ()),),
    )


def test_the_default_is_z_on_each_qubit():
    assert Circuit(3).observables is None
    assert Circuit(3)._observable_terms() == Circuit(3)._observable_terms(["Z0", "Z1", "Z2"])


def test_identities_and_repeated_terms_add_up():
    circuit, terms = Circuit(2).ry(0.6, 0).x(1), {"Z1": 0.5, "Z0": 2, "I": 1.5, "Z0 I1": -0.25, "I0": 0.25}
    assert circuit._observable_terms([terms]) == (((0.5, "Z", (1,)), (1.75, "Z", (0,)), (1.75, "", ())),)
    assert oracle.expectation(circuit, None, [terms]) == pytest.approx(2.694337, abs=1e-6)


@pytest.mark.parametrize(
    ("observables", "message"),
    [
        ("Z0", "must be a list"),
        ([], "at least one"),
        (["Z0", "ZZI"], "observable 1: write out the qubits of 'ZZI'"),
        (["Z3"], "observable 0: a qubit must be an integer from 0 to 2, got 3"),
        (["X1 Z1"], "qubit 1 is used twice"),
        ([""], "is written like"),
        (["Z0 + Z1"], "is written like"),
        ([{0: 1}], "is written like"),
        ([{"Z0": 1j}], "Z0 has the complex coefficient"),
        ([{"Z0": np.nan}], "Z0 is not finite"),
        ([{"Z0": "1"}], "constant real number"),
        ([np.eye(8)], "must be a Pauli word"),
    ],
)
def test_bad_observables(observables, message):
    with pytest.raises(InvalidInputError, match=message):
        Circuit(3)._observable_terms(observables)


def test_blocks_come_in_the_declared_order():
    assert [block.tolist() for block in weight_blocks(SHAPES, {"a": 3, "b": [1, 2.5]})] == [[1, 2.5], 3]
    assert weight_blocks({}, None) == weight_blocks({}, {}) == []


def test_tensors_come_back_untouched_also_in_compiled_code():
    torch = pytest.importorskip("torch")
    values = torch.nn.ParameterDict({"a": torch.tensor(3.0), "b": torch.ones(2, dtype=torch.bfloat16)})
    assert list(map(id, weight_blocks(SHAPES, values))) == [id(values["b"]), id(values["a"])]
    joined = torch.compile(lambda v: torch.hstack(weight_blocks(SHAPES, v)), fullgraph=True, backend="eager")
    assert joined(values).tolist() == [1, 1, 3]
    with pytest.raises(InvalidInputError, match="must be one array"):
        weight_blocks({"b": (2,)}, [values["a"], values["a"]])


@pytest.mark.parametrize(
    ("shapes", "values", "message"),
    [
        (SHAPES, None, "need values"),
        (SHAPES, [1, 2, 3], "dict by name"),
        (SHAPES, {"b": [1, 2]}, r"'a', of the shape \(\), are missing"),
        (SHAPES, {"a": 1, "b": [1, 2], "c": 0}, "no weights named 'c'"),
        ({"w": (2, 3)}, np.zeros((3, 2)), r"must have the shape \(2, 3\), got \(3, 2\)"),
        ({"w": (2,)}, [1, [2]], "must be one array"),
        ({"w": (2,)}, [1, 2j], "must be real numbers"),
        ({"w": (2,)}, ["1", "2"], "must be real numbers"),
        ({"w": (2,)}, [1, None], "must be real numbers"),
        ({}, [1], "has no weights"),
    ],
)
def test_bad_weights(shapes, values, message):
    with pytest.raises(InvalidInputError, match=message):
        weight_blocks(shapes, values)
