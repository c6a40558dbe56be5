"""Times the loader, from new host rows to finished states."""

import collections
import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from qumat_qdp._arguments import whole_number
from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._encodings import EncodingMethod
from qumat_qdp._loader.loader import QuantumDataLoader
from qumat_qdp._pickles import Versioned, public


@public
@dataclass(frozen=True)
class ThroughputResult(Versioned):
    """How long an epoch took, and the states that it made in a second."""

    duration_sec: float
    vectors_per_sec: float


@public
@dataclass(frozen=True)
class LatencyResult(Versioned):
    """How long an epoch took when each batch was waited for, and the mean time for one state."""

    duration_sec: float
    latency_ms_per_vector: float


@public
class QdpBenchmark(Versioned):
    """Times one epoch of a `QuantumDataLoader` on synthetic rows, whose defaults it has.

    The clock starts before the epoch's first row is made, and stops when its last state is finished.

    Args:
        device_id: The GPU's ordinal.
    """

    def __init__(self, device_id: int = 0) -> None:
        self._loader = QuantumDataLoader(device_id)
        self._warmup = 0

    def qubits(self, n: int | None) -> Self:
        """Set the number of qubits. None is that of a circuit, and else 16."""
        self._loader.qubits(n)
        return self

    def encoding(self, method: EncodingMethod) -> Self:
        """Set the encoding's name, a feature map or a circuit."""
        self._loader.encoding(method)
        return self

    def batches(self, total: int, size: int = 64) -> Self:
        """Set how many batches are timed, and the rows in each."""
        self._loader.batches(total, size)
        return self

    def warmup(self, n: int) -> Self:
        """Set how many batches run first, untimed, in an epoch of their own."""
        self._warmup = whole_number("warmup", n, 0)
        return self

    def prefetch(self, n: int) -> Self:
        """Set the prefetch depth; 0 chooses it."""
        self._loader.prefetch(n)
        return self

    def dtype(self, name: str) -> Self:
        """Set the precision of the states: "float32" or "float64"."""
        self._loader.dtype(name)
        return self

    def device(self, name: str) -> Self:
        """Set where the states are made: "auto", "cuda" or "cpu"."""
        self._loader.device(name)
        return self

    def backend(self, name: str) -> Self:
        """Choose "rust", "pytorch" or "auto"."""
        self._loader.backend(name)
        return self

    def run_throughput(self) -> ThroughputResult:
        """Time an epoch in which the host runs ahead of the GPU, as it does in training."""
        duration, vectors = self._time(wait_for_each=False)
        return ThroughputResult(duration, vectors / duration)

    def run_latency(self) -> LatencyResult:
        """Time an epoch in which each batch is finished before the next is asked for."""
        duration, vectors = self._time(wait_for_each=True)
        return LatencyResult(duration, 1000 * duration / vectors)

    def _time(self, wait_for_each: bool) -> tuple[float, int]:
        if self._warmup:
            _run(itertools.islice(itertools.chain.from_iterable(itertools.repeat(self._loader)), self._warmup), False)
        start = time.perf_counter()
        _run(self._loader, wait_for_each)
        return time.perf_counter() - start, len(self._loader) * self._loader._settings.batch_size


def _run(batches: Iterable[Any], wait_for_each: bool) -> None:
    # Batches are encoded in order on one stream, so all are finished when the last is.
    for states in batches if wait_for_each else collections.deque(batches, maxlen=1):
        if not is_torch_tensor(states):
            from qumat_qdp._native import wait_until_written

            wait_until_written(states)
        elif states.is_cuda:
            import torch

            torch.cuda.synchronize(states.device)
