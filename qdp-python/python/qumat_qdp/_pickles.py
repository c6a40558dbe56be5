"""Keeps pickles independent of the package's private layout, and opens those of format version 1, which were not."""

import importlib
import sys
import types
from typing import Any, TypeVar

from qumat_qdp._errors import QdpError

_T = TypeVar("_T")

FORMAT_VERSION = 3

# The private modules that version 1 names, and the module that now has each of their names.
_MOVED = {
    "_benchmark": dict.fromkeys(["QdpBenchmark", "ThroughputResult", "LatencyResult"], "_loader.benchmark"),
    "_files": {"Table": "_files.table", "read": "_files.reading"},
    "_kernel": {"FidelityKernel": "_gram.kernel"},
    "_loader": {"QuantumDataLoader": "_loader.loader"},
    "_settings": {"Settings": "_loader.settings"},
    "_sources": dict.fromkeys(["ArrayRows", "FileRows"], "_files.sources"),
    "_torch_dataset": {"StateDataset": "_loader.dataset"},
}


def public(definition: _T) -> _T:
    """Make a class or function that the package exports pickle under its public name."""
    definition.__module__ = "qumat_qdp"
    return definition


class Versioned:
    """Pickles an object's attributes with the format's version. A state without one is of version 1."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        check_version(vars(self).pop("_format_version", 1))


def check_version(version: int) -> None:
    """Refuse a pickle that a later release wrote."""
    if version > FORMAT_VERSION:
        raise QdpError(f"this pickle has format version {version}, which a later QDP wrote: upgrade QDP to open it")


def keep_old_paths() -> None:
    """Let the modules of version 1 be imported. Each loads a name only when it is asked for it."""
    for old, homes in _MOVED.items():
        path = f"qumat_qdp.{old}"

        def find(name: str, path: str = path, homes: dict[str, str] = homes) -> object:
            if name not in homes:
                raise AttributeError(f"module {path!r} has no attribute {name!r}")
            return getattr(importlib.import_module(f"qumat_qdp.{homes[name]}"), name)

        # These two are packages now, which import nothing by themselves.
        module = importlib.import_module(path) if old in ("_files", "_loader") else types.ModuleType(path)
        vars(sys.modules.setdefault(path, module))["__getattr__"] = find
