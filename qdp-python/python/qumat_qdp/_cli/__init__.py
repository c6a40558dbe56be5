"""The `qdp` command: how it starts, stops and fails."""

import contextlib
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence

from qumat_qdp._cli.commands import app
from qumat_qdp._errors import InvalidInputError, QdpError

_BAD_INPUT = (InvalidInputError, FileNotFoundError, NotADirectoryError, PermissionError)
_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# The library's remedies are arguments of Python functions, and here they are flags.
_AS_FLAGS = {
    r"\bnum_qubits=": "--qubits ",
    r"\bheader=True\b": "--header",
    r"\bheader=False\b": "--no-header",
    r"\bnormalize=True\b": "--normalize",
    r"\bnull_handling=": "--null-handling ",
    r"\bskip_rows=": "--skip-rows ",
    r"\b(backend|columns|decimal|delimiter|label)=": r"--\1 ",
    r"\bmax_memory\b": "--max-memory",
    r"\bpad_with\b": "--pad-with",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with _unwinding_on_signals(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")
            return int(app(arguments or ["--help"], prog_name="qdp", standalone_mode=False) or 0)
    except (QdpError, OSError, MemoryError) as error:
        names_a_file = isinstance(error, OSError) and error.filename is not None
        _say(f"{error.filename}: {error.strerror}" if names_a_file else str(error) or "out of memory")  # type: ignore[union-attr]
        return 2 if isinstance(error, _BAD_INPUT) else 1
    except Exception as error:
        # Typer's usage errors have no public base class that all its versions share.
        if not hasattr(error, "format_message"):
            raise
        _say(error.format_message())
        return 2


def _say(message: str) -> None:
    for argument, flag in _AS_FLAGS.items():
        message = re.sub(argument, flag, message)
    print("qdp:", *message.splitlines(), file=sys.stderr)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Make each signal to stop an exception, so that drafts are removed on the way out."""
    before = {number: signal.getsignal(number) for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN}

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
