"""Large checked calls on GPU input check their rows in a small kernel, and return before the states are written."""

import math

import pytest
import torch

import oracle
from engine.support import assert_close, assert_same_bits, sample
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features
from qumat_qdp.feature_maps import BasisEmbedding, IQPEmbedding, ZFeatureMap, ZZFeatureMap

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("backend", ["cuda"])]
N, ROWS = 12, 2051


@pytest.mark.parametrize(
    ("method", "width", "bad_values"),
    [
        ("angle", N, [math.nan, -math.inf]),
        ("iqp", N * (N + 1) // 2, [math.nan, math.inf]),
        ("basis", 1, [-1, 0.5, 2**N, math.nan]),
        (BasisEmbedding(), N, [2, -1, 0.5]),
        (ZFeatureMap(), N, [1e308]),
        (ZFeatureMap(alpha=1e300), N, [1e10]),
        (ZZFeatureMap(), N, [1e308, math.nan]),
        (ZZFeatureMap(alpha=1e300), N, [1e10]),
    ],
    ids=str,
)
def test_no_bad_value_passes(engine, method, width, bad_values):
    for value in bad_values:
        for row, column in ((0, 0), (1026, width // 2), (ROWS - 1, width - 1)):
            x = torch.ones(ROWS, width, dtype=torch.float64, device="cuda")
            x[row, column] = value
            for data in (x, x.T.contiguous().T):
                with pytest.raises(InvalidInputError, match=f"^row {row}, column {column} is"):
                    engine.encode(data, N, method)


@pytest.mark.parametrize(("method", "n"), [("angle", 5), ("basis", 3), ("iqp", 8), (IQPEmbedding(), 5)], ids=str)
def test_much_input_is_checked_on_both_sides_of_where_its_precheck_starts(engine, precision, method, n):
    state_bytes = {"float32": 8, "float64": 16}[precision] << n
    prechecked, earlier = (64 << 20) // state_bytes, (256 << 20) // state_bytes + 3
    x = sample(method, n, earlier + prechecked, "cuda").double()
    assert_same_bits(engine.encode(x, n, method), engine.encode(x, n, method, check=False))
    # Each new bad row comes before the others, and then stands alone.
    for keeps_others in (True, False):
        bad = x.clone()
        for row in (len(x) - 1, earlier, earlier - 1, 0):
            bad = bad if keeps_others else x.clone()
            bad[row] = math.nan
            with pytest.raises(InvalidInputError, match=f"^row {row}, column 0 is"):
                engine.encode(bad, n, method)


@pytest.mark.parametrize("method", ["angle", IQPEmbedding()], ids=str)
def test_a_good_value_outside_the_precheck_is_encoded(engine, method):
    x = sample("angle", N, ROWS, "cuda")
    x[7, 3] = 1e200
    assert_same_bits(engine.encode(x, N, method).to_torch()[:9], engine.encode(x[:9], N, method))


def test_states_are_waited_for_though_the_call_is_not(backend):
    engine, x = QdpEngine(backend=backend), sample("iqp", 24, 8, "cuda")
    expected, side = oracle.tensor_states(x[-1:], 24, "iqp"), torch.cuda.Stream()
    engine.encode(torch.zeros_like(x), 24, "iqp")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        first = engine.encode(x.flip(0), 24, "iqp")
    # The last pass runs backwards, so it writes the first row last.
    assert_close(first.to_torch()[:1].clone(), expected, "float32")


def test_a_circuit_s_states_are_waited_for_though_the_call_ends_with_its_check(backend):
    engine, circuit, side = QdpEngine(backend=backend), Circuit(22), torch.cuda.Stream()
    for k in range(22 * 200):
        circuit.ry(features(1)[0], k % 22).cx(k % 22, (k + 1) % 22)
    x = torch.tensor([[0.3], [0.9]], device="cuda")
    expected = engine.encode(x.cpu(), circuit).to_torch().clone()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        states = engine.encode(x, circuit)
    assert_same_bits(states.to_torch().clone(), expected)
    x[1] = math.nan
    with pytest.raises(InvalidInputError, match=r"^row 1, column 0 is"):
        engine.encode(x, circuit)
