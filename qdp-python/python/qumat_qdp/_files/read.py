"""Files as arrays."""

import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arguments import valid_text, whole_number
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError

PathLike = str | bytes | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Table:
    """A file's rows, as `read` returns them.

    Attributes:
        features: `(rows, width)` in the stored type. A stored 1-D array stays 1-D; bfloat16 becomes float32.
        labels: A label for each row, or None if no label was asked for. Text labels are `str` objects.
        columns: The names of the columns or arrays that the features came from.
    """

    features: NDArray[Any]
    labels: NDArray[Any] | None = None
    columns: list[str] = field(default_factory=list)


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


def is_torch_file(path: PathLike) -> bool:
    """Whether torch, not the native module, reads this file. Such a file is loaded whole, by `read`."""
    return location(path).lower().endswith((".pt", ".pth"))


def open_file(path: PathLike, **options: Any) -> _native.FileSource:
    """Open any file but torch's, with the options of `read`, and decode no rows yet."""
    return _native.FileSource(location(path), ReadOptions(**options))


def read(
    path: PathLike,
    *,
    columns: Iterable[str | int] | None = None,
    label: str | int | None = None,
    null_handling: str = "reject",
    delimiter: str | None = None,
    decimal: str = ".",
    skip_rows: int = 0,
    header: bool | None = None,
) -> Table:
    """Read a file, a folder of Parquet files, or an `s3://` or `gs://` URL into memory.

    The extension tells the format: Parquet, Arrow IPC, npy, npz, safetensors, CSV, TSV, TensorProto or torch's.

    Args:
        path: What to read.
        columns: The columns, or an archive's arrays, that make a row, in this order. By default the one list
            column if there is one, else every numeric column but the label and a stored pandas index.
        label: The column or array that holds the labels.
        null_handling: "reject" refuses a missing feature by row and column; "fill_zero" reads it as 0.
        delimiter: What parts the cells of a text file. By default a comma, or a tab for `.tsv`.
        decimal: The decimal mark of a text file, "." or ",".
        skip_rows: Lines to pass over at the top of a text file.
        header: Whether a text file's first row names the columns. By default its cells tell.

    Raises:
        FileNotFoundError: There is no such file.
        InvalidInputError: The file is damaged, ambiguous, or does not fit the options.
    """
    options = ReadOptions(columns, label, null_handling, delimiter, decimal, skip_rows, header)
    if is_torch_file(path):
        from qumat_qdp._files.torch_files import read_torch_file

        return read_torch_file(location(path), options)

    return read_source(_native.FileSource(location(path), options), location(path))


def read_source(source: _native.FileSource, name: str) -> Table:
    """Read all of an opened file, which messages call `name`."""
    rows, width = source.shape
    size = rows * width * _stored_type(source.dtype).itemsize
    try:
        data = np.empty(size, np.uint8)
    except (MemoryError, ValueError):
        message = f"{name}: {rows} rows of {width} values need {size} bytes: stream them with the loader"
        raise OutOfMemoryError(message) from None
    stored = source.read_all(data)
    features = _typed(data, source.dtype).reshape((rows,) if source.is_one_dimensional else (rows, width))
    return Table(features, label_array(stored, source.label_type), source.columns)


def label_array(stored: bytearray | list[str] | None, label_type: tuple[str, list[int]] | None) -> NDArray[Any] | None:
    """Return labels as the native module gives them, packed bytes or strings, as an array."""
    if stored is None or label_type is None:
        return None
    if isinstance(stored, list):
        return np.array(stored, dtype=object)
    return _typed(np.frombuffer(stored, np.uint8), label_type[0]).reshape(-1, *label_type[1])


def _stored_type(name: str) -> np.dtype[Any]:
    return np.dtype("uint16" if name == "bfloat16" else name)


def _typed(data: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    values: NDArray[Any] = data.view(_stored_type(dtype))
    # NumPy has no bfloat16, which is the upper half of a float32.
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else values
