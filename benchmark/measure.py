"""Checks and times one contender, or the floor, on one case. This runs in a worker process."""

import dataclasses
import functools
import gc
import importlib.metadata
import math
import os
import platform
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any

import cpuinfo
import threadpoolctl
import torch

import contenders
import reference
from cases import Case
from contenders import Call, NotRun

Result = dict[str, Any]

# In the 2-norm of a row. At 28 qubits the reference's own phases are good to about 1e-11.
_QDP_TOLERANCE = {"float32": 2e-6, "float64": 1e-10}
QDP_GRADIENT_TOLERANCE = 1e-4
# Peers sum their phases in float32.
PEER_TOLERANCE = 1e-3
_PACKAGES = ("quantum-data-plane", "numpy", "torch", "triton", "jax", "pennylane", "qiskit")


def machine(backend: str) -> Result:
    """Return the hardware and the versions, and the backend that "auto" stands for."""
    backend = contenders.engine(backend).backend
    versions = {"python": platform.python_version()}
    for name, path in (dict.fromkeys(_PACKAGES, sys.path) | {"qumat-qdp": [os.getenv("MAHOUT_FOLDER", "")]}).items():
        versions[name] = next((found.version for found in importlib.metadata.distributions(name=name, path=path)), "")
    return {
        "backend": backend,
        "gpu": torch.cuda.get_device_name() if backend == "cuda" else None,
        "cuda": torch.version.cuda,
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "cores": os.cpu_count(),
        "blas": [pool.get("architecture") for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"],
        "platform": platform.platform(),
        "versions": versions,
    }


def floor(case: Case, seconds: float) -> Result:
    """Time the quickest of torch's ways to fill the output or, for amplitude, to copy the bytes read and written.

    With gradients it is the whole call of torch's `sin` on the rows, forward and backward.
    """
    if case.backward:
        x = _random_rows(case)
        return {"us": wall_us(_with_backward(x.sin, x, torch.ones_like(x)), case.backend, seconds)}
    if case.encoding == "amplitude":
        return copy(case.output_bytes + case.rows * case.width * case.real_bytes, case.backend, seconds)
    target = torch.empty(case.output_bytes // 4, device=case.backend)
    ways = [functools.partial(target.view(dtype).fill_, 0.3) for dtype in (torch.float32, torch.float64)]
    return _quickest(ways, case.backend, seconds)


def copy(moved: int, backend: str, seconds: float) -> Result:
    """Time the quickest copy that reads and writes this many bytes in all."""
    source = torch.empty(moved // 8, device=backend)
    # Random numbers are slow to make on a CPU, where the values have no bearing on the time.
    source.uniform_() if source.is_cuda else source.fill_(0.3)
    target = torch.empty_like(source)
    return _quickest([lambda: target.copy_(source), lambda: torch.neg(source, out=target)], backend, seconds)


def _quickest(ways: list[Call], backend: str, seconds: float) -> Result:
    return {"us": min(_device_us(way) if backend == "cuda" else wall_us(way, "cpu", seconds / 2) for way in ways)}


def contender(name: str, case: Case, seconds: float, memory: bool) -> Result:
    """Time a contender whose values are right, and if asked find its peak GPU memory beyond the output."""
    rows, case = case.rows, dataclasses.replace(case, rows=min(case.rows, contenders.MOST_ROWS.get(name, case.rows)))
    x = _random_rows(case)
    try:
        call = contenders.CONTENDERS[name](case, x.numpy() if case.from_numpy else x)
    except NotRun as reason:
        return {"not_run": str(reason)}
    except ModuleNotFoundError as error:
        if name == "QDP":
            raise
        return {"not_run": f"{error.name} is not installed"}
    incoming = None
    if case.backward:
        incoming = torch.randn(case.rows, 2**case.qubits, dtype=torch.complex64, device=case.backend)
        call = _with_backward(call, x, incoming)

    tolerance = QDP_GRADIENT_TOLERANCE if case.backward else _QDP_TOLERANCE[case.precision]
    error = _error(call(), case, x, incoming)
    if not error <= (tolerance if name == "QDP" else PEER_TOLERANCE):
        return {"failed": f"wrong values, by {error:.1e}"}
    result = {"us": wall_us(call, case.backend, seconds) * rows / case.rows, "error": error}
    if case.rows < rows:
        result["rows_timed"] = case.rows
    if memory and case.backend == "cuda":
        # The incoming gradient counts, though it was made before the call.
        result["extra_bytes"] = peak_bytes(call) - (0 if case.backward else case.output_bytes)
    return result


def can_go_on() -> bool:
    """Return whether this process can still use its GPU, which a kernel's fault ends for good."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


def _random_rows(case: Case) -> torch.Tensor:
    # Each case has rows of its own, so a recycled buffer never holds the right answer already.
    torch.manual_seed(zlib.crc32(repr(case).encode()))
    shape, device = (case.rows, case.width), "cpu" if case.from_numpy else case.backend
    if case.encoding == "basis":
        return torch.randint(2**case.qubits, shape, device=device)
    x = torch.empty(shape, dtype=torch.float64 if case.from_numpy else getattr(torch, case.precision), device=device)
    x.uniform_(*(-1, 1) if case.encoding == "amplitude" else (0, math.pi))
    return x.requires_grad_(case.backward)


def _with_backward(forward: Call, x: torch.Tensor, incoming: torch.Tensor) -> Call:
    return lambda: torch.autograd.grad(forward(), x, incoming)[0]


def _error(result: Any, case: Case, x: torch.Tensor, incoming: torch.Tensor | None) -> float:
    """Return the worst relative error of the first, middle and last rows."""
    result = result if isinstance(result, torch.Tensor) else torch.from_dlpack(result)
    if not case.backward and not result.is_complex():
        result = result.view(torch.complex64)
    if result.shape != (case.rows, case.width if case.backward else 2**case.qubits):
        raise ValueError(f"the result has the shape {tuple(result.shape)}")
    rows = sorted({0, case.rows // 2, case.rows - 1})
    some = x.detach()[rows].to(case.backend, torch.float64).requires_grad_(case.backward)
    expected = reference.states(some, case.qubits, case.encoding)
    if incoming is not None:
        (expected,) = torch.autograd.grad(expected, some, incoming[rows].to(expected.dtype))
    return (_norms(result[rows].to(expected) - expected) / _norms(expected)).max().item()


def _norms(rows: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(rows.contiguous().view(torch.float64), dim=1)


def first_us(call: Call, backend: str) -> tuple[Any, float]:
    """Return the result and the time of one call."""
    # As in timeit: a collection would take as long as the libraries' own objects make it.
    gc.disable()
    try:
        start = time.perf_counter()
        result = call()
        if backend == "cuda":
            torch.cuda.synchronize()
        return result, (time.perf_counter() - start) * 1e6
    finally:
        gc.enable()


def wall_us(call: Call, backend: str, seconds: float) -> float:
    """Return the median time to make a result, drop it and wait for the device, after a warm-up."""
    wait: Callable[[], object] = torch.cuda.synchronize if backend == "cuda" else lambda: None

    def sample(least: int, duration: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + duration
        while len(times) < least or time.perf_counter() < end:
            start = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - start)
        return times

    is_slow = min(sample(1, seconds / 3)) > 0.02
    return statistics.median(sample(3 if is_slow else 7, seconds)) * 1e6


def _device_us(call: Call, batches: int = 3, calls: int = 4) -> float:
    """Return the GPU's own median time. The host runs ahead during the first batch, so the GPU never waits for it."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(batches + 1)]
    for event in events:
        for _ in range(calls):
            call()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(events[i].elapsed_time(events[i + 1]) for i in range(batches)) * 1e3 / calls


def device_bytes() -> int:
    """Return the GPU memory that is in use, by the driver's count."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return total - free


def peak_bytes(call: Call) -> int:
    """Return the GPU memory that a call takes: the peak in torch's allocator, plus all that the driver gave QDP's."""

    def outside_torch() -> int:
        return device_bytes() - torch.cuda.memory_reserved()

    # QDP's cache keeps what a call used, so from empty its growth is the peak.
    contenders.engine("cuda").empty_cache()
    before = outside_torch() + torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    _held = call()
    return outside_torch() + torch.cuda.max_memory_allocated() - before
