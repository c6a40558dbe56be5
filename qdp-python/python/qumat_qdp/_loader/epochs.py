"""What a loader is without its setters: settings and a source, from which each epoch starts."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from qumat_qdp._arguments import whole_number
from qumat_qdp._encodings import CircuitBase, qubits_and_method, state_qubits_and_method
from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._files.sources import ArrayRows, FileRows, Rows
from qumat_qdp._loader.numbering import Numbering, is_sharded, needs_set_epoch
from qumat_qdp._loader.progress import Progress, State, check_state, state_between_epochs
from qumat_qdp._loader.settings import RowBatch, Settings, native_failure
from qumat_qdp._loader.shared import is_worker_restarting, worker_info
from qumat_qdp._pickles import Versioned

_SOURCES = {"array": ArrayRows, "file": FileRows}


class Epochs(Versioned):
    """The epochs of one source."""

    _settings: Settings
    _source: ArrayRows | FileRows | None
    _numbering: Numbering
    # Whether the source stands for a streamed file, which is mapped instead where the native module cannot load.
    _stands_for_stream = False
    # That of the epoch which began last. A copy of the loader has none.
    _progress: Progress | None = None
    # The state that the next epoch goes on from.
    _loaded: dict[str, Any] | None = None

    def set_epoch(self, epoch: int) -> Self:
        """Give all later passes this epoch's shuffled order. Until it is called, each takes the next epoch's."""
        self._numbering.fix(whole_number("epoch", epoch, 0))
        return self

    def __len__(self) -> int:
        """Return the number of batches in this rank's epoch."""
        return self._length(self._settings)

    def __iter__(self) -> Iterator[Any]:
        """Start an epoch. Its threads end with it, or when the iterator is closed or dropped."""
        return self._start(self._settings)

    def state_dict(self) -> State:
        """Return how far the latest epoch has come, as a small dict of plain values that `load_state_dict` takes."""
        return self._state(self._settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on with the epoch that `state` was saved in, after the batches that had come.

        It sets the epoch's number; setting another afterwards starts that epoch from its beginning. A state that was
        saved between two epochs never lowers a number that `set_epoch` gave.

        Raises:
            InvalidInputError: The source's shape, or a setting that decides the batches, was different then.
        """
        self._load(state, self._settings)

    def _state(self, settings: Settings) -> State:
        if (loaded := self._state_to_resume()) is not None:
            return dict(loaded)
        progress, numbering = self._progress, self._numbering
        if settings.in_worker and (
            not (progress and progress.is_of_a_worker) or (progress.is_over() and is_worker_restarting())
        ):
            # A dataset that wraps this one may not have begun to iterate over it. This worker's share is still to come.
            settings = replace(settings, epoch=numbering.of_new_pass(settings)[0])
            return {**self._state_between_epochs(settings), "batches_done": 0}
        if progress and (state := progress.state(numbering.fixed)):
            return state
        # Other workers may still be in the epoch.
        epoch = progress.epoch if progress and settings.in_worker else numbering.next_epoch(settings)
        return self._state_between_epochs(replace(settings, epoch=epoch))

    def _load(self, state: Mapping[str, Any], settings: Settings) -> None:
        own = self._state_between_epochs(_in_order_of(state, settings))
        check_state(state, own)
        epoch, done = whole_number("the state's epoch", state["epoch"], 0), state["batches_done"]
        if done is not None:
            done = whole_number("the state's batches_done", done, 0, self._length(settings))
        # A worker's share may have ended before the other workers', and must then not come again.
        goes_on = done is not None or settings.in_worker
        self._progress, self._loaded = None, {**own, "epoch": epoch, "batches_done": done} if goes_on else None
        self._numbering.restore(settings, epoch, goes_on)

    def _state_to_resume(self) -> dict[str, Any] | None:
        """Return the loaded state, unless another epoch has been set since. Nobody sets one within a worker."""
        loaded = self._loaded
        return (
            loaded if loaded and (loaded["num_workers"] or self._numbering.fixed in (None, loaded["epoch"])) else None
        )

    def _state_between_epochs(self, settings: Settings) -> State:
        if native_failure() is not None:
            from qumat_qdp._loader import fallback

            shape = fallback.shape(settings, self._source)
            return state_between_epochs(settings, shape, fallback.generator(settings, self._source))
        from qumat_qdp._loader import native

        return state_between_epochs(settings, native.shape(settings, self._rows()), "native")

    def _length(self, settings: Settings) -> int:
        if native_failure() is not None:
            from qumat_qdp._loader import fallback

            return fallback.count_batches(settings, self._source)
        from qumat_qdp._loader import native

        return native.count_batches(settings, self._rows(read=False))

    def _rows(self, read: bool = True) -> "Rows | None":
        source = self._source
        return source.rows(self._settings.null_handling, read) if isinstance(source, FileRows) else source

    def _start(self, settings: Settings) -> Generator[Any]:
        checked = qubits_and_method if settings.rows_only else state_qubits_and_method
        _, method = checked(settings.num_qubits, settings.encoding_method)
        if isinstance(method, CircuitBase) and method.weight_shapes and not settings.rows_only:
            raise InvalidInputError(f"the weights {list(method.weight_shapes)} need values: use circuit.bind(values)")
        if (failure := native_failure()) is not None:
            reason = f"QDP's native module cannot load ({failure})"
            if settings.backend == "rust":
                raise QdpError(f"{reason}: reinstall it, or use .backend('pytorch')") from failure
            if settings.backend == "auto":
                message = f"{reason}, so the loader is using the slower PyTorch backend"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        if failure is None:
            open_batches = functools.partial(_native_batches, source=self._rows())
        else:
            open_batches = functools.partial(_fallback_batches, source=self._source, streamed=self._stands_for_stream)
        if loaded := self._state_to_resume():
            settings, begun = replace(_in_order_of(loaded, settings), epoch=loaded["epoch"]), None
        else:
            epoch, begun = self._numbering.of_new_pass(settings)
            settings = replace(settings, epoch=epoch)
        self._numbering.note_new_pass()
        state = self._state_between_epochs(settings)
        if loaded:
            # A setting may have changed since the state was loaded.
            check_state(loaded, state)
            if loaded["batches_done"] is None:
                self._progress, self._loaded = Progress(state, None), None
                return _no_batches()
            settings = replace(settings, batches_done=loaded["batches_done"])
        progress, batches = Progress(state, settings.batches_done), open_batches(settings)
        if begun is not None:
            batches = _counted(batches, open_batches, settings, self._numbering, begun, progress)
            if is_sharded(settings):
                batches = _counted_from_the_second(batches, self._length(settings), settings, self._numbering, progress)
        elif settings.shuffle and is_sharded(settings) and worker_info():
            batches = _counted_at_the_end(batches, settings, self._numbering)
        if loaded and settings.shuffle:
            # Setting the seed after the state was loaded has restarted the count.
            self._numbering.count(settings)
        self._progress, self._loaded = progress, None
        return progress.follow(batches)

    def __getstate__(self) -> dict[str, Any]:
        source = self._source
        kind = "file" if isinstance(source, FileRows) else "array"
        plain = None if source is None else (kind, source.__getstate__())
        own = {"_settings": vars(self._settings), "_source": plain, "_progress": None}
        return {**super().__getstate__(), **own, **self._numbering.to_pickle()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._numbering = Numbering.from_pickle(vars(self))
        # Version 1 holds the objects themselves.
        if isinstance(state["_settings"], dict):
            self._settings = Settings(**state["_settings"])
        if isinstance(state["_source"], tuple):
            kind, attributes = state["_source"]
            source: Any = object.__new__(_SOURCES[kind])
            source.__setstate__(attributes)
            self._source = source
        if self._settings.shuffle:
            self._numbering.share_on_fork()


def _in_order_of(state: object, settings: Settings) -> Settings:
    return replace(settings, has_numpy_order=isinstance(state, Mapping) and state.get("generator") == "numpy")


def _native_batches(settings: Settings, source: "Rows | None") -> Generator[Any]:
    from qumat_qdp._loader import native

    if settings.backend != "pytorch" and not settings.rows_only:
        return native.states(settings, source)
    return _through_torch(settings, native.rows(settings, source))


def _fallback_batches(settings: Settings, source: ArrayRows | FileRows | None, streamed: bool) -> Generator[Any]:
    from qumat_qdp._loader import fallback

    return _through_torch(settings, fallback.rows(settings, source, streamed))


def _through_torch(settings: Settings, batches: Generator[RowBatch]) -> Generator[Any]:
    from qumat_qdp._loader import pytorch

    return (pytorch.rows if settings.rows_only else pytorch.states)(settings, batches)


def _counted(
    batches: Generator[Any],
    open_batches: Callable[[Settings], Generator[Any]],
    settings: Settings,
    numbering: Numbering,
    begun_before: int,
    progress: Progress,
) -> Generator[Any]:
    if (epoch := numbering.begin(settings, begun_before)) != settings.epoch:
        # As in zip(loader, loader), another pass has taken the number that this one was opened with.
        batches.close()
        settings, progress.epoch = replace(settings, epoch=epoch), epoch
        batches = open_batches(settings)
    yield from batches


def _counted_from_the_second(
    batches: Generator[Any], length: int, settings: Settings, numbering: Numbering, progress: Progress
) -> Generator[Any]:
    follows_unfinished = numbering.is_unfinished(settings)
    with contextlib.closing(batches):
        yield from itertools.islice(batches, 1)
        if follows_unfinished:
            raise needs_set_epoch()
        settings = replace(settings, epoch=progress.epoch)
        numbering.count(settings, is_unfinished=True)
        yield from itertools.islice(batches, max(length - 2, 0))
        # A caller who counts the batches never asks past the last.
        numbering.count(settings)
        yield from batches


def _counted_at_the_end(batches: Generator[Any], settings: Settings, numbering: Numbering) -> Generator[Any]:
    yield from batches
    numbering.count(settings)


def _no_batches() -> Generator[Any]:
    yield from ()
