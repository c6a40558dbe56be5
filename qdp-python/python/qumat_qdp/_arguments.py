"""One check for each kind of argument. None needs the native module."""

import operator
import os
import sys
from typing import Any

from qumat_qdp._errors import InvalidInputError

_PRECISION_ALIASES = {"f32": "float32", "float": "float32", "f64": "float64", "double": "float64"}

# The core's limits. The first is for a state, or for a part of a circuit that is simulated as one.
MAX_QUBITS = 30
MAX_CIRCUIT_QUBITS = 1 << 16
_MOST_DRAWS = 2**32 - 1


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
    """Return `value` as a state's number of qubits, or refuse it."""
    return whole_number("num_qubits", value, 1, MAX_QUBITS)


def circuit_qubit_count(value: Any) -> int:
    """Return `value` as a circuit's number of qubits, or refuse it."""
    return whole_number("num_qubits", value, 1, MAX_CIRCUIT_QUBITS)


def draw_count(name: str, value: Any) -> int:
    """Return `value` as a number of shots or trajectories, or refuse it."""
    return whole_number(name, value, 1, _MOST_DRAWS)


def chosen_seed(value: Any) -> int:
    """Return `value` as a seed of 64 bits, or refuse it. None gives a fresh one."""
    return int.from_bytes(os.urandom(8)) if value is None else whole_number("seed", value, 0, 2**64 - 1)


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool, or refuse it by the argument's `name`."""
    if value not in (True, False):
        raise InvalidInputError(f"{name} takes True or False, got {value!r}")
    return bool(value)


def one_of(name: str, value: Any, *choices: str) -> str:
    """Return `value` in lower case, or refuse it by the argument's `name`."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise InvalidInputError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
    return value.lower()


def precision_name(value: Any, name: str = "precision") -> str:
    """Return "float32" or "float64" for any of their spellings, or refuse `value` by the argument's `name`."""
    text = str(value)
    if text in ("float32", "float64"):
        return text
    return one_of(name, _PRECISION_ALIASES.get(text.lower(), text), "float32", "float64")


def backend_name(value: Any, name: str = "backend") -> str:
    """Return "auto", "cuda" or "cpu", or refuse `value` by the argument's `name`."""
    return one_of(name, str(value), "auto", "cuda", "cpu")
