"""What a loader has been told, and the checks of it that need no native module."""

import importlib
from dataclasses import dataclass

from qumat_qdp._encodings import EncodingMethod, spec_of
from qumat_qdp._errors import InvalidInputError


@dataclass(frozen=True)
class Settings:
    """All but the source. The native module reads the fields of the core's `PipelineConfig` by name."""

    device_id: int = 0
    device: str = "auto"
    backend: str = "rust"
    precision: str = "float32"
    null_handling: str = "reject"
    num_qubits: int = 16
    encoding_method: EncodingMethod = "amplitude"
    batch_size: int = 64
    total_batches: int | None = None
    drop_last: bool = False
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    shard: tuple[int, int] | None = None
    worker: tuple[int, int] = (0, 1)
    prefetch_depth: int = 0

    @property
    def takes_column(self) -> bool:
        """Whether a 1-D array holds a value for each row. Otherwise it is one row."""
        return spec_of(self.encoding_method) == "basis"

    @property
    def synthetic_rows(self) -> int:
        """How many rows the synthetic source has."""
        return (self.total_batches or 100) * self.batch_size

    def share(self, source_rows: int) -> tuple[range, int]:
        """Return this rank's positions in the epoch's order, and how many batches they make."""
        rank, ranks = self.shard or (0, 1)
        rows = source_rows if self.total_batches is None else min(source_rows, self.total_batches * self.batch_size)
        if self.drop_last:
            rows -= rows % (ranks * self.batch_size)
        num_batches, (least, extra) = -(-rows // (ranks * self.batch_size)), divmod(rows, ranks)
        if least < num_batches:
            raise InvalidInputError(
                f"{rows} rows in batches of {self.batch_size} cannot give {ranks} ranks equal numbers of batches: "
                "use drop_last, a larger batch size or fewer ranks"
            )
        start = rank * least + min(rank, extra)
        return range(start, start + least + (rank < extra)), num_batches


def native_failure() -> ImportError | None:
    """Return why the native module cannot load, or None if it can."""
    try:
        importlib.import_module("qumat_qdp._native")
    except ImportError as error:
        return error
    return None
