"""A value that a process shares with its DataLoader workers, which have only a copy of all else."""

import contextlib
import fcntl
import multiprocessing.context
import multiprocessing.reduction
import os
import pickle
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")

# A file's lock keeps out other processes, but not other threads.
_thread_lock = threading.Lock()
_shared_on_fork: "weakref.WeakSet[Shared[Any]]" = weakref.WeakSet()


def worker_info() -> Any:
    """Return what torch knows of this DataLoader worker, or None if this is none. torch is not imported."""
    return getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)()


def is_worker_restarting() -> bool:
    """Return whether a persistent worker is setting up its next pass. torch shows that only in the worker's loop."""
    loops = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "_worker_loop")
    return any(type(value).__name__ == "_ResumeIteration" for loop in loops for value in loop.f_locals.values())


def is_spawning() -> bool:
    """Return whether the pickle that is being made is for a process that is being started."""
    return multiprocessing.context.get_spawning_popen() is not None


class Shared(Generic[_T]):
    """Holds a mutable value, which moves to a nameless file when a child process starts.

    A child that is no DataLoader worker, such as a rank, goes on with a value of its own, and shares that with its
    workers. So the file has a value for each such process. Only a process that is being started may get a pickle.
    """

    def __init__(self, value: _T) -> None:
        self._value = value
        self._file: int | None = None

    def share_on_fork(self) -> None:
        """Let the workers that are forked from now on share the value. It then takes a file descriptor."""
        with _thread_lock:
            _shared_on_fork.add(self)

    @contextlib.contextmanager
    def locked(self) -> Iterator[_T]:
        """Give the value to read or change, while no other thread or process can."""
        with _thread_lock:
            if self._file is None:
                yield self._value
            else:
                with self._from_file(self._file):
                    yield self._value

    @contextlib.contextmanager
    def _from_file(self, file: int) -> Iterator[None]:
        parent = multiprocessing.parent_process()
        owner = parent.pid if parent and worker_info() else os.getpid()
        fcntl.lockf(file, fcntl.LOCK_EX)
        try:
            size = os.fstat(file).st_size
            values = pickle.loads(os.pread(file, size, 0)) if size else {}
            self._value = values.setdefault(owner, self._value)
            yield
            os.pwrite(file, pickle.dumps(values), 0)
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN)

    def _file_for_a_child(self) -> int:
        if self._file is None:
            with tempfile.TemporaryFile() as file:
                self._hold(os.dup(file.fileno()))
        assert self._file is not None
        # The child starts from the latest value, which a worker may have written.
        with self._from_file(self._file):
            return self._file

    def _hold(self, file: int) -> None:
        self._file = file
        weakref.finalize(self, os.close, file).atexit = False

    def __getstate__(self) -> tuple[Any, _T]:
        multiprocessing.context.assert_spawning(self)
        with _thread_lock:
            return multiprocessing.reduction.DupFd(self._file_for_a_child()), self._value

    def __setstate__(self, state: tuple[Any, _T]) -> None:
        self._hold(state[0].detach())
        self._value = state[1]


def _before_fork() -> None:
    _thread_lock.acquire()
    for shared in _shared_on_fork:
        shared._file_for_a_child()


os.register_at_fork(before=_before_fork, after_in_parent=_thread_lock.release, after_in_child=_thread_lock.release)
