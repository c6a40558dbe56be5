"""Where a loader's rows come from."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import to_host, to_numpy
from qumat_qdp._arrays.sizes import check_room, with_row_axis
from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from qumat_qdp import _native
    from qumat_qdp._files.read import PathLike


@dataclass(frozen=True, eq=False)
class ArrayRows:
    """Host rows and their labels."""

    features: NDArray[Any]
    labels: NDArray[Any] | None = None

    @classmethod
    def of(cls, x: Any, labels: Any = None) -> "ArrayRows":
        """View or copy any arrays on the host, or say why they cannot be a source."""
        features = to_numpy(x)
        if not features.size:
            raise InvalidInputError(f"the data is empty: its shape is {features.shape}")
        if labels is None:
            return cls(features)
        labels = np.asarray(to_host(labels))
        if labels.shape[:1] != features.shape[:1]:
            raise InvalidInputError(f"there are {len(features)} rows, but the labels have the shape {labels.shape}")
        check_room(labels[:1].nbytes)
        return cls(with_row_axis(features, True), labels)

    def by_rows(self, takes_column: bool) -> "ArrayRows":
        """Return these rows with an axis that counts them."""
        return ArrayRows(with_row_axis(self.features, takes_column), self.labels)


class FileRows:
    """A file, which is opened at once and read when its rows are first needed. It pickles as its path."""

    def __init__(self, path: "PathLike", streaming: bool, options: dict[str, Any], null_handling: str) -> None:
        from qumat_qdp._files.read import location

        where = location(path)
        self._path = where if "://" in where or not where else os.path.join(os.getcwd(), where)
        self._streaming, self._options = streaming, options
        # The file or its rows, by the null handling that they were read with, which a loader may be told later.
        self._kept: dict[str, _native.FileSource | ArrayRows] = {}
        self._opened(null_handling)

    def _opened(self, null_handling: str) -> "_native.FileSource | ArrayRows":
        from qumat_qdp._files.read import is_torch_file, open_file, read

        if (kept := self._kept.get(null_handling)) is None:
            if is_torch_file(self._path):
                table = read(self._path, null_handling=null_handling, **self._options)
                kept = ArrayRows.of(table.features, table.labels)
            else:
                kept = open_file(self._path, null_handling=null_handling, **self._options)
            self._kept = {null_handling: kept}
        return kept

    def loaded(self, null_handling: str) -> ArrayRows:
        """Return all the rows, in memory."""
        from qumat_qdp._files.read import read_source

        if not isinstance(kept := self._opened(null_handling), ArrayRows):
            table = read_source(kept, self._path)
            kept = self._kept[null_handling] = ArrayRows.of(table.features, table.labels)
        return kept

    def rows(self, null_handling: str, takes_column: bool) -> "_native.FileSource | ArrayRows":
        """Return the file if it is to be streamed and can be, and else its rows."""
        kept = self._opened(null_handling)
        if self._streaming and not isinstance(kept, ArrayRows) and (takes_column or not kept.is_one_dimensional):
            return kept
        return self.loaded(null_handling).by_rows(takes_column)

    def count(self, null_handling: str, takes_column: bool) -> int:
        """Return the number of rows, if possible without reading them."""
        kept = self._opened(null_handling)
        if not isinstance(kept, ArrayRows) and (takes_column or not kept.is_one_dimensional):
            return kept.shape[0]
        return len(self.loaded(null_handling).by_rows(takes_column).features)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}
