"""The package's exceptions, and messages that keep the options and inputs which they name as data."""

import re
from typing import NamedTuple, Self


class QdpError(RuntimeError):
    """The base of QDP's errors."""

    __module__ = "qumat_qdp"


class InvalidInputError(QdpError, ValueError):
    """An argument, a value or a file's content is not acceptable."""

    __module__ = "qumat_qdp"


class OutOfMemoryError(QdpError, MemoryError):
    """Host or GPU memory cannot hold what was asked for."""

    __module__ = "qumat_qdp"


class Option(NamedTuple):
    """An option that a message names, with a value as Python writes it. The `qdp` command shows it as a flag."""

    name: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.name}={self.value}" if self.value else self.name


class InputName(str):
    """The file or argument that a message is about."""


class Message(str):
    """Text that keeps its parts. An exception or another message among them gives its own."""

    parts: list[str | Option]

    def __new__(cls, *parts: object) -> Self:
        flat: list[str | Option] = []
        for part in parts:
            if isinstance(part, Exception) and part.args and isinstance(part.args[0], Message):
                part = part.args[0]
            flat += part.parts if isinstance(part, Message) else [part if isinstance(part, str | Option) else str(part)]
        message = super().__new__(cls, "".join(map(str, flat)))
        message.parts = flat
        return message

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def printable(text: str) -> str:
    """Return text with its control characters escaped, so that a name from a file cannot steer a terminal."""
    return re.sub("[\x00-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def from_core(pieces: list[str]) -> Message:
    """Return a message of the native module, which comes as text, then a kind, a name and more text for each name."""
    parts: list[object] = [pieces[0]]
    for kind, name, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=False):
        parts += [Option(*name.split("=", 1)) if kind == "option" else InputName(name), text]
    return Message(*parts)


class naming:
    """Start a message about bad input with the input's name, unless it has one. A generator would take longer."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InvalidInputError) and not any(
            isinstance(part, InputName) for part in Message(error).parts
        ):
            raise InvalidInputError(Message(InputName(printable(self._name)), ": ", error)) from error.__cause__
