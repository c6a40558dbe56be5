"""What the command prints. Where the library names an option, the command names its flag."""

import errno
import io
import os
from typing import Any, TextIO

from qumat_qdp._errors import Message, Option


def in_flags(message: object) -> str:
    """Return the text of an error or warning, with a flag for each option in it."""
    return "".join(_flag(part) if isinstance(part, Option) else part for part in Message(message).parts)


def _flag(option: Option) -> str:
    name = "qubits" if option.name == "num_qubits" else option.name.replace("_", "-")
    if option.value == "False":
        return f"--no-{name}"
    return f"--{name}" if option.value in ("", "True", "[...]") else f"--{name} {option.value}"


class Console:
    """Standard output or error. A stream that is closed, or that nobody reads, does not fail the work."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()

    def write(self, text: str) -> int:
        """Write at once, with escapes for what the stream's encoding lacks."""
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except OSError as error:
            # Python would otherwise fail again as it exits, on what is left in the buffer.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if error.errno not in (errno.EPIPE, errno.EBADF, errno.EIO):
                raise
        return len(text)

    def flush(self) -> None:
        """Do nothing, as `write` leaves nothing to flush."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
