"""The processes that share a matrix."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from qumat_qdp._errors import InvalidInputError, QdpError

_T = TypeVar("_T")
_STRIP_ENTRIES = 1 << 24
_ALONE = contextlib.nullcontext()


class Ranks:
    """This process alone, or a group of torch.distributed. Every rank must make the same calls in the same order."""

    def __init__(self, distributed: Any) -> None:
        self.rank, self.size = 0, 1
        if distributed is None or distributed is False:
            return
        self._dist: Any = sys.modules.get("torch.distributed")
        if self._dist is None or not (self._dist.is_available() and self._dist.is_initialized()):
            raise InvalidInputError("distributed needs a process group: call torch.distributed.init_process_group")
        if distributed is not True and not isinstance(distributed, self._dist.ProcessGroup):
            raise InvalidInputError(f"distributed must be a bool or a group that holds this rank, got {distributed!r}")
        self._group = None if distributed is True else distributed
        self.rank, self.size = self._dist.get_rank(self._group), self._dist.get_world_size(self._group)

    def gather(self, value: _T) -> list[_T]:
        """Return each rank's value."""
        values = [value] * self.size
        if self.size > 1:
            self._dist.all_gather_object(values, value, self._group)
        return values

    def agree(self, value: object) -> None:
        """Refuse the call on every rank unless all have the same value."""
        if len(set(self.gather(value))) > 1:
            raise InvalidInputError("the ranks have different rows or arguments: each must make the same call")

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Run a step that raises on every rank if it fails on any, so that none is left waiting."""
        return _ALONE if self.size == 1 else self._sharing_failures()

    @contextlib.contextmanager
    def _sharing_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.gather(str(error))
            raise
        for rank, failure in enumerate(self.gather(None)):
            if failure is not None:
                raise QdpError(f"rank {rank} failed: {failure}")

    def add_up(self, matrix: Any) -> None:
        """Replace an array or tensor by its sum over the ranks."""
        if self.size == 1:
            return
        torch = sys.modules["torch"]
        place = "cpu" if "cpu:" in self._dist.get_backend_config(self._group) else "cuda"
        for strip in torch.from_dlpack(matrix).view(-1).split(_STRIP_ENTRIES):
            total = strip.to(place)
            self._dist.all_reduce(total, group=self._group)
            strip.copy_(total)
