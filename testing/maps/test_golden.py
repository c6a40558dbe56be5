"""States that PennyLane and Qiskit computed, against the oracle and both backends."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import oracle
from qumat_qdp import feature_maps

MAPS = {
    "pl_angle": feature_maps.AngleEmbedding,
    "pl_amplitude": feature_maps.AmplitudeEmbedding,
    "pl_basis": feature_maps.BasisEmbedding,
    "pl_iqp": feature_maps.IQPEmbedding,
    "qiskit_z": feature_maps.ZFeatureMap,
    "qiskit_zz": feature_maps.ZZFeatureMap,
    "qiskit_raw": feature_maps.RawFeatureVector,
}
NAMES = {"native_" + name.replace("-", "_"): name for name in oracle.NATIVE}

with np.load(Path(__file__).parents[1] / "data" / "golden.npz") as archive:
    GOLDEN = dict(archive)
CASES = json.loads(str(GOLDEN["manifest"]))


@pytest.fixture(params=CASES, ids=lambda case: case["name"])
def case(request):
    """The arguments of `encode`, and the states."""
    name, family = request.param["name"], request.param["family"]
    method = NAMES.get(family) or MAPS[family](**request.param["options"])
    x = GOLDEN[f"{name}/x"]
    return (x.reshape(len(x), -1), request.param["num_qubits"], method), GOLDEN[f"{name}/state"]


def test_every_encoding_has_cases():
    assert {case["family"] for case in CASES} == {*MAPS, *NAMES}


def test_oracle(case):
    (x, n, method), expected = case
    oracle.assert_close(oracle.states(x, n, method), expected, "float64")
    oracle.assert_close(oracle.tensor_states(torch.tensor(x), n, method), expected, "float64")


def test_engine(engine, case):
    arguments, expected = case
    oracle.assert_close(engine.encode(*arguments), expected, engine.precision)


@pytest.mark.parametrize(
    "wrong",
    [[[np.nan, 0]], [[1, 3e-6]], [[1j, 0]], [[1, 0], [1, 0]]],
    ids=["nan", "past the bound", "global phase", "shape"],
)
def test_the_comparison_can_fail(wrong):
    with pytest.raises(AssertionError):
        oracle.assert_close(np.array(wrong, np.complex64), [[1, 0]], "float32")
