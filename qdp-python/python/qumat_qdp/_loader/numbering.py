"""Which epoch each pass over a loader is. Ranks exchange nothing, so each must come to the same number by itself."""

import collections
import multiprocessing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from qumat_qdp._errors import InvalidInputError
from qumat_qdp._loader.settings import Settings
from qumat_qdp._loader.shared import Shared, is_spawning, worker_info

Shard: TypeAlias = tuple[int, int]

# Each look at a shard gives the same batch, so more than a few in a row must be meant as training steps.
_MOST_LOOKS = 3
# A worker is never this many passes behind the others.
_PASSES_REMEMBERED = 64


class _WorkerPass(NamedTuple):
    """What the workers of one pass have in common, and those of other passes do not."""

    base_seed: int
    earlier_passes: int  # Those of a persistent worker.
    first_process: int  # A program may seed torch alike for each pass, but it cannot number processes alike.

    def is_same_as(self, other: "_WorkerPass", workers: int) -> bool:
        # Another thread may have started a process between two workers.
        return self[:2] == other[:2] and abs(self.first_process - other.first_process) < workers


@dataclass
class _Count:
    """The shuffled passes over one shard."""

    next_epoch: int = 0
    begun: int = 0
    looks: int = 0  # Passes in a row that may have been a look at one batch, which not every rank need take.
    is_unfinished: bool = False  # A pass that was left early may be one that the other ranks did not make.
    worker_passes: collections.deque[tuple[_WorkerPass, int]] = field(
        default_factory=lambda: collections.deque(maxlen=_PASSES_REMEMBERED)
    )


@dataclass
class _Numbers:
    fixed: int | None
    counts: dict[Shard, _Count]

    def count(self, settings: Settings) -> _Count:
        return self.counts.setdefault(settings.shard or (0, 1), _Count())


class Numbering:
    """Counts a loader's shuffled passes, until `fix` is called.

    A pass counts when it is asked for a batch, since StatefulDataLoader makes iterators that it never uses. One over
    a shard counts when it is asked for its second, so that a rank may look at a batch by itself, and must then be
    finished. DataLoader workers are asked ahead of need and cannot tell a look from a pass, so they must finish each.
    """

    def __init__(self, fixed: int | None = None, next_epochs: dict[Shard, int] | None = None) -> None:
        self._shared = Shared(_Numbers(fixed, {shard: _Count(epoch) for shard, epoch in (next_epochs or {}).items()}))
        self._passes_in_this_worker = 0

    def share_on_fork(self) -> None:
        """Count together with the DataLoader workers that are forked from now on."""
        self._shared.share_on_fork()

    @property
    def fixed(self) -> int | None:
        """The number that was set, if any."""
        with self._shared.locked() as numbers:
            return numbers.fixed

    def fix(self, epoch: int) -> None:
        """Give every pass this number."""
        with self._shared.locked() as numbers:
            numbers.fixed = epoch

    def restart(self) -> None:
        """Count from 0 again."""
        with self._shared.locked() as numbers:
            for count in numbers.counts.values():
                count.next_epoch, count.looks, count.is_unfinished = 0, 0, False

    def next_epoch(self, settings: Settings) -> int:
        """Return the number that the next pass gets."""
        with self._shared.locked() as numbers:
            return numbers.count(settings).next_epoch if numbers.fixed is None else numbers.fixed

    def restore(self, settings: Settings, epoch: int, is_under_way: bool) -> None:
        """Go back or on to the epoch of a state."""
        with self._shared.locked() as numbers:
            if numbers.fixed is None:
                count = numbers.count(settings)
                count.next_epoch, count.looks = epoch + (is_under_way and settings.shuffle), 0
                count.is_unfinished = False
            # StatefulDataLoader loads a state as it starts to iterate, when the caller may have set the next epoch.
            # A worker's state does not tell whether that epoch is next, and the number is shared with the caller.
            elif (is_under_way and not settings.in_worker) or epoch > numbers.fixed:
                numbers.fixed = epoch

    def of_new_pass(self, settings: Settings) -> tuple[int, int | None]:
        """Return the number of the pass that is made next, and what `begin` needs if it has yet to be counted."""
        with self._shared.locked() as numbers:
            count = numbers.count(settings)
            if numbers.fixed is not None:
                return numbers.fixed, None
            if not settings.shuffle:
                return count.next_epoch, None
            if (info := worker_info()) is not None:
                return self._join_workers(count, settings, info), None
            if count.looks > _MOST_LOOKS:
                raise needs_set_epoch(f"the last {count.looks} passes took one batch each")
            return count.next_epoch, count.begun

    def _join_workers(self, count: _Count, settings: Settings, info: Any) -> int:
        process = multiprocessing.current_process()._identity[-1]
        own = _WorkerPass(info.seed - info.id, self._passes_in_this_worker, process - info.id)
        for other, epoch in count.worker_passes:
            if own.is_same_as(other, info.num_workers):
                return epoch
        if count.is_unfinished:
            raise needs_set_epoch()
        count.worker_passes.append((own, count.next_epoch))
        count.next_epoch += 1
        count.looks, count.is_unfinished = 0, is_sharded(settings)
        return count.next_epoch - 1

    def note_new_pass(self) -> None:
        """Let the next call of `of_new_pass` in a worker be about another pass."""
        self._passes_in_this_worker += worker_info() is not None

    def begin(self, settings: Settings, begun_before: int) -> int:
        """Return a pass's number as it is first asked. Each pass that has begun since it was made has taken one."""
        with self._shared.locked() as numbers:
            count = numbers.count(settings)
            if not is_sharded(settings):
                count.next_epoch = max(count.next_epoch, settings.epoch) + 1
                return count.next_epoch - 1
            epoch = settings.epoch + count.begun - begun_before
            count.begun += 1
            count.looks += 1
            return epoch

    def is_unfinished(self, settings: Settings) -> bool:
        """Return whether the last pass over a shard has counted, but has not come to its last batch."""
        with self._shared.locked() as numbers:
            return numbers.count(settings).is_unfinished

    def count(self, settings: Settings, is_unfinished: bool = False) -> None:
        """Note that a pass over a shard was more than a look, or that one was resumed."""
        with self._shared.locked() as numbers:
            count = numbers.count(settings)
            count.next_epoch, count.looks = max(count.next_epoch, settings.epoch + 1), 0
            count.is_unfinished = is_unfinished

    def to_pickle(self) -> dict[str, Any]:
        """Return the entries of a loader's pickle. Only a process that is being started goes on sharing the count."""
        with self._shared.locked() as numbers:
            next_epochs = {shard: count.next_epoch for shard, count in numbers.counts.items()}
            entries = {"_epoch": [numbers.fixed or 0], "_next_epochs": next_epochs if numbers.fixed is None else None}
        return {**entries, "_numbering": self._shared if is_spawning() else None}

    @classmethod
    def from_pickle(cls, state: dict[str, Any]) -> "Numbering":
        """Take the entries of `to_pickle` out of `state`. In one without counts, only `set_epoch` raised the number."""
        epoch = int(state.pop("_epoch")[0])
        next_epochs = state.pop("_next_epochs", None if epoch else {})
        numbering = cls(epoch if next_epochs is None else None, next_epochs)
        numbering._shared = state.pop("_numbering", None) or numbering._shared
        return numbering


def is_sharded(settings: Settings) -> bool:
    """Return whether other ranks take the rest of each epoch."""
    return settings.shard is not None and settings.shard[1] > 1


def needs_set_epoch(cause: str = "the last pass was left early") -> InvalidInputError:
    """Return the error for a rank whose count of passes may not be that of the others."""
    return InvalidInputError(
        f"{cause}, so this rank cannot tell which epoch the others are in, and rows could be repeated or missed: "
        "call set_epoch on every rank before each pass"
    )
