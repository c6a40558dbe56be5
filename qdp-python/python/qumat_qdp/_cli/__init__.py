"""The `qdp` command: how it starts, stops and fails."""

import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence

from qumat_qdp._cli.commands import app
from qumat_qdp._cli.messages import Console, in_flags
from qumat_qdp._errors import InvalidInputError, QdpError, printable

_BAD_INPUT = (InvalidInputError, FileNotFoundError, NotADirectoryError, PermissionError)
# Signals that do not end a process, that no handler can catch, or that a faulty instruction would raise for ever.
_OTHER_SIGNALS = "CHLD CONT INFO TSTP TTIN TTOU URG WINCH KILL STOP BUS FPE ILL SEGV"
_STOPS = signal.valid_signals() - {getattr(signal, f"SIG{name}", None) for name in _OTHER_SIGNALS.split()}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    # An output file would take a closed standard descriptor, and with it whatever a library prints.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    with contextlib.redirect_stdout(Console(sys.stdout)), contextlib.redirect_stderr(Console(sys.stderr)):
        return _run(list(sys.argv[1:] if arguments is None else arguments))


def _say(*parts: object) -> None:
    print("qdp:", *map(printable, "".join(map(in_flags, parts)).splitlines()), file=sys.stderr)


def _run(arguments: list[str]) -> int:
    try:
        with _unwinding_on_signals(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say("warning: ", message)
            return int(app(arguments or ["--help"], prog_name="qdp", standalone_mode=False) or 0)
    except (QdpError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename is not None:
            _say(f"{error.filename}: {error.strerror}")
        else:
            _say(error if str(error) else "out of memory")
        return 2 if isinstance(error, _BAD_INPUT) else 1
    except Exception as error:
        # Typer's usage errors have no public base class that all its versions share.
        if not hasattr(error, "format_message"):
            raise
        _say(error.format_message())
        return 2


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn each signal that would end the process into an exception, so that drafts are removed on the way out."""
    defaults = signal.SIG_DFL, signal.default_int_handler
    before = {number: handler for number in _STOPS if (handler := signal.getsignal(number)) in defaults}

    def stop(received: int, _frame: object) -> None:
        # A second signal must not cut the removal short.
        for number in before:
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + received)

    for number in before:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
