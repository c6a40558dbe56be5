"""A loader as a torch dataset."""

import contextlib
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from qumat_qdp._loader.settings import Settings

if TYPE_CHECKING:
    from qumat_qdp._loader.loader import QuantumDataLoader


class StateDataset(IterableDataset[Any]):
    """A loader's batches as torch tensors, sharded by `torch.distributed` rank and DataLoader worker."""

    def __init__(self, loader: "QuantumDataLoader") -> None:
        self._loader = loader
        # What a spawned worker goes by, as it is in no process group.
        self._parent_shard: tuple[int, int] | None = None
        # A persistent worker has a copy of the loader, which `set_epoch` would not reach otherwise.
        # A tensor that is made in inference mode could not be changed outside it.
        with torch.inference_mode(False):
            shared = torch.as_tensor(loader._epoch, device="cpu")
            loader._epoch = shared.share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next epoch, as the loader's `set_epoch` does."""
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """Return the number of batches in this rank's epoch, over all its workers."""
        return self._loader._length(self._settings())

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        worker = (0, 1) if info is None else (info.id, info.num_workers)
        return _as_tensors(self._loader._start(replace(self._settings(), worker=worker)), info is not None)

    def _settings(self) -> Settings:
        settings = self._loader._settings
        return replace(settings, shard=settings.shard or self._process_shard())

    def _process_shard(self) -> tuple[int, int] | None:
        in_group = dist.is_available() and dist.is_initialized()
        return (dist.get_rank(), dist.get_world_size()) if in_group else self._parent_shard

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_parent_shard": self._process_shard()}


def _as_tensors(batches: Generator[Any], in_worker: bool) -> Iterator[Any]:
    def convert(batch: Any) -> Any:
        states, labels = batch if type(batch) is tuple else (batch, None)
        if not isinstance(states, torch.Tensor):
            states = states.to_torch()
            if in_worker and states.is_cuda:
                # torch can send another process only GPU memory that it allocated itself.
                states = states.clone()
        if labels is None:
            return states
        if labels.dtype.kind not in "biufc":
            return states, labels.tolist()
        in_native_order = labels.astype(labels.dtype.newbyteorder("="), copy=False)
        return states, torch.from_numpy(in_native_order).to(states.device, non_blocking=True)

    with contextlib.closing(batches):
        yield from map(convert, batches)
