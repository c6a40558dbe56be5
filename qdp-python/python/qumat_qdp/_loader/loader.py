"""The loader: a source of rows in, one epoch's batches of states out."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from qumat_qdp._arguments import backend_name, flag, one_of, precision_name, qubit_count, whole_number
from qumat_qdp._arrays.labels import to_labels
from qumat_qdp._arrays.tensors import import_torch
from qumat_qdp._encodings import CircuitBase, EncodingMethod, qubits_and_method, spec_of
from qumat_qdp._files.sources import ArrayRows, FileRows
from qumat_qdp._loader.epochs import Epochs
from qumat_qdp._loader.numbering import Numbering
from qumat_qdp._loader.settings import Settings, native_failure
from qumat_qdp._pickles import public

if TYPE_CHECKING:
    from qumat_qdp._loader.dataset import StateDataset


@public
class QuantumDataLoader(Epochs):
    """Yields batches of states, while threads prepare the rows of the batches to come.

    A batch is a `QuantumTensor`, or `(states, labels)` where the source has labels. Each iteration is one epoch, in
    which every row comes once. The methods that set something change this loader and return it, in any order; an
    epoch that has begun is not affected.

    Args:
        device_id: The GPU's ordinal.
        num_qubits: From 1 to 30. None is that of a circuit, and else 16.
        batch_size: Rows in a full batch.
        total_batches: Caps an epoch. None is every row, or 100 batches of synthetic ones.
        encoding_method: An encoding's name, a feature map, or a circuit without unbound weights.
        seed: Decides the shuffled order and the synthetic rows. None is 0, so that ranks agree.
    """

    # A loader that was pickled without this attribute keeps its number.
    _qubits_follow_encoding = False

    def __init__(
        self,
        device_id: int = 0,
        num_qubits: int | None = None,
        batch_size: int = 64,
        total_batches: int | None = None,
        encoding_method: EncodingMethod = "amplitude",
        seed: int | None = None,
    ) -> None:
        self._settings = Settings(device_id=whole_number("device_id", device_id, 0))
        self._source, self._numbering = None, Numbering()
        self.qubits(num_qubits).batches(total_batches, batch_size).encoding(encoding_method).seed(seed)
        qubits_and_method(self._settings.num_qubits, encoding_method)

    def _set(self, **changes: Any) -> Self:
        self._settings = replace(self._settings, **changes)
        return self

    def qubits(self, n: int | None) -> Self:
        """Set the number of qubits, from 1 to 30. None is that of a circuit, and else 16."""
        self._set(num_qubits=_default_qubits(self._settings.encoding_method) if n is None else qubit_count(n))
        self._qubits_follow_encoding = n is None
        return self

    def encoding(self, method: EncodingMethod) -> Self:
        """Set the encoding: "amplitude", "angle", "basis", "phase", "iqp", "iqp-z", a feature map or a circuit.

        Each epoch uses a circuit as it is when the epoch begins.
        """
        spec_of(method)
        self._set(encoding_method=method)
        return self.qubits(None) if self._qubits_follow_encoding else self

    def batches(self, total: int | None, size: int = 64) -> Self:
        """Set the batch size, and cap an epoch, over all ranks, at `total` batches' rows. None is every row."""
        total = None if total is None else whole_number("total_batches", total, 1)
        return self._set(total_batches=total, batch_size=whole_number("batch_size", size, 1))

    def seed(self, s: int | None = None) -> Self:
        """Set the seed of the shuffled orders and of synthetic rows, and count passes from 0 again. None is 0."""
        self._set(seed=0 if s is None else whole_number("seed", s, 0, 2**64 - 1))
        self._numbering.restart()
        return self

    def shuffle(self, enabled: bool = True) -> Self:
        """Give each pass another order, drawn from the seed and the epoch.

        A streamed file is shuffled by block and within a buffer.
        """
        if enabled := flag("shuffle", enabled):
            self._numbering.share_on_fork()
        return self._set(shuffle=enabled)

    def drop_last(self, enabled: bool = True) -> Self:
        """Leave out the rows that would make short batches."""
        return self._set(drop_last=flag("drop_last", enabled))

    def shard(self, rank: int, world_size: int) -> Self:
        """Take one of `world_size` shares of each epoch. All get as many batches, of which the last may be short."""
        world_size = whole_number("world_size", world_size, 1)
        return self._set(shard=(whole_number("rank", rank, 0, world_size - 1), world_size))

    def prefetch(self, depth: int) -> Self:
        """Set how many batches' rows are prepared ahead. 0 means 256 MiB of rows, but from 1 to 32 batches."""
        return self._set(prefetch_depth=whole_number("prefetch depth", depth, 0))

    def dtype(self, name: str) -> Self:
        """Set the precision of the states: "float32" for complex64, or "float64" for complex128."""
        return self._set(precision=precision_name(name, "dtype"))

    def device(self, name: str) -> Self:
        """Set where the states are made: "cuda", "cpu", or "auto" for CUDA where a GPU works."""
        return self._set(device=backend_name(name, "device"))

    def backend(self, name: str) -> Self:
        """Choose "rust", the default; "pytorch", for tensors from `torch_ref`; or "auto", to fall back to that."""
        return self._set(backend=one_of("backend", name, "rust", "pytorch", "auto"))

    def rows_only(self, enabled: bool = True) -> Self:
        """Yield the rows themselves, as torch tensors on the device, for a model that starts with a `QuantumLayer`.

        A batch has the shape (rows, width). Floats take the precision that `dtype` sets, and integers keep their type.
        """
        if enabled := flag("rows_only", enabled):
            import_torch("2.1", "rows_only")
        return self._set(rows_only=enabled)

    def null_handling(self, policy: str) -> Self:
        """Set what becomes of a file's missing features: "reject" raises, and "fill_zero" reads them as 0."""
        return self._set(null_handling=one_of("null_handling", policy, "reject", "fill_zero"))

    def source_synthetic(self, total_batches: int | None = None) -> Self:
        """Use random rows of the encoding's full width, which the seed decides. This is the default source.

        They are float32, or integers for basis states. An epoch has 100 batches unless a total is given.
        """
        if total_batches is not None:
            self.batches(total_batches, self._settings.batch_size)
        self._source, self._stands_for_stream = None, False
        return self

    def source_array(self, x: Any, labels: Any = None) -> Self:
        """Use the rows of an array, and a label for each if there are `labels`.

        A host array is read where it lies, so do not change it during an epoch. One on a GPU is copied to the host.
        A SciPy sparse matrix becomes dense a batch at a time, and has the same order as its dense array. Labels are
        refused if they are masked, require grad, or have the rows' pandas index in another order.
        """
        labels = None if labels is None else to_labels(labels, x)
        self._source, self._stands_for_stream = ArrayRows.of(x, labels), False
        return self

    def source_file(self, path: str | os.PathLike[str], streaming: bool = False, **read_options: Any) -> Self:
        """Use the rows of a file, folder or URL. It is opened now, so a bad path or option raises here.

        Args:
            path: Anything that `read` takes.
            streaming: Whether each epoch decodes the file anew in bounded memory. If not, it is read once and kept.
                A torch file is always loaded whole, and so is one of `scipy.sparse.save_npz`, which stays sparse.
            **read_options: The options of `read`, such as `label` and `columns`.
        """
        policy = read_options.pop("null_handling", self._settings.null_handling)
        if native_failure() is None:
            self._source = FileRows(path, flag("streaming", streaming), read_options, policy)
        else:
            from qumat_qdp._loader.fallback import read_plain_file

            self._source = read_plain_file(path, read_options)
            self._stands_for_stream = flag("streaming", streaming) and os.fspath(path).lower().endswith(".npy")
        return self.null_handling(policy)

    def as_torch_dataset(self) -> "StateDataset":
        """Return an `IterableDataset` of this loader's batches, as torch tensors on the states' device.

        It shards itself by `torch.distributed` rank, unless `shard` was called, and by DataLoader worker. Give it to
        a DataLoader with `batch_size=None`.
        """
        from qumat_qdp._loader.dataset import StateDataset

        if isinstance(self._source, FileRows) and self._source.is_open:
            # Forked workers then share the rows, and do not each read them in every epoch.
            self._rows()
        return StateDataset(self)


def _default_qubits(method: EncodingMethod) -> int:
    return method.num_qubits if isinstance(method, CircuitBase) else Settings.num_qubits
