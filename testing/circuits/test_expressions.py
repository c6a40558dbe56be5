"""Symbols, and the formulas that are written with them."""

import copy
import io
import json
import math
import operator
import pickle

import numpy as np
import pytest

from circuits import oracle
from circuits.generate import FORMULAS
from qumat_qdp import Circuit, InvalidInputError, features, weights

X, W = features(3), weights(2, 3)
ROW, VALUES = np.array([0.3, -0.8, 0.5]), np.array([[0.1, 0.2, -0.7], [0.9, -0.4, 0.6]])


def assert_value(angle, expected):
    """Both when the weights are given, and when they are bound."""
    circuit = Circuit(1).global_phase(angle).rz(0 * W[0, 0], 0)
    for state in oracle.states(circuit, ROW, VALUES), oracle.states(circuit.bind(VALUES), ROW):
        assert state[0, 0] == pytest.approx(np.exp(1j * expected), abs=1e-10)


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_function_of_features_and_of_weights(formula):
    assert_value(formula(X[1], W[1, 2]), formula(ROW[1], VALUES[1, 2]))
    assert_value(formula(W[0], W[1])[2], formula(VALUES[0], VALUES[1])[2])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, w: (w @ x)[1],
        lambda x, w: np.array([1, 2, 3]) @ x - np.dot(x, w[0]),
        lambda x, w: (w * x).sum() + sum(x) + np.mean(w) + np.prod(x),
        lambda x, w: np.linalg.norm(x) + np.square(w).cumsum()[4],
        lambda x, w: (x[0] * np.arange(3) + w[1, 1])[2],
        lambda x, w: 2 ** x[0] - 1 / w[0, 1] + np.float32(0.25) * x[1] + np.int8(3) / +x[2],
        lambda x, w: np.einsum("ij,j->", w, x),
        lambda x, w: np.asarray(x[0]) * np.asarray(2.0),
    ],
)
def test_arrays_of_symbols_compute_as_arrays_of_numbers_do(formula):
    assert_value(formula(X, W), formula(ROW, VALUES))


def test_symbols_and_formulas_are_values():
    def formulas():
        x, w = features(3), weights(3)
        return [x[0], x[1], w[0], features(4)[0], weights(3, name="x")[0], x[0] - 1, x[0] - 2, 1 - x[0], np.sin(x[0])]

    for k, formula in enumerate(formulas()):
        for twin in formula, copy.deepcopy(formula), pickle.loads(pickle.dumps(formula)):
            assert twin == formulas()[k]
            assert [twin in {other} for other in formulas()] == [j == k for j in range(9)]
            assert hash(twin) == hash(formulas()[k])
    assert len({*formulas(), *formulas()}) == 9
    assert (X.dtype, W.shape, weights().shape) == (object, (2, 3), ())


def test_formulas_are_written_with_the_parentheses_that_matter():
    a, b, c = X
    assert repr([a / -(b * c), (a - b) - (b - c), (-a) ** b**c, (a**b) ** -2, W[1, 2], weights(name="t")[()]]) == (
        "[x[0]/-(x[1]*x[2]), x[0] - x[1] - (x[1] - x[2]), "
        "(-x[0])**(x[1]**x[2]), (x[0]**x[1])**(-2.0), weights[1, 2], t]"
    )


@pytest.mark.parametrize(
    "branch", [bool, lambda a: a > 0, lambda a: a == 0, lambda a: a != 0.5, lambda a: max(a, 1), lambda a: np.sign(X)]
)
def test_branching_is_refused_with_the_reason(branch):
    with pytest.raises(InvalidInputError, match=r"cannot branch on x\[0\]: one circuit serves all rows"):
        branch(X[0])


@pytest.mark.parametrize(
    ("a", "b"), [(X[0], X[1]), (X[0], W[0, 0]), (X[0] * -1, X[0] * -2), (X[0] + X[1], X[1] + X[0])]
)
def test_formulas_that_may_be_equal_for_some_rows_cannot_be_compared(a, b):
    for compare in operator.eq, operator.ne:
        with pytest.raises(InvalidInputError, match="cannot branch on"):
            compare(a, b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: math.sin(X[0]), "use NumPy's functions"),
        (lambda: X[0] + 1j, "real number"),
        (lambda: features(0), "number of features"),
        (lambda: features(10**12), "number of features"),
        (lambda: weights(2, -1), "an axis of 'weights'"),
        (lambda: weights(10**6, 10**6), "at most 33,554,432"),
        (lambda: weights(2, name=""), "name"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InvalidInputError, match=message):
        call()


def test_a_long_sum_overflows_no_stack():
    def total():
        return (np.arange(10_000) / 10**8 * X[0]).sum()

    assert total() == total() == pickle.loads(pickle.dumps(total()))
    assert_value(total(), 0.3 * 0.49995)


def test_what_is_shared_costs_once():
    def doubled():
        angle = X[0]
        for _ in range(200):
            angle = (angle + angle) / 2
        return angle

    circuit = Circuit(1).rx(doubled(), 0).ry(doubled(), 0)
    assert len(json.loads(circuit._spec)["nodes"]) == 402
    assert doubled() == pickle.loads(pickle.dumps(doubled()))
    assert len(repr(doubled())) + len(str(circuit)) < 400
    assert_value(doubled(), 0.3)


def test_a_symbol_says_what_kind_of_number_it_stands_for():
    for angle in X[0], np.sin(W[0, 1]) + 1:
        assert (np.dtype(angle.dtype), angle.dtype.name, angle.shape) == (np.float64, "float64", ())
        assert angle.dtype == np.float64
        assert np.can_cast(angle.dtype, float)
    assert (1j * X[0]).dtype == np.complex128
    assert_value(np.mean(X) + np.var(W[0]) + np.average(X), 2 * np.mean(ROW) + np.var(VALUES[0]))


def test_a_pickle_holds_each_shared_node_once():
    small, large = (np.cumsum(features(n)) for n in (1000, 4000))
    assert len(pickle.dumps(large)) < 4.2 * len(pickle.dumps(small))
    for sums in small, small[::-1]:
        opened = pickle.loads(pickle.dumps(sums))
        assert list(map(hash, opened)) == list(map(hash, sums))
        assert (opened[0], opened[-1]) == (sums[0], sums[-1])


def test_picklers_that_take_turns_each_write_a_whole_pickle():
    sums, files = list(np.cumsum(features(9))), [io.BytesIO(), io.BytesIO()]
    picklers = [pickle.Pickler(file) for file in files]
    turns = [0, 0, 1, 1, 1, 0, 1, 0, 0]
    for turn, total in zip(turns, sums, strict=True):
        picklers[turn].dump(total)
    assert pickle.loads(pickle.dumps(sums)) == sums
    readers = [pickle.Unpickler(io.BytesIO(file.getvalue())) for file in files]
    assert [readers[turn].load() for turn in turns] == sums


def test_a_chain_of_the_most_nodes_works_and_one_more_is_refused():
    angle = X[0]
    for _ in range(999_999):
        angle = -angle
    circuit = Circuit(1).rx(angle, 0)
    with pytest.raises(InvalidInputError, match=r"gate 1, ry: .*at most 1,000,000 expression nodes"):
        circuit.ry(-angle, 0)
    assert pickle.loads(pickle.dumps(circuit)) == circuit
    assert str(circuit).startswith("0: ─RX(-(-(")
    del circuit, angle
