"""How far an epoch has come, and the state from which another loader goes on with it."""

import contextlib
import inspect
import weakref
from collections.abc import Generator, Mapping
from typing import Any, TypeAlias

from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._loader.settings import Settings, Shape

# Raise this if a key changes its meaning, or the same keys come to give another order of rows.
STATE_VERSION = 1

State: TypeAlias = dict[str, int | str | None]

_REMEDIES = {
    "rank": "each rank loads the state that it saved",
    "num_workers": "each DataLoader worker has its own state, which torchdata's StatefulDataLoader saves and loads",
    "generator": "it was saved with QDP's native module and is loaded without it, or the other way round",
    "blocks": "the file was saved differently, so its shuffled order differs",
}


def state_between_epochs(settings: Settings, shape: Shape, generator: str) -> State:
    """Return a state that has no epoch under way. Its other keys are all that decides which rows make each batch."""
    (rank, world_size), (worker, num_workers) = settings.shard or (0, 1), settings.worker
    return {
        "version": STATE_VERSION,
        "epoch": settings.epoch,
        "batches_done": None,
        "source": shape.kind,
        "rows": shape.rows,
        "width": shape.width,
        "batch_size": settings.batch_size,
        "total_batches": settings.total_batches,
        "drop_last": settings.drop_last,
        "shuffle": settings.shuffle,
        "seed": settings.seed,
        "world_size": world_size,
        "rank": rank,
        "num_workers": num_workers if settings.in_worker else 0,
        "worker": worker,
        "generator": generator if settings.shuffle or shape.kind == "synthetic" else None,
        "blocks": f"{shape.shuffle_layout:x}" if settings.shuffle else None,
    }


def check_state(state: object, own: State) -> None:
    """Refuse a state unless its batches are those of the loader whose state is `own`."""
    if not isinstance(state, Mapping) or not isinstance(version := state.get("version"), int):
        raise InvalidInputError(f"expected what a QDP loader's state_dict() returned, got {state!r:.100}")
    if version > STATE_VERSION:
        raise QdpError(f"this loader state has version {version}, which a later QDP wrote: upgrade QDP to load it")
    for key, value in own.items():
        if key not in state:
            raise InvalidInputError(f"the state lacks the key {key!r}: pass all that state_dict() returned")
        if key not in ("epoch", "batches_done") and state[key] != value:
            remedy = _REMEDIES.get(key, "resume with the same settings and source, or start an epoch without the state")
            raise InvalidInputError(f"the state has {key}={state[key]!r}, but this loader has {value!r}: {remedy}")


class Progress:
    """Counts the batches of an epoch as they are handed over. Without `batches_done` it has ended."""

    def __init__(self, state: State, batches_done: int | None) -> None:
        self._state, self._batches_done, self._has_ended = state, batches_done or 0, batches_done is None
        self.epoch: Any = state["epoch"]
        self.is_of_a_worker = bool(state["num_workers"])

    def follow(self, batches: Generator[Any]) -> Generator[Any]:
        """Return an iterator over `batches` that keeps the count."""

        def count(batch: Any) -> Any:
            self._batches_done += 1
            return batch

        def counted() -> Generator[Any]:
            with contextlib.closing(batches):
                yield from map(count, batches)
            self._has_ended = True

        iterator = counted()
        self._iterator = weakref.ref(iterator)
        return iterator

    def is_over(self) -> bool:
        """Return whether the epoch has ended or was left."""
        iterator: Any = None if self._has_ended else self._iterator()
        return iterator is None or inspect.getgeneratorstate(iterator) == inspect.GEN_CLOSED

    def state(self, fixed_epoch: int | None) -> State | None:
        """Return the state, or None if the epoch has ended, or was left and another has been set."""
        if self._has_ended or (self.is_over() and fixed_epoch not in (None, self.epoch)):
            return None
        return {**self._state, "epoch": self.epoch, "batches_done": self._batches_done}
