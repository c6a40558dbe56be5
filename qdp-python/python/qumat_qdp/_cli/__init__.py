"""The `qdp` command: how it starts, stops and fails."""

import contextlib
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence

from qumat_qdp._cli.commands import app
from qumat_qdp._cli.messages import in_flags
from qumat_qdp._errors import InvalidInputError, QdpError

_BAD_INPUT = (InvalidInputError, FileNotFoundError, NotADirectoryError, PermissionError)
_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)

    def say(message: str) -> None:
        print("qdp:", *in_flags(message, arguments).splitlines(), file=sys.stderr)

    try:
        with _unwinding_on_signals(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            return int(app(arguments or ["--help"], prog_name="qdp", standalone_mode=False) or 0)
    except (QdpError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename is not None:
            say(f"{error.filename}: {error.strerror}")
        else:
            say(str(error) or "out of memory")
        return 2 if isinstance(error, _BAD_INPUT) else 1
    except Exception as error:
        # Typer's usage errors have no public base class that all its versions share.
        if not hasattr(error, "format_message"):
            raise
        say(error.format_message())
        return 2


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
