"""What a loader is without its setters: settings and a source, from which each epoch starts."""

import warnings
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from qumat_qdp._arguments import whole_number
from qumat_qdp._encodings import CircuitBase, qubits_and_method
from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._files.sources import ArrayRows, FileRows, Rows
from qumat_qdp._loader.progress import Progress, State, check_state, state_between_epochs
from qumat_qdp._loader.settings import Settings, native_failure
from qumat_qdp._pickles import Versioned

_SOURCES = {"array": ArrayRows, "file": FileRows}


class Epochs(Versioned):
    """The epochs of one source."""

    _settings: Settings
    _source: ArrayRows | FileRows | None
    # The epoch's number in a list, which a torch dataset replaces by a tensor that its workers share.
    _epoch: Any
    # That of the epoch which began last. A copy of the loader has none.
    _progress: Progress | None = None
    # The state that the next epoch goes on from.
    _loaded: dict[str, Any] | None = None

    def set_epoch(self, epoch: int) -> Self:
        """Set the number of the next epoch, which gives it another shuffled order. It does not rise by itself."""
        self._epoch[0] = whole_number("epoch", epoch, 0)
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
        saved between two epochs only raises the number to its own.

        Raises:
            InvalidInputError: The source's shape, or a setting that decides the batches, was different then.
        """
        self._load(state, self._settings)

    def _state(self, settings: Settings) -> State:
        settings = replace(settings, epoch=int(self._epoch[0]))
        if (loaded := self._state_to_resume()) is not None:
            return dict(loaded)
        return (self._progress and self._progress.state(settings.epoch)) or self._state_between_epochs(settings)

    def _load(self, state: Mapping[str, Any], settings: Settings) -> None:
        own = self._state_between_epochs(settings)
        check_state(state, own)
        epoch, done = whole_number("the state's epoch", state["epoch"], 0), state["batches_done"]
        if done is not None:
            done = whole_number("the state's batches_done", done, 0, self._length(settings))
        # A worker's share may have ended before the other workers', and must then not come again.
        goes_on = done is not None or settings.in_worker
        self._progress, self._loaded = None, {**own, "epoch": epoch, "batches_done": done} if goes_on else None
        # StatefulDataLoader loads a state as it starts to iterate, when the caller may have set the next epoch.
        # A worker's state does not tell whether that epoch is next, and the number is shared with the caller.
        if (done is not None and not settings.in_worker) or epoch > self._epoch[0]:
            self.set_epoch(epoch)

    def _state_to_resume(self) -> dict[str, Any] | None:
        """Return the loaded state, unless another epoch has been set since. Nobody sets one within a worker."""
        loaded = self._loaded
        return loaded if loaded and (loaded["num_workers"] or loaded["epoch"] == self._epoch[0]) else None

    def _state_between_epochs(self, settings: Settings) -> State:
        if native_failure() is not None:
            from qumat_qdp._loader import fallback

            return state_between_epochs(settings, fallback.shape(settings, self._source), "numpy")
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
        loaded = self._state_to_resume()
        settings = replace(settings, epoch=loaded["epoch"] if loaded else int(self._epoch[0]))
        _, method = qubits_and_method(settings.num_qubits, settings.encoding_method)
        if isinstance(method, CircuitBase) and method.weight_shapes and not settings.rows_only:
            raise InvalidInputError(f"the weights {list(method.weight_shapes)} need values: use circuit.bind(values)")
        if (failure := native_failure()) is not None:
            reason = f"QDP's native module cannot load ({failure})"
            if settings.backend == "rust":
                raise QdpError(f"{reason}: reinstall it, or use .backend('pytorch')") from failure
            if settings.backend == "auto":
                message = f"{reason}, so the loader is using the slower PyTorch backend"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        state = self._state_between_epochs(settings)
        if loaded:
            # A setting may have changed since the state was loaded.
            check_state(loaded, state)
            if loaded["batches_done"] is None:
                self._loaded = None
                return _no_batches()
            settings = replace(settings, batches_done=loaded["batches_done"])
        progress = Progress(state, settings.batches_done)
        batches = progress.follow(self._batches(settings, has_native=failure is None))
        self._progress, self._loaded = progress, None
        return batches

    def _batches(self, settings: Settings, has_native: bool) -> Generator[Any]:
        if has_native:
            from qumat_qdp._loader import native

            if settings.backend != "pytorch" and not settings.rows_only:
                return native.states(settings, self._rows())
            batches = native.rows(settings, self._rows())
        else:
            from qumat_qdp._loader import fallback

            batches = fallback.rows(settings, self._source)
        from qumat_qdp._loader import pytorch

        return (pytorch.rows if settings.rows_only else pytorch.states)(settings, batches)

    def __getstate__(self) -> dict[str, Any]:
        source = self._source
        kind = "file" if isinstance(source, FileRows) else "array"
        plain = None if source is None else (kind, source.__getstate__())
        return {**super().__getstate__(), "_settings": vars(self._settings), "_source": plain, "_progress": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Version 1 holds the objects themselves.
        if isinstance(state["_settings"], dict):
            self._settings = Settings(**state["_settings"])
        if isinstance(state["_source"], tuple):
            kind, attributes = state["_source"]
            source: Any = object.__new__(_SOURCES[kind])
            source.__setstate__(attributes)
            self._source = source


def _no_batches() -> Generator[Any]:
    yield from ()
