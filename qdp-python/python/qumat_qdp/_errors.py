"""The package's exceptions, and the checks of number and text arguments."""

import operator
import sys
from typing import Any


class QdpError(RuntimeError):
    """The base of QDP's errors."""

    __module__ = "qumat_qdp"


class InvalidInputError(QdpError, ValueError):
    """An argument, a value or a file's content is not acceptable."""

    __module__ = "qumat_qdp"


class OutOfMemoryError(QdpError, MemoryError):
    """Host or GPU memory cannot hold what was asked for."""

    __module__ = "qumat_qdp"


def whole_number(name: str, value: Any, least: int, most: int = sys.maxsize) -> int:
    """Return `value` as an int, or refuse it by the argument's `name`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or not least <= number <= most:
        too_large = number is not None and number > most
        bounds = f"of at least {least}" if most == sys.maxsize and not too_large else f"from {least} to {most}"
        raise InvalidInputError(f"{name} must be an integer {bounds}, got {value!r}")
    return number


def valid_text(name: str, value: str) -> str:
    """Return `value`, or refuse it by the argument's `name` if it has no UTF-8 form."""
    # Python leaves such surrogates where it meets bytes that it cannot decode, as in a command's arguments.
    if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
        raise InvalidInputError(f"{name} must be valid Unicode text, got {value!r}")
    return value


def qubit_count(value: Any) -> int:
    """Return `value` as a number of qubits, or refuse it."""
    return whole_number("num_qubits", value, 1, 30)
