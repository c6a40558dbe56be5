"""A feature map is an immutable value that checks its arguments when it is made."""

import copy
import dataclasses
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest

from qumat_qdp import InvalidInputError
from qumat_qdp.feature_maps import (
    AmplitudeEmbedding,
    AngleEmbedding,
    BasisEmbedding,
    IQPEmbedding,
    RawFeatureVector,
    ZFeatureMap,
    ZZFeatureMap,
)

DEFAULTS = {
    AngleEmbedding(): "AngleEmbedding(rotation='X')",
    AmplitudeEmbedding(): "AmplitudeEmbedding(pad_with=None, normalize=False)",
    BasisEmbedding(): "BasisEmbedding()",
    IQPEmbedding(): "IQPEmbedding(n_repeats=1, pattern=None)",
    ZFeatureMap(): "ZFeatureMap(reps=2, alpha=2.0)",
    ZZFeatureMap(): "ZZFeatureMap(reps=2, entanglement='full', alpha=2.0)",
    RawFeatureVector(): "RawFeatureVector()",
}
MAPS = [*DEFAULTS, AmplitudeEmbedding(0.5 - 1j), IQPEmbedding(3, []), ZZFeatureMap(1, [[2, 0], [0, 1]], 0.7)]


@pytest.mark.parametrize(("method", "text"), DEFAULTS.items(), ids=str)
def test_defaults(method, text):
    assert repr(method) == text


@pytest.mark.parametrize("method", MAPS, ids=str)
def test_copies_are_equal_to_it_alone(method):
    for twin in pickle.loads(pickle.dumps(method)), copy.deepcopy(method), dataclasses.replace(method):
        assert [other for other in MAPS if other == twin] == [method]
        assert (hash(twin), twin._spec) == (hash(method), method._spec)


@pytest.mark.parametrize("method", MAPS, ids=str)
def test_it_cannot_be_changed(method):
    with pytest.raises(AttributeError):
        method.reps = 5


def test_it_does_not_share_the_callers_list():
    pairs = [[0, 1]]
    method = IQPEmbedding(pattern=pairs)
    pairs[0][1] = 2
    assert method.pattern == ((0, 1),)


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (ZZFeatureMap(np.int64(3), np.array([[0, 1]]), np.float32(0.5)), ZZFeatureMap(3, [(0, 1)], 0.5)),
        (IQPEmbedding(pattern=itertools.pairwise(range(3))), IQPEmbedding(pattern=[(0, 1), (1, 2)])),
        (AmplitudeEmbedding(np.complex64(1j), np.True_), AmplitudeEmbedding(1j, True)),
        (AmplitudeEmbedding(pad_with=0), AmplitudeEmbedding(pad_with=0.0)),
        (ZFeatureMap(alpha=1), ZFeatureMap(alpha=1.0)),
    ],
    ids=str,
)
def test_arguments_become_plain_values(given, plain):
    assert (given, repr(given), given._spec) == (plain, repr(plain), plain._spec)


@pytest.mark.parametrize(
    ("kind", "argument", "values", "words"),
    [
        (AngleEmbedding, "rotation", ["x", "W", None, ["X"]], "'X', 'Y' or 'Z'"),
        (AmplitudeEmbedding, "pad_with", [np.nan, np.inf, complex(0, np.nan), "0", [0], True], "finite number"),
        (AmplitudeEmbedding, "normalize", ["False", None, 2], "True or False"),
        (IQPEmbedding, "n_repeats", [0, -1, 1001, 1.5, "2", True], "from 1 to 1000"),
        (IQPEmbedding, "pattern", ["full", "", 3, [0, 1], [[0]], [[0, 1, 2]]], "list of pairs"),
        (IQPEmbedding, "pattern", [[[0, -1]], [[0, 65536]], [[0.5, 1]], [["a", "b"]]], "from 0 to 65535"),
        (IQPEmbedding, "pattern", [[[0, 1], [1, 1]]], "two different qubits"),
        (ZFeatureMap, "reps", [0, 2.0, None], "from 1 to 1000"),
        (ZFeatureMap, "alpha", [np.nan, np.float32("inf"), 1j, "2", None], "finite real number"),
        (ZZFeatureMap, "reps", [0, 1001], "from 1 to 1000"),
        (ZZFeatureMap, "alpha", [-np.inf, 1j], "finite real number"),
        (ZZFeatureMap, "entanglement", ["ring", "FULL", None, ["full"], {2: [(0, 1)]}, len], "'reverse_linear'"),
    ],
)
def test_bad_arguments_are_refused_by_name(kind, argument, values, words):
    for value in values:
        with pytest.raises(InvalidInputError, match=f"{argument}.*{words}"):
            kind(**{argument: value})


def test_maps_need_no_native_module_and_no_other_library():
    program = """
import sys
sys.modules.update(dict.fromkeys(["qumat_qdp._native", "torch", "pennylane", "qiskit"]))
from qumat_qdp.feature_maps import ZZFeatureMap
print(ZZFeatureMap(reps=3).reps)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "3"


@pytest.mark.parametrize("kind", [ZFeatureMap, ZZFeatureMap])
@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((4,), {}),
        ((np.int64(4),), {"entanglement": "linear"}),
        ((4,), {"reps": 1}),
        ((4, 2), {}),
        ((4, 2, "linear"), {}),
        ((), {"feature_dimension": 4}),
    ],
)
def test_a_call_that_may_be_qiskit_s_is_refused(kind, arguments, keywords):
    with pytest.raises(InvalidInputError, match=rf"no number of qubits.* {kind.__name__}\(reps=2\)"):
        kind(*arguments, **keywords)


@pytest.mark.parametrize("kind", [ZFeatureMap, ZZFeatureMap])
def test_a_map_that_is_named_or_copied_is_accepted(kind):
    method = kind(reps=4, alpha=2)
    for twin in (copy.copy(method), copy.deepcopy(method), pickle.loads(pickle.dumps(method))):
        assert dataclasses.replace(twin, alpha=1) == kind(reps=4, alpha=1)
