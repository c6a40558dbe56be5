"""Kernels change strategy with size, so each encoding is tried at every size."""

import math

import numpy as np
import pytest
import torch

import oracle
from engine.support import (
    METHODS,
    Guarded,
    assert_close,
    assert_encodes,
    assert_same_bits,
    host_and_device,
    per_backend,
    run_python,
    sample,
)
from qumat_qdp import InvalidInputError

every_size = pytest.mark.parametrize(("backend", "n"), per_backend(cpu=range(1, 17), cuda=range(1, 21)))
every_method = pytest.mark.parametrize("method", METHODS)


def many_rows(backend, n):
    """An odd number of rows that fills many tiles and part of one more."""
    amplitudes = 2**21 if backend == "cuda" else 2**14
    return min(amplitudes >> n, 20_000) // 2 * 2 + 5


@every_method
@every_size
def test_values(engine, backend, n, method):
    for dtype in (torch.float32, torch.float64):
        x = sample(method, n, many_rows(backend, n), backend, dtype=dtype)
        expected = oracle.tensor_states(x, n, method)
        for place, data in host_and_device(x).items():
            for rows in (1, 3, len(x)):
                states = engine.encode(data[:rows], n, method)
                assert_close(states, expected[:rows], engine.precision, f"{rows} rows of {dtype}, {place}")


@every_method
@every_size
def test_out_is_filled_and_nothing_beside_it(engine, backend, n, method):
    x = sample(method, n, many_rows(backend, n), backend, dtype=torch.float32)
    expected = oracle.tensor_states(x, n, method)
    for rows, offset in ((1, 0), (2, 1), (len(x), 0), (len(x), 1)):
        buffer, case = Guarded(engine, rows, n, offset), f"{rows} rows into a view that starts {offset} in"
        engine.encode(x[:rows], n, method, out=buffer.out)
        assert_close(buffer.out, expected[:rows], engine.precision, case)
        buffer.assert_intact(case)


@every_method
@every_size
def test_a_row_has_the_same_bits_however_it_comes(engine, backend, n, method):
    x = sample(method, n, many_rows(backend, n), backend, dtype=getattr(torch, engine.precision))
    first = engine.encode(x, n, method).to_torch()
    shifted = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
    inputs = {"again": x, "host": x.cpu().numpy(), "column-major": x.T.contiguous().T, "one element in": shifted}
    for case, data in inputs.items():
        assert_same_bits(engine.encode(data, n, method), first, case)
    assert_same_bits(engine.encode(x, n, method, check=False), first, "check=False")
    assert_same_bits(engine.encode(x, n, method, out=Guarded(engine, len(x), n, 1).out), first, "out, one element in")
    for rows in (slice(-1, None), slice(1, 4)):
        assert_same_bits(engine.encode(x[rows], n, method), first[rows], f"the rows {rows} alone")


@every_method
@every_size
def test_bad_rows_are_named_or_become_nan(engine, backend, n, method):
    x = sample(method, n, many_rows(backend, n), backend, dtype=torch.float32)
    expected, last = oracle.tensor_states(x, n, method), x.shape[1] - 1
    # Each is added before the earlier ones, so that the first of several must be found.
    for row, column, value in ((len(x) - 1, last, math.nan), (len(x) // 2, last // 2, math.inf), (0, 0, -math.inf)):
        x[row, column], expected[row] = value, math.nan
        for data in host_and_device(x).values():
            with pytest.raises(InvalidInputError, match=f"^row {row}, column {column} is {value}: values must be fin"):
                engine.encode(data, n, method)
    assert_close(engine.encode(x, n, method, check=False), expected, engine.precision, "check=False")


@every_size
def test_amplitude_pads_any_width(engine, backend, n):
    size = 2**n
    for width in sorted({1, 3, size // 3, size // 2 + 1, size * 3 // 4, size - 4, size - 2, size - 1}):
        if 1 <= width < size:
            for dtype in (torch.float32, torch.float64):
                x = sample("amplitude", n, many_rows(backend, n), backend, dtype=dtype, width=width)
                buffer, case = Guarded(engine, len(x), n), f"width {width} of {dtype}"
                assert_encodes(engine, x, x, n, "amplitude", case, out=buffer.out)
                buffer.assert_intact(case)


@every_size
def test_amplitude_takes_narrow_and_complex_values(engine, backend, n):
    real, imaginary = (sample("amplitude", n, 5, backend, seed=seed) for seed in (1, 2))
    z, whole = torch.complex(real, imaginary), real.abs() * 40 + 1
    for x in (z, z.to(torch.complex64), real.half(), real.bfloat16(), whole.byte(), whole.int(), whole.long()):
        for data in (x, x[:, :-1].contiguous()):
            assert_encodes(engine, data, data, n, "amplitude", f"width {data.shape[1]} of {x.dtype}")


@every_size
def test_amplitude_takes_any_scale(engine, backend, n):
    scales = {
        torch.float32: [1, 5e37, 1e25, 1e19, 1e-19, 1e-23, 1e-30, 1e-42],
        torch.float64: [1, 2e307, 1e200, 1e154, 1e50, 1e-50, 1e-160, 1e-200, 1e-318],
    }
    for dtype, factors in scales.items():
        x = sample("amplitude", n, len(factors) + 4, backend)
        x[: len(factors)] *= torch.tensor(factors, dtype=torch.float64, device=backend)[:, None]
        # Rows whose parts differ in scale, one with a single value, and one whose sum rounds the same way throughout.
        x[-4, -1] = factors[1]
        x[-3, : 2 ** (n - 1)] *= factors[-2]
        x[-2], x[-1] = 0, 0.1
        x[-2, -1] = factors[-1]
        x = x.to(dtype)
        assert_encodes(engine, x, x, n, "amplitude", f"{dtype} rows scaled by {factors}, then four special rows")


@every_size
def test_a_zero_row_is_named_or_becomes_nan(engine, backend, n):
    x = sample("amplitude", n, 5, backend)
    expected = oracle.tensor_states(x, n, "amplitude")
    x[3], expected[3] = 0, math.nan
    with pytest.raises(InvalidInputError, match=r"^row 3 has zero norm"):
        engine.encode(x, n)
    assert_close(engine.encode(x, n, check=False), expected, engine.precision)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda"])
@pytest.mark.parametrize("n", range(2, 23, 2))
@every_method
def test_more_rows_than_the_gpu_runs_at_once(engine, n, method):
    x = sample(method, n, (2**25 >> max(n, 5)) + 3, "cuda", dtype=torch.float32)
    assert_encodes(engine, x, x, n, method, f"{len(x)} rows")


@pytest.mark.gpu
def test_the_kernels_for_older_cards(tmp_path):
    sizes = dict.fromkeys(METHODS, (1, 7, 13, 17)) | {"amplitude": range(1, 20), "iqp": range(1, 20)}
    inputs = {f"{method} {n}": sample(method, n, 3).numpy() for method in METHODS for n in sizes[method]}
    for x in inputs.values():
        x[1, -1] = math.nan
    np.savez(tmp_path / "rows.npz", **inputs)
    program = """
        import sys, numpy as np, qumat_qdp
        for precision in ("float32", "float64"):
            engine, states = qumat_qdp.QdpEngine(precision=precision, backend="cuda"), {}
            for name, x in np.load(f"{sys.argv[1]}/rows.npz").items():
                method, n = name.split()
                x = x.astype(precision)
                states[name] = engine.encode(x, int(n), method, check=False).to_numpy()
                try:
                    engine.encode(x, int(n), method)
                    sys.exit(f"{name}, {precision}: the bad row was not refused")
                except qumat_qdp.InvalidInputError as error:
                    assert str(error).startswith("row 1, column"), (name, precision, error)
            np.savez(f"{sys.argv[1]}/{precision}.npz", **states)
    """
    run_python(program, tmp_path, QDP_PORTABLE_KERNELS="1")
    for precision in ("float32", "float64"):
        with np.load(tmp_path / f"{precision}.npz") as states:
            for name, x in inputs.items():
                method, n = name.split()
                expected = oracle.tensor_states(
                    torch.from_numpy(x.astype(precision)).nan_to_num().cuda(), int(n), method
                )
                expected[1] = math.nan
                assert_close(torch.from_numpy(states[name]).cuda(), expected, precision, f"{name}, {precision}")
