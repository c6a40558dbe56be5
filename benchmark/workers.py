"""Processes that take the measurements, so that a crash or a hang costs one cell and peers share no state."""

import multiprocessing
import os
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

_PATIENCE = 120  # Seconds.

# Eager torch shares QDP's process, as it would in a program.
_WITH_QDP = ("floor", "QDP", "torch")
_ENVIRONMENTS = {
    # A pool of compiling processes would disturb the timing.
    "torch.compile": {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    "jax.jit": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    # glibc then keeps freed arrays for reuse, as QDP keeps its buffers, and NumPy takes no page faults.
    "NumPy-pooled": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)},
}
THREAD_COUNTS = ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Worker:
    """A process that runs the functions of `measure`, and starts again if it is lost."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        with mock.patch.dict(os.environ, self._environment):
            self._process.start()
        theirs.close()

    def ask(self, function: str, *arguments: object) -> Any:
        """Return what `function` returns, or a dict that says why it "failed" and whether it "crashed"."""
        if self._pipe.closed:
            self._start()
        try:
            self._pipe.send((function, arguments))
            reply = self._pipe.recv() if self._pipe.poll(_PATIENCE) else _crash(f"no answer in {_PATIENCE} s")
        except (EOFError, OSError):
            reply = _crash("its process died")
        if isinstance(reply, dict) and reply.get("crashed"):
            self.close()
        return reply

    def close(self) -> None:
        """End the process."""
        self._pipe.close()
        self._process.kill()
        self._process.join()


class Workers:
    """The workers that are running, by contender and thread count."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, int | None], Worker] = {}

    def of(self, contender: str, threads: int | None = None) -> Worker:
        """Return a contender's worker, starting it if need be."""
        key = ("QDP" if contender in _WITH_QDP else contender, threads)
        if key not in self._running:
            counts = dict.fromkeys(THREAD_COUNTS, str(threads)) if threads else {}
            self._running[key] = Worker(_ENVIRONMENTS.get(contender, {}) | counts)
        return self._running[key]

    def prepare(self, needed: set[tuple[str, int | None]]) -> None:
        """Start these workers together and wait for them, so that none is loading while another is timed."""
        for worker in {self.of(*key) for key in needed}:
            worker.ask("can_go_on")

    def close(self) -> None:
        """End them all."""
        for worker in self._running.values():
            worker.close()


def _crash(reason: str) -> dict[str, object]:
    return {"failed": reason, "crashed": True}


def _serve(pipe: Connection) -> None:
    import measure

    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            reply = getattr(measure, function)(*arguments)
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            reply = {"failed": reason} if measure.can_go_on() else _crash(reason)
        pipe.send(reply)
