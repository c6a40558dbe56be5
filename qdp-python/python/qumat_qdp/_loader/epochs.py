"""What a loader is without its setters: settings and a source, from which each epoch starts."""

import warnings
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, Self

from qumat_qdp._arguments import whole_number
from qumat_qdp._encodings import CircuitBase, qubits_and_method
from qumat_qdp._errors import InvalidInputError, QdpError
from qumat_qdp._files.sources import ArrayRows, FileRows, Rows
from qumat_qdp._loader.settings import Settings, native_failure
from qumat_qdp._pickles import Versioned

_SOURCES = {"array": ArrayRows, "file": FileRows}


class Epochs(Versioned):
    """The epochs of one source."""

    _settings: Settings
    _source: ArrayRows | FileRows | None
    # The epoch's number in a list, which a torch dataset replaces by a tensor that its workers share.
    _epoch: Any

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
        settings = replace(settings, epoch=int(self._epoch[0]))
        _, method = qubits_and_method(settings.num_qubits, settings.encoding_method)
        if isinstance(method, CircuitBase) and method.weight_shapes:
            raise InvalidInputError(f"the weights {list(method.weight_shapes)} need values: use circuit.bind(values)")
        if (failure := native_failure()) is None:
            from qumat_qdp._loader import native

            if settings.backend != "pytorch":
                return native.states(settings, self._rows())
            batches = native.rows(settings, self._rows())
        else:
            reason = f"QDP's native module cannot load ({failure})"
            if settings.backend == "rust":
                raise QdpError(f"{reason}: reinstall it, or use .backend('pytorch')") from failure
            if settings.backend == "auto":
                message = f"{reason}, so the loader is using the slower PyTorch backend"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            from qumat_qdp._loader import fallback

            batches = fallback.rows(settings, self._source)
        from qumat_qdp._loader import pytorch

        return pytorch.states(settings, batches)

    def __getstate__(self) -> dict[str, Any]:
        source = self._source
        kind = "file" if isinstance(source, FileRows) else "array"
        plain = None if source is None else (kind, source.__getstate__())
        return {**super().__getstate__(), "_settings": vars(self._settings), "_source": plain}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Version 1 holds the objects themselves.
        if isinstance(state["_settings"], dict):
            self._settings = Settings(**state["_settings"])
        if isinstance(state["_source"], tuple):
            kind, attributes = state["_source"]
            source: Any = object.__new__(_SOURCES[kind])
            vars(source).update(attributes)
            self._source = source
