"""A loader as a torch dataset."""

import contextlib
import operator
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from qumat_qdp._loader.epochs import Epochs
from qumat_qdp._loader.progress import State
from qumat_qdp._loader.settings import Settings
from qumat_qdp._loader.shared import is_spawning
from qumat_qdp._pickles import Versioned


class StateDataset(Versioned, IterableDataset[Any]):
    """A loader's batches as torch tensors, sharded by `torch.distributed` rank and DataLoader worker."""

    def __init__(self, loader: Epochs) -> None:
        self._loader = loader
        # What a spawned worker goes by, as it is in no process group.
        self._parent_shard: tuple[int, int] | None = None

    def set_epoch(self, epoch: int) -> None:
        """As the loader's `set_epoch`. It reaches persistent workers."""
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """Return the number of batches in this rank's epoch, over all its workers."""
        return self._loader._length(self._settings())

    def __iter__(self) -> Iterator[Any]:
        settings = self._worker_settings()
        try:
            return _as_tensors(self._loader._start(settings), settings.in_worker)
        except Exception as error:
            if not settings.in_worker:
                raise
            # A persistent worker dies of an error here, but passes on one from a batch.
            return _raising(error)

    def state_dict(self) -> State:
        """As the loader's `state_dict`, for this rank and DataLoader worker."""
        return self._loader._state(self._worker_settings())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As the loader's `load_state_dict`, for this rank and DataLoader worker."""
        self._loader._load(state, self._worker_settings())

    def _worker_settings(self) -> Settings:
        settings, info = self._settings(), get_worker_info()
        return settings if info is None else replace(settings, worker=(info.id, info.num_workers), in_worker=True)

    def _settings(self) -> Settings:
        settings = self._loader._settings
        return replace(settings, shard=settings.shard or self._process_shard())

    def _process_shard(self) -> tuple[int, int] | None:
        in_group = dist.is_available() and dist.is_initialized()
        return (dist.get_rank(), dist.get_world_size()) if in_group else self._parent_shard

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**self.__getstate__(), "_parent_shard": None}
        if is_spawning() or get_worker_info():
            state["_spawning_shard"] = self._process_shard()
        return operator.methodcaller("as_torch_dataset"), (self._loader,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A stored dataset does not keep the rank that stored it, or it would give another program a part of its rows.
        self._parent_shard = vars(self).pop("_spawning_shard", None)


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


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
            # `tolist` would turn nanoseconds into plain integers.
            return states, list(labels) if labels.dtype.kind in "mM" else labels.tolist()
        in_native_order = labels.astype(labels.dtype.newbyteorder("="), copy=False)
        return states, torch.from_numpy(in_native_order).to(states.device, non_blocking=True)

    with contextlib.closing(batches):
        yield from map(convert, batches)
