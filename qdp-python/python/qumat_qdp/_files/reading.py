"""Files as arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._arrays.sparse import SparseRows
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError, printable
from qumat_qdp._files.archives import opening
from qumat_qdp._files.hdf5 import open_hdf5
from qumat_qdp._files.sparse_files import read_sparse_file
from qumat_qdp._files.table import PathLike, ReadOptions, Table, location
from qumat_qdp._files.torch_files import read_torch_file
from qumat_qdp._pickles import public


def open_file(path: PathLike, options: ReadOptions) -> _native.FileSource | Table | SparseRows:
    """Open a file and decode no rows yet. A torch file or a sparse matrix cannot be streamed, so it is read whole."""
    where = location(path)
    name = where.lower()
    if name.endswith((".pt", ".pth")):
        return read_torch_file(where, options)
    if name.endswith((".h5", ".hdf5", ".hdf")):
        return open_hdf5(where, options)
    try:
        return _native.FileSource(where, options)
    except InvalidInputError:
        # As an archive, a sparse matrix has several arrays that could be the features.
        matrix = read_sparse_file(where, options) if name.endswith(".npz") and options.columns is None else None
        if matrix is None:
            raise
    return matrix if isinstance(matrix, SparseRows) else Table(matrix)


@public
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

    The extension tells the format: Parquet, Arrow IPC, npy, npz, safetensors, HDF5, text, TensorProto or torch's.

    Args:
        path: What to read.
        columns: The columns, or an archive's arrays, that make a row, in this order. By default the one list
            column if there is one, else every numeric column but the label and a stored pandas index. A number
            that is no column's name is a position, and -1 is the last column.
        label: The column or array that holds the labels.
        null_handling: "reject" refuses a missing feature by row and column; "fill_zero" reads it as 0.
        delimiter: The character between a text file's cells. By default the first lines tell.
        decimal: The decimal mark of a text file, "." or ",". Commas are inferred where they have one meaning.
        skip_rows: Lines to skip at the top of a text file.
        header: Whether a text file's first row names the columns. By default its cells tell.

    Raises:
        FileNotFoundError: There is no such file.
        InvalidInputError: The file is damaged, ambiguous, or does not fit the options.
    """
    file = open_file(path, ReadOptions(columns, label, null_handling, delimiter, decimal, skip_rows, header))
    if isinstance(file, SparseRows):
        with opening(location(path), ReadOptions()):
            return Table(file[:])
    return file if isinstance(file, Table) else read_source(file, location(path))


def read_unless_sparse(path: PathLike) -> Table | SparseRows:
    """As `read` with no options, but a sparse matrix stays sparse."""
    file = open_file(path, ReadOptions())
    return read_source(file, location(path)) if isinstance(file, _native.FileSource) else file


def read_source(source: _native.FileSource, name: str) -> Table:
    """Read all of an opened file, which messages call `name`."""
    rows, width = source.shape
    size = rows * width * _stored_type(source.dtype).itemsize
    # Labels are copied as they are joined, and bfloat16 as it is widened.
    needed = size * (3 if source.dtype == "bfloat16" else 1) + 2 * source.all_label_bytes
    try:
        check_room(needed)
        data = np.empty(size, np.uint8)
    except MemoryError:
        message = f"{printable(name)}: {rows} rows of {width} values need {needed} bytes: stream them with the loader"
        raise OutOfMemoryError(message) from None
    stored = source.read_all(data)
    features = typed(data, source.dtype).reshape((rows,) if source.is_one_dimensional else (rows, width))
    return Table(features, label_array(stored, source.label_type), source.columns, source.skipped)


def label_array(stored: bytearray | list[str] | None, label_type: tuple[str, list[int]] | None) -> NDArray[Any] | None:
    """Return labels as the native module gives them, packed bytes or strings, as an array."""
    if stored is None or label_type is None:
        return None
    if isinstance(stored, list):
        return np.array(stored, dtype=object)
    return typed(stored, label_type[0]).reshape(-1, *label_type[1])


def _stored_type(name: str) -> np.dtype[Any]:
    return np.dtype("uint16" if name == "bfloat16" else name)


def typed(data: Any, dtype: str) -> NDArray[Any]:
    """Return packed bytes as values of a type that the native module names."""
    values = np.frombuffer(data, _stored_type(dtype))
    # NumPy has no bfloat16, which is the upper half of a float32.
    return np.left_shift(values, 16, dtype=np.uint32).view(np.float32) if dtype == "bfloat16" else values
