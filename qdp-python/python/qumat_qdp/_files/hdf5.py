"""HDF5 files, which h5py decodes a chunk of rows at a time."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.host import readable_dtype
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._errors import InvalidInputError, Message, Option, QdpError, printable
from qumat_qdp._files.archives import check_lengths, decoding, feature_names, no_such_array, opening, path_or_content
from qumat_qdp._files.hdf5_handles import open_for_reading
from qumat_qdp._files.supplied import Supplier, chunk_rows
from qumat_qdp._files.table import ReadOptions

# The most that is decoded at once to get past the end of the file's own chunks.
_MOST_BAND_BYTES = 128 << 20
_MEASURED_LABELS = 256
# The attributes by which netCDF's CF conventions pack values, each with the value that changes nothing.
_PACKING = {"scale_factor": 1, "add_offset": 0}
_MISSING_MARKS = ("_FillValue", "missing_value")


def open_hdf5(path: str, options: ReadOptions) -> _native.FileSource:
    """Open the datasets that `options` choose, and decode no rows yet."""
    try:
        import h5py
    except ImportError:
        raise QdpError(f"{printable(path)}: HDF5 files need h5py: pip install 'quantum-data-plane[hdf5]'") from None
    # The threads that decode would wait for h5py's lock for ever.
    if h5py._objects.phil._is_owned():
        raise QdpError(f"{path}: QDP cannot read HDF5 from within a call of h5py, as visit is: collect the names first")
    with opening(path, options):
        return _Reader(h5py, path, options).supplier.as_file()


def _missing_marks(dataset: Any) -> NDArray[Any]:
    """Return the values that the dataset declares to be missing ones. NaN equals none, so it stays."""
    given = [np.ravel(dataset.attrs[key]) for key in _MISSING_MARKS if key in dataset.attrs]
    # netCDF marks them with a default that it writes in no attribute. It reserves no value of a byte.
    is_netcdf = "_NCProperties" in dataset.file.attrs
    if is_netcdf and dataset.dtype.itemsize > 1 and dataset.fillvalue:
        given.append(np.ravel(dataset.fillvalue))
    marks = np.array([mark for marks in given if marks.dtype.kind in "iuf" for mark in marks if not np.isnan(mark)])
    # A mark like 1e20 is often stored more precisely than the values.
    with np.errstate(over="ignore"):
        return marks.astype(dataset.dtype) if dataset.dtype.kind == "f" else marks


class _Reader:
    """The file is open only while a chunk is read, so it is not kept locked, and a forked child shares no handle."""

    def __init__(self, h5py: Any, path: str, options: ReadOptions) -> None:
        self._h5py, self._name, self._label = h5py, path, options.label
        self._fills_zero = options.null_handling == "fill_zero"
        with decoding("HDF5"):
            file = path_or_content(path)
            self._file = os.path.join(os.getcwd(), file) if isinstance(file, str) else file
            # Closing writes out what the program has pending in the same file, which is no later change.
            open_for_reading(h5py, self._file).close()
            self._stamp = self._current_stamp()
        with self._opened() as root:
            datasets = self._datasets(root)
            label = None if self._label is None else self._dataset(root, self._label, may_be_text=True)
            self._names = self._choose(root, datasets, label, options)
            features = [self._dataset(root, name, may_be_text=False) for name in self._names]
            used = {*features, label}
            self._skipped = [name for name, dataset in datasets.items() if dataset not in used]
            named = [*zip(self._names, features, strict=True), *([] if label is None else [(self._label, label)])]
            check_lengths([(name, dataset.shape[0]) for name, dataset in named])
            self._marks = {name: _missing_marks(dataset) for name, dataset in named if not self._is_text(dataset)}
            self._dtype = np.result_type(*(readable_dtype(dataset.dtype) for dataset in features))
            self._shape = features[0].shape[0], sum(math.prod(dataset.shape[1:]) for dataset in features)
            self._row_bytes = self._shape[1] * self._dtype.itemsize
            stored_rows = max(dataset.chunks[0] if dataset.chunks else 1 for dataset in features)
            self._band_rows = max(1, min(stored_rows, _MOST_BAND_BYTES // self._row_bytes))
            self._is_one_dimensional = len(named) == 1 and features[0].ndim == 1
            self._label_type = None if label is None else self._type_of_label(label)
            self._label_lengths = self._lengths(label) if label is not None and self._is_text(label) else []
        # The first row's number and the rows. A compressed chunk is decoded whole, so what is left of it is kept.
        self._band: tuple[int, NDArray[Any]] | None = None

    @property
    def supplier(self) -> Supplier:
        block_rows = max(1, chunk_rows(self._row_bytes) // self._band_rows) * self._band_rows
        described = self._names, self._skipped, self._is_one_dimensional, self._label_type, self._label_lengths
        return Supplier(self._name, self._shape, self._dtype.name, block_rows, self._take, *described)

    def _take(self, numbers: NDArray[np.intp]) -> tuple[NDArray[Any], NDArray[Any] | None]:
        start, stop = int(numbers[0]), int(numbers[-1]) + 1
        with self._opened() as root:
            band = self._band
            if band is None or not band[0] <= start < stop <= band[0] + len(band[1]):
                band = start, self._features(root, start, min(stop + -stop % self._band_rows, self._shape[0]))
            labels = None if self._label is None else self._labels(root, self._label, start, stop)
        first, rows = band
        self._band = band if stop < first + len(rows) else None
        return rows[start - first : stop - first], labels

    def _features(self, root: Any, start: int, stop: int) -> NDArray[Any]:
        check_room(2 * (stop - start) * self._row_bytes)
        parts = [self._numbers(root, name, start, stop).reshape(stop - start, -1) for name in self._names]
        return np.asarray(parts[0], self._dtype) if len(parts) == 1 else np.hstack(parts, dtype=self._dtype)

    def _numbers(self, root: Any, name: str, start: int, stop: int, is_label: bool = False) -> NDArray[Any]:
        values: NDArray[Any] = root[name][start:stop]
        if self._marks[name].size and (nulls := np.isin(values, self._marks[name])).any():
            if is_label or not self._fills_zero:
                fill = Message(Option("null_handling", "'fill_zero'"), " reads nulls as 0")
                null = f"row {start + np.nonzero(nulls)[0][0]}, array {name!r} is null, marked by {values[nulls][0]}: "
                raise InvalidInputError(Message(null, "every row needs a label" if is_label else fill))
            values[nulls] = 0
        return values

    def _labels(self, root: Any, name: str, start: int, stop: int) -> NDArray[Any]:
        if not self._is_text(dataset := root[name]):
            return np.asarray(self._numbers(root, name, start, stop, is_label=True), readable_dtype(dataset.dtype))
        try:
            return np.asarray(dataset.asstr("utf-8")[start:stop])
        except UnicodeDecodeError as error:
            raise InvalidInputError(f"the label {error.object!r:.60} is not UTF-8: save the labels as UTF-8") from None

    def _lengths(self, labels: Any) -> list[int]:
        """Return the bytes that some evenly spaced text labels take as they are read."""
        if labels.dtype.kind == "S":
            return [labels.dtype.itemsize]
        return [len(labels[row]) for row in range(0, len(labels), math.ceil(len(labels) / _MEASURED_LABELS))]

    def _type_of_label(self, dataset: Any) -> tuple[str, list[int]]:
        return "str" if self._is_text(dataset) else readable_dtype(dataset.dtype).name, list(dataset.shape[1:])

    def _is_text(self, dataset: Any) -> bool:
        return self._h5py.check_string_dtype(dataset.dtype) is not None

    def _datasets(self, root: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}

        def visit(name: str | bytes, item: Any) -> None:
            if isinstance(item, self._h5py.Dataset):
                # h5py gives a name that is not UTF-8 as bytes.
                found[name if isinstance(name, str) else name.decode(errors="replace")] = item

        root.visititems(visit)
        return found

    def _choose(self, root: Any, datasets: dict[str, Any], label: Any, options: ReadOptions) -> list[str]:
        if options.columns is None and any("pandas_type" in dataset.parent.attrs for dataset in datasets.values()):
            raise InvalidInputError("pandas wrote this file: load it with pandas.read_hdf, or save it with to_parquet")
        # An array that cannot be read is a candidate too, lest the labels beside it be taken for the features.
        candidates = [name for name, it in datasets.items() if it.shape and it != label and not self._is_text(it)]

        def visit(name: str, link: Any) -> None:
            if isinstance(link, self._h5py.ExternalLink):
                candidates.append(name)

        if options.columns is None:
            root.visititems_links(visit)
        return feature_names(options, candidates, list(datasets))

    def _dataset(self, root: Any, name: str, may_be_text: bool) -> Any:
        dataset = root.get(name) if name else None
        if not isinstance(dataset, self._h5py.Dataset):
            raise no_such_array(name, list(self._datasets(root)))
        # HDF5 reads zeros where such a file is missing, and a change to one would go unseen.
        if dataset.is_virtual or dataset.external or dataset.file != root:
            raise InvalidInputError(f"array {name!r} keeps its values in other files: read those, or copy it into one")
        if not dataset.shape or not all(dataset.shape):
            raise InvalidInputError(f"there are no rows in array {name!r}, whose shape is {dataset.shape}")
        if self._is_text(dataset):
            if not may_be_text or dataset.ndim > 1:
                raise InvalidInputError(f"array {name!r} holds {'a table of ' * may_be_text}text, not numbers")
        elif dataset.dtype.kind not in "biufc":
            held = "records with named fields" if dataset.dtype.names else "lists or other objects"
            raise InvalidInputError(f"array {name!r} holds {held}, not numbers")
        # Conventions differ on whether the offset comes before the scale.
        if packing := [key for key, neutral in _PACKING.items() if np.any(dataset.attrs.get(key, neutral) != neutral)]:
            raise InvalidInputError(
                f"array {name!r} is packed with {packing[0]}: unpack it, as xarray does, and save that"
            )
        properties = dataset.id.get_create_plist()
        for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
            if not self._h5py.h5z.filter_avail(code):
                raise InvalidInputError(f"array {name!r} needs the HDF5 filter {code}: import hdf5plugin first")
        return dataset

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        with decoding("HDF5"):
            try:
                with open_for_reading(self._h5py, self._file) as root:
                    yield root
            finally:
                if self._current_stamp() != self._stamp:
                    raise InvalidInputError("the file has changed since it was opened")

    def _current_stamp(self) -> tuple[int, ...]:
        if not isinstance(self._file, str):
            return ()
        # Mounted buckets and FAT drives renumber files, so the inode is left out.
        status = os.stat(self._file)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
