"""Finds where a call's time goes by sampling its stack. To trace each call would inflate Python's part."""

import collections
import signal
import sys
import time
from types import FrameType
from typing import Any

from contenders import Call
from qumat_qdp import _native

CORE, PYTHON = "QDP's core", "QDP's Python"
_INTERVAL = 2e-4
# Time in any other package counts for whichever of these called it.
_LIBRARIES = ("pennylane", "autograd", "qiskit", "qiskit_machine_learning", "sklearn", "scipy", "torch", "jax")


def profile(call: Call, seconds: float) -> dict[str, dict[str, float]]:
    """Return the share of the time in each part, and in the five functions of QDP that have most.

    QDP's Python includes the libraries that it calls. Under `jax.jit` the core's time counts as JAX's, and on a GPU it
    counts for whoever waits. Other threads are not followed.
    """
    in_core, parts, functions = _lines_that_call_the_core(call), collections.Counter(), collections.Counter()
    start = last = time.perf_counter()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        # A signal waits until native code returns, so a sample stands for all the time since the one before.
        elapsed, stack = time.perf_counter() - last, []
        while frame:
            stack.append((frame.f_globals.get("__name__", "").partition(".")[0], frame))
            frame = frame.f_back
        if stack and stack[0][1].f_code.co_name.endswith("gc_callback"):
            # JAX has one, which is the first Python to run after a collection.
            part = "garbage collection"
        elif own := next((frame for package, frame in stack if package == "qumat_qdp"), None):
            part = CORE if (own.f_code, own.f_lineno) in in_core else PYTHON
            functions[f"{own.f_globals['__name__'].removeprefix('qumat_qdp.')}.{own.f_code.co_name}"] += elapsed
        else:
            part = next((package for package, _ in stack if package in _LIBRARIES), "the program")
        parts[part] += elapsed
        last = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, _INTERVAL)

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL)
    try:
        while time.perf_counter() < start + seconds or not parts:
            call()
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
    return {
        "parts": {name: spent / parts.total() for name, spent in parts.most_common()},
        "functions": {name: spent / parts.total() for name, spent in functions.most_common(5)},
    }


def _lines_that_call_the_core(call: Call) -> set[tuple[Any, int]]:
    lines, classes = set(), {kind for kind in vars(_native).values() if isinstance(kind, type)}

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and (function.__module__ == _native.__name__ or type(function.__self__) in classes):
            lines.add((frame.f_code, frame.f_lineno))

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return lines
