"""Inputs and comparisons that stay on the device under test. A backend's name is also its torch device."""

import math
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest
import torch

import oracle

METHODS = oracle.NATIVE
# One encoding for each way in which states are made.
FAMILIES = ("amplitude", "angle", "basis", "iqp")
COMPLEX = {"float32": torch.complex64, "float64": torch.complex128}


def per_backend(cpu, cuda):
    """Parameters that start with the backend, for cases that differ between the two."""
    return [
        pytest.param(backend, *(case if isinstance(case, tuple) else (case,)), marks=marks)
        for backend, cases, marks in (("cpu", cpu, ()), ("cuda", cuda, pytest.mark.gpu))
        for case in cases
    ]


def full_width(method, n):
    return {"amplitude": 2**n, "basis": 1, "iqp": n * (n + 1) // 2}.get(method, n)


def sample(method, n, rows, device="cpu", *, dtype=torch.float64, width=None, seed=0):
    """Seeded rows as a 2-D tensor, of both signs where the encoding allows it."""
    generator = torch.Generator(device).manual_seed(1000 * seed + n)
    shape = (rows, width or full_width(method, n))
    if method == "basis":
        indices = torch.randint(2**n, shape, generator=generator, device=device)
        indices[0], indices[-1] = 0, 2**n - 1
        return indices.to(dtype)
    values = torch.empty(shape, dtype=torch.float64, device=device)
    return values.uniform_(-2 * math.pi, 2 * math.pi, generator=generator).to(dtype)


def host_and_device(x):
    """The tensor `x` by name: as a NumPy array and, if it is on a GPU, also as it is."""
    return {"host input": x.cpu().numpy(), **({"GPU input": x} if x.is_cuda else {})}


def as_tensor(states):
    return states if isinstance(states, torch.Tensor) else torch.from_dlpack(states)


def assert_close(actual, expected, precision, case=""):
    """Each row is within the promised distance of `expected`, or is all NaN where that is."""
    actual = as_tensor(actual)
    expected = torch.as_tensor(expected, dtype=torch.complex128, device=actual.device)
    assert (actual.shape, actual.dtype) == (expected.shape, COMPLEX[precision]), case
    got, wanted = torch.view_as_real(actual), torch.view_as_real(expected)
    blocks = zip(got.split(2**26, dim=1), wanted.split(2**26, dim=1), strict=True)
    errors = sum((a - b).square_().sum((1, 2)) for a, b in blocks).sqrt()
    right = errors <= oracle.TOLERANCE[precision]
    if (spoiled := wanted[:, 0, 0].isnan()).any():
        right[spoiled] = got[spoiled].isnan().any(2).all(1)
    if not right.all():
        rows = (~right).nonzero()[:, 0]
        row = int(rows[0])
        gaps = (got[row] - wanted[row]).abs_().amax(1).nan_to_num_(math.inf)
        worst = int(got[row].isnan().any(1).byte().argmin() if spoiled[row] else gaps.argmax())
        off = (gaps > gaps[worst] / 100).nonzero()[:8, 0].tolist()
        pytest.fail(
            f"{case}: {len(rows)} of {len(actual)} rows are wrong, from {rows[:8].tolist()} to {int(rows[-1])}. "
            f"Row {row} is off by {errors[row]:.3g}, first at {off}; its amplitude {worst} ({worst:#x}) is "
            f"{actual[row, worst].item()}, not {expected[row, worst].item()}"
        )


def assert_encodes(engine, data, x, n, method, case="", **options):
    """The engine's states for `data` are the reference's for the same values `x`."""
    expected = oracle.tensor_states(torch.as_tensor(x).to(engine.backend), n, method)
    assert_close(engine.encode(data, n, method, **options), expected, engine.precision, f"{method}, {n} qubits, {case}")


def assert_same_bits(actual, expected, case=""):
    actual, expected = as_tensor(actual), as_tensor(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case
    differs = (torch.view_as_real(actual).view(torch.int32) != torch.view_as_real(expected).view(torch.int32)).any(2)
    if differs.any():
        row, index = differs.nonzero()[0].tolist()
        pytest.fail(
            f"{case}: the bits of {int(differs.sum())} amplitudes differ, first in row {row} at {index}: "
            f"{actual[row, index].item()} and {expected[row, index].item()}"
        )


class Guarded:
    """A poisoned buffer for `out=`, between two bands that must stay as they are."""

    POISON = 7.0

    def __init__(self, engine, rows, n, offset=0):
        self.start, size = 4096 + offset, rows << n
        self.whole = torch.empty(self.start + size + 4096, dtype=COMPLEX[engine.precision], device=engine.backend)
        torch.view_as_real(self.whole).fill_(self.POISON)
        self.out = self.whole[self.start : self.start + size].view(rows, -1)

    def assert_intact(self, case=""):
        bands = {"before": self.whole[: self.start].flip(0), "after": self.whole[self.start + self.out.numel() :]}
        for side, band in bands.items():
            written = (torch.view_as_real(band) != self.POISON).any(1).nonzero()[:, 0].tolist()
            assert not written, f"{case}: {len(written)} amplitudes {side} out were written, at {written[:8]} from it"


def run_python(program, *arguments, **environment):
    """What a fresh interpreter prints. It must end well, and say nothing on stderr."""
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, ""), ended.stdout + ended.stderr
    return ended.stdout.strip()


def one_hot(index, n):
    return np.eye(1, 2**n, index)


def assert_interrupted(work):
    sent = []

    def press():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    # A test run in the background would otherwise ignore SIGINT.
    before, timer = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Timer(0.3, press)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            work()
        assert time.monotonic() - sent[0] < 1
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
