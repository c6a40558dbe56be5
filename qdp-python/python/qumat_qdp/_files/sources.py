"""Where a loader's rows come from."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import to_host, to_rows
from qumat_qdp._arrays.sizes import with_row_axis
from qumat_qdp._arrays.sparse import SparseRows
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._files.table import PathLike, ReadOptions, Table, location

if TYPE_CHECKING:
    from qumat_qdp import _native

# Rows in memory, or a file to stream them from.
Rows: TypeAlias = "ArrayRows | _native.FileSource"


@dataclass(frozen=True, eq=False)
class ArrayRows:
    """Host rows and their labels."""

    features: NDArray[Any] | SparseRows
    labels: NDArray[Any] | None = None

    @classmethod
    def of(cls, x: Any, labels: Any = None) -> "ArrayRows":
        """View or copy any arrays on the host, or say why they cannot be a source."""
        features = to_rows(x)
        if not math.prod(features.shape):
            raise InvalidInputError(f"the data is empty: its shape is {features.shape}")
        if labels is None:
            return cls(features)
        labels = np.asarray(to_host(labels))
        if labels.shape[:1] != features.shape[:1]:
            raise InvalidInputError(f"there are {len(features)} rows, but the labels have the shape {labels.shape}")
        return cls(with_row_axis(features, True), labels)

    def __getstate__(self) -> dict[str, Any]:
        features = self.features
        return {"features": features.matrix if isinstance(features, SparseRows) else features, "labels": self.labels}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, features=to_rows(state["features"]))


def open_rows(path: PathLike, **options: Any) -> Rows:
    """Open a file with the options of `read`. It is read whole only if it cannot be streamed."""
    from qumat_qdp._files.reading import open_file

    return as_rows(open_file(path, ReadOptions(**options)))


def as_rows(file: "_native.FileSource | Table | SparseRows") -> Rows:
    """Return what `open_file` gave as a source of rows."""
    if isinstance(file, SparseRows):
        return ArrayRows(file)
    return ArrayRows.of(file.features, file.labels) if isinstance(file, Table) else file


def in_memory(rows: Rows, path: str) -> ArrayRows:
    """Return all the rows of the file at `path`."""
    from qumat_qdp._files.reading import read_source

    if isinstance(rows, ArrayRows):
        return rows
    table = read_source(rows, path)
    return ArrayRows(table.features, table.labels)


def native_rows(rows: "Rows | None", in_any_order: bool = False) -> object:
    """Return rows as the native module takes them. Only its pipeline takes a sparse matrix `in_any_order`."""
    features = rows.features if isinstance(rows, ArrayRows) else rows
    if not isinstance(features, SparseRows):
        return features
    from qumat_qdp._files.supplied import Supplier

    supplier = Supplier.of_sparse(features)
    return supplier if in_any_order else supplier.as_file()


class FileRows:
    """A file, which is opened at once and read when its rows are first needed. It pickles as its path."""

    def __init__(self, path: PathLike, streaming: bool, options: dict[str, Any], null_handling: str) -> None:
        where = location(path)
        self._path = where if "://" in where or not where else os.path.join(os.getcwd(), where)
        self._streaming, self._options = streaming, options
        # The file or its rows, by the null handling that they were read with, which a loader may be told later.
        self._kept: dict[str, Rows] = {}
        self.rows(null_handling, read=False)

    @property
    def is_open(self) -> bool:
        """False for a copy that has not yet been used."""
        return bool(self._kept)

    def rows(self, null_handling: str, read: bool) -> Rows:
        """Return the file, or its rows if they have been read. `read` reads them, unless they are to be streamed."""
        if (kept := self._kept.get(null_handling)) is None:
            kept = open_rows(self._path, null_handling=null_handling, **self._options)
        if read and not self._streaming:
            kept = in_memory(kept, self._path)
        self._kept = {null_handling: kept}
        return kept

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
