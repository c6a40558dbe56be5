"""What `read` takes and what it returns. None of it needs the native module."""

import numbers
import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from qumat_qdp._arguments import valid_text, whole_number
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import Versioned, public

PathLike = str | bytes | os.PathLike[str]
_NAME_BYTES = 64  # A short string and its place in a list.


@public
@dataclass(frozen=True, eq=False)
class Table(Versioned):
    """A file's rows, as `read` returns them.

    Attributes:
        features: `(rows, width)` in the stored type. A stored 1-D array stays 1-D; bfloat16 becomes float32.
        labels: A label for each row, or None if no label was asked for. Text labels are `str` objects.
        columns: The names of the columns or arrays that the features came from.
        skipped: The names of the file's other columns or arrays, which are neither features nor the label.
    """

    features: NDArray[Any]
    labels: NDArray[Any] | None = None
    columns: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier pickles do not say what was skipped.
        super().__setstate__({"skipped": [], **state})


@dataclass
class ReadOptions:
    """The options of `read`, checked and in the form that the native module takes."""

    columns: Any = None
    label: Any = None
    null_handling: str = "reject"
    delimiter: str | None = None
    decimal: str = "."
    skip_rows: int = 0
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            check_room(operator.length_hint(self.columns) * _NAME_BYTES)
            several = isinstance(self.columns, Iterable) and not isinstance(self.columns, str | bytes)
            self.columns = [_name("columns", name) for name in (self.columns if several else [self.columns])]
        if self.label is not None:
            self.label = _name("label", self.label)
        if self.null_handling not in ("reject", "fill_zero"):
            raise InvalidInputError(f"unknown null_handling {self.null_handling!r}: use 'reject' or 'fill_zero'")
        if self.delimiter is not None:
            # A shell passes a tab as a backslash and a t.
            self.delimiter = _character("delimiter", "\t" if self.delimiter == "\\t" else self.delimiter)
        self.decimal = _character("decimal", self.decimal)
        self.skip_rows = whole_number("skip_rows", self.skip_rows, 0)
        if not (self.header is None or isinstance(self.header, bool)):
            raise InvalidInputError(f"header must be True, False or None, got {self.header!r}")


def _name(option: str, name: object) -> str:
    if isinstance(name, bool) or not isinstance(name, str | numbers.Integral):
        raise InvalidInputError(f"{option} takes names, got {name!r}")
    return valid_text(option, str(name))


def _character(option: str, value: object) -> str:
    if not (isinstance(value, str) and len(value) == 1 and value.isascii()):
        raise InvalidInputError(f"{option} must be one ASCII character, got {value!r}")
    return value


def location(path: PathLike) -> str:
    """Return a path or URL as the native module takes it."""
    try:
        text = os.path.expanduser(os.fsdecode(os.fsencode(path)))
    except (TypeError, ValueError):
        text = "\0"
    if "\0" in text:
        raise InvalidInputError(f"expected a path or URL, got {path!r:.100}")
    return text
