"""States by value: against gates applied one by one, and cases worked by hand."""

import math

import numpy as np
import pytest
import torch

import oracle
from engine.support import METHODS, assert_close, assert_encodes, host_and_device, one_hot, sample
from qumat_qdp import QdpEngine

ANGLED = ("angle", "phase", "iqp", "iqp-z")
HALF = math.sqrt(0.5)


@pytest.mark.parametrize("method", METHODS)
def test_states_and_the_oracle_s_tensors_match_the_gates(engine, method):
    rng = np.random.default_rng(0)
    for n in (*range(1, 10), 13):
        x = oracle.sample(rng, 3, n, method)
        expected = oracle.states(x, n, method)
        oracle.assert_close(engine.encode(x, n, method).to_numpy(), expected, engine.precision)
        fast = oracle.tensor_states(torch.as_tensor(x, device=engine.backend), n, method)
        np.testing.assert_allclose(fast.cpu().numpy(), expected, rtol=0, atol=1e-14, err_msg="the oracle is wrong")


@pytest.mark.parametrize(
    ("method", "x", "n", "expected"),
    [
        ("amplitude", [3, -4], 2, [[0.6, -0.8, 0, 0]]),
        ("amplitude", [3j, 4], 1, [[0.6j, 0.8]]),
        ("angle", [math.pi / 2, 0], 2, one_hot(1, 2)),
        ("angle", [0, math.pi / 4], 2, [[HALF, 0, HALF, 0]]),
        ("basis", [6], 3, one_hot(6, 3)),
        ("phase", [math.pi / 2, math.pi], 2, [[0.5, 0.5j, -0.5, -0.5j]]),
        ("iqp-z", [math.pi, 0], 2, one_hot(1, 2)),
        ("iqp", [0, math.pi, 0], 2, one_hot(2, 2)),
        ("iqp", [0, 0, math.pi], 2, [[0.5, 0.5, 0.5, -0.5]]),
    ],
)
def test_qubit_order_and_angles_by_hand(engine, method, x, n, expected):
    assert_close(engine.encode(x, n, method), expected, engine.precision)


@pytest.mark.parametrize(
    ("dtype", "x"),
    [
        ("uint8", [120, 160]),
        ("int8", [90, 120]),
        ("int16", [24_000, 32_000]),
        ("uint16", [48_000, 64_000]),
        ("int32", [3 << 28, 4 << 28]),
        ("uint32", [3 * (2**30 - 1), 4 * (2**30 - 1)]),
        ("int64", [3 << 60, 4 << 60]),
        ("uint64", [3 << 61, 4 << 61]),
        ("float16", [3 * 2.0**13, 4 * 2.0**13]),
        ("float16", [3 * 2.0**-24, 4 * 2.0**-24]),
        *[(dtype, [3 * 2.0**k, 4 * 2.0**k]) for dtype in ("float32", "complex64") for k in (125, 83, -100, -149)],
        *[(dtype, [3 * 2.0**k, 4 * 2.0**k]) for dtype in ("float64", "complex128") for k in (1021, 665, -665, -1074)],
    ],
)
def test_squares_neither_wrap_nor_overflow_nor_vanish(engine, dtype, x):
    for place, data in host_and_device(torch.from_numpy(np.array(x, dtype)).to(engine.backend)).items():
        assert_close(engine.encode(data, 1), [[0.6, 0.8]], engine.precision, place)


@pytest.mark.parametrize("n", [3, 10, 16])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_narrow_input_is_widened_before_it_is_normalised(backend, dtype, n):
    x = sample("amplitude", n, 3, backend, dtype=dtype)
    for row in QdpEngine(precision="float64", backend=backend).encode(x, n).to_numpy():
        assert abs(math.sqrt(math.fsum(row.real**2)) - 1) < 1e-14


@pytest.mark.parametrize("method", ANGLED)
@pytest.mark.parametrize("n", [3, 9, 15])
def test_angles_of_any_size(engine, method, n):
    scales = {
        torch.float32: [0, 1e-40, 1e-8, 1e2, 1e4, 1e6, 1e9, 1e20, 5e37],
        torch.float64: [0, 1e-310, 1e-8, 1e2, 1e4, 1e6, 1e9, 1e12, 1e15, 1e18, 1e100, 2e307],
    }
    for dtype, factors in scales.items():
        x = (sample(method, n, len(factors)) * torch.tensor(factors, dtype=torch.float64)[:, None]).to(dtype)
        assert_encodes(engine, x.to(engine.backend), x, n, method, f"{dtype} rows scaled by {factors}")


@pytest.mark.parametrize("method", ANGLED)
def test_equal_angles_whose_rounding_errors_add_up(engine, method):
    n = 20 if engine.backend == "cuda" else 14
    angles = torch.tensor([0, 1e-4, 0.1, math.pi / 4, 1, math.pi / 2, 2.2, math.pi, -math.pi], dtype=torch.float64)
    x = angles[:, None].expand(-1, sample(method, n, 1).shape[1])
    assert_encodes(engine, x, x, n, method, f"rows that each repeat one of {angles.tolist()}")


def test_a_basis_index_does_not_pass_through_float32(backend):
    engine, index = QdpEngine(backend=backend), 2**24 + 1
    tensors = [torch.tensor([index], dtype=dtype, device=backend) for dtype in (torch.int32, torch.float64)]
    for data in ([index], *tensors):
        parts = torch.view_as_real(engine.encode(data, 25, "basis").to_torch())
        assert (parts[0, index, 0].item(), parts.count_nonzero().item()) == (1, 1), data


@pytest.mark.parametrize("method", METHODS)
def test_more_rows_than_a_grid_dimension_holds(engine, method):
    x = sample(method, 3, 70_000, engine.backend)
    for place, data in host_and_device(x).items():
        assert_encodes(engine, data, x, 3, method, place)
